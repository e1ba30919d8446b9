//! Finding, initialising and starting Postgres.
//!
//! The cluster is built in `files/draft` and renamed to `files/data` once it is on disk, so `data` is
//! whole or absent. Postgres refuses to run as root, and another user may be unable to enter the home's
//! parents, so it reaches its files through an inherited descriptor and never by their path.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::RawFd;
use std::os::unix::fs::{MetadataExt, chown, fchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, User, geteuid};

use super::USER;
use super::directory::{Directory, FILES, PASSWORD};
use super::process::{self, await_ready, greet, spawn};

const DATA: &str = "files/data";
const DRAFT: &str = "files/draft";
const PID_FILE: &str = "files/data/postmaster.pid";
const VERSION_FILE: &str = "files/data/PG_VERSION";

const SETTINGS: [&str; 6] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "jit=off",
    "shared_buffers=256MB",
    "max_wal_size=4GB",
    "max_connections=200",
];

/// Starts Postgres and waits until it is ready. `files` is an inheritable, locked descriptor of `files/`.
pub fn start(directory: &Directory, files: RawFd, port: u16) -> Result<Pid> {
    let version = directory.read(VERSION_FILE)?;
    let programs = Programs { bin: find(version.as_deref().map(str::trim))?, account: account(directory)? };
    if version.is_none() {
        initialise(directory, files, &programs)?;
    }
    // The lock on the files proves this stale. Postgres would go by the process id in it, which may
    // belong to a zombie or have been reused.
    directory.remove(PID_FILE)?;

    let mut postgres = programs.command("postgres");
    postgres.args(["-D", &format!("/proc/self/fd/{files}/data"), "-p", &port.to_string()]);
    postgres.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
    // SIGQUIT ends the backends too, and at once. The eighth line of the file is the server's status.
    await_ready("postgres", spawn(&mut postgres, Signal::SIGQUIT)?, || {
        let text = directory.read(PID_FILE).ok().flatten().unwrap_or_default();
        text.lines().nth(7).is_some_and(|status| status.trim() == "ready")
    })
}

/// Sends a protocol 3.0 start-up message, as `pg_isready` does.
pub fn answers(port: u16) -> bool {
    let body = format!("\0\x03\0\0user\0{USER}\0\0");
    let message = [&(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat();
    // `R` asks for the password. Error 53300, too many clients, is for the caller's client to report.
    greet(port, &message)
        .is_ok_and(|reply| reply.starts_with(b"R") || reply.windows(6).any(|field| field == b"C53300"))
}

/// One version's programs, and the user and group to run them as if not our own.
struct Programs {
    bin: PathBuf,
    account: Option<(u32, u32)>,
}

impl Programs {
    fn command(&self, name: &str) -> Command {
        let mut command = process::command(&self.bin.join(name));
        if let Some((uid, gid)) = self.account {
            command.uid(uid).gid(gid);
        }
        command
    }
}

fn initialise(directory: &Directory, files: RawFd, programs: &Programs) -> Result<()> {
    directory.remove_tree(DRAFT)?;
    // A file with no name, which initdb reopens as its standard input.
    let mut password = tempfile::tempfile_in(directory.path(""))?;
    password.write_all(directory.secret(PASSWORD)?.as_bytes())?;
    if let Some((uid, gid)) = programs.account {
        fchown(&password, Some(uid), Some(gid))?;
    }

    let mut initdb = programs.command("initdb");
    initdb.args(["-D", &format!("/proc/self/fd/{files}/draft"), "-U", USER, "--pwfile=/proc/self/fd/0"]);
    initdb.args(["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]);
    // Without TZ, initdb may compare the local time with every zone that it knows.
    initdb.env("TZ", "UTC").stdin(password);
    let status = spawn(&mut initdb, Signal::SIGKILL)?.wait()?;
    ensure!(status.success(), "initdb failed ({status})");

    fs::rename(directory.path(DRAFT), directory.path(DATA)).context("moving the new cluster into place")?;
    Ok(File::open(directory.path(FILES))?.sync_all()?)
}

/// For root, the owner of `files/`, which is first given to an unprivileged user if it is root's.
fn account(directory: &Directory) -> Result<Option<(u32, u32)>> {
    if !geteuid().is_root() {
        return Ok(None);
    }
    let files = directory.path(FILES);
    if files.metadata()?.uid() == 0 {
        let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
        let user =
            user.context("Postgres cannot run as root, and there is no `postgres` or `nobody` user")?;
        chown(&files, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
            .with_context(|| format!("giving {} to {}", files.display(), user.name))?;
    }
    let owner = files.metadata()?;
    Ok(Some((owner.uid(), owner.gid())))
}

/// The directory of the programs of major version `wanted`, or of the newest in Debian's layout, or of
/// the first on PATH.
fn find(wanted: Option<&str>) -> Result<PathBuf> {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<(u32, PathBuf)> = debian
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path().join("bin"))))
        .collect();
    debian.sort();
    let on_path = which::which_all("postgres").into_iter().flatten().filter_map(|postgres| {
        Some((major_version(&postgres)?, postgres.canonicalize().ok()?.parent()?.to_owned()))
    });
    // Debian's client packages make the same directories, without a server in them.
    let mut servers = debian.into_iter().rev().chain(on_path).filter(|(_, bin)| bin.join("initdb").exists());
    let found = servers.find(|(major, _)| wanted.is_none_or(|wanted| wanted == major.to_string()));
    found.map(|(_, bin)| bin).with_context(|| match wanted {
        None => "PostgreSQL is not installed: run `apt install postgresql`".to_owned(),
        Some(major) => format!(
            "the database was made by PostgreSQL {major}, which is not installed: \
             run `apt install postgresql-{major}`"
        ),
    })
}

/// Parses output such as `postgres (PostgreSQL) 15.4`.
fn major_version(postgres: &Path) -> Option<u32> {
    let output = String::from_utf8(process::command(postgres).arg("--version").output().ok()?.stdout).ok()?;
    output.split(' ').nth(2)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
