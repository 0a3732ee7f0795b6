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

    /// The group of each row, whose first columns are its keys.
    pub fn find(&mut self, rows: &Keyed<Columns>) -> Result<Vec<GroupId>> {
        let (mut ids, mut openers) = (Vec::with_capacity(rows.times().len()), Vec::new());
        for (row, time) in rows.times().iter().enumerate() {
            let (hash, bytes) = rows.key(row);
            let is_own = |id: &GroupId| {
                self.groups[*id].hash == hash && same_bytes(&self.groups[*id].key_bytes, bytes)
            };
            ids.push(self.table.find(hash, is_own).copied().unwrap_or_else(|| {
                openers.push(row as u32);
                self.open(hash, bytes, *time)
            }));
        }
        if !openers.is_empty() {
            let keys = Columns(unnamed(rows.rows().0.columns()[..self.width].to_vec(), ids.len())?)
                .take(&openers)?;
            let values = self.codec.encode(keys.0.columns())?;
            for (at, row) in openers.into_iter().enumerate() {
                let group = &mut self.groups[ids[row as usize]];
                group.values = if self.width == 0 {
                    Bytes::new()
                } else {
                    Bytes::from_slice(values.row(at).data())
                };
                self.bytes += group.bytes();
            }
        }
        Ok(ids)
    }

    fn open(&mut self, hash: u64, key_bytes: &[u8], time: EventTime) -> GroupId {
        let id = self.unused.pop().unwrap_or_else(|| {
            self.groups.push(Group::default());
            self.rows.push(0);
            self.groups.len() - 1
        });
        let peers = self.by_time.entry(time).or_default();
        self.groups[id] = Group {
            hash,
            key_bytes: Bytes::from_slice(key_bytes),
            values: Bytes::new(),
            time,
            index: peers.len(),
        };
        peers.push(id);
        self.table.insert_unique(hash, id, |id| self.groups[*id].hash);
        id
    }

    pub fn remove(&mut self, id: GroupId) {
        let group = std::mem::take(&mut self.groups[id]);
        if let Ok(entry) = self.table.find_entry(group.hash, |other| *other == id) {
            entry.remove();
        }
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
