//! Flink's functions of text that DataFusion lacks.

use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, MapBuilder, MapFieldNames, StringArray, StringBuilder,
};
use arrow::datatypes::{DataType, Int64Type};
use hashbrown::HashMap;
use regex::Regex;
use tidejoin_operators::{Error, Result};

use crate::conform;

/// The scheme, the authority, the path, the query and the fragment, as RFC 3986 finds them.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?P<PROTOCOL>[A-Za-z][\w+.-]*):(?://(?P<AUTHORITY>(?:(?P<USERINFO>[^/?#]*)@)?(?P<HOST>\[[^/?#]*\]|[^/?#:]*)(?::[0-9]*)?))?(?P<FILE>(?P<PATH>[^?#]*)(?:\?(?P<QUERY>[^#]*))?)(?:#(?P<REF>.*))?$").expect("the pattern is valid")
});

fn texts(values: &ArrayRef) -> Result<StringArray> {
    Ok(conform(values, &DataType::Utf8)?.as_string().clone())
}

/// A part of each text, or null.
fn parts(values: &ArrayRef, mut part: impl FnMut(usize, &str) -> Option<&str>) -> Result<ArrayRef> {
    let texts = texts(values)?;
    Ok(Arc::new(StringArray::from_iter(
        texts.iter().enumerate().map(|(row, text)| part(row, text?)),
    )))
}

/// A group of the first match in each text. Where there is none it gives `otherwise`.
pub fn extract(
    values: &ArrayRef,
    pattern: &str,
    group: usize,
    otherwise: Option<&str>,
) -> Result<ArrayRef> {
    let (regex, texts) = (Regex::new(pattern).map_err(Error::failed)?, texts(values)?);
    if group >= regex.captures_len() {
        return Err(Error::failed(format!(
            "the pattern has no group {group}. Count its opening brackets from 1"
        )));
    }
    // Finding groups is slow, and a column often has the same text many times.
    let (mut groups, mut known) = (regex.capture_locations(), HashMap::new());
    let found = texts.iter().map(|text| {
        let text = text?;
        *known.entry(text).or_insert_with(|| {
            let span = regex.captures_read(&mut groups, text).and_then(|_| groups.get(group));
            span.map(|(start, end)| &text[start..end]).or(otherwise)
        })
    });
    Ok(Arc::new(StringArray::from_iter(found)))
}

/// The piece of each text with this index, counted from 0.
pub fn split_index(values: &ArrayRef, separator: &str, indices: &ArrayRef) -> Result<ArrayRef> {
    let indices = conform(indices, &DataType::Int64)?;
    let indices = indices.as_primitive::<Int64Type>();
    parts(values, |row, text| {
        let index = usize::try_from(indices.value(row))
            .ok()
            .filter(|_| indices.is_valid(row) && !text.is_empty())?;
        match separator.as_bytes() {
            [] => text.split_whitespace().nth(index),
            &[byte] => {
                let mut ends =
                    text.bytes().enumerate().filter(|(_, own)| *own == byte).map(|(at, _)| at);
                let start =
                    index.checked_sub(1).map_or(Some(0), |before| Some(ends.nth(before)? + 1))?;
                text.get(start..ends.next().unwrap_or(text.len()))
            }
            _ => text.split(separator).nth(index),
        }
    })
}

/// Where each text first has what is sought, from a start on. Both count characters from 1, and 0 is nowhere.
pub fn locate(sought: &ArrayRef, values: &ArrayRef, starts: &ArrayRef) -> Result<ArrayRef> {
    let (sought, values, starts) =
        (texts(sought)?, texts(values)?, conform(starts, &DataType::Int64)?);
    let found = sought.iter().zip(&values).zip(starts.as_primitive::<Int64Type>()).map(
        |((sought, text), start)| {
            let (sought, text, skipped) = (sought?, text?, start?.max(1) as usize - 1);
            let from = text.char_indices().nth(skipped).map_or(text.len(), |(at, _)| at);
            Some(
                text[from..]
                    .find(sought)
                    .map_or(0, |at| text[..from + at].chars().count() as i32 + 1),
            )
        },
    );
    Ok(Arc::new(Int32Array::from_iter(found)))
}

/// Whole numbers, or the bytes of texts, as hexadecimal digits in upper case.
pub fn hex(values: &ArrayRef) -> Result<ArrayRef> {
    let digits: StringArray = if values.data_type().is_integer() {
        let numbers = conform(values, &DataType::Int64)?;
        numbers
            .as_primitive::<Int64Type>()
            .iter()
            .map(|number| Some(format!("{:X}", number?)))
            .collect()
    } else {
        conform(values, &DataType::Binary)?
            .as_binary::<i32>()
            .iter()
            .map(|bytes| bytes.map(hex::encode_upper))
            .collect()
    };
    Ok(Arc::new(digits))
}

/// A part of each URL as it was typed. With a `key`, the value of that in the query.
pub fn url_part(values: &ArrayRef, part: &str, key: Option<&str>) -> Result<ArrayRef> {
    if !URL.capture_names().any(|name| name == Some(part)) || (key.is_some() && part != "QUERY") {
        let names = Vec::from_iter(URL.capture_names().flatten()).join(", ");
        return Err(Error::failed(format!(
            "a URL has the parts {names}, and only QUERY takes a key"
        )));
    }
    parts(values, |_, url| {
        let found = URL.captures(url)?.name(part)?.as_str();
        key.map_or(Some(found), |key| {
            found.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
        })
    })
}

/// Each text as a map. Both separators are patterns, and a key that comes twice has its last value.
pub fn to_map(values: &ArrayRef, between_pairs: &str, after_key: &str) -> Result<ArrayRef> {
    let [between_pairs, after_key] =
        [between_pairs, after_key].map(|own| Regex::new(own).map_err(Error::failed));
    let (between_pairs, after_key) = (between_pairs?, after_key?);
    let names = MapFieldNames { entry: "entries".into(), key: "key".into(), value: "value".into() };
    let mut maps = MapBuilder::new(Some(names), StringBuilder::new(), StringBuilder::new());
    for text in &texts(values)? {
        let (mut keys, mut latest) = (Vec::new(), HashMap::new());
        for pair in text
            .into_iter()
            .flat_map(|text| between_pairs.split(text))
            .filter(|pair| !pair.is_empty())
        {
            let mut halves = after_key.splitn(pair, 2);
            let key = halves.next().unwrap_or_default();
            keys.extend(latest.insert(key, halves.next()).is_none().then_some(key));
        }
        for key in keys {
            maps.keys().append_value(key);
            maps.values().append_option(latest[key]);
        }
        maps.append(text.is_some()).map_err(Error::failed)?;
    }
    Ok(Arc::new(maps.finish()))
}
