//! The usual index: hash chains on (key, time bucket).
//!
//! A bucket is at least as wide as the range, so a probe reads at most two chains, whose heads are
//! nearly always neighbours. Chains run from newer rows to older ones, and end where they pass the
//! front of the log, so expiry never touches them. Each link has a small Bloom filter of the keys
//! behind it, so a probe seldom fetches a row of another key. Probes advance in groups, a link at a
//! time, so that their cache misses overlap.
//!
//! If the range is open, a key has one chain for all time. That is quickest while probes want most of
//! its rows. Once they have passed too many in vain, the index gives up, between two probes.

use std::hint::select_unpredictable;
use std::ops;

use super::{Probe, Visitor};
use crate::prefetch::prefetch;
use crate::store::{Entry, Log, RowId};
use crate::{EventTime, Rows};

const GROUP: usize = if cfg!(test) { 3 } else { 256 };
/// How many turns ahead memory is asked for. One request a turn lets the work hide the waiting.
const AHEAD: usize = 48;
/// About how many links the probes that are under way may have before them, since a checkpoint waits
/// for those. A search also pauses after this many.
const LINKS_AT_A_TIME: usize = if cfg!(test) { 16 } else { 1 << 19 };
/// How many links a probe may pass in vain, on average, before a tree would be quicker.
const WASTE_PER_PROBE: usize = if cfg!(test) { 1 } else { 32 };
const FEWEST_HEADS: usize = if cfg!(test) { 2 } else { 1_024 };

/// Two bits of eight for a key. A chain that lacks either has no row of that key.
#[inline]
fn mark(hash: u64) -> u8 {
    const MARKS: [u8; 64] = {
        let (mut marks, mut at) = ([0; 64], 0);
        while at < marks.len() {
            marks[at] = 1 << (at / 8) | 1 << (at % 8);
            at += 1;
        }
        marks
    };
    MARKS[(hash >> 58) as usize]
}

#[inline]
fn may_have(marks: u8, hash: u64) -> bool {
    mark(hash) & !marks == 0
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Head {
    /// The low half of the id of the chain's newest row. A stale head can be taken for a live row
    /// after 2^32 more, which leads a probe down a chain where it finds nothing.
    newest: u32,
    /// The marks of all the chain's keys.
    marks: u8,
}

/// A probe's way down one chain. It takes only rows of that chain's bucket, so none is found twice.
#[derive(Clone, Copy, Default)]
struct Cursor {
    at: RowId,
    row: u32,
    /// Whether that bucket is the later of the probe's two.
    is_second: bool,
}

pub(super) struct Buckets {
    shift: u32,
    heads: Vec<Head>,
    /// No row is later than this.
    latest: EventTime,
    next_probe: usize,
    /// The first `open` are under way: fewer than a group, and two for each probe of the next.
    cursors: Box<[Cursor; 3 * GROUP]>,
    open: usize,
    found: Box<[(u32, RowId); 3 * GROUP]>,
    /// The size of the next group, and the links that have been walked since the last was started.
    group: usize,
    links: usize,
    /// The links that gave no candidate, beyond those that are to be expected.
    waste: usize,
    is_open: bool,
    /// Whether some rows have a reach of their own.
    pub has_limits: bool,
}

/// The index of a chain's head, before it is cut to the size of the table.
#[inline]
fn slot(hash: u64, bucket: i64) -> usize {
    // Times on a coarse grid would fill only some slots, so each 64 buckets start anew.
    let start = ((bucket >> 6) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24;
    hash.wrapping_add(bucket as u64).wrapping_add(start) as usize
}

impl Buckets {
    pub fn new(width: Option<u64>) -> Self {
        Self {
            is_open: width.is_none(),
            has_limits: false,
            shift: (u64::BITS - width.unwrap_or(u64::MAX).leading_zeros()).min(63),
            heads: Vec::new(),
            latest: EventTime::START,
            next_probe: 0,
            cursors: Box::new([Cursor::default(); 3 * GROUP]),
            open: 0,
            found: Box::new([(0, 0); 3 * GROUP]),
            group: 1,
            links: 0,
            waste: 0,
        }
    }

    pub fn begun(&self) -> usize {
        self.next_probe
    }

    /// Whether searches have wasted more than it would cost to sort the rows.
    pub fn is_wasteful(&self, rows: usize) -> bool {
        self.waste > WASTE_PER_PROBE * rows
    }

    /// Whether another index should take the probes that this one has not begun on.
    pub fn has_given_up(&self, rows: usize) -> bool {
        self.open == 0 && self.is_giving_up(rows)
    }

    fn is_giving_up(&self, rows: usize) -> bool {
        self.is_open && self.is_wasteful(rows)
    }

    /// The id with this low half, and whether it is among `ids`.
    #[inline]
    fn widen(head: u32, ids: &ops::Range<RowId>) -> (RowId, bool) {
        let back = u64::from((ids.end as u32).wrapping_sub(head));
        (ids.end.wrapping_sub(back), back.wrapping_sub(1) < ids.end - ids.start)
    }

    pub fn insert<R: Rows>(&mut self, log: &Log<R>, mut new: ops::Range<RowId>) {
        let wanted = (log.len() + log.len() / 4).max(FEWEST_HEADS);
        if self.heads.len() < wanted || self.heads.len() > 16 * wanted {
            new = log.ids();
            // The old heads go first, so that the two tables are never held together.
            self.heads = Vec::new();
            let none = Head { newest: (new.start as u32).wrapping_sub(1), marks: 0 };
            self.heads = vec![none; wanted.next_power_of_two()];
        }
        let (oldest, mut id, shift) = (log.ids().start, new.start, self.shift);
        let (mask, heads) = (self.heads.len() - 1, &mut self.heads[..]);
        let mut slots = Vec::new();
        for entries in log.runs(new) {
            slots.clear();
            slots
                .extend(entries.iter().map(|entry| slot(entry.hash, entry.time.0 >> shift) & mask));
            slots.extend([0; AHEAD]);
            self.latest = entries.iter().map(|entry| entry.time).fold(self.latest, Ord::max);
            for ((entry, slot), coming) in entries.iter().zip(&slots).zip(&slots[AHEAD..]) {
                prefetch(&heads[*coming]);
                let head = &mut heads[*slot];
                let (older, is_live) = Self::widen(head.newest, &(oldest..id));
                let marks = select_unpredictable(is_live, head.marks, 0);
                entry.link.set(id.wrapping_sub(older) as u32);
                entry.marks_behind.set(marks);
                *head = Head { newest: id as u32, marks: marks | mark(entry.hash) };
                id += 1;
            }
        }
    }

    /// Opens the chains of the next group of probes.
    fn start_group(&mut self, ids: &ops::Range<RowId>, probes: &[Probe]) {
        let depth = std::mem::take(&mut self.links) / self.group + 1;
        self.group = (LINKS_AT_A_TIME / depth).clamp(1, GROUP.min(2 * self.group));
        let group = &probes[self.next_probe..probes.len().min(self.next_probe + self.group)];
        self.waste = self.waste.saturating_sub(WASTE_PER_PROBE * group.len());
        let (mask, heads, shift) = (self.heads.len() - 1, &self.heads[..], self.shift);
        let (mut open, stored_until) = (self.open, self.latest);
        for (row, &Probe { hash, reach: (earliest, latest), .. }) in
            (self.next_probe as u32..).zip(group)
        {
            if let Some(coming) = probes.get(row as usize + AHEAD) {
                let first = slot(coming.hash, coming.reach.0.0 >> shift) & mask;
                match heads[first..].first_chunk::<2>() {
                    Some(both) => prefetch(both),
                    None => prefetch(&heads[first]),
                }
            }
            let latest = latest.min(stored_until);
            if earliest > latest {
                continue;
            }
            // Many chains are empty, so a branch here or in `step` would often be mispredicted.
            let mut start = |bucket: i64, is_second: bool| {
                let head = heads[slot(hash, bucket) & mask];
                let (at, is_live) = Self::widen(head.newest, ids);
                self.cursors[open] = Cursor { at, row, is_second };
                open += usize::from(is_live & may_have(head.marks, hash));
            };
            start(earliest.0 >> shift, false);
            if latest.0 >> shift != earliest.0 >> shift {
                start(latest.0 >> shift, true);
            }
        }
        (self.open, self.next_probe) = (open, self.next_probe + group.len());
    }

    /// Takes each cursor one link down its chain, as far as the visitor has room.
    fn step<'a, R: Rows>(
        &mut self,
        log: &'a Log<R>,
        probes: &[Probe],
        entries: &mut Vec<&'a Entry>,
        visitor: &mut impl Visitor,
    ) {
        let (steps, cursors, shift) =
            (self.open.min(visitor.room()), &mut *self.cursors, self.shift);
        entries.clear();
        entries.extend(cursors[..steps].iter().map(|cursor| log.entry(cursor.at)));
        entries.iter().take(AHEAD).for_each(|entry| prefetch(*entry));
        let (found, mut count, mut kept) = (&mut *self.found, 0, 0);
        for (index, entry) in entries.iter().enumerate() {
            entries.get(index + AHEAD).inspect(|coming| prefetch(**coming));
            let cursor = cursors[index];
            let Probe { hash, reach: (earliest, latest), .. } = probes[cursor.row as usize];
            if entry.settled.get() {
                bypass_settled(log, cursor.at, entry);
            } else {
                found[count] = (cursor.row, cursor.at);
                count += usize::from(
                    (entry.hash == hash)
                        & (earliest <= entry.time)
                        & (entry.time <= latest)
                        & (((entry.time.0 ^ earliest.0) >> shift != 0) == cursor.is_second),
                );
            }
            let (at, is_live) = older(log, cursor.at, entry);
            cursors[kept] = Cursor { at, ..cursor };
            let may_match = may_have(entry.marks_behind.get(), hash);
            kept += usize::from(is_live & may_match & visitor.wants(cursor.row));
        }
        cursors.copy_within(steps..self.open, kept);
        self.open -= steps - kept;
        if self.has_limits && self.is_open {
            let candidates = std::mem::take(&mut count);
            for index in 0..candidates {
                let (row, id) = found[index];
                let (body, stored) = log.body(id);
                found[count] = (row, id);
                count += usize::from(
                    body.limits
                        .get(stored)
                        .last()
                        .is_none_or(|until| probes[row as usize].time.0 <= *until),
                );
            }
        }
        (self.links, self.waste) = (self.links + steps, self.waste + steps - count);
        visitor.visit(&found[..count]);
    }

    /// The log must not be empty.
    pub fn search<R: Rows>(
        &mut self,
        log: &Log<R>,
        probes: &[Probe],
        visitor: &mut impl Visitor,
    ) -> bool {
        let mut entries = Vec::with_capacity(3 * GROUP);
        let mut links = 0;
        while visitor.room() > 0 && links < LINKS_AT_A_TIME {
            let has_more = self.next_probe < probes.len();
            if has_more && self.has_given_up(log.len()) {
                return false;
            } else if self.open < self.group && has_more && !self.is_giving_up(log.len()) {
                self.start_group(&log.ids(), probes);
            } else if self.open == 0 {
                self.next_probe = 0;
                return true;
            }
            self.step(log, probes, &mut entries, visitor);
            links += entries.len();
        }
        false
    }
}

/// The next row of a chain, and whether there is one.
#[inline]
fn older<R: Rows>(log: &Log<R>, id: RowId, entry: &Entry) -> (RowId, bool) {
    let back = u64::from(entry.link.get());
    (id.wrapping_sub(back), back.wrapping_sub(1) < id - log.ids().start)
}

/// Links a settled row past the settled rows behind it, so that no later probe walks them.
fn bypass_settled<R: Rows>(log: &Log<R>, id: RowId, entry: &Entry) {
    let (mut next, mut is_live) = older(log, id, entry);
    while is_live && log.entry(next).settled.get() {
        (next, is_live) = older(log, next, log.entry(next));
    }
    entry.link.set(if is_live { (id - next) as u32 } else { 0 });
}
