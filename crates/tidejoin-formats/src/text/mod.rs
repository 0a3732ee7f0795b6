//! Text formats. A file is cut into blocks of whole records, a block into cells, and each column of
//! cells is then read as its type. Only the first step must go in order.

pub mod blocks;
pub mod csv;
pub mod debezium;
pub mod document;
mod frame;
pub mod header;
pub mod json;
pub mod json_path;
pub(crate) mod logical_types;
mod picker;
mod scan;
pub mod split;
pub mod splitter;
pub mod values;

/// The most fields in a record, keys in an object, and columns in a file.
pub const MOST_COLUMNS: usize = 10_000;

/// Where some bytes are in a block's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// The cell of a null.
    pub const NULL: Self = Self { start: u32::MAX, end: 0 };

    #[inline]
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    /// Adds `bytes` to `text`, and returns where they are.
    pub fn append(text: &mut Vec<u8>, bytes: &[u8]) -> Self {
        text.extend_from_slice(bytes);
        Self::new(text.len() - bytes.len(), text.len())
    }

    /// A column of bytes as a text and its cells.
    pub fn gather(values: &arrow::array::BinaryArray) -> (Vec<u8>, Vec<Self>) {
        let mut text = Vec::new();
        let cells = values
            .iter()
            .map(|value| value.map_or(Self::NULL, |value| Self::append(&mut text, value)));
        let cells = cells.collect();
        (text, cells)
    }

    /// The bytes, or `None` for a null.
    #[inline]
    pub fn of(self, text: &[u8]) -> Option<&[u8]> {
        text.get(self.start as usize..self.end as usize)
    }
}

/// What is wrong with the record at `row`.
#[derive(Debug)]
pub struct Fault {
    pub row: usize,
    pub problem: String,
}

/// A block's records, split into cells. A faulty record gets a row too, with null cells.
#[derive(Default)]
pub struct Cells {
    /// The block, and after it the values that had to be unescaped.
    pub text: Vec<u8>,
    pub columns: Vec<Vec<Span>>,
    pub records: Vec<Span>,
    /// The line on which each record starts.
    pub lines: Vec<u64>,
    pub faults: Vec<Fault>,
    /// The lines of records that are read, though perhaps not as they were meant.
    pub doubts: Vec<(u64, crate::Doubt)>,
}

impl Cells {
    fn new(columns: usize, rows: usize) -> Self {
        let columns = (0..columns).map(|_| Vec::with_capacity(rows)).collect();
        Self {
            columns,
            records: Vec::with_capacity(rows),
            lines: Vec::with_capacity(rows),
            ..Self::default()
        }
    }

    #[inline]
    fn push(&mut self, record: Span, line: u64, cell: impl Fn(usize) -> Span) {
        self.columns.iter_mut().enumerate().for_each(|(column, cells)| cells.push(cell(column)));
        self.records.push(record);
        self.lines.push(line);
    }

    fn push_fault(&mut self, record: Span, line: u64, problem: String) {
        self.faults.push(Fault { row: self.records.len(), problem });
        self.push(record, line, |_| Span::NULL);
    }
}
