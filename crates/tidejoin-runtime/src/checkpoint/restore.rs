//! Reads an operator's state back, a page at a time, so that a restore needs little more memory than
//! the state itself.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tidejoin_operators::{Batch, Part, Result, Share};

use super::Store;
use super::manifest::{OperatorState, Piece};
use super::store::ReadAhead;

impl OperatorState {
    /// The parts that are redistributed to `share`, of those that `workers` workers stored.
    pub fn read(&self, store: &Arc<Store>, workers: usize, share: Share) -> Result<Vec<Part>> {
        let is_own = |piece: &&Piece| {
            piece.redistribution.includes(Share { worker: piece.worker, workers }, share)
        };
        // The pages of one slot follow each other in its files, and so do all marks.
        let (mut slots, mut marks) =
            (HashMap::<_, Arc<Mutex<ReadAhead>>>::new(), ReadAhead::default());
        let parts = self.pieces.iter().filter(is_own).map(|piece| {
            let marks = piece.marks.as_ref().map(|extent| store.read(extent, &mut marks));
            let (store, extent) = (Arc::clone(store), piece.rows.clone());
            let buffer = Arc::clone(slots.entry(piece.slot).or_default());
            Ok(Part {
                slot: piece.slot,
                rows: Batch::stored(piece.count, move || store.read(&extent, &mut buffer.lock())),
                marks: marks.transpose()?.unwrap_or_default(),
            })
        });
        parts.collect()
    }
}
