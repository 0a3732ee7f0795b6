//! The end of a pipe: rows get the sink's names and types, and the sink is opened.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use tidejoin_columnar::batch_of;
use tidejoin_connectors::{Destination, Format, open_sink};
use tidejoin_operators::{Error, Result};
use tidejoin_runtime::Sink;

use crate::plan::{SinkInput, SinkPlan};
use tidejoin_columnar::conform;

pub(super) fn step(
    sink: &SinkPlan,
    input: &SinkInput,
) -> impl Fn(RecordBatch) -> Result<RecordBatch> + use<> {
    let (name, schema) = (sink.name.clone(), Arc::clone(&input.schema));
    move |rows| {
        let columns = schema.fields().iter().zip(rows.columns()).map(|(field, column)| {
            let column = match !field.is_nullable() && column.logical_null_count() > 0 {
                true => Err(Error::failed("a value is null, and the column is NOT NULL")),
                false => conform(column, field.data_type()),
            };
            column.map_err(|error| error.at(format_args!("cannot write {name}.{}", field.name())))
        });
        batch_of(&schema, columns.collect::<Result<_>>()?, rows.num_rows())
    }
}

pub(super) fn open(sink: &SinkPlan, printed: &(Destination, Format)) -> Result<Arc<dyn Sink>> {
    let destination =
        if sink.destination == Destination::Stdout { &printed.0 } else { &sink.destination };
    open_sink(destination, sink.format.unwrap_or(printed.1), Arc::clone(&sink.inputs[0].schema))
}

/// Refuses to write over an input, or to one file twice.
pub(super) fn check_paths(sinks: &[SinkPlan], inputs: &[PathBuf]) -> Result<()> {
    let identity = |path: &Path| {
        path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.into())
    };
    let mut taken: Vec<_> = inputs.iter().map(|path| identity(path)).collect();
    let inputs = taken.len();
    for sink in sinks {
        if let Destination::File(path) | Destination::Directory(path) = &sink.destination {
            let target = identity(path);
            if let Some(found) = taken
                .iter()
                .position(|other| *other == target)
                .filter(|_| !target.starts_with("/dev"))
            {
                let what = if found < inputs { "an input" } else { "another output" };
                return Err(Error::invalid(format!(
                    "{} is also {what} of this job. Write somewhere else",
                    path.display()
                )));
            }
            taken.push(target);
        }
    }
    Ok(())
}
