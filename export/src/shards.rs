//! Spreads each table's rows over numbered files, one series for each split.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;

use crate::cell::{Row, Type};
use crate::manifest::{Format, Shard, checksum, shard_path};
use crate::split::Split;
use crate::tables::Table;
use crate::{parquet, text};

/// A file that has reached this size is closed, however few rows it has.
const SHARD_BYTES: u64 = 256 << 20;

pub type Schemas = BTreeMap<Table, Vec<(&'static str, Type)>>;

enum Encoder {
    Parquet(Box<parquet::Writer>),
    Text(text::Writer),
}

struct Open {
    path: String,
    encoder: Encoder,
    rows: u64,
}

pub struct Shards {
    folder: PathBuf,
    format: Format,
    most_rows: u64,
    guard: text::Guard,
    open: BTreeMap<(Table, Split), Open>,
    closed: BTreeMap<(Table, Split), Vec<Shard>>,
    schemas: Schemas,
}

impl Shards {
    pub fn new(folder: PathBuf, format: Format, most_rows: u64, guard: text::Guard) -> Self {
        let (open, closed, schemas) = Default::default();
        Self { folder, format, most_rows, guard, open, closed, schemas }
    }

    fn create(&mut self, table: Table, split: Split, first: &Row) -> anyhow::Result<Open> {
        self.schemas.insert(table, first.iter().map(|(name, cell)| (*name, cell.type_())).collect());
        std::fs::create_dir_all(self.folder.join(table.to_string()))?;
        let path =
            shard_path(table, split, self.closed.get(&(table, split)).map_or(0, Vec::len), self.format);
        let file = self.folder.join(&path);
        let encoder = match self.format {
            Format::Jsonl => Encoder::Text(text::Writer::json(&file)?),
            Format::Csv => Encoder::Text(text::Writer::csv(&file, first, self.guard)?),
            _ => Encoder::Parquet(parquet::Writer::create(&file, &parquet::Layout::of(first, true)?)?.into()),
        };
        Ok(Open { path, encoder, rows: 0 })
    }

    fn close(
        &mut self,
        (table, split): (Table, Split),
        Open { path, encoder, rows }: Open,
    ) -> anyhow::Result<()> {
        let closed = match encoder {
            Encoder::Parquet(writer) => writer.close(),
            Encoder::Text(writer) => writer.close().map_err(Into::into),
        };
        closed.with_context(|| format!("cannot write {path}"))?;
        let xxh128 = checksum(&self.folder.join(&path))?;
        self.closed.entry((table, split)).or_default().push(Shard { path, table, split, rows, xxh128 });
        Ok(())
    }

    pub fn write(&mut self, table: Table, split: Split, row: &Row) -> anyhow::Result<()> {
        let key = (table, split);
        let Some(open) = self.open.get_mut(&key) else {
            let open = self.create(table, split, row).with_context(|| format!("cannot write in {table}"))?;
            self.open.insert(key, open);
            return self.write(table, split, row);
        };
        let written = match &mut open.encoder {
            Encoder::Parquet(writer) => writer.write(row).map(|()| writer.bytes),
            Encoder::Text(writer) => writer.write(row).map(|()| writer.bytes),
        };
        let bytes = written.with_context(|| format!("cannot write {}", open.path))?;
        open.rows += 1;
        if (open.rows >= self.most_rows || bytes >= SHARD_BYTES)
            && let Some(full) = self.open.remove(&key)
        {
            self.close(key, full)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> anyhow::Result<(Vec<Shard>, Schemas)> {
        while let Some((key, open)) = self.open.pop_first() {
            self.close(key, open)?;
        }
        Ok((self.closed.into_values().flatten().collect(), self.schemas))
    }
}
