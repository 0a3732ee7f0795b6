//! From the text of a job file to a plan.
//!
//! `parse` makes statements of the text, and `frontend` plans them with DataFusion. This crate is
//! internal to tidejoin and has no stable API.

mod flags;
mod frontend;
mod options;
mod parse;
mod query;
mod script;

pub use flags::plan_values;
pub use frontend::Given;
pub use query::plan_query;
pub use script::Script;
