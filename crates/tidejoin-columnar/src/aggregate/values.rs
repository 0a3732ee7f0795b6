//! The aggregates that keep values: a group's different arguments, in order.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, UInt32Array, new_empty_array};
use arrow::compute::{SortOptions, concat, take};
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};
use tidejoin_operators::{Error, Result, Size};

use super::groups::GroupId;
use super::rank::{Counts, Finger};
use super::summary::{Evaluate, Function, Measure, Summary};
use crate::keys::canonical;
use crate::{conform, map_parts};

/// What a value costs beyond its bytes.
const OVERHEAD_BYTES: usize = 48;
/// What a group costs: mostly the first node of its tree.
const GROUP_BYTES: usize = 300;

/// Turns rows into bytes that sort as they do, and back. Arrow may change these bytes, so they are
/// never stored.
pub(crate) struct Codec(RowConverter, Vec<DataType>);

impl Codec {
    pub fn new(columns: impl Iterator<Item = (DataType, SortOptions)>) -> Result<Self> {
        let (fields, types) =
            columns.map(|(of, order)| (SortField::new_with_options(of.clone(), order), of)).unzip();
        Ok(Self(RowConverter::new(fields).map_err(Error::invalid)?, types))
    }

    /// For the arguments of an aggregate, in the order that it wants them in.
    pub fn of(measure: &Measure) -> Result<Self> {
        let orders =
            if let Function::First { order, .. } = &measure.function { &order[..] } else { &[] };
        let orders = orders.iter().copied().chain(std::iter::repeat(SortOptions::default()));
        Self::new(measure.arguments.iter().map(|(_, data_type)| data_type.clone()).zip(orders))
    }

    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Rows> {
        self.0.convert_columns(columns).map_err(Error::failed)
    }

    pub fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let parser = self.0.parser();
        let columns =
            self.0.convert_rows(rows.map(|row| parser.parse(row))).map_err(Error::failed)?;
        columns.iter().zip(&self.1).map(|(column, data_type)| conform(column, data_type)).collect()
    }
}

/// The column with one zero and one NaN at every depth, since their other forms are equal to those.
pub fn with_one_zero(column: &ArrayRef) -> Result<ArrayRef> {
    let equate = |field: &Field, part: &ArrayRef| {
        if !part.data_type().is_floating() {
            return Ok(None);
        }
        let doubles = conform(part, &DataType::Float64)?;
        let doubles: Float64Array = doubles.as_primitive::<Float64Type>().unary(canonical);
        Ok(Some((field.clone(), conform(&(Arc::new(doubles) as _), part.data_type())?)))
    };
    Ok(map_parts(&Field::new("", column.data_type().clone(), true), column, &equate)?.1)
}

/// A column of floats with one NaN, which Arrow orders above all numbers. That of 0 / 0 has a sign, and would be
/// below them.
pub fn with_one_nan(column: &ArrayRef) -> Result<ArrayRef> {
    let doubles = conform(column, &DataType::Float64)?;
    let doubles = doubles.as_primitive::<Float64Type>();
    if !doubles.values().iter().fold(false, |has, value| has | value.is_nan()) {
        return Ok(Arc::clone(column));
    }
    let doubles: Float64Array =
        doubles.unary(|value| if value.is_nan() { f64::NAN } else { value });
    conform(&(Arc::new(doubles) as _), column.data_type())
}

struct Values {
    function: Function,
    result: DataType,
    codec: Codec,
    /// Each group's values with their counts, none of which is zero.
    groups: Vec<Counts>,
    /// For a quantile, where each group's was last found.
    fingers: Vec<RefCell<Finger>>,
    size: Size,
}

pub(super) fn summary(measure: &Measure) -> Result<Box<dyn Summary>> {
    let codec = Codec::of(measure)?;
    let (function, result) = (measure.function.clone(), measure.data_type.clone());
    Ok(Box::new(Values {
        function,
        result,
        codec,
        groups: Vec::new(),
        fingers: Vec::new(),
        size: Size::default(),
    }))
}

impl Values {
    /// A group's values, leaving out any whose deletion has come before their insertion.
    fn present(&self, id: GroupId) -> impl Iterator<Item = (&[u8], usize)> {
        self.groups[id]
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(value, count)| (&**value, *count as usize))
    }

    fn quantile(
        &self,
        id: GroupId,
        fraction: f64,
        is_descending: bool,
        between: Option<&Evaluate>,
    ) -> Result<ArrayRef> {
        let mut finger = self.fingers[id].borrow_mut();
        let last = finger.total - 1;
        let index = fraction * last.max(0) as f64;
        let ranks = (index as i64..=index.ceil() as i64).take_while(|_| last >= 0);
        let ranks = ranks.map(|rank| if is_descending { last - rank } else { rank });
        let nearest =
            self.codec.decode(ranks.filter_map(|rank| finger.seek(&self.groups[id], rank)))?;
        if let Some(between) = between {
            // Halfway between two equal infinities, DataFusion finds NaN.
            let (both, is_same) =
                (&nearest[0], |both: &ArrayRef| *both.slice(0, 1) == *both.slice(1, 1));
            let count = if both.len() == 2 && is_same(both) { 1 } else { both.len() };
            return between(&[both.slice(0, count)]);
        }
        let doubles = conform(&nearest[0], &DataType::Float64)?;
        let doubles = doubles.as_primitive::<Float64Type>().values();
        let result =
            doubles.first().zip(doubles.last()).map(|(before, after)| match before == after {
                true => *before,
                false => before + (after - before) * index.fract(),
            });
        Ok(Arc::new(Float64Array::from(vec![result])))
    }

    /// The results of groups that are computed one by one.
    fn gather(&self, results: impl Iterator<Item = Result<ArrayRef>>) -> Result<ArrayRef> {
        let results = results.map(|result| conform(&result?, &self.result));
        let results = [Ok(new_empty_array(&self.result))]
            .into_iter()
            .chain(results)
            .collect::<Result<Vec<_>>>()?;
        concat(&Vec::from_iter(results.iter().map(Arc::as_ref))).map_err(Error::failed)
    }

    fn forget(&mut self, value: &[u8]) {
        self.size = Size {
            rows: self.size.rows - 1,
            bytes: self.size.bytes - value.len() - OVERHEAD_BYTES,
        };
    }
}

impl Summary for Values {
    fn grow(&mut self, groups: usize) {
        self.groups.resize_with(groups, Counts::new);
        if let Function::Quantile { is_distinct, .. } = self.function {
            self.fingers.resize_with(groups, || Finger::new(is_distinct).into());
        }
    }

    fn add(&mut self, arguments: &[ArrayRef], ids: &[GroupId], weights: &[i64]) -> Result<()> {
        let is_distinct = matches!(
            self.function,
            Function::CountDistinct
                | Function::Other { is_distinct: true, .. }
                | Function::Quantile { is_distinct: true, .. }
        );
        let equate = || arguments.iter().map(with_one_zero).collect::<Result<Vec<_>>>();
        let equated = is_distinct.then(equate).transpose()?;
        let rows = self.codec.encode(equated.as_deref().unwrap_or(arguments))?;
        for ((value, &id), &weight) in
            rows.iter().zip(ids).zip(weights).filter(|(_, weight)| **weight != 0)
        {
            let value = value.data();
            let count = self.groups[id].get_mut(value);
            if let Some(finger) = self.fingers.get_mut(id) {
                let before = count.as_deref().copied().unwrap_or_default();
                finger.get_mut().change(value, before, before + weight);
            }
            match count {
                Some(count) if *count + weight != 0 => *count += weight,
                Some(_) => {
                    self.groups[id].remove(value);
                    self.forget(value);
                }
                None => {
                    self.groups[id].insert(value.into(), weight);
                    self.size = self.size + Size { rows: 1, bytes: value.len() + OVERHEAD_BYTES };
                }
            }
        }
        Ok(())
    }

    fn evaluate(&self, ids: &[GroupId]) -> Result<ArrayRef> {
        match &self.function {
            Function::Other { evaluate, is_distinct } => self.gather(ids.iter().map(|id| {
                let values = self.present(*id).flat_map(|(value, count)| {
                    std::iter::repeat_n(value, if *is_distinct { 1 } else { count })
                });
                evaluate(&self.codec.decode(values)?)
            })),
            Function::Quantile { fraction, is_descending, between, .. } => self.gather(
                ids.iter()
                    .map(|id| self.quantile(*id, *fraction, *is_descending, between.as_ref())),
            ),
            Function::First { .. } => {
                let firsts: Vec<_> = ids.iter().map(|id| self.present(*id).next()).collect();
                let (found, mut indices) =
                    (self.codec.decode(firsts.iter().flatten().map(|(value, _)| *value))?, 0..);
                let indices: UInt32Array =
                    firsts.iter().map(|first| first.and_then(|_| indices.next())).collect();
                take(&found[found.len() - 1], &indices, None).map_err(Error::failed)
            }
            _ => Ok(Arc::new(Int64Array::from_iter_values(
                ids.iter().map(|id| self.groups[*id].len() as i64),
            ))),
        }
    }

    fn is_blank(&self, id: GroupId) -> bool {
        self.groups[id].is_empty()
    }

    fn clear(&mut self, id: GroupId) {
        self.fingers.get_mut(id).into_iter().for_each(|finger| finger.get_mut().clear());
        std::mem::take(&mut self.groups[id]).keys().for_each(|value| self.forget(value));
    }

    /// Each value's count, and then the value.
    fn save(&self, ids: &[GroupId]) -> Result<(Vec<GroupId>, Vec<ArrayRef>)> {
        let all = || {
            ids.iter().flat_map(|id| {
                self.groups[*id].iter().map(|(value, count)| (*id, &**value, *count))
            })
        };
        let mut columns = self.codec.decode(all().map(|(_, value, _)| value))?;
        columns.insert(0, Arc::new(Int64Array::from_iter_values(all().map(|(_, _, count)| count))));
        Ok((all().map(|(id, ..)| id).collect(), columns))
    }

    fn load(&mut self, owners: &[GroupId], columns: &[ArrayRef]) -> Result<()> {
        let mut counts = columns[0].as_primitive::<Int64Type>().values().to_vec();
        // The first release kept a quantile's nulls too.
        if let Some(nulls) = columns[1].logical_nulls().filter(|_| !self.fingers.is_empty()) {
            counts
                .iter_mut()
                .zip(&nulls)
                .for_each(|(count, is_valid)| *count *= i64::from(is_valid));
        }
        self.add(&columns[1..], owners, &counts)
    }

    fn size(&self) -> Size {
        self.size + Size { rows: 0, bytes: self.groups.len().min(self.size.rows) * GROUP_BYTES }
    }
}
