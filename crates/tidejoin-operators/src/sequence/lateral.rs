//! Gives each left row the right rows in its intervals, once, as spans of its key's history.
//!
//! A left row waits until the right watermark is past all its intervals. A right row stays until
//! no left row, waiting or still to come, can need it. No pair is built.

use std::collections::{BTreeMap, VecDeque};

use super::frame::{Hint, SHORT, hull};
use super::histories::GROUP;
use super::sequencer::Sequencer;
use super::summarize::affordable;
use super::superseded::without_superseded;
use super::{Horizon, KeyId, Probes, Span, Summarize, Timeline};
use crate::state::Flags;
use crate::store::Timed;
use crate::{
    Batch, EventTime, Keyed, Operator, Output, Part, Picks, Progress, Range, Result, Rows, Saved,
    Share, Size, decode, encode, prefetch, prefetch_start,
};

const LEFT: usize = 0;
const RIGHT: usize = 1;
const CARRIES: usize = 2;
/// About how far an end of a key's span moves from one left row to the next, if no right row is superseded.
const STRIDE: usize = 24;

/// Which of the rows in an interval can decide the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookback {
    /// Any.
    All,
    /// Only the very last. The left rows must have no limits of their own.
    Last,
    /// Only this many at the end, and those at the same time as one of them.
    Latest(usize),
    /// Any, but a carry can stand for those at the start.
    Folded,
}

/// The operator for one worker's keys. Port 0 is the left and port 1 the right.
pub struct Lateral<R> {
    /// For each interval, the right time less the left time.
    ranges: Vec<Range>,
    lookback: Lookback,
    summarize: Box<dyn Summarize<R>>,
    left: Sequencer<R>,
    right: Timeline<R>,
    /// The left rows whose intervals have closed, and how many of them to try at once.
    closed: VecDeque<Timed>,
    step: usize,
    /// For each interval, the hint of each key up to the last that has needed one.
    hints: Vec<Vec<Hint>>,
    watermarks: [EventTime; 2],
    /// The right rows before this are in their histories.
    sealed: EventTime,
    /// Every left row whose intervals end before this has come out.
    answered: EventTime,
}

impl<R: Rows> Lateral<R> {
    /// One with no rows. If the right rows `have_signs`, those that are deleted do not count.
    pub fn new(
        ranges: Vec<Range>,
        lookback: Lookback,
        have_signs: bool,
        summarize: Box<dyn Summarize<R>>,
    ) -> Self {
        Self {
            left: Sequencer::until_end_of(hull(&ranges)),
            right: Timeline::new(have_signs, lookback == Lookback::Folded),
            hints: vec![Vec::new(); ranges.len()],
            ranges,
            lookback,
            summarize,
            closed: VecDeque::new(),
            step: 1,
            watermarks: [EventTime::START; 2],
            sealed: EventTime::START,
            answered: EventTime::START,
        }
    }

    fn horizon(&self) -> Horizon {
        let all = hull(&self.ranges);
        let earliest_waiting = match all.max {
            _ if self.answered == EventTime::END => EventTime::END,
            Some(max) => self.answered.trailing(max),
            None => self.left.log.earliest(),
        };
        let earliest = self.watermarks[LEFT].min(earliest_waiting);
        let offset = |by: i64| earliest.trailing(by.saturating_neg()).min(self.answered);
        let has_ended = earliest == EventTime::END && self.answered == EventTime::END;
        let start = if has_ended { EventTime::END } else { EventTime::START };
        // A carry stands for rows that are in every interval with no start, and in no other.
        let shared = self.ranges.iter().filter_map(|range| range.min.or(range.max)).min();
        let (superseded, kept) = match self.lookback {
            Lookback::All => (None, 0),
            Lookback::Last => (all.max, 1),
            Lookback::Latest(count) => (all.max, count),
            Lookback::Folded => (shared.or(Some(0)), 1),
        };
        Horizon {
            expired: all.min.map_or(start, offset),
            superseded: superseded.map_or(EventTime::START, offset),
            kept,
            keeps_ties: matches!(self.lookback, Lookback::Latest(_)),
        }
    }

    fn seal(&mut self) -> Result<()> {
        self.sealed = self.watermarks[RIGHT];
        let is_plain = self.summarize.follower().is_none() && self.lookback != Lookback::Folded;
        let sealed = self.right.seal(self.sealed, is_plain.then(|| self.horizon()));
        self.summarize.follower().map_or(Ok(()), |follower| self.right.show(&sealed, follower))
    }

    /// Emits the output of the first closed rows.
    fn answer(&mut self, out: &mut Output) -> Result<()> {
        let (left, right) = (&self.left.log, &self.right);
        let most = left.batch_rows().min(right.log().batch_rows()).min(self.step);
        let mut ids = Vec::from_iter(self.closed.iter().take(most).map(|(_, id)| *id));
        let mut keys = Vec::with_capacity(ids.len());
        let mut spans = Vec::from_iter(self.ranges.iter().map(|_| Vec::with_capacity(ids.len())));
        let stride = if self.lookback == Lookback::Last { SHORT } else { STRIDE };
        for group in ids.chunks(GROUP) {
            right.warm(group.iter().map(|id| left.entry(*id).hash));
            let first = keys.len();
            keys.extend(
                group.iter().map(|id| right.find(left.entry(*id).hash, left.key_bytes(*id))),
            );
            for ((range, spans), hints) in self.ranges.iter().zip(&mut spans).zip(&mut self.hints) {
                warm_hints(right, &keys[first..], hints, *range, stride);
                spans.extend(group.iter().zip(&keys[first..]).map(|(id, key)| {
                    let (history, (body, row)) = (right.history(*key), left.body(*id));
                    let hint =
                        key.filter(|_| history.len() > SHORT).map(|key| &mut hints[key as usize]);
                    let times = body.reach(row, left.entry(*id).time, *range);
                    let span = Span::between(history, times, hint.unwrap_or(&mut Hint::default()));
                    let folded = key.filter(|_| range.min.is_none()).map(|key| right.folded(key));
                    Span { folded: folded.unwrap_or_default(), ..span }
                }));
            }
        }
        let count = affordable(&*self.summarize, &spans, ids.len());
        self.step = if count < ids.len() { count } else { self.step.max(2 * count) };
        ids.truncate(count);
        spans.iter_mut().for_each(|spans| spans.truncate(count));
        self.closed.drain(..count);
        let times = &Vec::from_iter(ids.iter().map(|id| left.entry(*id).time));
        ids.iter().for_each(|id| left.entry(*id).settled.set(true));
        let rows = left.pick(ids.into_iter().map(Some));
        let probes = Probes { rows, times, keys: &keys[..count], spans: &spans, timeline: right };
        self.summarize.evaluate(&probes, out)
    }

    /// Emits the output of left rows that match nothing.
    fn answer_alone(&mut self, rows: &R, out: &mut Output) -> Result<()> {
        let (count, timeline) = (rows.count(), &self.right);
        let spans = vec![vec![Span::default(); count]; self.ranges.len()];
        let (rows, keys) = (Picks::of(rows, 0..count as u32), vec![None; count]);
        let times = &vec![EventTime::START; count];
        self.summarize.evaluate(&Probes { rows, times, keys: &keys, spans: &spans, timeline }, out)
    }
}

/// Gives each long history a hint, and brings the first `stride` rows of each search into the cache.
#[inline]
fn warm_hints<R: Rows>(
    right: &Timeline<R>,
    keys: &[Option<KeyId>],
    hints: &mut Vec<Hint>,
    range: Range,
    stride: usize,
) {
    for &key in keys.iter().flatten() {
        let history = right.history(Some(key));
        if history.len() > SHORT {
            hints.resize(hints.len().max(key as usize + 1), Hint::default());
            let Hint { start, end } = hints[key as usize];
            for at in range.min.map(|_| start).into_iter().chain([end]) {
                let rest = &history[(at as usize).min(history.len()).saturating_sub(1)..];
                prefetch_start(&rest[..rest.len().min(stride)]);
            }
        } else if let Some(first) = history.first() {
            prefetch(first);
        }
    }
}

/// The marks of left rows are laid out as the interval machine's, which has a state for each.
type LeftMarks = (Flags, BTreeMap<u32, Vec<u8>>);

impl<R: Rows> Operator for Lateral<R> {
    fn push(&mut self, port: usize, batch: Batch, out: &mut Output) -> Result<()> {
        let rows = batch.into_keyed::<R>()?;
        match (port, rows.matchable) {
            (LEFT, true) => self.left.add(rows).map(drop),
            (LEFT, false) if rows.count() > 0 => self.answer_alone(rows.rows(), out),
            (_, true) if self.lookback == Lookback::Last && self.right.has_few_keys() => {
                let (_, known) = hull(&self.ranges).around(self.watermarks[LEFT]);
                self.right.add(without_superseded(rows, &self.left, known)?).map(drop)
            }
            (_, true) => self.right.add(rows).map(drop),
            (_, false) => Ok(()),
        }
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.watermarks = [watermarks[LEFT], watermarks[RIGHT]];
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        if self.sealed < self.watermarks[RIGHT] {
            self.seal()?;
        }
        if self.closed.is_empty() {
            self.closed = self.left.release(self.sealed).into();
        }
        if !self.closed.is_empty() {
            return self.answer(out).map(|()| Progress::Busy);
        }
        self.answered = self.sealed;
        self.left.free(self.sealed)?;
        let horizon = self.horizon();
        let useless = |_, history: &_| horizon.useless(history);
        self.right.free(horizon.expired, useless, self.summarize.follower())?;
        Ok(Progress::Idle)
    }

    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        let mut saved = self.left.log.save(LEFT, |_, entries| {
            let (settled, mut marks) =
                (Flags::of(entries, |entry| entry.settled.get()), Vec::new());
            encode::<LeftMarks>(&(settled, BTreeMap::new()), &mut marks).map(|()| marks)
        })?;
        saved.extend(self.right.save(RIGHT)?);
        if let Some(follower) = self.summarize.follower() {
            saved.extend(self.right.save_carries(CARRIES, follower)?);
        }
        Ok(saved)
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.left.log.retire();
        self.right.retire();
        self.snapshot()
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.advance(watermarks);
        for part in parts {
            match (part.slot, self.summarize.follower()) {
                (LEFT, _) => {
                    let (settled, _): LeftMarks = decode(&mut &part.marks[..])?;
                    self.left
                        .add(Keyed::restored(part.rows, share, |_, row| !settled.get(row))?.0)?;
                }
                (CARRIES, Some(follower)) => self.right.restore_carries(part, share, follower)?,
                _ => self.right.restore(part, share)?,
            }
        }
        self.answered = watermarks[RIGHT];
        self.seal()
    }

    fn is_waiting(&self) -> bool {
        self.left.is_waiting()
    }

    fn size(&self, port: usize) -> Size {
        let summaries = Size { rows: 0, bytes: self.summarize.bytes() };
        if port == LEFT { self.left.log.size() } else { self.right.size() + summaries }
    }
}
