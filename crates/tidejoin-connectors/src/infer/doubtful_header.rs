//! Tells whether a CSV file seems to have no header, one of two lines, or one that was taken for a title. None is
//! certain, since names can be numbers and a row's values can all be missing. So the file is read as usual, with a
//! warning.

use tidejoin_formats::is_null_word;
use tidejoin_formats::text::Span;
use tidejoin_formats::text::header::Above;

use super::seen::Seen;

/// How many rows the header and the first row are compared with.
const SAMPLE_ROWS: usize = 100;

const NO_HEADER: &str = "the line above this is read as the header, but it has numbers or times as the rows do. \
    If it is a row, put a line of names above it";
const TWO_LINES: &str = "this is read as a row, but it has words where the next rows have numbers or times. \
    If the header takes two lines, delete the one that does not have the columns' names";
const ONE_COLUMN: &str = "the line above this is read as the header, and the one above that as a title. \
    If it is a row, put a line of names above it. If the file has just one column, name a separator that no value has, as in \
    CREATE TABLE t WITH ('path' = ..., 'csv.field-delimiter' = '~')";
pub(super) const SHORT_HEADER: &str = "a line with few names is taken for a title, and the next as the header. \
    If that one is a row, give every column a name in the first";

/// For each column to which `rows` give a type, whether its value in `line` is of a type too.
fn fits<'a>(
    line: impl Iterator<Item = Option<&'a [u8]>>,
    rows: impl Iterator<Item = &'a [Span]>,
    text: &[u8],
) -> Vec<(&'a [u8], bool)> {
    let typed = line.zip(rows).filter_map(|(value, column)| {
        let (value, mut seen) = (value?, Seen::default());
        let sample = column.iter().take(SAMPLE_ROWS).filter_map(|cell| cell.of(text));
        sample.for_each(|own| seen.see_bare(own));
        seen.has_type().then(|| {
            seen.see_bare(value);
            (value, seen.has_type())
        })
    });
    typed.collect()
}

/// Whether the names are years, or count up as the numbers that pandas gives to columns do.
fn are_numbered(names: &[(&[u8], bool)]) -> bool {
    let numbers = names.iter().filter_map(|(name, _)| lexical_core::parse::<i32>(name).ok());
    let numbers = Vec::from_iter(numbers);
    numbers.len() == names.len()
        && (numbers.iter().all(|number| (1900..2100).contains(number))
            || numbers.iter().copied().eq((0..).take(numbers.len())))
}

/// Whether a value that is of no type could be a name or a unit.
fn is_word(value: &[u8]) -> bool {
    let value = value.trim_ascii();
    value.first().is_some_and(|byte| !byte.is_ascii_digit() && !b"+-.?".contains(byte))
        && !is_null_word(value)
}

/// A warning about the first row of a file, whose first block has these `columns`.
pub(super) fn doubt<'a>(
    names: impl Iterator<Item = &'a str>,
    columns: &'a [Vec<Span>],
    text: &'a [u8],
    above: Option<Above>,
) -> Option<&'static str> {
    let names = names.map(|name| Some(name.as_bytes()));
    let header = fits(names, columns.iter().map(Vec::as_slice), text);
    let is_like_row = 2 * header.iter().filter(|(_, fits)| *fits).count() > header.len();
    if is_like_row && are_numbered(&header) {
        return None;
    } else if let Some(above) = above.filter(|_| is_like_row || header.is_empty()) {
        return Some(if above == Above::Title { ONE_COLUMN } else { SHORT_HEADER });
    } else if is_like_row {
        return Some(NO_HEADER);
    }
    let first = fits(
        columns.iter().map(|column| column.first()?.of(text)),
        columns.iter().map(|column| column.get(1..).unwrap_or_default()),
        text,
    );
    (!first.is_empty() && first.iter().all(|(value, fits)| !fits && is_word(value)))
        .then_some(TWO_LINES)
}
