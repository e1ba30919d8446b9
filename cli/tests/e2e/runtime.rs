//! `runtime`: what is stored of a timing. How long anything takes is for the benchmarks to say.

use crate::harness::Home;

#[test]
fn states_with_the_same_machine_code_share_one_measurement() {
    let home = Home::warm();
    // Several jobs on two workers, so that each times the start state for itself.
    let actions = home.only(&["mem2reg", "dce", "adce", "bdce", "tailcallelim", "lower-expect"]);
    home.ok(&format!("run builtin/stack-vm --reward runtime --episodes 30 --length 3 --workers 2 {actions}"));
    let groups = "SELECT count(*) AS states, count(DISTINCT (runtime, runtime_samples)) AS timings FROM states GROUP BY machine_code";
    assert!(home.number(&format!("SELECT max(states) FROM ({groups}) AS g")) > 1);
    assert!(home.number(&format!("SELECT count(*) FROM ({groups}) AS g")) > 1);
    assert_eq!(home.number(&format!("SELECT max(timings) FROM ({groups}) AS g")), 1);

    let whole =
        "runtime > 0 AND cardinality(runtime_samples) >= 3 AND runtime_spread >= 0 AND runtime_host <> ''";
    assert_eq!(home.number(&format!("SELECT count(*) FROM states WHERE ({whole}) IS NOT TRUE")), 0);
    let costs =
        "SELECT count(*) FROM steps JOIN states b ON b.id = state_before JOIN states a ON a.id = state_after
                 WHERE (cost_before, cost_after) = (b.runtime, a.runtime)";
    assert_eq!(home.number(costs), 90);
    assert_eq!(home.number("SELECT count(*) FROM run_programs WHERE o3_cost > 0 AND oz_cost > 0"), 1);
}

#[test]
fn the_start_state_is_its_own_yardstick() {
    let home = Home::warm();
    for program in ["fixtures/ledger.cpp", "fixtures/word-count", "fixtures/hard/computed-goto.c"] {
        let answer = home.eval(&format!("{program} --observe runtime"));
        assert_eq!((&answer["status"], &answer["runtime_relative"]), (&"ok".into(), &1.0.into()), "{answer}");
    }
}

#[test]
fn a_wrong_program_gets_no_time() {
    let home = Home::warm();
    home.write("liar.c", "int main(void) { int known = 1; return __builtin_constant_p(known); }");
    let answer = home.eval("liar.c --passes mem2reg,instcombine --observe runtime");
    assert_eq!(answer["status"], "wrong_output");
    assert!(answer["runtime"].is_null());
}

#[test]
fn a_longer_run_keeps_the_scale_of_the_one_that_it_takes_over() {
    let (home, run) = (Home::warm(), "run fixtures/hard/function-tables.c --reward runtime --length 4");
    home.ok(&format!("{run} --episodes 1"));
    home.ok(&format!("{run} --episodes 8"));
    assert_eq!(home.number("SELECT count(DISTINCT (start_cost, o3_cost, oz_cost)) FROM run_programs"), 1);
}
