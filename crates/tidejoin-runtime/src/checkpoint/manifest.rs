//! The manifest, which holds a checkpoint's small state and locates the rest in the data files.
//!
//! These types are the stored format. Changing or removing a field requires a new format version.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidejoin_graph::{Counts, Cursor, Fingerprint, Offset, Outline, SinkOutline};
use tidejoin_operators::Size;
use tidejoin_operators::{EventTime, Redistribution};
use xxhash_rust::xxh3::xxh3_64;

use super::History;
use super::format_1;

const MAGIC: &str = "tidejoin checkpoint";
const VERSION: u32 = 2;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// The job's unique id.
    pub job: String,
    pub fingerprint: Fingerprint,
    pub meaning: Fingerprint,
    /// The number in the manifest's file name. Manifests are numbered consecutively.
    pub number: u64,
    /// How often the job has been started.
    pub generation: u64,
    /// How many checkpoints the job has taken.
    pub checkpoint: u64,
    /// How many workers took the last checkpoint.
    pub workers: usize,
    pub snapshot: Snapshot,
    /// A random number drawn at each start, so that a run can recognize its own manifest.
    pub nonce: u64,
    #[serde(default)]
    pub outline: Option<Outline>,
    /// The sinks that upgrades have removed or moved, and whose rows may still be where they wrote them.
    #[serde(default)]
    pub former_sinks: Vec<SinkOutline>,
}

/// The state of a job at the end of an epoch, or one process's part of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub counts: Counts,
    pub sources: Vec<SourceState>,
    pub operators: Vec<OperatorState>,
    /// The receipts that may still be unpublished, each with the index of its sink.
    pub receipts: Vec<(usize, Extent)>,
    /// Whether some operator has a backlog of deferred rows.
    pub has_backlog: bool,
    /// Whether some operator that has spilled holds input that it has not swept.
    #[serde(default)]
    pub is_deferring: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SourceState {
    pub watermark: EventTime,
    pub partitions: Vec<PartitionState>,
    /// No rank below this is given again, since stored rows may still have it in their position.
    pub next_rank: u32,
    /// Of the partitions that have been read and are gone, the latest time, and the one that had it.
    #[serde(default)]
    pub gone: Option<(EventTime, String)>,
}

/// How far a partition has been read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PartitionState {
    pub id: String,
    /// The partition's index in the order that breaks ties in event time.
    pub rank: u32,
    /// `None` if the partition has not been opened.
    pub cursor: Option<Cursor>,
    pub has_ended: bool,
    pub watermark: EventTime,
    /// The greatest event time so far, and the offset of its record.
    pub newest: (EventTime, Offset),
    #[serde(default)]
    pub history: Option<History>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OperatorState {
    /// Empty in a manifest of format 1, where operators are matched by order.
    pub name: String,
    pub signature: Fingerprint,
    pub watermarks: Vec<EventTime>,
    pub pieces: Vec<Piece>,
    /// What it held of each input.
    #[serde(default)]
    pub sizes: Vec<Size>,
    /// After a join's interval has changed: the watermarks under which the new interval leaves just
    /// the rows that were waiting under the old.
    #[serde(default)]
    pub sifted_by: Option<Vec<EventTime>>,
}

/// A [`Saved`](tidejoin_operators::Saved) piece of state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub worker: usize,
    pub slot: usize,
    pub redistribution: Redistribution,
    pub count: usize,
    pub rows: Extent,
    pub marks: Option<Extent>,
    /// How many workers there were, if an upgrade has carried it over from an earlier checkpoint.
    #[serde(default)]
    pub workers: Option<usize>,
}

/// A byte range of a data file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub file: String,
    pub start: u64,
    pub length: u64,
    pub checksum: u64,
}

impl Default for SourceState {
    fn default() -> Self {
        Self { watermark: EventTime::START, partitions: Vec::new(), next_rank: 0, gone: None }
    }
}

impl SourceState {
    /// Keeps only the latest entry of each partition that has been reopened.
    pub fn drop_superseded(&mut self) {
        self.partitions.sort_by(|a, b| (&a.id, b.rank).cmp(&(&b.id, a.rank)));
        self.partitions.dedup_by(|earlier, later| {
            if earlier.id == later.id {
                later.history = Some(earlier.history().then(&later.history()));
            }
            earlier.id == later.id
        });
    }
}

impl PartitionState {
    pub fn new(id: String, rank: u32) -> Self {
        let (watermark, newest) = (EventTime::START, (EventTime::START, Offset::default()));
        let history = Some(History::after(EventTime::START));
        Self { id, rank, cursor: None, has_ended: false, watermark, newest, history }
    }

    /// Its history. A checkpoint of format 1 has none, and knows only the greatest time.
    pub fn history(&self) -> History {
        let is_untimed = self.cursor.is_some() && self.newest.0 == EventTime::START;
        self.history.clone().unwrap_or(History::after(if is_untimed {
            EventTime::END
        } else {
            self.newest.0
        }))
    }
}

impl OperatorState {
    pub fn add_sizes(&mut self, sizes: &[Size]) {
        self.sizes.resize(self.sizes.len().max(sizes.len()), Size::default());
        self.sizes.iter_mut().zip(sizes).for_each(|(own, more)| *own = *own + *more);
    }
}

impl Snapshot {
    /// Merges in the snapshot of other workers.
    pub fn merge(&mut self, other: Self) {
        self.counts.add(&other.counts);
        for (index, source) in other.sources.into_iter().enumerate() {
            match self.sources.get_mut(index) {
                Some(own) => {
                    own.watermark = own.watermark.min(source.watermark);
                    own.partitions.extend(source.partitions);
                }
                None => self.sources.push(source),
            }
        }
        for (index, operator) in other.operators.into_iter().enumerate() {
            match self.operators.get_mut(index) {
                Some(own) => {
                    own.add_sizes(&operator.sizes);
                    own.pieces.extend(operator.pieces);
                }
                None => self.operators.push(operator),
            }
        }
        self.receipts.extend(other.receipts);
        self.has_backlog |= other.has_backlog;
        self.is_deferring |= other.is_deferring;
    }

    /// The data files that the snapshot refers to.
    pub fn files(&self) -> BTreeSet<&str> {
        self.extents().map(|extent| extent.file.as_str()).collect()
    }

    pub fn extents(&self) -> impl Iterator<Item = &Extent> {
        let pieces = self.operators.iter().flat_map(|operator| &operator.pieces);
        let extents = pieces.flat_map(|piece| piece.marks.iter().chain([&piece.rows]));
        extents.chain(self.receipts.iter().map(|(_, extent)| extent))
    }
}

impl Manifest {
    /// Whether every source has ended and all waiting rows have been emitted.
    pub fn is_finished(&self) -> bool {
        self.checkpoint > 0
            && !self.snapshot.has_backlog
            && self.snapshot.sources.iter().all(|source| source.watermark == EventTime::END)
    }

    /// Encodes the manifest as a line with the version and a checksum, followed by JSON.
    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        let json = serde_json::to_string(self)?;
        Ok(format!("{MAGIC} {VERSION} {:016x}\n{json}", xxh3_64(json.as_bytes())).into_bytes())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let damaged = |how: &str| Unreadable::Damaged(how.into());
        let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
        let (head, json) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let head = str::from_utf8(head).ok().and_then(|head| {
            let (version, checksum) =
                head.strip_prefix(MAGIC)?.strip_prefix(' ')?.split_once(' ')?;
            Some((version.parse().ok()?, checksum))
        });
        match head {
            Some((version @ 1..=VERSION, checksum))
                if checksum == format!("{:016x}", xxh3_64(json)) =>
            {
                let read = match version {
                    1 => serde_json::from_slice(json)
                        .map(format_1::migrate)
                        .and_then(serde_json::from_value),
                    _ => serde_json::from_slice(json),
                };
                read.map_err(|error| damaged(&error.to_string()))
            }
            Some((version, _)) if version > VERSION => Err(Unreadable::Newer(version)),
            Some(_) => Err(damaged("does not match its checksum")),
            None => Err(damaged("does not start as a manifest does")),
        }
    }
}

/// Why bytes are not a manifest.
#[derive(Debug)]
pub(crate) enum Unreadable {
    Damaged(String),
    /// The manifest has this format version, which is newer than ours.
    Newer(u32),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let bytes =
            Manifest { job: "j".into(), checkpoint: 7, ..Manifest::default() }.encode().unwrap();
        assert_eq!(Manifest::decode(&bytes).unwrap().checkpoint, 7);
        for (at, bit) in (0..bytes.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
            let mut changed = bytes.clone();
            changed[at] ^= 1 << bit;
            assert!(Manifest::decode(&changed).is_err(), "bit {bit} of byte {at}");
            assert!(Manifest::decode(&bytes[..at]).is_err(), "cut at {at}");
        }
    }
}
