//! A range of keys on disk: an operator's state for them, and the input that it has yet to see.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Memory;
use crate::key::key_rank;
use crate::{Batch, Contents, Error, EventTime, Keyed, Part, Result, Rows, Saved, Share, Size};

/// About what an operator needs for a row, beyond the row's encoding.
const INDEX_BYTES: usize = 32;

/// A watermark for each input.
pub(super) type Watermarks = Arc<[EventTime]>;

/// Rows on disk.
pub(super) struct Page {
    pub rows: Batch,
    /// Its number in the last snapshot, if it was in that.
    pub number: Option<u64>,
}

impl Page {
    pub fn write(rows: &Batch, memory: &Memory) -> Result<Self> {
        Ok(Self { rows: memory.spill(rows)?, number: None })
    }
}

/// The same rows as another page, since a snapshot can name each page only once.
impl Clone for Page {
    fn clone(&self) -> Self {
        Self { rows: self.rows.clone(), number: None }
    }
}

/// About how much memory encoded rows take once an operator holds them.
pub(super) fn loaded_bytes(rows: &Batch) -> usize {
    rows.encoded_length().unwrap_or_default() + rows.count() * INDEX_BYTES
}

/// A piece of the operator's state.
#[derive(Clone)]
pub(super) struct Piece {
    pub slot: usize,
    pub marks: Vec<u8>,
    pub page: Page,
}

impl Piece {
    pub fn write(Part { slot, rows, marks }: Part, memory: &Memory) -> Result<Self> {
        Ok(Self { slot, marks, page: Page::write(&rows, memory)? })
    }

    pub fn part(&self) -> Part {
        Part { slot: self.slot, rows: self.page.rows.clone(), marks: self.marks.clone() }
    }
}

/// What [`Operator::take_state`](crate::Operator::take_state) gave, as a restore takes it.
pub(super) fn parts_of(state: Vec<Saved>) -> impl Iterator<Item = Result<Part>> {
    state.into_iter().map(|Saved { slot, contents, marks, .. }| match contents {
        Contents::Once(rows) | Contents::Page(_, rows) => Ok(Part { slot, rows, marks }),
        Contents::Known(_) => Err(Error::failed("internal error: a page cannot be spilled")),
    })
}

/// Rows that came in at a port, no earlier than some watermarks.
#[derive(Clone)]
pub(super) struct Input {
    pub port: usize,
    pub watermarks: Watermarks,
    pub page: Page,
}

/// Its pages may have rows of other keys too, which are left out when they are read.
pub(super) struct Partition {
    pub keys: Share,
    /// Those that the state has seen.
    pub watermarks: Watermarks,
    pub state: Vec<Piece>,
    /// The state's size when it is loaded, for each port.
    pub sizes: Vec<Size>,
    /// The input since then, in order.
    pub journal: VecDeque<Input>,
    /// Whether the state is from a checkpoint, and has not been loaded since.
    pub is_restored: bool,
    /// Whether its pages are those of a larger partition, which its other parts have too.
    pub shares_pages: bool,
    /// Dividing it is not tried up to this size, since one key had nearly all of it the last time.
    pub indivisible_bytes: usize,
}

impl Partition {
    pub fn new(keys: Share, watermarks: Watermarks) -> Self {
        Self {
            keys,
            sizes: vec![Size::default(); watermarks.len()],
            watermarks,
            state: Vec::new(),
            journal: VecDeque::new(),
            is_restored: false,
            shares_pages: false,
            indivisible_bytes: 0,
        }
    }

    pub fn state_bytes(&self) -> usize {
        self.sizes.iter().map(|size| size.bytes).sum()
    }

    pub fn journal_bytes(&self) -> usize {
        self.journal.iter().map(|input| loaded_bytes(&input.page.rows)).sum()
    }

    /// Whether it has anything to do, given the latest watermarks.
    pub fn is_behind(&self, latest: &Watermarks) -> bool {
        let has_missed = self.is_restored || self.watermarks != *latest;
        !self.journal.is_empty() || (!self.state.is_empty() && has_missed)
    }
}

/// Adds the rows of some batches to the journals of their partitions, which must be in order.
pub(super) fn deal<R: Rows>(
    batches: &[Keyed<R>],
    (port, watermarks): (usize, &Watermarks),
    partitions: &mut [Partition],
    memory: &Memory,
) -> Result<()> {
    let starts = Vec::from_iter(partitions.iter().map(|partition| partition.keys.ranks().0));
    let end = partitions.last().map_or(0, |last| last.keys.ranks().1);
    let mut picks = vec![Vec::new(); partitions.len()];
    for (part, batch) in (0_u32..).zip(batches) {
        for (row, rank) in (0_u32..).zip(batch.hashes.iter().copied().map(key_rank)) {
            let after = starts.partition_point(|start| *start <= rank);
            if after > 0 && rank < end {
                picks[after - 1].push((part, row));
            }
        }
    }
    let batch_rows = Keyed::batch_rows(batches);
    for (partition, picks) in partitions.iter_mut().zip(picks) {
        for picks in picks.chunks(batch_rows) {
            let picks = picks.iter().map(|&(part, row)| (part as usize, row as usize));
            let rows = Batch::keyed(Keyed::gather(batches, &Vec::from_iter(picks))?);
            let (watermarks, page) = (Arc::clone(watermarks), Page::write(&rows, memory)?);
            partition.journal.push_back(Input { port, watermarks, page });
        }
    }
    Ok(())
}
