//! Spawning, awaiting and ending the keeper's children, none of which may outlive it.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::wait;
use nix::unistd::{Pid, getpid, getppid};

/// Long enough for Postgres to replay a full write-ahead log after a crash.
const WAIT_LIMIT: Duration = Duration::from_secs(600);

/// A command that sees none of the user's settings, and writes to the keeper's output, which is the log.
pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    let kept = ["PATH", "LD_LIBRARY_PATH"].into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
    command.env_clear().envs(kept).stdin(Stdio::null());
    command
}

/// Spawns a child that gets `on_orphaned` if the calling thread ends first.
#[allow(unsafe_code)]
pub fn spawn(command: &mut Command, on_orphaned: Signal) -> Result<Child> {
    let parent = getpid();
    // This runs after any change of user, which would clear the setting.
    let tie_to_parent = move || {
        prctl::set_pdeathsig(on_orphaned)?;
        if getppid() == parent { Ok(()) } else { Err(io::Error::from(Errno::ESRCH)) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie_to_parent) };
    command.spawn().with_context(|| format!("running {}", command.get_program().display()))
}

/// Waits for a server to be `ready`, and fails as soon as it exits.
pub fn await_ready(name: &str, mut child: Child, ready: impl Fn() -> bool) -> Result<Pid> {
    wait_until(&format!("{name} to start"), || match child.try_wait()? {
        Some(status) => bail!("{name} failed to start ({status})"),
        None => Ok(ready()),
    })?;
    Ok(Pid::from_raw(child.id().try_into()?))
}

/// Polls at a fiftieth of the time waited so far, which keeps both the delay and the CPU time small.
pub fn wait_until(what: &str, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !done()? {
        ensure!(start.elapsed() < WAIT_LIMIT, "timed out waiting for {what}");
        thread::sleep((start.elapsed() / 50).clamp(Duration::from_millis(1), Duration::from_millis(10)));
    }
    Ok(())
}

/// Kills and reaps every child of this process, including those that it adopts meanwhile.
pub fn end_children() {
    loop {
        for child in children() {
            let _ = kill(child, Signal::SIGKILL);
        }
        if wait() == Err(Errno::ECHILD) {
            return;
        }
    }
}

/// Not every kernel has `/proc/PID/task/TID/children`, so this reads each process's parent.
fn children() -> impl Iterator<Item = Pid> {
    let us = getpid().to_string();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
        (parent == us).then(|| Pid::from_raw(pid))
    })
}

pub fn free_port() -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("finding a free port")?;
    Ok(listener.local_addr()?.port())
}

pub fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// The start of what a server on `port` replies to `greeting`.
pub fn greet(port: u16, greeting: &[u8]) -> io::Result<Vec<u8>> {
    let patience = Duration::from_secs(5);
    let mut stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), patience)?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(greeting)?;
    let mut reply = vec![0; 4096];
    let length = stream.read(&mut reply)?;
    reply.truncate(length);
    Ok(reply)
}
