//! Encodes a row's place in an `ORDER BY` as words that sort as the rows do.
//!
//! The words go into positions, which checkpoints store, so the encoding may never change.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type, UInt64Type,
};
use tidejoin_operators::{Error, EventTime, Lists, Result};

use crate::keys::{canonical, identities};
use crate::{Expression, conform, sql_name};

const SIGN: u64 = 1 << 63;
/// The word before a value. A null has the least or the greatest word there.
const NOT_NULL: u64 = 1;

/// Turns a double's bits into a number that sorts as it does, and back.
#[inline]
pub(crate) fn sortable(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// Whole numbers that sort as these numbers do, once they are doubles. Equal ones get the same.
pub fn ranks_of_numbers(column: &ArrayRef) -> Result<Int64Array> {
    let doubles = conform(column, &DataType::Float64)?;
    Ok(doubles.as_primitive::<Float64Type>().unary(|own| sortable(canonical(own).to_bits() as i64)))
}

/// What settles the ties that an `ORDER BY` leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ties {
    /// The position in the input.
    ByPosition,
    /// That, and then a hash of the values, since several rows can have one position.
    ByPositionAndValues,
    /// The rows are changes, with their sign last. They have no position, so a hash of the values.
    OfChanges,
}

impl Ties {
    /// How many words that takes, for a position of this many.
    pub fn words(self, position: usize) -> usize {
        match self {
            Self::ByPosition => position,
            Self::ByPositionAndValues => position + 1,
            Self::OfChanges => 3,
        }
    }
}

/// How rows with equal times are ordered.
pub struct Order {
    /// What they are sorted by.
    pub columns: Vec<(Expression, SortOptions)>,
    /// What comes after those.
    pub ties: Ties,
    /// Whether a later position comes first.
    pub is_latest_first: bool,
}

/// Appends the words of a value that is not null, in ascending order.
type Encoder = Box<dyn Fn(usize, &mut Vec<u64>)>;

/// Whether values of this type can be sorted.
pub fn is_sortable(data_type: &DataType) -> bool {
    encoder(&arrow::array::new_empty_array(data_type)).is_ok()
}

fn encoder(column: &ArrayRef) -> Result<Encoder> {
    Ok(match column.data_type() {
        DataType::Null => Box::new(|_, _| {}),
        DataType::UInt64 => {
            let values = column.as_primitive::<UInt64Type>().clone();
            Box::new(move |row, out| out.push(values.value(row)))
        }
        DataType::Decimal128(..) => {
            let values = column.as_primitive::<Decimal128Type>().clone();
            Box::new(move |row, out| {
                let value = values.value(row);
                // The first word tells all usual values apart.
                let narrow = value.clamp(i64::MIN.into(), i64::MAX.into());
                out.extend([narrow as u64 ^ SIGN, (value >> 64) as u64 ^ SIGN, value as u64]);
            })
        }
        DataType::Decimal256(..) => {
            let values = column.as_primitive::<Decimal256Type>().clone();
            Box::new(move |row, out| {
                let (low, high) = values.value(row).to_parts();
                out.extend([
                    (high >> 64) as u64 ^ SIGN,
                    high as u64,
                    (low >> 64) as u64,
                    low as u64,
                ]);
            })
        }
        float if float.is_floating() => {
            let ranks = ranks_of_numbers(column)?;
            Box::new(move |row, out| out.push(ranks.value(row) as u64 ^ SIGN))
        }
        DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_) => {
            let values = conform(column, &DataType::Binary)?.as_binary::<i32>().clone();
            // Seven bytes to a word, and then how many are left, or 8 if more words follow.
            Box::new(move |row, out| {
                let mut rest = values.value(row);
                loop {
                    let (mut word, length) = ([0; 8], rest.len().min(7));
                    word[..length].copy_from_slice(&rest[..length]);
                    word[7] = rest.len().min(8) as u8;
                    out.push(u64::from_be_bytes(word));
                    match rest.get(7..) {
                        Some(more @ [_, ..]) => rest = more,
                        _ => break,
                    }
                }
            })
        }
        text if text.is_string() => encoder(&conform(column, &DataType::Utf8)?)?,
        DataType::Dictionary(_, values) => encoder(&conform(column, values)?)?,
        DataType::Interval(_) => return Err(unsortable(column)),
        whole if whole.is_integer() || whole.is_temporal() || *whole == DataType::Boolean => {
            let values = conform(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
            Box::new(move |row, out| out.push(values.value(row) as u64 ^ SIGN))
        }
        _ => return Err(unsortable(column)),
    })
}

fn unsortable(column: &ArrayRef) -> Error {
    Error::invalid(format!("a {} cannot be sorted", sql_name(column.data_type())))
}

impl Order {
    /// Whether the first value of the order is null, in the row with this position.
    pub fn starts_with_null(position: &[u64]) -> bool {
        position.first() != Some(&NOT_NULL)
    }

    /// The position of each row, given its `position` in the input. Also returns a time for each that
    /// is in the order of the first column. For whole numbers and times it is as far from the others
    /// as the value is, and a null is one of the ends of time.
    pub(crate) fn encode(
        &self,
        rows: &RecordBatch,
        position: &Lists<u64>,
    ) -> Result<(Lists<u64>, Vec<EventTime>)> {
        let count = rows.num_rows();
        let columns = self.columns.iter().map(|(value, options)| {
            let column = value.evaluate(rows)?;
            Ok((encoder(&column)?, column.logical_nulls(), *options))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let signs = rows.columns().last().filter(|_| self.ties == Ties::OfChanges);
        let values = &rows.columns()[..rows.num_columns() - usize::from(signs.is_some())];
        let mut identities = match self.ties {
            Ties::ByPosition => identities(&[], 0)?,
            _ => identities(values, count)?,
        };
        let (mut positions, mut times, mut words) = (Lists::empty(0), Vec::new(), Vec::new());
        for row in 0..count {
            words.clear();
            for (encode, nulls, options) in &columns {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    words.extend([if options.nulls_first { 0 } else { u64::MAX }; 2]);
                    continue;
                }
                words.push(NOT_NULL);
                let start = words.len();
                encode(row, &mut words);
                if options.descending {
                    words[start..].iter_mut().for_each(|word| *word = !*word);
                }
            }
            times.push(EventTime(words.get(1).map_or(0, |word| (word ^ SIGN) as i64)));
            let flipped = if self.is_latest_first { u64::MAX } else { 0 };
            words.extend(position.get(row).iter().map(|word| word ^ flipped));
            match (identities.next(), signs) {
                (Some(identity), Some(signs)) => {
                    let is_inserted = signs.as_primitive::<Int64Type>().value(row) > 0;
                    words.extend([(identity >> 64) as u64, identity as u64, is_inserted.into()]);
                }
                (identity, _) => words.extend(identity.map(|identity| identity as u64)),
            }
            positions.push(&words);
        }
        Ok((positions, times))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Decimal128Array, Float64Array, Int32Array, StringArray, make_comparator};

    use super::*;
    use crate::unnamed;

    #[test]
    fn words_and_times_sort_as_arrow_does() -> Result<()> {
        let texts = ["", "\0", "a", "abcdefg", "abcdefg\0", "abcdefgh", "abcdefghijklmn", "é"];
        let floats = [f64::NEG_INFINITY, -1.5, 0.0, 1e-300, 2.0, f64::INFINITY, f64::NAN];
        let decimals = [-(1 << 100), -(1 << 63) - 1, -1, 0, 1 << 63, 1 << 64, 1 << 100];
        let columns: [ArrayRef; 4] = [
            Arc::new(StringArray::from_iter(texts.map(Some).into_iter().chain([None]))),
            Arc::new(Float64Array::from_iter(floats.map(Some).into_iter().chain([None]))),
            Arc::new(Decimal128Array::from_iter(decimals.map(Some).into_iter().chain([None]))),
            Arc::new(Int32Array::from(vec![Some(i32::MIN), Some(-1), None, Some(7)])),
        ];
        for (column, flags) in columns.iter().flat_map(|column| (0..4).map(move |at| (column, at)))
        {
            let (options, count) = (SortOptions::new(flags & 1 > 0, flags & 2 > 0), column.len());
            let value = Expression::new(|rows| Ok(Arc::clone(rows.column(0))));
            let order = Order {
                columns: vec![(value, options)],
                ties: Ties::ByPosition,
                is_latest_first: false,
            };
            let rows = unnamed(vec![Arc::clone(column)], count)?;
            let (words, times) = order.encode(&rows, &Lists::empty(count))?;
            let compare = make_comparator(column, column, options).map_err(Error::failed)?;
            for (a, b) in (0..count).flat_map(|a| (0..count).map(move |b| (a, b))) {
                let own = (times[a], words.get(a)).cmp(&(times[b], words.get(b)));
                assert_eq!((own, words.get(a).cmp(words.get(b))), (compare(a, b), compare(a, b)));
            }
        }
        Ok(())
    }
}
