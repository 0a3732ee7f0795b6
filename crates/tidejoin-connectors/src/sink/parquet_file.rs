//! One Parquet file, to which each worker adds row groups of its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray, RecordBatch};
use arrow::datatypes::{
    DataType, Field, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, SchemaRef,
    TimeUnit,
};
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use tidejoin_columnar::{Columns, conform, in_sql_terms, map_parts};
use tidejoin_formats::convert::with_fitting_type;
use tidejoin_formats::marks::as_interval;
use tidejoin_formats::parquet_schema::{schema_to_write, with_wide_keys};
use tidejoin_formats::write::cells::map_columns;
use tidejoin_graph::{Seal, Sink, SinkWriter};
use tidejoin_operators::{Batch, Error, Result};

use super::staged::Target;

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

/// Parquet's `INTERVAL` has no sign, and nothing below a millisecond.
fn interval_bytes(interval: IntervalMonthDayNano) -> Result<[u8; 12]> {
    const DAY_MILLIS: i64 = 86_400_000;
    let IntervalMonthDayNano { months, days, nanoseconds } = interval;
    let millis =
        Some(nanoseconds / 1_000_000).filter(|_| nanoseconds % 1_000_000 == 0).unwrap_or(-1);
    let parts = [months.into(), i64::from(days) + millis / DAY_MILLIS, millis % DAY_MILLIS];
    let [Ok(months), Ok(days), Ok(millis)] = parts.map(u32::try_from) else {
        return Err(Error::failed(
            "Parquet has no INTERVAL that is negative, or finer than a millisecond. Cast it to a STRING",
        ));
    };
    let mut bytes = [0; 12];
    bytes.copy_from_slice([months, days, millis].map(u32::to_le_bytes).as_flattened());
    Ok(bytes)
}

/// Converts a column to the type in which it is stored.
fn store(given: &Field, array: &ArrayRef) -> Result<(Field, ArrayRef)> {
    let (field, array) = with_fitting_type(given, array)?;
    map_parts(&field, &array, &|field, array| {
        // Parquet has no times in seconds, nor dates in milliseconds: others would read plain
        // numbers.
        let stored = match array.data_type() {
            DataType::Timestamp(TimeUnit::Second, zone) => {
                DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
            }
            DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
            DataType::Date64 => DataType::Date32,
            DataType::Dictionary(..) => with_wide_keys(field).data_type().clone(),
            DataType::Union(..) => {
                return Err(Error::invalid(
                    "it holds a union, which Parquet lacks. Leave it out, or write Arrow",
                ));
            }
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                let intervals = array.as_primitive::<IntervalMonthDayNanoType>().iter();
                let bytes = intervals.map(|interval| interval.map(interval_bytes).transpose());
                let bytes = bytes.collect::<Result<Vec<_>>>()?.into_iter();
                let bytes = FixedSizeBinaryArray::try_from_sparse_iter_with_size(bytes, 12);
                return Ok(Some((as_interval(field), Arc::new(bytes.map_err(Error::failed)?))));
            }
            _ => return Ok(None),
        };
        Ok(Some((field.clone().with_data_type(stored.clone()), conform(array, &stored)?)))
    })
}

fn failed(error: ParquetError) -> Error {
    Error::failed(in_sql_terms(error))
}

impl ParquetSink {
    pub fn open(target: Target, given: SchemaRef) -> Result<Self> {
        let stored =
            map_columns(&given, &RecordBatch::new_empty(Arc::clone(&given)), store)?.schema();
        let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        for field in stored.fields().iter().filter(|field| field.data_type().is_primitive()) {
            let column = field.name().as_str().into();
            properties =
                properties.set_column_dictionary_page_size_limit(column, NUMBER_DICTIONARY_BYTES);
        }
        let options = ArrowWriterOptions::new().with_properties(properties.build());
        let options = options.with_parquet_schema(schema_to_write(&stored).map_err(failed)?);
        let writer = ArrowWriter::try_new_with_options(target, Arc::clone(&stored), options);
        let (file, groups) =
            writer.and_then(ArrowWriter::into_serialized_writer).map_err(failed)?;
        Ok(Self { given, stored, groups, file: Mutex::new(file) })
    }
}

impl Sink for ParquetSink {
    fn writer(self: Arc<Self>, _worker: usize) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(GroupWriter { sink: self, leaves: Vec::new(), rows: 0 }))
    }

    fn close(&self) -> Result<()> {
        let mut file = self.file.lock();
        file.finish().map_err(failed)?;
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
        let rows = map_columns(&self.sink.given, &Columns::of(batch)?, store)?;
        self.add(rows.columns(), rows.num_rows()).map_err(failed)
    }

    fn seal(&mut self) -> Result<Option<Seal>> {
        let mut full = Self {
            sink: Arc::clone(&self.sink),
            leaves: std::mem::take(&mut self.leaves),
            rows: std::mem::take(&mut self.rows),
        };
        Ok(Some(Box::new(move || full.close_group().map(|()| None).map_err(failed))))
    }
}
