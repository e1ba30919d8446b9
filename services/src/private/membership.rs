//! A command's side: joining a server, spawning its keeper if it has none, and leaving.
//!
//! A member that is killed skips leaving, and loses only the wait: the kernel releases its share, which
//! is all that the keeper watches.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};

use super::Server;
use super::directory::{Directory, FAILURE, GATE, KEEPER, LOG, Lock, MEMBERS, PASSWORD, READY, acquired};
use super::process::wait_until;

/// A command's share in a private server. Dropping the last one stops the server, and waits for that.
pub struct Membership {
    directory: Directory,
    share: Option<Lock>,
    url: String,
}

/// Starts or joins the server under `home`, and returns once it accepts connections.
///
/// `keeper` must end up calling [`keep`](super::keep) with the same server and home, and with its
/// standard input untouched. It is run only if the server has no keeper.
pub fn join(server: Server, home: &Path, keeper: Command) -> Result<Membership> {
    let directory = Directory::create(server, home)?;
    // Declared before the gate so that a failure releases the gate before it leaves.
    let mut membership = Membership { directory: directory.clone(), share: None, url: String::new() };
    let _gate = Lock::exclusive(directory.open(GATE)?)?;
    // This blocks while a keeper is stopping.
    membership.share = Some(Lock::shared(directory.open(MEMBERS)?)?);
    let port = await_server(server, &directory, keeper)
        .with_context(|| format!("starting the private {server} server"))?;
    membership.url = server.url(&directory.secret(PASSWORD)?, port);
    Ok(membership)
}

impl Membership {
    /// Where to connect. It holds the password, so it does not belong in logs or process arguments.
    pub fn url(&self) -> &str {
        &self.url
    }

    fn leave(&mut self) -> Result<()> {
        let Some(share) = self.share.take() else { return Ok(()) };
        let _gate = Lock::exclusive(self.directory.open(GATE)?)?;
        drop(share);

        // No member is left if the lock is free, or if the keeper has already taken all of it.
        let members = self.directory.open(MEMBERS)?;
        let last = acquired(members.try_lock())? || !acquired(members.try_lock_shared())?;
        members.unlock()?;
        if last {
            drop(Lock::exclusive(self.directory.open(KEEPER)?)?);
            // The server of a killed keeper may still be on its way down.
            self.directory.lock_files()?.unlock()?;
            let ours: Vec<_> = keepers().extract_if(.., |(kept, _)| *kept == self.directory).collect();
            for (_, mut keeper) in ours {
                keeper.wait()?;
            }
        }
        Ok(())
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if let Err(error) = self.leave() {
            tracing::warn!("leaving a private server: {error:#}");
        }
    }
}

/// Returns the server's port once it answers. The caller holds the gate and a share.
fn await_server(server: Server, directory: &Directory, keeper: Command) -> Result<u16> {
    let mut unspawned = Some(keeper);
    let mut port = None;
    wait_until("the server to answer", || {
        let vacancy = directory.open(KEEPER)?;
        if acquired(vacancy.try_lock())? {
            let Some(keeper) = unspawned.take() else {
                vacancy.unlock()?;
                let failure = directory.read(FAILURE)?;
                bail!(failure.unwrap_or_else(|| format!("its keeper ended{}", directory.log_tail())));
            };
            spawn_keeper(directory, keeper, vacancy)?;
        } else if directory.path(READY).exists() {
            // The keeper may not have noticed yet that its server has died.
            port = directory.port()?.filter(|&port| server.answers(port));
        }
        Ok(port.is_some())
    })?;
    port.context("the server has no port")
}

/// The keeper gets its lock, already held, as standard input. So there is no moment when a keeper exists
/// and the lock is free, even if this command is killed.
fn spawn_keeper(directory: &Directory, mut keeper: Command, lock: File) -> Result<()> {
    directory.remove(READY)?;
    directory.remove(FAILURE)?;
    // There is no log the first time, and an old one is only a convenience.
    let _ = fs::rename(directory.path(LOG), directory.path("log.previous"));
    let log = directory.open(LOG)?;
    keeper.stdin(lock).stdout(log.try_clone()?).stderr(log).process_group(0);
    let child = keeper.spawn().with_context(|| format!("running {}", keeper.get_program().display()))?;
    let mut keepers = keepers();
    keepers.retain_mut(|(_, earlier)| matches!(earlier.try_wait(), Ok(None)));
    keepers.push((directory.clone(), child));
    Ok(())
}

/// The keepers that this process has yet to reap. They are not kept in a `Membership`, because the one
/// that spawned a keeper need not be the last to leave.
fn keepers() -> MutexGuard<'static, Vec<(Directory, Child)>> {
    static KEEPERS: Mutex<Vec<(Directory, Child)>> = Mutex::new(Vec::new());
    KEEPERS.lock().unwrap_or_else(PoisonError::into_inner)
}
