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
use tidejoin_formats::parquet_schema::unless_damaged;
use tidejoin_formats::text::blocks::{Blocks, FilePosition};
use tidejoin_formats::text::csv::Dialect;
use tidejoin_formats::text::header::read_header;
use tidejoin_formats::text::splitter::{Origin, Splitter, own_columns};
use tidejoin_formats::{Format, Layout, Piece};
use tidejoin_operators::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::columns::{folder_value, for_header, locate};
use crate::open::{bytes_from, open_blocks, open_parquet};

const PARQUET_BATCH_ROWS: usize = 8_192;
const PARQUET_BATCH_BYTES: i64 = 16 << 20;

pub(super) fn csv_splitter(
    path: &Path,
    dialect: Dialect,
    header: &[String],
    layout: &Layout,
    names: &[String],
) -> Result<Splitter> {
    Ok(Splitter::Csv {
        dialect,
        width: header.len(),
        origins: locate(layout, path, header, names)?,
    })
}

pub(super) fn json_splitter(path: &Path, layout: &Layout, names: Vec<String>) -> Splitter {
    let as_json = |text: String| match text.parse::<i64>() {
        Ok(number) if number.to_string() == text => text,
        _ => serde_json::Value::from(text).to_string(),
    };
    let folders = names.iter().enumerate();
    let folders = folders.filter_map(|(at, name)| Some((at, as_json(folder_value(path, name)??))));
    Splitter::Json { folders: folders.collect(), names, changelog: layout.changelog }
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

pub(crate) enum Contents {
    Empty,
    Text(Blocks, Arc<Splitter>),
    Parquet {
        reader: ParquetRecordBatchReader,
        origins: Vec<Origin>,
        names: Vec<String>,
        row: u64,
        all_rows: u64,
        identity: [u64; 2],
    },
}

/// A Parquet file's length, and a hash of its footer, which describes the rest of the file.
fn parquet_identity(path: &Path) -> std::io::Result<[u64; 2]> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut end = vec![0; length.min(16 << 10) as usize];
    let start = length - end.len() as u64;
    file.read_exact_at(&mut end, start)?;
    Ok([length, xxh3_64(&end)])
}

/// The error for a file that has changed since the checkpoint.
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
        from: Option<FilePosition>,
    ) -> Result<Self> {
        let from = from.filter(|cursor| cursor.bytes > 0);
        let mut contents =
            Self::open_at(path, layout, names, from.map_or(1, |cursor| cursor.record))?;
        let is_same = match (&mut contents, from) {
            (_, None) => true,
            (Self::Text(blocks, _), Some(cursor)) => {
                blocks.resume(cursor, |offset| bytes_from(path, offset))?
            }
            (contents, Some(cursor)) => {
                let now = contents.position();
                (now.bytes, now.checksum) == (cursor.bytes, cursor.checksum)
            }
        };
        if is_same { Ok(contents) } else { Err(changed()) }
    }

    fn open_at(path: &Path, layout: &Layout, names: Vec<String>, row: u64) -> Result<Self> {
        match layout.format {
            Format::Json => {
                let mut blocks = open_blocks(path, layout)?;
                blocks.fit(names.len());
                Ok(Self::Text(blocks, Arc::new(json_splitter(path, layout, names))))
            }
            Format::Csv(_) | Format::Table => {
                let mut blocks = open_blocks(path, layout)?;
                let header = read_header(&mut blocks, &for_header(layout, path))?;
                let Some(dialect) = blocks.dialect else {
                    return Ok(Self::Empty);
                };
                Ok(Self::Text(
                    blocks,
                    Arc::new(csv_splitter(path, dialect, &header, layout, &names)?),
                ))
            }
            Format::Parquet => {
                let builder = open_parquet(path)?;
                let columns: Vec<_> =
                    builder.schema().fields().iter().map(|field| field.name().clone()).collect();
                let mut origins = locate(layout, path, &columns, &names)?;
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
    pub fn position(&self) -> FilePosition {
        match self {
            Self::Empty => FilePosition::default(),
            Self::Text(blocks, _) => blocks.position(),
            Self::Parquet { row, identity: [bytes, checksum], .. } => {
                FilePosition { record: *row, bytes: *bytes, checksum: *checksum, stamp: 0 }
            }
        }
    }

    pub fn next(&mut self) -> Result<Option<Piece>> {
        match self {
            Self::Empty => Ok(None),
            Self::Text(blocks, splitter) => {
                Ok(blocks.next_block()?.map(|block| Piece::Text(block, Arc::clone(splitter))))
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
