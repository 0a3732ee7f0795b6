//! Binary messages that have been decoded, each with the schema of its writer.

mod debezium;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Field;
pub use debezium::Events;

use crate::find_name;
use crate::text::Fault;
use crate::text::split::{Part, Raw};

/// The body of a message, and the index of its row.
pub type Body<'a> = (u32, &'a [u8]);

/// Each message is in one of the batches or has a fault, unless it was null.
#[derive(Default)]
pub struct Typed {
    /// Rows that have one schema, and their ascending indices.
    pub batches: Vec<(RecordBatch, Arc<[u32]>)>,
    pub faults: Vec<Fault>,
}

fn column_of(batch: &RecordBatch, name: &str) -> Option<(Field, ArrayRef)> {
    let names = Vec::from_iter(batch.schema_ref().fields().iter().map(|field| field.name()));
    let index = find_name(&names, name)?;
    Some((batch.schema_ref().field(index).clone(), Arc::clone(batch.column(index))))
}

impl Typed {
    /// Gives each of these messages the same fault.
    pub fn refuse(&mut self, bodies: &[Body<'_>], problem: &str) {
        self.faults.extend(
            bodies.iter().map(|(row, _)| Fault { row: *row as usize, problem: problem.into() }),
        );
    }

    /// A column, which is null where the schema lacks it.
    pub fn column(&self, name: &str) -> Raw {
        let parts = self.batches.iter().filter_map(|(batch, rows)| {
            column_of(batch, name).map(|(field, values)| Part {
                field,
                values,
                rows: Arc::clone(rows),
            })
        });
        Raw::Parts(parts.collect())
    }
}
