//! From a plan to a dataflow, and the plan of `tidejoin join`.
//!
//! This crate is internal to tidejoin and has no stable API.

mod command;
mod dataflow;
mod job;
mod values;
mod why;

pub use command::{JoinCommand, JoinMode};
pub use job::Job;
pub use tidejoin_connectors::{Destination, STDOUT_ASIDE};
pub use tidejoin_formats::{Ambiguous, Format};
pub use why::Why;
