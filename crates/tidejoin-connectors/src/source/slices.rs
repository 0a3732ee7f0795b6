//! Reads a table that is in memory, as slices that copy nothing.

use std::path::Path;
use std::sync::Arc;

use tidejoin_columnar::Columns;
use tidejoin_formats::text::blocks::FilePosition;
use tidejoin_formats::text::splitter::Origin;
use tidejoin_formats::{DataFrame, Layout, Piece};
use tidejoin_operators::{Result, Rows};

use super::columns::locate;
use super::row_groups::{BATCH_BYTES, BATCH_ROWS, arrange};

pub(crate) struct Slices {
    rows: Arc<DataFrame>,
    origins: Vec<Origin>,
    names: Vec<String>,
    /// The index of the batch that is being cut, and how many of its rows have been given.
    batch: usize,
    given: usize,
    /// The number of the next row, counted from 1.
    row: u64,
}

impl Slices {
    /// Reads the columns with these names, from the row with this number.
    pub fn open(
        rows: &Arc<DataFrame>,
        layout: &Layout,
        names: Vec<String>,
        row: u64,
    ) -> Result<Self> {
        let columns = Vec::from_iter(rows.schema.fields().iter().map(|field| field.name().clone()));
        let origins = locate(layout, Path::new(""), &columns, &names)?;
        Ok(Self { rows: Arc::clone(rows), origins, names, batch: 0, given: row as usize - 1, row })
    }

    pub fn all_rows(&self) -> u64 {
        self.rows.rows() as u64
    }

    pub fn position(&self) -> FilePosition {
        FilePosition { record: self.row, bytes: 1, ..FilePosition::default() }
    }

    pub fn next(&mut self) -> Result<Option<Piece>> {
        while let Some(batch) = self.rows.batches.get(self.batch) {
            if let Some(beyond) = self.given.checked_sub(batch.num_rows()) {
                (self.batch, self.given) = (self.batch + 1, beyond);
                continue;
            }
            let count = (batch.num_rows() - self.given).min(BATCH_ROWS);
            let slice = arrange(&batch.slice(self.given, count), &self.origins, &self.names)?;
            // A slice of a nested column counts its children whole, so this may be too large.
            let parts = Columns(slice.clone()).bytes().div_ceil(BATCH_BYTES).clamp(1, 32);
            let (first, count) = (self.row, count.div_ceil(parts));
            (self.given, self.row) = (self.given + count, first + count as u64);
            return Ok(Some(Piece::Arrow(slice.slice(0, count), first)));
        }
        Ok(None)
    }
}
