//! Gives each row the session that it is in.
//!
//! A key's rows are in one session while they are less than the gap apart. They are all held until
//! the watermark is past the session's last instant, since its end is not known before.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Key, Window};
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

/// The sessions of one worker's keys. It takes [`Keyed`] rows.
pub struct Sessions<R> {
    gap: i64,
    label: Label<R>,
    /// A row is settled once it has come out.
    log: Log<R>,
    /// Each key's open sessions by their end, each with its start and its rows.
    open: HashMap<Key, BTreeMap<EventTime, (EventTime, Vec<RowId>)>>,
    ends: BTreeSet<(EventTime, Key)>,
    /// The rows of final sessions that have not yet come out.
    due: Vec<(RowId, Window)>,
    watermark: EventTime,
}

impl<R: Rows> Sessions<R> {
    /// A machine with no rows. The gap must be above zero.
    pub fn new(gap: i64, label: Label<R>) -> Self {
        let (open, ends, due) = Default::default();
        Self { gap, label, log: Log::new(), open, ends, due, watermark: EventTime::START }
    }

    fn store(&mut self, rows: Keyed<R>) -> Result<()> {
        for id in self.log.append(rows, |_, _, _| EventTime::END)? {
            let entry = self.log.entry(id);
            let (key, mut rows): (Key, _) = ((entry.hash, self.log.key_bytes(id).into()), vec![id]);
            let (open, mut start, mut end) =
                (self.open.entry(key.clone()).or_default(), entry.time, entry.time.plus(self.gap));
            while let Some((&other, _)) =
                open.range(entry.time.plus(1)..).next().filter(|(_, (start, _))| *start < end)
                && let Some((other_start, mut more)) = open.remove(&other)
            {
                self.ends.remove(&(other, key.clone()));
                (start, end) = (start.min(other_start), end.max(other));
                if more.len() > rows.len() {
                    std::mem::swap(&mut rows, &mut more);
                }
                rows.append(&mut more);
            }
            open.insert(end, (start, rows));
            self.ends.insert((end, key));
        }
        Ok(())
    }

    /// Moves the open rows to a new log, if they have become few.
    fn free(&mut self) -> Result<()> {
        self.log.free(self.watermark);
        if let Some((old, ids)) = self.log.compact(Log::unsettled) {
            (self.open, self.ends) = Default::default();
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
            && self.ends.first().is_some_and(|(end, _)| *end <= self.watermark)
            && let Some((end, key)) = self.ends.pop_first()
            && let Some(open) = self.open.get_mut(&key)
            && let Some((start, rows)) = open.remove(&end)
        {
            self.due.extend(rows.into_iter().map(|id| (id, Window { start, end })));
            if open.is_empty() {
                self.open.remove(&key);
            }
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
        self.log.size() + Size { rows: 0, bytes: self.ends.len() * SESSION_BYTES }
    }

    fn is_waiting(&self) -> bool {
        !self.ends.is_empty()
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
