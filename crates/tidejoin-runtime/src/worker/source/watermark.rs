//! One worker's watermark for a table, which never goes back. The table's overall watermark is the
//! minimum over all workers.
//!
//! Usually a worker uses the least watermark of its own partitions. But if a partition may still
//! appear or stop being idle, on any worker, every worker stays at the watermark of the whole
//! table. Such a partition's watermark is then raised to match.
//!
//! The processes get the new partitions of one listing at different times. A worker that hears of a
//! listing before it has taken its own share keeps its watermark, since that share may be the older one.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use tidejoin_graph::{Source, wall_time};
use tidejoin_operators::EventTime;

use crate::AtEnd;

/// A summary of a table's partitions on one worker, or on all workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Watermarks {
    /// The least watermark among the partitions that have not ended and are not idle.
    pub least: EventTime,
    /// The greatest watermark that rows have set.
    pub newest: EventTime,
    pub table_watermark: EventTime,
    /// Whether any partition has not ended.
    pub has_more: bool,
    /// How many of the listings that brought new partitions have been taken in.
    pub listings: u64,
}

impl Watermarks {
    /// The value for a worker that has not reported yet.
    pub const UNKNOWN: Self = Self {
        least: EventTime::START,
        newest: EventTime::START,
        table_watermark: EventTime::START,
        has_more: true,
        listings: 0,
    };

    /// Combines the summaries of two workers, keeping the `table_watermark` of `self`.
    pub fn with(self, other: Self) -> Self {
        Self {
            least: self.least.min(other.least),
            newest: self.newest.max(other.newest),
            has_more: self.has_more || other.has_more,
            listings: self.listings.max(other.listings),
            ..self
        }
    }
}

pub(super) struct TableWatermark {
    pub time: EventTime,
    /// The upper limit for `time`, since a partition with older rows may not have been found yet.
    pub cleared: EventTime,
    /// Whether more partitions may come, in this run or the next.
    may_grow: bool,
    /// The table's delay, if its partitions can be idle.
    idle_delay: Option<i64>,
    /// When all partitions became idle, and the watermark at that moment.
    idle_since: Option<(Instant, EventTime)>,
}

impl TableWatermark {
    /// That of a table whose partitions are all known, and never idle.
    pub fn of_replay() -> Self {
        let (time, cleared) = (EventTime::START, EventTime::START);
        Self { time, cleared, may_grow: false, idle_delay: None, idle_since: None }
    }

    pub fn new(source: &Source, at_end: AtEnd, stored: EventTime) -> Self {
        let may_grow =
            source.search_interval.is_some() || (source.stays_open() && at_end == AtEnd::Suspend);
        Self {
            time: stored,
            cleared: EventTime::START,
            may_grow,
            idle_delay: source.delay.filter(|_| source.idle_timeout.is_some()),
            idle_since: None,
        }
    }

    /// Raises the watermark, given this worker's partitions (`own`) and those of all workers
    /// (`all`, whose `table_watermark` is worker 0's). Only worker 0 follows the clock, so only it
    /// gets `newest_anywhere`, the newest watermark of any table. Returns where the watermark would
    /// be without the limit of `cleared`.
    pub fn raise(
        &mut self,
        own: Watermarks,
        all: Watermarks,
        newest_anywhere: Option<EventTime>,
    ) -> EventTime {
        if own.listings < all.listings {
            return self.time;
        }
        let (was_idle, ticks) = (self.idle_since.take(), self.idle_delay.zip(newest_anywhere));
        let wanted = if !self.may_grow && self.idle_delay.is_none() {
            own.least
        } else if all.least < EventTime::END || !(all.has_more || self.may_grow) {
            all.least
        } else if let Some((delay, anywhere)) = ticks.filter(|_| all.has_more || self.may_grow) {
            // A table that never had a row has no time of its own to count from.
            let from = if all.newest == EventTime::START { anywhere } else { all.newest };
            let moved = was_idle.map(|(since, from)| from.plus(since.elapsed().as_nanos() as i64));
            let kept = was_idle.filter(|(_, base)| *base > EventTime::START && moved >= Some(from));
            let (since, base) =
                *self.idle_since.insert(kept.unwrap_or((Instant::now(), from.max(self.time))));
            let moved = base.trailing(-(since.elapsed().as_nanos() as i64));
            all.newest.max(moved.min(wall_time().minus(delay)))
        } else {
            all.newest.max(all.table_watermark)
        };
        self.time = self.time.max(wanted.min(self.cleared));
        wanted
    }
}
