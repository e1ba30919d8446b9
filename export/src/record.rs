//! Reads the rows of a Parquet export, and compares them with the rows that an export would make.

use std::collections::VecDeque;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use ::parquet::file::reader::{FileReader, SerializedFileReader};
use ::parquet::record::Field;
use ::parquet::record::reader::RowIter;
use ::parquet::schema::types::Type;
use anyhow::{Context, anyhow, bail, ensure};
use phasemill_schema::id::StateId;

use crate::cell::{Cell, Row, hex};
use crate::manifest::Manifest;
use crate::split::Split;
use crate::tables::Table;

/// These follow from the rest, and are too large to read for nothing.
const UNREAD: [&str; 4] = ["ir_before", "ir_after", "source_before", "source_after"];

/// What a column can be read as. No number in a table is negative, but for a change in size.
pub trait FromField: Sized {
    fn from_field(field: &Field) -> Option<Self>;
}

macro_rules! from_fields {
    ($($rust:ty: $pattern:pat => $value:expr),* $(,)?) => {$(
        impl FromField for $rust {
            fn from_field(field: &Field) -> Option<Self> {
                if let $pattern = field { $value } else { None }
            }
        }
    )*};
}

/// Binary data, as opposed to a list of numbers.
pub struct Bytes(pub Vec<u8>);

from_fields! {
    bool: Field::Bool(value) => Some(*value),
    u16: Field::Int(value) => i16::try_from(*value).ok()?.try_into().ok(),
    u32: Field::Int(value) => (*value).try_into().ok(),
    u64: Field::Long(value) => (*value).try_into().ok(),
    i64: Field::Long(value) => Some(*value),
    f64: Field::Double(value) => Some(*value).filter(|value| value.is_finite() && *value >= 0.0),
    u128: Field::Str(text) => text.parse().ok().map(|StateId(id)| id),
    String: Field::Str(text) => Some(text.clone()).filter(|text| !text.contains('\0')),
    Bytes: Field::Bytes(bytes) => Some(Bytes(bytes.data().to_vec())),
}

impl<T: FromField> FromField for Option<T> {
    fn from_field(field: &Field) -> Option<Self> {
        if *field == Field::Null { Some(None) } else { T::from_field(field).map(Some) }
    }
}

impl<T: FromField> FromField for Vec<T> {
    fn from_field(field: &Field) -> Option<Self> {
        let Field::ListInternal(list) = field else { return None };
        list.elements().iter().map(T::from_field).collect()
    }
}

fn same(cell: &Cell, field: &Field) -> bool {
    match (cell, field) {
        (Cell::Null(_), Field::Null) => true,
        (Cell::Bool(ours), Field::Bool(theirs)) => ours == theirs,
        (Cell::Int(ours), Field::Int(theirs)) => ours == theirs,
        (Cell::Long(ours), Field::Long(theirs)) => ours == theirs,
        // A number that came by way of JSON may differ in its last digit.
        (Cell::Double(ours), Field::Double(theirs)) => (ours - theirs).abs() <= ours.abs() * 1e-15,
        (Cell::Id(ours), Field::Str(theirs)) => hex(*ours) == theirs.as_bytes(),
        (Cell::Text(ours), Field::Str(theirs)) => ours == theirs,
        (Cell::Bytes(ours), Field::Bytes(theirs)) => *ours == theirs.data(),
        (Cell::Ints(ours), Field::ListInternal(theirs)) => {
            let mut pairs = ours.iter().zip(theirs.elements());
            ours.len() == theirs.len() && pairs.all(|(ours, theirs)| same(&Cell::Int(*ours), theirs))
        }
        (Cell::List(_, ours), Field::ListInternal(theirs)) => {
            ours.len() == theirs.len()
                && ours.iter().zip(theirs.elements()).all(|(ours, theirs)| same(ours, theirs))
        }
        _ => false,
    }
}

pub struct Record(Vec<(String, Field)>);

impl Record {
    fn field(&self, name: &str) -> anyhow::Result<&Field> {
        let found = self.0.iter().find(|(known, _)| known == name);
        Ok(&found.with_context(|| format!("the column {name} is missing"))?.1)
    }

    pub fn get<T: FromField>(&self, name: &str) -> anyhow::Result<T> {
        T::from_field(self.field(name)?).with_context(|| format!("its {name} is not valid"))
    }

    /// Fails unless it has all that `row` has.
    pub fn check(&self, row: &Row) -> anyhow::Result<()> {
        for (name, cell) in row {
            ensure!(same(cell, self.field(name)?), "its {name} does not agree with the rest of the export");
        }
        Ok(())
    }
}

/// The rows of one table of one split, across its files.
pub struct Records {
    table: Table,
    folder: PathBuf,
    /// The files that have not been read to their ends.
    paths: VecDeque<String>,
    open: Option<RowIter<'static>>,
    held: Option<Record>,
}

fn open(path: &Path) -> anyhow::Result<RowIter<'static>> {
    let file = SerializedFileReader::new(File::open(path)?)?;
    let schema = file.metadata().file_metadata().schema();
    let fields = schema.get_fields().iter().filter(|field| !UNREAD.contains(&field.name())).cloned();
    let projection = Type::group_type_builder(schema.name()).with_fields(fields.collect()).build()?;
    Ok(RowIter::from_file_into(Box::new(file)).project(Some(projection))?)
}

impl Records {
    pub fn new(folder: &Path, manifest: &Manifest, table: Table, split: Split) -> Self {
        let paths = manifest.shards(table, split).map(|shard| shard.path.clone()).collect();
        Self { table, folder: folder.to_owned(), paths, open: None, held: None }
    }

    pub fn next(&mut self) -> anyhow::Result<Option<Record>> {
        while self.held.is_none()
            && let Some(path) = self.paths.front()
        {
            let read = || {
                let rows = match &mut self.open {
                    Some(rows) => rows,
                    vacant => vacant.insert(open(&self.folder.join(path))?),
                };
                Ok(rows.next().transpose()?)
            };
            // The reader panics at some malformed files.
            let row =
                catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(anyhow!("it is malformed")));
            self.held =
                row.with_context(|| format!("cannot read {path}"))?.map(|row| Record(row.into_columns()));
            if self.held.is_none() {
                self.open = None;
                self.paths.pop_front();
            }
        }
        Ok(self.held.take())
    }

    /// The next row, if it belongs to `program`.
    pub fn next_of(&mut self, program: &str) -> anyhow::Result<Option<Record>> {
        self.held = self.next()?;
        let is_ours =
            |record: &mut Record| record.field("program").is_ok_and(|name| same(&Cell::Text(program), name));
        Ok(self.held.take_if(is_ours))
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        let Some(record) = self.next()? else { return Ok(()) };
        bail!("a row of {} for `{}` is out of place", self.table, record.get::<String>("program")?)
    }
}
