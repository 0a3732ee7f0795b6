//! Converts a column to another type, including its nested values. All conversions go through here.
//!
//! A value that does not fit becomes a null and is reported. Where a cast could silently lose
//! something, the values go through text, and so are checked like those of a text file.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, MapArray, StructArray,
    new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::filter;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type};
use tidejoin_columnar::{conform, nanos_per, tick_of};
use tidejoin_operators::{Error, Result};

use crate::marks::{FITS, HOLDS_JSON, fitting_type, is_bytes};
use crate::text::Span;
use crate::text::values::Values;
use crate::time::{Anchor, Time, Unfit};
use crate::write::as_text;
use crate::write::cells::without_json;
use crate::{Form, Remedies, TimeSpelling, find_name};

/// A converted column, and the rows whose values did not fit.
type Converted = (ArrayRef, Vec<usize>);

/// What becomes of a value that does not fit its new type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OnMisfit {
    /// The conversion fails.
    Fail,
    /// The value becomes null.
    Null,
    /// The value becomes null, unless it is a local time that a clock change skipped or repeated.
    NullIfBad,
    /// A time that is out of range becomes the first or the last time, which preserves comparisons.
    Saturate,
}

/// The field of the items, if it is any kind of list.
pub fn item_of(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => Some(item),
        FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// The member of a column of structs, which is null wherever its struct is.
pub fn member(structs: &StructArray, name: &str) -> Result<Option<(Field, ArrayRef)>> {
    let Some(at) = find_name(&structs.column_names(), name) else {
        return Ok(None);
    };
    let (field, column) = (Field::clone(&structs.fields()[at]), structs.column(at));
    if structs.null_count() == 0 || *column.data_type() == DataType::Null {
        return Ok(Some((field, Arc::clone(column))));
    }
    let data =
        column.to_data().into_builder().nulls(NullBuffer::union(structs.nulls(), column.nulls()));
    Ok(Some((field, arrow::array::make_array(data.build().map_err(Error::failed)?))))
}

/// A column for a format that has types. Text that was noted to fit a type gets that type.
pub fn with_fitting_type(given: &Field, array: &ArrayRef) -> Result<(Field, ArrayRef)> {
    let (mut field, array) = (given.clone().with_nullable(true), without_json(given, array));
    field.metadata_mut().retain(|key, _| ![FITS, HOLDS_JSON].contains(&key.as_str()));
    let Some(fitting) = fitting_type(given) else { return Ok((field, array)) };
    let typed = field.clone().with_data_type(fitting);
    TimeSpelling::default().convert(&field, &array, &typed).map(|(array, _)| (typed, array))
}

/// The rows that own these items, given where each row's items start.
fn owners(items: Vec<usize>, offsets: &[i32], rows: &dyn Array) -> Vec<usize> {
    let owner =
        |item: usize| offsets.partition_point(|start| *start as usize <= item).checked_sub(1);
    items
        .into_iter()
        .filter_map(owner)
        .filter(|row| *row < rows.len() && rows.is_valid(*row))
        .collect()
}

impl TimeSpelling {
    /// Casts the column to `to`. `remedies` go into the error about the first value that does not
    /// fit.
    pub fn cast(
        &self,
        array: &ArrayRef,
        to: &DataType,
        on_misfit: OnMisfit,
        remedies: &Remedies,
    ) -> Result<ArrayRef> {
        let [from, to] = [array.data_type(), to].map(|of| Field::new("", of.clone(), true));
        let (converted, misfits) = self.convert(&from, array, &to)?;
        if misfits.is_empty() || on_misfit == OnMisfit::Null {
            return Ok(converted);
        }
        let (values, mut ends) = (as_text(&from, array)?, Vec::new());
        for row in misfits {
            let value = values.value(row).as_bytes();
            ends.push(match self.read(value.trim_ascii(), to.data_type()) {
                Err(Unfit::Spelling | Unfit::Zone | Unfit::Early | Unfit::Late)
                    if on_misfit == OnMisfit::NullIfBad =>
                {
                    continue;
                }
                Err(Unfit::Early) if on_misfit == OnMisfit::Saturate => (row, i64::MIN),
                Err(Unfit::Late) if on_misfit == OnMisfit::Saturate => (row, i64::MAX),
                _ => return Err(Error::failed(remedies.misfit(&to, value, self))),
            });
        }
        if ends.is_empty() {
            return Ok(converted);
        }
        let counts = conform(&converted, &DataType::Int64)?;
        let mut counts = Vec::from_iter(counts.as_primitive::<Int64Type>());
        ends.into_iter().for_each(|(row, end)| counts[row] = Some(end));
        conform(&(Arc::new(Int64Array::from(counts)) as _), to.data_type())
    }

    pub fn convert(&self, from: &Field, array: &ArrayRef, to: &Field) -> Result<Converted> {
        use DataType::{Date32, Date64, Duration, Time32, Time64, Timestamp};
        let (given, wanted) = (array.data_type(), to.data_type());
        let is_dated = |of: &DataType| matches!(of, Timestamp(..) | Date32 | Date64);
        match (given, wanted) {
            _ if given == wanted => return Ok((Arc::clone(array), Vec::new())),
            (DataType::Null, _) => return Ok((new_null_array(wanted, array.len()), Vec::new())),
            (DataType::Dictionary(_, own), DataType::Dictionary(_, values)) if own == values => {
                return Ok((conform(array, wanted)?, Vec::new()));
            }
            (DataType::Dictionary(_, values), _) => {
                let from = from.clone().with_data_type(DataType::clone(values));
                return self.convert(&from, &conform(array, values)?, to);
            }
            (DataType::Struct(_), DataType::Struct(fields)) => {
                return self.structs(array.as_struct(), fields);
            }
            (DataType::Map(..), DataType::Map(entries, _)) => {
                return self.maps(array.as_map(), entries);
            }
            (_, DataType::List(item)) if let Some(own) = item_of(given) => {
                return self
                    .lists(conform(array, &DataType::List(Arc::clone(own)))?.as_list(), item);
            }
            (Timestamp(_, zone), Timestamp(..) | Date32 | Date64 | Time32(_) | Time64(_)) => {
                let anchor = if zone.is_some() { Anchor::Epoch } else { Anchor::Wall };
                return self.times(array, tick_of(given), anchor, wanted);
            }
            _ if is_dated(given) && is_dated(wanted) => {
                return self.times(array, tick_of(given), Anchor::Wall, wanted);
            }
            (Time32(_) | Time64(_) | Duration(_), Timestamp(..))
                if matches!(self.form, Form::Elapsed) =>
            {
                return self.times(array, tick_of(given), Anchor::Epoch, wanted);
            }
            _ if let Form::Epoch(unit) = self.form
                && given.is_signed_integer()
                && is_dated(wanted) =>
            {
                return self.times(array, nanos_per(unit), Anchor::Epoch, wanted);
            }
            _ => {}
        }
        let is_exact = (given.is_integer() && wanted.is_numeric())
            || (given.is_numeric() && wanted.is_floating())
            || matches!(
                (given, wanted),
                (Duration(_), Duration(_)) | (Time32(_) | Time64(_), Time32(_) | Time64(_))
            )
            || ((is_bytes(given) || given.is_string()) && *wanted == DataType::Binary)
            || (given.is_string() && wanted.is_string());
        let mut text = Vec::new();
        let mut values = Values { text: &mut text, spelling: self, misfits: Vec::new() };
        if is_exact {
            let converted = values.cast(array, wanted)?;
            return Ok((converted, values.misfits));
        }
        let cells;
        (*values.text, cells) = Self::cells(from, array)?;
        let converted = values.read_as(&cells, to)?;
        Ok((converted, values.misfits))
    }

    /// A column as the cells of a text file. Bytes are treated as text, since older Parquet writers
    /// do not mark which binary columns are strings.
    pub fn cells(field: &Field, array: &ArrayRef) -> Result<(Vec<u8>, Vec<Span>)> {
        let is_plain = !crate::is_uuid(field) && !crate::marks::is_interval(field);
        let bytes = match is_bytes(array.data_type()) && is_plain {
            true => Arc::clone(array),
            false => Arc::new(as_text(field, array)?),
        };
        Ok(Span::gather(conform(&bytes, &DataType::Binary)?.as_binary()))
    }

    /// Converts counts of `tick` nanoseconds.
    fn times(
        &self,
        array: &ArrayRef,
        tick: i64,
        anchor: Anchor,
        to: &DataType,
    ) -> Result<Converted> {
        let (counts, own) = (conform(array, &DataType::Int64)?, tick_of(to));
        let counts = counts.as_primitive::<Int64Type>();
        let is_date = matches!(array.data_type(), DataType::Date32 | DataType::Date64);
        let is_unshifted = match to {
            DataType::Timestamp(_, zone) => {
                self.clock.zone.is_utc() || zone.is_some() == (anchor != Anchor::Wall)
            }
            _ => false,
        };
        let converted: Int64Array = match (is_unshifted, tick / own) {
            (true, 1) => counts.clone(),
            (true, 0) => counts.unary(|count| count.div_euclid(own / tick)),
            (true, factor) => counts.unary_opt(|count| count.checked_mul(factor)),
            (false, _) => counts.unary_opt(|count| {
                let time = Time::of_nanos(i128::from(count) * i128::from(tick), anchor)?;
                self.clock.count(Time { is_date, ..time }, to).ok()
            }),
        };
        let rows = if converted.null_count() > counts.null_count() { 0..array.len() } else { 0..0 };
        let misfits = rows.filter(|row| converted.is_null(*row) && counts.is_valid(*row)).collect();
        Ok((crate::text::values::of_counts(converted, to)?, misfits))
    }

    fn structs(&self, structs: &StructArray, fields: &Fields) -> Result<Converted> {
        let (mut columns, mut misfits) = (Vec::new(), Vec::new());
        for field in fields {
            let (column, more) = match member(structs, field.name())? {
                Some((own, column)) => self.convert(&own, &column, field)?,
                None => (new_null_array(field.data_type(), structs.len()), Vec::new()),
            };
            columns.push(column);
            misfits.extend(more);
        }
        let nulls = structs.nulls().cloned();
        let structs =
            StructArray::try_new_with_length(fields.clone(), columns, nulls, structs.len());
        Ok((Arc::new(structs.map_err(Error::failed)?), misfits))
    }

    fn lists(&self, lists: &ListArray, item: &FieldRef) -> Result<Converted> {
        let (own, offsets, values, nulls) = lists.clone().into_parts();
        let (values, misfits) = self.convert(&own, &values, item)?;
        let misfits = owners(misfits, &offsets, lists);
        let lists = ListArray::try_new(Arc::clone(item), offsets, values, nulls);
        Ok((Arc::new(lists.map_err(Error::failed)?), misfits))
    }

    fn maps(&self, maps: &MapArray, entries: &FieldRef) -> Result<Converted> {
        let (_, mut offsets, own, nulls, _) = maps.clone().into_parts();
        let DataType::Struct(fields) = entries.data_type() else {
            return Err(Error::failed("a MAP has no keys and values"));
        };
        // Writers differ in what they call the key and the value.
        let [keys, values] =
            [0, 1].map(|at| self.convert(&own.fields()[at], own.column(at), &fields[at]));
        let ((keys, bad_keys), (values, bad_values)) = (keys?, values?);
        let misfits = owners([bad_keys, bad_values].concat(), &offsets, maps);
        let mut columns = vec![keys, values];
        // A key cannot be null, so the entry of one that does not fit is left out.
        if let Some(fitting) = columns[0].nulls().filter(|own| own.null_count() > 0).cloned() {
            let kept = |ends: &[i32]| {
                let (start, end) = (ends[0] as usize, ends[1] as usize);
                fitting.inner().slice(start, end - start).count_set_bits()
            };
            let (first, before) = (offsets[0], offsets[offsets.len() - 1]);
            let [start, count] = [first, before - first].map(|at| at as usize);
            let mask = BooleanArray::from(fitting.inner().slice(start, count));
            for column in &mut columns {
                *column = filter(&column.slice(start, count), &mask).map_err(Error::failed)?;
            }
            offsets = OffsetBuffer::from_lengths(offsets.windows(2).map(kept));
        }
        let pairs = StructArray::try_new(fields.clone(), columns, None).map_err(Error::failed)?;
        let maps = MapArray::try_new(Arc::clone(entries), offsets, pairs, nulls, false);
        Ok((Arc::new(maps.map_err(Error::failed)?), misfits))
    }
}
