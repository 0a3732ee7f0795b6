//! Each mode against a plain loop, after every step: nothing comes early and nothing comes late.

use fastrand::Rng;

use super::{Interval, Mode, Modes};
use crate::testing::{Cluster, Event, Ids, events, ids};
use crate::{EventTime, Operator, Range};

const MODES: [Mode; 7] = [
    Mode::First,
    Mode::Final,
    Mode::Nearest,
    Mode::Next,
    Mode::Product,
    Mode::Running,
    Mode::Complete,
];

fn build(mode: Mode, range: Range, rights: usize) -> Box<dyn Operator> {
    Box::new(Interval::new(range, rights, Modes::new(mode, rights, ids())))
}

/// The right ids of each row for `left`, with the right watermarks at `watermark`.
fn expected(
    mode: Mode,
    range: Range,
    left: &Event,
    rights: &[&[Event]],
    watermark: EventTime,
) -> Vec<Ids> {
    let (start, end) = range.around(EventTime(left.time));
    let is_match = |right: &&Event| {
        let time = EventTime(right.time);
        left.key.is_some()
            && left.key == right.key
            && (start..=end).contains(&time)
            && watermark.is_past(time)
    };
    let found: Vec<Vec<_>> =
        rights.iter().map(|rows| rows.iter().filter(is_match).collect()).collect();
    let is_closed = left.key.is_none() || watermark.is_past(end);
    let least = |order: &dyn Fn(&Event) -> (i64, i64, i64)| {
        let best = |rows: &Vec<&Event>| rows.iter().min_by_key(|row| order(row)).map(|row| row.id);
        vec![found.iter().map(best).collect()]
    };
    match mode {
        Mode::Running | Mode::Complete => {
            let all = found.iter().enumerate();
            let mut all: Vec<_> =
                all.flat_map(|(i, rows)| rows.iter().map(move |r| (r.time, i, r.id))).collect();
            all.sort_unstable();
            let mut slots = vec![None; rights.len()];
            let mut rows = if mode == Mode::Running { vec![slots.clone()] } else { Vec::new() };
            for (_, input, id) in all {
                slots[input] = Some(id);
                if mode == Mode::Running {
                    rows.push(slots.clone());
                } else if !slots.contains(&None) {
                    rows.push(std::mem::replace(&mut slots, vec![None; rights.len()]));
                }
            }
            rows
        }
        Mode::Next if is_closed || !found[0].is_empty() => least(&|r| (r.time, -(r.id as i64), 0)),
        _ if !is_closed => Vec::new(),
        Mode::First => least(&|r| (r.time, r.id as i64, 0)),
        Mode::Final => least(&|r| (-r.time, -(r.id as i64), 0)),
        Mode::Nearest => least(&|r| ((r.time - left.time).abs(), r.time, -(r.id as i64))),
        Mode::Product | Mode::Next => found.iter().fold(vec![Vec::new()], |rows, matches| {
            let mut ids: Vec<_> = matches.iter().map(|row| Some(row.id)).collect();
            ids.resize(ids.len().max(1), None);
            rows.iter().flat_map(|row| ids.iter().map(|id| [&row[..], &[*id]].concat())).collect()
        }),
    }
}

#[test]
fn equals_a_plain_loop_at_every_step() {
    for seed in 0..280 {
        let mut rng = Rng::with_seed(seed);
        let mode = MODES[seed as usize % MODES.len()];
        let rights = if mode == Mode::Next { 1 } else { rng.usize(1..3) };
        let min = rng.i64(-10..6);
        let max = min + rng.i64(-1..14);
        let range = Range {
            min: Some(min).filter(|_| mode != Mode::Final || rng.bool()),
            max: Some(max).filter(|_| mode != Mode::Next || rng.bool()),
        };
        let keys = rng.u8(2..9);
        let inputs: Vec<_> = (0..=rights).map(|_| events(&mut rng, keys)).collect();
        let build = || build(mode, range, rights);
        Cluster::new(&build, rights + 1).run(&mut rng, &inputs, &[], |cluster, arrived| {
            let watermark = *cluster.watermarks[1..].iter().min().unwrap();
            let rows = arrived[0].iter().flat_map(|left| {
                let rows = expected(mode, range, left, &arrived[1..], watermark).into_iter();
                rows.map(|row| [vec![Some(left.id)], row].concat())
            });
            let mut rows: Vec<_> = rows.collect();
            rows.sort();
            assert_eq!(cluster.output, rows, "seed {seed}: {mode:?} {range:?}");
        });
    }
}

#[test]
fn state_follows_the_interval_not_the_input() {
    for mode in MODES {
        assert!(
            Cluster::new(&|| build(mode, Range::new(-3, 5), 1), 2).peak(3_000, 50) < 150,
            "{mode:?}"
        );
    }
}

#[test]
fn an_asof_join_with_no_tolerance_keeps_a_row_a_key() {
    let backward = || build(Mode::Final, Range { min: None, max: Some(0) }, 1);
    assert!(Cluster::new(&backward, 2).peak(3_000, 20) < 150);
    let forward = || build(Mode::Next, Range { min: Some(0), max: None }, 1);
    assert!(Cluster::new(&forward, 2).peak(3_000, 20) < 150);
}
