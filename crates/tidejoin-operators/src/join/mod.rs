//! The interval join: inner, outer, semi and anti.
//!
//! An arriving row is compared with the other side's stored rows, and its matches come out at
//! once. It is then stored until the other side's watermark is past the latest time that could
//! match it; only then may it come out unmatched.

mod backlog;
mod buckets;
mod changes;
mod held;
mod ordered;
#[cfg(test)]
mod tests;

pub use backlog::Pausable;
use backlog::WindDown;
pub use changes::{ChangeJoin, change_of};
use held::Held;

use crate::key::same_bytes;
use crate::rows::rows_in_batch;
use crate::store::RowId;
use crate::{
    Batch, Combine, EventTime, Keyed, Operator, Output, Part, Picks, Progress, Range, Reach,
    Result, Rows, Saved, Share, Side, Size,
};

/// Fewer candidates than this are not worth a test of their own.
const FEWEST_PAIRS: usize = 32;

/// Which rows a join gives, as in SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The matching pairs.
    Inner,
    /// The pairs, and the left rows with no match.
    Left,
    /// The pairs, and the right rows with no match.
    Right,
    /// The pairs, and the rows of either side with no match.
    Full,
    /// Each left row with a match, once.
    Semi,
    /// Each left row with no match.
    Anti,
}

impl Kind {
    /// Whether the rows of `side` that match nothing come out.
    pub fn preserves(self, side: Side) -> bool {
        match side {
            Side::Left => matches!(self, Self::Left | Self::Full | Self::Anti),
            Side::Right => matches!(self, Self::Right | Self::Full),
        }
    }

    /// Whether the output has the right side's columns.
    pub fn gives_pairs(self) -> bool {
        !matches!(self, Self::Semi | Self::Anti)
    }

    /// Whether one match is all that a row of `side` needs.
    fn settles(self, side: Side) -> bool {
        side == Side::Left && !self.gives_pairs()
    }
}

/// What an arriving row looks for.
#[derive(Clone, Copy)]
struct Probe {
    hash: u64,
    time: EventTime,
    reach: Reach,
}

impl Probe {
    fn all<R>(rows: &Keyed<R>, range: Range) -> Vec<Self> {
        let probes = rows.hashes.iter().zip(&rows.times).enumerate();
        probes
            .map(|(row, (&hash, &time))| Self {
                hash,
                time,
                reach: rows.body.reach(row, time, range),
            })
            .collect()
    }
}

/// Takes the candidates that an index finds.
trait Visitor {
    /// Whether the arriving row still needs candidates.
    fn wants(&self, row: u32) -> bool;
    /// Takes arriving rows, each with a stored row that has its hash and a time in its reach. The
    /// arriving row may no longer want it, and an earlier pair may have settled the stored one.
    fn visit(&mut self, pairs: &[(u32, RowId)]);
    /// How many more pairs it takes before the search must pause.
    fn room(&self) -> usize;
}

/// A batch whose search of the other side is under way.
struct Arrival<R> {
    side: Side,
    rows: Keyed<R>,
    probes: Vec<Probe>,
    matched: Vec<bool>,
    weight: usize,
}

/// One call's share of a search.
struct Round<'a, R> {
    kind: Kind,
    side: Side,
    rows: &'a Keyed<R>,
    matched: &'a mut [bool],
    other: &'a Held<R>,
    /// Whether to decide each candidate as it is found, so that a settled row is not found again.
    eager: bool,
    limit: usize,
    pairs: Vec<(u32, RowId)>,
}

impl<R: Rows> Round<'_, R> {
    fn has_same_key(&self, row: u32, id: RowId) -> bool {
        same_bytes(self.rows.body.key_bytes.get(row as usize), self.other.log.key_bytes(id))
    }

    /// Records a match, and says whether it gives a row of output.
    #[inline]
    fn confirm(&mut self, row: u32, id: RowId) -> bool {
        let arrived_first = !std::mem::replace(&mut self.matched[row as usize], true);
        let stored = self.other.log.entry(id);
        match (self.kind, self.side) {
            (Kind::Semi | Kind::Anti, Side::Left) => arrived_first,
            (Kind::Semi | Kind::Anti, Side::Right) => !stored.settled.replace(true),
            _ => {
                stored.matched.set(true);
                true
            }
        }
    }

    fn picks(&self) -> [Picks<'_, R>; 2] {
        let arriving = Picks::of(&self.rows.body.rows, self.pairs.iter().map(|(row, _)| *row));
        let stored = self.other.log.pick(self.pairs.iter().map(|(_, id)| Some(*id)));
        side_by_side(self.side, arriving, stored)
    }

    /// Cuts the candidates down to the matches that give output. Returns the number of the other matches.
    fn decide(&mut self, residual: Option<&mut Combine<R, Vec<bool>>>) -> Result<usize> {
        let mut pairs = std::mem::take(&mut self.pairs);
        if self.other.has_key_bytes || !self.rows.body.key_bytes.is_blank() {
            self.other.log.retain_same_keys(&self.rows.body, &mut pairs);
        }
        if let Some(residual) = residual.filter(|_| !pairs.is_empty()) {
            self.pairs = pairs;
            let mut holds = residual(&self.picks())?.into_iter();
            pairs = std::mem::take(&mut self.pairs);
            pairs.retain(|_| holds.next() == Some(true));
        }
        let matches = pairs.len();
        if self.kind != Kind::Inner {
            pairs.retain(|(row, id)| self.confirm(*row, *id));
        }
        self.pairs = pairs;
        Ok(matches - self.pairs.len())
    }
}

impl<R: Rows> Visitor for Round<'_, R> {
    #[inline]
    fn wants(&self, row: u32) -> bool {
        !(self.kind.settles(self.side) && self.matched[row as usize])
    }

    #[inline]
    fn visit(&mut self, pairs: &[(u32, RowId)]) {
        if !self.eager {
            return self.pairs.extend_from_slice(pairs);
        }
        for &(row, id) in pairs {
            if self.has_same_key(row, id) && self.confirm(row, id) {
                self.pairs.push((row, id));
            }
        }
    }

    #[inline]
    fn room(&self) -> usize {
        self.limit.saturating_sub(self.pairs.len())
    }
}

pub(crate) fn side_by_side<T>(side: Side, own: T, other: T) -> [T; 2] {
    if side == Side::Left { [own, other] } else { [other, own] }
}

/// The join of one worker's keys. Input port 0 is the left side and 1 the right; both take
/// [`Keyed`] rows.
pub struct Join<R> {
    kind: Kind,
    residual: Option<Combine<R, Vec<bool>>>,
    assemble: Combine<R, Batch>,
    sides: [Held<R>; 2],
    arrival: Option<Arrival<R>>,
    /// What it left of its last batch.
    rest: Option<(usize, Keyed<R>)>,
    /// The most candidates to take at a time, which is few while most of them turn out needless.
    round_pairs: usize,
}

impl<R: Rows> Join<R> {
    /// A join of rows with equal keys whose right time less left time is in `range`, and for which
    /// `residual` holds. `assemble` makes output of the left and the right picks.
    pub fn new(
        kind: Kind,
        range: Range,
        residual: Option<Combine<R, Vec<bool>>>,
        assemble: Combine<R, Batch>,
    ) -> Self {
        let left = Held::new(range, kind.preserves(Side::Left));
        let right = Held::new(range.reversed(), kind.preserves(Side::Right));
        Self {
            kind,
            residual,
            assemble,
            sides: [left, right],
            arrival: None,
            rest: None,
            round_pairs: usize::MAX,
        }
    }

    /// Searches on, and says whether the search is over.
    fn search(&mut self, arrival: &mut Arrival<R>, out: &mut Output) -> Result<bool> {
        if !self.kind.gives_pairs() {
            self.sides[arrival.side.other()].order_if_wasteful();
        }
        let other = &self.sides[arrival.side.other()];
        let limit = other.log.batch_rows().min(rows_in_batch(arrival.weight));
        let mut round = Round {
            kind: self.kind,
            side: arrival.side,
            rows: &arrival.rows,
            matched: &mut arrival.matched,
            other,
            eager: !self.kind.gives_pairs() && self.residual.is_none(),
            limit: limit.min(self.round_pairs),
            pairs: Vec::with_capacity(limit.min(arrival.probes.len())),
        };
        let is_over = other.search(&arrival.probes, &mut round);
        if !round.eager {
            let (found, needless) = (round.pairs.len(), round.decide(self.residual.as_mut())?);
            self.round_pairs = match needless > found / 2 {
                true => (round.limit / 2).max(FEWEST_PAIRS),
                false => round.limit.saturating_mul(2),
            };
        }
        if self.kind != Kind::Anti && !round.pairs.is_empty() {
            out.emit(0, (self.assemble)(&round.picks())?);
        }
        Ok(is_over)
    }

    /// Stores the rows that can still match, and emits those that are already final.
    fn finish(&mut self, arrival: Arrival<R>, out: &mut Output) -> Result<()> {
        let Arrival { side, rows, probes, matched, .. } = arrival;
        let (watermark, settles) = (self.sides[side].other_watermark, self.kind.settles(side));
        let is_open = |row: &u32| {
            let (earliest, latest) = probes[*row as usize].reach;
            earliest <= latest && !watermark.is_past(latest) && !(settles && matched[*row as usize])
        };
        let all = 0..probes.len() as u32;
        if !all.is_empty() && all.clone().all(|row| is_open(&row)) {
            return self.sides[side].store(rows, |row| matched[row]);
        }
        if self.kind.preserves(side) {
            let unmatched = all.clone().filter(|row| !matched[*row as usize] && !is_open(row));
            let unmatched = Vec::from_iter(unmatched).into_iter();
            pad(&mut self.assemble, side, Picks::of(&rows.body.rows, unmatched), out)?;
        }
        let kept = Vec::from_iter(all.filter(is_open));
        if kept.is_empty() {
            return Ok(());
        }
        self.sides[side].store(rows.select(&kept)?, |i| matched[kept[i] as usize])
    }
}

/// The rows in a part of a [`Join`]'s snapshot that can still match. `settles` says whether it is a
/// semi or an anti join.
pub fn waiting_rows<R: Rows>(
    part: Part,
    range: Range,
    settles: bool,
    watermarks: &[EventTime],
) -> Result<Keyed<R>> {
    let is_left = part.slot == 0;
    let mut held = Held::new(if is_left { range } else { range.reversed() }, false);
    held.other_watermark = watermarks[usize::from(is_left)];
    Ok(held.needed(part, settles && is_left, Share::new(0, 1))?.0)
}

/// Emits rows of one side, with nulls for the other.
pub(crate) fn pad<R>(
    assemble: &mut Combine<R, Batch>,
    side: Side,
    rows: Picks<'_, R>,
    out: &mut Output,
) -> Result<()> {
    if !rows.rows.is_empty() {
        let nulls = Picks::nulls(rows.rows.len());
        out.emit(0, assemble(&side_by_side(side, rows, nulls))?);
    }
    Ok(())
}

impl<R: Rows> WindDown<R> for Join<R> {
    fn wind_down(&mut self) {
        if let Some(arrival) = &mut self.arrival {
            let begun = self.sides[arrival.side.other()].begun();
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

impl<R: Rows> Operator for Join<R> {
    fn push(&mut self, port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let (side, rows) = (Side::BOTH[port], batch.into_keyed::<R>()?);
        if rows.matchable {
            let (probes, matched) =
                (Probe::all(&rows, self.sides[side].range), vec![false; rows.count()]);
            self.arrival =
                Some(Arrival { side, weight: rows.body.rows.weight(), rows, probes, matched });
        } else if self.kind.preserves(side) {
            pad(&mut self.assemble, side, Picks::of(&rows.body.rows, 0..rows.count() as u32), out)?;
        }
        Ok(())
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        for side in Side::BOTH {
            self.sides[side].other_watermark = watermarks[side.other() as usize];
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
            let held = &mut self.sides[side];
            let (unmatched, progress) = held.expire();
            pad(&mut self.assemble, side, held.log.pick(unmatched.into_iter().map(Some)), out)?;
            if progress == Progress::Busy {
                return Ok(progress);
            }
            held.free()?;
        }
        Ok(Progress::Idle)
    }

    /// The slot is the side.
    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let mut saved = Vec::new();
        for side in Side::BOTH {
            saved.extend(self.sides[side].save(side as usize, self.kind.settles(side))?);
        }
        Ok(saved)
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.sides.iter_mut().for_each(|side| side.log.retire());
        self.snapshot()
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.advance(watermarks);
        parts.into_iter().try_for_each(|part| {
            let side = if part.slot == 0 { Side::Left } else { Side::Right };
            self.sides[side].restore(part, self.kind.settles(side), share)
        })
    }

    fn is_waiting(&self) -> bool {
        self.sides.iter().any(Held::is_waiting)
    }

    fn size(&self, port: usize) -> Size {
        self.sides[port].log.size()
    }
}
