//! The rows of one input, by partition.
//!
//! Each batch is first put in the order of the partitions. Many batches are then dealt together, a partition at
//! a time, so that the partition's part of the filter is fetched once for all of them.

use super::PARTITION_BITS;
use super::filter::Filter;
use crate::store::counting_sort;
use crate::{Keyed, Result, Rows, Size, prefetch_start};

const PARTITIONS: usize = 1 << PARTITION_BITS;
/// Rows are dealt once they take this much, and as much as the filter.
const LEAST_BYTES: usize = if cfg!(test) { 500 } else { 4 << 20 };

pub(super) struct Partitions<R> {
    dealt: Vec<Vec<Keyed<R>>>,
    dealt_size: Size,
    /// The batches that are still to be dealt, and where each partition's rows start and end in each.
    buffer: Vec<Keyed<R>>,
    bounds: Vec<Vec<usize>>,
    buffer_size: Size,
}

fn size_of_rows<R: Rows>(rows: &Keyed<R>) -> Size {
    Size { rows: rows.count(), bytes: rows.bytes() }
}

/// That of a batch in the buffer.
fn size_with_bounds<R: Rows>(rows: &Keyed<R>) -> Size {
    size_of_rows(rows) + Size { rows: 0, bytes: size_of::<usize>() * PARTITIONS }
}

impl<R: Rows> Partitions<R> {
    pub fn new() -> Self {
        let (buffer, bounds, dealt_size, buffer_size) = Default::default();
        Self { dealt: vec![Vec::new(); PARTITIONS], dealt_size, buffer, bounds, buffer_size }
    }

    pub fn size(&self) -> Size {
        self.dealt_size + self.buffer_size
    }

    pub fn add(&mut self, rows: &Keyed<R>) -> Result<()> {
        // Neither the workers nor the hash tables go by these bits.
        let partition =
            |row: &u32| (rows.hashes[*row as usize] >> (u64::BITS - PARTITION_BITS)) as usize;
        let mut order = vec![0; rows.count()];
        let bounds = counting_sort(0..order.len() as u32, partition, PARTITIONS, &mut order);
        self.buffer_size =
            self.buffer_size + size_with_bounds(self.buffer.push_mut(rows.take(&order)?));
        self.bounds.push(bounds);
        Ok(())
    }

    /// Deals some batches, if there are enough or if no more will come. Says whether it has.
    pub fn deal(&mut self, mut filter: Option<&mut Filter>, has_ended: bool) -> Result<bool> {
        let enough = filter.as_deref().map_or(0, Filter::bytes).max(LEAST_BYTES);
        if self.buffer.is_empty() || (self.buffer_size.bytes < enough && !has_ended) {
            return Ok(false);
        }
        let mut taken = Size::default();
        let count = self.buffer.iter().position(|rows| {
            taken = taken + size_with_bounds(rows);
            taken.bytes >= enough
        });
        let count = count.map_or(self.buffer.len(), |last| last + 1);
        let (batches, bounds) = (&self.buffer[..count], &self.bounds[..count]);
        let batch_rows = Keyed::batch_rows(batches);
        for (partition, dealt) in self.dealt.iter_mut().enumerate() {
            let mut picks = Vec::with_capacity(2 * taken.rows / PARTITIONS);
            for (part, own) in bounds.iter().enumerate() {
                // Each batch has too few rows of a partition for the processor to see that they are read in order.
                let (rows, start, end) = (&batches[part], own[partition], own[partition + 1]);
                prefetch_start(&rows.hashes[start..end]);
                prefetch_start(&rows.times[start..end]);
                picks.extend((start..end).map(|row| (part, row)));
            }
            filter.iter_mut().for_each(|filter| filter.retain(partition, batches, &mut picks));
            for picks in picks.chunks(batch_rows) {
                let rows = dealt.push_mut(Keyed::gather(batches, picks)?);
                self.dealt_size = self.dealt_size + size_of_rows(rows);
            }
        }
        self.buffer.drain(..count);
        self.bounds.drain(..count);
        let Size { rows, bytes } = self.buffer_size;
        self.buffer_size = Size { rows: rows - taken.rows, bytes: bytes - taken.bytes };
        Ok(true)
    }

    /// The batches that have been dealt.
    pub fn dealt(&self) -> Vec<&Keyed<R>> {
        self.dealt.iter().flatten().collect()
    }

    /// Takes the last partition. The filter drops the rows that later ones have superseded.
    pub fn pop(&mut self, filter: Option<&mut Filter>) -> Result<Option<Vec<Keyed<R>>>> {
        let Some(batches) = self.dealt.pop() else { return Ok(None) };
        let Some(filter) = filter.filter(|filter| filter.raises_floors()) else {
            return Ok(Some(batches));
        };
        let rows = batches.iter().enumerate();
        let picks = rows.flat_map(|(part, rows)| (0..rows.count()).map(move |row| (part, row)));
        let mut picks = Vec::from_iter(picks);
        filter.retain(self.dealt.len(), &batches, &mut picks);
        let picks = picks.chunks(Keyed::batch_rows(&batches));
        picks.map(|picks| Keyed::gather(&batches, picks)).collect::<Result<_>>().map(Some)
    }

    pub fn into_batches(self) -> impl Iterator<Item = Keyed<R>> {
        self.dealt.into_iter().flatten().chain(self.buffer)
    }
}
