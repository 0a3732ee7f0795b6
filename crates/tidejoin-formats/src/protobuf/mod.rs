//! Protobuf messages, a column at a time, by a `.proto` that is compiled when the job starts.

mod read;
mod schema;
mod wire;
mod write;

pub use schema::{MessageType, ProtoFile};
