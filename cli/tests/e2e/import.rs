//! What becomes of users' files: which are programs, what they are called, and which of them can run.

use crate::harness::{Home, ZLIB_EXAMPLES, assert_contains};

fn returning(value: &str) -> String {
    format!("int main(void) {{ return {value}; }}")
}

#[test]
fn programs_that_cannot_run_are_kept_with_the_reason() {
    let home = Home::warm();
    let cases = [
        ("crashing", returning("*(volatile int *)8"), "SIGSEGV"),
        ("failing", returning("3"), "exits with code 3"),
        ("looping", "int main(void) { for (;;) {} }".to_owned(), "did not end"),
        ("mainless", "int one(void) { return 1; }".to_owned(), "no main"),
        ("unlinkable", format!("int absent(void); {}", returning("absent()")), "absent"),
        ("unstable", returning(r#"printf("%llu", __builtin_ia32_rdtsc()) < 0"#), "unstable"),
    ];
    cases.iter().for_each(|(name, source, _)| home.write(&format!("in/{name}.c"), source));
    home.write("in/working.c", returning("0"));

    let limit = "--run-seconds 0.1";
    assert_contains(&home.ok(&format!("corpus add in {limit}")).stdout, "7 added, 1 of them runnable");
    let kept = home.sql("SELECT name, reason FROM programs WHERE NOT runnable ORDER BY 1");
    assert_eq!(kept.len(), cases.len());
    let refusal = home.error(&format!("run in --reward executed {limit}"));
    for ([name, reason], (expected_name, _, expected_reason)) in kept.iter().zip(&cases) {
        assert_eq!(name, expected_name);
        assert_contains(reason, expected_reason);
        assert_contains(&refusal, &format!("{name}: {reason}"));
    }
    assert_contains(&refusal, "ir-count and text-size");
    assert_contains(&home.error("run in/mainless.c --reward ir-count --observe profile"), "no main");
    assert_eq!(home.number("SELECT count(*) FROM runs"), 0);

    home.ok(&format!("run in --reward text-size --episodes 2 --length 2 {limit}"));
    assert_eq!(home.number("SELECT count(reward) FROM steps"), 7 * 2 * 2);
}

#[test]
fn a_program_whose_counts_vary_is_marked_noisy() {
    let home = Home::warm();
    let source = "int main(void) {
        unsigned long long now = __builtin_ia32_rdtsc();
        volatile int sink;
        for (int turn = now >> 8 & 0xfffff; turn > 0; turn--) sink = turn;
    }";
    home.write("in/noisy.c", source);
    home.write("in/steady.c", returning("0"));
    home.ok("corpus add in");
    let marks = home.sql("SELECT name, runnable, noisy FROM programs ORDER BY 1");
    assert_eq!(marks, [["noisy", "t", "t"], ["steady", "t", "f"]]);
}

#[test]
fn bad_files_are_reported_and_the_rest_of_a_folder_goes_on() {
    let home = Home::warm();
    home.copy("fixtures/hard/function-tables.c", "in/good.c");
    home.ok("eval in/good.c -o good.bc");
    home.ok("eval in/good.c -o good.ll");
    let half = |file: &str| {
        let bytes = std::fs::read(home.path(file)).unwrap();
        bytes[..bytes.len() / 8 * 4].to_vec()
    };
    let garbage: Vec<_> =
        (0..4000_u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 13) as u8 | 1).collect();
    let not_ir = "not valid LLVM IR";
    let cases = [
        ("cut.bc", half("good.bc"), not_ir),
        ("cut.ll", half("good.ll"), not_ir),
        ("cut.c", b"int main(void) { return".into(), "error: "),
        ("garbage.bc", garbage.clone(), not_ir),
        ("garbage.ll", garbage.clone(), not_ir),
        ("garbage.c", garbage.clone(), "error: "),
        ("magic.bc", [b"BC\xC0\xDE", &garbage[..]].concat(), not_ir),
        ("empty.ll", Vec::new(), "defines no function"),
        ("invalid.ll", b"define i32 @f() {\n%x = add i32 %x, 1\nret i32 %x\n}".into(), "invalid"),
        ("foreign.ll", b"target triple = \"mips-linux-gnu\"".into(), "mips"),
    ];
    cases.iter().for_each(|(name, bytes, _)| home.write(&format!("in/{name}"), bytes));

    let printed = home.ok("run in --episodes 2");
    assert_eq!(home.column("SELECT program FROM episodes WHERE status = 'ok'"), ["good"; 2]);
    assert_contains(&printed.stdout, &format!("could not be imported: {}", cases.len()));
    for (name, _, reason) in cases {
        let complaint = format!("cannot import in/{name}: ");
        assert_contains(printed.stderr.lines().find(|line| line.contains(&complaint)).expect(name), reason);
        assert_contains(&home.error(&format!("eval in/{name}")), &complaint);
    }
    assert_contains(&home.error("run in/cut.bc"), "no program could be imported");
    assert_contains(&home.error("run nowhere.c"), "nowhere.c");
}

#[test]
fn programs_are_named_by_their_paths_inside_a_folder() {
    let home = Home::warm();
    let files =
        ["top.c", "deep/er/leaf.cc", "twin.c", "twin.cpp", "with space.c", ".hidden/secret.c", "app/main.c"];
    files.iter().for_each(|file| home.write(&format!("in/{file}"), returning("0")));
    home.write("in/notes.txt", "not a program");
    home.write("in/app/unused.c", "not C");
    home.write("in/app/program.toml", "sources = ['main.c']");
    assert_contains(
        &home.ok("corpus add in --keep-duplicates").stdout,
        "6 added, 6 of them runnable, 0 could not",
    );
    let names = home.column(r#"SELECT name FROM programs ORDER BY name COLLATE "C""#);
    assert_eq!(names, ["app", "deep/er/leaf", "top", "twin.c", "twin.cpp", "with space"]);
}

#[test]
fn a_corpus_is_listed_and_run_by_name_without_its_files() {
    let home = Home::warm();
    home.write("in/one.c", returning("0"));
    home.write("in/two.c", "int two(void) { return 2; }");
    home.ok("corpus add in --name mine --license 0BSD");
    std::fs::remove_dir_all(home.path("in")).unwrap();

    let corpora = home.table::<3>("corpus list");
    assert_eq!(corpora[0][0], "builtin");
    assert_eq!(corpora[1..], [["mine", "2", "1"]]);
    let listed = home.table("corpus list mine").into_iter();
    let listed: Vec<_> =
        listed.map(|[name, _, runnable, _, license, _, _, _, _]| [name, runnable, license]).collect();
    assert_eq!(listed, [["one", "t", "0BSD"], ["two", "f", "0BSD"]]);
    assert_contains(&home.error("corpus list yours"), "no corpus called `yours`");

    home.ok("run mine --name whole --reward ir-count --episodes 1");
    home.ok("run mine/one --name part --episodes 1");
    let runs = home.sql("SELECT run, program FROM episodes ORDER BY 1, 2");
    assert_eq!(runs, [["part", "one"], ["whole", "one"], ["whole", "two"]]);
}

#[test]
fn optnone_is_cleaned_so_that_passes_work() {
    let home = Home::warm();
    home.tool("clang-22 -O0 -S -emit-llvm fixtures/hard/function-tables.c -o marked.ll");
    assert_contains(&home.read("marked.ll"), "optnone");
    let cleaned = home.ok("eval marked.ll --passes mem2reg --emit ll").stdout;
    assert!(["optnone", "noinline", "alloca"].iter().all(|word| !cleaned.contains(word)), "{cleaned}");
}

#[test]
fn bitcode_from_an_old_llvm_runs() {
    let home = Home::warm();
    home.tool("gcc bundled/stack-vm.c -o vm");
    home.write("old/expected", home.tool("./vm"));
    home.write(
        "old/program.toml",
        "sources = '../fixtures/compilergym/stack-vm.bc'\nexpected_output = 'expected'",
    );
    assert_eq!(home.eval("old --passes sroa,gvn --observe executed")["status"], "ok");
}

#[test]
fn cxx_runs_with_exceptions_static_constructors_and_thread_locals() {
    let home = Home::warm();
    home.write("cxx/expected", "opened\nrefused 7, unwound 7, total 1250, audits 40\nclosed\n");
    home.write("cxx/program.toml", "sources = '../fixtures/ledger.cpp'\nexpected_output = 'expected'");
    let measured = home.eval("cxx --passes sroa,instcombine,gvn --observe profile");
    assert_eq!(measured["status"], "ok");
    assert!(measured["profile"]["flow.unwinds"].as_u64().unwrap() >= 7);
}

#[test]
fn a_program_links_zlib_if_it_asks_for_it() {
    let (home, example) = (Home::warm(), format!("{ZLIB_EXAMPLES}/example.c"));
    let summary = home.ok(&format!("run {example} --cflags=-lz --episodes 3")).stdout;
    assert_contains(&summary, "Failures: none");
    assert_contains(&home.error(&format!("eval {example} --observe executed")), "not runnable");
    let missing = home.error(&format!("eval {example} --observe executed --cflags=-lnowhere"));
    assert_contains(&missing, "libnowhere.so is not installed");
}

#[test]
fn an_imported_loop_can_be_unrolled() {
    let home = Home::warm();
    home.write("four.c", "void use(int); void four(void) { for (int i = 0; i < 4; i++) use(i); }");
    let unrolled = home.ok("eval four.c --passes 'default<O3>' --emit ll").stdout;
    assert_eq!(unrolled.matches("call void @use").count(), 4, "{unrolled}");
}
