//! Runs a [`Graph`] of sources, operators and sinks on timely dataflow, with checkpoints, in one
//! process or in several.
//!
//! The timestamp is (epoch, event time), and the least event time in a frontier is the watermark.
//! This is the only crate that sees timely. It is internal to tidejoin and has no stable API.

mod assembly;
mod checkpoint;
mod clock;
mod cluster;
mod coordinate;
mod driver;
mod duration;
mod edge;
mod execute;
mod graph;
mod options;
mod panics;
mod shared_windows;
mod signals;
mod sink;
mod source;
mod stats;
mod steps;
mod throttle;
mod timestamp;
mod watch;

pub use checkpoint::Fingerprint;
pub use clock::wall_time;
pub use cluster::{is_child, is_child_done};
pub use duration::{format_duration, parse_duration};
pub use graph::{Graph, Input, Route, SourceStreams, Stream};
pub use options::{AtEnd, Options, Run};
pub use panics::contain_panic;
pub use shared_windows::SharedWindows;
pub use signals::{check_stop, is_stopping};
pub use sink::{Opening, Receipt, Seal, Sink, SinkCounters, SinkWriter};
pub use source::{
    Connector, Cursor, Next, Offset, Partition, PartitionReader, ReadAhead, Records, Sorted,
    Source, Start, Waiting, Wanted,
};
pub use stats::{
    CheckpointStats, JoinCounters, JoinStats, Lateness, SinkStats, SourceCounters, SourceStats,
    Stats, TimeSpan,
};
pub use steps::{HotKey, StepCounters, StepView};
pub use throttle::{OWN_NEWS, Throttle};
pub use watch::{Activity, Board, Latency, Overview, PartitionView, Phase, StateView, TableView};
