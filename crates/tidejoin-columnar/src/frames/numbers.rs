//! The folds that keep a few numbers: counts, sums, averages, spreads and dense ranks.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Float64Array, Int64Array, RecordBatch};
use arrow::datatypes::{ArrowPrimitiveType, Decimal128Type, Float64Type, Int64Type, i256};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidejoin_operators::{Error, Result, decode, encode};

use super::panes::Fold;
use crate::aggregate::exact_results;
use crate::keys::identities;
use crate::{Function, Measure};

/// The first argument of each row that counts.
pub(super) fn counted<T: ArrowPrimitiveType>(
    measure: &Measure,
    rows: &RecordBatch,
) -> Vec<Option<T::Native>> {
    let (arguments, counts) = measure.read(rows);
    let values = arguments[0].as_primitive::<T>().values().iter().copied();
    match counts {
        Some(counts) => {
            values.zip(&counts).map(|(value, counts)| counts.then_some(value)).collect()
        }
        None => values.map(Some).collect(),
    }
}

/// A double or a null in 8 bytes: one of the many NaNs stands for null.
#[derive(Clone, Copy)]
pub(super) struct Double(u64);

impl Double {
    const NULL: u64 = u64::MAX;

    fn all(measure: &Measure, rows: &RecordBatch) -> Vec<Self> {
        let bits = |value: f64| value.to_bits().min(Self::NULL - 1);
        let values = counted::<Float64Type>(measure, rows).into_iter();
        values.map(|value| Self(value.map_or(Self::NULL, bits))).collect()
    }

    #[inline]
    fn get(self) -> Option<f64> {
        (self.0 != Self::NULL).then(|| f64::from_bits(self.0))
    }
}

/// A checkpoint has each pane as MessagePack.
pub(super) fn save_plain<P: Serialize>(panes: Vec<P>) -> Result<Vec<ArrayRef>> {
    let cells = panes.iter().map(|pane| {
        let mut bytes = Vec::new();
        encode(pane, &mut bytes).map(|()| Some(bytes))
    });
    Ok(vec![Arc::new(cells.collect::<Result<BinaryArray>>()?)])
}

pub(super) fn load_plain<P: DeserializeOwned>(columns: &mut &[ArrayRef]) -> Result<Vec<P>> {
    let cells = columns.split_off_first().and_then(|column| column.as_binary_opt::<i32>());
    let cells = cells.ok_or_else(|| Error::failed("the totals so far are missing"))?;
    cells.iter().map(|bytes| decode(&mut bytes.unwrap_or_default())).collect()
}

/// Implements `save` and `load` for a pane that serde can encode.
macro_rules! saved_plain {
    () => {
        fn save(&self, panes: Vec<Self::Pane>) -> Result<Vec<ArrayRef>> {
            super::numbers::save_plain(panes)
        }

        fn load(&self, columns: &mut &[ArrayRef]) -> Result<Vec<Self::Pane>> {
            super::numbers::load_plain(columns)
        }
    };
}
pub(super) use saved_plain;

pub(super) struct Count(pub Measure);

impl Fold for Count {
    type Value = bool;
    type Pane = i64;
    saved_plain!();

    fn read(&self, rows: &RecordBatch) -> Result<Vec<bool>> {
        Ok(self
            .0
            .read(rows)
            .1
            .map_or_else(|| vec![true; rows.num_rows()], |counts| counts.iter().collect()))
    }

    #[inline]
    fn add(count: &mut i64, counts: &bool) {
        *count += i64::from(*counts);
    }

    #[inline]
    fn merge(count: &mut i64, later: &i64) {
        *count += later;
    }

    fn results(&self, counts: Vec<i64>) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(counts)))
    }
}

/// The sum or the average of doubles. It keeps what each addition rounds away, so the result hardly
/// ever depends on where the panes begin.
pub(super) struct FloatSum(pub Measure);

/// Adds `value` to `sum`, and returns the error of that.
#[inline]
fn two_sum(sum: &mut f64, value: f64) -> f64 {
    let before = std::mem::replace(sum, *sum + value);
    let added = *sum - before;
    (before - (*sum - added)) + (value - added)
}

impl Fold for FloatSum {
    type Value = Double;
    /// The count, the sum and its error.
    type Pane = (i64, f64, f64);
    saved_plain!();

    fn read(&self, rows: &RecordBatch) -> Result<Vec<Double>> {
        Ok(Double::all(&self.0, rows))
    }

    #[inline]
    fn add((count, sum, error): &mut Self::Pane, value: &Double) {
        *count += i64::from(value.get().is_some());
        *error += two_sum(sum, value.get().unwrap_or_default());
    }

    #[inline]
    fn merge((count, sum, error): &mut Self::Pane, later: &Self::Pane) {
        *count += later.0;
        *error += two_sum(sum, later.1) + later.2;
    }

    fn results(&self, panes: Vec<Self::Pane>) -> Result<ArrayRef> {
        let is_average = matches!(self.0.function, Function::Average { .. });
        let result = |(count, sum, error): Self::Pane| {
            let sum = if error.is_finite() { sum + error } else { sum };
            (count > 0).then(|| if is_average { sum / count as f64 } else { sum })
        };
        Ok(Arc::new(Float64Array::from_iter(panes.into_iter().map(result))))
    }
}

fn exact(measure: &Measure, sums: impl Iterator<Item = (i64, i256)>) -> Result<ArrayRef> {
    exact_results(sums, &measure.function, &measure.arguments[0].1, &measure.data_type)
}

/// The sum or the average of whole numbers.
pub(super) struct WholeSum(pub Measure);

impl Fold for WholeSum {
    type Value = Option<i64>;
    type Pane = (i64, i128);
    saved_plain!();

    fn read(&self, rows: &RecordBatch) -> Result<Vec<Option<i64>>> {
        Ok(counted::<Int64Type>(&self.0, rows))
    }

    #[inline]
    fn add(pane: &mut Self::Pane, value: &Option<i64>) {
        Self::merge(pane, &(value.is_some().into(), value.unwrap_or_default().into()));
    }

    #[inline]
    fn merge(pane: &mut Self::Pane, later: &Self::Pane) {
        *pane = (pane.0 + later.0, pane.1 + later.1);
    }

    fn results(&self, panes: Vec<Self::Pane>) -> Result<ArrayRef> {
        exact(&self.0, panes.into_iter().map(|(count, sum)| (count, i256::from_i128(sum))))
    }
}

/// The sum or the average of decimals.
pub(super) struct DecimalSum(pub Measure);

impl Fold for DecimalSum {
    type Value = Option<i128>;
    /// The count, and the low and the high half of the sum.
    type Pane = (i64, (u128, i128));
    saved_plain!();

    fn read(&self, rows: &RecordBatch) -> Result<Vec<Option<i128>>> {
        Ok(counted::<Decimal128Type>(&self.0, rows))
    }

    #[inline]
    fn add(pane: &mut Self::Pane, value: &Option<i128>) {
        let halves = i256::from_i128(value.unwrap_or_default()).to_parts();
        Self::merge(pane, &(value.is_some().into(), halves));
    }

    #[inline]
    fn merge(pane: &mut Self::Pane, later: &Self::Pane) {
        let [own, other] = [pane.1, later.1].map(|(low, high)| i256::from_parts(low, high));
        *pane = (pane.0 + later.0, own.wrapping_add(other).to_parts());
    }

    fn results(&self, panes: Vec<Self::Pane>) -> Result<ArrayRef> {
        exact(
            &self.0,
            panes.into_iter().map(|(count, (low, high))| (count, i256::from_parts(low, high))),
        )
    }
}

/// The variance or the standard deviation, merged as Chan, Golub and LeVeque do.
pub(super) struct Spread {
    pub measure: Measure,
    pub is_sample: bool,
    pub is_root: bool,
}

impl Fold for Spread {
    type Value = Double;
    /// The count, the first value, the mean's distance from that, and the summed squares of the
    /// distances from the mean. Values that are large but close together so keep their digits.
    type Pane = (f64, f64, f64, f64);
    saved_plain!();

    fn read(&self, rows: &RecordBatch) -> Result<Vec<Double>> {
        Ok(Double::all(&self.measure, rows))
    }

    #[inline]
    fn add(pane: &mut Self::Pane, value: &Double) {
        if let Some(value) = value.get() {
            Self::merge(pane, &(1.0, value, 0.0, if value.is_finite() { 0.0 } else { f64::NAN }));
        }
    }

    #[inline]
    fn merge(pane: &mut Self::Pane, later: &Self::Pane) {
        let (count, origin, mean, squares) = *pane;
        if count == 0.0 {
            *pane = *later;
        } else if later.0 > 0.0 {
            let (distance, share) =
                ((later.1 - origin) + (later.2 - mean), later.0 / (count + later.0));
            let squares = squares + later.3 + distance * distance * count * share;
            *pane = (count + later.0, origin, mean + distance * share, squares);
        }
    }

    fn results(&self, panes: Vec<Self::Pane>) -> Result<ArrayRef> {
        let result = |(count, .., squares): Self::Pane| {
            let freedom = count - f64::from(u8::from(self.is_sample));
            let variance = (freedom > 0.0).then(|| squares / freedom)?;
            Some(if self.is_root { variance.sqrt() } else { variance })
        };
        Ok(Arc::new(Float64Array::from_iter(panes.into_iter().map(result))))
    }
}

/// The number of runs of equal rows.
pub(super) struct Runs;

impl Fold for Runs {
    type Value = u128;
    /// The count, and the hashes of the first and the last row.
    type Pane = (i64, u128, u128);
    saved_plain!();

    fn read(&self, rows: &RecordBatch) -> Result<Vec<u128>> {
        Ok(identities(rows.columns(), rows.num_rows())?.collect())
    }

    #[inline]
    fn add(pane: &mut Self::Pane, row: &u128) {
        Self::merge(pane, &(1, *row, *row));
    }

    #[inline]
    fn merge(pane: &mut Self::Pane, later: &Self::Pane) {
        if pane.0 == 0 {
            *pane = *later;
        } else if later.0 > 0 {
            *pane = (pane.0 + later.0 - i64::from(pane.2 == later.1), pane.1, later.2);
        }
    }

    fn results(&self, panes: Vec<Self::Pane>) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(panes.into_iter().map(|(count, ..)| count))))
    }
}
