//! An open file of any format, as a sequence of pieces that any thread can decode.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::schema::types::TypePtr;
use tidejoin_operators::{Error, Result};
use tidejoin_runtime::{Cursor, Offset, contain_panic};
use xxhash_rust::xxh3::xxh3_64;

use crate::handle::Handle;
use crate::names::{find_name, suggestion};
use crate::text::blocks::{Block, Blocks};
use crate::text::csv::{self, Dialect};
use crate::text::header::read_header;
use crate::text::{Cells, Fault, Span, debezium, json};
use crate::{Changelog, Format, Layout};

const PARQUET_BATCH_ROWS: usize = 8_192;
const PARQUET_BATCH_BYTES: i64 = 16 << 20;

/// How to find the wanted columns in a block of text.
pub(crate) enum Splitter {
    Csv { dialect: Dialect, width: usize, picked: Vec<usize> },
    Json { names: Vec<String>, changelog: Option<Changelog> },
}

impl Splitter {
    pub fn csv(
        dialect: Dialect,
        header: &[String],
        layout: &Layout,
        names: &[String],
    ) -> Result<Self> {
        locate(header, &layout.required)?;
        Ok(Self::Csv { dialect, width: header.len(), picked: locate(header, names)? })
    }

    pub fn json(layout: &Layout, names: Vec<String>) -> Self {
        Self::Json { names, changelog: layout.changelog }
    }

    pub fn split(&self, block: Block) -> Split {
        match self {
            Self::Csv { dialect, width, picked } => {
                Split::of(csv::split(block, *dialect, *width, picked), false)
            }
            Self::Json { names, changelog: None } => Split::of(json::split(block, names), true),
            Self::Json { names, changelog: Some(changelog) } => {
                debezium::split(block, names, *changelog)
            }
        }
    }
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
        picked: Vec<usize>,
        row: u64,
        all_rows: u64,
        identity: [u64; 3],
    },
}

/// The Parquet reader panics at some kinds of damage.
fn unless_damaged<T, E: std::fmt::Display>(read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let damaged = |how| Error::failed(format!("it is damaged ({how}). Get a new copy of it"));
    contain_panic(read).map_err(damaged)?.map_err(Error::failed)
}

pub(crate) fn open_parquet(path: &Path) -> Result<ParquetRecordBatchReaderBuilder<Handle>> {
    let file = Handle::open(path).map_err(Error::failed)?;
    let mut metadata =
        unless_damaged(|| ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()))?;
    let roots = metadata.parquet_schema().root_schema().get_fields();
    let is_int96 = |root: &TypePtr| root.is_primitive() && root.get_physical_type() == Type::INT96;
    if roots.iter().any(is_int96) {
        // Read as nanoseconds, the times of Spark and Hive would wrap around outside 1677 to 2262.
        let fields = metadata.schema().fields().iter().zip(roots).map(|(field, root)| match field
            .data_type()
        {
            DataType::Timestamp(_, zone) if is_int96(root) => Field::clone(field)
                .with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())),
            _ => Field::clone(field),
        });
        let options =
            ArrowReaderOptions::new().with_schema(Schema::new(fields.collect::<Vec<_>>()).into());
        metadata = ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)
            .map_err(Error::failed)?;
    }
    Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata))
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

/// The place of each of `wanted` among a file's columns.
pub(crate) fn locate(columns: &[String], wanted: &[String]) -> Result<Vec<usize>> {
    let missing = |name: &String| {
        Error::invalid(format!("there is no column '{name}'. {}", suggestion(name, columns)))
    };
    wanted.iter().map(|name| find_name(columns, name).ok_or_else(|| missing(name))).collect()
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
                Ok(Self::Text(blocks, Arc::new(Splitter::json(layout, names))))
            }
            Format::Csv(_) | Format::Table => {
                let mut blocks = Blocks::open(path, layout)?;
                let header = read_header(&mut blocks, layout)?;
                let Some(dialect) = blocks.dialect else {
                    return Ok(Self::Empty);
                };
                Ok(Self::Text(blocks, Arc::new(Splitter::csv(dialect, &header, layout, &names)?)))
            }
            Format::Parquet => {
                let builder = open_parquet(path)?;
                let columns: Vec<_> =
                    builder.schema().fields().iter().map(|field| field.name().clone()).collect();
                locate(&columns, &layout.required)?;
                let places = locate(&columns, &names)?;
                let is_interval = |place: &&usize| {
                    matches!(builder.schema().field(**place).data_type(), DataType::Interval(_))
                };
                if let Some(place) = places.iter().find(is_interval) {
                    let problem = "is an INTERVAL, whose months would be lost. Save it as a number or as text";
                    return Err(Error::invalid(format!("column {} {problem}", columns[*place])));
                }
                let roots =
                    Vec::from_iter(std::collections::BTreeSet::from_iter(places.iter().copied()));
                let picked =
                    places.iter().map(|place| roots.partition_point(|root| root < place)).collect();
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
                Ok(Self::Parquet { reader, picked, row, all_rows, identity })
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
            Self::Parquet { reader, picked, row, .. } => {
                let batch = unless_damaged(|| {
                    reader.next().map(|batch| batch?.project(picked)).transpose()
                });
                let batch =
                    batch.map_err(|error| error.at(format_args!("after row {}", *row - 1)))?;
                Ok(batch.map(|batch| {
                    *row += batch.num_rows() as u64;
                    Piece::Arrow(batch.clone(), *row - batch.num_rows() as u64)
                }))
            }
        }
    }
}
