//! The times of computed columns. One keeps a watermark if it stays near a column that has one.

use datafusion_expr::Expr;
use tidejoin_bounds::{Predicate, Range, Side, Term};
use tidejoin_formats::Changelog;

use super::scope::Scope;
use crate::functions::{as_cast, epoch_scale, is_rounding};
use crate::table::{Fate, Table};
use crate::times::{Fact, Mark, Time, Timing};
use crate::{Column, column_index, columns_in};

pub(super) fn scan(table: &Table, fate: Fate, timing: &mut Timing) {
    let is_untimed = table.watermark.is_none() && !table.upstream.has_stream;
    timing.is_static = is_untimed && (!table.pace.is_endless || table.is_as_first_released);
    timing.is_piped = is_untimed && table.pace.is_piped;
    timing.changes = table.sign(fate).is_some() && table.changelog != Some(Changelog::Versions);
    timing.is_upserted = fate == Fate::Accepted && table.changelog == Some(Changelog::Upserts);
    timing.is_table = timing.is_upserted && is_untimed;
    timing.endless =
        table.pace.is_endless.then(|| table.name.clone()).or(table.upstream.endless.clone());
    timing.is_replayed = timing.changes || table.pace.is_throttled || table.upstream.is_replayed;
    timing.is_as_first_released = table.is_as_first_released;
    let Some((event_time, delay)) = table.watermark.filter(|_| fate != Fate::Rejected) else {
        return;
    };
    // A source's frontier is its watermark already. An operator's is that of its inputs.
    let lag = table.producer.map_or(0, |_| table.upstream.lag.saturating_add(delay));
    let mark = if fate == Fate::Late {
        Mark::Lost(format!("late({})", table.name))
    } else {
        Mark::Lag(lag)
    };
    let marked = |scale| Some(Time::new(scale, mark.clone(), !table.takes_null_times));
    let columns: Vec<_> = table.stored.iter().map(|stored| Column::from(&stored.field)).collect();
    let mut stored = Timing {
        times: columns.iter().map(|column| Time::of(&column.data_type)).collect(),
        is_as_first_released: table.is_as_first_released,
        ..Timing::default()
    };
    // The stored column that the event time is, or is the epoch count of, shares its watermark.
    let value = &table.columns[event_time].value;
    if let Some(index) = column_index(value) {
        stored.times[index] = stored.times[index].as_ref().and_then(|time| marked(time.scale));
    } else if let Some((index, scale)) =
        epoch_count(value).filter(|(index, _)| columns[*index].data_type.is_integer())
    {
        stored.times[index] = marked(scale);
    }
    let values: Vec<_> = table.columns.iter().map(|column| column.value.clone()).collect();
    project(&columns, &stored, &values, timing);
    timing.times[event_time] =
        timing.times[event_time].as_ref().and_then(|time| marked(time.scale));
}

/// The index and the scale of the column, if the expression just makes a time of it.
fn epoch_count(value: &Expr) -> Option<(usize, i64)> {
    let scale_of = |cast: &datafusion_expr::Cast| Some(Time::of(cast.field.data_type())?.scale);
    match value {
        Expr::Cast(cast) if cast.field.data_type().is_integer() => None,
        Expr::Cast(cast) => epoch_count(&cast.expr)
            .filter(|(_, scale)| scale_of(cast).is_some_and(|own| own <= *scale)),
        Expr::ScalarFunction(call) => Some((column_index(call.args.first()?)?, epoch_scale(call)?)),
        _ => None,
    }
}

/// Fills in `timing` for the first columns, which have these values.
pub(super) fn project(columns: &[Column], input: &Timing, values: &[Expr], timing: &mut Timing) {
    let mut scope = Scope::over([(columns, input)]);
    let mut bases = Vec::new();
    for (at, value) in values.iter().enumerate() {
        if let Some(base) = column_index(value) {
            timing.times[at].clone_from(&input.times[base]);
        }
        let Some(time) = &mut timing.times[at] else { continue };
        if let Some((base, offsets)) = base_of(&mut scope, value) {
            let base_time = input.times[base].as_ref();
            time.never_null = base_time.is_some_and(|time| time.never_null);
            bases.push((at, base, offsets));
        }
        time.mark = mark_of(&mut scope, value);
        time.never_null |= has_a_value(value, input);
        time.is_window = is_window(value, input);
    }
    for (index, (from, from_base, from_offsets)) in bases.iter().enumerate() {
        for (to, to_base, to_offsets) in &bases[index + 1..] {
            let range = input
                .between(*from_base, *to_base)
                .map(|range| sum(sum(range, *to_offsets), from_offsets.reversed()));
            timing.facts.extend(range.map(|range| Fact { from: *from, to: *to, range }));
        }
    }
}

/// Whether the value is a window's edge, or a rounded event time, perhaps moved by a constant.
fn is_window(value: &Expr, input: &Timing) -> bool {
    let times = || columns_in([value]).into_iter().filter_map(|index| input.times[index].as_ref());
    match value {
        Expr::ScalarFunction(call) if is_rounding(call.name()) => {
            times().any(|time| !matches!(time.mark, Mark::Never))
        }
        _ if let Some((inner, _)) = as_cast(value) => is_window(inner, input),
        Expr::BinaryExpr(moved) if moved.right.as_literal().is_some() => {
            is_window(&moved.left, input)
        }
        _ => column_index(value).is_some() && times().any(|time| time.is_window),
    }
}

/// Whether the value is a `coalesce` of times that cannot all be null.
fn has_a_value(value: &Expr, input: &Timing) -> bool {
    fn choices(value: &Expr) -> Vec<&Expr> {
        match value {
            _ if let Some((inner, _)) = as_cast(value) => choices(inner),
            Expr::ScalarFunction(call)
                if matches!(call.name(), "coalesce" | "least" | "greatest") =>
            {
                call.args.iter().flat_map(choices).collect()
            }
            // This is how DataFusion spells `coalesce`.
            Expr::Case(case)
                if case.expr.is_none()
                    && case
                        .when_then_expr
                        .iter()
                        .all(|(when, then)| **when == then.clone().is_not_null()) =>
            {
                case.when_then_expr
                    .iter()
                    .map(|(_, then)| &**then)
                    .chain(case.else_expr.as_deref())
                    .flat_map(choices)
                    .collect()
            }
            other => vec![other],
        }
    }
    let times: Vec<_> = choices(value)
        .into_iter()
        .filter_map(|choice| input.times[column_index(choice)?].as_ref())
        .collect();
    let has_other_side = |(join, side): &(String, Side)| {
        times.iter().any(|time| time.null_without == Some((join.clone(), side.other())))
    };
    times
        .iter()
        .any(|time| time.never_null || time.null_without.as_ref().is_some_and(has_other_side))
}

fn sum(a: Range, b: Range) -> Range {
    let add = |a: Option<i64>, b: Option<i64>| a?.checked_add(b?);
    Range { min: add(a.min, b.min), max: add(a.max, b.max) }
}

/// The one column that a time is computed from, and how far from it the time can be.
pub(super) fn base_of(scope: &mut Scope, value: &Expr) -> Option<(usize, Range)> {
    if let Some(index) = column_index(value) {
        return Some((index, Range::new(0, 0)));
    }
    let [base] = Vec::from_iter(columns_in([value]))[..] else {
        return None;
    };
    let (column, term) = (scope.column(base)?, scope.understood(value)?);
    let mut solver = scope.solver.clone();
    let result = solver.column("the result", None);
    let range =
        solver.solve(&Predicate::all([Term::from(result).equals(term)])).range(column, result);
    range.width().map(|_| (base, range))
}

/// The values of which a `CASE` or a function such as `coalesce` gives one.
pub(super) fn choices(value: &Expr) -> Option<Vec<&Expr>> {
    match value {
        Expr::Case(case) => Some(
            case.when_then_expr
                .iter()
                .map(|(_, then)| &**then)
                .chain(case.else_expr.as_deref())
                .collect(),
        ),
        Expr::ScalarFunction(call) => {
            matches!(call.name().trim_start_matches("strict_"), "coalesce" | "least" | "greatest")
                .then(|| call.args.iter().collect())
        }
        _ => None,
    }
}

pub(super) fn mark_of(scope: &mut Scope, value: &Expr) -> Mark {
    let choices = match value {
        _ if let Some(choices) = choices(value) => choices,
        Expr::Literal(null, _) if null.is_null() => return Mark::Lag(0),
        _ => {
            let Some((base, offsets)) = base_of(scope, value) else {
                return Mark::Never;
            };
            return match scope.given[base].as_ref().map_or(Mark::Never, |time| time.mark.clone()) {
                Mark::Lag(lag) => {
                    offsets.min.and_then(|min| lag.checked_sub(min)).map_or(Mark::Never, Mark::Lag)
                }
                other => other,
            };
        }
    };
    choices
        .into_iter()
        .map(|choice| mark_of(scope, choice))
        .reduce(Mark::either)
        .unwrap_or(Mark::Never)
}
