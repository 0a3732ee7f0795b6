//! Rows in order: by time, and then by position in the input.
//!
//! The [`Sequencer`](sequencer::Sequencer) holds rows until the watermark makes their order final.
//! A [`Timeline`] files the released rows by key. The operators here are small consumers of those
//! two, and so is the [interval machine](crate::interval).

mod frame;
mod histories;
mod lateral;
mod one_to_one;
mod over;
mod ranking;
mod sequencer;
mod sorting;
mod summarize;
mod superseded;
#[cfg(test)]
mod tests;
mod timeline;
mod upsert;

pub use frame::{Edge, Extent, Frame, Span, hull};
pub(crate) use histories::History;
pub use histories::{KeyId, Match};
pub use lateral::{Lateral, Lookback};
pub use one_to_one::OneToOne;
pub use over::{Over, Partitions};
pub use ranking::{Prefix, Ranking, Revise};
pub use sorting::Sorting;
pub use summarize::{Follower, Last, Probes, Summarize};
pub(crate) use timeline::{Horizon, Timeline};
pub use upsert::{Upsert, Upserts};
