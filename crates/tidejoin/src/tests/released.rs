//! A flow that an earlier release left half done resumes, whole, in this one.
//!
//! Each archive in `tests/released` has the state of [`flow`], what it had given by then, and that
//! release's answer without a stop. The archives fit only this flow and these events, so cover a new
//! kind of step with a new flow.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::{
    Asof, AtEnd, Clock, Context, Data, Either, EventTime, Flow, Gaps, IntervalLogic, JoinMode,
    Operator, Options, Punctuation, Result, Side, Stream, Windows,
};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");

/// The events of each source at the stop, when each of two workers holds a full page of them.
const AT_THE_STOP: u32 = 9_000;
const EVENTS: u32 = 9_500;

type Outcome<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Clone, Serialize, Deserialize)]
struct Event {
    second: u32,
    note: Option<String>,
}

/// Lists the seconds of a left event and of its matches.
struct Matches(Vec<u32>);

impl IntervalLogic for Matches {
    type Left = u32;
    type Right = u32;
    type Output = Vec<u32>;
    type Snapshot = Vec<u32>;

    fn on_value(&mut self, _: Side, value: Either<u32, u32>) -> Vec<Vec<u32>> {
        let (Either::Left(second) | Either::Right(second)) = value;
        self.0.push(second);
        Vec::new()
    }

    fn on_close(&mut self) -> Vec<Vec<u32>> {
        vec![self.0.clone()]
    }

    fn snapshot(&self) -> Vec<u32> {
        self.0.clone()
    }
}

/// Sums the values of each key, and gives the sums at the end.
struct Totals(Context<(String, u32)>, BTreeMap<String, u32>);

impl Operator for Totals {
    type Input = (String, u32);
    type Output = (String, u32);
    type Parameters = ();
    type Snapshot = BTreeMap<String, u32>;

    fn new(context: Context<Self::Output>, (): &()) -> Result<Self> {
        Ok(Self(context, BTreeMap::new()))
    }

    fn process_tuple(&mut self, (key, value): Self::Input, _: usize) -> Result<()> {
        *self.1.entry(key).or_default() += value;
        Ok(())
    }

    fn process_punctuation(&mut self, punctuation: Punctuation, _: usize) -> Result<()> {
        if punctuation == Punctuation::Final {
            self.1.clone().into_iter().try_for_each(|total| self.0.submit_tuple(total, 0))?;
        }
        Ok(())
    }

    fn snapshot(&self) -> Self::Snapshot {
        self.1.clone()
    }

    fn restore(&mut self, totals: Self::Snapshot) {
        self.1 = totals;
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn source(flow: &Flow, name: &str, events: u32) -> Stream<Event> {
    let event = |second| Event { second, note: (second % 3 == 0).then(|| "third".into()) };
    let time = |event: &Event| EventTime::from_secs(event.second.into());
    flow.iter(name, (0..events).map(event), Clock::event(time, seconds(10)))
}

/// The events around the stop, under a few keys.
fn few(events: &Stream<Event>, keys: u32) -> Stream<(String, u32)> {
    let near = events.filter(|event| event.second.abs_diff(AT_THE_STOP) < 200);
    near.map(move |event| (format!("key {}", event.second % keys), event.second))
}

fn send<T: Data + std::fmt::Debug>(name: &'static str, stream: &Stream<T>, to: &Sender<String>) {
    let to = to.clone();
    stream.for_each(name, move |item| drop(to.send(format!("{name} {item:?}"))));
}

/// One step of each kind that moves with its keys, or else an operator, which stays on its worker.
fn flow(name: &str, events: u32, to: &Sender<String>) -> Flow {
    let flow = Flow::new();
    let a = source(&flow, "a", events);
    let left = few(&a, 13);
    if name == "operator" {
        let ports = vec![left.port_by(|(key, _)| key.clone())];
        send("totals", &flow.operator::<Totals>("totals", (), ports, 1)[0], to);
        return flow;
    }
    let b = source(&flow, "b", events);
    let (right, third) = (few(&b, 17), few(&b, 29));

    let full = a.key_by(|event| event.second % 2_000).full_join(
        &b.filter(|event| event.second % 100 == 0).key_by(|event| event.second / 100 * 13 % 2_100),
        Gaps::new(seconds(8_500), seconds(8_500)),
    );
    let shown = |event: Option<Event>| event.map(|event| (event.second, event.note));
    send("full", &full.map(move |(_, (a, b))| (shown(a), shown(b))), to);

    let gaps = Gaps::new(seconds(20), seconds(30));
    send("inner", &left.inner_join(&right, gaps), to);
    send("backward", &left.asof_join(&right, Asof::backward()), to);
    send("forward", &left.asof_join(&right, Asof::forward().strict().within(seconds(30))), to);
    for (name, mode) in [
        ("complete", JoinMode::Complete),
        ("final", JoinMode::Final),
        ("running", JoinMode::Running),
        ("product", JoinMode::Product),
    ] {
        send(name, &left.join_interval((&right, &third), gaps, mode).down, to);
    }
    let logic = left.interval(&right, gaps, |snapshot| Matches(snapshot.unwrap_or_default()));
    send("logic", &logic.down, to);
    send("unpaired", &logic.unpaired, to);

    let minutes = Windows::fixed(seconds(60));
    for (name, windows) in [
        ("fixed", minutes),
        ("sliding", Windows::sliding(seconds(90), seconds(30))),
        ("sessions", Windows::sessions(seconds(15))),
        ("global", Windows::global()),
    ] {
        let sums = left.fold_windows(windows, || 0, |sum: &mut u32, second| *sum += second);
        send(name, &sums.map(|(key, (window, sum))| (key, window.start.0, window.end.0, sum)), to);
    }
    let side = right.map(|(_, second)| second).as_list(minutes);
    let add_sum = |item, _, list: &Vec<u32>| (item, list.iter().sum::<u32>());
    send("side", &left.map_with_side(minutes, &side, add_sum), to);
    flow
}

/// The lines that a flow gives in one run, with its state in `folder`.
fn run(folder: &Path, name: &str, workers: usize, events: u32, at_end: AtEnd) -> Outcome<String> {
    let state = folder.join(name).display().to_string();
    let mut options = Options::default().with_workers(workers).with_state(state);
    options.at_end = at_end;
    let (sender, receiver) = channel();
    flow(name, events, &sender).run(&options)?;
    let mut lines: Vec<_> = receiver.try_iter().map(|line| line + "\n").collect();
    lines.sort_unstable();
    Ok(lines.concat())
}

fn tar(folder: &Path, flags: &str, archive: &Path) -> Outcome<()> {
    let status =
        Command::new("tar").arg(flags).arg(archive).arg(".").current_dir(folder).status()?;
    if status.success() { Ok(()) } else { Err(format!("tar: {status}").into()) }
}

#[test]
fn the_checkpoints_of_every_release_resume() -> Outcome<()> {
    let archives: Vec<_> = fs::read_dir(FIXTURES)?.collect::<std::io::Result<_>>()?;
    assert!(!archives.is_empty());
    for archive in archives.iter().map(fs::DirEntry::path) {
        for (name, workers) in [("keyed", 2), ("keyed", 3), ("operator", 2)] {
            let unpacked = TempDir::new()?;
            let folder = unpacked.path();
            tar(folder, "-xJf", &archive)?;
            let read = |part| fs::read_to_string(folder.join(format!("{name}.{part}")));
            let all = read("before")? + &run(folder, name, workers, EVENTS, AtEnd::Flush)?;

            let (expected, mut surplus) = (read("expected")?, BTreeMap::<_, i64>::new());
            all.lines().for_each(|line| *surplus.entry(line).or_default() += 1);
            expected.lines().for_each(|line| *surplus.entry(line).or_default() -= 1);
            let wrong: Vec<_> = surplus.iter().filter(|(_, count)| **count != 0).take(5).collect();
            assert!(wrong.is_empty(), "{archive:?}, {name} on {workers} workers: {wrong:?}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "records an archive, which TIDEJOIN_RELEASE names"]
fn record_flows() -> Outcome<()> {
    let archive = Path::new(FIXTURES).join(std::env::var("TIDEJOIN_RELEASE")? + ".tar.xz");
    assert!(!archive.exists(), "{archive:?} exists");
    let (stopped, fresh) = (TempDir::new()?, TempDir::new()?);
    for name in ["keyed", "operator"] {
        let before = run(stopped.path(), name, 2, AT_THE_STOP, AtEnd::Suspend)?;
        let expected = run(fresh.path(), name, 2, EVENTS, AtEnd::Flush)?;
        fs::write(stopped.path().join(format!("{name}.before")), before)?;
        fs::write(stopped.path().join(format!("{name}.expected")), expected)?;
    }
    fs::create_dir_all(FIXTURES)?;
    tar(stopped.path(), "-cJf", &archive)
}
