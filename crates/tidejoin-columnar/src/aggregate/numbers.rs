//! The aggregates that keep a few numbers for each group: counts, sums, averages and spreads.
//!
//! Each is a sum of weighted terms, so rows can come and go in any order. Exact sums are wider than
//! their results, so only a result that does not fit is an error, and never a step on the way.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Decimal256Array, Float64Array, Int64Array};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, i256};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidejoin_operators::{Error, Result, Size, decode, encode};

use super::groups::GroupId;
use super::precise::Precise;
use super::summary::{Function, Measure, Summary};
use crate::{conform, scale_of};

/// What is kept for one group. A checkpoint has it as MessagePack.
trait Cell: Send + Clone + Default + PartialEq + Serialize + DeserializeOwned + 'static {
    fn add(
        cells: &mut [Self],
        values: &ArrayRef,
        rows: impl Iterator<Item = (usize, GroupId, i64)>,
        function: &Function,
    ) -> Result<()>;

    fn evaluate<'a>(cells: impl Iterator<Item = &'a Self>, of: &Numbers<Self>) -> Result<ArrayRef>;
}

impl Cell for i64 {
    fn add(
        cells: &mut [Self],
        _: &ArrayRef,
        rows: impl Iterator<Item = (usize, GroupId, i64)>,
        _: &Function,
    ) -> Result<()> {
        rows.for_each(|(_, id, weight)| cells[id] += weight);
        Ok(())
    }

    fn evaluate<'a>(cells: impl Iterator<Item = &'a Self>, _: &Numbers<Self>) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(cells.copied())))
    }
}

/// A count, and the low and the high half of a sum.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Exact(i64, u128, i128);

impl Exact {
    #[inline]
    fn add_value(&mut self, value: i128, weight: i64) {
        let (sum, value) = (i256::from_parts(self.1, self.2), i256::from_i128(value));
        (self.1, self.2) =
            if weight > 0 { sum.wrapping_add(value) } else { sum.wrapping_sub(value) }.to_parts();
        self.0 += weight;
    }
}

impl Cell for Exact {
    fn add(
        cells: &mut [Self],
        values: &ArrayRef,
        rows: impl Iterator<Item = (usize, GroupId, i64)>,
        _: &Function,
    ) -> Result<()> {
        if let Some(values) = values.as_primitive_opt::<Int64Type>() {
            rows.for_each(|(row, id, weight)| {
                cells[id].add_value(values.value(row).into(), weight)
            });
        } else {
            let values = values.as_primitive::<Decimal128Type>();
            rows.for_each(|(row, id, weight)| cells[id].add_value(values.value(row), weight));
        }
        Ok(())
    }

    fn evaluate<'a>(cells: impl Iterator<Item = &'a Self>, of: &Numbers<Self>) -> Result<ArrayRef> {
        let sums = cells.map(|Self(count, low, high)| (*count, i256::from_parts(*low, *high)));
        exact_results(sums, &of.function, &of.argument, &of.result)
    }
}

/// The sums or the averages of whole numbers or decimals, from each one's count and sum.
pub(crate) fn exact_results(
    sums: impl Iterator<Item = (i64, i256)>,
    function: &Function,
    argument: &DataType,
    result: &DataType,
) -> Result<ArrayRef> {
    let overflow = || Error::failed("the sum overflows its type. Cast its argument to a DOUBLE");
    if let (Function::Sum, DataType::Int64, DataType::Int64) = (function, argument, result) {
        let narrow = |sum: i256| sum.to_i128().and_then(|sum| i64::try_from(sum).ok());
        let sums = sums
            .map(|(count, sum)| (count > 0).then(|| narrow(sum).ok_or_else(overflow)).transpose());
        return Ok(Arc::new(sums.collect::<Result<Int64Array>>()?));
    }
    let more_digits =
        i256::from_i128(10).wrapping_pow((scale_of(result) - scale_of(argument)).max(0) as u32);
    let values = sums.map(|(count, sum)| {
        let sum = sum.wrapping_mul(more_digits);
        let (divisor, two) = (i256::from(count), i256::from_i128(2));
        (count > 0).then(|| match function {
            Function::Average { is_rounded: false } => sum.wrapping_div(divisor),
            Function::Average { is_rounded: true } => {
                let doubled = sum.wrapping_mul(two).wrapping_div(divisor);
                doubled.wrapping_add(doubled.signum()).wrapping_div(two)
            }
            _ => sum,
        })
    });
    let wide = Decimal256Array::from_iter(values)
        .with_data_type(DataType::Decimal256(76, scale_of(result)));
    conform(&(Arc::new(wide) as _), result).map_err(|_| overflow())
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Moments {
    count: i64,
    /// The summed bits of the values. When they and the count are zero, so is all the rest.
    bits: i64,
    /// The first value, for a spread: squares of the distances from it lose few digits.
    origin: f64,
    sum: f64,
    squares: f64,
    /// The counts of the values that are not numbers, above all numbers, and below all.
    odd: [i64; 3],
}

/// The index in `odd` for a value that is not finite.
fn odd_kind(value: f64) -> usize {
    usize::from(value > 0.0) + 2 * usize::from(value < 0.0)
}

/// The sum of the values that are not finite, which is zero if there are none.
fn odd_sum(odd: [i64; 3]) -> f64 {
    let kinds = odd.into_iter().zip([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
    kinds.filter(|(count, _)| *count != 0).fold(0.0, |sum, (_, value)| sum + value)
}

impl Cell for Moments {
    fn add(
        cells: &mut [Self],
        values: &ArrayRef,
        rows: impl Iterator<Item = (usize, GroupId, i64)>,
        function: &Function,
    ) -> Result<()> {
        let (values, is_spread) =
            (values.as_primitive::<Float64Type>(), matches!(function, Function::Spread { .. }));
        for (row, id, weight) in rows {
            let (cell, value) = (&mut cells[id], values.value(row));
            if !value.is_finite() {
                cell.odd[odd_kind(value)] += weight;
            } else if is_spread && cell.count == 0 && cell.bits == 0 {
                cell.origin = value;
            } else {
                let distance = value - cell.origin;
                cell.sum += weight as f64 * distance;
                cell.squares += weight as f64 * distance * distance;
            }
            (cell.count, cell.bits) = (
                cell.count + weight,
                cell.bits.wrapping_add(weight.wrapping_mul(value.to_bits() as i64)),
            );
            if cell.count == 0 && cell.bits == 0 {
                *cell = Self::default();
            }
        }
        Ok(())
    }

    fn evaluate<'a>(cells: impl Iterator<Item = &'a Self>, of: &Numbers<Self>) -> Result<ArrayRef> {
        let values = cells.map(|cell| {
            let (count, sum) = (cell.count as f64, cell.sum + odd_sum(cell.odd));
            match of.function {
                Function::Spread { is_sample, is_root } => (cell.count > i64::from(is_sample))
                    .then(|| {
                        let variance = (cell.squares - sum * sum / count)
                            / (count - f64::from(u8::from(is_sample)));
                        let variance = if sum.is_finite() { variance.max(0.0) } else { f64::NAN };
                        if is_root { variance.sqrt() } else { variance }
                    }),
                Function::Average { .. } => (cell.count > 0).then(|| sum / count),
                _ => (cell.count > 0).then_some(sum),
            }
        });
        Ok(Arc::new(Float64Array::from_iter(values)))
    }
}

/// As [`Moments`], for rows that can be deleted. Rounding would leave a part of each behind.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct PreciseMoments {
    count: i64,
    sum: Precise,
    squares: Precise,
    odd: [i64; 3],
}

impl Cell for PreciseMoments {
    fn add(
        cells: &mut [Self],
        values: &ArrayRef,
        rows: impl Iterator<Item = (usize, GroupId, i64)>,
        function: &Function,
    ) -> Result<()> {
        let values = values.as_primitive::<Float64Type>();
        for (row, id, weight) in rows {
            let (cell, value) = (&mut cells[id], values.value(row));
            cell.count += weight;
            if !value.is_finite() {
                cell.odd[odd_kind(value)] += weight;
                continue;
            }
            let value = Precise::of(value);
            cell.sum.add(&value, weight);
            if matches!(function, Function::Spread { .. }) {
                cell.squares.add(&value.times(&value), weight);
            }
        }
        Ok(())
    }

    fn evaluate<'a>(cells: impl Iterator<Item = &'a Self>, of: &Numbers<Self>) -> Result<ArrayRef> {
        let values = cells.map(|cell| {
            let (count, odd) = (i128::from(cell.count), odd_sum(cell.odd));
            match of.function {
                Function::Spread { is_sample, is_root } => (count > is_sample.into()).then(|| {
                    let mut spread = Precise::default();
                    spread.add(&cell.squares, cell.count);
                    spread.add(&cell.sum.times(&cell.sum), -1);
                    let variance = spread.over(count * (count - i128::from(is_sample))).max(0.0);
                    let variance = if odd == 0.0 { variance } else { f64::NAN };
                    if is_root { variance.sqrt() } else { variance }
                }),
                Function::Average { .. } => (count > 0).then(|| cell.sum.over(count) + odd),
                _ => (count > 0).then(|| cell.sum.over(1) + odd),
            }
        });
        Ok(Arc::new(Float64Array::from_iter(values)))
    }
}

struct Numbers<C> {
    function: Function,
    argument: DataType,
    result: DataType,
    cells: Vec<C>,
}

pub(super) fn summary(measure: &Measure, is_precise: bool) -> Box<dyn Summary> {
    fn of<C: Cell>(measure: &Measure) -> Box<dyn Summary> {
        let (function, argument, result) =
            (measure.function.clone(), measure.arguments[0].1.clone(), measure.data_type.clone());
        Box::new(Numbers::<C> { function, argument, result, cells: Vec::new() })
    }
    match (&measure.function, &measure.arguments[0].1) {
        (Function::Count, _) => of::<i64>(measure),
        (_, DataType::Float64) if is_precise => of::<PreciseMoments>(measure),
        (_, DataType::Float64) => of::<Moments>(measure),
        _ => of::<Exact>(measure),
    }
}

impl<C: Cell> Summary for Numbers<C> {
    fn grow(&mut self, groups: usize) {
        self.cells.resize(groups, C::default());
    }

    fn add(&mut self, arguments: &[ArrayRef], ids: &[GroupId], weights: &[i64]) -> Result<()> {
        let rows =
            ids.iter().zip(weights).enumerate().map(|(row, (id, weight))| (row, *id, *weight));
        C::add(
            &mut self.cells,
            &arguments[0],
            rows.filter(|(_, _, weight)| *weight != 0),
            &self.function,
        )
    }

    fn evaluate(&self, ids: &[GroupId]) -> Result<ArrayRef> {
        C::evaluate(ids.iter().map(|id| &self.cells[*id]), self)
    }

    fn is_blank(&self, id: GroupId) -> bool {
        self.cells[id] == C::default()
    }

    fn clear(&mut self, id: GroupId) {
        self.cells[id] = C::default();
    }

    fn save(&self, ids: &[GroupId]) -> Result<(Vec<GroupId>, Vec<ArrayRef>)> {
        let cells = ids.iter().map(|id| {
            let mut bytes = Vec::new();
            encode(&self.cells[*id], &mut bytes).map(|()| Some(bytes))
        });
        Ok((ids.to_vec(), vec![Arc::new(cells.collect::<Result<BinaryArray>>()?)]))
    }

    fn load(&mut self, owners: &[GroupId], columns: &[ArrayRef]) -> Result<()> {
        let mut cells = owners.iter().zip(columns[0].as_binary::<i32>());
        cells.try_for_each(|(id, bytes)| {
            decode(&mut bytes.unwrap_or_default()).map(|cell| self.cells[*id] = cell)
        })
    }

    fn size(&self) -> Size {
        Size { rows: 0, bytes: size_of_val(&self.cells[..]) }
    }
}
