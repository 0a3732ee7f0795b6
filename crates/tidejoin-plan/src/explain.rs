//! A plan for people, and the state of its joins as JSON.

use std::fmt::Write;

use serde_json::json;
use tidejoin_formats::Changelog;
use tidejoin_graph::format_duration;
use tidejoin_operators::Side;
use tidejoin_operators::window::Windowing;

use crate::aggregate::aggregate_function;
use crate::plan::Plan;
use crate::show::{show, show_all};
use crate::table::Table;
use crate::times::Keep;
use crate::{Aggregate, Column, Emits, Join, Node, Op, Windows, column_index};

/// One sentence on how long a side's rows are kept.
fn sentence(keep: &Keep, other: &str) -> String {
    match keep {
        Keep::Nothing => "no row is kept, because no pair can meet the condition".into(),
        Keep::Whole => "every row is kept, because the table is static".into(),
        Keep::UntilLoaded => format!("no row is kept, once {other} is loaded"),
        Keep::Until { own, keep, against, because, .. } => {
            let offset = match keep {
                0 => String::new(),
                _ => format!(
                    " {} {}",
                    if *keep < 0 { '-' } else { '+' },
                    format_duration(i128::from(*keep).abs())
                ),
            };
            let because = if because.is_empty() {
                "of conditions elsewhere in the query".into()
            } else {
                because.join(" AND ")
            };
            format!(
                "a row is kept until the watermark of {against} passes its {own}{offset}, because {because}"
            )
        }
        Keep::Newest { against } => {
            format!(
                "a row is kept until the watermark of {against} passes a newer row of its key, so one row a key stays"
            )
        }
        Keep::Unbounded { why, mend, .. } => {
            format!("UNBOUNDED: every row is kept until {other} ends, because {why}. {mend}")
        }
    }
}

fn describe_table(table: &Table) -> String {
    let Some((time, delay)) = table.watermark else {
        return if table.upstream.has_stream || table.pace.is_endless {
            "no watermark"
        } else {
            "static"
        }
        .into();
    };
    let measured = if table.pace.is_measured { ", or more if measured" } else { "" };
    let ending = if table.pace.is_endless { "; may never end" } else { "" };
    let amending = match table.changelog {
        Some(Changelog::Changes) => format!(
            "; a row can be amended or deleted for {} of event time, and a later change is late",
            format_duration(delay.into())
        ),
        _ => String::new(),
    };
    format!(
        "watermark {} - {}{measured}{ending}{amending}",
        table.columns[time].field.name(),
        format_duration(delay.into())
    )
}

fn names<'a>(columns: impl IntoIterator<Item = &'a Column>) -> String {
    columns.into_iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ")
}

fn describe_windows(windows: &Windows, columns: &[Column], indent: &str) -> String {
    let (time, length) = (&columns[windows.time].name, |nanos: i64| format_duration(nanos.into()));
    match windows.windowing {
        Windowing::Sessions { gap } => {
            let keys: String =
                windows.keys.iter().map(|key| format!(", by {}", show(key, columns))).collect();
            format!(
                "sessions of {time} with a gap of {}{keys}\n{indent}  * a row is kept until the watermark of {time} reaches the end of its session.",
                length(gap)
            )
        }
        Windowing::Regular { size, period, .. } => {
            let zone = &windows.zone;
            let clocks = if zone.is_utc() {
                String::new()
            } else {
                format!(", by the clocks of {}", zone.name())
            };
            format!("windows of {time}, {} long, every {}{clocks}", length(size), length(period))
        }
        Windowing::Global => "one window".into(),
    }
}

/// When groups come out and how long they are kept, and what their state grows with.
fn describe_groups(aggregate: &Aggregate, node: &Node) -> [String; 2] {
    let input = &node.inputs[0];
    let until = match aggregate.closing {
        Some((key, _)) => {
            format!("until the watermark leaves no row to come with its {}", node.columns[key].name)
        }
        None => format!("until {} ends", input.label),
    };
    let coming_out = match aggregate.emits {
        Emits::Once => "then comes out once",
        Emits::OnceWithoutState => {
            "then comes out once; with --state, each change to it comes out, with _diff"
        }
        Emits::Changes => "each change to it comes out, with _diff",
    };
    let keeps_values = |call| {
        aggregate_function(call, &input.columns)
            .is_ok_and(|(function, _)| function.keeps_values(input.timing.changes))
    };
    let calls = aggregate.calls.iter().zip(&node.columns[aggregate.keys.len()..]);
    let growth = match names(calls.filter(|(call, _)| keeps_values(call)).map(|(_, column)| column))
    {
        none if none.is_empty() => "the state grows with the groups, not with the rows".into(),
        some => format!("the state grows with the different values in each group, for {some}"),
    };
    [format!("a group is kept {until}, and {coming_out}"), growth]
}

fn write_node(out: &mut String, node: &Node, tables: &[Table], depth: usize) -> std::fmt::Result {
    let (indent, columns) = ("  ".repeat(depth), node.input_columns());
    match &node.op {
        Op::Project(values) if values.iter().all(|value| column_index(value).is_some()) => {
            return write_node(out, &node.inputs[0], tables, depth);
        }
        Op::Project(values) => {
            let computed = values
                .iter()
                .filter(|value| column_index(value).is_none())
                .map(|value| show(value, &columns));
            writeln!(out, "{indent}compute {}", computed.collect::<Vec<_>>().join(", "))?;
        }
        Op::Scan { table, .. } => {
            writeln!(out, "{indent}read {} ({})", node.label, describe_table(&tables[*table]))?
        }
        Op::Values(rows) => writeln!(out, "{indent}{} given rows", rows.num_rows())?,
        Op::Filter(predicate) => writeln!(out, "{indent}filter {}", show(predicate, &columns))?,
        Op::Union => writeln!(out, "{indent}union all")?,
        Op::Windows(windows) => {
            writeln!(out, "{indent}{}", describe_windows(windows, &columns, &indent))?
        }
        Op::Aggregate(aggregate) => {
            let (keys, values) = node.columns.split_at(aggregate.keys.len());
            writeln!(
                out,
                "{indent}group by {}: {}",
                if keys.is_empty() { "nothing".into() } else { names(keys) },
                names(values)
            )?;
            describe_groups(aggregate, node)
                .iter()
                .try_for_each(|sentence| writeln!(out, "{indent}  * {sentence}."))?;
        }
        Op::Modes(modes) => writeln!(out, "{indent}{:?} of each interval", modes.mode)?,
        Op::Join(join) => {
            let conditions = show_all(join.all_conditions(), &columns);
            writeln!(
                out,
                "{indent}{} join on {}",
                join.kind_name(),
                if conditions.is_empty() { "true" } else { &conditions }
            )?;
            for side in Side::BOTH {
                let [own, other] =
                    [side, side.other()].map(|side| &node.inputs[side as usize].label);
                writeln!(
                    out,
                    "{indent}  * {own}: {}.",
                    sentence(&join.strategy.sides[side].keep, other)
                )?;
            }
        }
    }
    node.inputs.iter().try_for_each(|input| write_node(out, input, tables, depth + 1))
}

impl Plan {
    pub fn explain(&self) -> String {
        let mut out = String::new();
        for operator in &self.operators {
            let outputs: Vec<_> = self.tables[operator.outputs.clone()]
                .iter()
                .map(|table| table.name.as_str())
                .collect();
            for (port, input) in operator.inputs.iter().enumerate() {
                let keys: Vec<_> =
                    input.keys.iter().map(|key| show(key, &input.rows.node.columns)).collect();
                let routing = if input.is_broadcast {
                    ", on every worker".into()
                } else if keys.is_empty() {
                    String::new()
                } else {
                    format!(", by {}", keys.join(", "))
                };
                let written = writeln!(
                    out,
                    "give {} to port {port} of operator {} ({}){routing}, for ({})",
                    input.name,
                    operator.name,
                    operator.class,
                    outputs.join(", ")
                );
                written
                    .and_then(|()| write_node(&mut out, &input.rows.node, &self.tables, 1))
                    .expect("a string takes any text");
            }
        }
        for sink in &self.sinks {
            for input in &sink.inputs {
                let schema = sink.schema(input);
                let names: Vec<_> =
                    schema.fields().iter().map(|field| field.name().as_str()).collect();
                let written = writeln!(out, "write {} to {}", names.join(", "), sink.name);
                written
                    .and_then(|()| write_node(&mut out, &input.node, &self.tables, 1))
                    .expect("a string takes any text");
            }
        }
        out
    }

    pub fn explain_json(&self) -> String {
        let describe = |node: &Node, join: &Join| {
            let sides = Side::BOTH.map(|side| {
                let (keep, input) = (&join.strategy.sides[side].keep, &node.inputs[side as usize].label);
                let keep_ns = if let Keep::Until { keep, by_row: false, .. } = keep { Some(*keep) } else { None };
                let reason = sentence(keep, &node.inputs[side.other() as usize].label);
                json!({"input": input, "bounded": !matches!(keep, Keep::Unbounded { .. }), "keep_ns": keep_ns, "reason": reason})
            });
            json!({"kind": join.kind_name(), "sides": sides})
        };
        let mut joins = Vec::new();
        for input in self.queries() {
            input.node.walk(&mut |node| {
                if let Op::Join(join) = &node.op {
                    joins.push(describe(node, join));
                }
            });
        }
        format!("{:#}\n", json!({ "joins": joins }))
    }
}
