//! From picked rows to columns.
//!
//! All parts have the layout of the first, and the part just past the last is one row of nulls.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BooleanArray, BooleanBufferBuilder, StringArray, make_array,
    new_null_array,
};
use arrow::buffer::{BooleanBuffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use tidejoin_operators::{Error, Lists, Picks, Result, Rows, prefetch_start};

use super::Packed;
use super::layout::{END, Layout, Slot, has_flag, with_width};
use crate::columns::gather_column;

/// How many rows are fetched together, and then stay in the cache while each column takes its values.
const STRIP_ROWS: usize = 64;

/// A column in the making.
struct Column<'a> {
    index: usize,
    data_type: &'a DataType,
    values: MutableBuffer,
    offsets: Vec<i32>,
    flags: BooleanBufferBuilder,
    valid: Option<BooleanBufferBuilder>,
}

fn take<const WIDTH: usize>(rows: &[&[u8]], at: usize, values: &mut MutableBuffer) {
    let start = values.len();
    values.extend_zeros(rows.len() * WIDTH);
    for (value, row) in values[start..].as_chunks_mut::<WIDTH>().0.iter_mut().zip(rows) {
        value.copy_from_slice(&row[at..at + WIDTH]);
    }
}

#[inline]
fn string<'a>(layout: &Layout, row: &'a [u8], number: usize) -> &'a [u8] {
    let end_of = |number: usize| {
        let end = row[layout.ends + END * number..].first_chunk();
        end.map_or(0, |end| u32::from_ne_bytes(*end) as usize)
    };
    let end = if number + 1 < layout.strings { end_of(number) } else { row.len() };
    &row[number.checked_sub(1).map_or(layout.head, end_of)..end]
}

fn flags(rows: &[&[u8]], flag: usize) -> BooleanBuffer {
    BooleanBuffer::collect_bool(rows.len(), |row| has_flag(rows[row], flag))
}

impl Column<'_> {
    fn extend(&mut self, layout: &Layout, rows: &[&[u8]]) {
        match layout.slots[self.index] {
            Slot::Fixed { at, width } => with_width!(width, take(rows, at, &mut self.values)),
            Slot::Flag(flag) => self.flags.append_buffer(&flags(rows, flag)),
            Slot::Text(number) => self.offsets.extend(rows.iter().map(|row| {
                self.values.extend_from_slice(string(layout, row, number));
                self.values.len() as i32
            })),
            Slot::Apart(_) => return,
        }
        if let Some(valid) = &mut self.valid {
            valid.append_buffer(&!&flags(rows, self.index));
        }
    }

    fn finish(mut self, layout: &Layout, picks: &Picks<'_, Packed>) -> Result<ArrayRef> {
        let nulls = self.valid.map(|mut valid| NullBuffer::new(valid.finish()));
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        match layout.slots[self.index] {
            Slot::Fixed { .. } => {
                let data = ArrayData::builder(self.data_type.clone()).len(picks.rows.len());
                data.add_buffer(self.values.into()).nulls(nulls).build().map(make_array)
            }
            Slot::Flag(_) => Ok(Arc::new(BooleanArray::new(self.flags.finish(), nulls)) as _),
            Slot::Text(_) => {
                if i32::try_from(self.values.len()).is_err() {
                    return Err(Error::failed("a batch has more than 2 GiB of text in one column"));
                }
                let offsets = OffsetBuffer::new(self.offsets.into());
                let strings = StringArray::try_new(offsets, self.values.into(), nulls);
                strings.map(|strings| Arc::new(strings) as _)
            }
            Slot::Apart(column) => {
                let parts = picks.parts.iter().filter_map(|part| part.apart.as_ref()).collect();
                let picks = Picks { parts, rows: picks.rows.clone(), has_nulls: picks.has_nulls };
                return gather_column(&picks, column, self.data_type);
            }
        }
        .map_err(Error::failed)
    }
}

/// Copies the `wanted` columns of the picked rows. Each is given by its index and its type.
pub(crate) fn unpack<'a>(
    picks: &Picks<'_, Packed>,
    wanted: impl Iterator<Item = (usize, &'a DataType)>,
) -> Result<Vec<ArrayRef>> {
    let count = picks.rows.len();
    let Some(first) = picks.parts.first() else {
        return Ok(wanted.map(|(_, data_type)| new_null_array(data_type, count)).collect());
    };
    let (layout, null_row) = (&*first.layout, Lists::even(1, first.layout.null_row()));
    let has_nulls = picks.has_nulls || picks.parts.iter().any(|part| part.may_have_nulls);
    let text = (first.rows.bytes() / first.count().max(1)).saturating_sub(layout.head);
    let columns = wanted.map(|(index, data_type)| {
        let (width, offsets) = match layout.slots[index] {
            Slot::Fixed { width, .. } => (width, 0),
            Slot::Text(_) => (text.min(64) / layout.strings, count + 1),
            _ => (0, 0),
        };
        let mut offsets = Vec::with_capacity(offsets);
        offsets.push(0);
        let (values, flags) = (MutableBuffer::new(width * count), BooleanBufferBuilder::new(0));
        let valid = has_nulls.then(|| BooleanBufferBuilder::new(count));
        Column { index, data_type, values, offsets, flags, valid }
    });
    let (mut columns, mut rows) = (Vec::from_iter(columns), Vec::with_capacity(STRIP_ROWS));
    let parts = Vec::from_iter(picks.parts.iter().map(|part| &part.rows).chain([&null_row]));
    let strips = picks.rows.chunks(STRIP_ROWS);
    for (strip, next) in strips.clone().zip(strips.skip(1).chain([&[][..]])) {
        rows.clear();
        rows.extend(strip.iter().map(|&(part, row)| parts[part].get(row)));
        // Rows from one part have mostly just arrived, and are in the cache.
        if picks.parts.len() > 1 && !columns.is_empty() {
            rows.iter().for_each(|row| prefetch_start(row));
            next.iter().for_each(|&(part, row)| parts[part].prefetch_index(row));
        }
        columns.iter_mut().for_each(|column| column.extend(layout, &rows));
    }
    columns.into_iter().map(|column| column.finish(layout, picks)).collect()
}
