//! The end of a pipe: rows get the sink's names and types, and the sink is made.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use tidejoin_columnar::{batch_of, conform};
use tidejoin_connectors::{Destination, TableOptions, Written, identity, make_sink, sift};
use tidejoin_formats::Format;
use tidejoin_graph::{Sink, SinkCounters};
use tidejoin_operators::{Error, Result};
use tidejoin_plan::{SinkInput, SinkPlan};
use tidejoin_runtime::Options;

use super::sources::check_brokers;

/// The rows with the sink's names and types.
fn fitted(rows: &RecordBatch, name: &str, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema.fields().iter().zip(rows.columns()).map(|(field, column)| {
        let column = match !field.is_nullable() && column.logical_null_count() > 0 {
            true => Err(Error::failed("a value is null, and the column is NOT NULL")),
            false => conform(column, field.data_type()),
        };
        column.map_err(|error| error.at(format_args!("cannot write {name}.{}", field.name())))
    });
    batch_of(schema, columns.collect::<Result<_>>()?, rows.num_rows())
}

pub(super) fn step(
    sink: &SinkPlan,
    input: &SinkInput,
    counters: Arc<SinkCounters>,
) -> impl Fn(RecordBatch) -> Result<RecordBatch> + use<> {
    let (name, schema) = (sink.name.clone(), sink.schema(input));
    move |rows| {
        let mut parts = Vec::new();
        counters.add_taken(sift(&rows, &counters, &mut |rows| {
            fitted(rows, &name, &schema).map(|part| parts.push(part))
        })?);
        if parts.len() == 1 {
            Ok(parts.remove(0))
        } else {
            concat_batches(&schema, &parts).map_err(Error::failed)
        }
    }
}

/// Whether each worker writes on its own. Any other sink can show the order of an input's rows.
pub(super) fn is_parallel(target: &TableOptions) -> bool {
    let is_own = target.receiver.is_none() && target.kafka.is_none() && target.postgres.is_none();
    is_own && matches!(target.destination, Destination::Directory(_) | Destination::Blackhole)
}

pub(super) fn make(
    sink: &SinkPlan,
    target: &TableOptions,
    printed: &(Destination, Format),
    options: &Options,
    counters: &Arc<SinkCounters>,
) -> Result<Arc<dyn Sink>> {
    let (format, schema) = (target.format.unwrap_or(printed.1), sink.schema(&sink.inputs[0]));
    if let Some(receiver) = &target.receiver {
        return Ok(Arc::new(receiver.clone()));
    } else if let Some(mut kafka) = target.kafka.clone() {
        // After a crash, changes that were sent one by one may cancel, and then nothing takes back the first.
        if kafka.is_upsert
            && sink.diff_column().is_some()
            && options.state.is_some()
            && !*kafka.is_exactly_once.get_or_insert(true)
        {
            tracing::warn!(
                "{} is at least once, so after a crash a key may keep a row that should have been replaced or deleted. \
                 Leave out 'sink.delivery-guarantee' to prevent that",
                sink.name
            );
        }
        return check_brokers(&sink.name, &kafka)
            .and_then(|()| kafka.sink(&sink.name, format, schema, Arc::clone(counters)));
    } else if let Some(postgres) = &target.postgres {
        return postgres.sink(
            &sink.name,
            schema,
            sink.diff_column().is_some(),
            Arc::clone(counters),
        );
    }
    let mut written = Written {
        format,
        is_for_spreadsheet: options.spreadsheet,
        is_live: sink.inputs.iter().any(|input| input.node.timing.endless.is_some()),
    };
    let destination = match &target.destination {
        Destination::Stdout => printed.0.clone(),
        Destination::File(path) if options.state.is_some() || options.cluster.is_some() => {
            if Format::of(path).is_some() || path.is_file() {
                return Err(Error::invalid(format!(
                    "with --state or --cluster, {} must go to a directory, whose files can be committed one by one. Give a path such as {}, and name the format with --format or 'format'",
                    sink.name,
                    path.with_extension("").display()
                )));
            }
            Destination::Directory(path.clone())
        }
        other => other.clone(),
    };
    if matches!(destination, Destination::Directory(_)) && format == Format::Table {
        written.format = Format::CSV;
    }
    let keys = target.partitioned_by.iter().filter_map(|name| schema.index_of(name).ok()).collect();
    Ok(make_sink(&destination, written, schema, keys))
}

/// The directory, the topic or the table that a sink adds rows to.
pub(super) fn appends_to(sink: &TableOptions) -> Option<String> {
    match (&sink.kafka, &sink.destination) {
        (Some(kafka), _) => {
            let servers =
                kafka.properties.0.get("bootstrap.servers").filter(|_| !kafka.is_upsert)?;
            Some(format!("{} at {servers}", kafka.topic_names()))
        }
        _ if let Some(postgres) = &sink.postgres => {
            postgres.key.is_empty().then(|| postgres.address())
        }
        (_, Destination::Directory(path)) => {
            Some(identity(path).to_string_lossy().trim_end_matches('/').into())
        }
        _ => None,
    }
}
