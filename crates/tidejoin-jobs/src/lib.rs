//! From a plan to a dataflow, and the plans of `tidejoin join` and of the Python functions.
//!
//! This crate is internal to tidejoin and has no stable API.

mod command;
mod dataflow;
pub mod inspect;
mod job;
mod prepared;
mod values;
mod why;

pub use command::{Caller, Closed, Direction, JoinCall, JoinCommand, JoinMode, Purpose, Shape};
pub use job::Job;
pub use prepared::{Prepared, ResultColumn, ResultLayout};
pub use tidejoin_connectors::{Destination, STDOUT_ASIDE, Source, TableOptions};
pub use tidejoin_formats::{Ambiguous, DataFrame, Format};
pub use why::Why;
