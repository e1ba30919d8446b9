//! Unpacks an archive into a scratch folder, which is then searched like any other.
//!
//! Only plain files come out, and only below that folder: a link could lead anywhere.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, ensure};
use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection};
use tempfile::TempDir;

use crate::{Scratch, Source, files, text};

pub const EXTENSIONS: [&str; 12] =
    ["tar", "gz", "tgz", "crate", "xz", "txz", "bz2", "tbz2", "zst", "tzst", "zip", "a"];

const MOST_BYTES: u64 = 64 << 30;
const MOST_FILES: u64 = 10_000_000;

pub struct Unpacked {
    /// The archive, as it was named and with its links resolved.
    shown: PathBuf,
    real: PathBuf,
    folder: PathBuf,
    bytes: u64,
    files: u64,
    _scratch: (TempDir, File),
}

impl Unpacked {
    pub fn new(path: &Path, scratch: Scratch) -> anyhow::Result<Self> {
        let (scratch, real) = (scratch()?, path.canonicalize()?);
        let folder = scratch
            .0
            .path()
            .canonicalize()?
            .join("unpacked")
            .join(crate::default_name(path).unwrap_or_default());
        fs::create_dir_all(&folder)?;
        let mut unpacked =
            Self { shown: path.to_owned(), real, folder, bytes: 0, files: 0, _scratch: scratch };
        let file = BufReader::new(File::open(path)?);
        match &*text(Path::new(path.extension().unwrap_or_default())).to_ascii_lowercase() {
            "zip" => unpacked.zip(file),
            "a" => unpacked.library(&files::read(path)?),
            "tar" => unpacked.tar(file),
            "xz" | "txz" => unpacked.tar(lzma_rust2::XzReader::new(file, true)),
            "bz2" | "tbz2" => unpacked.tar(bzip2::bufread::MultiBzDecoder::new(file)),
            "zst" | "tzst" => unpacked.tar(zstd::Decoder::with_buffer(file)?),
            _ => unpacked.tar(flate2::bufread::MultiGzDecoder::new(file)),
        }?;
        Ok(unpacked)
    }

    /// `size` is what the archive says, and no more than that is taken.
    fn write(&mut self, name: &Path, size: u64, content: impl Read) -> anyhow::Result<()> {
        let is_inside = name
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir | Component::RootDir));
        ensure!(is_inside, "its entry {} leads out of it", name.display());
        (self.bytes, self.files) = (self.bytes.saturating_add(size), self.files + 1);
        ensure!(
            self.bytes <= MOST_BYTES && self.files <= MOST_FILES,
            "it passes the limit of {} GiB or {MOST_FILES} files; unpack it, and name the folder",
            MOST_BYTES >> 30
        );
        let path = self.folder.join(name.strip_prefix("/").unwrap_or(name));
        let write = || {
            fs::create_dir_all(crate::folder_of(&path))?;
            // Asking for one byte more reaches the end, where a checksum is tested.
            io::copy(&mut content.take(size + 1), &mut File::create(&path)?)
        };
        let written = write().with_context(|| text(name))?;
        ensure!(written == size, "its entry {} is cut short or damaged", name.display());
        Ok(())
    }

    fn tar(&mut self, stream: impl Read) -> anyhow::Result<()> {
        for entry in tar::Archive::new(stream).entries()? {
            let entry = entry.context("it is not a whole tar archive")?;
            let kind = entry.header().entry_type();
            if kind.is_file() || kind.is_gnu_sparse() {
                let name = entry.path()?.into_owned();
                self.write(&name, entry.size(), entry)?;
            } else if let Some(earlier) = entry.link_name()?.filter(|_| kind.is_hard_link()) {
                // tar stores a file's second name so.
                ensure!(
                    earlier.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)),
                    "its entry {} leads out of it",
                    entry.path()?.display()
                );
                let content = files::read(&self.folder.join(earlier))?;
                self.write(&entry.path()?, content.len() as u64, &content[..])?;
            }
        }
        Ok(())
    }

    fn zip(&mut self, file: BufReader<File>) -> anyhow::Result<()> {
        let mut archive = zip::ZipArchive::new(file)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let name = String::from_utf8_lossy(entry.name_raw()).replace('\\', "/");
            if entry.is_file() && !name.starts_with("__MACOSX/") {
                self.write(Path::new(&name), entry.size(), entry)?;
            }
        }
        Ok(())
    }

    /// A static library's members are bitcode if it was built with `-flto`, and carry some with `-fembed-bitcode`.
    fn library(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        for member in ArchiveFile::parse(bytes)?.members() {
            let member = member?;
            let (content, name) = (member.data(bytes)?, String::from_utf8_lossy(member.name()));
            let embedded = object::File::parse(content)
                .ok()
                .and_then(|file| file.section_by_name(".llvmbc")?.data().ok());
            let content = embedded.unwrap_or(content);
            // Members may share a name.
            let mut names = (1..).map(|copy| match copy {
                1 => Path::new(&*name).with_extension("bc"),
                _ => Path::new(&*name).with_extension(format!("{copy}.bc")),
            });
            let name = names.find(|name| !self.folder.join(name).exists()).unwrap_or_default();
            self.write(&name, content.len() as u64, content)?;
        }
        Ok(())
    }

    /// The folder to search: the archive's only one, if it has nothing else.
    pub fn top(&self) -> io::Result<PathBuf> {
        let entries: Vec<_> = fs::read_dir(&self.folder)?.take(2).collect::<Result<_, _>>()?;
        Ok(match &entries[..] {
            [only] if only.path().is_dir() => only.path(),
            _ => self.folder.clone(),
        })
    }

    /// `message`, with the archive in the place of the scratch folder.
    pub fn reword(&self, message: &str) -> String {
        message.replace(&text(&self.folder), &text(&self.shown))
    }

    /// A path for an unpacked file that is the same at each import.
    pub fn lasting_path(&self, path: &Path) -> PathBuf {
        self.real.join(path.strip_prefix(&self.folder).unwrap_or(path))
    }

    pub fn claim(self: &Rc<Self>, source: Source) -> Source {
        let longer_names = source.longer_names.map(|name| self.reword(&name));
        Source { place: self.reword(&source.place), longer_names, archive: Some(self.clone()), ..source }
    }
}
