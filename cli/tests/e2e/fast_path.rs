//! The per-function path gives the rows of the reference path, which `--no-reuse` keeps to.

use crate::harness::{CSMITH_FLAGS, EVERYTHING, Home};

/// The actions that infer attributes, add declarations or fold through globals, and those that feed them.
const FAR_REACHING: [&str; 9] =
    ["sccp", "instcombine", "mem2reg", "sroa", "gvn", "early-cse", "instsimplify", "tailcallelim", "adce"];

/// Makes a run, and returns how many of its episodes took the reference path.
#[track_caller]
fn run(home: &Home, arguments: &str) -> u64 {
    let log = home.ok(&format!("run {arguments}")).stderr;
    let counts = log.split_whitespace().filter_map(|word| word.strip_prefix("reference="));
    counts
        .map(|count| count.parse::<u64>().unwrap())
        .reduce(|sum, count| sum + count)
        .expect("jobs are logged")
}

/// Returns how many episodes the fast path left to the other.
#[track_caller]
fn compare(home: &Home, arguments: &str) -> u64 {
    let left = run(home, &format!("{arguments} --name fast"));
    let slow = run(home, &format!("{arguments} --name slow --no-reuse"));
    assert_eq!(slow as i64, home.number("SELECT episodes FROM runs WHERE name = 'slow'"));
    home.rows("fast").assert_same(&home.rows("slow"));
    left
}

/// Observes everything, and requires that the fast path served every episode.
#[track_caller]
fn check(home: &Home, arguments: &str) {
    let left = compare(home, &format!("{arguments} --observe {EVERYTHING}"));
    assert_eq!(left, 0, "episodes fell back to the reference path");
}

/// Checks a fixture under the far-reaching actions, and that `passes` give it the `trace` that it is there for.
#[track_caller]
fn check_hard_case(file: &str, passes: &str, trace: &str) {
    let (home, program) = (Home::warm().logging(), format!("fixtures/hard/{file}"));
    let after = |passes| home.ok(&format!("eval {program} --passes '{passes}' --emit ll")).stdout;
    assert!(!after("").contains(trace) && after(passes).contains(trace), "{passes} do not bring `{trace}`");
    check(&home, &format!("{program} --episodes 20 --length 6 {}", home.only(&FAR_REACHING)));
}

#[test]
fn bundled_programs_agree_in_every_observation() {
    let programs = "builtin/sort-records builtin/tree-interpreter builtin/ray-tracer";
    check(&Home::warm().logging(), &format!("{programs} --episodes 4 --seed 1 --without gvn-sink"));
}

#[test]
fn all_bundled_programs_agree_over_long_episodes() {
    let arguments = "builtin --episodes 5 --length 25 --reward ir-count --observe autophase,instcount";
    let left = compare(&Home::warm().logging(), &format!("{arguments} --without gvn-sink"));
    assert!(left <= 5, "{left} episodes fell back, but only regex-match has a computed goto");
}

#[test]
fn enough_agrees() {
    let home = Home::warm().logging();
    home.add_enough("in");
    check(&home, "in --episodes 8 --without gvn-sink");
}

#[test]
fn csmith_programs_agree() {
    let home = Home::warm().logging();
    home.add_csmith("in", &[3, 12]);
    check(&home, &format!("in {CSMITH_FLAGS} --episodes 4 --without gvn-sink"));
}

#[test]
fn a_cxx_program_agrees() {
    check(&Home::warm().logging(), "fixtures/ledger.cpp --episodes 6 --without gvn-sink");
}

#[test]
fn attributes_inferred_in_mutual_recursion_agree() {
    check_hard_case("mutual-recursion.c", "mem2reg,sccp", "range(i32 0, 8) i32 @ping");
}

#[test]
fn new_literals_and_declarations_agree() {
    check_hard_case("printf-to-puts.c", "instcombine", "@puts");
}

#[test]
fn attributes_given_to_library_declarations_agree() {
    check_hard_case("library-attributes.c", "mem2reg,instcombine", "@strlen(ptr noundef captures(none))");
}

#[test]
fn calls_folded_through_constant_tables_agree() {
    check_hard_case("function-tables.c", "mem2reg,instcombine", "call i32 @twice(");
}

#[test]
fn raised_alignments_of_globals_agree() {
    check_hard_case("global-alignment.ll", "instcombine", "zeroinitializer, align 16");
}

#[test]
fn the_hard_cases_agree_over_many_episodes() {
    let home = Home::warm().logging();
    let files = ["mutual-recursion.c", "printf-to-puts.c", "library-attributes.c", "function-tables.c"];
    let programs = files.map(|file| format!("fixtures/hard/{file}")).join(" ");
    let actions =
        home.only(&[&FAR_REACHING[..], &["jump-threading", "reg2mem", "dse", "constprop"]].concat());
    assert_eq!(compare(&home, &format!("{programs} --episodes 200 --reward ir-count {actions}")), 0);
}

#[test]
fn computed_goto_agrees() {
    let arguments = format!("--episodes 10 --observe {EVERYTHING} --without gvn-sink");
    compare(&Home::warm().logging(), &format!("fixtures/hard/computed-goto.c {arguments}"));
}

#[test]
fn costs_after_a_finish_agree() {
    let arguments = format!("--episodes 5 --length 5 --observe {EVERYTHING} --without gvn-sink");
    compare(
        &Home::warm().logging(),
        &format!("fixtures/word-count fixtures/hard/function-tables.c {arguments} --finish default<O2>"),
    );
}

/// The fast path skips a pass on a function that has nothing for it, by a rule for each pass.
#[test]
fn every_action_agrees_where_it_can_act() {
    let home = Home::warm().logging();
    let arguments = "fixtures/openings.ll --episodes 300 --length 3 --reward ir-count --without gvn-sink";
    assert_eq!(compare(&home, arguments), 0);
    assert_eq!(home.number("SELECT count(DISTINCT action) FROM steps WHERE step = 1"), 33);
    // The first acts on no x86-64 code, and the others need what only the reference path takes.
    let idle = home.column("SELECT action FROM steps GROUP BY 1 HAVING NOT bool_or(changed) ORDER BY 1");
    assert_eq!(idle, ["loop-data-prefetch", "pgo-memop-opt", "place-safepoints"]);
}

#[test]
fn actions_that_need_a_profile_or_a_collector_agree() {
    let (home, actions) = (Home::warm().logging(), ["pgo-memop-opt", "place-safepoints"]);
    let arguments = format!("--episodes 8 --length 2 --reward ir-count {}", home.only(&actions));
    compare(&home, &format!("fixtures/hard/profiled.ll fixtures/hard/collected.ll {arguments}"));
    assert_eq!(home.column("SELECT DISTINCT action FROM steps WHERE changed ORDER BY 1"), actions);
}

/// gvn-sink is not deterministic, so a rebuild restores the code that it gave instead of running it.
#[test]
fn states_after_gvn_sink_are_rebuilt() {
    let home = Home::warm().logging();
    let actions = home.only(&["gvn-sink", "sroa", "instcombine", "early-cse"]);
    let programs = "fixtures/hard/twin-structs.c fixtures/hard/computed-goto.c fixtures/ledger.cpp";
    for (name, path) in [("fast", ""), ("slow", "--no-reuse --seed 1")] {
        run(&home, &format!("{programs} --name {name} --episodes 8 --length 4 {actions} {path}"));
    }
    let after_sinking = "SELECT DISTINCT later.program, later.state_after
         FROM steps sunk JOIN steps later USING (run, program, episode)
         WHERE sunk.action = 'gvn-sink' AND sunk.changed AND later.step >= sunk.step";
    assert_eq!(home.number(&format!("SELECT count(DISTINCT program) FROM ({after_sinking}) AS s")), 3);
    for [program, state] in home.sql(after_sinking) {
        home.ok(&format!("show {state} -o state.bc"));
        assert_eq!(home.eval("state.bc")["state"], state, "of {program}");
    }
    assert_eq!(home.number("SELECT count(*) FROM findings"), 0);
}

#[test]
fn a_program_that_hashes_a_stack_address_agrees() {
    let home = Home::warm().logging();
    // Leaving out the block that never runs would shrink the frame, and so move `slot`.
    let source = "int spin(void) { char slot; volatile int sum = 0;
                      for (unsigned long turns = (unsigned long)&slot % 1009; turns; turns--) sum++;
                      return 0; }
                  int main(int count, char **words) {
                      if (count > 5) { volatile char room[4000]; room[count] = 1; return room[count * 3]; }
                      int unused = 3; return spin(); }";
    home.write("hashing.c", source);
    check(&home, "hashing.c --episodes 10 --without gvn-sink");
}

#[test]
fn a_block_that_only_a_pass_makes_the_program_enter_is_still_run() {
    let home = Home::warm().logging();
    let source = "volatile int sink;
                  int main(void) { int known = 1; if (__builtin_constant_p(known)) sink = 1; return 0; }";
    home.write("detour.c", source);
    let actions = home.only(&["mem2reg", "instcombine"]);
    assert!(compare(&home, &format!("detour.c --episodes 6 --length 3 {actions}")) > 0, "no trap was met");
    assert_eq!(home.number("SELECT count(*) FROM steps WHERE status <> 'ok'"), 0);
}
