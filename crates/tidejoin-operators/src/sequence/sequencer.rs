//! Holds rows until the watermark is past them, and then releases them in (time, position) order.
//!
//! A released row stays in the log for as long as its consumer needs it. Its entry is `settled` once
//! it has given its output. It is `matched` once it is *dead*: a restore must then leave it out,
//! though its page is still in the checkpoint.

use smallvec::SmallVec;

use crate::keyed::Body;
use crate::store::{Log, RowId, TimeQueue, Timed, concat, sort_by_time};
use crate::{EventTime, Keyed, Range, Result, Rows};

/// The first and the last position in a batch, if its positions ascend.
type Positions = Option<[SmallVec<[u64; 2]>; 2]>;

pub(crate) struct Sequencer<R> {
    pub log: Log<R>,
    waiting: TimeQueue<Positions>,
    /// A row waits for the end of this range from its time, or for the end of its own limits. With
    /// none, it waits for its time.
    reach: Option<Range>,
    /// Whether the rows are changes. The last word of a position is then 1 for an insertion and 0
    /// for a deletion, and only equal rows have the other words in common.
    pub has_signs: bool,
}

/// The new ids of the rows that an audit has moved.
pub(super) struct Moves {
    first_old: RowId,
    first_new: RowId,
    /// For each old id up to the last that moved, its index among those that did.
    indices: Vec<u32>,
}

impl Moves {
    /// The id that a live row has now.
    #[inline]
    pub fn of(&self, id: RowId) -> RowId {
        let index = self.indices.get((id - self.first_old) as usize);
        index.map_or(id, |index| self.first_new + RowId::from(*index))
    }
}

/// The time that a row waits for.
#[inline]
fn due<R>(body: &Body<R>, row: usize, time: EventTime, reach: Option<Range>) -> EventTime {
    reach.map_or(time, |reach| body.reach(row, time, reach).1)
}

impl<R: Rows> Sequencer<R> {
    /// One that releases each row when the watermark passes its time.
    pub fn new(has_signs: bool) -> Self {
        Self { log: Log::new(), waiting: TimeQueue::default(), reach: None, has_signs }
    }

    /// One that releases each row when the watermark passes the end of its interval.
    pub fn until_end_of(reach: Range) -> Self {
        Self { reach: Some(reach), ..Self::new(false) }
    }

    /// Stores rows that count as released already.
    pub(super) fn append(&mut self, rows: Keyed<R>) -> Result<std::ops::Range<RowId>> {
        let reach = self.reach;
        self.log.append(rows, |body, row, time| due(body, row, time, reach))
    }

    pub fn add(&mut self, rows: Keyed<R>) -> Result<std::ops::Range<RowId>> {
        let (body, first) = (&rows.body, self.log.ids().end);
        let last = rows.count().checked_sub(1).filter(|_| body.positions.is_sorted());
        let positions = last.map(|last| [0, last].map(|row| body.positions.get(row).into()));
        let timed = |(row, time): (usize, &EventTime)| {
            (due(body, row, *time, self.reach), first + row as RowId)
        };
        self.waiting.push(rows.times.iter().enumerate().map(timed).collect(), positions);
        self.append(rows)
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The rows that wait for one of these `times`, in order, unless it takes over `most` steps to list them.
    pub fn waiting_within(
        &self,
        times: std::ops::Range<EventTime>,
        most: usize,
    ) -> Option<Vec<Timed>> {
        self.waiting.within(times, most)
    }

    /// Releases the rows that `watermark` is past. Changes that cancel each other are left out.
    pub fn release(&mut self, watermark: EventTime) -> Vec<Timed> {
        let mut runs = self.waiting.pop_runs(watermark, usize::MAX);
        runs.sort_by(|a, b| a.0.cmp(&b.0));
        // Batches from files do not overlap, and then a stable sort by time settles all ties.
        let ends = runs.iter().flat_map(|(positions, _)| positions).flatten();
        let is_ordered = runs.iter().all(|(positions, _)| positions.is_some()) && ends.is_sorted();
        let mut rows = concat(runs);
        sort_by_time(&mut rows);
        if !is_ordered {
            self.sort_ties(&mut rows);
        }
        if self.has_signs {
            self.cancel_changes(&mut rows);
        }
        rows
    }

    /// Releases those of the rows that `watermark` is past that are no later than a time and a position.
    pub fn release_before(
        &mut self,
        watermark: EventTime,
        bound: (EventTime, &[u64]),
    ) -> Vec<Timed> {
        let mut rows = self.release(watermark.min(bound.0.plus(1)));
        let count = rows.partition_point(|(time, id)| (*time, self.log.position(*id)) <= bound);
        self.waiting.push(rows.split_off(count), None);
        rows
    }

    fn sort_ties(&self, rows: &mut [Timed]) {
        let mut sorted = Vec::new();
        for ties in rows.chunk_by_mut(|a, b| a.0 == b.0).filter(|ties| ties.len() > 1) {
            sorted.extend(ties.iter().map(|(_, id)| (self.log.position(*id), *id)));
            sorted.sort_by_key(|(position, _)| *position);
            ties.iter_mut().zip(sorted.drain(..)).for_each(|(row, (_, id))| row.1 = id);
        }
    }

    fn cancel_changes(&self, rows: &mut Vec<Timed>) {
        let change = |(time, id): &Timed| {
            let (sign, identity) = self.log.position(*id).split_last().unwrap_or((&1, &[]));
            ((*time, identity), *sign == 0)
        };
        for same in rows.chunk_by(|a, b| change(a).0 == change(b).0) {
            // The deletions come first.
            let cancelled = 2 * same.iter().take_while(|row| change(row).1).count();
            same.iter().take(cancelled).for_each(|(_, id)| self.log.entry(*id).matched.set(true));
        }
        rows.retain(|(_, id)| !self.log.entry(*id).matched.get());
    }

    /// Frees expired rows, for a consumer that needs no row once it is released.
    pub fn free(&mut self, watermark: EventTime) -> Result<()> {
        self.log.free(watermark);
        if self.log.is_audit_due() {
            self.audit(std::iter::empty())?;
        }
        Ok(())
    }

    /// Frees what it can, given the released rows that are still `needed`. Some may get new ids.
    pub(super) fn audit(&mut self, needed: impl Iterator<Item = RowId>) -> Result<Option<Moves>> {
        let (first_old, mut is_live) = (self.log.ids().start, vec![false; self.log.len()]);
        let index = |id: RowId| (id - first_old) as usize;
        needed.for_each(|id| is_live[index(id)] = true);
        self.waiting.ids().for_each(|id| is_live[index(id)] = true);

        let first_new = self.log.ids().end;
        let (ids, copies) = self.log.evacuate(&is_live)?;
        let Some((last, _)) = ids.last() else { return Ok(None) };
        copies.into_iter().try_for_each(|rows| self.append(rows).map(drop))?;
        let mut moves = Moves { first_old, first_new, indices: vec![0; index(*last) + 1] };
        for (number, (id, is_settled)) in (0..).zip(ids) {
            moves.indices[index(id)] = number;
            if is_settled {
                self.log.entry(moves.of(id)).settled.set(true);
            }
        }
        self.waiting.renumber(|id| moves.of(id));
        Ok(Some(moves))
    }
}
