//! Checkpoints: immutable data files, and one manifest whose creation commits them.
//!
//! `docs/checkpoints.md` describes the format. What a release has stored, every later one must
//! read.

mod format_1;
mod manifest;
mod matching;
mod pieces;
mod restore;
mod retry;
mod s3;
mod store;

pub(crate) use manifest::{Manifest, PartitionState, Snapshot, SourceState};
pub(crate) use matching::{difference, match_state};
pub(crate) use pieces::{Drained, Writer};
pub(crate) use store::Store;
