//! The files that a program may draw on at import. Its sources and its manifest may be a stranger's, so only
//! the user widens this: by the path that they name, and by their own flags. docs/programs.md gives the rules.
//!
//! Every path that is kept here has its links resolved.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{env, fs};

use anyhow::{Context, ensure};

use crate::files::Kind;

/// Set to 1, it lifts all confinement of the import.
pub const TRUST_VARIABLE: &str = "PHASEMILL_TRUST_SOURCES";

/// The variables that add to clang's search for headers.
pub const SEARCH_VARIABLES: [&str; 3] = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"];

/// Flags that are followed by a path, in the same word or the next. Of two that start alike, the longer is first.
#[rustfmt::skip]
const PATH_FLAGS: [&str; 18] = [
    "-I", "-isystem", "-iquote", "-idirafter", "-include-pch", "-include", "-imacros", "-isysroot", "--sysroot",
    "--include-directory", "--include", "--embed-dir", "--gcc-toolchain", "--gcc-install-dir", "--config", "@",
    "-fplugin=", "-fpass-plugin=",
];

const HEADER_EXTENSIONS: [&str; 11] =
    ["h", "hh", "hpp", "hxx", "h++", "inc", "inl", "ipp", "tpp", "tcc", "def"];
const REPOSITORY_MARKS: [&str; 4] = [".git", ".hg", ".svn", ".jj"];
/// Where packages put headers that are not on clang's own path.
const INSTALLED: [&str; 3] = ["/usr", "/opt", "/nix/store"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grant {
    /// A file, or all of a folder but its hidden entries.
    Whole(PathBuf),
    /// The sources and headers that lie directly in a folder.
    Code(PathBuf),
}

pub struct Reach {
    pub grants: Vec<Grant>,
    /// Sources and headers below these may be read too. They are granted when clang asks for one.
    near: Vec<PathBuf>,
}

pub fn is_trusted() -> bool {
    env::var_os(TRUST_VARIABLE).is_some_and(|value| value == "1")
}

fn is_code(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    Kind::of(path).is_some() || HEADER_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

fn is_hidden(part: Component) -> bool {
    part.as_os_str().as_encoded_bytes().starts_with(b".")
}

/// Whether the way from `start` to `path` enters nothing hidden.
fn is_in_sight(start: &Path, path: &Path) -> bool {
    let shared = start.components().zip(path.components()).take_while(|(one, other)| one == other).count();
    !path.components().skip(shared).any(is_hidden)
}

/// Whether a folder holds much besides any one project: the home folder, those above it, and such as /tmp.
fn is_common(folder: &Path) -> bool {
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    folder.parent().is_none()
        || home.is_some_and(|home| home.starts_with(folder))
        || fs::metadata(folder).is_ok_and(|folder| folder.permissions().mode() & libc::S_ISVTX != 0)
}

fn surroundings(folder: &Path) -> impl Iterator<Item = &Path> {
    folder.ancestors().take_while(|folder| !is_common(folder))
}

/// The paths in the user's flags and environment, as they are written.
fn named_paths(flags: &[String]) -> Vec<PathBuf> {
    let mut words =
        flags.iter().flat_map(|flag| flag.split(|letter| letter == ',' && flag.starts_with("-Wp,")));
    let mut paths = Vec::new();
    while let Some(word) = words.next() {
        match PATH_FLAGS.iter().find_map(|flag| word.strip_prefix(flag)) {
            Some("") => paths.extend(words.find(|word| *word != "-Xclang").map(PathBuf::from)),
            Some(path) => paths.push(path.trim_start_matches('=').into()),
            None => {}
        }
    }
    for list in SEARCH_VARIABLES.iter().filter_map(env::var_os) {
        paths.extend(env::split_paths(&list).filter(|path| !path.is_empty()));
    }
    paths
}

impl Grant {
    fn covers(&self, path: &Path) -> bool {
        match self {
            Self::Whole(top) => {
                path.strip_prefix(top).is_ok_and(|rest| !rest.components().take(1).any(is_hidden))
            }
            Self::Code(folder) => path.parent() == Some(folder) && is_code(path) && is_in_sight(folder, path),
        }
    }

    /// The files and whole folders that make it up. A folder is listed once, however many programs it holds.
    pub fn parts(&self) -> Arc<[PathBuf]> {
        static LISTED: Mutex<BTreeMap<Grant, Arc<[PathBuf]>>> = Mutex::new(BTreeMap::new());
        let list = || {
            let (Self::Whole(path) | Self::Code(path)) = self;
            let whole = matches!(self, Self::Whole(_));
            let entries: Vec<_> = fs::read_dir(path).into_iter().flatten().flatten().collect();
            if whole && entries.iter().all(|entry| self.covers(&entry.path())) {
                return [path.clone()].into();
            }
            // A rule for a link would be a rule for whatever it leads to.
            let fits = |kind: fs::FileType| kind.is_file() || whole && kind.is_dir();
            let entries = entries.iter().filter(|entry| entry.file_type().is_ok_and(fits));
            entries.map(fs::DirEntry::path).filter(|path| self.covers(path)).collect()
        };
        LISTED.lock().expect("listing does not panic").entry(self.clone()).or_insert_with(list).clone()
    }
}

impl Reach {
    /// For a program that lies in `own`, and was found in the folder `named`. `flags` are the user's, and
    /// relative to the folder of the program's manifest, if it has one.
    pub fn new(named: &Path, own: &Path, flags: &[String], manifest: Option<&Path>) -> anyhow::Result<Self> {
        let resolve = |folder: &Path| {
            folder.canonicalize().with_context(|| format!("cannot read {}", folder.display()))
        };
        let mut reach = Self::of_flags(flags, manifest);
        let named = resolve(named)?;
        let is_repository = |folder: &&Path| REPOSITORY_MARKS.iter().any(|mark| folder.join(mark).exists());
        let repository = surroundings(&named).find(is_repository);
        if repository.is_none() {
            reach.near.extend(surroundings(&named).take(3).map(Path::to_owned));
            let here = env::current_dir().ok();
            reach.near.extend(here.filter(|here| named.starts_with(here) && !is_common(here)));
        }
        for folder in [repository.unwrap_or(&named), &named, &resolve(own)?] {
            if is_common(folder) {
                reach.grants.push(Grant::Code(folder.to_owned()));
            } else if !reach.covers(folder) {
                reach.grants.push(Grant::Whole(folder.to_owned()));
            }
        }
        Ok(reach)
    }

    /// For what the user names on the command line.
    pub fn everything() -> Self {
        Self { grants: vec![Grant::Whole("/".into())], near: Vec::new() }
    }

    fn of_flags(flags: &[String], manifest: Option<&Path>) -> Self {
        let mut reach = Self { grants: Vec::new(), near: INSTALLED.map(PathBuf::from).into() };
        for path in named_paths(flags) {
            // Inside a manifest's folder, it is the manifest's author who says where a name leads.
            let inside =
                path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            if !(inside && manifest.is_some())
                && let Ok(path) = manifest.unwrap_or(Path::new("")).join(path).canonicalize()
            {
                reach.near.extend(surroundings(&path).nth(1).map(Path::to_owned));
                reach.grants.push(Grant::Whole(path));
            }
        }
        reach
    }

    fn covers(&self, path: &Path) -> bool {
        self.grants.iter().any(|grant| grant.covers(path))
    }

    fn is_near(&self, path: &Path) -> bool {
        self.near.iter().any(|folder| path.starts_with(folder) && is_in_sight(folder, path))
    }

    /// Adds those of `grants`, which other programs needed, that this one would get if it asked.
    pub fn anticipate<'a>(&mut self, grants: impl Iterator<Item = &'a Grant>) {
        let fits = |grant: &&Grant| matches!(grant, Grant::Code(folder) if self.is_near(folder));
        let fitting: Vec<_> =
            grants.filter(fits).filter(|grant| !self.grants.contains(grant)).cloned().collect();
        self.grants.extend(fitting);
    }

    /// Lets `path` be read, if the rules allow that. Returns the grant that it took, if it took a new one.
    pub fn admit(&mut self, path: &Path) -> anyhow::Result<Option<Grant>> {
        let resolve =
            |path: &Path| path.canonicalize().with_context(|| format!("cannot read {}", path.display()));
        let real = resolve(path)?;
        if self.covers(&real) || is_trusted() {
            return Ok(None);
        }
        let folder = real.parent().unwrap_or(&real);
        // Folders of links to sources are a common way to put a corpus together.
        let links = path.ancestors().filter(|link| link.is_symlink());
        let mut links =
            links.filter_map(|link| Some(link.parent()?.canonicalize().ok()?.join(link.file_name()?)));
        let linked = |link: PathBuf| (self.covers(&link) || self.is_near(&link)) && is_in_sight(&link, &real);
        ensure!(
            real.is_file() && is_code(&real) && (self.is_near(&real) || links.any(linked)),
            "{} lies outside the program's project or is hidden, so the program may not read it; to allow that, add --cflags=-I{}",
            real.display(),
            shlex::try_quote(
                &if is_in_sight(folder, &real) && !is_common(folder) { folder } else { &real }
                    .to_string_lossy()
            )?,
        );
        let grant = Grant::Code(folder.to_owned());
        self.grants.push(grant.clone());
        Ok(Some(grant))
    }

    /// Fails unless the program may read `path`, which is one of its inputs.
    pub fn check<'a>(&mut self, path: &'a Path) -> anyhow::Result<&'a Path> {
        self.admit(path).map(|_| path)
    }
}
