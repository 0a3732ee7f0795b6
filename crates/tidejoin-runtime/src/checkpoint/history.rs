//! Places in a partition from which it can be read again, with each row judged as it was then.

use serde::{Deserialize, Serialize};
use tidejoin_graph::{Connector, Cursor};
use tidejoin_operators::EventTime;

/// A history with more breaks than this forgets its beginning.
const MOST_BREAKS: usize = 128;

/// How a partition stood before one of its batches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// `None` at the beginning of a file that is followed.
    pub cursor: Option<Cursor>,
    /// How many records lie before it, and a time that none of them is after.
    pub read: u64,
    pub latest: EventTime,
    /// How many of those records were bad.
    #[serde(default)]
    pub rejected: u64,
    /// What decides lateness.
    pub watermark: EventTime,
    pub newest: EventTime,
    pub delay: Option<i64>,
    /// Whether that does not follow from the records before it, so that a replay must take it from here.
    pub is_break: bool,
}

/// A partition's marks. They lie further apart the older they are, so there are few.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct History {
    pub marks: Vec<Mark>,
    /// As in a mark, for all that has been read.
    pub read: u64,
    pub latest: EventTime,
    #[serde(default)]
    pub rejected: u64,
    /// Whether the partition has started over, as a file does that is replaced.
    #[serde(default)]
    pub has_started_over: bool,
}

impl History {
    /// One with no marks, after rows up to a time. [`EventTime::START`] stands for no rows at all.
    pub fn after(latest: EventTime) -> Self {
        Self { marks: Vec::new(), read: 0, latest, rejected: 0, has_started_over: false }
    }

    /// Notes that the cursor has moved with no records read. If it went back, those before cannot be read again.
    pub fn note_move(&mut self, connector: &dyn Connector, cursors: [Option<&Cursor>; 2]) {
        if let [Some(from), Some(to)] = cursors.map(|cursor| connector.offset_of(cursor?))
            && to < from
        {
            self.start_over();
        }
    }

    fn start_over(&mut self) {
        (self.marks, self.has_started_over) = (Vec::new(), true);
    }

    /// Whether a rebuild that needs the rows from `cutoff` on can pass over those up to `latest`.
    pub fn is_before(latest: EventTime, cutoff: EventTime) -> bool {
        latest == EventTime::START || latest < cutoff
    }

    /// Adds a batch of good and bad records that began at `mark`, and has no time after `latest`.
    pub fn add(&mut self, mark: Mark, (good, bad): (usize, usize), latest: EventTime) {
        self.marks.push(mark);
        self.read += (good + bad) as u64;
        self.rejected += bad as u64;
        self.latest = self.latest.max(latest).max(EventTime::START.plus(1));
        self.thin();
    }

    /// Puts this history in front of that of the same file, which was opened again when it had grown.
    pub fn then(mut self, later: &Self) -> Self {
        let moved = |mark: &Mark| Mark {
            read: self.read + mark.read,
            latest: self.latest.max(mark.latest),
            rejected: self.rejected + mark.rejected,
            ..mark.clone()
        };
        let moved = Vec::from_iter(later.marks.iter().map(moved));
        if later.has_started_over {
            self.start_over();
        }
        self.marks.extend(moved);
        (self.read, self.latest) = (self.read + later.read, self.latest.max(later.latest));
        self.rejected += later.rejected;
        self.thin();
        self
    }

    /// Drops a mark if going back to the one before it would at most double what is read.
    fn thin(&mut self) {
        let marks = &mut self.marks;
        for at in (1..marks.len().saturating_sub(1)).rev() {
            let (before, after) = (marks[at - 1].read, marks[at + 1].read);
            if !marks[at].is_break && after - before <= self.read - after {
                marks.remove(at);
            }
        }
        let breaks = marks.iter().enumerate().filter(|(_, mark)| mark.is_break);
        if let Some((first, _)) = breaks.rev().nth(MOST_BREAKS - 1) {
            marks.drain(..first);
        }
    }

    /// The marks from the last one that has every row from `cutoff` on after it, if there is one.
    pub fn since(&self, cutoff: EventTime) -> Option<&[Mark]> {
        let first = self.marks.iter().rposition(|mark| Self::is_before(mark.latest, cutoff))?;
        Some(&self.marks[first..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_any_age_few_marks_lead_to_at_most_twice_the_rows_needed() {
        let mut history = History::after(EventTime::START);
        for batch in 0..20_000 {
            let (read, latest, start) = (history.read, history.latest, EventTime::START);
            let mark = Mark {
                cursor: None,
                read,
                latest,
                rejected: 0,
                watermark: start,
                newest: start,
                delay: None,
                is_break: batch == 0,
            };
            history.add(mark, (1, 0), EventTime(batch));
            assert!(history.marks.len() <= 30, "{} marks", history.marks.len());
            for needed in
                [1, 2, 7, 100, 1_500, batch + 1].into_iter().filter(|own| *own <= batch + 1)
            {
                let read =
                    history.read - history.since(EventTime(batch + 1 - needed)).unwrap()[0].read;
                assert!((needed..=2 * needed).contains(&(read as i64)), "{read} for {needed}");
            }
        }
    }
}
