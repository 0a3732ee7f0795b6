//! A directory of `part-*` files, one for each worker and epoch that has rows.
//!
//! A part is written under its name with a dot in front, and that name is its receipt. It is
//! renamed once its checkpoint is committed, and never changes after that. A start first renames
//! the parts that the last checkpoint names, and then deletes the job's other hidden ones.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use tidejoin_graph::{Opening, Receipt, Seal, Sink, SinkWriter};
use tidejoin_operators::{Batch, Error, Result};

use super::staged::Target;
use super::{Written, encode_to};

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
    schema: SchemaRef,
    start: Mutex<Option<Start>>,
}

impl Directory {
    pub fn new(path: &Path, written: Written, schema: SchemaRef) -> Self {
        Self { path: path.into(), written, schema, start: Mutex::default() }
    }

    fn error(&self, error: io::Error) -> Error {
        Error::failed(error).at(format_args!("cannot write to {}", self.path.display()))
    }

    fn sync(&self) -> Result<()> {
        File::open(&self.path)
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
        for name in receipts.iter().map(|name| String::from_utf8_lossy(name)) {
            let renamed =
                std::fs::rename(self.path.join(format!(".{name}")), self.path.join(&*name));
            outcome(renamed).map_err(|error| self.error(error))?;
        }
        if receipts.is_empty() { Ok(()) } else { self.sync() }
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
        if checkpoint == 0 && names.iter().any(|name| name.starts_with("part-")) {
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
        Ok(Box::new(PartWriter { directory: self, start, worker, part: None }))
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
    part: Option<Part>,
}

/// A part's name, its file and the writer to that file.
type Part = (String, Arc<dyn Sink>, Box<dyn SinkWriter>);

impl SinkWriter for PartWriter {
    fn write(&mut self, batch: Batch) -> Result<()> {
        if let Some((_, _, writer)) = &mut self.part {
            return writer.write(batch);
        }
        let (Directory { path, written, schema, .. }, Start { job, generation, checkpoint, .. }) =
            (&*self.directory, &self.start);
        let name = format!(
            "part-{job}-{:08}-{generation}-{}.{}",
            checkpoint + 1,
            self.worker,
            written.format.extension()
        );
        let part =
            encode_to(Target::part(&path.join(format!(".{name}")))?, *written, Arc::clone(schema))?;
        let writer = Arc::clone(&part).writer(self.worker)?;
        self.part.insert((name, part, writer)).2.write(batch)
    }

    fn seal(&mut self) -> Result<Option<Seal>> {
        self.start.checkpoint += 1;
        let Some((name, part, mut writer)) = self.part.take() else {
            return Ok(None);
        };
        let (rest, directory) = (writer.seal()?, Arc::clone(&self.directory));
        Ok(Some(Box::new(move || {
            rest.map(|seal| seal()).transpose()?;
            part.close()?;
            directory.sync()?;
            Ok(Some(name.into_bytes()))
        })))
    }
}
