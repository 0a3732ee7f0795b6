//! Cuts a stream of text into blocks that each hold whole records.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use tidejoin_graph::Cancel;
use tidejoin_operators::{Error, Result};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::csv::Dialect;
use crate::Layout;

/// The size of a block. The first ones are smaller, since some readers want only the first row.
pub const BLOCK_BYTES: usize = 256 << 10;
const FIRST_BLOCK_BYTES: usize = 16 << 10;
const MAX_RECORD_BYTES: usize = 64 << 20;
/// A file is recognized after a restart by this many of its first bytes, and as many of the last
/// bytes read.
const EDGE_BYTES: usize = 1 << 10;

/// Where the next piece of a file starts, and the hashes that recognize the file after a restart.
/// Checkpoints of format 1 store these fields as a list, so their order must not change.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct FilePosition {
    /// The number of the next line or row.
    pub record: u64,
    /// The bytes of text read so far, or the length of a Parquet file. It is 0 before any are read.
    pub bytes: u64,
    /// A hash of the first and the last bytes that were read, or of a Parquet file's footer.
    pub checksum: u64,
    /// Once the file is read to its end, a hash of its metadata.
    pub stamp: u64,
    /// How often a followed file has been replaced or truncated.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub rotations: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn checksum(head: &[u8], tail: &[u8]) -> u64 {
    xxh3_64_with_seed(tail, xxh3_64(head))
}

pub struct Block {
    pub text: Vec<u8>,
    pub first_line: u64,
    pub newlines: usize,
}

/// Where the last whole record of a text ends.
pub fn last_break(dialect: Option<Dialect>, text: &[u8]) -> Option<usize> {
    dialect.map_or_else(|| memchr::memrchr(b'\n', text), |dialect| dialect.last_break(text))
}

pub struct Blocks {
    reader: Box<dyn Read + Send>,
    /// The text that has been read but not yet cut into blocks.
    pub pending: Vec<u8>,
    pub has_ended: bool,
    /// The line on which `pending` starts. `consumed` is the number of bytes before it.
    line: u64,
    pub consumed: u64,
    head: Vec<u8>,
    tail: Vec<u8>,
    /// Set for CSV, in which a quoted line break does not end a record.
    pub dialect: Option<Dialect>,
    /// The line just above a CSV file's header, if it could be the header itself.
    pub above_header: Option<super::header::Above>,
    /// If there are rows above that header, the line of their own header, and its line.
    pub earlier_header: Option<[u64; 2]>,
    /// The size of the next block. Blocks grow up to `full_size`.
    size: usize,
    full_size: usize,
    most_lines: Option<usize>,
    /// Whether the file is in a legacy encoding. Its offsets then differ from those of the text,
    /// even if the first bytes are the same.
    is_transcoded: bool,
    cancel: Cancel,
}

impl Blocks {
    /// Cuts the UTF-8 text from `reader`.
    pub fn new(reader: Box<dyn Read + Send>, layout: &Layout) -> Self {
        Self { reader, ..Self::fed(layout) }
    }

    /// Cuts text that the caller appends to `pending` as it arrives.
    pub fn fed(layout: &Layout) -> Self {
        let full_size = layout.block_bytes.unwrap_or(layout.fanout.scale(BLOCK_BYTES));
        Self {
            reader: Box::new(io::empty()),
            pending: Vec::new(),
            has_ended: false,
            line: 1,
            consumed: 0,
            head: Vec::new(),
            tail: Vec::new(),
            dialect: None,
            above_header: None,
            earlier_header: None,
            size: FIRST_BLOCK_BYTES.min(full_size),
            full_size,
            most_lines: layout.block_rows,
            is_transcoded: layout.encoding.is_some(),
            cancel: layout.cancel.clone(),
        }
    }

    /// Shrinks the blocks so that their cells fit in memory when each record has `columns` cells.
    pub fn fit(&mut self, columns: usize) {
        const MOST_CELLS: usize = 8 << 20;
        const SHORTEST_RECORD_BYTES: usize = 8;
        self.full_size = self.full_size.min(MOST_CELLS * SHORTEST_RECORD_BYTES / columns.max(1));
        self.size = self.size.min(self.full_size);
    }

    fn too_long(&self) -> Error {
        Error::failed(format!(
            "line {}: the record is longer than the limit of {} MiB. Look for a quote that is \
             never closed, or check the file's format",
            self.line,
            MAX_RECORD_BYTES >> 20
        ))
    }

    /// Reads until `size` bytes are pending, or the text ends.
    pub fn fill(&mut self, size: usize) -> Result<()> {
        if size > MAX_RECORD_BYTES {
            return Err(self.too_long());
        }
        let wanted = size.saturating_sub(self.pending.len());
        self.pending.reserve_exact(wanted);
        let read = (&mut self.reader).take(wanted as u64).read_to_end(&mut self.pending);
        self.has_ended |= read.map_err(Error::failed)? < wanted;
        Ok(())
    }

    fn newline(&self) -> u8 {
        self.dialect.map_or(b'\n', |dialect| dialect.newline)
    }

    /// Hands out the first `length` pending bytes.
    pub fn cut(&mut self, length: usize) -> Block {
        let rest = self.pending.split_off(length);
        let (text, first_line) = (std::mem::replace(&mut self.pending, rest), self.line);
        let newlines = memchr::memchr_iter(self.newline(), &text).count();
        self.line += newlines as u64;
        self.consumed += length as u64;
        self.head.extend_from_slice(&text[..length.min(EDGE_BYTES - self.head.len())]);
        self.tail.extend_from_slice(&text[length.saturating_sub(EDGE_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(EDGE_BYTES));
        Block { text, first_line, newlines }
    }

    /// How many of the first `size` pending bytes make a block of whole records, if any do.
    fn whole(&self, size: usize) -> Option<usize> {
        let text = &self.pending[..size.min(self.pending.len())];
        let last_break = |text| last_break(self.dialect, text);
        let few = self
            .most_lines
            .and_then(|most| memchr::memchr_iter(self.newline(), text).nth(most - 1));
        let is_last = self.has_ended && text.len() == self.pending.len();
        match few.and_then(|end| last_break(&text[..=end])) {
            None if is_last => Some(text.len()).filter(|length| *length > 0),
            found => found.or_else(|| last_break(text)).map(|at| at + 1),
        }
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        self.cancel.check()?;
        let mut size = self.size;
        self.size = if self.most_lines.is_some() { size } else { self.full_size.min(4 * size) };
        loop {
            self.fill(size)?;
            match self.whole(size) {
                Some(length) => return Ok(Some(self.cut(length))),
                None if self.has_ended && self.pending.is_empty() => return Ok(None),
                None if size == MAX_RECORD_BYTES => return Err(self.too_long()),
                None => size = MAX_RECORD_BYTES.min(4 * size),
            }
        }
    }

    /// The next block of whole records among the text appended so far, if there is one.
    pub fn next_fed(&mut self) -> Option<Block> {
        self.whole(self.full_size).or_else(|| self.whole(usize::MAX)).map(|length| self.cut(length))
    }

    /// Fails if the appended text has grown too long without the end of a record.
    pub fn check_length(&self) -> Result<()> {
        if self.pending.len() > MAX_RECORD_BYTES { Err(self.too_long()) } else { Ok(()) }
    }

    /// 1 if the last line read has no line break, as at the end of many files, and otherwise 0.
    fn open_lines(&self) -> u64 {
        u64::from(self.tail.last().is_some_and(|last| *last != self.newline()))
    }

    /// Whether the next bytes add to a line that has been read as if it were whole.
    pub fn continues_line(&mut self) -> Result<bool> {
        self.fill(1)?;
        Ok(self.open_lines() > 0
            && self.pending.first().is_some_and(|next| !b"\r\n".contains(next)))
    }

    /// The position of the next block, with a hash of the first and last bytes before it.
    pub fn position(&self) -> FilePosition {
        let checksum = checksum(&self.head, &self.tail);
        // A replay stops before this record, so it must be past every row that was read.
        let record = self.line + self.open_lines();
        FilePosition { record, bytes: self.consumed, checksum, ..Default::default() }
    }

    /// Reads and drops text up to the byte `end`, or as much as there is.
    fn drop_until(&mut self, end: u64) -> Result<()> {
        while self.consumed < end && !(self.has_ended && self.pending.is_empty()) {
            let length = (end - self.consumed).min(BLOCK_BYTES as u64) as usize;
            self.fill(length)?;
            self.cut(length.min(self.pending.len()));
        }
        Ok(())
    }

    /// Skips to a position, and returns whether the text before it is unchanged. `bytes_from` reads
    /// the file's raw bytes from an offset.
    pub fn resume(
        &mut self,
        position: FilePosition,
        bytes_from: impl Fn(u64) -> io::Result<Box<dyn Read + Send>>,
    ) -> Result<bool> {
        let end = position.bytes;
        // A header that was the whole file has since got its line break.
        if let Some((header, b"\n" | b"\r\n" | b"\r")) = self.head.split_at_checked(end as usize)
            && self.consumed == self.head.len() as u64
        {
            return Ok(checksum(header, header) == position.checksum);
        }
        self.drop_until(end.min(EDGE_BYTES as u64))?;
        let start = end.saturating_sub(EDGE_BYTES as u64);
        if !self.is_transcoded && start > self.consumed + self.pending.len() as u64 {
            // If the file is neither compressed nor transcoded, we can seek instead of reading.
            let seek = || -> io::Result<_> {
                let mut first = Vec::new();
                bytes_from(0)?.take(EDGE_BYTES as u64).read_to_end(&mut first)?;
                (first == self.head).then(|| bytes_from(start)).transpose()
            };
            if let Some(file) = seek().map_err(Error::failed)? {
                (self.reader, self.pending, self.consumed) = (file, Vec::new(), start);
            }
        }
        self.drop_until(end)?;
        self.line = position.record.saturating_sub(self.open_lines());
        Ok(self.consumed == end && self.position().checksum == position.checksum)
    }
}
