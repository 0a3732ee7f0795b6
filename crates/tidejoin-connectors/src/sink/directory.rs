//! A directory of `part-*` files, one for each worker and epoch that has rows.
//!
//! A part is written under its name with a dot in front, and that name is its receipt. It is
//! renamed once its checkpoint is committed, and never changes after that. A start first renames
//! the parts that the last checkpoint names, and then deletes the job's other hidden ones.
//!
//! A partitioned directory has a part for each folder too. It is moved there by the rename, so all
//! hidden parts are in one place. A receipt then has a line for each part, with its folders.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use tidejoin_columnar::Columns;
use tidejoin_graph::{Opening, Receipt, Seal, Sink, SinkWriter};
use tidejoin_operators::{Batch, Error, Result};

use super::folders::by_folder;
use super::staged::Target;
use super::{Written, encode_to};

/// A writer closes its least recently used part, and starts another, rather than have more open.
const MOST_OPEN_PARTS: usize = 64;

#[derive(Clone, Default)]
struct Start {
    job: String,
    generation: u64,
    checkpoint: u64,
    is_durable: bool,
}

pub(super) struct Directory {
    path: PathBuf,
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
        Self { path: path.into(), written, schema, partitioned_by, start: Mutex::default() }
    }

    fn error(&self, error: io::Error) -> Error {
        Error::failed(error).at(format_args!("cannot write to {}", self.path.display()))
    }

    fn sync(&self, folder: &Path) -> Result<()> {
        File::open(self.path.join(folder))
            .and_then(|directory| directory.sync_all())
            .map_err(|error| self.error(error))
    }

    fn names(&self) -> io::Result<Vec<String>> {
        self.path.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    /// Deletes the job's hidden parts from before `generation`.
    fn sweep(&self, job: &str, generation: u64) -> io::Result<()> {
        let is_old = |name: &&String| {
            let rest = name.strip_prefix(".part-").and_then(|rest| rest.strip_prefix(job));
            rest.and_then(|rest| rest.split('-').nth(2)?.parse().ok())
                .is_some_and(|of: u64| of < generation)
        };
        self.names()?
            .iter()
            .filter(is_old)
            .try_for_each(|name| unless_gone(std::fs::remove_file(self.path.join(name))))
    }

    fn rename(
        &self,
        receipts: &[Receipt],
        outcome: fn(io::Result<()>) -> io::Result<()>,
    ) -> Result<()> {
        let receipts = Vec::from_iter(receipts.iter().map(|names| String::from_utf8_lossy(names)));
        let mut folders = BTreeSet::new();
        for part in receipts.iter().flat_map(|names| names.split('\n')) {
            let (folder, name) = part.rsplit_once('/').unwrap_or(("", part));
            let renamed = std::fs::create_dir_all(self.path.join(folder)).and_then(|()| {
                std::fs::rename(self.path.join(format!(".{name}")), self.path.join(part))
            });
            outcome(renamed).map_err(|error| self.error(error))?;
            folders.extend(Path::new(folder).ancestors());
        }
        folders.into_iter().try_for_each(|folder| self.sync(folder))
    }
}

/// Ignores a missing file, since an earlier start or another process may have taken the same step.
fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

impl Sink for Directory {
    fn open(&self, opening: &Opening<'_>) -> Result<()> {
        let &Opening { job, generation, checkpoint, is_durable, .. } = opening;
        let names = std::fs::create_dir_all(&self.path)
            .and_then(|()| self.names())
            .map_err(|error| self.error(error))?;
        if checkpoint == 0
            && names.iter().any(|name| name.starts_with("part-") || name.contains('='))
        {
            tracing::warn!(
                "{} has the files of an earlier run; this run adds to them",
                self.path.display()
            );
        }
        *self.start.lock() = Some(Start { job: job.into(), generation, checkpoint, is_durable });
        self.rename(&opening.receipts, unless_gone)?;
        self.sweep(job, generation).map_err(|error| self.error(error))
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
        self.rename(receipts, |outcome| outcome)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        if let Some(start) = self.start.lock().take().filter(|start| !start.is_durable) {
            // No later run will delete the hidden parts. A failure here cannot be reported.
            let _ = self.sweep(&start.job, u64::MAX);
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
    /// Ends the writing. The result makes the part durable, and gives its path.
    fn seal(self) -> Result<impl FnOnce() -> Result<String> + Send> {
        let Self { folder, name, file, mut writer } = self;
        let rest = writer.seal()?;
        Ok(move || {
            rest.map(|seal| seal()).transpose()?;
            file.close().map(|()| folder + &name)
        })
    }
}

impl PartWriter {
    fn new_part(&self, folder: String) -> Result<Part> {
        let (Directory { path, written, schema, .. }, Start { job, generation, checkpoint, .. }) =
            (&*self.directory, &self.start);
        if let Some(long) = folder.split('/').find(|name| name.len() > 255) {
            return Err(Error::failed(format!(
                "a folder cannot be named {long:.60}..., which is over 255 bytes long. Partition by a shorter value"
            )));
        }
        let number = if folder.is_empty() {
            String::new()
        } else {
            format!("-{:05}", self.open.len() + self.closed.len())
        };
        let name = format!(
            "part-{job}-{:08}-{generation}-{}{number}.{}",
            checkpoint + 1,
            self.worker,
            written.format.extension()
        );
        let file =
            encode_to(Target::part(&path.join(format!(".{name}")))?, *written, Arc::clone(schema))?;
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
            seals.into_iter().try_for_each(|seal| seal().map(|path| paths.push(path)))?;
            directory.sync(Path::new(""))?;
            Ok(Some(paths.join("\n").into_bytes()))
        })))
    }
}
