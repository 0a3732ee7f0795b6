//! The SQL that `tidejoin join --agg` takes.

use arrow::datatypes::Field;
use tidejoin_operators::Result;
use tidejoin_plan::{SinkInput, on_deep_stack};

use crate::{frontend, parse};

/// Plans `SELECT texts FROM matches`, where that table has these columns.
pub fn plan_aggregates(texts: &[String], fields: &[Field]) -> Result<SinkInput> {
    // Each gets a line of its own, which an error then shows.
    let text = texts.join("\n,");
    let plan = || {
        let (query, spellings) = parse::select_list(&text, "matches")?;
        frontend::plan_on(query, spellings, fields)
    };
    on_deep_stack(|| plan().map_err(|mistake| mistake.render("--agg", &text)))
}
