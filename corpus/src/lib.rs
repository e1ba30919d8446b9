//! Finds programs in users' files and in the bundled corpus, generates others, and compiles their sources to IR.
//!
//! It never parses IR: that may abort, so it is left to an engine child. Sources and manifests may be a
//! stranger's: `reach` says what they may read, and `confined` holds the compilers to that.

mod archive;
mod cargo;
mod clang;
mod collection;
mod commands;
mod confined;
mod csmith;
mod downgrade;
mod files;
mod find;
mod libraries;
mod manifest;
mod marks;
mod mlgo;
mod prepare;
mod reach;
pub mod ssa;
mod table;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use archive::Unpacked;
pub use collection::Collection;
pub use csmith::Csmith;
pub use files::read_text;
pub use find::{BUILTIN, builtin, default_name};
pub use glob::Pattern;
pub use manifest::{Other, given_inputs};
pub use prepare::{Options, Prepared};
use tempfile::TempDir;

/// Makes a scratch folder, which is taken to be in use for as long as the file stays open.
pub type Scratch = fn() -> std::io::Result<(TempDir, File)>;

/// A program that has been found, but not yet read.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    /// What it is called if another program has its name, best first.
    longer_names: [String; 2],
    /// Where it lies, for messages.
    pub place: String,
    pub about: About,
    body: Body,
    /// The archive that its files came out of.
    archive: Option<Rc<Unpacked>>,
}

/// What is kept with a program, as far as it is known.
#[derive(Clone, Default)]
pub struct About {
    pub license: Option<String>,
    pub language: Option<String>,
    /// Its package, or its path from the folder or archive that was named.
    pub source: Option<String>,
}

#[derive(Clone)]
enum Body {
    Builtin(&'static [u8]),
    /// Files that are linked into one module.
    Units(Vec<Unit>),
    Manifest(Unit),
    /// IR that needs no file.
    Module(Rc<[u8]>),
    Cargo(cargo::Target),
    Csmith(Rc<Csmith>, u64),
    /// Why it could not even be listed. It is reported with the rest.
    Broken(String),
}

#[derive(Clone)]
struct Unit {
    path: PathBuf,
    /// The folder that the user named, or that of the file that they named.
    named: PathBuf,
    /// The working folder and the flags with which its own build compiles it.
    command: Option<(PathBuf, Vec<String>)>,
}

impl Unit {
    fn new(path: &Path, named: &Path) -> Self {
        Self { path: path.to_owned(), named: named.to_owned(), command: None }
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl Source {
    /// One that has no other names.
    fn new(name: String, place: String, body: Body) -> Self {
        let longer_names = [name.clone(), place.clone()];
        Self { name, longer_names, place, about: About::default(), body, archive: None }
    }

    fn broken(place: &Path, error: anyhow::Error) -> Self {
        Self::new(text(place), text(place), Body::Broken(format!("{error:#}")))
    }

    pub fn is_builtin(&self) -> bool {
        matches!(self.body, Body::Builtin(_))
    }

    /// Its files, as they are named.
    fn files(&self) -> anyhow::Result<Vec<PathBuf>> {
        Ok(match &self.body {
            Body::Units(units) => units.iter().map(|unit| unit.path.clone()).collect(),
            Body::Manifest(Unit { path, .. }) => manifest::Manifest::read(path)?
                .sources
                .iter()
                .map(|source| folder_of(path).join(source))
                .collect(),
            _ => Vec::new(),
        })
    }

    /// Its C and C++ files, by paths that have no link in them.
    pub fn compiled_files(&self) -> anyhow::Result<Vec<PathBuf>> {
        let mut files = if self.archive.is_none() { self.files()? } else { Vec::new() };
        files.retain(|file| matches!(files::Kind::of(file), Some(files::Kind::Source(_))));
        files.iter().map(|file| Ok(file.canonicalize()?)).collect()
    }
}
