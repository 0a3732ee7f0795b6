//! The SQL that flags take, such as `--agg` and `--where`.

use arrow::datatypes::Field;
use tidejoin_formats::Clock;
use tidejoin_operators::Result;
use tidejoin_plan::{SinkInput, on_deep_stack};

use crate::{frontend, parse};

/// Plans `SELECT texts FROM matches`, where that table has these columns. `flag` is for errors. With no
/// `clock`, times that have no zone are in the first of the columns' zones that is not UTC.
pub fn plan_values(
    flag: &str,
    texts: &[String],
    fields: &[Field],
    clock: Option<&Clock>,
) -> Result<SinkInput> {
    // Each gets a line of its own, which an error then shows.
    let text = texts.join("\n,");
    let plan = || {
        let (query, spellings) = parse::select_list(&text, "matches")?;
        frontend::plan_on(query, spellings, fields, clock)
    };
    on_deep_stack(|| plan().map_err(|mistake| mistake.render(flag, &text)))
}
