//! Work that is not done: what another run has stored, trials that nobody needs, and a dry run's episodes.

use crate::harness::{EVERYTHING, Home, assert_contains};

/// How many episodes a run gave to its engines.
fn evaluated(home: &Home, arguments: &str) -> u64 {
    let log = home.ok(&format!("run {arguments}")).stderr;
    log.split_whitespace().filter_map(|word| word.strip_prefix("episodes=")?.parse::<u64>().ok()).sum()
}

#[test]
fn a_repeat_evaluates_nothing_and_has_the_same_rows() {
    let home = Home::warm().logging();
    let run = format!("fixtures/hard/twin-structs.c --episodes 4 --observe {EVERYTHING},runtime,probe");
    assert!(evaluated(&home, &format!("{run} --name first")) >= 4);
    assert_eq!(evaluated(&home, &format!("{run} --name again")), 0);
    home.rows("first").assert_same(&home.rows("again"));
}

#[test]
fn a_longer_run_evaluates_only_its_extra_episodes() {
    let (home, run) = (Home::warm().logging(), "builtin/max-flow --reward ir-count --without gvn-sink");
    assert_eq!(evaluated(&home, &format!("{run} --episodes 10")), 10);
    assert_eq!(evaluated(&home, &format!("{run} --episodes 25 --name longer")), 15);
    assert_eq!(evaluated(&home, &format!("{run} --episodes 25 --name afresh --no-reuse")), 25);
    home.rows("longer").assert_same(&home.rows("afresh"));
    for other in ["--seed 1", "--length 8", "--observe instcount", "--finish dce", "--cflags=-Os"] {
        assert_eq!(evaluated(&home, &format!("{run} --episodes 10 {other}")), 10, "{other}");
    }
}

#[test]
fn a_static_run_does_not_wait_for_a_long_program() {
    let home = Home::warm();
    home.write("endless.c", "int main(void) { for (volatile int spin = 0;;) spin++; }");
    let standing = || home.column("SELECT coalesce(runnable::text, 'unknown') FROM programs");
    home.ok("run endless.c --reward ir-count --episodes 1 --run-seconds 100000");
    assert_eq!(standing(), ["unknown"]);
    assert_contains(&home.error("run endless.c --run-seconds 0.3"), "run_timeout");
    home.ok("run endless.c --reward ir-count --episodes 1 --no-reuse");
    assert_eq!(standing(), ["false"]);
}

#[test]
fn a_dry_run_stores_no_run_and_foretells_its_size() {
    let (home, run) =
        (Home::warm(), "run builtin/json-parser --episodes 400 --reward ir-count --without gvn-sink");
    let printed = home.ok(&format!("{run} --dry-run")).stdout;
    assert_contains(&printed, "steps: 3,600\nCPU-hours: 0.0");
    assert_eq!(home.number("SELECT count(*) FROM runs"), 0);

    home.ok(run);
    let foretold: f64 = printed.rsplit('(').next().unwrap().split(' ').next().unwrap().parse().unwrap();
    let bytes =
        home.number("SELECT pg_total_relation_size('store.episode') + pg_total_relation_size('store.state')");
    let ratio = foretold / (bytes as f64 / 3600.0);
    assert!((0.5..1.5).contains(&ratio), "{foretold} bytes a step were foretold, and {bytes} stored in all");
}
