//! Tells whether a CSV file's first row looks like more of the header, as a row of units does, or the names
//! under a comment. It might also be a row whose values are all missing, so it only gets a warning.

use tidejoin_formats::text::Span;

use super::seen::Seen;

/// How many rows the first is compared with.
const SAMPLE_ROWS: usize = 100;

pub(super) const WARNING: &str = "this is read as a row, but it has words where the next rows have numbers \
    or times. If the header takes two lines, delete the one that does not have the columns' names";

/// Whether the first row has words, and nothing else, in the columns to which the next rows give a type.
pub(super) fn starts_with_header(columns: &[Vec<Span>], text: &[u8]) -> bool {
    let is_word = |column: &Vec<Span>| {
        let (first, mut seen) = (column.first()?.of(text)?, Seen::default());
        let next = column[1..].iter().take(SAMPLE_ROWS).filter_map(|cell| cell.of(text));
        next.for_each(|value| seen.see_bare(value));
        seen.has_type().then(|| {
            seen.see_bare(first);
            !seen.has_type() && !first.first().is_some_and(u8::is_ascii_digit)
        })
    };
    columns.iter().filter_map(is_word).reduce(|all, own| all && own) == Some(true)
}
