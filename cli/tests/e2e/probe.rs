//! `probe` says what the next step would do.

use serde_json::Value;

use crate::harness::Home;

const RUN: &str = "run builtin/max-flow fixtures/hard/mutual-recursion.c --reward ir-count --observe probe";

/// The steps that did something other than their state's probe said.
const SURPRISES: &str = "SELECT count(*) FROM steps s
    JOIN states b ON (b.run, b.program, b.id) = (s.run, s.program, s.state_before)
    WHERE action <> 'gvn-sink' AND (probe ? action <> changed
        OR changed AND (probe -> action)::bigint IS DISTINCT FROM cost_after - cost_before)";

#[test]
fn every_step_does_what_was_probed() {
    let home = Home::warm();
    home.ok(&format!("{RUN} --episodes 15"));
    assert_eq!(home.number("SELECT count(*) - count(probe) FROM states"), 0);
    assert!(home.number("SELECT count(*) FROM steps WHERE changed") > 50);
    assert_eq!(home.number(SURPRISES), 0);
}

#[test]
fn the_fast_path_probes_as_the_reference_path_does() {
    let home = Home::warm();
    home.ok(&format!("{RUN} --episodes 2 --length 4 --without gvn-sink --name fast"));
    home.ok(&format!("{RUN} --episodes 2 --length 4 --without gvn-sink --name slow --no-reuse"));
    let probes =
        |run| home.column(&format!("SELECT probe - 'gvn-sink' FROM states WHERE run = '{run}' ORDER BY id"));
    assert_eq!(probes("fast"), probes("slow"));
}

#[test]
fn eval_probes_the_last_state() {
    let home = Home::warm();
    let count =
        |passes| home.eval(&format!("builtin/max-flow --passes {passes}"))["ir_count"].as_i64().unwrap();
    let probe = &home.eval("builtin/max-flow --passes mem2reg --observe probe")["probe"];
    assert_eq!(probe["gvn"], count("mem2reg,gvn") - count("mem2reg"));
    assert_eq!(probe.get("mem2reg"), None);
}

#[test]
fn an_action_that_would_crash_is_null_and_harms_nothing() {
    let answer = Home::warm().eval("fixtures/failing/no-poll.ll --observe probe");
    assert_eq!(answer["status"], "ok");
    assert_eq!(answer["probe"].get("place-safepoints"), Some(&Value::Null));
}
