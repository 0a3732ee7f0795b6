//! Folds the rows of one batch that are in the same group, before they are keyed and exchanged.
//!
//! Each row that is left gets a weight, which is the number of rows that it stands for. It is only a
//! saving, so any batch may be left as it is, with weights of 1.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type};
use tidejoin_operators::{Error, Result};

use super::{Function, Measure};
use crate::{conform, unnamed};

/// After a batch that has kept over three quarters of its rows, this many are left as they are.
const PAUSE: usize = 16;

/// What becomes of a column's values in rows that are folded.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fold {
    /// They are all equal.
    Same,
    Least,
    Greatest,
}

/// See the module.
pub struct Combiner {
    folds: Vec<Fold>,
    pause: AtomicUsize,
}

impl Combiner {
    /// One for rows of these types, of which the first `keys` are keys, if the measures only count rows
    /// and take extremes. `is_constant` says which columns have one value in all rows.
    pub fn new(
        types: &[DataType],
        keys: usize,
        measures: &[Measure],
        is_constant: impl Fn(usize) -> bool,
    ) -> Option<Self> {
        let is_whole = |of: &DataType| {
            of.is_signed_integer() || matches!(of, DataType::Timestamp(..) | DataType::Date32)
        };
        let mut folds = Vec::from_iter(
            (0..types.len())
                .map(|index| (index < keys || is_constant(index)).then_some(Fold::Same)),
        );
        for measure in measures {
            match (&measure.function, &measure.arguments[..], measure.filter) {
                (Function::Count, arguments, None)
                    if arguments.iter().all(|(index, _)| is_constant(*index)) => {}
                (Function::First { order, takes_nulls: false, .. }, [(index, _)], None) => {
                    let wanted =
                        if order.first()?.descending { Fold::Greatest } else { Fold::Least };
                    [wanted, Fold::Same]
                        .contains(folds[*index].get_or_insert(wanted))
                        .then_some(())?;
                }
                _ => return None,
            }
        }
        types
            .iter()
            .all(is_whole)
            .then_some(Self { folds: folds.into_iter().collect::<Option<_>>()?, pause: 0.into() })
    }

    /// The first row of each group, and the index of each row's group.
    fn group(&self, columns: &[ScalarBuffer<i64>], count: usize) -> (Vec<u32>, Vec<u32>) {
        let keys = columns
            .iter()
            .zip(&self.folds)
            .filter(|(_, fold)| **fold == Fold::Same)
            .map(|(column, _)| &column[..]);
        // A window's columns are mostly the same throughout a batch.
        let keys =
            Vec::from_iter(keys.filter(|column| column.iter().any(|value| *value != column[0])));
        let mut hashes = vec![0_u64; count];
        for column in &keys {
            for (hash, value) in hashes.iter_mut().zip(*column) {
                *hash = (hash.rotate_left(29) ^ *value as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            }
        }
        // A slot has the latest group with its hash. One that is pushed out is only folded less.
        let bits = (2 * count).next_power_of_two().ilog2();
        let (mut slots, mut firsts) = (vec![0_u32; 1 << bits], Vec::with_capacity(count));
        firsts.push(0);
        let groups = hashes.iter().enumerate().map(|(row, hash)| {
            let slot = &mut slots[(hash >> (64 - bits)) as usize];
            let first = firsts[*slot as usize] as usize;
            if keys.iter().any(|column| column[first] != column[row]) {
                *slot = firsts.len() as u32;
                firsts.push(row as u32);
            }
            *slot
        });
        let groups = groups.collect();
        (firsts, groups)
    }

    /// The rows that are left, with their weights as one more column.
    pub fn apply(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let count = rows.num_rows();
        let is_paused = self
            .pause
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
            .is_ok();
        if count < 2 || is_paused || rows.columns().iter().any(|column| column.null_count() > 0) {
            return unnamed(
                [rows.columns(), &[Arc::new(Int64Array::from_value(1, count))]].concat(),
                count,
            );
        }
        let words = |column| {
            Ok(conform(column, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone())
        };
        let columns = rows.columns().iter().map(words).collect::<Result<Vec<_>>>()?;
        let (firsts, groups) = self.group(&columns, count);
        self.pause.store(if 4 * firsts.len() > 3 * count { PAUSE } else { 0 }, Ordering::Relaxed);
        let (mut weights, firsts) = (vec![0; firsts.len()], UInt32Array::from(firsts));
        groups.iter().for_each(|group| weights[*group as usize] += 1);
        let folded =
            rows.columns().iter().zip(&columns).zip(&self.folds).map(|((column, values), fold)| {
                if *fold == Fold::Same {
                    return take(column, &firsts, None).map_err(Error::failed);
                }
                let mut best =
                    Vec::from_iter(firsts.values().iter().map(|row| values[*row as usize]));
                for (group, value) in groups.iter().zip(values) {
                    let own = &mut best[*group as usize];
                    *own = if *fold == Fold::Greatest { *value.max(own) } else { *value.min(own) };
                }
                conform(&(Arc::new(Int64Array::from(best)) as ArrayRef), column.data_type())
            });
        let mut folded = folded.collect::<Result<Vec<_>>>()?;
        folded.push(Arc::new(Int64Array::from(weights)));
        unnamed(folded, firsts.len())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// For each key: the sum of the weights, the least of one column and the greatest of the other.
    fn totals(rows: &RecordBatch) -> BTreeMap<[i64; 2], [i64; 3]> {
        let mut totals = BTreeMap::new();
        for row in 0..rows.num_rows() {
            let value = |column: usize| {
                rows.columns()
                    .get(column)
                    .map_or(1, |own| own.as_primitive::<Int64Type>().value(row))
            };
            let own = totals.entry([value(0), value(1)]).or_insert([0, i64::MAX, i64::MIN]);
            *own = [own[0] + value(4), own[1].min(value(2)), own[2].max(value(3))];
        }
        totals
    }

    #[test]
    fn folded_rows_give_the_same_totals() {
        let mut folded_away = 0;
        for seed in 0..200 {
            let (mut rng, folds) = (
                fastrand::Rng::with_seed(seed),
                vec![Fold::Same, Fold::Same, Fold::Least, Fold::Greatest],
            );
            let count = rng.usize(0..300);
            let spreads = [rng.i64(1..200), rng.i64(1..3), i64::MAX, 50];
            let columns = spreads.map(|spread| {
                Arc::new(Int64Array::from_iter_values(
                    (0..count).map(|_| rng.i64(1 - spread..spread)),
                )) as ArrayRef
            });
            let rows = unnamed(columns.into(), count).unwrap();
            let folded = Combiner { folds, pause: 0.into() }.apply(&rows).unwrap();
            assert_eq!(totals(&folded), totals(&rows), "seed {seed}");
            folded_away += count - folded.num_rows();
        }
        assert!(folded_away > 1_000);
    }
}
