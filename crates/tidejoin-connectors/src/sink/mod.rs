//! Files and directories, local or on S3, and standard output as sinks.
//!
//! Workers encode rows on their own, and take turns only to write. A file appears under its name
//! only when it is whole.

mod batch_file;
mod directory;
mod folders;
mod local_parts;
mod parquet_file;
mod receiver;
mod refusal;
mod s3_parts;
mod staged;
mod table;
mod text;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use batch_file::BatchFile;
use directory::Directory;
use parquet_file::ParquetSink;
pub use receiver::Receiver;
pub use refusal::sift;
pub use staged::STDOUT_ASIDE;
use staged::Target;
use table::TableSink;
use text::TextSink;
use tidejoin_formats::Format;
use tidejoin_graph::{Opening, Sink, SinkWriter};
use tidejoin_operators::{Batch, Error, Result};

/// Fails if a sink has taken a later checkpoint than the job is at. It would ignore the job's next ones.
pub(crate) fn check_not_ahead(taken: u64, checkpoint: u64) -> Result<()> {
    if taken <= checkpoint {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "it has the job's rows up to checkpoint {taken}, and the state is of checkpoint {checkpoint}, so that is an older copy. \
         Use the latest state. If that is lost, run from a copy made by `tidejoin inspect STATE --copy NEW`, which writes \
         the rows since checkpoint {checkpoint} again"
    )))
}

/// Where rows go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// Standard output.
    Stdout,
    /// One file, which is replaced.
    File(PathBuf),
    /// A directory, which gets new `part-*` files.
    Directory(PathBuf),
    /// Nowhere.
    Blackhole,
}

impl Destination {
    /// Standard output for `-`, and a directory for a path that ends in a slash.
    pub fn named(path: &Path) -> Option<Self> {
        match path == Path::new("-") {
            true => Some(Self::Stdout),
            false => crate::paths::names_folder(path).then(|| Self::Directory(path.into())),
        }
    }
}

/// How rows are written.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    /// The output format.
    pub format: Format,
    /// Whether a table for people must show each row as it comes.
    pub is_live: bool,
    /// Whether CSV is to be opened in a spreadsheet.
    pub is_for_spreadsheet: bool,
}

/// A sink, which touches nothing until the run opens it. Its batches must have `schema`, except
/// that JSON takes any. In a directory, the columns at `partitioned_by` become folders.
pub fn make_sink(
    destination: &Destination,
    written: Written,
    schema: SchemaRef,
    partitioned_by: Vec<usize>,
) -> Arc<dyn Sink> {
    let single = |path| {
        Arc::new(Single { path, written, schema: Arc::clone(&schema), opened: OnceLock::new() })
    };
    match destination {
        Destination::Blackhole => Arc::new(Blackhole),
        Destination::Directory(path) => {
            Arc::new(Directory::new(path, written, &schema, partitioned_by))
        }
        Destination::Stdout => single(None),
        Destination::File(path) => single(Some(path.clone())),
    }
}

fn encode_to(target: Target, written: Written, schema: SchemaRef) -> Result<Arc<dyn Sink>> {
    Ok(match written.format {
        Format::Csv(_) | Format::Json => Arc::new(TextSink::open(target, written, schema)?),
        Format::Parquet => Arc::new(ParquetSink::open(target, schema)?),
        Format::Avro => Arc::new(BatchFile::avro(target, schema)?),
        Format::Arrow => Arc::new(BatchFile::arrow(target, schema)?),
        Format::Table => Arc::new(TableSink::new(target, schema, written.is_live)),
    })
}

/// A sink for one file or standard output. It stays open when the dataflow restarts.
struct Single {
    path: Option<PathBuf>,
    written: Written,
    schema: SchemaRef,
    opened: OnceLock<Result<Arc<dyn Sink>>>,
}

impl Single {
    fn opened(&self) -> Result<Arc<dyn Sink>> {
        let open = || {
            let target = self
                .path
                .as_deref()
                .map_or_else(|| Ok::<_, Error>(Target::stdout()), Target::file)?;
            encode_to(target, self.written, Arc::clone(&self.schema))
        };
        self.opened.get_or_init(open).clone()
    }
}

impl Sink for Single {
    fn is_central(&self) -> bool {
        true
    }

    fn open(&self, _: &Opening<'_>) -> Result<()> {
        self.opened().map(drop)
    }

    fn writer(self: Arc<Self>, worker: usize) -> Result<Box<dyn SinkWriter>> {
        self.opened()?.writer(worker)
    }

    fn close(&self) -> Result<()> {
        self.opened()?.close()
    }
}

struct Blackhole;

impl Sink for Blackhole {
    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Blackhole))
    }
}

impl SinkWriter for Blackhole {
    fn write(&mut self, _batch: Batch) -> Result<()> {
        Ok(())
    }
}
