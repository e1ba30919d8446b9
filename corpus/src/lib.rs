//! Finds programs in users' files and in the bundled corpus, and compiles their sources to IR.
//!
//! It never parses IR: that may abort, so it is left to an engine child.

mod clang;
mod files;
mod find;
mod libraries;
mod manifest;
mod marks;

use std::path::PathBuf;

use anyhow::{Context, ensure};
pub use find::{BUILTIN, builtin, find, make_names_distinct};
use manifest::Manifest;
use phasemill_schema::program::{Draft, MAX_PROGRAM_BYTES};

/// A program that has been found, but not yet read.
pub struct Source {
    pub name: String,
    /// What it is called if another program has its name, best first.
    longer_names: Vec<String>,
    origin: Origin,
}

enum Origin {
    Builtin(&'static [u8]),
    File(PathBuf),
    Manifest(PathBuf),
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
            Origin::File(path) | Origin::Manifest(path) => path.display().to_string(),
        }
    }

    /// `flags` are the user's own, for clang; `-l` flags among them name libraries.
    pub async fn prepare(&self, flags: &[String]) -> anyhow::Result<Prepared> {
        let manifest = match &self.origin {
            Origin::Builtin(_) => {
                Manifest { license: Some(env!("CARGO_PKG_LICENSE").to_owned()), ..Manifest::default() }
            }
            Origin::File(path) => Manifest { sources: vec![path.clone()], ..Manifest::default() },
            Origin::Manifest(path) => Manifest::read(path)?,
        };
        let (flags, mut names) = libraries::split_flags(manifest.flags.iter().chain(flags));
        names.extend(manifest.libraries.iter().cloned());

        let mut modules = Vec::new();
        if let Origin::Builtin(text) = self.origin {
            modules.push((self.name.clone(), clang::compile_text(text, &flags).await?.into()));
        }
        for source in &manifest.sources {
            let module = files::module(source, &flags, manifest.folder.as_deref()).await;
            let module = if manifest.folder.is_some() {
                module.with_context(|| source.display().to_string())
            } else {
                module
            };
            modules.push((source.display().to_string(), module?.into()));
        }

        let (mut inputs, expected) = manifest.inputs()?;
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
