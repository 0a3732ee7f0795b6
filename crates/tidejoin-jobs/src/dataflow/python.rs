//! The Python operators of a plan.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use tidejoin_columnar::Keying;
use tidejoin_graph::{Input, Route, SourceStreams};
use tidejoin_operators::{Error, Result};
use tidejoin_plan::{Fate, Node, Op, OperatorInput, OperatorPlan, Plan, column_index};
use tidejoin_python::{InputTable, Kind, OutputTable, Python, address_marker, port_of};
use tidejoin_runtime::Options;

use super::grouping::time_at;
use super::sources::Sources;
use super::{Builder, Pipe, Tail, Wanted, compile};

/// The table that a node is all of.
fn whole_table(node: &Node) -> Option<usize> {
    match &node.op {
        Op::Scan { table, fate: Fate::Accepted } => Some(*table),
        Op::Project(values)
            if values.iter().enumerate().all(|(at, value)| column_index(value) == Some(at)) =>
        {
            whole_table(&node.inputs[0])
        }
        _ => None,
    }
}

/// Warns of each static input that is broadcast beside a stream, and that a restart will not give again.
pub(super) fn warn_of_broadcasts(plan: &Plan, sources: &Sources<'_>) {
    for OperatorPlan { name, inputs, .. } in &plan.operators {
        let (statics, streams): (Vec<_>, Vec<_>) =
            inputs.iter().partition(|input| input.rows.node.timing.is_static);
        for input in statics.into_iter().filter(|input| input.is_broadcast && !streams.is_empty()) {
            if !sources.are_reloaded(&input.rows.node.tables()) {
                tracing::warn!(
                    "operator {name} gets {} only once, and not again after a restart. Keep those rows in its snapshot",
                    input.name
                );
            }
        }
    }
}

impl Builder<'_> {
    fn operator_input(&mut self, plan: &Plan, input: &OperatorInput) -> Result<Input> {
        let (node, lag) = (&input.rows.node, Some(input.rows.node.timing.widest_lag()));
        let indices: Vec<_> = (0..node.columns.len()).collect();
        let marked = whole_table(node).filter(|table| {
            plan.tables[*table].producer.is_some()
                && plan.tables[*table].columns.len() == indices.len()
        });
        let (stream, tail) = match marked.and_then(|table| self.sources.marked(table)) {
            Some(stream) => (stream, Tail::Positions(0)),
            None => {
                let pipe = self.pipe(
                    node,
                    &Wanted { indices: indices.iter().copied().collect(), positions: false },
                )?;
                let tail = pipe.tail;
                (pipe.into_stream(&mut self.graph), tail)
            }
        };
        if input.keys.is_empty() {
            return Ok(Input {
                stream,
                route: if input.is_broadcast { Route::Broadcast } else { Route::Local },
                lag,
            });
        }
        let keys = input.keys.iter().map(|key| Ok((compile(key, &node.columns, &indices)?, true)));
        let keying = Arc::new(Keying::new(
            keys.collect::<Result<_>>()?,
            None,
            (0..indices.len() + tail.width()).collect(),
        ));
        let keyed = self.graph.operator("keys", vec![stream.local()], move |share| {
            let keying = Arc::clone(&keying);
            Ok(Box::new(tidejoin_operators::Stateless(
                move |batch, out: &mut tidejoin_operators::Output| {
                    let rows = tidejoin_columnar::Columns::of(batch)?;
                    match address_marker(&rows, share.workers)? {
                        Some(marker) => out.emit(0, marker),
                        None => keying.apply(rows, out)?,
                    }
                    Ok(())
                },
            )))
        });
        self.trace(|| None);
        Ok(keyed.by_key(lag))
    }

    fn interval_input(&mut self, input: &OperatorInput, is_left: bool) -> Result<Input> {
        let (node, indices) = (&input.rows.node, Vec::from_iter(0..input.rows.node.columns.len()));
        let (time, lag) = node.timing.event_time(&node.columns).filter(|_| !node.timing.changes && !input.is_broadcast).ok_or_else(|| {
            Error::invalid(format!("{} must have an event time with a watermark, and neither change nor be BROADCAST", input.name))
        })?;
        let pipe: Pipe = self.pipe(
            node,
            &Wanted { indices: indices.iter().copied().collect(), positions: !is_left },
        )?;
        let keys = input.keys.iter().map(|key| Ok((compile(key, &node.columns, &indices)?, false)));
        let keying = Keying {
            positions: indices.len()..indices.len() + pipe.tail.width(),
            is_preserved: is_left,
            ..Keying::new(
                keys.collect::<Result<_>>()?,
                Some(time_at(time, &node.columns[time].data_type)),
                indices.clone(),
            )
        };
        Ok(pipe.finish(&mut self.graph, move |rows, out| keying.apply(rows, out)).by_key(Some(lag)))
    }

    pub(super) fn python(
        &mut self,
        plan: &Plan,
        operator: &OperatorPlan,
        options: &Options,
    ) -> Result<()> {
        let (name, range) = (format!("operator {}", operator.name), operator.range);
        if !operator.file.is_file() {
            return Err(Error::invalid(format!(
                "there is no file {}. Its path starts at the job file",
                operator.file.display()
            ))
            .at(&name));
        }
        let inputs = operator.inputs.iter().map(|input| InputTable {
            name: input.name.clone(),
            schema: input.schema(),
            is_keyed: !input.keys.is_empty(),
            is_static: input.rows.node.timing.is_static && input.rows.node.timing.endless.is_none(),
            is_reloaded: input.rows.node.timing.is_static
                && self.sources.are_reloaded(&input.rows.node.tables()),
        });
        let inputs = inputs.collect();
        let outputs = plan.tables[operator.outputs.clone()].iter().map(|table| {
            let fields = table
                .columns
                .iter()
                .map(|column| Field::clone(&column.field).with_nullable(!column.not_null));
            let (schema, counters) = (
                Schema::new(fields.collect::<Vec<_>>()).into(),
                self.graph.source_counters(&table.name),
            );
            OutputTable { name: table.name.clone(), schema, watermark: table.watermark, counters }
        });
        let from_environment =
            || std::env::var_os("TIDEJOIN_PYTHON").filter(|path| !path.is_empty()).map(Into::into);
        let python = Arc::new(Python {
            name: operator.name.clone(),
            interpreter: options
                .python
                .clone()
                .or_else(from_environment)
                .unwrap_or_else(|| "python3".into()),
            timeout: plan.settings.python_timeout,
            file: operator.file.clone(),
            class: operator.class.clone(),
            parameters: operator.parameters.iter().cloned().collect(),
            inputs,
            outputs: outputs.collect(),
        });
        let stream = if !python.is_interval_logic()? {
            let inputs = operator
                .inputs
                .iter()
                .map(|input| self.operator_input(plan, input))
                .collect::<Result<_>>()?;
            self.graph.stored_operator(name, inputs, move |share| python.operator(share))
        } else if let ([left, right], 1) = (&operator.inputs[..], operator.outputs.len())
            && left.keys.len() == right.keys.len()
        {
            let inputs = [(left, true), (right, false)].map(|(input, is_left)| {
                self.interval_input(input, is_left).map_err(|error| error.at(&name))
            });
            self.graph.operator(name, inputs.into_iter().collect::<Result<_>>()?, move |share| {
                python.intervals(range, share)
            })
        } else {
            return Err(Error::invalid("an IntervalLogic takes two inputs with as many PARTITION BY columns each, and has one output").at(name));
        };
        self.trace(|| Some(plan.operator_lineage(operator)));
        for (port, table) in operator.outputs.clone().enumerate() {
            let [accepted, late, rejected, marked] =
                [Kind::Rows, Kind::Late, Kind::Rejected, Kind::Marked]
                    .map(|kind| stream.sibling(port_of(port, kind)));
            self.sources.produce(table, SourceStreams { accepted, late, rejected }, marked);
        }
        Ok(())
    }
}
