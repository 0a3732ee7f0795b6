//! The window machine: folds each key's rows, window by window.
//!
//! A row is folded once the watermark is past it, in order of time and position, so a fold need not
//! be commutative and sessions never have to be merged. A window comes out once, when the watermark
//! is past its last instant.

mod assign;
mod sessions;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::rc::Rc;

pub use assign::{Window, Windowing};
pub use sessions::Sessions;

use crate::rows::BATCH_ROWS;
use crate::store::{Log, RowId, TimeQueue};
use crate::{
    Batch, Data, EventTime, Keyed, Keys, Operator, Output, Part, Progress, Redistribution, Result,
    Rows, Saved, Share, Size,
};

/// What to compute of the rows in a window.
pub trait Fold<R> {
    /// The result so far.
    type State: Data;

    /// The state of a window that the row at `row` opens, before it is added.
    fn open(&mut self, rows: &R, row: usize) -> Self::State;

    /// Adds a row.
    fn add(&mut self, state: &mut Self::State, rows: &R, row: usize);

    /// Makes output of final windows.
    fn close(&mut self, windows: Vec<(Window, Self::State)>) -> Result<Batch>;
}

type Key = (u64, Rc<[u8]>);

/// The windows of one worker's keys. It takes [`Keyed`] rows.
pub struct Windowed<R, F: Fold<R>> {
    windowing: Windowing,
    fold: F,
    log: Log<R>,
    waiting: TimeQueue,
    /// The rows that the watermark has passed, in order.
    ready: VecDeque<RowId>,
    /// Each key's open windows, in order.
    open: HashMap<Key, VecDeque<(Window, F::State)>>,
    /// The last instant of each open window.
    closing: BTreeSet<(EventTime, Key)>,
    watermark: EventTime,
}

impl<R: Rows, F: Fold<R>> Windowed<R, F> {
    /// A machine with no rows. `windowing` must have passed its check.
    pub fn new(windowing: Windowing, fold: F) -> Self {
        Self {
            windowing,
            fold,
            log: Log::new(),
            waiting: TimeQueue::default(),
            ready: VecDeque::new(),
            open: HashMap::new(),
            closing: BTreeSet::new(),
            watermark: EventTime::START,
        }
    }

    fn store(&mut self, rows: Keyed<R>) -> Result<()> {
        let ids = self.log.append(rows, |_, _, time| time)?;
        self.waiting.extend(ids.map(|id| (self.log.entry(id).time, id)));
        Ok(())
    }

    /// Folds a row into each of its windows, and returns their number.
    fn add(&mut self, id: RowId) -> usize {
        let (entry, (body, row)) = (self.log.entry(id), self.log.body(id));
        let key: Key = (entry.hash, body.key_bytes.get(row).into());
        let open = self.open.entry(key.clone()).or_default();
        let mut count = 0;
        for window in self.windowing.containing(entry.time) {
            let is_session = matches!(self.windowing, Windowing::Sessions { .. });
            let index = open.partition_point(|(other, _)| {
                if is_session { other.end <= window.start } else { *other < window }
            });
            match open.get_mut(index) {
                None => open.push_back((window, self.fold.open(&body.rows, row))),
                Some((session, _)) if session.end < window.end => {
                    self.closing.remove(&(session.last(), key.clone()));
                    session.end = window.end;
                }
                Some(_) => {}
            }
            self.closing.insert((window.last(), key.clone()));
            self.fold.add(&mut open[index].1, &body.rows, row);
            count += 1;
        }
        count
    }

    /// Takes out a batch of the windows that `watermark` is past.
    fn take_final(&mut self, watermark: EventTime) -> Vec<(Window, F::State)> {
        let mut closed = Vec::new();
        while closed.len() < BATCH_ROWS
            && self.closing.first().is_some_and(|(last, _)| watermark.is_past(*last))
            && let Some((last, key)) = self.closing.pop_first()
            && let Some(open) = self.open.get_mut(&key)
        {
            while let Some(window) = open.pop_front_if(|(window, _)| window.last() <= last) {
                closed.push(window);
            }
            if open.is_empty() {
                self.open.remove(&key);
            }
        }
        closed
    }

    fn free(&mut self) -> Result<()> {
        self.log.free(self.watermark);
        let waiting = |_: &Log<R>| Vec::from_iter(BTreeSet::from_iter(self.waiting.ids()));
        if self.log.has_grown()
            && let Some((old, ids)) = self.log.compact(waiting)
        {
            self.waiting = TimeQueue::default();
            old.into_copies(&ids).try_for_each(|rows| self.store(rows?))?;
        }
        Ok(())
    }
}

impl<R: Rows, F: Fold<R>> Operator for Windowed<R, F> {
    fn push(&mut self, _port: usize, batch: Batch, _out: &mut Output) -> Result<()> {
        self.store(batch.into_keyed()?)
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.watermark = watermarks[0];
        let mut passed = self.waiting.pop(self.watermark, usize::MAX);
        let position = |id: RowId| {
            let (body, row) = self.log.body(id);
            body.positions.get(row)
        };
        passed.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| position(a.1).cmp(position(b.1))));
        self.ready.extend(passed.into_iter().map(|(_, id)| id));
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        let folded_until = self.ready.front().map_or(self.watermark, |id| self.log.entry(*id).time);
        let closed = self.take_final(folded_until);
        if !closed.is_empty() {
            out.emit(0, self.fold.close(closed)?);
            return Ok(Progress::Busy);
        }
        if self.ready.is_empty() {
            return self.free().map(|()| Progress::Idle);
        }
        let mut steps = 0;
        while steps < BATCH_ROWS
            && let Some(id) = self.ready.pop_front()
        {
            steps += self.add(id);
        }
        Ok(Progress::Busy)
    }

    /// Slot 0 has the rows that wait for the watermark, and slot 1 each key's open windows.
    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let mut parts = self.log.save(0, |_, _| Ok(Vec::new()))?;
        let (mut keys, mut windows) = (Keys::default(), Vec::new());
        for ((hash, bytes), open) in &self.open {
            keys.hashes.push(*hash);
            keys.bytes.push(bytes);
            windows.push(open.clone());
        }
        let times = vec![EventTime::START; windows.len()];
        parts.push(Saved::once(
            1,
            Redistribution::ByKey,
            Batch::keyed(Keyed::new(windows, keys, times)),
        ));
        Ok(parts)
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.log.retire();
        self.snapshot()
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.watermark = watermarks[0];
        for Part { slot, rows, .. } in parts {
            if slot == 0 {
                let is_waiting =
                    |rows: &Keyed<R>, row: usize| !watermarks[0].is_past(rows.times[row]);
                self.store(Keyed::restored(rows, share, is_waiting)?.0)?;
                continue;
            }
            let Keyed { hashes, body, .. } =
                Keyed::<Vec<VecDeque<(Window, F::State)>>>::restored(rows, share, |_, _| true)?.0;
            for (row, open) in body.rows.into_iter().enumerate() {
                let key: Key = (hashes[row], body.key_bytes.get(row).into());
                self.closing.extend(open.iter().map(|(window, _)| (window.last(), key.clone())));
                self.open.insert(key, open);
            }
        }
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        !self.waiting.is_empty() || !self.closing.is_empty()
    }

    fn size(&self, _port: usize) -> Size {
        let windows = self.closing.len();
        self.log.size()
            + Size { rows: windows, bytes: windows * size_of::<(Key, Key, Window, F::State)>() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Cluster, Event, Ids, events};

    /// Lists the ids of a window's rows.
    struct List;

    impl Fold<Vec<Event>> for List {
        type State = Ids;

        fn open(&mut self, _: &Vec<Event>, _: usize) -> Ids {
            Ids::new()
        }

        fn add(&mut self, ids: &mut Ids, rows: &Vec<Event>, row: usize) {
            ids.push(Some(rows[row].id));
        }

        fn close(&mut self, windows: Vec<(Window, Ids)>) -> Result<Batch> {
            let row =
                |(window, ids): (Window, Ids)| [vec![Some(window.end.0 as u64)], ids].concat();
            Ok(Batch::new(windows.into_iter().map(row).collect::<Vec<_>>()))
        }
    }

    fn expected(windowing: Windowing, events: &[Event], watermark: EventTime) -> Vec<Ids> {
        let mut sorted = events.to_vec();
        sorted.sort_by_key(|event| (event.key, event.time, event.id));
        let mut windows = Vec::new();
        for key in sorted.chunk_by(|a, b| a.key == b.key) {
            match windowing {
                Windowing::Global => windows.push((i64::MAX, key.to_vec())),
                Windowing::Sessions { gap } => {
                    windows.extend(
                        key.chunk_by(|a, b| b.time - a.time < gap)
                            .map(|run| (run[run.len() - 1].time + gap, run.to_vec())),
                    );
                }
                Windowing::Regular { size, period, offset } => {
                    let inside = |start: i64| {
                        key.iter()
                            .filter(|event| (start..start + size).contains(&event.time))
                            .copied()
                            .collect()
                    };
                    windows.extend(
                        (-100..600)
                            .filter(|start| (start - offset) % period == 0)
                            .map(|start| (start + size, inside(start))),
                    );
                }
            }
        }
        windows.retain(|(end, rows)| !rows.is_empty() && watermark.0 >= *end);
        let row = |(end, rows): (i64, Vec<Event>)| {
            [end as u64].into_iter().chain(rows.iter().map(|row| row.id)).map(Some).collect()
        };
        let mut rows: Vec<Ids> = windows.into_iter().map(row).collect();
        rows.sort();
        rows
    }

    #[test]
    fn equals_a_plain_grouping_at_every_step() {
        for seed in 0..90 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (size, offset) = (rng.i64(3..15), rng.i64(-5..5));
            let windowing = match seed % 9 {
                0 => Windowing::Global,
                1..4 => Windowing::Sessions { gap: size - 2 },
                _ => Windowing::Regular { size, period: rng.i64(3..=size), offset },
            };
            let mut input = events(&mut rng, 4);
            input.retain(|event| event.key.is_some());
            let build = || Box::new(Windowed::new(windowing, List)) as _;
            Cluster::new(&build, 1).run(&mut rng, &[input], &[], |cluster, arrived| {
                assert_eq!(
                    cluster.output,
                    expected(windowing, arrived[0], cluster.watermarks[0]),
                    "seed {seed}"
                );
            });
        }
    }

    #[test]
    fn state_follows_the_windows_not_the_input() {
        let build = || Box::new(Windowed::new(Windowing::Sessions { gap: 5 }, List)) as _;
        assert!(Cluster::new(&build, 1).peak(3_000, 50) < 100);
    }
}
