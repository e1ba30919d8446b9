//! Tables on standard output: CSV when it is piped, and aligned columns for people.

use std::borrow::Cow;
use std::io::{self, IsTerminal, StdoutLock, Write};

use phasemill_services::store::{Column, Piece, Store};

/// `text` without the control characters by which it could command a terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() && c != '\n' && c != '\t' { char::REPLACEMENT_CHARACTER } else { c })
        .collect()
}

/// Whether the reader of standard output has had enough, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.is::<ClosedPipe>()
}

#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
struct ClosedPipe;

fn stdout_error(error: io::Error) -> anyhow::Error {
    if error.kind() == io::ErrorKind::BrokenPipe {
        ClosedPipe.into()
    } else {
        anyhow::Error::new(error).context("writing the output")
    }
}

pub fn print_bytes(bytes: &[u8]) -> anyhow::Result<()> {
    io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()).map_err(stdout_error)
}

pub fn print_line(text: &str) -> anyhow::Result<()> {
    print_bytes(format!("{}\n", printable(text)).as_bytes())
}

pub fn aligned(header: &[&str]) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    if io::stdout().is_terminal() {
        table.set_content_arrangement(comfy_table::ContentArrangement::Dynamic);
    }
    table
}

enum Sink {
    Csv(Box<csv::Writer<StdoutLock<'static>>>),
    Terminal(Option<Box<comfy_table::Table>>),
}

pub struct Table {
    sink: Sink,
    /// For each column, whether its text has to be kept from becoming a spreadsheet's formula.
    guarded: Vec<bool>,
    raw: bool,
}

pub fn inert(text: &str) -> Cow<'_, str> {
    let formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
    if formula { format!("'{text}").into() } else { text.into() }
}

impl Table {
    pub fn new(raw: bool) -> Self {
        let sink = match io::stdout().is_terminal() {
            true => Sink::Terminal(None),
            false => {
                Sink::Csv(Box::new(csv::WriterBuilder::new().flexible(true).from_writer(io::stdout().lock())))
            }
        };
        Self { sink, guarded: Vec::new(), raw }
    }

    pub fn add(&mut self, piece: Piece) -> anyhow::Result<()> {
        let cells: Vec<Cow<str>> = match &piece {
            Piece::Header(columns) => {
                self.flush()?;
                self.guarded = columns.iter().map(|column| column.is_text && !self.raw).collect();
                columns.iter().map(|Column { name, .. }| name.into()).collect()
            }
            Piece::Row(cells) => cells.iter().map(|cell| cell.unwrap_or_default().into()).collect(),
        };
        match &mut self.sink {
            Sink::Csv(writer) => {
                let cells = cells
                    .iter()
                    .zip(&self.guarded)
                    .map(|(cell, guarded)| if *guarded { inert(cell) } else { cell[..].into() });
                let written = cells.into_iter().try_for_each(|cell| writer.write_field(cell.as_bytes()));
                match written.and_then(|()| writer.write_record(None::<&[u8]>)).map_err(csv::Error::into_kind)
                {
                    Err(csv::ErrorKind::Io(error)) => return Err(stdout_error(error)),
                    other => other.map_err(|kind| anyhow::anyhow!("writing CSV: {kind:?}"))?,
                }
            }
            Sink::Terminal(Some(table)) => _ = table.add_row(cells.iter().map(|cell| printable(cell))),
            Sink::Terminal(vacant) => {
                *vacant = Some(aligned(&cells.iter().map(|cell| &**cell).collect::<Vec<_>>()).into())
            }
        }
        Ok(())
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        match &mut self.sink {
            Sink::Csv(writer) => writer.flush().map_err(stdout_error),
            Sink::Terminal(table) => table.take().map_or(Ok(()), |table| print_line(&table.trim_fmt())),
        }
    }

    /// Prints rows that do not come from the database.
    pub fn print<const N: usize>(
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> anyhow::Result<()> {
        let mut table = Self::new(false);
        table
            .add(Piece::Header(header.map(|name| Column { name: name.to_owned(), is_text: true }).into()))?;
        for row in rows {
            table.add(Piece::Row(row.iter().map(|cell| Some(&**cell)).collect()))?;
        }
        table.flush()
    }

    pub async fn print_query(store: &Store, query: &str, raw: bool) -> anyhow::Result<()> {
        let mut table = Self::new(raw);
        store.query(query, |piece| table.add(piece)).await?;
        table.flush()
    }
}

/// `text` as an SQL string.
pub fn sql_string(text: &str) -> String {
    let quoted = text.replace('\'', "''");
    if text.contains('\\') { format!("E'{}'", quoted.replace('\\', "\\\\")) } else { format!("'{quoted}'") }
}
