//! Derives, from the predicate of a stream join, how long each row must be kept.
//!
//! Declare the time columns to a [`Solver`], give it a [`Predicate`], and read the [`Bounds`].
//! Every answer is safe: a row is never given up while it could still match. Where the predicate
//! compares columns at constant offsets, the answer is also the tightest that is safe.
//!
//! ```
//! use tidejoin_bounds::{EventTime, Side, Solver, Term};
//!
//! const MINUTE: i64 = 60_000_000_000;
//!
//! let mut solver = Solver::new();
//! let ordered = solver.column("orders.ts", Side::Left);
//! let paid = solver.column("payments.ts", Side::Right);
//! solver.watermark(ordered, 0);
//! solver.watermark(paid, 0);
//!
//! let in_time = Term::from(paid).between(ordered, Term::from(ordered) + 15 * MINUTE);
//! let bounds = solver.solve(&in_time);
//!
//! // With payments complete up to minute 60, orders before minute 45 can go.
//! let state = bounds.state_watermark(Side::Left, EventTime(60 * MINUTE));
//! assert_eq!(state, Ok((ordered, EventTime(45 * MINUTE))));
//!
//! // Without the upper bound no order can ever go, and the error says why.
//! let bounds = solver.solve(&Term::from(paid).at_least(ordered));
//! let why = bounds.state_watermark(Side::Left, EventTime(60 * MINUTE)).unwrap_err();
//! assert_eq!(why.to_string(), "nothing limits how late payments.ts can be in a match");
//! ```
//!
//! Each step is reported through [`tracing`] at the `debug` level.
//!
//! # Limits
//!
//! The work is linear in the size of the predicate. To keep it so, the solver gives a wider
//! answer, never a wrong one, past 127 columns, past 64 alternatives from `OR`, past 16 cases in
//! one term, and past 4,096 nodes or 256 levels of nesting.

mod bounds;
mod column;
mod linear;
mod predicate;
mod solver;
mod time;
mod zone;

pub use bounds::{Bounds, Retention, RowLimit, Unbounded};
pub use column::{Column, Side};
pub use predicate::{Predicate, Term};
pub use solver::Solver;
pub use time::{EventTime, Range, lag_after_waiting};
