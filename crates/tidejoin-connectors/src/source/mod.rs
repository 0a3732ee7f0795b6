//! Files as a source. Each is a partition, opened when its turn comes.

mod decode;
mod file;
mod reader;
mod records;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
pub(crate) use decode::misfit;
pub(crate) use file::{Contents, Piece, locate, open_parquet};
use reader::FileReader;
use tidejoin_operators::{EventTime, Result};
use tidejoin_runtime::{Next, Partition, PartitionReader};

use crate::{Format, TimeSpelling};

/// What a bad record does to the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    /// It stops it.
    Fail,
    /// It is counted and set aside.
    Reject,
}

/// How a table's files are written.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Their format.
    pub format: Format,
    /// The columns that each file must have. A CSV file's header is the row that has them.
    pub required: Vec<String>,
    /// The separator of CSV, unless it is to be found.
    pub separator: Option<u8>,
    /// A CSV value that means null, beside the empty one.
    pub null_literal: Option<String>,
    /// What to tell someone whose times cannot be read.
    pub time_remedy: &'static str,
    /// The size of a block of text, if not the usual one.
    pub block_bytes: Option<usize>,
}

/// A column that is read from the files.
#[derive(Clone, Debug)]
pub struct SourceColumn {
    /// Its name in the files, and the type to read it as.
    pub field: Field,
    /// How it writes times.
    pub spelling: TimeSpelling,
}

/// Computes a table's rows from the columns that were read, row by row.
pub type Derive = Arc<dyn Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync>;

/// A table's event time.
#[derive(Clone, Debug)]
pub struct Watermark {
    /// Which of the table's columns it is.
    pub column: usize,
    /// How far the watermark trails the greatest time so far, in nanoseconds.
    pub delay: i64,
    /// Whether to read each file beforehand, and widen its delay until none of its rows is late.
    pub measure: bool,
    /// Rows further than this past the wall clock are bad.
    pub max_ahead: Option<i64>,
}

/// A table's files, and how to make rows of them.
///
/// Each batch ends in four more columns: `_partition`, `_offset`, and the two numbers of a row's
/// position, which order the rows of all tables. Those that are not needed have the null type.
#[derive(Clone)]
pub struct FileSource {
    /// How the files are written.
    pub layout: Layout,
    /// What to read from them.
    pub columns: Vec<SourceColumn>,
    /// The way from those columns to the table's.
    pub derive: Derive,
    /// The table's columns.
    pub schema: SchemaRef,
    /// The event time, unless the table is static.
    pub watermark: Option<Watermark>,
    /// What a bad record does.
    pub on_error: OnError,
    /// Whether accepted rows need `_partition` and `_offset`. The others always have them.
    pub with_origin: bool,
    /// The table's number, if rows need their position.
    pub position: Option<u32>,
}

impl FileSource {
    /// A partition for each file. Each is read up to its first row, or measured, and then closed.
    pub fn partitions(self, files: Vec<PathBuf>) -> Result<Vec<Partition>> {
        let source = Arc::new(self);
        let partition = |(path, rank): (PathBuf, u32)| {
            let (first_time, delay) = source.survey(&path, rank)?;
            let source = Arc::clone(&source);
            let open = move || Ok(Box::new(FileReader::open(source, &path, rank)?) as _);
            Ok(Partition { delay, first_time, is_live: false, open: Box::new(open) })
        };
        files.into_iter().zip(0..).map(partition).collect()
    }

    /// A file's first time, and its delay.
    fn survey(
        self: &Arc<Self>,
        path: &Path,
        rank: u32,
    ) -> Result<(Option<EventTime>, Option<i64>)> {
        let mut reader = FileReader::open(Arc::clone(self), path, rank)?;
        let Some(watermark) = &self.watermark else {
            return Ok((None, None));
        };
        let mut disorder = Disorder::default();
        while (disorder.first.is_none() || watermark.measure)
            && let Next::Records(records) =
                reader.next_with_timeout(Instant::now(), Default::default())?
        {
            records.times().iter().for_each(|time| disorder.see(*time));
        }
        let measured = if watermark.measure { disorder.worst } else { 0 };
        Ok((disorder.first, Some(watermark.delay.max(measured))))
    }
}

/// How far times fall behind the greatest before them: the least delay that makes none late.
#[derive(Default)]
pub(crate) struct Disorder {
    first: Option<EventTime>,
    newest: Option<EventTime>,
    pub worst: i64,
}

impl Disorder {
    #[inline]
    pub fn see(&mut self, time: EventTime) {
        self.first.get_or_insert(time);
        let newest = self.newest.map_or(time, |newest| newest.max(time));
        self.newest = Some(newest);
        self.worst = self.worst.max(newest.0.saturating_sub(time.0));
    }
}
