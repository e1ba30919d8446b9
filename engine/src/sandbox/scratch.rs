//! A program's working folder: it holds the input files, and is put back as it was after each run.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use phasemill_schema::id::digest;
use phasemill_schema::program::Inputs;
use tempfile::TempDir;
use walkdir::WalkDir;

/// What each entry counts for at least, so that the cap also bounds their number.
const ENTRY_BYTES: u64 = 4096;

pub struct Scratch {
    folder: TempDir,
    inputs: BTreeMap<PathBuf, Vec<u8>>,
    /// The entries and bytes of the folder when it is clean.
    clean: (usize, u64),
}

impl Scratch {
    pub fn new(inputs: &Inputs) -> io::Result<Self> {
        let folder = TempDir::new_in(".")?;
        let inputs = inputs.files.iter().map(|(path, content)| (path.into(), content.to_vec())).collect();
        let mut scratch = Self { folder, inputs, clean: (0, 0) };
        scratch.reset()?;
        scratch.clean = (scratch.entries().count(), scratch.bytes());
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    fn entries(&self) -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
        let entries = WalkDir::new(self.path()).min_depth(1).sort_by_file_name().into_iter().flatten();
        entries.filter_map(|entry| {
            Some((entry.path().strip_prefix(self.path()).ok()?.to_owned(), entry.metadata().ok()?))
        })
    }

    fn bytes(&self) -> u64 {
        self.entries().map(|(_, metadata)| metadata.len().max(ENTRY_BYTES)).sum()
    }

    /// How much the run has added.
    pub fn growth(&self) -> u64 {
        self.bytes().saturating_sub(self.clean.1)
    }

    fn reset(&self) -> io::Result<()> {
        // The folder itself stays, since the sandbox's rules are tied to it.
        for entry in fs::read_dir(self.path())? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())
            } else {
                fs::remove_file(entry.path())
            }?;
        }
        for (path, content) in &self.inputs {
            let path = self.path().join(path);
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            let mut file = File::create(path)?;
            file.write_all(content)?;
            // Any write by the program then shows in the time, which it cannot set.
            file.set_modified(SystemTime::UNIX_EPOCH)?;
        }
        Ok(())
    }

    /// Whether it holds the inputs, untouched, and nothing else.
    pub fn is_clean(&self) -> bool {
        let untouched = |path: &PathBuf, metadata: &fs::Metadata| match metadata.is_dir() {
            true => self.inputs.keys().any(|input| input.starts_with(path) && input != path),
            false => {
                metadata.modified().is_ok_and(|time| time == SystemTime::UNIX_EPOCH)
                    && self.inputs.get(path).is_some_and(|content| content.len() as u64 == metadata.len())
            }
        };
        let count = self
            .entries()
            .try_fold(0, |count, (path, metadata)| untouched(&path, &metadata).then_some(count + 1));
        count == Some(self.clean.0)
    }

    /// Cleans up after a run. Returns a digest of the files that it left, or `None` if they pass `limit`.
    pub fn collect(&self, limit: u64) -> io::Result<Option<u128>> {
        if self.is_clean() {
            return Ok(Some(0));
        }
        let files = self.entries().flat_map(|(path, _)| {
            let content = fs::read(self.path().join(&path)).unwrap_or_default();
            [path.into_os_string().into_encoded_bytes(), content]
        });
        let files = (self.growth() < limit).then(|| digest(files));
        self.reset()?;
        Ok(files)
    }
}
