//! Encodes rows as messages, concatenated in one buffer. Checkpoints store the same encoding.
//!
//! A message is an 8-byte timestamp, then its key and its value, each after a 4-byte length. All
//! numbers are little-endian, and -1 stands for none.

use arrow::array::{Array, AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type, SchemaRef, TimeUnit};
use tidejoin_columnar::conform;
use tidejoin_columnar::latest_of_each_key;
use tidejoin_formats::write::{as_text, each_record};
use tidejoin_formats::{DIFF, Format, find_name};
use tidejoin_operators::{Error, Result};

use super::{Kafka, KeyFormat, Metadata};

pub(super) struct Encoder {
    format: Format,
    key_format: KeyFormat,
    /// The indices of the key's columns. `value` and `timestamp` hold column indices too.
    key: Vec<usize>,
    value: Vec<usize>,
    timestamp: Option<usize>,
    /// If rows are upserts that can be deleted, the index of their sign.
    sign: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Encoded<'a> {
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    /// A tombstone has none.
    pub value: Option<&'a [u8]>,
}

impl Encoder {
    pub fn new(kafka: &Kafka, format: Format, schema: &SchemaRef) -> Self {
        let names: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
        let indices = |columns: &[String]| {
            Vec::from_iter(columns.iter().filter_map(|name| find_name(&names, name)))
        };
        let (key, mut value) = (indices(&kafka.key_columns), indices(&kafka.value_columns));
        let timestamp = kafka.metadata.iter().find(|(_, fact)| *fact == Metadata::Timestamp);
        // A changing result has a `_diff` column, which the table does not declare.
        let sign = find_name(&names, DIFF).filter(|index| !value.contains(index));
        value.extend(sign.filter(|_| !kafka.is_upsert));
        Self {
            sign: sign.filter(|_| kafka.is_upsert),
            format,
            key_format: kafka.key_format,
            key,
            value,
            timestamp: timestamp.and_then(|(name, _)| find_name(&names, name)),
        }
    }

    pub fn encode(&self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let latest = self.sign.map(|_| latest_of_each_key(rows, &self.key)).transpose()?;
        let rows = latest.as_ref().unwrap_or(rows);
        let signs = self.sign.map(|sign| rows.column(sign).as_primitive::<Int64Type>());
        let records = |indices: &[usize], format| {
            each_record(&rows.project(indices).map_err(Error::failed)?, format)
                .map(BinaryArray::from)
        };
        let keys = match (&self.key[..], self.key_format) {
            ([], _) => None,
            ([index, ..], KeyFormat::Raw) => Some(match rows.column(*index).as_binary_opt() {
                Some(bytes) => bytes.clone(),
                None => as_text(rows.schema_ref().field(*index), rows.column(*index))?.into(),
            }),
            (indices, KeyFormat::Csv) => Some(records(
                indices,
                if self.format == Format::Json { Format::CSV } else { self.format },
            )?),
            (indices, KeyFormat::Json) => Some(records(indices, Format::Json)?),
        };
        let millis = |index| {
            conform(
                &conform(rows.column(index), &DataType::Timestamp(TimeUnit::Millisecond, None))?,
                &DataType::Int64,
            )
        };
        let (values, timestamps) =
            (records(&self.value, self.format)?, self.timestamp.map(millis).transpose()?);
        for row in 0..rows.num_rows() {
            let timestamp = timestamps
                .as_ref()
                .filter(|all| all.is_valid(row))
                .map(|all| all.as_primitive::<Int64Type>().value(row));
            out.extend(timestamp.unwrap_or(-1).to_le_bytes());
            for part in [
                keys.as_ref().filter(|keys| keys.is_valid(row)).map(|keys| keys.value(row)),
                signs.is_none_or(|signs| signs.value(row) > 0).then(|| values.value(row)),
            ] {
                out.extend(part.map_or(-1, |text| text.len() as i32).to_le_bytes());
                out.extend_from_slice(part.unwrap_or_default());
            }
        }
        Ok(())
    }
}

/// The messages that [`Encoder::encode`] wrote.
pub(super) fn messages(mut bytes: &[u8]) -> impl Iterator<Item = Encoded<'_>> {
    std::iter::from_fn(move || {
        let timestamp = i64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?);
        let mut part = || {
            let length = i32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
            bytes.split_off(..usize::try_from(length).ok()?)
        };
        Some(Encoded {
            timestamp: (timestamp >= 0).then_some(timestamp),
            key: part(),
            value: part(),
        })
    })
}
