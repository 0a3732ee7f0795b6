//! Encodes rows as messages. Each column goes into the field of its name, and a null is left out.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int32Array, Int64Array, RecordBatch, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, UInt64Type};
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::{Cardinality, FieldDescriptor, Kind, MessageDescriptor};
use tidejoin_columnar::{conform, sql_name, tick_of};
use tidejoin_operators::{Error, Result};

use super::MessageType;
use super::read::{WellKnown, well_known};
use super::wire::wire_type;
use crate::marks::is_bytes;
use crate::write::as_text;
use crate::{excerpt, find_name, suggestion};

fn each_row(rows: usize, mut write: impl FnMut(usize, &mut Vec<u8>)) -> Result<BinaryArray> {
    let (mut bytes, mut ends) = (Vec::new(), vec![0]);
    for row in 0..rows {
        write(row, &mut bytes);
        ends.push(
            i32::try_from(bytes.len()).map_err(|_| Error::failed("a batch has more than 2 GiB"))?,
        );
    }
    Ok(BinaryArray::new(OffsetBuffer::new(ends.into()), bytes.into(), None))
}

fn misfit(field: &FieldDescriptor, values: &dyn Array) -> Error {
    let (given, name, kind) = (sql_name(values.data_type()), field.name(), field.kind());
    let repeated = if field.cardinality() == Cardinality::Repeated { "repeated " } else { "" };
    Error::invalid(format!(
        "{given} does not go into the field {name} ({repeated}{kind:?}). Declare the column with a type like it"
    ))
}

/// The body of each row, with no regard to which rows are null.
fn bodies(message: &MessageDescriptor, rows: &StructArray) -> Result<BinaryArray> {
    let fields = Vec::from_iter(message.fields().filter(|field| !field.is_group()));
    let (names, mut encoded) =
        (Vec::from_iter(fields.iter().map(FieldDescriptor::name)), Vec::new());
    for (index, (own, values)) in rows.fields().iter().zip(rows.columns()).enumerate() {
        let (name, message_name) = (own.name(), message.full_name());
        let unknown = || {
            Error::invalid(format!(
                "{message_name} has no field '{name}'. {}",
                suggestion(name, &names)
            ))
        };
        let field = &fields[if message.is_map_entry() {
            index
        } else {
            find_name(&names, name).ok_or_else(unknown)?
        }];
        encoded.push((field, occurrences(field, values)?));
    }
    encoded.sort_by_key(|(field, _)| field.number());
    let is_set = |field: &FieldDescriptor, row: usize| {
        encoded.iter().any(|(own, values)| *own == field && values.value_length(row) > 0)
    };
    let valid_rows = || (0..rows.len()).filter(|row| rows.is_valid(*row));
    let mut required = fields.iter().filter(|field| field.cardinality() == Cardinality::Required);
    if let Some(field) = required.find(|field| valid_rows().any(|row| !is_set(field, row))) {
        return Err(Error::failed(format!(
            "the field {} is required, and has no value",
            field.name()
        )));
    }
    for oneof in message.oneofs() {
        let members = Vec::from_iter(oneof.fields());
        if members.len() > 1
            && valid_rows().any(|row| members.iter().filter(|field| is_set(field, row)).count() > 1)
        {
            return Err(Error::failed(format!(
                "more than one field of the oneof {} has a value",
                oneof.name()
            )));
        }
    }
    each_row(rows.len(), |row, out| {
        encoded.iter().for_each(|(_, values)| out.extend_from_slice(values.value(row)))
    })
}

/// For each row, all the occurrences of a field, with their keys.
fn occurrences(field: &FieldDescriptor, values: &ArrayRef) -> Result<BinaryArray> {
    let (offsets, items): (_, ArrayRef) = match (values.as_list_opt::<i32>(), values.as_map_opt()) {
        (Some(lists), _) if field.is_list() => (lists.offsets(), Arc::clone(lists.values())),
        (_, Some(maps)) if field.is_map() => (maps.offsets(), Arc::new(maps.entries().clone())),
        _ if field.cardinality() == Cardinality::Repeated => return Err(misfit(field, values)),
        _ => return single(field, values),
    };
    // A slice still has the items of the rows around it.
    let items = items.slice(offsets[0] as usize, (offsets[values.len()] - offsets[0]) as usize);
    let held = items.as_struct_opt().filter(|_| field.is_map()).map_or(&items, |map| map.column(1));
    if held.logical_null_count() > 0 {
        return Err(Error::failed(format!(
            "an item of {} is null, which Protobuf cannot hold",
            field.name()
        )));
    }
    let items = single(field, &items)?;
    each_row(values.len(), |row, out| {
        let own = (offsets[row]..offsets[row + 1]).filter(|_| values.is_valid(row));
        own.for_each(|item| out.extend_from_slice(items.value((item - offsets[0]) as usize)));
    })
}

/// The bits of each value of a field that is a number.
fn bits(field: &FieldDescriptor, values: &ArrayRef) -> Result<Vec<u64>> {
    let (kind, given) = (field.kind(), values.data_type());
    let signed = |narrow: DataType| {
        let wide = conform(&conform(values, &narrow)?, &DataType::Int64)?;
        Ok::<_, Error>(wide.as_primitive::<Int64Type>().values().to_vec().into_iter())
    };
    let zigzag = |value: i64| ((value << 1) ^ (value >> 63)) as u64;
    Ok(match kind {
        Kind::Double if given.is_numeric() => conform(values, &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .values()
            .iter()
            .map(|value| value.to_bits())
            .collect(),
        Kind::Float if given.is_numeric() => {
            let narrowed = |value: f64| match value as f32 {
                narrow if narrow.is_finite() == value.is_finite() => Ok(narrow.to_bits().into()),
                _ => Err(Error::failed(format!(
                    "{value:e} does not fit in the float {}",
                    field.name()
                ))),
            };
            let wide = conform(values, &DataType::Float64)?;
            let wide = wide.as_primitive::<Float64Type>().iter();
            wide.map(|value| narrowed(value.unwrap_or_default())).collect::<Result<_>>()?
        }
        Kind::Bool if let Some(flags) = values.as_boolean_opt() => {
            flags.values().iter().map(u64::from).collect()
        }
        Kind::Enum(own) if let Some(names) = values.as_string_opt::<i32>() => {
            let number = |name: &str| {
                let number =
                    own.get_value_by_name(name).map(|value| value.number()).or(name.parse().ok());
                number.ok_or_else(|| {
                    Error::failed(format!(
                        "{} is not a value of {}",
                        excerpt(name.as_bytes()),
                        own.full_name()
                    ))
                })
            };
            names
                .iter()
                .map(|name| Ok(name.map_or(Ok(0), number)? as u64))
                .collect::<Result<_>>()?
        }
        _ if !given.is_integer() && !matches!(given, DataType::Decimal128(_, 0)) => {
            return Err(misfit(field, values));
        }
        Kind::Int32 | Kind::Sfixed32 | Kind::Enum(_) => {
            signed(DataType::Int32)?.map(|value| value as u64).collect()
        }
        Kind::Int64 | Kind::Sfixed64 => {
            signed(DataType::Int64)?.map(|value| value as u64).collect()
        }
        Kind::Uint32 | Kind::Fixed32 => {
            signed(DataType::UInt32)?.map(|value| value as u64).collect()
        }
        Kind::Sint32 => signed(DataType::Int32)?.map(zigzag).collect(),
        Kind::Sint64 => signed(DataType::Int64)?.map(zigzag).collect(),
        Kind::Uint64 | Kind::Fixed64 => {
            conform(values, &DataType::UInt64)?.as_primitive::<UInt64Type>().values().to_vec()
        }
        _ => return Err(misfit(field, values)),
    })
}

/// The bytes of each value of a field that is not a number.
fn payloads(field: &FieldDescriptor, values: &ArrayRef) -> Result<BinaryArray> {
    let given = values.data_type();
    let of_columns = |message, columns: Vec<(&str, ArrayRef)>| {
        let fields = columns.into_iter().map(|(name, column)| {
            (Arc::new(Field::new(name, column.data_type().clone(), true)), column)
        });
        bodies(message, &StructArray::from(Vec::from_iter(fields)))
    };
    match &field.kind() {
        Kind::String => {
            as_text(&Field::new("", given.clone(), true), values).map(BinaryArray::from)
        }
        Kind::Message(inner) if let Some(rows) = values.as_struct_opt() => bodies(inner, rows),
        Kind::Message(inner) if well_known(inner) == Some(WellKnown::Wrapper) => {
            of_columns(inner, vec![("value", Arc::clone(values))])
        }
        Kind::Message(inner)
            if matches!(
                (well_known(inner), given),
                (Some(WellKnown::Timestamp), DataType::Timestamp(..))
                    | (Some(WellKnown::Duration), DataType::Duration(_))
            ) =>
        {
            let (counts, tick) = (conform(values, &DataType::Int64)?, tick_of(given));
            let (counts, per_second) = (counts.as_primitive::<Int64Type>(), 1_000_000_000 / tick);
            // The two parts of a duration have one sign, and the fraction of a time is never negative.
            let whole = |count: i64| match given {
                DataType::Duration(_) => count / per_second,
                _ => count.div_euclid(per_second),
            };
            let seconds: Int64Array = counts.unary(whole);
            let nanos: Int32Array = counts.unary(|count| {
                (count.wrapping_sub(whole(count).wrapping_mul(per_second)) * tick) as i32
            });
            of_columns(inner, vec![("seconds", Arc::new(seconds)), ("nanos", Arc::new(nanos))])
        }
        _ if is_bytes(given) => Ok(conform(values, &DataType::Binary)?.as_binary().clone()),
        _ => Err(misfit(field, values)),
    }
}

/// Each value with its key.
fn single(field: &FieldDescriptor, values: &ArrayRef) -> Result<BinaryArray> {
    let (number, wire_type) = (field.number(), wire_type(&field.kind()));
    let keeps_default = field.supports_presence() || field.cardinality() == Cardinality::Repeated;
    if wire_type == WireType::LengthDelimited {
        let payloads = payloads(field, values)?;
        return each_row(values.len(), |row, out| {
            if values.is_valid(row) && (keeps_default || payloads.value_length(row) > 0) {
                encode_key(number, wire_type, out);
                encode_varint(payloads.value_length(row) as u64, out);
                out.extend_from_slice(payloads.value(row));
            }
        });
    }
    let bits = bits(field, values)?;
    each_row(values.len(), |row, out| {
        if values.is_valid(row) && (keeps_default || bits[row] != 0) {
            encode_key(number, wire_type, out);
            match wire_type {
                WireType::SixtyFourBit => out.extend(bits[row].to_le_bytes()),
                WireType::ThirtyTwoBit => out.extend((bits[row] as u32).to_le_bytes()),
                _ => encode_varint(bits[row], out),
            }
        }
    })
}

impl MessageType {
    /// Each row as a message. With no rows, it checks that the columns fit.
    pub fn encode(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        bodies(&self.0, &rows.clone().into())
    }
}
