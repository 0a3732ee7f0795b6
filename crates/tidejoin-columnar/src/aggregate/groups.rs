//! The open groups, by their time and their key. A closed one's id is used again.
//!
//! A group's key gives its time. So each time has a table of its own, which stays in the cache and is dropped whole.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use hashbrown::HashTable;
use smallvec::SmallVec;
use tidejoin_operators::{
    Error, EventTime, Keyed, Result, Rows, Size, prefetch, same_bytes, short_key,
};

use super::values::Codec;
use crate::keys::{decode, is_decodable};
use crate::{Columns, unnamed};

pub(crate) type GroupId = usize;

/// The table is searched for this many rows in a loop that does nothing else, so that their cache misses overlap.
pub(super) const STRIP_ROWS: usize = 256;
/// How many turns before its own a group is fetched.
const AHEAD: usize = 16;
const NO_GROUP: GroupId = GroupId::MAX;

#[derive(Default)]
struct Group {
    hash: u64,
    /// The kept bytes of its key, and then whatever else it takes to give the key's values. A window
    /// and a few numbers or a short text need no allocation.
    bytes: SmallVec<[u8; 48]>,
    key_length: u32,
    /// Its index among its [`Peers`].
    index: u32,
    time: EventTime,
}

impl Group {
    #[inline]
    fn has(&self, (hash, key_bytes): (u64, &[u8])) -> bool {
        self.hash == hash && same_bytes(&self.bytes[..self.key_length as usize], key_bytes)
    }

    fn append(&mut self, bytes: &[u8]) {
        self.bytes.reserve_exact(bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    fn size(&self) -> usize {
        let apart = if self.bytes.spilled() { self.bytes.len().next_multiple_of(16) } else { 0 };
        size_of::<Self>() + 4 * size_of::<GroupId>() + apart
    }
}

/// Half of a group's hash, and its id.
#[derive(Clone, Copy)]
struct Slot(u32, u32);

/// What the table goes by, for a hash with this `half`.
#[inline]
fn spread(half: u32) -> u64 {
    u64::from(half).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The groups of one time.
#[derive(Default)]
struct Peers {
    table: HashTable<Slot>,
    ids: Vec<GroupId>,
}

/// About what the smallest [`Peers`] take.
const PEERS_BYTES: usize = 160;

impl Peers {
    /// The first group with the same half of its hash that passes `is_own`.
    #[inline]
    fn get(&self, hash: u64, is_own: impl Fn(GroupId) -> bool) -> Option<GroupId> {
        let is_own = |&Slot(half, id): &Slot| half == hash as u32 && is_own(id as usize);
        self.table.find(spread(hash as u32), is_own).map(|slot| slot.1 as usize)
    }
}

pub(super) struct Groups {
    types: Vec<DataType>,
    /// For the values of the keys, if they cannot be decoded from the keys' own bytes.
    codec: Option<Codec>,
    groups: Vec<Group>,
    /// The number of rows in each.
    pub rows: Vec<i64>,
    /// For each time, the index of its `peers`.
    by_time: BTreeMap<EventTime, usize>,
    peers: Vec<Peers>,
    unused_peers: Vec<usize>,
    unused: Vec<GroupId>,
    bytes: usize,
}

impl Groups {
    pub fn new(keys: &[DataType]) -> Result<Self> {
        let (groups, rows, by_time, peers, unused_peers, unused) = Default::default();
        let codec = || Codec::new(keys.iter().map(|key| (key.clone(), Default::default())));
        Ok(Self {
            types: keys.to_vec(),
            codec: (!keys.iter().all(is_decodable)).then(codec).transpose()?,
            groups,
            rows,
            by_time,
            peers,
            unused_peers,
            unused,
            bytes: 0,
        })
    }

    /// The index of a time's peers, which are new if it has no group.
    fn peers_at(&mut self, time: EventTime) -> usize {
        if let Some(home) = self.by_time.get(&time) {
            return *home;
        }
        // The next window probably has as many groups as the last, and growing a table moves them all.
        let last = self.by_time.last_key_value().filter(|(last, _)| **last < time);
        let expected = last.map_or(0, |(_, home)| self.peers[*home].ids.len());
        let home = self.unused_peers.pop().unwrap_or_else(|| {
            self.peers.push(Peers::default());
            self.peers.len() - 1
        });
        self.peers[home].table = HashTable::with_capacity(expected);
        self.by_time.insert(time, home);
        home
    }

    /// The group of each row, whose first columns are its keys.
    pub fn find(&mut self, rows: &Keyed<Columns>) -> Result<Vec<GroupId>> {
        u32::try_from(self.groups.len() + rows.times().len())
            .map_err(|_| Error::failed("a worker has too many groups. Raise --workers"))?;
        let (mut ids, mut openers) = (Vec::with_capacity(rows.times().len()), Vec::new());
        let mut homes = Vec::with_capacity(STRIP_ROWS);
        for (first, times) in (0..).step_by(STRIP_ROWS).zip(rows.times().chunks(STRIP_ROWS)) {
            homes.clear();
            for same in times.chunk_by(|a, b| a == b) {
                homes.extend(std::iter::repeat_n(self.peers_at(same[0]), same.len()));
            }
            let strip = (first..).zip(&homes);
            ids.extend(strip.clone().map(|(row, home)| {
                let likely = self.peers[*home].get(rows.key(row).0, |_| true);
                likely.inspect(|id| prefetch(&self.groups[*id])).unwrap_or(NO_GROUP)
            }));
            for ((row, home), time) in strip.zip(times) {
                let is_own =
                    |id| self.groups.get(id).is_some_and(|own: &Group| own.has(rows.key(row)));
                if !is_own(ids[row]) {
                    ids[row] =
                        self.peers[*home].get(rows.key(row).0, is_own).unwrap_or_else(|| {
                            openers.push(row as u32);
                            self.open(rows.key(row), *time, *home)
                        });
                }
            }
        }
        if let Some(codec) = self.codec.as_ref().filter(|_| !openers.is_empty()) {
            let keys = rows.rows().0.columns()[..self.types.len()].to_vec();
            let keys = Columns(unnamed(keys, ids.len())?).take(&openers)?;
            for (row, values) in openers.iter().zip(&codec.encode(keys.0.columns())?) {
                self.groups[ids[*row as usize]].append(values.data());
            }
        }
        self.bytes +=
            openers.iter().map(|row| self.groups[ids[*row as usize]].size()).sum::<usize>();
        Ok(ids)
    }

    fn open(&mut self, (hash, key_bytes): (u64, &[u8]), time: EventTime, home: usize) -> GroupId {
        self.unused.iter().nth_back(AHEAD).inspect(|coming| prefetch(&self.groups[**coming]));
        let id = self.unused.pop().unwrap_or_else(|| {
            self.groups.push(Group::default());
            self.rows.push(0);
            self.groups.len() - 1
        });
        let (Peers { table, ids }, group) = (&mut self.peers[home], &mut self.groups[id]);
        (group.hash, group.time, group.index) = (hash, time, ids.len() as u32);
        // The bytes are written where they lie. Moving them just after would stall the processor.
        group.key_length = key_bytes.len() as u32;
        group.append(key_bytes);
        if key_bytes.is_empty() && self.codec.is_none() {
            group.bytes.extend(short_key(hash));
        }
        ids.push(id);
        table.insert_unique(spread(hash as u32), Slot(hash as u32, id as u32), |slot| {
            spread(slot.0)
        });
        id
    }

    /// Forgets a time if it has no groups left.
    fn drop_if_empty(&mut self, time: EventTime, home: usize) {
        if self.peers[home].ids.is_empty() {
            self.peers[home] = Peers::default();
            self.unused_peers.extend(self.by_time.remove(&time));
        }
    }

    /// Makes sure that no row finds these groups again. They must then be [freed](Self::free).
    pub fn take(&mut self, ids: &[GroupId]) {
        for &id in ids {
            let Group { hash, time, index, .. } = self.groups[id];
            let home = self.peers_at(time);
            let Peers { table, ids } = &mut self.peers[home];
            if let Ok(entry) = table.find_entry(spread(hash as u32), |slot| slot.1 as usize == id) {
                entry.remove();
            }
            ids.swap_remove(index as usize);
            ids.get(index as usize).inspect(|moved| self.groups[**moved].index = index);
            self.drop_if_empty(time, home);
        }
    }

    /// [Takes](Self::take) the groups of the earliest times that the watermark is past, until it has
    /// `enough`. They come in the order of their times, and then of their first rows.
    pub fn take_due(&mut self, watermark: EventTime, enough: usize) -> Vec<GroupId> {
        let mut due = Vec::new();
        while due.len() < enough
            && let Some((&time, &home)) = self.by_time.first_key_value()
            && watermark.is_past(time)
        {
            due.append(&mut self.peers[home].ids);
            self.drop_if_empty(time, home);
        }
        due
    }

    /// The groups with these ids, each fetched ahead of its turn.
    fn fetch(&self, ids: &[GroupId]) -> impl Iterator<Item = &Group> {
        ids.iter().enumerate().map(|(at, id)| {
            ids.get(at + AHEAD).inspect(|coming| prefetch(&self.groups[**coming]));
            &self.groups[*id]
        })
    }

    pub fn free(&mut self, ids: &[GroupId]) {
        // The next groups then get these ids in the same order.
        for &id in ids.iter().rev() {
            let group = &mut self.groups[id];
            (self.rows[id], self.bytes) = (0, self.bytes - group.size());
            group.bytes = SmallVec::new();
            self.unused.push(id);
        }
    }

    /// All that have not been taken, the earliest first.
    pub fn ids(&self) -> impl Iterator<Item = GroupId> {
        self.by_time.values().flat_map(|home| &self.peers[*home].ids).copied()
    }

    pub fn time(&self, id: GroupId) -> EventTime {
        self.groups[id].time
    }

    pub fn keys(&self, ids: &[GroupId]) -> Result<Vec<ArrayRef>> {
        let groups = self.fetch(ids);
        match &self.codec {
            Some(codec) => codec.decode(groups.map(|own| &own.bytes[own.key_length as usize..])),
            None => decode(groups.map(|own| &*own.bytes).collect(), &self.types),
        }
    }

    pub fn size(&self) -> Size {
        let bytes = self.bytes + self.by_time.len() * PEERS_BYTES;
        Size { rows: self.groups.len() - self.unused.len(), bytes }
    }
}
