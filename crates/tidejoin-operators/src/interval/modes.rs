//! The stock logics. Each row of their output is a left row with a match or a null from each input.

use smallvec::{SmallVec, smallvec};

use super::{Inputs, Logic, Match, Step, Trigger, Visit};
use crate::store::RowId;
use crate::{Batch, Combine, EventTime, Output, Result, Rows};

/// What comes out for each left row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// One row, with each input's first match.
    First,
    /// One row, with each input's last match. This is also the backward ASOF join.
    Final,
    /// One row, with each input's nearest match: the earlier of two, the last of those at one time.
    Nearest,
    /// The forward ASOF join, for one right input: the last of the matches at the earliest time, as
    /// soon as that is known.
    Next,
    /// Every combination of matches. An input with none counts as one null.
    Product,
    /// The left row with nulls, then a row for each match, with each input's latest so far.
    Running,
    /// A row whenever every input has had a match since the row before.
    Complete,
}

/// The [`Logic`] of a [`Mode`].
pub struct Modes<R> {
    mode: Mode,
    assemble: Combine<R, Batch>,
    /// What the matches of each right input must also pass, if any must.
    conditions: Vec<Option<Combine<R, Vec<bool>>>>,
    /// The waiting output: the ids of the left rows, and then those of each right input.
    picked: Vec<Vec<Option<RowId>>>,
}

impl<R: Rows> Modes<R> {
    /// `assemble` makes output of the picks of the left and of each of the `rights`.
    pub fn new(mode: Mode, rights: usize, assemble: Combine<R, Batch>) -> Self {
        Self { mode, assemble, conditions: Vec::new(), picked: vec![Vec::new(); rights + 1] }
    }

    /// Gives each right input a test of its matches. A test gets the picks of all inputs.
    #[must_use]
    pub fn with_conditions(self, conditions: Vec<Option<Combine<R, Vec<bool>>>>) -> Self {
        Self { conditions, ..self }
    }

    /// The indices of each input's matches that pass its condition.
    fn passing(&mut self, visit: &Visit<'_, R>) -> Result<Vec<Vec<usize>>> {
        let inputs = self.conditions.iter_mut().zip(&visit.matches).enumerate();
        let kept = inputs.map(|(input, (condition, rows))| {
            let Some(condition) = condition else { return Ok(Vec::from_iter(0..rows.len())) };
            let passes = rows.chunks(visit.limit).map(|rows| condition(&visit.pairs(input, rows)));
            let passes = passes.collect::<Result<Vec<_>>>()?.concat();
            Ok(Vec::from_iter((0..rows.len()).filter(|at| passes[*at])))
        });
        kept.collect()
    }

    #[inline]
    fn choose(&mut self, state: &mut [usize], visit: &mut Visit<'_, R>) -> Step {
        match self.mode {
            Mode::First => self.pick(visit, |_, rows| rows.first()),
            Mode::Final => self.pick(visit, |_, rows| rows.last()),
            Mode::Nearest => self.pick(visit, |_, rows| nearest(rows, visit.time())),
            Mode::Next if visit.matches[0].is_empty() && !visit.is_closing => {
                return Step::Wait;
            }
            Mode::Next => self.pick(visit, |_, rows| last_until(rows, rows.first()?.time)),
            Mode::Product => return self.product(state, visit),
            Mode::Running | Mode::Complete => return self.fill(state, visit),
        }
        Step::Done
    }

    #[inline]
    fn pick(&mut self, visit: &Visit<'_, R>, choose: impl Fn(usize, &[Match]) -> Option<&Match>) {
        self.picked[0].push(Some(visit.left));
        for (input, rows) in visit.matches.iter().enumerate() {
            self.picked[input + 1].push(choose(input, rows).map(|row| row.id));
        }
    }

    /// Counts through the combinations, with `digits` as the index in each input's matches.
    fn product(&mut self, digits: &mut [usize], visit: &Visit<'_, R>) -> Step {
        while self.waiting() < visit.limit {
            self.pick(visit, |input, rows| rows.get(digits[input]));
            let has_more = |input: &usize| digits[*input] + 1 < visit.matches[*input].len();
            let Some(input) = (0..digits.len()).rev().find(has_more) else {
                return Step::Done;
            };
            digits[input] += 1;
            digits[input + 1..].fill(0);
        }
        Step::Pause
    }

    /// Takes the matches in order. A slot is 1 while it holds its input's latest match.
    fn fill(&mut self, slots: &mut [usize], visit: &mut Visit<'_, R>) -> Step {
        while self.waiting() < visit.limit {
            let Some((input, _)) = visit.next_match() else {
                return if visit.is_closing { Step::Done } else { Step::Wait };
            };
            slots[input] = 1;
            if self.mode == Mode::Running || !slots.contains(&0) {
                self.pick(visit, |input, rows| rows[..visit.seen[input]].last());
                if self.mode == Mode::Complete {
                    slots.fill(0);
                }
            }
        }
        Step::Pause
    }
}

fn last_until(rows: &[Match], time: EventTime) -> Option<&Match> {
    rows[..rows.partition_point(|row| row.time <= time)].last()
}

fn nearest(rows: &[Match], time: EventTime) -> Option<&Match> {
    let next = rows.get(rows.partition_point(|row| row.time <= time));
    let after = next.and_then(|next| last_until(rows, next.time));
    last_until(rows, time).into_iter().chain(after).min_by_key(|row| row.time.0.abs_diff(time.0))
}

impl<R: Rows> Logic<R> for Modes<R> {
    type State = SmallVec<[usize; 2]>;

    fn trigger(&self) -> Trigger {
        match self.mode {
            Mode::First | Mode::Nearest | Mode::Product => Trigger::AllAtClose,
            Mode::Final if self.conditions.is_empty() => Trigger::LastAtClose,
            Mode::Final => Trigger::AllAtClose,
            Mode::Running | Mode::Complete => Trigger::AllSoFar,
            Mode::Next => Trigger::EachOnce,
        }
    }

    #[inline]
    fn open(&mut self, visit: &Visit<'_, R>) -> Result<Self::State> {
        if self.mode == Mode::Running {
            self.pick(visit, |_, _| None);
        }
        Ok(smallvec![0; visit.matches.len()])
    }

    #[inline]
    fn step(&mut self, state: &mut Self::State, visit: &mut Visit<'_, R>) -> Result<Step> {
        if self.conditions.is_empty() {
            return Ok(self.choose(state, visit));
        }
        let kept = self.passing(visit)?;
        Ok(visit.narrowed(&kept, |visit| self.choose(state, visit)))
    }

    #[inline]
    fn waiting(&self) -> usize {
        self.picked[0].len()
    }

    fn flush(&mut self, inputs: &Inputs<'_, R>, out: &mut Output) -> Result<()> {
        if self.waiting() > 0 {
            out.emit(0, (self.assemble)(&inputs.pick(&self.picked))?);
            self.picked.iter_mut().for_each(Vec::clear);
        }
        Ok(())
    }

    fn save(&self, state: &Self::State) -> Result<Vec<u8>> {
        Ok(state.iter().map(|slot| *slot as u8).collect())
    }

    fn load(&mut self, bytes: &[u8]) -> Result<Self::State> {
        Ok(bytes.iter().copied().map(usize::from).collect())
    }
}
