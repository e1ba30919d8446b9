//! Encodes rows as JSON Lines or CSV.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use serde::Serializer;

use crate::cell::{Cell, Row, hex};

/// What is done to text in CSV, to keep it from becoming a spreadsheet's formula.
pub type Guard = fn(&str) -> Cow<str>;

const BUFFER_BYTES: usize = 1 << 18;

enum Sink {
    Json(BufWriter<File>),
    Csv(Box<csv::Writer<File>>, Guard),
}

pub struct Writer {
    sink: Sink,
    scratch: Vec<u8>,
    /// About the size of the file.
    pub bytes: u64,
}

impl Writer {
    pub fn json(path: &Path) -> anyhow::Result<Self> {
        let sink = Sink::Json(BufWriter::with_capacity(BUFFER_BYTES, File::create(path)?));
        Ok(Self { sink, scratch: Vec::new(), bytes: 0 })
    }

    pub fn csv(path: &Path, first: &Row, guard: Guard) -> anyhow::Result<Self> {
        let mut file = csv::WriterBuilder::new().buffer_capacity(BUFFER_BYTES).from_path(path)?;
        file.write_record(first.iter().map(|(name, _)| name))?;
        Ok(Self { sink: Sink::Csv(file.into(), guard), scratch: Vec::new(), bytes: 0 })
    }

    pub fn write(&mut self, row: &Row) -> anyhow::Result<()> {
        let scratch = &mut self.scratch;
        match &mut self.sink {
            Sink::Json(file) => {
                scratch.clear();
                serde_json::Serializer::new(&mut *scratch)
                    .collect_map(row.iter().map(|(name, cell)| (name, cell)))?;
                scratch.push(b'\n');
                file.write_all(scratch)?;
                self.bytes += scratch.len() as u64;
            }
            Sink::Csv(file, guard) => {
                for (_, cell) in row {
                    scratch.clear();
                    match cell {
                        Cell::Null(_) => {}
                        Cell::Id(id) => scratch.extend(hex(*id)),
                        Cell::Text(text) => scratch.extend(guard(text).as_bytes()),
                        _ => serde_json::to_writer(&mut *scratch, cell)?,
                    }
                    file.write_field(&*scratch)?;
                    self.bytes += scratch.len() as u64 + 1;
                }
                file.write_record(None::<&[u8]>)?;
            }
        }
        Ok(())
    }

    pub fn close(self) -> std::io::Result<()> {
        match self.sink {
            Sink::Json(mut file) => file.flush(),
            Sink::Csv(mut file, _) => file.flush(),
        }
    }
}
