//! The work for each row behind `--why`: keys that are nearly equal, and the tally of reasons and gaps.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use tidejoin_operators::{EventTime, Keyed, Range, Result};

use crate::keys::keys;

/// Why a row did or did not match. The first that holds is the one that is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the manual explains them under their names")]
pub enum Reason {
    Rejected,
    Late,
    Filtered,
    Matched,
    NullKey,
    Taken,
    MatchWasLate,
    Condition,
    SimilarKey,
    OutsideInterval,
    NoSuchKey,
}

impl Reason {
    /// Each with its name, at the index that is its number.
    pub const ALL: [(Self, &str); 11] = [
        (Self::Rejected, "rejected"),
        (Self::Late, "late"),
        (Self::Filtered, "filtered"),
        (Self::Matched, "matched"),
        (Self::NullKey, "null key"),
        (Self::Taken, "taken"),
        (Self::MatchWasLate, "match was late"),
        (Self::Condition, "condition"),
        (Self::SimilarKey, "similar key"),
        (Self::OutsideInterval, "outside interval"),
        (Self::NoSuchKey, "no such key"),
    ];

    /// Its name for users.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

/// Text in lower case, with no spaces at its ends and no zeros in front. Any other column stays as it is.
pub fn loosened(column: &ArrayRef) -> ArrayRef {
    let Some(texts) = column.as_string_opt::<i32>() else { return Arc::clone(column) };
    let loosen = |text: &str| text.trim().trim_start_matches('0').to_lowercase();
    Arc::new(texts.iter().map(|text| text.map(loosen)).collect::<StringArray>())
}

/// A hash that equal keys share, and similar ones too.
pub fn loose_hashes(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let (columns, count) = (Vec::from_iter(columns.iter().map(loosened)), columns[0].len());
    let keyed =
        Keyed::new(vec![(); count], keys(&columns, count, true)?, vec![EventTime::START; count]);
    Ok(Arc::new(Int64Array::from_iter_values((0..count).map(|row| keyed.key(row).0 as i64))))
}

const SECOND: i64 = 1_000_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// The step between the offsets of time zones.
pub const HALF_HOUR: i64 = 30 * MINUTE;
/// The most such steps between two zones.
pub const MOST_HALF_HOURS: i64 = 28;

/// Where the bars of the histogram meet. Bar `n` is from edge `n - 1` to edge `n`, and has the edge
/// that is further from zero.
pub static EDGES: LazyLock<Vec<i64>> = LazyLock::new(|| {
    let lengths = [
        (SECOND / 1_000, &[1, 10, 100][..]),
        (SECOND, &[1, 5, 15]),
        (MINUTE, &[1, 5, 15, 30]),
        (HOUR, &[1, 2, 6]),
        (DAY, &[1, 2, 7, 30, 365]),
    ];
    let later =
        lengths.into_iter().flat_map(|(unit, counts)| counts.iter().map(move |count| count * unit));
    let later = Vec::from_iter(later);
    later.iter().rev().map(|edge| -edge).chain([0]).chain(later.iter().copied()).collect()
});

/// The rows in a bar of the histogram, by where their nearest row is.
#[derive(Clone, Copy, Default)]
pub struct Bar {
    /// In the interval.
    pub inside: i64,
    /// Before it.
    pub early: i64,
    /// After it.
    pub late: i64,
}

/// What is counted of the rows of one side of a join.
pub struct Tally {
    /// The other side's time less this side's, in a match.
    pub range: Range,
    /// By the number of the reason.
    pub reasons: [i64; Reason::ALL.len()],
    /// One more than there are [`EDGES`].
    pub bars: Vec<Bar>,
    /// The rows outside the interval that would be in or near it, were it moved by each number of half
    /// hours from `-MOST_HALF_HOURS` on.
    pub shifted: Vec<i64>,
    /// The rows whose nearest row has a time that is a power of 1,000 times their own.
    pub scaled: i64,
}

impl Tally {
    /// One with no rows.
    pub fn new(range: Range) -> Self {
        let (bars, shifted) =
            (vec![Bar::default(); EDGES.len() + 1], vec![0; 2 * MOST_HALF_HOURS as usize + 1]);
        Self { range, reasons: [0; _], bars, shifted, scaled: 0 }
    }

    /// Counts rows of a reason, a time, a gap and perhaps a sign.
    pub fn add(&mut self, rows: &RecordBatch) {
        let column =
            |at: usize| rows.columns().get(at).map(|column| column.as_primitive::<Int64Type>());
        let (Some(reasons), Some(times), Some(gaps)) = (column(0), column(1), column(2)) else {
            return;
        };
        let (min, max) = (self.range.min.unwrap_or(i64::MIN), self.range.max.unwrap_or(i64::MAX));
        let (edges, signs) = (&EDGES[..], column(3));
        for (row, (reason, gap)) in reasons.values().iter().zip(gaps).enumerate() {
            let sign = signs.map_or(1, |signs| signs.value(row));
            self.reasons[*reason as usize] += sign;
            let Some(gap) = gap else { continue };
            let bar = &mut self.bars
                [edges.partition_point(|edge| *edge < gap || (*edge == gap && gap <= 0))];
            *(if gap < min {
                &mut bar.early
            } else if gap > max {
                &mut bar.late
            } else {
                &mut bar.inside
            }) += sign;
            if gap < min || gap > max {
                self.look_for_patterns(times.value(row), gap, sign);
            }
        }
    }

    fn look_for_patterns(&mut self, time: i64, gap: i64, sign: i64) {
        let clip = |end: Option<i64>, open| end.unwrap_or(open).clamp(-10 * MINUTE, 15 * MINUTE);
        let (min, max) =
            (clip(self.range.min, i64::MIN) - MINUTE, clip(self.range.max, i64::MAX) + MINUTE);
        let past_start = gap.saturating_sub(min);
        let steps = past_start.div_euclid(HALF_HOUR);
        if steps != 0
            && steps.abs() <= MOST_HALF_HOURS
            && past_start.rem_euclid(HALF_HOUR) <= max - min
        {
            self.shifted[(steps + MOST_HALF_HOURS) as usize] += sign;
        }
        let ratio = 1.0 + gap as f64 / time as f64;
        if !(0.01..100.0).contains(&ratio)
            && (ratio.log10() / 3.0 - (ratio.log10() / 3.0).round()).abs() < 0.01
        {
            self.scaled += sign;
        }
    }
}
