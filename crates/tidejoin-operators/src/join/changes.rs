//! The interval join of inputs whose rows can be taken back.
//!
//! Every row is an insertion or a deletion, and the output's, summed, are the join of the inputs',
//! summed. A deletion has the time of the row that it takes back and is never behind the watermark,
//! so that row is still stored, if it was ever to be: the two then cancel, and neither stays. A row
//! that can come out alone counts its matches, and comes out once no change can reach it. In an
//! *eager* join that time may never come, so it comes out at once and is taken back at its first match.

use std::collections::VecDeque;

use super::held::Held;
use super::{Kind, Probe, Visitor, WindDown, side_by_side};
use crate::keyed::Body;
use crate::store::{Log, RowId};
use crate::{
    Batch, Combine, EventTime, Keyed, Operator, Output, Part, Picks, Progress, Range, Result, Rows,
    Saved, Share, Side, Size, decode, encode,
};

/// What stands in the index of a row's position: whether it is inserted, and a hash of all of it.
pub fn change_of(is_insertion: bool, identity: u128) -> [u64; 3] {
    [is_insertion.into(), identity as u64, (identity >> 64) as u64]
}

fn sign<R>(body: &Body<R>, row: usize) -> i64 {
    if body.positions.get(row)[0] == 0 { -1 } else { 1 }
}

fn identity<R>(body: &Body<R>, row: usize) -> &[u64] {
    &body.positions.get(row)[1..]
}

/// Makes output of the left and the right picks, each row with its sign.
pub type Assemble<R> = Box<dyn FnMut(&[Picks<'_, R>], Vec<i64>) -> Result<Batch>>;

/// Collects candidates.
struct Candidates {
    limit: usize,
    pairs: Vec<(u32, RowId)>,
}

impl Visitor for Candidates {
    fn wants(&self, _row: u32) -> bool {
        true
    }

    #[inline]
    fn visit(&mut self, pairs: &[(u32, RowId)]) {
        self.pairs.extend_from_slice(pairs);
    }

    #[inline]
    fn room(&self) -> usize {
        self.limit.saturating_sub(self.pairs.len())
    }
}

/// Settles a stored insertion for each of the deletions at `rows`.
struct Twins<'a, R> {
    log: &'a Log<R>,
    body: &'a Body<R>,
    rows: &'a [u32],
    is_cancelled: Vec<bool>,
}

impl<R: Rows> Visitor for Twins<'_, R> {
    fn wants(&self, probe: u32) -> bool {
        !self.is_cancelled[self.rows[probe as usize] as usize]
    }

    fn visit(&mut self, pairs: &[(u32, RowId)]) {
        for &(probe, id) in pairs {
            let ((body, at), row) = (self.log.body(id), self.rows[probe as usize] as usize);
            let is_twin = sign(body, at) > 0 && identity(body, at) == identity(self.body, row);
            if is_twin && self.wants(probe) && !self.log.entry(id).settled.replace(true) {
                self.is_cancelled[row] = true;
            }
        }
    }

    fn room(&self) -> usize {
        usize::MAX
    }
}

struct Stored<R> {
    held: Held<R>,
    /// The summed signs of the matches of each row in the log, if it can come out alone.
    matches: Option<VecDeque<i64>>,
}

impl<R: Rows> Stored<R> {
    fn sign(&self, id: RowId) -> i64 {
        let (body, row) = self.held.log.body(id);
        sign(body, row)
    }

    fn matches(&mut self, id: RowId) -> Option<&mut i64> {
        self.matches.as_mut()?.get_mut((id - self.held.log.ids().start) as usize)
    }

    fn store(&mut self, rows: Keyed<R>, matches: impl Iterator<Item = i64>) -> Result<()> {
        if let Some(all) = &mut self.matches {
            all.extend(matches);
        }
        self.held.store(rows, |_| false)
    }

    fn free(&mut self) -> Result<()> {
        let first = self.held.log.ids().start;
        match (self.held.free()?, &mut self.matches) {
            (Some(moved), Some(all)) => {
                *all = moved.into_iter().map(|id| all[(id - first) as usize]).collect()
            }
            (None, Some(all)) => drop(all.drain(..all.len() - self.held.log.len())),
            (_, None) => {}
        }
        Ok(())
    }
}

struct Arrival<R> {
    side: Side,
    rows: Keyed<R>,
    probes: Vec<Probe>,
    matches: Vec<i64>,
}

/// As [`Join`](super::Join), for rows whose positions are [changes](change_of).
pub struct ChangeJoin<R> {
    kind: Kind,
    is_eager: bool,
    residual: Option<Combine<R, Vec<bool>>>,
    assemble: Assemble<R>,
    sides: [Stored<R>; 2],
    arrival: Option<Arrival<R>>,
    /// What it left of its last batch.
    rest: Option<(usize, Keyed<R>)>,
}

/// The indices of the rows that are left when insertions and deletions of one row have cancelled.
fn net<R: Rows>(body: &Body<R>) -> Vec<u32> {
    let rows = 0..body.rows.count() as u32;
    let key = |row: u32| identity(body, row as usize);
    if rows.clone().all(|row| sign(body, row as usize) > 0) {
        return rows.collect();
    }
    let (mut sorted, mut left) =
        (Vec::from_iter(rows.map(|row| (key(row)[0], key(row)[1], row))), Vec::new());
    sorted.sort_unstable();
    for same in sorted.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        let rows = same.iter().map(|(_, _, row)| *row);
        let sum: i64 = rows.clone().map(|row| sign(body, row as usize)).sum();
        left.extend(
            rows.filter(|row| sign(body, *row as usize) == sum.signum())
                .take(sum.unsigned_abs() as usize),
        );
    }
    left.sort_unstable();
    left
}

fn emit_alone<R>(
    assemble: &mut Assemble<R>,
    side: Side,
    rows: Picks<'_, R>,
    signs: Vec<i64>,
    out: &mut Output,
) -> Result<()> {
    if !signs.is_empty() {
        out.emit(0, assemble(&side_by_side(side, rows, Picks::nulls(signs.len())), signs)?);
    }
    Ok(())
}

impl<R: Rows> ChangeJoin<R> {
    /// See [`Join::new`](super::Join::new).
    pub fn new(
        kind: Kind,
        range: Range,
        residual: Option<Combine<R, Vec<bool>>>,
        assemble: Assemble<R>,
    ) -> Self {
        let sides = Side::BOTH.map(|side| Stored {
            held: Held::new(
                if side == Side::Left { range } else { range.reversed() },
                kind.preserves(side),
            ),
            matches: (kind.preserves(side) || kind.settles(side)).then(VecDeque::new),
        });
        Self { kind, is_eager: false, residual, assemble, sides, arrival: None, rest: None }
    }

    /// The same, but giving its unmatched rows at once if it `is_eager`.
    #[must_use]
    pub fn eager(self, is_eager: bool) -> Self {
        Self { is_eager, ..self }
    }

    /// Searches on, and says whether the search is over.
    fn search(&mut self, arrival: &mut Arrival<R>, out: &mut Output) -> Result<bool> {
        let (side, body, other) =
            (arrival.side, &arrival.rows.body, &mut self.sides[arrival.side.other()]);
        let mut found = Candidates { limit: other.held.log.batch_rows(), pairs: Vec::new() };
        let (is_over, mut pairs) = (other.held.search(&arrival.probes, &mut found), found.pairs);
        other.held.log.retain_same_keys(body, &mut pairs);
        // What an update takes back comes out before what it puts in its index.
        pairs.sort_by_key(|(row, _)| sign(body, *row as usize));
        fn picks<'a, R: Rows>(
            side: Side,
            body: &'a Body<R>,
            log: &'a Log<R>,
            pairs: &[(u32, RowId)],
        ) -> [Picks<'a, R>; 2] {
            let arriving = Picks::of(&body.rows, pairs.iter().map(|(row, _)| *row));
            side_by_side(side, arriving, log.pick(pairs.iter().map(|(_, id)| Some(*id))))
        }
        if let Some(residual) = self.residual.as_mut().filter(|_| !pairs.is_empty()) {
            let mut holds = residual(&picks(side, body, &other.held.log, &pairs))?.into_iter();
            pairs.retain(|_| holds.next() == Some(true));
        }
        let (mut signs, mut turns) = (Vec::with_capacity(pairs.len()), (Vec::new(), Vec::new()));
        pairs.retain(|&(row, id)| {
            let (own, stored) = (sign(body, row as usize), other.sign(id));
            arrival.matches[row as usize] += stored;
            let turned = other.matches(id).map_or(0, |matches| {
                *matches += own;
                i64::from(*matches != 0) - i64::from(*matches != own)
            });
            if turned != 0 && self.is_eager && self.kind.preserves(side.other()) {
                turns.extend([(Some(id), -turned * stored)]);
            }
            let sign = stored
                * match self.kind {
                    Kind::Semi => turned,
                    Kind::Anti => 0,
                    _ => own,
                };
            signs.extend((sign != 0).then_some(sign));
            sign != 0
        });
        emit_alone(
            &mut self.assemble,
            side.other(),
            other.held.log.pick(turns.0.into_iter()),
            turns.1,
            out,
        )?;
        if !pairs.is_empty() {
            out.emit(0, (self.assemble)(&picks(side, body, &other.held.log, &pairs), signs)?);
        }
        Ok(is_over)
    }

    /// Emits the rows that come out alone at once, and stores those that can still match.
    fn finish(
        &mut self,
        Arrival { side, rows, probes, matches }: Arrival<R>,
        out: &mut Output,
    ) -> Result<()> {
        let (own, body, all) = (&mut self.sides[side], &rows.body, 0..probes.len() as u32);
        let is_open = |row: &u32| {
            let (earliest, latest) = probes[*row as usize].reach;
            rows.matchable && earliest <= latest && !own.held.other_watermark.is_past(latest)
        };
        let is_alone = |row: &u32| match matches[*row as usize] {
            0 => self.kind.preserves(side) && (self.is_eager || !is_open(row)),
            _ => self.kind == Kind::Semi && side == Side::Left,
        };
        let alone: Vec<_> = all.clone().filter(is_alone).collect();
        let signs = alone.iter().map(|row| sign(body, *row as usize)).collect();
        emit_alone(&mut self.assemble, side, Picks::of(&body.rows, alone.into_iter()), signs, out)?;
        let mut kept: Vec<_> = all.filter(is_open).collect();
        let deleted: Vec<_> =
            kept.iter().copied().filter(|row| sign(body, *row as usize) < 0).collect();
        let at_own_time = |row: &u32| {
            let probe = probes[*row as usize];
            Probe { reach: (probe.time, probe.time), ..probe }
        };
        let mut twins = Twins {
            log: &own.held.log,
            body,
            rows: &deleted,
            is_cancelled: vec![false; probes.len()],
        };
        let probes = Vec::from_iter(deleted.iter().map(at_own_time));
        while !own.held.search(&probes, &mut twins) {}
        kept.retain(|row| !twins.is_cancelled[*row as usize]);
        if kept.is_empty() {
            Ok(())
        } else {
            own.store(rows.select(&kept)?, kept.iter().map(|row| matches[*row as usize]))
        }
    }
}

impl<R: Rows> WindDown<R> for ChangeJoin<R> {
    fn wind_down(&mut self) {
        if let Some(arrival) = &mut self.arrival {
            let begun = self.sides[arrival.side.other()].held.begun();
            if begun < arrival.probes.len() {
                arrival.probes.truncate(begun);
                self.rest = Some((arrival.side as usize, arrival.rows.split_off(begun)));
            }
        }
    }

    fn take_rest(&mut self) -> Option<(usize, Keyed<R>)> {
        self.rest.take()
    }
}

impl<R: Rows> Operator for ChangeJoin<R> {
    fn push(&mut self, port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let (side, rows) = (Side::BOTH[port], batch.into_keyed::<R>()?);
        let left = net(&rows.body);
        let rows = rows.select(&left)?;
        let arrival = Arrival {
            side,
            probes: Probe::all(&rows, self.sides[side].held.range),
            matches: vec![0; rows.count()],
            rows,
        };
        if arrival.rows.matchable {
            self.arrival = Some(arrival);
            return Ok(());
        }
        self.finish(arrival, out)
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        for side in Side::BOTH {
            self.sides[side].held.other_watermark = watermarks[side.other() as usize];
        }
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        if let Some(mut arrival) = self.arrival.take() {
            if !self.search(&mut arrival, out)? {
                self.arrival = Some(arrival);
                return Ok(Progress::Busy);
            }
            self.finish(arrival, out)?;
        }
        for side in Side::BOTH {
            let own = &mut self.sides[side];
            let (mut expired, progress) = own.held.expire();
            expired.retain(|id| !self.is_eager && own.matches(*id) == Some(&mut 0));
            let signs = expired.iter().map(|id| own.sign(*id)).collect();
            emit_alone(
                &mut self.assemble,
                side,
                own.held.log.pick(expired.into_iter().map(Some)),
                signs,
                out,
            )?;
            if progress == Progress::Busy {
                return Ok(progress);
            }
            own.free()?;
        }
        Ok(Progress::Idle)
    }

    /// The slot is the side. A row's mark is its matches, or none if it is cancelled.
    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let mut saved = Vec::new();
        for (slot, Stored { held, matches }) in self.sides.iter_mut().enumerate() {
            let start = held.log.ids().start;
            saved.extend(held.log.save(slot, |first, entries| {
                let matches = |at: usize| {
                    matches.as_ref().map_or(0, |all| all[(first - start) as usize + at])
                };
                let marks = entries
                    .iter()
                    .enumerate()
                    .map(|(at, entry)| (!entry.settled.get()).then(|| matches(at)));
                let mut bytes = Vec::new();
                encode(&Vec::from_iter(marks), &mut bytes).map(|()| bytes)
            })?);
        }
        Ok(saved)
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.sides.iter_mut().for_each(|side| side.held.log.retire());
        self.snapshot()
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.advance(watermarks);
        parts.into_iter().try_for_each(|Part { slot, rows, marks }| {
            let (own, marks): (_, Vec<Option<i64>>) =
                (&mut self.sides[slot.min(1)], decode(&mut &marks[..])?);
            let (rows, indices) = Keyed::restored(rows, share, |rows, row| {
                marks[row].is_some() && own.held.can_match(rows, row)
            })?;
            own.store(rows, indices.into_iter().filter_map(|index| marks[index as usize]))
        })
    }

    fn size(&self, port: usize) -> Size {
        self.sides[port].held.log.size()
    }

    fn is_waiting(&self) -> bool {
        !self.is_eager && self.sides.iter().any(|side| side.held.is_waiting())
    }
}
