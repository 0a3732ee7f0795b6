//! The index for a range of fixed width: hash chains on (key, time bucket).
//!
//! A bucket is at least as wide as the range, so a probe reads at most two chains, whose heads are
//! nearly always neighbours. Chains run from newer rows to older ones, and end where they pass the
//! front of the log, so expiry never touches them. Probes advance in groups, a link at a time, so
//! that their cache misses overlap.

use std::ops;

use super::{Probe, Visitor};
use crate::key::mix;
use crate::prefetch::prefetch;
use crate::store::{Entry, Log, RowId};
use crate::{EventTime, Rows};

const GROUP: usize = if cfg!(test) { 3 } else { 256 };
const FEWEST_HEADS: usize = if cfg!(test) { 2 } else { 1_024 };

/// A probe's way down one chain. Its times are cut to that chain's bucket, so no row is found twice.
#[derive(Clone, Copy)]
struct Cursor {
    row: u32,
    at: RowId,
    hash: u64,
    earliest: EventTime,
    latest: EventTime,
}

pub(super) struct Buckets {
    shift: u32,
    /// The low half of the id of each chain's newest row. A stale head can be taken for a live row
    /// after 2^32 more, which leads a probe down a chain where it finds nothing.
    heads: Vec<u32>,
    next_probe: usize,
    cursors: Vec<Cursor>,
}

impl Buckets {
    pub fn new(width: u64) -> Self {
        let shift = (u64::BITS - width.leading_zeros()).min(63);
        Self { shift, heads: Vec::new(), next_probe: 0, cursors: Vec::new() }
    }

    #[inline]
    fn slot(&self, hash: u64, time: EventTime) -> usize {
        let bucket = (time.0 >> self.shift) as u64;
        // Times on a coarse grid would fill only some slots, so each 64 buckets start anew.
        hash.wrapping_add(bucket).wrapping_add(mix(bucket >> 6)) as usize & (self.heads.len() - 1)
    }

    /// The id with this low half, if it is among `ids`.
    #[inline]
    fn widen(head: u32, ids: &ops::Range<RowId>) -> Option<RowId> {
        let back = u64::from((ids.end as u32).wrapping_sub(head));
        (back.wrapping_sub(1) < ids.end - ids.start).then_some(ids.end.wrapping_sub(back))
    }

    pub fn insert<R: Rows>(&mut self, log: &Log<R>, mut new: ops::Range<RowId>) {
        let wanted = (2 * log.len()).max(FEWEST_HEADS);
        if self.heads.len() < wanted || self.heads.len() > 16 * wanted {
            new = log.ids();
            self.heads = vec![(new.start as u32).wrapping_sub(1); wanted.next_power_of_two()];
        }
        let mut slots = Vec::with_capacity(GROUP);
        for first in new.clone().step_by(GROUP) {
            let group = first..new.end.min(first + GROUP as u64);
            slots.clear();
            slots.extend(group.clone().map(|id| {
                let entry = log.entry(id);
                let slot = self.slot(entry.hash, entry.time);
                prefetch(&self.heads[slot]);
                (entry, slot)
            }));
            for (id, (entry, slot)) in group.zip(&slots) {
                let head = std::mem::replace(&mut self.heads[*slot], id as u32);
                let older = Self::widen(head, &(log.ids().start..id));
                entry.link.set(older.map_or(0, |older| (id - older) as u32));
            }
        }
    }

    /// Opens the chains of the next group of probes.
    fn start_group<R: Rows>(&mut self, log: &Log<R>, probes: &[Probe]) {
        let rows = self.next_probe..probes.len().min(self.next_probe + GROUP);
        self.next_probe = rows.end;
        let opened = self.cursors.len();
        for row in rows {
            let Probe { hash, reach: (mut earliest, end), .. } = probes[row];
            while earliest <= end {
                let latest = end.min(EventTime(earliest.0 | ((1u64 << self.shift) - 1) as i64));
                let slot = self.slot(hash, earliest);
                prefetch(&self.heads[slot]);
                self.cursors.push(Cursor {
                    row: row as u32,
                    at: slot as u64,
                    hash,
                    earliest,
                    latest,
                });
                if latest == end {
                    break;
                }
                earliest = latest.plus(1);
            }
        }
        // Half the chains are empty, so a branch here or in `step` would be mispredicted all the time.
        let (mut kept, ids) = (opened, log.ids());
        for index in opened..self.cursors.len() {
            let cursor = self.cursors[index];
            let head = Self::widen(self.heads[cursor.at as usize], &ids);
            let at = head.unwrap_or(ids.start);
            prefetch(log.entry(at));
            self.cursors[kept] = Cursor { at, ..cursor };
            kept += usize::from(head.is_some());
        }
        self.cursors.truncate(kept);
    }

    /// Takes each cursor one link down its chain, until the visitor is full.
    fn step<R: Rows>(&mut self, log: &Log<R>, visitor: &mut impl Visitor) {
        let (mut index, mut kept) = (0, 0);
        while index < self.cursors.len() && !visitor.is_full() {
            let cursor = self.cursors[index];
            let entry = log.entry(cursor.at);
            if entry.settled.get() {
                bypass_settled(log, cursor.at, entry);
            } else if (entry.hash == cursor.hash)
                & (cursor.earliest <= entry.time)
                & (entry.time <= cursor.latest)
            {
                visitor.visit(cursor.row, cursor.at);
            }
            let next = older(log, cursor.at, entry);
            let at = next.unwrap_or(cursor.at);
            prefetch(log.entry(at));
            self.cursors[kept] = Cursor { at, ..cursor };
            kept += usize::from(next.is_some() & visitor.wants(cursor.row));
            index += 1;
        }
        self.cursors.drain(kept..index);
    }

    /// The log must not be empty.
    pub fn search<R: Rows>(
        &mut self,
        log: &Log<R>,
        probes: &[Probe],
        visitor: &mut impl Visitor,
    ) -> bool {
        while !visitor.is_full() {
            if self.cursors.len() < GROUP && self.next_probe < probes.len() {
                self.start_group(log, probes);
            } else if self.cursors.is_empty() {
                self.next_probe = 0;
                return true;
            }
            self.step(log, visitor);
        }
        false
    }
}

#[inline]
fn older<R: Rows>(log: &Log<R>, id: RowId, entry: &Entry) -> Option<RowId> {
    let back = u64::from(entry.link.get());
    (back.wrapping_sub(1) < id - log.ids().start).then_some(id - back)
}

/// Links a settled row past the settled rows behind it, so that no later probe walks them.
fn bypass_settled<R: Rows>(log: &Log<R>, id: RowId, entry: &Entry) {
    let mut next = older(log, id, entry);
    while let Some(at) = next.filter(|at| log.entry(*at).settled.get()) {
        next = older(log, at, log.entry(at));
    }
    entry.link.set(next.map_or(0, |next| (id - next) as u32));
}
