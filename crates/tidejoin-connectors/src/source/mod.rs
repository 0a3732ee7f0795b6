//! From the bytes of a partition to a table's rows.

mod columns;
mod decode;
mod file;
mod files;
mod live;
mod pipe;
mod reader;
mod records;

use std::sync::{Arc, Once};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
pub(crate) use columns::{column_names, no_column};
pub(crate) use file::{Contents, Piece, Raw, Split};
pub use files::Files;
pub use pipe::Pipe;
pub(crate) use records::Place;
use tidejoin_operators::{EventTime, Result};

use crate::{Encoding, Format, Remedies, TimeSpelling};

/// What a bad record does to the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    /// It stops it.
    Fail,
    /// It is counted and set aside.
    Reject,
}

/// How change events are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Changelog {
    /// An update deletes a row and inserts another.
    Changes,
    /// An update only inserts a new version.
    Versions,
}

/// How a table's files are written.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Their format.
    pub format: Format,
    /// Set if the records are change events. The last column that is read is then their sign.
    pub changelog: Option<Changelog>,
    /// The columns that the files must have. A CSV file's header is the row that has them.
    pub required: Vec<String>,
    /// Set if a file may lack some of them, since others have them. It is used up by saying so.
    pub differences: Option<Arc<Once>>,
    /// That of text, if it is not Unicode.
    pub encoding: Option<&'static Encoding>,
    /// The separator of CSV, unless it is to be found.
    pub separator: Option<u8>,
    /// A CSV value that means null, beside the empty one.
    pub null_literal: Option<String>,
    /// What to tell someone whose values cannot be read.
    pub remedies: &'static Remedies,
    /// The size of a block of text, if not the usual one.
    pub block_bytes: Option<usize>,
    /// The most rows in a batch, for a table that is read at a set pace.
    pub block_rows: Option<usize>,
}

/// A column that is read from the files.
#[derive(Clone, Debug)]
pub struct SourceColumn {
    /// Its name in the files, and the type to read it as.
    pub field: Field,
    /// How it writes times.
    pub spelling: TimeSpelling,
    /// The members to go into, if only a part of each value is read.
    pub path: Vec<String>,
}

impl SourceColumn {
    /// A whole column, with its times spelled plainly.
    pub fn new(field: Field, clock: &crate::Clock) -> Self {
        let spelling = TimeSpelling { clock: clock.clone(), ..TimeSpelling::default() };
        Self { field, spelling, path: Vec::new() }
    }

    /// Its name, with those of the members that are read.
    pub fn full_name(&self) -> String {
        self.path.iter().fold(self.field.name().clone(), |name, member| format!("{name}.{member}"))
    }
}

/// Computes a table's rows from the columns that were read, row by row.
pub type Derive = Arc<dyn Fn(&RecordBatch) -> Result<RecordBatch> + Send + Sync>;

/// A table's event time.
#[derive(Clone, Debug)]
pub struct Watermark {
    /// Which of the table's columns it is.
    pub column: usize,
    /// Whether to read each file beforehand, and widen its delay until none of its rows is late.
    pub measure: bool,
    /// Rows further than this past the wall clock are bad.
    pub max_ahead: Option<i64>,
    /// Whether a row may have no time. It is then never late, and moves no watermark.
    pub takes_nulls: bool,
}

/// How to make a table's rows.
///
/// Each batch ends in four more columns: `_partition`, `_offset`, and the two numbers of a row's
/// position, which order the rows of all tables. Those that are not needed have the null type.
#[derive(Clone)]
pub struct Decoder {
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

impl Decoder {
    /// The names of the columns that are in the records.
    pub(crate) fn names(&self) -> Vec<String> {
        self.columns[..self.columns.len() - usize::from(self.layout.changelog.is_some())]
            .iter()
            .map(|column| column.field.name().clone())
            .collect()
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
