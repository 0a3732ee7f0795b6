//! From the bytes of a partition to a table's rows.

mod arrow_pipe;
mod batches;
mod coalesce;
pub(crate) mod columns;
mod file;
mod files;
mod folder_filter;
mod kept;
mod live;
mod pipe;
mod prefetch;
mod reader;
mod records;
mod row_groups;
mod runs;
mod sorted;
mod survey;
mod tasks;

pub(crate) use batches::Unread;
pub(crate) use columns::{column_names, no_column};
pub(crate) use file::Contents;
pub use files::Files;
pub use folder_filter::{FolderFilter, FolderTest};
pub use pipe::Pipe;
#[cfg(any(feature = "kafka", feature = "postgres"))]
pub(crate) use records::PartitionInfo;
use tidejoin_operators::EventTime;

/// Measures how far event times are out of order: the least delay with which no row is late.
#[derive(Default)]
pub(crate) struct Disorder {
    newest: Option<EventTime>,
    pub worst: i64,
}

impl Disorder {
    #[inline]
    pub fn see(&mut self, time: EventTime) {
        let newest = self.newest.map_or(time, |newest| newest.max(time));
        self.newest = Some(newest);
        self.worst = self.worst.max(newest.0.saturating_sub(time.0));
    }
}
