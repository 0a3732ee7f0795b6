//! Builds the runtime's graph from a plan.
//!
//! Each node is built for the columns that its consumer wants, so no other column is decoded,
//! exchanged or stored. Steps that work row by row are fused into one operator.

mod afresh;
mod compile;
mod join;
mod output;
mod sources;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
pub(crate) use compile::compile;
use datafusion_expr::Expr;
use sources::Sources;
use tidejoin_columnar::{Columns, batch_of};
use tidejoin_connectors::{Destination, Format};
use tidejoin_operators::{Batch, Error, Output, Result};
use tidejoin_runtime::{Graph, Run, Stream};

use crate::plan::{Column, Node, Op, Plan, places_in};

type Step = Arc<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>;

/// Rows on their way: a stream, and the steps still to be taken on each of its batches.
struct Pipe {
    stream: Stream,
    steps: Vec<Step>,
    /// Which of its node's columns a batch has after the steps.
    places: Vec<usize>,
    /// How many columns of input position follow those.
    positions: usize,
}

/// What a consumer wants of a node.
#[derive(Clone)]
struct Wanted {
    places: BTreeSet<usize>,
    positions: bool,
}

fn schema(columns: &[Column], places: &[usize], positions: usize) -> SchemaRef {
    let types = places
        .iter()
        .map(|place| columns[*place].data_type.clone())
        .chain(vec![DataType::UInt64; positions]);
    Arc::new(Schema::new(
        types.map(|data_type| Field::new("", data_type, true)).collect::<Vec<_>>(),
    ))
}

impl Pipe {
    fn then(
        mut self,
        step: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Self {
        self.steps.push(Arc::new(step));
        self
    }

    /// Replaces the columns by `values`, which become the columns of `node` at `places`.
    fn compute(
        self,
        inputs: &[Column],
        values: &[&Expr],
        node: &Node,
        places: Vec<usize>,
        positions: usize,
    ) -> Result<Self> {
        let values = values
            .iter()
            .map(|value| compile(value, inputs, &self.places))
            .collect::<Result<Vec<_>>>()?;
        let (schema, first_position) =
            (schema(&node.columns, &places, positions), self.places.len());
        let computed = self.then(move |rows| {
            let mut columns =
                values.iter().map(|value| value.evaluate(&rows)).collect::<Result<Vec<_>>>()?;
            for (column, field) in columns.iter_mut().zip(schema.fields()) {
                *column = tidejoin_columnar::conform(column, field.data_type())?;
            }
            let padding = || Arc::new(UInt64Array::from_value(0, rows.num_rows())) as ArrayRef;
            columns.extend((0..positions).map(|at| {
                rows.columns().get(first_position + at).cloned().unwrap_or_else(padding)
            }));
            batch_of(&schema, columns, rows.num_rows())
        });
        Ok(Self { places, positions, ..computed })
    }

    /// Adds the operator that takes the steps and hands each batch to `last`.
    fn finish(
        self,
        graph: &mut Graph,
        last: impl Fn(RecordBatch, &mut Output) -> Result<()> + Send + Sync + 'static,
    ) -> Stream {
        let steps = self.steps;
        graph.stateless("rows", &[self.stream], move |batch, out| {
            last(steps.iter().try_fold(Columns::of(batch)?, |rows, step| step(rows))?, out)
        })
    }

    fn into_stream(self, graph: &mut Graph) -> Stream {
        self.finish(graph, |rows, out| {
            out.emit(0, Batch::new(Columns(rows)));
            Ok(())
        })
    }
}

struct Builder<'a> {
    graph: Graph,
    sources: Sources<'a>,
    /// Inside a static part of a query, whether each start reads that afresh.
    is_afresh: Option<bool>,
}

/// The graph of a plan, which opens nothing until it is run.
pub(crate) fn build(plan: &Plan, printed: &(Destination, Format), run: &Run) -> Result<Graph> {
    let mut graph = Graph::default();
    graph.fingerprint = plan.fingerprint.clone();
    let mut builder = Builder { sources: Sources::new(plan, &mut graph), graph, is_afresh: None };
    let mut streams = Vec::new();
    for sink in &plan.sinks {
        let inputs = sink.inputs.iter().map(|input| {
            let wanted =
                Wanted { places: (0..input.node.columns.len()).collect(), positions: false };
            let pipe = builder.pipe(&input.node, &wanted)?;
            let step = output::step(sink, input);
            Ok(pipe.then(step).into_stream(&mut builder.graph))
        });
        streams.push(inputs.collect::<Result<Vec<_>>>()?);
    }
    let Builder { mut graph, sources, .. } = builder;
    let inputs = sources.open(&mut graph, run.batch_size)?;
    output::check_paths(&plan.sinks, &inputs)?;
    for (sink, streams) in plan.sinks.iter().zip(streams) {
        graph.sink(&sink.name, &streams, output::make(sink, printed, &run.options)?);
    }
    Ok(graph)
}

impl Builder<'_> {
    /// The rows of `node`, with at least the wanted columns.
    fn pipe(&mut self, node: &Node, wanted: &Wanted) -> Result<Pipe> {
        let outer = self.is_afresh;
        self.is_afresh =
            outer.or(node.timing.is_static.then(|| self.sources.are_afresh(&node.tables())));
        let pipe = self.node(node, wanted);
        self.is_afresh = outer;
        pipe
    }

    fn node(&mut self, node: &Node, wanted: &Wanted) -> Result<Pipe> {
        let places = Vec::from_iter(wanted.places.iter().copied());
        match &node.op {
            Op::Scan { table, fate } => Ok(self.sources.scan(*table, *fate, wanted)),
            Op::Values(rows) => {
                sources::values(&mut self.graph, rows, wanted, self.is_afresh == Some(true))
            }
            Op::Filter(predicate) => {
                let needed = Wanted { places: &wanted.places | &places_in([predicate]), ..*wanted };
                let pipe = self.pipe(&node.inputs[0], &needed)?;
                let predicate = compile(predicate, &node.inputs[0].columns, &pipe.places)?;
                Ok(pipe.then(move |rows| {
                    arrow::compute::filter_record_batch(&rows, &predicate.test(&rows)?)
                        .map_err(Error::failed)
                }))
            }
            Op::Project(values) => {
                let values: Vec<_> = places.iter().map(|place| &values[*place]).collect();
                let pipe = self.pipe(
                    &node.inputs[0],
                    &Wanted { places: places_in(values.iter().copied()), ..*wanted },
                )?;
                let positions = pipe.positions;
                pipe.compute(&node.inputs[0].columns, &values, node, places, positions)
            }
            Op::Union => {
                let pipes = node
                    .inputs
                    .iter()
                    .map(|input| self.pipe(input, wanted))
                    .collect::<Result<Vec<_>>>()?;
                let positions = pipes.iter().map(|pipe| pipe.positions).max().unwrap_or_default();
                let values: Vec<_> = places.iter().copied().map(crate::plan::column_at).collect();
                let mut inputs = Vec::new();
                for (pipe, input) in pipes.into_iter().zip(&node.inputs) {
                    let alike = pipe.compute(
                        &input.columns,
                        &Vec::from_iter(&values),
                        node,
                        places.clone(),
                        positions,
                    )?;
                    inputs.push(alike.into_stream(&mut self.graph));
                }
                let stream = self.graph.union(&inputs);
                Ok(Pipe { stream, steps: Vec::new(), places, positions })
            }
            Op::Join(join) => self.join(node, join, wanted),
            Op::Modes(modes) => self.modes(node, modes, wanted),
        }
    }
}
