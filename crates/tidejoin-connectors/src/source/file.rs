//! An open file of any format, as a sequence of pieces that any thread can decode.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, StringArray};
use arrow::datatypes::{Field, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use tidejoin_columnar::batch_of;
use tidejoin_operators::{Error, Result};
use tidejoin_runtime::{Cursor, Offset};
use xxhash_rust::xxh3::xxh3_64;

use super::columns::{Origin, folder_value};
use crate::parquet_schema::{open_parquet, unless_damaged};
use crate::text::blocks::{Block, Blocks};
use crate::text::csv::{self, Dialect};
use crate::text::header::read_header;
use crate::text::{Cells, Fault, Span, debezium, json};
use crate::{Changelog, Format, Layout};

const PARQUET_BATCH_ROWS: usize = 8_192;
const PARQUET_BATCH_BYTES: i64 = 16 << 20;

/// How to find the wanted columns in a block of text.
pub(crate) enum Splitter {
    Csv {
        dialect: Dialect,
        width: usize,
        origins: Vec<Origin>,
    },
    /// `folders` has, for some of the names, the JSON value of the rows that have none of their own.
    Json {
        names: Vec<String>,
        changelog: Option<Changelog>,
        folders: Vec<(usize, String)>,
    },
}

impl Splitter {
    pub fn csv(
        path: &Path,
        dialect: Dialect,
        header: &[String],
        layout: &Layout,
        names: &[String],
    ) -> Result<Self> {
        Ok(Self::Csv { dialect, width: header.len(), origins: layout.locate(path, header, names)? })
    }

    pub fn json(path: &Path, layout: &Layout, names: Vec<String>) -> Self {
        let as_json = |text: String| match text.parse::<i64>() {
            Ok(number) if number.to_string() == text => text,
            _ => serde_json::Value::from(text).to_string(),
        };
        let folders = names.iter().enumerate();
        let folders =
            folders.filter_map(|(at, name)| Some((at, as_json(folder_value(path, name)??))));
        Self::Json { folders: folders.collect(), names, changelog: layout.changelog }
    }

    pub fn split(&self, block: Block) -> Split {
        match self {
            Self::Csv { dialect, width, origins } => {
                let mut cells = csv::split(block, *dialect, *width, &own_columns(origins));
                for (at, origin) in origins.iter().enumerate() {
                    if let Origin::Constant(value) = origin {
                        let append =
                            |value: &String| Span::append(&mut cells.text, value.as_bytes());
                        let cell = value.as_ref().map_or(Span::NULL, append);
                        cells.columns.insert(at, vec![cell; cells.records.len()]);
                    }
                }
                Split::of(cells, false)
            }
            Self::Json { names, changelog, folders } => {
                let mut split = match changelog {
                    None => Split::of(json::split(block, names), true),
                    Some(changelog) => debezium::split(block, names, *changelog),
                };
                for (at, value) in folders {
                    let value = Span::append(&mut split.text, value.as_bytes());
                    if let Raw::Text { cells, .. } = &mut split.columns[*at] {
                        cells
                            .iter_mut()
                            .filter(|cell| **cell == Span::NULL)
                            .for_each(|cell| *cell = value);
                    }
                }
                split
            }
        }
    }
}

fn own_columns(origins: &[Origin]) -> Vec<usize> {
    let index = |origin: &Origin| if let Origin::Own(index) = origin { Some(*index) } else { None };
    origins.iter().filter_map(index).collect()
}

/// The wanted columns of a batch that was read from a file.
fn arrange(read: &RecordBatch, origins: &[Origin], names: &[String]) -> Result<RecordBatch> {
    let columns = origins.iter().zip(names).map(|(origin, name)| {
        let constant: ArrayRef = match origin {
            Origin::Own(at) => {
                return (read.schema().field(*at).clone(), Arc::clone(read.column(*at)));
            }
            Origin::Constant(None) => Arc::new(NullArray::new(read.num_rows())),
            Origin::Constant(Some(value)) => {
                Arc::new(StringArray::new_repeated(value, read.num_rows()))
            }
        };
        (Field::new(name, constant.data_type().clone(), true), constant)
    });
    let (fields, columns): (Vec<_>, _) = columns.unzip();
    batch_of(&Schema::new(fields).into(), columns, read.num_rows())
}

pub(crate) enum Piece {
    Text(Block, Arc<Splitter>),
    /// The wanted columns as the file has them, and the number of the first row, counted from 1.
    Arrow(RecordBatch, u64),
    Split(Split),
}

/// A column's values, before they are read as its type.
pub(crate) enum Raw {
    Text { cells: Vec<Span>, is_json: bool },
    Array(ArrayRef),
}

/// Records of text, with their columns found.
pub(crate) struct Split {
    pub text: Vec<u8>,
    pub columns: Vec<Raw>,
    pub records: Vec<Span>,
    pub offsets: Vec<u64>,
    pub faults: Vec<Fault>,
    /// The offsets of the records that move no watermark.
    pub snapshots: Vec<u64>,
}

impl Split {
    pub fn of(Cells { text, columns, records, lines, faults }: Cells, is_json: bool) -> Self {
        let columns = columns.into_iter().map(|cells| Raw::Text { cells, is_json }).collect();
        Self { text, columns, records, offsets: lines, faults, snapshots: Vec::new() }
    }
}

pub(crate) enum Contents {
    Empty,
    Text(Blocks, Arc<Splitter>),
    Parquet {
        reader: ParquetRecordBatchReader,
        origins: Vec<Origin>,
        names: Vec<String>,
        row: u64,
        all_rows: u64,
        identity: [u64; 3],
    },
}

/// A Parquet file's length, and a hash of its end, which describes all the rest.
fn parquet_identity(path: &Path) -> std::io::Result<[u64; 3]> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut end = vec![0; length.min(16 << 10) as usize];
    let start = length - end.len() as u64;
    file.read_exact_at(&mut end, start)?;
    Ok([length, xxh3_64(&end), 0])
}

/// The error for a file that is not what a checkpoint has read.
pub(super) fn changed() -> Error {
    Error::failed(
        "it has been truncated or replaced since the checkpoint, so rows would be lost or repeated. Put it back as it was, or start over with a new --state",
    )
}

impl Contents {
    /// Opens a file to read the columns with these names, from its start or from a cursor.
    pub fn open(
        path: &Path,
        layout: &Layout,
        names: Vec<String>,
        from: Option<Cursor>,
    ) -> Result<Self> {
        let from = from.filter(|cursor| cursor.more[0] > 0);
        let mut contents =
            Self::open_at(path, layout, names, from.map_or(1, |cursor| cursor.offset.0))?;
        let is_same = match (&mut contents, from) {
            (_, None) => true,
            (Self::Text(blocks, _), Some(cursor)) => blocks.resume(path, cursor)?,
            (contents, Some(cursor)) => contents.cursor().more[..2] == cursor.more[..2],
        };
        if is_same { Ok(contents) } else { Err(changed()) }
    }

    fn open_at(path: &Path, layout: &Layout, names: Vec<String>, row: u64) -> Result<Self> {
        match layout.format {
            Format::Json => {
                let mut blocks = Blocks::open(path, layout)?;
                blocks.fit(names.len());
                Ok(Self::Text(blocks, Arc::new(Splitter::json(path, layout, names))))
            }
            Format::Csv(_) | Format::Table => {
                let mut blocks = Blocks::open(path, layout)?;
                let header = read_header(&mut blocks, &layout.for_header(path))?;
                let Some(dialect) = blocks.dialect else {
                    return Ok(Self::Empty);
                };
                Ok(Self::Text(
                    blocks,
                    Arc::new(Splitter::csv(path, dialect, &header, layout, &names)?),
                ))
            }
            Format::Parquet => {
                let builder = open_parquet(path)?;
                let columns: Vec<_> =
                    builder.schema().fields().iter().map(|field| field.name().clone()).collect();
                let mut origins = layout.locate(path, &columns, &names)?;
                let roots = Vec::from_iter(BTreeSet::from_iter(own_columns(&origins)));
                for origin in &mut origins {
                    if let Origin::Own(index) = origin {
                        *index = roots.partition_point(|root| root < index);
                    }
                }
                let all_rows = builder.metadata().file_metadata().num_rows() as u64;
                let groups = builder.metadata().row_groups().iter();
                let widest = groups
                    .map(|group| group.total_byte_size() / group.num_rows().max(1))
                    .fold(1, Ord::max);
                let rows = ((PARQUET_BATCH_BYTES / widest) as usize).clamp(1, PARQUET_BATCH_ROWS);
                let mask = ProjectionMask::roots(builder.parquet_schema(), roots);
                let rows = layout.block_rows.map_or(rows, |most| most.min(rows));
                let builder = if row > 1 { builder.with_offset(row as usize - 1) } else { builder };
                let reader =
                    unless_damaged(|| builder.with_projection(mask).with_batch_size(rows).build())?;
                let identity = parquet_identity(path).map_err(Error::failed)?;
                Ok(Self::Parquet { reader, origins, names, row, all_rows, identity })
            }
        }
    }

    /// Where the next piece starts.
    pub fn cursor(&self) -> Cursor {
        match self {
            Self::Empty => Cursor::default(),
            Self::Text(blocks, _) => blocks.cursor(),
            Self::Parquet { row, identity, .. } => Cursor { offset: Offset(*row), more: *identity },
        }
    }

    pub fn next(&mut self) -> Result<Option<Piece>> {
        match self {
            Self::Empty => Ok(None),
            Self::Text(blocks, splitter) => {
                Ok(blocks.next()?.map(|block| Piece::Text(block, Arc::clone(splitter))))
            }
            Self::Parquet { reader, origins, names, row, .. } => {
                let batch = unless_damaged(|| reader.next().transpose())
                    .map_err(|error| error.at(format_args!("after row {}", *row - 1)))?;
                let batch = batch.map(|batch| arrange(&batch, origins, names)).transpose()?;
                Ok(batch.map(|batch| {
                    *row += batch.num_rows() as u64;
                    Piece::Arrow(batch.clone(), *row - batch.num_rows() as u64)
                }))
            }
        }
    }
}
