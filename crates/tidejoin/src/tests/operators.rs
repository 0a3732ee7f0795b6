//! The lifecycle of users' operators.

use tidejoin_runtime::Run;

use super::{Event, Input, check, collect, nanos, runs};
use crate::{Context, EventTime, Flow, Operator, Punctuation, Result, Windows};

/// Holds tuples back until the watermarks of all ports are past them, and checks the lifecycle.
struct Sorter {
    context: Context<Event>,
    is_ready: bool,
    held: Vec<Event>,
    watermarks: Vec<EventTime>,
}

impl Operator for Sorter {
    type Input = Event;
    type Output = Event;
    type Parameters = ();
    type Snapshot = (Vec<Event>, Vec<EventTime>);

    fn new(context: Context<Event>, (): &()) -> Result<Self> {
        assert!(
            context.submit_punctuation(Punctuation::Window, 0).is_err(),
            "the ports are not ready"
        );
        assert!(context.worker_index() < context.worker_count() && context.output_ports() == 2);
        Ok(Self {
            watermarks: vec![EventTime::START; context.input_ports()],
            context,
            is_ready: false,
            held: Vec::new(),
        })
    }

    fn all_ports_ready(&mut self) -> Result<()> {
        assert!(!std::mem::replace(&mut self.is_ready, true));
        Ok(())
    }

    fn process_tuple(&mut self, event: Event, port: usize) -> Result<()> {
        assert!(
            self.is_ready
                && self.context.time().0 == event.time
                && self.watermarks[port].0 <= event.time
        );
        self.held.push(event);
        Ok(())
    }

    fn process_punctuation(&mut self, punctuation: Punctuation, port: usize) -> Result<()> {
        let watermark =
            if let Punctuation::Watermark(time) = punctuation { time } else { EventTime::END };
        assert!(
            std::mem::replace(&mut self.watermarks[port], watermark) < watermark,
            "{punctuation:?} came twice"
        );
        let least = self.watermarks.iter().min().unwrap().0;
        let mut released = self.held.extract_if(.., |event| event.time < least);
        released.try_for_each(|event| {
            self.context.submit_tuple_at(event, event.id as usize % 2, EventTime(event.time))
        })
    }

    fn shutdown(&mut self) -> Result<()> {
        assert!(
            self.watermarks.iter().all(|watermark| *watermark == EventTime::END)
                && self.held.is_empty()
        );
        Ok(())
    }

    fn snapshot(&self) -> Self::Snapshot {
        (self.held.clone(), self.watermarks.clone())
    }

    fn restore(&mut self, snapshot: Self::Snapshot) {
        assert!(!self.is_ready);
        (self.held, self.watermarks) = snapshot;
    }
}

#[test]
fn an_operator_keeps_its_lifecycle_and_its_output_can_be_windowed() {
    check(6, |rng, flow| {
        let [a, b] = [0, 100].map(|first| Input::random(rng, first));
        let ports = vec![a.stream(flow).port_by(|event| event.key), b.stream(flow).port()];
        let odd =
            flow.operator::<Sorter>("sorter", (), ports, 2)[1].map(|event| (event.time, event.id));
        let counts = odd.fold_windows(Windows::fixed(nanos(1)), || 0, |count, _| *count += 1);
        let mut times: Vec<_> = a
            .accepted
            .iter()
            .chain(&b.accepted)
            .filter(|event| event.id % 2 == 1)
            .map(|event| event.time)
            .collect();
        times.sort_unstable();
        (
            counts.map(|(time, (_, count))| (time, count)),
            times.chunk_by(i64::eq).map(|run| (run[0], run.len())).collect(),
        )
    });
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// On worker 0, submits 0 to 9 with a window marker after each fifth.
    Counts,
    Forwards,
    Swallows,
    /// Submits at the end what it saw, with -1 for a marker.
    Records,
}

struct Marks(Context<Vec<i32>>, Role, Vec<i32>);

impl Operator for Marks {
    type Input = Vec<i32>;
    type Output = Vec<i32>;
    type Parameters = Role;
    type Snapshot = Vec<i32>;

    fn new(context: Context<Vec<i32>>, role: &Role) -> Result<Self> {
        Ok(Self(context, *role, Vec::new()))
    }

    fn all_ports_ready(&mut self) -> Result<()> {
        assert!(self.0.submit_tuple(Vec::new(), 1).is_err(), "there is one output port");
        for n in (0..10).filter(|_| self.1 == Role::Counts && self.0.worker_index() == 0) {
            self.0.submit_tuple(vec![n], 0)?;
            self.0.submit_punctuation(
                if n % 5 == 4 { Punctuation::Window } else { Punctuation::Final },
                0,
            )?;
        }
        Ok(())
    }

    fn process_tuple(&mut self, tuple: Vec<i32>, _: usize) -> Result<()> {
        self.2.extend(&tuple);
        if self.1 == Role::Records { Ok(()) } else { self.0.submit_tuple(tuple, 0) }
    }

    fn process_punctuation(&mut self, punctuation: Punctuation, _: usize) -> Result<()> {
        self.2.extend((punctuation == Punctuation::Window).then_some(-1));
        if self.1 == Role::Forwards { self.0.submit_punctuation(punctuation, 0) } else { Ok(()) }
    }

    fn shutdown(&mut self) -> Result<()> {
        if self.1 == Role::Records { self.0.submit_tuple(self.snapshot(), 0) } else { Ok(()) }
    }

    fn snapshot(&self) -> Vec<i32> {
        self.2.clone()
    }

    fn restore(&mut self, seen: Vec<i32>) {
        self.2 = seen;
    }
}

/// What each worker's last operator saw, behind one in `role`.
fn seen(role: Role, is_keyed: bool, run: &Run) -> Vec<Vec<i32>> {
    let flow = Flow::new();
    let counted = flow.operator::<Marks>("first", Role::Counts, Vec::new(), 1).remove(0);
    let passed = flow
        .operator::<Marks>("second", role, vec![counted.map(|tuple| tuple).port()], 1)
        .remove(0);
    let port = if is_keyed { passed.port_by(|tuple| tuple[0]) } else { passed.broadcast_port() };
    let receiver =
        collect(&flow.operator::<Marks>("third", Role::Records, vec![port], 1)[0], "seen");
    let stats = flow.run_as(run).unwrap();
    assert_eq!(stats.sinks[0].1.written as usize, run.options.workers.unwrap());
    receiver.try_iter().collect()
}

#[test]
fn window_markers_go_on_only_if_submitted_and_stay_in_order() {
    let all = [0, 1, 2, 3, 4, -1, 5, 6, 7, 8, 9, -1];
    for run in runs() {
        assert!(seen(Role::Forwards, false, &run).iter().all(|seen| *seen == all));
        assert!(
            seen(Role::Swallows, false, &run).iter().all(|seen| seen.iter().copied().eq(0..10))
        );
        let by_key = seen(Role::Forwards, true, &run);
        assert_eq!(by_key.concat().len(), 10 + 2 * by_key.len());
        assert!(
            by_key
                .iter()
                .all(|seen| seen.iter().eq(all.iter().filter(|n| **n < 0 || seen.contains(n)))),
            "{by_key:?}"
        );
    }
}

/// Submits two tuples at the final marker, and one more as it shuts down.
struct Closing(Context<(u8, u8)>);

impl Operator for Closing {
    type Input = Event;
    type Output = (u8, u8);
    type Parameters = ();
    type Snapshot = ();

    fn new(context: Context<(u8, u8)>, _: &()) -> Result<Self> {
        Ok(Self(context))
    }

    fn process_tuple(&mut self, _: Event, _: usize) -> Result<()> {
        Ok(())
    }

    fn process_punctuation(&mut self, punctuation: Punctuation, _: usize) -> Result<()> {
        let is_due = punctuation == Punctuation::Final && self.0.worker_index() == 0;
        [1, 2].into_iter().filter(|_| is_due).try_for_each(|n| self.0.submit_tuple((0, n), 0))
    }

    fn shutdown(&mut self) -> Result<()> {
        if self.0.worker_index() == 0 { self.0.submit_tuple((0, 3), 0) } else { Ok(()) }
    }

    fn snapshot(&self) {}

    fn restore(&mut self, (): ()) {}
}

#[test]
fn tuples_with_no_cause_keep_their_order_from_one_handler_to_the_next() {
    check(2, |rng, flow| {
        let ports = vec![Input::random(rng, 0).stream(flow).port()];
        let closing = flow.operator::<Closing>("closing", (), ports, 1);
        let all = closing[0]
            .fold_windows(Windows::global(), Vec::new, |all: &mut Vec<u8>, n| all.push(n));
        (all.map(|(_, (_, all))| all), vec![vec![1, 2, 3]])
    });
}
