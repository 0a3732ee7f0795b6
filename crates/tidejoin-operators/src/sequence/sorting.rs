//! `ORDER BY` and `LIMIT`: passes rows on in their order, as the watermark makes that final.
//!
//! All its rows must have the key of [`Keys::of_words`] for 0, so that one worker gets them. Past
//! its memory, it spills its rows as a sorted run of small chunks. Chunks come back in the order of their
//! first rows, and no row comes out that is later than the first of a chunk on disk.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::sequencer::Sequencer;
use crate::spill::{Account, Memory};
use crate::store::{AUDIT_ROWS, Timed};
use crate::{
    Batch, Combine, Contents, EventTime, Keyed, Keys, Operator, Output, Part, Progress,
    Redistribution, Result, Rows, Saved, Share, Size,
};

const ROWS: usize = 0;
const COUNT: usize = 1;
const CHUNKS: usize = 2;

/// A merge holds a chunk of each run.
const CHUNKS_PER_RUN: usize = if cfg!(test) { 3 } else { 512 };
const LEAST_CHUNK_BYTES: usize = if cfg!(test) { 1 } else { 4 << 10 };
/// A merge leaves this much of the rows that it has given in memory, beyond as much as it still needs.
const DEAD_BYTES: usize = if cfg!(test) { 100 } else { 8 << 20 };

/// Rows on disk, in order.
struct Chunk {
    /// The time and the position of the first.
    first: (EventTime, Box<[u64]>),
    rows: Batch,
    size: Size,
    /// Its number in the last snapshot, if it was in that.
    page: Option<u64>,
}

/// The operator for one worker.
pub struct Sorting<R> {
    /// The numbers of the rows that come out, counted from 0.
    wanted: Range<u64>,
    assemble: Combine<R, Batch>,
    on_last: Option<Box<dyn FnOnce()>>,
    rows: Sequencer<R>,
    released: VecDeque<Timed>,
    /// The number of the first row in `released`.
    count: u64,
    watermark: EventTime,
    account: Account,
    /// The one with the earliest first row is last.
    chunks: Vec<Chunk>,
    spilled: Size,
    /// The bytes of `rows` when they were last compacted.
    compacted: usize,
    next_page: u64,
}

impl<R: Rows> Sorting<R> {
    /// `on_last` is called once the last wanted row is out.
    pub fn new(
        wanted: Range<u64>,
        have_signs: bool,
        assemble: Combine<R, Batch>,
        on_last: Box<dyn FnOnce()>,
        memory: Arc<Memory>,
    ) -> Self {
        Self {
            wanted,
            assemble,
            on_last: Some(on_last),
            rows: Sequencer::new(have_signs),
            released: VecDeque::new(),
            count: 0,
            watermark: EventTime::START,
            account: Account::new(memory),
            chunks: Vec::new(),
            spilled: Size::default(),
            compacted: 0,
            next_page: 0,
        }
    }

    fn remaining(&self) -> usize {
        usize::try_from(self.wanted.end - self.count).unwrap_or(usize::MAX)
    }

    /// Drops the rows that too many others come before. With signs, those others may yet be deleted.
    fn prune(&mut self) -> Result<()> {
        if self.rows.log.len() / 2 > self.remaining().max(AUDIT_ROWS) && !self.rows.has_signs {
            self.compact()?;
        }
        Ok(())
    }

    /// Keeps only the rows that are still to come out.
    fn compact(&mut self) -> Result<()> {
        let mut old = std::mem::replace(&mut self.rows, Sequencer::new(false));
        let first = old.release(EventTime::END).into_iter().take(self.remaining());
        for rows in old.log.copy(&Vec::from_iter(first.map(|(_, id)| id)))? {
            self.rows.add(rows)?;
        }
        self.compacted = self.rows.log.size().bytes;
        Ok(())
    }

    /// Changes stay in memory, since a deletion must meet its insertion.
    fn spill_if_overdrawn(&mut self) -> Result<()> {
        self.account.set(self.rows.log.size().bytes);
        if !self.account.is_overdrawn() || self.rows.has_signs {
            return Ok(());
        }
        let mut old = std::mem::replace(&mut self.rows, Sequencer::new(false));
        let ids = Vec::from_iter(old.release(EventTime::END).into_iter().map(|(_, id)| id));
        let chunks = (old.log.size().bytes / LEAST_CHUNK_BYTES).clamp(1, CHUNKS_PER_RUN);
        for ids in ids.chunks((ids.len() / chunks).max(1)) {
            for rows in old.log.copy(ids)? {
                let first = (rows.times[0], rows.body.positions.get(0).into());
                let size = Size { rows: rows.count(), bytes: rows.bytes() };
                let rows = self.account.memory().spill(&Batch::keyed(rows))?;
                self.chunks.push(Chunk { first, rows, size, page: None });
                self.spilled = self.spilled + size;
            }
        }
        self.chunks.sort_by(|a, b| b.first.cmp(&a.first));
        self.account.set(0);
        Ok(())
    }

    /// Releases the next rows, of those in memory and in the first few chunks. Returns whether it
    /// has read any chunk.
    fn release(&mut self) -> Result<bool> {
        let (watermark, before) = (self.watermark, self.chunks.len());
        while before - self.chunks.len() < CHUNKS_PER_RUN.div_ceil(4)
            && let Some(chunk) = self.chunks.pop_if(|chunk| watermark.is_past(chunk.first.0))
        {
            self.rows.add(chunk.rows.into_keyed()?)?;
            self.spilled.rows -= chunk.size.rows;
            self.spilled.bytes -= chunk.size.bytes;
        }
        self.released = match self.chunks.last() {
            Some(Chunk { first: (time, position), .. }) => {
                self.rows.release_before(watermark, (*time, position))
            }
            None => self.rows.release(watermark),
        }
        .into();
        self.released.truncate(self.remaining());
        Ok(self.chunks.len() < before)
    }
}

impl<R: Rows> Operator for Sorting<R> {
    fn push(&mut self, _port: usize, batch: Batch, _out: &mut Output) -> Result<()> {
        if self.remaining() > 0 {
            self.rows.add(batch.into_keyed()?)?;
        }
        Ok(())
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.watermark = watermarks[0];
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        if self.remaining() == 0 {
            (self.chunks, self.spilled) = Default::default();
        }
        if self.released.is_empty() {
            let has_read = self.release()?;
            if self.released.is_empty() && has_read {
                return Ok(Progress::Busy);
            }
        }
        if self.released.is_empty() {
            if let Some(on_last) = self.on_last.take_if(|_| self.count == self.wanted.end) {
                on_last();
            }
            self.rows.free(self.watermark)?;
            self.prune()?;
            return self.spill_if_overdrawn().map(|()| Progress::Idle);
        }
        let count = self.released.len().min(self.rows.log.batch_rows());
        let skipped = self.wanted.start.saturating_sub(self.count).min(count as u64) as usize;
        let ids = self.released.drain(..count).skip(skipped).map(|(_, id)| Some(id));
        out.emit(0, (self.assemble)(&[self.rows.log.pick(ids)])?);
        self.count += count as u64;
        if let Some(next) = self.chunks.last().filter(|_| self.released.is_empty()) {
            self.rows.free(self.watermark.min(next.first.0).min(EventTime::END.minus(1)))?;
            // The log frees whole pages, and a few of those can be large if the rows are wide.
            let Size { rows, bytes } = self.rows.log.size();
            if rows < AUDIT_ROWS && bytes > 2 * self.compacted + DEAD_BYTES {
                self.compact()?;
            }
        }
        Ok(Progress::Busy)
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let mut saved = self.rows.log.save(ROWS, |_, _| Ok(Vec::new()))?;
        for Chunk { rows, page, .. } in &mut self.chunks {
            let contents = page.map(Contents::Known).unwrap_or_else(|| {
                self.next_page += 1;
                Contents::Page(*page.insert(self.next_page), rows.clone())
            });
            let redistribution = Redistribution::ByKey;
            saved.push(Saved { slot: CHUNKS, redistribution, contents, marks: Vec::new() });
        }
        if self.count > 0 {
            let key = Keys::of_words([0].into_iter());
            let count = Keyed::new(vec![self.count], key, vec![EventTime::START]);
            saved.push(Saved::once(COUNT, Redistribution::ByKey, Batch::keyed(count)));
        }
        Ok(saved)
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.advance(watermarks);
        for Part { slot, rows, .. } in parts {
            if slot == COUNT {
                let (counts, _) = Keyed::<Vec<u64>>::restored(rows, share, |_, _| true)?;
                self.count += counts.rows().iter().sum::<u64>();
            } else {
                let waits = |rows: &Keyed<R>, row: usize| !self.watermark.is_past(rows.times[row]);
                self.rows.add(Keyed::restored(rows, share, waits)?.0)?;
                self.spill_if_overdrawn()?;
            }
        }
        self.count = self.count.min(self.wanted.end);
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        self.rows.is_waiting() || !self.chunks.is_empty()
    }

    fn size(&self, _port: usize) -> Size {
        self.rows.log.size() + self.spilled
    }
}
