//! Finds a CSV file's header and separator: they are the ones that have the columns asked for.

use std::cmp::Reverse;
use std::collections::HashSet;

use tidejoin_operators::{Error, Result};

use super::blocks::Blocks;
use super::csv::{Dialect, Record, Records};
use super::{MOST_COLUMNS, Span};
use crate::Layout;
use crate::names::{excerpt, find_name};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may be.
const MOST_LINES: usize = 100;
const MOST_BYTES: usize = 4 << 20;

/// A line that was taken for a title, but could be a header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Above {
    /// It has text, and no separator.
    Title,
    /// It has several words, no number, and then empty fields.
    Words,
}

impl Above {
    fn of(line: &[u8], dialect: Dialect) -> Option<Self> {
        let fields = line.split(|byte| *byte == dialect.separator).map(<[u8]>::trim_ascii);
        let filled = Vec::from_iter(fields.clone().filter(|field| !field.is_empty()));
        let is_one_quoted =
            filled.first().is_some_and(|own| own.starts_with(b"\"") && !own.ends_with(b"\""));
        match (filled.len(), fields.count()) {
            (1, 1) => Some(Self::Title),
            (count @ 2.., all) if count < all && !is_one_quoted => {
                (!filled.iter().any(|field| field[0].is_ascii_digit())).then_some(Self::Words)
            }
            _ => None,
        }
    }
}

/// Reads up to the end of the header, and returns its names. There are none in an empty file.
pub fn read_header(blocks: &mut Blocks, layout: &Layout) -> Result<Vec<String>> {
    let mut size = 16 << 10;
    loop {
        blocks.fill(size)?;
        if let Some(names) = find_header(blocks, layout, false)? {
            return Ok(names);
        }
        size *= 16;
    }
}

/// Takes the header from the pending text, or returns `None` if more text is needed. With
/// `is_live`, more text may be slow to arrive, so a row with only some of the names is accepted
/// once another row follows.
///
/// A blank name becomes `columnN`. A duplicate gets a number, as does one in another letter case
/// unless it is asked for by that spelling.
pub fn find_header(
    blocks: &mut Blocks,
    layout: &Layout,
    is_live: bool,
) -> Result<Option<Vec<String>>> {
    let is_cut = is_live && !blocks.has_ended;
    let length = if is_cut {
        memchr::memrchr(b'\n', &blocks.pending).map_or(0, |at| at + 1)
    } else {
        blocks.pending.len()
    };
    let (text, wanted) = (&blocks.pending[..length], &layout.required);
    let has_enough_lines = is_live && memchr::memchr_iter(b'\n', text).nth(MOST_LINES).is_some();
    let is_last_try = blocks.has_ended || length >= MOST_BYTES || has_enough_lines;
    let (dialect, end, fields) = match best_candidate(text, blocks.has_ended || is_live, layout) {
        Some((found, candidate)) if found == wanted.len() || is_last_try => candidate,
        Some((found, candidate))
            if is_live && 2 * found >= wanted.len() && candidate.1 < length =>
        {
            candidate
        }
        None if blocks.has_ended && text.trim_ascii().is_empty() => {
            return Ok(Some(Vec::new()));
        }
        None if is_last_try => {
            return Err(Error::failed(
                "no header was found. A CSV file starts with a row of column names",
            ));
        }
        _ => return Ok(None),
    };
    if fields.len() > MOST_COLUMNS {
        return Err(Error::failed(format!(
            "the header has more than {MOST_COLUMNS} columns, the limit. Check the file's format"
        )));
    }
    let above = text[..end].trim_ascii_end().rsplit(|byte| *byte == dialect.newline).nth(1);
    blocks.above_header = above.and_then(|line| Above::of(line, dialect));
    blocks.earlier_header = earlier_header(&text[..end], dialect, &fields);
    blocks.dialect = Some(dialect);
    blocks.cut(end);
    let (mut taken, mut spelled) = (HashSet::new(), HashSet::new());
    let names = fields.into_iter().zip(1..).map(|(field, number)| {
        if field.contains(&0) {
            return Err(Error::failed(
                "the header has zero bytes, as UTF-16 does. Save the file as UTF-8, or name its encoding: \
                 in a job with 'encoding' = 'utf-16le', and in join as in --encoding utf-16le=utf-8. \
                 If it is compressed, end its name in .gz or .zst. If it is a workbook, save it as CSV",
            ));
        }
        let name = str::from_utf8(&field).map_err(|_| {
            Error::failed(format!(
                "the column name {} is not UTF-8. {}",
                excerpt(&field),
                crate::misfit::ENCODING_REMEDY
            ))
        })?;
        let name = if name.is_empty() { format!("column{number}") } else { name.to_owned() };
        let is_asked_for = spelled.insert(name.clone()) && wanted.contains(&name);
        let is_kept = taken.insert(name.to_lowercase()) || is_asked_for;
        Ok(if is_kept { name } else { format!("{name}_{number}") })
    });
    names.collect::<Result<_>>().map(Some)
}

/// The lines of another header with a row below it, and of the one with these `names`, which ends `text`.
/// More than half of the other's fields are among the names.
fn earlier_header(text: &[u8], dialect: Dialect, names: &[Vec<u8>]) -> Option<[u64; 2]> {
    let names = HashSet::<_>::from_iter(names.iter().map(|name| name.to_ascii_lowercase()));
    let (mut records, mut record) = (Records::new(text, dialect), Record::default());
    let (mut line, mut last, mut found) = (1, None, None);
    while records.read(&mut record) && records.at < text.len() {
        let values = record.fields.iter().map(|field| records.value(*field).trim_ascii());
        let filled = Vec::from_iter(values.filter(|value| !value.is_empty()));
        let shared = filled.iter().filter(|value| names.contains(&value.to_ascii_lowercase()));
        let (width, is_names) = (record.fields.len(), 2 * shared.count() > filled.len());
        if is_names {
            last = Some((line, width));
        } else if !filled.is_empty() {
            found = found.or(last.take().filter(|(_, own)| *own == width).map(|(line, _)| line));
        }
        line += 1 + record.inner_lines;
    }
    Some([found?, line])
}

/// A possible header: its dialect, the offset of its end, and its fields.
type Candidate = (Dialect, usize, Vec<Vec<u8>>);

/// The first record that has the most of the wanted names, and how many that is.
fn best_candidate(text: &[u8], is_whole: bool, layout: &Layout) -> Option<(usize, Candidate)> {
    let Layout { required: wanted, separator, .. } = layout;
    let newline = if text.contains(&b'\r') && !text.contains(&b'\n') { b'\r' } else { b'\n' };
    let separators = separator.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref);
    let dialects =
        separators.iter().map(|separator| Dialect { newline, ..Dialect::of(layout, *separator) });
    let starts = match wanted.is_empty().then(|| by_shape(text, dialects.clone())).flatten() {
        Some(start) => vec![start],
        None => dialects.map(|dialect| (dialect, 0)).collect(),
    };
    let mut best: Option<((usize, usize), Candidate)> = None;
    for (dialect, above) in starts {
        let (mut records, mut record) = (Records::new(text, dialect), Record::default());
        for row in 0..MOST_LINES {
            if !records.read(&mut record) || (records.at >= text.len() && !is_whole) {
                break;
            } else if row < above {
                continue;
            }
            let mut fields: Vec<_> =
                record.fields.iter().map(|field| records.value(*field).trim_ascii()).collect();
            while fields.pop_if(|field| field.is_empty()).is_some() {}
            let names: Vec<_> = fields.iter().map(|field| String::from_utf8_lossy(field)).collect();
            let found = wanted.iter().filter(|name| find_name(&names, name).is_some()).count();
            // With no name to go by, the likeliest header is a row of several fields.
            let score = (found, fields.len().min(2));
            if !fields.is_empty() && best.as_ref().is_none_or(|(best, _)| score > *best) {
                let after_space = |field: &Span| {
                    let (before, own) = text.split_at(text.len().min(field.start as usize));
                    own.starts_with(b" ") || before.ends_with(b" \"")
                };
                let is_spaced =
                    fields.len() > 1 && record.fields[1..fields.len()].iter().all(after_space);
                let (dialect, fields) = (
                    Dialect { is_spaced, ..dialect },
                    fields.into_iter().map(<[u8]>::to_vec).collect(),
                );
                best = Some((score, (dialect, records.at.min(text.len()), fields)));
            }
            if found == wanted.len() && best.is_some() {
                break;
            }
        }
    }
    best.map(|((found, _), candidate)| (found, candidate))
}

/// Whether a value is a number with at most one point or comma.
fn is_decimal(value: &[u8]) -> bool {
    let digits = value.strip_prefix(b"-").unwrap_or(value);
    let mut parts = digits.splitn(2, |byte| b".,".contains(byte));
    parts.all(|part| !part.is_empty() && part.iter().all(u8::is_ascii_digit))
}

/// With no names to go by: the dialect that gives a table, and how many records are above its header.
/// Those have at most half as many fields as most records do, or too few for a header if names follow them.
fn by_shape(text: &[u8], dialects: impl Iterator<Item = Dialect>) -> Option<(Dialect, usize)> {
    let shapes = dialects.filter_map(|dialect| {
        let (mut records, mut record) = (Records::new(text, dialect), Record::default());
        let (mut widths, mut lengths, mut has_numbers) = (Vec::new(), Vec::new(), Vec::new());
        let (mut fields, mut numbers) = (0, 0);
        while widths.len() < MOST_LINES && records.read(&mut record) {
            let is_filled = |field: &Span| !records.value(*field).trim_ascii().is_empty();
            widths.push(record.fields.iter().rposition(is_filled).map_or(0, |last| last + 1));
            lengths.push(record.fields.len());
            let is_number = |field: &Span| {
                let mut bytes = records.value(*field).iter();
                bytes.find(|byte| !b" +-.".contains(byte)).is_some_and(u8::is_ascii_digit)
            };
            has_numbers.push(record.fields.iter().any(is_number));
            fields += record.fields.len();
            numbers += record.fields.iter().filter(|own| is_decimal(records.value(**own))).count();
        }
        let count = |width: usize| widths.iter().filter(|own| **own == width).count();
        let filled = widths.iter().copied().filter(|width| *width > 0);
        let usual =
            filled.max_by_key(|width| (count(*width), *width)).filter(|width| *width > 1)?;
        let first = widths.iter().position(|width| 2 * width > usual)?;
        let is_names =
            |row: &usize| widths[*row] == usual && has_numbers[*row..].starts_with(&[false, true]);
        // A spreadsheet pads a note with empty fields, but a header's last name may be empty too.
        let is_note = |row: usize| {
            lengths[row] < usual
                || widths[row] == 0
                || has_numbers[row]
                || widths.get(row + 1) == Some(&0)
        };
        let above = (first..widths.len())
            .find(|row| widths[*row] >= usual || !(is_note(first) || is_note(*row)))
            .filter(is_names)
            .unwrap_or(first);
        let rows = (above..widths.len()).filter(|row| widths[*row] > 0);
        let misfits = rows.clone().filter(|row| lengths[*row] != lengths[above]).count();
        // A few bad rows do not speak against a dialect, and the last may be cut short.
        let is_ragged = 3 * misfits > rows.count();
        // Where two fit equally well, tabs are the least likely to be part of the values, and commas the most.
        // The wrong one also runs numbers into their neighbours.
        let likelihood = (100 * numbers / fields, usual, dialect.separator != b',');
        let doubt = (dialect.separator != b'\t', Reverse(likelihood));
        Some(((is_ragged, above, misfits, doubt), dialect))
    });
    shapes.min_by_key(|(rank, _)| *rank).map(|((_, above, ..), dialect)| (dialect, above))
}
