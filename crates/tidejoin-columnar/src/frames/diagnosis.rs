//! Finds, for each row, the row of its key that best shows why it does or does not match.
//!
//! The rows in the interval are tested from the nearest outward, until one matches. If there are none,
//! the answer is the row that misses the interval by the least.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use tidejoin_operators::sequence::{Lateral, Lookback, Match, Probes, Summarize};
use tidejoin_operators::{Batch, EventTime, Operator, Output, Result};

use super::pairs::{Pair, for_each_batch, pick};
use crate::packed::Packed;
use crate::why::Reason;
use crate::{Columns, Gather, Test, unnamed};

/// What to test, and what to give.
#[derive(Clone)]
pub struct Diagnosis {
    /// The columns of the two rows that come out. The results go after the first `width` of them.
    pub gather: Gather,
    /// See `gather`.
    pub width: usize,
    /// Which of the [`RESULTS`](Self::RESULTS) come out.
    pub results: Vec<usize>,
    /// What a match must pass, in the order in which they are tried.
    pub conditions: Vec<Test>,
    /// Whether the right row was late.
    pub is_late: Test,
    /// Whether the latest row in the interval hides all the others.
    pub tests_only_latest: bool,
    /// Whether no row is to be tested after the first, because none can match.
    pub tests_only_nearest: bool,
}

#[derive(Clone, Copy)]
struct Finding {
    reason: Reason,
    /// An index into the history.
    row: Option<usize>,
    failed: Option<usize>,
}

/// The rows of an interval that are still to be tested, on either side of the probe's own time.
struct Untested {
    earlier: Range<usize>,
    later: Range<usize>,
}

impl Untested {
    fn nearest(&mut self, history: &[Match], time: EventTime) -> Option<usize> {
        let distance = |at: usize| history[at].time.0.abs_diff(time.0);
        match (self.earlier.clone().next_back(), self.later.clone().next()) {
            (Some(earlier), later)
                if later.is_none_or(|later| distance(earlier) <= distance(later)) =>
            {
                self.earlier.next_back()
            }
            _ => self.later.next(),
        }
    }
}

/// The state of a [`Diagnosis`] on one worker.
struct Diagnoser(Diagnosis, tidejoin_operators::Range);

impl Diagnosis {
    /// The whole numbers that it can give: the [`Reason`], the index of the condition that failed, the
    /// row's own time, and the other row's time less that.
    pub const RESULTS: [&str; 4] = ["reason", "failed", "time", "gap"];

    /// The operator for this interval.
    pub fn lateral(self, range: tidejoin_operators::Range, have_signs: bool) -> Box<dyn Operator> {
        // The first interval keeps every row.
        let ranges = vec![tidejoin_operators::Range::ANY, range];
        Box::new(Lateral::new(ranges, Lookback::All, have_signs, Box::new(Diagnoser(self, range))))
    }

    /// For each pair, the first condition that it fails. A condition sees only the pairs that pass those
    /// before it.
    fn failures(&self, probes: &Probes<'_, Packed>, pairs: &[Pair]) -> Result<Vec<Option<usize>>> {
        let (mut failures, mut passing) = (vec![None; pairs.len()], Vec::from_iter(0..pairs.len()));
        for (number, condition) in self.conditions.iter().enumerate() {
            let tested = Vec::from_iter(passing.iter().map(|at| pairs[*at]));
            let passes = condition.apply(&pick(probes, &tested))?;
            passing
                .iter()
                .zip(passes)
                .for_each(|(at, passes)| failures[*at] = (!passes).then_some(number));
            passing.retain(|at| failures[*at].is_none());
        }
        Ok(failures)
    }

    fn test(
        &self,
        probes: &Probes<'_, Packed>,
        pairs: &[Pair],
        findings: &mut [(Finding, Untested)],
    ) -> Result<()> {
        let (failures, are_late) =
            (self.failures(probes, pairs)?, self.is_late.apply(&pick(probes, pairs))?);
        for ((&(probe, row), failed), is_late) in pairs.iter().zip(failures).zip(are_late) {
            let reason = match (failed, is_late) {
                (Some(_), _) => Reason::Condition,
                (None, true) => Reason::MatchWasLate,
                (None, false) => Reason::Matched,
            };
            let (finding, untested) = &mut findings[probe];
            if reason < finding.reason {
                *finding = Finding { reason, row: Some(row), failed };
            }
            if reason == Reason::Matched
                || self.tests_only_nearest
                || (self.tests_only_latest && !is_late)
            {
                (untested.earlier, untested.later) = (0..0, 0..0);
            }
        }
        Ok(())
    }
}

impl Diagnoser {
    /// What is known of a probe before any test.
    fn start(&self, probes: &Probes<'_, Packed>, probe: usize) -> (Finding, Untested) {
        let (history, span, time) =
            (probes.history(probe), probes.spans[1][probe], probes.times[probe]);
        let (first, last) = self.1.around(time);
        let miss = |at: &usize| {
            history[*at].time.0.abs_diff(if *at < span.start { first.0 } else { last.0 })
        };
        let beside = span
            .start
            .checked_sub(1)
            .into_iter()
            .chain((span.end < history.len()).then_some(span.end));
        let row = beside.min_by_key(miss);
        let reason = if row.is_some() { Reason::OutsideInterval } else { Reason::NoSuchKey };
        let is_earlier = |row: &Match| row.time <= time || self.0.tests_only_latest;
        let own = span.start + history[span.start..span.end].partition_point(is_earlier);
        (
            Finding { reason, row, failed: None },
            Untested { earlier: span.start..own, later: own..span.end },
        )
    }
}

impl Summarize<Packed> for Diagnoser {
    fn cost(&self, rows: usize) -> usize {
        rows.min(16)
    }

    fn evaluate(&mut self, probes: &Probes<'_, Packed>, out: &mut Output) -> Result<()> {
        let count = probes.keys.len();
        let mut findings = Vec::from_iter((0..count).map(|probe| self.start(probes, probe)));
        let (diagnosis, mut searching, mut step) = (&self.0, Vec::from_iter(0..count), 1);
        while !searching.is_empty() {
            let mut pairs = Vec::new();
            searching.retain(|&probe| {
                let (untested, before) = (&mut findings[probe].1, pairs.len());
                let rows = std::iter::from_fn(|| {
                    untested.nearest(probes.history(probe), probes.times[probe])
                });
                pairs.extend(rows.take(step).map(|row| (probe, row..row + 1)));
                pairs.len() > before
            });
            for_each_batch(probes, pairs.into_iter(), None, |pairs| {
                diagnosis.test(probes, pairs, &mut findings)
            })?;
            if !diagnosis.tests_only_latest {
                step = (2 * step).min(probes.batch_rows() * 8 / searching.len().max(1)).max(1);
            }
        }

        let findings = || findings.iter().map(|(finding, _)| *finding).enumerate();
        let rows = Vec::from_iter(
            findings().map(|(probe, found)| Some(probes.history(probe)[found.row?])),
        );
        let result = |number: &usize| -> ArrayRef {
            Arc::new(Int64Array::from_iter(findings().map(|(probe, found)| match number {
                0 => Some(found.reason as i64),
                1 => found.failed.map(|failed| failed as i64),
                2 => Some(probes.times[probe].0),
                _ => rows[probe].map(|row| row.time.0.saturating_sub(probes.times[probe].0)),
            })))
        };
        let picks = [probes.rows.clone(), probes.pick(rows.iter().copied())];
        let mut columns = diagnosis.gather.apply(&picks)?.columns().to_vec();
        columns.splice(diagnosis.width..diagnosis.width, diagnosis.results.iter().map(result));
        out.emit(0, Batch::new(Columns(unnamed(columns, count)?)));
        Ok(())
    }
}
