//! Reads a table that comes as one batch after another: in memory, in Avro or in Arrow IPC. A large batch
//! is cut into slices, which copy nothing, and small ones are coalesced.

use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};
use tidejoin_columnar::Columns;
use tidejoin_formats::avro::Container;
use tidejoin_formats::text::blocks::FilePosition;
use tidejoin_formats::text::splitter::Origin;
use tidejoin_formats::{Deferred, Format, Layout, Piece, find_name, unless_damaged};
use tidejoin_operators::{BATCH_BYTES, BATCH_ROWS, Error, Result, Rows};

use super::coalesce::Coalescer;
use super::columns::locate;
use super::row_groups::arrange;
use crate::handle::Handle;

/// Each item is a number of rows, and what decodes them.
type Runs = Box<dyn Iterator<Item = Result<(usize, Deferred)>> + Send>;

/// A table whose first batch has not been read.
pub(crate) struct Unread {
    /// That of its batches, which may lack the columns that are not wanted.
    pub schema: SchemaRef,
    /// Those of all its columns.
    pub names: Vec<String>,
    runs: Runs,
}

fn names_of(schema: &SchemaRef) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

impl Unread {
    fn of_batches(
        schema: SchemaRef,
        mut batches: impl Iterator<Item = Result<RecordBatch, ArrowError>> + Send + 'static,
    ) -> Self {
        let mut read = move || unless_damaged(Format::Arrow, || batches.next().transpose());
        let mut coalescer = Coalescer::default();
        let runs = std::iter::from_fn(move || coalescer.next(&mut read).transpose())
            .map(|batch| batch.map(|batch| (batch.num_rows(), Box::new(|| Ok(batch)) as Deferred)));
        Self { names: names_of(&schema), schema, runs: Box::new(runs) }
    }

    /// Arrow IPC has a format for files and one for streams, and either may be saved under any name.
    fn of_arrow(mut file: Handle, wanted: Option<&[String]>) -> Result<Self, ArrowError> {
        let mut magic = [0; 6];
        file.read_exact(&mut magic)?;
        file.rewind()?;
        if magic.starts_with(b"FEA1") {
            return Err(ArrowError::IpcError(
                "it is of Feather's first version. Save it again, as version 2".into(),
            ));
        } else if magic != *b"ARROW1" {
            let mut stream = StreamReader::try_new(BufReader::new(file), None)?;
            let schema = stream.schema();
            let next = move || match stream.next() {
                None if stream.get_mut().fill_buf().is_ok_and(|rest| !rest.is_empty()) => Some(
                    Err(ArrowError::IpcError("there is more after the end of its stream".into())),
                ),
                batch => batch,
            };
            return Ok(Self::of_batches(schema, std::iter::from_fn(next)));
        }
        let whole = FileReader::try_new(file.for_footer(), None)?.schema();
        let (names, all) = (names_of(&whole), 0..whole.fields().len());
        let is_wanted = |index: &usize| {
            wanted.is_none_or(|wanted| {
                wanted.iter().any(|name| find_name(&names, name) == Some(*index))
            })
        };
        let projection = Vec::from_iter(all.filter(is_wanted));
        let schema = whole.project(&projection)?.into();
        Ok(Self { names, ..Self::of_batches(schema, FileReader::try_new(file, Some(projection))?) })
    }

    /// Opens a table to read all its columns, or those with the `wanted` names.
    pub fn open(path: &Path, layout: &Layout, wanted: Option<&[String]>) -> Result<Self> {
        if let Some(rows) = &layout.data_frame {
            return Ok(Self::of_batches(
                Arc::clone(&rows.schema),
                rows.batches.clone().into_iter().map(Ok),
            ));
        }
        let file = Handle::open(path).map_err(Error::failed)?;
        if layout.format == Format::Arrow {
            return unless_damaged(Format::Arrow, || Self::of_arrow(file, wanted));
        }
        let mut file = Container::open(Box::new(file), wanted)?;
        let (schema, names) = (file.schema(), file.names.clone());
        Ok(Self {
            schema,
            names,
            runs: Box::new(std::iter::from_fn(move || file.next_run().transpose())),
        })
    }
}

/// Picks the wanted columns from batches, and cuts those into pieces.
pub(crate) struct Slicer {
    origins: Arc<[Origin]>,
    names: Arc<[String]>,
    most_rows: usize,
    /// The rows of the last batch that have not been given.
    rest: Option<RecordBatch>,
    /// The number of the next row, counted from 1.
    pub row: u64,
}

impl Slicer {
    pub fn new(
        path: &Path,
        layout: &Layout,
        schema: &SchemaRef,
        names: Vec<String>,
    ) -> Result<Self> {
        let (origins, most_rows) = (
            locate(layout, path, &names_of(schema), &names)?.into(),
            layout.block_rows.unwrap_or(usize::MAX).min(layout.fanout.scale(BATCH_ROWS)),
        );
        Ok(Self { origins, names: names.into(), most_rows, rest: None, row: 1 })
    }

    /// The last batch must have been given whole.
    pub fn add(&mut self, batch: RecordBatch) {
        self.rest = Some(batch);
    }

    pub fn next(&mut self) -> Result<Option<Piece>> {
        let Some(batch) = self.rest.take().filter(|batch| batch.num_rows() > 0) else {
            return Ok(None);
        };
        let count = batch.num_rows().min(self.most_rows);
        let slice = arrange(&batch.slice(0, count), &self.origins, &self.names)?;
        // A slice of a nested column counts its children whole, so this may be too large.
        let parts = Columns(slice.clone()).bytes().div_ceil(BATCH_BYTES).clamp(1, 32);
        let (first, count) = (self.row, count.div_ceil(parts));
        (self.rest, self.row) =
            (Some(batch.slice(count, batch.num_rows() - count)), first + count as u64);
        Ok(Some(Piece::Arrow(slice.slice(0, count), first)))
    }
}

pub(crate) struct Batches {
    runs: Runs,
    slicer: Slicer,
    /// Whether a whole run is one piece, which is decoded later.
    defers: bool,
    /// How many rows are still to be passed over.
    skipped: usize,
    identity: [u64; 2],
    /// How many rows there are, if that is known.
    pub all_rows: Option<u64>,
}

impl Batches {
    /// Reads the columns with these names, from the row with this number.
    pub fn open(path: &Path, layout: &Layout, names: Vec<String>, row: u64) -> Result<Self> {
        let Unread { schema, names: all, runs } = Unread::open(path, layout, Some(&names))?;
        // With all the names at hand, a message can suggest one. And any column that is required is there.
        locate(layout, path, &all, &names)?;
        let slicer =
            Slicer::new(path, &Layout { required: Vec::new(), ..layout.clone() }, &schema, names)?;
        let all_rows = layout.data_frame.as_ref().map(|rows| rows.rows() as u64);
        let identity = match all_rows {
            Some(_) => [1, 0],
            None => Handle::open(path).map_err(Error::failed)?.identity()?,
        };
        let defers = layout.format == Format::Avro && layout.block_rows.is_none();
        Ok(Self {
            runs,
            slicer: Slicer { row, ..slicer },
            defers,
            skipped: row as usize - 1,
            identity,
            all_rows,
        })
    }

    pub fn position(&self) -> FilePosition {
        let [bytes, checksum] = self.identity;
        FilePosition { record: self.slicer.row, bytes, checksum, ..Default::default() }
    }

    pub fn next(&mut self) -> Result<Option<Piece>> {
        loop {
            if let Some(piece) = self.slicer.next()? {
                return Ok(Some(piece));
            }
            let first = self.slicer.row;
            let after = move |error: Error| error.at(format_args!("after row {}", first - 1));
            let Some((rows, decode)) = self.runs.next().transpose().map_err(after)? else {
                return Ok(None);
            };
            if let Some(beyond) = self.skipped.checked_sub(rows) {
                self.skipped = beyond;
            } else if self.defers && self.skipped == 0 {
                let (origins, names) =
                    (Arc::clone(&self.slicer.origins), Arc::clone(&self.slicer.names));
                self.slicer.row += rows as u64;
                return Ok(Some(Piece::Deferred(
                    Box::new(move || arrange(&decode().map_err(after)?, &origins, &names)),
                    first,
                )));
            } else {
                let skipped = std::mem::take(&mut self.skipped);
                self.slicer.add(decode().map_err(after)?.slice(skipped, rows - skipped));
            }
        }
    }
}
