//! The dataflow's timestamp.
//!
//! The timestamp (epoch, event time) uses the product order. In lexicographic order, (0, 900) in a
//! frontier would hide the earlier event time of (1, 100).

use serde::{Deserialize, Serialize};
use tidejoin_operators::EventTime;
use timely::order::Product;

pub(crate) type Timestamp = Product<u64, i64>;

/// The part of a run between two checkpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Epoch(pub u64);

/// The least epoch and the least event time of some timestamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LowerBound {
    pub epoch: Epoch,
    pub time: EventTime,
}

impl LowerBound {
    /// The bound of an empty frontier.
    pub const CLOSED: Self = Self { epoch: Epoch(u64::MAX), time: EventTime::END };

    pub fn of<'a>(timestamps: impl IntoIterator<Item = &'a Timestamp>) -> Self {
        let bounds = timestamps.into_iter();
        bounds
            .map(|at| Self { epoch: Epoch(at.outer), time: EventTime(at.inner) })
            .fold(Self::CLOSED, Self::meet)
    }

    pub fn meet(self, other: Self) -> Self {
        Self { epoch: self.epoch.min(other.epoch), time: self.time.min(other.time) }
    }

    pub fn timestamp(self) -> Timestamp {
        Product::new(self.epoch.0, self.time.0)
    }
}
