//! How a one-to-one join runs. It is a plain join in which each row first waits for its own watermark.

use datafusion_expr::{Expr, ExprSchemable};
use tidejoin_bounds::{Bounds, Column, Unbounded};
use tidejoin_operators::{Range, Side};

use super::join::{self, Solved};
use super::scope::Scope;
use crate::expr::{Key, side_of, span_of};
use crate::times::{Mark, Timing};
use crate::{Checked, Join, Mistake, Node, TimeValue, column_at, column_index};

/// The bounds by the times in whose order the rows choose. That order decides the pairs, so it depends neither on
/// how the conditions are spelled nor on what is known of other columns.
pub(super) fn in_order(bounds: Bounds, scope: &Scope, conditions: &[Expr]) -> Bounds {
    if let Some(times) = scope.order_in(conditions) {
        return bounds.with_times(times);
    }
    let across = conditions.iter().filter(|own| side_of(own, scope.split).is_none());
    let named = across.flat_map(|condition| {
        let is_key = Key::of(condition, scope.split).is_some();
        scope.named_in(condition).map(move |column| (column, is_key))
    });
    let named = Vec::from_iter(named.filter(|(column, _)| bounds.is_never_null(*column)));
    let of = |side| named.iter().filter(move |(own, _)| scope.side(scope.index_of(*own)) == side);
    let rank = |&&(column, is_key): &&(Column, bool)| {
        let value = &scope.value(column).value;
        let is_number = value.get_type(&scope.schema).is_ok_and(|of| of.is_integer());
        let has_no_watermark = scope.time(column).is_none_or(|time| time.mark.lag().is_none());
        (has_no_watermark, is_number, is_key, scope.index_of(column), column_index(value).is_some())
    };
    let [left, right] = Side::BOTH.map(|side| {
        let is_compared = |(own, _): &&(Column, bool)| {
            of(side.other()).any(|(other, _)| bounds.range(*own, *other) != Range::ANY)
        };
        of(side).filter(is_compared).min_by_key(rank)
    });
    match left.zip(right) {
        Some(((left, _), (right, _))) => bounds.with_times([*left, *right]),
        None => bounds,
    }
}

pub(super) fn infer(join: &mut Join, inputs: &[Node], timing: &mut Timing) -> Checked<()> {
    if let Some(input) = inputs.iter().find(|input| input.timing.changes) {
        let problem = format!(
            "the rows of {} can change, and a one-to-one join cannot take back a pair. Use a plain join",
            input.label
        );
        return Err(Mistake::new(span_of(&join.conditions), problem));
    }
    join::infer(join, inputs, timing)?;
    let mut scope = Scope::naming(inputs, &crate::columns_in(&join.conditions));
    let bounds = in_order(scope.solve(&join.conditions, &[]), &scope, &join.conditions);
    let solved = Solved { scope, bounds, conditions: join.conditions.clone(), inputs };
    let (compared, strategy) = (solved.bounds.times(), &mut join.strategy);
    for (side, first) in [(Side::Left, 0), (Side::Right, inputs[0].columns.len())] {
        let (own, input) = (&mut strategy.sides[side], &inputs[side as usize]);
        if let Some(times) = compared {
            (own.time, own.lag) =
                (Some(solved.scope.value(times[side]).clone()), solved.lag(times[side]));
            continue;
        }
        // The condition compares no times, so the rows choose in the order of their event time.
        strategy.range = Range::ANY;
        let mut times = input.timing.times.iter().enumerate();
        let found = times
            .find_map(|(at, time)| Some((at, time.as_ref()?.scale, time.as_ref()?.mark.lag()?)));
        own.time = found.map(|(at, scale, _)| TimeValue { value: column_at(first + at), scale });
        own.lag = found.map(|(.., lag)| lag);
    }

    // A side with no watermark is released only when it ends, and the other waits for that.
    let is_released =
        Side::BOTH.map(|side| strategy.sides[side].lag.is_some() || solved.is_static(side));
    for side in Side::BOTH.into_iter().filter(|side| !is_released[*side]) {
        strategy.sides[side].keep = solved.unbounded(side, &Unbounded::NoEventTime);
    }
    let ordering = strategy.sides.each_ref().map(|own| column_index(&own.time.as_ref()?.value));
    let lost = format!("the one-to-one join of {} and {}", inputs[0].label, inputs[1].label);
    for (index, time) in timing.times.iter_mut().enumerate() {
        if let Some(time) = time.as_mut().filter(|time| time.mark.lag().is_some())
            && (is_released.contains(&false) || !ordering.contains(&Some(index)))
        {
            time.mark = Mark::Lost(lost.clone());
        }
    }
    Ok(())
}
