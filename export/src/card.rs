//! The dataset card: a README whose front matter tells Hugging Face where the tables are.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use phasemill_schema::config::RunConfig;
use phasemill_schema::features::KINDS;
use phasemill_services::store::RunProgram;
use serde_json::json;

use crate::cell::{Kind, Type};
use crate::manifest::{self, Format, Manifest};
use crate::minari::dataset_id;
use crate::shards::Schemas;
use crate::split::{Grouping, Split};
use crate::write::Tally;

pub const FILE_NAME: &str = "README.md";

/// The Hub refuses a licence that it has no id for, and these are among those that it has.
const HUB_LICENSES: [&str; 9] =
    ["apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "isc", "zlib", "cc0-1.0", "cc-by-4.0", "unlicense"];

pub struct Card<'a> {
    pub manifest: &'a Manifest,
    pub config: &'a RunConfig,
    pub schemas: &'a Schemas,
    pub programs: &'a [RunProgram],
    pub tallies: &'a [Tally; 3],
}

/// `text` as Markdown that shows just that text.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '&' | '|' | '~' | '$' | '#' | ':' => {
            format!("\\{c}")
        }
        c if c.is_control() => " ".to_owned(),
        c => c.to_string(),
    };
    text.chars().map(escape).collect()
}

fn feature(name: &str, Type { kind, is_list }: Type, format: Format) -> serde_json::Value {
    let is_flag = ["terminated", "truncated"].contains(&name);
    let dtype = match kind {
        // Hugging Face reads CSV with pandas, whose integers and booleans have no null.
        Kind::Long | Kind::Bool if format == Format::Csv && !is_list && !is_flag => "float64",
        Kind::Bool => "bool",
        Kind::Int => "int32",
        Kind::Long => "int64",
        Kind::Double => "float64",
        Kind::Id | Kind::Text => "string",
        Kind::Bytes => "binary",
    };
    match (is_list, format) {
        (true, Format::Csv) => json!({"name": name, "dtype": "string"}),
        (true, _) => json!({"name": name, "sequence": dtype}),
        (false, _) => json!({"name": name, "dtype": dtype}),
    }
}

impl Card<'_> {
    fn licenses(&self) -> BTreeMap<Option<&str>, usize> {
        let mut licenses = BTreeMap::new();
        self.programs
            .iter()
            .for_each(|program| *licenses.entry(program.license.as_deref()).or_default() += 1);
        licenses
    }

    /// Values are written as JSON, which is YAML too.
    fn front_matter(&self, f: &mut Formatter) -> fmt::Result {
        let format = self.manifest.options.format;
        let license = match Vec::from_iter(self.licenses().into_keys())[..] {
            [None] => "unknown",
            [Some(only)] => {
                HUB_LICENSES.into_iter().find(|id| id.eq_ignore_ascii_case(only)).unwrap_or("other")
            }
            _ => "other",
        };
        writeln!(
            f,
            "---\npretty_name: {}\nlicense: {license}",
            json!(escaped(&self.manifest.run).replace('\\', ""))
        )?;
        writeln!(
            f,
            "task_categories: [reinforcement-learning]\ntags: [phasemill, llvm, compiler-optimization]"
        )?;
        for (place, (table, columns)) in self.schemas.iter().enumerate() {
            let heading = if place == 0 { "configs:\n" } else { "" };
            writeln!(f, "{heading}- config_name: {table}\n  default: {}\n  data_files:", place == 0)?;
            for split in
                Split::ALL.into_iter().filter(|split| self.manifest.shards(*table, *split).next().is_some())
            {
                writeln!(f, "  - {{split: {split}, path: \"{table}/{split}-*.{format}\"}}")?;
            }
            if format == Format::Csv {
                writeln!(f, "  keep_default_na: false\n  na_values: [\"\"]")?;
            }
            // Text has no types, and a column whose first rows are all null would be given the wrong one.
            if format != Format::Parquet {
                writeln!(f, "  features:")?;
                columns
                    .iter()
                    .try_for_each(|(name, type_)| writeln!(f, "  - {}", feature(name, *type_, format)))?;
            }
        }
        writeln!(f, "---\n")
    }

    fn contents(&self, f: &mut Formatter) -> fmt::Result {
        let options = &self.manifest.options;
        writeln!(f, "| split | programs | episodes | steps | failed steps |\n|---|--:|--:|--:|--:|")?;
        for (split, Tally { programs, episodes, steps, failures }) in Split::ALL.iter().zip(self.tallies) {
            writeln!(f, "| {split} | {programs} | {episodes} | {steps} | {failures} |")?;
        }
        let folders = if options.split_by == Grouping::Folder { ", a folder" } else { "" };
        writeln!(
            f,
            "\nPrograms that share a source file{folders} or a start state are in the same split.\n"
        )?;

        if options.format == Format::Minari {
            writeln!(f, include_str!("../card/minari.md"), train = dataset_id(Split::Train))?;
        } else {
            writeln!(f, include_str!("../card/tables.md"))?;
            for (table, columns) in self.schemas {
                let names: Vec<_> = columns.iter().map(|(name, _)| format!("`{name}`")).collect();
                writeln!(f, "- **{table}**: {}", names.join(", "))?;
            }
            writeln!(f)?;
        }
        if let Some(reward) = options.failure_reward {
            writeln!(f, "In this export, a failed step was given the reward {reward}.\n")?;
        }
        if options.programs {
            writeln!(
                f,
                "It carries its programs: `phasemill import` stores it, and `phasemill verify` checks it.\n"
            )?;
        }
        Ok(())
    }

    fn features(&self, f: &mut Formatter) -> fmt::Result {
        let parts: Vec<_> =
            self.manifest.options.observation.iter().map(|part| format!("`{part}`")).collect();
        writeln!(f, "## Features\n\nA step's observation is {}.", parts.join(", then "))?;
        writeln!(f, "`features` in {} names every element of every vector.\n", manifest::FILE_NAME)?;
        for (vector, names) in self.manifest.features.iter().filter(|(vector, _)| *vector != "observation") {
            if vector == "profile" {
                writeln!(
                    f,
                    "- **profile**: 64 x 64 executed pairs of kinds, such as `{}`, at 64 x producer + consumer; then 64 \
                     totals by kind; then `{}`. The kinds are `{}`.",
                    names[1],
                    names[KINDS.len() * (KINDS.len() + 1)..].join("`, `"),
                    KINDS.join("`, `")
                )?;
            } else {
                writeln!(f, "- **{vector}**: `{}`", names.join("`, `"))?;
            }
        }
        writeln!(f, "\n## Actions\n\n| index | name | pipeline |\n|--:|---|---|")?;
        for (index, action) in self.config.space.actions.iter().enumerate() {
            writeln!(f, "| {index} | {} | {} |", escaped(&action.name), escaped(&action.pipeline))?;
        }
        Ok(())
    }
}

impl Display for Card<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Manifest { run, status, llvm_version, toolchain, .. } = self.manifest;
        self.front_matter(f)?;
        writeln!(f, "# {}\n", escaped(run))?;
        writeln!(
            f,
            "Episodes of LLVM passes, evaluated by Phasemill with LLVM {llvm_version} (`{toolchain}`)."
        )?;
        writeln!(f, "The policy is `{}`, and the cost is `{}`.", self.config.policy, self.config.reward)?;
        writeln!(f, "A step's reward is the fall in cost, as a share of the program's cost at the start.\n")?;
        if status != "finished" {
            writeln!(
                f,
                "**The run had not finished** (it was {status}): these are the episodes that it had then.\n"
            )?;
        }
        self.contents(f)?;
        self.features(f)?;

        writeln!(f, "\n## Licences\n\nAs the programs state them.\n\n| licence | programs |\n|---|--:|")?;
        for (license, count) in self.licenses() {
            writeln!(f, "| {} | {count} |", license.map_or("*not stated*".to_owned(), escaped))?;
        }
        let mut config = self.manifest.config.clone();
        config["space"].as_object_mut().map(|space| space.shift_remove("actions"));
        writeln!(f, "\n## Config\n\n```json\n{config:#}\n```")
    }
}
