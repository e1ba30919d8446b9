//! A library for `LD_PRELOAD` that saves the kernels which an OpenCL application builds, and can swap in what a
//! pipeline makes of them. It holds no LLVM: `phasemill eval` does that work, in a process of its own.
//!
//! The application's own program is always built, and answers all its questions. The new source becomes a second
//! program, a twin, and only the kernels come from that. So whatever fails, the original is there to be used.
//! `driver` has the entry points and all calls of OpenCL.

mod driver;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, ensure};

const CAPTURE: &str = "PHASEMILL_CAPTURE";
const PASSES: &str = "PHASEMILL_PASSES";
const BINARY: &str = "PHASEMILL_BINARY";
const FILE: &str = "kernels.cl";

fn log(name: &str, message: &str) {
    // The application may have closed its standard error.
    _ = writeln!(std::io::stderr(), "phasemill: {name}: {message}");
}

fn setting(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn is_wanted() -> bool {
    setting(CAPTURE).is_some() || env::var_os(PASSES).is_some()
}

/// What an application asks to have built.
struct Build {
    /// Made from the rest, so that building it again saves nothing new.
    name: String,
    source: Vec<u8>,
    /// Each `-D` and `-I` is one word, and folders are absolute.
    options: Vec<String>,
}

impl Build {
    fn new(source: Vec<u8>, options: &str) -> anyhow::Result<Self> {
        let (mut words, mut options) =
            (shlex::split(options).context("a quote in its options is not closed")?.into_iter(), Vec::new());
        while let Some(mut word) = words.next() {
            if matches!(&*word, "-D" | "-I" | "-U") {
                word.extend(words.next());
            }
            options.push(match word.strip_prefix("-I") {
                Some(folder) => format!("-I{}", std::path::absolute(folder)?.display()),
                None => word,
            });
        }
        let digest = xxhash_rust::xxh3::xxh3_64(&[&source, options.join("\0").as_bytes()].join(&0));
        Ok(Self { name: format!("kernels-{digest:016x}"), source, options })
    }

    /// Adds a program to the corpus in `folder`. It appears whole, even if several processes save it at once.
    fn save(&self, folder: &Path) -> anyhow::Result<()> {
        let home = folder.join(&self.name);
        fs::create_dir_all(folder)?;
        let stage = tempfile::Builder::new().prefix(".saving-").tempdir_in(folder)?;
        let (own, flags) = (stage.path().join("program"), toml::Value::from(self.options.clone()));
        fs::create_dir(&own)?;
        fs::write(own.join(FILE), &self.source)?;
        fs::write(own.join("program.toml"), format!("sources = \"{FILE}\"\nflags = {flags}\n"))?;
        Ok(fs::rename(own, &home).or_else(|error| if home.exists() { Ok(()) } else { Err(error) })?)
    }

    /// The source after `passes`.
    fn transformed(&self, passes: &str) -> anyhow::Result<Vec<u8>> {
        let (scratch, binary) = (tempfile::tempdir()?, setting(BINARY).unwrap_or("phasemill".into()));
        let file = scratch.path().join(FILE);
        fs::write(&file, &self.source)?;
        // Drivers look for headers in the working folder.
        let flags = shlex::try_join(self.options.iter().map(String::as_str).chain(["-I."]))?;
        let mut command = Command::new(&binary);
        command.arg("eval").arg(file).args([
            "--emit=opencl",
            &format!("--passes={passes}"),
            &format!("--cflags={flags}"),
        ]);
        let output = command.env_remove("LD_PRELOAD").stdin(Stdio::null()).output();
        let output =
            output.with_context(|| format!("cannot run {}; {BINARY} says where it is", binary.display()))?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("phasemill: ")
        );
        Ok(output.stdout)
    }

    /// The options for the new source, which has been through the preprocessor and may draw warnings.
    fn remaining_options(&self) -> String {
        let is_spent =
            |option: &&str| ["-D", "-I", "-U", "-Werror"].iter().any(|start| option.starts_with(start));
        Vec::from_iter(
            self.options.iter().map(String::as_str).filter(|option| !is_spent(option)).chain(["-w"]),
        )
        .join(" ")
    }

    /// Does what the environment asks. `compile` builds a twin from its source and options.
    fn handle<T>(&self, compile: impl FnOnce(&[u8], &str) -> anyhow::Result<T>) -> Option<T> {
        if let Some(folder) = setting(CAPTURE)
            && let Err(error) = self.save(&folder)
        {
            log(&self.name, &format!("cannot save it in {}: {error:#}", folder.display()));
        }
        let passes = env::var_os(PASSES)?.to_string_lossy().into_owned();
        let twin = self.transformed(&passes).and_then(|source| compile(&source, &self.remaining_options()));
        match &twin {
            Ok(_) => log(&self.name, &format!("using the source after `{passes}`")),
            Err(error) => log(&self.name, &format!("using the original: {error:#}")),
        }
        twin.ok()
    }
}
