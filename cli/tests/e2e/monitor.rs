//! The health, readiness and Prometheus endpoints.

use std::net::TcpListener;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{FDTarget, Process};

use crate::harness::{Background, Home, assert_contains, until};
use crate::servers::{DATABASE_URL, Servers, get};

/// Starts `command`, and returns the address of its endpoints.
fn monitored(machine: &Home, command: &str) -> (Background, String) {
    let mut command = machine.phasemill(&format!("{command} --monitor 127.0.0.1:0"));
    command.env("PHASEMILL_LOG", "phasemill=info");
    let mut process = Background::start(command);
    let address = process.wait_for("/metrics at http://");
    (process, address)
}

/// Each process stays alive while it comes to see the servers so.
#[track_caller]
fn await_servers(addresses: &[&str], postgres: bool, rabbitmq: bool) {
    let word = |up| if up { "up" } else { "down" };
    let body = format!("postgres: {}\nrabbitmq: {}\n", word(postgres), word(rabbitmq));
    let expected = Some((if postgres && rabbitmq { 200 } else { 503 }, body));
    for address in addresses {
        until(&format!("/readyz gives {expected:?}"), || {
            assert_eq!(get(address, "/healthz"), Some((200, "ok\n".to_owned())));
            get(address, "/readyz") == expected
        });
    }
}

/// A process is stopped for as long as this lives.
struct Frozen(Pid);

impl Drop for Frozen {
    fn drop(&mut self) {
        kill(self.0, Signal::SIGCONT).unwrap();
    }
}

#[test]
fn readiness_follows_both_servers_and_liveness_does_not() {
    let servers = Servers::start("");
    servers.install("mill");
    let machines = ["coordinator", "worker"].map(|role| (servers.login("mill", role), role));
    let [(_coordinator, coordinator), (_worker, worker)] =
        machines.each_ref().map(|(machine, role)| monitored(machine, role));
    let both = [&*coordinator, &*worker];
    await_servers(&both, true, true);

    let is_broker = |process: &Process| process.stat().is_ok_and(|stat| stat.comm == "beam.smp");
    let broker = Frozen(Pid::from_raw(servers.home.processes().into_iter().find(is_broker).unwrap().pid));
    kill(broker.0, Signal::SIGSTOP).unwrap();
    await_servers(&both, true, false);
    assert_contains(&get(&worker, "/metrics").unwrap().1, "phasemill_server_up{server=\"rabbitmq\"} 0\n");
    drop(broker);

    servers.administer("ALTER DATABASE mill ALLOW_CONNECTIONS false");
    servers.administer("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'mill'");
    await_servers(&both, false, true);
    servers.administer("ALTER DATABASE mill ALLOW_CONNECTIONS true");
    await_servers(&both, true, true);
}

#[test]
fn up_serves_metrics() {
    let home = Home::new();
    let (mut up, address) = monitored(&home, "up --local --workers 1");
    let url = up.wait_for(&format!("export {DATABASE_URL}="));
    until("it is ready", || get(&address, "/readyz") == Some((200, "postgres: up\n".to_owned())));
    let client = Home::new().with(DATABASE_URL, &url);
    client.ok("run builtin/max-flow --episodes 3 --length 5 --reward ir-count --without gvn-sink");
    until("the steps are counted", || {
        get(&address, "/metrics").unwrap().1.contains("\nphasemill_steps_total 15\n")
    });
    let (status, metrics) = get(&address, "/metrics").unwrap();
    assert_eq!(status, 200);
    assert_contains(&metrics, "# TYPE phasemill_build_info gauge\nphasemill_build_info{version=\"");
    assert_contains(&metrics, "phasemill_job_seconds_bucket{le=\"+Inf\"}");
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert_contains(include_str!("../../../docs/deploy.md"), &format!("`{name}"));
    }
    assert_eq!(get(&address, "/").unwrap().0, 404);
}

#[test]
fn nothing_listens_without_an_address_and_a_bad_one_is_refused() {
    let servers = Servers::start("--local");
    let up = Process::new(servers.up.id()).unwrap();
    let sockets: Vec<_> = up.fd().unwrap().flatten().map(|descriptor| descriptor.target).collect();
    let all = up.tcp().unwrap().into_iter().chain(up.tcp6().unwrap_or_default());
    let own = all.filter(|entry| {
        sockets.iter().any(|it| matches!(it, FDTarget::Socket(inode) if *inode == entry.inode))
    });
    let states: Vec<_> = own.map(|entry| entry.state).collect();
    assert!(!states.is_empty() && !states.contains(&procfs::net::TcpState::Listen), "{states:?}");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for address in ["9464".to_owned(), taken.local_addr().unwrap().to_string()] {
        let home = Home::new().with("PHASEMILL_MONITOR", &address);
        assert_contains(&home.error("worker"), &format!("cannot listen on `{address}`"));
        // A command beside a worker, in the same environment, does not want its port.
        home.ok("actions");
    }
}
