//! Finds a CSV file's header and separator: they are the ones that have the columns asked for.

use tidejoin_operators::{Error, Result};

use super::blocks::Blocks;
use super::csv::{Dialect, Record, Records};
use crate::names::{excerpt, find_name};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may be.
const MOST_LINES: usize = 100;
const MOST_BYTES: usize = 4 << 20;

/// Reads up to the end of the header, and returns its names. There are none in an empty file.
///
/// A blank name becomes `columnN`, and one that is taken gets a number.
pub(crate) fn read_header(
    blocks: &mut Blocks,
    wanted: &[String],
    separator: Option<u8>,
) -> Result<Vec<String>> {
    let mut size = 16 << 10;
    let (dialect, end, fields) = loop {
        blocks.fill(size)?;
        let best = best_candidate(&blocks.pending, blocks.has_ended, wanted, separator);
        let is_last_try = blocks.has_ended || size >= MOST_BYTES;
        match best {
            Some((found, candidate)) if found == wanted.len() || is_last_try => break candidate,
            None if blocks.has_ended && blocks.pending.trim_ascii().is_empty() => {
                return Ok(Vec::new());
            }
            None if is_last_try => {
                return Err(Error::failed(
                    "no header was found. A CSV file starts with a row of column names",
                ));
            }
            _ => size *= 16,
        }
    };
    blocks.dialect = Some(dialect);
    blocks.cut(end);
    let mut taken = std::collections::HashSet::new();
    let names = fields.into_iter().zip(1..).map(|(field, number)| {
        let name = str::from_utf8(&field).map_err(|_| {
            Error::failed(format!(
                "the column name {} is not UTF-8. Save the file as UTF-8",
                excerpt(&field)
            ))
        })?;
        let name = if name.is_empty() { format!("column{number}") } else { name.to_owned() };
        Ok(if taken.insert(name.to_lowercase()) { name } else { format!("{name}_{number}") })
    });
    names.collect()
}

/// A dialect, where a record ends in it, and that record's fields.
type Candidate = (Dialect, usize, Vec<Vec<u8>>);

/// The first record that has the most of the wanted names, and how many that is.
fn best_candidate(
    text: &[u8],
    is_whole: bool,
    wanted: &[String],
    separator: Option<u8>,
) -> Option<(usize, Candidate)> {
    let newline = if text.contains(&b'\r') && !text.contains(&b'\n') { b'\r' } else { b'\n' };
    let mut best: Option<((usize, usize), Candidate)> = None;
    for &separator in separator.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref) {
        let dialect = Dialect { separator, newline };
        let (mut records, mut record) = (Records::new(text, dialect), Record::default());
        for _ in 0..MOST_LINES {
            if !records.read(&mut record) || (records.at >= text.len() && !is_whole) {
                break;
            }
            let mut fields: Vec<_> =
                record.fields.iter().map(|field| records.value(*field).trim_ascii()).collect();
            while fields.pop_if(|field| field.is_empty()).is_some() {}
            let names: Vec<_> = fields.iter().map(|field| String::from_utf8_lossy(field)).collect();
            let found = wanted.iter().filter(|name| find_name(&names, name).is_some()).count();
            // With no name to go by, the likeliest header is a row of several fields.
            let score = (found, fields.len().min(2));
            if !fields.is_empty() && best.as_ref().is_none_or(|(best, _)| score > *best) {
                let fields = fields.into_iter().map(<[u8]>::to_vec).collect();
                best = Some((score, (dialect, records.at.min(text.len()), fields)));
            }
            if found == wanted.len() {
                break;
            }
        }
    }
    best.map(|((found, _), candidate)| (found, candidate))
}
