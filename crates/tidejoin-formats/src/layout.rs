//! How a table's records are written, and which columns are read from them.

use std::borrow::Cow;
use std::sync::{Arc, Once};

use arrow::datatypes::{DataType, Field};
use encoding_rs::Encoding;
use tidejoin_graph::Cancel;

use crate::{DataFrame, Format, Remedies, TimeSpelling, Warned};

/// What a bad record does to the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    /// The job fails.
    Fail,
    /// The record is counted and set aside.
    Reject,
}

/// Whether a field of CSV can be quoted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Quoting {
    /// It can, but not across lines of tab-separated values that are whole rows.
    /// Many programs write those with no quoting.
    #[default]
    Assumed,
    On,
    Off,
}

/// How change events are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Changelog {
    /// An update deletes a row and inserts another.
    Changes,
    /// A change gives a key its new row, or deletes the key. It needs no old row.
    Upserts,
    /// An update only inserts a new version, unless it also changes the key.
    Versions,
}

/// How a table's files are written.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The files' format.
    pub format: Format,
    /// Set if the records are change events. The last column that is read is then their sign.
    pub changelog: Option<Changelog>,
    /// The stored columns that the primary key is made of.
    pub primary_key: Vec<String>,
    /// The columns that hold a fact about a change event, and not a value of its row.
    pub event_facts: Vec<(String, EventFact)>,
    /// The columns that the files must have. A CSV file's header is the row that has them.
    pub required: Vec<String>,
    /// Set if a file may lack required columns that other files have. The `Once` limits the warning
    /// about that to one.
    pub differences: Option<Arc<Once>>,
    /// The encoding of the text, if it is not Unicode.
    pub encoding: Option<&'static Encoding>,
    /// The CSV separator, or `None` to detect it.
    pub separator: Option<u8>,
    /// Whether a CSV value can be quoted.
    pub quoting: Quoting,
    /// The doubts about its CSV files that the table has been warned of.
    pub warned: Arc<Warned>,
    /// A CSV value that means null, beside the empty one.
    pub null_literal: Option<String>,
    /// What to tell someone whose values cannot be read.
    pub remedies: &'static Remedies,
    /// The size of a block of text, if not the usual one.
    pub block_bytes: Option<usize>,
    /// Scales the usual size of a block or a batch.
    pub fanout: tidejoin_graph::Fanout,
    /// The most rows in a batch, for a table that is read at a set pace.
    pub block_rows: Option<usize>,
    /// The rows, if they are in memory and not in files.
    pub data_frame: Option<Arc<DataFrame>>,
    /// Ends the reading.
    pub cancel: Cancel,
}

impl Layout {
    /// Whether it is a changelog whose deletions need only their key.
    pub fn deletes_by_key(&self) -> bool {
        self.changelog.is_some_and(|own| own != Changelog::Changes)
    }
}

/// A column that is read from the files.
#[derive(Clone, Debug)]
pub struct SourceColumn {
    /// The column's name in the files, and the type to read it as.
    pub field: Field,
    /// How times are written in the column.
    pub spelling: TimeSpelling,
    /// The path of nested members, if only a part of each value is read.
    pub path: Vec<String>,
    /// The type with its members named as in the files, if `field` names them otherwise.
    pub type_in_files: Option<DataType>,
}

impl SourceColumn {
    /// A whole column, with its times spelled plainly.
    pub fn new(field: Field, clock: &crate::Clock) -> Self {
        let spelling = TimeSpelling { clock: clock.clone(), ..TimeSpelling::default() };
        Self { field, spelling, path: Vec::new(), type_in_files: None }
    }

    /// The column, with its members named as in the files.
    pub fn as_in_files(&self) -> Cow<'_, Self> {
        self.type_in_files.clone().map_or(Cow::Borrowed(self), |own| {
            Cow::Owned(Self { field: self.field.clone().with_data_type(own), ..self.clone() })
        })
    }

    /// The column's name followed by its `path`, joined with dots.
    pub fn full_name(&self) -> String {
        dotted_name(self.field.name(), &self.path)
    }
}

/// The name of a column's nested member, such as `order.customer.id`.
pub fn dotted_name(column: &str, path: &[String]) -> String {
    path.iter().fold(column.into(), |name, member| format!("{name}.{member}"))
}

/// What `METADATA FROM` can take from an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventFact {
    /// Its key, as Flink has it.
    pub key: &'static str,
    /// Where it is in the event.
    pub(crate) path: &'static [&'static str],
}

impl EventFact {
    /// When the connector wrote the event.
    pub(crate) const WRITTEN: Self = Self { key: "ingestion-timestamp", path: &["ts_ms"] };

    /// Whether it is a number of milliseconds since 1970.
    pub(crate) fn is_time(self) -> bool {
        self.key.ends_with("timestamp")
    }

    /// All that there are.
    pub const ALL: [Self; 5] = [
        Self::WRITTEN,
        Self { key: "source.timestamp", path: &["source", "ts_ms"] },
        Self { key: "source.database", path: &["source", "db"] },
        Self { key: "source.schema", path: &["source", "schema"] },
        Self { key: "source.table", path: &["source", "table"] },
    ];
}
