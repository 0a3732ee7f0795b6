//! One side's stored rows and their index.
//!
//! A row is live until it is settled, or the other side's watermark is past its reach. Every live
//! row is in the index, and every live row that must come out if unmatched is in the queue.

use std::cell::RefCell;

use super::buckets::Buckets;
use super::ordered::Ordered;
use super::{Probe, Visitor};
use crate::state::Flags;
use crate::store::{Log, RowId, TimeQueue};
use crate::{EventTime, Keyed, Part, Progress, Range, Result, Rows, Saved, Share, decode, encode};

enum Index {
    Buckets(Buckets),
    Ordered(Ordered),
}

pub(super) struct Held<R> {
    pub log: Log<R>,
    /// The other side's time less this side's, in a match.
    pub range: Range,
    pub other_watermark: EventTime,
    pub has_key_bytes: bool,
    preserved: bool,
    /// In a cell because it remembers how far a paused search has come.
    index: RefCell<Index>,
    expiring: TimeQueue,
}

/// The latest time on the other side that can match a stored row.
#[inline]
fn until<R: Rows>(log: &Log<R>, range: Range, id: RowId) -> EventTime {
    let (body, row) = log.body(id);
    body.reach(row, log.entry(id).time, range).1
}

impl<R: Rows> Held<R> {
    pub fn new(range: Range, preserved: bool) -> Self {
        let index = Index::Buckets(Buckets::new(range.width()));
        Self {
            log: Log::new(),
            range,
            other_watermark: EventTime::START,
            has_key_bytes: false,
            preserved,
            index: RefCell::new(index),
            expiring: TimeQueue::default(),
        }
    }

    /// Shows `visitor` the candidates for `probes` until it is full, and says whether that was all.
    /// If not, the next call must have the same probes.
    pub fn search(&self, probes: &[Probe], visitor: &mut impl Visitor) -> bool {
        let index = &mut *self.index.borrow_mut();
        match index {
            _ if self.log.len() == 0 => true,
            Index::Buckets(buckets) => {
                let is_over = buckets.search(&self.log, probes, visitor);
                if buckets.has_given_up(self.log.len()) {
                    *index = Index::Ordered(self.ordered(Ordered::from_probe(buckets.begun())));
                }
                is_over
            }
            Index::Ordered(ordered) => ordered.search(&self.log, probes, visitor),
        }
    }

    /// Adds the live rows to an empty index.
    fn ordered(&self, mut index: Ordered) -> Ordered {
        index.insert(&self.log, self.live().map(|id| (until(&self.log, self.range, id), id)));
        index
    }

    /// How many probes a paused search has begun on. It can go on with just those.
    pub fn begun(&self) -> usize {
        match &*self.index.borrow() {
            Index::Buckets(index) => index.begun(),
            Index::Ordered(index) => index.begun(),
        }
    }

    /// Changes to the ordered index if searches keep walking past rows that they do not want. A
    /// paused search then starts over, so it must do no harm to find a pair twice.
    pub fn order_if_wasteful(&mut self) {
        if let Index::Buckets(buckets) = self.index.get_mut()
            && buckets.is_wasteful(self.log.len())
        {
            let index = Ordered::taking_over(buckets.begun());
            self.index = RefCell::new(Index::Ordered(self.ordered(index)));
        }
    }

    pub fn store(&mut self, rows: Keyed<R>, matched: impl Fn(usize) -> bool) -> Result<()> {
        self.has_key_bytes |= !rows.body.key_bytes.is_blank();
        let (range, has_limits) = (self.range, !rows.body.limits.is_blank());
        let ids = self.log.append(rows, |body, row, time| body.reach(row, time, range).1)?;
        let expiring = ids.clone().map(|id| (until(&self.log, range, id), id));
        if self.preserved {
            ids.clone().enumerate().for_each(|(i, id)| self.log.entry(id).matched.set(matched(i)));
        }
        if self.preserved {
            self.expiring
                .extend(expiring.clone().filter(|(_, id)| !self.log.entry(*id).matched.get()));
        }
        match self.index.get_mut() {
            Index::Buckets(index) => {
                index.has_limits |= has_limits;
                index.insert(&self.log, ids);
            }
            Index::Ordered(index) => index.insert(&self.log, expiring),
        }
        Ok(())
    }

    pub fn is_waiting(&self) -> bool {
        self.preserved && !self.expiring.is_empty()
    }

    /// Retires a batch of expired rows, and returns those that must come out unmatched.
    pub fn expire(&mut self) -> (Vec<RowId>, Progress) {
        let limit = self.log.batch_rows();
        let expired = self.expiring.pop(self.other_watermark, limit);
        let progress = if expired.len() == limit { Progress::Busy } else { Progress::Idle };
        let is_unmatched =
            |id: &RowId| !self.log.entry(*id).matched.get() && !self.log.entry(*id).settled.get();
        let unmatched = expired.into_iter().map(|(_, id)| id).filter(is_unmatched).collect();
        let progress = match self.index.get_mut() {
            Index::Ordered(index) => {
                if index.expire(&self.log, self.other_watermark, limit) {
                    progress
                } else {
                    Progress::Busy
                }
            }
            Index::Buckets(_) => progress,
        };
        (unmatched, progress)
    }

    /// Gives back the memory of expired rows. `expire` must have retired them all. If the live rows
    /// get new ids, returns their old ones; those that have no match keep their order.
    pub fn free(&mut self) -> Result<Option<Vec<RowId>>> {
        self.log.free(self.other_watermark);
        if !(self.log.has_grown() && self.log.is_audit_due()) {
            return Ok(None);
        }
        let live = Vec::from_iter(self.live());
        let Some((old, ids)) = self.log.compact(|_| live) else {
            return Ok(None);
        };
        let (with, without): (Vec<_>, Vec<_>) =
            ids.into_iter().partition(|id| self.preserved && old.entry(*id).matched.get());
        let survivors = [(false, old.copy(&without)?), (true, old.copy(&with)?)];
        drop(old);
        let log = std::mem::replace(&mut self.log, Log::new());
        let was_ordered =
            matches!(self.index.get_mut(), Index::Ordered(_)) && self.range.width().is_none();
        *self = Self {
            log,
            other_watermark: self.other_watermark,
            ..Self::new(self.range, self.preserved)
        };
        if was_ordered {
            self.index = RefCell::new(Index::Ordered(Ordered::default()));
        }
        for (matched, batches) in survivors {
            batches.into_iter().try_for_each(|rows| self.store(rows, |_| matched))?;
        }
        Ok(Some([without, with].concat()))
    }

    fn live(&self) -> impl Iterator<Item = RowId> {
        let entries = self.log.runs(self.log.ids()).flatten();
        let live = self.log.ids().zip(entries).filter(|(id, entry)| {
            let until = match self.range.width().is_some() {
                true => self.range.around(entry.time).1,
                false => until(&self.log, self.range, *id),
            };
            !entry.settled.get() && !self.other_watermark.is_past(until)
        });
        live.map(|(id, _)| id)
    }

    /// A row's flag says that it is settled if `settles`, and else that it has a match.
    pub fn save(&mut self, slot: usize, settles: bool) -> Result<Vec<Saved>> {
        let is_flagged = settles || self.preserved;
        self.log.save(slot, |_, entries| {
            let (entries, mut marks) = (if is_flagged { entries } else { &[] }, Vec::new());
            encode(
                &Flags::of(entries, |entry| entry.settled.get() | (!settles & entry.matched.get())),
                &mut marks,
            )?;
            Ok(marks)
        })
    }

    /// The rows of a part that are still needed, and the flag of each.
    pub fn needed(&self, part: Part, settles: bool, share: Share) -> Result<(Keyed<R>, Flags)> {
        let flags: Flags = decode(&mut &part.marks[..])?;
        let (rows, indices) = Keyed::<R>::restored(part.rows, share, |rows, row| {
            self.can_match(rows, row) && !(settles && flags.get(row))
        })?;
        Ok((rows, Flags::of(&indices, |index| flags.get(*index as usize))))
    }

    pub fn restore(&mut self, part: Part, settles: bool, share: Share) -> Result<()> {
        let (rows, flags) = self.needed(part, settles, share)?;
        self.store(rows, |row| flags.get(row))
    }

    /// Whether the other side can still match a row.
    pub fn can_match(&self, rows: &Keyed<R>, row: usize) -> bool {
        !self.other_watermark.is_past(rows.body.reach(row, rows.times[row], self.range).1)
    }
}
