//! The folds that keep the row that comes first in some order, as `min` and `last` do.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, UInt32Array, UInt64Array,
};
use arrow::compute::{is_not_null, take};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use tidejoin_operators::{Error, Result};

use super::numbers::saved_plain;
use super::panes::Fold;
use crate::aggregate::Codec;
use crate::order::sortable;
use crate::{Measure, conform};

/// The least or the greatest of values that fit in a word.
pub(super) struct Extreme {
    pub measure: Measure,
    pub is_greatest: bool,
}

impl Extreme {
    pub fn takes(data_type: &DataType) -> bool {
        data_type.is_signed_integer()
            || matches!(data_type, DataType::Float64 | DataType::Timestamp(..))
    }

    fn flip(&self, word: i64) -> i64 {
        if self.is_greatest { !word } else { word }
    }
}

impl Fold for Extreme {
    type Value = Option<i64>;
    type Pane = Option<i64>;
    saved_plain!();

    fn read(&self, rows: &RecordBatch) -> Result<Vec<Option<i64>>> {
        let (arguments, counts) = self.measure.read(rows);
        let words = match arguments[0].as_primitive_opt::<Float64Type>() {
            // Every NaN is above all numbers, whatever its sign.
            Some(doubles) => doubles.unary(|value| {
                sortable(if value.is_nan() { f64::NAN } else { value }.to_bits() as i64)
            }),
            None => conform(&arguments[0], &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
        };
        let counts = |row: usize| counts.as_ref().is_none_or(|counts| counts.value(row));
        let words = words.values().iter().enumerate();
        Ok(words.map(|(row, word)| counts(row).then(|| self.flip(*word))).collect())
    }

    #[inline]
    fn add(least: &mut Option<i64>, value: &Option<i64>) {
        Self::merge(least, value);
    }

    #[inline]
    fn merge(least: &mut Option<i64>, later: &Option<i64>) {
        if let Some(later) = *later {
            *least = Some(least.map_or(later, |least| least.min(later)));
        }
    }

    fn results(&self, panes: Vec<Option<i64>>) -> Result<ArrayRef> {
        let words = panes.into_iter().map(|word| word.map(|word| self.flip(word)));
        if self.measure.arguments[0].1 == DataType::Float64 {
            let doubles = words.map(|word| word.map(|word| f64::from_bits(sortable(word) as u64)));
            return Ok(Arc::new(Float64Array::from_iter(doubles)));
        }
        let words: ArrayRef = Arc::new(Int64Array::from_iter(words));
        match &self.measure.arguments[0].1 {
            // A cast would take the numbers for local times.
            time @ DataType::Timestamp(..) => {
                let data = words.to_data().into_builder().data_type(time.clone()).build();
                data.map(arrow::array::make_array).map_err(Error::failed)
            }
            whole => conform(&words, whole),
        }
    }
}

/// The last argument of the row whose arguments sort first, whatever their types.
pub(super) struct First(Measure, Codec);

type Bytes = Option<Rc<[u8]>>;

impl First {
    pub fn new(measure: Measure) -> Result<Self> {
        Codec::of(&measure).map(|codec| Self(measure, codec))
    }

    /// The arguments in each pane, and the index of each pane among those that have any.
    fn decode(&self, panes: &[Bytes]) -> Result<(Vec<ArrayRef>, UInt32Array)> {
        let mut indices = 0..;
        let indices = panes.iter().map(|pane| pane.as_ref().and_then(|_| indices.next())).collect();
        Ok((self.1.decode(panes.iter().flatten().map(|bytes| &**bytes))?, indices))
    }
}

impl Fold for First {
    type Value = Bytes;
    type Pane = Bytes;

    fn read(&self, rows: &RecordBatch) -> Result<Vec<Bytes>> {
        let (arguments, counts) = self.0.read(rows);
        let counts = |row: usize| counts.as_ref().is_none_or(|counts| counts.value(row));
        let rows = self.1.encode(&arguments)?;
        Ok(rows
            .iter()
            .enumerate()
            .map(|(row, bytes)| counts(row).then(|| bytes.data().into()))
            .collect())
    }

    #[inline]
    fn add(first: &mut Bytes, value: &Bytes) {
        Self::merge(first, value);
    }

    #[inline]
    fn merge(first: &mut Bytes, later: &Bytes) {
        if later.is_some() && (first.is_none() || later < first) {
            first.clone_from(later);
        }
    }

    fn results(&self, panes: Vec<Bytes>) -> Result<ArrayRef> {
        let (arguments, indices) = self.decode(&panes)?;
        take(&arguments[arguments.len() - 1], &indices, None).map_err(Error::failed)
    }

    /// Whether each pane has a row, and then that row's arguments.
    fn save(&self, panes: Vec<Bytes>) -> Result<Vec<ArrayRef>> {
        let (arguments, indices) = self.decode(&panes)?;
        let has_row = is_not_null(&indices).map(|flags| Arc::new(flags) as ArrayRef);
        let arguments = arguments.iter().map(|column| take(column, &indices, None));
        [has_row].into_iter().chain(arguments).collect::<Result<_, _>>().map_err(Error::failed)
    }

    fn load(&self, columns: &mut &[ArrayRef]) -> Result<Vec<Bytes>> {
        let own = columns.split_off(..1 + self.0.arguments.len()).and_then(<[_]>::split_first);
        let (has_row, arguments) =
            own.ok_or_else(|| Error::failed("the values so far are missing"))?;
        let mut arguments = arguments.to_vec();
        if self.0.function.needs_positions() {
            // Rows are numbered anew from 1 at each start, and these come before all of them.
            let at = arguments.len() - 2;
            arguments[at] = Arc::new(UInt64Array::from_value(0, has_row.len()));
        }
        let (rows, has_row) = (self.1.encode(&arguments)?, has_row.as_boolean().values());
        Ok(rows
            .iter()
            .zip(has_row)
            .map(|(bytes, has_row)| has_row.then(|| bytes.data().into()))
            .collect())
    }
}
