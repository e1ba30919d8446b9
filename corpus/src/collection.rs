//! All the programs that one command names, each once and under a name of its own.
//!
//! They are listed twice and never held: first to count them and to see which names clash, and then to be imported.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use anyhow::{bail, ensure};
use glob::Pattern;
use phasemill_schema::id::digest;

use crate::{Body, Scratch, Source, find};

type Lister<T> = Rc<dyn Fn() -> Box<dyn Iterator<Item = T>>>;

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "nearly all are the large one")]
pub enum Found {
    One(Source),
    /// So many sources that are costly to list, and whose names are known to differ.
    Many(u64, Lister<Source>),
}

impl Found {
    pub fn many<I: Iterator<Item = Source> + 'static>(count: u64, list: impl Fn() -> I + 'static) -> Self {
        Self::Many(count, Rc::new(move || Box::new(list())))
    }
}

/// What one argument holds.
pub struct Root(Lister<Found>);

impl Root {
    pub fn new<I: Iterator<Item = Found> + 'static>(list: impl Fn() -> I + 'static) -> Self {
        Self(Rc::new(move || Box::new(list())))
    }

    pub fn of(sources: Vec<Source>) -> Self {
        let sources = Rc::new(sources);
        Self::new(move || {
            let sources = sources.clone();
            (0..sources.len()).map(move |place| Found::One(sources[place].clone()))
        })
    }

    pub fn list(&self) -> impl Iterator<Item = Found> + use<> {
        self.0()
    }

    /// Changes each source that is found alone.
    pub fn map(self, change: impl Fn(Source) -> Source + Clone + 'static) -> Self {
        Self::new(move || {
            let change = change.clone();
            self.list().map(
                move |found| if let Found::One(source) = found { Found::One(change(source)) } else { found },
            )
        })
    }
}

#[derive(Default)]
pub struct Collection {
    roots: Vec<Root>,
    excluded: Vec<Pattern>,
}

fn key(text: &str) -> u64 {
    digest([text]) as u64
}

/// The keys that occur more than once.
fn repeated(keys: impl Iterator<Item = u64>) -> HashSet<u64> {
    let mut keys: Vec<_> = keys.collect();
    keys.sort_unstable();
    keys.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect()
}

impl Collection {
    /// Adds the programs in a file, a folder or the bundled corpus. Returns false if `argument` is none of those.
    pub fn add(&mut self, argument: &Path, scratch: Scratch) -> anyhow::Result<bool> {
        let bundled = argument.to_str().and_then(|text| text.strip_prefix(find::BUILTIN));
        self.roots.push(match bundled {
            Some("") => Root::of(find::builtin(None)?),
            _ if argument.exists() => find::find(argument, scratch)?,
            Some(rest) if let Some(name) = rest.strip_prefix('/') => Root::of(find::builtin(Some(name))?),
            _ => return Ok(false),
        });
        Ok(true)
    }

    pub(crate) fn generated(found: Found) -> Self {
        Self { roots: vec![Root::new(move || [found.clone()].into_iter())], ..Self::default() }
    }

    /// Leaves out each program that a pattern matches by its path, by a folder above it, or by its file's name.
    pub fn exclude(&mut self, patterns: Vec<Pattern>) {
        self.excluded = patterns;
    }

    fn keeps(&self, source: &Source) -> bool {
        let paths = || Path::new(&source.longer_names[0]).ancestors();
        let mut names = paths().chain(paths().filter_map(Path::file_name).map(Path::new));
        self.excluded.is_empty()
            || !names.any(|name| self.excluded.iter().any(|pattern| pattern.matches_path(name)))
    }

    fn found(&self) -> impl Iterator<Item = Found> {
        let all = self.roots.iter().flat_map(Root::list);
        all.filter(|found| !matches!(found, Found::One(source) if !self.keeps(source)))
    }

    /// Makes one program called `name` of all the files.
    pub fn link(&mut self, name: &str) -> anyhow::Result<()> {
        let mut parts: Vec<_> = self.sources().1.collect();
        parts.sort_by(|one, other| one.longer_names[0].cmp(&other.longer_names[0]));
        let mut units = Vec::new();
        for Source { body, place, .. } in &parts {
            match body {
                Body::Units(own) => units.extend(own.iter().cloned()),
                Body::Broken(reason) => bail!("cannot import {place}: {reason}"),
                _ => bail!("--link takes sources and IR files, and {place} is a whole program"),
            }
        }
        ensure!(!units.is_empty(), "there is no file to link");
        let mut whole = Source::new(name.to_owned(), name.to_owned(), Body::Units(units));
        whole.archive = parts.swap_remove(0).archive;
        whole.about.source = Some(name.to_owned());
        // The roots keep unpacked archives alive.
        let (roots, linked) = (std::mem::take(self).roots, Root::of(vec![whole]));
        self.roots.push(Root::new(move || {
            let _ = &roots;
            linked.list()
        }));
        Ok(())
    }

    /// How many programs there are, and each of them.
    pub fn sources(&self) -> (u64, impl Iterator<Item = Source>) {
        let (mut count, mut keys) = (0, Vec::new());
        for found in self.found() {
            match found {
                Found::Many(more, _) => count += more,
                Found::One(Source { name, longer_names: [long, longest], place, .. }) => {
                    keys.push([place, name, long, longest].map(|text| key(&text)));
                }
            }
        }
        let mut given_twice: HashMap<_, _> =
            repeated(keys.iter().map(|keys| keys[0])).into_iter().map(|key| (key, false)).collect();
        keys.sort_unstable();
        keys.dedup_by_key(|keys| keys[0]);
        let short = repeated(keys.iter().map(|keys| keys[1]));
        let long = repeated(keys.iter().map(|keys| keys[if short.contains(&keys[1]) { 2 } else { 1 }]));
        let sources = self.found().flat_map(move |found| -> Box<dyn Iterator<Item = Source>> {
            let mut source = match found {
                Found::One(source) => source,
                Found::Many(_, list) => return Box::new(list().filter(|source| self.keeps(source))),
            };
            for (shared, longer) in [&short, &long].into_iter().zip(&source.longer_names) {
                if shared.contains(&key(&source.name)) {
                    source.name = longer.clone();
                }
            }
            let is_again =
                given_twice.get_mut(&key(&source.place)).is_some_and(|seen| std::mem::replace(seen, true));
            Box::new((!is_again).then_some(source).into_iter())
        });
        (count + keys.len() as u64, sources)
    }
}
