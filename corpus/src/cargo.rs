//! Cargo packages. A binary becomes one module with all the crates that it uses, `std` among them, so that a
//! worker needs no Rust to run it.
//!
//! Build scripts and macros are the package's own code, so the build is confined. Listing the package and
//! fetching its dependencies runs none of that code, and is not.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::rc::Rc;

use anyhow::{Context, ensure};
use serde::Deserialize;
use tempfile::TempDir;

use crate::reach::{Grant, TRUST_VARIABLE, is_trusted};
use crate::{About, Body, Scratch, Source, confined, downgrade, files, folder_of, text};

pub const FILE_NAME: &str = "Cargo.toml";

const TRIPLE: &str = "x86_64-unknown-linux-gnu";

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    workspace_default_members: Vec<String>,
    workspace_root: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    id: String,
    name: String,
    version: String,
    license: Option<String>,
    manifest_path: PathBuf,
    targets: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    kind: Vec<String>,
}

struct Workspace {
    sysroot: PathBuf,
    /// The folders of all its packages and their dependencies.
    folders: Vec<Grant>,
    scratch: (TempDir, File),
}

#[derive(Clone)]
pub struct Target {
    workspace: Rc<Workspace>,
    manifest: PathBuf,
    /// Without one, it is the package's library.
    binary: Option<String>,
}

fn succeeded(output: std::io::Result<Output>) -> anyhow::Result<Vec<u8>> {
    let output = output.context("cannot run cargo and rustc, which build Rust")?;
    let log = String::from_utf8_lossy(&output.stderr);
    let error = log
        .lines()
        .skip_while(|line| !line.starts_with("error"))
        .map(str::trim)
        .filter(|line| !line.is_empty());
    let hint = match log.contains("Permission denied") || log.contains("Function not implemented") {
        true => {
            format!(" (a build may write only its own output and has no network, unless {TRUST_VARIABLE}=1)")
        }
        false => String::new(),
    };
    ensure!(
        output.status.success(),
        "cargo cannot build it: {:.600}{hint}",
        Vec::from_iter(error.take(12)).join(" ")
    );
    Ok(output.stdout)
}

/// The binaries of the packages that `cargo build` would build there, and the library of each that has none.
pub fn read(manifest: &Path, scratch: Scratch) -> anyhow::Result<Vec<Source>> {
    // In the package's own folder, its configuration could name any program as the compiler.
    let scratch = scratch()?;
    let ask = |command: &mut Command| succeeded(command.current_dir(&scratch.0).output());
    let sysroot =
        PathBuf::from(String::from_utf8(ask(Command::new("rustc").arg("--print=sysroot"))?)?.trim());
    let listing = ["metadata", "--format-version=1", "--filter-platform", TRIPLE, "--manifest-path"];
    let metadata = ask(Command::new("cargo").args(listing).arg(manifest.canonicalize()?));
    let metadata = metadata.with_context(|| format!("cannot read {}", manifest.display()))?;
    let Metadata { packages, workspace_default_members, workspace_root } = serde_json::from_slice(&metadata)?;
    let folders = packages.iter().map(|package| folder_of(&package.manifest_path).to_owned());
    let folders = folders.chain([workspace_root]).map(Grant::Whole).collect();
    let workspace = Rc::new(Workspace { sysroot, folders, scratch });

    let mut sources = Vec::new();
    for package in packages.iter().filter(|package| workspace_default_members.contains(&package.id)) {
        let binaries = package.targets.iter().filter(|target| target.kind == ["bin"]);
        let mut binaries: Vec<_> = binaries.map(|target| Some(target.name.clone())).collect();
        if binaries.is_empty()
            && package.targets.iter().flat_map(|target| &target.kind).any(|kind| kind.ends_with("lib"))
        {
            binaries.push(None);
        }
        sources.extend(binaries.into_iter().map(|binary| {
            let name = binary.clone().unwrap_or(package.name.clone());
            let place = format!("{name} of {}", package.manifest_path.display());
            let target =
                Target { workspace: workspace.clone(), manifest: package.manifest_path.clone(), binary };
            let source = Some(format!("{} {}", package.name, package.version));
            let about = About { license: package.license.clone(), language: Some("rust".to_owned()), source };
            let longer_names = [format!("{}/{name}", package.name), place.clone()];
            Source { about, longer_names, ..Source::new(name, place, Body::Cargo(target)) }
        }));
    }
    ensure!(!sources.is_empty(), "{} has no binary and no library", manifest.display());
    Ok(sources)
}

impl Target {
    pub fn manifest(&self) -> &Path {
        &self.manifest
    }

    /// Level 1 makes rustc describe lifetimes and aliasing, and it is then told to run no passes.
    pub async fn build(&self) -> anyhow::Result<Vec<u8>> {
        let Workspace { sysroot, folders, scratch: (scratch, _) } = &*self.workspace;
        let home =
            env::var_os("CARGO_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".cargo")));
        let (home, output) = (home.unwrap_or_default(), tempfile::tempdir_in(scratch)?);
        let module = output.path().join("program.ll");
        let mut command = tokio::process::Command::new(sysroot.join("bin/cargo"));
        if !is_trusted() {
            // The rest of cargo's home holds its credentials.
            let kept =
                ["config.toml", "config", "registry", "git", ".package-cache"].map(|part| home.join(part));
            let parts: Vec<_> = folders.iter().map(Grant::parts).collect();
            let readable = parts.iter().flat_map(|parts| parts.iter()).chain(&kept).chain([sysroot]);
            confined::confine_build(&mut command, readable.map(PathBuf::as_path), scratch.path())?;
        }
        let flags =
            ["-Cno-prepopulate-passes", "-Cpasses=name-anon-globals", "--cap-lints=allow"].join("\x1f");
        command
            .args(["rustc", "--release", "--frozen", "--target", TRIPLE, "--manifest-path"])
            .arg(&self.manifest)
            .args(self.binary.as_ref().map_or(vec!["--lib"], |name| vec!["--bin", name]))
            .args(["--", "-Cpasses=globaldce", &format!("--emit=llvm-ir={}", module.display())])
            .env("CARGO_ENCODED_RUSTFLAGS", format!("{flags}\x1f--remap-path-prefix={}=", text(&home)))
            .envs([("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1"), ("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1")])
            .env("CARGO_PROFILE_RELEASE_LTO", if self.binary.is_some() { "fat" } else { "off" })
            .env("CARGO_PROFILE_RELEASE_DEBUG", "none")
            .env("CARGO_HOME", &home)
            .env("CARGO_TARGET_DIR", scratch.path().join("target"))
            .env("RUSTC", sysroot.join("bin/rustc"))
            .env("TMPDIR", scratch.path())
            .current_dir(scratch)
            .kill_on_drop(true);
        succeeded(command.output().await)?;
        Ok(downgrade::to_llvm_22(&files::read_text(&module)?).into_bytes())
    }
}
