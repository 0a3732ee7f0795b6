//! Checkpoints: immutable data files, and one manifest whose creation commits them.
//!
//! `docs/checkpoints.md` describes the format. What a release has stored, every later one must
//! read.

mod format_1;
mod history;
mod inspect;
mod manifest;
mod matching;
mod pieces;
mod replay;
mod restore;

mod store;
mod upgrade;

pub(crate) use history::{History, Mark};
pub use inspect::{Checkpoint, HeldRows};
pub(crate) use manifest::{Manifest, PartitionState, Snapshot, SourceState};
pub(crate) use matching::{difference, match_state};
pub(crate) use pieces::{Drained, Writer};
pub(crate) use replay::{READ_AS_TEXT, Replay, Route};
pub(crate) use store::Store;
pub(crate) use upgrade::Upgrade;
pub use upgrade::{Forecast, Judged, Verdict};
