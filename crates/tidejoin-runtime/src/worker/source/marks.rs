//! Notes how a partition stood before each batch, and makes it stand so again in a replay.

use tidejoin_graph::{Cursor, Offset, Records};
use tidejoin_operators::EventTime;

use super::lateness::PartitionWatermark;
use crate::checkpoint::{History, Mark};

impl PartitionWatermark {
    /// The mark before these records, which have not been judged yet.
    pub fn mark(&self, history: &History, cursor: Option<Cursor>, records: &dyn Records) -> Mark {
        let (watermark, newest, delay) = (self.watermark, self.newest.0, self.delay);
        let is_break = history.marks.iter().rfind(|mark| mark.is_break).is_none_or(|last| {
            // It was raised from outside, as after an idle time. That matters once a row is behind it.
            let is_raised =
                watermark > last.watermark.max(newest.trailing(delay.unwrap_or_default()));
            delay != last.delay
                || (is_raised && records.times().iter().any(|time| *time < watermark))
        });
        Mark {
            cursor,
            read: history.read,
            latest: history.latest,
            rejected: history.rejected,
            watermark,
            newest,
            delay,
            is_break,
        }
    }

    /// A time that none of these records is after, once they have been judged.
    pub fn latest_of(&self, records: &dyn Records) -> EventTime {
        // The rows of a snapshot move no watermark, and other rows may have been postponed to it.
        let timed = records.times().iter().copied().filter(|time| *time < EventTime::END);
        match (self.delay, records.spread()) {
            (None, _) => EventTime::END,
            (_, Some(spread)) => spread.latest.max(self.watermark),
            _ => timed.fold(EventTime::START, Ord::max),
        }
    }

    pub fn go_back_to(&mut self, mark: &Mark) {
        (self.delay, self.watermark, self.newest) =
            (mark.delay, mark.watermark, (mark.newest, Offset::default()));
    }
}
