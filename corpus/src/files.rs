//! The kinds of file that hold a module, and reading users' files.

use std::path::Path;

use anyhow::{Context, ensure};
use phasemill_schema::program::MAX_PROGRAM_BYTES;

use crate::clang::{self, Language};
use crate::reach::Reach;

#[derive(Clone, Copy)]
pub enum Kind {
    Source(Language),
    Text,
    Bitcode,
}

pub const EXTENSIONS: &str = ".c, .cpp, .cc, .cxx, .cl, .ll or .bc";

impl Kind {
    pub fn of(path: &Path) -> Option<Self> {
        let extension = path.extension()?.to_str()?;
        match extension.to_ascii_lowercase().as_str() {
            "c" if extension == "c" => Some(Self::Source(Language::C)),
            "c" | "cpp" | "cc" | "cxx" | "c++" => Some(Self::Source(Language::Cxx)),
            "cl" => Some(Self::Source(Language::OpenCl)),
            "ll" => Some(Self::Text),
            "bc" => Some(Self::Bitcode),
            _ => None,
        }
    }
}

pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let cannot = || format!("cannot read {}", path.display());
    let metadata = std::fs::metadata(path).with_context(cannot)?;
    ensure!(metadata.is_file(), "{} is not a regular file", path.display());
    ensure!(
        metadata.len() <= MAX_PROGRAM_BYTES,
        "{} passes the limit of {} MiB",
        path.display(),
        MAX_PROGRAM_BYTES >> 20
    );
    std::fs::read(path).with_context(cannot)
}

/// Reads UTF-8, or UTF-16 that has a byte-order mark.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read(path)?).0.into_owned())
}

/// The IR in a file, as text or bitcode. `path` and `flags` are relative to `folder`, if there is one.
pub async fn module(
    path: &Path,
    flags: &[String],
    folder: Option<&Path>,
    reach: &mut Reach,
) -> anyhow::Result<Vec<u8>> {
    let path = std::path::absolute(folder.unwrap_or(Path::new("")).join(path))?;
    let kind = Kind::of(&path).with_context(|| format!("its name does not end in {EXTENSIONS}"))?;
    ensure!(reach.check(&path)?.is_file(), "{} is not a regular file", path.display());
    match kind {
        Kind::Source(language) => clang::compile_file(&path, language, flags, folder, reach).await,
        Kind::Text => Ok(read_text(&path)?.into_bytes()),
        Kind::Bitcode => read(&path),
    }
}
