//! An engine's scratch folder. Its supervisor removes it, or after a SIGKILL the next supervisor does.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::Once;

use phasemill_schema::activity::{ACTIVITY_FILE, Activity};
use tempfile::TempDir;

const PREFIX: &str = "phasemill-engine-";

/// A folder is abandoned if its activity file has been written, and nobody holds its lock.
fn remove_if_abandoned(folder: &Path) -> io::Result<()> {
    let activity = File::open(folder.join(ACTIVITY_FILE))?;
    if activity.metadata()?.len() > 0 && activity.try_lock().is_ok() {
        fs::remove_dir_all(folder)
    } else {
        Ok(())
    }
}

/// A new folder, and its activity file, which has to stay open for as long as the folder is in use.
pub fn create() -> io::Result<(TempDir, File)> {
    static SWEEP: Once = Once::new();
    SWEEP.call_once(|| {
        let entries = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
        let ours =
            entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
        // Other users' folders cannot be opened, and are none of our business.
        ours.for_each(|entry| _ = remove_if_abandoned(&entry.path()));
    });
    let folder =
        tempfile::Builder::new().prefix(PREFIX).permissions(fs::Permissions::from_mode(0o700)).tempdir()?;
    let activity = File::create_new(folder.path().join(ACTIVITY_FILE))?;
    activity.lock()?;
    activity.write_all_at(bytemuck::bytes_of(&Activity::default()), 0)?;
    Ok((folder, activity))
}
