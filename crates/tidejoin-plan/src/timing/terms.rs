//! Puts expressions into the solver's language. Times and intervals count in nanoseconds.
//!
//! Whatever is not listed here is unknown, and bounds nothing. One exception: a time computed in any
//! way from one side's row becomes a column of its own, since the join can compute it too.

use arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion_common::ScalarValue;
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{Between, BinaryExpr, Expr, ExprSchemable, Operator};
use tidejoin_bounds::{Predicate, Term};
use tidejoin_columnar::{Step, Zone, nanos_per, tick_of};

use super::projection::{base_of, mark_of};
use super::scope::Scope;
use crate::functions::{
    DATE_CEIL, DATE_FLOOR, DAY, LOCAL_MINUS, LOCAL_PLUS, TIMESTAMP_DIFF, as_cast, epoch_scale,
    step_in, step_of, zone_for,
};
use crate::times::{Mark, Time};
use crate::{column_index, literal_text};

const SECOND: i64 = 1_000_000_000;
/// Epoch seconds are doubles, which are up to 2 µs apart. This covers some arithmetic on them.
const FLOAT_ERROR: i64 = 16_000;

/// The greatest length of a step on the clocks of a zone.
fn longest(step: Step, zone: &Zone) -> Option<i64> {
    let length = match step {
        Step::Fixed(length) => length,
        Step::Months(12) => 366 * DAY,
        Step::Months(3) => 92 * DAY,
        Step::Months(months) => i64::from(months).checked_mul(31 * DAY)?,
    };
    length.checked_add(zone.for_steps(step).slack(length))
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
    literal_text(expr).map(str::to_lowercase)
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

    /// The tick of a type of timestamps or dates.
    fn tick(&self, data_type: &DataType) -> Option<i64> {
        match data_type {
            DataType::Timestamp(_, Some(zone))
                if self.is_as_first_released && !matches!(&**zone, "UTC" | "+00:00") =>
            {
                None
            }
            DataType::Timestamp(..) | DataType::Date32 => Some(tick_of(data_type)),
            _ => None,
        }
    }

    fn term(&mut self, expr: &Expr) -> Option<Term> {
        self.shifted(expr).or_else(|| self.understood(expr)).or_else(|| {
            let time = Time::of(&self.data_type(expr)?).or_else(|| self.chosen_number(expr))?;
            self.declare(expr.clone(), &time).map(Term::from)
        })
    }

    /// A choice among whole numbers that stand for times is one too.
    fn chosen_number(&self, expr: &Expr) -> Option<Time> {
        let number = |choice: &Expr| {
            self.given[column_index(choice)?]
                .clone()
                .filter(|time| matches!(time.mark, Mark::Never))
        };
        let mut numbers = super::projection::choices(expr)?
            .into_iter()
            .map(number)
            .collect::<Option<Vec<_>>>()?;
        numbers.pop().filter(|_| self.data_type(expr).is_some_and(|own| own.is_integer()))
    }

    /// A time that has gone between wall times and instants, as a column of its own with a watermark.
    /// As a term it would be uncertain by all the offsets that its zone has had.
    fn shifted(&mut self, expr: &Expr) -> Option<Term> {
        let (least, most) = as_cast(expr)?.1?.offsets();
        let (base, range) = (least < most).then(|| base_of(self, expr))??;
        let never_null = self.given[base].as_ref()?.never_null;
        let time = Time::new(self.tick(&self.data_type(expr)?)?, mark_of(self, expr), never_null);
        let (base, column) = (self.column(base)?, self.declare(expr.clone(), &time)?);
        if self.links_zones {
            self.solver.assume(base, column, range);
        }
        Some(column.into())
    }

    /// The term for an expression whose outermost step is known.
    pub fn understood(&mut self, expr: &Expr) -> Option<Term> {
        let result = self.data_type(expr)?;
        match expr {
            Expr::Column(_) => {
                let column = self.column(column_index(expr)?)?;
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
            _ if let Some((value, zone)) = as_cast(expr) => self.cast(value, zone, &result),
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
        if let Some(tick) = self.tick(result) {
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
        if let (DataType::Time64(TimeUnit::Nanosecond), Some((0, nanos))) =
            (result, interval(right))
        {
            // A time of day goes round at midnight.
            let nanos = if op == Operator::Plus { nanos } else { nanos.checked_neg()? } % DAY;
            let moved = self.term(left)? + nanos;
            return Some(if nanos < 0 { moved.near(0, DAY) } else { moved.near(-DAY, 0) });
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

    fn cast(&mut self, value: &Expr, zone: Option<&Zone>, to: &DataType) -> Option<Term> {
        let (from, mut term) = (self.data_type(value)?, self.term(value)?);
        if let Some((least, most)) = zone.map(Zone::offsets) {
            let is_instant = matches!(from, DataType::Timestamp(_, Some(_)));
            let (least, most) = if is_instant { (least, most) } else { (-most, -least) };
            term = (term + least * SECOND).near(0, (most - least) * SECOND);
        }
        let length_tick =
            |of: &DataType| if let DataType::Duration(unit) = of { nanos_per(*unit) } else { 1 };
        match (self.tick(&from), self.tick(to)) {
            (Some(coarse), Some(fine)) if fine <= coarse => Some(term),
            // Our own casts round down, and Arrow's towards zero.
            (Some(_), Some(tick)) if zone.is_some() => Some(term.floor(tick)),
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
        let is_instant = self.tick(&last_type).is_some();
        match (call.name(), &call.args[..]) {
            ("abs", [value]) => Some(self.term(value)?.abs()),
            ("floor", [value]) if last_type.is_numeric() => Some(self.term(value)?.floor(1)),
            ("ceil", [value]) if last_type.is_numeric() => Some(-(-self.term(value)?).floor(1)),
            ("round", [value]) => Some(self.term(value)? + Term::from(0).near(-1, 1) / 2),
            ("date_trunc" | DATE_FLOOR | DATE_CEIL, [unit, time]) if is_instant => {
                let step = step_of(&text(unit)?)?;
                let (term, length) = (self.term(time)?, longest(step, &zone_for(step, result))?);
                Some(if call.name() == DATE_CEIL {
                    -(-term).floor(length)
                } else {
                    term.floor(length)
                })
            }
            ("date_bin", [width, time, ..]) if let Some(tick) = self.tick(result) => {
                let step = step_in(width.as_literal()?)
                    .filter(|step| matches!(step, Step::Fixed(_)) || !self.is_as_first_released)?;
                let length = longest(step, &Zone::of(result))?;
                Some(match length % tick == 0 && call.args.len() == 2 {
                    true => self.term(time)?.floor(length),
                    false => {
                        self.term(time)?.near(length.checked_add(SECOND)?.checked_neg()?, SECOND)
                    }
                })
            }
            (name @ (LOCAL_PLUS | LOCAL_MINUS), [time, length]) => {
                let ((months, nanos), (least, most)) =
                    (interval(length)?, Zone::of(result).offsets());
                let (sign, slack) =
                    (if name == LOCAL_PLUS { 1 } else { -1 }, (most - least + 1) * SECOND);
                let moved = self.term(time)?.plus_months(months.checked_mul(sign)?)
                    + nanos.checked_mul(sign.into())?;
                Some(moved.near(-slack, slack))
            }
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
            (_, [number, ..])
                if self.data_type(number)?.is_integer() && self.tick(result).is_some() =>
            {
                Some(self.term(number)? * epoch_scale(call)?)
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
