//! The rows of one right input: each key's sealed rows in order, and the rest in a queue.
//!
//! The order is by time, then by position in the input. A key's list may still name rows that the
//! log has freed, but only rows too early for any interval.

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::Match;
use crate::key::same_bytes;
use crate::store::{Log, RowId, TimeQueue};
use crate::{EventTime, Keyed, Result, Rows};

/// How many keys are looked up ahead of their use.
pub(super) const WARM_GROUP: usize = 64;

/// Which sealed rows are of no more use.
#[derive(Clone, Copy)]
pub(super) struct Horizon {
    /// Those before this time.
    pub expired: EventTime,
    /// All of a key's rows before this time but the last.
    pub superseded: EventTime,
}

struct History {
    hash: u64,
    key_bytes: Box<[u8]>,
    rows: SmallVec<[Match; 2]>,
}

impl History {
    #[inline]
    fn is(&self, hash: u64, key_bytes: &[u8]) -> bool {
        self.hash == hash && same_bytes(&self.key_bytes, key_bytes)
    }

    #[inline]
    fn drop_first(&mut self, count: usize) {
        if count > 0 {
            self.rows.drain(..count);
        }
    }

    fn useless(&self, horizon: Horizon) -> usize {
        let before = |time: EventTime| self.rows.partition_point(|row| time.is_past(row.time));
        before(horizon.expired).max(before(horizon.superseded).saturating_sub(1))
    }
}

pub(super) struct Timeline<R> {
    pub log: Log<R>,
    unsealed: TimeQueue,
    keys: HashTable<History>,
}

impl<R: Rows> Timeline<R> {
    pub fn new() -> Self {
        Self { log: Log::new(), unsealed: TimeQueue::default(), keys: HashTable::new() }
    }

    pub fn add(&mut self, rows: Keyed<R>) -> Result<()> {
        let ids = self.log.append(rows, |_, _, time| time)?;
        self.unsealed.extend(ids.map(|id| (self.log.entry(id).time, id)));
        Ok(())
    }

    /// A key's sealed rows.
    #[inline]
    pub fn history(&self, hash: u64, key_bytes: &[u8]) -> &[Match] {
        let found = self.keys.find(hash, |key| key.is(hash, key_bytes));
        found.map_or(&[], |key| &key.rows)
    }

    /// Brings a key into the cache. A run of these has no step that waits for the one before.
    #[inline]
    pub fn warm(&self, hash: u64) {
        if let Some(key) = self.keys.find(hash, |_| true) {
            crate::prefetch(key);
        }
    }

    /// Seals the rows that `watermark` is past, and returns them.
    pub fn seal(&mut self, watermark: EventTime, horizon: Horizon) -> Vec<(EventTime, RowId)> {
        let mut sealed = self.unsealed.pop(watermark, usize::MAX);
        sealed.sort_by_key(|(time, _)| *time);
        let mut tied = Vec::new();
        for group in sealed.chunks(WARM_GROUP) {
            group.iter().for_each(|(_, id)| self.warm(self.log.entry(*id).hash));
            for &(time, id) in group {
                let (hash, key_bytes) = (self.log.entry(id).hash, self.log.key_bytes(id));
                let is_key = |key: &History| key.is(hash, key_bytes);
                let new = || History {
                    hash,
                    key_bytes: key_bytes.iter().copied().collect(),
                    rows: SmallVec::new(),
                };
                let key =
                    self.keys.entry(hash, is_key, |key| key.hash).or_insert_with(new).into_mut();
                if key.rows.len() == key.rows.capacity() {
                    // Dropping fewer than half would move the rest too often.
                    let useless = key.useless(horizon);
                    if 2 * useless >= key.rows.len() {
                        key.drop_first(useless);
                    }
                }
                if key.rows.last().is_some_and(|last| last.time == time) {
                    tied.push((hash, key_bytes, time));
                }
                key.rows.push(Match { time, id });
            }
        }
        tied.sort_unstable();
        tied.dedup();
        for (hash, key_bytes, time) in tied {
            let is_key = |key: &History| key.is(hash, key_bytes);
            if let Some(History { rows, .. }) = self.keys.find_mut(hash, is_key) {
                let ties = rows.partition_point(|row| row.time < time)
                    ..rows.partition_point(|row| row.time <= time);
                rows[ties].sort_by_key(|row| {
                    let (body, index) = self.log.body(row.id);
                    body.positions.get(index)
                });
            }
        }
        sealed
    }

    /// Forgets the useless rows, and returns the ids of the others in ascending order.
    fn prune(&mut self, horizon: Horizon) -> Vec<RowId> {
        self.keys.retain(|key| {
            key.drop_first(key.useless(horizon));
            if key.rows.len() <= key.rows.capacity() / 4 {
                key.rows.shrink_to_fit();
            }
            !key.rows.is_empty()
        });
        if self.keys.len() < self.keys.capacity() / 8 {
            self.keys.shrink_to_fit(|key| key.hash);
        }
        let sealed = self.keys.iter().flat_map(|key| key.rows.iter().map(|row| row.id));
        let mut is_live = vec![false; self.log.len()];
        sealed
            .chain(self.unsealed.ids())
            .for_each(|id| is_live[(id - self.log.ids().start) as usize] = true);
        self.log.ids().zip(is_live).filter_map(|(id, is_live)| is_live.then_some(id)).collect()
    }

    pub fn free(&mut self, horizon: Horizon) -> Result<()> {
        self.log.free(horizon.expired);
        if !self.log.is_audit_due() {
            return Ok(());
        }
        let ids = self.prune(horizon);
        if let Some((old, ids)) = self.log.compact(|_| ids) {
            let mut indices = vec![0; old.len()];
            (0..)
                .zip(&ids)
                .for_each(|(index, id): (u32, _)| indices[(id - old.ids().start) as usize] = index);
            let (first_old, first_new) = (old.ids().start, self.log.ids().start);
            let moved = |id: RowId| first_new + RowId::from(indices[(id - first_old) as usize]);
            for rows in old.into_copies(&ids) {
                self.log.append(rows?, |_, _, time| time)?;
            }
            self.keys
                .iter_mut()
                .flat_map(|key| &mut key.rows)
                .for_each(|row| row.id = moved(row.id));
            let unsealed: Vec<_> = std::mem::take(&mut self.unsealed).ids().map(moved).collect();
            self.unsealed.extend(unsealed.into_iter().map(|id| (self.log.entry(id).time, id)));
        }
        Ok(())
    }
}
