//! Records whose columns have been found, and are not yet read as their types.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Field;

use super::{Cells, Fault, Span};
use crate::Doubt;

/// A column's values, before they are read as its type.
pub enum Raw {
    Text {
        cells: Vec<Span>,
        is_json: bool,
    },
    Array(ArrayRef),
    /// The values of records that were written with several schemas. A row in no part is null.
    Parts(Vec<Part>),
}

/// Some of a column's values, and the ascending indices of their rows.
pub struct Part {
    pub field: Field,
    pub values: ArrayRef,
    pub rows: Arc<[u32]>,
}

/// Lines or messages, with their columns found.
#[derive(Default)]
pub struct Split {
    pub text: Vec<u8>,
    pub columns: Vec<Raw>,
    pub records: Vec<Span>,
    /// Whether the records are not text, and so are shown in hexadecimal.
    pub is_binary: bool,
    pub offsets: Vec<u64>,
    pub faults: Vec<Fault>,
    /// As in [`Cells`].
    pub doubts: Vec<(u64, Doubt)>,
    /// The offsets of the records that move no watermark.
    pub snapshots: Vec<u64>,
    /// Of change events that say when they were written: the offset, and that time in milliseconds.
    pub written: Vec<(u64, i64)>,
    /// The offsets of the events that update a row without saying what it was.
    pub updates: Vec<u64>,
    /// Of change events: for each record, the schema that came with it.
    pub schemas: Vec<Span>,
}

impl Split {
    pub fn of(cells: Cells, is_json: bool) -> Self {
        let Cells { text, columns, records, lines, faults, doubts } = cells;
        let columns = columns.into_iter().map(|cells| Raw::Text { cells, is_json }).collect();
        Self { text, columns, records, offsets: lines, faults, doubts, ..Self::default() }
    }
}
