//! Builds columns from the fields of messages.
//!
//! A field that is absent is null if Protobuf tracks its presence, and has its default otherwise. The
//! type that a column is declared with says which nested fields to read, and how exactly to read times.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, ListArray, MapArray,
    PrimitiveArray, RecordBatch, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, Fields, Float32Type, Float64Type, Int32Type, Int64Type,
    Schema, TimeUnit, UInt32Type, UInt64Type,
};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use tidejoin_columnar::{batch_of, conform, tick_of};
use tidejoin_operators::{Error, Result};

use super::MessageType;
use super::wire::{Occurrence, scan};
use crate::convert::item_of;
use crate::find_name;
use crate::text::Fault;
use crate::typed::{Body, Typed};

/// The messages of `google.protobuf` that stand for a single value.
#[derive(PartialEq, Eq)]
pub(super) enum WellKnown {
    Timestamp,
    Duration,
    Wrapper,
}

pub(super) fn well_known(message: &MessageDescriptor) -> Option<WellKnown> {
    match message.full_name().strip_prefix("google.protobuf.")? {
        "Timestamp" => Some(WellKnown::Timestamp),
        "Duration" => Some(WellKnown::Duration),
        _ => (message.parent_file().name() == "google/protobuf/wrappers.proto")
            .then_some(WellKnown::Wrapper),
    }
}

fn unzigzag(bits: u64) -> i64 {
    (bits >> 1) as i64 ^ -((bits & 1) as i64)
}

/// Each row's last value, or the default.
fn last_of<'a, T: Copy + Default>(
    found: &[Occurrence<'a>],
    rows: usize,
    mut read: impl FnMut(&Occurrence<'a>) -> T,
) -> Vec<T> {
    let mut values = vec![T::default(); rows];
    found.iter().for_each(|occurrence| values[occurrence.row as usize] = read(occurrence));
    values
}

fn numbers<T: ArrowPrimitiveType>(
    found: &[Occurrence<'_>],
    rows: usize,
    nulls: Option<NullBuffer>,
    read: impl Fn(u64) -> T::Native,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(last_of(found, rows, |own| read(own.bits)).into(), nulls))
}

#[derive(Default)]
struct Reader {
    /// The messages that hold the one being read.
    outer: Vec<MessageDescriptor>,
    faults: Vec<Fault>,
}

impl Reader {
    /// The `wanted` fields of a message, or else all. A row may have several bodies, which are merged.
    fn message(
        &mut self,
        message: &MessageDescriptor,
        bodies: &[Body<'_>],
        rows: usize,
        wanted: Option<&Fields>,
    ) -> Result<(Fields, Vec<ArrayRef>)> {
        let all = Vec::from_iter(message.fields().filter(|field| !field.is_group()));
        let names = Vec::from_iter(all.iter().map(FieldDescriptor::name));
        let declared = |index: usize| match wanted {
            Some(wanted) if message.is_map_entry() => {
                wanted.get(index).map(|own| Some(own.data_type()))
            }
            Some(wanted) => wanted
                .iter()
                .find(|own| find_name(&names, own.name()) == Some(index))
                .map(|own| Some(own.data_type())),
            None => Some(None),
        };
        let (fields, types): (Vec<_>, Vec<_>) = all
            .iter()
            .enumerate()
            .filter_map(|(index, field)| Some((field.clone(), declared(index)?)))
            .unzip();
        let found = scan(&fields, bodies, &mut self.faults);
        self.outer.push(message.clone());
        let columns = fields.iter().zip(found).zip(types).map(|((field, found), declared)| {
            let is_key = message.is_map_entry() && field.number() == 1;
            let column = match field.is_list() || field.is_map() {
                true => self.repeated(field, found, rows, declared)?,
                false => self.single(
                    field,
                    &found,
                    rows,
                    field.supports_presence() && !is_key,
                    declared,
                )?,
            };
            Ok((Field::new(field.name(), column.data_type().clone(), !is_key), column))
        });
        let (fields, columns): (Vec<_>, _) = columns.collect::<Result<_>>()?;
        self.outer.pop();
        Ok((fields.into(), columns))
    }

    fn repeated(
        &mut self,
        field: &FieldDescriptor,
        mut found: Vec<Occurrence<'_>>,
        rows: usize,
        declared: Option<&DataType>,
    ) -> Result<ArrayRef> {
        let (owners, mut lengths) =
            (Vec::from_iter(found.iter().map(|item| item.row as usize)), vec![0; rows]);
        owners.iter().for_each(|row| lengths[*row] += 1);
        found.iter_mut().zip(0..).for_each(|(item, index)| item.row = index);
        let declared = match declared {
            Some(DataType::Map(entries, _)) => Some(entries),
            other => other.and_then(item_of).filter(|_| !field.is_map()),
        };
        let known = self.faults.len();
        let items =
            self.single(field, &found, found.len(), false, declared.map(|item| item.data_type()))?;
        self.faults[known..].iter_mut().for_each(|fault| fault.row = owners[fault.row]);
        let (offsets, item) = (OffsetBuffer::from_lengths(lengths), items.data_type().clone());
        Ok(match field.is_map() {
            true => {
                let entries = Field::new("entries", item, false).into();
                Arc::new(
                    MapArray::try_new(entries, offsets, items.as_struct().clone(), None, false)
                        .map_err(Error::failed)?,
                )
            }
            false => Arc::new(ListArray::new(
                Field::new_list_field(item, true).into(),
                offsets,
                items,
                None,
            )),
        })
    }

    fn single(
        &mut self,
        field: &FieldDescriptor,
        found: &[Occurrence<'_>],
        rows: usize,
        has_presence: bool,
        declared: Option<&DataType>,
    ) -> Result<ArrayRef> {
        let nulls = has_presence.then(|| NullBuffer::from(last_of(found, rows, |_| true)));
        Ok(match field.kind() {
            Kind::Double => numbers::<Float64Type>(found, rows, nulls, f64::from_bits),
            Kind::Float => {
                numbers::<Float32Type>(found, rows, nulls, |bits| f32::from_bits(bits as u32))
            }
            Kind::Int64 | Kind::Sfixed64 => {
                numbers::<Int64Type>(found, rows, nulls, |bits| bits as i64)
            }
            Kind::Uint64 | Kind::Fixed64 => numbers::<UInt64Type>(found, rows, nulls, |bits| bits),
            Kind::Uint32 | Kind::Fixed32 => {
                numbers::<UInt32Type>(found, rows, nulls, |bits| bits as u32)
            }
            Kind::Sint32 => numbers::<Int32Type>(found, rows, nulls, |bits| unzigzag(bits) as i32),
            Kind::Sint64 => numbers::<Int64Type>(found, rows, nulls, unzigzag),
            Kind::Bool => {
                Arc::new(BooleanArray::new(last_of(found, rows, |own| own.bits != 0).into(), nulls))
            }
            Kind::Enum(own) if !declared.is_some_and(DataType::is_integer) => {
                // Of the names for one number, the first that is declared counts.
                let declared = own.enum_descriptor_proto().value.iter();
                let mut names =
                    Vec::from_iter(declared.map(|value| (value.number(), value.name())));
                names.sort_by_key(|(number, _)| *number);
                names.dedup_by_key(|(number, _)| *number);
                let name = |number: i32| match names
                    .binary_search_by_key(&number, |(number, _)| *number)
                {
                    Ok(index) => std::borrow::Cow::from(names[index].1),
                    Err(_) => number.to_string().into(),
                };
                let values = last_of(found, rows, |own| own.bits as i32).into_iter().map(name);
                let (offsets, text, _) = StringArray::from_iter_values(values).into_parts();
                Arc::new(StringArray::new(offsets, text, nulls))
            }
            Kind::Int32 | Kind::Sfixed32 | Kind::Enum(_) => {
                numbers::<Int32Type>(found, rows, nulls, |bits| bits as i32)
            }
            Kind::String => {
                let texts = last_of(found, rows, |own| {
                    str::from_utf8(own.bytes).unwrap_or_else(|_| {
                        let problem = format!("the field {} is not UTF-8", field.name());
                        self.faults.push(Fault { row: own.row as usize, problem });
                        ""
                    })
                });
                let (offsets, text, _) = StringArray::from_iter_values(texts).into_parts();
                Arc::new(StringArray::new(offsets, text, nulls))
            }
            // A message within itself is read only as deep as its column is declared.
            Kind::Message(inner)
                if matches!(declared, Some(DataType::Struct(_)))
                    || !self.outer.contains(&inner) =>
            {
                let bodies = Vec::from_iter(found.iter().map(|own| (own.row, own.bytes)));
                self.nested(field, &inner, &bodies, rows, nulls, declared)?
            }
            Kind::Bytes | Kind::Message(_) => {
                let (offsets, bytes, _) =
                    BinaryArray::from_iter_values(last_of(found, rows, |own| own.bytes))
                        .into_parts();
                Arc::new(BinaryArray::new(offsets, bytes, nulls))
            }
        })
    }

    fn nested(
        &mut self,
        field: &FieldDescriptor,
        message: &MessageDescriptor,
        bodies: &[Body<'_>],
        rows: usize,
        nulls: Option<NullBuffer>,
        declared: Option<&DataType>,
    ) -> Result<ArrayRef> {
        let wanted =
            if let Some(DataType::Struct(fields)) = declared { Some(fields) } else { None };
        let (fields, columns) = self.message(message, bodies, rows, wanted)?;
        let unit = if let Some(DataType::Timestamp(unit, _)) = declared {
            *unit
        } else {
            TimeUnit::Nanosecond
        };
        let data_type = match well_known(message).filter(|_| wanted.is_none()) {
            None => {
                return Ok(Arc::new(
                    StructArray::try_new_with_length(fields, columns, nulls, rows)
                        .map_err(Error::failed)?,
                ));
            }
            Some(WellKnown::Wrapper) => {
                let data = columns[0].to_data().into_builder().nulls(nulls).build();
                return data.map(arrow::array::make_array).map_err(Error::failed);
            }
            Some(WellKnown::Timestamp) if declared == Some(&DataType::Date32) => {
                DataType::Timestamp(TimeUnit::Second, Some("UTC".into()))
            }
            Some(WellKnown::Timestamp) => DataType::Timestamp(unit, Some("UTC".into())),
            Some(WellKnown::Duration) => DataType::Duration(unit),
        };
        let (seconds, nanos) =
            (columns[0].as_primitive::<Int64Type>(), columns[1].as_primitive::<Int32Type>());
        let tick = tick_of(&data_type);
        let counts = seconds.values().iter().zip(nanos.values()).enumerate().map(|(row, (seconds, nanos))| {
            let count = seconds.checked_mul(1_000_000_000 / tick).and_then(|whole| whole.checked_add(i64::from(*nanos) / tick));
            count.unwrap_or_else(|| {
                let problem = format!("the field {} has {seconds} seconds, which is too many. Declare it with less precision, as TIMESTAMP_LTZ(6)", field.name());
                self.faults.push(Fault { row, problem });
                0
            })
        });
        conform(&(Arc::new(Int64Array::new(counts.collect(), nulls)) as _), &data_type)
    }
}

impl MessageType {
    fn read(
        &self,
        bodies: &[Body<'_>],
        wanted: Option<&Fields>,
    ) -> Result<(RecordBatch, Vec<Fault>)> {
        let (mut reader, numbered) = (
            Reader::default(),
            Vec::from_iter((0..).zip(bodies).map(|(index, (_, body))| (index, *body))),
        );
        let (fields, columns) = reader.message(&self.0, &numbered, bodies.len(), wanted)?;
        Ok((batch_of(&Schema::new(fields).into(), columns, bodies.len())?, reader.faults))
    }

    /// The columns that its fields give, if none are declared.
    pub fn fields(&self) -> Result<Fields> {
        Ok(self.read(&[], None)?.0.schema_ref().fields().clone())
    }

    /// Decodes the fields that have the names of the `wanted` columns.
    pub fn read_messages(
        &self,
        bodies: &[Body<'_>],
        wanted: &Fields,
        out: &mut Typed,
    ) -> Result<()> {
        let (rows, faults) = self.read(bodies, Some(wanted))?;
        out.faults.extend(
            faults.into_iter().map(|fault| Fault { row: bodies[fault.row].0 as usize, ..fault }),
        );
        out.batches.push((rows, bodies.iter().map(|(row, _)| *row).collect()));
        Ok(())
    }
}
