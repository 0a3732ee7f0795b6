//! Types as users know them. No message shows a type under its Arrow name.

use arrow::datatypes::Field;
use arrow::datatypes::{DataType, FieldRef, TimeUnit};

/// The nanoseconds in a unit.
pub fn nanos_per(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The nanoseconds in one step of a timestamp, a date, a time of day or a duration. Whole numbers count nanoseconds.
pub fn tick_of(data_type: &DataType) -> i64 {
    match data_type {
        DataType::Timestamp(unit, _)
        | DataType::Time32(unit)
        | DataType::Time64(unit)
        | DataType::Duration(unit) => nanos_per(*unit),
        DataType::Date64 => nanos_per(TimeUnit::Millisecond),
        DataType::Date32 => 86_400 * nanos_per(TimeUnit::Second),
        _ => 1,
    }
}

/// The type of a map, with the names that DataFusion gives its parts.
pub fn map_type(key: DataType, value: DataType) -> DataType {
    let pair = DataType::Struct(
        vec![Field::new("key", key, false), Field::new("value", value, true)].into(),
    );
    DataType::Map(Field::new("entries", pair, false).into(), false)
}

/// How many digits a decimal of any width has after the point. Other types have none.
pub fn scale_of(data_type: &DataType) -> i8 {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256};
    match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            *scale
        }
        _ => 0,
    }
}

/// The type with which SQL computes. Beside a whole number, DataFusion would cut off the fraction of a narrow
/// decimal, and round to a float of 16 bits.
pub fn computing_type(data_type: &DataType) -> DataType {
    let wider = crate::map_leaves(&Field::new("", data_type.clone(), true), &mut |leaf| {
        leaf.clone().with_data_type(match *leaf.data_type() {
            DataType::Decimal32(digits, scale) | DataType::Decimal64(digits, scale) => {
                DataType::Decimal128(digits, scale)
            }
            DataType::Float16 => DataType::Float32,
            ref other => other.clone(),
        })
    });
    wider.data_type().clone()
}

/// The name of a type in SQL.
pub fn sql_name(data_type: &DataType) -> String {
    use DataType as Of;
    let member = |field: &FieldRef| format!("{} {}", field.name(), sql_name(field.data_type()));
    let name = match data_type {
        Of::Null => "NULL",
        Of::Boolean => "BOOLEAN",
        Of::Int8 => "TINYINT",
        Of::Int16 => "SMALLINT",
        Of::Int32 => "INT",
        Of::Int64 => "BIGINT",
        Of::UInt8 => "TINYINT UNSIGNED",
        Of::UInt16 => "SMALLINT UNSIGNED",
        Of::UInt32 => "INT UNSIGNED",
        Of::UInt64 => "BIGINT UNSIGNED",
        Of::Float16 | Of::Float32 => "FLOAT",
        Of::Float64 => "DOUBLE",
        Of::Utf8 | Of::LargeUtf8 | Of::Utf8View => "STRING",
        Of::Binary | Of::LargeBinary | Of::BinaryView | Of::FixedSizeBinary(_) => "BYTES",
        Of::Date32 | Of::Date64 => "DATE",
        Of::Time32(_) | Of::Time64(_) => "TIME",
        Of::Duration(_) | Of::Interval(_) => "INTERVAL",
        Of::Union(..) => "VARIANT",
        Of::Timestamp(unit, zone) => {
            let kind = if zone.is_some() { "TIMESTAMP_LTZ" } else { "TIMESTAMP" };
            return format!("{kind}({})", 9 - nanos_per(*unit).ilog10());
        }
        Of::Decimal32(digits, scale)
        | Of::Decimal64(digits, scale)
        | Of::Decimal128(digits, scale)
        | Of::Decimal256(digits, scale) => return format!("DECIMAL({digits}, {scale})"),
        Of::List(item)
        | Of::LargeList(item)
        | Of::ListView(item)
        | Of::LargeListView(item)
        | Of::FixedSizeList(item, _) => return format!("ARRAY<{}>", sql_name(item.data_type())),
        Of::Struct(fields) => {
            return format!("ROW<{}>", Vec::from_iter(fields.iter().map(member)).join(", "));
        }
        Of::Map(..) => "MAP",
        Of::Dictionary(_, values) => return sql_name(values),
        Of::RunEndEncoded(_, values) => return sql_name(values.data_type()),
    };
    name.into()
}

/// What Arrow, Parquet and DataFusion say, and what we say in its index.
const PHRASES: [(&str, &str); 19] = [
    (
        "converted value exceeds the representable i64 range",
        "that holds only the years 1677 to 2262. CAST the times that it meets to TIMESTAMP(6)",
    ),
    ("While expanding wildcard, column", "the column"),
    ("a Decimal128 of precision", "a DECIMAL of precision"),
    ("Cannot cast to Decimal128", "cannot cast to Decimal128"),
    ("Arrow error: ", ""),
    ("Arrow: ", ""),
    ("Parquet argument error: ", ""),
    ("Parquet error: ", ""),
    ("External error: ", ""),
    ("External: ", ""),
    ("Execution error: ", ""),
    ("Error during planning: ", ""),
    ("Invalid argument error: ", ""),
    ("Compute error: ", ""),
    ("Cast error: ", ""),
    ("Parser error: ", ""),
    ("Arithmetic overflow: Overflow happened on: ", "the result overflows its type: "),
    ("Arithmetic overflow: ", "the result overflows its type: "),
    ("Divide by zero error", "division by zero"),
];

/// The length of the word at the start of `text`, and of that with its parentheses, if any.
fn word_lengths(text: &str) -> (usize, usize) {
    let word = text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    let mut depth = 0;
    let close = text[word..].bytes().position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth <= 0
    });
    (word, close.filter(|_| text[word..].starts_with('(')).map_or(word, |at| word + at + 1))
}

/// A library's message without its prefixes, and with the types in it named as in SQL.
pub fn in_sql_terms(message: impl ToString) -> String {
    let message =
        PHRASES.iter().fold(message.to_string(), |text, (from, to)| text.replace(from, to));
    let (mut rest, mut plain) = (&message[..], String::new());
    while let Some(first) = rest.chars().next() {
        let (word, whole) = word_lengths(rest);
        let name = |length: usize| rest[..length].parse().ok().as_ref().map(sql_name);
        let (text, length) = match first.is_ascii_uppercase().then(|| (name(whole), name(word))) {
            Some((Some(name), _)) => (name, whole),
            // A constant, such as `Int64(7)`.
            Some((None, Some(_))) => (rest[word + 1..whole - 1].into(), whole),
            _ => (rest[..word.max(first.len_utf8())].into(), word.max(first.len_utf8())),
        };
        plain.push_str(&text);
        rest = &rest[length..];
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_name_types_as_sql_does() {
        let theirs = r#"Arrow error: Cast error: f(Utf8, Timestamp(ms, "UTC")) of List(Int32) - Int64(7) (é"#;
        assert_eq!(in_sql_terms(theirs), "f(STRING, TIMESTAMP_LTZ(3)) of ARRAY<INT> - 7 (é");
    }
}
