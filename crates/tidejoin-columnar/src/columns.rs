//! Arrow batches as the rows of a dataflow.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use arrow::compute::{
    CastOptions, can_cast_types, cast_with_options, concat_batches, interleave, take,
};
use arrow::datatypes::{DataType, Field, Float64Type, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow::util::display::array_value_to_string;
use tidejoin_operators::{Batch, Error, Picks, Result, Rows};

use crate::sql_name;

/// A batch of a job's rows.
#[derive(Clone, Debug)]
pub struct Columns(pub RecordBatch);

/// A batch with `rows` rows, even if it has no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options).map_err(Error::failed)
}

/// A batch of these columns, with no names.
pub fn unnamed(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let fields = columns.iter().map(|column| Field::new("", column.data_type().clone(), true));
    batch_of(&Schema::new(fields.collect::<Vec<_>>()).into(), columns, rows)
}

fn cast_strictly(array: &ArrayRef, data_type: &DataType) -> Option<ArrayRef> {
    let overflows = |value: f64| value.is_finite() && (value as f32).is_infinite();
    let doubles =
        array.as_primitive_opt::<Float64Type>().filter(|_| *data_type == DataType::Float32);
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let fits = doubles.is_none_or(|doubles| !doubles.iter().flatten().any(overflows));
    cast_with_options(array, data_type, &strict).ok().filter(|_| fits)
}

/// The array as exactly `data_type`. A value that does not fit is an error.
pub fn conform(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if array.data_type() == data_type {
        return Ok(Arc::clone(array));
    }
    cast_strictly(array, data_type).ok_or_else(|| {
        let unfit = |row: &usize| {
            array.is_valid(*row) && cast_strictly(&array.slice(*row, 1), data_type).is_none()
        };
        let (from, to) = (sql_name(array.data_type()), sql_name(data_type));
        let row = (0..array.len()).find(unfit);
        let row = row.filter(|_| can_cast_types(array.data_type(), data_type));
        Error::failed(match row.and_then(|row| array_value_to_string(array, row).ok()) {
            Some(value) => {
                format!("'{:.80}' does not fit in {to}", value.escape_debug().to_string())
            }
            None => format!("{from} cannot be converted to {to}"),
        })
    })
}

/// Copies one column of the picked rows.
pub(crate) fn gather_column(
    picks: &Picks<'_, Columns>,
    column: usize,
    data_type: &DataType,
) -> Result<ArrayRef> {
    if picks.parts.is_empty() {
        return Ok(new_null_array(data_type, picks.rows.len()));
    }
    let mut arrays: Vec<&dyn Array> =
        picks.parts.iter().map(|part| part.0.column(column).as_ref()).collect();
    if let ([array], false) = (&arrays[..], picks.has_nulls) {
        let rows = UInt32Array::from_iter_values(picks.rows.iter().map(|(_, row)| *row as u32));
        return take(*array, &rows, None).map_err(Error::failed);
    }
    let null = picks.has_nulls.then(|| new_null_array(data_type, 1));
    arrays.extend(null.as_deref());
    interleave(&arrays, &picks.rows).map_err(Error::failed)
}

impl Columns {
    /// The rows of a batch on a job's stream.
    pub fn of(batch: Batch) -> Result<RecordBatch> {
        batch.into_rows::<Self>().map(|columns| columns.0)
    }
}

impl Rows for Columns {
    fn count(&self) -> usize {
        self.0.num_rows()
    }

    fn bytes(&self) -> usize {
        let size = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or_default();
        self.0.columns().iter().map(size).sum()
    }

    fn gather(parts: &[&Self], rows: &[(usize, usize)]) -> Result<Self> {
        let (schema, picks) = (
            parts[0].0.schema(),
            Picks { parts: parts.to_vec(), rows: rows.to_vec(), has_nulls: false },
        );
        let fields = schema.fields().iter().enumerate();
        let columns =
            fields.map(|(column, field)| gather_column(&picks, column, field.data_type()));
        batch_of(&schema, columns.collect::<Result<_>>()?, rows.len()).map(Self)
    }

    fn take(&self, rows: &[u32]) -> Result<Self> {
        let indices = UInt32Array::from(rows.to_vec());
        let columns = self.0.columns().iter().map(|column| take(column, &indices, None));
        let columns = columns.collect::<Result<_, _>>().map_err(Error::failed)?;
        batch_of(self.0.schema_ref(), columns, rows.len()).map(Self)
    }

    fn split_off(&mut self, at: usize) -> Self {
        let rest = self.0.slice(at, self.count() - at);
        self.0 = self.0.slice(0, at);
        Self(rest)
    }

    fn concat(parts: Vec<Self>) -> Result<Self> {
        let batches = parts.iter().map(|part| &part.0);
        concat_batches(parts[0].0.schema_ref(), batches).map(Self).map_err(Error::failed)
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        let mut writer = StreamWriter::try_new(out, self.0.schema_ref()).map_err(Error::failed)?;
        writer.write(&self.0).and_then(|()| writer.finish()).map_err(Error::failed)
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self> {
        let batches =
            StreamReader::try_new(bytes, None).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let batch = batches.map_err(Error::failed)?.pop();
        batch.map(Self).ok_or_else(|| Error::failed("an encoded batch has no rows"))
    }
}
