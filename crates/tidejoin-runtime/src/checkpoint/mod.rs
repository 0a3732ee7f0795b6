//! Checkpoints: immutable data files, and one manifest whose creation commits them.
//!
//! `docs/checkpoints.md` describes the format. What a release has stored, every later one must read.

mod manifest;
mod pieces;
mod retry;
mod s3;
mod store;

pub(crate) use manifest::{Bookmark, Manifest, Snapshot, SourceState};
pub(crate) use pieces::{Drained, Writer};
pub(crate) use store::Store;
