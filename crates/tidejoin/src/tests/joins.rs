//! Joins, interval logic and windows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;

use super::{Input, check, nanos};
use crate::{Asof, Either, EventTime, Gaps, IntervalLogic, JoinMode, Side, Windows};

fn interval(rng: &mut Rng) -> (i64, i64, Gaps) {
    let min = rng.i64(-8..4);
    let max = min + rng.i64(0..9);
    (min, max, Gaps::from_nanos(-min, max))
}

#[test]
fn pair_joins_equal_a_nested_loop() {
    check(12, |rng, flow| {
        let ([a, b], (min, max, gaps), kind) =
            ([0, 100].map(|first| Input::random(rng, first)), interval(rng), rng.u8(..4));
        let (left, right) = (a.keyed(flow), b.keyed(flow));
        let joined = match kind {
            0 => left.inner_join(&right, gaps).map(|(_, (a, b))| (Some(a), Some(b))),
            1 => left.left_join(&right, gaps).map(|(_, (a, b))| (Some(a), b)),
            2 => left.right_join(&right, gaps).map(|(_, (a, b))| (a, Some(b))),
            _ => left.full_join(&right, gaps).map(|(_, pair)| pair),
        };
        let mut expected = Vec::new();
        for left in &a.accepted {
            let near = b.near(left, min, max);
            expected.extend((near.is_empty() && kind % 2 == 1).then_some((Some(left.id), None)));
            expected.extend(near.into_iter().map(|right| (Some(left.id), Some(right))));
        }
        let lone =
            b.accepted.iter().filter(|right| kind >= 2 && a.near(right, -max, -min).is_empty());
        expected.extend(lone.map(|right| (None, Some(right.id))));
        (joined, expected)
    });
}

#[test]
fn asof_takes_the_nearest_and_of_a_tie_the_last() {
    check(12, |rng, flow| {
        let ([a, b], is_forward, least) =
            ([0, 100].map(|first| Input::random(rng, first)), rng.bool(), rng.i64(0..2));
        let mut asof = if is_forward { Asof::forward() } else { Asof::backward() };
        let tolerance = rng.bool().then(|| rng.i64(1..5));
        asof = tolerance.map_or(asof, |tolerance| asof.within(nanos(tolerance)));
        let joined =
            a.keyed(flow).asof_join(&b.keyed(flow), if least == 1 { asof.strict() } else { asof });
        let nearest = |left| {
            let mut distances = (least..=tolerance.unwrap_or(100))
                .map(|distance| if is_forward { distance } else { -distance });
            distances.find_map(|distance| b.near(left, distance, distance).pop())
        };
        (joined, a.accepted.iter().map(|left| (left.key, (left.id, nearest(left)))).collect())
    });
}

/// Lists all that it is given, and says so at each step.
struct Diary(Vec<String>);

impl IntervalLogic for Diary {
    type Left = u32;
    type Right = String;
    type Output = Vec<String>;
    type Snapshot = Vec<String>;

    fn on_value(&mut self, side: Side, value: Either<u32, String>) -> Vec<Vec<String>> {
        assert_eq!(side == Side::Left, self.0.is_empty());
        self.0
            .push(value.clone().left().map_or_else(|| value.right().unwrap(), |id| id.to_string()));
        vec![self.snapshot()]
    }

    fn on_close(&mut self) -> Vec<Vec<String>> {
        vec![[self.snapshot(), vec!["closed".into()]].concat()]
    }

    fn snapshot(&self) -> Vec<String> {
        self.0.clone()
    }
}

#[test]
fn a_logic_sees_its_left_item_then_its_matches_in_order_and_no_item_vanishes() {
    let resumed = Arc::new(AtomicUsize::new(0));
    check(8, |rng, flow| {
        let ([a, b], (min, max, gaps), resumed) =
            ([0, 100].map(|first| Input::random(rng, first)), interval(rng), Arc::clone(&resumed));
        let out = a.keyed(flow).interval(
            &b.keyed(flow).map(|(key, id)| (key, id.to_string())),
            gaps,
            move |snapshot| {
                resumed.fetch_add(snapshot.is_some().into(), Ordering::Relaxed);
                Diary(snapshot.unwrap_or_default())
            },
        );
        let mut expected = Vec::new();
        for left in &a.accepted {
            let ids = [left.id].into_iter().chain(b.near(left, min, max)).map(|id| id.to_string());
            let all: Vec<_> = ids.chain(["closed".into()]).collect();
            expected.extend((1..=all.len()).map(|length| all[..length].join(" ")));
        }
        expected.extend(
            b.accepted
                .iter()
                .filter(|right| a.near(right, -max, -min).is_empty())
                .map(|right| format!("unpaired {}", right.id)),
        );
        expected.extend(a.late.iter().map(|left| format!("Left({})", left.id)));
        expected.extend(b.late.iter().map(|right| format!("Right(\"{}\")", right.id)));
        let down = out.down.map(|(_, diary)| diary.join(" "));
        (
            down.merge(&out.unpaired.map(|(_, id)| format!("unpaired {id}")))
                .merge(&out.late.map(|(_, item)| format!("{item:?}"))),
            expected,
        )
    });
    assert!(resumed.load(Ordering::Relaxed) > 0, "no logic was ever restored");
}

#[test]
fn the_modes_equal_a_plain_loop() {
    check(12, |rng, flow| {
        let ([a, b, c, d], (min, max, gaps)) =
            ([0, 100, 200, 300].map(|first| Input::random(rng, first)), interval(rng));
        let mode = [JoinMode::Complete, JoinMode::Final, JoinMode::Running, JoinMode::Product]
            [rng.usize(..4)];
        let (left, rights, inputs) =
            (a.keyed(flow), [&b, &c, &d].map(|input| input.keyed(flow)), [&b, &c, &d]);
        let joined = match rng.bool() {
            true => left.join_interval(&rights[..], gaps, mode).down.map(|(_, result)| result),
            false => {
                let wide = rights[1].map(|(key, id)| (key, u64::from(id)));
                let out = left.join_interval((&rights[0], &wide, &rights[2]), gaps, mode);
                out.down.map(|(_, (a, (b, c, d)))| (a, vec![b, c.map(|c| c as u32), d]))
            }
        };
        let mut expected = Vec::new();
        for left in &a.accepted {
            let (mut slots, mut rows) = (vec![None; 3], Vec::new());
            rows.extend((mode == JoinMode::Running).then(|| slots.clone()));
            for (offset, input) in
                (min..=max).flat_map(|offset| (0..3).map(move |input| (offset, input)))
            {
                for id in inputs[input].near(left, offset, offset) {
                    slots[input] = Some(id);
                    rows.extend((mode == JoinMode::Running).then(|| slots.clone()));
                    if mode == JoinMode::Complete && !slots.contains(&None) {
                        rows.push(std::mem::replace(&mut slots, vec![None; 3]));
                    }
                }
            }
            rows.extend((mode == JoinMode::Final).then_some(slots));
            if mode == JoinMode::Product {
                rows = inputs.iter().fold(vec![Vec::new()], |rows, input| {
                    let mut ids: Vec<_> =
                        input.near(left, min, max).into_iter().map(Some).collect();
                    ids.resize(ids.len().max(1), None);
                    rows.iter()
                        .flat_map(|row| ids.iter().map(|id| [&row[..], &[*id]].concat()))
                        .collect()
                });
            }
            expected.extend(rows.into_iter().map(|row| (left.id, row)));
        }
        (joined, expected)
    });
}

/// A window that closed too early, because the join's lag was wrong, would come out twice.
#[test]
fn windows_after_a_join_fold_in_time_order() {
    check(12, |rng, flow| {
        let ([a, b], (min, max, gaps)) =
            ([0, 100].map(|first| Input::random(rng, first)), interval(rng));
        let (size, kind) = (rng.i64(2..9), rng.u8(..4));
        let windows = [
            Windows::fixed(nanos(size)),
            Windows::sliding(nanos(size), nanos(2)),
            Windows::sessions(nanos(size / 2)),
            Windows::global(),
        ];
        let (windows, left, right) =
            (windows[usize::from(kind)].with_offset(nanos(1)), a.keyed(flow), b.keyed(flow));
        let joined = if rng.bool() {
            left.left_join(&right, gaps)
        } else {
            left.join_interval(&right, gaps, JoinMode::Final).down
        };
        let lone = joined.filter(|(_, (_, right))| right.is_none()).map(|(key, (id, _))| (key, id));
        let mut expected: Vec<(u8, (crate::Window, Vec<u32>))> = Vec::new();
        for event in a.accepted.iter().filter(|left| b.near(left, min, max).is_empty()) {
            for window in windows.containing(EventTime(event.time)) {
                let is_same = |other: &crate::Window| {
                    if kind == 2 { other.end > window.start } else { *other == window }
                };
                match expected
                    .iter_mut()
                    .find(|(key, (other, _))| *key == event.key && is_same(other))
                {
                    Some((_, (other, ids))) => {
                        other.end = window.end;
                        ids.push(event.id);
                    }
                    None => expected.push((event.key, (window, vec![event.id]))),
                }
            }
        }
        (lone.fold_windows(windows, Vec::new, Vec::push), expected)
    });
}
