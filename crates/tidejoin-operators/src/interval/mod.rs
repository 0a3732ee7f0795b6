//! The interval machine: one logic for each left row, which sees that row's matches in time order.
//!
//! A right row is *sealed*, and shown to logics, once the watermarks of all right inputs are past
//! it; its index in the order is then final. An interval closes when they are past its end.

mod modes;
mod relay;
#[cfg(test)]
mod tests;
mod visit;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

pub use modes::{Mode, Modes};
pub use relay::{Call, Relay, Remote};
pub use visit::{Inputs, Visit};

pub use crate::sequence::Match;
use crate::sequence::{Horizon, Timeline};
use crate::state::Flags;
use crate::store::{Log, RowId, TimeQueue};
use crate::{
    Batch, EventTime, Keyed, Operator, Output, Part, Progress, Range, Result, Rows, Saved, Share,
    Size, decode, encode,
};

/// How many keys are looked up ahead of their use.
const WARM_GROUP: usize = 64;

/// When a logic wants to be visited, and which right rows it then needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Only at the close, with all its matches.
    AllAtClose,
    /// Only at the close, with its last match: older rows of the key can be dropped.
    LastAtClose,
    /// At once, and whenever it has new matches; it may look back at those it has seen.
    AllSoFar,
    /// At once, and whenever it has new matches; it never looks back.
    EachOnce,
}

impl Trigger {
    fn is_eager(self) -> bool {
        matches!(self, Self::AllSoFar | Self::EachOnce)
    }
}

/// How a visit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The output is full. The same visit goes on after a flush.
    Pause,
    /// The logic has seen all there is so far.
    Wait,
    /// The logic has finished with this left row.
    Done,
}

/// What to do with each left row and its matches.
pub trait Logic<R> {
    /// What is remembered of one left row between visits.
    type State;

    /// When to visit.
    fn trigger(&self) -> Trigger;

    /// Starts on a left row, in its first visit.
    fn open(&mut self, visit: &Visit<'_, R>) -> Result<Self::State>;

    /// Goes through the visit's matches. At the close it must not answer [`Step::Wait`].
    fn step(&mut self, state: &mut Self::State, visit: &mut Visit<'_, R>) -> Result<Step>;

    /// The number of output rows waiting for a flush.
    fn waiting(&self) -> usize;

    /// Emits the waiting output.
    fn flush(&mut self, inputs: &Inputs<'_, R>, out: &mut Output) -> Result<()>;

    /// Is called before the states of a snapshot are saved, if there are any.
    fn before_saving(&mut self) -> Result<()> {
        Ok(())
    }

    /// A state as bytes.
    fn save(&self, state: &Self::State) -> Result<Vec<u8>>;

    /// The state that `save` was given.
    fn load(&mut self, bytes: &[u8]) -> Result<Self::State>;
}

/// The saved states of a piece's left rows, by their index in it.
type States = BTreeMap<u32, Vec<u8>>;

/// A left row that is to be visited.
struct Due<S> {
    id: RowId,
    /// It has seen the matches before this time.
    seen_until: EventTime,
    matchable: bool,
    /// For a paused visit: its state, and how many matches of each input it has seen.
    paused: Option<(S, visit::Counts)>,
}

/// The interval machine for one worker's keys. Input port 0 is the left, the others are the right
/// inputs; all take [`Keyed`] rows.
pub struct Interval<R, L: Logic<R>> {
    range: Range,
    logic: L,
    left: Log<R>,
    rights: Vec<Timeline<R>>,
    /// Open left rows by the end of their interval.
    closing: TimeQueue,
    /// Open left rows by key and time, and their states, if the logic is eager.
    open: BTreeSet<(u64, EventTime, RowId)>,
    states: HashMap<RowId, L::State>,
    due: VecDeque<Due<L::State>>,
    left_watermark: EventTime,
    /// The least watermark of the right inputs.
    right_watermark: EventTime,
    /// Right rows before this are sealed.
    sealed: EventTime,
    /// Every open left row that is not due has seen its matches before this.
    shown: EventTime,
}

impl<R: Rows, L: Logic<R>> Interval<R, L> {
    /// A machine with `rights` right inputs, in which a right row matches a left row with its key
    /// if its time less the left time is in `range`.
    pub fn new(range: Range, rights: usize, logic: L) -> Self {
        Self {
            range,
            logic,
            left: Log::new(),
            rights: (0..rights).map(|_| Timeline::new(false, false)).collect(),
            closing: TimeQueue::default(),
            open: BTreeSet::new(),
            states: HashMap::new(),
            due: VecDeque::new(),
            left_watermark: EventTime::START,
            right_watermark: EventTime::START,
            sealed: EventTime::START,
            shown: EventTime::START,
        }
    }

    fn end_of(&self, time: EventTime) -> EventTime {
        self.range.around(time).1
    }

    /// Which right rows no left row, open or still to come, can need.
    fn horizon(&self) -> Horizon {
        let trigger = self.logic.trigger();
        let earliest_open = match self.range.max {
            _ if trigger == Trigger::EachOnce || self.shown == EventTime::END => EventTime::END,
            Some(max) => self.shown.trailing(max),
            None => EventTime::START,
        };
        let earliest_left = self.left_watermark.min(earliest_open);
        let offset = |by: i64| earliest_left.trailing(by.saturating_neg()).min(self.shown);
        let ended = earliest_left == EventTime::END && self.shown == EventTime::END;
        let start = if ended { EventTime::END } else { EventTime::START };
        let superseded = self.range.max.filter(|_| trigger == Trigger::LastAtClose);
        Horizon {
            expired: self.range.min.map_or(start, offset),
            superseded: superseded.map_or(EventTime::START, offset),
            kept: 1,
            keeps_ties: false,
        }
    }

    /// Stores left rows whose intervals are open.
    fn hold(&mut self, rows: Keyed<R>) -> Result<std::ops::Range<RowId>> {
        let (range, is_eager) = (self.range, self.logic.trigger().is_eager());
        let ids = self.left.append(rows, |_, _, time| range.around(time).1)?;
        let ends = ids.clone().map(|id| (range.around(self.left.entry(id).time).1, id));
        // An eager logic sees a row at once, and that visit closes it if it can.
        let waiting = ends.filter(|(end, _)| !(is_eager && self.sealed.is_past(*end)));
        self.closing.extend(waiting.inspect(|(_, id)| {
            let entry = self.left.entry(*id);
            if is_eager {
                self.open.insert((entry.hash, entry.time, *id));
            }
        }));
        Ok(ids)
    }

    fn schedule(
        &mut self,
        ids: impl Iterator<Item = RowId>,
        seen_until: EventTime,
        matchable: bool,
    ) {
        self.due.extend(ids.map(|id| Due { id, seen_until, matchable, paused: None }));
    }

    /// Seals the right rows that the watermark has passed, and wakes the logics that they match.
    fn seal(&mut self) {
        let horizon = self.horizon();
        self.sealed = self.right_watermark;
        let mut news = Vec::new();
        for right in &mut self.rights {
            let sealed = right.seal(self.sealed, Some(horizon)).rows;
            if !self.open.is_empty() {
                news.extend(sealed.iter().map(|(time, id)| (right.log().entry(*id).hash, *time)));
            }
        }
        news.sort_unstable();
        let mut woken = Vec::new();
        for key in news.chunk_by(|a, b| a.0 == b.0) {
            let ((hash, first), (_, last)) = (key[0], key[key.len() - 1]);
            let lefts = self.range.reversed();
            let from = (hash, lefts.around(first).0, 0);
            let reached = self.open.range(from..);
            let reached =
                reached.take_while(|open| (open.0, open.1) <= (hash, lefts.around(last).1));
            // Those that close now get their visit from the queue.
            let staying = reached.filter(|(_, time, _)| !self.sealed.is_past(self.end_of(*time)));
            woken.extend(staying.map(|(_, _, id)| *id));
        }
        self.schedule(woken.into_iter(), self.shown, true);
    }

    /// Visits due rows until the output is full, and emits it.
    fn visit(&mut self, out: &mut Output) -> Result<()> {
        let inputs = Inputs { left: &self.left, rights: &self.rights };
        let (limit, is_eager) = (inputs.batch_rows(), self.logic.trigger().is_eager());
        let mut visits = 0;
        while self.logic.waiting() < limit && visits < limit {
            if visits % WARM_GROUP == 0 {
                inputs.warm(self.due.iter().take(WARM_GROUP).map(|due| due.id));
            }
            let Some(Due { id, seen_until, matchable, paused }) = self.due.pop_front() else {
                break;
            };
            visits += 1;
            let entry = self.left.entry(id);
            if entry.settled.get() {
                continue;
            }
            let reach = matchable.then(|| self.range.exactly_around(entry.time));
            let is_closing = reach.is_none_or(|(_, end)| self.sealed.is_past(end));
            let mut visit = Visit::new(inputs, id, reach, seen_until, is_closing, limit);
            let mut state = match paused {
                Some((state, seen)) => {
                    visit.seen = seen;
                    state
                }
                None => match is_eager.then(|| self.states.remove(&id)).flatten() {
                    Some(state) => state,
                    None => self.logic.open(&visit)?,
                },
            };
            match self.logic.step(&mut state, &mut visit)? {
                Step::Pause => {
                    let paused = Some((state, visit.seen));
                    self.due.push_front(Due { id, seen_until, matchable, paused });
                    break;
                }
                Step::Wait => {
                    self.states.insert(id, state);
                }
                Step::Done => {
                    entry.settled.set(true);
                    self.open.remove(&(entry.hash, entry.time, id));
                }
            }
        }
        self.logic.flush(&inputs, out)
    }

    fn free(&mut self) -> Result<()> {
        self.left.free(self.sealed);
        if let Some((old, ids)) = self.left.compact(Log::unsettled) {
            let mut states = std::mem::take(&mut self.states);
            (self.closing, self.open) = Default::default();
            old.into_copies(&ids).try_for_each(|rows| self.hold(rows?).map(drop))?;
            let moved = ids.iter().zip(self.left.ids());
            self.states.extend(moved.filter_map(|(old, new)| Some((new, states.remove(old)?))));
        }
        let horizon = self.horizon();
        let useless = |_, history: &_| horizon.useless(history);
        self.rights.iter_mut().try_for_each(|right| right.free(horizon.expired, useless, None))
    }
}

impl<R: Rows, L: Logic<R>> Operator for Interval<R, L> {
    fn push(&mut self, port: usize, batch: Batch, _out: &mut Output) -> Result<()> {
        let rows = batch.into_keyed::<R>()?;
        match (port, rows.matchable) {
            (0, true) => {
                let ids = self.hold(rows)?;
                if self.logic.trigger().is_eager() {
                    self.schedule(ids, EventTime::START, true);
                }
            }
            (0, false) => {
                let ids = self.left.append(rows, |_, _, _| EventTime::START)?;
                self.schedule(ids, EventTime::START, false);
            }
            (_, true) => _ = self.rights[port - 1].add(rows)?,
            (_, false) => {}
        }
        Ok(())
    }

    fn advance(&mut self, watermarks: &[EventTime]) {
        self.left_watermark = watermarks[0];
        self.right_watermark = watermarks[1..].iter().copied().fold(EventTime::END, Ord::min);
    }

    fn work(&mut self, out: &mut Output) -> Result<Progress> {
        if self.sealed < self.right_watermark {
            self.seal();
        }
        if self.due.is_empty() {
            let closed = self.closing.pop(self.sealed, self.left.batch_rows());
            let seen_until =
                if self.logic.trigger().is_eager() { self.shown } else { EventTime::START };
            self.schedule(closed.into_iter().map(|(_, id)| id), seen_until, true);
        }
        if self.due.is_empty() {
            self.shown = self.sealed;
            self.free()?;
            return Ok(Progress::Idle);
        }
        self.visit(out)?;
        Ok(Progress::Busy)
    }

    /// The slot is the input. The marks of left rows say which are settled, and give the states.
    fn snapshot(&mut self) -> Result<Vec<Saved>> {
        if !self.states.is_empty() {
            self.logic.before_saving()?;
        }
        let mut saved = self.left.save(0, |first, entries| {
            let (mut states, mut marks) = (States::new(), Vec::new());
            for row in 0..if self.states.is_empty() { 0 } else { entries.len() } {
                if let Some(state) = self.states.get(&(first + row as u64)) {
                    states.insert(row as u32, self.logic.save(state)?);
                }
            }
            encode(&(Flags::of(entries, |entry| entry.settled.get()), states), &mut marks)?;
            Ok(marks)
        })?;
        for (slot, right) in (1..).zip(&mut self.rights) {
            saved.extend(right.save(slot)?);
        }
        Ok(saved)
    }

    fn take_state(&mut self) -> Result<Vec<Saved>> {
        self.left.retire();
        self.rights.iter_mut().for_each(Timeline::retire);
        self.snapshot()
    }

    fn restore(&mut self, watermarks: &[EventTime], parts: Vec<Part>, share: Share) -> Result<()> {
        self.advance(watermarks);
        for part in parts {
            if let Some(right) = part.slot.checked_sub(1) {
                self.rights[right].restore(part, share)?;
                continue;
            }
            let Part { rows, marks, .. } = part;
            let (settled, states): (Flags, States) = decode(&mut &marks[..])?;
            let (rows, indices) = Keyed::restored(rows, share, |_, row| !settled.get(row))?;
            for (id, index) in self.hold(rows)?.zip(indices) {
                if let Some(bytes) = states.get(&index) {
                    self.states.insert(id, self.logic.load(bytes)?);
                }
            }
        }
        self.seal();
        self.due.clear();
        self.shown = self.sealed;
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        !self.closing.is_empty()
    }

    fn size(&self, port: usize) -> Size {
        port.checked_sub(1).map_or(self.left.size(), |right| self.rights[right].size())
    }
}
