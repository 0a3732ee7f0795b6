//! The latest row of each key, from events that say only what a key holds now.
//!
//! It keeps the row that it has last given for each key, and takes that back when the key gets another
//! or is deleted. So an event needs no old row, and one that comes twice changes nothing.

use super::{Match, Revise, Timeline};
use crate::{
    Batch, Combine, EventTime, Operator, Output, Part, Progress, Result, Rows, Saved, Share, Size,
};

/// What the position of an event holds, after a first word that is 0 for a deletion, 1 for a row, and
/// 2 for a row that is known to replace another.
#[derive(Clone, Copy, Debug)]
pub struct Upserts {
    /// Whether the next word is the watermark of its partition when it was read. A row that was behind
    /// that is forgotten, and is never taken back.
    pub forgets: bool,
    /// Whether the remaining words put a key's events in order, since they may arrive in any. A
    /// deletion is then kept too, for as long as an earlier event may come.
    pub are_unordered: bool,
}

/// The operator for one worker's keys.
pub struct Upsert<R> {
    upserts: Upserts,
    assemble: Combine<R, Batch>,
    revise: Revise,
    timeline: Timeline<R>,
    watermark: EventTime,
    has_warned: bool,
}

impl<R: Rows> Upsert<R> {
    /// One with no rows.
    pub fn new(upserts: Upserts, assemble: Combine<R, Batch>, revise: Revise) -> Self {
        Self {
            upserts,
            assemble,
            revise,
            timeline: Timeline::new(false, false),
            watermark: EventTime::START,
            has_warned: false,
        }
    }
}

impl<R: Rows> Operator for Upsert<R> {
    fn push(&mut self, _port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let (rows, Upserts { forgets, are_unordered }) = (batch.into_keyed::<R>()?, self.upserts);
        let (keys, order) = (self.timeline.keys_of(&rows), 1 + usize::from(forgets));
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        for (key, id) in keys.into_iter().zip(self.timeline.store(rows)?) {
            let (log, latest) = self.timeline.edit(key);
            let (event, entry) = (log.position(id), log.entry(id));
            let mut is_known = !forgets;
            if let Some(old) = latest.first().filter(|old| log.ids().contains(&old.id)) {
                let stored = log.position(old.id);
                if are_unordered && stored[order..] > event[order..] {
                    entry.matched.set(true);
                    continue;
                }
                let is_forgotten = forgets && old.time < EventTime(event[1] as i64);
                removed.extend((stored[0] > 0 && !is_forgotten).then_some(old.id));
                log.entry(old.id).matched.set(true);
                is_known = !is_forgotten;
            }
            if event[0] != 1 && !is_known && !std::mem::replace(&mut self.has_warned, true) {
                tracing::warn!(
                    "an update or a deletion found no row with its key. If its row was behind the watermark, that stays in the result. To change rows of any age, remove the table's WATERMARK"
                );
            }
            latest.clear();
            added.extend((event[0] > 0).then_some(id));
            match event[0] > 0 || are_unordered {
                true => latest.push(Match { time: entry.time, id }),
                false => entry.matched.set(true),
            }
        }
        let log = self.timeline.log();
        let [removed, added] = [removed, added].map(|ids| {
            let batches = ids.chunks(log.batch_rows());
            batches
                .map(|ids| (self.assemble)(&[log.pick(ids.iter().copied().map(Some))]))
                .collect::<Result<_>>()
        });
        (self.revise)(removed?, added?, out)
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.watermark = watermarks[0];
    }

    fn work(&mut self, _out: &mut Output) -> Result<Progress> {
        if self.watermark == EventTime::END {
            self.timeline = Timeline::new(false, false);
        }
        let expired = if self.upserts.forgets { self.watermark } else { EventTime::START };
        self.timeline
            .free(expired, |_, history| history.before(expired), None)
            .map(|()| Progress::Idle)
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        self.timeline.save(0)
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.timeline.retire();
        self.snapshot()
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.advance(watermarks);
        self.timeline.restore_all(parts, share)?;
        // A forgotten row may have outlived the audit that unlinked it, and so was never marked.
        for key in 0..self.timeline.key_count() {
            let (log, rows) = self.timeline.edit(key as _);
            let older = rows.len().saturating_sub(1);
            rows.drain(..older).for_each(|row| log.entry(row.id).matched.set(true));
        }
        Ok(())
    }

    fn size(&self, _port: usize) -> Size {
        self.timeline.size()
    }
}
