//! The parts of a local directory.
//!
//! A part is written under its name with a dot in front, and that name is its receipt. It is
//! renamed once its checkpoint is committed. A start first renames the parts that the last checkpoint
//! names, and then deletes the job's other hidden ones.
//!
//! A part of a folder is moved there by the rename, so all hidden parts are in one place. A receipt has
//! a line for each part, with its folders.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tidejoin_graph::{Opening, Receipt};
use tidejoin_operators::{Error, Result};

use super::directory::Parts;
use super::staged::Target;

pub(super) struct LocalParts {
    pub path: PathBuf,
}

impl LocalParts {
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

    /// A part of a later checkpoint than the run starts from, here or in the folders of partitions.
    fn later_part(&self, opening: &Opening<'_>) -> io::Result<Option<PathBuf>> {
        for name in self.names()? {
            let path = self.path.join(&name);
            if numbers_in(&name, opening.job).is_some_and(|[own, _]| own > opening.checkpoint) {
                return Ok(Some(path));
            } else if name.contains('=')
                // A folder that cannot be listed is no reason to stop.
                && let Ok(Some(part)) = (Self { path }).later_part(opening)
            {
                return Ok(Some(part));
            }
        }
        Ok(None)
    }

    /// Deletes the job's hidden parts from before `generation`.
    fn sweep(&self, job: &str, generation: u64) -> io::Result<()> {
        let is_old = |name: &&String| {
            let numbers = name.strip_prefix('.').and_then(|name| numbers_in(name, job));
            numbers.is_some_and(|[_, own]| own < generation)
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

/// The checkpoint and the generation in the name of one of this job's parts.
fn numbers_in(name: &str, job: &str) -> Option<[u64; 2]> {
    let mut numbers = name.strip_prefix("part-")?.strip_prefix(job)?.split('-').skip(1);
    Some([numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?])
}

fn or_lost(outcome: io::Result<()>) -> io::Result<()> {
    outcome.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => io::Error::other(
            "a hidden .part-* file has gone before it was published. Put it back before the job starts again, or its rows are lost",
        ),
        _ => error,
    })
}

/// Ignores a missing file, since an earlier start or another process may have taken the same step.
fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    outcome
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

impl Parts for LocalParts {
    fn has_any(&self) -> Result<bool> {
        let names = std::fs::create_dir_all(&self.path)
            .and_then(|()| self.names())
            .map_err(|error| self.error(error))?;
        Ok(names.iter().any(|name| name.starts_with("part-") || name.contains('=')))
    }

    fn recover(&self, opening: &Opening<'_>) -> Result<()> {
        // A run with no state is a new job, so it need not search the folders for its own parts.
        if opening.is_durable
            && let Some(part) = self.later_part(opening).map_err(|error| self.error(error))?
        {
            tracing::warn!(
                "{} is of a later checkpoint than this run starts from, so the state is an older copy, and rows may be written twice",
                part.display()
            );
        }
        self.rename(&opening.receipts()?, unless_gone)?;
        self.sweep(opening.job, opening.generation).map_err(|error| self.error(error))
    }

    fn create(&self, folder: &str, name: &str) -> Result<Target> {
        if let Some(long) = folder.split('/').find(|name| name.len() > 255) {
            return Err(Error::failed(format!(
                "a folder cannot be named {long:.60}..., which is over 255 bytes long. Partition by a shorter value"
            )));
        }
        Target::part(&self.path.join(format!(".{name}")))
    }

    fn receipt(&self, paths: &[String]) -> Result<Receipt> {
        self.sync(Path::new("")).map(|()| paths.join("\n").into_bytes())
    }

    fn publish(&self, receipts: &[Receipt]) -> Result<()> {
        self.rename(receipts, or_lost)
    }

    fn discard(&self, job: &str) {
        let _ = self.sweep(job, u64::MAX);
    }
}
