//! The times and the decimals of Debezium's events, which are numbers and Base64 by default.
//!
//! An event's schema says how each is encoded. Such a value is written out as text if its column is of
//! a type for it, and is then read like any other. A column of numbers or text gets it as it is.

use arrow::datatypes::{DataType, Decimal256Type, DecimalType, i256};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::DateTime;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Span;
use crate::find_name;

pub(crate) const DAY: i64 = 86_400_000_000_000;

#[derive(Clone, Copy)]
enum Encoding {
    /// A count of this many nanoseconds, to be written by this pattern.
    Count(i64, &'static str),
    /// With no scale, each value has its own.
    Decimal(Option<i8>),
}

const DATE: Encoding = Encoding::Count(DAY, "%F");

/// That of a field, or of its items.
fn encoding(field: &Value) -> Option<Encoding> {
    let field = field.get("items").unwrap_or(field);
    let name = field["name"].as_str()?;
    let name =
        name.strip_prefix("io.debezium.").or(name.strip_prefix("org.apache.kafka.connect."))?;
    let tick = |name: &str| {
        if name.starts_with("Nano") {
            1
        } else if name.starts_with("Micro") {
            1_000
        } else {
            1_000_000
        }
    };
    Some(match name.split_once('.')?.1 {
        "Date" => DATE,
        name @ ("Timestamp" | "MicroTimestamp" | "NanoTimestamp") => {
            Encoding::Count(tick(name), "%FT%T%.f")
        }
        name @ ("Time" | "MicroTime" | "NanoTime") => Encoding::Count(tick(name), "%T%.f"),
        "Decimal" => Encoding::Decimal(Some(field["parameters"]["scale"].as_str()?.parse().ok()?)),
        "VariableScaleDecimal" => Encoding::Decimal(None),
        _ => return None,
    })
}

/// The encoding of each field of the rows in an event, with its name.
fn encodings(schema: &[u8]) -> Option<(Vec<String>, Vec<Option<Encoding>>)> {
    let schema: Value = serde_json::from_slice(schema).ok()?;
    let rows = schema["fields"]
        .as_array()?
        .iter()
        .find(|field| field["field"] == "after" || field["field"] == "before")?;
    rows["fields"]
        .as_array()?
        .iter()
        .map(|field| Some((field["field"].as_str()?.to_owned(), encoding(field))))
        .collect()
}

/// Writes out a decimal whose digits are in big-endian two's complement.
pub(crate) fn decimal_text(bytes: &[u8], scale: i8) -> Option<String> {
    let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 32];
    wide[32usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(Decimal256Type::format_decimal(i256::from_be_bytes(wide), 76, scale))
}

impl Encoding {
    fn decode_items(self, list: &[u8]) -> Option<String> {
        let items = serde_json::from_slice::<Vec<&RawValue>>(list).ok()?.into_iter().map(|item| {
            self.decode(item.get().as_bytes())
                .map_or_else(|| item.get().into(), |own| format!("\"{own}\""))
        });
        Some(format!("[{}]", Vec::from_iter(items).join(",")))
    }

    fn decode(self, value: &[u8]) -> Option<String> {
        match self {
            Self::Count(tick, pattern) => {
                let nanos = i128::from(lexical_core::parse::<i64>(value).ok()?) * i128::from(tick);
                let is_time_of_day = pattern.starts_with("%T");
                let (seconds, rest) =
                    (nanos.div_euclid(1_000_000_000), nanos.rem_euclid(1_000_000_000));
                let time = DateTime::from_timestamp(seconds.try_into().ok()?, rest as u32)?;
                (!is_time_of_day || (0..DAY.into()).contains(&nanos))
                    .then(|| time.format(pattern).to_string())
            }
            Self::Decimal(scale) => {
                let value: Value = serde_json::from_slice(value).ok()?;
                let (digits, scale) = match scale {
                    Some(scale) => (&value, scale),
                    None => (&value["value"], value["scale"].as_i64()?.try_into().ok()?),
                };
                decimal_text(&STANDARD.decode(digits.as_str()?).ok()?, scale)
            }
        }
    }
}

/// The schemas of a block's events. Usually all have the same.
#[derive(Default)]
pub(crate) struct LogicalTypes {
    known: Vec<(Vec<String>, Vec<Option<Encoding>>)>,
    /// For each record, the index of its schema.
    indices: Vec<Option<usize>>,
}

impl LogicalTypes {
    pub fn of(text: &[u8], schemas: &[Span]) -> Self {
        let (mut types, mut last) = (Self::default(), None);
        for schema in schemas.iter().map(|schema| schema.of(text)) {
            if let Some(new) = schema.filter(|_| schema != last) {
                types.known.push(encodings(new).unwrap_or_default());
                last = schema;
            }
            types.indices.push(schema.map(|_| types.known.len() - 1));
        }
        types
    }

    /// Writes out the encoded values of a column. One that cannot be decoded stays, and will not fit.
    pub fn decode(&self, name: &str, data_type: &DataType, text: &mut Vec<u8>, cells: &mut [Span]) {
        let (data_type, decode): (_, fn(Encoding, &[u8]) -> _) = match data_type {
            DataType::List(item) => (item.data_type(), Encoding::decode_items),
            other => (other, Encoding::decode),
        };
        if !data_type.is_temporal() && !data_type.is_numeric() {
            return;
        }
        let own = Vec::from_iter(
            self.known.iter().map(|(names, encodings)| encodings[find_name(names, name)?]),
        );
        for (cell, schema) in cells.iter_mut().zip(&self.indices) {
            // Only the unit of a date is known without a schema.
            let encoding =
                schema.map_or((*data_type == DataType::Date32).then_some(DATE), |index| own[index]);
            let encoding = encoding
                .filter(|own| matches!(own, Encoding::Count(..)) == data_type.is_temporal());
            if let Some(value) = encoding.and_then(|encoding| decode(encoding, cell.of(text)?)) {
                *cell = Span::append(text, value.as_bytes());
            }
        }
    }
}
