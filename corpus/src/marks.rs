//! What ties a program to its siblings, so that a dataset keeps them on one side.

use std::path::Path;

use phasemill_schema::id::digest;
use phasemill_schema::origin::{Mark, MarkKind};

use crate::{Body, Source, Unit, files, folder_of};

fn mark(kind: MarkKind, bytes: &[u8]) -> Mark {
    Mark { kind, digest: digest([<&str>::from(kind).as_bytes(), bytes]) }
}

impl Source {
    fn path_mark(&self, kind: MarkKind, path: &Path) -> anyhow::Result<Mark> {
        let path = path.canonicalize()?;
        let lasting = self.archive.as_ref().map(|archive| archive.lasting_path(&path));
        Ok(mark(kind, lasting.unwrap_or(path).as_os_str().as_encoded_bytes()))
    }

    pub fn marks(&self) -> anyhow::Result<Vec<Mark>> {
        let package = || self.about.source.iter().map(|package| mark(MarkKind::Folder, package.as_bytes()));
        let entry = match &self.body {
            Body::Builtin(text) => return Ok(vec![mark(MarkKind::Source, text)]),
            Body::Module(module) => return Ok(package().chain([mark(MarkKind::Source, module)]).collect()),
            Body::Cargo(target) => return Ok(vec![mark(MarkKind::Source, &files::read(target.manifest())?)]),
            Body::Csmith(..) => return Ok(vec![mark(MarkKind::Source, self.place.as_bytes())]),
            Body::Broken(_) => return Ok(Vec::new()),
            Body::Units(units) => &units[0].path,
            Body::Manifest(Unit { path, .. }) => folder_of(path),
        };
        let mut marks = Vec::new();
        for file in self.files()? {
            marks.extend([
                mark(MarkKind::Source, &files::read(&file)?),
                self.path_mark(MarkKind::File, &file)?,
            ]);
        }
        // The folder that was given is a collection, but one below it is taken for a project.
        if let Some(folder) = entry.parent().filter(|_| self.longer_names[0].contains('/')) {
            marks.push(self.path_mark(MarkKind::Folder, folder)?);
        }
        Ok(marks)
    }

    /// A digest that changes with its name, its manifest, its own flags and the sources behind its `marks`.
    pub fn stamp(&self, marks: &[Mark]) -> u128 {
        let settings = match &self.body {
            Body::Manifest(Unit { path, .. }) => digest(files::read(path)),
            Body::Units(units) => {
                digest(units.iter().flat_map(|unit| &unit.command).flat_map(|(_, flags)| flags))
            }
            _ => 0,
        };
        let parts = [digest([&self.name]), settings].into_iter().chain(marks.iter().map(|mark| mark.digest));
        digest(parts.map(u128::to_le_bytes))
    }
}
