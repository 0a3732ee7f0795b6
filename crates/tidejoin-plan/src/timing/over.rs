//! How `OVER` and `ORDER BY` get their rows in order, and how long they keep them.
//!
//! If the order starts with an event time, its watermark releases the rows. If not, but the rows
//! are partitioned by a time, a whole partition is released at once. Otherwise all wait for the end,
//! unless there may be none. A Top-N, or the `OVER` of a table that changes, then gives each change.

use arrow::compute::SortOptions;
use tidejoin_columnar::tick_of;
use tidejoin_operators::sequence::Prefix;
use tidejoin_operators::sequence::{Edge, Extent, Frame};

use crate::times::{Keep, Mark, Sequencing, Timing};
use crate::{FrameCall, Node, Over, Sort, TimeValue, aggregate_function, column_at};

/// Rows released by the column at `index`, if that is an event time.
fn released_by(input: &Node, index: usize) -> Option<Sequencing> {
    let time = input.timing.times[index].as_ref().filter(|time| time.never_null)?;
    let (lag, value) = (time.mark.lag().filter(|_| !input.timing.is_static)?, column_at(index));
    Some(Sequencing {
        time: Some(TimeValue { value, scale: time.scale }),
        lag: Some(lag),
        ..Sequencing::default()
    })
}

fn in_time_order(input: &Node, order: &[(usize, SortOptions)]) -> Option<(usize, Sequencing)> {
    let (index, _) = order.first().filter(|(_, options)| !options.descending)?;
    Some((*index, Sequencing { is_by_time: true, ..released_by(input, *index)? }))
}

fn until(input: &Node, time: usize, keep: i64, because: &str) -> Keep {
    let name = &input.columns[time].name;
    Keep::Until {
        own: name.clone(),
        keep,
        against: name.clone(),
        by_row: false,
        because: vec![because.into()],
    }
}

fn until_the_end(input: &Node, mend: &str) -> Keep {
    let why = "the order does not start with an ascending event time".into();
    if input.timing.is_static {
        Keep::Whole
    } else {
        Keep::Unbounded { why, mend: mend.into(), has_lost_watermark: false }
    }
}

/// The timing of rows that come out when the watermark is `wait` past their column at `time`.
fn delay(input: &Node, timing: &mut Timing, waiting: Option<(usize, i64)>, step: &str) {
    let given = &input.timing;
    timing.facts.clone_from(&given.facts);
    for (index, time) in given.times.iter().enumerate() {
        let lag = |own: i64| {
            let (time, wait) = waiting?;
            let released = given.times[time].as_ref()?.mark.lag()?.checked_add(wait)?;
            Some(own.max(released.checked_sub(given.between(time, index)?.min?)?))
        };
        timing.times[index] = time.clone().map(|mut time| {
            if let Some(own) = time.mark.lag() {
                time.mark = lag(own)
                    .map_or(Mark::Lost(format!("the {step} of {}", input.label)), Mark::Lag);
            }
            time
        });
    }
}

pub(super) fn sort(sort: &mut Sort, input: &Node, timing: &mut Timing) {
    // A limit with no order takes the earliest rows.
    if let Some((time, _)) =
        input.timing.event_time(&input.columns).filter(|_| sort.order.is_empty())
    {
        sort.order.push((time, SortOptions::default()));
    }
    let by_time = in_time_order(input, &sort.order);
    delay(input, timing, by_time.as_ref().map(|(time, _)| (*time, 0)), "ORDER BY");
    sort.sequencing = match by_time {
        Some((time, sequencing)) => Sequencing {
            keep: until(input, time, 0, "the order starts with that time"),
            ..sequencing
        },
        None => Sequencing {
            keep: until_the_end(input, "Order by the event time first"),
            ..Sequencing::default()
        },
    };
}

/// The frames in the units of the operator's times.
fn frames(over: &Over, input: &Node, sequencing: &Sequencing) -> Vec<Frame> {
    let data_type = over.order.first().map(|(index, _)| &input.columns[*index].data_type);
    // With no watermark, the operator's times are the values as they are.
    let (factor, divisor) = match (data_type, &sequencing.time) {
        (Some(whole), Some(time)) if whole.is_integer() => (time.scale, 1),
        (Some(temporal), None) if temporal.is_temporal() => (1, tick_of(temporal)),
        _ => (1, 1),
    };
    let is_only_time = sequencing.is_by_time && over.order.len() == 1;
    let convert = |edge: Edge| match edge {
        Edge::BeforeTime(offset) => Edge::BeforeTime(
            offset.saturating_mul(factor).div_euclid(divisor) + i64::from(offset % divisor != 0),
        ),
        Edge::AfterTime(offset) => {
            Edge::AfterTime(offset.saturating_mul(factor).div_euclid(divisor))
        }
        Edge::BeforePeers if is_only_time => Edge::BeforeTime(0),
        Edge::AfterPeers if is_only_time => Edge::AfterTime(0),
        Edge::BeforePeers if over.order.is_empty() => Edge::BeforeRow(i64::MIN),
        Edge::AfterPeers if over.order.is_empty() => Edge::Last,
        other => other,
    };
    over.calls
        .iter()
        .map(|(frame, _)| Frame { start: convert(frame.start), end: convert(frame.end) })
        .collect()
}

/// The call that goes back to the first row and cannot be kept as a running total, if there is one.
fn unfoldable<'a>(over: &'a Over, input: &Node) -> Option<&'a str> {
    let mut from_first = over.calls.iter().filter(|(frame, _)| frame.start == Edge::First);
    from_first.find_map(|(_, call)| match call {
        FrameCall::Count | FrameCall::Peers => None,
        FrameCall::Nth(..) => Some("nth_value"),
        FrameCall::Aggregate(call) => {
            let function = aggregate_function(call, &input.columns);
            (!function.is_ok_and(|(function, _)| function.is_mergeable())).then(|| call.func.name())
        }
    })
}

/// How long rows are kept that are released in the order of the column at `time`.
fn keep(over: &Over, input: &Node, time: usize, sequencing: &Sequencing) -> Keep {
    let extent = Extent::of(sequencing.frames.iter().copied());
    let unbounded = |why: String, mend: &str| Keep::Unbounded {
        why,
        mend: format!(
            "{mend}, or add a window such as date_trunc('day', {}) to the PARTITION BY",
            input.columns[time].name
        ),
        has_lost_watermark: false,
    };
    match (sequencing.span, unfoldable(over, input)) {
        (span, _) if extent.is_timed() && span.is_none_or(|span| span >= extent.time_behind) => {
            until(
                input,
                time,
                extent.time_behind.saturating_add(extent.time_ahead),
                "no frame reaches further",
            )
        }
        (Some(span), _) => until(
            input,
            time,
            span.saturating_add(extent.time_ahead),
            "its partition has ended by then",
        ),
        _ if extent.rows_ahead == usize::MAX => {
            unbounded("a frame goes to the last row".into(), "End the frame sooner")
        }
        (_, Some(name)) => {
            unbounded(format!("{name} needs every row from the first"), "Start its frame later")
        }
        _ => Keep::PerKey {
            against: input.columns[time].name.clone(),
            rows: extent.rows_behind.saturating_add(extent.rows_ahead).max(1),
            is_folded: sequencing.is_folded,
        },
    }
}

pub(super) fn infer(over: &mut Over, input: &Node, timing: &mut Timing) {
    let given = &input.timing;
    let by_time = in_time_order(input, &over.order).map(|(time, sequencing)| {
        let is_timed =
            |key: &&usize| given.times[**key].as_ref().is_some_and(|time| time.never_null);
        let spans =
            over.keys.iter().filter(is_timed).filter_map(|key| given.between(*key, time)?.width());
        (time, Sequencing { span: spans.min().and_then(|span| span.try_into().ok()), ..sequencing })
    });
    let by_partition = || {
        let keys =
            over.keys.iter().filter(|_| !over.calls.iter().any(|(frame, _)| frame.has_offset()));
        let keys = keys.filter_map(|key| {
            Some((*key, Sequencing { span: Some(0), ..released_by(input, *key)? }))
        });
        keys.min_by_key(|(_, sequencing)| sequencing.lag)
    };
    let (time, sequencing) = by_time.or_else(by_partition).unzip();
    let mut sequencing = sequencing.unwrap_or_default();
    sequencing.frames = frames(over, input, &sequencing);
    let extent = Extent::of(sequencing.frames.iter().copied());
    sequencing.is_folded =
        extent.has_first && sequencing.is_by_time && unfoldable(over, input).is_none();
    sequencing.keep = match time {
        Some(time) => keep(over, input, time, &sequencing),
        None if let Prefix::Rows(rows) | Prefix::WithTies(rows) | Prefix::Peers(rows) =
            over.prefix
            && !given.changes =>
        {
            Keep::First(rows)
        }
        None if (given.is_table || given.changes) && !given.is_static => Keep::Current,
        None => until_the_end(
            input,
            "Order by the event time first, or add a window to the PARTITION BY",
        ),
    };
    let wait = if extent.rows_ahead == 0 { Some(0) } else { sequencing.span };
    delay(input, timing, time.zip(wait.map(|wait| wait.max(extent.time_ahead))), "OVER");
    // A later row can push another out of a Top-N.
    timing.changes |= over.is_top_n && time.is_none() && !given.is_static;
    over.revises = time.is_none()
        && given.endless.is_some()
        && !given.is_static
        && (over.is_top_n || given.changes || given.is_table);
    timing.changes |= over.revises;
    timing.is_table |= time.is_none() && over.prefix != Prefix::All;
    over.sequencing = sequencing;
}
