//! A failure ends its episode with a status, keeps the earlier steps, and leaves the rest of the run alone.

use crate::harness::{Home, assert_contains};

const HEALTHY: &str = "fixtures/hard/function-tables.c";

/// Runs the folder `in` beside a healthy program. `culprit` has to fail at its first use in each episode, with
/// the status that `statuses` gives for the program.
#[track_caller]
fn check(home: &Home, culprit: &str, options: &str, statuses: &[[&str; 2]]) {
    let actions = home.only(&[culprit, "dce", "lower-switch"]);
    let summary = home.ok(&format!("run in {HEALTHY} --episodes 6 --length 3 {actions} {options}")).stdout;
    assert_eq!(home.column("SELECT status FROM runs"), ["finished"]);
    assert_eq!(home.number("SELECT count(*) FROM episodes"), 6 * (statuses.len() as i64 + 1));
    assert_eq!(home.number("SELECT count(reward) FROM steps WHERE program = 'function-tables'"), 18);

    let failed = "SELECT DISTINCT program, status FROM episodes WHERE status <> 'ok' ORDER BY 1";
    assert_eq!(home.sql::<2>(failed), statuses);
    statuses.iter().for_each(|[_, status]| assert_contains(&summary, status));
    let odd = home.sql::<3>(&format!(
        "SELECT program, episode, step FROM steps s JOIN episodes e USING (program, episode)
         WHERE program <> 'function-tables' AND NOT CASE action
             WHEN '{culprit}' THEN s.status = e.status AND s.status <> 'ok' AND step = cardinality(actions)
                 AND num_nonnulls(state_after, cost_after, reward, final_cost) = 0
             ELSE s.status = 'ok' AND num_nulls(state_after, cost_after, reward) = 0 END"
    ));
    assert!(odd.is_empty(), "these steps are not as they should be: {odd:?}");
    assert!(
        home.number("SELECT max(step) FROM steps WHERE status <> 'ok'") > 1,
        "no failure had earlier steps"
    );

    // A finding counts the episodes that failed alike, and keeps the shortest of them.
    let expected = "SELECT program, status, count(*), min(cardinality(actions)) FROM episodes
                    WHERE status <> 'ok' GROUP BY 1, 2 ORDER BY 1";
    let findings = format!(
        "SELECT program, kind, count, cardinality(actions) FROM findings
         WHERE signature LIKE '{culprit}: _%' ORDER BY 1"
    );
    assert_eq!(home.sql::<4>(&findings), home.sql::<4>(expected));
    home.assert_nothing_is_left();
}

/// A program that does `misdeed` only after mem2reg, which makes `known` a constant.
fn misbehaving(misdeed: &str) -> String {
    format!(
        r#"#include <stdio.h>
           #include <stdlib.h>
           int main(void) {{
               int known = 1;
               if (__builtin_constant_p(known)) {{ {misdeed} }}
               puts("right");
               return 0;
           }}"#
    )
}

#[test]
fn a_pass_that_aborts_is_a_pass_crash() {
    let home = Home::new();
    home.copy("fixtures/failing/no-poll.ll", "in/no-poll.ll");
    check(&home, "place-safepoints", "--reward ir-count", &[["no-poll", "pass_crash"]]);
}

#[test]
fn a_pass_that_takes_too_long_is_a_pass_timeout() {
    let home = Home::new();
    home.copy("fixtures/failing/vast-vectors.ll", "in/vast.ll");
    check(&home, "scalarizer", "--reward ir-count --pass-seconds 0.3", &[["vast", "pass_timeout"]]);
}

#[test]
fn a_pass_that_takes_too_much_memory_is_out_of_memory() {
    let home = Home::new();
    home.copy("fixtures/failing/vast-vectors.ll", "in/vast.ll");
    check(&home, "scalarizer", "--reward ir-count --pass-memory-mib 250", &[["vast", "out_of_memory"]]);
}

#[test]
fn a_program_that_a_pass_breaks_gets_the_status_of_its_fault() {
    let home = Home::new();
    let cases = [
        ("aborts", "abort();", "run_crash"),
        ("crashes", "*(volatile int *)8 = 0;", "run_crash"),
        ("exits", r#"puts("right"); return 1;"#, "wrong_output"),
        ("floods", r#"for (;;) puts("more and more and more");"#, "wrong_output"),
        ("hoards", "for (;;) *(volatile char *)malloc(1 << 20) = 1;", "out_of_memory"),
        ("lies", r#"puts("wrong"); return 0;"#, "wrong_output"),
        ("litters", r#"fclose(fopen("extra", "w"));"#, "wrong_output"),
        ("loops", "for (;;) {}", "run_timeout"),
    ];
    for (name, misdeed, _) in cases {
        home.write(&format!("in/{name}.c"), misbehaving(misdeed));
    }
    let limits = "--run-seconds 0.1 --output-mib 1 --run-memory-mib 16";
    check(&home, "mem2reg", limits, &cases.map(|(name, _, status)| [name, status]));
}

#[test]
fn code_that_cannot_be_generated_is_a_failed_build() {
    let home = Home::new();
    home.write("in/assembly.c", misbehaving(r#"__asm__("no_such_instruction");"#));
    check(&home, "mem2reg", "--reward text-size", &[["assembly", "build_failed"]]);
}

#[test]
fn eval_reports_a_failure_as_its_result() {
    let home = Home::new();
    let crash = "fixtures/failing/no-poll.ll --passes place-safepoints";
    let crashed = home.eval(crash);
    assert_eq!(crashed["status"], "pass_crash");
    assert!(crashed["state"].is_null() && crashed["ir_count"].is_null(), "{crashed}");
    assert_contains(&home.error(&format!("eval {crash} -o state.ll")), "pass_crash");

    home.write("lies.c", misbehaving(r#"puts("wrong");"#));
    let lied = home.eval("lies.c --passes mem2reg --observe executed");
    assert_eq!(lied["status"], "wrong_output");
    assert!(lied["executed"].is_null(), "{lied}");
}

#[test]
fn a_state_that_the_verifier_rejects_is_never_measured() {
    let home = Home::new();
    // This pass of LLVM's exists to leave invalid IR.
    let answer = home.eval(&format!("{HEALTHY} --passes mem2reg,trigger-verifier-error --observe text-size"));
    assert_eq!(answer["status"], "invalid_ir");
    assert!(answer["state"].is_null() && answer["text_size"].is_null());

    home.ok(&format!("run {HEALTHY} --episodes 2 --finish trigger-verifier-error"));
    assert_eq!(home.sql::<3>("SELECT DISTINCT step, status, reward FROM steps"), [["1", "invalid_ir", ""]]);
}
