//! Which windows a time falls in.

use serde::{Deserialize, Serialize};

use crate::{Error, EventTime, Result};

/// The most windows that one row may fall in.
const MAX_OVERLAP: i64 = 100_000;

/// A stretch of event time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    /// Its first instant.
    pub start: EventTime,
    /// The first instant after it.
    pub end: EventTime,
}

impl Window {
    /// Its last instant.
    pub fn last(self) -> EventTime {
        self.end.minus(1)
    }
}

/// A way to divide time. Lengths are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windowing {
    /// Windows of one size at regular steps. They are fixed if the period is the size.
    Regular {
        /// The length of each.
        size: i64,
        /// The step from one start to the next.
        period: i64,
        /// The time at which one of them starts.
        offset: i64,
    },
    /// Runs of a key's rows that are less than `gap` apart, each ending `gap` after its last row.
    Sessions {
        /// The silence that ends a session.
        gap: i64,
    },
    /// One window for all time.
    Global,
}

impl Windowing {
    /// Refuses lengths that make no sense.
    pub fn check(self) -> Result<()> {
        match self {
            Self::Regular { size, period, .. } if period <= 0 || period > size => {
                Err(Error::invalid(
                    "a window needs a size above zero, and a period no longer than its size",
                ))
            }
            Self::Regular { size, period, .. } if size / period > MAX_OVERLAP => {
                Err(Error::invalid(format!(
                    "a row would fall in more than {MAX_OVERLAP} windows. Lengthen the period"
                )))
            }
            Self::Sessions { gap } if gap <= 0 => {
                Err(Error::invalid("a session needs a gap above zero"))
            }
            _ => Ok(()),
        }
    }

    /// The windows that hold `time`, the earliest first. For sessions, that of a lone row.
    pub fn containing(self, time: EventTime) -> impl Iterator<Item = Window> {
        let time = i128::from(time.0);
        let (first, size, period) = match self {
            Self::Regular { size, period, offset } => {
                let (size, period) = (i128::from(size), i128::from(period.max(1)));
                (
                    time - size + period - (time - size - i128::from(offset)).rem_euclid(period),
                    size,
                    period,
                )
            }
            Self::Sessions { gap } => (time, gap.into(), 1),
            Self::Global => (i64::MIN.into(), 1 << 65, 1 << 65),
        };
        let clamped = |time: i128| EventTime(time.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
        let starts = std::iter::successors(Some(first), move |start| Some(start + period));
        starts
            .take_while(move |start| *start <= time)
            .map(move |start| Window { start: clamped(start), end: clamped(start + size) })
    }
}

impl std::fmt::Display for Windowing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Regular { size, period, offset } => {
                write!(f, "{size} ns long, every {period} ns from {offset}")
            }
            Self::Sessions { gap } => write!(f, "sessions with a gap of {gap} ns"),
            Self::Global => f.write_str("global"),
        }
    }
}
