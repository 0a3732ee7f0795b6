//! Gives each row some results for each of its frames: the aggregates of a subquery, or of `OVER`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, SchemaRef};
use tidejoin_graph::JoinCounters;
use tidejoin_operators::sequence::{Follower, KeyId, Probes, Span, Summarize};
use tidejoin_operators::{Batch, Error, Output, Picks, Result};

use super::extremes::{Extreme, First};
use super::numbers::{Count, DecimalSum, FloatSum, Runs, Spread, WholeSum};
use super::pairs::{LONG, Moving, for_each_batch, pick};
use super::panes::{Lane, Panes};
use super::repeats::Repeats;
use super::{Aggregated, Answer};
use crate::packed::Packed;
use crate::{Columns, Function, Gather, Test, batch_of, conform, unnamed};

/// What to compute.
#[derive(Clone)]
pub struct Summaries {
    /// The columns of the current row that come out. The results go after the first `width` of them.
    pub own: Gather,
    /// See `own`.
    pub width: usize,
    /// The aggregates. Several frames can share one.
    pub aggregates: Vec<Aggregated>,
    /// The results, each with the index of its frame.
    pub answers: Vec<(usize, Answer)>,
    /// What a row must pass to count, beside being in the frame. There is then only one frame.
    pub condition: Option<Test>,
    /// Whether dropped rows are folded into carries.
    pub is_folded: bool,
    /// The columns of the output. If there is one more than all of the above, it is a sign of 1.
    pub schema: SchemaRef,
    /// Where the rows are counted that do and do not have a match.
    pub counters: Option<Arc<JoinCounters>>,
}

impl Summaries {
    /// The results of some aggregates for these spans, from all their pairs, and how many probes
    /// have a match.
    fn by_pairs(
        &self,
        probes: &Probes<'_, Packed>,
        spans: &[Span],
        aggregates: &[&Aggregated],
    ) -> Result<(Vec<ArrayRef>, usize)> {
        let summaries = aggregates.iter().map(|aggregate| aggregate.measure.summary(false, false));
        let mut summaries = summaries.collect::<Result<Vec<_>>>()?;
        summaries.iter_mut().for_each(|summary| summary.grow(spans.len()));
        let (ranges, mut has_match) =
            (spans.iter().map(|span| span.start..span.end), vec![false; spans.len()]);
        for_each_batch(probes, ranges.enumerate(), self.condition.as_ref(), |pairs| {
            let (picks, groups) =
                (pick(probes, pairs), Vec::from_iter(pairs.iter().map(|pair| pair.0)));
            groups.iter().for_each(|probe| has_match[*probe] = true);
            let mut all = aggregates.iter().zip(&mut summaries);
            all.try_for_each(|(aggregate, summary)| {
                aggregate.add(&mut **summary, &picks, pairs, (&groups, 1))
            })
        })?;
        let groups = Vec::from_iter(0..spans.len());
        let results = summaries.iter().zip(aggregates).map(|(summary, aggregate)| {
            summary.evaluate(&groups).map_err(|error| aggregate.failed(error))
        });
        Ok((results.collect::<Result<_>>()?, has_match.into_iter().filter(|has| *has).count()))
    }
}

fn lane(aggregate: &Aggregated, is_folded: bool) -> Result<Option<Box<dyn Lane>>> {
    let measure = aggregate.measure.clone();
    let argument = measure.arguments.first().map(|(_, data_type)| data_type);
    Ok(Some(match (&aggregate.measure.function, argument) {
        _ if aggregate.counts_runs => Panes::boxed(Runs, is_folded),
        (function, _) if aggregate.is_on_pairs || !function.is_mergeable() => return Ok(None),
        (Function::Count, _) => Panes::boxed(Count(measure), is_folded),
        (&Function::Spread { is_sample, is_root }, _) => {
            Panes::boxed(Spread { measure, is_sample, is_root }, is_folded)
        }
        (Function::First { order, takes_nulls: false, .. }, Some(only))
            if order.len() == 1 && Extreme::takes(only) =>
        {
            Panes::boxed(Extreme { measure, is_greatest: order[0].descending }, is_folded)
        }
        (Function::First { .. }, _) => Panes::boxed(First::new(measure)?, is_folded),
        (_, Some(DataType::Float64)) => Panes::boxed(FloatSum(measure), is_folded),
        (_, Some(DataType::Int64)) => Panes::boxed(WholeSum(measure), is_folded),
        _ => Panes::boxed(DecimalSum(measure), is_folded),
    }))
}

/// The state of [`Summaries`] on one worker.
pub(super) struct Summarizer {
    plan: Summaries,
    /// For each aggregate, its lane if it has one.
    lanes: Vec<Option<Box<dyn Lane>>>,
    /// For each answer, its last long frames, if its aggregate can move.
    moving: Vec<Option<Moving>>,
    /// For each answer, its last long frames' results, if its aggregate is computed anew for each frame.
    repeats: Vec<Repeats>,
    /// The number of the next row to be appended.
    number: u64,
}

impl Summarizer {
    pub fn new(mut plan: Summaries) -> Result<Self> {
        for Aggregated { measure, values, .. } in &mut plan.aggregates {
            *measure = measure.clone().with_positions(values.1.len()..values.1.len() + 1);
        }
        let lanes = plan.aggregates.iter().map(|aggregate| lane(aggregate, plan.is_folded));
        let moving = plan.answers.iter().map(|(_, answer)| {
            let aggregate = answer.aggregate().map(|at| &plan.aggregates[at]);
            aggregate.filter(|aggregate| aggregate.can_move()).map(Moving::new).transpose()
        });
        let (lanes, moving) = (lanes.collect::<Result<_>>()?, moving.collect::<Result<_>>()?);
        let repeats = plan.answers.iter().map(|_| Repeats::new()).collect();
        Ok(Self { plan, lanes, moving, repeats, number: 1 })
    }

    /// The results of an answer whose aggregate has no lane.
    fn without_lane(
        &mut self,
        probes: &Probes<'_, Packed>,
        answer: usize,
        at: usize,
    ) -> Result<ArrayRef> {
        let (aggregate, spans) =
            (&self.plan.aggregates[at], &probes.spans[self.plan.answers[answer].0]);
        let by_pairs =
            |spans: &[Span]| Ok(self.plan.by_pairs(probes, spans, &[aggregate])?.0.remove(0));
        let Some(moving) = &mut self.moving[answer] else {
            if aggregate.is_on_pairs {
                return by_pairs(spans);
            }
            return self.repeats[answer].evaluate(probes.keys, spans, by_pairs);
        };
        let is_long = |span: &Span| span.end - span.start > LONG;
        let short = spans.iter().map(|span| if is_long(span) { Span::default() } else { *span });
        let mut parts = vec![by_pairs(&Vec::from_iter(short))?];
        let mut indices = Vec::new();
        for (probe, span) in spans.iter().enumerate() {
            indices.push(if is_long(span) { (parts.len(), 0) } else { (0, probe) });
            if is_long(span) {
                parts.push(moving.evaluate(aggregate, probes, probe, *span)?);
            }
        }
        interleave(&Vec::from_iter(parts.iter().map(Arc::as_ref)), &indices).map_err(Error::failed)
    }

    fn answer(&mut self, probes: &Probes<'_, Packed>, answer: usize) -> Result<ArrayRef> {
        let (frame, what) = &self.plan.answers[answer];
        let spans = &probes.spans[*frame];
        match what {
            Answer::Count => Ok(Arc::new(Int64Array::from_iter_values(
                spans.iter().map(|span| span.count() as i64),
            ))),
            Answer::Nth(index, value) => {
                let nth = |(probe, span): (usize, &Span)| {
                    probes.history(probe)[span.start..span.end].get(*index).copied()
                };
                let rows = Vec::from_iter(spans.iter().enumerate().map(nth));
                let found =
                    value.apply(&[probes.pick(rows.iter().flatten().copied().map(Some))])?;
                let mut indices = 0..;
                let indices: UInt32Array =
                    rows.iter().map(|row| row.and_then(|_| indices.next())).collect();
                take(&found[0], &indices, None).map_err(Error::failed)
            }
            &Answer::Aggregate(at) => match &mut self.lanes[at] {
                Some(lane) => lane
                    .evaluate(probes.keys, spans)
                    .map_err(|error| self.plan.aggregates[at].failed(error)),
                None => self.without_lane(probes, answer, at),
            },
        }
    }
}

impl Summarize<Packed> for Summarizer {
    fn follower(&mut self) -> Option<&mut dyn Follower<Packed>> {
        Some(self)
    }

    fn bytes(&self) -> usize {
        let lanes = self.lanes.iter().flatten().map(|lane| lane.bytes());
        let repeats = self.repeats.iter().map(|repeats| repeats.bytes);
        lanes.chain(self.moving.iter().flatten().map(Moving::bytes)).chain(repeats).sum()
    }

    fn cost(&self, rows: usize) -> usize {
        let cost = |((_, answer), repeats): (&(usize, Answer), &Repeats)| {
            let at = answer.aggregate().filter(|at| self.lanes[*at].is_none())?;
            Some(rows.min(if self.plan.aggregates[at].can_move() { LONG } else { repeats.depth }))
        };
        self.plan.answers.iter().zip(&self.repeats).filter_map(cost).max().unwrap_or_default()
    }

    fn evaluate(&mut self, probes: &Probes<'_, Packed>, out: &mut Output) -> Result<()> {
        let count = probes.keys.len();
        let (results, matched) = if self.plan.condition.is_some() {
            let aggregates = self.plan.answers.iter().filter_map(|(_, answer)| answer.aggregate());
            let aggregates = Vec::from_iter(aggregates.map(|at| &self.plan.aggregates[at]));
            self.plan.by_pairs(probes, &probes.spans[0], &aggregates)?
        } else {
            let results = (0..self.plan.answers.len()).map(|answer| self.answer(probes, answer));
            let has_match =
                |probe: &usize| probes.spans.iter().any(|spans| spans[*probe].count() > 0);
            (results.collect::<Result<_>>()?, (0..count).filter(has_match).count())
        };
        let plan = &self.plan;
        plan.counters.iter().for_each(|counters| counters.add(matched, count - matched));
        let mut columns = plan.own.apply(std::slice::from_ref(&probes.rows))?.columns().to_vec();
        let results = results.iter().zip(&plan.schema.fields()[plan.width..]);
        let results = results.map(|(column, field)| conform(column, field.data_type()));
        columns.splice(plan.width..plan.width, results.collect::<Result<Vec<_>>>()?);
        if columns.len() < plan.schema.fields().len() {
            columns.push(Arc::new(Int64Array::from_value(1, count)));
        }
        out.emit(0, Batch::new(Columns(batch_of(&plan.schema, columns, count)?)));
        Ok(())
    }
}

impl Follower<Packed> for Summarizer {
    fn append(&mut self, keys: &[KeyId], rows: Picks<'_, Packed>) -> Result<()> {
        let numbers = self.number..self.number + keys.len() as u64;
        self.number = numbers.end;
        for (lane, aggregate) in self.lanes.iter_mut().zip(&self.plan.aggregates) {
            if let Some(lane) = lane {
                lane.append(
                    keys,
                    &aggregate.arguments(std::slice::from_ref(&rows), numbers.clone())?,
                )?;
            }
        }
        Ok(())
    }

    fn drop_first(&mut self, key: KeyId, count: usize) {
        self.lanes.iter_mut().flatten().for_each(|lane| lane.drop_first(key, count));
        self.moving.iter_mut().flatten().for_each(|moving| moving.drop_first(key, count));
        self.repeats.iter_mut().for_each(|repeats| repeats.forget(key));
    }

    fn clear(&mut self, key: KeyId) {
        self.lanes.iter_mut().flatten().for_each(|lane| lane.clear(key));
        self.moving.iter_mut().flatten().for_each(|moving| moving.clear(key));
        self.repeats.iter_mut().for_each(|repeats| repeats.forget(key));
    }

    /// A frame that moves takes back the rows that have left it.
    fn reads_expired_rows(&self) -> bool {
        self.moving.iter().any(Option::is_some)
    }

    fn save(&self, keys: &[KeyId]) -> Result<Packed> {
        let columns = self.lanes.iter().flatten().map(|lane| lane.save(keys));
        Packed::of(&unnamed(columns.collect::<Result<Vec<_>>>()?.concat(), keys.len())?)
    }

    fn load(&mut self, keys: &[KeyId], carries: &Packed) -> Result<()> {
        let carries = carries.to_batch()?;
        let mut columns = carries.columns();
        self.lanes.iter_mut().flatten().try_for_each(|lane| lane.load(keys, &mut columns))
    }
}
