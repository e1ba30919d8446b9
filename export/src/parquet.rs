//! Encodes rows as Parquet. A full row group is compressed on another thread while the next is gathered.

use std::fs::File;
use std::iter::repeat_n;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use ::parquet::basic::{Compression, ZstdLevel};
use ::parquet::column::writer::ColumnWriter;
use ::parquet::data_type::ByteArray;
use ::parquet::file::properties::{EnabledStatistics, WriterProperties};
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;
use ::parquet::schema::types::{SchemaDescriptor, TypePtr};

use crate::cell::{Cell, Kind, Row, Type, hex};

/// The memory of a row group, before it is encoded.
const GROUP_BYTES: usize = 16 << 20;

/// The definition levels of a list's entries. A scalar is defined at 1.
const EMPTY: i16 = 1;
const NULL_ELEMENT: i16 = 2;

/// The schema and settings of the files whose rows are like one.
pub struct Layout {
    schema: TypePtr,
    properties: Arc<WriterProperties>,
}

fn declare(name: &str, Type { kind, is_list }: Type) -> String {
    let (physical, logical) = match kind {
        Kind::Bool => ("boolean", ""),
        Kind::Int => ("int32", ""),
        Kind::Long => ("int64", ""),
        Kind::Double => ("double", ""),
        Kind::Id | Kind::Text => ("binary", "(STRING)"),
        Kind::Bytes => ("binary", ""),
    };
    match is_list {
        true => format!(
            "optional group {name} (LIST) {{ repeated group list {{ optional {physical} element {logical}; }} }}"
        ),
        false => format!("optional {physical} {name} {logical};"),
    }
}

impl Layout {
    /// Neighbouring columns called `group.name` become a struct. Without `compress`, which does not repay
    /// itself in a small file, there are no dictionaries or statistics either.
    pub fn of(row: &Row, compress: bool) -> anyhow::Result<Self> {
        let group = |name: &'static str| name.split_once('.').map(|(group, _)| group);
        let fields = row.chunk_by(|(one, _), (other, _)| group(one) == group(other)).map(|columns| {
            let declared = columns
                .iter()
                .map(|(name, cell)| declare(name.rsplit('.').next().unwrap_or(name), cell.type_()));
            let declared = declared.collect::<Vec<_>>().join(" ");
            group(columns[0].0)
                .map(|group| format!("required group {group} {{ {declared} }}"))
                .unwrap_or(declared)
        });
        let schema =
            Arc::new(parse_message_type(&format!("message row {{ {} }}", fields.collect::<String>()))?);

        let mut properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_dictionary_page_size_limit(GROUP_BYTES)
            .set_statistics_enabled(EnabledStatistics::None);
        if compress {
            properties = properties.set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?));
            for (column, (_, cell)) in SchemaDescriptor::new(schema.clone()).columns().iter().zip(row) {
                let (Type { kind, is_list }, path) = (cell.type_(), column.path());
                if !is_list && kind != Kind::Bytes {
                    properties =
                        properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::Chunk);
                }
                // Vectors and ids repeat whole, which zstd finds sooner than a dictionary does.
                let repeats = kind == Kind::Text || !is_list && kind != Kind::Id;
                properties = properties.set_column_dictionary_enabled(path.clone(), repeats);
            }
        }
        Ok(Self { schema, properties: Arc::new(properties.build()) })
    }
}

/// One column of a row group. Its type decides which of the vectors of values is used.
#[derive(Default)]
struct Column {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    bools: Vec<bool>,
    ints: Vec<i32>,
    longs: Vec<i64>,
    doubles: Vec<f64>,
    bytes: Vec<u8>,
    lengths: Vec<usize>,
}

fn push<T: Copy>(values: &mut Vec<T>, more: &[T]) -> usize {
    values.extend_from_slice(more);
    size_of_val(more)
}

impl Column {
    fn push_bytes(&mut self, bytes: &[u8]) -> usize {
        push(&mut self.lengths, &[bytes.len()]) + push(&mut self.bytes, bytes)
    }

    /// Adds the levels of a list that is to follow, as if it had no null.
    fn push_list(&mut self, length: usize) -> usize {
        self.repetitions.push(0);
        if length == 0 {
            self.definitions.push(EMPTY);
        }
        self.repetitions.extend(repeat_n(1, length.saturating_sub(1)));
        4 * length
    }

    /// Returns about how many bytes it added. `absent` is the definition level of a null here.
    fn push(&mut self, cell: &Cell, absent: i16) -> usize {
        let bytes = match cell {
            Cell::Null(type_) => {
                self.repetitions.extend(type_.is_list.then_some(0));
                return push(&mut self.definitions, &[absent]);
            }
            Cell::Ints(values) => {
                self.definitions.extend(repeat_n(NULL_ELEMENT + 1, values.len()));
                return self.push_list(values.len()) + push(&mut self.ints, values);
            }
            Cell::List(_, cells) => {
                let values: usize = cells.iter().map(|cell| self.push(cell, NULL_ELEMENT)).sum();
                return self.push_list(cells.len()) + values;
            }
            Cell::Bool(value) => push(&mut self.bools, &[*value]),
            Cell::Int(value) => push(&mut self.ints, &[*value]),
            Cell::Long(value) => push(&mut self.longs, &[*value]),
            Cell::Double(value) => push(&mut self.doubles, &[*value]),
            Cell::Id(id) => self.push_bytes(&hex(*id)),
            Cell::Text(text) => self.push_bytes(text.as_bytes()),
            Cell::Bytes(bytes) => self.push_bytes(bytes),
        };
        bytes + push(&mut self.definitions, &[absent + 1])
    }

    fn write(self, writer: &mut ColumnWriter) -> ::parquet::errors::Result<usize> {
        let definitions = Some(&self.definitions[..]);
        let repetitions = Some(&self.repetitions[..]).filter(|levels| !levels.is_empty());
        match writer {
            ColumnWriter::BoolColumnWriter(to) => to.write_batch(&self.bools, definitions, repetitions),
            ColumnWriter::Int32ColumnWriter(to) => to.write_batch(&self.ints, definitions, repetitions),
            ColumnWriter::Int64ColumnWriter(to) => to.write_batch(&self.longs, definitions, repetitions),
            ColumnWriter::DoubleColumnWriter(to) => to.write_batch(&self.doubles, definitions, repetitions),
            ColumnWriter::ByteArrayColumnWriter(to) => {
                let (all, mut end) = (ByteArray::from(self.bytes), 0);
                let values = self.lengths.iter().map(|length| {
                    end += length;
                    all.slice(end - length, *length)
                });
                to.write_batch(&values.collect::<Vec<_>>(), definitions, repetitions)
            }
            _ => unreachable!("no layout declares another type"),
        }
    }
}

type FileWriter = SerializedFileWriter<File>;

fn write_group(mut file: FileWriter, columns: Vec<Column>) -> anyhow::Result<FileWriter> {
    let mut group = file.next_row_group()?;
    for column in columns {
        let mut writer = group.next_column()?.expect("every row has the layout's columns");
        column.write(writer.untyped())?;
        writer.close()?;
    }
    group.close()?;
    Ok(file)
}

pub struct Writer {
    /// The file is either here, or with the thread.
    file: Option<FileWriter>,
    thread: Option<JoinHandle<anyhow::Result<FileWriter>>>,
    columns: Vec<Column>,
    gathered_bytes: usize,
    /// The size of the file, as last seen.
    pub bytes: u64,
}

impl Writer {
    pub fn create(path: &Path, Layout { schema, properties }: &Layout) -> anyhow::Result<Self> {
        let file = Some(FileWriter::new(File::create(path)?, schema.clone(), properties.clone())?);
        Ok(Self { file, thread: None, columns: Vec::new(), gathered_bytes: 0, bytes: 0 })
    }

    fn take_file(&mut self) -> anyhow::Result<FileWriter> {
        match self.thread.take() {
            Some(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            None => Ok(self.file.take().expect("a writer that has failed is not used again")),
        }
    }

    pub fn write(&mut self, row: &Row) -> anyhow::Result<()> {
        self.columns.resize_with(row.len(), Column::default);
        for (column, (_, cell)) in self.columns.iter_mut().zip(row) {
            self.gathered_bytes += column.push(cell, 0);
        }
        if self.gathered_bytes >= GROUP_BYTES {
            let (file, columns) = (self.take_file()?, std::mem::take(&mut self.columns));
            (self.gathered_bytes, self.bytes) = (0, file.bytes_written() as u64);
            self.thread = Some(thread::spawn(move || write_group(file, columns)));
        }
        Ok(())
    }

    pub fn close(mut self) -> anyhow::Result<()> {
        let file = self.take_file()?;
        if self.columns.is_empty() { file } else { write_group(file, self.columns)? }.into_inner()?;
        Ok(())
    }
}
