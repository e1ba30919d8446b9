//! Tells what kind of thing a path is, and lists and names the programs in it.
//!
//! Episodes are seeded by name, so a name does not depend on where the files lie: it is the file's name, or
//! its path inside the folder that was given, less the extension.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, bail, ensure};
use include_dir::{Dir, include_dir};
use walkdir::WalkDir;

use crate::archive::{self, Unpacked};
use crate::collection::{Found, Root};
use crate::files::{EXTENSIONS, Kind};
use crate::manifest::{self, Manifest};
use crate::{Body, Scratch, Source, Unit, cargo, commands, folder_of, mlgo, table, text};

pub const BUILTIN: &str = "builtin";

static PROGRAMS: Dir = include_dir!("$CARGO_MANIFEST_DIR/programs");

/// The bundled programs, or only the one called `name`.
pub fn builtin(name: Option<&str>) -> anyhow::Result<Vec<Source>> {
    let all = PROGRAMS.files().map(|file| {
        let name = text(&file.path().with_extension(""));
        let place = format!("{BUILTIN}/{name}");
        let mut source = Source::new(name, place.clone(), Body::Builtin(file.contents()));
        source.longer_names[0] = place;
        source.about.license = Some(env!("CARGO_PKG_LICENSE").to_owned());
        source
    });
    let (chosen, others): (Vec<_>, Vec<_>) =
        all.partition(|source| name.is_none_or(|name| name == source.name));
    let others: Vec<_> = others.into_iter().map(|source| source.name).collect();
    ensure!(!chosen.is_empty(), "there is no such bundled program; they are: {}", others.join(", "));
    Ok(chosen)
}

/// A folder's name, or a file's without its extensions. A file with a fixed name goes by its folder.
pub fn default_name(path: &Path) -> Option<String> {
    let path = path.canonicalize().unwrap_or(path.to_owned());
    let is_fixed = [manifest::FILE_NAME, cargo::FILE_NAME, commands::FILE_NAME, mlgo::FILE_NAME];
    let named = if is_fixed.iter().any(|name| path.ends_with(name)) { path.parent()? } else { &path };
    let name = if named.is_dir() { named.file_name() } else { named.file_stem() }?.to_str()?;
    Some(name.trim_end_matches(".tar").to_owned())
}

/// `short` is its path inside what was named.
pub fn file(unit: Unit, short: &Path) -> Source {
    let place = text(&unit.path);
    let mut source = Source::new(text(&short.with_extension("")), place, Body::Units(vec![unit]));
    source.longer_names[0] = text(short);
    source
}

/// A manifest that cannot be read is still a source, so that it is reported with the rest.
fn manifest(path: &Path, inside: &Path, named: &Path) -> Source {
    let path_name = if inside == Path::new("") { default_name(path) } else { Some(text(inside)) };
    let source = Source::new(
        path_name.unwrap_or("program".into()),
        text(path),
        Body::Manifest(Unit::new(path, named)),
    );
    let stated = Manifest::read(path).ok().and_then(|manifest| manifest.name);
    Source { name: stated.unwrap_or_else(|| source.name.clone()), ..source }
}

/// Each source file is a program, except where a description speaks for its whole folder. The order is the file
/// system's, since sorting would hold a whole folder in memory.
fn walk(top: PathBuf) -> impl Iterator<Item = Found> {
    let visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut entries = WalkDir::new(&top).into_iter().filter_entry(visible);
    let next = move || {
        let entry = match entries.next()? {
            Ok(entry) => entry,
            Err(error) => {
                let place = error.path().unwrap_or(&top).to_owned();
                return Some(vec![Found::One(Source::broken(&place, error.into()))]);
            }
        };
        let (path, kind) = (entry.path(), entry.file_type());
        let inside = path.strip_prefix(&top).unwrap_or(path);
        if kind.is_file() || !path.is_dir() {
            return Some(match Kind::of(path) {
                Some(_) => vec![Found::One(file(Unit::new(path, &top), inside))],
                None if table::is_table(path) => table::open(path)
                    .transpose()
                    .into_iter()
                    .map(|rows| rows.unwrap_or_else(|error| Found::One(Source::broken(path, error))))
                    .collect(),
                None => Vec::new(),
            });
        }
        let described = |name| Some(path.join(name)).filter(|file| file.is_file());
        let sources = match (described(manifest::FILE_NAME), described(mlgo::FILE_NAME)) {
            (Some(file), _) => vec![manifest(&file, inside, &top)],
            (_, Some(file)) => {
                mlgo::read(&file, inside, &top).unwrap_or_else(|error| vec![Source::broken(&file, error)])
            }
            _ => return Some(Vec::new()),
        };
        if kind.is_dir() {
            entries.skip_current_dir();
        }
        Some(sources.into_iter().map(Found::One).collect())
    };
    std::iter::from_fn(next).flatten()
}

fn folder(path: &Path, shown: &Path, scratch: Scratch) -> anyhow::Result<Root> {
    if path.join(cargo::FILE_NAME).is_file() && !path.join(manifest::FILE_NAME).is_file() {
        return cargo::read(&path.join(cargo::FILE_NAME), scratch).map(Root::of);
    }
    let path = path.to_owned();
    let root = Root::new(move || walk(path.clone()));
    let shown = shown.display();
    ensure!(
        root.list().next().is_some(),
        "{shown} holds no {} and no {EXTENSIONS} file",
        manifest::FILE_NAME
    );
    Ok(root)
}

fn contents(path: &Path, scratch: Scratch) -> anyhow::Result<Root> {
    let (name, home) = (Path::new(path.file_name().unwrap_or_default()), folder_of(path));
    let extension = text(Path::new(path.extension().unwrap_or_default())).to_ascii_lowercase();
    let reading = || format!("cannot read {}", path.display());
    let sources = match &*extension {
        _ if path.is_dir() => return folder(path, path, scratch),
        _ if Kind::of(path).is_some() => vec![file(Unit::new(path, home), name)],
        _ if name == cargo::FILE_NAME => cargo::read(path, scratch)?,
        _ if name == mlgo::FILE_NAME => mlgo::read(path, Path::new(""), home).with_context(reading)?,
        "json" => commands::read(path).with_context(reading)?,
        "toml" => vec![manifest(path, Path::new(""), home)],
        _ if table::is_table(path) => {
            let rows = table::open(path).with_context(reading)?;
            let rows = rows.with_context(|| format!("{} has no column called `content`", path.display()))?;
            return Ok(Root::new(move || [rows.clone()].into_iter()));
        }
        _ if archive::EXTENSIONS.contains(&&*extension) => {
            let archive = Rc::new(Unpacked::new(path, scratch).with_context(reading)?);
            return Ok(folder(&archive.top()?, path, scratch)?.map(move |source| archive.claim(source)));
        }
        _ => bail!(
            "{} is not a program: its name does not end in .toml, .json, .parquet, an archive's extension, {EXTENSIONS}",
            path.display()
        ),
    };
    Ok(Root::of(sources))
}

/// The programs in a file or a folder. One that states no source gets its path from there.
pub fn find(path: &Path, scratch: Scratch) -> anyhow::Result<Root> {
    let top = default_name(path).unwrap_or_default();
    let is_single = !path.is_dir() && Kind::of(path).is_some();
    Ok(contents(path, scratch)?.map(move |mut source| {
        let inside = &source.longer_names[0];
        let is_whole = is_single || *inside == top;
        source
            .about
            .source
            .get_or_insert_with(|| if is_whole { inside.clone() } else { format!("{top}/{inside}") });
        source
    }))
}
