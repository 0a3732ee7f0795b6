//! Each step of a typed flow against a plain model, on 1 and 3 workers, with rows as bytes, and
//! stopped and resumed from a checkpoint again and again, each time on another number of workers.

mod joins;
mod operators;
mod processes;
mod readers;
mod released;
mod resuming;
mod side_inputs;
mod stopping;

use std::fmt::Debug;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tidejoin_runtime::Run;

use crate::{Clock, Data, EventTime, Flow, Stream};

const DELAY: i64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Event {
    time: i64,
    id: u32,
    key: u8,
}

fn nanos(count: i64) -> Duration {
    Duration::from_nanos(count as u64)
}

/// One partition, with ties, negative times and late events. Ids rise in the order of arrival.
struct Input {
    all: Vec<Event>,
    /// In order of time, then of arrival.
    accepted: Vec<Event>,
    late: Vec<Event>,
}

impl Input {
    fn random(rng: &mut Rng, first_id: u32) -> Self {
        let event = |i: u32| Event {
            time: i64::from(i) - 20 - rng.i64(0..DELAY + 3),
            id: first_id + i,
            key: rng.u8(..3),
        };
        let all: Vec<_> = (0..60).map(event).collect();
        let is_late = |event: &Event| {
            all.iter().any(|before| before.id < event.id && event.time < before.time - DELAY)
        };
        let (late, mut accepted): (Vec<_>, Vec<_>) = all.iter().partition(|event| is_late(event));
        accepted.sort_unstable();
        Self { all, accepted, late }
    }

    fn stream(&self, flow: &Flow) -> Stream<Event> {
        let clock = Clock::event(|event: &Event| EventTime(event.time), nanos(DELAY));
        flow.iter(&format!("from {}", self.all[0].id), self.all.clone(), clock)
    }

    /// The ids, by key.
    fn keyed(&self, flow: &Flow) -> Stream<(u8, u32)> {
        self.stream(flow).key_by(|event| event.key).map(|(key, event)| (key, event.id))
    }

    /// The ids of the events with the key of `left`, from `min` to `max` after it, in order.
    fn near(&self, left: &Event, min: i64, max: i64) -> Vec<u32> {
        let near = self.accepted.iter().filter(|right| {
            right.key == left.key && (min..=max).contains(&(right.time - left.time))
        });
        near.map(|right| right.id).collect()
    }
}

fn runs() -> [Run; 2] {
    [
        Run { batch_size: Some(7), ..Run::on(1) },
        Run { batch_size: Some(3), serialize: true, ..Run::on(3) },
    ]
}

fn collect<T: Data>(stream: &Stream<T>, name: &str) -> Receiver<T> {
    let (sender, receiver) = channel();
    stream.send_to(name, sender);
    receiver
}

/// Checks, for each seed and each way of running, that the stream that `case` builds has the items
/// that it gives beside it.
fn check<T: Data + Ord + Debug>(seeds: u64, case: impl Fn(&mut Rng, &Flow) -> (Stream<T>, Vec<T>)) {
    let mut total = 0;
    let stopping = Run { batch_size: Some(2), stop_after: Some(12), ..Run::on(2) };
    for (seed, mut run) in (0..seeds)
        .flat_map(|seed| runs().into_iter().chain([stopping.clone()]).map(move |run| (seed, run)))
    {
        let (state, mut found) = (tempfile::tempdir().unwrap(), Vec::new());
        run.options.state = run.stop_after.map(|_| state.path().display().to_string());
        let mut expected = loop {
            let flow = Flow::new();
            let (stream, expected) = case(&mut Rng::with_seed(seed), &flow);
            let (receiver, outcome) = (collect(&stream, "checked"), flow.run_as(&run));
            found.extend(receiver.try_iter());
            let workers = run.options.workers.unwrap();
            match outcome {
                // An operator whose state is its worker's can resume only at the size before.
                Err(error) if error.to_string().contains("belong to the") => {
                    run.options.workers = Some((workers + 1) % 3 + 1)
                }
                outcome if outcome.clone().unwrap().has_finished => break expected,
                _ => run.options.workers = Some(workers % 3 + 1),
            }
        };
        found.sort();
        expected.sort();
        assert_eq!(found, expected, "seed {seed}: {run:?}");
        total += found.len();
    }
    assert!(total > 0, "the case gives nothing, so it proves nothing");
}

#[test]
fn steps_on_items_apply_to_the_late_ones_apart() {
    let shown = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let accepted = std::cell::RefCell::new(std::collections::BTreeMap::new());
    check(4, |rng, flow| {
        let ([a, b], shown) = ([0, 100].map(|first| Input::random(rng, first)), shown.clone());
        accepted.borrow_mut().insert(a.all.clone(), a.accepted.len() + b.accepted.len());
        let merged = a.stream(flow).merge(&b.stream(flow)).inspect(move |_| {
            shown.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        });
        let ids =
            merged.filter(|event| event.key > 0).flat_map(|event| vec![event.id; event.key.into()]);
        let model = |events: Vec<Event>, is_late| {
            events.into_iter().flat_map(move |event| vec![(is_late, event.id); event.key.into()])
        };
        let expected = model([a.accepted, b.accepted].concat(), false)
            .chain(model([a.late, b.late].concat(), true));
        (ids.map(|id| (false, id)).merge(&ids.late().map(|id| (true, id))), expected.collect())
    });
    assert_eq!(
        shown.load(std::sync::atomic::Ordering::Relaxed),
        3 * accepted.take().into_values().sum::<usize>()
    );
}

#[test]
fn a_flow_runs_as_a_cluster_and_resumes_in_one_process() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let [a, b] = [0, 100].map(|first| Input::random(&mut rng, first));
    let hosts = [(); 2]
        .map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|host| host.local_addr().unwrap().to_string());
    std::fs::write(folder.path().join("cluster.toml"), format!("hosts = {hosts:?}")).unwrap();
    let pairs = |process: Option<usize>, stop_after| {
        let (flow, mut run) = (Flow::new(), Run { batch_size: Some(2), stop_after, ..Run::on(2) });
        let [left, right] = [&a, &b].map(|input| {
            let (events, clock) = (
                input.all.clone(),
                Clock::event(|event: &Event| EventTime(event.time), nanos(DELAY)),
            );
            flow.replay(&input.all[0].id.to_string(), move || events.clone(), clock)
                .key_by(|event| event.key)
        });
        let joined = left.inner_join(&right, crate::Gaps::from_nanos(0, 9));
        let receiver = collect(&joined.map(|(_, (left, right))| (left.id, right.id)), "pairs");
        run.options = run.options.with_state(folder.path().join("state").display().to_string());
        (run.options.cluster, run.options.process) =
            (process.map(|_| folder.path().join("cluster.toml")), process);
        assert_eq!(flow.run_as(&run).unwrap().has_finished, stop_after.is_none());
        Vec::from_iter(receiver.try_iter())
    };
    let mut found = std::thread::scope(|scope| {
        [0, 1]
            .map(|process| scope.spawn(move || pairs(Some(process), Some(25))))
            .map(|thread| thread.join().unwrap())
            .concat()
    });
    assert!(!found.is_empty());
    found.extend(pairs(None, None));
    let mut expected: Vec<_> = a
        .accepted
        .iter()
        .flat_map(|left| b.near(left, 0, 9).into_iter().map(|right| (left.id, right)))
        .collect();
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found, expected);
}

#[test]
fn a_flow_that_makes_no_sense_is_refused_and_a_panic_is_an_error() {
    let error = |build: fn(&Flow, Stream<(u8, u32)>)| {
        let flow = Flow::new();
        build(&flow, Input::random(&mut Rng::with_seed(0), 0).keyed(&flow));
        flow.run_as(&Run::on(2)).unwrap_err().to_string()
    };
    assert!(
        error(|_, ids| drop(ids.inner_join(&ids.late(), crate::Gaps::from_nanos(0, 0))))
            .contains("needs a watermark")
    );
    assert!(
        error(|_, ids| drop(ids.merge(&Flow::new().iter("other", [], Clock::system()))))
            .contains("different flows")
    );
    assert!(
        error(|flow, _| drop(flow.iter("from 0", [1], Clock::system())))
            .contains("name of its own")
    );
    assert!(
        error(|_, ids| drop(ids.fold_windows(crate::Windows::fixed(nanos(0)), || 0, |_, _| ())))
            .contains("size above zero")
    );
    assert!(error(|_, ids| ids.for_each("out", |_| panic!("on purpose"))).contains("on purpose"));
}
