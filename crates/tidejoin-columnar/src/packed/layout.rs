//! Where each column's value is in a packed row.
//!
//! A row has its flags, then its values of a fixed width with the end of each string but the last,
//! then the bytes of its strings.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use tidejoin_operators::{Result, Rows};

use crate::Columns;

thread_local! {
    /// The layouts that have come from other processes. A job has one for each input of a join.
    static RECEIVED: RefCell<HashMap<Vec<u8>, Arc<Layout>>> = RefCell::default();
}

/// The width of the end of a string, which counts from the start of its row.
pub(super) const END: usize = size_of::<u32>();

#[derive(Clone, Copy)]
pub(super) enum Slot {
    /// `width` bytes from `at`.
    Fixed { at: usize, width: usize },
    /// The flag with this number.
    Flag(usize),
    /// The string with this number.
    Text(usize),
    /// This column of those that are kept apart.
    Apart(usize),
}

pub(super) struct Layout {
    pub schema: SchemaRef,
    /// The flag with a column's number says that it is null.
    pub slots: Vec<Slot>,
    /// The offsets of the values of 8 bytes.
    pub words: Vec<usize>,
    pub strings: usize,
    /// Where the ends of the strings are.
    pub ends: usize,
    /// The length of a row before its strings.
    pub head: usize,
    encoded: OnceLock<Vec<u8>>,
}

impl Layout {
    pub fn of(schema: SchemaRef) -> Self {
        let types = || schema.fields().iter().map(|field| field.data_type());
        let mut flags = schema.fields().len();
        let mut at = (flags + types().filter(|of| **of == DataType::Boolean).count()).div_ceil(8);
        let (mut strings, mut apart) = (0, 0);
        let next = |counter: &mut usize, step: usize| std::mem::replace(counter, *counter + step);
        let slots = types().map(|data_type| match (data_type, data_type.primitive_width()) {
            (DataType::Boolean, _) => Slot::Flag(next(&mut flags, 1)),
            (DataType::Utf8, _) => Slot::Text(next(&mut strings, 1)),
            (_, Some(width @ (1 | 2 | 4 | 8 | 16))) => {
                Slot::Fixed { at: next(&mut at, width), width }
            }
            _ => Slot::Apart(next(&mut apart, 1)),
        });
        let slots = Vec::from_iter(slots);
        let words = slots.iter().filter_map(|slot| match slot {
            Slot::Fixed { at, width: 8 } => Some(*at),
            _ => None,
        });
        let head = at + END * strings.saturating_sub(1);
        Self {
            words: words.collect(),
            slots,
            strings,
            ends: at,
            head,
            schema,
            encoded: OnceLock::new(),
        }
    }

    /// Its schema, for another process.
    pub fn encoded(&self) -> Result<&[u8]> {
        let mut bytes = Vec::new();
        if self.encoded.get().is_none() {
            Columns(RecordBatch::new_empty(Arc::clone(&self.schema))).encode(&mut bytes)?;
        }
        Ok(self.encoded.get_or_init(|| bytes))
    }

    pub fn decode(encoded: &[u8]) -> Result<Arc<Self>> {
        RECEIVED.with_borrow_mut(|known| {
            if let Some(layout) = known.get(encoded) {
                return Ok(Arc::clone(layout));
            }
            let layout = Arc::new(Self::of(Columns::decode(&mut &*encoded)?.0.schema()));
            known.insert(encoded.into(), Arc::clone(&layout));
            Ok(layout)
        })
    }

    /// A row in which every value is null.
    pub fn null_row(&self) -> Vec<u8> {
        let mut row = vec![0; self.head];
        (0..self.slots.len()).for_each(|column| set_flag(&mut row, column));
        row[self.ends..].as_chunks_mut::<END>().0.fill((self.head as u32).to_ne_bytes());
        row
    }
}

/// Calls `$function::<WIDTH>` with a width of a [`Slot::Fixed`], so that a copy is one instruction.
macro_rules! with_width {
    ($width:expr, $function:ident $arguments:tt) => {
        match $width {
            1 => $function::<1> $arguments,
            2 => $function::<2> $arguments,
            4 => $function::<4> $arguments,
            8 => $function::<8> $arguments,
            _ => $function::<16> $arguments,
        }
    };
}
pub(super) use with_width;

#[inline]
pub(super) fn set_flag(row: &mut [u8], flag: usize) {
    row[flag / 8] |= 1 << (flag % 8);
}

#[inline]
pub(super) fn has_flag(row: &[u8], flag: usize) -> bool {
    row[flag / 8] >> (flag % 8) & 1 == 1
}
