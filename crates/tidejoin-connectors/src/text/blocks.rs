//! Cuts a stream of text into blocks that each hold whole records.

use std::io::Read;
use std::path::Path;

use tidejoin_operators::{Error, Result};

use super::csv::Dialect;
use crate::format::open_text;

/// The size of a block. The first ones are smaller, since some readers want only the first row.
const BLOCK_BYTES: usize = 256 << 10;
const FIRST_BLOCK_BYTES: usize = 16 << 10;
const MAX_RECORD_BYTES: usize = 64 << 20;

pub(crate) struct Block {
    pub text: Vec<u8>,
    pub first_line: u64,
    pub newlines: usize,
}

pub(crate) struct Blocks {
    reader: Box<dyn Read + Send>,
    /// What is read and not yet handed out.
    pub pending: Vec<u8>,
    pub has_ended: bool,
    /// The line on which `pending` starts.
    pub line: u64,
    /// Set for CSV, in which a quoted line break does not end a record.
    pub dialect: Option<Dialect>,
    /// The size of the next block, and the size that they grow to.
    size: usize,
    full_size: usize,
}

impl Blocks {
    pub fn open(path: &Path, block_bytes: Option<usize>) -> Result<Self> {
        let reader = open_text(path).map_err(Error::failed)?;
        let full_size = block_bytes.unwrap_or(BLOCK_BYTES);
        Ok(Self {
            reader,
            pending: Vec::new(),
            has_ended: false,
            line: 1,
            dialect: None,
            size: FIRST_BLOCK_BYTES.min(full_size),
            full_size,
        })
    }

    /// Reads until `size` bytes are pending, or the text ends.
    pub fn fill(&mut self, size: usize) -> Result<()> {
        if size > MAX_RECORD_BYTES {
            return Err(Error::failed(format!(
                "line {}: the record is longer than the limit of {} MiB. Look for a quote that is \
                 never closed, or check the file's format",
                self.line,
                MAX_RECORD_BYTES >> 20
            )));
        }
        let wanted = size.saturating_sub(self.pending.len());
        self.pending.reserve_exact(wanted);
        let read = (&mut self.reader).take(wanted as u64).read_to_end(&mut self.pending);
        self.has_ended |= read.map_err(Error::failed)? < wanted;
        Ok(())
    }

    /// Hands out the first `length` pending bytes.
    pub fn cut(&mut self, length: usize) -> Block {
        let rest = self.pending.split_off(length);
        let (text, first_line) = (std::mem::replace(&mut self.pending, rest), self.line);
        let newline = self.dialect.map_or(b'\n', |dialect| dialect.newline);
        let newlines = memchr::memchr_iter(newline, &text).count();
        self.line += newlines as u64;
        Block { text, first_line, newlines }
    }

    pub fn next(&mut self) -> Result<Option<Block>> {
        let mut size = self.size;
        self.size = self.full_size.min(4 * size);
        loop {
            self.fill(size)?;
            if self.has_ended && self.pending.len() <= size {
                return Ok((!self.pending.is_empty()).then(|| self.cut(self.pending.len())));
            }
            let text = &self.pending[..size.min(self.pending.len())];
            let last_break = match self.dialect {
                Some(dialect) => dialect.last_break(text),
                None => memchr::memrchr(b'\n', text),
            };
            if let Some(at) = last_break {
                return Ok(Some(self.cut(at + 1)));
            }
            size =
                if size == MAX_RECORD_BYTES { usize::MAX } else { MAX_RECORD_BYTES.min(4 * size) };
        }
    }
}
