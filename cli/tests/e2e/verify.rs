//! `verify` passes what a run has stored, and finds each kind of value that is wrong.

use crate::harness::{Background, Database, EVERYTHING, Home, assert_contains};

#[test]
fn verify_reports_and_records_every_kind_of_wrong_value() {
    let home = Home::warm();
    let mut up = Background::start(home.phasemill("up --local"));
    let database = Database::new(&up.wait_for("export PHASEMILL_DATABASE_URL="));
    let actions = home.only(&["mem2reg", "gvn-sink"]);
    let options =
        format!("--episodes 4 --length 2 --policy no-repeat {actions} --observe {EVERYTHING},probe");
    home.ok(&format!("run fixtures/faults/tally.c --name sound {options}"));
    // The stored actions count, and not those that the policy would pick.
    database.column("UPDATE store.run SET config = jsonb_set(config, '{seed}', '99')");
    assert_contains(&home.ok("verify sound").stdout, "Verified 4 of 4 episodes");
    assert_contains(&home.ok("verify sound --episodes 3 --seed 5").stdout, "Verified 3 of 4 episodes");
    assert_eq!(database.number("SELECT count(*) FROM findings"), 0);

    database.column("CREATE TABLE e AS TABLE store.episode; CREATE TABLE s AS TABLE store.state");
    let damage = [
        ("episode SET states[2] = gen_random_uuid()", "the state differs"),
        ("episode SET costs[2] = costs[2] + 1", "the cost differs"),
        ("episode SET patches = NULL", "gvn-sink: the state differs"),
        (
            "episode SET states = states[:1], costs = costs[:1], failure = 'pass_crash', detail = ''",
            "mem2reg: the status is ok, and was stored as pass_crash",
        ),
        ("state SET bss_size = 1", "start: text-size differs"),
        ("state SET executed = 1 WHERE step = 1", "executed differs"),
        ("state SET autophase = instcount", "autophase differs"),
        ("state SET profile = ''", "start: profile differs"),
        ("state SET function_cycles = '{}'", "function-cycles differs"),
        ("state SET probe = ''", "probe differs"),
    ];
    for (update, signature) in damage {
        database.column(&format!("UPDATE store.{update}"));
        let printed = Background::start(home.phasemill("verify sound")).finish(1);
        assert_contains(&printed, "of 4 episodes came out differently");
        assert_contains(&printed, signature.rsplit(": ").next().unwrap());
        assert_contains(
            &database.column("SELECT signature FROM findings WHERE kind = 'mismatch'").join("\n"),
            signature,
        );
        database.column(
            "TRUNCATE store.episode, store.state, store.disagreement;
             INSERT INTO store.episode TABLE e; INSERT INTO store.state TABLE s",
        );
    }
}

#[test]
fn verify_repeats_stored_failures() {
    let home = Home::warm();
    let actions = home.only(&["place-safepoints", "dce"]);
    let run = "run fixtures/failing/no-poll.ll --reward ir-count --episodes 4 --length 2";
    for (name, options) in
        [("step", &*actions), ("start", "--finish trigger-verifier-error --without gvn-sink")]
    {
        assert!(!home.ok(&format!("{run} --name {name} {options}")).stdout.contains("Failures: none"));
        assert_contains(&home.ok(&format!("verify {name}")).stdout, "Verified 4 of 4");
    }
}
