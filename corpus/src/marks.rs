//! What ties a program to its siblings, so that a dataset keeps them on one side.

use std::path::Path;

use phasemill_schema::id::digest;
use phasemill_schema::origin::{Mark, MarkKind};

use crate::manifest::Manifest;
use crate::{Origin, Place, Source, files, folder_of};

fn mark(kind: MarkKind, bytes: &[u8]) -> Mark {
    Mark { kind, digest: digest([<&str>::from(kind).as_bytes(), bytes]) }
}

fn path_mark(kind: MarkKind, path: &Path) -> anyhow::Result<Mark> {
    Ok(mark(kind, path.canonicalize()?.as_os_str().as_encoded_bytes()))
}

impl Source {
    pub fn marks(&self) -> anyhow::Result<Vec<Mark>> {
        let (entry, sources) = match &self.origin {
            Origin::Builtin(text) => return Ok(vec![mark(MarkKind::Source, text)]),
            Origin::File(Place { path, .. }) => (&**path, vec![path.clone()]),
            Origin::Manifest(Place { path, .. }) => {
                let folder = folder_of(path);
                (folder, Manifest::read(path)?.sources.iter().map(|source| folder.join(source)).collect())
            }
        };
        let mut marks = Vec::new();
        for source in sources {
            marks.extend([
                mark(MarkKind::Source, &files::read(&source)?),
                path_mark(MarkKind::File, &source)?,
            ]);
        }
        // The folder that was given is a collection, but one below it is taken for a project.
        if let Some(folder) = entry.parent().filter(|_| self.longer_names[0].contains('/')) {
            marks.push(path_mark(MarkKind::Folder, folder)?);
        }
        Ok(marks)
    }
}
