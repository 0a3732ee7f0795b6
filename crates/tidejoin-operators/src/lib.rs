//! The state machines of tidejoin, and the one contract that they all keep: [`Operator`].
//!
//! Nothing here has a thread, a clock or a file, so a seed replays any run. This crate is internal
//! to tidejoin and has no stable API.

mod batch;
mod derivation;
mod error;
pub mod interval;
pub mod join;
mod key;
mod keyed;
mod lists;
mod operator;
pub mod partitioned;
mod prefetch;
mod rows;
pub mod sequence;
pub mod spill;
mod state;
mod store;
#[cfg(test)]
mod testing;
pub mod window;
mod wire;
mod words;

pub use batch::{Batch, Fetch};
pub use error::{Error, ErrorKind, Result};
pub use key::{Keys, Share, same_bytes, short_key};
pub use keyed::{Keyed, Reach};
pub use lists::Lists;
pub use operator::{Operator, Output, Progress, Stateless};
pub use prefetch::{prefetch, prefetch_end, prefetch_start};
pub use rows::{
    BATCH_BYTES, BATCH_ROWS, Combine, Data, Picks, Rows, decode, encode, rows_in_batch,
};
pub use state::{Contents, Deferred, Flags, Part, Redistribution, Saved, Size};
pub use store::sort_by_time;
pub use tidejoin_bounds::{EventTime, Range, Side, lag_after_waiting};
pub use wire::{attach, is_on_wire, read_attachment};
pub use words::PackedWords;
