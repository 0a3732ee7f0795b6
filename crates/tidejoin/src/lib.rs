//! Joins event streams by time, with the batch answer and bounded state.
//!
//! Describe a [`Flow`] of typed [`Stream`]s, then run it:
//!
//! ```
//! use std::time::Duration;
//! use tidejoin::{Clock, EventTime, Flow, Gaps, Options};
//!
//! let at = |event: &(u32, i64)| EventTime::from_secs(event.1);
//! let flow = Flow::new();
//! let orders = flow.iter("orders", [(1, 0), (2, 10)], Clock::event(at, Duration::ZERO));
//! let payments = flow.iter("payments", [(1, 60), (2, 5_000)], Clock::event(at, Duration::ZERO));
//!
//! let in_time = Gaps::new(Duration::ZERO, Duration::from_secs(900));
//! let joined = orders.key_by(|order| order.0).left_join(&payments.key_by(|paid| paid.0), in_time);
//! let (sender, unpaid) = std::sync::mpsc::channel();
//! joined.filter(|(_, (_, payment))| payment.is_none()).map(|(id, _)| id).send_to("unpaid", sender);
//!
//! flow.run(&Options::default())?;
//! assert_eq!(Vec::from_iter(unpaid), [2]);
//! # Ok::<(), tidejoin::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | read | [`Flow::iter`], [`Flow::channel`], [`Reader`], [`Clock`] |
//! | join pairs | [`Stream::inner_join`], [`Stream::full_join`], [`Stream::asof_join`] |
//! | run logic on each left item's interval | [`Stream::interval`], [`Stream::join_interval`] |
//! | fold windows, or read them from the side | [`Stream::fold_windows`], [`SideInput`] |
//! | write an operator with ports | [`Operator`] |

#[cfg(feature = "abomonation")]
mod abomonated;
mod clock;
mod flow;
mod interval;
mod item;
#[cfg(feature = "sql")]
mod job;
mod join;
mod join_interval;
mod opaque;
mod operator;
mod reader;
mod side_input;
mod sink;
mod source;
mod stream;
#[cfg(test)]
mod tests;
mod windows;

#[cfg(feature = "abomonation")]
pub use abomonated::Abomonated;

pub use clock::{Clock, ManualClock, WallClock};
pub use flow::Flow;
pub use interval::{IntervalLogic, IntervalOut};
pub use join::{Asof, Either, Gaps};
pub use join_interval::{JoinMode, Rights};
pub use operator::{Context, Operator, Port, Punctuation};
pub use reader::{ChannelReader, Polled, Reader};
pub use side_input::{SideInput, WindowMappingFn};
pub use stream::Stream;
pub use tidejoin_graph::{CheckpointStats, JoinStats, Lateness, SinkStats, SourceStats, Stats};
pub use tidejoin_operators::window::Window;
pub use tidejoin_operators::{Data, Error, ErrorKind, EventTime, Result, Side};
pub use tidejoin_runtime::{AtEnd, Options, StopHandle};
pub use windows::Windows;

#[cfg(feature = "sql")]
pub use job::Job;

/// The Rust page of the manual, whose examples run as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
