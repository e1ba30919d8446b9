//! The folder of an export, which never looks finished before it is.
//!
//! Files are written under a hidden folder inside it, which works on a mounted volume too, and are moved up
//! at the end. A failure removes them. After a kill they stay hidden, and the next export clears them.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use walkdir::WalkDir;

use crate::manifest::{self, Format, Manifest};
use crate::split::Split;
use crate::tables::Table;
use crate::{card, minari};

const STAGE: &str = ".partial";

pub struct Folder {
    path: PathBuf,
    /// It holds the lock.
    handle: File,
    is_new: bool,
    /// The entries of the export that this one replaces.
    replaced: Vec<String>,
}

/// All that an export may put in its folder, in the order in which it does.
fn entries(format: Format) -> Vec<String> {
    let data = match format {
        Format::Minari => Split::ALL.map(minari::dataset_id).to_vec(),
        _ => Table::ALL.map(|table| table.to_string()).to_vec(),
    };
    data.into_iter().chain([card::FILE_NAME, manifest::FILE_NAME].map(String::from)).collect()
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

impl Folder {
    pub fn claim(path: &Path, format: Format, overwrite: bool) -> anyhow::Result<Self> {
        let (place, is_new) = (path.display(), !path.exists());
        ensure!(is_new || path.is_dir(), "{place} is a file, and an export needs a folder");
        fs::create_dir_all(path).with_context(|| format!("cannot create {place}"))?;
        let handle = File::open(path).with_context(|| format!("cannot open {place}"))?;
        // Some network file systems have no locks on folders.
        let is_busy = matches!(handle.try_lock(), Err(fs::TryLockError::WouldBlock));
        ensure!(!is_busy, "another export is writing to {place}");

        let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names: Vec<_> = names.collect::<io::Result<_>>()?;
        names.retain(|name| !name.starts_with('.') && name != "lost+found");
        let replaced = match Manifest::read(path) {
            Ok(old) if overwrite => entries(old.options.format),
            Ok(_) => bail!("{place} already holds an export; --overwrite replaces it"),
            Err(_) if names.is_empty() => Vec::new(),
            Err(_) => bail!("{place} is not empty, and is not an export; choose another folder"),
        };
        let taken = entries(format).into_iter().find(|name| names.contains(name) && !replaced.contains(name));
        if let Some(name) = taken {
            bail!("{name} in {place} is not part of the export there, and is in the way");
        }
        let folder = Self { path: path.to_owned(), handle, is_new, replaced };
        remove(&folder.stage())
            .and_then(|()| fs::create_dir(folder.stage()))
            .with_context(|| format!("cannot write in {place}"))?;
        Ok(folder)
    }

    /// Where to write.
    pub fn stage(&self) -> PathBuf {
        self.path.join(STAGE)
    }

    pub fn publish(self, format: Format) -> io::Result<()> {
        match format {
            // It has too many files to flush one by one.
            Format::Minari => nix::unistd::syncfs(&self.handle)?,
            _ => WalkDir::new(self.stage())
                .into_iter()
                .try_for_each(|entry| File::open(entry?.path())?.sync_all())?,
        }
        // Removing can take long, so the old export is first moved out of sight.
        let old = self.stage().join(STAGE);
        fs::create_dir(&old)?;
        let rename = |from: &Path, to: &Path, name: &str| match from.join(name).symlink_metadata() {
            Ok(_) => fs::rename(from.join(name), to.join(name)),
            Err(_) => Ok(()),
        };
        self.replaced.iter().rev().try_for_each(|name| rename(&self.path, &old, name))?;
        entries(format).iter().try_for_each(|name| rename(&self.stage(), &self.path, name))?;
        self.handle.sync_all()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        _ = remove(&self.stage());
        if self.is_new {
            // This fails, as it should, once the export is in it.
            _ = fs::remove_dir(&self.path);
        }
    }
}
