//! What may be wrong with a CSV file that can still be read. The file is read as it stands, and its table
//! gets one warning for each kind of doubt.

use std::fmt::Display;
use std::sync::Once;

use crate::names::is_any;

/// A reason to think that a file's rows are not those that its author meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// There are rows above the header, below a header of their own on this line.
    RowsAbove(u64),
    /// A row has more fields than those around it, and its last ones are empty.
    LongRow,
    /// A row starts with a word such as `Total`.
    Totals,
}

/// Whether a spreadsheet or a report would label its row of totals so.
pub(crate) fn is_label_of_totals(value: &[u8]) -> bool {
    let labels = ["total", "totals", "grand total", "sum", "totale", "totaal", "summe", "gesamt"];
    is_any(value.strip_suffix(b":").unwrap_or(value).trim_ascii(), &labels)
}

/// The doubts that a table has been warned of.
#[derive(Debug)]
pub struct Warned([Once; 3]);

impl Default for Warned {
    fn default() -> Self {
        Self([const { Once::new() }; 3])
    }
}

impl Warned {
    /// Warns of a doubt about a line, if it is the first of its kind.
    pub fn warn(&self, file: impl Display, line: u64, doubt: Doubt) {
        match doubt {
            Doubt::RowsAbove(earlier) => self.0[0].call_once(|| tracing::warn!(
                "{file}: line {line} is read as the header, so the rows below the header on line {earlier} are left out. \
                 To read both parts, save them as two files in one directory"
            )),
            Doubt::LongRow => self.0[1].call_once(|| tracing::warn!(
                "{file}, line {line}: this row has more fields than others, and the last is empty, so that is dropped. \
                 If a value holds the separator, those after it are in the wrong columns. Put that value in double quotes"
            )),
            Doubt::Totals => self.0[2].call_once(|| tracing::warn!(
                "{file}, line {line}: this looks like a row of totals, and is read as any other row. \
                 If it sums up those above it, delete it"
            )),
        }
    }
}
