//! The open groups: found by their key, and listed by their time. A closed one's id is used again.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use hashbrown::HashTable;
use smallvec::SmallVec;
use tidejoin_operators::{EventTime, Keyed, Result, Rows, Size, same_bytes};

use super::values::Codec;
use crate::{Columns, unnamed};

pub(crate) type GroupId = usize;

/// A key of a few numbers needs no allocation.
type Bytes = SmallVec<[u8; 32]>;

/// The table is searched for this many rows in a loop that does nothing else, so that their cache misses overlap.
const STRIP_ROWS: usize = 256;
const NO_GROUP: GroupId = GroupId::MAX;

/// Writes to empty bytes where they lie. Moving them just after they were written would stall the processor.
fn fill(empty: &mut Bytes, bytes: &[u8]) {
    empty.reserve_exact(bytes.len());
    empty.extend_from_slice(bytes);
}

#[derive(Default)]
struct Group {
    hash: u64,
    key_bytes: Bytes,
    /// The values of its keys.
    values: Bytes,
    time: EventTime,
    /// Its index among the groups of that time.
    index: usize,
}

impl Group {
    fn bytes(&self) -> usize {
        let apart = [&self.key_bytes, &self.values]
            .map(|bytes| if bytes.spilled() { bytes.len().next_multiple_of(16) } else { 0 });
        size_of::<Self>() + 4 * size_of::<GroupId>() + apart[0] + apart[1]
    }
}

pub(super) struct Groups {
    codec: Codec,
    width: usize,
    table: HashTable<GroupId>,
    groups: Vec<Group>,
    /// The number of rows in each.
    pub rows: Vec<i64>,
    by_time: BTreeMap<EventTime, Vec<GroupId>>,
    unused: Vec<GroupId>,
    bytes: usize,
}

impl Groups {
    pub fn new(keys: &[DataType]) -> Result<Self> {
        let (table, groups, rows, by_time, unused) = Default::default();
        let codec = Codec::new(keys.iter().map(|key| (key.clone(), Default::default())))?;
        Ok(Self { codec, width: keys.len(), table, groups, rows, by_time, unused, bytes: 0 })
    }

    #[inline]
    fn get(&self, (hash, bytes): (u64, &[u8])) -> Option<GroupId> {
        let is_own = |id: &GroupId| {
            self.groups[*id].hash == hash && same_bytes(&self.groups[*id].key_bytes, bytes)
        };
        self.table.find(hash, is_own).copied()
    }

    /// The group of each row, whose first columns are its keys.
    pub fn find(&mut self, rows: &Keyed<Columns>) -> Result<Vec<GroupId>> {
        let (mut ids, mut openers) = (Vec::with_capacity(rows.times().len()), Vec::new());
        for (first, times) in (0..).step_by(STRIP_ROWS).zip(rows.times().chunks(STRIP_ROWS)) {
            let strip = first..first + times.len();
            ids.extend(strip.clone().map(|row| self.get(rows.key(row)).unwrap_or(NO_GROUP)));
            for (row, time) in strip.zip(times) {
                if ids[row] == NO_GROUP {
                    ids[row] = self.get(rows.key(row)).unwrap_or_else(|| {
                        openers.push(row as u32);
                        self.open(rows.key(row), *time)
                    });
                }
            }
        }
        if !openers.is_empty() {
            let keys = Columns(unnamed(rows.rows().0.columns()[..self.width].to_vec(), ids.len())?)
                .take(&openers)?;
            let values = self.codec.encode(keys.0.columns())?;
            for (at, row) in openers.into_iter().enumerate() {
                let group = &mut self.groups[ids[row as usize]];
                if self.width > 0 {
                    fill(&mut group.values, values.row(at).data());
                }
                self.bytes += group.bytes();
            }
        }
        Ok(ids)
    }

    fn open(&mut self, (hash, key_bytes): (u64, &[u8]), time: EventTime) -> GroupId {
        let id = self.unused.pop().unwrap_or_else(|| {
            self.groups.push(Group::default());
            self.rows.push(0);
            self.groups.len() - 1
        });
        let (peers, group) = (self.by_time.entry(time).or_default(), &mut self.groups[id]);
        (group.hash, group.time, group.index) = (hash, time, peers.len());
        fill(&mut group.key_bytes, key_bytes);
        peers.push(id);
        self.table.insert_unique(hash, id, |id| self.groups[*id].hash);
        id
    }

    pub fn remove(&mut self, ids: &[GroupId]) {
        for id in ids {
            if let Ok(entry) = self.table.find_entry(self.groups[*id].hash, |other| other == id) {
                entry.remove();
            }
        }
        // Groups that are due are mostly the last of their time this way round, so that no other moves.
        for &id in ids.iter().rev() {
            let group = std::mem::take(&mut self.groups[id]);
            let peers = self.by_time.entry(group.time).or_default();
            peers.swap_remove(group.index);
            match peers.get(group.index) {
                Some(moved) => self.groups[*moved].index = group.index,
                None if peers.is_empty() => drop(self.by_time.remove(&group.time)),
                None => {}
            }
            (self.rows[id], self.bytes) = (0, self.bytes - group.bytes());
            self.unused.push(id);
        }
    }

    /// Up to `most` groups that the watermark is past, the earliest first.
    pub fn due(&self, watermark: EventTime, most: usize) -> Vec<GroupId> {
        let past = self.by_time.iter().take_while(|(time, _)| watermark.is_past(**time));
        past.flat_map(|(_, ids)| ids).take(most).copied().collect()
    }

    pub fn time(&self, id: GroupId) -> EventTime {
        self.groups[id].time
    }

    pub fn keys(&self, ids: &[GroupId]) -> Result<Vec<ArrayRef>> {
        self.codec.decode(ids.iter().map(|id| &*self.groups[*id].values))
    }

    pub fn size(&self) -> Size {
        Size { rows: self.table.len(), bytes: self.bytes }
    }
}
