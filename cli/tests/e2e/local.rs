//! Local mode: a run's rows are the same however it is scheduled, interrupted or disturbed.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Background, Home, assert_contains, eventually};

/// The log has this once in each job, before the job is stored.
const JOB: &str = "reference=";

/// One job for each bundled program, and so many that a test can act long before the last.
const MANY_JOBS: &str = "run builtin --episodes 12 --reward ir-count --without gvn-sink";

#[test]
fn rows_are_the_same_cold_and_warm_with_one_worker_and_two() {
    let run = "run builtin/sort-records --episodes 120 --length 5 --without gvn-sink";
    let (one, two) = (Home::new().logging(), Home::new().logging());
    let whole = one.ok(&format!("{run} --name cold --workers 1")).stderr;
    let split = two.ok(&format!("{run} --name cold --workers 2")).stderr;
    assert!(whole.matches(JOB).count() < split.matches(JOB).count(), "both runs were cut into the same jobs");
    one.ok(&format!("{run} --name warm --workers 2"));

    let rows = one.rows("cold");
    rows.assert_same(&two.rows("cold"));
    rows.assert_same(&one.rows("warm"));
}

#[test]
fn an_interrupted_run_keeps_its_rows_and_resumes_to_those_of_an_undisturbed_one() {
    let home = Home::new().logging();
    let mut run = Background::start(home.phasemill(&format!("{MANY_JOBS} --name broken --workers 1")));
    // A lone worker has stored its first job by the time of its second.
    run.wait_for(JOB);
    run.wait_for(JOB);
    assert_contains(&run.interrupt(130), "phasemill resume broken");
    home.assert_nothing_is_left();

    let kept = home.number("SELECT count(*) FROM episodes");
    assert!((12..home.number("SELECT episodes FROM runs")).contains(&kept), "{kept} episodes were kept");
    assert_eq!(home.number("SELECT episodes_done FROM runs"), kept);

    let log = home.ok("resume broken").stderr;
    let sizes = log.split_whitespace().filter_map(|word| word.strip_prefix("episodes="));
    let evaluated: i64 = sizes.map(|size| size.parse::<i64>().unwrap()).sum();
    assert_eq!(kept + evaluated, home.number("SELECT episodes FROM runs"), "stored episodes were redone");

    home.ok(&format!("{MANY_JOBS} --name calm"));
    home.rows("broken").assert_same(&home.rows("calm"));
}

#[test]
fn an_engine_killed_from_outside_is_retried_and_never_stored() {
    let home = Home::new().logging();
    let mut run = Background::start(home.phasemill(&format!("{MANY_JOBS} --name killed --workers 1")));
    for _ in 0..2 {
        run.wait_for(JOB);
        let engine = home.processes().into_iter().find(|process| {
            process.stat().is_ok_and(|stat| stat.ppid == run.id())
                && process.cmdline().is_ok_and(|words| words.ends_with(&["engine".to_owned()]))
        });
        kill(Pid::from_raw(engine.expect("the run has an engine").pid), Signal::SIGKILL).unwrap();
        run.wait_for("ended from outside");
    }
    assert_contains(&run.finish(0), "Failures: none");
    assert_eq!(home.number("SELECT count(*) FROM findings"), 0);

    home.ok(&format!("{MANY_JOBS} --name calm"));
    home.rows("killed").assert_same(&home.rows("calm"));
}

#[test]
fn two_commands_share_a_new_home_and_leave_nothing_behind() {
    let home = Home::new();
    let start = |name| {
        let arguments = "builtin/hash-table builtin/max-flow --episodes 10 --without gvn-sink";
        Background::start(home.phasemill(&format!("run {arguments} --name {name}")))
    };
    for run in [start("one"), start("other")] {
        run.finish(0);
    }
    home.assert_nothing_is_left();
    home.rows("one").assert_same(&home.rows("other"));
}

#[test]
fn detaching_needs_something_to_serve_the_run() {
    let (home, run) = (Home::new(), "run builtin/max-flow --episodes 3 --detach --name away");
    assert_contains(&home.error(run), "phasemill up");
    assert_eq!(home.number("SELECT count(*) FROM runs"), 0);

    let mut up = Background::start(home.phasemill("up --local"));
    up.wait_for("export PHASEMILL_DATABASE_URL=");
    assert_eq!(home.ok(run).stdout, "away\n");
    assert_contains(&home.ok("wait away").stdout, "27 steps in 3 episodes");
    assert!(!up.interrupt(0).contains("PHASEMILL_AMQP_URL"));
    home.assert_nothing_is_left();
}

#[test]
fn the_next_command_clears_up_after_a_killed_one() {
    let home = Home::new().logging();
    let mut run = Background::start(home.phasemill(&format!("{MANY_JOBS} --name killed")));
    run.wait_for(JOB);
    kill(Pid::from_raw(run.id()), Signal::SIGKILL).unwrap();
    drop(run);
    eventually("its server and engines end by themselves", || home.processes().is_empty().then_some(()));
    // This is what a command leaves that is killed while it makes a folder.
    let unfinished = home.path("tmp/phasemill-engine-unfinished");
    std::fs::create_dir(&unfinished).unwrap();
    std::fs::File::open(unfinished).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();

    assert_contains(&home.ok("status").stdout, "killed,running");
    home.assert_nothing_is_left();
    assert_contains(&home.ok("resume killed").stdout, "Failures: none");
}
