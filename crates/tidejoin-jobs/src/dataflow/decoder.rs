//! How a table's records become its rows: which columns are read, and how the others are computed.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use tidejoin_columnar::{Columns, Expression, batch_of, conform};
use tidejoin_connectors::TableOptions;
use tidejoin_formats::{Decoder, Derive, Layout, OnError, Watermark};
use tidejoin_operators::{Error, Result, Rows};
use tidejoin_plan::{Column, Fate, Table, columns_in};

use super::compile;
use super::sources::Reading;

/// The value of one of a table's columns.
struct Value {
    expression: Expression,
    not_null: bool,
    /// Whether the table's rows are deleted by key. The other values of a deletion may then be nulls or zeros.
    is_by_key: bool,
    is_needed_to_delete: bool,
}

impl Value {
    /// `records` are the stored columns, and last the sign of a changelog.
    fn of(&self, records: &RecordBatch) -> Result<ArrayRef> {
        let signs = records.columns().last().filter(|_| self.is_by_key);
        let signs = signs.map_or(&[][..], |signs| signs.as_primitive::<Int64Type>().values());
        let array = match self.expression.evaluate(records) {
            Err(_) if !self.is_needed_to_delete && signs.contains(&-1) => {
                self.of_insertions(records, signs)
            }
            array => array,
        }?;
        let is_missing =
            |row: usize| array.is_null(row) && signs.get(row).is_none_or(|sign| *sign > 0);
        if self.not_null && array.null_count() > 0 && (0..array.len()).any(is_missing) {
            return Err(Error::failed("the value is missing, and the column is NOT NULL"));
        }
        Ok(array)
    }

    /// With a null for each deletion.
    fn of_insertions(&self, records: &RecordBatch, signs: &[i64]) -> Result<ArrayRef> {
        let inserted =
            Vec::from_iter((0..).zip(signs).filter(|(_, sign)| **sign > 0).map(|(row, _)| row));
        let values = self.expression.evaluate(&Columns(records.clone()).take(&inserted)?.0)?;
        let mut next = 0..;
        let indices = UInt32Array::from_iter(
            signs.iter().map(|sign| (*sign > 0).then(|| next.next()).flatten()),
        );
        take(&values, &indices, None).map_err(Error::failed)
    }
}

pub(super) fn decoder(
    table: &Table,
    options: &TableOptions,
    number: u32,
    reading: &Reading,
) -> Result<Decoder> {
    let key = columns_in(table.primary_key.iter().map(|index| &table.columns[*index].value));
    let layout = Layout {
        changelog: table.changelog,
        primary_key: key.iter().map(|index| table.stored[*index].field.name().clone()).collect(),
        ..options.layout(table.required.clone(), table.remedies)
    };
    // Which rows are set aside must not depend on the columns that a query happens to use.
    let is_needed = |index: usize| {
        let is_checked = options.on_error == OnError::Reject || table.columns[index].not_null;
        is_checked
            || reading.columns.contains(&index)
            || table.watermark.is_some_and(|(time, _)| time == index)
    };
    let needed = (0..table.columns.len()).filter(|index| is_needed(*index));
    let used = columns_in(needed.map(|index| &table.columns[index].value));
    // A column would take the JSON members of its namesake in another letter case, if that were not read.
    let folded = |index: &usize| table.stored[*index].field.name().trim().to_lowercase();
    let names = BTreeSet::from_iter(used.iter().map(folded));
    let stored = Vec::from_iter((0..table.stored.len()).filter(|at| names.contains(&folded(at))));
    let stored_columns: Vec<_> =
        table.stored.iter().map(|stored| Column::from(&stored.field)).collect();
    let (mut fields, mut values) = (Vec::new(), Vec::new());
    for (index, column) in table.columns.iter().enumerate() {
        let data_type =
            if is_needed(index) { column.field.data_type().clone() } else { DataType::Null };
        fields.push(Field::new(column.field.name(), data_type, true));
        let value = is_needed(index).then(|| compile(&column.value, &stored_columns, &stored));
        let is_needed_to_delete = table.primary_key.contains(&index)
            || table.watermark.is_some_and(|(time, _)| time == index)
            || table.sign(Fate::Accepted) == Some(index);
        values.push(value.transpose()?.map(|expression| Value {
            expression,
            not_null: column.not_null,
            is_by_key: layout.deletes_by_key(),
            is_needed_to_delete,
        }));
    }
    let schema = Arc::new(Schema::new(fields));
    let derived = Arc::clone(&schema);
    let derive: Derive = Arc::new(move |rows| {
        let columns = values.iter().zip(derived.fields()).map(|(value, field)| match value {
            Some(value) => value
                .of(rows)
                .and_then(|array| conform(&array, field.data_type()))
                .map_err(|error| error.at(format_args!("column {}", field.name()))),
            None => Ok(Arc::new(NullArray::new(rows.num_rows())) as ArrayRef),
        });
        batch_of(&derived, columns.collect::<Result<_>>()?, rows.num_rows())
    });
    let watermark = |(column, _)| Watermark {
        column,
        measure: options.measure,
        max_ahead: options.max_ahead,
        takes_nulls: table.takes_null_times,
        is_clock: table.pace.is_clocked,
    };
    Ok(Decoder {
        layout,
        columns: stored.iter().map(|index| table.stored[*index].clone()).collect(),
        derive,
        schema,
        watermark: table.watermark.map(watermark),
        on_error: options.on_error,
        with_origin: reading.with_origin,
        position: reading.with_positions.then_some(number),
    })
}
