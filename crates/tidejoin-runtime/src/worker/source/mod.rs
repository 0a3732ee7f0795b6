//! Reads a worker's partitions of all sources, judges lateness, and moves the watermarks.

mod floor;
mod lateness;
mod reading;
mod slot;
mod table;
mod threaded;
mod woken;

pub(crate) use lateness::{Losses, check_late};
pub(crate) use reading::Reading;
pub(crate) use table::Table;
use tidejoin_graph::Partition;

use crate::checkpoint::Bookmark;

/// A partition on its way to its worker.
pub(crate) struct Dealt {
    pub source: usize,
    pub worker: usize,
    pub bookmark: Bookmark,
    pub partition: Partition,
}
