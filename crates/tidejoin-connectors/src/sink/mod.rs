//! Files, directories and standard output as sinks.
//!
//! Workers encode rows on their own, and take turns only to write. A file appears under its name
//! only when it is whole.

mod csv;
mod parquet_file;
mod staged;
mod table;
mod text;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use parquet_file::ParquetSink;
use staged::Target;
use table::TableSink;
use text::TextSink;
pub(crate) use text::as_text;
use tidejoin_operators::{Batch, Error, Result};
use tidejoin_runtime::{Sink, SinkWriter};

use crate::Format;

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

/// Opens a sink. Its batches must have `schema`, except that JSON takes any.
pub fn open_sink(
    destination: &Destination,
    format: Format,
    schema: SchemaRef,
) -> Result<Arc<dyn Sink>> {
    let target = match destination {
        Destination::Blackhole => return Ok(Arc::new(Blackhole)),
        Destination::Directory(path) => return Directory::open(path, format, schema),
        Destination::Stdout => Target::stdout(),
        Destination::File(path) => Target::file(path)?,
    };
    Ok(match format {
        Format::Csv(_) | Format::Json => Arc::new(TextSink::open(target, format, schema)?),
        Format::Parquet => Arc::new(ParquetSink::open(target, schema)?),
        Format::Table => Arc::new(TableSink::new(target, schema)),
    })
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

/// A file for each worker that has rows.
struct Directory {
    path: PathBuf,
    format: Format,
    schema: SchemaRef,
    /// Tells this run's files from those of any other, and sorts them after the earlier ones.
    run: String,
    parts: Mutex<Vec<Arc<dyn Sink>>>,
}

impl Directory {
    fn open(path: &Path, format: Format, schema: SchemaRef) -> Result<Arc<dyn Sink>> {
        let failed = |error: io::Error| Error::failed(error).at(path.display());
        std::fs::create_dir_all(path).map_err(failed)?;
        let mut entries = path.read_dir().map_err(failed)?.flatten();
        if entries.any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"part-")) {
            tracing::warn!(
                "{} has the files of an earlier run; this run adds to them",
                path.display()
            );
        }
        let run = format!("{:x}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
        Ok(Arc::new(Self { path: path.to_owned(), format, schema, run, parts: Mutex::default() }))
    }
}

impl Sink for Directory {
    fn writer(self: Arc<Self>, worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(PartWriter { directory: self, worker, writer: None }))
    }

    fn commit(&self) -> Result<()> {
        self.parts.lock().iter().try_for_each(|part| part.commit())
    }
}

struct PartWriter {
    directory: Arc<Directory>,
    worker: usize,
    writer: Option<Box<dyn SinkWriter>>,
}

impl SinkWriter for PartWriter {
    fn write(&mut self, batch: Batch) -> Result<()> {
        if let Some(writer) = &mut self.writer {
            return writer.write(batch);
        }
        let Directory { path, format, schema, run, parts } = &*self.directory;
        let name = format!("part-{run}-{}.{}", self.worker, format.extension());
        let part = open_sink(&Destination::File(path.join(name)), *format, Arc::clone(schema))?;
        parts.lock().push(Arc::clone(&part));
        self.writer.insert(part.writer(self.worker)?).write(batch)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.writer.map_or(Ok(()), SinkWriter::finish)
    }
}
