//! Splits JSON lines into cells. A cell is a value's own text, so no digit is lost on the way.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::blocks::Block;
use super::picker::Picker;
use super::{Cells, Span, scan};
use crate::names::excerpt;

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<F>(F);

impl<'de, F: FnMut(&str, &'de str)> Visitor<'de> for Members<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, value)) = map.next_entry::<Key<'de>, &'de RawValue>()? {
            (self.0)(&key.0, value.get());
        }
        Ok(())
    }
}

/// Calls `member` with the index, the key and the value's text for each member of an object. The
/// first members may be visited twice, if the fast scanner gives up.
#[inline]
pub fn members<'a>(
    object: &'a [u8],
    mut member: impl FnMut(usize, &str, &'a str),
) -> serde_json::Result<()> {
    let mut places = 0..;
    if str::from_utf8(object).is_ok_and(|text| {
        scan::members(text, |key, value| member(places.next().unwrap_or_default(), key, value))
    }) {
        return Ok(());
    }
    places = 0..;
    members_by_serde(object, |key, value| member(places.next().unwrap_or_default(), key, value))
}

#[cold]
pub(super) fn members_by_serde<'a>(
    object: &'a [u8],
    member: impl FnMut(&str, &'a str),
) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_slice(object);
    parser.deserialize_map(Members(member))?;
    parser.end()
}

/// The cell of a value that was found in `text`.
#[inline]
pub(crate) fn span_in(text: &[u8], value: &[u8]) -> Span {
    if value == b"null" {
        return Span::NULL;
    }
    let start = value.as_ptr().addr() - text.as_ptr().addr();
    Span::new(start, start + value.len())
}

/// The lines of a block that are not blank, with their numbers.
pub fn lines(block: &Block) -> impl Iterator<Item = (u64, Span, &[u8])> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', &block.text).chain([block.text.len()]);
    (block.first_line..).zip(ends).filter_map(move |(number, end)| {
        let start = std::mem::replace(&mut start, end + 1);
        let line = block.text[start..end].trim_ascii_end();
        (!line.is_empty()).then(|| (number, Span::new(start, start + line.len()), line))
    })
}

/// The cells of the members with these names. They are JSON: see [`unquote`].
pub(crate) fn split(block: Block, names: &[String]) -> Cells {
    let (mut cells, mut picker) = (Cells::new(names.len(), block.newlines + 1), Picker::new(names));
    for (number, span, line) in lines(&block) {
        match picker.read(&block.text, line) {
            Ok(true) => cells.push(span, number, |column| picker.cells[column]),
            Ok(false) => {}
            Err(error) => cells.push_fault(span, number, not_an_object(line, &error)),
        }
    }
    cells.text = block.text;
    cells
}

/// Like [`split`], for records that are given one by one. Each gets a row, and `text` is not copied
/// into the result.
pub fn split_each(text: &[u8], records: &[Span], names: &[String]) -> Cells {
    let (mut cells, mut picker) = (Cells::new(names.len(), records.len()), Picker::new(names));
    for span in records {
        let record = span.of(text).unwrap_or(b"{}");
        match picker.read(text, record) {
            Ok(_) => cells.push(*span, 0, |column| picker.cells[column]),
            Err(error) => cells.push_fault(*span, 0, not_an_object(record, &error)),
        }
    }
    cells
}

/// Replaces each cell that is a JSON object by its member at `path`. Any other cell becomes null.
pub fn descend(text: &[u8], cells: &mut [Span], path: &[String]) {
    for name in path {
        let mut picker = Picker::new(std::slice::from_ref(name));
        for cell in cells.iter_mut() {
            let is_object = cell.of(text).is_some_and(|object| picker.read(text, object).is_ok());
            *cell = if is_object { picker.cells[0] } else { Span::NULL };
        }
    }
}

pub(crate) fn not_an_object(record: &[u8], error: &serde_json::Error) -> String {
    let cause = error.to_string();
    let cause = cause.split(" at line ").next().unwrap_or_default();
    let remedy = if str::from_utf8(record).is_ok() {
        "Write one object on each line"
    } else {
        crate::misfit::ENCODING_REMEDY
    };
    format!("{} is not a JSON object ({cause:.100}). {remedy}", excerpt(record))
}

/// Unquotes the cells that are JSON strings, appending to `text` where they have escapes. Returns
/// the indices of the cells with an invalid escape.
pub fn unquote(text: &mut Vec<u8>, cells: &mut [Span]) -> Vec<usize> {
    let (mut broken, has_escapes) = (Vec::new(), memchr::memchr(b'\\', text).is_some());
    for (row, cell) in cells.iter_mut().enumerate() {
        let Some(quoted @ [b'"', inner @ .., b'"']) = cell.of(text) else {
            continue;
        };
        if !(has_escapes && inner.contains(&b'\\')) {
            *cell = Span { start: cell.start + 1, end: cell.end - 1 };
        } else if let Ok(value) = serde_json::from_slice::<String>(quoted) {
            *cell = Span::append(text, value.as_bytes());
        } else {
            broken.push(row);
        }
    }
    broken
}
