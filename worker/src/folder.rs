//! An engine's scratch folder. Its supervisor removes it, or after a SIGKILL the next supervisor does.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::statvfs::statvfs;
use phasemill_schema::activity::{ACTIVITY_FILE, Activity};
use tempfile::TempDir;

const PREFIX: &str = "phasemill-engine-";

/// No live supervisor takes this long to set a folder up.
const SETTING_UP: Duration = Duration::from_secs(600);

/// It is the fault of the machine, and not of a job, so the worker stops and leaves its jobs to others.
#[derive(Debug, thiserror::Error)]
#[error("the disk of the scratch folder {} is full; make room, or set TMPDIR to another", .0.display())]
pub struct ScratchIsFull(PathBuf);

impl ScratchIsFull {
    pub fn new() -> Self {
        Self(std::env::temp_dir())
    }
}

/// An engine's errors arrive as text.
pub fn tells_of_full_disk(error: &str) -> bool {
    [Errno::ENOSPC, Errno::EDQUOT]
        .into_iter()
        .any(|errno| error.contains(&io::Error::from(errno).to_string()))
}

pub fn require_room(mib: u64) -> anyhow::Result<()> {
    let disk = statvfs(&std::env::temp_dir())?;
    // A file system with no fixed size or number of files reports zero for it.
    let has_bytes = disk.blocks() == 0 || disk.blocks_available() * disk.fragment_size() >= mib << 20;
    anyhow::ensure!(has_bytes && (disk.files() == 0 || disk.files_available() > 16), ScratchIsFull::new());
    Ok(())
}

/// A folder is abandoned if nobody holds the lock on its activity file, and nobody is about to.
fn remove_if_abandoned(folder: &Path) -> io::Result<()> {
    let abandoned = match File::open(folder.join(ACTIVITY_FILE)) {
        Ok(activity) if activity.metadata()?.len() > 0 => activity.try_lock().is_ok(),
        _ => folder.symlink_metadata()?.modified()?.elapsed().is_ok_and(|age| age > SETTING_UP),
    };
    if abandoned { fs::remove_dir_all(folder) } else { Ok(()) }
}

/// Removes the folders that killed processes have left.
pub fn sweep() {
    static SWEEP: Once = Once::new();
    SWEEP.call_once(|| {
        let entries = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
        let ours =
            entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
        // Other users' folders cannot be opened, and are none of our business.
        ours.for_each(|entry| _ = remove_if_abandoned(&entry.path()));
    });
}

/// A new folder, and its activity file, which has to stay open for as long as the folder is in use.
pub fn create() -> io::Result<(TempDir, File)> {
    sweep();
    let folder =
        tempfile::Builder::new().prefix(PREFIX).permissions(fs::Permissions::from_mode(0o700)).tempdir()?;
    let activity = File::create_new(folder.path().join(ACTIVITY_FILE))?;
    activity.lock()?;
    activity.write_all_at(bytemuck::bytes_of(&Activity::default()), 0)?;
    Ok((folder, activity))
}
