//! Gives each row the session that it is in.
//!
//! A key's rows are in one session while they are less than the gap apart. They are all held until
//! the watermark is past the session's last instant, since its end is not known before.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use hashbrown::HashTable;

use super::{Key, Window};
use crate::key::same_bytes;
use crate::state::Flags;
use crate::store::{Log, RowId};
use crate::{
    Batch, EventTime, Keyed, Operator, Output, Part, Picks, Progress, Result, Rows, Saved, Share,
    Size, decode, encode,
};

/// About what an open session takes beside its rows. Most of it is a node of its key's tree.
const SESSION_BYTES: usize = 600;

/// Makes output of rows and their sessions.
pub type Label<R> = Box<dyn FnMut(&Picks<'_, R>, &[Window]) -> Result<Batch>>;

/// The open sessions of one key.
struct KeySessions {
    key: Key,
    /// By their start, each with its end and its rows.
    by_start: BTreeMap<EventTime, (EventTime, Vec<RowId>)>,
    /// None of them ends before this.
    check_at: EventTime,
}

impl KeySessions {
    /// Adds a row whose own session would go from `start` to `end`.
    fn add(&mut self, id: RowId, start: EventTime, end: EventTime) {
        // Most rows only make the last session longer.
        if let Some(mut last) =
            self.by_start.last_entry().filter(|last| *last.key() <= start && start < last.get().0)
        {
            let (own_end, rows) = last.get_mut();
            *own_end = end.max(*own_end);
            return rows.push(id);
        }
        let (mut merged, mut rows) = (Window { start, end }, vec![id]);
        while let Some((&other, _)) =
            self.by_start.range(..end).next_back().filter(|(_, (own_end, _))| start < *own_end)
            && let Some((other_end, mut more)) = self.by_start.remove(&other)
        {
            merged = Window { start: merged.start.min(other), end: merged.end.max(other_end) };
            if more.len() > rows.len() {
                std::mem::swap(&mut rows, &mut more);
            }
            rows.append(&mut more);
        }
        self.by_start.insert(merged.start, (merged.end, rows));
    }
}

/// The sessions of one worker's keys. It takes [`Keyed`] rows.
pub struct Sessions<R> {
    gap: i64,
    label: Label<R>,
    /// A row is settled once it has come out.
    log: Log<R>,
    open: HashTable<KeySessions>,
    /// How many sessions are open.
    count: usize,
    /// When to look at each key. An entry counts only if it is the key's `check_at`.
    checks: BinaryHeap<Reverse<(EventTime, Key)>>,
    /// The rows of final sessions that have not yet come out.
    due: Vec<(RowId, Window)>,
    watermark: EventTime,
}

impl<R: Rows> Sessions<R> {
    /// A machine with no rows. The gap must be above zero.
    pub fn new(gap: i64, label: Label<R>) -> Self {
        let (open, count, checks, due) = Default::default();
        Self { gap, label, log: Log::new(), open, count, checks, due, watermark: EventTime::START }
    }

    fn store(&mut self, rows: Keyed<R>) -> Result<()> {
        for id in self.log.append(rows, |_, _, _| EventTime::END)? {
            let (entry, bytes) = (self.log.entry(id), self.log.key_bytes(id));
            let (is_own, end) = (
                |own: &KeySessions| own.key.0 == entry.hash && same_bytes(&own.key.1, bytes),
                entry.time.plus(self.gap),
            );
            let new = || KeySessions {
                key: (entry.hash, bytes.into()),
                by_start: BTreeMap::new(),
                check_at: EventTime::END,
            };
            let own =
                self.open.entry(entry.hash, is_own, |own| own.key.0).or_insert_with(new).into_mut();
            let before = own.by_start.len();
            own.add(id, entry.time, end);
            self.count = self.count + own.by_start.len() - before;
            if end < own.check_at || before == 0 {
                own.check_at = end;
                self.checks.push(Reverse((end, own.key.clone())));
            }
        }
        Ok(())
    }

    /// Makes a key's first session due if it is final, and says when to look again.
    fn check(&mut self, time: EventTime, key: Key) {
        let Ok(mut entry) =
            self.open.find_entry(key.0, |own| own.key == key && own.check_at == time)
        else {
            return;
        };
        let own = entry.get_mut();
        if let Some(first) =
            own.by_start.first_entry().filter(|first| first.get().0 <= self.watermark)
        {
            let (start, (end, rows)) = first.remove_entry();
            self.due.extend(rows.into_iter().map(|id| (id, Window { start, end })));
            self.count -= 1;
        }
        match own.by_start.first_key_value() {
            Some((_, (end, _))) => {
                own.check_at = *end;
                self.checks.push(Reverse((*end, key)));
            }
            None => drop(entry.remove()),
        }
    }

    /// Moves the open rows to a new log, if they have become few.
    fn free(&mut self) -> Result<()> {
        self.log.free(self.watermark);
        if let Some((old, ids)) = self.log.compact(Log::unsettled) {
            (self.open, self.count, self.checks) = Default::default();
            old.into_copies(&ids).try_for_each(|rows| self.store(rows?))?;
        }
        Ok(())
    }
}

impl<R: Rows> Operator for Sessions<R> {
    fn push(&mut self, _port: usize, batch: Batch, _out: &mut Output) -> Result<()> {
        self.store(batch.into_keyed()?)
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.watermark = watermarks[0];
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        while self.due.len() < self.log.batch_rows()
            && self.checks.peek().is_some_and(|Reverse((time, _))| *time <= self.watermark)
            && let Some(Reverse((time, key))) = self.checks.pop()
        {
            self.check(time, key);
        }
        if self.due.is_empty() {
            return self.free().map(|()| Progress::Idle);
        }
        let (ids, windows): (Vec<_>, Vec<_>) =
            self.due.drain(self.due.len().saturating_sub(self.log.batch_rows())..).unzip();
        ids.iter().for_each(|id| self.log.entry(*id).settled.set(true));
        out.emit(0, (self.label)(&self.log.pick(ids.into_iter().map(Some)), &windows)?);
        Ok(Progress::Busy)
    }

    /// The marks say which rows have come out.
    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        self.log.save(0, |_, entries| {
            let mut marks = Vec::new();
            encode(&Flags::of(entries, |entry| entry.settled.get()), &mut marks).map(|()| marks)
        })
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.log.retire();
        self.snapshot()
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.advance(watermarks);
        parts.into_iter().try_for_each(|part| {
            let settled: Flags = decode(&mut &part.marks[..])?;
            self.store(Keyed::restored(part.rows, share, |_, row| !settled.get(row))?.0)
        })
    }

    fn size(&self, _port: usize) -> Size {
        self.log.size() + Size { rows: 0, bytes: self.count * SESSION_BYTES }
    }

    fn is_waiting(&self) -> bool {
        self.count > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Cluster, Event, Ids, events};

    fn build() -> Box<dyn Operator> {
        Box::new(Sessions::<Vec<Event>>::new(
            3,
            Box::new(|picks, windows| {
                let row = |(at, window): (usize, &Window)| {
                    vec![
                        picks.get(at).map(|(rows, row)| rows[row].id),
                        Some(window.start.0 as u64),
                        Some(window.end.0 as u64),
                    ]
                };
                Ok(Batch::new(windows.iter().enumerate().map(row).collect::<Vec<Ids>>()))
            }),
        ))
    }

    #[test]
    fn equals_runs_of_sorted_rows_at_every_step() {
        for seed in 0..60 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut input = events(&mut rng, 4);
            input.retain(|event| event.key.is_some());
            Cluster::new(&build, 1).run(&mut rng, &[input], &[], |cluster, arrived| {
                let (mut sorted, mut expected) = (arrived[0].to_vec(), Vec::new());
                sorted.sort_by_key(|event| (event.key, event.time));
                for run in sorted.chunk_by(|a, b| a.key == b.key && b.time - a.time < 3) {
                    let (start, end) = (run[0].time, run[run.len() - 1].time + 3);
                    let run = run.iter().filter(|_| end <= cluster.watermarks[0].0);
                    expected.extend(
                        run.map(|event| vec![Some(event.id), Some(start as u64), Some(end as u64)]),
                    );
                }
                expected.sort();
                assert_eq!(cluster.output, expected, "seed {seed}");
            });
        }
    }

    #[test]
    fn state_follows_the_open_sessions() {
        assert!(Cluster::new(&build, 1).peak(3_000, 50) < 100);
    }
}
