//! Reads an operator's state back, a page at a time, so that a restore needs little more memory
//! than the state itself.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tidejoin_operators::{Batch, Part, Result, Share};

use super::Store;
use super::manifest::{OperatorState, Piece};
use super::store::ReadBuffer;

impl OperatorState {
    /// Returns the parts of this state that go to `share`. `workers` is how many workers stored it.
    pub fn read(&self, store: &Arc<Store>, workers: usize, share: Share) -> Result<Vec<Part>> {
        let is_own = |piece: &&Piece| {
            piece
                .redistribution
                .includes(Share::new(piece.worker, piece.workers.unwrap_or(workers)), share)
        };
        // A slot's pages are consecutive in its files, as are all marks, so each gets its own
        // buffer.
        let (mut slots, mut marks) =
            (HashMap::<_, Arc<Mutex<ReadBuffer>>>::new(), ReadBuffer::default());
        let parts = self.pieces.iter().filter(is_own).map(|piece| {
            let marks = piece.marks.as_ref().map(|extent| store.read(extent, &mut marks));
            let (store, extent) = (Arc::clone(store), piece.rows.clone());
            let buffer = Arc::clone(slots.entry(piece.slot).or_default());
            let fetch = move || store.read(&extent, &mut buffer.lock());
            Ok(Part {
                slot: piece.slot,
                rows: Batch::stored(piece.count, piece.rows.length as usize, Arc::new(fetch)),
                marks: marks.transpose()?.unwrap_or_default(),
            })
        });
        parts.collect()
    }
}
