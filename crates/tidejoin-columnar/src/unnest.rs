//! `UNNEST`: a row for each item of a list.

use arrow::array::{Array, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use tidejoin_operators::{Batch, Error, Output, Result, Rows};

use crate::{Columns, conform, unnamed};

const BATCH_ROWS: usize = 8_192;

/// Emits each row once for each item in the column at `index`, with the item in the list's place. If it
/// `is_outer`, a row with no items comes out with a null.
pub fn unnest(rows: &RecordBatch, index: usize, is_outer: bool, out: &mut Output) -> Result<()> {
    let lists = match rows.column(index).data_type() {
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            conform(rows.column(index), &DataType::List(item.clone()))?
        }
        _ => rows.column(index).clone(),
    };
    let lists = lists
        .as_list_opt::<i32>()
        .ok_or_else(|| Error::failed("UNNEST takes an ARRAY or a MAP"))?;
    let (mut owners, mut items) = (Vec::new(), Vec::new());
    for (row, ends) in lists.offsets().windows(2).enumerate() {
        let own = if lists.is_valid(row) { ends[0] as u32..ends[1] as u32 } else { 0..0 };
        items.extend(own.clone().map(Some).chain((is_outer && own.is_empty()).then_some(None)));
        owners.resize(items.len(), row as u32);
    }
    let mut others = rows.clone();
    others.remove_column(index);
    let others = Columns(others);
    for (owners, items) in owners.chunks(BATCH_ROWS).zip(items.chunks(BATCH_ROWS)) {
        let (_, mut columns, count) = others.take(owners)?.0.into_parts();
        columns.insert(
            index,
            take(lists.values(), &UInt32Array::from_iter(items), None).map_err(Error::failed)?,
        );
        out.emit(0, Batch::new(Columns(unnamed(columns, count)?)));
    }
    Ok(())
}
