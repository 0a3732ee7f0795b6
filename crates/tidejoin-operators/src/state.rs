//! An operator's state, as it goes into a checkpoint and as it comes back.
//!
//! Rows that never change are handed over once, as pages. Whatever can change about them goes in
//! their marks, which every snapshot gives anew.

use serde::{Deserialize, Serialize};

use crate::{Batch, Keyed, Result, Rows, Share};

/// How saved state is shared out when the job restarts on other workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Redistribution {
    /// Each row goes to the worker that has its key.
    #[serde(rename = "keys")]
    ByKey,
    /// It goes to the worker with the same index, so the number of workers cannot change.
    #[serde(rename = "worker")]
    SameWorker,
    /// It goes to any one worker.
    #[serde(rename = "any")]
    AnyWorker,
    /// It goes to every worker. All had the same, so only one copy is stored.
    #[serde(rename = "all")]
    Broadcast,
}

impl Redistribution {
    /// Whether `new` needs a piece that `old` stored.
    pub fn includes(self, old: Share, new: Share) -> bool {
        match self {
            Self::ByKey => new.within(old.ranks()).is_some(),
            Self::SameWorker | Self::AnyWorker => old.worker % new.workers == new.worker,
            Self::Broadcast => true,
        }
    }
}

/// The rows of a [`Saved`] piece.
pub enum Contents {
    /// Rows that only this snapshot has.
    Once(Batch),
    /// Rows that later snapshots may refer to, by this number and their slot.
    Page(u64, Batch),
    /// A page that the last snapshot had.
    Known(u64),
}

/// A piece of a snapshot.
pub struct Saved {
    /// What the rows are to the operator, in its own numbering.
    pub slot: usize,
    /// Who needs it at a restart.
    pub redistribution: Redistribution,
    /// The rows.
    pub contents: Contents,
    /// What has happened to them, in the operator's own encoding.
    pub marks: Vec<u8>,
}

impl Saved {
    /// A piece that is stored anew in each checkpoint.
    pub fn once(slot: usize, redistribution: Redistribution, rows: Batch) -> Self {
        Self { slot, redistribution, contents: Contents::Once(rows), marks: Vec::new() }
    }
}

/// Pieces of a snapshot that are copied out on another thread, a few at a time.
pub type Deferred = Box<dyn Iterator<Item = Result<Vec<Saved>>> + Send>;

/// A [`Saved`] piece, read back.
#[derive(Clone)]
pub struct Part {
    /// What the rows are to the operator.
    pub slot: usize,
    /// The rows. If they are keyed, some may be another worker's.
    pub rows: Batch,
    /// The marks of the same snapshot.
    pub marks: Vec<u8>,
}

/// How much an operator holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    /// The number of rows.
    pub rows: usize,
    /// About how much memory they take, or would take if they were not spilled.
    pub bytes: usize,
}

impl std::ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, bytes: self.bytes + other.bytes }
    }
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), std::ops::Add::add)
    }
}

/// A flag for each row of a piece. Those past the end are unset.
#[derive(Default, Serialize, Deserialize)]
pub struct Flags(Vec<u64>);

impl Flags {
    /// The flag that `flag` gives for each of the rows.
    pub fn of<T>(rows: &[T], flag: impl Fn(&T) -> bool) -> Self {
        let word = |rows: &[T]| rows.iter().rfold(0, |word, row| word << 1 | u64::from(flag(row)));
        Self(rows.chunks(64).map(word).collect())
    }

    /// Sets the flag of a row.
    pub fn set(&mut self, row: usize) {
        self.0.resize(self.0.len().max(row / 64 + 1), 0);
        self.0[row / 64] |= 1 << (row % 64);
    }

    /// The flag of a row.
    pub fn get(&self, row: usize) -> bool {
        self.0.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }
}

impl<R: Rows> Keyed<R> {
    /// The rows of `batch` that belong to `share` and are still needed, and their indices in it.
    pub fn restored(
        batch: Batch,
        share: Share,
        is_needed: impl Fn(&Self, usize) -> bool,
    ) -> Result<(Self, Vec<u32>)> {
        let own = |all: &Self| {
            let rows = (0..all.count()).filter(|row| share.has(all.hashes[*row]));
            Vec::from_iter(rows.filter(|row| is_needed(all, *row)).map(|row| row as u32))
        };
        let copy = |all: &Self| {
            let own = own(all);
            Ok((all.take(&own)?, own))
        };
        batch.with_shared(copy).unwrap_or_else(|| {
            let all: Self = batch.into_keyed()?;
            let own = own(&all);
            Ok((all.select(&own)?, own))
        })
    }
}
