//! One way to read a key column in all inputs, so that equal values are equal keys.

use std::path::Path;

use arrow::datatypes::{DataType, Field, TimeUnit};
use tidejoin_columnar::{scale_of, sql_name};
use tidejoin_connectors::{Inferred, InferredColumn};
use tidejoin_formats::convert::item_of;
use tidejoin_formats::{Form, dotted_name, is_uuid};
use tidejoin_operators::{Error, Result};

use super::caller::Terms;

pub(super) struct KeyReading {
    /// How the column is read for the output, where any input may have to fill it.
    pub shown: Field,
    pub compared: Field,
}

fn describe((path, column): &(&Path, &InferredColumn)) -> String {
    let kind = match &column.value_type {
        whole if whole.is_integer() => "whole numbers".into(),
        number if number.is_decimal() && column.has_wide_integers => {
            "decimals that are too long for a DOUBLE".into()
        }
        number if number.is_numeric() => "numbers".into(),
        DataType::Utf8 if column.has_amounts_as_text => {
            "amounts that are not all plain numbers, so 19.9 is not 19.90".into()
        }
        DataType::Utf8 if column.has_other_numbers => {
            "text with numbers such as 007 or 7.0, or with spaces around them".into()
        }
        DataType::Utf8 if column.needs_pattern => "dates that are not ISO 8601".into(),
        DataType::Utf8 if column.query_type.is_temporal() => "ISO 8601 dates".into(),
        DataType::Utf8 => "text".into(),
        DataType::Timestamp(..) => "times".into(),
        _ if is_uuid(&column.field) => "UUIDs".into(),
        other => format!("values of the type {}", sql_name(other)),
    };
    format!("{} in {} has {kind}", column.field.name(), path.display())
}

/// One form of a type that writers store in several.
fn plain(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Nanosecond),
        DataType::LargeBinary | DataType::BinaryView => DataType::Binary,
        text if text.is_string() => DataType::Utf8,
        other => item_of(other)
            .map_or(other.clone(), |item| DataType::new_list(plain(item.data_type()), true)),
    }
}

/// Warns of keys that may be equal though what they stand for is not, or the other way round.
fn warn_of_doubtful_keys(columns: &[(&Path, &InferredColumn)], argument: &str) {
    let [(_, left), rights @ ..] = columns else { return };
    if let Some(word) = &left.null_word
        && rights.iter().any(|(_, right)| right.null_word == left.null_word)
    {
        tracing::warn!(
            "both sides have '{word}' among the keys of {argument}. It is text and not null, so those rows can match each other. \
             If it means no key, add the condition \"{}\" <> '{word}'",
            left.field.name()
        );
    }
    if let Some((path, column)) = columns.iter().find(|(_, column)| column.has_rounded_numbers) {
        tracing::warn!(
            "{}: the key {} has numbers such as 4.11111E+15. If a spreadsheet has rounded them, they match the wrong rows. \
             Export the column again, as text",
            path.display(),
            column.field.name()
        );
    }
    if let Some((path, column)) = columns.iter().find(|(_, column)| column.has_nested_json) {
        let name = dotted_name(column.field.name(), &column.path);
        tracing::warn!(
            "{}: the key {name} has JSON objects or arrays. They are compared as text, so their spaces and the order of \
             their members count. To compare a member, name it in {argument}, as in {name}.id",
            path.display()
        );
    }
}

/// The reading of a key that is every input's event time, if equal times may be spelled in different ways.
pub(super) fn as_event_time<'a>(
    inputs: impl Iterator<Item = &'a Inferred> + Clone,
    key: usize,
) -> Option<KeyReading> {
    let first = &inputs.clone().next()?.spelling.form;
    let is_time = |input: &Inferred| input.required[1 + key] == input.required[0];
    let is_spelled_apart = |input: &Inferred| match (first, &input.spelling.form) {
        (Form::Epoch(first), Form::Epoch(own)) => first != own,
        (_, Form::Elapsed) => false,
        _ => input.columns[input.required[0]].value_type == DataType::Utf8,
    };
    (inputs.clone().all(is_time) && inputs.clone().any(is_spelled_apart)).then(|| {
        let field = Field::new("", DataType::Timestamp(TimeUnit::Nanosecond, None), true);
        KeyReading { shown: field.clone(), compared: field }
    })
}

pub(super) fn common_reading(
    columns: &[(&Path, &InferredColumn)],
    is_as_first_released: bool,
    &Terms { keys: argument, casting, zone, .. }: &Terms,
) -> Result<KeyReading> {
    warn_of_doubtful_keys(columns, argument);
    let filled: Vec<_> =
        columns.iter().filter(|(_, column)| column.value_type != DataType::Null).collect();
    let first = filled.first().map_or(columns[0].1, |(_, column)| column);
    let all =
        |test: &dyn Fn(&InferredColumn) -> bool| filled.iter().all(|(_, column)| test(column));
    let is_plain_text = |column: &InferredColumn| {
        column.value_type == DataType::Utf8 && column.has_integers && !column.has_other_numbers
    };
    let described =
        || filled.iter().map(|column| describe(column)).collect::<Vec<_>>().join(", and ");
    let uuids = filled.iter().find(|(_, column)| is_uuid(&column.field));
    if let Some((_, uuids)) = uuids
        && all(&|column| {
            column.value_type == DataType::Utf8 || column.value_type == uuids.value_type
        })
    {
        return Ok(KeyReading { shown: uuids.field.clone(), compared: uuids.field.clone() });
    }
    // Spreadsheets write TRUE, and Python True.
    if first.query_type == DataType::Boolean
        && all(&|column| column.query_type == DataType::Boolean)
        && !all(&|column| column.value_type == DataType::Boolean)
        && !is_as_first_released
    {
        let [shown, compared] =
            [DataType::Utf8, DataType::Boolean].map(|of| Field::new("", of, true));
        return Ok(KeyReading { shown, compared });
    }
    let any = |test: &dyn Fn(&InferredColumn) -> bool| !all(&|column| !test(column));
    let is_time = |of: &DataType| matches!(of, DataType::Timestamp(..) | DataType::Date32);
    let has_times_as_text = all(&|column| is_time(&column.query_type))
        && any(&|column| column.value_type == DataType::Utf8)
        && any(&|column| column.query_type != DataType::Date32)
        && !is_as_first_released;
    let compared = if filled.is_empty() {
        DataType::Utf8
    } else if all(&|column| column.value_type == first.value_type) && !has_times_as_text {
        if first.value_type == DataType::Utf8
            && ((any(&|column| column.has_integers) && any(&|column| column.has_other_numbers))
                || any(&|column| column.has_amounts_as_text)
                || (any(&|column| column.needs_pattern) && any(&|own| is_time(&own.query_type))))
        {
            tracing::warn!("the keys of {argument} are compared as text, because {}", described());
        }
        first.value_type.clone()
    } else if all(&|column| column.value_type.is_integer() && !column.has_huge_integers) {
        DataType::Int64
    } else if all(&|column| column.value_type.is_numeric() && !column.value_type.is_floating()) {
        let scales = filled.iter().map(|(_, column)| scale_of(&column.value_type));
        match all(&|column| !matches!(column.value_type, DataType::Decimal256(39.., _))) {
            true => DataType::Decimal128(38, scales.fold(0, Ord::max)),
            false => DataType::Decimal256(76, scales.fold(0, Ord::max)),
        }
    } else if all(&|column| column.value_type.is_numeric() && !column.has_wide_integers) {
        let is_narrow = |of: &DataType| matches!(of, DataType::Float16 | DataType::Float32);
        if let Some((path, column)) = filled.iter().find(|(_, own)| is_narrow(&own.value_type))
            && any(&|column| !column.value_type.is_integer() && !is_narrow(&column.value_type))
        {
            tracing::warn!(
                "{}: the key {} is a FLOAT, which keeps about 7 digits, so its 19.9 does not equal the other side's. \
                 Round both in a query, or save it as a DOUBLE or a DECIMAL",
                path.display(),
                column.field.name()
            );
        }
        DataType::Float64
    } else if has_times_as_text || all(&|column| is_time(&column.value_type)) {
        let is_zoned =
            |column: &InferredColumn| matches!(column.query_type, DataType::Timestamp(_, Some(_)));
        if !all(&is_zoned) && !all(&|column| !is_zoned(column)) {
            tracing::warn!(
                "some keys of {argument} are times with a zone, and others have none. Those are taken to be in the zone that {zone} gives, or else in UTC"
            );
        }
        let is_coarse = all(&|column| {
            !matches!(column.query_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
        });
        // Nanoseconds end in 2262.
        let unit = if is_coarse && !is_as_first_released {
            TimeUnit::Microsecond
        } else {
            TimeUnit::Nanosecond
        };
        DataType::Timestamp(unit, None)
    } else if all(&|column| matches!(column.value_type, DataType::Duration(_))) {
        DataType::Duration(TimeUnit::Nanosecond)
    } else if all(&|column| plain(&column.value_type) == plain(&first.value_type)) {
        plain(&first.value_type)
    } else if all(&|column| matches!(column.value_type, DataType::Date32 | DataType::Utf8)) {
        DataType::Date32
    } else if all(&|column| column.value_type.is_integer() || is_plain_text(column)) {
        tracing::warn!("the keys of {argument} are compared as text, because {}", described());
        DataType::Utf8
    } else {
        return Err(Error::invalid(format!(
            "the keys of {argument} differ in type: {}. Name columns of one kind in {argument}, or {casting}",
            described()
        )));
    };
    // A reading that keeps the text keeps every input's values as they were typed.
    let as_typed = filled
        .iter()
        .map(|(_, column)| column)
        .find(|column| column.value_type == compared && column.field.data_type().is_string());
    let is_one_reading = all(&|column| column.field.metadata() == first.field.metadata());
    let shown = match as_typed.filter(|_| is_one_reading || compared == DataType::Float64) {
        Some(column) => column.field.clone(),
        None if has_times_as_text && all(&|column| column.field.data_type().is_string()) => {
            Field::new("", DataType::Utf8, true)
        }
        None if *first.field.data_type() == compared && !compared.is_string() => {
            first.field.clone()
        }
        None => Field::new("", compared.clone(), true),
    };
    Ok(KeyReading { shown, compared: Field::new("", compared, true) })
}
