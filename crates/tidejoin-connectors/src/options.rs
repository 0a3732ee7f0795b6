//! Where a table's rows live and how they are read, as plain data.

#![expect(missing_docs, reason = "most fields are options of the same name in the manual")]

use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::Duration;

use arrow::array::RecordBatch;
use tidejoin_formats::{
    Changelog, DataFrame, Encoding, EventFact, Format, Layout, OnError, Quoting, Remedies, Warned,
};
use tidejoin_graph::Cancel;
use tidejoin_operators::{Error, Result};

use crate::paths::{is_file, list_files, stat};
use crate::{Destination, Kafka, Pipe, Position, Postgres, Receiver, is_endless};

/// The options of a plan's tables and of its sinks, each in the plan's order.
pub struct Endpoints {
    pub tables: Vec<TableOptions>,
    pub sinks: Vec<TableOptions>,
}

/// A table that a caller gives, with nothing declared.
#[derive(Clone, Debug)]
pub enum Source {
    /// A file, a directory or a glob.
    Path(PathBuf),
    InMemory(Arc<DataFrame>),
}

#[derive(Clone, Debug)]
pub struct TableOptions {
    /// Where the table's files are, if it has any.
    pub path: Option<PathBuf>,
    /// Where rows inserted into the table go.
    pub destination: Destination,
    /// `None` for the format of standard output.
    pub format: Option<Format>,
    pub changelog: Option<Changelog>,
    pub event_facts: Vec<(String, EventFact)>,
    pub is_readable: bool,
    pub is_endless: bool,
    /// The columns that are written as folders. Any folder is read as a column, even without this.
    pub partitioned_by: Vec<String>,
    pub encoding: Option<&'static Encoding>,
    /// Limits the warning that the table's files differ to one.
    pub differences: Arc<Once>,
    pub separator: Option<u8>,
    pub quoting: Quoting,
    /// As in [`Layout`].
    pub warned: Arc<Warned>,
    pub null_literal: Option<String>,
    pub on_error: OnError,
    pub measure: bool,
    /// The disorder of the files, if that is their delay and has been measured already.
    pub disorder: Option<i64>,
    pub max_ahead: Option<i64>,
    pub max_late_fraction: Option<f64>,
    pub rows_per_second: Option<f64>,
    pub idle_timeout: Option<Duration>,
    /// How often to look for new files or partitions.
    pub search_interval: Option<Duration>,
    pub follow: bool,
    pub kafka: Option<Kafka>,
    pub postgres: Option<Postgres>,
    /// What takes the rows of a sink, in the place of its destination.
    pub receiver: Option<Receiver>,
    /// The pipe, if it was opened to infer its columns.
    pub opened: Option<Arc<Pipe>>,
    /// The rows, if they are in memory. There is then no path.
    pub data_frame: Option<Arc<DataFrame>>,
    pub cancel: Cancel,
}

impl TableOptions {
    /// The default options for a table of files.
    pub fn files(path: PathBuf, format: Format) -> Self {
        let destination = Destination::named(&path).unwrap_or_else(|| match Format::of(&path) {
            Some(_) => Destination::File(path.clone()),
            None => Destination::Directory(path.clone()),
        });
        Self {
            destination,
            format: Some(format),
            changelog: None,
            event_facts: Vec::new(),
            is_readable: true,
            is_endless: is_endless(&path),
            path: Some(path),
            partitioned_by: Vec::new(),
            encoding: None,
            differences: Arc::new(Once::new()),
            separator: None,
            quoting: Quoting::default(),
            warned: Arc::default(),
            null_literal: None,
            on_error: OnError::Fail,
            measure: false,
            disorder: None,
            max_ahead: None,
            max_late_fraction: None,
            rows_per_second: None,
            idle_timeout: None,
            search_interval: None,
            follow: false,
            kafka: None,
            postgres: None,
            receiver: None,
            opened: None,
            data_frame: None,
            cancel: Cancel::default(),
        }
    }

    /// The options for a table in memory.
    pub fn in_memory(rows: Arc<DataFrame>) -> Self {
        let own = Self::written(Destination::Blackhole, Some(Format::Parquet));
        Self { is_readable: true, data_frame: Some(rows), ..own }
    }

    /// The options for a sink that gives each batch to `take`.
    pub fn received(take: impl Fn(RecordBatch) -> Result<()> + Send + Sync + 'static) -> Self {
        Self {
            receiver: Some(Receiver(Arc::new(take))),
            ..Self::written(Destination::Blackhole, None)
        }
    }

    /// The options for a write-only table.
    pub fn written(destination: Destination, format: Option<Format>) -> Self {
        let files = Self::files(PathBuf::new(), Format::CSV);
        Self { path: None, destination, format, is_readable: false, ..files }
    }

    /// The options for the sink that `--output` names, or else for standard output.
    pub fn output(path: Option<&Path>) -> Result<Self> {
        match path {
            Some(path) if let Some(named) = Destination::named(path) => {
                Ok(Self::written(named, None))
            }
            Some(path) if path.extension().is_some() && Format::of(path).is_none() => {
                Err(Error::invalid(format!(
                    "the extension of --output gives its format. Use {}",
                    Format::EXTENSIONS
                )))
            }
            Some(path) => Ok(Self::written(Destination::File(path.into()), Format::of(path))),
            None => Ok(Self::written(Destination::Stdout, None)),
        }
    }

    /// The options for reading all that the table has now, at full speed and leaving no trace. A
    /// consumer group is not asked where to start, since a job that runs has moved it on.
    #[must_use]
    pub fn as_it_stands(&self) -> Self {
        let kafka = self.kafka.clone().map(|mut kafka| {
            kafka.properties.0.remove("group.id");
            if matches!(kafka.start, Position::Group | Position::Latest) {
                kafka.start = Position::Earliest;
            }
            let end = kafka.end.take().filter(|end| !matches!(end, Position::Group));
            Kafka { end: end.or(Some(Position::Latest)), idle_timeout: None, ..kafka }
        });
        Self {
            kafka,
            is_endless: false,
            follow: false,
            search_interval: None,
            rows_per_second: None,
            idle_timeout: None,
            max_late_fraction: None,
            ..self.clone()
        }
    }

    /// About how many bytes the table has, if it is files that end, or is in memory.
    pub fn length(&self) -> Option<u64> {
        if let Some(rows) = &self.data_frame {
            return Some(8 * (rows.rows() * rows.schema.fields().len()) as u64);
        }
        let files = list_files(self.path.as_deref().filter(|_| !self.is_endless)?).ok()?;
        files.iter().map(|file| Some(stat(file).ok()??.length)).sum()
    }

    /// Whether the table may have several files, which are read side by side.
    pub fn has_several_files(&self) -> bool {
        self.path.as_deref().is_some_and(|path| !is_file(path) && !is_endless(path))
    }

    /// Whether the table is one file that ends, or a DataFrame.
    pub fn is_one_file(&self) -> bool {
        (self.path.is_some() || self.data_frame.is_some())
            && !self.is_endless
            && !self.has_several_files()
    }

    /// Whether the table reads standard input or a named pipe.
    pub fn is_pipe(&self) -> bool {
        self.path.as_deref().is_some_and(is_endless)
    }

    /// The layout of the table's records, given the columns that they must have.
    pub fn layout(&self, required: Vec<String>, remedies: &'static Remedies) -> Layout {
        let has_several = self.has_several_files() && !self.follow;
        Layout {
            format: self.format.unwrap_or(Format::CSV),
            required,
            changelog: self.changelog,
            primary_key: Vec::new(),
            event_facts: self.event_facts.clone(),
            separator: self.separator,
            quoting: self.quoting,
            warned: Arc::clone(&self.warned),
            null_literal: self.null_literal.clone(),
            remedies,
            encoding: self.encoding,
            differences: has_several.then(|| Arc::clone(&self.differences)),
            data_frame: self.data_frame.clone(),
            cancel: self.cancel.clone(),
            block_bytes: None,
            fanout: Default::default(),
            // A hundredth of a second's worth.
            block_rows: self.rows_per_second.map(|rate| (rate / 100.0).ceil() as usize),
        }
    }
}
