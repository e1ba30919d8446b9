//! ComPile's Parquet files: a module of bitcode in each row, with its licence, package and language.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::reader::RowIter;
use parquet::record::{Field, Row};
use parquet::schema::types::Type;
use phasemill_schema::id::digest;

use crate::collection::Found;
use crate::{About, Body, Source};

const COLUMNS: [&str; 4] = ["content", "license_expression", "package_source", "language"];
/// Modules can be large, and the reader holds this many.
const BATCH_ROWS: usize = 16;

pub fn is_table(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("parquet"))
}

/// The reader panics on some damage.
fn guarded<T>(read: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(anyhow!("the file is damaged")))
}

/// Its rows and their number, unless it has no `content`.
fn rows(path: &Path) -> anyhow::Result<Option<(u64, RowIter<'static>)>> {
    let file = SerializedFileReader::new(File::open(path)?)?;
    let (schema, count) =
        (file.metadata().file_metadata().schema(), file.metadata().file_metadata().num_rows());
    let fields: Vec<_> =
        schema.get_fields().iter().filter(|field| COLUMNS.contains(&field.name())).cloned().collect();
    if !fields.iter().any(|field| field.name() == COLUMNS[0]) {
        return Ok(None);
    }
    let projection = Type::group_type_builder(schema.name()).with_fields(fields).build()?;
    let rows =
        RowIter::from_file_into(Box::new(file)).with_batch_size(BATCH_ROWS).project(Some(projection))?;
    Ok(Some((count as u64, rows)))
}

/// Rows have no names, so a module goes by its package and a digest, whichever shard it is in.
fn source(row: &Row, place: String) -> Source {
    let [content, license, package, language] = COLUMNS.map(|column| {
        row.get_column_iter().find_map(|(name, field)| match field {
            Field::Bytes(bytes) if name == column => Some(bytes.data()),
            Field::Str(text) if name == column => Some(text.as_bytes()),
            _ => None,
        })
    });
    let Some(content) = content else {
        return Source::broken(Path::new(&place), anyhow!("its `content` is empty"));
    };
    let [license, package, language] = [license, package, language].map(|bytes| {
        Some(String::from_utf8_lossy(bytes?).trim().replace('\0', "")).filter(|text| !text.is_empty())
    });
    let short = package.as_deref().and_then(|package| package.rsplit('/').find(|part| !part.is_empty()));
    let name = format!(
        "{:.100}/{:016x}",
        short.unwrap_or("unknown").trim_end_matches(".git"),
        digest([content]) as u64
    );
    let language = language.map(|name| name.to_lowercase().replace("cpp", "c++"));
    Source {
        about: About { license, language, source: package },
        ..Source::new(name, place, Body::Module(content.into()))
    }
}

fn list(path: PathBuf) -> impl Iterator<Item = Source> {
    let (mut open, mut number, mut has_failed) = (None, 0, false);
    std::iter::from_fn(move || {
        number += 1;
        let place = format!("row {number} of {}", path.display());
        let next = guarded(|| match &mut open {
            _ if has_failed => Ok(None),
            Some((_, rows)) => Ok(RowIter::next(rows).transpose()?),
            vacant => {
                Ok(vacant.insert(rows(&path)?.context("the file has changed")?).1.next().transpose()?)
            }
        });
        has_failed = next.is_err();
        Some(match next.transpose()? {
            Ok(row) => source(&row, place),
            Err(error) => Source::broken(Path::new(&place), error.context("the rest cannot be read")),
        })
    })
}

/// There is nothing in a table of some other kind.
pub fn open(path: &Path) -> anyhow::Result<Option<Found>> {
    let (count, path) = (guarded(|| rows(path))?.map(|(count, _)| count), path.to_owned());
    Ok(count.map(|count| Found::many(count, move || list(path.clone()))))
}
