//! What the machines need of a batch of rows. They never look inside a row.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::words::PackedWords;
use crate::{Error, Result};

/// The most rows in a batch of output.
pub const BATCH_ROWS: usize = if cfg!(test) { 8 } else { 8_192 };
/// The size past which rows are not put in one batch. Every edge of a job holds several batches.
pub const BATCH_BYTES: usize = 4 << 20;

/// How many rows of this [weight](Rows::weight) may go into one batch.
pub fn rows_in_batch(weight: usize) -> usize {
    (BATCH_BYTES / weight.max(1)).clamp(1, BATCH_ROWS)
}

/// A batch of rows: Arrow columns for a job, a `Vec` for a typed flow.
pub trait Rows: Clone + Send + 'static {
    /// The number of rows.
    fn count(&self) -> usize;

    /// About how much memory the rows take.
    fn bytes(&self) -> usize;

    /// The bytes to reckon with for each row that is picked from these, as often as it may be.
    fn weight(&self) -> usize {
        self.bytes() / self.count().max(1)
    }

    /// Copies rows, each given by its part and its index in that part.
    fn gather(parts: &[&Self], rows: &[(usize, usize)]) -> Result<Self>;

    /// Copies the given rows.
    fn take(&self, rows: &[u32]) -> Result<Self>;

    /// Gives up its rows to a batch for each list of indices. No place is listed twice.
    fn deal(self, lists: &[&[u32]]) -> Result<Vec<Self>> {
        lists.iter().map(|rows| self.take(rows)).collect()
    }

    /// Keeps the rows before `at` and returns the rest.
    fn split_off(&mut self, at: usize) -> Self;

    /// Puts one or more batches end to end.
    fn concat(parts: Vec<Self>) -> Result<Self>;

    /// The numbers of 8 bytes in the rows, if each row is a string of bytes.
    fn packed_words(&self) -> Option<PackedWords<'_>> {
        None
    }

    /// Appends the bytes that go to another process or into a checkpoint.
    fn encode(&self, out: &mut Vec<u8>) -> Result<()>;

    /// Reads what `encode` wrote, and moves `bytes` past it.
    fn decode(bytes: &mut &[u8]) -> Result<Self>;
}

/// A value that can travel between workers and be stored in a checkpoint.
pub trait Data: Clone + Send + Serialize + DeserializeOwned + 'static {}

impl<T: Clone + Send + Serialize + DeserializeOwned + 'static> Data for T {}

/// Appends `value` as MessagePack, which describes itself and so suits every serde attribute.
pub fn encode<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    let failed = |error| Error::failed(error).at(std::any::type_name::<T>());
    rmp_serde::encode::write_named(out, value).map_err(failed)
}

/// Reads what [`encode`] wrote, and moves `bytes` past it.
pub fn decode<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<T> {
    rmp_serde::from_read(bytes).map_err(|error| Error::failed(error).at(std::any::type_name::<T>()))
}

impl<T: Data> Rows for Vec<T> {
    fn count(&self) -> usize {
        self.len()
    }

    /// What an item keeps on the heap is taken to be as long as its encoding, in a few of them.
    fn bytes(&self) -> usize {
        let count = if std::mem::needs_drop::<T>() { self.len().min(4) } else { 0 };
        let mut bytes = Vec::new();
        for item in (0..count).map(|at| &self[at * self.len() / count]) {
            // An item that cannot be encoded is an error only once it has to be.
            let _ = rmp_serde::encode::write(&mut bytes, item);
        }
        size_of_val(self.as_slice()) + bytes.len() * self.len() / count.max(1)
    }

    fn gather(parts: &[&Self], rows: &[(usize, usize)]) -> Result<Self> {
        Ok(rows.iter().map(|&(part, row)| parts[part][row].clone()).collect())
    }

    fn take(&self, rows: &[u32]) -> Result<Self> {
        Ok(rows.iter().map(|row| self[*row as usize].clone()).collect())
    }

    fn deal(self, lists: &[&[u32]]) -> Result<Vec<Self>> {
        let mut rows: Vec<_> = self.into_iter().map(Some).collect();
        let mut batch = |list: &[u32]| {
            let mut batch = Vec::with_capacity(list.len());
            batch.extend(list.iter().filter_map(|row| rows[*row as usize].take()));
            batch
        };
        Ok(lists.iter().map(|list| batch(list)).collect())
    }

    fn split_off(&mut self, at: usize) -> Self {
        Vec::split_off(self, at)
    }

    fn concat(parts: Vec<Self>) -> Result<Self> {
        let mut all = Vec::with_capacity(parts.iter().map(Vec::len).sum());
        parts.into_iter().for_each(|part| all.extend(part));
        Ok(all)
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        encode(self, out)
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self> {
        decode(bytes)
    }
}

/// Two batches side by side.
impl<A: Rows, B: Rows> Rows for (A, B) {
    fn count(&self) -> usize {
        self.0.count()
    }

    fn bytes(&self) -> usize {
        self.0.bytes() + self.1.bytes()
    }

    fn gather(parts: &[&Self], rows: &[(usize, usize)]) -> Result<Self> {
        let (a, b): (Vec<_>, Vec<_>) = parts.iter().map(|part| (&part.0, &part.1)).unzip();
        Ok((A::gather(&a, rows)?, B::gather(&b, rows)?))
    }

    fn take(&self, rows: &[u32]) -> Result<Self> {
        Ok((self.0.take(rows)?, self.1.take(rows)?))
    }

    fn split_off(&mut self, at: usize) -> Self {
        (self.0.split_off(at), self.1.split_off(at))
    }

    fn concat(parts: Vec<Self>) -> Result<Self> {
        let (a, b) = parts.into_iter().unzip();
        Ok((A::concat(a)?, B::concat(b)?))
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        self.0.encode(out)?;
        self.1.encode(out)
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self> {
        Ok((A::decode(bytes)?, B::decode(bytes)?))
    }
}

/// Rows of one input, chosen but not yet copied.
pub struct Picks<'a, R> {
    /// The batches that hold the rows.
    pub parts: Vec<&'a R>,
    /// Each row's part and place. The part just past the last stands for a row of nulls.
    pub rows: Vec<(usize, usize)>,
    /// Whether any row may be null.
    pub has_nulls: bool,
}

impl<R> Clone for Picks<'_, R> {
    fn clone(&self) -> Self {
        Self { parts: self.parts.clone(), rows: self.rows.clone(), has_nulls: self.has_nulls }
    }
}

impl<'a, R> Picks<'a, R> {
    /// The rows at these indices, none of which may be null.
    #[must_use]
    pub fn select(&self, indices: impl Iterator<Item = usize>) -> Self {
        let rows = indices.map(|index| self.rows[index]).collect();
        Self { parts: self.parts.clone(), rows, has_nulls: false }
    }

    pub(crate) fn nulls(count: usize) -> Self {
        Self { parts: Vec::new(), rows: vec![(0, 0); count], has_nulls: true }
    }

    /// Rows of one batch.
    pub fn of(part: &'a R, rows: impl Iterator<Item = u32>) -> Self {
        Self {
            parts: vec![part],
            rows: rows.map(|row| (0, row as usize)).collect(),
            has_nulls: false,
        }
    }

    /// How many of the rows are null.
    pub fn count_nulls(&self) -> usize {
        if self.has_nulls {
            self.rows.iter().filter(|(part, _)| *part == self.parts.len()).count()
        } else {
            0
        }
    }

    /// The part and the index of the row picked at `index`, unless it is null.
    pub fn get(&self, index: usize) -> Option<(&'a R, usize)> {
        let (part, row) = self.rows[index];
        Some((*self.parts.get(part)?, row))
    }
}

/// Computes something from rows picked side by side, the same number from each input.
pub type Combine<R, T> = Box<dyn FnMut(&[Picks<'_, R>]) -> Result<T>>;
