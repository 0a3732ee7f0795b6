//! Encodes key columns of any type and number, so that equal keys have equal bytes.
//!
//! Stored state is laid out by the hashes of these bytes, so the encoding may never change.

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use tidejoin_operators::{Error, Keys, Result};

use crate::conform;

type Encoder = Box<dyn Fn(usize, &mut Vec<u8>)>;

/// The keys of `rows` rows. Nulls get keys too, which are sound only if `has_null_keys`.
pub(super) fn keys(columns: &[ArrayRef], rows: usize, has_null_keys: bool) -> Result<Keys> {
    let mut keys = Keys::default();
    match columns {
        [] => keys = Keys::of_words(std::iter::repeat_n(0, rows)),
        [column]
            if !has_null_keys
                && matches!(
                    column.data_type(),
                    DataType::Int32 | DataType::Int64 | DataType::Timestamp(..)
                ) =>
        {
            let words = conform(column, &DataType::Int64)?;
            keys = Keys::of_words(
                words.as_primitive::<Int64Type>().values().iter().map(|word| *word as u64),
            );
        }
        [column] if !has_null_keys && let Some(strings) = column.as_string_opt::<i32>() => {
            keys = Keys::of_slices(strings.values(), strings.value_offsets());
        }
        _ if let Some((bytes, ends)) = encode_flat(columns, rows) => {
            keys = Keys::of_slices(&bytes, &ends)
        }
        _ => {
            let (encoders, mut bytes) =
                (columns.iter().map(encoder).collect::<Result<Vec<_>>>()?, Vec::new());
            for row in 0..rows {
                bytes.clear();
                encoders.iter().for_each(|encode| encode(row, &mut bytes));
                keys.push(&bytes);
            }
        }
    }
    Ok(keys)
}

/// What [`encoder`] gives for each row, and where each ends, made a column at a time. It takes only
/// the usual types, with no nulls.
fn encode_flat(columns: &[ArrayRef], rows: usize) -> Option<(Vec<u8>, Vec<i32>)> {
    fn put<const WIDTH: usize>(values: &[u8], starts: &mut [i32], bytes: &mut [u8]) {
        for (value, start) in values.as_chunks::<WIDTH>().0.iter().zip(starts) {
            bytes[*start as usize + 1..][..WIDTH].copy_from_slice(value);
            *start += 1 + WIDTH as i32;
        }
    }
    let width = |column: &ArrayRef| match column.data_type() {
        _ if column.null_count() > 0 => None,
        DataType::Utf8 => Some(4),
        other => {
            other.primitive_width().filter(|width| matches!(width, 4 | 8) && !other.is_floating())
        }
    };
    let fixed = columns.iter().map(|column| Some(1 + width(column)?)).sum::<Option<usize>>()?;
    let offsets =
        || columns.iter().filter_map(|column| Some(column.as_string_opt::<i32>()?.value_offsets()));
    let all = fixed * rows + offsets().map(|own| (own[rows] - own[0]) as usize).sum::<usize>();
    let mut ends = Vec::from_iter(
        (0..=i32::try_from(all).ok().map(|_| rows)?).map(|row| (row * fixed) as i32),
    );
    for own in offsets() {
        ends.iter_mut().zip(own).for_each(|(end, offset)| *end += offset - own[0]);
    }
    // Each value starts with a 1, since it is not null.
    let (mut bytes, mut starts) = (vec![1; all], ends[..rows].to_vec());
    for column in columns {
        let Some(strings) = column.as_string_opt::<i32>() else {
            let (data, width) = (column.to_data(), width(column)?);
            let values = &data.buffers()[0][data.offset() * width..];
            if width == 4 {
                put::<4>(values, &mut starts, &mut bytes)
            } else {
                put::<8>(values, &mut starts, &mut bytes)
            }
            continue;
        };
        for (row, start) in starts.iter_mut().enumerate() {
            let (value, at) = (strings.value(row).as_bytes(), *start as usize + 1);
            bytes[at..at + 4].copy_from_slice(&(value.len() as u32).to_le_bytes());
            bytes[at + 4..][..value.len()].copy_from_slice(value);
            *start += 5 + value.len() as i32;
        }
    }
    Some((bytes, ends))
}

/// Whether [`decode`] can give a column of this type back. Equal doubles may differ, as the two zeros do.
pub(super) fn is_decodable(data_type: &DataType) -> bool {
    *data_type == DataType::Utf8
        || (data_type.primitive_width().is_some() && !data_type.is_floating())
}

/// The columns of these types that were encoded, with nulls allowed, as these `keys`.
pub(super) fn decode(mut keys: Vec<&[u8]>, types: &[DataType]) -> Result<Vec<ArrayRef>> {
    let column = |data_type: &DataType| {
        let valid = BooleanBuffer::collect_bool(keys.len(), |row| {
            keys[row].split_off_first().is_some_and(|flag| *flag == 1)
        });
        let buffers = match data_type.primitive_width() {
            Some(8) => decode_fixed(&mut keys, &valid, 8),
            Some(width) => decode_fixed(&mut keys, &valid, width),
            None => decode_strings(&mut keys, &valid),
        };
        let data = ArrayData::builder(data_type.clone())
            .len(keys.len())
            .nulls(Some(NullBuffer::new(valid)))
            .buffers(buffers.ok_or_else(|| Error::failed("a key is damaged or too long"))?);
        data.build().map(make_array).map_err(Error::failed)
    };
    types.iter().map(column).collect()
}

/// Takes a value off the start of each key that has one.
#[inline(always)]
fn decode_fixed(keys: &mut [&[u8]], valid: &BooleanBuffer, width: usize) -> Option<Vec<Buffer>> {
    let mut values = MutableBuffer::from_len_zeroed(keys.len() * width);
    for row in valid.set_indices() {
        values[row * width..][..width].copy_from_slice(keys[row].split_off(..width)?);
    }
    Some(vec![values.into()])
}

fn decode_strings(keys: &mut [&[u8]], valid: &BooleanBuffer) -> Option<Vec<Buffer>> {
    let (mut offsets, mut bytes) = (vec![0], Vec::new());
    for (key, is_valid) in keys.iter_mut().zip(valid) {
        if is_valid {
            let length = u32::from_le_bytes(key.split_off(..4)?.try_into().ok()?);
            bytes.extend_from_slice(key.split_off(..length as usize)?);
        }
        offsets.push(i32::try_from(bytes.len()).ok()?);
    }
    Some(vec![Buffer::from_vec(offsets), Buffer::from_vec(bytes)])
}

/// A hash of each whole row, too wide for two different rows ever to share.
pub(crate) fn identities(
    columns: &[ArrayRef],
    rows: usize,
) -> Result<impl Iterator<Item = u128> + use<>> {
    let (encoders, mut bytes) =
        (columns.iter().map(encoder).collect::<Result<Vec<_>>>()?, Vec::new());
    Ok((0..rows).map(move |row| {
        bytes.clear();
        encoders.iter().for_each(|encode| encode(row, &mut bytes));
        xxhash_rust::xxh3::xxh3_128(&bytes)
    }))
}

/// The one form of the doubles that are equal to this. Adding zero makes the two zeros one.
pub(super) fn canonical(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }
}

fn encoder(column: &ArrayRef) -> Result<Encoder> {
    let (nulls, value) = (column.logical_nulls(), value_encoder(column)?);
    Ok(Box::new(move |row, out| {
        let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        out.push(is_valid.into());
        if is_valid {
            value(row, out);
        }
    }))
}

fn value_encoder(column: &ArrayRef) -> Result<Encoder> {
    let length = |length: usize, out: &mut Vec<u8>| out.extend((length as u32).to_le_bytes());
    Ok(match column.data_type() {
        DataType::Null => Box::new(|_, _| {}),
        DataType::Boolean => value_encoder(&conform(column, &DataType::Int8)?)?,
        DataType::Dictionary(_, values) => value_encoder(&conform(column, values)?)?,
        float if float.is_floating() => {
            let values = conform(column, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
            Box::new(move |row, out| out.extend(canonical(values.value(row)).to_le_bytes()))
        }
        fixed if let Some(width) = fixed.primitive_width() => {
            let data = column.to_data();
            let bytes: Buffer = data.buffers()[0].slice(data.offset() * width);
            Box::new(move |row, out| out.extend_from_slice(&bytes[row * width..][..width]))
        }
        DataType::Struct(_) => {
            let fields =
                column.as_struct().columns().iter().map(encoder).collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| fields.iter().for_each(|encode| encode(row, out)))
        }
        DataType::List(_) => {
            let (offsets, item) = (
                column.as_list::<i32>().offsets().clone(),
                encoder(column.as_list::<i32>().values())?,
            );
            Box::new(move |row, out| {
                let items = offsets[row] as usize..offsets[row + 1] as usize;
                length(items.len(), out);
                items.for_each(|at| item(at, out));
            })
        }
        DataType::Map(entries, _) => {
            let (_, offsets, pairs, nulls, _) = column.as_map().clone().into_parts();
            let lists = arrow::array::ListArray::try_new(
                entries.clone(),
                offsets,
                std::sync::Arc::new(pairs),
                nulls,
            );
            value_encoder(&(std::sync::Arc::new(lists.map_err(Error::failed)?) as _))?
        }
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            encoder(&conform(column, &DataType::List(item.clone()))?)?
        }
        other => {
            let unfit = |_| {
                let other = crate::sql_name(other);
                Error::invalid(format!("a key cannot be a {other}. Use a part of it"))
            };
            let values =
                conform(column, &DataType::Binary).map_err(unfit)?.as_binary::<i32>().clone();
            Box::new(move |row, out| {
                length(values.value(row).len(), out);
                out.extend_from_slice(values.value(row));
            })
        }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Date32Array, Int64Array, StringArray};
    use arrow::datatypes::TimeUnit;
    use tidejoin_operators::{EventTime, Keyed, short_key};

    use super::*;
    use crate::{Columns, unnamed};

    #[test]
    fn keys_of_any_length_decode_to_their_columns() {
        let types = [
            DataType::Int8,
            DataType::Int32,
            DataType::Decimal128(20, 2),
            DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())),
            DataType::Utf8,
        ];
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (rows, nulls) = (rng.usize(..70), rng.u8(..3));
            let types = Vec::from_iter((0..rng.u8(..4)).map(|_| types[rng.usize(..5)].clone()));
            let columns = Vec::from_iter(types.iter().map(|data_type| {
                let values = (0..rows).map(|_| (rng.u8(..8) >= nulls).then(|| rng.i64(-128..128)));
                conform(&(Arc::new(Int64Array::from_iter(values)) as _), data_type).unwrap()
            }));
            let keyed = Keyed::new(
                Columns(unnamed(Vec::new(), rows).unwrap()),
                keys(&columns, rows, true).unwrap(),
                vec![EventTime(0); rows],
            );
            let whole = Vec::from_iter((0..rows).map(|row| match keyed.key(row) {
                (hash, []) => short_key(hash).collect(),
                (_, bytes) => bytes.to_vec(),
            }));
            let decoded = decode(whole.iter().map(Vec::as_slice).collect(), &types);
            assert_eq!(decoded.unwrap(), columns, "seed {seed}");
        }
    }

    #[test]
    fn a_column_at_a_time_gives_the_same_bytes() {
        let columns: [ArrayRef; 3] = [
            Arc::new(StringArray::from(vec!["x", "", "longer than a word", "é"])),
            Arc::new(Int64Array::from(vec![0, -1, i64::MAX, 7])),
            Arc::new(Date32Array::from(vec![1, 2, -3, 4])),
        ];
        let columns = columns.map(|column| column.slice(1, 3));
        let ((bytes, ends), encoders) = (
            encode_flat(&columns, 3).unwrap(),
            columns.each_ref().map(|column| encoder(column).unwrap()),
        );
        for row in 0..3 {
            let mut expected = Vec::new();
            encoders.iter().for_each(|encode| encode(row, &mut expected));
            assert_eq!(bytes[ends[row] as usize..ends[row + 1] as usize], expected);
        }
    }
}
