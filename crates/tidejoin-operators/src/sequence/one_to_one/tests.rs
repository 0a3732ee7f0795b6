//! Against a plain loop, and against a maximum matching.

use fastrand::Rng;

use super::*;
use crate::testing::{Cluster, Event, Ids, Limit, events, ids};

type Test = fn(&Event, &Event) -> bool;

const KINDS: [Kind; 5] = [Kind::Inner, Kind::Left, Kind::Right, Kind::Full, Kind::Anti];

fn build(kind: Kind, range: Range, test: Option<Test>) -> Box<dyn Operator> {
    let residual = test.map(|test| -> Combine<Vec<Event>, Vec<bool>> {
        Box::new(move |sides| {
            let row = |side: usize, at| sides[side].get(at).map(|(rows, row)| &rows[row]).unwrap();
            Ok((0..sides[0].rows.len()).map(|at| test(row(0, at), row(1, at))).collect())
        })
    });
    Box::new(OneToOne::new(kind, range, residual, ids()))
}

fn is_near(range: Range, a: &Event, b: &Event) -> bool {
    let (first, last) = range.around(EventTime(a.time));
    a.key.is_some() && a.key == b.key && (first..=last).contains(&EventTime(b.time))
}

fn plain_loop(
    kind: Kind,
    inputs: &[Vec<Event>; 2],
    fits: impl Fn(&Event, &Event) -> bool,
) -> Vec<Ids> {
    let ([mut left, mut right], mut rows) = (inputs.clone(), Vec::new());
    for rows in [&mut left, &mut right] {
        rows.sort_by_key(|row| (row.time, row.id));
    }
    for a in &left {
        let b = right.iter().position(|b| fits(a, b)).map(|at| right.remove(at).id);
        let is_shown = if b.is_some() { kind != Kind::Anti } else { kind.preserves(Side::Left) };
        rows.extend(is_shown.then(|| vec![Some(a.id), b]));
    }
    rows.extend(
        right.iter().filter(|_| kind.preserves(Side::Right)).map(|b| vec![None, Some(b.id)]),
    );
    rows.sort();
    rows
}

#[test]
fn equals_a_plain_loop_and_gives_each_pair_once_both_rows_are_released() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let (kind, min, keys) = (KINDS[seed as usize % 5], rng.i64(-20..5), rng.u8(1..6));
        let range = Range {
            min: (rng.u8(..6) > 0).then_some(min),
            max: (rng.u8(..6) > 0).then(|| min + rng.i64(0..30)),
        };
        let tests: [Option<Test>; 4] = [
            None,
            Some(|a, b| a.value < b.value + 6),
            Some(|a, b| a.value == b.value),
            Some(|a, b| b.time <= a.time + a.value),
        ];
        let own_end: Limit = |row| (EventTime::START, EventTime(row.time + row.value));
        let (test, limit) = (tests[seed as usize % 4], Some(own_end).filter(|_| seed % 4 == 3));
        let inputs = [events(&mut rng, keys), events(&mut rng, keys)];
        let expected = plain_loop(kind, &inputs, |a, b| {
            is_near(range, a, b) && test.is_none_or(|test| test(a, b))
        });
        let build = || build(kind, range, test);
        let mut cluster = Cluster::new(&build, 2);
        cluster.run(&mut rng, &inputs, &[limit], |cluster, _| {
            let is_released = |side: usize, id: Option<u64>| {
                let row = inputs[side].iter().find(|row| Some(row.id) == id);
                row.is_some_and(|row| cluster.watermarks[side].is_past(EventTime(row.time)))
            };
            let is_pair = |row: &&Ids| row.iter().all(Option::is_some);
            let due =
                expected.iter().filter(|row| is_released(0, row[0]) && is_released(1, row[1]));
            assert!(cluster.output.iter().filter(is_pair).eq(due), "seed {seed}");
        });
        assert_eq!(cluster.output, expected, "seed {seed}: {kind:?} {range:?}");
    }
}

/// Finds a partner for a left row, moving others on if need be, as Kuhn's algorithm does.
fn augment(
    row: usize,
    edges: &[Vec<usize>],
    partners: &mut [Option<usize>],
    seen: &mut [bool],
) -> bool {
    let found = edges[row].iter().find(|&&other| {
        !std::mem::replace(&mut seen[other], true)
            && partners[other].is_none_or(|rival| augment(rival, edges, partners, seen))
    });
    found.inspect(|other| partners[**other] = Some(row)).is_some()
}

#[test]
fn spans_choose_by_their_starts_even_if_they_end_before_those() {
    fn end(row: &Event) -> i64 {
        row.time + row.value - 4
    }
    let overlaps: Test = |a, b| a.time <= end(b) && b.time <= end(a);
    let limit: Limit = |row| (EventTime::START, EventTime(end(row)));
    for seed in 0..200 {
        let (mut rng, kind) = (Rng::with_seed(seed), KINDS[seed as usize % 5]);
        let inputs = [events(&mut rng, 2), events(&mut rng, 2)];
        let expected =
            plain_loop(kind, &inputs, |a, b| is_near(Range::ANY, a, b) && overlaps(a, b));
        let build = || build(kind, Range::ANY, Some(overlaps));
        let mut cluster = Cluster::new(&build, 2);
        cluster.run(&mut rng, &inputs, &[Some(limit); 2], |_, _| {});
        assert_eq!(cluster.output, expected, "seed {seed}: {kind:?}");
    }
}

#[test]
fn with_no_condition_no_matching_has_more_pairs() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let range = Range::new(rng.i64(-9..1), rng.i64(0..9));
        let inputs @ [left, right] = &[events(&mut rng, 3), events(&mut rng, 3)];
        let near = |a| Vec::from_iter((0..right.len()).filter(|at| is_near(range, a, &right[*at])));
        let (edges, mut partners) =
            (Vec::from_iter(left.iter().map(near)), vec![None; right.len()]);
        let most = (0..left.len())
            .filter(|row| augment(*row, &edges, &mut partners, &mut vec![false; right.len()]));
        let build = || build(Kind::Inner, range, None);
        let mut cluster = Cluster::new(&build, 2);
        cluster.run(&mut rng, inputs, &[], |_, _| {});
        assert_eq!(cluster.output.len(), most.count(), "seed {seed}");
    }
}

#[test]
fn state_follows_the_interval_not_the_input() {
    for kind in KINDS {
        assert!(Cluster::new(&|| build(kind, Range::new(3, 9), None), 2).peak(3_000, 50) < 150);
    }
}
