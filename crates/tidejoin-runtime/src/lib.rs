//! Runs a [`Graph`] of sources, operators and sinks on timely dataflow.
//!
//! The timestamp is (epoch, event time), and the least event time in a frontier is the watermark.
//! This is the only crate that sees timely. It is internal to tidejoin and has no stable API.

mod assembly;
mod driver;
mod edge;
mod execute;
mod graph;
mod options;
mod shared_windows;
mod sink;
mod source;
mod stats;
mod timestamp;

pub use graph::{Graph, Input, Route, SourceStreams, Stream};
pub use options::{Options, Run};
pub use shared_windows::SharedWindows;
pub use sink::{Sink, SinkWriter};
pub use source::{Next, Offset, Partition, PartitionReader, ReadAhead, Records, Sorted, Source};
pub use stats::{JoinCounters, JoinStats, Lateness, SinkStats, SourceStats, Stats};
