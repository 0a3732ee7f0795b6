//! `ORDER BY` and `LIMIT`: passes rows on in their order, as the watermark makes that final.
//!
//! All its rows must have the key of [`Keys::of_words`] for 0, so that one worker gets them.

use std::collections::VecDeque;
use std::ops::Range;

use super::sequencer::Sequencer;
use crate::store::{AUDIT_ROWS, Timed};
use crate::{
    Batch, Combine, EventTime, Keyed, Keys, Operator, Output, Part, Progress, Redistribution,
    Result, Rows, Saved, Share, Size,
};

const ROWS: usize = 0;
const COUNT: usize = 1;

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
}

impl<R: Rows> Sorting<R> {
    /// `on_last` is called once the last wanted row is out.
    pub fn new(
        wanted: Range<u64>,
        have_signs: bool,
        assemble: Combine<R, Batch>,
        on_last: Box<dyn FnOnce()>,
    ) -> Self {
        Self {
            wanted,
            assemble,
            on_last: Some(on_last),
            rows: Sequencer::new(have_signs),
            released: VecDeque::new(),
            count: 0,
            watermark: EventTime::START,
        }
    }

    fn remaining(&self) -> usize {
        usize::try_from(self.wanted.end - self.count).unwrap_or(usize::MAX)
    }

    /// Drops the rows that too many others come before. With signs, those others may yet be deleted.
    fn prune(&mut self) -> Result<()> {
        let (remaining, has_signs) = (self.remaining(), self.rows.has_signs);
        if self.rows.log.len() / 2 > remaining.max(AUDIT_ROWS) && !has_signs {
            let mut old = std::mem::replace(&mut self.rows, Sequencer::new(has_signs));
            let first = old.release(EventTime::END).into_iter().take(remaining);
            for rows in old.log.copy(&Vec::from_iter(first.map(|(_, id)| id)))? {
                self.rows.add(rows)?;
            }
        }
        Ok(())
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
        if self.released.is_empty() {
            self.released = self.rows.release(self.watermark).into();
            self.released.truncate(self.remaining());
        }
        if self.released.is_empty() {
            if let Some(on_last) = self.on_last.take_if(|_| self.count == self.wanted.end) {
                on_last();
            }
            self.rows.free(self.watermark)?;
            return self.prune().map(|()| Progress::Idle);
        }
        let count = self.released.len().min(self.rows.log.batch_rows());
        let skipped = self.wanted.start.saturating_sub(self.count).min(count as u64) as usize;
        let ids = self.released.drain(..count).skip(skipped).map(|(_, id)| Some(id));
        out.emit(0, (self.assemble)(&[self.rows.log.pick(ids)])?);
        self.count += count as u64;
        Ok(Progress::Busy)
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let mut saved = self.rows.log.save(ROWS, |_, _| Ok(Vec::new()))?;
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
            }
        }
        self.count = self.count.min(self.wanted.end);
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        self.rows.is_waiting()
    }

    fn size(&self, _port: usize) -> Size {
        self.rows.log.size()
    }
}
