//! The times of windows and of groups.
//!
//! A group is final when the watermark of any of its keys is past that key's value. It comes out then,
//! once, if that key is a window or a rounded time, or if no row is ever taken back. Otherwise each
//! change does, unless the input is sure to end soon.

use datafusion_expr::expr::AggregateFunction;
use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_operators::Range;
use tidejoin_operators::window::Windowing;

use crate::times::{Fact, Mark, Time, Timing};
use crate::{Aggregate, Checked, Emits, Mistake, Node, Windows};

/// The lag of a time that a window is to be on. An error ends with `otherwise`.
fn needed_lag(name: &str, time: Option<&Time>, otherwise: &str) -> Checked<i64> {
    let problem = match time.map(|time| (&time.mark, time.never_null)) {
        Some((Mark::Lag(lag), true)) => return Ok(*lag),
        Some((Mark::Lag(_), false)) => "can be null. Use a time that every row has, such as the coalesce of both sides', or leave such rows out".into(),
        Some((Mark::Lost(step), _)) => format!("has no watermark, having lost it in {step}. Use a time that still has one"),
        _ => "has no watermark. Use the column of a table's WATERMARK".into(),
    };
    Err(Mistake::new(
        Span::empty(),
        format!("a window cannot be on {name}, which {problem}{otherwise}"),
    ))
}

pub(super) fn windows(windows: &mut Windows, input: &Node, timing: &mut Timing) -> Checked<()> {
    let (given, width, tick) = (&input.timing, input.columns.len(), windows.tick);
    let lag = (!given.is_awaited_whole()).then(|| {
        needed_lag(&input.columns[windows.time].name, given.times[windows.time].as_ref(), "")
    });
    windows.lag = lag.transpose()?;
    timing.times[..width].clone_from_slice(&given.times);
    timing.facts.clone_from(&given.facts);
    let trailing =
        |by: i64| windows.lag.and_then(|lag| lag.checked_add(by)).map_or(Mark::Never, Mark::Lag);
    let [start, end, last] = [width, width + 1, width + 2];
    let mut fact =
        |from, to, min, max| timing.facts.push(Fact { from, to, range: Range::new(min, max) });
    fact(end, last, -tick, -tick);
    // The end of a pane is a nanosecond past its last moment.
    let past = i64::from(windows.is_of_panes);
    let start_mark = if let Windowing::Regular { size, .. } = windows.windowing {
        // Where the clocks change, a window is longer or shorter.
        let slack = windows.zone.slack(size);
        let (shortest, longest) =
            (windows.step.map_or(size - slack, |_| 1), size.saturating_add(slack));
        fact(start, end, shortest, longest);
        fact(start, last, shortest - tick, longest - tick);
        fact(windows.time, start, 1 - longest - past, -past);
        fact(windows.time, end, 1 - past, longest - past);
        fact(windows.time, last, 1 - tick - past, longest - tick - past);
        trailing(longest - 1 + past)
    } else if given.changes {
        return Err(Mistake::new(
            Span::empty(),
            "SESSION cannot take rows that change, since a deletion can split a session. Use TUMBLE or HOP",
        ));
    } else {
        let lost = Mark::Lost(format!(
            "the sessions of {}, where only window_end and window_time have one",
            input.label
        ));
        let held =
            timing.times[..width].iter_mut().flatten().filter(|time| time.mark.lag().is_some());
        held.for_each(|time| time.mark = lost.clone());
        if given.is_awaited_whole() { Mark::Never } else { lost }
    };
    // A session that takes a row at its very end waits for the watermark to pass that.
    let wait = i64::from(windows.is_inclusive) - 1 + past;
    for (index, mark) in [(start, start_mark), (end, trailing(wait)), (last, trailing(tick + wait))]
    {
        timing.times[index] =
            Some(Time { scale: tick, mark, never_null: true, is_window: true, null_without: None });
    }
    Ok(())
}

pub(super) fn aggregate(
    aggregate: &mut Aggregate,
    input: &Node,
    timing: &mut Timing,
) -> Checked<()> {
    let (given, keys) = (&input.timing, &aggregate.keys);
    let is_unordered = |call: &&AggregateFunction| {
        matches!(call.func.name(), "first" | "last") && call.params.order_by.is_empty()
    };
    if let Some(name) = aggregate
        .calls
        .iter()
        .find(is_unordered)
        .map(|call| call.func.name())
        .filter(|_| given.changes)
    {
        let problem = format!(
            "the rows of {} can change, so {name} needs an order, as in {name}(x ORDER BY ts)",
            input.label
        );
        return Err(Mistake::new(Span::empty(), problem));
    }
    let times = || {
        keys.iter()
            .enumerate()
            .filter_map(|(key, index)| Some((key, given.times[*index].as_ref()?)))
    };
    let lag = |(key, time): (usize, &Time)| {
        Some((!time.is_window, time.mark.lag().filter(|_| time.never_null)?, key))
    };
    let best = times().filter_map(lag).min();
    let never_closes = !given.is_awaited_whole() && best.is_none_or(|(is_plain, ..)| is_plain);
    // A `DISTINCT` asks for no window, so a rounded time without a watermark is a value like any other.
    let window =
        times().find(|(_, time)| time.is_window && !(aggregate.is_distinct && never_closes));
    if let Some((key, time)) = window.filter(|_| never_closes) {
        let otherwise = ". For groups that never close, CAST the rounded time to STRING";
        needed_lag(&input.columns[keys[key]].name, Some(time), otherwise)?;
    }
    timing.facts = given
        .facts
        .iter()
        .filter_map(|fact| fact.moved(|index| keys.iter().position(|key| *key == index)))
        .collect();
    timing.is_table = window.is_none();
    let lost = Mark::Lost(format!("the GROUP BY of {}", input.label));
    for time in timing.times.iter_mut().flatten().filter(|_| !given.is_static) {
        time.mark = lost.clone();
    }
    // A group that comes out once waits for the closing key, so its other times trail by their
    // distance from that.
    let waiting_lag = |key: usize| {
        let (_, lag, closing) = best?;
        lag.checked_sub(timing.between(closing, key)?.min?)
    };
    let keeps_watermarks =
        times().all(|(key, time)| time.mark.lag().is_none() || waiting_lag(key).is_some());
    let waits = match best {
        Some((true, ..)) => keeps_watermarks && !given.changes && !given.is_as_first_released,
        other => other.is_some(),
    };
    let marked = times().map(|(key, time)| match time.mark {
        Mark::Lag(_) if !waits && aggregate.is_batch => {
            (key, Time { mark: lost.clone(), ..time.clone() })
        }
        Mark::Lag(_) if waits => {
            (key, Time { mark: waiting_lag(key).map_or(lost.clone(), Mark::Lag), ..time.clone() })
        }
        _ => (key, time.clone()),
    });
    for (key, time) in Vec::from_iter(marked) {
        timing.times[key] = Some(time);
    }
    aggregate.wants_no_sign &= window.is_none() && !aggregate.is_batch;
    let is_unsigned =
        aggregate.is_distinct || (aggregate.wants_no_sign && (waits || given.is_static));
    timing.changes = window.is_none() && !aggregate.is_batch && (given.changes || !is_unsigned);
    let is_whole = given.is_static || aggregate.is_batch;
    aggregate.emits = if waits || is_whole || (given.is_piped && window.is_some()) {
        Emits::Once
    } else if given.endless.is_none() && !given.is_replayed {
        Emits::OnceWithoutState
    } else {
        Emits::Changes
    };
    (aggregate.closing, aggregate.is_updating) =
        (best.map(|(_, lag, key)| (key, lag)), timing.changes);
    Ok(())
}
