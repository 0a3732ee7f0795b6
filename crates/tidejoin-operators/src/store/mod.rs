//! Where the machines keep rows, and how they find those whose time has come.

mod log;
mod queue;

pub(crate) use log::{Entry, Log, RowId};
pub(crate) use queue::TimeQueue;
