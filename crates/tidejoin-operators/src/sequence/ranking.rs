//! `OVER` where no watermark makes the order final: a Top-N, or any `OVER` of rows that change.
//!
//! It keeps each key's rows in order. If only the first few can come out and none can be deleted, it
//! keeps only those. The results are those of an [`Over`](super::Over) that is run on a key's rows. When
//! they change, it is run on the old rows and on the new, and the difference comes out.

use std::cmp::Ordering;

use super::{KeyId, Match, Partitions, Timeline};
use crate::keyed::Body;
use crate::store::{Log, RowId};
use crate::{
    Batch, EventTime, Keyed, Operator, Output, Part, Progress, Result, Rows, Saved, Share, Size,
};

/// Emits the changes that turn the rows of some batches into those of others.
pub type Revise = Box<dyn FnMut(Vec<Batch>, Vec<Batch>, &mut Output) -> Result<()>>;

type Build = Box<dyn Fn() -> Result<Box<dyn Operator>>>;

/// The first rows of a key, which are all that its output depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    /// All of them.
    All,
    /// This many.
    Rows(usize),
    /// This many, and those that tie with the last.
    WithTies(usize),
    /// Those with this many different values of the order.
    Peers(usize),
}

/// The positions of the stored rows, and of a batch whose rows have the ids that follow theirs.
struct Positions<'a, R> {
    log: &'a Log<R>,
    arriving: Option<&'a Body<R>>,
    partitions: Partitions,
}

impl<R: Rows> Positions<'_, R> {
    #[inline]
    fn of(&self, row: &Match) -> &[u64] {
        match (self.arriving, row.id.checked_sub(self.log.ids().end)) {
            (Some(body), Some(index)) => body.positions.get(index as usize),
            _ => self.log.position(row.id),
        }
    }

    #[inline]
    fn compare(&self, a: &Match, b: &Match) -> Ordering {
        a.time.cmp(&b.time).then_with(|| self.of(a).cmp(self.of(b)))
    }

    /// Whether two rows are the same but for this many words at the end.
    fn agree(&self, a: &Match, b: &Match, ignored: usize) -> bool {
        a.time == b.time && {
            let [a, b] = [a, b].map(|row| self.of(row));
            a[..a.len() - ignored] == b[..b.len() - ignored]
        }
    }

    /// Whether it is a deletion, which is stored only until the row that it takes back has come.
    fn is_deletion(&self, row: &Match) -> bool {
        self.partitions.have_signs && self.of(row).last() == Some(&0)
    }

    /// How many of a key's rows are in the prefix.
    fn length(&self, prefix: Prefix, rows: &[Match]) -> usize {
        let (Prefix::Rows(most) | Prefix::WithTies(most) | Prefix::Peers(most)) = prefix else {
            return rows.len();
        };
        if rows.len() <= most {
            return rows.len();
        }
        let (mut count, mut last) = (0, None);
        let beyond = rows.iter().position(|row| {
            if self.is_deletion(row) {
                return false;
            }
            let before = last.replace(row);
            let is_peer =
                || before.is_some_and(|before| self.agree(before, row, self.partitions.tie_words));
            count += usize::from(!(matches!(prefix, Prefix::Peers(_)) && is_peer()));
            count > most && !(matches!(prefix, Prefix::WithTies(_)) && is_peer())
        });
        beyond.unwrap_or(rows.len())
    }

    fn mark_dead(&self, row: &Match) {
        if row.id < self.log.ids().end {
            self.log.entry(row.id).matched.set(true);
        }
    }

    /// Moves to the front the sorted rows that no change has cancelled, and returns their number.
    fn cancel(&self, rows: &mut [Match]) -> usize {
        let mut kept = 0;
        for index in 0..rows.len() {
            let row = rows[index];
            match rows[..kept].last() {
                Some(last)
                    if self.agree(last, &row, 1)
                        && self.is_deletion(last) != self.is_deletion(&row) =>
                {
                    [last, &row].into_iter().for_each(|row| self.mark_dead(row));
                    kept -= 1;
                }
                _ => (rows[kept], kept) = (row, kept + 1),
            }
        }
        kept
    }
}

/// The operator for one worker's keys.
pub struct Ranking<R> {
    prefix: Prefix,
    partitions: Partitions,
    build: Build,
    /// Without this, each key's output comes once, at the end of the input.
    revise: Option<Revise>,
    timeline: Timeline<R>,
    /// For each key, whether the batch that is being taken in has changed it.
    is_touched: Vec<bool>,
    has_ended: bool,
    /// At the end, the first key that has not come out.
    next: usize,
}

impl<R: Rows> Ranking<R> {
    /// One with no rows. `build` makes an `Over` for the same rows.
    pub fn new(
        prefix: Prefix,
        partitions: Partitions,
        build: Build,
        revise: Option<Revise>,
    ) -> Self {
        let timeline = Timeline::new(false, false);
        Self {
            prefix,
            partitions,
            build,
            revise,
            timeline,
            is_touched: Vec::new(),
            has_ended: false,
            next: 0,
        }
    }

    fn prefix_of(&self, key: KeyId) -> impl Iterator<Item = RowId> + Clone {
        let positions =
            Positions { log: self.timeline.log(), arriving: None, partitions: self.partitions };
        let rows = self.timeline.history(Some(key));
        rows[..positions.length(self.prefix, rows)].iter().map(|row| row.id)
    }

    /// The output for these rows, which are whole prefixes.
    fn evaluate(&self, ids: &[RowId]) -> Result<Vec<Batch>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let (mut over, mut out) = ((self.build)()?, Output::default());
        for rows in self.timeline.log().copy(ids)? {
            over.push(0, Batch::keyed(rows), &mut out)?;
        }
        over.advance(&[EventTime::END]);
        while over.work(&mut out)? == Progress::Busy {}
        Ok(out.drain().map(|(_, batch)| batch).collect())
    }

    /// Adds each row that may stay to the end of its key's. Returns those keys, and if there are to be
    /// revisions, the prefix that each had.
    fn file(&mut self, rows: &Keyed<R>) -> (Vec<KeyId>, Vec<Vec<RowId>>) {
        let (keys, first) = (self.timeline.keys_of(rows), self.timeline.log().ids().end);
        let (mut touched, mut before) = (Vec::new(), Vec::new());
        self.is_touched.resize(self.timeline.key_count(), false);
        for ((key, &time), id) in keys.into_iter().zip(&rows.times).zip(first..) {
            if let (Prefix::Rows(most) | Prefix::WithTies(most), false) =
                (self.prefix, self.partitions.have_signs)
                && let Some(best) = self.timeline.history(Some(key)).get(..most)
                && best.last().is_none_or(|last| last.id < first && last.time < time)
            {
                continue;
            }
            if !std::mem::replace(&mut self.is_touched[key as usize], true) {
                touched.push(key);
                before.extend(self.revise.as_ref().map(|_| self.prefix_of(key).collect()));
            }
            self.timeline.edit(key).1.push(Match { time, id });
        }
        (touched, before)
    }

    /// Puts the rows of these keys in order, and stores those of the batch that stay.
    fn settle(&mut self, keys: &[KeyId], rows: Keyed<R>) -> Result<()> {
        let (first, mut stays) = (self.timeline.log().ids().end, vec![false; rows.count()]);
        for &key in keys {
            self.is_touched[key as usize] = false;
            let (log, own) = self.timeline.edit(key);
            let positions =
                Positions { log, arriving: Some(&rows.body), partitions: self.partitions };
            own.sort_by(|a, b| positions.compare(a, b));
            let kept = if self.partitions.have_signs {
                positions.cancel(own)
            } else {
                let kept = positions.length(self.prefix, own);
                own[kept..].iter().for_each(|row| positions.mark_dead(row));
                kept
            };
            own.truncate(kept);
            if own.spilled() && kept <= own.capacity() / 3 + 1 {
                own.shrink_to_fit();
            }
            own.iter()
                .filter_map(|row| row.id.checked_sub(first))
                .for_each(|row| stays[row as usize] = true);
        }
        let kept = Vec::from_iter((0..stays.len() as u32).filter(|row| stays[*row as usize]));
        let mut ids = vec![0; stays.len()];
        if !kept.is_empty() {
            kept.iter()
                .zip(self.timeline.store(rows.select(&kept)?)?)
                .for_each(|(row, id)| ids[*row as usize] = id);
        }
        for &key in keys {
            let new = self.timeline.edit(key).1.iter_mut().filter(|row| row.id >= first);
            new.for_each(|row| row.id = ids[(row.id - first) as usize]);
        }
        Ok(())
    }
}

impl<R: Rows> Operator for Ranking<R> {
    fn push(&mut self, _port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let rows = batch.into_keyed::<R>()?;
        let (keys, before) = self.file(&rows);
        self.settle(&keys, rows)?;
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for (key, before) in keys.into_iter().zip(before) {
            let after = self.prefix_of(key);
            if !after.clone().eq(before.iter().copied()) {
                old.extend(before);
                new.extend(after);
            }
        }
        let (old, new) = (self.evaluate(&old)?, self.evaluate(&new)?);
        self.revise.as_mut().map_or(Ok(()), |revise| revise(old, new, out))
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.has_ended = watermarks[0] == EventTime::END;
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        if !self.has_ended {
            return self.timeline.free(EventTime::START, |_, _| 0, None).map(|()| Progress::Idle);
        }
        let mut ids = Vec::new();
        while self.revise.is_none()
            && self.next < self.timeline.key_count()
            && ids.len() < self.timeline.log().batch_rows() / 2 + 1
        {
            ids.extend(self.prefix_of(self.next as KeyId));
            self.next += 1;
        }
        if ids.is_empty() {
            (self.timeline, self.next) = (Timeline::new(false, false), 0);
            return Ok(Progress::Idle);
        }
        self.evaluate(&ids)?.into_iter().for_each(|batch| out.emit(0, batch));
        Ok(Progress::Busy)
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        self.timeline.save(0)
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.timeline.retire();
        self.snapshot()
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.advance(watermarks);
        self.timeline.restore_all(parts, share)
    }

    fn is_waiting(&self) -> bool {
        self.revise.is_none() && self.timeline.log().len() > 0
    }

    fn size(&self, _port: usize) -> Size {
        self.timeline.size()
    }
}
