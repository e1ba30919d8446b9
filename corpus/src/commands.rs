//! `compile_commands.json`: the files of a build, each with the flags that decide what its code means.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Deserialize;

use crate::files::{Kind, read_text};
use crate::{Source, Unit, find, folder_of};

pub const FILE_NAME: &str = "compile_commands.json";

/// These take the next word, unless their value is joined to them.
const WITH_VALUE: [&str; 11] = [
    "-D",
    "-U",
    "-I",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-include",
    "-imacros",
    "-isysroot",
    "--sysroot",
    "-target",
];
const KEPT: [&str; 11] =
    ["-std=", "--std=", "-stdlib=", "-f", "-m", "-O", "-pthread", "-ansi", "-nostdinc", "--target=", "@"];
/// These would hold passes back, add instrumentation, or write other files.
#[rustfmt::skip]
const DROPPED: [&str; 15] = [
    "-O0", "-Og", "-flto", "-fsanitize", "-fprofile", "-ftest-coverage", "-fcoverage", "-ftime-", "-fsave-", "-fembed-",
    "-fdeps-", "-fmodule", "-fdiagnostics", "-fcolor", "-fsyntax-only",
];

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    directory: PathBuf,
    file: PathBuf,
    arguments: Option<Vec<String>>,
    command: Option<String>,
}

/// A command also names its compiler, its output and its warnings, none of which is wanted.
fn meaningful(words: Vec<String>) -> Vec<String> {
    let (mut words, mut flags) = (words.into_iter().filter(|word| word != "-Xclang"), Vec::new());
    while let Some(word) = words.next() {
        let starts_with = |starts: &[&str]| starts.iter().any(|start| word.starts_with(start));
        if ["-o", "-MF", "-MT", "-MQ", "-mllvm", "-include-pch"].contains(&&*word) {
            words.next();
        } else if WITH_VALUE.contains(&&*word) {
            flags.extend([word].into_iter().chain(words.next()));
        } else if starts_with(&WITH_VALUE)
            || word.starts_with("-Wp,-D")
            || starts_with(&KEPT) && !starts_with(&DROPPED)
        {
            flags.push(word);
        }
    }
    flags
}

/// `path` without its `..` parts, for a name.
fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        if part != Component::ParentDir || !tidy.pop() {
            tidy.push(part);
        }
        tidy
    })
}

impl Entry {
    fn unit(self, home: &Path) -> anyhow::Result<Unit> {
        let words = self.arguments.or_else(|| shlex::split(&self.command?));
        let words =
            words.context("its entry has no `arguments`, and no `command` that a shell could read")?;
        let folder = std::path::absolute(home.join(self.directory))?;
        let path = folder.join(self.file);
        Ok(Unit { path, named: home.to_owned(), command: Some((folder, meaningful(words))) })
    }
}

/// Each file is named by its path from the folder that holds them all.
pub fn read(path: &Path) -> anyhow::Result<Vec<Source>> {
    let entries: Vec<Entry> =
        serde_json::from_str(&read_text(path)?).context("it is not a compilation database")?;
    ensure!(!entries.is_empty(), "it lists no file");
    let units: Vec<_> =
        entries.into_iter().map(|entry| (entry.file.clone(), entry.unit(folder_of(path)))).collect();
    let paths: Vec<_> = units.iter().flat_map(|(_, unit)| unit).map(|unit| tidy(&unit.path)).collect();
    let mut folders = paths.first().into_iter().flat_map(|first| first.ancestors().skip(1));
    let top =
        folders.find(|folder| paths.iter().all(|path| path.starts_with(folder))).unwrap_or(Path::new(""));
    let sources = units.into_iter().map(|(file, unit)| match unit {
        Ok(unit) if Kind::of(&unit.path).is_none() => {
            Source::broken(&unit.path, anyhow::anyhow!("it is not C or C++"))
        }
        Ok(unit) => {
            let path = tidy(&unit.path);
            find::file(unit, path.strip_prefix(top).unwrap_or(&path))
        }
        Err(error) => Source::broken(&file, error),
    });
    Ok(sources.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_flags_that_shape_the_code_are_kept() {
        let command = "ccache gcc -D A=1 -Iinc -isystem /x -O0 -g -Wall -MD -MF -fake.d -flto -fwrapv -std=c99 \
                       -Xclang -include-pch -Xclang p.pch -Xclang -include -Xclang p.h -o -main.o -c main.c";
        assert_eq!(
            meaningful(shlex::split(command).unwrap()).join(" "),
            "-D A=1 -Iinc -isystem /x -fwrapv -std=c99 -include p.h"
        );
    }
}
