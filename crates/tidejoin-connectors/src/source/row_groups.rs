//! Reads the row groups of a Parquet file. Runs of them can be split off, to be read side by side.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, StringArray};
use arrow::datatypes::{Field, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use tidejoin_columnar::batch_of;
use tidejoin_formats::parquet_schema::{parquet_metadata, unless_damaged};
use tidejoin_formats::text::blocks::FilePosition;
use tidejoin_formats::text::splitter::{Origin, own_columns};
use tidejoin_formats::{Layout, Piece};
use tidejoin_operators::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::columns::locate;
use crate::handle::Handle;

pub(super) const BATCH_ROWS: usize = 8_192;
pub(super) const BATCH_BYTES: usize = 16 << 20;
/// A run of row groups that is split off has at least this many batches, if the file does.
const RUN_BATCHES: u64 = 8;

/// The wanted columns of a batch that was read from a file.
pub(super) fn arrange(
    read: &RecordBatch,
    origins: &[Origin],
    names: &[String],
) -> Result<RecordBatch> {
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

/// A Parquet file's length, and a hash of its footer, which describes the rest of the file.
fn parquet_identity(path: &Path) -> std::io::Result<[u64; 2]> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut end = vec![0; length.min(16 << 10) as usize];
    let start = length - end.len() as u64;
    file.read_exact_at(&mut end, start)?;
    Ok([length, xxh3_64(&end)])
}

struct ParquetFile {
    handle: Handle,
    metadata: ArrowReaderMetadata,
    mask: ProjectionMask,
    origins: Vec<Origin>,
    names: Vec<String>,
    batch_rows: usize,
    row_bytes: usize,
    /// The number of the first row of each row group, counted from 1, and then one past the last row.
    starts: Vec<u64>,
    identity: [u64; 2],
}

pub(crate) struct RowGroups {
    file: Arc<ParquetFile>,
    groups: Range<usize>,
    /// The number of the next row.
    row: u64,
    /// Made at the first read.
    reader: Option<ParquetRecordBatchReader>,
}

impl RowGroups {
    /// Opens a file to read the columns with these names, from the row with this number.
    pub fn open(path: &Path, layout: &Layout, names: Vec<String>, row: u64) -> Result<Self> {
        let handle = Handle::open(path).map_err(Error::failed)?;
        let metadata = parquet_metadata(&handle)?;
        let columns =
            Vec::from_iter(metadata.schema().fields().iter().map(|field| field.name().clone()));
        let mut origins = locate(layout, path, &columns, &names)?;
        let roots = Vec::from_iter(BTreeSet::from_iter(own_columns(&origins)));
        for origin in &mut origins {
            if let Origin::Own(index) = origin {
                *index = roots.partition_point(|root| root < index);
            }
        }
        let (mut starts, mut row_bytes) = (vec![1_u64], 1);
        for group in metadata.metadata().row_groups() {
            starts.push(starts[starts.len() - 1].saturating_add(group.num_rows().max(0) as u64));
            row_bytes =
                row_bytes.max((group.total_byte_size() / group.num_rows().max(1)).max(0) as usize);
        }
        let batch_rows = (BATCH_BYTES / row_bytes)
            .clamp(1, BATCH_ROWS)
            .min(layout.block_rows.unwrap_or(usize::MAX));
        let groups =
            starts.partition_point(|start| *start <= row).saturating_sub(1)..starts.len() - 1;
        let mask = ProjectionMask::roots(metadata.parquet_schema(), roots);
        let identity = parquet_identity(path).map_err(Error::failed)?;
        let file = ParquetFile {
            handle,
            metadata,
            mask,
            origins,
            names,
            batch_rows,
            row_bytes,
            starts,
            identity,
        };
        Ok(Self { file: Arc::new(file), groups, row, reader: None })
    }

    pub fn all_rows(&self) -> u64 {
        self.file.starts[self.file.starts.len() - 1] - 1
    }

    /// About how much memory a piece takes.
    pub fn piece_bytes(&self) -> usize {
        self.file.batch_rows * self.file.row_bytes.max(8 * self.file.names.len())
    }

    /// Keeps only its first few row groups, and returns the others if there are any. It must not have
    /// been read yet.
    pub fn split_off(&mut self) -> Option<Self> {
        let (file, wanted) =
            (Arc::clone(&self.file), self.row + RUN_BATCHES * self.file.batch_rows as u64);
        let groups = file.starts.partition_point(|start| *start < wanted)..self.groups.end;
        self.groups.end = groups.clone().next()?;
        Some(Self { row: file.starts[groups.start], file, groups, reader: None })
    }

    pub fn position(&self) -> FilePosition {
        let [bytes, checksum] = self.file.identity;
        FilePosition { record: self.row, bytes, checksum, stamp: 0 }
    }

    pub fn next(&mut self) -> Result<Option<Piece>> {
        let (file, first) = (&*self.file, self.row);
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => none.insert(unless_damaged(|| {
                let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
                    file.handle.clone(),
                    file.metadata.clone(),
                );
                let builder = builder
                    .with_row_groups(self.groups.clone().collect())
                    .with_projection(file.mask.clone());
                match first.saturating_sub(file.starts[self.groups.start]) {
                    0 => builder.with_batch_size(file.batch_rows).build(),
                    skipped => builder
                        .with_offset(skipped as usize)
                        .with_batch_size(file.batch_rows)
                        .build(),
                }
            })?),
        };
        let batch = unless_damaged(|| reader.next().transpose())
            .map_err(|error| error.at(format_args!("after row {}", first - 1)))?;
        let batch = batch.map(|batch| arrange(&batch, &file.origins, &file.names)).transpose()?;
        self.row += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
        Ok(batch.map(|batch| Piece::Arrow(batch, first)))
    }
}
