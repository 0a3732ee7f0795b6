//! Puts each row beside the best few of its matches: `ORDER BY ... LIMIT n` in a subquery, and an
//! ASOF join with a further condition.
//!
//! If the order starts with the time, the search starts at that end of the interval, takes ever
//! larger steps, and stops when it has enough.

use std::collections::BinaryHeap;
use std::ops::Range;

use arrow::compute::SortOptions;
use tidejoin_operators::sequence::{Match, Probes, Summarize};
use tidejoin_operators::{Error, Output, Result};

use super::pairs::{Pair, for_each_batch, pick};
use crate::aggregate::{Codec, with_one_zero};
use crate::packed::Packed;
use crate::{Assembly, Computed, Test};

/// How the time orders the matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The earliest is the best.
    Forward,
    /// The latest is the best.
    Backward,
}

/// Which matches to take.
#[derive(Clone)]
pub struct Choice {
    /// How to make the output of a row and a match.
    pub assembly: Assembly,
    /// What a match must pass, beside being in the interval.
    pub condition: Option<Test>,
    /// Whether the order starts with the time.
    pub direction: Option<Direction>,
    /// The rest of the order, on pairs.
    pub order: Option<(Computed, Vec<SortOptions>)>,
    /// Whether the last in the input is the best of those that tie, and not the first.
    pub latest_wins: bool,
    /// The ranks that come out, counted from 0.
    pub wanted: Range<usize>,
    /// Whether it is an error if several come out for one row.
    pub is_single: bool,
    /// Whether a row for which none comes out does so with nulls.
    pub is_outer: bool,
}

/// What a match is sorted by, and then its index in the history.
type Ranked = (i64, Box<[u8]>, usize, usize);

impl Choice {
    /// Takes the next rows to look at out of `rest`: about `count`, if the search can stop early.
    fn next_rows(&self, history: &[Match], rest: &mut Range<usize>, count: usize) -> Range<usize> {
        let (rows, is_backward) =
            (&history[rest.clone()], self.direction == Some(Direction::Backward));
        let mut count = if self.direction.is_some() { count.min(rows.len()) } else { rows.len() };
        // Rows at one time are judged together, unless they lie in the order that is wanted.
        if count < rows.len() && (self.order.is_some() || is_backward != self.latest_wins) {
            count = match is_backward {
                true => {
                    rows.len()
                        - rows.partition_point(|row| row.time < rows[rows.len() - count].time)
                }
                false => rows.partition_point(|row| row.time <= rows[count - 1].time),
            };
        }
        if is_backward {
            rest.end -= count;
            rest.end..rest.end + count
        } else {
            rest.start += count;
            rest.start - count..rest.start
        }
    }

    /// Keeps each pair that is among the best of its probe so far.
    fn rank(
        &self,
        probes: &Probes<'_, Packed>,
        pairs: &[Pair],
        best: &mut [BinaryHeap<Ranked>],
    ) -> Result<()> {
        let encode = |(values, options): &(Computed, Vec<SortOptions>)| {
            let columns = values.apply(&pick(probes, pairs))?;
            let columns = columns.iter().map(with_one_zero).collect::<Result<Vec<_>>>()?;
            let types = columns.iter().map(|column| column.data_type().clone());
            Codec::new(types.zip(options.iter().copied()))?.encode(&columns)
        };
        let encoded = self.order.as_ref().map(encode).transpose()?;
        for (at, &(probe, index)) in pairs.iter().enumerate() {
            let time = probes.history(probe)[index].time.0;
            let time = self
                .direction
                .map_or(0, |way| if way == Direction::Forward { time } else { !time });
            let bytes = encoded.as_ref().map_or(&[][..], |rows| rows.row(at).data());
            let (tie, best) = (if self.latest_wins { !index } else { index }, &mut best[probe]);
            if best.len() < self.wanted.end {
                best.push((time, bytes.into(), tie, index));
            } else if let Some(mut worst) = best.peek_mut()
                && (time, bytes, tie) < (worst.0, &*worst.1, worst.2)
            {
                *worst = (time, bytes.into(), tie, index);
            }
        }
        Ok(())
    }
}

/// Makes a choice for each probe.
pub(super) struct Search {
    pub choice: Choice,
    /// How many rows each of the last probes looked at, on average. A condition that seldom holds makes that many.
    pub depth: usize,
}

impl Summarize<Packed> for Search {
    fn cost(&self, rows: usize) -> usize {
        let most = self.choice.wanted.end.max(self.depth).max(16);
        if self.choice.direction.is_some() { rows.min(most) } else { rows }
    }

    fn evaluate(&mut self, probes: &Probes<'_, Packed>, out: &mut Output) -> Result<()> {
        self.depth = self.choice.make(probes, out)? / probes.keys.len().max(1);
        Ok(())
    }
}

impl Choice {
    /// Emits the chosen rows, and returns how many it looked at.
    fn make(&self, probes: &Probes<'_, Packed>, out: &mut Output) -> Result<usize> {
        let mut tried = 0;
        let mut best = vec![BinaryHeap::new(); probes.keys.len()];
        let rests = probes.spans[0].iter().map(|span| span.start..span.end).enumerate();
        let (mut searching, mut step) = (Vec::from_iter(rests), self.wanted.end.max(1));
        while !searching.is_empty() {
            let ranges = searching
                .iter_mut()
                .map(|(probe, rest)| (*probe, self.next_rows(probes.history(*probe), rest, step)));
            let ranges = ranges.inspect(|(_, rows)| tried += rows.len());
            for_each_batch(probes, ranges, self.condition.as_ref(), |pairs| {
                self.rank(probes, pairs, &mut best)
            })?;
            searching
                .retain(|(probe, rest)| !rest.is_empty() && best[*probe].len() < self.wanted.end);
            step = step.saturating_mul(2);
        }

        let mut rows = Vec::new();
        for (probe, best) in best.into_iter().enumerate() {
            let (history, before) = (probes.history(probe), rows.len());
            let chosen = best.into_sorted_vec().into_iter().skip(self.wanted.start);
            rows.extend(chosen.map(|(.., index)| (probe, Some(history[index]))));
            if rows.len() == before && self.is_outer {
                rows.push((probe, None));
            } else if rows.len() > before + 1 && self.is_single {
                return Err(Error::failed(
                    "a subquery that is used as a value gave more than one row. Give it an aggregate, or ORDER BY and LIMIT 1",
                ));
            }
        }
        for rows in rows.chunks(probes.batch_rows()) {
            let own = probes.rows.select(rows.iter().map(|(probe, _)| *probe));
            out.emit(
                0,
                self.assembly.apply(&[own, probes.pick(rows.iter().map(|(_, row)| *row))])?,
            );
        }
        Ok(tried)
    }
}
