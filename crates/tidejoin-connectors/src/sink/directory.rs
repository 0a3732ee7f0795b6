//! A directory of `part-*` files, one for each worker and epoch that has rows.
//!
//! A part appears once its checkpoint is committed, and never changes after that. A partitioned directory
//! has a part for each folder too.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use tidejoin_columnar::Columns;
use tidejoin_graph::{Opening, Receipt, Seal, Sink, SinkWriter, wall_time};
use tidejoin_operators::{Batch, Result};
use tidejoin_s3::is_on_s3;

use super::folders::by_folder;
use super::local_parts::LocalParts;
use super::s3_parts::S3Parts;
use super::staged::Target;
use super::{Written, encode_to};

/// A writer closes its least recently used part, and starts another, rather than have more open.
const MOST_OPEN_PARTS: usize = 64;

/// Makes a part durable, and gives its path below the directory.
pub(super) type Closing = Box<dyn FnOnce() -> Result<String> + Send>;

/// How a store hides parts until they are published.
pub(super) trait Parts: Send + Sync {
    /// Whether some run has published here. It fails if the directory cannot be used.
    fn has_any(&self) -> Result<bool>;

    /// Finishes what a crash interrupted.
    fn recover(&self, opening: &Opening<'_>) -> Result<()>;

    /// `folder` is empty, or ends in a slash.
    fn create(&self, folder: &str, name: &str) -> Result<Target>;

    fn close_all(&self, closings: Vec<Closing>) -> Result<Vec<String>> {
        closings.into_iter().map(|close| close()).collect()
    }

    /// The receipt for some closed parts.
    fn receipt(&self, paths: &[String]) -> Result<Receipt>;

    fn publish(&self, receipts: &[Receipt]) -> Result<()>;

    /// Removes the unpublished parts of a job that cannot resume, as far as it can.
    fn discard(&self, job: &str);
}

#[derive(Clone, Default)]
struct Start {
    job: String,
    generation: u64,
    checkpoint: u64,
    is_durable: bool,
    /// Keeps a run from an older copy of the state, whose other numbers repeat, from replacing a part.
    salt: u32,
}

pub(super) struct Directory {
    path: PathBuf,
    parts: Box<dyn Parts>,
    written: Written,
    /// That of the files, which lack the columns at `partitioned_by`.
    schema: SchemaRef,
    partitioned_by: Vec<usize>,
    start: Mutex<Option<Start>>,
}

impl Directory {
    pub fn new(path: &Path, written: Written, schema: &Schema, partitioned_by: Vec<usize>) -> Self {
        let fields =
            schema.fields().iter().enumerate().filter(|(index, _)| !partitioned_by.contains(index));
        let schema = Schema::new(Vec::from_iter(fields.map(|(_, field)| Arc::clone(field)))).into();
        let parts: Box<dyn Parts> = match is_on_s3(path) {
            true => Box::new(S3Parts { path: path.into(), pending: Arc::default() }),
            false => Box::new(LocalParts { path: path.into() }),
        };
        Self { path: path.into(), parts, written, schema, partitioned_by, start: Mutex::default() }
    }
}

impl Sink for Directory {
    fn open(&self, opening: &Opening<'_>) -> Result<()> {
        let &Opening { job, generation, checkpoint, is_durable, .. } = opening;
        if self.parts.has_any()? && checkpoint == 0 {
            tracing::warn!(
                "{} has the files of an earlier run; this run adds to them",
                self.path.display()
            );
        }
        let salt = wall_time().0 as u32;
        *self.start.lock() =
            Some(Start { job: job.into(), generation, checkpoint, is_durable, salt });
        self.parts.recover(opening)
    }

    fn writer(self: Arc<Self>, worker: usize) -> Result<Box<dyn SinkWriter>> {
        let start = self.start.lock().clone().unwrap_or_default();
        Ok(Box::new(PartWriter {
            directory: self,
            start,
            worker,
            open: Vec::new(),
            closed: Vec::new(),
        }))
    }

    fn publish(&self, _checkpoint: u64, receipts: &[Receipt]) -> Result<()> {
        self.parts.publish(receipts)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if let Some(start) = self.start.lock().take().filter(|start| !start.is_durable) {
            self.parts.discard(&start.job);
        }
    }
}

struct PartWriter {
    directory: Arc<Directory>,
    /// `start.checkpoint` is the checkpoint before the epoch that is being written.
    start: Start,
    worker: usize,
    /// The one that was written to last is at the end.
    open: Vec<Part>,
    /// The paths of the parts of this epoch that have been closed already.
    closed: Vec<String>,
}

struct Part {
    folder: String,
    name: String,
    file: Arc<dyn Sink>,
    writer: Box<dyn SinkWriter>,
}

impl Part {
    /// Ends the writing.
    fn seal(self) -> Result<Closing> {
        let Self { folder, name, file, mut writer } = self;
        let rest = writer.seal()?;
        Ok(Box::new(move || {
            rest.map(|seal| seal()).transpose()?;
            file.close().map(|()| folder + &name)
        }))
    }
}

impl PartWriter {
    fn new_part(&self, folder: String) -> Result<Part> {
        let (Directory { parts, written, schema, .. }, Start { job, generation, salt, .. }) =
            (&*self.directory, &self.start);
        let number = if folder.is_empty() {
            String::new()
        } else {
            format!("-{:05}", self.open.len() + self.closed.len())
        };
        let name = format!(
            "part-{job}-{:08}-{generation}-{}{number}-{salt:08x}.{}",
            self.start.checkpoint + 1,
            self.worker,
            written.format.extension()
        );
        let file = encode_to(parts.create(&folder, &name)?, *written, Arc::clone(schema))?;
        Ok(Part { folder, name, writer: Arc::clone(&file).writer(self.worker)?, file })
    }

    fn write_to(&mut self, folder: String, batch: Batch) -> Result<()> {
        let part = match self.open.iter().rposition(|part| part.folder == folder) {
            Some(index) => self.open.remove(index),
            None => self.new_part(folder)?,
        };
        if self.open.len() >= MOST_OPEN_PARTS {
            self.closed.push(self.open.remove(0).seal()?()?);
        }
        self.open.push_mut(part).writer.write(batch)
    }
}

impl SinkWriter for PartWriter {
    fn write(&mut self, batch: Batch) -> Result<()> {
        if self.directory.partitioned_by.is_empty() {
            return self.write_to(String::new(), batch);
        }
        let folders = by_folder(&Columns::of(batch)?, &self.directory.partitioned_by)?;
        folders
            .into_iter()
            .try_for_each(|(folder, rows)| self.write_to(folder, Batch::new(Columns(rows))))
    }

    fn seal(&mut self) -> Result<Option<Seal>> {
        self.start.checkpoint += 1;
        if self.open.is_empty() {
            return Ok(None);
        }
        let seals = self.open.drain(..).map(Part::seal).collect::<Result<Vec<_>>>()?;
        let (mut paths, directory) =
            (std::mem::take(&mut self.closed), Arc::clone(&self.directory));
        Ok(Some(Box::new(move || {
            paths.extend(directory.parts.close_all(seals)?);
            directory.parts.receipt(&paths).map(Some)
        })))
    }
}
