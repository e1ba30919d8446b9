//! Random C programs from csmith, one for each seed.

use std::fs::File;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, ensure};
use tempfile::TempDir;

use crate::collection::Found;
use crate::{Body, Collection, Scratch, Source};

pub struct Csmith {
    program: PathBuf,
    headers: PathBuf,
    options: Vec<String>,
    /// csmith leaves a file in its working folder.
    scratch: (TempDir, File),
}

impl Csmith {
    /// `options` are csmith's own.
    pub fn new(options: Vec<String>, scratch: Scratch) -> anyhow::Result<Self> {
        let program =
            which::which("csmith").context("cannot run csmith (apt install csmith libcsmith-dev)")?;
        let include = program.canonicalize()?.ancestors().nth(2).unwrap_or(Path::new("/usr")).join("include");
        let folders = include.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let headers = folders.chain([include]).find(|folder| folder.join("csmith.h").exists());
        let headers =
            headers.context("csmith.h is not installed beside csmith (apt install libcsmith-dev)")?;
        Ok(Self { program: std::path::absolute(program)?, headers, options, scratch: scratch()? })
    }

    pub fn programs(self, seeds: RangeInclusive<u64>) -> Collection {
        let (csmith, count) = (Rc::new(self), (seeds.end() - seeds.start()).saturating_add(1));
        Collection::generated(Found::many(count, move || {
            let csmith = csmith.clone();
            seeds.clone().map(move |seed| {
                let line = format!("csmith --seed {seed} {}", csmith.options.join(" ")).trim_end().to_owned();
                let mut source =
                    Source::new(format!("csmith{seed}"), line.clone(), Body::Csmith(csmith.clone(), seed));
                source.about.source = Some(line);
                source
            })
        }))
    }

    pub(crate) fn flags(&self) -> [String; 1] {
        [format!("-I{}", self.headers.display())]
    }

    pub(crate) async fn generate(&self, seed: u64) -> anyhow::Result<Vec<u8>> {
        // Two at once in one folder could read each other's half-written file.
        let folder = tempfile::tempdir_in(&self.scratch.0)?;
        let mut command = tokio::process::Command::new(&self.program);
        command.args(["--seed", &seed.to_string()]).args(&self.options).current_dir(&folder);
        let output = command.kill_on_drop(true).output().await?;
        let log =
            String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
        ensure!(output.status.success(), "csmith failed: {:.200}", log.lines().next().unwrap_or_default());
        Ok(output.stdout)
    }
}
