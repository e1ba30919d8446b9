//! Through RabbitMQ, runs give the rows that they give in local mode.

use crate::harness::{Background, Home, assert_contains};

/// `phasemill up`, and the URLs that it printed.
struct Cluster {
    up: Background,
    home: Home,
    database: String,
    broker: String,
}

impl Cluster {
    fn start() -> Self {
        let home = Home::new();
        let mut up = Background::start(home.phasemill("up"));
        let database = up.wait_for("export PHASEMILL_DATABASE_URL=");
        let broker = up.wait_for("export PHASEMILL_AMQP_URL=");
        Self { up, home, database, broker }
    }

    /// Another machine, which has nothing of the cluster but URLs.
    fn client(&self, database: &str) -> Home {
        let (server, _) = self.database.rsplit_once('/').unwrap();
        Home::new()
            .with("PHASEMILL_DATABASE_URL", &format!("{server}/{database}"))
            .with("PHASEMILL_AMQP_URL", &self.broker)
    }
}

#[test]
fn the_bundled_corpus_gives_the_same_rows_locally_and_against_up() {
    let run = "run builtin --name all --episodes 3 --length 6 --without gvn-sink";
    let local = Home::new();
    assert_contains(&local.ok(run).stdout, "Failures: none");

    let cluster = Cluster::start();
    let client = cluster.client("postgres").with("PHASEMILL_LOG", "phasemill_worker=debug");
    assert!(!client.ok(run).stderr.contains("reference="), "the client did the work itself");
    client.rows("all").assert_same(&local.rows("all"));
    assert!(!client.path("home").exists(), "the client started a server of its own");

    cluster.up.interrupt(0);
    cluster.home.assert_nothing_is_left();
}

#[test]
fn separate_processes_finish_a_detached_run_whose_sources_are_gone() {
    // The processes of `up` serve only its own database, so in another one there is nobody but those below.
    let cluster = Cluster::start();
    cluster.client("postgres").ok("sql 'CREATE DATABASE apart'");
    let [user, node] = ["apart"; 2].map(|database| cluster.client(database));
    for command in ["coordinator", "worker", "status", "run builtin"] {
        assert_contains(&node.error(command), "phasemill migrate");
    }
    node.ok("migrate");
    node.ok("migrate");

    // LLVM 22's newgvn miscompiles this program after reg2mem.
    let options = "--name far --episodes 20 --without gvn-sink,newgvn";
    user.tool("cp -rL fixtures/word-count sources");
    assert_eq!(user.ok(&format!("run sources {options} --detach")).stdout, "far\n");
    std::fs::remove_dir_all(user.path("sources")).unwrap();
    assert_contains(&user.ok("status").stdout, "far,running,1,0,20,0,0,");

    let coordinator = Background::start(node.phasemill("coordinator"));
    let worker = Background::start(node.phasemill("worker"));
    assert_contains(&user.ok("wait far").stdout, "Failures: none");
    let status = user.ok("status");
    assert_contains(&status.stdout, "far,finished,1,20,20,180,0,");
    assert_contains(&status.stderr, "coordinators: 1, workers: 1");
    coordinator.interrupt(0);
    worker.interrupt(0);
    assert_contains(&user.ok("status").stderr, "coordinators: 0, workers: 0");
    node.assert_nothing_is_left();

    let local = Home::new();
    local.ok(&format!("run fixtures/word-count {options}"));
    user.rows("far").assert_same(&local.rows("far"));
}
