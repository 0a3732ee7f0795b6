//! Which of a key's rows count for one row: a frame, in SQL's word.

use super::Match;
use crate::{EventTime, Range};

/// A place between two rows of a key, as seen from the current row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// Before all of them.
    First,
    /// After all of them.
    Last,
    /// Before those whose time is at least this much later than the current row's.
    BeforeTime(i64),
    /// After those whose time is at most this much later.
    AfterTime(i64),
    /// Before those that the order cannot tell from the current row.
    BeforePeers,
    /// After those.
    AfterPeers,
    /// Before the row that is this many rows later.
    BeforeRow(i64),
}

/// The rows between two edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Where it starts.
    pub start: Edge,
    /// Where it ends. If that is before its start, it is empty.
    pub end: Edge,
}

impl Frame {
    /// Whether it reaches some way along the values of the order.
    pub fn has_offset(&self) -> bool {
        let is_offset = |edge| matches!(edge, Edge::BeforeTime(_) | Edge::AfterTime(_));
        is_offset(self.start) || is_offset(self.end)
    }
}

/// How far some frames reach from the current row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// In time, backward.
    pub time_behind: i64,
    /// In time, forward.
    pub time_ahead: i64,
    /// In rows, backward.
    pub rows_behind: usize,
    /// In rows, forward. It is the greatest number for a frame that goes to the last row.
    pub rows_ahead: usize,
    /// Whether any goes back to the first row.
    pub has_first: bool,
}

impl Extent {
    /// That of all these frames together.
    pub fn of(frames: impl IntoIterator<Item = Frame>) -> Self {
        let mut extent = Self::default();
        let count = |rows: i64| usize::try_from(rows).unwrap_or_default();
        for edge in frames.into_iter().flat_map(|frame| [frame.start, frame.end]) {
            match edge {
                Edge::First => extent.has_first = true,
                Edge::Last => extent.rows_ahead = usize::MAX,
                Edge::BeforeTime(offset) | Edge::AfterTime(offset) => {
                    extent.time_behind = extent.time_behind.max(offset.saturating_neg());
                    extent.time_ahead = extent.time_ahead.max(offset);
                }
                Edge::BeforeRow(offset) => {
                    extent.rows_behind = extent.rows_behind.max(count(offset.saturating_neg()));
                    extent.rows_ahead = extent.rows_ahead.max(count(offset.saturating_sub(1)));
                }
                Edge::BeforePeers | Edge::AfterPeers => {}
            }
        }
        extent
    }

    /// Whether time alone limits the frames.
    pub fn is_timed(&self) -> bool {
        !self.has_first && self.rows_behind == 0 && self.rows_ahead == 0
    }
}

/// A frame's rows, as indices into a key's history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The first.
    pub start: usize,
    /// The one after the last.
    pub end: usize,
    /// How many more rows before these it has, in the key's carry.
    pub folded: u64,
}

impl Span {
    /// How many rows it has.
    #[inline]
    pub fn count(&self) -> u64 {
        self.folded + (self.end - self.start) as u64
    }

    /// The rows of `history` from one time to another. The search starts from `hint`, and leaves
    /// its result there.
    #[inline]
    pub(crate) fn between(
        history: &[Match],
        (first, last): (EventTime, EventTime),
        hint: &mut Hint,
    ) -> Self {
        let end = search_from(history, &mut hint.end, |time| time <= last);
        let start = match first {
            EventTime::START => 0,
            _ => search_from(history, &mut hint.start, |time| time < first).min(end),
        };
        Self { start, end, folded: 0 }
    }
}

/// Where a key's last span was. Rows are answered in time order, so the next is seldom far from it.
/// A wrong hint costs only time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hint {
    pub start: u32,
    pub end: u32,
}

/// A history with no more rows than this is searched with no hint.
pub(super) const SHORT: usize = if cfg!(test) { 2 } else { 8 };

/// How many rows of `history` have a time that `is_before`, found in growing steps from `hint`.
#[inline]
fn search_from(history: &[Match], hint: &mut u32, is_before: impl Fn(EventTime) -> bool) -> usize {
    let (mut low, mut high, mut step) = (0, history.len(), SHORT);
    if high > SHORT {
        let from = (*hint as usize).min(high);
        if from == 0 || is_before(history[from - 1].time) {
            low = from;
            while history.get(low + step - 1).is_some_and(|row| is_before(row.time)) {
                (low, step) = (low + step, 2 * step);
            }
            high = high.min(low + step - 1);
        } else {
            high = from;
        }
    }
    let found = low + history[low..high].partition_point(|row| is_before(row.time));
    *hint = found as u32;
    found
}

/// The least range that holds all of these.
pub fn hull(ranges: &[Range]) -> Range {
    let widen = |a: Range, b: Range| Range {
        min: a.min.min(b.min),
        max: a.max.zip(b.max).map(|(a, b)| a.max(b)),
    };
    ranges.iter().copied().reduce(widen).unwrap_or(Range::ANY)
}
