//! The join that uses each row at most once.
//!
//! Left rows choose in order, and each takes the earliest right row that fits and is free. The same
//! pairs result if each side's rows, as its own watermark releases them, take the earliest free row
//! of the other side that fits, and else stay free themselves. So no two free rows fit each other, and
//! a pair comes out as soon as both its rows are released.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use super::histories::{GROUP, Histories};
use super::sequencer::Sequencer;
use super::{KeyId, Match};
use crate::join::{Kind, pad, side_by_side};
use crate::state::Flags;
use crate::store::{RowId, TimeQueue, Timed};
use crate::{
    Batch, Combine, EventTime, Keyed, Operator, Output, Part, Picks, Progress, Range, Reach,
    Result, Rows, Saved, Share, Side, Size, decode, encode,
};

/// The most rows of one key that choose in a round, if there is a condition. Each is tested against
/// what all those before it may take.
const RIVALS: usize = if cfg!(test) { 2 } else { 16 };
/// About the most pairs that are tested in a round.
const ROUND_PAIRS: usize = if cfg!(test) { 8 } else { 8_192 };

/// A released row that has yet to choose.
#[derive(Clone, Copy)]
struct Chooser {
    time: EventTime,
    id: RowId,
    /// How many of the free rows in its reach it will be tested against, beyond its rivals' choices.
    depth: usize,
}

/// The rows of one side. A row is settled once it has been paired or has come out alone.
struct Pool<R> {
    rows: Sequencer<R>,
    /// The other side's time less this side's, in a match.
    range: Range,
    is_preserved: bool,
    choosers: VecDeque<Chooser>,
    /// Each key's free rows are those of its history from its entry in `starts` on.
    free: Histories,
    starts: Vec<usize>,
    /// The rows that were left free, by the end of their reach, if they must come out.
    expiring: TimeQueue,
    watermark: EventTime,
}

impl<R: Rows> Pool<R> {
    fn new(range: Range, is_preserved: bool) -> Self {
        let (choosers, starts, expiring) = Default::default();
        let (rows, free, watermark) = (Sequencer::new(false), Histories::new(), EventTime::START);
        Self { rows, range, is_preserved, choosers, free, starts, expiring, watermark }
    }

    #[inline]
    fn reach(&self, time: EventTime, id: RowId) -> Reach {
        let (body, row) = self.rows.log.body(id);
        body.reach(row, time, self.range)
    }

    /// The indices in a key's history of the free rows from the start of a reach on.
    #[inline]
    fn free_from(&self, key: KeyId, (earliest, _): Reach) -> std::ops::Range<usize> {
        let (rows, start) = (&self.free.all[key as usize].rows, self.starts[key as usize]);
        match rows.get(start) {
            Some(first) if first.time < earliest => {
                start + rows[start..].partition_point(|row| row.time < earliest)..rows.len()
            }
            _ => start..rows.len(),
        }
    }

    /// Drops the rows whose reach ends before `time` from the first `count` free rows of a key. It goes on
    /// for as long as that is most of them.
    fn drop_ended(&mut self, key: KeyId, time: EventTime, count: usize) {
        let (log, range) = (&self.rows.log, self.range);
        let is_live = |row: Match| {
            let own = log.ids().contains(&row.id).then(|| log.body(row.id));
            own.is_some_and(|(body, at)| body.reach(at, row.time, range).1 >= time)
        };
        let (rows, start) = (&mut self.free.all[key as usize].rows, &mut self.starts[key as usize]);
        loop {
            let looked_at = *start..rows.len().min(start.saturating_add(count));
            *start = looked_at.end;
            for at in looked_at.clone().rev() {
                if is_live(rows[at]) {
                    *start -= 1;
                    rows[*start] = rows[at];
                }
            }
            if 2 * (*start - looked_at.start) <= looked_at.len() {
                return;
            }
        }
    }

    /// Removes a free row. Those before `expired` go too, if they are all that is in front of it.
    #[inline]
    fn take(&mut self, key: KeyId, at: usize, expired: EventTime) -> RowId {
        let (rows, start) = (&mut self.free.all[key as usize].rows, &mut self.starts[key as usize]);
        *start += rows[*start..at].partition_point(|row| row.time < expired);
        rows[*start..=at].rotate_right(1);
        *start += 1;
        self.rows.log.entry(rows[*start - 1].id).settled.set(true);
        rows[*start - 1].id
    }

    fn leave_free(&mut self, rows: Vec<Timed>) {
        for group in rows.chunks(GROUP) {
            let log = &self.rows.log;
            self.free.warm(group.iter().map(|(_, id)| log.entry(*id).hash));
            for &(time, id) in group {
                let key = self.free.find_or_insert(log.entry(id).hash, log.key_bytes(id)) as usize;
                self.starts.resize(self.free.all.len(), 0);
                let history = &mut self.free.all[key];
                if 2 * self.starts[key] >= history.rows.len() {
                    history.drop_first(std::mem::take(&mut self.starts[key]));
                }
                history.rows.push(Match { time, id });
            }
        }
        if self.is_preserved {
            let ends =
                Vec::from_iter(rows.into_iter().map(|(time, id)| (self.reach(time, id).1, id)));
            self.expiring.push(ends, ());
        }
    }

    /// Frees the rows that the other side's watermark leaves with nothing to do.
    fn free(&mut self, other: EventTime) -> Result<()> {
        let unreachable = match self.range.max {
            Some(max) => other.trailing(max),
            None if other == EventTime::END => other,
            None => EventTime::START,
        };
        self.rows.log.free(unreachable.min(self.watermark));
        if !self.rows.log.is_audit_due() {
            return Ok(());
        }
        let (log, range) = (&self.rows.log, self.range);
        let end = |row: &Match| {
            let (body, at) = log.body(row.id);
            body.reach(at, row.time, range).1
        };
        for (history, start) in self.free.all.iter_mut().zip(&mut self.starts) {
            history.drop_first(std::mem::take(start));
            history.rows.retain(|row| !unreachable.is_past(row.time) && !other.is_past(end(row)));
            if history.rows.len() <= history.rows.capacity() / 4 {
                history.rows.shrink_to_fit();
            }
        }
        self.free.retain();
        let needed = self.free.all.iter().flat_map(|history| &history.rows);
        if let Some(moves) = self.rows.audit(needed.map(|row| row.id))? {
            let rows = self.free.all.iter_mut().flat_map(|history| &mut history.rows);
            rows.for_each(|row| row.id = moves.of(row.id));
            let rows = self
                .free
                .all
                .iter()
                .flat_map(|history| &history.rows)
                .filter(|_| self.is_preserved);
            let ends = Vec::from_iter(rows.map(|row| (self.reach(row.time, row.id).1, row.id)));
            self.expiring = TimeQueue::default();
            self.expiring.push(ends, ());
        }
        Ok(())
    }
}

/// A chooser in a round, and the free rows that it is tested against.
struct Turn {
    chooser: Chooser,
    key: Option<KeyId>,
    /// The indices of its pairs among those of the round.
    pairs: std::ops::Range<usize>,
    has_more: bool,
}

/// The operator for one worker's keys. Port 0 is the left and port 1 the right.
pub struct OneToOne<R> {
    kind: Kind,
    residual: Option<Combine<R, Vec<bool>>>,
    assemble: Combine<R, Batch>,
    pools: [Pool<R>; 2],
    /// For each key, how many of its choosers are in the present round.
    rivals: Vec<usize>,
}

/// What a round has decided.
#[derive(Default)]
struct Choices {
    pairs: Vec<(RowId, RowId)>,
    free: Vec<Timed>,
}

impl<R: Rows> OneToOne<R> {
    /// Its arguments are those of [`Join::new`](crate::join::Join::new). Rows need their positions.
    pub fn new(
        kind: Kind,
        range: Range,
        residual: Option<Combine<R, Vec<bool>>>,
        assemble: Combine<R, Batch>,
    ) -> Self {
        let pool = |side, range| Pool::new(range, kind.preserves(side));
        let pools = [pool(Side::Left, range), pool(Side::Right, range.reversed())];
        Self { kind, residual, assemble, pools, rivals: Vec::new() }
    }

    fn pools(pools: &mut [Pool<R>; 2], side: Side) -> [&mut Pool<R>; 2] {
        let [left, right] = pools;
        side_by_side(side, left, right)
    }

    /// With no condition, each chooser takes the first free row in its reach.
    fn choose_first(&mut self, side: Side, most: usize) -> Choices {
        let ([own, other], mut choices) = (Self::pools(&mut self.pools, side), Choices::default());
        let choosers = Vec::from_iter(own.choosers.drain(..most.min(own.choosers.len())));
        for group in choosers.chunks(GROUP) {
            let log = &own.rows.log;
            other.free.warm(group.iter().map(|chooser| log.entry(chooser.id).hash));
            for &Chooser { time, id, .. } in group {
                let key = other.free.find(log.entry(id).hash, log.key_bytes(id));
                let taken = key.and_then(|key| {
                    let reach = own.reach(time, id);
                    let at = other.free_from(key, reach).next()?;
                    let fits = other.free.all[key as usize].rows[at].time <= reach.1;
                    fits.then(|| other.take(key, at, own.range.around(time).0))
                });
                match taken {
                    Some(taken) => choices.pairs.push((id, taken)),
                    None => choices.free.push((time, id)),
                }
            }
        }
        choices
    }

    /// Takes the first choosers off the queue, with their candidates. Those that have too many rivals
    /// get no candidates, and so choose in a later round.
    fn turns(&mut self, side: Side, most: usize) -> (Vec<Turn>, Vec<(RowId, Match)>) {
        let [own, other] = Self::pools(&mut self.pools, side);
        self.rivals.resize(other.free.all.len(), 0);
        let (mut turns, mut pairs, mut put_off) = (Vec::new(), Vec::new(), 0);
        while turns.len() < most
            && pairs.len() < ROUND_PAIRS
            && 2 * put_off <= turns.len()
            && let Some(chooser) = own.choosers.pop_front()
        {
            let (log, first, mut has_more) = (&own.rows.log, pairs.len(), false);
            let key = other.free.find(log.entry(chooser.id).hash, log.key_bytes(chooser.id));
            if let Some(key) = key {
                // An earlier chooser of this round could still take one of them.
                if self.rivals[key as usize] == 0 {
                    other.drop_ended(key, chooser.time, chooser.depth.saturating_add(RIVALS));
                }
                let (reach, rivals) =
                    (own.reach(chooser.time, chooser.id), &mut self.rivals[key as usize]);
                let rows = other.free.all[key as usize].rows[other.free_from(key, reach)].iter();
                let mut rows =
                    rows.take_while(|row| row.time <= reach.1).map(|row| (chooser.id, *row));
                if *rivals < RIVALS {
                    pairs.extend(rows.by_ref().take(chooser.depth.saturating_add(*rivals)));
                    *rivals += usize::from(pairs.len() > first);
                }
                has_more = rows.next().is_some() || *rivals == RIVALS && pairs.len() == first;
                put_off += usize::from(has_more && pairs.len() == first);
            }
            turns.push(Turn { chooser, key, pairs: first..pairs.len(), has_more });
        }
        turns.iter().filter_map(|turn| turn.key).for_each(|key| self.rivals[key as usize] = 0);
        (turns, pairs)
    }

    /// Tests many pairs at once, and then lets each chooser take the first that fits and is still free.
    /// One that finds none, but has more to look at, makes the later ones of its key wait too.
    fn choose_by_tests(&mut self, side: Side, most: usize) -> Result<Choices> {
        let ((turns, pairs), mut fits) = (self.turns(side, most), Vec::new());
        let [own, other] = Self::pools(&mut self.pools, side);
        for pairs in pairs.chunks(most) {
            let choosers = own.rows.log.pick(pairs.iter().map(|(id, _)| Some(*id)));
            let candidates = other.rows.log.pick(pairs.iter().map(|(_, row)| Some(row.id)));
            if let Some(residual) = &mut self.residual {
                fits.extend(residual(&side_by_side(side, choosers, candidates))?);
            }
        }
        let (mut choices, mut waiting) = (Choices::default(), Vec::new());
        for Turn { chooser, key, pairs: own_pairs, has_more } in turns {
            let Chooser { time, id, depth } = chooser;
            let is_free = |at: &usize| !other.rows.log.entry(pairs[*at].1.id).settled.get();
            let chosen = own_pairs.clone().filter(|at| fits[*at]).find(is_free);
            match (key, chosen) {
                (Some(key), _) if self.rivals[key as usize] > 0 => waiting.push((key, chooser)),
                (Some(key), Some(chosen)) => {
                    let (rows, taken) = (&other.free.all[key as usize].rows, pairs[chosen].1.id);
                    let at =
                        other.free_from(key, own.reach(time, id)).find(|at| rows[*at].id == taken);
                    let expired = own.range.around(time).0;
                    choices.pairs.extend(at.map(|at| (id, other.take(key, at, expired))));
                }
                (Some(key), None) if has_more => {
                    self.rivals[key as usize] = 1;
                    let depth = depth.max(own_pairs.len().saturating_mul(4));
                    waiting.push((key, Chooser { depth, ..chooser }));
                }
                _ => choices.free.push((time, id)),
            }
        }
        // Those behind a chooser that had to look further will probably have to look as far.
        for (key, chooser) in &mut waiting {
            let deepest = &mut self.rivals[*key as usize];
            *deepest = chooser.depth.max(*deepest);
            chooser.depth = *deepest;
        }
        for (key, chooser) in waiting.into_iter().rev() {
            self.rivals[key as usize] = 0;
            own.choosers.push_front(chooser);
        }
        Ok(choices)
    }

    fn choose(&mut self, side: Side, out: &mut Output) -> Result<()> {
        let most = self.pools[0].rows.log.batch_rows().min(self.pools[1].rows.log.batch_rows());
        let Choices { pairs, free } = match self.residual {
            Some(_) => self.choose_by_tests(side, most)?,
            None => self.choose_first(side, most),
        };
        let [own, other] = Self::pools(&mut self.pools, side);
        own.leave_free(free);
        pairs.iter().for_each(|(id, _)| own.rows.log.entry(*id).settled.set(true));
        if self.kind != Kind::Anti && !pairs.is_empty() {
            let choosers = own.rows.log.pick(pairs.iter().map(|(id, _)| Some(*id)));
            let taken = other.rows.log.pick(pairs.iter().map(|(_, id)| Some(*id)));
            out.emit(0, (self.assemble)(&side_by_side(side, choosers, taken))?);
        }
        Ok(())
    }
}

impl<R: Rows> Operator for OneToOne<R> {
    fn push(&mut self, port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let (rows, pool) = (batch.into_keyed::<R>()?, &mut self.pools[port]);
        if rows.matchable {
            return pool.rows.add(rows).map(drop);
        }
        let alone = Picks::of(rows.rows(), (0..rows.count() as u32).filter(|_| pool.is_preserved));
        pad(&mut self.assemble, Side::BOTH[port], alone, out)
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.pools
            .iter_mut()
            .zip(watermarks)
            .for_each(|(pool, watermark)| pool.watermark = *watermark);
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        for side in Side::BOTH {
            let pool = &mut self.pools[side];
            if pool.choosers.is_empty() {
                let released = pool.rows.release(pool.watermark).into_iter();
                pool.choosers.extend(released.map(|(time, id)| Chooser { time, id, depth: 2 }));
            }
            if !pool.choosers.is_empty() {
                return self.choose(side, out).map(|()| Progress::Busy);
            }
        }
        for side in Side::BOTH {
            let [own, other] = Self::pools(&mut self.pools, side);
            let (log, limit) = (&own.rows.log, own.rows.log.batch_rows());
            let expired = own.expiring.pop(other.watermark, limit);
            let alone = expired
                .iter()
                .map(|(_, id)| *id)
                .filter(|id| log.ids().contains(id) && !log.entry(*id).settled.replace(true));
            pad(&mut self.assemble, side, log.pick(alone.map(Some)), out)?;
            if expired.len() == limit {
                return Ok(Progress::Busy);
            }
            own.free(other.watermark)?;
        }
        Ok(Progress::Idle)
    }

    /// The slot is the side, and the marks say which rows are settled.
    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let mut saved = Vec::new();
        for (slot, pool) in self.pools.iter_mut().enumerate() {
            saved.extend(pool.rows.log.save(slot, |_, entries| {
                let mut marks = Vec::new();
                encode(&Flags::of(entries, |entry| entry.settled.get()), &mut marks).map(|()| marks)
            })?);
        }
        Ok(saved)
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.pools.iter_mut().for_each(|pool| pool.rows.log.retire());
        self.snapshot()
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.advance(watermarks);
        for Part { slot, rows, marks } in parts {
            let settled: Flags = decode(&mut &marks[..])?;
            let (rows, _) = Keyed::restored(rows, share, |_, row| !settled.get(row))?;
            self.pools[slot.min(1)].rows.add(rows)?;
        }
        for pool in &mut self.pools {
            let free = pool.rows.release(pool.watermark);
            pool.leave_free(free);
        }
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        self.pools.iter().any(|pool| pool.rows.is_waiting() || !pool.expiring.is_empty())
    }

    fn size(&self, port: usize) -> Size {
        let pool = &self.pools[port];
        let keys = if pool.rows.log.len() == 0 { 0 } else { pool.free.bytes() };
        pool.rows.log.size() + Size { rows: 0, bytes: keys }
    }
}
