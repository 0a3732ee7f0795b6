//! A short list for each row, which costs nothing while every list is empty.

use crate::words::{Word, put_words, take_words};
use crate::{Result, Rows};

/// A list of values for each row.
#[derive(Clone, Debug, Default)]
pub struct Ragged<T> {
    count: usize,
    /// Where each row's values end. Empty as long as `values` is.
    ends: Vec<usize>,
    values: Vec<T>,
}

impl<T: Copy> Ragged<T> {
    /// An empty list for each of `count` rows.
    pub fn empty(count: usize) -> Self {
        Self { count, ends: Vec::new(), values: Vec::new() }
    }

    /// Adds a row.
    #[inline]
    pub fn push(&mut self, values: &[T]) {
        if !(values.is_empty() && self.values.is_empty()) {
            self.ends.resize(self.count, 0);
            self.values.extend_from_slice(values);
            self.ends.push(self.values.len());
        }
        self.count += 1;
    }

    /// The values of one row.
    #[inline]
    pub fn get(&self, row: usize) -> &[T] {
        if self.values.is_empty() {
            return &[];
        }
        let start = row.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.values[start..self.ends[row]]
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.values.is_empty()
    }

    fn collect<'a>(blank: bool, count: usize, rows: impl Iterator<Item = &'a [T]>) -> Self
    where
        T: 'a,
    {
        if blank {
            return Self::empty(count);
        }
        let mut all = Self { ends: Vec::with_capacity(count), ..Self::empty(0) };
        rows.for_each(|values| all.push(values));
        all
    }
}

impl<T: Word> Rows for Ragged<T> {
    fn count(&self) -> usize {
        self.count
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.ends[..]) + size_of_val(&self.values[..])
    }

    fn gather(parts: &[&Self], rows: &[(usize, usize)]) -> Result<Self> {
        let values = rows.iter().map(|&(part, row)| parts[part].get(row));
        Ok(Self::collect(parts.iter().all(|part| part.is_blank()), rows.len(), values))
    }

    fn take(&self, rows: &[u32]) -> Result<Self> {
        let values = rows.iter().map(|row| self.get(*row as usize));
        Ok(Self::collect(self.is_blank(), rows.len(), values))
    }

    fn split_off(&mut self, at: usize) -> Self {
        let rest = (at..self.count).map(|row| self.get(row));
        let rest = Self::collect(self.is_blank(), self.count - at, rest);
        self.count = at;
        self.ends.truncate(at);
        self.values.truncate(self.ends.last().copied().unwrap_or(0));
        rest
    }

    fn concat(parts: Vec<Self>) -> Result<Self> {
        let values = parts.iter().flat_map(|part| (0..part.count).map(|row| part.get(row)));
        let count = parts.iter().map(|part| part.count).sum();
        let mut all = Self::collect(parts.iter().all(Self::is_blank), count, values);
        all.values.shrink_to_fit();
        Ok(all)
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        crate::encode(&(self.count, self.values.len()), out)?;
        if !self.is_blank() {
            put_words(self.ends.iter().map(|end| *end as u32), out);
            put_words(self.values.iter().copied(), out);
        }
        Ok(())
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self> {
        let (count, length) = crate::decode(bytes)?;
        let ends = take_words::<u32>(bytes, if length == 0 { 0 } else { count })?;
        let ends = ends.into_iter().map(|end| end as usize).collect();
        Ok(Self { count, ends, values: take_words(bytes, length)? })
    }
}
