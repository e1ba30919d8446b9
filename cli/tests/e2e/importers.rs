//! The layouts in which people already have programs. Each has to import with one command.

use serde_json::json;

use crate::harness::{Home, assert_contains};

const PROGRAMS: &str = r#"SELECT name, runnable, language, source FROM programs ORDER BY name COLLATE "C""#;

/// Three files that each compile only with their own flags. The program checks its inputs, and writes a file.
fn add_project(home: &Home) {
    home.write("project/include/sum.h", "int sum(const char *);");
    home.write(
        "project/src/main.c",
        r#"#include <stdio.h>
           #include "sum.h"
           int main(int count, char **words) {
               char line[9] = "";
               fputs(GREETING, fopen("written", "w"));
               return count != 2 || !fgets(line, 9, fopen(words[1], "r")) || sum(line) + getchar() != 'a' + 'b' + 'c';
           }"#,
    );
    home.write(
        "project/src/lib/sum.cpp",
        r#"#include <zlib.h>
           extern "C" int sum(const char *text) { return adler32(0, (const Bytef *)text, LENGTH) & 0xffff; }"#,
    );
    home.write("project/tests/other.c", "int main(void) { return 0; }");
    home.write("data/two.txt", "ab");
    home.write("third.txt", "c");
}

#[test]
fn a_compilation_database_gives_modules_or_one_program() {
    let home = Home::new();
    add_project(&home);
    let build = home.path("project/build");
    let entries = json!([
        {"directory": build, "file": "../src/main.c",
         "command": r#"/usr/bin/gcc -O0 -g -I../include -DGREETING="\"hi there\"" -fno-var-tracking-assignments -Werror -MD -MF x.d -o main.o -c ../src/main.c"#},
        {"directory": build, "file": home.path("project/src/lib/sum.cpp"),
         "arguments": ["c++", "-D", "LENGTH=2", "-std=c++17", "-flto", "-c", "../src/lib/sum.cpp"]},
        {"directory": build, "file": "../tests/other.c", "command": "cc -c ../tests/other.c"},
        {"directory": build, "file": "../tests/other.c", "command": "cc -fPIC -c ../tests/other.c"},
    ]);
    home.write("project/build/compile_commands.json", format!("\u{feff}{entries:#}").replace('\n', "\r\n"));
    let add = "corpus add project/build/compile_commands.json";
    assert_contains(&home.ok(add).stdout, "Corpus build: 3 added, 1 of them runnable, 0 could not");
    assert_eq!(
        home.sql(PROGRAMS),
        [
            ["src/lib/sum", "f", "c++", "build/src/lib/sum.cpp"],
            ["src/main", "f", "c", "build/src/main.c"],
            ["tests/other", "t", "c", "build/tests/other.c"]
        ]
    );

    assert_contains(&home.error(&format!("{add} --name whole --link")), "symbol multiply defined");
    let inputs = "--arguments data/two.txt --data-files ./data --stdin third.txt --cflags=-lz";
    let linked = home.ok(&format!("{add} --name whole --link --exclude tests {inputs}"));
    assert!(linked.stdout.contains("1 added, 1 of them runnable"), "{}", linked.stderr);
    assert_contains(&home.ok("run whole --episodes 2").stdout, "Failures: none");

    home.write("project/build/compile_commands.json", "[{\"directory\": 1}]");
    assert_contains(&home.error(add), "not a compilation database");
}

#[test]
fn a_compilation_database_reaches_no_further_than_a_manifest() {
    let home = Home::new();
    home.write("private/secret.txt", "int secret;");
    home.write("private/secret.c", "#include \"secret.txt\"");
    let entries =
        json!([{"directory": home.path("private"), "file": "secret.c", "command": "cc -I. -c secret.c"}]);
    home.write("a/b/c/compile_commands.json", entries.to_string());
    assert_contains(&home.error("corpus add a/b/c/compile_commands.json"), "outside the program's project");
}

#[test]
fn a_manifest_takes_patterns() {
    let home = Home::new();
    add_project(&home);
    home.copy("data/two.txt", "project/two.txt");
    home.copy("third.txt", "project/third.txt");
    let rest = r#"flags = '-Iinclude -DLENGTH=2 -DGREETING=\"\" -lz'
                  arguments = "two.txt"
                  data_files = "two.txt"
                  stdin = "third.txt""#;
    home.write("project/program.toml", format!("sources = ['src/*.c', 'src/**/*.cpp']\n{rest}"));
    assert_eq!(home.eval("project --observe executed")["status"], "ok");
    home.write("project/program.toml", "sources = '*.c'");
    assert_contains(&home.error("eval project"), "no file matches `*.c`");
}

#[test]
fn archives_give_the_programs_of_their_folder() {
    let home = Home::new();
    home.write("kit-1.0/one.c", "#include \"deep/zero.h\"\nint main(void) { return ZERO; }");
    home.write("kit-1.0/deep/zero.h", "#define ZERO 0");
    home.write("kit-1.0/deep/two.ll", "define i32 @two() { ret i32 2 }");
    home.write("kit-1.0/bad.c", "not C");
    home.write("outside.c", "int outside(void) { return 1; }");
    std::os::unix::fs::symlink(home.path("outside.c"), home.path("kit-1.0/link.c")).unwrap();
    let ids = "SELECT name, id FROM programs ORDER BY 1";
    home.ok("corpus add kit-1.0 --exclude link.c");
    let unpacked = home.sql::<2>(ids);
    for archive in ["kit.tar", "kit.tar.gz", "kit.tar.xz", "kit.tar.bz2", "kit.tar.zst", "kit.zip"] {
        match archive {
            "kit.zip" => home.tool("zip -qry kit.zip kit-1.0"),
            _ => home.tool(&format!("tar -caf {archive} kit-1.0")),
        };
        let added = home.ok(&format!("corpus add {archive}"));
        assert_contains(&added.stdout, "Corpus kit: 2 added, 1 of them runnable, 1 could not");
        assert_contains(
            &added.stderr,
            &format!(
                "cannot import {archive}/kit-1.0/bad.c: clang-22 cannot compile it: {archive}/kit-1.0/bad.c:1"
            ),
        );
        assert_eq!(home.sql(ids), unpacked, "{archive}");
    }

    let whole = std::fs::read(home.path("kit.tar.gz")).unwrap();
    home.write("cut.tgz", &whole[..whole.len() / 2]);
    assert_contains(&home.error("corpus add cut.tgz"), "cannot read cut.tgz");
    home.tool("tar -cPf escape.tar --transform s,^,../, outside.c");
    assert_contains(&home.error("corpus add escape.tar"), "leads out of it");

    home.tool("clang-22 -c -flto -O1 outside.c -o lto.o");
    home.tool("clang-22 -c -fembed-bitcode kit-1.0/one.c -o embedded.o");
    home.tool("llvm-ar-22 rcs libkit.a lto.o embedded.o");
    assert_contains(&home.ok("corpus add libkit.a").stdout, "2 added, 1 of them runnable, 0 could not");
    home.assert_nothing_is_left();
}

#[test]
fn an_mlgo_corpus_keeps_what_its_commands_say() {
    let home = Home::new();
    home.write("twice.cc", "int twice(int x) { return 2 * x; }");
    home.write("mlgo/obj/base/twice.o.cmd", "-cc1\0-triple\0aarch64\0-main-file-name\0twice.cc\0-Oz");
    home.tool("clang-22 --target=aarch64-linux-android -Oz -Xclang -disable-llvm-passes -emit-llvm -c twice.cc -o mlgo/obj/base/twice.o.bc");
    home.copy("mlgo/obj/base/twice.o.bc", "mlgo/obj/base/twice.o.thinlto.bc");
    let description = json!({"has_thinlto": false, "modules": ["obj/base/twice.o", "obj/absent.o"]});
    home.write("mlgo/corpus_description.json", description.to_string());
    for argument in ["mlgo", "mlgo/corpus_description.json"] {
        let added = home.ok(&format!("corpus add {argument} --license BSD-3-Clause"));
        assert_contains(&added.stdout, "Corpus mlgo: 1 added, 0 of them runnable, 1 could not");
        assert_contains(&added.stderr, "obj/absent.o.bc");
    }
    assert_eq!(
        home.sql("SELECT name, language, source, license, target FROM programs"),
        [["obj/base/twice.o", "c++", "obj/base/twice.cc", "BSD-3-Clause", "aarch64"]]
    );
    assert_contains(&home.ok("run mlgo --reward text-size --episodes 2").stdout, "Failures: none");
}

#[test]
fn the_test_suites_references_are_held_against_the_output() {
    let home = Home::new();
    let old_c = r#"#ifdef SMALL_PROBLEM_SIZE
                   #define N 2
                   #else
                   #define N 3
                   #endif
                   double sqrt();
                   say(n) { printf("root %d = %f\n", n, sqrt((double)n)); return; }
                   main() { say(N); return CODE; }"#;
    home.write("whole", "root 3 = 1.732051\nexit 0\n");
    let digest = home.tool("md5sum whole")[..32].to_owned() + "\n";
    for (name, code, reference) in [
        ("close", 0, "root 3 = 1.732049\r\nexit 0\r\n"),
        ("failing", 4, "root 3 = 1.732051\nexit 4\n"),
        ("hashed", 0, &digest),
        ("hashed-wrong", 0, &digest.replace(&digest[..8], "00000000")),
        ("wrong", 0, "root 3 = 1.74\nexit 0\n"),
        ("wrong-code", 1, "root 3 = 1.732051\nexit 0\n"),
    ] {
        home.write(&format!("SingleSource/{name}.c"), old_c.replace("CODE", &code.to_string()));
        home.write(&format!("SingleSource/{name}.reference_output"), reference);
    }
    home.write("SingleSource/close.reference_output.small", "root 2 = 1.414214\nexit 0\n");
    home.ok("corpus add SingleSource");
    let reasons = home.sql("SELECT name, reason FROM programs ORDER BY 1");
    let expected = ["", "", "", "MD5", "line 1 of its output", "exits with code 1"];
    assert_eq!(reasons.len(), expected.len());
    for ([name, reason], expected) in reasons.iter().zip(expected) {
        assert!(reason.contains(expected) && reason.is_empty() == expected.is_empty(), "{name}: {reason}");
    }
    let small = "--cflags=-DSMALL_PROBLEM_SIZE --observe executed";
    assert_eq!(home.eval(&format!("SingleSource/close.c {small}"))["status"], "ok");
    assert_contains(&home.error(&format!("eval SingleSource/failing.c {small}")), "line 1 of its output");
}

#[test]
fn a_cargo_binary_runs_with_std_and_its_build_is_confined() {
    let home = Home::new();
    let package =
        |name| format!("[package]\nname = '{name}'\nversion = '0.2.0'\nedition = '2024'\nlicense = 'MIT'\n");
    home.write(
        "tally/Cargo.toml",
        package("tally") + "[dependencies]\nwords = { path = '../words' }\n[workspace]",
    );
    home.write("words/Cargo.toml", package("words"));
    home.write(
        "words/src/lib.rs",
        "pub fn split(text: &str) -> Vec<String> { text.split_whitespace().map(String::from).collect() }",
    );
    home.write("secret", "hidden");
    let script = r#"fn main() {
        assert!(std::fs::read("SECRET").is_err() && std::fs::write("planted", "x").is_err());
        assert!(std::net::TcpListener::bind("127.0.0.1:0").is_err());
        println!("cargo::rustc-env=BUILT=yes");
    }"#;
    home.write("tally/build.rs", script.replace("SECRET", home.path("secret").to_str().unwrap()));
    home.write(
        "tally/src/main.rs",
        r#"use std::collections::HashMap;
        fn main() {
            let text = std::io::read_to_string(std::io::stdin()).unwrap();
            let (sender, receiver) = std::sync::mpsc::sync_channel(1);
            let thread = std::thread::spawn(move || words::split(&text).into_iter().try_for_each(|word| sender.send(word)));
            let mut counts = HashMap::new();
            receiver.iter().for_each(|word| *counts.entry(word).or_insert(0) += 1);
            thread.join().unwrap().unwrap();
            assert!(std::panic::catch_unwind(|| counts["absent"]).is_err());
            assert_eq!(counts[&std::env::args().nth(1).unwrap()], 2);
            // rustc's LLVM prints these constants in ways that ours does not read.
            let one = std::hint::black_box(1.0f32);
            assert_eq!([one * 0.1, one * 1e-40, one + f32::NEG_INFINITY].map(f32::to_bits), [0x3dcccccd, 0x116c2, 0xff800000]);
            assert_eq!((f64::from(one) * std::f64::consts::PI).to_bits(), 0x400921fb54442d18);
            assert_eq!(std::hint::black_box(const { f32::from_bits(0xff800123) }).to_bits(), 0xff800123);
            println!("{counts:?} {} {}", env!("BUILT"), one / 3.0);
        }"#,
    );
    home.write("input", "to be or not to be");
    let added = home.ok("corpus add tally --stdin input --arguments be");
    assert!(added.stdout.contains("1 added, 1 of them runnable"), "{}", added.stderr);
    assert_eq!(
        home.sql("SELECT name, language, source, license, noisy FROM programs"),
        [["tally", "rust", "tally 0.2.0", "MIT", "f"]]
    );
    assert_eq!(home.tool("ls tally"), "Cargo.lock\nCargo.toml\nbuild.rs\nsrc\n");

    home.ok("corpus add words");
    assert_eq!(home.sql("SELECT runnable FROM programs WHERE name = 'words'"), [["f"]]);
    home.write(
        "words/src/lib.rs",
        r#"std::arch::global_asm!(".globl seven", "seven: ret");
        #[target_feature(enable = "bmi2")]
        pub fn gather(bits: u64) -> u64 { std::arch::x86_64::_pext_u64(bits, 0xf0f0) }"#,
    );
    home.ok("eval words --emit ll -o words.ll");
    let ir = home.tool("cat words.ll");
    assert_contains(&ir, "module asm \"seven: ret\"");
    assert_contains(&ir, "@llvm.x86.bmi.pext.64(");
    assert!(!ir.contains("!guid"), "{ir}");
    home.write("words/src/lib.rs", "pub fn broken() -> u8 { \"\" }");
    assert_contains(&home.error("corpus add words"), "mismatched types");
    home.assert_nothing_is_left();
}
