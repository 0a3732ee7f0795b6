//! Rows as CSV and JSON text.

pub mod cells;
mod csv;
mod json;
pub mod spreadsheet;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::Schema;
pub use cells::as_text;
use cells::flatten;
use tidejoin_operators::{Error, Result};

use crate::Format;

/// Rows as CSV or JSON lines.
pub fn encode(
    schema: &Schema,
    rows: &RecordBatch,
    format: Format,
    with_header: bool,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Format::Csv(separator) = format {
        csv::write(&flatten(schema, rows)?, separator, with_header, &mut bytes)?;
    } else {
        json::write(rows, &mut bytes)?;
    }
    Ok(bytes)
}

/// Each row as a record of CSV or JSON, without a line break at its end.
pub fn each_record(rows: &RecordBatch, format: Format) -> Result<StringArray> {
    let text = String::from_utf8(encode(rows.schema_ref(), rows, format, false)?)
        .map_err(Error::failed)?;
    // Every quote that CSV writes opens or closes a value, or is one of a pair.
    let mut is_quoted = false;
    let records = text.split(|c| {
        is_quoted ^= c == '"' && format != Format::Json;
        c == '\n' && !is_quoted
    });
    Ok(records.take(rows.num_rows()).map(Some).collect())
}

/// The start of a row, for a message.
pub fn describe_row(rows: &RecordBatch, row: usize) -> String {
    let record = each_record(&rows.slice(row, 1), Format::CSV);
    crate::names::excerpt(record.as_ref().map_or(&[], |text| text.value(0).as_bytes()))
}
