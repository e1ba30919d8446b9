//! An MLGO corpus: a list of modules, each a `.bc` file, with the command that compiled it in a `.cmd` beside it.
//!
//! The bitcode already has the command's processor and level as attributes, so the command only says what the
//! module was made from.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde::Deserialize;

use crate::files::{Kind, read_text};
use crate::{Source, Unit, find, folder_of, text};

pub const FILE_NAME: &str = "corpus_description.json";

#[derive(Deserialize)]
struct Description {
    modules: Vec<String>,
    license: Option<String>,
}

/// `inside` is the path of the description's folder from the `named` one.
pub fn read(path: &Path, inside: &Path, named: &Path) -> anyhow::Result<Vec<Source>> {
    ensure!(!path.is_symlink(), "it is a link");
    let Description { modules, license } = serde_json::from_str(&read_text(path)?)?;
    ensure!(!modules.is_empty(), "it lists no module");
    let sources = modules.into_iter().map(|module| {
        let file = |extension| PathBuf::from(format!("{}.{extension}", module.trim_start_matches('/')));
        let path = folder_of(path).join(file("bc"));
        if module.split('/').any(|part| part == "..") {
            return Source::broken(&path, anyhow::anyhow!("it lies outside the corpus"));
        }
        let command = Some(path.with_extension("cmd")).filter(|path| !path.is_symlink());
        let command = command.and_then(|path| read_text(&path).ok()).unwrap_or_default();
        let after = |flag| command.split('\0').skip_while(move |word| *word != flag).nth(1);
        let mut source = find::file(Unit::new(&path, named), &inside.join(file("bc")));
        let main = after("-main-file-name").map(Path::new);
        let implied = main
            .and_then(Kind::of)
            .and_then(|kind| if let Kind::Source(language) = kind { Some(language.name()) } else { None });
        source.about.language =
            after("-x").filter(|language| *language != "ir").or(implied).map(str::to_owned);
        source.about.source = main.map(|main| text(&Path::new(&module).with_file_name(main)));
        source.about.license = license.clone();
        source
    });
    Ok(sources.collect())
}
