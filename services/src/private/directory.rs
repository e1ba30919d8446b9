//! One server's directory under the home: its locks, and the files that members and keeper share.
//!
//! | lock | held |
//! |---|---|
//! | `gate.lock` | by a command while it joins or leaves, so that these happen one at a time |
//! | `members.lock` | shared by the members; exclusively by the keeper from the moment it decides to stop |
//! | `keeper.lock` | for as long as there is a keeper |
//! | `files/` | by the keeper and every process of the server, so it is free only when all are gone |
//!
//! The keeper releases `keeper.lock` before `members.lock`, so a member that finds a keeper knows that
//! it is not stopping. Lock files are never removed. Only `files/` may belong to another user.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rand::distr::{Alphanumeric, SampleString};

use super::Server;
use super::process::wait_until;

pub const GATE: &str = "gate.lock";
pub const MEMBERS: &str = "members.lock";
pub const KEEPER: &str = "keeper.lock";
/// The server's own data.
pub const FILES: &str = "files";
pub const PASSWORD: &str = "password";
/// The port last used. It is kept so that members' URLs outlive a keeper.
pub const PORT: &str = "port";
/// Present while the keeper has a started server on `PORT`.
pub const READY: &str = "ready";
/// Why the last keeper gave up.
pub const FAILURE: &str = "failure";
/// The output of the keeper and the server.
pub const LOG: &str = "log";

#[derive(Clone, PartialEq)]
pub struct Directory(PathBuf);

impl Directory {
    pub fn create(server: Server, home: &Path) -> Result<Self> {
        let path = home.join(server.name());
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path.join(FILES));
        let absolute = made.and_then(|()| path.canonicalize());
        absolute.map(Self).with_context(|| format!("creating {}", path.display()))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    /// Opens a lock file or the log, creating it if it is missing.
    pub fn open(&self, name: &str) -> Result<File> {
        let path = self.path(name);
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path);
        file.with_context(|| format!("opening {}", path.display()))
    }

    pub fn read(&self, name: &str) -> Result<Option<String>> {
        let path = self.path(name);
        unless_missing(fs::read_to_string(&path)).with_context(|| format!("reading {}", path.display()))
    }

    /// Replaces a file atomically with one that only its owner can read.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        self.replace(name, text, |_| Ok(()))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path(name);
        unless_missing(fs::remove_file(&path)).with_context(|| format!("removing {}", path.display()))?;
        Ok(())
    }

    pub fn remove_tree(&self, name: &str) -> Result<()> {
        let path = self.path(name);
        unless_missing(fs::remove_dir_all(&path)).with_context(|| format!("removing {}", path.display()))?;
        Ok(())
    }

    pub fn port(&self) -> Result<Option<u16>> {
        Ok(self.read(PORT)?.and_then(|text| text.parse().ok()))
    }

    /// The secret in the named file, generated and made durable on first use. It needs no quoting.
    pub fn secret(&self, name: &str) -> Result<String> {
        if let Some(secret) = self.read(name)? {
            return Ok(secret.trim().to_owned());
        }
        let secret = Alphanumeric.sample_string(&mut rand::rng(), 32);
        self.replace(name, &secret, File::sync_all)?;
        File::open(&self.0)?.sync_all()?;
        Ok(secret)
    }

    /// Waits for every process of an earlier server to end, and locks `files/`.
    pub fn lock_files(&self) -> Result<File> {
        let files = File::open(self.path(FILES)).context("opening the server's files")?;
        wait_until("an earlier server's processes to end", || acquired(files.try_lock()))?;
        Ok(files)
    }

    /// The end of the log, for an error message.
    pub fn log_tail(&self) -> String {
        let path = self.path(LOG);
        let mut bytes = Vec::new();
        // The error being reported matters more than a failure to read its details.
        let _ = File::open(&path).and_then(|mut log| {
            log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(3000)))?;
            log.read_to_end(&mut bytes)
        });
        let mut tail = String::from_utf8_lossy(&bytes).trim().to_owned();
        if let Ok(Some(password)) = self.read(PASSWORD) {
            tail = tail.replace(password.trim(), "********");
        }
        if tail.is_empty() { tail } else { format!("\n{} ends with:\n{tail}", path.display()) }
    }

    fn replace(&self, name: &str, text: &str, flush: fn(&File) -> io::Result<()>) -> Result<()> {
        let path = self.path(name);
        let replaced = tempfile::NamedTempFile::new_in(&self.0).and_then(|mut draft| {
            draft.write_all(text.as_bytes())?;
            flush(draft.as_file())?;
            Ok(draft.persist(&path).map(drop)?)
        });
        replaced.with_context(|| format!("writing {}", path.display()))
    }
}

/// A held lock. It is released explicitly, since closing it would leave it with any forked child.
pub struct Lock(File);

impl Lock {
    pub fn exclusive(file: File) -> Result<Self> {
        Self::take(file, File::lock)
    }

    pub fn shared(file: File) -> Result<Self> {
        Self::take(file, File::lock_shared)
    }

    fn take(file: File, lock: fn(&File) -> io::Result<()>) -> Result<Self> {
        loop {
            match lock(&file) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => return result.map(|()| Self(file)).context("taking a lock"),
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Whether an attempt to lock succeeded. Contention is not an error.
pub fn acquired(attempt: Result<(), TryLockError>) -> Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("taking a lock"),
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
