//! Turns the names by which libraries are linked into those by which a worker can load them.

use std::path::Path;

use anyhow::{Context, bail};

/// Every program gets these.
const ALWAYS_THERE: [&str; 7] = ["c", "m", "pthread", "dl", "rt", "util", "gcc_s"];

/// Workers may load libraries from the system's folders only.
const FOLDERS: [&str; 5] =
    ["/usr/local/lib", "/usr/lib/x86_64-linux-gnu", "/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];

/// Separates flags for the compiler from the names in `-l` flags.
pub fn split_flags<'a>(mut flags: impl Iterator<Item = &'a String>) -> (Vec<String>, Vec<String>) {
    let (mut others, mut names) = (Vec::new(), Vec::new());
    while let Some(flag) = flags.next() {
        match flag.strip_prefix("-l") {
            Some("") => names.extend(flags.next().cloned()),
            Some(name) => names.push(name.to_owned()),
            None => others.push(flag.clone()),
        }
    }
    (others, names)
}

/// The name that the library at `path` gives itself.
fn soname(path: &Path) -> Option<String> {
    let bytes = std::fs::read(path).ok()?;
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).ok()?;
    let table = file.elf_dynamic_table().ok()?;
    let entry = table.iter().find(|entry| entry.tag == object::elf::DT_SONAME)?;
    String::from_utf8(table.string(entry).ok()?.to_vec()).ok()
}

fn resolve_one(name: &str) -> anyhow::Result<String> {
    if name.contains('/') {
        bail!(
            "{name} is a path, and only the system's shared libraries can be linked; add its sources instead"
        );
    } else if name.contains(".so") {
        return Ok(name.trim_start_matches(':').to_owned());
    } else if name == "stdc++" {
        return Ok("libstdc++.so.6".to_owned());
    }
    let files = [format!("lib{name}.so"), format!("{name}.so")];
    let mut paths = files.iter().flat_map(|file| FOLDERS.map(|folder| Path::new(folder).join(file)));
    paths
        .find_map(|path| soname(&path))
        .with_context(|| format!("the shared library lib{name}.so is not installed"))
}

/// `z`, `-lz` and `libz` all give `libz.so.1`.
pub fn resolve(names: &[String]) -> anyhow::Result<Vec<String>> {
    let names = names.iter().map(|name| name.strip_prefix("-l").unwrap_or(name));
    names
        .filter(|name| !ALWAYS_THERE.contains(&name.strip_prefix("lib").unwrap_or(name)))
        .map(resolve_one)
        .collect()
}
