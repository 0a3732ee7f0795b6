//! Arrow batches on the state machines: how rows get their keys, and how picks become columns.
//!
//! All of a job's per-row work outside the formats is instantiated here, so the planner can be
//! built without optimisation. This crate is internal to tidejoin and has no stable API.

mod assembly;
mod columns;
mod expression;
mod keying;
mod keys;
mod time;

pub use assembly::{Assembly, Gather, Test};
pub use columns::{Columns, batch_of, conform};
pub use expression::Expression;
pub use keying::Keying;
pub use time::{TimeExpression, event_times, nanos_per};
