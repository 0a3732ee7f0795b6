//! The limit on a process's memory, and the file that takes the rest.
//!
//! The file has no name, so nobody else can open it, and it goes when the process does. Its blocks are
//! used again once their bytes are dropped.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tidejoin_operators::spill::Disk;
use tidejoin_operators::{Error, Fetch, Result};

use crate::Options;

const BLOCK: u64 = 4_096;

/// The least of the machine's memory and the limits of this process's cgroups.
fn available_memory() -> Option<u64> {
    let (mut system, own) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    let wanted = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, wanted);
    let cgroup = system.process(own).and_then(sysinfo::Process::cgroup_limits);
    let cgroup = cgroup.or_else(|| system.cgroup_limits()).map(|limits| limits.total_memory);
    cgroup.into_iter().chain([system.total_memory()]).filter(|bytes| *bytes > 0).min()
}

/// How much the accounts of one of the `processes` on this machine may hold. They count only what
/// stays, so this leaves room for a table that grows, and for the copies that spilling and
/// checkpoints make.
pub fn state_limit(options: &Options, processes: usize) -> usize {
    let default = || available_memory().map_or(usize::MAX, |bytes| bytes as usize / 2 / processes);
    options.memory.unwrap_or_else(default) / 2
}

/// Which bytes of the file are in use.
#[derive(Default)]
struct Space {
    /// The ends of the gaps, by their starts. No two touch, and none reaches `end`.
    gaps: BTreeMap<u64, u64>,
    end: u64,
    used: u64,
}

impl Space {
    fn take(&mut self, bytes: u64) -> Vec<Range<u64>> {
        let (mut wanted, mut ranges) = (bytes.next_multiple_of(BLOCK), Vec::new());
        self.used += wanted;
        while wanted > 0 {
            let (start, end) = self.gaps.pop_first().unwrap_or((self.end, self.end + wanted));
            let taken = start..end.min(start + wanted);
            self.gaps.extend((taken.end < end).then_some((taken.end, end)));
            (self.end, wanted) = (self.end.max(end), wanted - (taken.end - start));
            ranges.push(taken);
        }
        ranges
    }

    fn give_back(&mut self, Range { mut start, mut end }: Range<u64>) {
        self.used -= end - start;
        end = self.gaps.remove(&end).unwrap_or(end);
        if let Some((&before, _)) =
            self.gaps.range(..start).next_back().filter(|gap| *gap.1 == start)
        {
            start = before;
        }
        self.gaps.insert(start, end);
        if end == self.end {
            self.gaps.remove(&start);
            self.end = start;
        }
    }
}

struct Shared {
    folder: PathBuf,
    file: OnceLock<Result<File, String>>,
    space: Mutex<Space>,
    written: AtomicU64,
}

impl Shared {
    fn failed(&self, error: impl std::fmt::Display) -> String {
        format!(
            "cannot spill to {}: {error}. Give --spill a directory that is writable and has room, or raise --memory",
            self.folder.display()
        )
    }

    fn file(&self) -> Result<&File, String> {
        let open = || {
            let created = std::fs::create_dir_all(&self.folder);
            created
                .and_then(|()| tempfile::tempfile_in(&self.folder))
                .map_err(|error| self.failed(error))
        };
        self.file.get_or_init(open).as_ref().map_err(String::clone)
    }
}

/// Some bytes in the file.
struct Extent {
    shared: Arc<Shared>,
    ranges: Vec<Range<u64>>,
    length: usize,
}

impl Extent {
    /// Calls `copy` with each run of the bytes, and the offset of that run in the file.
    fn each_run(
        &self,
        mut copy: impl FnMut(&File, Range<usize>, u64) -> std::io::Result<()>,
    ) -> Result<()> {
        let (file, mut done) = (self.shared.file().map_err(Error::failed)?, 0);
        let copied = self.ranges.iter().try_for_each(|range| {
            let run = done..self.length.min(done + (range.end - range.start) as usize);
            done = run.end;
            copy(file, run, range.start)
        });
        copied.map_err(|error| Error::failed(self.shared.failed(error)))
    }

    fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.length];
        self.each_run(|file, run, offset| file.read_exact_at(&mut bytes[run], offset))?;
        Ok(bytes)
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        let mut space = self.shared.space.lock();
        self.ranges.drain(..).for_each(|range| space.give_back(range));
        if let (0, Some(Ok(file))) = (space.used, self.shared.file.get()) {
            // If this fails, the blocks are only kept for longer.
            let _ = file.set_len(0);
        }
    }
}

#[derive(Clone)]
pub(crate) struct SpillFile(Arc<Shared>);

impl SpillFile {
    /// A folder that the user has named is tried at once. The default is not touched until it is needed.
    pub fn new(folder: Option<PathBuf>) -> Result<Self> {
        let (is_named, folder) = (folder.is_some(), folder.unwrap_or_else(std::env::temp_dir));
        let (file, space, written) = Default::default();
        let shared = Shared { folder, file, space, written };
        if is_named {
            shared.file().map_err(Error::invalid)?;
        }
        Ok(Self(Arc::new(shared)))
    }

    /// The bytes that it holds now.
    pub fn used(&self) -> u64 {
        self.0.space.lock().used
    }

    /// The count of the bytes that have been written.
    pub fn written(&self) -> &AtomicU64 {
        &self.0.written
    }
}

impl Disk for SpillFile {
    fn write(&self, bytes: &[u8]) -> Result<Fetch> {
        let ranges = self.0.space.lock().take(bytes.len() as u64);
        let extent = Extent { shared: Arc::clone(&self.0), ranges, length: bytes.len() };
        extent.each_run(|file, run, offset| file.write_all_at(&bytes[run], offset))?;
        self.0.written.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        Ok(Arc::new(move || extent.read()))
    }

    fn warn_of_excess(&self, bytes: usize) {
        tracing::warn!(
            target: tidejoin_graph::PROCESS_LOG,
            "one key has {} MiB of state. A key cannot be divided, so the job may need more than its --memory. \
             Add a key to the query, or shorten its interval",
            bytes.div_ceil(1 << 20)
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_back_and_their_blocks_are_used_again() -> Result<()> {
        let (mut rng, folder) =
            (fastrand::Rng::with_seed(1), tempfile::tempdir().map_err(Error::failed)?);
        let (file, mut kept) = (SpillFile::new(Some(folder.path().into()))?, Vec::new());
        for _ in 0..2_000 {
            let bytes = Vec::from_iter((0..rng.usize(..3 * BLOCK as usize)).map(|_| rng.u8(..)));
            kept.push((file.write(&bytes)?, bytes));
            while kept.len() > rng.usize(10..20) {
                let (fetch, bytes) = kept.swap_remove(rng.usize(..kept.len()));
                assert_eq!(fetch()?, bytes);
            }
            assert!(file.0.space.lock().end <= 21 * 3 * BLOCK);
        }
        assert_eq!(folder.path().read_dir().map_err(Error::failed)?.count(), 0);
        kept.clear();
        assert_eq!((file.used(), file.0.space.lock().end), (0, 0));
        Ok(())
    }
}
