//! A test's own Postgres and RabbitMQ, with no coordinator or worker, and the means to meddle with both.
//!
//! They are the product's private servers, whose keepers start them again when they are killed. RabbitMQ is the
//! first on PATH.

use std::cell::RefCell;

use lapin::{Channel, Connection, ConnectionProperties};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use phasemill_services::private::{Membership, Server};
use phasemill_services::store::{is_disk_full, is_passing};
use procfs::process::Process;
use sqlx::{AssertSqlSafe, Connection as _, PgConnection, Row};
use tokio::runtime::Runtime;

use super::node::children;
use super::{Home, PATIENCE, eventually};

/// One connection, which is made again when it is lost.
pub struct Database {
    url: String,
    connection: RefCell<Option<PgConnection>>,
    runtime: Runtime,
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

impl Database {
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), connection: RefCell::default(), runtime: runtime() }
    }

    /// The first column of the answer, as text, unless the connection is lost.
    #[track_caller]
    pub fn attempt(&self, query: &str) -> Option<Vec<String>> {
        let ask = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => PgConnection::connect(&self.url).await?,
            };
            let rows = sqlx::raw_sql(AssertSqlSafe(query)).fetch_all(&mut connection).await?;
            self.connection.replace(Some(connection));
            anyhow::Ok(rows)
        };
        let rows = match self.runtime.block_on(ask) {
            Err(error) if is_passing(&error) || is_disk_full(&error) => return None,
            answer => answer.unwrap_or_else(|error| panic!("{query}: {error}")),
        };
        Some(rows.iter().map(|row| row.get_unchecked::<Option<String>, _>(0).unwrap_or_default()).collect())
    }

    #[track_caller]
    pub fn column(&self, query: &str) -> Vec<String> {
        eventually("Postgres answers", || self.attempt(query))
    }

    #[track_caller]
    pub fn number(&self, query: &str) -> i64 {
        self.column(query).concat().parse().unwrap()
    }

    #[track_caller]
    pub fn holds(&self, condition: &str) -> bool {
        self.column(&format!("SELECT {condition}")) == ["t"]
    }

    #[track_caller]
    pub fn wait_until(&self, condition: &str) {
        eventually(condition, || self.holds(condition).then_some(()));
    }
}

pub struct Servers {
    pub database: Database,
    memberships: [Membership; 2],
    /// Its commands use the servers as a cluster.
    pub home: Home,
}

impl Servers {
    pub fn start() -> Self {
        let home = Home::new();
        let memberships = [home.join_seeded(), home.join(Server::RabbitMq)];
        let home = home.with("PHASEMILL_DATABASE_URL", memberships[0].url());
        home.ok("migrate");
        home.write("log", "");
        Self { database: Database::new(memberships[0].url()), memberships, home }
    }

    pub fn database_url(&self) -> &str {
        self.memberships[0].url()
    }

    pub fn broker_url(&self) -> &str {
        self.memberships[1].url()
    }

    /// What the nodes have logged.
    pub fn log(&self) -> String {
        self.home.read("log")
    }

    /// The server's main process, once it takes clients.
    fn process(&self, server: Server) -> Process {
        let name = match server {
            Server::Postgres => self.database.column("SELECT 'postgres'").concat(),
            Server::RabbitMq => {
                eventually("RabbitMQ answers", || self.on_queue(async |_, _| Ok("beam.smp".into())))
            }
        };
        let is_keeper = |process: &Process| {
            process.cmdline().is_ok_and(|words| words.get(1..3) == Some(&["keep".into(), server.to_string()]))
        };
        let keeper = self.home.processes().into_iter().find(is_keeper).unwrap();
        children(keeper.pid).find(|child| child.stat().is_ok_and(|stat| stat.comm == name)).unwrap()
    }

    pub fn kill(&self, server: Server) {
        let process = self.process(server);
        let doomed: Vec<_> =
            [process.pid].into_iter().chain(children(process.pid).map(|child| child.pid)).collect();
        doomed.into_iter().for_each(|pid| _ = kill(Pid::from_raw(pid), Signal::SIGKILL));
        eventually("the server ends", || (!process.is_alive()).then_some(()));
    }

    /// Acts on a channel and the name of the workers' queue. An error of the broker gives nothing.
    pub fn on_queue<T>(&self, act: impl AsyncFnOnce(&Channel, &str) -> lapin::Result<T>) -> Option<T> {
        let id = self.database.column("SELECT store.hex(id) FROM store.installation").concat();
        let toolchain = phasemill_schema::Toolchain { llvm_version: phasemill_engine::llvm_version() };
        runtime().block_on(async {
            let connection =
                Connection::connect(self.broker_url(), ConnectionProperties::default()).await.ok()?;
            let (channel, queue) =
                (connection.create_channel().await.ok()?, format!("phasemill.{id:.12}.{toolchain}"));
            let result = tokio::time::timeout(PATIENCE, act(&channel, &queue)).await.expect("RabbitMQ hangs");
            let _ = connection.close(200, "".into()).await;
            result.ok()
        })
    }

    pub fn publish(&self, messages: &[Vec<u8>]) {
        let publish = async |channel: &Channel, queue: &str| {
            channel.confirm_select(Default::default()).await?;
            for message in messages {
                channel
                    .basic_publish("".into(), queue.into(), Default::default(), message, Default::default())
                    .await?
                    .await?;
            }
            Ok(())
        };
        eventually("RabbitMQ takes messages", || self.on_queue(publish));
    }

    /// Runs the broker's own `rabbitmqctl`.
    pub fn control_broker(&self, arguments: &str) -> String {
        let environment = self.process(Server::RabbitMq).environ().unwrap();
        let path = std::env::var_os("PATH").unwrap();
        let folders = std::env::split_paths(&path).chain(["/usr/lib/rabbitmq/bin".into()]);
        let server = folders.flat_map(|folder| folder.join("rabbitmq-server").canonicalize()).next().unwrap();
        let mut control =
            self.home.command(server.with_file_name("rabbitmqctl").to_str().unwrap(), arguments);
        let shared =
            ["HOME", "LANG", "ERL_AFLAGS", "ERL_EPMD_PORT", "RABBITMQ_NODENAME", "RABBITMQ_CONF_ENV_FILE"];
        control.envs(environment.iter().filter(|(name, _)| shared.iter().any(|shared| *name == shared)));
        let output = control.current_dir(self.home.path("home/rabbitmq/files")).output().unwrap();
        assert!(output.status.success(), "rabbitmqctl {arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(40).collect();
            last.iter().rev().for_each(|line| eprintln!("{line}"));
        }
    }
}
