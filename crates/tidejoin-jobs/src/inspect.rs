//! What a checkpoint holds, and what an upgrade would do with it, for people and as JSON.

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use arrow::temporal_conversions::timestamp_ns_to_datetime;
use serde_json::{Map, Value, json};
use tidejoin_columnar::{Packed, batch_of};
use tidejoin_formats::Format;
use tidejoin_formats::write::encode;
use tidejoin_operators::{Error, EventTime, Result};
use tidejoin_plan::{Node, Plan, is_secret};
use tidejoin_runtime::{Checkpoint, Forecast, HeldRows, Verdict};

/// The plan, followed by what an upgrade to it would do.
pub(crate) fn forecast(plan: &Plan, forecast: &Forecast, is_json: bool) -> String {
    if !is_json {
        let warnings = forecast.warnings.iter().map(|warning| format!("warning: {warning}"));
        let lines = forecast.lines().into_iter().chain(warnings).map(|line| format!("  {line}\n"));
        return format!("{}with --upgrade\n{}", plan.explain(), String::from_iter(lines));
    }
    let verdict = |node: &Node| {
        let lineage = plan.lineage(node)?;

        let mut states = forecast.states.iter().filter(|state| state.verdict != Verdict::Dropped);
        let found = states.find(|state| {
            state.lineage.meaning == lineage.meaning && state.lineage.interval == lineage.interval
        });
        // A lookup in a static table stores nothing, and so loses nothing.
        Some(found.map_or(Verdict::Kept, |state| state.verdict).name())
    };
    let states = forecast
        .states
        .iter()
        .map(|state| json!({"name": state.name, "upgrade": state.verdict.name()}));
    let replayed =
        Map::from_iter(forecast.replayed.iter().map(|(name, rows)| (name.clone(), json!(rows))));
    let mut all = plan.explain_json(&verdict);
    all["upgrade"] = json!({"state": Vec::from_iter(states), "read_again": replayed, "warnings": forecast.warnings});
    format!("{all:#}\n")
}

/// A time in UTC, `"end"` once the input has ended, or null.
fn time(time: EventTime) -> Value {
    match time {
        EventTime::START => Value::Null,
        EventTime::END => json!("end"),
        _ => {
            json!(timestamp_ns_to_datetime(time.0).map(|time| time.format("%FT%T%.fZ").to_string()))
        }
    }
}

fn describe_held(checkpoint: &Checkpoint, held: &HeldRows<'_>) -> Result<Value> {
    let (mut rows, mut oldest) = (held.size.rows, None);
    if held.columns.is_some() {
        rows = 0;
        for page in checkpoint.rows::<Packed>(held)? {
            let page = page?;
            (rows, oldest) =
                (rows + page.times().len(), page.times().iter().copied().chain(oldest).min());
        }
    }
    Ok(
        json!({"name": held.name, "input": held.input, "rows": rows, "bytes": held.size.bytes, "oldest": oldest.map(time)}),
    )
}

fn describe(checkpoint: &Checkpoint) -> Result<Value> {
    let parts = checkpoint
        .job()
        .parts()
        .filter(|(subject, _)| !(subject.starts_with("the option") && is_secret(subject)));
    let tables = checkpoint.tables().into_iter().map(|(name, counts, watermark, partitions)| {
        let partitions = partitions.into_iter().map(|(id, cursor, watermark)| {
            // The cursor of Kafka starts with the offset, and that of a file names it.
            json!({"id": id, "offset": cursor.as_ref().and_then(|own| own.get(0).or(own.get("record"))), "watermark": time(watermark)})
        });
        let mut table = json!(counts);
        (table["watermark"], table["partitions"]) = (time(watermark), partitions.collect());
        (name, table)
    });
    let (number, workers, has_finished) = checkpoint.progress();
    Ok(json!({
        "checkpoint": number, "workers": workers, "finished": has_finished,
        "job": Map::from_iter(parts.map(|(subject, text)| (subject.into(), text.into()))),
        "sources": Map::from_iter(tables),
        "state": checkpoint.held().iter().map(|held| describe_held(checkpoint, held)).collect::<Result<Vec<_>>>()?,
    }))
}

fn in_words(all: &Value) -> String {
    let text = |value: &Value| {
        value.as_str().map_or_else(
            || if value.is_null() { "none".into() } else { value.to_string() },
            String::from,
        )
    };
    let (members, items) = (
        |name: &str| all[name].as_object().into_iter().flatten(),
        |list: &Value| list.as_array().cloned().unwrap_or_default(),
    );
    let ending = if all["finished"] == true { ", and the job has finished" } else { "" };
    let mut lines = vec![
        format!("checkpoint {}, taken by {} workers{ending}", all["checkpoint"], all["workers"]),
        "job".into(),
    ];
    lines.extend(members("job").map(|(subject, part)| format!("  {subject}: {}", text(part))));
    for (name, table) in members("sources") {
        let [read, late, rejected, watermark] =
            ["read", "late", "rejected", "watermark"].map(|key| text(&table[key]));
        lines.push(format!(
            "table {name}: {read} read, {late} late, {rejected} rejected, watermark {watermark}"
        ));
        for partition in items(&table["partitions"]) {
            let [id, offset, watermark] =
                ["id", "offset", "watermark"].map(|key| text(&partition[key]));
            lines.push(format!(
                "  {}: next offset {offset}, watermark {watermark}",
                if id.is_empty() { "its file" } else { &id }
            ));
        }
    }
    for held in items(&all["state"]) {
        let oldest = held["oldest"]
            .as_str()
            .map(|time| format!(", the oldest at {time}"))
            .unwrap_or_default();
        lines.push(format!(
            "state {}: {} rows of {} in {} bytes{oldest}",
            held["name"],
            held["rows"],
            text(&held["input"]),
            held["bytes"]
        ));
    }
    lines.join("\n") + "\n"
}

/// Describes the latest checkpoint in `state`.
pub fn summary(state: &str, is_json: bool) -> Result<String> {
    let all = Checkpoint::with(state, describe)?;
    Ok(if is_json { format!("{all:#}\n") } else { in_words(&all) })
}

/// The live rows of the state with this name, as CSV or as JSON lines.
pub fn rows(state: &str, name: &str, is_json: bool) -> Result<String> {
    let format = if is_json { Format::Json } else { Format::CSV };
    Checkpoint::with(state, |checkpoint| {
        let all = checkpoint.held();
        let held = all.iter().find(|held| held.name == name).ok_or_else(|| {
            let names = String::from_iter(all.iter().map(|held| format!("\n  {}", held.name)));
            Error::invalid(format!(
                "there is no state named '{name}'. The checkpoint has {}:{names}",
                all.len()
            ))
        })?;
        let mut text = Vec::new();
        for page in checkpoint.rows::<Packed>(held)? {
            let stored = page?.into_rows().to_batch()?;
            let fields = held.columns.into_iter().flatten().zip(stored.schema_ref().fields());
            let schema = Schema::new(Vec::from_iter(
                fields.map(|(name, field)| Field::clone(field).with_name(name)),
            ));
            let columns = stored.columns()[..schema.fields().len()].to_vec();
            let rows: RecordBatch = batch_of(&schema.clone().into(), columns, stored.num_rows())?;
            text.extend(encode(&schema, &rows, format, text.is_empty())?);
        }
        String::from_utf8(text).map_err(Error::failed)
    })
}

/// Copies the latest checkpoint in `state` to another place.
pub fn copy(state: &str, to: &str) -> Result<()> {
    if Checkpoint::with(state, |checkpoint| checkpoint.copy(to))? {
        tracing::warn!(
            "the job was not stopped cleanly, or is running. The output of this checkpoint is left for it to publish, and the copy goes on after that"
        );
    }
    Ok(())
}
