//! Gives a file's rows in time order, with their offsets as they are in the file.
//!
//! It first reads the whole file into sorted runs, and gives only the bad records. Then it merges the
//! runs. No run is in a checkpoint: a reader that resumes sorts the file again, without the rows that
//! have been given.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use tidejoin_columnar::Columns;
use tidejoin_formats::text::blocks::FilePosition;
use tidejoin_graph::{Cursor, Next, PartitionReader, ReadAhead, Records};
use tidejoin_operators::spill::{Account, Memory};
use tidejoin_operators::{EventTime, Result};

use super::reader::{CORES, FileReader};
use super::records::{PartitionInfo, Rowset};
use super::runs::{Chunk, Merge, sort, times_of};
use super::tasks::Tasks;

/// A run is sorted within the cache, if that can be.
const RUN_BYTES: usize = 4 << 20;
const CHUNKS_PER_RUN: usize = 64;
/// This many runs of one length are merged into a longer one, since a merge holds a chunk of each.
const MOST_RUNS: usize = 512;
/// The most that a batch of the output has.
const BATCH: (usize, usize) = (16 << 20, 8_192);

/// How far a sorted file has been given.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct SortedPosition {
    /// How far the file has been read. The bad records in that part have been given.
    pub read: FilePosition,
    /// The offset after the last record in that part.
    end: u64,
    /// The time and the offset of the last row that has been given. That ends the reading.
    last: Option<(EventTime, u64)>,
}

enum Stage {
    Reading(FileReader),
    Merging,
    /// What has been added to the file since it was sorted, which is usually nothing.
    Rest(FileReader),
}

pub(super) struct SortedReader {
    info: Arc<PartitionInfo>,
    path: PathBuf,
    /// The index of the event time.
    column: usize,
    stage: Stage,
    position: SortedPosition,
    account: Account,
    run_bytes: usize,
    /// The rows for the next run, and their size.
    unsorted: (Vec<RecordBatch>, usize),
    tasks: Tasks<Vec<Chunk>>,
    /// In the order of the file, each with the number of merges that it has been through.
    runs: Vec<(usize, Vec<Chunk>)>,
    /// The memory that the runs take.
    bytes: usize,
    has_spilled: bool,
    /// While the file is read, the output of this goes to the last run.
    merge: Option<Merge>,
    ready: VecDeque<(Chunk, Option<usize>)>,
    /// How many rows have been read, and how many given.
    counts: (usize, usize),
}

impl SortedReader {
    pub fn open(
        info: Arc<PartitionInfo>,
        path: PathBuf,
        position: SortedPosition,
        memory: Arc<Memory>,
    ) -> Result<Self> {
        // This fails if the file is not the one that was read before.
        FileReader::open(Arc::clone(&info), &path, Some(position.read))?;
        let file = FileReader::open(Arc::clone(&info), &path, None)?;
        Ok(Self {
            column: info.decoder.watermark.as_ref().map_or(0, |watermark| watermark.column),
            info,
            path,
            tasks: Tasks::new(file.read_ahead()),
            stage: Stage::Reading(file),
            position,
            run_bytes: (memory.limit() / 8).min(RUN_BYTES),
            account: Account::new(memory),
            unsorted: Default::default(),
            runs: Vec::new(),
            bytes: 0,
            has_spilled: false,
            merge: None,
            ready: VecDeque::new(),
            counts: (0, 0),
        })
    }

    /// How many tasks may be under way.
    fn most_tasks(&self) -> usize {
        (self.account.share() / self.run_bytes.max(1) / 4).clamp(2, *CORES + 1)
    }

    fn sort_into_run(&mut self, parts: Vec<RecordBatch>) {
        let (column, size) = (self.column, (self.run_bytes / CHUNKS_PER_RUN, BATCH.1));
        let memory = self.has_spilled.then(|| Arc::clone(self.account.memory()));
        self.tasks.add(move || {
            let mut chunks = sort(parts, column, size)?;
            if let Some(memory) = memory {
                chunks.iter_mut().try_for_each(|chunk| chunk.spill(&memory))?;
            }
            Ok(chunks)
        });
    }

    /// Adds the chunks of the oldest task to the runs. Returns whether there was a task.
    fn collect(&mut self) -> Result<bool> {
        let Some((chunks, _)) = self.tasks.take()? else { return Ok(false) };
        self.bytes += chunks.iter().map(|chunk| chunk.bytes).sum::<usize>();
        match self.runs.last_mut().filter(|_| self.merge.is_some()) {
            Some((_, run)) => run.extend(chunks),
            None => self.runs.push((0, chunks)),
        }
        Ok(true)
    }

    fn start_merge(&mut self, first_run: usize) -> Result<()> {
        while self.collect()? {}
        let merge = Merge::new(self.runs.drain(first_run..).map(|(_, run)| run), self.column);
        self.bytes -= self.merge.insert(merge).bytes;
        Ok(())
    }

    fn next_slice(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        self.merge.as_mut().map_or(Ok(None), |merge| merge.next_slice(CHUNKS_PER_RUN / 2))
    }

    /// Does a step of making the last runs into one, if they are too many. Returns whether it did.
    fn merge_runs(&mut self) -> Result<bool> {
        if self.merge.is_none() {
            let Some(first) = self.runs.len().checked_sub(MOST_RUNS) else { return Ok(false) };
            let level = self.runs[first].0;
            if self.runs.last().is_some_and(|last| last.0 != level) {
                return Ok(false);
            }
            self.start_merge(first)?;
            self.runs.push((level + 1, Vec::new()));
        }
        if self.tasks.count() < self.most_tasks()
            && let Some(slice) = self.next_slice()?
        {
            self.sort_into_run(slice);
        } else if !self.collect()? {
            self.merge = None;
        }
        Ok(true)
    }

    /// Takes in the next records of the file, and returns those that are bad.
    fn take_in(&mut self, records: Option<Rowset>, read: FilePosition) -> Result<Option<Rowset>> {
        let SortedPosition { end, last, .. } = self.position;
        let Some(mut records) = records else {
            if last.is_none() {
                self.position.read = read;
            }
            let (rest, _) = std::mem::take(&mut self.unsorted);
            self.sort_into_run(rest);
            self.stage = Stage::Merging;
            return self.start_merge(0).map(|()| None);
        };
        if let Some(last) = last {
            records.retain(|time, offset| offset < end && (time, offset) > last, |_| false)?;
        } else if records.end() > end {
            (self.position.read, self.position.end) = (read, records.end());
        }
        records.retain(|_, _| true, |offset| offset >= end)?;
        self.counts.0 += records.times().len();
        self.unsorted.1 += records.bytes();
        self.unsorted.0.push(records.take_rows()?);
        if self.unsorted.1 >= self.run_bytes {
            let (parts, _) = std::mem::take(&mut self.unsorted);
            self.sort_into_run(parts);
        }
        if self.tasks.count() >= self.most_tasks() {
            self.collect()?;
        }
        Ok(Some(records).filter(|records| records.first_rejected().is_some()))
    }

    fn next_merged(&mut self) -> Result<Option<Rowset>> {
        while self.tasks.count() < self.most_tasks()
            && let Some(slice) = self.next_slice()?
        {
            let column = self.column;
            let size =
                (BATCH.0, self.info.decoder.layout.block_bytes.unwrap_or(BATCH.1).min(BATCH.1));
            self.tasks.add(move || sort(slice, column, size));
        }
        if self.ready.is_empty() {
            match self.tasks.take()? {
                Some((chunks, by)) => {
                    self.ready.extend(chunks.into_iter().map(|chunk| (chunk, by)))
                }
                None => {
                    let (info, read) = (Arc::clone(&self.info), Some(self.position.read));
                    self.stage = Stage::Rest(FileReader::open(info, &self.path, read)?);
                }
            }
        }
        let Some((chunk, helper)) = self.ready.pop_front() else { return Ok(None) };
        let rows = Columns::of(chunk.rows)?;
        let times = times_of(&rows, self.column)?;
        let records = Rowset::of_taken(Arc::clone(&self.info), rows, times)?.decoded_on(helper);
        let last = records.times().len() - 1;
        self.position.last = Some((records.times()[last], records.offset(last).0));
        self.counts.1 += last + 1;
        Ok(Some(records))
    }

    fn spill_if_overdrawn(&mut self) -> Result<()> {
        self.account.set(self.bytes + self.merge.as_ref().map_or(0, |merge| merge.bytes));
        if self.account.is_overdrawn() || (self.has_spilled && self.bytes > 0) {
            let memory = self.account.memory();
            let mut chunks = self.runs.iter_mut().flat_map(|(_, run)| run);
            chunks.try_for_each(|chunk| chunk.spill(memory))?;
            self.merge.iter_mut().try_for_each(|merge| merge.spill(memory))?;
            (self.bytes, self.has_spilled) = (0, true);
            self.account.set(0);
        }
        Ok(())
    }
}

impl PartitionReader for SortedReader {
    fn cursor(&self) -> Cursor {
        match &self.stage {
            Stage::Rest(file) => file.cursor(),
            _ => Cursor::new(self.position),
        }
    }

    fn next_with_timeout(&mut self, _start: Instant, _timeout: Duration) -> Result<Next> {
        self.spill_if_overdrawn()?;
        if matches!(self.stage, Stage::Reading(_)) && self.merge_runs()? {
            return Ok(Next::Sorting);
        }
        let (records, otherwise) = match &mut self.stage {
            Stage::Reading(file) => {
                let (records, read) = (file.next()?, file.position());
                (self.take_in(records, read)?, Next::Sorting)
            }
            Stage::Merging => (self.next_merged()?, Next::Unknown),
            Stage::Rest(file) => (file.next()?, Next::Finished),
        };
        Ok(records.map_or(otherwise, |records| Next::Records(Box::new(records))))
    }

    /// Reading and merging each count for a half.
    fn share_read(&self) -> f64 {
        match &self.stage {
            Stage::Reading(file) => file.share_read() / 2.0,
            _ => 0.5 + self.counts.1 as f64 / self.counts.0.max(1) as f64 / 2.0,
        }
    }

    fn read_ahead(&self) -> Option<Weak<dyn ReadAhead>> {
        Some(self.tasks.for_helpers())
    }
}
