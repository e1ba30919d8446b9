//! The generators, and the check of the WebAssembly that `ssa` programs compile to.

use crate::harness::{CSMITH_FLAGS, Home, assert_contains};

#[test]
fn csmith_keeps_the_seeds_that_finish() {
    let home = Home::new();
    // Natively, the program of seed 20 runs for more than a minute.
    let added = home.ok("corpus generate csmith --seeds 19..21 --run-seconds 0.3").stdout;
    assert_contains(
        &added,
        "Corpus csmith: 2 added, 2 of them runnable, 0 could not be imported, 1 left out as they do not finish",
    );
    home.add_csmith("own", &[19]);
    home.ok(&format!("corpus add own {CSMITH_FLAGS}"));
    let programs = home.sql("SELECT name, corpora, source FROM programs ORDER BY 1");
    assert_eq!(
        programs,
        [["csmith19", "{csmith,own}", "csmith --seed 19"], ["csmith21", "{csmith}", "csmith --seed 21"]]
    );
    assert_contains(&home.error("corpus generate csmith --seeds 1 --options=--nonsense"), "--nonsense");
    home.assert_nothing_is_left();
}

#[test]
fn ssa_programs_are_counted_and_make_a_filecheck_test() {
    let (home, generate) = (Home::new(), "corpus generate ssa --ops 4 --defs 3 --uses 2");
    assert_eq!(home.ok(&format!("{generate} --count")).stdout, "5241 programs, 140 interesting\n");
    assert_contains(&home.error("corpus generate ssa --ops 9 --defs 9 --uses 9 --count"), "more than");
    home.ok(&format!("{generate} --filter interesting -o test.ll"));
    let test = home.read("test.ll");
    assert_eq!(test.matches("\ndefine ").count(), 140);
    let run = test
        .lines()
        .next()
        .unwrap()
        .replace("; RUN: llc", "llc-22")
        .replace("FileCheck", "FileCheck-22")
        .replace("%s", "test.ll");
    let passes = |line: &str| home.command("sh", "-c").arg(line).output().unwrap().status.success();
    assert!(passes(&run));
    // Without the ABI, several values are returned through a pointer.
    assert!(!passes(&run.replace("-target-abi=experimental-mv", "")));
    assert!(!home.path("home").exists(), "a server was started");
}

#[test]
fn the_webassembly_of_ssa_programs_is_checked_and_a_miscompile_is_a_finding() {
    let home = Home::new();
    home.ok("corpus generate ssa --ops 4 --defs 3 --uses 2 --filter interesting");
    assert_eq!(home.column("SELECT DISTINCT target FROM programs"), ["wasm32"]);
    // The attributes are a lie, which has a pass drop a call that the program makes.
    home.write(
        "planted.ll",
        "declare { i32, i32 } @op_0_to_2()
         declare { i32 } @op_1_to_1(i32) memory(none) nounwind willreturn
         define void @f() {
           %pair = call { i32, i32 } @op_0_to_2()
           %second = extractvalue { i32, i32 } %pair, 1
           call { i32 } @op_1_to_1(i32 %second)
           ret void
         }",
    );
    home.write("dce.txt", "dce");
    home.ok("run ssa planted.ll --target wasm32 --reward text-size --policy list --sequences dce.txt");
    assert_eq!(home.number("SELECT count(*) FROM episodes WHERE status = 'ok' AND start_cost > 0"), 140);
    assert_eq!(home.sql("SELECT kind, program FROM findings"), [["wrong_output", "planted"]]);
    let detail = home.eval("planted.ll --target wasm32 --passes dce --observe text-size")["detail"].clone();
    assert_eq!(detail, "call 2 is nothing in the WebAssembly, and op_1_to_1[1001] in the IR");
}
