//! Puts small Arrow batches together, since a batch costs as much as hundreds of rows. It never waits for
//! a batch, and an error comes after all the rows before it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields, Schema};
use tidejoin_columnar::{Columns, batch_of, conform};
use tidejoin_formats::parquet_schema::with_wide_keys;
use tidejoin_operators::{BATCH_BYTES, BATCH_ROWS, Result, Rows};

#[derive(Default)]
pub(super) struct Coalescer {
    /// What was read last, and did not go with the batches before it.
    held: Option<Result<RecordBatch>>,
}

/// Whether several such batches may have more rows than the ends of their runs can number.
fn has_runs(batch: &RecordBatch) -> bool {
    let fields = batch.schema_ref().flattened_fields();
    fields.iter().any(|field| matches!(field.data_type(), DataType::RunEndEncoded(..)))
}

/// The batches as one, whose dictionaries have keys that can number the values of them all.
fn concat(mut parts: Vec<Columns>) -> Result<RecordBatch> {
    let own = parts[0].0.schema();
    let wide = Fields::from_iter(own.fields().iter().map(|field| with_wide_keys(field)));
    if parts.len() > 1 && wide != *own.fields() {
        let wide = Arc::new(Schema::new(wide));
        for Columns(part) in &mut parts {
            let columns = part.columns().iter().zip(wide.fields());
            let columns = columns.map(|(column, field)| conform(column, field.data_type()));
            *part = batch_of(&wide, columns.collect::<Result<_>>()?, part.num_rows())?;
        }
    }
    Ok(Columns::concat(parts)?.0)
}

impl Coalescer {
    /// The next batch, with those after it if they are all small. `read` gives `None` if it has none for now.
    pub fn next(
        &mut self,
        mut read: impl FnMut() -> Result<Option<RecordBatch>>,
    ) -> Result<Option<RecordBatch>> {
        let (mut parts, mut rows, mut bytes) = (Vec::new(), 0, 0);
        let mut fits = |batch: &RecordBatch| {
            let is_first = rows == 0;
            rows += batch.num_rows().max(1);
            if batch.num_rows() > BATCH_ROWS / 8 || rows > BATCH_ROWS {
                return false;
            }
            bytes += Columns(batch.clone()).bytes();
            bytes <= BATCH_BYTES && !(is_first && has_runs(batch))
        };
        while let Some(next) = self.held.take().or_else(|| read().transpose()) {
            match next {
                Ok(batch) if fits(&batch) => parts.push(Columns(batch)),
                alone if parts.is_empty() => return alone.map(Some),
                later => {
                    self.held = Some(later);
                    break;
                }
            }
        }
        (!parts.is_empty()).then(|| concat(parts)).transpose()
    }
}
