//! `--check`: builds and tests the user's project with the winners, and drops those that break it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, ensure};
use tempfile::TempDir;

use super::project::Candidate;
use super::report::{Verdict, Verdicts};
use crate::output::printable;
use crate::recipe::{self, Entry, Recipe};
use crate::stock::quote;
use crate::wrapper::TRACE_VARIABLE;

const LINES_SHOWN: usize = 20;

struct Check<'a> {
    command: &'a str,
    /// The entries of the files that were not tuned.
    rest: &'a Recipe,
    candidates: &'a [Candidate],
    folder: TempDir,
}

impl Check<'_> {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A compiler with no space in its name, which more builds cope with.
    fn compiler(&self, driver: &str) -> anyhow::Result<String> {
        let (path, binary) = (self.path(driver), std::env::current_exe()?);
        fs::write(&path, format!("#!/bin/sh\nexec {} {driver} \"$@\"\n", quote(&binary.to_string_lossy())))?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
        Ok(path.to_string_lossy().into_owned())
    }

    /// Runs the command with the winners `chosen`, and the baseline for the rest. If it passes, this returns the
    /// files of the recipe that it compiled.
    async fn run(&self, chosen: &[usize]) -> anyhow::Result<Option<HashSet<PathBuf>>> {
        let mut recipe = self.rest.clone();
        for (place, Candidate { files, entry, .. }) in self.candidates.iter().enumerate() {
            let entry = Entry { passes: entry.passes.clone().filter(|_| chosen.contains(&place)), ..*entry };
            recipe.files.extend(files.iter().map(|file| (file.clone(), entry.clone())));
        }
        recipe.write(&self.path("recipe.toml"))?;
        let (cc, cxx, log) = (self.compiler("cc")?, self.compiler("c++")?, File::create(self.path("log"))?);
        File::create(self.path("trace"))?;
        eprintln!("{}", printable(&format!("Running `{}` with {} winners", self.command, chosen.len())));
        let status = tokio::process::Command::new("sh")
            .args(["-c", self.command])
            .envs([("CC", &cc), ("CXX", &cxx)])
            // So make builds everything again, and with these compilers, whatever the makefile says.
            .env("MAKEFLAGS", format!("B -- CC={cc} CXX={cxx}"))
            .env(recipe::VARIABLE, self.path("recipe.toml"))
            .env(TRACE_VARIABLE, self.path("trace"))
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .kill_on_drop(true)
            .status()
            .await
            .context("cannot run sh")?;
        let trace = fs::read(self.path("trace"))?;
        let files = trace.split(|byte| *byte == 0).map(|file| OsStr::from_bytes(file).into());
        Ok(status.success().then(|| files.collect()))
    }

    fn last_lines(&self) -> String {
        let log = fs::read(self.path("log")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n")
    }

    /// Whether the command has compiled any of the tuned files. If not, it has shown nothing.
    fn require_compiled(&self, compiled: &HashSet<PathBuf>) -> anyhow::Result<()> {
        ensure!(
            self.candidates.iter().flat_map(|candidate| &candidate.files).any(|file| compiled.contains(file)),
            "`{}` compiled none of the tuned files with the recipe, so it checks nothing; it has to build them \
             afresh, with $CC or $CXX",
            self.command
        );
        Ok(())
    }

    /// The most of `all` that pass together, found by halving, and what the command compiled with them.
    async fn sift(&self, all: &[usize]) -> anyhow::Result<(Vec<usize>, HashSet<PathBuf>)> {
        if let Some(compiled) = self.run(all).await? {
            return self.require_compiled(&compiled).map(|()| (all.to_vec(), compiled));
        }
        let fails = |with| format!("`{}` fails {with}:\n{}", self.command, self.last_lines());
        let plain = if all.is_empty() { None } else { self.run(&[]).await? };
        self.require_compiled(&plain.with_context(|| fails("with the baseline alone"))?)?;
        let (mut kept, mut failed) = (Vec::new(), vec![all]);
        while let Some(group) = failed.pop() {
            for half in group.chunks(group.len().div_ceil(2).max(1)).filter(|_| group.len() > 1) {
                match self.run(&[&kept[..], half].concat()).await? {
                    Some(_) => kept.extend(half),
                    None => failed.push(half),
                }
            }
        }
        // This also leaves the project built with what the recipe will say.
        let compiled = self.run(&kept).await?.with_context(|| fails("with winners that it has passed"))?;
        self.require_compiled(&compiled).map(|()| (kept, compiled))
    }
}

/// Takes the passes from each of `candidates` that `command` fails with, or does not compile.
pub async fn gate(command: &str, rest: &Recipe, candidates: &mut [Candidate]) -> anyhow::Result<Verdicts> {
    let winners: Vec<_> =
        (0..candidates.len()).filter(|place| candidates[*place].entry.passes.is_some()).collect();
    let check = Check { command, rest, candidates, folder: TempDir::with_prefix("phasemill-check-")? };
    let (kept, compiled) = check.sift(&winners).await?;
    let mut verdicts = Verdicts::new();
    for (place, Candidate { program, files, entry }) in candidates.iter_mut().enumerate() {
        let problem = match files.iter().all(|file| compiled.contains(file)) {
            _ if entry.passes.is_some() && !kept.contains(&place) => "fails with the winner of",
            true => {
                verdicts.insert(program.clone(), Verdict::Passed);
                continue;
            }
            false if entry.passes.is_some() => "does not compile all of",
            false => continue,
        };
        eprintln!("{}", printable(&format!("The check {problem} {program}, which keeps {}", entry.level)));
        entry.passes = None;
        verdicts.insert(program.clone(), Verdict::Rejected);
    }
    Ok(verdicts)
}
