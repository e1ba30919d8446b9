//! Programs that are made here: random control flow, and every operation at many widths.

use std::fmt::Write;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::Home;

/// A function whose blocks jump anywhere, until its fuel is spent.
fn tangle(name: usize, random: &mut StdRng) -> String {
    let count = random.random_range(3..16);
    let mut code = format!("unsigned f{name}(unsigned a) {{ unsigned b = 1, c = 2, t, fuel = 60;\n");
    for block in 0..count {
        let [x, y, z] = [(); 3].map(|()| random.random_range(0..count));
        let work =
            ["a = a * 5 + b;", "t = a; a = b; b = t;", "t = a; a = b; b = c; c = t + 7;", "c ^= a >> 3;", ""];
        let jump = [
            format!("if (a & 4) goto b{x};"),
            format!("if (a % 3 && (b & 2 || c > a)) goto b{x}; else goto b{y};"),
            format!(
                "switch (c % 5) {{ case 0: goto b{x}; case 1: b++; case 3: goto b{y}; case 4: goto b{z}; }}"
            ),
            format!("while (++b & 3) if (a++ % 7 == 0) goto b{x};"),
            "if (a % 11 == 0) return b;".to_owned(),
        ];
        let (work, jump) = (work[random.random_range(0..5)], &jump[random.random_range(0..5)]);
        _ = writeln!(code, "b{block}: if (!--fuel) goto end; a += {block}; {work} {jump}");
    }
    code + "end: return a ^ b * 3 ^ c * 7; }\n"
}

#[test]
fn random_control_flow_needs_no_goto() {
    let (home, mut random) = (Home::new(), StdRng::seed_from_u64(9));
    let mut code = String::from_iter((0..30).map(|name| tangle(name, &mut random)));
    let names = String::from_iter((0..30).map(|name| format!("f{name},")));
    code += &format!("int printf(const char *, ...); unsigned (*all[])(unsigned) = {{{names}}};");
    code += r#"int main(void) { for (int i = 0; i < 900; i++) printf("%d %u\n", i / 30, all[i / 30](i * 977)); }"#;
    home.write("tangles.c", code);
    let expected = home.output_of("gcc", "tangles.c");
    for passes in ["", "sroa", "sroa,instcombine,jump-threading,simplifycfg,gvn"] {
        home.assert_round_trip("tangles.c", passes, ["-O0", "-O0"], &expected);
    }
}

/// Lines of IR that make `%r` from `%a` and `%b`, which are all of type `T`. `B` is as many bits as `T` has lanes.
fn operations(width: u32, splat: impl Fn(i128) -> String, shaped: impl Fn(&str) -> String) -> Vec<String> {
    let mut all =
        Vec::from(["add", "sub", "mul", "and", "or", "xor"].map(|op| format!("%r = {op} T %a, %b")));
    let call = |name: &str, args: &str| format!("%r = call T @llvm.{name}(T %a{args})");
    let orders = ["eq", "ult", "uge", "slt", "sge"];
    all.extend(
        orders.map(|order| format!("%c = icmp {order} T %a, %b\n%r = select B %c, T %a, T {}", splat(1))),
    );
    all.extend(
        ["smin", "umax", "uadd.sat", "usub.sat", "sadd.sat", "ssub.sat"].map(|name| call(name, ", T %b")),
    );
    all.extend(["abs", "ctlz", "cttz"].map(|name| call(name, ", i1 false")));
    all.extend(["ctpop", "bitreverse"].map(|name| call(name, "")));
    all.extend([call("fshl", ", T %b, T %b"), call("fshr", ", T %a, T %b")]);
    all.extend(width.is_multiple_of(16).then(|| call("bswap", "")));
    if width == 1 {
        return all;
    }
    let divisor = format!("%h = lshr T %b, {one}\n%d = or T %h, {one}\n", one = splat(1));
    all.extend(["udiv", "urem", "sdiv", "srem"].map(|op| format!("{divisor}%r = {op} T %a, %d")));
    all.extend(
        ["shl", "lshr", "ashr"]
            .map(|op| format!("%n = urem T %b, {}\n%r = {op} T %a, %n", splat(width.into()))),
    );
    let [half, real] = [format!("i{}", width / 2), "double".to_owned()].map(|lane| shaped(&lane));
    all.extend(["sext", "zext"].map(|op| format!("%n = trunc T %a to {half}\n%r = {op} {half} %n to T")));
    if width <= 64 {
        all.extend([("si", "si"), ("ui", "ui"), ("si", "ui")].map(|(from, to)| {
            format!("%x = {from}tofp T %a to {real}\n%y = fadd {real} %x, %x\n%r = call T @llvm.fpto{to}.sat({real} %y)")
        }));
    }
    all
}

/// The same for floats, whose bits are `%a` and `%b`.
fn float_operations(float: &str) -> Vec<String> {
    let orders = ["oeq", "one", "olt", "oge", "ord", "ueq", "une", "ult", "uge", "uno"];
    let tests = orders.map(|order| format!("fcmp {order} {float} %x, %y")).into_iter();
    let tests = tests.chain(
        [3, 0x60, 0x90, 0x108, 0x204]
            .map(|classes| format!("call B @llvm.is.fpclass({float} %x, i32 {classes})")),
    );
    let mut all = Vec::from_iter(tests.map(|test| format!("%c = {test}\n%r = zext B %c to T")));
    let calls = ["minimum", "maximum", "copysign"]
        .map(|name| format!("call {float} @llvm.{name}({float} %x, {float} %y)"));
    let sums = ["fadd", "fdiv", "frem"].map(|op| format!("{op} {float} %x, %y"));
    // Which NaN comes out is left open.
    all.extend(calls.into_iter().chain(sums).map(|value| {
        format!("%z = {value}\n%c = fcmp ord {float} %z, %z\n%w = bitcast {float} %z to T\n%r = select B %c, T %w, T %a")
    }));
    all.into_iter()
        .map(|lines| format!("%x = bitcast T %a to {float}\n%y = bitcast T %b to {float}\n{lines}"))
        .collect()
}

/// Lines that compute with `wide` bits, between values of 128.
fn wide_operations(wide: u32) -> Vec<String> {
    let mut all =
        Vec::from(["add", "sub", "mul", "and", "or", "xor"].map(|op| format!("%z = {op} W %x, %y")));
    all.extend(
        ["shl", "lshr", "ashr"]
            .map(|op| format!("%m = urem T %b, {wide}\n%n = zext T %m to W\n%z = {op} W %x, %n")),
    );
    all.extend(
        ["eq", "ult", "sgt"]
            .map(|order| format!("%c = icmp {order} W %x, %y\n%z = select B %c, W %x, W -77")),
    );
    all.push("%m = alloca [2 x W]\n%n = getelementptr W, ptr %m, i32 1\nstore W %x, ptr %n\nstore W %y, ptr %m\n%z = load W, ptr %n".into());
    all.push("%m = sext W %x to i400\n%n = lshr i400 %m, 99\n%z = trunc i400 %n to W".into());
    let start = "%e = sext T %a to W\n%y = sext T %b to W\n%f = shl W %y, 70\n%x = xor W %e, %f";
    let end = "%g = lshr W %z, 128\n%h = add W %g, %z\n%r = trunc W %h to T";
    all.into_iter()
        .map(|lines| format!("{start}\n{lines}\n{end}").replace('W', &format!("i{wide}")))
        .collect()
}

const DRIVER: &str = r#"#include <stdio.h>
extern struct { unsigned __int128 (*run)(unsigned __int128, unsigned __int128); } all[];
int main(void) {
    unsigned __int128 one = 1, values[40] = {0, 1, 2, -1, -2, 0x7f800000, 0x7fc00000, 0x7ffL << 52, 0xfffL << 52};
    int count = 9, tops[] = {2, 7, 11, 15, 23, 31, 32, 63, 64, 127};
    for (int i = 0; i < 10; i++) values[count++] = one << tops[i], values[count++] = (one << tops[i]) - 1;
    for (; count < 40; count++) values[count] = values[count - 1] * 0x9e3779b97f4a7c15 + count;
    for (int f = 0; all[f].run; f++) {
        unsigned __int128 sum = 0;
        for (int i = 0; i < 1600; i++) sum = sum * 1000003 + all[f].run(values[i / 40], values[i % 40]);
        printf("f%d %lx\n", f, (long)(sum ^ sum >> 64));
    }
}"#;

#[test]
fn every_operation_agrees_with_llvm_at_every_kind_of_width() {
    let (home, mut code, mut count) = (Home::new(), String::new(), 0);
    let scalars = [1, 3, 8, 12, 16, 24, 32, 33, 64, 65, 128].map(|width| (1, width));
    for (lanes, width) in scalars.into_iter().chain([(2, 8), (3, 16), (4, 32), (2, 64), (3, 5), (4, 1)]) {
        let shaped = |lane: &str| if lanes == 1 { lane.to_owned() } else { format!("<{lanes} x {lane}>") };
        let splat =
            |value: i128| if lanes == 1 { value.to_string() } else { format!("splat (i{width} {value})") };
        let mut all = operations(width, splat, shaped);
        all.extend(
            [(32, "float"), (64, "double")]
                .iter()
                .filter(|it| it.0 == width)
                .flat_map(|it| float_operations(&shaped(it.1))),
        );
        all.extend([131, 192, 256].into_iter().filter(|_| width == 128).flat_map(wide_operations));
        let bits = format!("i{}", lanes * width);
        let [narrow, widen] = if bits == "i128" { ["bitcast"; 2] } else { ["trunc", "zext"] };
        for lines in all {
            let body = format!(
                "%s = {narrow} i128 %p to {bits}\n%t = {narrow} i128 %q to {bits}\n%a = bitcast {bits} %s to T\n\
                 %b = bitcast {bits} %t to T\n{lines}\n%u = bitcast T %r to {bits}\n%v = {widen} {bits} %u to i128"
            );
            let body = body.replace('T', &shaped(&format!("i{width}"))).replace('B', &shaped("i1"));
            _ = writeln!(code, "define i128 @f{count}(i128 %p, i128 %q) {{\n{body}\nret i128 %v\n}}");
            count += 1;
        }
    }
    let table = String::from_iter((0..count).map(|number| format!("ptr @f{number}, ")));
    home.write("operations.ll", format!("{code}@all = global [{} x ptr] [{table}ptr null]", count + 1));
    home.write("driver.c", DRIVER);
    home.write("program.toml", "sources = ['operations.ll', 'driver.c']");
    let expected = home.output_of("clang-22", "operations.ll driver.c");
    assert_eq!(expected.lines().count(), count);
    home.assert_round_trip("program.toml", "", ["-O1", "-O0"], &expected);
}
