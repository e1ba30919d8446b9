//! A coordinator or worker of a test's cluster, which reaches both servers through proxies of its own.

use std::fs::File;
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};

use super::{Proxy, Servers, eventually};

/// It is killed when dropped.
pub struct Node {
    pub database: Proxy,
    pub broker: Proxy,
    command: Command,
    child: Child,
}

pub fn children(parent: i32) -> impl Iterator<Item = Process> {
    all_processes()
        .unwrap()
        .flatten()
        .filter(move |process| process.stat().is_ok_and(|stat| stat.ppid == parent))
}

impl Node {
    /// All the nodes of a cluster write to one log.
    pub fn start(servers: &Servers, arguments: &str) -> Self {
        let (database, broker) = (Proxy::start(servers.database_url()), Proxy::start(servers.broker_url()));
        let mut command = servers.home.phasemill(arguments);
        command.env("PHASEMILL_DATABASE_URL", &database.url).env("PHASEMILL_AMQP_URL", &broker.url);
        command.env("PHASEMILL_LOG", "warn,lapin=off,sqlx=error,phasemill=info");
        command.stderr(File::options().append(true).open(servers.home.path("log")).unwrap());
        Self { database, broker, child: command.spawn().unwrap(), command }
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for it to end.
    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the node ends", || self.child.try_wait().unwrap()).code()
    }

    /// Kills it, loses whatever its proxies hold back, and starts another in its place.
    pub fn replace(&mut self) {
        self.signal(Signal::SIGKILL);
        self.child.wait().unwrap();
        for proxy in [&self.database, &self.broker].into_iter().filter(|proxy| proxy.has_trapped()) {
            proxy.cut();
            proxy.release();
        }
        self.child = self.command.spawn().unwrap();
    }

    pub fn engines(&self) -> Vec<Process> {
        let is_engine =
            |child: &Process| child.cmdline().is_ok_and(|words| words.ends_with(&["engine".into()]));
        children(self.child.id() as i32).filter(is_engine).collect()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
