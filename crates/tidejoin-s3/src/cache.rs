//! What this process remembers of objects: their versions as last listed, and the pieces last used.
//!
//! A job opens a file several times: to infer its columns, to find its first time and to read it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use tidejoin_operators::Result;

/// The most bytes in all the pieces.
pub(crate) const CACHE_BYTES: u64 = 128 << 20;

/// An object's length and entity tag.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// In bytes.
    pub length: u64,
    /// It changes with the contents.
    pub tag: Option<Arc<str>>,
}

/// By URL. An object that was asked for and is not there has `None`.
pub(crate) static VERSIONS: Mutex<BTreeMap<String, Option<Version>>> = Mutex::new(BTreeMap::new());

/// An object's URL and version, and where a piece of it starts and ends.
pub(crate) type PieceId = (Arc<str>, Version, u64, u64);

/// It is filled by the first thread that wants it. Any others wait.
pub(crate) type Slot = Arc<OnceLock<Result<Bytes>>>;

pub(crate) struct Pieces {
    /// Each with the time of its last use.
    slots: BTreeMap<PieceId, (Slot, u64)>,
    by_use: BTreeMap<u64, PieceId>,
    clock: u64,
    bytes: u64,
}

pub(crate) static PIECES: Mutex<Pieces> = Mutex::new(Pieces::EMPTY);

impl Pieces {
    const EMPTY: Self =
        Self { slots: BTreeMap::new(), by_use: BTreeMap::new(), clock: 0, bytes: 0 };

    /// The slot of a piece, and whether it is new.
    pub fn slot(&mut self, id: &PieceId) -> (Slot, bool) {
        let known = self.remove(id);
        let (is_new, slot) = (known.is_none(), known.unwrap_or_default());
        (self.clock, self.bytes) = (self.clock + 1, self.bytes + id.3 - id.2);
        self.slots.insert(id.clone(), (Arc::clone(&slot), self.clock));
        self.by_use.insert(self.clock, id.clone());
        while self.bytes > CACHE_BYTES
            && let Some((_, oldest)) = self.by_use.pop_first()
        {
            self.remove(&oldest);
        }
        (slot, is_new)
    }

    pub fn remove(&mut self, id: &PieceId) -> Option<Slot> {
        let (slot, used) = self.slots.remove(id)?;
        self.by_use.remove(&used);
        self.bytes -= id.3 - id.2;
        Some(slot)
    }
}

/// Forgets all that is remembered, as a job ends.
pub fn clear_cache() {
    VERSIONS.lock().clear();
    *PIECES.lock() = Pieces::EMPTY;
}
