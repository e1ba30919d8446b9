//! A program's working folder: it holds the input files, and is put back as it was after each run.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use phasemill_schema::id::digest;
use phasemill_schema::program::Inputs;
use tempfile::TempDir;
use walkdir::{Metadata, WalkDir};

use super::policy::MOST_DESCRIPTORS;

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
        scratch.clean = (scratch.entries().count(), scratch.bytes(u64::MAX));
        Ok(scratch)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    fn entries(&self) -> impl Iterator<Item = (PathBuf, Metadata)> {
        let entries = WalkDir::new(self.path()).min_depth(1).sort_by_file_name().into_iter().flatten();
        entries.filter_map(|entry| {
            Some((entry.path().strip_prefix(self.path()).ok()?.to_owned(), entry.metadata().ok()?))
        })
    }

    /// Counts no further than `most`. What lies too deep to be measured counts as that much.
    fn bytes(&self, most: u64) -> u64 {
        let mut bytes = 0;
        for entry in WalkDir::new(self.path()).min_depth(1) {
            bytes += match entry.and_then(|entry| entry.metadata()) {
                Ok(metadata) => metadata.len().max(ENTRY_BYTES),
                Err(error)
                    if error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound) =>
                {
                    0
                }
                Err(_) => most,
            };
            if bytes >= most {
                break;
            }
        }
        bytes
    }

    /// What a run holds in files that have no name any more. `run` is its folder in /proc.
    fn nameless_bytes(&self, run: &Path, limit: u64) -> io::Result<u64> {
        let folder = self.path().canonicalize()?;
        let mut sizes = BTreeMap::new();
        // A mapping does not show its file's size. An honest program may have one or two such files.
        for line in fs::read(run.join("maps"))?.split(|byte| *byte == b'\n') {
            let mut fields = line.splitn(6, |byte| *byte == b' ').skip(4);
            if let (Some(inode), Some(path)) = (fields.next(), fields.next())
                && path.trim_ascii().starts_with(folder.as_os_str().as_encoded_bytes())
                && path.ends_with(b" (deleted)")
            {
                sizes.insert(inode.to_vec(), limit / 4);
            }
        }
        for descriptor in (0..MOST_DESCRIPTORS).map(|number| run.join(format!("fd/{number}"))) {
            if fs::read_link(&descriptor).is_ok_and(|path| path.starts_with(&folder))
                && let Ok(file) = fs::metadata(descriptor)
                && file.nlink() == 0
            {
                sizes.insert(file.ino().to_string().into_bytes(), file.len());
            }
        }
        Ok(sizes.values().sum())
    }

    /// Whether a run has added `limit` bytes or more. `run` is its folder in /proc, if it is under way.
    pub fn is_full(&self, limit: u64, run: Option<&Path>) -> bool {
        let nameless = run.and_then(|run| self.nameless_bytes(run, limit).ok()).unwrap_or(0);
        let most = self.clean.1 + limit;
        self.bytes(most) + nameless >= most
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
        let untouched = |path: &PathBuf, metadata: &Metadata| match metadata.is_dir() {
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
        let files = (!self.is_full(limit, None)).then(|| digest(files));
        self.reset()?;
        Ok(files)
    }
}
