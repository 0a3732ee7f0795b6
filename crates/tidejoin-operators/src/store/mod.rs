//! Where the machines keep rows, and how they find those whose time has come.

mod log;
mod queue;
mod sort;

pub(crate) use log::{AUDIT_ROWS, Entry, Log, PAGE_ROWS, RowId};
pub(crate) use queue::{TimeQueue, Timed, concat};
pub(crate) use sort::counting_sort;
pub use sort::sort_by_time;
