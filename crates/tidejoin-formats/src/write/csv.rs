//! Writes CSV. The commonest types are written directly, since Arrow's writer takes several times
//! as long over them as the join does; the bytes are the same.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type};
use tidejoin_columnar::{Zone, nanos_per};
use tidejoin_operators::{Error, Result};

use super::as_text;
use crate::time::write_timestamp;

/// Writes a value that is not null.
type Cell = Box<dyn Fn(usize, &mut Vec<u8>)>;

fn write_text(text: &[u8], separator: u8, out: &mut Vec<u8>) {
    if !text.iter().any(|byte| *byte == separator || matches!(byte, b'"' | b'\n' | b'\r')) {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    for byte in text {
        out.extend(std::iter::repeat_n(*byte, 1 + usize::from(*byte == b'"')));
    }
    out.push(b'"');
}

fn cell(field: &Field, column: &ArrayRef, separator: u8) -> Result<Cell> {
    let counts = || {
        cast(column, &DataType::Int64)
            .map(|counts| counts.as_primitive::<Int64Type>().values().clone())
            .map_err(Error::failed)
    };
    // With any other separator, a number or a time might need quotes.
    let is_plain = b",;\t|".contains(&separator);
    match column.data_type() {
        DataType::Int32 | DataType::Int64 if is_plain => {
            let values = counts()?;
            return Ok(Box::new(move |row, out| {
                out.extend_from_slice(lexical_core::write(values[row], &mut [0; 24]))
            }));
        }
        DataType::Timestamp(unit, zone) if is_plain => {
            let (values, per_second) = (counts()?, 1_000_000_000 / nanos_per(*unit));
            let zone = zone.as_ref().map(|_| Zone::of(column.data_type()));
            return Ok(Box::new(move |row, out| {
                write_timestamp(values[row], per_second, zone.as_ref(), out)
            }));
        }
        _ => {}
    }
    let values = as_text(field, column)?;
    Ok(Box::new(move |row, out| write_text(values.value(row).as_bytes(), separator, out)))
}

/// Appends the rows, after the header if `with_header`. The columns must not be nested.
pub(super) fn write(
    rows: &RecordBatch,
    separator: u8,
    with_header: bool,
    out: &mut Vec<u8>,
) -> Result<()> {
    let (fields, mut cells) = (rows.schema_ref().fields(), Vec::new());
    for (field, column) in fields.iter().zip(rows.columns()) {
        let cell = cell(field, column, separator)
            .map_err(|error| error.at(format_args!("column {}", field.name())))?;
        cells.push((column.logical_nulls(), cell));
    }
    let mut line = |write_cell: &dyn Fn(usize, &mut Vec<u8>)| {
        let start = out.len();
        for column in 0..fields.len() {
            out.extend((column > 0).then_some(separator));
            write_cell(column, out);
        }
        // Most readers would skip a blank line.
        if fields.len() <= 1 && out[start..].trim_ascii_start().is_empty() {
            out.insert(start, b'"');
            out.push(b'"');
        }
        out.push(b'\n');
    };
    if with_header {
        line(&|column, out| write_text(fields[column].name().as_bytes(), separator, out));
    }
    for row in 0..rows.num_rows() {
        line(&|column, out| {
            let (nulls, cell) = &cells[column];
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                cell(row, out);
            }
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringArray};
    use arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};

    use super::*;

    #[test]
    fn the_bytes_are_those_of_arrows_writer() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (unit, zone) = (
                [Second, Millisecond, Microsecond, Nanosecond][rng.usize(..4)],
                [None, Some("UTC"), Some("+09:00")][rng.usize(..3)],
            );
            let mut numbers =
                |most: i64| {
                    Int64Array::from_iter((0..9).map(|_| {
                        rng.bool().then(|| rng.i64(-most..most) * [1, 1_000][rng.usize(..2)])
                    }))
                };
            let most = (3_000_000_000_000_000_000 / nanos_per(unit) / 1_000)
                * if seed % 9 == 0 && unit == Second { 100 } else { 1 };
            let (whole, times, floats) = (numbers(i64::MAX / 1_000), numbers(most), numbers(99));
            let text = |rng: &mut fastrand::Rng| {
                let own = (0..rng.usize(..4))
                    .map(|_| ['a', 'é', ',', '"', '\n', '\r', ' '][rng.usize(..7)]);
                // Arrow does not quote a line of spaces.
                Some(String::from_iter(own))
                    .filter(|own| !own.trim_matches(' ').is_empty())
                    .unwrap_or_default()
            };
            let columns: [(&str, ArrayRef); 4] = [
                (
                    "a,b",
                    Arc::new(StringArray::from_iter(
                        (0..9).map(|_| rng.bool().then(|| text(&mut rng))),
                    )),
                ),
                ("whole", Arc::new(whole)),
                ("time", cast(&times, &DataType::Timestamp(unit, zone.map(Into::into))).unwrap()),
                ("float", cast(&floats, &DataType::Float64).unwrap()),
            ];
            let rows = RecordBatch::try_from_iter(
                columns.into_iter().take(1 + 3 * usize::from(seed % 5 > 0)),
            )
            .unwrap();
            let (separator, mut ours, mut theirs) =
                (b",\t:"[rng.usize(..3)], Vec::new(), Vec::new());
            write(&rows, separator, true, &mut ours).unwrap();
            arrow::csv::WriterBuilder::new()
                .with_delimiter(separator)
                .build(&mut theirs)
                .write(&rows)
                .unwrap();
            assert_eq!(String::from_utf8(ours), String::from_utf8(theirs), "seed {seed}");
        }
    }
}
