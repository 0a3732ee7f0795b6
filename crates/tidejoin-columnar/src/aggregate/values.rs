//! The aggregates that keep values: a group's different arguments in order, or only the first.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, UInt32Array, new_empty_array};
use arrow::compute::{SortOptions, concat, take};
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};
use tidejoin_operators::{Error, Result, Size};

use super::groups::GroupId;
use super::summary::{Function, Measure, Summary};
use crate::keys::canonical;
use crate::{conform, map_parts};

/// What a value costs beyond its bytes.
const OVERHEAD_BYTES: usize = 48;

/// Turns rows into bytes that sort as they do, and back. Arrow may change these bytes, so they are
/// never stored.
pub(super) struct Codec(RowConverter, Vec<DataType>);

impl Codec {
    pub fn new(columns: impl Iterator<Item = (DataType, SortOptions)>) -> Result<Self> {
        let (fields, types) =
            columns.map(|(of, order)| (SortField::new_with_options(of.clone(), order), of)).unzip();
        Ok(Self(RowConverter::new(fields).map_err(Error::invalid)?, types))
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
fn with_one_zero(column: &ArrayRef) -> Result<ArrayRef> {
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

struct Values {
    function: Function,
    result: DataType,
    codec: Codec,
    /// Otherwise only the first is kept.
    keeps_all: bool,
    /// Each group's values with their counts, none of which is zero.
    groups: Vec<BTreeMap<Box<[u8]>, i64>>,
    size: Size,
}

pub(super) fn summary(measure: &Measure, keeps_all: bool) -> Result<Box<dyn Summary>> {
    let orders =
        if let Function::First { order, .. } = &measure.function { &order[..] } else { &[] };
    let orders = orders.iter().copied().chain(std::iter::repeat(SortOptions::default()));
    let codec =
        Codec::new(measure.arguments.iter().map(|(_, data_type)| data_type.clone()).zip(orders))?;
    let (function, result) = (measure.function.clone(), measure.data_type.clone());
    Ok(Box::new(Values {
        function,
        result,
        codec,
        keeps_all,
        groups: Vec::new(),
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

    fn forget(&mut self, value: &[u8]) {
        self.size = Size {
            rows: self.size.rows - 1,
            bytes: self.size.bytes - value.len() - OVERHEAD_BYTES,
        };
    }
}

impl Summary for Values {
    fn grow(&mut self, groups: usize) {
        self.groups.resize_with(groups, BTreeMap::new);
    }

    fn add(&mut self, arguments: &[ArrayRef], ids: &[GroupId], weights: &[i64]) -> Result<()> {
        let is_distinct = matches!(
            self.function,
            Function::CountDistinct | Function::Other { is_distinct: true, .. }
        );
        let equate = || arguments.iter().map(with_one_zero).collect::<Result<Vec<_>>>();
        let equated = is_distinct.then(equate).transpose()?;
        let rows = self.codec.encode(equated.as_deref().unwrap_or(arguments))?;
        for ((value, &id), &weight) in
            rows.iter().zip(ids).zip(weights).filter(|(_, weight)| **weight != 0)
        {
            let value = value.data();
            if !self.keeps_all {
                if self.groups[id].first_key_value().is_some_and(|(first, _)| **first <= *value) {
                    continue;
                }
                self.clear(id);
            }
            match self.groups[id].get_mut(value) {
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
            Function::Other { evaluate, is_distinct } => {
                let results = ids.iter().map(|id| {
                    let values = self.present(*id).flat_map(|(value, count)| {
                        std::iter::repeat_n(value, if *is_distinct { 1 } else { count })
                    });
                    conform(&evaluate(&self.codec.decode(values)?)?, &self.result)
                });
                let results = [Ok(new_empty_array(&self.result))]
                    .into_iter()
                    .chain(results)
                    .collect::<Result<Vec<_>>>()?;
                concat(&Vec::from_iter(results.iter().map(Arc::as_ref))).map_err(Error::failed)
            }
            Function::First { .. } => {
                let firsts: Vec<_> = ids.iter().map(|id| self.present(*id).next()).collect();
                let (found, mut places) =
                    (self.codec.decode(firsts.iter().flatten().map(|(value, _)| *value))?, 0..);
                let places: UInt32Array =
                    firsts.iter().map(|first| first.and_then(|_| places.next())).collect();
                take(&found[found.len() - 1], &places, None).map_err(Error::failed)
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
        self.add(&columns[1..], owners, columns[0].as_primitive::<Int64Type>().values())
    }

    fn size(&self) -> Size {
        self.size
    }
}
