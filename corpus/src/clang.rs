//! Compiles C and C++ to unoptimised bitcode.

use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const CLANG: &str = "clang-22";

/// At -O0 clang marks every function `optnone`, so it is asked for -O1 and told to run no passes. Users'
/// flags follow these, and may choose another level.
const FLAGS: [&str; 10] = [
    "-O1",
    "-Xclang",
    "-disable-llvm-passes",
    "-emit-llvm",
    "-c",
    "-w",
    // Older compilers took these, and much real C still relies on that.
    "-Wno-error=implicit-function-declaration",
    "-Wno-error=implicit-int",
    "-Wno-error=int-conversion",
    "-Wno-error=incompatible-pointer-types",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Cxx,
}

fn command(language: Language, flags: &[String]) -> Command {
    // One list of flags may serve both languages, and clang refuses the other one's standard.
    let applies =
        |flag: &&String| !flag.starts_with("-std=") || flag.contains("++") == (language == Language::Cxx);
    let mut command = Command::new(CLANG);
    command.args(FLAGS).args(flags.iter().filter(applies)).args([
        "-o",
        "-",
        "-x",
        if language == Language::C { "c" } else { "c++" },
    ]);
    // This fixes `__DATE__` and `__TIME__`.
    command.env("SOURCE_DATE_EPOCH", "0").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

async fn run(command: &mut Command, input: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut clang = command
        .spawn()
        .with_context(|| format!("cannot run {CLANG}, which compiles C and C++ (apt install {CLANG})"))?;
    let mut stdin = clang.stdin.take().context("clang has no input")?;
    let (_, output) = tokio::join!(async move { stdin.write_all(input).await }, clang.wait_with_output());
    let output = output?;
    let log = String::from_utf8_lossy(&output.stderr);
    let error = log.lines().find(|line| line.contains("error:")).unwrap_or(log.trim());
    ensure!(output.status.success(), "{CLANG} cannot compile it: {error:.400}");
    Ok(output.stdout)
}

pub async fn compile_text(text: &[u8], flags: &[String]) -> anyhow::Result<Vec<u8>> {
    run(command(Language::C, flags).arg("-"), text).await
}

/// `path` is absolute. `flags` are relative to `folder`, if there is one.
pub async fn compile_file(
    path: &Path,
    language: Language,
    flags: &[String],
    folder: Option<&Path>,
) -> anyhow::Result<Vec<u8>> {
    let mut command = command(language, flags);
    // `__FILE__` would otherwise give one program as many ids as it has homes.
    for home in [folder.map(std::path::absolute).transpose()?.as_deref(), path.parent()].into_iter().flatten()
    {
        command.arg(OsString::from_iter([
            "-ffile-prefix-map=".as_ref(),
            home.join("").as_os_str(),
            "=".as_ref(),
        ]));
    }
    run(command.current_dir(folder.unwrap_or(Path::new("."))).arg(path), &[]).await
}
