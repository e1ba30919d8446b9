//! `program.toml`: a program of several files, or one that needs inputs. docs/programs.md gives the format.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use phasemill_schema::program::{Expected, Inputs};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use walkdir::WalkDir;

use crate::files::{read, read_text};
use crate::reach::Reach;

pub const FILE_NAME: &str = "program.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    /// What its paths are relative to.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
    pub name: Option<String>,
    pub license: Option<String>,
    #[serde(deserialize_with = "paths")]
    pub sources: Vec<PathBuf>,
    #[serde(deserialize_with = "words")]
    pub flags: Vec<String>,
    #[serde(deserialize_with = "words")]
    pub libraries: Vec<String>,
    #[serde(deserialize_with = "words", alias = "args")]
    pub arguments: Vec<String>,
    #[serde(deserialize_with = "path")]
    pub stdin: Option<PathBuf>,
    #[serde(deserialize_with = "paths")]
    pub data_files: Vec<PathBuf>,
    #[serde(deserialize_with = "path")]
    pub expected_output: Option<PathBuf>,
    pub exit_code: u8,
    #[serde(alias = "inputs")]
    pub input: Vec<Input>,
}

/// Another way to run the program.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Input {
    #[serde(deserialize_with = "words", alias = "args")]
    arguments: Vec<String>,
    #[serde(deserialize_with = "path")]
    stdin: Option<PathBuf>,
    /// These come on top of the manifest's own.
    #[serde(deserialize_with = "paths")]
    data_files: Vec<PathBuf>,
    #[serde(deserialize_with = "path")]
    expected_output: Option<PathBuf>,
    exit_code: u8,
    held_out: bool,
}

/// An [`Input`] that has been read.
pub struct Other {
    pub inputs: Inputs,
    pub expected: Expected,
    pub held_out: bool,
}

/// A list of strings and whole numbers, or one string that is split as a shell would.
fn words<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let word = |value| match value {
        toml::Value::String(word) if !word.contains('\0') => Ok(word),
        toml::Value::Integer(number) => Ok(number.to_string()),
        other => Err(D::Error::custom(format!("expected text in quotes, not this {}", other.type_str()))),
    };
    match toml::Value::deserialize(input)? {
        toml::Value::Array(values) => values.into_iter().map(word).collect(),
        value => shlex::split(&word(value)?).ok_or_else(|| D::Error::custom("a quote is not closed")),
    }
}

fn portable(path: &str) -> PathBuf {
    path.trim().replace('\\', "/").into()
}

fn path<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PathBuf>, D::Error> {
    Ok(Some(portable(&String::deserialize(input)?)))
}

fn paths<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<PathBuf>, D::Error> {
    let paths = match toml::Value::deserialize(input)? {
        toml::Value::String(path) => vec![path],
        list => {
            list.try_into().map_err(|_| D::Error::custom("expected a path in quotes, or a list of them"))?
        }
    };
    Ok(paths.iter().map(|path| portable(path)).collect())
}

/// The inputs that a command line gives. Its paths are from the working folder.
pub fn given_inputs(
    arguments: Vec<String>,
    stdin: Option<PathBuf>,
    data_files: Vec<PathBuf>,
) -> anyhow::Result<Inputs> {
    let manifest = Manifest { arguments, stdin, data_files, ..Manifest::default() };
    Ok(manifest.inputs(&mut Reach::everything())?.0)
}

/// The files that a pattern such as `src/*.c` stands for, in order. A file's own name is never taken for one.
fn expand(source: PathBuf, folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let pattern = source.to_string_lossy();
    if !pattern.contains(['*', '?', '[']) || folder.join(&source).exists() {
        return Ok(vec![source]);
    }
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
    let whole = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(&source);
    let files =
        glob::glob_with(&whole.to_string_lossy(), options).with_context(|| format!("in `{pattern}`"))?;
    let files: Vec<_> =
        files.flatten().map(|file| file.strip_prefix(folder).unwrap_or(&file).to_owned()).collect();
    ensure!(!files.is_empty(), "no file matches `{pattern}`");
    Ok(files)
}

impl Manifest {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let manifest: Self = toml::from_str(&read_text(path)?)?;
        let is_line = |text: &String| !text.trim().is_empty() && !text.contains(char::is_control);
        ensure!(
            manifest.name.iter().chain(&manifest.license).all(is_line),
            "`name` and `license` take one line of text"
        );
        ensure!(!manifest.sources.is_empty(), "it names no `sources`");
        let folder = std::path::absolute(crate::folder_of(path))?;
        let sources = manifest.sources.into_iter().map(|source| expand(source, &folder));
        Ok(Self {
            sources: sources.collect::<anyhow::Result<Vec<_>>>()?.concat(),
            folder: Some(folder),
            ..manifest
        })
    }

    pub fn others(&self, reach: &mut Reach) -> anyhow::Result<Vec<Other>> {
        let read = |(number, input): (u32, &Input)| {
            let alone = Self {
                folder: self.folder.clone(),
                arguments: input.arguments.clone(),
                stdin: input.stdin.clone(),
                data_files: [&self.data_files[..], &input.data_files].concat(),
                expected_output: input.expected_output.clone(),
                exit_code: input.exit_code,
                ..Self::default()
            };
            let (inputs, expected) = alone.inputs(reach).with_context(|| format!("[[input]] {number}"))?;
            Ok(Other { inputs, expected, held_out: input.held_out })
        };
        (1..).zip(&self.input).map(read).collect()
    }

    pub fn inputs(&self, reach: &mut Reach) -> anyhow::Result<(Inputs, Expected)> {
        let folder = self.folder.as_deref().unwrap_or(Path::new(""));
        let mut inputs = Inputs { args: self.arguments.clone(), ..Inputs::default() };
        if let Some(path) = &self.stdin {
            inputs.stdin =
                reach.check(&folder.join(path)).and_then(read).context("`stdin` names a file")?.into();
        }
        for path in &self.data_files {
            let inside =
                path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            let home = if self.folder.is_some() { "manifest's" } else { "working" };
            ensure!(inside, "the data file {} is not inside the {home} folder", path.display());
            for entry in WalkDir::new(folder.join(path)).follow_links(true) {
                let entry = entry.context("reading `data_files`")?;
                if !entry.file_type().is_dir() {
                    reach.check(entry.path()).context("reading `data_files`")?;
                    let name: PathBuf = entry
                        .path()
                        .strip_prefix(folder)?
                        .components()
                        .filter(|part| *part != Component::CurDir)
                        .collect();
                    inputs.files.insert(
                        name.to_str().context("a data file's name is not UTF-8")?.to_owned(),
                        read(entry.path())?.into(),
                    );
                }
            }
        }
        let stdout =
            self.expected_output.as_ref().map(|path| reach.check(&folder.join(path)).and_then(read_text));
        let stdout = stdout
            .transpose()
            .context("`expected_output` names a file")?
            .map(|text| text.into_bytes().into());
        Ok((inputs, Expected { stdout, exit_code: self.exit_code }))
    }
}
