//! The join against a nested loop, after every step: nothing comes early and nothing comes late.

use fastrand::Rng;

use super::{Join, Kind, Pausable};
use crate::spill::Spilling;
use crate::testing::{Cluster, Event, Ids, events, ids, keyed, memory};
use crate::{
    Batch, Combine, Contents, EventTime, Operator, Output, Part, Progress, Range, Reach, Saved,
    Share, Side,
};

const KINDS: [Kind; 6] = [Kind::Inner, Kind::Left, Kind::Right, Kind::Full, Kind::Semi, Kind::Anti];

#[derive(Clone, Copy, Debug)]
struct Case {
    kind: Kind,
    range: Range,
    /// Whether a left row's `value` says how long after its time it can match.
    by_row: bool,
    residual: bool,
}

fn own_limit(left: &Event) -> Reach {
    (EventTime::START, EventTime(left.time + left.value * left.value - 2))
}

impl Case {
    fn holds(self, left: &Event, right: &Event) -> bool {
        let by_row = !self.by_row || EventTime(right.time) <= own_limit(left).1;
        by_row && (!self.residual || left.value != right.value % 3)
    }

    fn reach(self, side: Side, event: &Event) -> Reach {
        let range = if side == Side::Left { self.range } else { self.range.reversed() };
        let (earliest, latest) = range.around(EventTime(event.time));
        let limited = self.by_row && side == Side::Left;
        (earliest, if limited { latest.min(own_limit(event).1) } else { latest })
    }

    fn matches(self, left: &Event, right: &Event) -> bool {
        let (earliest, latest) = self.reach(Side::Left, left);
        let in_time = (earliest..=latest).contains(&EventTime(right.time));
        left.key.is_some() && left.key == right.key && in_time && self.holds(left, right)
    }

    fn build(self) -> Box<dyn Operator> {
        let residual: Combine<Vec<Event>, _> = Box::new(move |sides| {
            let event = |side: usize, i| sides[side].get(i).map(|(rows, at)| rows[at]).unwrap();
            Ok((0..sides[0].rows.len()).map(|i| self.holds(&event(0, i), &event(1, i))).collect())
        });
        let residual = (self.residual || self.by_row).then_some(residual);
        Box::new(Pausable::new(Join::new(self.kind, self.range, residual, ids())))
    }

    fn expected(self, arrived: &[&[Event]], watermarks: &[EventTime]) -> Vec<Ids> {
        let mut rows = Vec::new();
        let is_final = |side: Side, event: &Event| {
            let (earliest, latest) = self.reach(side, event);
            let is_over = earliest > latest || watermarks[side.other() as usize].is_past(latest);
            self.kind.preserves(side) && (event.key.is_none() || is_over)
        };
        for left in arrived[0] {
            let found: Vec<_> =
                arrived[1].iter().filter(|right| self.matches(left, right)).collect();
            if self.kind.gives_pairs() {
                rows.extend(found.iter().map(|right| vec![Some(left.id), Some(right.id)]));
            }
            if if found.is_empty() { is_final(Side::Left, left) } else { self.kind == Kind::Semi } {
                rows.push(vec![Some(left.id), None]);
            }
        }
        for right in arrived[1] {
            if is_final(Side::Right, right)
                && !arrived[0].iter().any(|left| self.matches(left, right))
            {
                rows.push(vec![None, Some(right.id)]);
            }
        }
        rows.sort();
        rows
    }
}

#[test]
fn equals_a_nested_loop_at_every_step() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (min, by_row) = (rng.i64(-12..8), rng.u8(..5) == 0);
        let max = min + rng.i64(-1..20);
        let range = Range {
            min: Some(min).filter(|_| rng.u8(..8) > 0),
            max: Some(max).filter(|_| !by_row && rng.u8(..8) > 0),
        };
        let case = Case { kind: KINDS[seed as usize % 6], range, by_row, residual: rng.bool() };
        let keys = rng.u8(1..9);
        let inputs = [events(&mut rng, keys), events(&mut rng, keys)];
        let limits = [by_row.then_some(own_limit as _)];
        Cluster::new(&|| case.build(), 2).run(&mut rng, &inputs, &limits, |cluster, arrived| {
            let mut output = cluster.output.clone();
            if !case.kind.gives_pairs() {
                output.iter_mut().for_each(|row| row[1] = None);
            }
            assert_eq!(
                output,
                case.expected(arrived, &cluster.watermarks),
                "seed {seed}: {case:?}"
            );
        });
    }
}

#[test]
fn rows_far_in_the_future_do_not_pin_the_others() {
    for kind in KINDS {
        let case = Case { kind, range: Range::new(-3, 5), by_row: false, residual: false };
        assert!(Cluster::new(&|| case.build(), 2).peak(3_000, 50) < 150, "{kind:?}");
    }
}

/// The number of calls of `work` that a join of `count` equal rows a side takes, and the most rows
/// that one of them emitted.
fn fan_out(kind: Kind, range: Range, count: usize) -> (usize, usize) {
    let mut join = Case { kind, range, by_row: false, residual: false }.build();
    let rows = vec![Event { id: 0, key: Some(0), time: 0, value: 0 }; count];
    let (mut calls, mut most) = (0, 0);
    for port in [0, 1, 0] {
        let (mut out, mut progress) = (Output::default(), Progress::Busy);
        let [batch, _] = keyed(&rows, None);
        join.push(port, batch, &mut out).unwrap();
        while progress == Progress::Busy {
            progress = join.work(&mut out).unwrap();
            (calls, most) =
                (calls + 1, most.max(out.drain().map(|(_, batch)| batch.count()).sum()));
        }
    }
    (calls, most)
}

#[test]
fn a_large_fan_out_yields_midway() {
    for range in [Range::new(0, 0), Range::ANY] {
        assert_eq!(fan_out(Kind::Inner, range, 100).1, crate::rows::BATCH_ROWS);
    }
}

#[test]
fn a_semi_join_does_not_go_through_every_pair() {
    for range in [Range::new(0, 0), Range::ANY] {
        assert!(fan_out(Kind::Semi, range, 1_000).0 < 3_000);
    }
}

#[test]
fn a_semi_join_does_not_walk_past_the_later_rows_of_a_hot_key() {
    for (kind, residual) in [(Kind::Semi, false), (Kind::Anti, false), (Kind::Semi, true)] {
        let mut join =
            Case { kind, range: Range::new(0, 1 << 30), by_row: false, residual }.build();
        let row = |time| Event { id: 0, key: Some(0), time, value: time % 2 };
        let (rows, mut calls) = (Vec::from_iter((0..2_000).map(row)), 0);
        for (port, rows) in
            [0, 1].into_iter().flat_map(|port| rows.chunks(100).map(move |rows| (port, rows)))
        {
            let ([batch, _], mut out) = (keyed(rows, None), Output::default());
            join.push(port, batch, &mut out).unwrap();
            while join.work(&mut out).unwrap() == Progress::Busy {
                calls += 1;
            }
        }
        // A call walks about 16 links, and there are two million pairs.
        assert!(calls < 5_000, "{kind:?}: {calls}");
    }
}

#[test]
fn a_checkpoint_has_each_row_once_while_a_restored_state_is_being_divided() {
    let case = Case { kind: Kind::Inner, range: Range::new(0, 9), by_row: false, residual: false };
    let (mut whole, share, out) = (case.build(), Share::new(0, 1), &mut Output::default());
    let event = |id: u8| Event { id: id.into(), key: Some(id), time: 0, value: 0 };
    let [rows, _] = keyed(&Vec::from_iter((0..200).map(event)), None);
    whole.push(0, rows, out).unwrap();
    while whole.work(out).unwrap() == Progress::Busy {}
    let count = |saved: &[Saved]| -> usize {
        let rows = saved.iter().map(|own| match &own.contents {
            Contents::Once(rows) | Contents::Page(_, rows) => rows.count(),
            Contents::Known(_) => 0,
        });
        rows.sum()
    };
    let saved = whole.snapshot().unwrap();
    let (before, mut parts) = (count(&saved), Vec::new());
    for Saved { slot, contents, marks, .. } in saved {
        if let Contents::Once(rows) | Contents::Page(_, rows) = contents {
            parts.push(Part {
                slot,
                rows: Batch::encoded(rows.count(), rows.encode().unwrap()),
                marks,
            });
        }
    }
    let mut small =
        Spilling::<Vec<Event>, _>::new(|| Ok(case.build()), 2, share, memory(2_000)).unwrap();
    small.restore(&[EventTime::START; 2], parts, share).unwrap();
    small.flush(true);
    small.work(out).unwrap();
    small.set_paused(true);
    while small.work(out).unwrap() == Progress::Busy {}
    assert_eq!(count(&small.snapshot().unwrap()), before);
}
