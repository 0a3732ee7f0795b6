//! The join on the runtime against a nested loop, and the promises of the readers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;
use tidejoin_graph::{
    Connector, Cursor, Graph, Next, Offset, Partition, PartitionReader, Records, Sink, SinkWriter,
    Sorted, Source, Start, Stream, Waiting,
};
use tidejoin_operators::join::{Join, Kind};
use tidejoin_operators::{
    Batch, Error, EventTime, Keyed, Keys, Output, Range, Result, Side, Stateless,
};
use tidejoin_runtime::Run;

/// An id, a key and a time.
type Event = (u32, u64, i64);
type Pair = [Option<u32>; 2];

struct Events(Vec<Event>, Vec<EventTime>);

impl Records for Events {
    fn times(&self) -> &[EventTime] {
        &self.1
    }

    fn counts(&self) -> (usize, usize) {
        (self.0.len(), 0)
    }

    fn offset(&self, row: usize) -> Offset {
        Offset(self.0[row].0.into())
    }

    fn describe(&self, offset: Offset) -> String {
        format!("event {}", offset.0)
    }

    fn split(self: Box<Self>, late: &[u32]) -> Result<Sorted> {
        let rows = (0..).zip(self.0).filter(|(row, _)| !late.contains(row));
        let accepted = Batch::new(rows.map(|(_, event)| event).collect::<Vec<_>>());
        Ok(Sorted { accepted: Some(accepted), ..Sorted::default() })
    }
}

type OnRead = Arc<dyn Fn(&[Event]) + Send + Sync>;

struct Reader(VecDeque<Vec<Event>>, OnRead);

impl PartitionReader for Reader {
    fn cursor(&self) -> Cursor {
        Cursor::new(self.0.len())
    }

    fn next_with_timeout(&mut self, _: Instant, _: Duration) -> Result<Next> {
        Ok(self.0.pop_front().map_or(Next::Finished, |events| {
            (self.1)(&events);
            let times = events.iter().map(|event| EventTime(event.2)).collect();
            Next::Records(Box::new(Events(events, times)))
        }))
    }
}

/// Batches of events, what to call as each is read, and whether they need a thread.
#[derive(Clone)]
struct Given {
    batches: VecDeque<Vec<Event>>,
    on_read: OnRead,
    is_live: bool,
}

fn partition(
    events: &[Event],
    batch: usize,
    on_read: impl Fn(&[Event]) + Send + Sync + 'static,
) -> Given {
    Given {
        batches: events.chunks(batch).map(<[_]>::to_vec).collect(),
        on_read: Arc::new(on_read),
        is_live: false,
    }
}

struct Partitions(Vec<Given>);

impl Connector for Partitions {
    fn list(&self) -> Result<Vec<String>> {
        Ok((0..self.0.len()).map(|index| index.to_string()).collect())
    }

    fn partition(self: Arc<Self>, id: &str, rank: u32, start: Start) -> Result<Partition> {
        let Given { mut batches, on_read, is_live } = self.0[rank as usize].clone();
        let first_time = batches.front().map(|events| EventTime(events[0].2));
        batches.drain(..start.position()?.map_or(0, |left: usize| batches.len() - left));
        let waiting = if is_live { Waiting::Blocks } else { Waiting::Never };
        Ok(Partition { first_time, waiting, ..Partition::new(id, || Ok(Reader(batches, on_read))) })
    }
}

fn source(graph: &mut Graph, partitions: Vec<Given>, delay: i64) -> Stream {
    graph.source(Source::new("events", Arc::new(Partitions(partitions)), Some(delay))).accepted
}

struct Call<F>(F);

impl<F: Fn(Batch) -> Result<()> + Send + Sync + 'static> Sink for Call<F> {
    fn writer(self: Arc<Self>, _: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(Caller(self)))
    }
}

struct Caller<F>(Arc<Call<F>>);

impl<F: Fn(Batch) -> Result<()>> SinkWriter for Caller<F> {
    fn write(&mut self, batch: Batch) -> Result<()> {
        (self.0.0)(batch)
    }
}

fn keyed(graph: &mut Graph, events: Stream) -> Stream {
    graph.stateless("key", &[events], |batch: Batch, out: &mut Output| {
        let events: Vec<Event> = batch.into_rows()?;
        let keys = Keys::of_words(events.iter().map(|event| event.1));
        let times = events.iter().map(|event| EventTime(event.2)).collect();
        out.emit(0, Batch::keyed(Keyed::new(events, keys, times)));
        Ok(())
    })
}

fn join(graph: &mut Graph, sides: [Stream; 2], kind: Kind, range: Range) -> Stream {
    let keyed = sides.map(|side| keyed(graph, side));
    graph.operator("join", keyed.map(|side| side.by_key(Some(0))).to_vec(), move |_| {
        let join = Join::<Vec<Event>>::new(
            kind,
            range,
            None,
            Box::new(|sides| {
                let pair = |i| [0, 1].map(|side| sides[side].get(i).map(|(rows, at)| rows[at].0));
                Ok(Batch::new((0..sides[0].rows.len()).map(pair).collect::<Vec<Pair>>()))
            }),
        );
        Ok(Box::new(join))
    })
}

fn nested_loop(sides: &[Vec<Event>; 2], kind: Kind, min: i64, max: i64) -> Vec<Pair> {
    let matches = |a: &Event, b: &Event| a.1 == b.1 && (min..=max).contains(&(b.2 - a.2));
    let mut pairs = Vec::new();
    for a in &sides[0] {
        pairs.extend(sides[1].iter().filter(|b| matches(a, b)).map(|b| [Some(a.0), Some(b.0)]));
    }
    for side in Side::BOTH.into_iter().filter(|side| kind.preserves(*side)) {
        let lone =
            sides[side].iter().filter(|event| pairs.iter().all(|pair| pair[side] != Some(event.0)));
        let padded: Vec<_> =
            lone.map(|event| Side::BOTH.map(|s| (s == side).then_some(event.0))).collect();
        pairs.extend(padded);
    }
    pairs.sort_unstable();
    pairs
}

#[test]
fn the_join_equals_a_nested_loop_on_the_rows_that_were_not_late() {
    for seed in 0..120 {
        let mut rng = Rng::with_seed(seed);
        let (mut accepted, mut ids) = ([vec![], vec![]], 0..);
        let (delay, batch, mut late) = (rng.i64(0..6), rng.usize(1..40), 0);
        let sides = Side::BOTH.map(|side| {
            let partitions = (0..rng.u8(..4)).map(|_| {
                let start = rng.i64(-40..40);
                let event = |(i, id)| (id, rng.u64(..5), start + i - rng.i64(0..8));
                let events: Vec<Event> = (0..80).zip(&mut ids).map(event).collect();
                for (i, event) in events.iter().enumerate() {
                    match events[..i].iter().any(|before| event.2 < before.2 - delay) {
                        true => late += 1,
                        false => accepted[side].push(*event),
                    }
                }
                Given { is_live: rng.u8(..4) == 0, ..partition(&events, batch, |_| {}) }
            });
            partitions.collect::<Vec<_>>()
        });
        let kind = [Kind::Inner, Kind::Left, Kind::Right, Kind::Full][seed as usize % 4];
        let (min, width) = (rng.i64(-9..5), rng.i64(0..9));
        let (output, state) =
            (Arc::new(Mutex::new(Vec::<Pair>::new())), tempfile::tempdir().unwrap());
        let stop_after = (seed % 3 == 0).then(|| rng.u64(60..200) / batch as u64 + 1);
        let stats = loop {
            let (mut graph, rows) = (Graph::default(), Arc::clone(&output));
            let sides = sides.clone().map(|partitions| source(&mut graph, partitions, delay));
            let joined = join(&mut graph, sides, kind, Range::new(min, min + width));
            if seed % 5 < 3 {
                graph.allow_lead(joined, sides, [Some(min + width), Some(-min)]);
            }
            let collect = move |batch: Batch| {
                batch.into_rows().map(|mut pairs| rows.lock().append(&mut pairs))
            };
            graph.sink("pairs", &[joined], Arc::new(Call(collect)));
            let mut run = Run { serialize: rng.bool(), stop_after, ..Run::on(rng.usize(1..5)) };
            run.options.state = stop_after.map(|_| state.path().display().to_string());
            let stats = tidejoin_runtime::execute(graph, &run).unwrap();
            if stats.has_finished {
                break stats;
            }
        };
        output.lock().sort_unstable();
        assert_eq!(*output.lock(), nested_loop(&accepted, kind, min, min + width), "seed {seed}");
        assert_eq!(
            stats.sources.iter().map(|(_, counts)| counts.late).sum::<u64>(),
            late,
            "seed {seed}"
        );
        assert_eq!(stats.sinks[0].1.written, output.lock().len() as u64);
    }
}

fn ticks(range: std::ops::Range<i64>) -> Vec<Event> {
    range.map(|time| (time as u32, 0, time)).collect()
}

#[test]
fn no_source_runs_far_ahead_and_a_file_is_opened_in_its_turn() {
    for workers in [1, 3] {
        let (mut graph, slow_at) = (Graph::default(), Arc::new(AtomicI64::new(0)));
        let at = Arc::clone(&slow_at);
        source(
            &mut graph,
            vec![partition(&ticks(0..2_000), 1, move |events| {
                at.store(events[0].2, Ordering::SeqCst)
            })],
            0,
        );
        let files = [0..1_000, 1_000..2_000].map(|times| {
            let (at, start) = (Arc::clone(&slow_at), times.start);
            partition(&ticks(times), 20, move |events| {
                let allowed = if events[0].2 == start { 0 } else { 120 };
                assert!(
                    events[0].2 <= at.load(Ordering::SeqCst) + allowed,
                    "{} is read early",
                    events[0].2
                );
            })
        });
        source(&mut graph, files.into(), 0);
        let stats = tidejoin_runtime::execute(graph, &Run::on(workers)).unwrap();
        assert_eq!(stats.sources[1].1.read, 2_000);
    }
}

#[test]
fn the_sparser_source_of_a_join_is_read_ahead_by_its_interval_and_no_further() {
    const WIDTH: i64 = 5_000;
    for (workers, sparse) in [(1, 0), (1, 1), (3, 0), (3, 1)] {
        let (mut graph, sparse_at) = (Graph::default(), Arc::new(AtomicI64::new(0)));
        let (leads, at) = (Arc::new(Mutex::new(Vec::new())), Arc::clone(&sparse_at));
        let events = |step| Vec::from_iter((0..40_000).step_by(step).map(|t| (0, t as u64, t)));
        let seen = Arc::clone(&leads);
        let mut sides = [
            partition(&events(10), 2, move |events| at.store(events[0].2, Ordering::SeqCst)),
            partition(&events(1), 20, move |events| {
                let lead = sparse_at.load(Ordering::SeqCst) - events[0].2;
                seen.lock().extend((10_000..30_000).contains(&events[0].2).then_some(lead));
            }),
        ];
        sides.rotate_left(sparse);
        let sides = sides.map(|side| source(&mut graph, vec![side], 0));
        let joined = join(&mut graph, sides, Kind::Inner, Range::new(0, WIDTH));
        graph.allow_lead(joined, sides, [Some(WIDTH), Some(0)]);
        graph.sink("pairs", &[joined], Arc::new(Call(|_| Ok(()))));
        let stats = tidejoin_runtime::execute(graph, &Run::on(workers)).unwrap();
        assert_eq!(stats.sinks[0].1.written, 4_000);
        let (leads, needed) = (leads.lock(), WIDTH * sparse as i64);
        assert_eq!(leads.len(), 1_000);
        assert!(leads.iter().all(|lead| (needed..needed + 400).contains(lead)), "{leads:?}");
    }
}

#[test]
fn a_slow_sink_holds_back_the_reader() {
    let (mut graph, written) = (Graph::default(), Arc::new(AtomicUsize::new(0)));
    let seen = Arc::clone(&written);
    let on_read =
        move |events: &[Event]| assert!(events[0].0 as usize <= seen.load(Ordering::SeqCst) + 60);
    let left = source(&mut graph, vec![partition(&ticks(0..400), 1, on_read)], 0);
    let keyed = keyed(&mut graph, left);
    let exchanged = graph.operator("exchange", vec![keyed.by_key(Some(0))], |_| {
        Ok(Box::new(Stateless(|batch, out: &mut Output| {
            out.emit(0, batch);
            Ok(())
        })))
    });
    let slow = move |batch: Batch| {
        std::thread::sleep(Duration::from_micros(200));
        written.fetch_add(batch.count(), Ordering::SeqCst);
        Ok(())
    };
    graph.sink("slow", &[exchanged], Arc::new(Call(slow)));
    assert_eq!(tidejoin_runtime::execute(graph, &Run::on(2)).unwrap().sinks[0].1.written, 400);
}

#[test]
fn the_worst_late_row_is_explained() {
    let mut graph = Graph::default();
    let events =
        [(0, 0, 10), (1, 0, 50), (2, 0, 48), (3, 0, 47), (4, 0, 20), (5, 0, 60), (6, 0, 55)];
    source(&mut graph, vec![partition(&events, 2, |_| {})], 2);
    let (_, counts) = tidejoin_runtime::execute(graph, &Run::on(1)).unwrap().sources.remove(0);
    let worst = counts.worst_late.unwrap();
    assert_eq!((counts.late, worst.delay_needed_ns, &*worst.set_by), (3, 30, "event 1"));
}

#[test]
fn an_error_on_one_worker_stops_all() {
    let mut graph = Graph::default();
    let events = source(&mut graph, vec![partition(&ticks(0..100), 1, |_| {})], 0);
    graph.sink("full", &[events], Arc::new(Call(|_| Err(Error::failed("the disk is full")))));
    assert_eq!(
        tidejoin_runtime::execute(graph, &Run::on(3)).unwrap_err().to_string(),
        "the disk is full"
    );
}
