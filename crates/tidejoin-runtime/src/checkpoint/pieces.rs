//! Puts snapshots into data files.
//!
//! The new pages of one slot on one worker share a file, since they expire in order. Data that only
//! one checkpoint needs goes into another file. So live data rarely keeps dead bytes from deletion.

use std::collections::{BTreeMap, HashMap};

use tidejoin_graph::{Receipt, Seal};
use tidejoin_operators::Size;
use tidejoin_operators::{
    Batch, Contents, Deferred, Error, EventTime, Redistribution, Result, Saved,
};
use xxhash_rust::xxh3::xxh3_64;

use super::manifest::{Extent, Piece};
use super::{Snapshot, SourceState, Store};

/// One worker's state at the end of an epoch.
#[derive(Default)]
pub(crate) struct Drained {
    pub worker: usize,
    pub sources: Vec<SourceState>,
    /// For each checkpointed operator: its index, its watermarks, its sizes and its state.
    pub operators: Vec<(usize, Vec<EventTime>, Vec<Size>, Deferred)>,
    /// Each seal, with the index of its sink.
    pub seals: Vec<(usize, Seal)>,
    pub has_backlog: bool,
    pub is_deferring: bool,
}

/// The size at which a data file is closed.
const FILE_BYTES: usize = 16 << 20;

/// A series of data files.
struct Files<'a> {
    store: &'a Store,
    prefix: String,
    number: usize,
    bytes: Vec<u8>,
}

impl<'a> Files<'a> {
    fn new(store: &'a Store, prefix: String) -> Self {
        Self { store, prefix, number: 0, bytes: Vec::new() }
    }

    fn name(&self) -> String {
        format!("{}-{}", self.prefix, self.number)
    }

    fn add(&mut self, bytes: &[u8]) -> Result<Extent> {
        let (start, length) = (self.bytes.len() as u64, bytes.len() as u64);
        let extent = Extent { file: self.name(), start, length, checksum: xxh3_64(bytes) };
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() >= FILE_BYTES {
            self.close()?;
        }
        Ok(extent)
    }

    fn add_rows(&mut self, rows: &Batch) -> Result<(usize, Extent)> {
        Ok((rows.count(), self.add(&rows.encode()?)?))
    }

    fn close(&mut self) -> Result<()> {
        if !self.bytes.is_empty() {
            self.store.put_data(&self.name(), std::mem::take(&mut self.bytes))?;
            self.number += 1;
        }
        Ok(())
    }
}

/// The indices of an operator, a worker and a slot.
type Owner = (usize, usize, usize);

/// Writes the checkpoints of one process.
#[derive(Default)]
pub(crate) struct Writer {
    /// The row count and the extent of each page in the last checkpoint.
    pages: HashMap<(Owner, u64), (usize, Extent)>,
}

impl Writer {
    /// Stores the state that is not stored yet, in files whose names start with `prefix`. The
    /// caller fills in the snapshot's counts and sources.
    pub fn write(
        &mut self,
        store: &Store,
        prefix: &str,
        drained: Vec<Drained>,
        receipts: &[Vec<Receipt>],
    ) -> Result<Snapshot> {
        let (mut once, mut known) =
            (Files::new(store, format!("{prefix}-once")), std::mem::take(&mut self.pages));
        let mut snapshot = Snapshot::default();
        for Drained { worker, operators, .. } in drained {
            for (operator, watermarks, sizes, saved) in operators {
                snapshot
                    .operators
                    .resize_with(snapshot.operators.len().max(operator + 1), Default::default);
                let (state, mut slots) = (&mut snapshot.operators[operator], BTreeMap::new());
                state.watermarks = watermarks;
                state.add_sizes(&sizes);
                let pieces = saved.flat_map(|pieces| {
                    pieces.map_or_else(
                        |error| vec![Err(error)],
                        |pieces| pieces.into_iter().map(Ok).collect(),
                    )
                });
                for piece in pieces {
                    let Saved { slot, redistribution, contents, marks } = piece?;
                    let owner = (operator, worker, slot);
                    let (page, (count, rows)) = match contents {
                        _ if redistribution == Redistribution::Broadcast && worker > 0 => continue,
                        Contents::Once(rows) => (None, once.add_rows(&rows)?),
                        Contents::Page(page, rows) => {
                            let files = || {
                                Files::new(store, format!("{prefix}-{operator}.{worker}.{slot}"))
                            };
                            (Some(page), slots.entry(slot).or_insert_with(files).add_rows(&rows)?)
                        }
                        Contents::Known(page) => {
                            let unknown =
                                || Error::failed("internal error: a page was never stored");
                            (Some(page), known.remove(&(owner, page)).ok_or_else(unknown)?)
                        }
                    };
                    self.pages.extend(page.map(|page| ((owner, page), (count, rows.clone()))));
                    let marks = (!marks.is_empty()).then(|| once.add(&marks)).transpose()?;
                    state.pieces.push(Piece {
                        worker,
                        slot,
                        redistribution,
                        count,
                        rows,
                        marks,
                        workers: None,
                    });
                }
                slots.values_mut().try_for_each(Files::close)?;
            }
        }
        for (sink, receipts) in receipts.iter().enumerate() {
            for receipt in receipts {
                snapshot.receipts.push((sink, once.add(receipt)?));
            }
        }
        once.close()?;
        Ok(snapshot)
    }
}
