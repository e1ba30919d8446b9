//! Reads and compiles a program that has been found.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use phasemill_schema::architecture::Architecture;
use phasemill_schema::program::{Draft, Expected, Inputs, MAX_PROGRAM_BYTES, exit_code_in};

use crate::files::{self, Kind};
use crate::manifest::{Manifest, Other};
use crate::reach::Reach;
use crate::{About, Body, Source, Unit, clang, folder_of, libraries, text};

/// What the user asks of every program.
#[derive(Default)]
pub struct Options {
    /// For clang; `-l` flags among them name libraries.
    pub flags: Vec<String>,
    pub architecture: Option<Architecture>,
    /// For the programs that have no manifest.
    pub inputs: Inputs,
}

/// A program that has been read and compiled.
pub struct Prepared {
    pub draft: Draft,
    pub about: About,
    /// The inputs that it has beside those of the draft. There is no list unless it has a manifest.
    pub others: Option<Vec<Other>>,
}

/// A program that is being put together.
struct Assembly<'a> {
    options: &'a Options,
    /// The names of its libraries.
    libraries: Vec<String>,
    prepared: Prepared,
}

/// The LLVM test suite keeps a source's expected output beside it.
fn reference_output(source: &Path, flags: &[String]) -> Option<PathBuf> {
    let is_small = flags
        .iter()
        .any(|flag| flag.trim_start_matches("-D").split('=').next() == Some("SMALL_PROBLEM_SIZE"));
    let endings = ["reference_output.small", "reference_output"].into_iter().skip(usize::from(!is_small));
    endings.map(|ending| source.with_extension(ending)).find(|path| path.exists())
}

impl Assembly<'_> {
    /// The flags for clang: a file's `own`, and then the user's.
    fn flags(&mut self, own: &[String]) -> anyhow::Result<Vec<String>> {
        clang::refuse_plugins(own)?;
        let target = clang::target_flags(self.options.architecture.unwrap_or_default());
        let (flags, names) = libraries::split_flags(own.iter().chain(&target).chain(&self.options.flags));
        if self.prepared.draft.modules.is_empty() {
            self.libraries.extend(names);
        }
        Ok(flags)
    }

    /// A program with any C++ in it counts as C++.
    fn add(&mut self, name: String, kind: Option<Kind>, module: Vec<u8>) {
        self.prepared.draft.modules.push((name, module.into()));
        if let Some(Kind::Source(language)) = kind {
            let known = self.prepared.about.language.take();
            self.prepared.about.language = known.max(Some(language.name().to_owned()));
        }
    }

    async fn add_c(&mut self, name: &str, code: &[u8], own: &[String]) -> anyhow::Result<()> {
        let module = clang::compile_text(code, &self.flags(own)?).await?;
        self.add(name.to_owned(), Some(Kind::Source(clang::Language::C)), module);
        Ok(())
    }

    async fn add_unit(&mut self, Unit { path, named, command }: &Unit, is_alone: bool) -> anyhow::Result<()> {
        let (folder, own) = command.as_ref().map(|(folder, flags)| (&**folder, &flags[..])).unzip();
        // It is a build's author who says where its files are, so their places allow nothing.
        let home = if command.is_some() { named } else { folder_of(path) };
        let mut reach = Reach::new(named, home, &self.options.flags, folder)?;
        let mut flags = self.flags(own.unwrap_or_default())?;
        let module = loop {
            match files::module(path, &flags, folder, &mut reach).await {
                // The build may have been gcc's.
                Err(error)
                    if let Some(flag) = own.and_then(|own| clang::refused_flag(&error, own))
                        && flags.contains(flag) =>
                {
                    flags.retain(|other| other != flag)
                }
                module => break module?,
            }
        };
        self.add(text(path), Kind::of(path), module);
        if is_alone
            && matches!(Kind::of(path), Some(Kind::Source(_)))
            && let Some(path) = reference_output(path, &flags)
        {
            let output = files::read_text(reach.check(&path)?)?;
            let exit_code = exit_code_in(&output).unwrap_or_default();
            self.prepared.draft.expected = Expected { stdout: Some(output.into_bytes().into()), exit_code };
        }
        Ok(())
    }

    async fn add_manifest(&mut self, Unit { path, named, .. }: &Unit) -> anyhow::Result<()> {
        let mut reach = Reach::new(named, folder_of(path), &self.options.flags, Some(folder_of(path)))?;
        // An error in a manifest quotes it, so a link must not pass any file off as one.
        if path.is_symlink() {
            reach.check(path)?;
        }
        let manifest = Manifest::read(path)?;
        let flags = self.flags(&manifest.flags)?;
        self.libraries.extend(manifest.libraries.iter().cloned());
        for source in &manifest.sources {
            let module = files::module(source, &flags, manifest.folder.as_deref(), &mut reach).await;
            self.add(text(source), Kind::of(source), module.with_context(|| text(source))?);
        }
        let Prepared { draft, about, others } = &mut self.prepared;
        (draft.inputs, draft.expected) = manifest.inputs(&mut reach)?;
        *others = Some(manifest.others(&mut reach)?);
        about.license = manifest.license;
        Ok(())
    }

    async fn add_body(&mut self, Source { name, body, .. }: &Source) -> anyhow::Result<()> {
        match body {
            Body::Builtin(code) => self.add_c(name, code, &[]).await?,
            Body::Csmith(csmith, seed) => {
                self.add_c(name, &csmith.generate(*seed).await?, &csmith.flags()).await?
            }
            Body::Units(units) if let [unit] = &units[..] => self.add_unit(unit, true).await?,
            Body::Units(units) => {
                for unit in units {
                    self.add_unit(unit, false).await.with_context(|| text(&unit.path))?;
                }
            }
            Body::Manifest(unit) => self.add_manifest(unit).await?,
            Body::Module(module) => self.flags(&[]).map(|_| self.add(name.clone(), None, module.to_vec()))?,
            Body::Cargo(target) => {
                self.flags(&[])?;
                self.add(name.clone(), None, target.build().await?);
            }
            Body::Broken(reason) => bail!("{reason}"),
        }
        Ok(())
    }

    fn finish(self) -> anyhow::Result<Prepared> {
        let Self { libraries, mut prepared, .. } = self;
        let Prepared { draft, others, .. } = &mut prepared;
        match libraries::resolve(&libraries) {
            Ok(libraries) => draft.inputs.libraries = libraries,
            Err(error) => draft.obstacle = Some(format!("it cannot be linked: {error}")),
        }
        let inputs = others.iter().flatten().map(|other| &other.inputs).chain([&draft.inputs]);
        let parts = inputs.flat_map(|inputs| inputs.files.values().chain([&inputs.stdin]));
        let bytes: usize =
            parts.chain(draft.modules.iter().map(|(_, module)| module)).map(|part| part.len()).sum();
        ensure!(
            bytes as u64 <= MAX_PROGRAM_BYTES,
            "its IR and inputs pass the limit of {} MiB",
            MAX_PROGRAM_BYTES >> 20
        );
        Ok(prepared)
    }
}

impl Source {
    pub async fn prepare(&self, options: &Options) -> anyhow::Result<Prepared> {
        let draft =
            Draft { inputs: options.inputs.clone(), architecture: options.architecture, ..Draft::default() };
        let prepared = Prepared { draft, about: self.about.clone(), others: None };
        let mut assembly = Assembly { options, libraries: Vec::new(), prepared };
        assembly.add_body(self).await.map_err(|error| match &self.archive {
            Some(archive) => anyhow!(archive.reword(&format!("{error:#}"))),
            None => error,
        })?;
        assembly.finish()
    }
}
