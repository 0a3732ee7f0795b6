//! One partition's watermark. No other code decides that a row is late.
//!
//! The watermark is the greatest event time so far minus the delay. A row is late if it is strictly
//! below the watermark when it is read. So lateness depends only on the order of the partition.

use tidejoin_graph::{
    Offset, PROCESS_LOG, Records, SourceStats, Throttle, format_duration, lateness,
};
use tidejoin_operators::{Error, EventTime, Result};
use tracing::warn;

use crate::checkpoint::PartitionState;

pub(super) struct PartitionWatermark {
    pub delay: Option<i64>,
    pub watermark: EventTime,
    /// The greatest event time so far, and the offset of its record.
    pub newest: (EventTime, Offset),
    /// The watermark that the last late row was behind.
    missed: EventTime,
}

/// The watermark that a row at `time` sets. The longest delay stands for a disorder that is too large to measure.
#[inline]
fn watermark_at(time: EventTime, delay: i64) -> EventTime {
    if delay == i64::MAX {
        EventTime::START
    } else {
        time.minus(delay).min(EventTime::END.minus(1))
    }
}

impl PartitionWatermark {
    pub fn new(delay: Option<i64>, first_time: Option<EventTime>, saved: &PartitionState) -> Self {
        let newest = first_time.unwrap_or(saved.newest.0);
        let bounded = delay.filter(|delay| *delay < i64::MAX);
        let watermark =
            bounded.map_or(EventTime::START, |delay| newest.trailing(delay)).max(saved.watermark);
        Self { delay, watermark, newest: saved.newest, missed: watermark }
    }

    pub fn raise(&mut self, minimum: EventTime) {
        self.watermark = self.watermark.max(minimum);
    }

    /// Counts the records, advances the watermark, and returns the indices of the late records.
    pub fn find_late(
        &mut self,
        records: &mut dyn Records,
        stats: &mut SourceStats,
    ) -> Result<Vec<u32>> {
        let (good, bad) = records.counts();
        stats.read += (good + bad) as u64;
        stats.rejected += bad as u64;
        let Some(delay) = self.delay else {
            return Ok(Vec::new());
        };
        let mut watermarks = records.watermarks().map(std::mem::take);
        if let Some(spread) = records.spread().filter(|_| watermarks.is_none())
            && spread.earliest >= self.watermark
            && spread.disorder <= delay.max(0) as u64
        {
            if spread.latest > self.newest.0 {
                self.newest = (spread.latest, records.offset(spread.latest_row));
                self.raise(watermark_at(spread.latest, delay));
            }
            return Ok(Vec::new());
        }
        let (mut late, mut newest, mut newest_row) = (Vec::new(), self.newest.0, None);
        let mut worst = (stats.worst_late.as_ref().map_or(0, |late| late.delay_needed_ns), None);
        let mut postponed = Vec::new();
        for (row, &time) in records.times().iter().enumerate() {
            watermarks.iter_mut().for_each(|all| all.push(self.watermark));
            if time == EventTime::START && records.is_undated(row) {
                postponed.push((row, newest.max(self.watermark)));
            } else if time < self.watermark {
                if records.can_wait(row) {
                    postponed.push((row, self.watermark));
                    continue;
                }
                late.push(row as u32);
                self.missed = self.watermark;
                // `raise` may have moved the watermark, which counts as if a later row had.
                let set_at = newest.max(self.watermark.plus(delay));
                let behind = set_at.0.abs_diff(time.0);
                if behind > worst.0 {
                    worst = (behind, Some((set_at, (set_at == newest).then_some(newest_row))));
                }
            } else if time > newest && !records.is_snapshot(row) {
                (newest, newest_row) = (time, Some(row));
                self.raise(watermark_at(time, delay));
            }
        }
        let before = self.newest.1;
        let offset = |row: Option<usize>| row.map_or(before, |row| records.offset(row));
        if let (delay_needed_ns, Some((set_at, row))) = worst {
            let set_by = row
                .map_or("another partition, an earlier run or the clock".into(), |row| {
                    records.describe(offset(row))
                });
            stats.worst_late = Some(lateness(delay_needed_ns, set_by, set_at));
        }
        stats.late += late.len() as u64;
        self.newest = (newest, offset(newest_row));
        if let Some((wanted, found)) = records.watermarks().zip(watermarks) {
            *wanted = found;
        }
        if !postponed.is_empty() {
            records.postpone(&postponed)?;
        }
        Ok(late)
    }
}

/// Logs a source's late and rejected rows as they come.
pub(crate) struct Losses {
    late: Throttle,
    rejected: Throttle,
}

impl Losses {
    /// A finite job delays its first warning: if it ends within seconds, its summary is enough.
    pub fn new(is_endless: bool) -> Self {
        let throttle = if is_endless { Throttle::default } else { Throttle::delayed };
        Self { late: throttle(), rejected: throttle() }
    }

    pub(super) fn report(
        &mut self,
        source: &str,
        records: &dyn Records,
        late: &[u32],
        progress: &PartitionWatermark,
    ) {
        if let Some((rows, row)) = self.late.add(late.len()).zip(late.last()) {
            let (row, watermark) = (*row as usize, progress.missed.0);
            let behind =
                format_duration(i128::from(watermark) - i128::from(records.times()[row].0));
            let location = records.describe(records.offset(row));
            warn!(target: PROCESS_LOG, "{source}: {rows} came late. The last, at {location}, is {behind} behind the watermark");
        }
        if let Some((rows, (offset, problem))) =
            self.rejected.add(records.counts().1).zip(records.first_rejected())
        {
            let location = records.describe(offset);
            warn!(target: PROCESS_LOG, "{source}: rejected {rows}, such as that at {location}: {problem}");
        }
    }
}

/// Fails if more than `limit` of the rows were late.
pub(crate) fn check_late(stats: &SourceStats, name: &str, limit: Option<f64>) -> Result<()> {
    match limit.filter(|limit| stats.late as f64 > limit * stats.read as f64) {
        None => Ok(()),
        Some(limit) => Err(Error::failed(format!(
            "{} of the {} rows of {name} were late, more than its 'scan.late.max-fraction' of \
                 {limit}. Lengthen the delay of its WATERMARK, or raise the fraction",
            stats.late, stats.read
        ))),
    }
}
