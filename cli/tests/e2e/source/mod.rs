//! States as source. The oracles are gcc, clang and PoCL: what is written has to compile, and do what the original does.

mod generated;
mod opencl;
mod steps;

use crate::harness::{CSMITH_FLAGS, Home, assert_contains};

const PAGE: &str = include_str!("../../../../docs/source.md");
const O3: &str = "default<O3>";

impl Home {
    fn output_of(&self, compiler: &str, file: &str) -> String {
        self.tool(&format!("{compiler} -w {file} -lm -o native"));
        self.tool("./native")
    }

    /// `levels` are for gcc and for clang.
    #[track_caller]
    fn assert_round_trip(&self, program: &str, passes: &str, levels: [&str; 2], expected: &str) {
        self.ok(&format!("eval {program} --passes '{passes}' -o state.c"));
        assert!(!self.read("state.c").contains("goto"), "{program} after `{passes}`");
        for (compiler, level) in ["gcc", "clang-22"].into_iter().zip(levels) {
            let found = self.output_of(&format!("{compiler} {level}"), "state.c");
            let difference = found.lines().zip(expected.lines()).find(|(found, expected)| found != expected);
            assert!(found == expected, "{program} after `{passes}`, by {compiler} {level}: {difference:?}");
        }
    }
}

#[test]
fn programs_compile_back_at_their_start_and_after_passes() {
    let home = Home::new();
    home.add_csmith(".", &[3, 6]);
    let episodes = [
        "sroa,loop-rotate,licm,instcombine,indvars,loop-reduce,jump-threading,gvn",
        "sroa,prune-cold,inline-med,hoist-guards,specialize-value,prune,simplifycfg",
    ];
    for (number, file) in
        ["bundled/regex-match.c", "bundled/stack-vm.c", "csmith3.c", "csmith6.c"].iter().enumerate()
    {
        let expected = home.output_of("gcc -I/usr/include/csmith", file);
        home.ok(&format!("eval {file} {CSMITH_FLAGS} -o start.bc"));
        let levels = [["-O2", "-O0"], ["-O0", "-O2"]][number % 2];
        for passes in ["", O3, episodes[number % 2]] {
            home.assert_round_trip("start.bc", passes, levels, &expected);
        }
    }
}

#[test]
fn the_rarer_parts_of_c_and_of_llvm_keep_their_meaning() {
    let home = Home::new();
    for file in ["fixtures/source/features.c", "fixtures/source/values.ll"] {
        let expected = home.output_of("clang-22", file);
        home.assert_round_trip(file, "", ["-O2", "-O0"], &expected);
        home.assert_round_trip(file, O3, ["-O2", "-O2"], &expected);
    }
}

#[test]
fn what_c_cannot_express_is_named_with_its_function() {
    let home = Home::new();
    for (file, code, complaint) in [
        (
            "a.cpp",
            "void risk(); extern \"C\" void guard() { try { risk(); } catch (...) {} }",
            "exceptions, in the function `guard`",
        ),
        ("b.c", "void wait(void) { __asm__(\"pause\"); }", "inline assembly, in the function `wait`"),
        (
            "c.ll",
            "define i256 @f(i256 %a) { %b = udiv i256 7, %a ret i256 %b }",
            "a division of integers of 256 bits, in the function `f`",
        ),
        (
            "d.c",
            "long now(void) { return __builtin_readcyclecounter(); }",
            "`llvm.readcyclecounter`, in the function `now`",
        ),
        (
            "e.ll",
            "@a = global i32 ptrtoint (ptr @f to i32) define void @f() { ret void }",
            "with addresses, in the variable `a`",
        ),
        ("f.cl", "kernel void idle(void) {}", "C cannot express code for the target spir64"),
    ] {
        home.write(file, code);
        assert_contains(&home.error(&format!("eval {file} -o state.c")), complaint);
        assert!(!home.path("state.c").exists());
    }
}

#[test]
fn the_manual_shows_what_is_written() {
    let home = Home::new();
    let blocks = |language: &str| {
        let fence = format!("```{language}\n");
        Vec::from_iter(PAGE.split(&fence).skip(1).filter_map(|rest| rest.split("```").next()))
    };
    let [original, start, optimised, kernel] = blocks("c")[..] else { panic!("the page has other examples") };
    home.write("stock.c", original);
    assert_contains(&home.ok("eval stock.c --emit c").stdout, start);
    assert_contains(
        &home.ok("eval stock.c --passes sroa,loop-rotate,licm,simplifycfg --emit c").stdout,
        optimised,
    );
    assert_contains(&home.ok("eval stock.c --passes sroa,licm --diff").stdout, blocks("diff")[0]);
    assert_contains(
        &home.ok("eval fixtures/source/kernels.cl --cflags=-DGROUP=16 --passes sroa --emit opencl").stdout,
        kernel,
    );
}
