//! One Parquet file, to which each worker adds row groups of its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use tidejoin_columnar::Columns;
use tidejoin_operators::{Batch, Error, Result};
use tidejoin_runtime::{Seal, Sink, SinkWriter};

use super::cells::without_json;
use super::staged::Target;
use crate::TimeSpelling;
use crate::marks::fitting_type;
use crate::text::Span;
use crate::text::values::Values;

const GROUP_ROWS: usize = 128 << 10;
const GROUP_BYTES: usize = 32 << 20;
/// A larger dictionary of numbers saves little space, and takes longer to fill than the join takes.
const NUMBER_DICTIONARY_BYTES: usize = 32 << 10;

pub(super) struct ParquetSink {
    given: SchemaRef,
    stored: SchemaRef,
    groups: ArrowRowGroupWriterFactory,
    file: Mutex<SerializedFileWriter<Target>>,
}

fn stored_type(field: &Field) -> DataType {
    match fitting_type(field).unwrap_or_else(|| field.data_type().clone()) {
        // Parquet has no timestamps in seconds: other readers would see plain numbers.
        DataType::Timestamp(TimeUnit::Second, zone) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone)
        }
        other => other,
    }
}

fn store(given: &Field, stored: &DataType, array: &ArrayRef) -> Result<ArrayRef> {
    let array = without_json(given, array);
    let Some(strings) = array.as_string_opt::<i32>().filter(|_| *stored != DataType::Utf8) else {
        return cast(&array, stored).map_err(Error::failed);
    };
    let (mut text, cells) = Span::gather(strings);
    Values { text: &mut text, spelling: &TimeSpelling::Plain, misfits: Vec::new() }
        .read(&cells, stored)
}

impl ParquetSink {
    pub fn open(target: Target, given: SchemaRef) -> Result<Self> {
        let fields =
            given.fields().iter().map(|field| Field::new(field.name(), stored_type(field), true));
        let stored = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        for field in stored.fields().iter().filter(|field| field.data_type().is_primitive()) {
            let column = field.name().as_str().into();
            properties =
                properties.set_column_dictionary_page_size_limit(column, NUMBER_DICTIONARY_BYTES);
        }
        let writer = ArrowWriter::try_new(target, Arc::clone(&stored), Some(properties.build()));
        let (file, groups) =
            writer.and_then(ArrowWriter::into_serialized_writer).map_err(Error::failed)?;
        Ok(Self { given, stored, groups, file: Mutex::new(file) })
    }
}

impl Sink for ParquetSink {
    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(GroupWriter { sink: self, leaves: Vec::new(), rows: 0 }))
    }

    fn close(&self) -> Result<()> {
        let mut file = self.file.lock();
        file.finish().map_err(Error::failed)?;
        file.inner_mut().commit()
    }
}

struct GroupWriter {
    sink: Arc<ParquetSink>,
    leaves: Vec<ArrowColumnWriter>,
    rows: usize,
}

impl GroupWriter {
    fn add(&mut self, columns: &[ArrayRef], rows: usize) -> Result<(), ParquetError> {
        if self.rows == 0 {
            // The group's number matters only to encryption.
            self.leaves = self.sink.groups.create_column_writers(0)?;
        }
        self.rows += rows;
        let mut writers = self.leaves.iter_mut();
        for (field, column) in self.sink.stored.fields().iter().zip(columns) {
            compute_leaves(field, column)?
                .iter()
                .zip(&mut writers)
                .try_for_each(|(leaf, writer)| writer.write(leaf))?;
        }
        let bytes: usize = self.leaves.iter().map(ArrowColumnWriter::memory_size).sum();
        if self.rows >= GROUP_ROWS || bytes >= GROUP_BYTES { self.close_group() } else { Ok(()) }
    }

    fn close_group(&mut self) -> Result<(), ParquetError> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let chunks: Vec<_> =
            self.leaves.drain(..).map(ArrowColumnWriter::close).collect::<Result<_, _>>()?;
        let mut file = self.sink.file.lock();
        let mut group = file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close().map(drop)
    }
}

impl SinkWriter for GroupWriter {
    fn write(&mut self, batch: Batch) -> Result<()> {
        let rows = Columns::of(batch)?;
        let fields = self.sink.given.fields().iter().zip(self.sink.stored.fields());
        let columns = fields
            .zip(rows.columns())
            .map(|((given, stored), array)| store(given, stored.data_type(), array));
        self.add(&columns.collect::<Result<Vec<_>>>()?, rows.num_rows()).map_err(Error::failed)
    }

    fn seal(&mut self) -> Result<Option<Seal>> {
        let mut full = Self {
            sink: Arc::clone(&self.sink),
            leaves: std::mem::take(&mut self.leaves),
            rows: std::mem::take(&mut self.rows),
        };
        Ok(Some(Box::new(move || full.close_group().map(|()| None).map_err(Error::failed))))
    }
}
