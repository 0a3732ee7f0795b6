//! From a job file or the flags of `tidejoin join` to a plan, and from a plan to a dataflow.
//!
//! This is the only crate that sees DataFusion. It is internal to tidejoin and has no stable API.

mod command;
mod dataflow;
mod explain;
mod frontend;
mod job;
mod options;
mod parse;
mod plan;
mod table;
mod timing;

pub use command::{JoinCommand, JoinMode};
pub use job::Job;
pub use tidejoin_connectors::{Ambiguous, Destination, Format, STDOUT_ASIDE};
