//! Reads a column of cells as its type. A cell that does not fit becomes a null and is reported.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::MapArray;
use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryArray, FixedSizeBinaryArray, Int64Array,
    ListArray, NullBufferBuilder, PrimitiveArray, StringArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Field, FieldRef, Fields, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type,
};
use serde_json::value::RawValue;
use tidejoin_columnar::{conform, sql_name};
use tidejoin_operators::{Error, Result};

use super::picker::Picker;
use super::{Span, json};
use crate::numbers::{integer, quick_float, quick_integer};
use crate::time::QuickTimes;
use crate::{Form, TimeSpelling, is_uuid};

/// Builds a temporal column of `data_type` from its underlying numbers.
pub(crate) fn of_counts(counts: Int64Array, data_type: &DataType) -> Result<ArrayRef> {
    let is_narrow = data_type.primitive_width() == Some(4);
    let plain = if is_narrow { DataType::Int32 } else { DataType::Int64 };
    conform(&conform(&(Arc::new(counts) as _), &plain)?, data_type)
}

/// Reads one column's cells as its type.
pub(crate) struct Values<'a> {
    pub text: &'a mut Vec<u8>,
    pub spelling: &'a TimeSpelling,
    /// The rows whose cells do not fit.
    pub misfits: Vec<usize>,
}

impl Values<'_> {
    /// Reads cells that are JSON values.
    pub fn read_json(&mut self, cells: &[Span], field: &Field) -> Result<ArrayRef> {
        let mut cells = cells.to_vec();
        self.misfits.extend(json::unquote(self.text, &mut cells));
        self.read_as(&cells, field)
    }

    /// Reads cells that are plain text. Nested values are written as JSON.
    pub fn read_as(&mut self, cells: &[Span], field: &Field) -> Result<ArrayRef> {
        let (spelling, data_type) = (self.spelling, field.data_type());
        Ok(match data_type {
            _ if is_uuid(field) => self.uuids(cells)?,
            DataType::Utf8 => Arc::new(self.strings(cells, |bytes| Some(bytes))?),
            DataType::Binary => {
                let strings = self.strings(cells, |bytes| Some(bytes))?;
                self.cast(&strings, data_type)?
            }
            DataType::Int8 => Arc::new(self.integers::<Int8Type>(cells)),
            DataType::Int16 => Arc::new(self.integers::<Int16Type>(cells)),
            DataType::Int32 => Arc::new(self.integers::<Int32Type>(cells)),
            DataType::Int64 => Arc::new(self.integers::<Int64Type>(cells)),
            DataType::Float64 => {
                Arc::new(self.numbers::<Float64Type>(cells, quick_float, |text| {
                    lexical_core::parse(text).ok()
                }))
            }
            DataType::Timestamp(unit, _) => {
                let is_quick = matches!(spelling.form, Form::Plain);
                let (mut times, is_utc) = (QuickTimes::default(), spelling.clock.zone.is_utc());
                let quick = |rest: &[u8], length| {
                    let time = if is_quick { times.parse(rest, length)? } else { return None };
                    if is_utc {
                        time.count(*unit)
                    } else {
                        spelling.clock.count(time, data_type).ok()
                    }
                };
                of_counts(
                    self.numbers(cells, quick, |text| spelling.read(text, data_type).ok()),
                    data_type,
                )?
            }
            DataType::Date32 | DataType::Date64 | DataType::Time32(_) | DataType::Time64(_) => {
                let read = |text: &[u8]| spelling.read(text, data_type).ok();
                of_counts(self.numbers(cells, |_, _| None, read), data_type)?
            }
            DataType::Struct(fields) => self.structs(cells, fields)?,
            DataType::List(item) => self.lists(cells, item)?,
            DataType::Map(entries, _) if let DataType::Struct(fields) = entries.data_type() => {
                self.maps(cells, entries, fields)?
            }
            _ => {
                let strings = self.strings(cells, |bytes| {
                    Some(bytes.trim_ascii()).filter(|bytes| !bytes.is_empty())
                })?;
                self.cast(&strings, data_type)?
            }
        })
    }

    /// Casts, and counts each value that the cast turns into a null or an infinity as a misfit.
    pub fn cast(&mut self, array: &dyn Array, data_type: &DataType) -> Result<ArrayRef> {
        let values = cast(array, data_type).map_err(|_| {
            let [from, to] = [array.data_type(), data_type].map(sql_name);
            Error::failed(format!("{from} cannot be read as {to}"))
        })?;
        if values.logical_null_count() > array.logical_null_count() {
            let given = array.logical_nulls();
            let was_given = |row: usize| given.as_ref().is_none_or(|given| given.is_valid(row));
            self.misfits
                .extend((0..array.len()).filter(|row| values.is_null(*row) && was_given(*row)));
        }
        if let Some(narrow) = values.as_primitive_opt::<Float32Type>()
            && narrow.values().iter().any(|value| value.is_infinite())
        {
            let wide = cast(array, &DataType::Float64).map_err(Error::failed)?;
            let pairs = narrow.iter().zip(wide.as_primitive::<Float64Type>()).enumerate();
            self.misfits.extend(pairs.filter_map(|(row, (narrow, wide))| {
                (narrow?.is_infinite() && wide?.is_finite()).then_some(row)
            }));
        }
        Ok(values)
    }

    fn uuids(&mut self, cells: &[Span]) -> Result<ArrayRef> {
        let uuids = cells.iter().enumerate().map(|(row, cell)| {
            let uuid = uuid::Uuid::try_parse_ascii(cell.of(self.text)?.trim_ascii());
            uuid.inspect_err(|_| self.misfits.push(row)).ok().map(uuid::Uuid::into_bytes)
        });
        let uuids = FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16);
        Ok(Arc::new(uuids.map_err(Error::failed)?))
    }

    fn integers<T: ArrowPrimitiveType<Native: TryFrom<i64>>>(
        &mut self,
        cells: &[Span],
    ) -> PrimitiveArray<T> {
        self.numbers(
            cells,
            |rest, length| quick_integer(rest, length)?.try_into().ok(),
            |text| integer(text)?.try_into().ok(),
        )
    }

    /// Reads numbers. The fast path `quick` gets the text from a cell's start on, and the cell's
    /// length. `parse` handles the cells that `quick` declines.
    #[inline]
    fn numbers<T: ArrowPrimitiveType>(
        &mut self,
        cells: &[Span],
        mut quick: impl FnMut(&[u8], usize) -> Option<T::Native>,
        parse: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> PrimitiveArray<T> {
        let (text, mut nulls) = (&self.text[..], NullBufferBuilder::new(cells.len()));
        let values = cells.iter().enumerate().map(|(row, cell)| {
            if let Some(value) =
                cell.of(text).and_then(|own| quick(&text[cell.start as usize..], own.len()))
            {
                return value;
            }
            nulls.append_n_non_nulls(row - nulls.len());
            let bytes = cell.of(text).unwrap_or_default().trim_ascii();
            let value = if bytes.is_empty() { None } else { parse(bytes) };
            if value.is_none() && !bytes.is_empty() {
                self.misfits.push(row);
            }
            nulls.append(value.is_some());
            value.unwrap_or_default()
        });
        let values: Vec<_> = values.collect();
        nulls.append_n_non_nulls(cells.len() - nulls.len());
        PrimitiveArray::new(values.into(), nulls.finish())
    }

    fn strings(
        &mut self,
        cells: &[Span],
        prepare: impl Fn(&[u8]) -> Option<&[u8]>,
    ) -> Result<StringArray> {
        let size = cells.iter().map(|cell| cell.end.saturating_sub(cell.start) as usize).sum();
        let mut builder = arrow::array::BinaryBuilder::with_capacity(cells.len(), size);
        cells.iter().for_each(|cell| builder.append_option(cell.of(self.text).and_then(&prepare)));
        let bytes: BinaryArray = builder.finish();
        StringArray::try_from_binary(bytes.clone())
            .or_else(|_| Ok(self.cast(&bytes, &DataType::Utf8)?.as_string().clone()))
    }

    fn structs(&mut self, cells: &[Span], fields: &Fields) -> Result<ArrayRef> {
        let names: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
        let (mut picker, mut members) = (Picker::new(&names), vec![Vec::new(); names.len()]);
        let mut nulls = NullBufferBuilder::new(cells.len());
        for (row, cell) in cells.iter().enumerate() {
            let is_object = cell.of(self.text).map(|object| picker.read(self.text, object).is_ok());
            self.misfits.extend((is_object == Some(false)).then_some(row));
            nulls.append(is_object == Some(true));
            for (member, cell) in members.iter_mut().zip(&picker.cells) {
                member.push(if is_object == Some(true) { *cell } else { Span::NULL });
            }
        }
        let columns =
            fields.iter().zip(&members).map(|(field, cells)| self.read_json(cells, field));
        let array =
            StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, nulls.finish());
        Ok(Arc::new(array.map_err(Error::failed)?))
    }

    /// A key that comes twice has its last value.
    fn maps(&mut self, cells: &[Span], entries: &FieldRef, fields: &Fields) -> Result<ArrayRef> {
        let (mut keys, mut values, mut owners, mut lengths) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut nulls = NullBufferBuilder::new(cells.len());
        for (row, cell) in cells.iter().enumerate() {
            let object = cell
                .of(self.text)
                .map(|object| serde_json::from_slice::<BTreeMap<String, &RawValue>>(object).ok());
            self.misfits.extend(matches!(object, Some(None)).then_some(row));
            nulls.append(matches!(object, Some(Some(_))));
            let pairs = object.flatten().into_iter().flatten();
            let mut pairs = Vec::from_iter(pairs.map(|(key, value)| {
                (key, value.get().as_ptr().addr(), json::span_in(self.text, value.get().as_bytes()))
            }));
            pairs.sort_by_key(|(_, address, _)| *address);
            lengths.push(pairs.len());
            for (key, _, value) in pairs {
                keys.push(Span::append(self.text, key.as_bytes()));
                values.push(value);
            }
            owners.resize(keys.len(), row);
        }
        let known = self.misfits.len();
        let (mut keys, values) =
            (self.read_as(&keys, &fields[0])?, self.read_json(&values, &fields[1])?);
        if let Some(nulls) = keys.nulls().filter(|nulls| nulls.null_count() > 0) {
            // A map can hold no null key, even in a row that is about to be set aside.
            self.misfits.extend((!nulls.inner()).set_indices());
            keys = arrow::array::make_array(
                keys.to_data().into_builder().nulls(None).build().map_err(Error::failed)?,
            );
        }
        self.misfits[known..].iter_mut().for_each(|misfit| *misfit = owners[*misfit]);
        let pairs = StructArray::try_new(fields.clone(), vec![keys, values], None)
            .map_err(Error::failed)?;
        let maps = MapArray::try_new(
            Arc::clone(entries),
            OffsetBuffer::from_lengths(lengths),
            pairs,
            nulls.finish(),
            false,
        );
        Ok(Arc::new(maps.map_err(Error::failed)?))
    }

    fn lists(&mut self, cells: &[Span], item: &FieldRef) -> Result<ArrayRef> {
        let (mut items, mut owners, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        let mut nulls = NullBufferBuilder::new(cells.len());
        for (row, cell) in cells.iter().enumerate() {
            let list =
                cell.of(self.text).map(|list| serde_json::from_slice::<Vec<&RawValue>>(list).ok());
            self.misfits.extend(matches!(list, Some(None)).then_some(row));
            nulls.append(matches!(list, Some(Some(_))));
            let list = list.flatten().unwrap_or_default();
            items.extend(list.iter().map(|value| json::span_in(self.text, value.get().as_bytes())));
            owners.resize(items.len(), row);
            lengths.push(list.len());
        }
        let known = self.misfits.len();
        let values = self.read_json(&items, item)?;
        self.misfits[known..].iter_mut().for_each(|misfit| *misfit = owners[*misfit]);
        let array = ListArray::try_new(
            Arc::clone(item),
            OffsetBuffer::from_lengths(lengths),
            values,
            nulls.finish(),
        );
        Ok(Arc::new(array.map_err(Error::failed)?))
    }
}
