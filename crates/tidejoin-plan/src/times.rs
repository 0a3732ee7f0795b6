//! What is known of the times in a node's output, and how a join runs. `timing` works these out.

use arrow::datatypes::DataType;
use datafusion_expr::Expr;
use tidejoin_columnar::tick_of;
use tidejoin_operators::sequence::{Frame, Lookback};
use tidejoin_operators::{Range, Side};

use crate::Column;
use crate::expr::Key;

/// `to - from` is in `range` wherever neither is null. As a demand: and neither is null.
#[derive(Clone, Copy, Debug)]
pub struct Fact {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) range: Range,
}

impl Fact {
    /// The same fact on other indices, if both of its own have one.
    pub(crate) fn moved(self, index: impl Fn(usize) -> Option<usize>) -> Option<Self> {
        Some(Self { from: index(self.from)?, to: index(self.to)?, ..self })
    }
}

/// A column's watermark.
#[derive(Clone, Debug)]
pub(crate) enum Mark {
    /// It trails the frontier of the node's output by this much.
    Lag(i64),
    /// It never had one.
    Never,
    /// It had one, until the place that this names.
    Lost(String),
}

impl Mark {
    pub(crate) fn lag(&self) -> Option<i64> {
        if let Self::Lag(lag) = self { Some(*lag) } else { None }
    }

    /// That of a column whose values come from either of two.
    pub(crate) fn either(self, other: Self) -> Self {
        match (self, other) {
            (Self::Lag(a), Self::Lag(b)) => Self::Lag(a.max(b)),
            (Self::Lost(step), _) | (_, Self::Lost(step)) => Self::Lost(step),
            _ => Self::Never,
        }
    }
}

/// A column that holds times.
#[derive(Clone, Debug)]
pub(crate) struct Time {
    /// The nanoseconds in one of its units.
    pub(crate) scale: i64,
    pub(crate) mark: Mark,
    pub(crate) never_null: bool,
    /// Whether it is an edge of a window, or an event time that has been rounded.
    pub(crate) is_window: bool,
    /// The full join, and the side of it, that alone makes it null. The other side is then there.
    pub(crate) null_without: Option<(String, Side)>,
}

impl Time {
    pub(crate) fn of(data_type: &DataType) -> Option<Self> {
        let is_time =
            matches!(data_type, DataType::Timestamp(..) | DataType::Date32 | DataType::Time64(_));
        is_time.then(|| Self::new(tick_of(data_type), Mark::Never, false))
    }

    pub(crate) fn new(scale: i64, mark: Mark, never_null: bool) -> Self {
        Self { scale, mark, never_null, is_window: false, null_without: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Timing {
    pub(crate) times: Vec<Option<Time>>,
    pub(crate) facts: Vec<Fact>,
    /// Whether all its rows are out before its frontier first moves.
    pub is_static: bool,
    /// Whether it would be static, but that some of its tables are pipes. A window waits for their end.
    pub(crate) is_piped: bool,
    /// A table that it reads and that may never end.
    pub endless: Option<String>,
    /// Whether its rows can be taken back.
    pub changes: bool,
    /// Whether it is a scan that keeps the latest row of each key.
    pub is_upserted: bool,
    /// Whether it has only a few rows for each of some keys at any time, so that a join can keep them all.
    pub(crate) is_table: bool,
    /// Whether it reads a changelog or a paced table, so that the steps to a result are of interest.
    pub(crate) is_replayed: bool,
    /// Whether this node keeps its frontier at the start until its input ends. Its rows come too late
    /// for any watermark, and in this way the steps after it can still use their times.
    pub holds_frontier: bool,
    /// As in the job's settings. Times in other zones than UTC then bound nothing.
    pub is_as_first_released: bool,
}

impl Timing {
    /// Whether it has no watermark, and a window can only wait for its end.
    pub(crate) fn is_awaited_whole(&self) -> bool {
        self.is_static || self.is_piped
    }

    /// Whether any column has a watermark.
    pub fn has_watermark(&self) -> bool {
        self.times.iter().flatten().any(|time| time.mark.lag().is_some())
    }

    /// The lag of the column that trails furthest, which makes a watermark that holds for all.
    pub fn widest_lag(&self) -> i64 {
        self.times.iter().flatten().filter_map(|time| time.mark.lag()).max().unwrap_or_default()
    }

    /// The index and the lag of the first timestamp that has a watermark and is never null.
    pub fn event_time(&self, columns: &[Column]) -> Option<(usize, i64)> {
        self.times.iter().zip(columns).enumerate().find_map(|(index, (time, column))| {
            let time = time.as_ref().filter(|time| {
                time.never_null && matches!(column.data_type, DataType::Timestamp(..))
            })?;
            Some((index, time.mark.lag()?))
        })
    }

    /// What is known of the column at `to` less the one at `from`.
    pub(crate) fn between(&self, from: usize, to: usize) -> Option<Range> {
        let find = |from, to| {
            self.facts.iter().find(|fact| (fact.from, fact.to) == (from, to)).map(|fact| fact.range)
        };
        if from == to {
            Some(Range::new(0, 0))
        } else {
            find(from, to).or_else(|| find(to, from).map(Range::reversed))
        }
    }
}

/// A time that can be computed from one input's row.
#[derive(Clone, Debug)]
pub struct TimeValue {
    pub value: Expr,
    /// The nanoseconds in one of its units.
    pub scale: i64,
}

/// How long the rows of one side are kept.
#[derive(Clone, Debug, Default)]
pub enum Keep {
    /// No pair can match.
    #[default]
    Nothing,
    /// The side is static.
    Whole,
    /// The side is a table that changes, so a row is kept until it is taken back.
    Current,
    /// Only this many of the first rows of each key are kept, or their ties.
    First(usize),
    /// The other side is static.
    UntilLoaded,
    /// While the watermark of `against` is at most `own + keep`.
    Until { own: String, keep: i64, against: String, by_row: bool, because: Vec<String> },
    /// Until the watermark of `against` passes a newer row of the same key.
    Newest { against: String },
    /// Until the watermark of `against` passes this many newer rows of the same key. If it
    /// `is_folded`, the row then lives on in its key's running totals.
    PerKey { against: String, rows: usize, is_folded: bool },
    /// To the end.
    Unbounded { why: String, mend: String, has_lost_watermark: bool },
}

/// What one side must compute of each row, and what becomes of the row.
#[derive(Clone, Default)]
pub struct SideStrategy {
    /// A row that fails one of these matches nothing.
    pub filters: Vec<Expr>,
    /// With none, all rows count as simultaneous.
    pub time: Option<TimeValue>,
    /// The same time as the conditions name it, for messages, if that is known.
    pub named_time: Option<TimeValue>,
    /// How far the watermark of `time` trails the side's frontier.
    pub lag: Option<i64>,
    /// Other values of the row that the other side's time must be within a range of.
    pub limits: Vec<(TimeValue, Range)>,
    pub keep: Keep,
}

#[derive(Clone)]
pub struct Strategy {
    pub keys: Vec<Key>,
    /// The right time less the left time, in a match.
    pub range: Range,
    /// What is left to test on each candidate.
    pub residual: Vec<Expr>,
    pub sides: [SideStrategy; 2],
    /// Whether unmatched rows come out at once, and are taken back if they get a match.
    pub is_eager: bool,
    /// For an ASOF join: whether it takes the next right row, not the last.
    pub looks_forward: bool,
    /// For an ASOF join: whether it goes on to farther rows if the nearest fails the residual.
    pub searches: bool,
    /// For an ASOF join or a subquery: which rows of an interval can decide the result.
    pub lookback: Lookback,
    /// For a diagnosis: whether another one finds the matches, so that the nearest row alone is of interest.
    pub has_no_matches: bool,
    /// Whether its times and ranges count something longer than nanoseconds.
    pub is_rescaled: bool,
}

impl Strategy {
    /// Lets a row match only if its side's value is not null.
    pub(crate) fn require(&mut self, values: [&Expr; 2]) {
        for (own, value) in self.sides.iter_mut().zip(values) {
            own.filters.push(value.clone().is_not_null());
        }
    }

    /// Counts times in the finest unit that any of them has, if none has a watermark. They then need not be
    /// nanoseconds, which would not hold every date.
    pub fn use_own_units(&mut self) {
        if self.sides.iter().any(|own| own.lag.is_some()) {
            return;
        }
        let (mut times, mut ranges) = (Vec::<&mut TimeValue>::new(), vec![&mut self.range]);
        for own in &mut self.sides {
            times.extend(&mut own.time);
            for (limit, range) in &mut own.limits {
                times.push(limit);
                ranges.push(range);
            }
        }
        let unit = times.iter().map(|time| time.scale).min().unwrap_or(1);
        times.into_iter().for_each(|time| time.scale /= unit);
        for Range { min, max } in ranges {
            *min = min.map(|min| min.div_euclid(unit) + i64::from(min % unit != 0));
            *max = max.map(|max| max.div_euclid(unit));
        }
        self.is_rescaled |= unit > 1;
    }
}

impl Default for Strategy {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            range: Range::new(0, 0),
            is_rescaled: false,
            residual: Vec::new(),
            sides: Default::default(),
            is_eager: false,
            looks_forward: false,
            searches: false,
            has_no_matches: false,
            lookback: Lookback::All,
        }
    }
}

/// How an `OVER` or an `ORDER BY` gets its rows in order, and how long it keeps them.
#[derive(Clone, Default)]
pub struct Sequencing {
    /// The column whose watermark releases the rows. With none, they wait for the end of the input.
    pub time: Option<TimeValue>,
    pub lag: Option<i64>,
    /// Whether `time` is the first column of the order, and not one of the `PARTITION BY`.
    pub is_by_time: bool,
    /// How far apart the times of one partition can be.
    pub span: Option<i64>,
    /// The frame of each call, in the terms of the operator.
    pub frames: Vec<Frame>,
    /// Whether old rows are folded into running totals.
    pub is_folded: bool,
    pub keep: Keep,
}
