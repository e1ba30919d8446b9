//! A cluster's workers: which jobs they take, how they stop, and what becomes of a job that they cannot do.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use phasemill_schema::job::{Episode, Job};
use phasemill_schema::wire;
use procfs::WithCurrentSystemInfo;

use crate::harness::{Background, Database, Disk, Home, Node, Servers, assert_contains, eventually};

const HEALTHY: &str = "fixtures/faults/tally.c";
const CORES_WANTED: &str = "SELECT coalesce(sum(cores_wanted), 0) FROM backlog";

#[test]
fn a_job_that_kills_every_worker_is_narrowed_to_its_step_and_parked_and_the_rest_is_done() {
    let servers = Servers::start();
    let (home, database) = (&servers.home, &servers.database);
    let _coordinator = Node::start(&servers, "coordinator");
    let mut worker = Node::start(&servers, "worker --workers 2");
    let actions =
        home.only(&["scalarizer", "dce", "lower-switch", "mem2reg", "lower-expect", "loop-simplify"]);
    let options = format!("--episodes 5 --length 2 --reward ir-count --pass-memory-mib 700 {actions}");

    // A harmless program of the same name gets the same actions, and so tells which steps are deadly.
    home.copy(HEALTHY, "harmless/vast-vectors.c");
    home.ok(&format!("run harmless {options} --name twin"));
    let deadly = database.column(
        "SELECT format('episode %s, step %s (scalarizer): every worker that tried it died', episode, min(step))
         FROM steps WHERE action = 'scalarizer' GROUP BY episode ORDER BY 1",
    );
    assert!((1..5).contains(&deadly.len()), "{deadly:?}");

    home.ok(&format!("run fixtures/failing/vast-vectors.ll {HEALTHY} {options} --name deadly --detach"));
    // This stands in for the kernel, which ends a whole container that passes its memory limit.
    eventually("the run stops", || {
        if worker
            .engines()
            .iter()
            .any(|engine| engine.stat().is_ok_and(|stat| stat.rss_bytes().get() > 250 << 20))
        {
            worker.replace();
        }
        database.holds("(SELECT status <> 'running' FROM runs WHERE name = 'deadly')").then_some(())
    });
    assert_eq!(database.column("SELECT reason FROM parked_jobs WHERE episodes = 1 ORDER BY 1"), deadly);
    assert_contains(&home.error("wait deadly"), &format!("vast-vectors: {}", deadly[0]));
    let stored = "SELECT count(*) FROM episodes WHERE run = 'deadly' AND status =";
    assert_eq!(database.number(&format!("{stored} 'ok'")), 10 - deadly.len() as i64);
    assert_eq!(database.number("SELECT count(*) FROM findings"), 0);
    assert_eq!(database.number(CORES_WANTED), 0);

    // With room to reach the run's own limit, those steps get their result.
    home.ok("resume deadly");
    assert_eq!(database.number(&format!("{stored} 'out_of_memory'")), deadly.len() as i64);
}

#[test]
fn a_job_that_meets_an_error_is_parked_whole_and_the_rest_is_done() {
    let home = Home::new();
    let mut up = Background::start(home.phasemill("up --local --workers 1"));
    let database = Database::new(&up.wait_for("export PHASEMILL_DATABASE_URL="));
    home.ok("corpus add builtin/max-flow --name needy");
    database.column("UPDATE store.content SET libraries = '{libabsent.so.1}'");
    home.ok(&format!("run needy {HEALTHY} --episodes 3 --length 2 --name lame --detach"));
    eventually("the run stops", || {
        database.column("UPDATE store.job SET due_at = now() WHERE errors > 0 AND published_at IS NULL");
        database.holds("(SELECT status <> 'running' FROM runs)").then_some(())
    });
    assert_contains(
        &home.error("wait lame"),
        "parked after 3 of 6 episodes: max-flow: the library libabsent.so.1",
    );
    assert_eq!(database.column("SELECT episodes FROM parked_jobs"), ["3"]);

    up.interrupt(0);
    home.ok("sql \"UPDATE store.content SET libraries = '{}'\"");
    assert_contains(&home.ok("resume lame").stdout, "12 steps in 6 episodes");
}

#[test]
fn sigterm_finishes_the_jobs_in_hand_or_after_the_grace_period_hands_them_on() {
    let servers = Servers::start();
    let (home, database) = (&servers.home, &servers.database);
    home.add_copies(6);
    home.ok("run copies --episodes 2 --name drained --detach");
    let mut coordinator = None;
    // Each worker is held in its first job, where it asks for the program.
    let mut terminated = |grace: u32| {
        let mut worker = Node::start(&servers, &format!("worker --workers 1 --grace-seconds {grace}"));
        worker.database.trap(b"FROM store.content");
        coordinator.get_or_insert_with(|| Node::start(&servers, "coordinator"));
        eventually("the worker has a job", || worker.database.has_trapped().then_some(()));
        worker.signal(Signal::SIGTERM);
        eventually("it drains", || servers.log().contains(&format!("for up to {grace} s")).then_some(()));
        worker
    };

    assert_eq!(terminated(1).exit_code(), Some(0));
    assert_eq!(database.number("SELECT episodes_done FROM runs"), 0);
    assert!(database.holds("(SELECT count(*) > 0 AND count(worker) = 0 FROM store.job)"));

    let mut patient = terminated(1000);
    patient.database.release();
    assert_eq!(patient.exit_code(), Some(0));
    assert_eq!(database.number("SELECT episodes_done FROM runs"), 2, "it stores the one job that it had");
    assert!(database.holds("(SELECT count(worker) = 0 AND max(deaths) = 0 FROM store.job)"));
    assert_contains(&home.ok("status").stderr, "workers: 0");
}

#[test]
fn the_backlog_asks_for_workers_of_each_toolchain_and_they_take_only_their_own_jobs() {
    let servers = Servers::start();
    let (home, database) = (&servers.home, &servers.database);
    assert_eq!(database.number(CORES_WANTED), 0);
    let run = format!("run {HEALTHY} --length 1 --reward ir-count --detach");
    let wanted = || database.column("SELECT cores_wanted FROM backlog ORDER BY toolchain = 'other'");

    // Nothing serves these runs yet.
    home.ok(&format!("{run} --name foreign --episodes 2000000000"));
    database.column("UPDATE store.run SET toolchain = 'other'");
    home.ok(&format!("{run} --name ours --episodes 2"));
    let before = wanted();
    assert!(before[0] == "1" && before[1].parse::<u32>().unwrap() > 100, "{before:?}");

    // Even a message that strays into the wrong queue is not served.
    let mut worker = Node::start(&servers, "worker --workers 1");
    database.wait_until("EXISTS (SELECT FROM store.process)");
    let id = database.number(
        "INSERT INTO store.job (run, position, first_episode, episodes, due_at) VALUES (1, 0, 0, 1, now()) RETURNING id",
    );
    servers.publish(&[wire::encode(&Job {
        id,
        episodes: vec![Episode::from_start(0, vec![0])],
        ..Job::default()
    })]);
    let _coordinator = Node::start(&servers, "coordinator");
    home.ok("wait ours");
    worker.signal(Signal::SIGTERM);
    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(database.column("SELECT DISTINCT run FROM episodes"), ["ours"]);
    assert_eq!(wanted(), before[1..]);
    assert_contains(&home.error("verify foreign"), "made with other");

    // Once jobs have been timed, a run wants the cores that would finish it in a minute.
    database
        .column("UPDATE store.run SET episode_seconds = 3, episodes_done = episodes - 1000 WHERE key = 1");
    assert_eq!(database.number(CORES_WANTED), 50);
}

#[test]
fn a_worker_sizes_itself_from_its_cgroup() {
    let home = Home::new();
    // These files stand in for the kernel's, in both versions of cgroups.
    let disk = Disk::mount(&home, "/sys/fs/cgroup".as_ref(), 1);
    let groups = procfs::process::Process::myself().unwrap().cgroups().unwrap().0;
    let folders: BTreeSet<_> = groups.iter().map(|group| group.pathname.trim_start_matches('/')).collect();
    let cores = |cpus: u64, mib: u64| {
        let files = [
            ("", "cgroup.controllers", "cpu memory".to_owned()),
            ("", "cpu.max", format!("{cpus}00000 100000")),
            ("", "memory.max", (mib << 20).to_string()),
            ("cpu", "cpu.cfs_quota_us", format!("{cpus}00000")),
            ("cpu", "cpu.cfs_period_us", "100000".to_owned()),
            ("memory", "memory.limit_in_bytes", (mib << 20).to_string()),
        ];
        for (folder, (mount, name, text)) in
            folders.iter().flat_map(|folder| files.iter().map(move |file| (folder, file)))
        {
            let folder = disk.path.join(mount).join(folder);
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join(name), text).unwrap();
        }
        let mut up = Background::start(disk.phasemill(&home, "up --local"));
        Database::new(&up.wait_for("export PHASEMILL_DATABASE_URL="))
            .number("SELECT sum(cores) FROM store.process")
    };
    assert_eq!(cores(2, 2048), std::thread::available_parallelism().unwrap().get().min(2) as i64);
    assert_eq!(cores(1, 8192), 1);
    assert_eq!(cores(2, 1500), 1);
    assert_eq!(cores(2, 300), 1);
}
