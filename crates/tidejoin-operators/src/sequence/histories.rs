//! Gives each key a dense number, and keeps its rows in order.
//!
//! The table is our own because a batch of lookups must be able to prefetch each step. Keys leave
//! only in [`Histories::retain`], which builds it anew.

use smallvec::SmallVec;

use crate::key::same_bytes;
use crate::store::RowId;
use crate::{EventTime, prefetch};

/// A key's number on one worker. It is used again once the key has gone.
pub type KeyId = u32;

/// With more keys than this, each has few rows at a time.
const MANY_KEYS: usize = if cfg!(test) { 4 } else { 8_192 };
/// With fewer keys than this, all of them stay in the cache from one batch to the next.
const CACHED_KEYS: usize = if cfg!(test) { 2 } else { 256 };
/// How many keys are fetched together.
pub(super) const GROUP: usize = 128;

/// A row in a key's history.
#[derive(Clone, Copy, Debug)]
pub struct Match {
    /// Its event time.
    pub time: EventTime,
    pub(crate) id: RowId,
}

/// One key's released rows. The first may have left the log, if they are too early for any interval.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct History {
    pub hash: u64,
    /// The key's bytes, if it has any. The second box makes a history fit in one cache line.
    key_bytes: Option<Box<Box<[u8]>>>,
    pub rows: SmallVec<[Match; 2]>,
}

impl History {
    #[inline]
    pub fn key_bytes(&self) -> &[u8] {
        self.key_bytes.as_deref().map_or(&[], |bytes| bytes)
    }

    /// How many of its rows `watermark` is past.
    #[inline]
    pub fn before(&self, watermark: EventTime) -> usize {
        match &self.rows[..] {
            [first, ..] if !watermark.is_past(first.time) => 0,
            rows => rows.partition_point(|row| watermark.is_past(row.time)),
        }
    }

    #[inline]
    pub fn drop_first(&mut self, count: usize) {
        let kept = self.rows.len() - count;
        if count > 0 {
            self.rows.copy_within(count.., 0);
            self.rows.truncate(kept);
        }
    }
}

/// The high half of a key's hash, and its number.
#[derive(Clone, Copy, PartialEq)]
struct Slot(u32, KeyId);

const EMPTY: Slot = Slot(0, KeyId::MAX);

/// The table is at most half full. A small one is emptier, since a collision is then most of a lookup's cost.
fn slots_for(keys: usize) -> usize {
    (2 * keys).max((8 * keys).min(MANY_KEYS / 2))
}

pub(super) struct Histories {
    /// Open addressing. See [`slots_for`].
    slots: Vec<Slot>,
    /// By key. Those that are in `unused` have no rows.
    pub all: Vec<History>,
    unused: Vec<KeyId>,
}

impl Histories {
    pub fn new() -> Self {
        Self { slots: vec![EMPTY; 2], all: Vec::new(), unused: Vec::new() }
    }

    pub fn are_many(&self) -> bool {
        self.all.len() > MANY_KEYS
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + size_of_val(&self.all[..])
    }

    /// The first key with the high half of this hash that passes `is_wanted`, or else the free slot.
    #[inline(always)]
    fn search(&self, hash: u64, is_wanted: impl Fn(KeyId) -> bool) -> Result<KeyId, usize> {
        let mask = self.slots.len() - 1;
        let mut at = hash as usize & mask;
        loop {
            match self.slots[at] {
                Slot(_, KeyId::MAX) => return Err(at),
                Slot(high, key) if high == (hash >> 32) as u32 && is_wanted(key) => return Ok(key),
                _ => at = (at + 1) & mask,
            }
        }
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, key_bytes: &[u8]) -> Option<KeyId> {
        let is_same = |key: KeyId| {
            let history = &self.all[key as usize];
            history.hash == hash && same_bytes(history.key_bytes(), key_bytes)
        };
        self.search(hash, is_same).ok()
    }

    /// Brings a group of keys into the cache, so that their misses overlap.
    #[inline]
    pub fn warm(&self, hashes: impl Iterator<Item = u64> + Clone) {
        if self.all.len() > CACHED_KEYS {
            let mask = self.slots.len() - 1;
            hashes.clone().for_each(|hash| prefetch(&self.slots[hash as usize & mask]));
            let keys = hashes.filter_map(|hash| self.search(hash, |_| true).ok());
            keys.for_each(|key| prefetch(&self.all[key as usize]));
        }
    }

    #[inline(always)]
    pub fn find_or_insert(&mut self, hash: u64, key_bytes: &[u8]) -> KeyId {
        self.find(hash, key_bytes).unwrap_or_else(|| self.insert(hash, key_bytes))
    }

    /// Makes room for a row of each of these keys.
    pub fn reserve(&mut self, keys: &[KeyId]) {
        let mut counts = vec![0; self.all.len()];
        keys.iter().for_each(|key| counts[*key as usize] += 1);
        self.all
            .iter_mut()
            .zip(counts)
            .for_each(|(history, count)| history.rows.reserve_exact(count));
    }

    #[cold]
    fn insert(&mut self, hash: u64, key_bytes: &[u8]) -> KeyId {
        let key = self.unused.pop().unwrap_or_else(|| {
            self.all.push(History::default());
            self.all.len() as KeyId - 1
        });
        let key_bytes = (!key_bytes.is_empty()).then(|| Box::new(key_bytes.into()));
        self.all[key as usize] = History { hash, key_bytes, ..History::default() };
        self.link(key);
        if slots_for(self.all.len() - self.unused.len()) > self.slots.len() {
            self.rebuild(Vec::from_iter(self.keys()));
        }
        key
    }

    fn keys(&self) -> impl Iterator<Item = KeyId> {
        self.slots.iter().filter(|slot| **slot != EMPTY).map(|slot| slot.1)
    }

    fn link(&mut self, key: KeyId) {
        let hash = self.all[key as usize].hash;
        if let Err(at) = self.search(hash, |_| false) {
            self.slots[at] = Slot((hash >> 32) as u32, key);
        }
    }

    fn rebuild(&mut self, keys: Vec<KeyId>) {
        self.slots = vec![EMPTY; (slots_for(keys.len()) + 2).next_power_of_two()];
        keys.into_iter().for_each(|key| self.link(key));
    }

    /// Removes the keys that have no rows.
    pub fn retain(&mut self) {
        let is_used = |history: &History| !history.rows.is_empty();
        if self.all.iter().filter(|history| !is_used(history)).count() == self.unused.len() {
            return;
        }
        self.all.truncate(self.all.iter().rposition(is_used).map_or(0, |last| last + 1));
        // The lowest numbers are used again first, so that the end can be cut off later.
        let keys = (0..self.all.len() as KeyId).rev();
        let (used, unused) = keys.partition(|key| is_used(&self.all[*key as usize]));
        self.unused = unused;
        self.unused.iter().for_each(|key| self.all[*key as usize] = History::default());
        self.rebuild(used);
    }
}
