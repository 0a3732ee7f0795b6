//! Splits CSV into records and fields, as RFC 4180 has it.
//!
//! A quote is special only where a field starts. An empty field is null, quoted or not, so that a
//! file means the same however it was quoted. The splitter is our own because a bad record must be
//! reported with its line and its text, and an unclosed quote must not swallow the rows after it
//! in silence.

use super::blocks::Block;
use super::{Cells, Span};
use crate::doubt::is_label_of_totals;
use crate::{Doubt, Layout, Quoting};

/// The most fields in a record. This exceeds the limit on columns, since a spreadsheet can save
/// 16,384 fields with most of them empty.
const MOST_FIELDS: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    pub separator: u8,
    pub newline: u8,
    /// Whether spaces after a separator belong to it, as they do in the header.
    pub is_spaced: bool,
    pub quoting: Quoting,
}

macro_rules! of_a_quote {
    ($problem:literal) => {
        concat!(
            $problem,
            ". If no value is quoted, read the file as a table with 'csv.disable-quote-character' = 'true'"
        )
    };
}

/// The index of the quote that closes the one at `open`.
fn closing_quote(text: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    loop {
        at += memchr::memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

impl Dialect {
    pub const fn new(separator: u8) -> Self {
        Self { separator, newline: b'\n', is_spaced: false, quoting: Quoting::Assumed }
    }

    /// That of a table, with this separator.
    pub fn of(layout: &Layout, separator: u8) -> Self {
        Self { quoting: layout.quoting, ..Self::new(separator) }
    }

    fn opens_field(self, text: &[u8], quote: usize) -> bool {
        let before = text[..quote].iter().rev().find(|byte| **byte != b' ');
        self.quoting != Quoting::Off
            && before.is_none_or(|byte| *byte == self.separator || *byte == self.newline)
    }

    /// Whether a record of several lines is more likely that many rows of `width` fields.
    #[cold]
    fn has_swallowed_rows(self, record: &[u8], width: usize) -> bool {
        let is_row = |line: &[u8]| {
            !line.starts_with(b"\t") && memchr::memchr_iter(b'\t', line).count() + 1 == width
        };
        (self.separator, self.quoting) == (b'\t', Quoting::Assumed)
            && width > 1
            && record.split(|byte| *byte == self.newline).all(is_row)
    }

    /// The last line break that ends a record. `text` must begin at the start of a record.
    pub fn last_break(self, text: &[u8]) -> Option<usize> {
        let (mut unquoted, mut start, mut at) = (Vec::new(), 0, 0);
        while let Some(quote) = memchr::memchr(b'"', &text[at..]).map(|found| at + found) {
            at = quote + 1;
            if self.opens_field(text, quote) {
                unquoted.push(start..quote);
                at = closing_quote(text, quote).map_or(text.len(), |close| close + 1);
                start = at;
            }
        }
        unquoted.push(start..text.len());
        let last_in = |part: std::ops::Range<usize>| {
            Some(part.start + memchr::memrchr(self.newline, &text[part])?)
        };
        unquoted.into_iter().rev().find_map(last_in)
    }
}

/// One record, as `Records` found it.
#[derive(Default)]
pub(crate) struct Record {
    pub span: (usize, usize),
    pub fields: Vec<Span>,
    /// How many line breaks are inside the record's quoted fields.
    pub inner_lines: u64,
    pub problem: Option<&'static str>,
}

/// The records of a text, in order.
pub(crate) struct Records<'a> {
    text: &'a [u8],
    dialect: Dialect,
    /// Values with their doubled quotes unescaped. Their spans continue from the end of `text`.
    pub unescaped: Vec<u8>,
    /// Where the next record starts.
    pub at: usize,
    /// A bit for each separator, line break and quote not yet passed, in 64 bytes from `base`.
    marks: u64,
    base: usize,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a [u8], dialect: Dialect) -> Self {
        let mut records = Self { text, dialect, unescaped: Vec::new(), at: 0, marks: 0, base: 0 };
        records.mark_from(0);
        records
    }

    #[inline]
    fn mark_from(&mut self, base: usize) {
        let rest = &self.text[base..];
        let window = rest
            .first_chunk::<64>()
            .copied()
            .unwrap_or_else(|| std::array::from_fn(|i| rest.get(i).copied().unwrap_or(b' ')));
        let Dialect { separator, newline, .. } = self.dialect;
        // The compiler vectorizes this. The multiplication then gathers eight flags into a byte.
        let flags: [u8; 64] = std::array::from_fn(|i| {
            u8::from((window[i] == separator) | (window[i] == newline) | (window[i] == b'"'))
        });
        let bytes = flags
            .as_chunks::<8>()
            .0
            .iter()
            .map(|flags| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56);
        self.marks = bytes.rev().fold(0, |marks, byte| marks << 8 | byte);
        self.base = base;
    }

    /// The index of the next separator, line break or quote, or else the end of the text.
    #[inline]
    fn next_mark(&mut self) -> usize {
        while self.marks == 0 {
            if self.base + 64 >= self.text.len() {
                return self.text.len();
            }
            self.mark_from(self.base + 64);
        }
        let at = self.base + self.marks.trailing_zeros() as usize;
        self.marks &= self.marks - 1;
        at
    }

    fn next_unquoted_mark(&mut self) -> usize {
        loop {
            let at = self.next_mark();
            if self.text.get(at) != Some(&b'"') {
                return at;
            }
        }
    }

    /// Reads a field that has a quote at `quote`. Returns its value, if it is quoted, and its end.
    #[cold]
    fn field_with_quote(&mut self, quote: usize, record: &mut Record) -> (Option<Span>, usize) {
        if !self.dialect.opens_field(self.text, quote) {
            return (None, self.next_unquoted_mark());
        }
        let Some(close) = closing_quote(self.text, quote) else {
            record.problem = Some(of_a_quote!(
                "a quote is never closed. Close it, or double it if it is part of the text"
            ));
            return (None, self.text.len());
        };
        let mut has_doubled_quotes = false;
        while let Some(at) = Some(self.next_mark()).filter(|at| *at < close) {
            has_doubled_quotes |= self.text[at] == b'"';
            record.inner_lines += u64::from(self.text[at] == self.dialect.newline);
        }
        let end = self.next_unquoted_mark();
        if !self.text[close + 1..end].trim_ascii().is_empty() {
            record.problem = Some(match self.text[close - 1] {
                b'\\' => {
                    "a quote has a backslash before it, as Spark writes one by default. Double it instead, as Spark does with the option escape='\"'"
                }
                _ => of_a_quote!(
                    "there is text after a closing quote. Double a quote that is part of the text"
                ),
            });
        }
        if !has_doubled_quotes {
            return (Some(Span::new(quote + 1, close)), end);
        }
        let start = self.text.len() + self.unescaped.len();
        let mut bytes = self.text[quote + 1..close].iter();
        while let Some(byte) = bytes.next() {
            self.unescaped.push(*byte);
            if *byte == b'"' {
                bytes.next();
            }
        }
        (Some(Span::new(start, self.text.len() + self.unescaped.len())), end)
    }

    /// Reads the next record into `record`, and says whether there was one.
    #[inline]
    pub fn read(&mut self, record: &mut Record) -> bool {
        if self.at >= self.text.len() {
            return false;
        }
        record.fields.clear();
        (record.span.0, record.inner_lines, record.problem) = (self.at, 0, None);
        loop {
            let (start, mut end, mut quoted) = (self.at, self.next_mark(), None);
            if self.text.get(end) == Some(&b'"') {
                (quoted, end) = self.field_with_quote(end, record);
            }
            self.at = end + 1;
            if self.text.get(end) == Some(&self.dialect.separator) {
                if record.fields.len() < MOST_FIELDS {
                    record.fields.push(quoted.unwrap_or(Span::new(start, end)));
                } else {
                    record.problem = Some(
                        "the row has far more fields than the limit of 10,000 columns. Check the file's format",
                    );
                }
                continue;
            }
            while end > start && self.text[end - 1] == b'\r' {
                end -= 1;
            }
            record.fields.push(quoted.unwrap_or(Span::new(start, end)));
            record.span.1 = end;
            return true;
        }
    }

    pub fn value(&self, field: Span) -> &[u8] {
        let (start, end) = (field.start as usize, field.end as usize);
        field
            .of(self.text)
            .unwrap_or_else(|| &self.unescaped[start - self.text.len()..end - self.text.len()])
    }

    #[inline]
    fn are_blank(&self, fields: &[Span]) -> bool {
        fields.iter().all(|field| self.value(*field).iter().all(u8::is_ascii_whitespace))
    }
}

/// Takes the spaces off the start of a field that follows a separator, and has no quotes.
fn skip_spaces(text: &[u8], dialect: Dialect, cell: &mut Span) {
    let before = text.get((cell.start as usize).wrapping_sub(1));
    if let Some(value) = cell.of(text).filter(|_| before == Some(&dialect.separator)) {
        let spaces = value.iter().take_while(|byte| **byte == b' ').count();
        *cell = if spaces < value.len() {
            Span { start: cell.start + spaces as u32, ..*cell }
        } else {
            Span::NULL
        };
    }
}

/// Whether the first value of a record is a label such as `Total`.
fn starts_with_totals(text: &[u8], dialect: Dialect) -> bool {
    let (mut records, mut record) = (Records::new(text, dialect), Record::default());
    records.read(&mut record);
    let mut values = record.fields.iter().map(|field| records.value(*field).trim_ascii());
    values.find(|value| !value.is_empty()).is_some_and(is_label_of_totals)
}

/// The cells of the fields at the indices `picked`, in a file whose header has `width` fields.
pub(crate) fn split(block: Block, dialect: Dialect, width: usize, picked: &[usize]) -> Cells {
    let mut cells =
        Cells::new(picked.len(), (block.newlines + 1).min(block.text.len() / width.max(1)));
    let (mut records, mut record) = (Records::new(&block.text, dialect), Record::default());
    let mut line = block.first_line;
    // The fewest fields in a row, and the most with the first line that has them.
    let (mut fewest, mut most) = (usize::MAX, (0, line));
    while records.read(&mut record) {
        let (span, fields) = (Span::new(record.span.0, record.span.1), &record.fields);
        if let Some(problem) = record.problem {
            cells.push_fault(span, line, problem.to_owned());
        } else if record.inner_lines > 0
            && dialect.has_swallowed_rows(&block.text[record.span.0..record.span.1], width)
        {
            let problem = of_a_quote!("a quoted value spans lines that look like whole rows");
            cells.push_fault(span, line, format!("{problem}. If it is one value, give 'false'"));
        } else if records.are_blank(fields) {
            // A blank record is not a row.
        } else if fields.get(width..).is_some_and(|extra| records.are_blank(extra)) {
            fewest = fewest.min(fields.len());
            if fields.len() > most.0 {
                most = (fields.len(), line);
            }
            cells.push(span, line, |column| {
                let field = fields[picked[column]];
                if field.start == field.end { Span::NULL } else { field }
            });
        } else {
            let (count, separator) = (fields.len(), char::from(dialect.separator));
            let text = crate::names::excerpt(&block.text[record.span.0..record.span.1]);
            let remedy =
                if count < width { "Give every row all its fields" } else { "Name every column" };
            let fields = if count == 1 { "field" } else { "fields" };
            let problem = format!(
                "{text} has {count} {fields}, but the header names {width}. {remedy}, and quote a value that holds {separator:?}"
            );
            cells.push_fault(span, line, problem);
        }
        line += 1 + record.inner_lines;
    }
    cells.doubts.extend((most.0 > fewest).then_some((most.1, Doubt::LongRow)));
    // Totals end a file, so they end a block.
    if let Some((last, line)) = cells.records.last().zip(cells.lines.last())
        && starts_with_totals(last.of(&block.text).unwrap_or_default(), dialect)
    {
        cells.doubts.push((*line, Doubt::Totals));
    }
    let unescaped = records.unescaped;
    if dialect.is_spaced {
        cells.columns.iter_mut().flatten().for_each(|cell| skip_spaces(&block.text, dialect, cell));
    }
    cells.text = block.text;
    cells.text.extend(unescaped);
    cells
}

/// As [`split`], for records that are given one by one and have no header but `columns`. Each gets
/// a row, and the `wanted` values are added to `text`.
pub fn split_each(
    text: &mut Vec<u8>,
    spans: &[Span],
    dialect: Dialect,
    columns: &[String],
    wanted: &[String],
) -> Cells {
    let picked: Vec<_> =
        wanted.iter().filter_map(|name| columns.iter().position(|own| own == name)).collect();
    let (mut cells, mut record, mut values) =
        (Cells::new(picked.len(), spans.len()), Record::default(), Vec::new());
    for span in spans {
        let mut records = Records::new(span.of(text).unwrap_or_default(), dialect);
        if !records.read(&mut record) {
            cells.push(*span, 0, |_| Span::NULL);
        } else if let Some(problem) = record.problem {
            cells.push_fault(*span, 0, problem.to_owned());
        } else if record.fields.len() != columns.len() || records.at < records.text.len() {
            let shown = crate::names::excerpt(records.text);
            cells.push_fault(
                *span,
                0,
                format!(
                    "{shown} is not one line of {} fields. Give it the table's columns, in order",
                    columns.len()
                ),
            );
        } else {
            let fields = picked.iter().map(|index| match records.value(record.fields[*index]) {
                [] => Span::NULL,
                value => {
                    values.extend_from_slice(value);
                    Span::new(text.len() + values.len() - value.len(), text.len() + values.len())
                }
            });
            let fields: Vec<_> = fields.collect();
            cells.push(*span, 0, |column| fields[column]);
        }
    }
    text.extend(values);
    cells
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMAS: Dialect = Dialect::new(b',');

    fn read_all(text: &[u8]) -> Vec<(Vec<Vec<u8>>, usize, bool)> {
        let (mut records, mut record, mut all) =
            (Records::new(text, COMMAS), Record::default(), Vec::new());
        while records.read(&mut record) {
            let fields = record.fields.iter().map(|field| records.value(*field).to_vec()).collect();
            all.push((fields, records.at, record.problem.is_none()));
        }
        all
    }

    fn noise(rng: &mut fastrand::Rng, most: usize) -> Vec<u8> {
        (0..rng.usize(..most)).map(|_| b"aaaaab ,,\"\n\r"[rng.usize(..12)]).collect()
    }

    #[test]
    fn reads_what_the_csv_crate_writes() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let rows: Vec<Vec<_>> =
                (0..9).map(|_| (0..3).map(|_| noise(&mut rng, 30)).collect()).collect();
            let style = [::csv::QuoteStyle::Always, ::csv::QuoteStyle::Necessary][rng.usize(..2)];
            let ending = [::csv::Terminator::CRLF, ::csv::Terminator::Any(b'\n')][rng.usize(..2)];
            let mut writer = ::csv::WriterBuilder::new()
                .quote_style(style)
                .terminator(ending)
                .from_writer(vec![]);
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            let read: Vec<_> =
                read_all(&writer.into_inner().unwrap()).into_iter().map(|row| row.0).collect();
            assert_eq!(read, rows, "seed {seed}");
        }
    }

    #[test]
    fn blocks_are_cut_where_records_end_whatever_the_text() {
        for seed in 0..3_000 {
            let text = noise(&mut fastrand::Rng::with_seed(seed), 200);
            let ends = read_all(&text).into_iter().map(|(_, next, _)| next - 1);
            assert_eq!(
                COMMAS.last_break(&text),
                ends.rev().find(|end| *end < text.len()),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn faults_keep_their_lines() {
        let text = b"1,\"two\nlines\"\n\n,\n3\n4,5 \" wide,\n6,\"x\"y\n7,\"open\n8,9\n".to_vec();
        let cells = split(Block { text, first_line: 2, newlines: 9 }, COMMAS, 2, &[1]);
        assert_eq!(cells.lines, [2, 6, 7, 8, 9]);
        assert_eq!(cells.faults.iter().map(|fault| fault.row).collect::<Vec<_>>(), [1, 3, 4]);
        assert_eq!(cells.columns[0][2].of(&cells.text), Some(&b"5 \" wide"[..]));
    }
}
