//! Narrows a union of zones by a predicate.
//!
//! Whatever pair of rows satisfies the predicate stays inside the union. Anything not understood,
//! and anything past a limit, narrows nothing.

use tracing::debug;

use crate::linear::{End, Linear, days_in_months};
use crate::predicate::{Test, Value};
use crate::zone::Zone;
use crate::{Column, Solver};

const MAX_ALTERNATIVES: usize = 64;
const MAX_CASES: usize = 16;
const MAX_NODES: usize = 4_096;
const MAX_DEPTH: usize = 256;
const DAY: i64 = 86_400_000_000_000;

/// A term's value where each of the guards is at most zero.
#[derive(Clone)]
struct Case {
    guards: Vec<Linear>,
    value: Linear,
}

pub(crate) struct Narrowing<'a> {
    solver: &'a Solver,
    nodes: usize,
    /// The columns of every term read so far.
    pub columns: Vec<Column>,
    /// Whether every part so far was read, so that only a null column can make it null.
    pub complete: bool,
}

impl<'a> Narrowing<'a> {
    pub fn new(solver: &'a Solver) -> Self {
        Self { solver, nodes: 0, columns: Vec::new(), complete: true }
    }

    fn within_limits(&mut self, depth: usize) -> bool {
        self.nodes += 1;
        self.nodes <= MAX_NODES && depth <= MAX_DEPTH
    }

    /// The part of `zones` in which `test` can come out as `outcome`.
    pub fn apply(
        &mut self,
        zones: Vec<Zone>,
        test: &Test,
        outcome: bool,
        depth: usize,
    ) -> Vec<Zone> {
        let test = if self.within_limits(depth) { test } else { &Test::Unknown };
        match (test, outcome) {
            (Test::Not(inner), _) => self.apply(zones, inner, !outcome, depth + 1),
            (Test::All(parts), true) | (Test::Any(parts), false) => {
                parts.iter().fold(zones, |zones, part| self.apply(zones, part, outcome, depth + 1))
            }
            (Test::Any(parts), true) | (Test::All(parts), false) => {
                let mut union = Vec::new();
                for part in parts {
                    let spent = self.nodes > MAX_NODES;
                    unite(&mut union, self.apply(zones.clone(), part, outcome, depth + 1));
                    if spent {
                        break;
                    }
                }
                union
            }
            (Test::AtMost(small, large), true) => self.compare(zones, small, large, false, depth),
            (Test::AtMost(large, small), false) => self.compare(zones, small, large, true, depth),
            (Test::Unknown, _) => {
                self.complete = false;
                zones
            }
        }
    }

    fn compare(
        &mut self,
        zones: Vec<Zone>,
        small: &Value,
        large: &Value,
        strict: bool,
        depth: usize,
    ) -> Vec<Zone> {
        let seen = self.columns.len();
        let Some(excess) = self.combine(small, large, depth, |a, b| a.plus(&b.negated()?)) else {
            debug!("a comparison is not linear in its columns, so it bounds nothing");
            self.complete = false;
            return zones;
        };
        let mut union = Vec::new();
        for case in excess {
            let guards = case.guards.iter().map(|guard| guard.not_above_zero(false));
            let constraints: Vec<_> =
                guards.chain([case.value.not_above_zero(strict)]).flatten().collect();
            for constraint in &constraints {
                let (to, from) =
                    (self.solver.name(constraint.to), self.solver.name(constraint.from));
                debug!("constraint: {to} - {from} <= {} ns", constraint.max);
            }
            let narrow = |zone: &Zone| {
                let mut columns = self.columns[seen..].iter().copied();
                let zone = columns.try_fold(zone.clone(), Zone::with_value)?;
                constraints.iter().copied().try_fold(zone, Zone::with)
            };
            unite(&mut union, zones.iter().filter_map(narrow).collect());
        }
        union
    }

    fn combine(
        &mut self,
        a: &Value,
        b: &Value,
        depth: usize,
        operation: impl Fn(&Linear, &Linear) -> Option<Linear>,
    ) -> Option<Vec<Case>> {
        let (a, b) = (self.cases(a, depth + 1)?, self.cases(b, depth + 1)?);
        let pairs = a.iter().flat_map(|a| b.iter().map(move |b| (a, b)));
        let cases = pairs.map(|(a, b)| {
            let guards = [&a.guards[..], &b.guards[..]].concat();
            Some(Case { guards, value: operation(&a.value, &b.value)? })
        });
        if a.len() * b.len() > MAX_CASES { None } else { cases.collect() }
    }

    /// Splits each case of `value` by its sign, to give what `outcome` makes of either.
    fn by_sign(
        &mut self,
        value: &Value,
        depth: usize,
        outcome: impl Fn(&Linear, bool) -> Option<Linear>,
    ) -> Option<Vec<Case>> {
        let mut split = Vec::new();
        for case in self.cases(value, depth + 1)? {
            for (negative, guard) in [(true, case.value.clone()), (false, case.value.negated()?)] {
                let sure = guard.not_above_zero(false).filter(|_| guard.as_constant().is_some());
                if sure.is_none_or(|constant| constant.max >= 0) {
                    let guards = [&case.guards[..], &[guard]].concat();
                    split.push(Case { guards, value: outcome(&case.value, negative)? });
                }
            }
        }
        (split.len() <= MAX_CASES).then_some(split)
    }

    fn blurred(&mut self, value: &Value, depth: usize, low: End, high: End) -> Option<Vec<Case>> {
        let error = Linear::interval(low, high);
        let cases = self.cases(value, depth + 1)?.into_iter();
        cases.map(|case| Some(Case { value: case.value.plus(&error)?, ..case })).collect()
    }

    fn cases(&mut self, value: &Value, depth: usize) -> Option<Vec<Case>> {
        if !self.within_limits(depth) {
            return None;
        }
        let only = |value| Some(vec![Case { guards: Vec::new(), value }]);
        match value {
            Value::Column(column) => {
                self.columns.push(*column);
                only(Linear::column(*column))
            }
            Value::Constant(constant) => only(Linear::constant(*constant)),
            Value::Sum(parts) => self.combine(&parts[0], &parts[1], depth, Linear::plus),
            Value::Product(parts) => self.combine(&parts[0], &parts[1], depth, |a, b| {
                b.as_constant().map_or_else(|| b.times(a.as_constant()?), |b| a.times(b))
            }),
            Value::Quotient(parts) => self
                .combine(&parts[0], &parts[1], depth, |a, b| a.times(b.as_constant()?.inverse()?)),
            Value::Abs(inner) => self.by_sign(inner, depth, |value, negative| {
                if negative { value.negated() } else { Some(value.clone()) }
            }),
            Value::Truncate(inner) => self.by_sign(inner, depth, |value, negative| {
                let (low, high) = match negative {
                    true => (End::closed(0), End::open(1)),
                    false => (End::open(-1), End::closed(0)),
                };
                value.truncated_constant().or_else(|| value.plus(&Linear::interval(low, high)))
            }),
            Value::Floor(inner, unit) if *unit > 0 => {
                self.blurred(inner, depth, End::open(-unit), End::closed(0))
            }
            Value::Near(inner, min, max) if min <= max => {
                self.blurred(inner, depth, End::closed(*min), End::closed(*max))
            }
            Value::Months(inner, months) => {
                let (fewest, most) = days_in_months(*months);
                let (low, high) = (fewest.checked_mul(DAY)?, most.checked_mul(DAY)?);
                self.blurred(inner, depth, End::closed(low), End::closed(high))
            }
            Value::Floor(..) | Value::Near(..) | Value::Unknown => None,
        }
    }
}

fn unite(union: &mut Vec<Zone>, more: Vec<Zone>) {
    for zone in more {
        if !union.contains(&zone) {
            union.push(zone);
        }
    }
    if union.len() > MAX_ALTERNATIVES {
        debug!("more than {MAX_ALTERNATIVES} alternatives: taking their hull");
        *union = union.drain(..).reduce(Zone::hull).into_iter().collect();
    }
}
