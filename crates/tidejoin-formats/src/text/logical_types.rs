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
use super::json::members_by_serde;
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

/// That of a field of a schema.
fn encoding(field: &Value) -> Option<Encoding> {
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

/// The part of an event's schema that describes its rows.
fn row_schema(schema: &[u8]) -> Option<Value> {
    let mut schema: Value = serde_json::from_slice(schema).ok()?;
    let mut fields = schema.get_mut("fields")?.as_array_mut()?.iter_mut();
    fields.find(|field| field["field"] == "after" || field["field"] == "before").map(Value::take)
}

/// The schema of one field of a row.
fn field_of<'a>(row: &'a Value, name: &str) -> Option<&'a Value> {
    let fields = row["fields"].as_array()?;
    let names =
        Vec::from_iter(fields.iter().map(|field| field["field"].as_str().unwrap_or_default()));
    find_name(&names, name).map(|at| &fields[at])
}

/// How the values of a column, or of a part of one, are decoded.
enum Decoding {
    Value(Encoding),
    Items(Box<Decoding>),
    Entries(Box<Decoding>),
    Members(Vec<String>, Vec<Decoding>),
}

impl Decoding {
    /// There is none if nothing in such a value is encoded. An event with no schema has no `field`.
    fn of(field: Option<&Value>, data_type: &DataType) -> Option<Self> {
        let inner = |part: &str, of| Self::of(field.map(|field| &field[part]), of).map(Box::new);
        match data_type {
            DataType::List(item) => inner("items", item.data_type()).map(Self::Items),
            DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
                inner("values", pair[1].data_type()).map(Self::Entries)
            }
            DataType::Struct(members) => {
                let encoded = members.iter().filter_map(|member| {
                    let own = field.map(|row| field_of(row, member.name()).unwrap_or(&Value::Null));
                    Some((member.name().clone(), Self::of(own, member.data_type())?))
                });
                let (names, parts): (Vec<_>, _) = encoded.unzip();
                (!names.is_empty()).then_some(Self::Members(names, parts))
            }
            _ if data_type.is_temporal() || data_type.is_numeric() => {
                // Only the unit of a date is known without a schema.
                let own =
                    field.map_or((*data_type == DataType::Date32).then_some(DATE), encoding)?;
                (matches!(own, Encoding::Count(..)) == data_type.is_temporal())
                    .then_some(Self::Value(own))
            }
            _ => None,
        }
    }

    /// A value as bare text, or a nested one as JSON.
    fn decode(&self, value: &[u8]) -> Option<String> {
        let within = |own: Option<&Self>, value: &str| match own
            .and_then(|own| own.decode(value.as_bytes()))
        {
            Some(text) if matches!(own, Some(Self::Value(_))) => format!("\"{text}\""),
            decoded => decoded.unwrap_or_else(|| value.into()),
        };
        let object = |decoding_of: &dyn Fn(&str) -> Option<usize>, decodings: &[Self]| {
            let mut members = Vec::new();
            members_by_serde(value, |key, own| members.push((key.to_owned(), own))).ok()?;
            let members = members.iter().map(|(key, own)| {
                let own = within(decoding_of(key).map(|at| &decodings[at]), own);
                format!("{}:{own}", Value::from(key.as_str()))
            });
            Some(format!("{{{}}}", Vec::from_iter(members).join(",")))
        };
        match self {
            Self::Value(encoding) => encoding.decode(value),
            Self::Items(item) => {
                let items = serde_json::from_slice::<Vec<&RawValue>>(value).ok()?;
                let items = items.into_iter().map(|own| within(Some(item), own.get()));
                Some(format!("[{}]", Vec::from_iter(items).join(",")))
            }
            Self::Entries(entry) => object(&|_| Some(0), std::slice::from_ref(entry)),
            Self::Members(names, parts) => object(&|key| find_name(names, key), parts),
        }
    }
}

/// Writes out a decimal whose digits are in big-endian two's complement.
pub(crate) fn decimal_text(bytes: &[u8], scale: i8) -> Option<String> {
    let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 32];
    wide[32usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(Decimal256Type::format_decimal(i256::from_be_bytes(wide), 76, scale))
}

impl Encoding {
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
    known: Vec<Value>,
    /// For each record, the index of its schema.
    indices: Vec<Option<usize>>,
}

impl LogicalTypes {
    pub fn of(text: &[u8], schemas: &[Span]) -> Self {
        let (mut types, mut last) = (Self::default(), None);
        for schema in schemas.iter().map(|schema| schema.of(text)) {
            if let Some(new) = schema.filter(|_| schema != last) {
                types.known.push(row_schema(new).unwrap_or_default());
                last = schema;
            }
            types.indices.push(schema.map(|_| types.known.len() - 1));
        }
        types
    }

    /// Writes out the encoded values of a column. One that cannot be decoded stays, and will not fit.
    pub fn decode(&self, name: &str, data_type: &DataType, text: &mut Vec<u8>, cells: &mut [Span]) {
        let own = Vec::from_iter(
            self.known.iter().map(|row| Decoding::of(Some(field_of(row, name)?), data_type)),
        );
        let unknown = Decoding::of(None, data_type);
        for (cell, schema) in cells.iter_mut().zip(&self.indices) {
            let decoding = schema.map_or(&unknown, |index| &own[index]);
            if let Some(value) = decoding.as_ref().and_then(|own| own.decode(cell.of(text)?)) {
                *cell = Span::append(text, value.as_bytes());
            }
        }
    }
}
