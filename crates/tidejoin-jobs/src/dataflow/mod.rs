//! Builds the runtime's graph from a plan.
//!
//! Each node is built for the columns that its consumer wants, so no other column is decoded,
//! exchanged or stored. Steps that work row by row are fused into one operator.

mod build_side;
mod decoder;
mod folders;
mod grouping;
mod join;
mod lateral;
mod measures;
mod naming;
mod ordered;
mod outline;
mod output;
mod overlaps;
mod python;
mod reloaded;
mod sharing;
mod sources;
mod unordered;
mod upserts;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_expr::Expr;
use sharing::Sharing;
use sources::Sources;
use tidejoin_columnar::{Columns, Keying, batch_of, unnamed, unnest};
use tidejoin_connectors::{Destination, Endpoints};
use tidejoin_formats::{Format, OnError};
use tidejoin_graph::Lineage;
use tidejoin_graph::{Graph, SinkCounters, StepCounters, Stream};
use tidejoin_operators::{Batch, Error, Output, Result};
use tidejoin_plan::{Column, Digest, Node, Op, Plan, columns_in, compile};
use tidejoin_runtime::Run;

type Step = Arc<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>;

/// Rows on their way: a stream, and the steps still to be taken on each of its batches.
#[derive(Clone)]
struct Pipe {
    stream: Stream,
    steps: Vec<Step>,
    /// Which of its node's columns a batch has after the steps.
    indices: Vec<usize>,
    tail: Tail,
}

/// What follows a node's columns in a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tail {
    /// This many columns of position in the input.
    Positions(usize),
    /// Whether each row is inserted or deleted. Nothing that needs positions takes such rows.
    Sign,
}

impl Tail {
    fn width(self) -> usize {
        if let Self::Positions(count) = self { count } else { 1 }
    }

    fn data_type(self) -> DataType {
        if self == Self::Sign { DataType::Int64 } else { DataType::UInt64 }
    }

    /// A column for rows that lack one: they come first, or are inserted.
    fn padding(self, rows: usize) -> ArrayRef {
        if self == Self::Sign {
            Arc::new(Int64Array::from_value(1, rows))
        } else {
            Arc::new(UInt64Array::from_value(0, rows))
        }
    }
}

/// What a consumer wants of a node.
#[derive(Clone, Default)]
struct Wanted {
    indices: BTreeSet<usize>,
    positions: bool,
}

impl Wanted {
    fn columns(&self) -> Vec<usize> {
        self.indices.iter().copied().collect()
    }
}

fn schema(columns: &[Column], indices: &[usize], tail: Tail) -> SchemaRef {
    let types = indices
        .iter()
        .map(|index| columns[*index].data_type.clone())
        .chain(vec![tail.data_type(); tail.width()]);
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

    /// Replaces the columns by `values`, which become the `columns` at `indices`.
    fn compute(
        self,
        inputs: &[Column],
        values: &[&Expr],
        columns: &[Column],
        indices: Vec<usize>,
        tail: Tail,
    ) -> Result<Self> {
        let values = values
            .iter()
            .map(|value| compile(value, inputs, &self.indices))
            .collect::<Result<Vec<_>>>()?;
        let (schema, first) = (schema(columns, &indices, tail), self.indices.len());
        let given = if self.tail.data_type() == tail.data_type() { self.tail.width() } else { 0 };
        let computed = self.then(move |rows| {
            let mut columns =
                values.iter().map(|value| value.evaluate(&rows)).collect::<Result<Vec<_>>>()?;
            for (column, field) in columns.iter_mut().zip(schema.fields()) {
                *column = tidejoin_columnar::conform(column, field.data_type())?;
            }
            columns.extend((0..tail.width()).map(|at| {
                if at < given {
                    Arc::clone(rows.column(first + at))
                } else {
                    tail.padding(rows.num_rows())
                }
            }));
            batch_of(&schema, columns, rows.num_rows())
        });
        Ok(Self { indices, tail, ..computed })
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

    /// Keys the rows for an operator to which their order makes no difference.
    fn keyed(self, graph: &mut Graph, keying: Keying) -> Stream {
        // Changes that overtake each other give the same result, but by stranger steps.
        let is_free = self.tail != Tail::Sign;
        let stream = self.finish(graph, move |rows, out| keying.apply(rows, out));
        if is_free {
            graph.spread(stream);
        }
        stream
    }

    fn into_stream(self, graph: &mut Graph) -> Stream {
        self.finish(graph, |rows, out| {
            out.emit(0, Batch::new(Columns(rows)));
            Ok(())
        })
    }
}

struct Builder<'a> {
    plan: &'a Plan,
    graph: Graph,
    /// One for each checkpointed operator so far, if the run keeps checkpoints.
    lineages: Vec<Option<Lineage>>,
    sources: Sources<'a>,
    sharing: &'a mut Sharing,
    /// Inside a static part of a query, whether each start reloads that.
    is_reloaded: Option<bool>,
    /// Whether the run keeps checkpoints.
    has_state: bool,
    /// Whether somebody may look at how the run stands.
    is_watched: bool,
    /// For each operator of regular windows, its output and its input.
    window_inputs: Vec<(Stream, Stream)>,
    /// The `LIMIT` that all the job's output passes, if there is one.
    last_limit: Option<Digest>,
}

/// The graph of a plan, which opens nothing until it is run.
pub(crate) fn build(
    plan: &Plan,
    endpoints: &Endpoints,
    printed: &(Destination, Format),
    run: &Run,
) -> Result<Graph> {
    let ranked = plan.with_ranks().map_err(|mistake| Error::invalid(mistake.message))?;
    let plan = ranked.as_ref().unwrap_or(plan);
    let mut sharing = Sharing::new(plan);
    if sharing.is_needed() {
        build_queries(plan, endpoints, run, &mut sharing)?;
    }
    let mut sharing = sharing.settled();
    let (Builder { mut graph, sources, lineages, .. }, streams) =
        build_queries(plan, endpoints, run, &mut sharing)?;
    (graph.fingerprint, graph.meaning) = (plan.fingerprint.clone(), plan.meaning());
    if run.options.state.is_some() {
        python::warn_of_broadcasts(plan, &sources);
    }
    let inputs = sources.open(&mut graph, run, plan.keeps_state())?;
    overlaps::check(endpoints, printed.1, &run.options, &inputs)?;
    for ((sink, target), (streams, counters)) in
        plan.sinks.iter().zip(&endpoints.sinks).zip(streams)
    {
        let made = output::make(sink, target, printed, &run.options, &counters)?;
        graph.counted_sink(&sink.name, &streams, made, counters);
    }
    graph.outline =
        run.options.state.as_ref().map(|_| outline::of(plan, &endpoints.sinks, &graph, lineages));
    Ok(graph)
}

/// The streams that go to a sink, and its counters.
type SinkStreams = (Vec<Stream>, Arc<SinkCounters>);

fn build_queries<'a>(
    plan: &'a Plan,
    endpoints: &'a Endpoints,
    run: &Run,
    sharing: &'a mut Sharing,
) -> Result<(Builder<'a>, Vec<SinkStreams>)> {
    let mut graph = Graph { max_state_bytes: plan.settings.max_state_bytes, ..Graph::default() };
    let (sources, has_state) =
        (Sources::new(plan, &endpoints.tables, &mut graph), run.options.state.is_some());
    let is_watched = run.status_view.is_some()
        || run.options.cluster.is_some()
        || run.options.processes.is_some();
    let mut builder = Builder {
        plan,
        lineages: Vec::new(),
        window_inputs: Vec::new(),
        sources,
        graph,
        sharing,
        is_reloaded: None,
        has_state,
        is_watched,
        last_limit: ordered::last_limit(plan),
    };
    plan.operators.iter().try_for_each(|operator| builder.python(plan, operator, &run.options))?;
    let mut streams = Vec::new();
    for (sink, target) in plan.sinks.iter().zip(&endpoints.sinks) {
        let counters = Arc::new(SinkCounters::new(sink.on_error == OnError::Reject));
        let inputs = sink.inputs.iter().map(|input| {
            let wanted =
                Wanted { indices: (0..input.node.columns.len()).collect(), positions: false };
            let mut pipe = builder.pipe(&input.node, &wanted)?;
            if sink.diff_column().is_some() && pipe.tail != Tail::Sign {
                pipe = pipe.then(|rows| {
                    unnamed(
                        [rows.columns(), &[Tail::Sign.padding(rows.num_rows())]].concat(),
                        rows.num_rows(),
                    )
                });
            }
            let step = output::step(sink, input, Arc::clone(&counters));
            let stream = pipe.then(step).into_stream(&mut builder.graph);
            if sink.diff_column().is_none() && output::is_parallel(target) {
                builder.graph.spread(stream);
            }
            Ok(stream)
        });
        streams.push((inputs.collect::<Result<Vec<_>>>()?, counters));
    }
    Ok((builder, streams))
}

impl Builder<'_> {
    /// The counters of a step, if they may be looked at.
    fn step(&mut self, name: String) -> Option<Arc<StepCounters>> {
        self.is_watched.then(|| self.graph.step_counters(name))
    }

    /// The rows of `node`, with at least the wanted columns.
    fn pipe(&mut self, node: &Node, wanted: &Wanted) -> Result<Pipe> {
        let outer = self.is_reloaded;
        self.is_reloaded =
            outer.or(node.timing.is_static.then(|| self.sources.are_reloaded(&node.tables())));
        let pipe = self.shared_node(node, wanted);
        self.is_reloaded = outer;
        let plan = self.plan;
        self.trace(|| plan.lineage(node));
        pipe
    }

    fn node(&mut self, node: &Node, wanted: &Wanted) -> Result<Pipe> {
        let indices = wanted.columns();
        match &node.op {
            Op::Scan { table, .. } if node.timing.is_upserted => {
                self.upserted(node, *table, wanted)
            }
            Op::Scan { table, fate } => {
                Ok(self.sources.scan(*table, *fate, node.timing.changes, wanted))
            }
            Op::Values(rows) => {
                sources::values(&mut self.graph, rows, wanted, self.is_reloaded == Some(true))
            }
            Op::Filter(predicate) => {
                let needed =
                    Wanted { indices: &wanted.indices | &columns_in([predicate]), ..*wanted };
                let pipe = self.pipe(&node.inputs[0], &needed)?;
                let columns = &node.inputs[0].columns;
                let counters =
                    self.step(format!("filter {:.200}", tidejoin_plan::show(predicate, columns)));
                let predicate = compile(predicate, columns, &pipe.indices)?;
                Ok(pipe.then(move |rows| {
                    let kept = arrow::compute::filter_record_batch(&rows, &predicate.test(&rows)?)
                        .map_err(Error::failed)?;
                    counters
                        .iter()
                        .for_each(|counters| counters.add(rows.num_rows(), kept.num_rows()));
                    Ok(kept)
                }))
            }
            Op::Project(values) => {
                let values: Vec<_> = indices.iter().map(|index| &values[*index]).collect();
                let pipe = self.pipe(
                    &node.inputs[0],
                    &Wanted { indices: columns_in(values.iter().copied()), ..*wanted },
                )?;
                let tail = pipe.tail;
                pipe.compute(&node.inputs[0].columns, &values, &node.columns, indices, tail)
            }
            Op::Union => {
                let pipes = node
                    .inputs
                    .iter()
                    .map(|input| self.pipe(input, wanted))
                    .collect::<Result<Vec<_>>>()?;
                let widest = pipes.iter().map(|pipe| pipe.tail.width()).max().unwrap_or_default();
                let tail = if node.timing.changes { Tail::Sign } else { Tail::Positions(widest) };
                let values: Vec<_> =
                    indices.iter().copied().map(tidejoin_plan::column_at).collect();
                let mut inputs = Vec::new();
                for (pipe, input) in pipes.into_iter().zip(&node.inputs) {
                    let alike = pipe.compute(
                        &input.columns,
                        &Vec::from_iter(&values),
                        &node.columns,
                        indices.clone(),
                        tail,
                    )?;
                    inputs.push(alike.into_stream(&mut self.graph));
                }
                let stream = self.graph.union(&inputs);
                Ok(Pipe { stream, steps: Vec::new(), indices, tail })
            }
            &Op::Unnest { column, is_outer } => {
                let indices = wanted.indices.iter().copied().chain([column]).collect();
                let pipe = self.pipe(&node.inputs[0], &Wanted { indices, ..*wanted })?;
                let (indices, tail) = (pipe.indices.clone(), pipe.tail);
                let index = indices.iter().position(|own| *own == column).unwrap_or_default();
                let inputs = vec![pipe.into_stream(&mut self.graph).local()];
                let build = move |_| Ok(unnest(index, is_outer));
                let stream = self.graph.unstored_operator("unnest", inputs, build);
                Ok(Pipe { stream, steps: Vec::new(), indices, tail })
            }
            Op::Join(join) => self.join(node, join, wanted),
            Op::Windows(windows) => self.windows(node, windows, wanted),
            Op::Aggregate(aggregate) => self.aggregate(node, aggregate, wanted),
            Op::Lateral(subqueries) => self.lateral(node, subqueries, wanted),
            Op::Over(over) => self.over(node, over, wanted),
            Op::Sort(sort) => self.sort(node, sort, wanted),
            Op::Diagnosis(join) => self.diagnosis(node, join, wanted),
            Op::Modes(modes) => self.modes(node, modes, wanted),
        }
    }
}
