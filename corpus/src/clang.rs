//! Compiles C and C++ to unoptimised bitcode.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Output;
use std::sync::Mutex;

use anyhow::{anyhow, bail};
use phasemill_schema::architecture::Architecture;

use crate::confined::{self, BUDGET, CLANG};
use crate::reach::{Grant, Reach, TRUST_VARIABLE, is_trusted};

/// At -O0 clang marks every function `optnone`, so it is asked for -O1 and told to run no passes. Users'
/// flags follow these, and may choose another level. At -O1 it would also forbid every loop to be unrolled.
const FLAGS: [&str; 18] = [
    "-O1",
    "-funroll-loops",
    "-Xclang",
    "-disable-llvm-passes",
    "-emit-llvm",
    // They are no part of a state, and become the names in its source.
    "-fno-discard-value-names",
    "-c",
    "-w",
    "-fno-crash-diagnostics",
    // Older compilers took these, and much real C still relies on that.
    "-Wno-error=implicit-function-declaration",
    "-Wno-error=implicit-int",
    "-Wno-error=int-conversion",
    "-Wno-error=incompatible-pointer-types",
    "-Wno-error=incompatible-function-pointer-types",
    "-Wno-error=return-mismatch",
    "-Wno-error=register",
    "-Wno-error=dynamic-exception-spec",
    "-Wno-error=c++11-narrowing",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Cxx,
    OpenCl,
}

impl Language {
    pub fn name(self) -> &'static str {
        match self {
            Self::C => "c",
            Self::Cxx => "c++",
            Self::OpenCl => "opencl",
        }
    }
}

/// The folders of headers that earlier programs asked for, so that each costs only one failed compilation.
static ASKED_FOR: Mutex<BTreeSet<Grant>> = Mutex::new(BTreeSet::new());

/// Fails if a manifest's flags would have clang run somebody's code. That code would be confined as clang is,
/// so a flag that gets past this gains nothing but a worse message.
pub fn refuse_plugins(flags: &[String]) -> anyhow::Result<()> {
    let loads = |word: &str| matches!(word.trim_start_matches('-'), "load" | "fplugin" | "fpass-plugin");
    match flags
        .iter()
        .find(|flag| !flag.starts_with("-D") && flag.starts_with('-') && flag.split([',', '=']).any(loads))
    {
        Some(flag) if !is_trusted() => {
            bail!(
                "a manifest may not load a plugin, as `{flag}` does; to allow that, give the flag in --cflags"
            )
        }
        _ => Ok(()),
    }
}

pub fn target_flags(architecture: Architecture) -> Vec<String> {
    let (target, more) = (
        format!("--target={}", architecture.triple()),
        ["-mmultivalue", "-Xclang", "-target-abi", "-Xclang", "experimental-mv"],
    );
    match architecture {
        Architecture::X86 => Vec::new(),
        Architecture::Wasm32 => [target].into_iter().chain(more.map(str::to_owned)).collect(),
        _ => vec![target],
    }
}

/// The one of `flags` that an error says clang does not have.
pub fn refused_flag<'a>(error: &anyhow::Error, flags: &'a [String]) -> Option<&'a String> {
    let error = error.to_string();
    let quoted = error
        .split_once("unknown argument")
        .or(error.split_once("unsupported option"))?
        .1
        .split('\'')
        .nth(1)?;
    flags.iter().find(|flag| flag.starts_with(quoted))
}

fn arguments(language: Language, flags: &[String]) -> Vec<OsString> {
    let (mut arguments, mut flags) = (Vec::from(FLAGS), flags.iter().map(String::as_str));
    while let Some(flag) = flags.next() {
        match flag {
            "-Xclang" => arguments.extend([flag].into_iter().chain(flags.next())),
            // One list of flags may serve both languages, and clang refuses the other one's standard.
            _ if flag.starts_with("-std=") && flag.contains("++") != (language == Language::Cxx) => {}
            // Flags that were copied from a build ask for dependency files, which clang may not write.
            "-MF" | "-MT" | "-MQ" | "-MJ" => _ = flags.next(),
            _ if ["-MD", "-MMD", "-MP", "-MF", "-MT", "-MQ", "-MJ", "-Wp,-M"]
                .iter()
                .any(|start| flag.starts_with(start)) => {}
            _ => arguments.push(flag),
        }
    }
    match language {
        Language::OpenCl => arguments.extend(["--target=spir64", "-o", "-", "-x", "cl"]),
        _ => arguments.extend(["-o", "-", "-x", language.name()]),
    }
    arguments.into_iter().map(OsString::from).collect()
}

fn first_error(output: &Output) -> String {
    let log = String::from_utf8_lossy(&output.stderr);
    log.lines().find(|line| line.contains("error:")).unwrap_or(log.trim()).to_owned()
}

/// The file that an error says clang could not read, if it is there. `#embed` calls such a file missing.
fn unreadable(error: &str, folder: &Path) -> Option<PathBuf> {
    let path = if let Some(start) = error.strip_suffix("': Permission denied") {
        folder.join(start.rsplit_once("open file '")?.1)
    } else {
        let (place, name) = error.strip_suffix("' file not found")?.split_once(": fatal error: '")?;
        folder.join(place.rsplitn(3, ':').last()?).parent()?.join(name)
    };
    path.exists().then_some(path)
}

fn failure(error: &str) -> anyhow::Error {
    let refused = ["Permission denied", "Function not implemented"].iter().any(|words| error.contains(words));
    let hint = if refused && !is_trusted() {
        format!(" (clang may write no file and start no program, unless {TRUST_VARIABLE}=1)")
    } else {
        String::new()
    };
    anyhow!("{CLANG} cannot compile it: {error:.400}{hint}")
}

/// Compiles a bundled or generated program. That is no stranger's text, and it is under the user's own flags, so it needs no confinement.
pub async fn compile_text(text: &[u8], flags: &[String]) -> anyhow::Result<Vec<u8>> {
    let arguments = [arguments(Language::C, flags), vec!["-".into()]].concat();
    let output = confined::run(&arguments, text, Path::new("."), None, BUDGET).await?;
    if output.status.success() { Ok(output.stdout) } else { Err(failure(&first_error(&output))) }
}

/// `path` is absolute. `flags` are relative to `folder`, if there is one.
pub async fn compile_file(
    path: &Path,
    language: Language,
    flags: &[String],
    folder: Option<&Path>,
    reach: &mut Reach,
) -> anyhow::Result<Vec<u8>> {
    let mut arguments = arguments(language, flags);
    // `__FILE__` would otherwise give one program as many ids as it has homes.
    for home in [folder.map(std::path::absolute).transpose()?.as_deref(), path.parent()].into_iter().flatten()
    {
        arguments.push(OsString::from_iter([
            "-ffile-prefix-map=".as_ref(),
            home.join("").as_os_str(),
            "=".as_ref(),
        ]));
    }
    arguments.push(path.into());
    let folder = folder.unwrap_or(Path::new("."));
    let asked_for = || ASKED_FOR.lock().expect("no holder panics");
    reach.anticipate(asked_for().iter());
    loop {
        let output = confined::run(&arguments, &[], folder, Some(&reach.grants), BUDGET).await?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let error = first_error(&output);
        match unreadable(&error, folder).map(|path| reach.admit(&path)).transpose()?.flatten() {
            Some(grant) => _ = asked_for().insert(grant),
            None => return Err(failure(&error)),
        }
    }
}
