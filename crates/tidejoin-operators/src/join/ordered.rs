//! The index for when hash chains have many rows that probes do not want: a tree on (key, class, time).
//!
//! A row's class is the power of two that covers the way from its time to the end of its reach.
//! Within a class, only rows that near to a probe's time can still reach it, so a search passes
//! over few rows that it does not want, however many are stored.

use std::collections::{BTreeSet, btree_set};
use std::ops::RangeFrom;

use super::{Probe, Visitor};
use crate::store::{Entry, Log, RowId, TimeQueue};
use crate::{EventTime, Rows};

type Place = (u64, u32, EventTime, RowId);

/// One tree, split by key into so many that a search seldom goes below a root.
struct Forest {
    trees: Vec<BTreeSet<Place>>,
    len: usize,
}

impl Default for Forest {
    fn default() -> Self {
        Self { trees: vec![BTreeSet::new()], len: 0 }
    }
}

impl Forest {
    /// How many rows a tree may have on average. A node holds 11.
    const LOAD: usize = 16;

    /// The hash is mixed again, because it has also chosen this worker.
    fn number(&self, hash: u64) -> usize {
        (hash.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize & (self.trees.len() - 1)
    }

    fn insert(&mut self, place: Place) {
        if self.len >= Self::LOAD * self.trees.len() {
            let more = vec![BTreeSet::new(); 4 * self.trees.len()];
            let old = std::mem::replace(self, Self { trees: more, len: 0 });
            old.trees.into_iter().flatten().for_each(|place| self.insert(place));
        }
        let number = self.number(place.0);
        self.len += usize::from(self.trees[number].insert(place));
    }

    fn remove(&mut self, place: &Place) {
        let number = self.number(place.0);
        self.len -= usize::from(self.trees[number].remove(place));
    }

    /// The rows of a key from `from` on, and after them some of other keys.
    fn range(&self, from: RangeFrom<Place>) -> btree_set::Range<'_, Place> {
        self.trees[self.number(from.start.0)].range(from)
    }
}

#[derive(Default)]
pub(super) struct Ordered {
    rows: Forest,
    /// When each row is to be removed.
    expiring: TimeQueue,
    next_probe: usize,
    /// Where the search for the next probe was paused.
    paused: Option<Place>,
    /// How many probes of the present search another index had begun on.
    taken_over: usize,
}

fn index(entry: &Entry, until: EventTime, id: RowId) -> Place {
    let extent = if until == EventTime::END {
        u64::MAX
    } else {
        until.max(entry.time).0.abs_diff(entry.time.0)
    };
    (entry.hash, u64::BITS - extent.leading_zeros(), entry.time, id)
}

impl Ordered {
    pub fn taking_over(begun: usize) -> Self {
        Self { taken_over: begun, ..Self::default() }
    }

    /// Goes on with a search whose probes before this one are done.
    pub fn from_probe(next_probe: usize) -> Self {
        Self { next_probe, ..Self::default() }
    }

    pub fn begun(&self) -> usize {
        self.taken_over.max(self.next_probe + usize::from(self.paused.is_some()))
    }

    /// Adds rows, each with the latest time that can match it.
    pub fn insert<R: Rows>(
        &mut self,
        log: &Log<R>,
        rows: impl Iterator<Item = (EventTime, RowId)>,
    ) {
        self.expiring.extend(
            rows.inspect(|(until, id)| self.rows.insert(index(log.entry(*id), *until, *id))),
        );
    }

    /// Removes up to `limit` rows that the watermark is past, and says whether that was all.
    pub fn expire<R: Rows>(&mut self, log: &Log<R>, watermark: EventTime, limit: usize) -> bool {
        let expired = self.expiring.pop(watermark, limit);
        expired
            .iter()
            .for_each(|(until, id)| self.rows.remove(&index(log.entry(*id), *until, *id)));
        expired.len() < limit
    }

    pub fn search<R: Rows>(
        &mut self,
        log: &Log<R>,
        probes: &[Probe],
        visitor: &mut impl Visitor,
    ) -> bool {
        let mut settled = Vec::new();
        while let Some(probe) = probes.get(self.next_probe) {
            let from = self.paused.unwrap_or((probe.hash, 0, EventTime::START, 0));
            self.paused = self.walk(log, probe, from, visitor, &mut settled);
            for index in settled.drain(..) {
                self.rows.remove(&index);
            }
            if self.paused.is_some() {
                return false;
            }
            self.next_probe += 1;
        }
        (self.next_probe, self.taken_over) = (0, 0);
        true
    }

    /// Visits one probe's candidates, and returns where to go on if the visitor fills up.
    fn walk<R: Rows>(
        &self,
        log: &Log<R>,
        probe: &Probe,
        from: Place,
        visitor: &mut impl Visitor,
        settled: &mut Vec<Place>,
    ) -> Option<Place> {
        let row = self.next_probe as u32;
        let mut rows = self.rows.range(from..);
        while let Some(&index @ (hash, class, time, id)) = rows.next() {
            if hash != probe.hash || !visitor.wants(row) {
                break;
            }
            let extent = 1u64.checked_shl(class).unwrap_or(u64::MAX);
            let earliest =
                probe.reach.0.max(EventTime(probe.time.0.saturating_sub_unsigned(extent)));
            if time < earliest {
                rows = self.rows.range((hash, class, earliest, 0)..);
            } else if time > probe.reach.1 {
                rows = self.rows.range((hash, class + 1, EventTime::START, 0)..);
            } else if visitor.room() == 0 {
                return Some(index);
            } else if log.entry(id).settled.get() {
                settled.push(index);
            } else {
                visitor.visit(&[(row, id)]);
            }
        }
        None
    }
}
