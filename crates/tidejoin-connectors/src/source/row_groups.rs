//! Reads the row groups of a Parquet file. Runs of them can be split off, to be read side by side.

use std::collections::BTreeSet;

use std::ops::Range;

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, StringArray};
use arrow::datatypes::{Field, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use tidejoin_columnar::batch_of;
use tidejoin_formats::parquet_schema::parquet_metadata;
use tidejoin_formats::text::blocks::FilePosition;
use tidejoin_formats::text::splitter::{Origin, own_columns};
use tidejoin_formats::{Format, Layout, Piece, unless_damaged};
use tidejoin_operators::{BATCH_BYTES, BATCH_ROWS, Error, Result};
use tidejoin_s3::PIECE_BYTES;

use super::columns::locate;
use crate::handle::Handle;

/// A run of row groups that is split off has at least this many batches, if the file does.
const RUN_BATCHES: u64 = 8;

fn wanted_chunks<'a>(
    group: &'a RowGroupMetaData,
    mask: &'a ProjectionMask,
) -> impl Iterator<Item = &'a ColumnChunkMetaData> {
    (0..).zip(group.columns()).filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(_, chunk)| chunk)
}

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

/// The bytes of the wanted columns, cut into pieces. A row group's columns are read side by side, so a
/// round has one piece of each.
fn ranges_to_read(file: &ParquetMetaData, mask: &ProjectionMask) -> Vec<(usize, Range<u64>)> {
    let (mut ranges, mut round) = (Vec::new(), 0);
    for group in file.row_groups() {
        let chunks = Vec::from_iter(wanted_chunks(group, mask).filter_map(|chunk| {
            let start =
                u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()))
                    .ok()?;
            Some((
                start,
                u64::try_from(chunk.compressed_size()).ok().filter(|length| *length < 1 << 40)?,
            ))
        }));
        let rounds =
            chunks.iter().map(|(_, length)| length.div_ceil(PIECE_BYTES)).max().unwrap_or(0);
        for (start, length) in chunks {
            let pieces = length.div_ceil(PIECE_BYTES);
            let end_of = |piece: u64| start + length * piece / pieces;
            ranges.extend((0..pieces).map(|piece| {
                (round + (piece * rounds / pieces) as usize, end_of(piece)..end_of(piece + 1))
            }));
        }
        round += rounds as usize;
    }
    ranges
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
        let identity = handle.identity()?;
        let metadata = parquet_metadata(&handle.for_footer())?;
        let columns =
            Vec::from_iter(metadata.schema().fields().iter().map(|field| field.name().clone()));
        let mut origins = locate(layout, path, &columns, &names)?;
        let roots = Vec::from_iter(BTreeSet::from_iter(own_columns(&origins)));
        for origin in &mut origins {
            if let Origin::Own(index) = origin {
                *index = roots.partition_point(|root| root < index);
            }
        }
        let mask = ProjectionMask::roots(metadata.parquet_schema(), roots);
        let (mut starts, mut row_bytes) = (vec![1_u64], 1);
        for group in metadata.metadata().row_groups() {
            starts.push(starts[starts.len() - 1].saturating_add(group.num_rows().max(0) as u64));
            let bytes = wanted_chunks(group, &mask).map(ColumnChunkMetaData::uncompressed_size);
            let bytes = bytes.fold(0, i64::saturating_add) / group.num_rows().max(1);
            row_bytes = row_bytes.max(bytes.max(0) as usize);
        }
        let batch_rows = (BATCH_BYTES / row_bytes)
            .clamp(1, layout.fanout.scale(BATCH_ROWS))
            .min(layout.block_rows.unwrap_or(usize::MAX));
        let groups =
            starts.partition_point(|start| *start <= row).saturating_sub(1)..starts.len() - 1;
        let handle = handle.expecting(|| ranges_to_read(metadata.metadata(), &mask));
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

    pub fn handle(&self) -> &Handle {
        &self.file.handle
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
        FilePosition { record: self.row, bytes, checksum, ..Default::default() }
    }

    pub fn next(&mut self) -> Result<Option<Piece>> {
        let (file, first) = (&*self.file, self.row);
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => none.insert(unless_damaged(Format::Parquet, || {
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
        let batch = unless_damaged(Format::Parquet, || reader.next().transpose())
            .map_err(|error| error.at(format_args!("after row {}", first - 1)))?;
        let batch = batch.map(|batch| arrange(&batch, &file.origins, &file.names)).transpose()?;
        self.row += batch.as_ref().map_or(0, |batch| batch.num_rows() as u64);
        Ok(batch.map(|batch| Piece::Arrow(batch, first)))
    }
}
