//! Side inputs: their views, their mappings, and how long their windows live.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::mpsc::channel;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidejoin_runtime::Run;

use super::{Input, check, collect, nanos};
use crate::{Clock, EventTime, Flow, Stream, Window, WindowMappingFn, Windows};

/// The fixed window of this size that is some windows before the stock one, and the lookback that
/// it owns up to.
struct Shifted {
    size: i64,
    back: i64,
    declared: i64,
}

impl WindowMappingFn for Shifted {
    fn side_input_window(&self, main: Window) -> Window {
        let Window { start, end } = Windows::fixed(nanos(self.size)).side_input_window(main);
        Window { start: start.minus(self.back * self.size), end: end.minus(self.back * self.size) }
    }

    fn maximum_lookback(&self) -> Duration {
        nanos(self.declared * self.size)
    }
}

fn window(start: i64, end: i64) -> Window {
    Window { start: EventTime(start), end: EventTime(end) }
}

#[test]
fn the_stock_mappings_go_by_the_last_instant() {
    let sliding = Windows::sliding(nanos(1_000), nanos(300)).with_offset(nanos(40));
    assert_eq!(sliding.side_input_window(window(0, 1_041)), window(340, 1_340));
    assert_eq!(sliding.side_input_window(window(0, 1_040)), window(40, 1_040));
    assert_eq!(sliding.side_input_window(window(-900, -259)), window(-1_160, -160));
    assert_eq!(Windows::fixed(nanos(10)).side_input_window(window(-25, -10)), window(-20, -10));
    assert_eq!(Windows::global().side_input_window(window(0, 1)), window(i64::MIN, i64::MAX));
}

#[test]
fn each_item_gets_its_whole_side_window_and_the_watermark_waits_for_it() {
    check(12, |rng, flow| {
        let ([main, side], size, back) =
            ([0, 100].map(|first| Input::random(rng, first)), rng.i64(1..9), rng.i64(-2..3));
        let windows = Windows::sliding(nanos(6), nanos(3));
        let lists = side.stream(flow).map(|event| event.id).as_list(Windows::fixed(nanos(size)));
        let mapping = || Shifted { size, back, declared: back.max(0) };
        let events = main.stream(flow);
        // A second consumer, which lets go of the windows sooner.
        events.map_with_side(windows, &lists, |_, _, _| ()).inspect(|()| ());
        let mapped = events.map_with_side(windows, &lists.mapped_by(mapping()), |event, _, ids| {
            (event.id, ids.clone())
        });
        let expected = main.accepted.iter().map(|event| {
            let ids = |Window { start, end }| {
                side.accepted
                    .iter()
                    .filter(|e| (start.0..end.0).contains(&e.time))
                    .map(|e| e.id)
                    .collect()
            };
            (
                event.id,
                windows
                    .containing(EventTime(event.time))
                    .map(|main| ids(mapping().side_input_window(main)))
                    .collect(),
            )
        });
        let by_item = mapped.fold_windows(Windows::fixed(nanos(1)), Vec::new, Vec::push);
        (
            by_item.map(|(id, (_, lists))| (id, lists)),
            expected.collect::<Vec<(u32, Vec<Vec<u32>>)>>(),
        )
    });
}

#[test]
fn a_map_of_folded_windows_and_a_singleton_with_its_default() {
    check(5, |rng, flow| {
        let ([main, side], windows) =
            ([0, 100].map(|first| Input::random(rng, first)), Windows::fixed(nanos(3)));
        let counts = side
            .keyed(flow)
            .fold_windows(windows, || 0, |count, _| *count += 1)
            .map(|(key, (_, count))| (key, count));
        let zeros =
            counts.filter(|(key, _)| *key == 0).map(|(_, count)| count).as_singleton(windows, 99);
        let own = main.stream(flow).map_with_side(
            windows,
            &counts.as_map(windows),
            |event, _, counts| (event.id, counts.get(&event.key).copied()),
        );
        let count = |key, time: i64| {
            side.accepted
                .iter()
                .filter(|e| e.key == key && e.time.div_euclid(3) == time.div_euclid(3))
                .count()
        };
        let count = |key, time| Some(count(key, time)).filter(|count| *count > 0);
        let expected = main.accepted.iter().map(|event| {
            ((event.id, count(event.key, event.time)), count(0, event.time).unwrap_or(99))
        });
        (own.map_with_side(windows, &zeros, |own, _, zeros| (own, *zeros)), expected.collect())
    });
}

fn ticks(flow: &Flow, name: &str, count: i64) -> Stream<i64> {
    flow.iter(name, 0..count, Clock::event(|tick| EventTime(*tick), Duration::ZERO))
}

#[test]
fn what_would_give_a_wrong_answer_is_an_error() {
    let error = |side: fn(Stream<i64>) -> crate::SideInput<i64>| {
        let flow = Flow::new();
        let side = side(ticks(&flow, "side", 9));
        ticks(&flow, "main", 9)
            .map_with_side(Windows::fixed(nanos(1)), &side, |_, _, _| ())
            .inspect(|()| ());
        flow.run_as(&Run::on(2)).unwrap_err().to_string()
    };
    fn ones(side: Stream<i64>) -> crate::SideInput<i64> {
        side.as_singleton(Windows::fixed(nanos(1)), 0)
    }
    assert!(
        error(|side| ones(side).mapped_by(Shifted { size: 1, back: 2, declared: 1 }))
            .contains("maximum_lookback")
    );
    assert!(
        error(|side| ones(side).mapped_by(Windows::fixed(nanos(2))))
            .contains("not one of the side input's windows")
    );
    assert!(
        error(|side| side.as_singleton(Windows::fixed(nanos(2)), 0))
            .contains("a singleton has 2 items")
    );
    assert!(
        error(|side| side.as_singleton(Windows::sessions(nanos(2)), 0))
            .contains("sessions cannot be a side input")
    );
}

static ALIVE: AtomicI64 = AtomicI64::new(0);

/// A value that counts its copies.
#[derive(Serialize, Deserialize)]
struct Counted(i64);

impl Counted {
    fn new(value: i64) -> Self {
        ALIVE.fetch_add(1, Ordering::Relaxed);
        Self(value)
    }
}

impl Clone for Counted {
    fn clone(&self) -> Self {
        Self::new(self.0)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        ALIVE.fetch_sub(1, Ordering::Relaxed);
    }
}

#[test]
fn side_state_stays_flat_however_long_the_stream() {
    let (flow, windows) = (Flow::new(), Windows::fixed(nanos(1)));
    let side =
        ticks(&flow, "side", 20_000).map(Counted::new).as_singleton(windows, Counted::new(-1));
    let earlier = side.mapped_by(Shifted { size: 1, back: 50, declared: 50 });
    let main = ticks(&flow, "main", 20_000);
    main.map_with_side(windows, &side, |tick, _, now| assert_eq!(now.0, tick)).inspect(|()| ());
    let alive = main.map_with_side(windows, &earlier, |tick, _, before| {
        assert_eq!(before.0, (tick - 50).max(-1));
        ALIVE.load(Ordering::Relaxed)
    });
    let alive = collect(&alive, "alive");
    flow.run_as(&Run { batch_size: Some(10), ..Run::on(1) }).unwrap();
    let peak = alive.try_iter().max().unwrap();
    assert!((50..1_000).contains(&peak), "{peak} side values were alive at once");
}

#[test]
fn side_windows_outlive_the_faster_of_two_consumers() {
    let (flow, windows, (sender, slow)) = (Flow::new(), Windows::fixed(nanos(1)), channel());
    let side = ticks(&flow, "side", 2_000).as_singleton(windows, -1);
    // The slow stream starts only when the fast one has been through every window.
    let mut sender = Some(sender);
    ticks(&flow, "fast", 2_000).map_with_side(windows, &side, |_, _, side| *side).for_each(
        "fast",
        move |tick| {
            if let Some(sender) = sender.take_if(|_| tick == 1_999) {
                (0..2_000).for_each(|tick| sender.send(tick).unwrap());
            }
        },
    );
    let slow = flow.channel("slow", slow, Clock::event(|tick| EventTime(*tick), Duration::ZERO));
    let found = collect(&slow.map_with_side(windows, &side, |_, _, side| *side), "slow");
    flow.run_as(&Run { batch_size: Some(10), ..Run::on(2) }).unwrap();
    assert!(found.try_iter().eq(0..2_000));
}
