//! Aggregates that must look at each row of a frame, because they cannot merge results or because
//! they depend on the current row. They reuse what `GROUP BY` keeps for a group.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use tidejoin_operators::sequence::{KeyId, Probes, Span};
use tidejoin_operators::{Picks, Result};

use super::Aggregated;
use crate::aggregate::Summary;
use crate::packed::Packed;
use crate::{Function, Test, unnamed};

/// A probe, and the index of a row in its history.
pub(super) type Pair = (usize, usize);

/// The two rows of each pair.
pub(super) fn pick<'a>(probes: &Probes<'a, Packed>, pairs: &[Pair]) -> [Picks<'a, Packed>; 2] {
    let matches = pairs.iter().map(|(probe, index)| Some(probes.history(*probe)[*index]));
    [probes.rows.select(pairs.iter().map(|(probe, _)| *probe)), probes.pick(matches)]
}

/// Calls `visit` with batches of the pairs that pass `condition`.
pub(super) fn for_each_batch<'a>(
    probes: &Probes<'a, Packed>,
    ranges: impl Iterator<Item = (usize, Range<usize>)>,
    condition: Option<&Test>,
    mut visit: impl FnMut(&[Pair]) -> Result<()>,
) -> Result<()> {
    let mut all = ranges.flat_map(|(probe, indices)| indices.map(move |index| (probe, index)));
    let size = probes.batch_rows();
    while let mut pairs = Vec::from_iter(all.by_ref().take(size))
        && !pairs.is_empty()
    {
        if let Some(condition) = condition {
            let mut passes = condition.apply(&pick(probes, &pairs))?.into_iter();
            pairs.retain(|_| passes.next() == Some(true));
        }
        if !pairs.is_empty() {
            visit(&pairs)?;
        }
    }
    Ok(())
}

impl Aggregated {
    /// Its arguments for some rows. `numbers` say where each of those stands among the others.
    pub(super) fn arguments(
        &self,
        inputs: &[Picks<'_, Packed>],
        numbers: impl Iterator<Item = u64>,
    ) -> Result<RecordBatch> {
        let mut columns = self.values.apply(inputs)?;
        if self.measure.function.needs_positions() {
            columns.push(Arc::new(UInt64Array::from_iter_values(numbers)));
        }
        unnamed(columns, inputs[0].rows.len())
    }

    /// Adds pairs to `groups` of a summary, each `weight` times.
    pub(super) fn add(
        &self,
        summary: &mut dyn Summary,
        picks: &[Picks<'_, Packed>; 2],
        pairs: &[Pair],
        (groups, weight): (&[usize], i64),
    ) -> Result<()> {
        let inputs = if self.is_on_pairs { &picks[..] } else { &picks[1..] };
        let rows = self.arguments(inputs, pairs.iter().map(|(_, index)| *index as u64))?;
        self.measure.add(summary, &rows, groups, &vec![weight; pairs.len()])
    }

    /// Whether [`Moving`] is worth its while.
    pub(super) fn can_move(&self) -> bool {
        !self.is_on_pairs
            && matches!(self.measure.function, Function::CountDistinct | Function::Quantile { .. })
    }
}

/// Frames with more rows than this are not read anew for each probe, if their aggregate can move.
pub(super) const LONG: usize = 64;

/// For each key with long frames, the last of them. The next differs from it by only a few rows.
pub(super) struct Moving {
    summary: Box<dyn Summary>,
    /// A key's number is also that of its group.
    spans: HashMap<KeyId, Range<usize>>,
    groups: usize,
}

impl Moving {
    pub fn new(aggregate: &Aggregated) -> Result<Self> {
        Ok(Self {
            summary: aggregate.measure.summary(true, true)?,
            spans: HashMap::new(),
            groups: 0,
        })
    }

    pub fn clear(&mut self, key: KeyId) {
        if self.spans.remove(&key).is_some() {
            self.summary.clear(key as usize);
        }
    }

    pub fn drop_first(&mut self, key: KeyId, count: usize) {
        match self.spans.get_mut(&key) {
            Some(span) if span.start >= count => *span = span.start - count..span.end - count,
            _ => self.clear(key),
        }
    }

    pub fn bytes(&self) -> usize {
        self.summary.size().bytes
    }

    /// The result for one probe.
    pub fn evaluate(
        &mut self,
        aggregate: &Aggregated,
        probes: &Probes<'_, Packed>,
        probe: usize,
        Span { start, end, .. }: Span,
    ) -> Result<ArrayRef> {
        let key = probes.keys[probe].unwrap_or_default();
        self.groups = self.groups.max(key as usize + 1);
        self.summary.grow(self.groups);
        let distance = |old: &Range<usize>| old.start.abs_diff(start) + old.end.abs_diff(end);
        if self.spans.get(&key).is_some_and(|old| distance(old) >= end - start) {
            self.clear(key);
        }
        let old = self.spans.insert(key, start..end).unwrap_or(start..start);
        let changes =
            [(1, [start..old.start, old.end..end]), (-1, [old.start..start, end..old.end])];
        for (weight, ranges) in changes {
            for_each_batch(
                probes,
                ranges.into_iter().map(|range| (probe, range)),
                None,
                |pairs| {
                    let groups = vec![key as usize; pairs.len()];
                    aggregate.add(
                        &mut *self.summary,
                        &pick(probes, pairs),
                        pairs,
                        (&groups, weight),
                    )
                },
            )?;
        }
        self.summary.evaluate(&[key as usize])
    }
}
