//! The keeper: a detached process that runs one server for as long as it has members.
//!
//! It sleeps until the members are gone or the server exits, and uses no CPU meanwhile. If it is killed,
//! the kernel ends the server, and the next keeper waits for that before it touches the server's files.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{fstat, stat};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use super::directory::{Directory, FAILURE, KEEPER, Lock, MEMBERS, PORT, READY};
use super::process::{end_children, free_port, is_free};
use super::{Server, postgres, rabbitmq};

/// How long a clean stop may take before the server is killed and left to recover at its next start.
const STOP_LIMIT: Duration = Duration::from_secs(60);

enum Event {
    /// No member is left, and none can join while this lock is held.
    Deserted(Result<Lock>),
    Exited,
}

/// Runs the server until it has no members. Only the command given to [`join`](super::join) may call
/// this. It takes over the process, killing any other children, and the caller should then exit.
pub fn keep(server: Server, home: &Path) -> Result<()> {
    let directory = Directory::create(server, home)?;
    let office = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (given, expected) = (fstat(&office)?, stat(&directory.path(KEEPER)).ok());
    ensure!(
        expected.is_some_and(|lock| (lock.st_dev, lock.st_ino) == (given.st_dev, given.st_ino)),
        "a keeper can only be started by a command that needs its server"
    );
    let office = Lock::exclusive(office)?;

    let outcome = serve(server, &directory);
    end_children();
    let outcome = outcome.map_err(|error| anyhow!("{error:#}{}", directory.log_tail()));
    if let Err(error) = &outcome {
        // Without this file, members report the log instead.
        let _ = directory.write(FAILURE, &error.to_string());
    }
    // `outcome` holds the members' lock, which must be released last.
    drop(office);
    outcome.map(drop)
}

/// Returns the members' lock, once the server has stopped.
fn serve(server: Server, directory: &Directory) -> Result<Lock> {
    // The directory that the first command ran in must stay free to be unmounted.
    env::set_current_dir("/")?;
    // Processes that the server orphans become ours to end, and to count in our CPU time.
    prctl::set_child_subreaper(true)?;
    // This is the one descriptor that the server inherits, and with it the lock on its files.
    let files = directory.lock_files()?;
    fcntl(&files, FcntlArg::F_SETFD(FdFlag::empty()))?;
    let start = |port| match server {
        Server::Postgres => postgres::start(directory, files.as_raw_fd(), port),
        Server::RabbitMq => rabbitmq::start(directory, port),
    };
    let (port, mut pid) = start_on_free_port(directory.port()?, start)?;
    directory.write(PORT, &port.to_string())?;

    let (sender, events) = mpsc::channel();
    let (members, deserted) = (directory.open(MEMBERS)?, sender.clone());
    thread::spawn(move || deserted.send(Event::Deserted(Lock::exclusive(members))).ok());
    loop {
        directory.write(READY, "")?;
        let exited = sender.clone();
        thread::spawn(move || {
            // The server is left unreaped, so that its id cannot be reused before it is signalled.
            while waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) == Err(Errno::EINTR) {}
            exited.send(Event::Exited).ok()
        });
        let event = events.recv()?;
        directory.remove(READY)?;
        if let Event::Deserted(members) = event {
            kill(pid, stop_signal(server))?;
            let _ = events.recv_timeout(STOP_LIMIT);
            return members;
        }
        end_children();
        pid = start(port).context("restarting the server")?;
    }
}

/// Another process can take a port between our choosing it and the server's binding it.
fn start_on_free_port(last: Option<u16>, start: impl Fn(u16) -> Result<Pid>) -> Result<(u16, Pid)> {
    let mut port = last.filter(|&port| is_free(port)).map_or_else(free_port, Ok)?;
    for _ in 0..3 {
        let error = match start(port) {
            Ok(pid) => return Ok((port, pid)),
            Err(error) => error,
        };
        end_children();
        if is_free(port) {
            return Err(error);
        }
        port = free_port()?;
    }
    Ok((port, start(port)?))
}

/// The signal for a clean stop that does not wait for clients to disconnect.
fn stop_signal(server: Server) -> Signal {
    match server {
        Server::Postgres => Signal::SIGINT,
        Server::RabbitMq => Signal::SIGTERM,
    }
}
