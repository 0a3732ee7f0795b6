//! Puts expressions into the solver's language. Times and intervals count in nanoseconds.
//!
//! Whatever is not listed here is unknown, and bounds nothing. One exception: a time computed in any
//! way from one side's row becomes a column of its own, since the join can compute it too.

use arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion_common::ScalarValue;
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{Between, BinaryExpr, Expr, ExprSchemable, Operator};
use tidejoin_bounds::{Predicate, Term};
use tidejoin_columnar::nanos_per;

use super::Time;
use super::scope::Scope;
use crate::frontend::TIMESTAMP_DIFF;
use crate::plan::place_of;

const SECOND: i64 = 1_000_000_000;
pub(super) const DAY: i64 = 86_400 * SECOND;
/// Epoch seconds are doubles, which are up to 2 µs apart. This covers some arithmetic on them.
const FLOAT_ERROR: i64 = 16_000;

/// The nanoseconds in a unit of the functions that make a time of a number.
pub(super) fn epoch_scale(function: &str) -> Option<i64> {
    match function {
        "to_timestamp" | "to_timestamp_seconds" => Some(SECOND),
        "to_timestamp_millis" => Some(1_000_000),
        "to_timestamp_micros" => Some(1_000),
        "to_timestamp_nanos" => Some(1),
        _ => None,
    }
}

/// The greatest length of a unit of `date_trunc`.
fn longest(unit: &str) -> Option<i64> {
    Some(match unit {
        "microsecond" => 1_000,
        "millisecond" => 1_000_000,
        "second" => SECOND,
        "minute" => 60 * SECOND,
        "hour" => 3_600 * SECOND,
        "day" => DAY,
        "week" => 7 * DAY,
        "month" => 31 * DAY,
        "quarter" => 92 * DAY,
        "year" => 366 * DAY,
        _ => return None,
    })
}

/// The tick of a type of instants whose calendar is that of UTC.
fn utc_tick(data_type: &DataType) -> Option<i64> {
    let is_local = matches!(data_type, DataType::Timestamp(_, Some(zone)) if !matches!(&**zone, "UTC" | "+00:00"));
    Time::of(data_type).filter(|_| !is_local).map(|time| time.scale)
}

fn is_length(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Duration(_) | DataType::Interval(_))
}

/// The months and the nanoseconds of a constant interval.
fn interval(expr: &Expr) -> Option<(i32, i64)> {
    let Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(length)), _) = expr else {
        return None;
    };
    let IntervalMonthDayNano { months, days, nanoseconds } = *length;
    Some((months, i64::from(days).checked_mul(DAY)?.checked_add(nanoseconds)?))
}

fn text(expr: &Expr) -> Option<String> {
    Some(expr.as_literal()?.try_as_str()??.to_lowercase())
}

fn literal(value: &ScalarValue) -> Option<Term> {
    let count = || {
        if let Ok(ScalarValue::Int64(count)) = value.cast_to(&DataType::Int64) {
            count.map(Term::from)
        } else {
            None
        }
    };
    match (value, value.data_type()) {
        (ScalarValue::Decimal128(Some(digits), _, scale), _) => Some(
            Term::from(i64::try_from(*digits).ok()?)
                / 10i64.checked_pow((*scale).try_into().ok()?)?,
        ),
        (ScalarValue::Float64(Some(number)), _) if number.fract() == 0.0 && number.abs() < 1e15 => {
            count()
        }
        (ScalarValue::Float64(Some(number)), _) if number.abs() < 1e6 => {
            Some(Term::from((number * 1e12) as i64).near(-256, 256) / 1_000_000_000_000)
        }
        (_, DataType::Duration(unit)) => Some(count()? * nanos_per(unit)),
        (_, data_type) if data_type.is_integer() => count(),
        (_, data_type) => Some(count()? * Time::of(&data_type)?.scale),
    }
}

fn truncated(term: Term, tick: i64) -> Term {
    (term / tick).truncate() * tick
}

impl Scope {
    pub fn predicate(&mut self, condition: &Expr) -> Predicate {
        match condition {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let is_whole = self.data_type(left).is_some_and(|of| of.is_integer());
                let compare: fn(Term, Term) -> Predicate = match op {
                    Operator::And => {
                        return Predicate::all([self.predicate(left), self.predicate(right)]);
                    }
                    Operator::Or => {
                        return Predicate::any([self.predicate(left), self.predicate(right)]);
                    }
                    Operator::Eq => |a, b| a.equals(b),
                    Operator::NotEq => |a, b| !a.equals(b),
                    Operator::Lt if is_whole => |a, b| a.at_most(b - 1),
                    Operator::Gt if is_whole => |a, b| a.at_least(b + 1),
                    Operator::Lt => |a, b| a.less_than(b),
                    Operator::LtEq => |a, b| a.at_most(b),
                    Operator::Gt => |a, b| a.greater_than(b),
                    Operator::GtEq => |a, b| a.at_least(b),
                    _ => return Predicate::unknown(),
                };
                self.term(left)
                    .zip(self.term(right))
                    .map_or_else(Predicate::unknown, |(a, b)| compare(a, b))
            }
            Expr::Between(Between { expr, negated, low, high }) => {
                let [value, low, high] =
                    [expr, low, high].map(|part| self.term(part).unwrap_or_else(Term::unknown));
                if *negated { !value.between(low, high) } else { value.between(low, high) }
            }
            Expr::Not(inner) => !self.predicate(inner),
            // Where the inner condition is null this is false, so its negation must prove nothing.
            Expr::IsTrue(inner) => Predicate::all([self.predicate(inner), Predicate::unknown()]),
            Expr::Literal(ScalarValue::Boolean(Some(true)), _) => Predicate::all([]),
            Expr::Literal(ScalarValue::Boolean(Some(false)), _) => Predicate::any([]),
            _ => Predicate::unknown(),
        }
    }

    fn data_type(&self, expr: &Expr) -> Option<DataType> {
        expr.get_type(&self.schema).ok()
    }

    fn term(&mut self, expr: &Expr) -> Option<Term> {
        self.understood(expr).or_else(|| {
            let time = Time::of(&self.data_type(expr)?)?;
            self.declare(expr.clone(), &time).map(Term::from)
        })
    }

    /// The term for an expression whose outermost step is known.
    pub fn understood(&mut self, expr: &Expr) -> Option<Term> {
        let result = self.data_type(expr)?;
        match expr {
            Expr::Column(_) => {
                let column = self.column(place_of(expr)?)?;
                Some(if result.is_integer() {
                    Term::from(column) / self.value(column).scale
                } else {
                    column.into()
                })
            }
            Expr::Literal(value, _) => interval(expr).map_or_else(
                || literal(value),
                |(months, nanos)| (months == 0).then(|| nanos.into()),
            ),
            Expr::Negative(inner) => Some(-self.term(inner)?),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                self.arithmetic(left, *op, right, &result)
            }
            Expr::Cast(cast) => self.cast(&cast.expr, &result),
            Expr::ScalarFunction(call) => self.call(call, &result),
            _ => None,
        }
    }

    fn arithmetic(
        &mut self,
        left: &Expr,
        op: Operator,
        right: &Expr,
        result: &DataType,
    ) -> Option<Term> {
        let (left_type, right_type) = (self.data_type(left)?, self.data_type(right)?);
        if let Some(tick) = utc_tick(result) {
            let (time, length) = if op == Operator::Plus && is_length(&left_type) {
                (right, left)
            } else {
                (left, right)
            };
            let (months, nanos) = interval(length)?;
            let (months, nanos) = match op {
                Operator::Plus => (months, nanos),
                Operator::Minus => (months.checked_neg()?, nanos.checked_neg()?),
                _ => return None,
            };
            let time = self.term(time)?;
            let moved = if months == 0 { time + nanos } else { time.plus_months(months) + nanos };
            return Some(if nanos % tick == 0 { moved } else { moved.near(-tick, tick) });
        }
        let is_exact = |of: &DataType| {
            of.is_integer() || matches!(of, DataType::Float64 | DataType::Decimal128(..))
        };
        let are_numbers = is_exact(&left_type) && is_exact(&right_type);
        let (left, right) =
            self.term(left).zip(self.term(right)).filter(|_| are_numbers || is_length(result))?;
        match op {
            Operator::Plus => Some(left + right),
            Operator::Minus => Some(left - right),
            Operator::Multiply if are_numbers => Some(left * right),
            Operator::Divide if result.is_integer() => Some((left / right).truncate()),
            Operator::Divide if result.is_floating() => Some(left / right),
            _ => None,
        }
    }

    fn cast(&mut self, value: &Expr, to: &DataType) -> Option<Term> {
        let (from, term) = (self.data_type(value)?, self.term(value)?);
        let length_tick =
            |of: &DataType| if let DataType::Duration(unit) = of { nanos_per(*unit) } else { 1 };
        match (utc_tick(&from), utc_tick(to)) {
            (Some(coarse), Some(fine)) if fine <= coarse => Some(term),
            (Some(_), Some(DAY)) => Some(term.floor(DAY)),
            (Some(_), Some(tick)) => Some(truncated(term, tick)),
            (Some(tick), None) if to.is_integer() => Some(term / tick),
            (None, Some(tick)) if from.is_integer() => Some(term * tick),
            _ if is_length(&from) && is_length(to) && length_tick(to) <= length_tick(&from) => {
                Some(term)
            }
            _ if from.is_integer()
                && (to.is_integer() || matches!(to, DataType::Decimal128(_, 0..))) =>
            {
                Some(term)
            }
            _ if from == DataType::Float64 && to.is_integer() => Some(term.truncate()),
            _ => None,
        }
    }

    fn call(&mut self, call: &ScalarFunction, result: &DataType) -> Option<Term> {
        let last = call.args.last()?;
        let last_type = self.data_type(last)?;
        let is_instant = utc_tick(&last_type).is_some();
        match (call.name(), &call.args[..]) {
            ("abs", [value]) => Some(self.term(value)?.abs()),
            ("floor", [value]) if last_type.is_numeric() => Some(self.term(value)?.floor(1)),
            ("ceil", [value]) if last_type.is_numeric() => Some(-(-self.term(value)?).floor(1)),
            ("round", [value]) => Some(self.term(value)? + Term::from(0).near(-1, 1) / 2),
            ("date_trunc", [unit, time]) if is_instant => {
                Some(self.term(time)?.floor(longest(&text(unit)?)?))
            }
            ("date_bin", [width, time, ..]) if utc_tick(result).is_some() => match interval(width)?
            {
                (0, width) if width % utc_tick(result)? == 0 && call.args.len() == 2 => {
                    Some(self.term(time)?.floor(width))
                }
                (0, width) => {
                    Some(self.term(time)?.near(width.checked_add(SECOND)?.checked_neg()?, SECOND))
                }
                _ => None,
            },
            ("date_part", [part, time])
                if text(part)? == "epoch" && (is_instant || is_length(&last_type)) =>
            {
                Some(self.term(time)?.near(-FLOAT_ERROR, FLOAT_ERROR) / SECOND)
            }
            ("to_unixtime", [time]) if is_instant => Some((self.term(time)? / SECOND).truncate()),
            (TIMESTAMP_DIFF, [unit, from, to]) => match interval(unit)? {
                (0, unit) => Some(((self.term(to)? - self.term(from)?) / unit).truncate()),
                _ => None,
            },
            (name, [number]) if last_type.is_integer() && utc_tick(result).is_some() => {
                Some(self.term(number)? * epoch_scale(name)?)
            }
            ("to_timestamp", [time])
                if is_instant && matches!(result, DataType::Timestamp(TimeUnit::Nanosecond, _)) =>
            {
                self.term(time)
            }
            _ => None,
        }
    }
}
