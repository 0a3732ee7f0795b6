//! Seeded inputs, and a driver that deals them to several copies of an operator.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::spill::{Disk, Memory, Spilling};
use crate::{
    Batch, Combine, Contents, EventTime, Fetch, Keyed, Keys, Lists, Operator, Output, Part,
    Progress, Reach, Redistribution, Result, Saved, Share,
};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Event {
    pub id: u64,
    pub key: Option<u8>,
    pub time: i64,
    pub value: i64,
}

/// The key that stands for the one that sorted rows have.
pub const SORTED: u8 = 254;

/// The reach that a row's own columns give it.
pub type Limit = fn(&Event) -> Reach;

/// The ids in a row of output.
pub type Ids = Vec<Option<u64>>;

pub fn ids() -> Combine<Vec<Event>, Batch> {
    Box::new(|inputs| {
        let row =
            |i| inputs.iter().map(|picks| picks.get(i).map(|(rows, at)| rows[at].id)).collect();
        Ok(Batch::new((0..inputs[0].rows.len()).map(row).collect::<Vec<Ids>>()))
    })
}

/// Events in arrival order, with ties, nulls, disorder and a few far in the future.
pub fn events(rng: &mut Rng, keys: u8) -> Vec<Event> {
    let (count, disorder) = (rng.i64(0..120), rng.i64(1..12));
    let mut ids: Vec<_> = (0..count as u64).collect();
    rng.shuffle(&mut ids);
    let event = |(i, id): (i64, u64)| Event {
        id,
        key: (rng.u8(..20) > 0).then(|| rng.u8(..keys)),
        time: i * 80 / count - 30 - rng.i64(0..disorder) + if rng.u8(..30) == 0 { 500 } else { 0 },
        value: rng.i64(0..10),
    };
    (0..).zip(ids).map(event).collect()
}

/// Keys of which some are short, and the rest long and with hashes that collide.
pub fn keyed(events: &[Event], limit: Option<Limit>) -> [Batch; 2] {
    let (events, keyless): (Vec<Event>, Vec<_>) =
        events.iter().partition(|event| event.key.is_some());
    let (mut keys, mut positions) = (Keys::default(), Lists::empty(0));
    for (row, event) in events.iter().enumerate() {
        let key = event.key.unwrap_or_default();
        keys.push(&[key; 9][..if key % 2 == 0 { 1 } else { 9 }]);
        keys.hashes[row] = crate::key::mix(u64::from(key / 4 * 4 + key % 2));
        if key % 4 == 2 {
            keys.hashes[row] += 1;
        }
        if key == SORTED {
            keys.hashes[row] = crate::key::mix(0);
        }
        positions.push(&[event.id]);
    }
    let times = events.iter().map(|event| EventTime(event.time)).collect();
    let mut rows = Keyed::new(events.clone(), keys, times).with_positions(positions);
    if let Some(limit) = limit {
        rows = rows.with_limits(&events.iter().map(limit).collect::<Vec<_>>());
    }
    [Batch::keyed(rows), Batch::keyed(Keyed::unmatchable(keyless))]
}

/// Keeps spilled bytes in memory.
struct Heap;

impl Disk for Heap {
    fn write(&self, bytes: &[u8]) -> Result<Fetch> {
        let bytes = bytes.to_vec();
        Ok(Arc::new(move || Ok(bytes.clone())))
    }

    fn warn_of_excess(&self, _bytes: usize) {}
}

pub fn memory(limit: usize) -> Arc<Memory> {
    let memory = Memory::default();
    memory.set_limit(limit, Arc::new(Heap));
    memory.into()
}

pub struct Cluster<'a> {
    build: &'a dyn Fn() -> Box<dyn Operator>,
    workers: Vec<Box<dyn Operator + 'a>>,
    /// If it is set, each new worker draws a limit on its memory from this. Most are tiny.
    limits: Option<Rng>,
    pub can_spill: bool,
    /// The pages of the last checkpoint, by worker, slot and number.
    pages: HashMap<(usize, usize, u64), Batch>,
    pub watermarks: Vec<EventTime>,
    pub output: Vec<Ids>,
    /// The same rows, in the order in which they came out.
    pub in_order: Vec<Ids>,
    /// After this many more calls for work, the worker that is called is paused.
    pause_after: Option<usize>,
}

impl<'a> Cluster<'a> {
    pub fn new(build: &'a dyn Fn() -> Box<dyn Operator>, inputs: usize) -> Self {
        let watermarks = vec![EventTime::START; inputs];
        Self {
            build,
            workers: vec![build()],
            limits: None,
            can_spill: true,
            pages: HashMap::new(),
            watermarks,
            output: Vec::new(),
            in_order: Vec::new(),
            pause_after: None,
        }
    }

    fn settle(&mut self, worker: usize, mut out: Output) {
        let mut progress = Progress::Busy;
        while progress == Progress::Busy {
            if self.pause_after == Some(0) {
                self.workers[worker].set_paused(true);
            }
            self.pause_after = self.pause_after.and_then(|calls| calls.checked_sub(1));
            progress = self.workers[worker].work(&mut out).unwrap();
        }
        for (_, batch) in out.drain() {
            let rows = batch.into_rows::<Vec<Ids>>().unwrap();
            self.in_order.extend(rows.clone());
            self.output.extend(rows);
        }
    }

    pub fn push(&mut self, port: usize, batches: [Batch; 2]) {
        let from = Share::new(0, self.workers.len());
        for (worker, batch) in batches.into_iter().flat_map(|batch| batch.exchange(from).unwrap()) {
            let mut out = Output::default();
            self.workers[worker].push(port, batch, &mut out).unwrap();
            self.settle(worker, out);
        }
    }

    pub fn advance(&mut self, port: usize, watermark: EventTime) {
        self.watermarks[port] = watermark;
        for worker in 0..self.workers.len() {
            self.workers[worker].advance(&self.watermarks);
            self.settle(worker, Output::default());
        }
    }

    /// Each worker's snapshot, through bytes.
    fn checkpoint(&mut self) -> Vec<(usize, Redistribution, Part)> {
        let (known, mut parts) = (std::mem::take(&mut self.pages), Vec::new());
        let stored = |rows: Batch| Batch::encoded(rows.count(), rows.encode().unwrap());
        for (worker, operator) in self.workers.iter_mut().enumerate() {
            for Saved { slot, redistribution, contents, marks } in operator.snapshot().unwrap() {
                let (page, rows) = match contents {
                    Contents::Once(rows) => (None, stored(rows)),
                    Contents::Page(page, rows) => (Some(page), stored(rows)),
                    Contents::Known(page) => (Some(page), known[&(worker, slot, page)].clone()),
                };
                self.pages.extend(page.map(|page| ((worker, slot, page), rows.clone())));
                parts.push((worker, redistribution, Part { slot, rows, marks }));
            }
        }
        parts
    }

    fn worker(&mut self, share: Share) -> Box<dyn Operator + 'a> {
        let build = self.build;
        let Some(rng) = &mut self.limits else { return build() };
        let (ports, memory) =
            (self.watermarks.len(), memory([1, 300, 2_000, usize::MAX][rng.usize(..4)]));
        Box::new(Spilling::<Vec<Event>, _>::new(|| Ok(build()), ports, share, memory).unwrap())
    }

    /// Restores a checkpoint on `workers` new operators.
    pub fn rescale(&mut self, workers: usize) {
        let (parts, before) = (self.checkpoint(), self.workers.len());
        self.pages.clear();
        self.workers =
            (0..workers).map(|worker| self.worker(Share::new(worker, workers))).collect();
        for (worker, operator) in self.workers.iter_mut().enumerate() {
            let share = Share::new(worker, workers);
            let own = parts.iter().filter(|(worker, redistribution, _)| {
                redistribution.includes(Share::new(*worker, before), share)
            });
            operator
                .restore(&self.watermarks, own.map(|(_, _, part)| part.clone()).collect(), share)
                .unwrap();
        }
        (0..workers).for_each(|worker| self.settle(worker, Output::default()));
    }

    pub fn rows_held(&self) -> usize {
        let sizes = self
            .workers
            .iter()
            .flat_map(|worker| (0..self.watermarks.len()).map(|port| worker.size(port)));
        sizes.map(|size| size.rows).sum()
    }

    /// Deals the inputs in random batches, with the tightest watermarks and some pauses and rescaling.
    /// After each step, `check` gets the events that have arrived. Some runs spill.
    pub fn run(
        &mut self,
        rng: &mut Rng,
        inputs: &[Vec<Event>],
        limits: &[Option<Limit>],
        check: impl Fn(&Self, &[&[Event]]),
    ) {
        let (batch, restores) = (rng.usize(1..30), rng.bool());
        let mut sent = vec![0; inputs.len()];
        self.limits = (self.can_spill && rng.u8(..12) == 0).then(|| rng.fork());
        self.rescale(rng.usize(1..4));
        while self.watermarks.iter().any(|watermark| *watermark < EventTime::END) {
            let port = rng.usize(..inputs.len());
            let rest = &inputs[port][sent[port]..];
            let (now, later) = rest.split_at(rng.usize(..=batch).min(rest.len()));
            sent[port] += now.len();
            self.pause_after = (rng.u8(..3) == 0).then(|| rng.usize(..6));
            self.push(port, keyed(now, limits.get(port).copied().flatten()));
            let least = later.iter().map(|event| EventTime(event.time)).min();
            self.advance(port, least.unwrap_or(EventTime::END));
            self.pause_after = None;
            let has_backlog = self.workers.iter().any(|worker| worker.has_backlog());
            if has_backlog && rng.bool() && self.watermarks.iter().any(|at| *at < EventTime::END) {
                continue;
            } else if restores && rng.u8(..if has_backlog { 2 } else { 6 }) == 0 {
                self.rescale(rng.usize(1..4));
            } else if restores && rng.bool() {
                self.checkpoint();
            }
            let is_flushed = rng.u8(..3) == 0;
            for worker in 0..self.workers.len() {
                self.workers[worker].set_paused(false);
                self.workers[worker].flush(is_flushed);
                self.settle(worker, Output::default());
            }
            if self.workers.iter().any(|worker| worker.is_deferring()) {
                assert!(!is_flushed && self.watermarks.iter().any(|at| *at < EventTime::END));
                continue;
            }
            self.output.sort();
            check(
                self,
                &inputs.iter().zip(&sent).map(|(all, sent)| &all[..*sent]).collect::<Vec<_>>(),
            );
        }
        assert_eq!(self.rows_held(), 0, "the state did not drain");
    }

    /// The most rows held while each input delivers a row a tick, and now and then one that
    /// outlives the run.
    pub fn peak(&mut self, ticks: i64, keys: u8) -> usize {
        let mut peak = 0;
        for tick in 0..ticks {
            for port in 0..self.watermarks.len() {
                let time = if tick % 500 == 0 { 1 << 40 } else { tick };
                let key = Some((tick % i64::from(keys)) as u8);
                self.push(port, keyed(&[Event { id: tick as u64, key, time, value: 0 }], None));
                self.advance(port, EventTime(tick));
            }
            peak = peak.max(self.rows_held());
        }
        peak
    }
}
