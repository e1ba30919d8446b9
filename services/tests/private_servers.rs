//! The private servers, tested against real Postgres and RabbitMQ.
//!
//! Keepers, and members that are to be killed, are this binary run again with only the `helper` test.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use phasemill_services::private::{self, Membership, Server};
use tempfile::TempDir;

#[test]
#[ignore = "the entry point of the other tests' child processes"]
fn helper() {
    let Ok(role) = env::var("HELPER_ROLE") else { return };
    let server = env::var("HELPER_SERVER").unwrap().parse().unwrap();
    let home = PathBuf::from(env::var_os("HELPER_HOME").unwrap());
    if role == "keeper" {
        private::keep(server, &home).unwrap();
    } else {
        let _membership = join(server, &home);
        eprintln!("joined");
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn commands_share_a_server_until_the_last_leaves() {
    let home = Home::new();
    let mut members: Vec<_> = thread::scope(|scope| {
        let joins: Vec<_> = (0..6).map(|_| scope.spawn(|| home.join(Server::Postgres))).collect();
        joins.into_iter().map(|join| join.join().unwrap()).collect()
    });
    let started = sql(&members[0], "select pg_postmaster_start_time()");
    let (keeper, last) = (parent(home.postmaster()), members.pop().unwrap());
    assert!(members.iter().all(|member| member.url() == last.url()));

    drop(members);
    assert_eq!(sql(&last, "select pg_postmaster_start_time()"), started);
    drop(last);
    assert_eq!(home.processes(), []);
    assert!(kill(keeper, None).is_err(), "the keeper was not reaped");
    assert!(!home.path.join("postgres/files/data/postmaster.pid").exists(), "the stop was not clean");
}

#[test]
fn data_survives_joins_that_race_with_stops() {
    let home = Home::new();
    sql(&home.join(Server::Postgres), "create table visits ()");
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                for _ in 0..5 {
                    sql(&home.join(Server::Postgres), "insert into visits default values");
                }
            });
        }
    });
    assert_eq!(home.processes(), []);
    assert_eq!(sql(&home.join(Server::Postgres), "select count(*) from visits"), "10");
}

#[test]
fn killed_members_leave_no_server() {
    let home = Home::new();
    let mut member = home.spawn_member();
    let mut said = String::new();
    BufReader::new(member.stderr.as_mut().unwrap()).read_line(&mut said).unwrap();
    assert_eq!(said, "joined\n");
    member.kill().unwrap();
    member.wait().unwrap();
    eventually("the server stops", || home.processes().is_empty());
    sql(&home.join(Server::Postgres), "select 1");
}

#[test]
fn a_killed_server_or_keeper_is_replaced_at_the_same_url() {
    let home = Home::new();
    let member = home.join(Server::Postgres);
    sql(&member, "create table kept as select 7 as n");

    kill(home.postmaster(), Signal::SIGKILL).unwrap();
    eventually("the keeper restarts the server", || psql(member.url(), "select 1").is_ok());

    kill(parent(home.postmaster()), Signal::SIGKILL).unwrap();
    eventually("the server follows its keeper", || home.processes().is_empty());
    let _second = home.join(Server::Postgres);
    assert_eq!(sql(&member, "select n from kept"), "7");
}

#[test]
fn an_interrupted_initdb_is_started_over() {
    let home = Home::new();
    let mut member = home.spawn_member();
    eventually("initdb is under way", || home.path.join("postgres/files/draft/global/pg_control").exists());
    let keeper = home.processes().into_iter().find(|&pid| parent(pid).as_raw() == member.id() as i32);
    kill(keeper.unwrap(), Signal::SIGKILL).unwrap();
    assert!(!member.wait().unwrap().success());
    sql(&home.join(Server::Postgres), "select 1");
}

#[test]
fn postgres_is_private() {
    let home = Home::new();
    let member = home.join(Server::Postgres);
    let refusal = psql(&member.url().replace(password(member.url()), "wrong"), "select 1").unwrap_err();
    assert!(refusal.contains("password authentication failed"), "{refusal}");
    assert_eq!(sql(&member, "select distinct auth_method from pg_hba_file_rules"), "scram-sha-256");
    assert_eq!(sql(&member, "show listen_addresses"), "127.0.0.1");
    assert_eq!(sql(&member, "show unix_socket_directories"), "");
    assert_eq!(sql(&member, "show server_encoding"), "UTF8");
    assert_eq!(sql(&member, "show fsync"), "on");

    for (path, mode) in [("..", 0o700), (".", 0o700), ("postgres/password", 0o600)] {
        let metadata = home.path.join(path).metadata().unwrap();
        assert_eq!((metadata.mode() & 0o777, metadata.uid()), (mode, geteuid().as_raw()), "{path}");
    }
    let log = fs::read_to_string(home.path.join("postgres/log")).unwrap();
    assert!(!log.contains(password(member.url())));
}

#[test]
fn a_failed_start_says_why() {
    let home = Home::new();
    drop(home.join(Server::Postgres));
    for (file, text, reason) in [
        ("postgresql.auto.conf", "no_such_setting = 1", "no_such_setting"),
        ("PG_VERSION", "7", "apt install postgresql-7"),
    ] {
        fs::write(home.path.join("postgres/files/data").join(file), text).unwrap();
        let keeper = helper_command("keeper", Server::Postgres, &home.path);
        let error = private::join(Server::Postgres, &home.path, keeper).err().unwrap();
        assert!(format!("{error:#}").contains(reason), "{error:#}");
        assert_eq!(home.processes(), []);
    }
}

#[test]
fn rabbitmq_admits_only_our_user_and_leaves_no_process() {
    let home = Home::new();
    let member = home.join(Server::RabbitMq);
    assert!(amqp_login(member.url(), "phasemill", password(member.url())));
    assert!(!amqp_login(member.url(), "guest", "guest"));

    let processes = home.processes();
    let sockets = String::from_utf8(Command::new("ss").arg("-Hltnp").output().unwrap().stdout).unwrap();
    let ours = |line: &&str| processes.iter().any(|pid| line.contains(&format!("pid={pid},")));
    let addresses: Vec<_> = sockets.lines().filter(ours).flat_map(|l| l.split_whitespace().nth(3)).collect();
    assert!(addresses.len() >= 3, "expected AMQP, distribution and epmd in {addresses:?}");
    assert!(
        addresses.iter().all(|a| a.starts_with("127.0.0.1:") || a.starts_with("[::1]:")),
        "{addresses:?}"
    );

    drop(member);
    assert_eq!(home.processes(), []);
}

/// A home that does not exist yet, with a long and awkward name, in a directory that only we can enter.
/// Run as root, every test is therefore also a test of the unprivileged server's way in.
struct Home {
    path: PathBuf,
    _parent: TempDir,
}

impl Home {
    fn new() -> Self {
        let parent = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().unwrap();
        let path = parent.path().canonicalize().unwrap().join("it's a long hôme ".repeat(8));
        Self { path, _parent: parent }
    }

    fn join(&self, server: Server) -> Membership {
        join(server, &self.path)
    }

    /// A member in another process, which names the home by a relative path.
    fn spawn_member(&self) -> Child {
        let mut member = helper_command("member", Server::Postgres, self.path.file_name().unwrap().as_ref());
        member.current_dir(self.path.parent().unwrap());
        member.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn postmaster(&self) -> Pid {
        let text = fs::read_to_string(self.path.join("postgres/files/data/postmaster.pid")).unwrap();
        Pid::from_raw(text.lines().next().unwrap().parse().unwrap())
    }

    /// The keeper and the server's processes, known by their writing to a log in this home.
    fn processes(&self) -> Vec<Pid> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries
            .filter(|entry| {
                entry.path().join("fd/2").read_link().is_ok_and(|log| log.starts_with(&self.path))
            })
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
            .collect()
    }
}

fn join(server: Server, home: &Path) -> Membership {
    private::join(server, home, helper_command("keeper", server, home)).unwrap()
}

fn helper_command(role: &str, server: Server, home: &Path) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["helper", "--exact", "--ignored", "--nocapture"]);
    command.env("HELPER_ROLE", role).env("HELPER_SERVER", server.to_string()).env("HELPER_HOME", home);
    // Either would break a server that saw it.
    command.env("PGDATESTYLE", "nonsense").env("RABBITMQ_BOOT_MODULE", "nonsense");
    command
}

/// The parent of a process, or 0 if it has ended.
fn parent(pid: Pid) -> Pid {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
    Pid::from_raw(parent.unwrap_or(0))
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "timed out before {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

fn password(url: &str) -> &str {
    url.split([':', '@']).nth(2).unwrap()
}

fn sql(member: &Membership, query: &str) -> String {
    psql(member.url(), query).unwrap()
}

fn psql(url: &str, query: &str) -> Result<String, String> {
    let mut psql = Command::new("psql");
    psql.args(["-XAtwc", query, &url.replace(&format!(":{}@", password(url)), "@")]);
    let output = psql.env("PGPASSWORD", password(url)).env("LC_ALL", "C").output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// Whether the broker answers a PLAIN `connection.start-ok` with `connection.tune`.
fn amqp_login(url: &str, user: &str, password: &str) -> bool {
    fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
        let mut header = [0; 7];
        stream.read_exact(&mut header)?;
        let mut payload = vec![0; u32::from_be_bytes(header[3..].try_into().unwrap()) as usize + 1];
        stream.read_exact(&mut payload).map(|()| payload)
    }
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();

    let mut stream = TcpStream::connect(url.split(['@', '/']).nth(3).unwrap()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    stream.write_all(b"AMQP\0\0\x09\x01").unwrap();
    read_frame(&mut stream).unwrap();
    let response = sized(format!("\0{user}\0{password}").as_bytes());
    let start_ok = [b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN", &response[..], b"\x05en_US"].concat();
    stream.write_all(&[b"\x01\0\0", &sized(&start_ok)[..], b"\xce"].concat()).unwrap();
    read_frame(&mut stream).is_ok_and(|frame| frame.starts_with(b"\0\x0a\0\x1e"))
}
