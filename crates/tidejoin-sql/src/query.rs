//! One query on data that ends, with nothing declared.

use std::path::Path;

use tidejoin_connectors::{Endpoints, TableOptions};
use tidejoin_operators::{Error, Result};
use tidejoin_plan::Plan;

use crate::Given;
use crate::Script;
use crate::frontend::{EventTimes, PRINTED};

/// Plans the text of `tidejoin sql`. Its `SELECT` is written to `output`, or else printed.
///
/// The tables of quoted paths are first taken as static, with which any query can run. If the columns
/// that it joins by can bound all its state, they then become event times, and the files are streamed.
pub fn plan_query(text: &str, output: Option<&Path>, given: Given) -> Result<(Plan, Endpoints)> {
    let sink = TableOptions::output(output)?;
    // It has no variables, so each stands for itself.
    let mut script = Script::new(Path::new("the query"), text, |name| Some(format!("${{{name}}}")));
    script.given = given;
    let whole = script.plan_with(None, Some(EventTimes::new()))?;
    if let Some(table) =
        whole.0.tables.iter().find(|table| table.pace.is_endless || table.changelog.is_some())
    {
        return Err(Error::invalid(format!(
            "{} may change or never end, so the query would have no final result. Put it in a file, for tidejoin run",
            table.name
        )));
    }
    let compared = Some(whole.0.compared_columns()).filter(|columns| !columns.is_empty());
    let streamed = compared.and_then(|columns| script.plan_with(None, Some(columns)).ok());
    let is_bounded = |(plan, _): &(Plan, _)| plan.retention().0 == 0 && plan.is_runnable();
    let (mut plan, mut endpoints) = streamed.filter(is_bounded).unwrap_or(whole);
    match plan.sinks.iter().position(|own| own.name == PRINTED) {
        Some(index) => (plan.sinks[index].name, endpoints.sinks[index]) = ("output".into(), sink),
        None if output.is_some() => return Err(Error::invalid("--output needs a SELECT to write")),
        None => {}
    }
    Ok((plan, endpoints))
}
