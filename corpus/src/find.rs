//! Finds the programs that a path or the bundled corpus holds, and names them.
//!
//! Episodes are seeded by name, so a name does not depend on where the files lie: it is the file's name, or
//! its path inside the folder that was given, less the extension.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use include_dir::{Dir, include_dir};
use walkdir::WalkDir;

use crate::files::{EXTENSIONS, Kind};
use crate::manifest::{self, Manifest};
use crate::{Origin, Place, Source, folder_of};

pub const BUILTIN: &str = "builtin";

static PROGRAMS: Dir = include_dir!("$CARGO_MANIFEST_DIR/programs");

/// The bundled programs, or only the one called `name`.
pub fn builtin(name: Option<&str>) -> anyhow::Result<Vec<Source>> {
    let all = PROGRAMS.files().map(|file| {
        let name = text(&file.path().with_extension(""));
        Source {
            longer_names: vec![format!("{BUILTIN}/{name}")],
            name,
            origin: Origin::Builtin(file.contents()),
        }
    });
    let (chosen, others): (Vec<_>, Vec<_>) =
        all.partition(|source| name.is_none_or(|name| name == source.name));
    let others: Vec<_> = others.into_iter().map(|source| source.name).collect();
    ensure!(!chosen.is_empty(), "there is no such bundled program; they are: {}", others.join(", "));
    Ok(chosen)
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn file(path: &Path, short: &Path, named: &Path) -> Source {
    Source {
        name: text(&short.with_extension("")),
        longer_names: vec![text(short), text(path)],
        origin: Origin::File(Place::new(path, named)),
    }
}

/// A manifest that cannot be read is still a source, so that it is reported with the rest.
fn manifest(path: &Path, inside: &Path, named: &Path) -> anyhow::Result<Source> {
    let path_name = match path.file_name() {
        _ if inside != Path::new("") => inside.to_owned(),
        Some(name) if name != manifest::FILE_NAME => Path::new(name).with_extension(""),
        _ => path.canonicalize()?.parent().and_then(Path::file_name).unwrap_or("program".as_ref()).into(),
    };
    let name =
        Manifest::read(path).ok().and_then(|manifest| manifest.name).unwrap_or_else(|| text(&path_name));
    Ok(Source {
        name,
        longer_names: vec![text(&path_name), text(path)],
        origin: Origin::Manifest(Place::new(path, named)),
    })
}

/// In a folder, each source file is a program, except where a `program.toml` makes its whole folder one.
pub fn find(path: &Path) -> anyhow::Result<Vec<Source>> {
    if !path.is_dir() {
        return match Kind::of(path) {
            Some(_) => Ok(vec![file(path, path.file_name().unwrap_or_default().as_ref(), folder_of(path))]),
            None if path.extension().is_some_and(|extension| extension == "toml") => {
                Ok(vec![manifest(path, Path::new(""), folder_of(path))?])
            }
            None => {
                bail!("{} is not a program: its name does not end in .toml, {EXTENSIONS}", path.display())
            }
        };
    }
    let mut sources = Vec::new();
    let visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut entries = WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(visible);
    while let Some(entry) = entries.next() {
        let entry = entry.with_context(|| format!("reading {}", path.display()))?;
        let (inside, described) = (entry.path().strip_prefix(path)?, entry.path().join(manifest::FILE_NAME));
        if described.is_file() {
            sources.push(manifest(&described, inside, path)?);
            if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
        } else if !entry.path().is_dir() && Kind::of(entry.path()).is_some() {
            sources.push(file(entry.path(), inside, path));
        }
    }
    ensure!(
        !sources.is_empty(),
        "{} holds no {} and no {EXTENSIONS} file",
        path.display(),
        manifest::FILE_NAME
    );
    Ok(sources)
}

/// Gives longer names to the sources that share one, and drops any that were given twice.
pub fn make_names_distinct(sources: &mut Vec<Source>) {
    let mut places = std::collections::HashSet::new();
    sources.retain(|source| places.insert(source.place()));
    for round in 0..2 {
        let mut uses = HashMap::new();
        sources.iter().for_each(|source| *uses.entry(source.name.clone()).or_insert(0) += 1);
        for source in sources.iter_mut().filter(|source| uses[&source.name] > 1) {
            source.name = source.longer_names.get(round).unwrap_or(&source.name).clone();
        }
    }
}
