//! `phasemill.json`, which says what a dataset holds. It is put in place last, so a folder that has it is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, ensure};
use phasemill_schema::observation::Observation;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::split::{Grouping, Shares, Split};
use crate::tables::Table;

pub const FILE_NAME: &str = "phasemill.json";

/// Raised when a reader of the last version could not read the files.
pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Format {
    Parquet,
    Minari,
    Jsonl,
    Csv,
}

/// All that decides a dataset's rows, beside its run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    pub format: Format,
    /// What a step's observation is made of. An export chooses, if it is empty.
    pub observation: BTreeSet<Observation>,
    pub ir: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub source: bool,
    pub programs: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub best: bool,
    pub failure_reward: Option<f64>,
    pub split: Shares,
    pub split_by: Grouping,
}

impl Options {
    /// Whether each step's states have to be built again.
    pub fn rebuilds(&self) -> bool {
        self.ir || self.source
    }
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub phasemill_dataset: u32,
    pub run: String,
    pub status: String,
    pub created_at: String,
    pub finished_at: Option<String>,
    pub llvm_version: String,
    pub toolchain: String,
    pub options: Options,
    pub files: Vec<Shard>,
    pub config: serde_json::Value,
    /// The names of the elements of each vector.
    pub features: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct Shard {
    pub path: String,
    pub table: Table,
    pub split: Split,
    pub rows: u64,
    pub xxh128: String,
}

pub fn shard_path(table: Table, split: Split, number: usize, format: Format) -> String {
    format!("{table}/{split}-{number:05}.{format}")
}

/// What `xxh128sum` prints.
pub fn checksum(path: &Path) -> io::Result<String> {
    let mut file = BufReader::with_capacity(1 << 18, File::open(path)?);
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    while let bytes @ [_, ..] = file.fill_buf()? {
        hasher.update(bytes);
        let length = bytes.len();
        file.consume(length);
    }
    Ok(format!("{:032x}", hasher.digest128()))
}

impl Manifest {
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            phasemill_dataset: u32,
        }

        let path = folder.join(FILE_NAME);
        ensure!(folder.is_dir(), "there is no such folder");
        ensure!(path.is_file(), "it has no {FILE_NAME}, so it is not a finished export");
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {FILE_NAME}"))?;
        let (text, damaged) = (text.trim_start_matches('\u{feff}'), || format!("{FILE_NAME} is damaged"));
        let Versioned { phasemill_dataset: version } = serde_json::from_str(text).with_context(damaged)?;
        ensure!(
            version == VERSION,
            "it is a dataset of version {version}, and this Phasemill reads {VERSION}"
        );
        serde_json::from_str(text).with_context(damaged)
    }

    pub fn shards(&self, table: Table, split: Split) -> impl Iterator<Item = &Shard> {
        self.files.iter().filter(move |shard| (shard.table, shard.split) == (table, split))
    }
}
