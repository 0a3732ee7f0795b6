//! A dataflow as data: a [`Graph`] of sources, operators and sinks, the traits that connectors
//! implement, and the counters that they add to.
//!
//! Nothing here runs anything. This crate is internal to tidejoin and has no stable API.

mod clock;
mod constant;
mod cursor;
mod duration;
mod fanout;
mod fingerprint;
mod graph;
mod outline;
mod panics;
mod retry;
mod sink;
mod size;
mod source;
mod stats;
mod steps;
mod stop;
mod throttle;

pub use clock::wall_time;
pub use cursor::Cursor;
pub use duration::{format_duration, parse_duration};
pub use fanout::Fanout;
pub use fingerprint::Fingerprint;
pub use graph::{
    Graph, Input, JoinedSources, Node, Producer, Role, Route, SourceStreams, StateName, Stream,
    last_name,
};
pub use outline::{InputOutline, Interval, Lineage, Outline, SinkOutline, SourceOutline};
pub use panics::{catch_panic, contain_panic};
pub use retry::{Failure, Retries};
pub use sink::{Opening, Receipt, Seal, Sink, SinkCounters, SinkWriter, names_stdout};
pub use size::parse_size;
pub use source::{
    Connector, Next, Offset, Partition, PartitionReader, ReadAhead, Records, Sorted, Source, Start,
    TimeSpread, Waiting, Wanted,
};
pub use stats::{
    CheckpointStats, Counts, JoinCounters, JoinStats, Lateness, SinkStats, SourceCounters,
    SourceStats, Stats, TimeSpan, lateness,
};
pub use steps::{HotKey, StepCounters, StepView};
pub use stop::{Cancel, HAS_SIGNAL_COME, check_stop, is_stopping};
pub use throttle::{PROCESS_LOG, Throttle};
