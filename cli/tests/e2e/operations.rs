//! Cancelling, deleting and sharing, and the limits on what a run may ask for.

use crate::harness::{Background, Database, Home, assert_contains};

/// It has many jobs, and outlasts any test.
const ENDLESS: &str =
    "run fixtures/faults/tally.c --episodes 2000000000 --reward ir-count --without gvn-sink";

fn up(home: &Home) -> (Background, String) {
    let mut up = Background::start(home.phasemill("up --local --workers 1 --grace-seconds 0"));
    let url = up.wait_for("export PHASEMILL_DATABASE_URL=");
    (up, url)
}

#[test]
fn a_cancelled_run_stores_no_more_and_resumes_to_the_rows_of_an_undisturbed_one() {
    let home = Home::warm();
    let (_up, url) = up(&home);
    let (database, gate) = (Database::new(&url), Database::new(&url));
    home.add_copies(12);
    // The job of the fourth program stops in the middle of its transaction, until the gate opens.
    gate.column(
        "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
         CREATE TRIGGER gate AFTER INSERT ON store.episode FOR EACH ROW WHEN (new.position = 3) EXECUTE FUNCTION gate();
         SELECT pg_advisory_lock(7)",
    );
    let run = "run copies --episodes 5 --reward ir-count --without gvn-sink";
    let follower = Background::start(home.phasemill(&format!("{run} --name halted --workers 1")));
    database.wait_until("EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)");

    assert_contains(&home.ok("cancel halted").stderr, "Cancelled after 15 of 60 episodes");
    gate.column("SELECT pg_advisory_unlock(7)");
    assert_contains(&follower.finish(1), "phasemill resume halted");
    assert_eq!(
        database.column("SELECT status || (SELECT count(*) FROM episodes) FROM runs"),
        ["cancelled15"]
    );
    assert_eq!(database.number("SELECT count(*) FROM backlog"), 0);

    home.ok("resume halted");
    home.ok(&format!("{run} --name calm --no-reuse"));
    home.rows("halted").assert_same(&home.rows("calm"));
    assert_contains(&home.error("cancel halted"), "is finished");
}

#[test]
fn deleting_a_run_frees_all_that_nothing_else_refers_to() {
    let home = Home::warm();
    let (_up, url) = up(&home);
    let database = Database::new(&url);
    for (number, name) in ["own", "shared", "listed"].into_iter().enumerate() {
        home.write(
            &format!("{name}.c"),
            format!("int main(void) {{ volatile int n = {number}; return 0; }}"),
        );
    }
    home.copy("shared.c", "alias.c");
    home.ok("corpus add listed.c --name kept");
    let options = "--episodes 2 --length 2 --without gvn-sink";
    home.ok(&format!("run own.c shared.c alias.c kept {options} --observe runtime --name gone"));
    home.ok(&format!("run shared.c {options} --name stays"));
    let rows = home.rows("stays");

    home.ok("delete gone");
    assert_eq!(database.column("SELECT name FROM programs ORDER BY 1"), ["listed", "shared"]);
    assert_eq!(database.number("SELECT count(*) FROM store.content"), 2);
    home.rows("stays").assert_same(&rows);
    assert_contains(&home.error("delete gone"), "no run called");

    // The name is free again, and a run may be deleted while it works.
    home.ok(&format!("{ENDLESS} --name gone --detach"));
    database.wait_until("(SELECT episodes_done > 0 FROM runs WHERE name = 'gone')");
    home.ok("delete gone");
    home.ok("delete stays");
    let of_runs = "SELECT attrelid::regclass FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
                   WHERE attname = 'run' AND relkind = 'r' AND relnamespace = 'store'::regnamespace";
    let tables = database.column(of_runs);
    assert!(tables.contains(&"store.timing".to_owned()), "{tables:?}");
    for table in tables {
        assert_eq!(database.number(&format!("SELECT count(*) FROM {table}")), 0, "{table}");
    }
    assert_eq!(database.column("SELECT name FROM programs"), ["listed"]);
}

#[test]
fn a_delete_works_in_small_transactions_beside_other_runs_and_can_be_repeated() {
    let home = Home::warm();
    let (_up, url) = up(&home);
    let (database, gate) = (Database::new(&url), Database::new(&url));
    let run = "run fixtures/faults/tally.c --reward ir-count --without gvn-sink";
    home.ok(&format!("{run} --episodes 9000 --name large"));
    // Its third transaction stops at the gate.
    gate.column(
        "CREATE TABLE deleted (transaction xid8, count bigint);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
             INSERT INTO deleted SELECT pg_current_xact_id(), count(*) FROM gone;
             PERFORM pg_advisory_xact_lock(7) FROM deleted HAVING count(*) = 3;
             RETURN NULL;
         END';
         CREATE TRIGGER note AFTER DELETE ON store.episode REFERENCING OLD TABLE AS gone EXECUTE FUNCTION note();
         SELECT pg_advisory_lock(7)",
    );
    let delete = Background::start(home.phasemill("delete large"));
    database.wait_until("EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)");
    home.ok(&format!("{run} --episodes 200 --name beside"));
    assert_contains(&delete.interrupt(130), "phasemill delete large");
    gate.column("SELECT pg_advisory_unlock(7)");
    assert_contains(&home.error("resume large"), "being deleted");
    assert!(database.holds("(SELECT count(*) BETWEEN 1 AND 8999 FROM episodes WHERE run = 'large')"));

    home.ok("delete large");
    assert_eq!(database.column("SELECT name FROM runs"), ["beside"]);
    assert_eq!(database.number("SELECT sum(count) FROM deleted"), 9000);
    assert!(database.holds("2000 >= ALL (SELECT sum(count) FROM deleted GROUP BY transaction)"));
    home.ok("verify beside --episodes 5");
}

#[test]
fn a_run_of_small_jobs_is_not_held_up_by_one_of_large_jobs_and_few_are_in_flight() {
    let home = Home::warm();
    let (_up, url) = up(&home);
    let database = Database::new(&url);
    home.add_copies(60);
    // For each job that is cut or stored, in order: its run, and how many jobs there were then.
    database.column(
        "CREATE TABLE history (place serial, event text, run integer, jobs bigint);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
             INSERT INTO history (event, run, jobs) SELECT TG_OP, coalesce(new.run, old.run), count(*) FROM store.job;
             RETURN NULL;
         END';
         CREATE TRIGGER note AFTER INSERT OR DELETE ON store.job FOR EACH ROW EXECUTE FUNCTION note()",
    );
    home.ok(&format!("{ENDLESS} --name large --detach"));
    database.wait_until("(SELECT episodes_done > 0 FROM runs)");
    home.ok("run copies --episodes 1 --length 1 --reward ir-count --name small --detach");
    // `wait` would bring cores of its own, if it got the lease first.
    database.wait_until("(SELECT status = 'finished' FROM runs WHERE name = 'small')");
    home.ok("cancel large");

    assert!(
        database.holds("(SELECT max(jobs) BETWEEN 2 AND 4 FROM history)"),
        "one core has four jobs at most"
    );
    // Taking turns by job would make that 60.
    let meanwhile = database.number(
        "SELECT count(*) FROM history, (SELECT min(place), max(place) FROM history WHERE run = 2) AS small
         WHERE run = 1 AND event = 'INSERT' AND place BETWEEN min AND max",
    );
    assert!(meanwhile < 40, "the large run got {meanwhile} jobs beside the small one's 60");
}

#[test]
fn what_passes_a_limit_is_refused_before_any_work() {
    let home = Home::new();
    for (option, limit) in [("--length 10001", "10000"), ("--episodes 2000000001", "2000000000")] {
        assert_contains(
            &Background::start(home.phasemill(&format!("run builtin {option}"))).finish(2),
            limit,
        );
    }
    // It is sparse, and far too large to be read.
    std::fs::File::create(home.path("vast.ll")).unwrap().set_len(1 << 40).unwrap();
    assert_contains(&home.error("eval vast.ll"), "limit of 256 MiB");
    assert!(!home.path("home").exists(), "a server was started");
}
