//! The file that says how to compile each tuned source. `tune` writes it, and the compiler wrapper reads it.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

pub const FILE_NAME: &str = "phasemill.toml";
pub const VARIABLE: &str = "PHASEMILL_RECIPE";

const HEADING: &str = "# Written by `phasemill tune`. `make CC='phasemill cc'` applies it.\n\n";

/// A level of clang that a tuning starts from.
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString, Serialize, Deserialize)]
#[strum(ascii_case_insensitive)]
pub enum Level {
    #[strum(to_string = "-Oz", serialize = "Oz")]
    #[serde(rename = "-Oz", alias = "Oz")]
    Oz,
    #[strum(to_string = "-O3", serialize = "O3")]
    #[serde(rename = "-O3", alias = "O3")]
    O3,
}

impl Level {
    /// The attributes are for IR that was not compiled at this level.
    pub fn baseline(self) -> &'static str {
        if self == Self::Oz { "minsize,default<Oz>" } else { "default<O3>" }
    }

    pub fn of_code_generator(self) -> u8 {
        if self == Self::Oz { 2 } else { 3 }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub level: Level,
    /// Each outermost item is one step. Without any, clang runs the level's own.
    pub passes: Option<String>,
}

/// In memory its paths are absolute. In the file they start from its folder, if they lie in that.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    #[serde(default)]
    pub files: BTreeMap<PathBuf, Entry>,
}

/// The absolute path of a recipe that need not exist yet.
pub fn place(path: &Path) -> anyhow::Result<PathBuf> {
    let cannot = || format!("cannot have a recipe at {}", path.display());
    ensure!(!path.is_dir(), "{}: it is a folder", cannot());
    let path = path.canonicalize().or_else(|_| std::path::absolute(path)).with_context(cannot)?;
    let (folder, name) = path.parent().zip(path.file_name()).with_context(cannot)?;
    Ok(folder.canonicalize().with_context(cannot)?.join(name))
}

/// The nearest recipe in a folder that holds `source`, which is absolute.
pub fn above(source: &Path) -> Option<PathBuf> {
    source.ancestors().skip(1).map(|folder| folder.join(FILE_NAME)).find(|path| path.is_file())
}

fn folder(place: &Path) -> &Path {
    place.parent().unwrap_or(place)
}

impl Recipe {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let Self { files } = toml::from_str(&phasemill_corpus::read_text(path)?)
            .with_context(|| format!("cannot use the recipe {}", path.display()))?;
        let place = place(path)?;
        let files = files.into_iter().map(|(file, entry)| {
            let file = folder(&place).join(file);
            (file.canonicalize().unwrap_or(file), entry)
        });
        Ok(Self { files: files.collect() })
    }

    /// A build never sees half of it.
    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        let place = place(path)?;
        let inside = |file: &Path| file.strip_prefix(folder(&place)).unwrap_or(file).to_owned();
        let files = self.files.iter().map(|(file, entry)| (inside(file), entry.clone())).collect();
        let write = || {
            let mut file = tempfile::Builder::new()
                .permissions(std::fs::Permissions::from_mode(0o666))
                .tempfile_in(folder(&place))?;
            write!(file, "{HEADING}{}", toml::to_string(&Self { files })?)?;
            anyhow::Ok(file.persist(&place)?)
        };
        write().map(drop).with_context(|| format!("cannot write {}", path.display()))
    }
}
