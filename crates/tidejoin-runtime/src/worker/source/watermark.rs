//! How far one worker lets a table's watermark move. The table's is the least of these floors, and
//! a floor never goes back.
//!
//! Mostly it is the least watermark of the worker's own partitions. But where a partition may yet
//! appear or wake up, on any worker, each holds its floor at the watermark of the whole table, and
//! that partition is raised to it.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use tidejoin_graph::{Source, wall_time};
use tidejoin_operators::EventTime;

use crate::AtEnd;

/// How a table's partitions stand on one worker, or on all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Watermarks {
    /// The least watermark among those that have not ended and are not idle.
    pub least: EventTime,
    /// The greatest watermark that rows have set.
    pub newest: EventTime,
    pub table_watermark: EventTime,
    /// Whether any has not ended.
    pub has_more: bool,
}

impl Watermarks {
    /// That of a worker that has not been heard from.
    pub const UNKNOWN: Self = Self {
        least: EventTime::START,
        newest: EventTime::START,
        table_watermark: EventTime::START,
        has_more: true,
    };

    /// That of two workers together, with the floor of the first.
    pub fn with(self, other: Self) -> Self {
        Self {
            least: self.least.min(other.least),
            newest: self.newest.max(other.newest),
            has_more: self.has_more || other.has_more,
            ..self
        }
    }
}

pub(super) struct TableWatermark {
    pub time: EventTime,
    /// It goes no further than this, since a partition with older rows may not have been found yet.
    pub cleared: EventTime,
    /// Whether more partitions may come, in this run or the next.
    may_grow: bool,
    /// The table's delay, if its partitions can be idle.
    idle_delay: Option<i64>,
    /// Since when all have been idle, and where the watermark was then.
    idle_since: Option<(Instant, EventTime)>,
}

impl TableWatermark {
    pub fn new(source: &Source, at_end: AtEnd, stored: EventTime) -> Self {
        let may_grow = source.search_interval.is_some()
            || ((source.delay.is_some() || source.can_be_suspended) && at_end == AtEnd::Suspend);
        Self {
            time: stored,
            cleared: EventTime::START,
            may_grow,
            idle_delay: source.delay.filter(|_| source.idle_timeout.is_some()),
            idle_since: None,
        }
    }

    /// Raises the floor, given this worker's partitions and all of them, whose floor is worker 0's.
    /// Only that worker looks at the clock, and it gets the newest watermark of any table. Returns
    /// where the floor would be if that were cleared.
    pub fn raise(
        &mut self,
        own: Watermarks,
        all: Watermarks,
        newest_anywhere: Option<EventTime>,
    ) -> EventTime {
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
