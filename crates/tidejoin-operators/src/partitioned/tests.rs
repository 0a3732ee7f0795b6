use fastrand::Rng;

use super::*;
use crate::interval::{Interval, Mode, Modes};
use crate::sequence::{Last, Lateral, Lookback};
use crate::spill::Spilling;
use crate::testing::{Cluster, Event, Ids, Limit, events, ids, keyed, memory};

fn plain(deciding: Deciding, range: Range, has_limits: bool) -> Box<dyn Operator> {
    let interval = |mode| Box::new(Interval::new(range, 1, Modes::new(mode, 1, ids())));
    match deciding {
        Deciding::All => interval(Mode::Product),
        Deciding::Earliest => interval(Mode::Next),
        Deciding::Latest => {
            let lookback = if has_limits { Lookback::All } else { Lookback::Last };
            Box::new(Lateral::new(vec![range], lookback, false, Box::new(Last(ids()))))
        }
    }
}

fn by_loop(
    inputs: &[Vec<Event>; 2],
    deciding: Deciding,
    range: Range,
    limit: Option<Limit>,
) -> Vec<Ids> {
    let mut rows = Vec::new();
    for left in &inputs[LEFT] {
        let (start, end) = range.around(EventTime(left.time));
        let end = limit.map_or(end, |limit| end.min(limit(left).1));
        let found = inputs[RIGHT].iter().filter(|right| {
            left.key.is_some()
                && left.key == right.key
                && (start..=end).contains(&EventTime(right.time))
        });
        let found = match deciding {
            Deciding::All => Vec::from_iter(found),
            Deciding::Latest => Vec::from_iter(found.max_by_key(|right| (right.time, right.id))),
            Deciding::Earliest => Vec::from_iter(found.max_by_key(|right| (-right.time, right.id))),
        };
        rows.extend(found.iter().map(|right| vec![Some(left.id), Some(right.id)]));
        rows.extend(found.is_empty().then(|| vec![Some(left.id), None]));
    }
    rows.sort();
    rows
}

#[test]
fn equals_a_plain_loop_in_any_order_and_any_memory() {
    for seed in 0..900 {
        let mut rng = Rng::with_seed(seed);
        let deciding = [Deciding::All, Deciding::Latest, Deciding::Earliest][seed as usize % 3];
        let min = rng.i64(-20..6);
        let max = min + rng.i64(-1..25);
        let range = Range { min: rng.bool().then_some(min), max: (rng.u8(..5) > 0).then_some(max) };
        let own_end: Limit = |row| (EventTime::START, EventTime(row.time + row.value));
        let limit = Some(own_end).filter(|_| deciding == Deciding::Latest && rng.bool());
        let (keys, has_bytes) = (rng.u8(1..20), rng.bool());
        let inputs = [(); 2].map(|()| {
            let mut rows = events(&mut rng, keys);
            rng.shuffle(&mut rows);
            // Even keys are short.
            rows.iter_mut()
                .for_each(|row| row.key = row.key.map(|key| key << u8::from(!has_bytes)));
            rows
        });
        let most = [1, 3_000, 8_000, usize::MAX, usize::MAX][rng.usize(..5)];
        let build = || -> Box<dyn Operator> {
            let partitioned = move || -> Result<Box<dyn Operator>> {
                let plain = move || Ok(plain(deciding, range, limit.is_some()));
                Ok(Box::new(Partitioned::<Vec<Event>, _>::new(plain, range, deciding)?))
            };
            Box::new(
                Spilling::<Vec<Event>, _>::new(partitioned, 2, Share::new(0, 1), memory(most))
                    .unwrap(),
            )
        };
        let (mut cluster, mut rests) =
            (Cluster::new(&build, 2), [&inputs[LEFT][..], &inputs[RIGHT]]);
        let left_share = rng.u8(1..10);
        while cluster.watermarks != [EventTime::END; 2] {
            let port = usize::from(rng.u8(..10) >= left_share);
            let now = rests[port].split_off(..rng.usize(..20).min(rests[port].len())).unwrap();
            cluster.push(port, keyed(now, limit.filter(|_| port == LEFT)));
            let least = rests[port].iter().map(|row| EventTime(row.time)).min();
            cluster.advance(port, least.unwrap_or(EventTime::END));
        }
        cluster.output.sort();
        let expected = by_loop(&inputs, deciding, range, limit);
        assert_eq!(cluster.output, expected, "seed {seed}: {deciding:?} {range:?}");
        assert_eq!(cluster.rows_held(), 0);
    }
}

#[test]
fn holds_only_the_right_rows_that_may_be_wanted() {
    let row = |key, time: i64| Event { id: time as u64, key: Some(key), time, value: 0 };
    let range = Range::new(-10, 0);
    for (deciding, wanted) in [(Deciding::All, 11), (Deciding::Latest, 1), (Deciding::Earliest, 11)]
    {
        let build = || -> Box<dyn Operator> {
            let plain = move || Ok(plain(deciding, range, false));
            Box::new(Partitioned::<Vec<Event>, _>::new(plain, range, deciding).unwrap())
        };
        let mut cluster = Cluster::new(&build, 2);
        cluster.push(LEFT, keyed(&[row(0, 50)], None));
        cluster.advance(LEFT, EventTime::END);
        let right = (0..100).rev().flat_map(|time| [row(0, time), row(1, time)]);
        cluster.push(RIGHT, keyed(&Vec::from_iter(right), None));
        assert_eq!(cluster.rows_held(), 1 + wanted, "{deciding:?}");
    }
}
