//! One file of Avro or Arrow IPC, to which the workers add whole batches in turn.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::writer::{FileWriter, StreamWriter};
use parking_lot::Mutex;
use tidejoin_columnar::{Columns, conform, in_sql_terms, map_parts};
use tidejoin_formats::avro;
use tidejoin_formats::convert::with_fitting_type;
use tidejoin_formats::write::cells::map_columns;
use tidejoin_graph::{Sink, SinkWriter};
use tidejoin_operators::{Batch, Error, Result};

use super::staged::Target;

enum Writer {
    Avro(avro::FileWriter<Target>),
    ArrowFile(FileWriter<Target>),
    /// For a pipe, whose reader wants each batch as it comes.
    ArrowStream(StreamWriter<Target>),
}

pub(super) struct BatchFile {
    schema: SchemaRef,
    /// `None` once it is closed.
    writer: Mutex<Option<Writer>>,
}

/// The error of a target keeps its kind, so that a closed pipe ends the job quietly.
fn failed(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, error) => error.downcast().unwrap_or_else(Error::failed),
        other => Error::failed(in_sql_terms(other)),
    }
}

/// The rows without dictionaries, since a file can hold only one for each column.
fn for_arrow(schema: &Schema, rows: &RecordBatch) -> Result<RecordBatch> {
    map_columns(schema, rows, |field, array| {
        let (field, array) = with_fitting_type(field, array)?;
        map_parts(&field, &array, &|field, array| match array.data_type() {
            DataType::Dictionary(_, values) => Ok(Some((
                field.clone().with_data_type(DataType::clone(values)),
                conform(array, values)?,
            ))),
            _ => Ok(None),
        })
    })
}

impl BatchFile {
    pub fn avro(target: Target, schema: SchemaRef) -> Result<Self> {
        let writer = Writer::Avro(avro::FileWriter::new(target, Arc::clone(&schema))?);
        Ok(Self { schema, writer: Some(writer).into() })
    }

    pub fn arrow(target: Target, schema: SchemaRef) -> Result<Self> {
        let stored = for_arrow(&schema, &RecordBatch::new_empty(Arc::clone(&schema)))?.schema();
        let writer = match target.is_stream() || target.has_extension("arrows") {
            true => StreamWriter::try_new(target, &stored).map(Writer::ArrowStream),
            false => FileWriter::try_new(target, &stored).map(Writer::ArrowFile),
        };
        Ok(Self { schema, writer: Some(writer.map_err(failed)?).into() })
    }
}

impl Sink for BatchFile {
    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(BatchWriter(self)))
    }

    fn close(&self) -> Result<()> {
        let mut target = match self.writer.lock().take() {
            Some(Writer::Avro(writer)) => writer.into_inner(),
            Some(Writer::ArrowFile(writer)) => writer.into_inner().map_err(failed)?,
            Some(Writer::ArrowStream(writer)) => writer.into_inner().map_err(failed)?,
            None => return Ok(()),
        };
        target.commit()
    }
}

struct BatchWriter(Arc<BatchFile>);

impl SinkWriter for BatchWriter {
    fn write(&mut self, batch: Batch) -> Result<()> {
        let (BatchFile { schema, writer }, rows) = (&*self.0, Columns::of(batch)?);
        match &mut *writer.lock() {
            Some(Writer::Avro(writer)) => writer.write(&rows),
            Some(Writer::ArrowFile(writer)) => {
                writer.write(&for_arrow(schema, &rows)?).map_err(failed)
            }
            Some(Writer::ArrowStream(writer)) => writer
                .write(&for_arrow(schema, &rows)?)
                .and_then(|()| writer.flush())
                .map_err(failed),
            None => Err(Error::failed("the file has been closed")),
        }
    }
}
