//! Writes a Minari dataset for each split, in Minari's Parquet storage: a folder for each episode.
//!
//! Minari's arrays have no nulls, so what is undefined is NaN, or -1 in an observation. An episode's file has
//! a row for each observation, and Minari ignores the action, reward and flags of the last.

use std::fs;
use std::path::PathBuf;

use phasemill_schema::features::PROFILE_LEN;
use phasemill_schema::observation::Observation;
use phasemill_services::store::RunEpisode;
use serde_json::json;

use crate::cell::{List, Row, row};
use crate::manifest::{Manifest, Options};
use crate::parquet::{Layout, Writer};
use crate::split::Split;
use crate::tables::{Rows, Step, Stop, status};

/// The first version that has the Parquet storage.
const VERSION: &str = "0.5.3";

const NO_OBSERVATION: i64 = -1;

pub fn dataset_id(split: Split) -> String {
    format!("{split}-v0")
}

pub struct Minari {
    folder: PathBuf,
    width: usize,
    layout: Option<Layout>,
    /// The episodes and steps of each split.
    totals: [(u64, u64); 3],
}

impl Minari {
    /// `width` is the length of an observation.
    pub fn new(folder: PathBuf, width: usize) -> Self {
        Self { folder, width, layout: None, totals: Default::default() }
    }

    fn data(&self, split: Split) -> PathBuf {
        self.folder.join(dataset_id(split)).join("data")
    }

    fn observation(&self, stop: Option<Stop>) -> Vec<i64> {
        let Some(seen) = stop.and_then(|stop| stop.seen) else { return vec![NO_OBSERVATION; self.width] };
        let mut values: Vec<_> = seen.dense.iter().copied().map(i64::from).collect();
        values.resize(self.width, 0);
        for (counter, count) in &seen.profile {
            values[self.width - PROFILE_LEN + usize::from(*counter)] = count.cast_signed();
        }
        values
    }

    /// `last` is the step that led here, and `next` the one that is taken from here.
    fn row<'a>(
        &self,
        options: &Options,
        start: Stop<'a>,
        last: Option<&Step<'a>>,
        next: Option<&Step>,
    ) -> Row<'a> {
        let stop = last.map_or(Some(start), |last| last.after);
        let mut row = row! {
            "observations" => List(self.observation(stop)),
            "actions" => i64::from(next.map_or(0, |next| next.action)),
            "rewards" => next.and_then(|next| next.reward).unwrap_or(f64::NAN),
            "terminations" => next.is_some_and(|next| next.after.is_none()),
            "truncations" => next.is_some_and(|next| next.truncated),
            "infos.status" => last.map_or("ok", |last| last.status),
            "infos.probability" => last.and_then(|last| last.probability).unwrap_or(f64::NAN),
            "infos.cost" => stop.and_then(|stop| stop.cost).map_or(f64::NAN, |cost| cost as f64),
        };
        row.extend(stop.map_or(row! { "infos.state" => "" }, |stop| row! { "infos.state" => stop.id }));
        if options.ir {
            row.extend(row! { "infos.ir" => stop.and_then(Stop::ir).unwrap_or_default() });
        }
        if options.source {
            row.extend(row! { "infos.source" => stop.and_then(Stop::source).unwrap_or_default() });
        }
        row
    }

    /// Minari has no form for an episode without steps.
    pub fn write(
        &mut self,
        split: Split,
        rows: Rows,
        episode: &RunEpisode,
        steps: &[Step],
    ) -> anyhow::Result<()> {
        let Some(start) = steps.first().map(|step| step.before) else { return Ok(()) };
        let (id, _) = self.totals[split as usize];
        let folder = self.data(split).join(id.to_string());
        fs::create_dir_all(&folder)?;

        let first = self.row(rows.options, start, None, steps.first());
        let is_wide = rows.options.rebuilds() || rows.options.observation.contains(&Observation::Profile);
        let layout = self.layout.take().map_or_else(|| Layout::of(&first, is_wide), Ok)?;
        let mut writer = Writer::create(&folder.join("part-0.parquet"), self.layout.insert(layout))?;
        writer.write(&first)?;
        for (taken, step) in (1..).zip(steps) {
            writer.write(&self.row(rows.options, start, Some(step), steps.get(taken)))?;
        }
        writer.close()?;

        let metadata = json!({
            "id": id,
            "total_steps": steps.len(),
            "program": rows.program.name,
            "episode": episode.episode.number,
            "status": status(episode),
            "license": rows.program.license,
        });
        fs::write(folder.join("metadata.json"), metadata.to_string())?;
        let totals = &mut self.totals[split as usize];
        *totals = (id + 1, totals.1 + steps.len() as u64);
        Ok(())
    }

    pub fn finish(self, manifest: &Manifest, actions: usize) -> anyhow::Result<()> {
        let (low, high) = (vec![NO_OBSERVATION; self.width], vec![i64::MAX; self.width]);
        let observations =
            json!({"type": "Box", "dtype": "int64", "shape": [self.width], "low": low, "high": high});
        let actions = json!({"type": "Discrete", "dtype": "int64", "start": 0, "n": actions});
        for (split, (episodes, steps)) in
            Split::ALL.into_iter().zip(self.totals).filter(|(_, totals)| totals.0 > 0)
        {
            let metadata = json!({
                "dataset_id": dataset_id(split),
                "minari_version": VERSION,
                "data_format": "parquet",
                "jpeg_encoding": false,
                "total_episodes": episodes,
                "total_steps": steps,
                "observation_space": observations.to_string(),
                "action_space": actions.to_string(),
                "algorithm_name": manifest.config["policy"],
                "description": format!("The {split} split of a Phasemill run, with LLVM {}.", manifest.llvm_version),
            });
            fs::write(self.data(split).join("metadata.json"), metadata.to_string())?;
        }
        Ok(())
    }
}
