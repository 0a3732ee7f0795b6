//! Arrow batches on the state machines: how rows get their keys, and how picks become columns.
//!
//! All of a job's per-row work outside the formats is instantiated here, so the planner can be
//! built with little optimisation. This crate is internal to tidejoin and has no stable API.

mod aggregate;
mod assembly;
mod calendar;
mod changes;
mod columns;
mod expression;
pub mod flink;
mod frames;
mod keying;
mod keys;
mod nested;
mod order;
mod packed;
pub mod strings;
mod time;
mod types;
mod unnest;
pub mod why;
mod windows;
mod wrappers;
mod zone;

pub use aggregate::{Combiner, Evaluate, Function, Grouping, Measure, with_one_nan, with_one_zero};
pub use assembly::{Assembly, Computed, Gather, Test};
pub use calendar::{Step, Steps, add_intervals, steps_between};
pub use changes::latest_of_each_key;
pub use columns::{Columns, batch_of, conform, unnamed};
pub use expression::Expression;
pub use frames::{Aggregated, Answer, Choice, Diagnosis, Direction, Summaries};
pub use keying::{Keying, with_position_by};
pub use nested::{map_leaves, map_parts};
pub use order::{Order, Ties, is_sortable, ranks_of_numbers};
pub use packed::Packed;
pub use time::{TimeExpression, event_times, for_each_second};
pub use types::{computing_type, in_sql_terms, map_type, nanos_per, scale_of, sql_name, tick_of};
pub use unnest::unnest;
pub use windows::WindowColumns;
pub use wrappers::{add_columns, add_packed, partitioned};
pub use zone::{Shown, Zone, parse_offset};
