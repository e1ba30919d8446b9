//! Finds programs in users' files and in the bundled corpus, and compiles their sources to IR.
//!
//! It never parses IR: that may abort, so it is left to an engine child. Sources and manifests may be a
//! stranger's: `reach` says what they may read, and `confined` holds clang to that.

mod clang;
mod confined;
mod files;
mod find;
mod libraries;
mod manifest;
mod marks;
mod reach;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
pub use files::read_text;
pub use find::{BUILTIN, builtin, find, make_names_distinct};
use manifest::Manifest;
use phasemill_schema::program::{Draft, MAX_PROGRAM_BYTES};
use reach::Reach;

/// A program that has been found, but not yet read.
pub struct Source {
    pub name: String,
    /// What it is called if another program has its name, best first.
    longer_names: Vec<String>,
    origin: Origin,
}

enum Origin {
    Builtin(&'static [u8]),
    File(Place),
    Manifest(Place),
}

struct Place {
    path: PathBuf,
    /// The folder that the user named, or that of the file that they named.
    named: PathBuf,
}

impl Place {
    fn new(path: &Path, named: &Path) -> Self {
        Self { path: path.to_owned(), named: named.to_owned() }
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

/// A program that has been read and compiled.
pub struct Prepared {
    pub draft: Draft,
    pub license: Option<String>,
}

impl Source {
    pub fn is_builtin(&self) -> bool {
        matches!(self.origin, Origin::Builtin(_))
    }

    /// Where it came from, for messages.
    pub fn place(&self) -> String {
        match &self.origin {
            Origin::Builtin(_) => self.longer_names[0].clone(),
            Origin::File(place) | Origin::Manifest(place) => place.path.display().to_string(),
        }
    }

    /// `flags` are the user's own, for clang; `-l` flags among them name libraries.
    pub async fn prepare(&self, flags: &[String]) -> anyhow::Result<Prepared> {
        let (manifest, mut reach) = match &self.origin {
            Origin::Builtin(_) => (
                Manifest { license: Some(env!("CARGO_PKG_LICENSE").to_owned()), ..Manifest::default() },
                Reach::default(),
            ),
            Origin::File(Place { path, named }) => (
                Manifest { sources: vec![path.clone()], ..Manifest::default() },
                Reach::new(named, folder_of(path), flags, None)?,
            ),
            Origin::Manifest(Place { path, named }) => {
                let mut reach = Reach::new(named, folder_of(path), flags, Some(folder_of(path)))?;
                // An error in a manifest quotes it, so a link must not pass any file off as one.
                if path.is_symlink() {
                    reach.check(path)?;
                }
                (Manifest::read(path)?, reach)
            }
        };
        clang::refuse_plugins(&manifest.flags)?;
        let (flags, mut names) = libraries::split_flags(manifest.flags.iter().chain(flags));
        names.extend(manifest.libraries.iter().cloned());

        let mut modules = Vec::new();
        if let Origin::Builtin(text) = self.origin {
            modules.push((self.name.clone(), clang::compile_text(text, &flags).await?.into()));
        }
        for source in &manifest.sources {
            let module = files::module(source, &flags, manifest.folder.as_deref(), &mut reach).await;
            let module = if manifest.folder.is_some() {
                module.with_context(|| source.display().to_string())
            } else {
                module
            };
            modules.push((source.display().to_string(), module?.into()));
        }

        let (mut inputs, expected) = manifest.inputs(&mut reach)?;
        let obstacle = libraries::resolve(&names).map(|libraries| inputs.libraries = libraries).err();
        let draft = Draft {
            modules,
            inputs,
            expected,
            obstacle: obstacle.map(|error| format!("it cannot be linked: {error}")),
        };
        let parts = draft.modules.iter().map(|(_, module)| module).chain(draft.inputs.files.values());
        let bytes: usize = parts.chain([&draft.inputs.stdin]).map(|part| part.len()).sum();
        ensure!(
            bytes as u64 <= MAX_PROGRAM_BYTES,
            "its IR and inputs pass the limit of {} MiB",
            MAX_PROGRAM_BYTES >> 20
        );
        Ok(Prepared { draft, license: manifest.license })
    }
}
