//! Avro: schemas, datums and container files.
//!
//! A datum is decoded with its writer's schema alone. Its fields are then found by name and converted
//! like those of any typed file, which stands in for Avro's own resolution of schemas.

mod container;
mod read;
mod schema;
mod write;

pub use container::Container;
pub use read::DatumReader;
pub use schema::WriterSchema;
pub use write::{DatumWriter, FileWriter};
