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
use crate::{
    Aggregate, Column, Emits, Gives, Join, Node, Op, SortKey, Subquery, Windows, column_at,
    column_index,
};
use arrow::compute::SortOptions;
use datafusion_expr::Expr;

/// One sentence on how long a side's rows are kept.
fn sentence(keep: &Keep, other: &str) -> String {
    match keep {
        Keep::Nothing => "no row is kept, because no pair can meet the condition".into(),
        Keep::Whole => "every row is kept, because the table is static".into(),
        Keep::Current => {
            "a row is kept until it is taken back, so the state grows with the keys".into()
        }
        Keep::First(1) => {
            "a row is kept while it is the first of its key, so the state grows with the keys"
                .into()
        }
        Keep::First(rows) => format!(
            "a row is kept while it is among the first {rows} of its key, so the state grows with the keys"
        ),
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
        Keep::PerKey { against, rows, is_folded } => {
            let newer =
                if *rows == 1 { "a newer row".into() } else { format!("{rows} newer rows") };
            let totals =
                if *is_folded { ", and is then folded into that key's running totals" } else { "" };
            format!(
                "a row is kept until no frame has it and the watermark of {against} passes {newer} of its key{totals}, so the state grows with the keys"
            )
        }
        Keep::Unbounded { why, mend, .. } => {
            format!("UNBOUNDED: every row is kept until {other} ends, because {why}. {mend}")
        }
    }
}

fn describe_table(table: &Table) -> String {
    let Some((time, delay)) = table.watermark else {
        return if table.changelog == Some(Changelog::Upserts) {
            "the latest row of each key is kept"
        } else if table.upstream.has_stream || table.pace.is_endless {
            "no watermark"
        } else {
            "static"
        }
        .into();
    };
    let measured = if table.pace.is_measured { ", or more if measured" } else { "" };
    let ending = if table.pace.is_endless { "; may never end" } else { "" };
    let amending = match table.changelog {
        Some(Changelog::Changes | Changelog::Upserts) => format!(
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
            let steps = windows
                .step
                .map(|step| format!(" in steps of {}", length(step)))
                .unwrap_or_default();
            let time = if windows.is_of_panes { "those panes" } else { time };
            format!(
                "windows of {time}, {} long{steps}, every {}{clocks}",
                length(size),
                length(period)
            )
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
        Emits::OnceWithoutState if !node.timing.changes => "comes out once",
        Emits::OnceWithoutState => {
            "then comes out once; with --state, each change to it comes out, with _diff"
        }
        Emits::Changes if !node.timing.changes => "comes out with its first row",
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

fn describe_order(order: &[(usize, SortOptions)], columns: &[Column]) -> String {
    let keys = Vec::from_iter(order.iter().map(|(index, options)| (column_at(*index), *options)));
    describe_keys(&keys, columns)
}

fn describe_keys(order: &[SortKey], columns: &[Column]) -> String {
    let keys = order.iter().map(|(value, options)| {
        format!("{}{}", show(value, columns), if options.descending { " DESC" } else { "" })
    });
    if order.is_empty() {
        String::new()
    } else {
        format!(" by {}", Vec::from_iter(keys).join(", "))
    }
}

fn describe_subquery(gives: &Gives, columns: &[Column]) -> String {
    match gives {
        Gives::Aggregates(calls) => {
            let calls =
                calls.iter().map(|call| show(&Expr::AggregateFunction(call.clone()), columns));
            format!("lateral {}", Vec::from_iter(calls).join(", "))
        }
        Gives::Rows { is_single: true, .. } => "lateral single row".into(),
        Gives::Rows { order, wanted, .. } => {
            format!(
                "lateral rows {} to {}{}",
                wanted.start + 1,
                wanted.end,
                describe_keys(order, columns)
            )
        }
    }
}

fn write_join(
    out: &mut String,
    node: &Node,
    join: &Join,
    what: &str,
    indent: &str,
) -> std::fmt::Result {
    let conditions = show_all(join.all_conditions(), &node.input_columns());
    writeln!(
        out,
        "{indent}{what} on {}",
        if conditions.is_empty() { "true" } else { &conditions }
    )?;
    Side::BOTH.into_iter().try_for_each(|side| {
        let [own, other] = [side, side.other()].map(|side| &node.inputs[side as usize].label);
        writeln!(out, "{indent}  * {own}: {}.", sentence(&join.strategy.sides[side].keep, other))
    })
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
        Op::Unnest { column, .. } => writeln!(out, "{indent}unnest {}", columns[*column].name)?,
        Op::Union => writeln!(out, "{indent}union all")?,
        Op::Windows(windows) => {
            writeln!(out, "{indent}{}", describe_windows(windows, &columns, &indent))?
        }
        Op::Aggregate(aggregate) => {
            let (keys, values) = node.columns.split_at(aggregate.keys.len());
            writeln!(
                out,
                "{indent}group by {}{}{}",
                if keys.is_empty() { "nothing".into() } else { names(keys) },
                if values.is_empty() { "" } else { ": " },
                names(values)
            )?;
            describe_groups(aggregate, node)
                .iter()
                .try_for_each(|sentence| writeln!(out, "{indent}  * {sentence}."))?;
        }
        Op::Modes(modes) => writeln!(out, "{indent}{:?} of each interval", modes.mode)?,
        Op::Diagnosis(_) => writeln!(out, "{indent}diagnose")?,
        Op::Join(join) => {
            write_join(out, node, join, &format!("{} join", join.kind_name()), &indent)?
        }
        Op::Lateral(subqueries) => {
            for Subquery { join, gives } in subqueries {
                write_join(out, node, join, &describe_subquery(gives, &columns), &indent)?;
            }
            if subqueries.len() > 1 {
                writeln!(out, "{indent}  * these share one copy of {}.", node.inputs[1].label)?;
            }
        }
        Op::Over(over) => {
            let keys = names(over.keys.iter().map(|key| &columns[*key]));
            let keys = if keys.is_empty() { keys } else { format!(", for each {keys}") };
            writeln!(out, "{indent}over{}{keys}", describe_order(&over.order, &columns))?;
        }
        Op::Sort(sort) => {
            let limit = match sort.wanted {
                std::ops::Range { start: 0, end: u64::MAX } => String::new(),
                std::ops::Range { start, end: u64::MAX } => format!(", from row {}", start + 1),
                std::ops::Range { start, end } => format!(", rows {} to {end}", start + 1),
            };
            writeln!(out, "{indent}sort{}{limit}", describe_order(&sort.order, &columns))?;
        }
    }
    if let Some(sequencing) = node.sequencing() {
        writeln!(out, "{indent}  * {}.", sentence(&sequencing.keep, &node.inputs[0].label))?;
    }
    if node.timing.holds_frontier {
        writeln!(
            out,
            "{indent}  * its watermark waits until the input ends, so later steps hold their rows until then."
        )?;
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

    /// `upgrade` says what an upgrade would do with a node's state, if that is asked.
    pub fn explain_json(
        &self,
        upgrade: &dyn Fn(&Node) -> Option<&'static str>,
    ) -> serde_json::Value {
        let describe = |keep: &Keep, input: &Node, other: &Node| {
            let keep_ns =
                if let Keep::Until { keep, by_row: false, .. } = keep { Some(*keep) } else { None };
            let (is_bounded, reason) =
                (!matches!(keep, Keep::Unbounded { .. }), sentence(keep, &other.label));
            json!({"input": input.label, "bounded": is_bounded, "keep_ns": keep_ns, "reason": reason})
        };
        let (mut joins, mut ordered) = (Vec::new(), Vec::new());
        for input in self.queries() {
            input.node.walk(&mut |node| {
                for (join, kind) in node.joins() {
                    let sides = Side::BOTH.map(|side| {
                        let [own, other] =
                            [side, side.other()].map(|side| &node.inputs[side as usize]);
                        describe(&join.strategy.sides[side].keep, own, other)
                    });
                    let described = joins.push_mut(json!({"kind": kind, "sides": sides}));
                    if let Some(verdict) = upgrade(node) {
                        described["upgrade"] = verdict.into();
                    }
                }
                let keep = node.sequencing().map(|sequencing| &sequencing.keep);
                ordered.extend(keep.map(|keep| describe(keep, &node.inputs[0], &node.inputs[0])));
            });
        }
        let mut all = json!({ "joins": joins });
        if !ordered.is_empty() {
            all["ordered"] = ordered.into();
        }
        all
    }
}
