//! From columns to rows. The bytes of a null value are whatever its column had there, and its flag is set.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use tidejoin_operators::{Error, Lists, Result};

use super::Packed;
use super::layout::{END, Layout, Slot, set_flag, with_width};
use crate::Columns;

/// How many bytes of rows get all their values before the next, so that they stay in the cache.
const STRIP_BYTES: usize = 16 << 10;

#[inline(never)]
fn put<const WIDTH: usize>(column: &[u8], starts: &[u32], at: usize, rows: &mut [u8]) {
    for (value, start) in column.as_chunks::<WIDTH>().0.iter().zip(starts) {
        let at = *start as usize + at;
        rows[at..at + WIDTH].copy_from_slice(value);
    }
}

/// Where each row starts, and where the last one ends.
fn bounds(layout: &Layout, strings: &[&StringArray], count: usize) -> Result<Vec<u32>> {
    let length = |column: &&StringArray| column.value_offsets()[count] - column.value_offsets()[0];
    let text: usize = strings.iter().map(|column| length(column) as usize).sum();
    if u32::try_from(text + count * layout.head).is_err() {
        return Err(Error::failed("a batch of rows is larger than 4 GiB. Select fewer columns"));
    }
    let mut bounds: Vec<_> = (0..count as u32 + 1).map(|row| row * layout.head as u32).collect();
    for offsets in strings.iter().map(|column| column.value_offsets()) {
        bounds.iter_mut().zip(offsets).for_each(|(bound, at)| *bound += (at - offsets[0]) as u32);
    }
    Ok(bounds)
}

impl Packed {
    pub(crate) fn of(batch: &RecordBatch) -> Result<Self> {
        let (layout, count) = (Layout::of(batch.schema()), batch.num_rows());
        let (mut fixed, mut strings, mut apart) = (Vec::new(), Vec::new(), Vec::new());
        let mut flags = Vec::new();
        for (index, (slot, column)) in layout.slots.iter().zip(batch.columns()).enumerate() {
            match *slot {
                Slot::Fixed { at, width } => {
                    let data = column.to_data();
                    fixed.push((at, width, data.buffers()[0].slice(data.offset() * width)));
                }
                Slot::Flag(flag) => flags.push((flag, column.as_boolean().values().clone())),
                Slot::Text(_) => strings.push(column.as_string::<i32>()),
                Slot::Apart(_) => apart.push(index),
            }
            let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0);
            flags.extend(nulls.map(|nulls| (index, !nulls.inner())));
        }
        let bounds = bounds(&layout, &strings, count)?;
        let mut rows = vec![0; bounds[count] as usize];
        let strip = (STRIP_BYTES * count / rows.len().max(1)).max(1);
        let mut lengths = Vec::new();
        for (first, starts) in (0..).step_by(strip).zip(bounds[..count].chunks(strip)) {
            for (at, width, column) in &fixed {
                with_width!(width, put(&column[first * width..], starts, *at, &mut rows));
            }
            lengths.clear();
            lengths.resize(starts.len(), layout.head as u32);
            for (number, column) in strings.iter().enumerate() {
                let (offsets, text) = (column.value_offsets()[first..].windows(2), column.values());
                for ((start, length), ends) in starts.iter().zip(&mut lengths).zip(offsets) {
                    let value = &text[ends[0] as usize..ends[1] as usize];
                    rows[(start + *length) as usize..][..value.len()].copy_from_slice(value);
                    *length += value.len() as u32;
                }
                if number + 1 < strings.len() {
                    let ends = arrow::datatypes::ToByteSlice::to_byte_slice(&lengths[..]);
                    put::<END>(ends, starts, layout.ends + END * number, &mut rows);
                }
            }
        }
        for (flag, bits) in &flags {
            bits.set_indices().for_each(|row| set_flag(&mut rows[bounds[row] as usize..], *flag));
        }
        let apart = (!apart.is_empty()).then(|| batch.project(&apart).map(Columns));
        Ok(Self {
            may_have_nulls: flags.iter().any(|(flag, _)| *flag < layout.slots.len()),
            layout: Arc::new(layout),
            rows: if strings.is_empty() {
                Lists::even(count, rows)
            } else {
                Lists::cut(bounds, rows)
            },
            apart: apart.transpose().map_err(Error::failed)?,
        })
    }
}
