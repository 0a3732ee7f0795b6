//! Rows as a join holds them: all the values of a row side by side.
//!
//! A match is anywhere in the state, so fetching it waits on memory. Packed, it waits once or twice,
//! and not once for each column. Rows stay packed on their way to another process, and are stored
//! as Arrow.

mod layout;
mod pack;
#[cfg(test)]
mod tests;
mod unpack;

use std::sync::Arc;

use arrow::array::RecordBatch;
use layout::Layout;
use tidejoin_operators::{Lists, PackedWords, Picks, Result, Rows, decode, encode, is_on_wire};
pub(crate) use unpack::unpack;

use crate::{Columns, batch_of};

/// A batch of the rows of one input of a join.
#[derive(Clone)]
pub struct Packed {
    layout: Arc<Layout>,
    rows: Lists<u8>,
    /// The columns that do not go into a row, such as lists.
    apart: Option<Columns>,
    /// If not, the flags of nulls need not be read.
    may_have_nulls: bool,
}

impl Packed {
    fn with(&self, rows: Lists<u8>, apart: Option<Columns>) -> Self {
        Self { layout: Arc::clone(&self.layout), rows, apart, may_have_nulls: self.may_have_nulls }
    }

    /// The same rows as columns.
    pub fn to_batch(&self) -> Result<RecordBatch> {
        let rows = (0..self.count()).map(|row| (0, row)).collect();
        let picks = Picks { parts: vec![self], rows, has_nulls: false };
        let schema = &self.layout.schema;
        let types = schema.fields().iter().map(|field| field.data_type());
        batch_of(schema, unpack(&picks, types.enumerate())?, self.count())
    }
}

impl Rows for Packed {
    fn count(&self) -> usize {
        self.rows.count()
    }

    fn bytes(&self) -> usize {
        self.rows.bytes() + self.apart.as_ref().map_or(0, Rows::bytes)
    }

    fn weight(&self) -> usize {
        self.rows.weight() + self.apart.as_ref().map_or(0, Rows::weight)
    }

    fn gather(parts: &[&Self], rows: &[(usize, usize)]) -> Result<Self> {
        let apart: Option<Vec<_>> = parts.iter().map(|part| part.apart.as_ref()).collect();
        let apart = apart.map(|parts| Columns::gather(&parts, rows)).transpose()?;
        let rows = Lists::gather(&Vec::from_iter(parts.iter().map(|part| &part.rows)), rows)?;
        let may_have_nulls = parts.iter().any(|part| part.may_have_nulls);
        Ok(Self { may_have_nulls, ..parts[0].with(rows, apart) })
    }

    fn take(&self, rows: &[u32]) -> Result<Self> {
        let apart = self.apart.as_ref().map(|apart| apart.take(rows)).transpose()?;
        Ok(self.with(self.rows.take(rows)?, apart))
    }

    fn split_off(&mut self, at: usize) -> Self {
        let rows = self.rows.split_off(at);
        let apart = self.apart.as_mut().map(|apart| apart.split_off(at));
        self.with(rows, apart)
    }

    fn concat(parts: Vec<Self>) -> Result<Self> {
        let layout = Arc::clone(&parts[0].layout);
        let may_have_nulls = parts.iter().any(|part| part.may_have_nulls);
        let (rows, apart): (_, Vec<_>) =
            parts.into_iter().map(|part| (part.rows, part.apart)).unzip();
        let apart = apart.into_iter().collect::<Option<_>>().map(Columns::concat).transpose()?;
        Ok(Self { layout, rows: Lists::concat(rows)?, apart, may_have_nulls })
    }

    fn packed_words(&self) -> Option<PackedWords<'_>> {
        Some(self.rows.words_at(&self.layout.words))
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        if !is_on_wire() {
            return Columns(self.to_batch()?).encode(out);
        }
        let schema = self.layout.encoded()?;
        encode(&(schema.len(), self.may_have_nulls, self.apart.is_some()), out)?;
        out.extend_from_slice(schema);
        self.rows.encode(out)?;
        self.apart.iter().try_for_each(|apart| apart.encode(out))
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self> {
        if !is_on_wire() {
            return Self::of(&Columns::decode(bytes)?.0);
        }
        let (length, may_have_nulls, has_apart): (usize, _, bool) = decode(bytes)?;
        let layout = Layout::decode(bytes.split_off(..length).unwrap_or_default())?;
        let rows = Lists::decode(bytes)?;
        let apart = has_apart.then(|| Columns::decode(bytes)).transpose()?;
        Ok(Self { layout, rows, apart, may_have_nulls })
    }
}
