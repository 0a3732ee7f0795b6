//! Queries on data that ends, whose results go to code in this process.

use arrow::datatypes::SchemaRef;
use tidejoin_connectors::{Destination, Endpoints, TableOptions};
use tidejoin_formats::{Format, OnError};
use tidejoin_graph::Stats;
use tidejoin_operators::{Error, Result};
use tidejoin_plan::{Diff, Plan, Settings, SinkInput, SinkPlan, Table, analysed, on_deep_stack};
use tidejoin_runtime::{Run, execute};

use crate::dataflow;

const OUTPUT: &str = "output";

/// A column of a result.
#[derive(Clone, Debug)]
pub struct ResultColumn {
    /// Its name.
    pub name: String,
    /// The column of the query's output that has its values, or else the numbers of their rows.
    pub index: usize,
    /// If the caller is to copy its values: the index of their input, and of their column there. The
    /// rows are numbered from 1.
    pub source: Option<(usize, usize)>,
}

/// How to make a result of a query's output.
#[derive(Clone, Debug)]
pub struct ResultLayout {
    /// The result's columns.
    pub columns: Vec<ResultColumn>,
    /// Whether the rows come in any order, each with its number in the first column.
    pub is_scattered: bool,
}

/// A plan that is ready to run, once it is told where its results go.
pub struct Prepared {
    pub(crate) plan: Plan,
    endpoints: Endpoints,
    /// For each result, the index of its sink and its layout.
    results: Vec<(usize, ResultLayout)>,
}

impl Prepared {
    pub(crate) fn new(
        tables: Vec<Table>,
        options: Vec<TableOptions>,
        results: Vec<(SinkInput, ResultLayout)>,
    ) -> Result<Self> {
        let (queries, layouts): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        let sink = |query| SinkPlan {
            name: OUTPUT.into(),
            diff: Diff::Added,
            on_error: OnError::Fail,
            inputs: vec![query],
        };
        let plan = Plan {
            tables,
            operators: Vec::new(),
            sinks: queries.into_iter().map(sink).collect(),
            fingerprint: Default::default(),
            settings: Settings::new(false),
            warnings: Vec::new(),
            origin: Default::default(),
        };
        let sinks = vec![TableOptions::written(Destination::Blackhole, None); layouts.len()];
        let plan = analysed(plan).map_err(|mistake| Error::invalid(mistake.message))?;
        Ok(Self {
            plan,
            endpoints: Endpoints { tables: options, sinks },
            results: layouts.into_iter().enumerate().collect(),
        })
    }

    /// That of a query of `tidejoin sql`, which has one result if it has a bare `SELECT`.
    pub fn of_query((plan, endpoints): (Plan, Endpoints)) -> Result<Self> {
        on_deep_stack(|| plan.check())?;
        plan.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let printed = endpoints
            .sinks
            .iter()
            .rposition(|sink| matches!(sink.destination, Destination::Stdout));
        let results = printed.into_iter().map(|sink| {
            let fields = plan.sinks[sink].inputs[0].schema.fields().iter().enumerate();
            let columns = fields.map(|(index, field)| ResultColumn {
                name: field.name().clone(),
                index,
                source: None,
            });
            (sink, ResultLayout { columns: columns.collect(), is_scattered: false })
        });
        Ok(Self { results: results.collect(), plan, endpoints })
    }

    /// For each result, the columns of its query's output, and how to make it of them.
    pub fn results(&self) -> Vec<(SchemaRef, ResultLayout)> {
        let schema = |sink: &SinkPlan| sink.schema(&sink.inputs[0]);
        self.results
            .iter()
            .map(|(sink, layout)| (schema(&self.plan.sinks[*sink]), layout.clone()))
            .collect()
    }

    /// The plan, with how long each side of each join keeps its rows.
    pub fn explain(&self) -> String {
        self.plan.explain()
    }

    /// Runs to the end of the input, and sends each result to its target.
    pub fn run(mut self, targets: Vec<TableOptions>, run: &Run) -> Result<Stats> {
        for ((sink, _), target) in self.results.iter().zip(targets) {
            self.endpoints.sinks[*sink] = target;
        }
        self.endpoints.tables.iter_mut().for_each(|table| table.cancel = run.cancel.clone());
        let printed = (Destination::Stdout, Format::CSV);
        execute(on_deep_stack(|| dataflow::build(&self.plan, &self.endpoints, &printed, run))?, run)
    }
}
