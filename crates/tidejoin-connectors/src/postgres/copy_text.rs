//! Rows in the text format of `COPY`: a line for each, with tabs between its values.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Field};

use tidejoin_formats::write::as_text;
use tidejoin_operators::Result;

/// A column as the text that the server parses. A list is an array if the server's column `is_array`, and
/// else JSON.
pub(super) fn literals(field: &Field, values: &ArrayRef, is_array: bool) -> Result<StringArray> {
    match values.data_type() {
        DataType::List(item) if is_array => {
            let lists = values.as_list::<i32>();
            let (items, is_nested) = (
                literals(item, lists.values(), true)?,
                matches!(item.data_type(), DataType::List(_)),
            );
            let literal = |index: usize| match items.value(index) {
                _ if items.is_null(index) => "NULL".into(),
                inner if is_nested => inner.into(),
                text => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
            };
            let arrays = lists.offsets().windows(2).enumerate().map(|(row, ends)| {
                lists.is_valid(row).then(|| {
                    format!(
                        "{{{}}}",
                        Vec::from_iter((ends[0] as usize..ends[1] as usize).map(literal)).join(",")
                    )
                })
            });
            Ok(arrays.collect())
        }
        DataType::Binary => {
            Ok(as_text(field, values)?.iter().map(|hex| Some(format!("\\x{}", hex?))).collect())
        }
        _ => as_text(field, values),
    }
}

/// Adds a line for each row.
pub(super) fn write_lines(columns: &[StringArray], rows: usize, out: &mut Vec<u8>) {
    let is_special = |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r');
    let are_plain = Vec::from_iter(columns.iter().map(|column| {
        let (offsets, text) = (column.value_offsets(), column.value_data());
        !text[offsets[0] as usize..offsets[rows] as usize]
            .iter()
            .fold(false, |any, byte| any | is_special(byte))
    }));
    for row in 0..rows {
        for (column, is_plain) in columns.iter().zip(&are_plain) {
            match column.value(row).as_bytes() {
                _ if column.is_null(row) => out.extend_from_slice(b"\\N"),
                text if *is_plain => out.extend_from_slice(text),
                text => text.iter().for_each(|byte| match byte {
                    b'\\' => out.extend_from_slice(b"\\\\"),
                    b'\t' => out.extend_from_slice(b"\\t"),
                    b'\n' => out.extend_from_slice(b"\\n"),
                    b'\r' => out.extend_from_slice(b"\\r"),
                    other => out.push(*other),
                }),
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
}
