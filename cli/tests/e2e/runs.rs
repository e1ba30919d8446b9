//! What `run` picks, stores and reports.

use crate::harness::{EVERYTHING, Home, assert_contains};

const SMALL: &str = "fixtures/hard/function-tables.c";

#[test]
fn steps_chain_and_a_reward_is_the_fall_in_cost_over_the_start_cost() {
    let home = Home::warm();
    home.ok("run builtin/hash-table --episodes 10 --length 5 --reward executed --without gvn-sink");
    let start = home.eval("builtin/hash-table --observe executed");
    let start_cost = start["executed"].as_f64().unwrap();
    let steps = home.sql::<9>(
        "SELECT episode, step, changed, state_before, state_after, cost_before, cost_after, reward, executed
         FROM steps JOIN states ON id = state_after ORDER BY 1, 2",
    );
    assert_eq!(steps.len(), 50);
    for (number, episode) in steps.chunks(5).enumerate() {
        let (mut state, mut cost) = (start["state"].as_str().unwrap(), start_cost);
        for (index, [episode, step, changed, before, after, numbers @ ..]) in episode.iter().enumerate() {
            let [cost_before, cost_after, reward, executed] =
                numbers.each_ref().map(|text| text.parse::<f64>().unwrap());
            assert_eq!((episode.parse(), step.parse()), (Ok(number), Ok(index + 1)));
            assert_eq!((&**before, cost_before, cost_after), (state, cost, executed));
            assert_eq!(changed == "t", before != after);
            assert_eq!(reward, (cost_before - cost_after) / start_cost);
            (state, cost) = (after, cost_after);
        }
        let stored = home.number(&format!("SELECT final_cost FROM episodes WHERE episode = {number}"));
        assert_eq!(stored as f64, cost);
    }
    assert!(home.number("SELECT count(*) FROM steps WHERE reward > 0") > 0);
}

#[test]
fn the_summary_gives_a_best_sequence_that_eval_confirms() {
    let (home, program) = (Home::warm(), "builtin/hash-table");
    let summary = home.ok(&format!("run {program} --name \"it's\" --episodes 20 --without gvn-sink")).stdout;
    assert_contains(&summary, "Run it's finished: 180 steps in 20 episodes");
    let row = summary.lines().find(|line| line.contains("hash-table")).unwrap();
    let [_, start, best, against_start, against_o3, sequence] =
        Vec::from_iter(row.split_whitespace()).try_into().unwrap();

    let cost = |passes| {
        home.eval(&format!("{program} --passes '{passes}' --observe est-cycles"))["est_cycles"]
            .as_i64()
            .unwrap()
    };
    let [start, best] = [start, best].map(|text| text.replace(',', "").parse::<i64>().unwrap());
    let o3 = cost("default<O3>");
    assert_eq!((start, best), (cost(""), cost(sequence)));
    assert_eq!(best, home.number("SELECT min(cost_after) FROM steps"));
    assert_eq!(o3, home.number("SELECT DISTINCT o3_cost FROM episodes"));
    let change = |base: i64| format!("{:+.1}%", (best as f64 / base as f64 - 1.0) * 100.0);
    assert_eq!([against_start, against_o3], [change(start), change(o3)]);

    let (_, suggestion) = summary.split_once("Try: phasemill ").unwrap();
    assert!(home.table::<2>(suggestion).len() > 20);
}

#[test]
fn the_size_baseline_is_smaller_than_the_speed_baseline() {
    let home = Home::warm();
    home.ok("run builtin/lu-solve --episodes 1 --length 1 --reward text-size");
    assert_eq!(home.column("SELECT oz_cost < o3_cost AND oz_cost < start_cost FROM episodes"), ["t"]);
}

#[test]
fn episodes_follow_the_policy_the_seed_and_the_programs_name() {
    let home = Home::warm();
    home.copy(SMALL, "in/other.c");
    home.copy(SMALL, "in/small.c");
    let run = |name: &str, arguments: &str| {
        home.ok(&format!(
            "run {arguments} --name {name} --length 32 --reward ir-count --without gvn-sink,gvn"
        ));
        let query = "SELECT actions FROM episodes WHERE program = 'small' AND episode < 5";
        home.column(&format!("{query} AND run = '{name}' ORDER BY episode"))
    };
    let first = run("first", "in/small.c --episodes 5");
    assert_eq!(run("larger", "in --episodes 9"), first);
    assert_eq!(home.number("SELECT count(DISTINCT actions) FROM episodes WHERE run = 'larger'"), 18);
    assert_ne!(run("reseeded", "in/small.c --episodes 5 --seed 1"), first);
    run("no-repeat", "in/small.c --episodes 5 --policy no-repeat");

    let variety = |run| {
        home.column(&format!(
            "SELECT count(DISTINCT action) = 32 FROM steps WHERE run = '{run}' GROUP BY episode"
        ))
    };
    assert_eq!(variety("no-repeat"), ["t"; 5]);
    assert_eq!(variety("first"), ["f"; 5]);
    assert_eq!(home.number("SELECT count(*) FROM steps WHERE action IN ('gvn', 'gvn-sink')"), 0);
}

#[test]
fn only_the_observations_asked_for_are_stored() {
    let home = Home::warm();
    let options =
        [("a", ""), ("b", "--reward ir-count"), ("c", "--reward text-size --observe instcount,executed")];
    for (name, options) in options {
        home.ok(&format!("run {SMALL} --episodes 2 --name {name} {options}"));
    }
    let stored = home.column(
        "SELECT string_agg(DISTINCT key, ' ' ORDER BY key) FROM states, jsonb_each(to_jsonb(states))
         WHERE value <> 'null' AND key IN ('autophase', 'instcount', 'profile', 'function_profile', 'text_size')
         GROUP BY run ORDER BY run",
    );
    assert_eq!(stored, ["autophase profile", "autophase", "instcount text_size"]);
}

#[test]
fn stored_observations_are_those_that_eval_prints() {
    let (home, observe) = (Home::warm(), format!("--observe {EVERYTHING}"));
    home.ok(&format!("run builtin/max-flow --episodes 1 --length 12 --without gvn-sink {observe}"));
    let [[passes, stored]] = home
        .sql(
            "SELECT array_to_string(actions, ','),
                    to_jsonb(states) || jsonb_build_object('changed', ARRAY(SELECT changed FROM steps ORDER BY step))
              FROM episodes JOIN states ON id = final_state",
        )
        .try_into()
        .unwrap();
    let mut stored: serde_json::Value = serde_json::from_str(&stored).unwrap();
    (stored["state"], stored["status"]) = (stored["id"].clone(), "ok".into());
    for (key, value) in
        home.eval(&format!("builtin/max-flow --passes {passes} {observe}")).as_object().unwrap()
    {
        assert_eq!(&stored[key], value, "of {key}");
    }
}

#[test]
fn a_run_that_makes_no_sense_is_refused_with_the_reason() {
    let home = Home::warm();
    home.ok(&format!("run {SMALL} --episodes 1 --name taken"));
    let cases = [
        ("--name taken", "already a run called `taken`"),
        ("--without gvn-snik", "gvn-sink"),
        ("--reward autophase", "not a cost"),
        ("--policy no-repeat --length 35", "35 steps from 34 actions"),
        ("--space nowhere", "optclang"),
        ("--finish default<O9>", "default<O9>"),
    ];
    for (options, reason) in cases {
        assert_contains(&home.error(&format!("run {SMALL} {options}")), reason);
    }
    assert_eq!(home.column("SELECT name FROM runs"), ["taken"]);
    assert_contains(&home.error("wait unknown"), "unknown");
    assert_contains(&home.error(&format!("show {:032}", 0)), "no run has reached");
}

#[test]
fn a_terminal_gets_a_progress_bar_with_rate_and_eta() {
    let screen = Home::warm().on_terminal("run builtin/hash-table builtin/max-flow --episodes 20");
    assert_contains(&screen, "/360 steps, ");
    assert_contains(&screen, "/s, ETA ");
}
