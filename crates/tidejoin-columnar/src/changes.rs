//! The operators whose output is the difference between the rows that they gave and those that they
//! would give now, and what a sink with a key makes of such changes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use tidejoin_operators::sequence::{Frame, Partitions, Prefix, Ranking, Revise, Upsert, Upserts};
use tidejoin_operators::{Batch, Operator, Output, Picks, Result, Rows};

use crate::keys::identities;
use crate::packed::Packed;
use crate::{Columns, Gather, Summaries, unnamed};

type Counts = HashMap<u128, i64>;

/// Changes up to this size come out in one batch, so that a key's old row and its new one do.
const TOGETHER_BYTES: usize = 256 << 20;

/// Emits the old rows that are not among the new with a sign of -1, and then the converse with 1. The
/// rows are the first `width` columns of the batches.
fn revise(width: usize, old: Vec<Batch>, new: Vec<Batch>, out: &mut Output) -> Result<()> {
    let (mut counts, mut parts, may_cancel) =
        (Counts::default(), Vec::new(), !old.is_empty() && !new.is_empty());
    for (batch, sign) in
        old.into_iter().map(|batch| (batch, -1)).chain(new.into_iter().map(|batch| (batch, 1)))
    {
        let (_, mut columns, count) = Columns::of(batch)?.into_parts();
        columns.truncate(width);
        let own = Vec::from_iter(identities(&columns, if may_cancel { count } else { 0 })?);
        own.iter().for_each(|identity| *counts.entry(*identity).or_default() += sign);
        columns.push(Arc::new(Int64Array::from_value(sign, count)));
        parts.push((Columns(unnamed(columns, count)?), own, sign));
    }
    let changes = parts.into_iter().map(|(rows, identities, sign)| {
        let is_left = |row: &u32| {
            let count = counts.entry(identities[*row as usize]).or_default();
            let is_left = count.signum() == sign;
            *count -= sign * i64::from(is_left);
            is_left
        };
        if may_cancel {
            rows.take(&Vec::from_iter((0..identities.len() as u32).filter(is_left)))
        } else {
            Ok(rows)
        }
    });
    let mut changes = changes.collect::<Result<Vec<_>>>()?;
    if changes.len() > 1 && changes.iter().map(Rows::bytes).sum::<usize>() <= TOGETHER_BYTES {
        changes = vec![Columns::concat(changes)?];
    }
    changes.into_iter().for_each(|rows| out.emit(0, Batch::new(rows)));
    Ok(())
}

fn reviser(width: usize) -> Revise {
    Box::new(move |old, new, out| revise(width, old, new, out))
}

impl Gather {
    /// The operator that gives the changes to these columns of each key's latest row.
    pub fn upsert(self, upserts: Upserts) -> Box<dyn Operator> {
        let revise = reviser(self.sources.len());
        let assemble =
            move |picks: &[Picks<'_, Packed>]| Ok(Batch::new(Columns(self.apply(picks)?)));
        Box::new(Upsert::new(upserts, Box::new(assemble), revise))
    }
}

impl Summaries {
    /// The operator for `OVER` of the first rows of each key. If it `revises`, each change to the output
    /// comes out at once.
    pub fn ranking(
        self,
        frames: Vec<Frame>,
        partitions: Partitions,
        prefix: Prefix,
        revises: bool,
    ) -> Box<dyn Operator> {
        let revise = revises.then(|| reviser(self.width + self.answers.len()));
        let build = Box::new(move || self.clone().over(frames.clone(), partitions));
        Box::new(Ranking::<Packed>::new(prefix, partitions, build, revise))
    }
}

/// Of changes whose sign is last, one for each key: its last insertion, or else a deletion.
pub fn latest_of_each_key(changes: &RecordBatch, keys: &[usize]) -> Result<RecordBatch> {
    let signs = changes.column(changes.num_columns() - 1).as_primitive::<Int64Type>().values();
    let keys: Vec<ArrayRef> = keys.iter().map(|key| Arc::clone(changes.column(*key))).collect();
    let mut latest = HashMap::<u128, u32>::default();
    for (row, key) in (0..).zip(identities(&keys, changes.num_rows())?) {
        let known = latest.entry(key).or_insert(row);
        *known = if signs[row as usize] > 0 { row } else { *known };
    }
    let mut rows = Vec::from_iter(latest.into_values());
    rows.sort_unstable();
    Ok(Columns(changes.clone()).take(&rows)?.0)
}
