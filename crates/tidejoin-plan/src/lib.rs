//! The plan of a job: its tables, its steps, what is known of their times, and the names of their
//! state. SQL and `tidejoin join` both make one.
//!
//! A plan says nothing of where rows live. This crate is internal to tidejoin and has no stable API.

#![expect(missing_docs, reason = "a plan is plain data, and most fields need only their name")]

mod aggregate;
mod check;
mod compared;
mod compile;
mod explain;
pub mod expr;
pub mod functions;
mod identity;
pub mod kernel;
mod lineage;
mod meaning;
mod mistake;
mod node;
mod plan;
mod show;
mod stack;
mod table;
mod times;
mod timing;
mod unique;
mod waits;

pub use aggregate::aggregate_function;
pub use check::{analysed, is_of_first_release};
pub use compile::{compile, constant};
pub use expr::{
    Column, column_at, column_index, columns_in, literal_text, schema_of, substituted, type_of,
};
pub use identity::{ColumnId, Digest, listed, type_text};
pub use meaning::{frame_text, order_text};
pub use mistake::{Checked, Mistake, is_secret};
pub use node::{
    Aggregate, Asof, Emits, FrameCall, Gives, Join, Modes, Node, Op, Over, Sort, SortKey, Subquery,
    Windows,
};
pub use plan::{Diff, OperatorInput, OperatorPlan, Plan, Settings, SinkInput, SinkPlan};
pub use show::show;
pub use stack::on_deep_stack;
pub use table::{Fate, Pace, Table, TableColumn};
pub use times::{Keep, Sequencing, SideStrategy, Strategy, TimeValue};
