//! Escapes CSV so that a spreadsheet never mistakes text for a formula.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::DataType;
use tidejoin_operators::Result;

use super::cells::{as_text, map_columns, named};

/// Without it, Excel reads the file in the encoding of its region.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";

fn is_formula(text: &str) -> bool {
    let is_number =
        || text.ends_with(|c: char| c.is_ascii_digit()) && text.trim_start().parse::<f64>().is_ok();
    let signs = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    text.starts_with(['\t', '\r', '\n']) || (text.trim_start().starts_with(signs) && !is_number())
}

/// The text with an apostrophe wherever a formula could start. A spreadsheet that is set to another
/// separator than the file's cuts a value there, quoted or not, so each such part counts as a cell.
fn inert(text: &str) -> Cow<'_, str> {
    let parts = || text.split_inclusive([',', ';', '\t', '\r', '\n']);
    let is_live = |at: usize, part: &str| {
        if at == 0 {
            is_formula(text)
        } else {
            is_formula(part.trim_matches(['"', ',', ';', '\t', '\r', '\n']))
        }
    };
    if !parts().enumerate().any(|(at, part)| is_live(at, part)) {
        return text.into();
    }
    let marked =
        parts().enumerate().flat_map(|(at, part)| [if is_live(at, part) { "'" } else { "" }, part]);
    marked.collect::<String>().into()
}

/// Escapes any formulas in the column names and the values. The columns must not be nested.
pub fn defuse(rows: &RecordBatch) -> Result<RecordBatch> {
    map_columns(rows.schema_ref(), rows, |field, array| {
        let name = inert(field.name());
        if matches!(array.data_type(), DataType::Timestamp(..)) || array.data_type().is_integer() {
            return Ok(named(&name, Arc::clone(array)));
        }
        let values: StringArray =
            as_text(field, array)?.iter().map(|value| value.map(inert)).collect();
        Ok(named(&name, Arc::new(values)))
    })
}

#[cfg(test)]
mod tests {
    use super::inert;

    #[test]
    fn only_what_could_be_a_formula_changes() {
        for same in ["", "Li, Wei", "a=b", "-5", "+1.5e-3", "2026-03-04", "x, -7", "a@b.org"] {
            assert_eq!(inert(same), same);
        }
        for (text, safe) in [
            ("=1+1", "'=1+1"),
            ("  @SUM(A1)", "'  @SUM(A1)"),
            ("-2+3", "'-2+3"),
            ("-inf", "'-inf"),
            ("\t=1", "'\t'=1"),
            ("x;=A1;y", "x;'=A1;y"),
            ("x\n+A1", "x\n'+A1"),
        ] {
            assert_eq!(inert(text), safe);
        }
    }
}
