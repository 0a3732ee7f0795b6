//! What each Python function gives: the intervals that it looks in, and the columns of its result.
//!
//! The plan of a call and the text of its job are both made from these, so that they agree.

use tidejoin_formats::{find_name, suggestion};
use tidejoin_operators::join::Kind;
use tidejoin_operators::{Error, Result};

use super::free_name;
use super::inputs::Input;
use super::matching::{Bound, Interval};

/// Where `asof` looks for a match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// At or before the left time. Of several rows at one time, it takes the last.
    Backward,
    /// At or after it. Of several rows at one time, it takes the first.
    Forward,
    /// Both ways. If the two are as near, it takes the earlier.
    Nearest,
}

/// Whether an interval or a span has its start, and whether it has its end.
#[derive(Clone, Copy, Debug)]
pub struct Closed(pub bool, pub bool);

/// What to give for each left row. Lengths are in nanoseconds, and where there is none there is no limit.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the fields are the functions' arguments of the same names")]
pub enum Shape {
    /// The nearest right row to the left time plus each offset. Its label goes on its columns' names.
    Asof {
        direction: Direction,
        tolerance: Option<i64>,
        allow_exact_matches: bool,
        offsets: Vec<(String, i64)>,
        columns: Option<Vec<String>>,
    },
    /// Aggregates, each with a name, for each interval. Its label goes on those names.
    Window {
        befores: Vec<(String, Option<i64>)>,
        after: Option<i64>,
        closed: Closed,
        aggregates: Vec<(String, String)>,
    },
    /// The pairs of an SQL join.
    Pairs {
        before: Option<i64>,
        after: Option<i64>,
        closed: Closed,
        kind: Kind,
        is_one_to_one: bool,
    },
}

/// One reading of the right input.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// The last row of one interval, or the first of another, or whichever is nearer to the offset.
    Choice {
        backward: Option<Interval>,
        forward: Option<Interval>,
        offset: i64,
    },
    Aggregates(Interval),
    Pairs(Interval, Kind),
}

/// Where a column of the result comes from.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Left(usize),
    Right {
        step: usize,
        column: usize,
    },
    /// A key, from whichever side has the row.
    Key {
        left: usize,
        right: usize,
    },
    Aggregate {
        step: usize,
        index: usize,
    },
}

fn around(before: Option<i64>, after: Option<i64>, closed: Closed, inputs: &[Input]) -> Interval {
    // A time is before a span's end when that end is after the time, so the two ends change places.
    let Closed(has_lower, has_upper) = match (&inputs[0].end, &inputs[1].end) {
        (_, None) => closed,
        (None, Some(_)) => Closed(closed.1, closed.0),
        (Some(_), Some(_)) => Closed(closed.0 && closed.1, closed.0 && closed.1),
    };
    Interval {
        lower: before
            .map(|length| Bound { offset: length.saturating_neg(), is_strict: !has_lower }),
        upper: after.map(|offset| Bound { offset, is_strict: !has_upper }),
    }
}

impl Shape {
    /// Whether the result has each left row once.
    pub(super) fn keeps_left_rows(&self) -> bool {
        !matches!(self, Self::Pairs { .. })
    }

    pub(super) fn steps(&self, inputs: &[Input]) -> Vec<Step> {
        match *self {
            Self::Asof { direction, tolerance, allow_exact_matches, ref offsets, .. } => {
                let choice = |&(_, offset): &(_, i64)| {
                    let near = Some(Bound { offset, is_strict: !allow_exact_matches });
                    let far = |sign: i64| {
                        tolerance.map(|length| Bound {
                            offset: offset.saturating_add(sign * length),
                            is_strict: false,
                        })
                    };
                    Step::Choice {
                        backward: (direction != Direction::Forward)
                            .then(|| Interval { lower: far(-1), upper: near }),
                        forward: (direction != Direction::Backward)
                            .then(|| Interval { lower: near, upper: far(1) }),
                        offset,
                    }
                };
                offsets.iter().map(choice).collect()
            }
            Self::Window { ref befores, after, closed, .. } => befores
                .iter()
                .map(|(_, before)| Step::Aggregates(around(*before, after, closed, inputs)))
                .collect(),
            Self::Pairs { before, after, closed, kind, .. } => {
                vec![Step::Pairs(around(before, after, closed, inputs), kind)]
            }
        }
    }

    /// The columns of the result, each with its name.
    pub(super) fn columns(&self, inputs: &[Input], suffix: &str) -> Result<Vec<(String, Origin)>> {
        let (left, right) = (&inputs[0], &inputs[1]);
        let names = Vec::from_iter(right.shown().map(|(_, field)| field.name()));
        let keys = || left.keys.iter().zip(&right.keys).filter(|(own, _)| own.shown < left.width);
        let others = (0..right.width).filter(|at| keys().all(|(_, key)| key.shown != *at));
        let mut columns = Vec::from_iter(
            left.shown().map(|(at, field)| (field.name().clone(), Origin::Left(at))),
        );
        let mut added = Vec::new();
        match self {
            Self::Asof { offsets, columns: given, .. } => {
                let find = |name: &String| {
                    let problem = || {
                        format!(
                            "columns: the right input has no column '{name}'. {}",
                            suggestion(name, &names)
                        )
                    };
                    find_name(&names, name).ok_or_else(|| Error::invalid(problem()))
                };
                let wanted: Vec<_> = match given {
                    Some(given) => given.iter().map(find).collect::<Result<_>>()?,
                    None => others.filter(|at| *at != right.shown_time).collect(),
                };
                for (step, (label, _)) in offsets.iter().enumerate() {
                    added.extend(wanted.iter().map(|&column| {
                        (format!("{}{label}", names[column]), Origin::Right { step, column })
                    }));
                }
            }
            Self::Window { befores, aggregates, .. } => {
                for (step, (label, _)) in befores.iter().enumerate() {
                    let own = aggregates.iter().enumerate();
                    added.extend(own.map(|(index, (name, _))| {
                        (format!("{name}{label}"), Origin::Aggregate { step, index })
                    }));
                }
            }
            Self::Pairs { kind, .. } if kind.gives_pairs() => {
                added.extend(
                    others.map(|column| (names[column].clone(), Origin::Right { step: 0, column })),
                );
                for (own, other) in keys().filter(|_| matches!(kind, Kind::Right | Kind::Full)) {
                    columns[own.shown].1 = Origin::Key { left: own.shown, right: other.shown };
                }
            }
            Self::Pairs { .. } => {}
        }
        for (name, origin) in added {
            let name = free_name(&name, suffix, |name| columns.iter().any(|(own, _)| own == name));
            columns.push((name, origin));
        }
        Ok(columns)
    }
}
