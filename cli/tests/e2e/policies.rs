//! The policies that list or search. An exhaustive run is the oracle for the others.

use crate::harness::{Home, assert_contains};

const PROGRAM: &str = "fixtures/hard/function-tables.c";

fn home() -> Home {
    let home = Home::warm();
    home.write("few.toml", "actions = ['reg2mem', 'instcombine', 'simplifycfg', 'sroa', 'lower-invoke']");
    home
}

fn run(home: &Home, name: &str, options: &str) {
    home.ok(&format!("run {PROGRAM} --space few.toml --reward ir-count --name {name} {options}"));
}

#[test]
fn searches_agree_with_an_exhaustive_run() {
    let home = home();
    run(&home, "all", "--policy exhaustive --length 3");
    run(&home, "greedy", "--policy greedy --length 3");
    run(&home, "explore", "--policy epsilon-greedy --length 3 --epsilon 0.4 --episodes 200 --keep winners");
    run(&home, "beam", "--policy beam --length 3 --width 16");
    run(&home, "genetic", "--policy genetic --length 3 --population 12 --generations 8 --workers 1");
    run(&home, "again", "--policy genetic --length 3 --population 12 --generations 8 --workers 2 --no-reuse");

    // The fifth action may change what a program does.
    let all = "SELECT count(DISTINCT actions), count(*), bool_or('lower-invoke' = ANY (actions))
               FROM episodes WHERE run = 'all'";
    assert_eq!(home.sql::<3>(all), [["64", "64", "f"]]);
    let best = home.column("SELECT min(cost_after) FROM steps WHERE run = 'all'");
    for run in ["beam", "genetic"] {
        assert_eq!(home.column(&format!("SELECT final_cost FROM episodes WHERE run = '{run}'")), best);
    }
    let evaluations = |run| {
        home.sql::<2>(&format!("SELECT actions, cost FROM evaluations WHERE run = '{run}' ORDER BY number"))
    };
    assert_eq!(evaluations("genetic"), evaluations("again"));
    assert!(evaluations("genetic").len() > 12 && evaluations("explore").is_empty());

    // Steps by their probability, with whether each had the lowest cost that its state can reach.
    let chosen = |run| {
        home.sql::<3>(&format!(
            "SELECT round(probability::numeric, 6), bool_and(cost_after = (
                        SELECT min(cost_after) FROM steps WHERE run = 'all' AND state_before = s.state_before
                    )), count(*)
             FROM steps s WHERE run = '{run}' GROUP BY 1 ORDER BY 1"
        ))
    };
    assert_eq!(chosen("greedy"), [["1.000000", "t", "3"]]);
    let [rare, usual] = &chosen("explore")[..] else { panic!("{:?}", chosen("explore")) };
    assert_eq!([&rare[..2], &usual[..2]], [["0.100000", "f"], ["0.700000", "t"]]);
    assert!((380..460).contains(&usual[2].parse().unwrap()), "of 600 steps, {usual:?} were greedy");
    assert_eq!(
        home.number("SELECT count(probability) FROM steps WHERE run IN ('all', 'beam', 'genetic')"),
        0
    );

    let wrong = "SELECT count(*) FILTER (WHERE NOT EXISTS (
                     SELECT FROM episodes e JOIN steps s USING (run, episode)
                     WHERE run = 'all' AND e.actions[:s.step] = v.actions
                       AND (s.cost_after, s.state_after) = (v.cost, v.state)
                 )) FROM evaluations v WHERE actions <> '{}'";
    assert_eq!(home.number(wrong), 0);
    assert_contains(&home.ok("verify beam --episodes 5").stdout, "1 of 1 episodes and 5 evaluations");
    home.ok("export explore --programs -o set");
    home.ok("import set --name back");
    let chances = |run| {
        home.column(&format!("SELECT probability FROM steps WHERE run = '{run}' ORDER BY episode, step"))
    };
    assert_eq!(chances("back"), chances("explore"));
    home.ok("delete beam");
    assert_eq!(
        home.number("SELECT count(*) FROM store.evaluation WHERE run NOT IN (SELECT key FROM store.run)"),
        0
    );
}

#[test]
fn a_list_is_tried_on_every_program() {
    let home = home();
    let sequences = ["sroa,instcombine", "default<O2>", "fixpoint(sroa,simplifycfg),gvn,sroa"];
    home.write("list.txt", format!("\u{feff}# mine\r\n{}\r\n\r\n", sequences.join(" \r\n")));
    let other = "fixtures/hard/mutual-recursion.c";
    home.ok(&format!("run {PROGRAM} {other} --reward ir-count --policy list --sequences list.txt"));
    let expected = [PROGRAM, other].map(|program| {
        sequences.map(|passes| home.eval(&format!("{program} --passes '{passes}'"))["state"].clone())
    });
    assert_eq!(expected.concat(), home.column("SELECT final_state FROM episodes ORDER BY program, episode"));

    home.write("bad.txt", "sroa\ngvnn\n");
    for (options, cause) in [
        ("--policy list", "needs --sequences"),
        ("--policy list --sequences bad.txt", "line 2: there is no action `gvnn`"),
        ("--policy exhaustive", "lower --length"),
        ("--policy greedy --episodes 5", "--policy greedy takes no --episodes"),
        ("--width 3", "--policy random takes no --width"),
        ("--policy beam --allow gvn-sink", "not deterministic"),
        ("--policy beam --width 60000", "may make 1000000 evaluations"),
    ] {
        assert_contains(&home.error(&format!("run {PROGRAM} {options}")), cause);
    }
}
