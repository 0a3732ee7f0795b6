//! Each consumer against a plain loop, after every step: nothing comes early and nothing comes late.

use fastrand::Rng;

use super::*;
use crate::testing::{Cluster, Event, Ids, Limit, events, ids, keyed};
use crate::{Batch, EventTime, Operator, Output, Picks, Range, Result};

/// A summary that depends on the order of its rows, and that can go on from a carry.
fn digest(carry: u64, ids: impl IntoIterator<Item = u64>) -> u64 {
    ids.into_iter().fold(carry, |digest, id| digest.wrapping_mul(1_000_003).wrapping_add(id + 1))
}

/// Gives each row's id, and then the count and the digest of each frame, from its own copy of the ids.
#[derive(Default)]
struct Digests(Vec<(u64, Vec<u64>)>);

impl Digests {
    fn of(&mut self, key: KeyId) -> &mut (u64, Vec<u64>) {
        self.0.resize(self.0.len().max(key as usize + 1), Default::default());
        &mut self.0[key as usize]
    }
}

fn id_at(picks: &Picks<'_, Vec<Event>>, index: usize) -> Option<u64> {
    picks.get(index).map(|(rows, row)| rows[row].id)
}

impl Follower<Vec<Event>> for Digests {
    fn append(&mut self, keys: &[KeyId], rows: Picks<'_, Vec<Event>>) -> Result<()> {
        keys.iter().enumerate().for_each(|(row, key)| self.of(*key).1.extend(id_at(&rows, row)));
        Ok(())
    }

    fn drop_first(&mut self, key: KeyId, count: usize) {
        let (carry, ids) = self.of(key);
        *carry = digest(*carry, ids.drain(..count));
    }

    fn clear(&mut self, key: KeyId) {
        *self.of(key) = Default::default();
    }

    fn save(&self, keys: &[KeyId]) -> Result<Vec<Event>> {
        let carry =
            |key: &KeyId| Event { id: self.0[*key as usize].0, key: None, time: 0, value: 0 };
        Ok(keys.iter().map(carry).collect())
    }

    fn load(&mut self, keys: &[KeyId], carries: &Vec<Event>) -> Result<()> {
        keys.iter().zip(carries).for_each(|(key, carry)| self.of(*key).0 = carry.id);
        Ok(())
    }
}

impl Summarize<Vec<Event>> for Digests {
    fn follower(&mut self) -> Option<&mut dyn Follower<Vec<Event>>> {
        Some(self)
    }

    fn cost(&self, rows: usize) -> usize {
        rows
    }

    fn evaluate(&mut self, probes: &Probes<'_, Vec<Event>>, out: &mut Output) -> Result<()> {
        let row = |probe: usize| {
            let mut row = vec![id_at(&probes.rows, probe)];
            for span in probes.spans.iter().map(|spans| spans[probe]) {
                let (carry, ids) =
                    probes.keys[probe].map(|key| self.of(key).clone()).unwrap_or_default();
                let ids = &ids[span.start..span.end];
                let stored = probes.history(probe)[span.start..span.end].iter().copied().map(Some);
                let stored = probes.pick(stored);
                assert!(ids.iter().enumerate().all(|(at, id)| id_at(&stored, at) == Some(*id)));
                let carry = if span.folded > 0 { carry } else { 0 };
                row.extend([span.count(), digest(carry, ids.iter().copied())].map(Some));
            }
            row
        };
        out.emit(0, Batch::new((0..probes.keys.len()).map(row).collect::<Vec<Ids>>()));
        Ok(())
    }
}

fn summary(rows: &[&Event]) -> [Option<u64>; 2] {
    [rows.len() as u64, digest(0, rows.iter().map(|row| row.id))].map(Some)
}

/// The rows with the key of `own`, in order.
fn partition<'a>(rows: &'a [Event], own: &Event) -> Vec<&'a Event> {
    let mut rows =
        Vec::from_iter(rows.iter().filter(|row| row.key.is_some() && row.key == own.key));
    rows.sort_by_key(|row| (row.time, row.id));
    rows
}

fn random_range(rng: &mut Rng) -> Range {
    let min = rng.i64(-10..6);
    let max = min + rng.i64(-1..14);
    Range { min: Some(min).filter(|_| rng.u8(..3) > 0), max: Some(max).filter(|_| rng.u8(..9) > 0) }
}

fn asof(range: Range) -> Box<dyn Operator> {
    Box::new(Lateral::new(vec![range], Lookback::Last, false, Box::new(Last(ids()))))
}

fn lateral(ranges: &[Range], lookback: Lookback) -> Box<dyn Operator> {
    Box::new(Lateral::new(ranges.to_vec(), lookback, false, Box::new(Digests::default())))
}

#[test]
fn a_lateral_equals_a_plain_loop_at_every_step() {
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let lookback = [Lookback::All, Lookback::Last, Lookback::Folded][seed as usize % 3];
        let count = if lookback == Lookback::Last { 1 } else { rng.usize(1..4) };
        let ranges = Vec::from_iter((0..count).map(|_| random_range(&mut rng)));
        let own_end: Limit = |row| (EventTime::START, EventTime(row.time + row.value));
        let limit = Some(own_end).filter(|_| lookback == Lookback::All && rng.bool());
        let keys = rng.u8(2..9);
        let inputs = [events(&mut rng, keys), events(&mut rng, keys)];
        let build = || {
            if lookback == Lookback::Last { asof(ranges[0]) } else { lateral(&ranges, lookback) }
        };
        Cluster::new(&build, 2).run(&mut rng, &inputs, &[limit], |cluster, arrived| {
            let row = |left: &Event| {
                let (rights, mut row) = (partition(arrived[1], left), vec![Some(left.id)]);
                for range in &ranges {
                    let (start, end) = range.around(EventTime(left.time));
                    let end = limit.map_or(end, |limit| end.min(limit(left).1));
                    if left.key.is_some() && !cluster.watermarks[1].is_past(end) {
                        return None;
                    }
                    let mut found = rights.clone();
                    found.retain(|right| (start..=end).contains(&EventTime(right.time)));
                    match lookback {
                        Lookback::Last => row.push(found.last().map(|right| right.id)),
                        _ => row.extend(summary(&found)),
                    }
                }
                Some(row)
            };
            let mut rows = Vec::from_iter(arrived[0].iter().filter_map(row));
            rows.sort();
            assert_eq!(cluster.output, rows, "seed {seed}: {lookback:?} {ranges:?}");
        });
    }
}

#[test]
fn an_asof_join_stores_only_the_right_rows_that_it_may_choose() {
    let row = |time: i64| Event { id: time as u64, key: Some(0), time, value: 0 };
    let build = || asof(Range { min: None, max: Some(0) });
    let mut cluster = Cluster::new(&build, 2);
    cluster.push(0, keyed(&[row(20), row(50)], None));
    cluster.advance(0, EventTime(97));
    cluster.push(1, keyed(&Vec::from_iter((0..100).map(row)), None));
    // Those at 20 and 50, and those from 97 on, for the left rows that are yet to come.
    assert_eq!(cluster.rows_held(), 2 + 5);
}

/// Rows that all have a key. With a `span`, each key's times are at most that far apart.
fn keyed_events(rng: &mut Rng, span: Option<i64>) -> Vec<Event> {
    let keys = rng.u8(1..5);
    let mut rows = events(rng, keys);
    for row in &mut rows {
        let window = span.map_or(0, |span| row.time.div_euclid(span + 1).rem_euclid(61));
        row.key = Some(row.key.unwrap_or_default() + 4 * window as u8);
    }
    rows
}

fn random_frame(rng: &mut Rng) -> Frame {
    let start = match rng.u8(..4) {
        0 => Edge::First,
        1 => Edge::BeforeTime(rng.i64(-9..3)),
        2 => Edge::BeforePeers,
        _ => Edge::BeforeRow(rng.i64(-4..2)),
    };
    let end = match rng.u8(..10) {
        0 => Edge::Last,
        1..4 => Edge::AfterTime(rng.i64(-3..6)),
        4..6 => [Edge::BeforePeers, Edge::AfterPeers][rng.usize(..2)],
        _ => Edge::BeforeRow(rng.i64(-2..4)),
    };
    Frame { start, end }
}

fn over(frames: &[Frame], span: Option<i64>, are_folded: bool) -> Box<dyn Operator> {
    let partitions =
        Partitions { span, tie_words: 1, is_null: |_| true, have_signs: false, are_folded };
    Box::new(Over::new(frames.to_vec(), partitions, Box::new(Digests::default())))
}

#[test]
fn over_equals_a_plain_loop_at_every_step() {
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let frames = Vec::from_iter((0..rng.usize(1..3)).map(|_| random_frame(&mut rng)));
        let (extent, span) =
            (Extent::of(frames.clone()), (rng.u8(..3) == 0).then(|| rng.i64(10..30)));
        let (input, are_folded) =
            (keyed_events(&mut rng, span), extent.has_first && rng.u8(..4) > 0);
        let expected = |own: &Event| {
            let rows = partition(&input, own);
            let at = rows.iter().position(|row| row.id == own.id).unwrap() as i64;
            let is_before = |edge, index: i64, row: &Event| match edge {
                Edge::First => false,
                Edge::Last => true,
                Edge::BeforeTime(offset) => row.time < own.time + offset,
                Edge::AfterTime(offset) => row.time <= own.time + offset,
                Edge::BeforePeers => row.time < own.time,
                Edge::AfterPeers => row.time <= own.time,
                Edge::BeforeRow(offset) => index < at + offset,
            };
            let summaries = frames.iter().flat_map(|frame| {
                let inside = (0..).zip(&rows).filter(|(index, row)| {
                    !is_before(frame.start, *index, row) && is_before(frame.end, *index, row)
                });
                summary(&Vec::from_iter(inside.map(|(_, row)| *row)))
            });
            let last_needed = rows.get((at as usize).saturating_add(extent.rows_ahead));
            let end = span.map_or(i64::MAX, |span| rows.last().unwrap().time + span);
            let due = last_needed.map_or(end, |row| row.time + extent.time_ahead);
            (Vec::from_iter([Some(own.id)].into_iter().chain(summaries)), EventTime(due))
        };
        let all = Vec::from_iter(input.iter().map(expected));
        let build = || over(&frames, span, are_folded);
        Cluster::new(&build, 1).run(&mut rng, std::slice::from_ref(&input), &[], |cluster, _| {
            let (output, context) = (&cluster.output, format!("seed {seed}: {frames:?} {span:?}"));
            assert!(output.windows(2).all(|pair| pair[0][0] != pair[1][0]), "twice, {context}");
            let mut found = 0;
            for (row, due) in &all {
                let is_out = output.binary_search(row).is_ok();
                assert!(
                    is_out || !cluster.watermarks[0].is_past(*due),
                    "{row:?} is late, {context}"
                );
                found += usize::from(is_out);
            }
            assert_eq!(found, output.len(), "a wrong row, {context}");
        });
    }
}

#[test]
fn sorting_gives_the_wanted_rows_as_the_watermark_passes_them() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut input = events(&mut rng, 1);
        input.iter_mut().for_each(|row| row.key = Some(crate::testing::SORTED));
        let skip = rng.u64(..6);
        let end = if rng.bool() { u64::MAX } else { skip + rng.u64(..30) };
        let build = || -> Box<dyn Operator> {
            let memory = crate::testing::memory([1, 1_000, usize::MAX][seed as usize % 3]);
            Box::new(Sorting::new(skip..end, false, ids(), Box::new(|| {}), memory))
        };
        let mut cluster = Cluster::new(&build, 1);
        cluster.can_spill = false;
        cluster.run(&mut rng, std::slice::from_ref(&input), &[], |cluster, _| {
            let mut rows = input.clone();
            rows.retain(|row| cluster.watermarks[0].is_past(EventTime(row.time)));
            rows.sort_by_key(|row| (row.time, row.id));
            let wanted = rows.iter().take(end as usize).skip(skip as usize);
            let rows = Vec::from_iter(wanted.map(|row| vec![Some(row.id)]));
            assert_eq!(cluster.in_order, rows, "seed {seed}");
        });
    }
}

#[test]
fn state_follows_the_frames_and_the_keys_not_the_input() {
    let so_far = Range { min: None, max: Some(0) };
    let laterals: [&dyn Fn() -> Box<dyn Operator>; 4] = [
        &|| asof(so_far),
        &|| lateral(&[Range::new(-3, 5), Range::new(-9, 0)], Lookback::All),
        &|| lateral(&[so_far, Range::new(-9, 0)], Lookback::Folded),
        &|| lateral(&[so_far], Lookback::Latest(2)),
    ];
    for build in laterals {
        assert!(Cluster::new(build, 2).peak(3_000, 20) < 200);
    }
    let frames = [
        (Edge::First, Edge::AfterPeers),
        (Edge::BeforeTime(-9), Edge::AfterTime(4)),
        (Edge::BeforeRow(-1), Edge::BeforeRow(2)),
    ];
    for (start, end) in frames {
        let build = || over(&[Frame { start, end }], None, start == Edge::First);
        assert!(Cluster::new(&build, 1).peak(3_000, 20) < 200, "{start:?}");
    }
}
