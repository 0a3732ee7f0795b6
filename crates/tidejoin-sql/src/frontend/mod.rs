//! Plans the statements of a job, with DataFusion for names, types and subqueries.
//!
//! A query's syntax tree is first cleared of what we do not run and of Flink's own spellings. The
//! plan that comes back is then lowered to ours, and any node without a counterpart is refused.

mod arithmetic;
mod asof;
mod catalog;
mod declare;
mod flink;
mod functions;
mod grouping;
mod interval;
mod lower;
mod operator;
mod refuse;
mod rewrite;
mod time_functions;
mod using;
mod window_node;
mod windows;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, Field, Schema};
pub(crate) use asof::ASOF_MARKER;
use catalog::{Catalog, Relation};
use datafusion_common::ScalarValue;
use datafusion_expr::{LogicalPlanBuilder, lit};
use datafusion_sql::sqlparser::ast::{Ident, Query};
use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_connectors::{DIFF, Destination, Format, find_name, suggestion};
pub(crate) use time_functions::{INTERVAL_TIMES, TIMESTAMP_DIFF};

use crate::parse::types::rename_fields;
use crate::parse::{Checked, Mistake, Parsed, Setting, Statement};
use crate::plan::{Column, Diff, OperatorPlan, Plan, SinkInput, SinkPlan, column_at};

/// The name in the counts of the sink that a bare `SELECT` prints to.
const PRINTED: &str = "stdout";

pub(crate) struct Settings {
    /// How long a Python operator may be silent.
    pub python_timeout: Duration,
    pub allows_unbounded_state: bool,
    pub max_state_bytes: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            python_timeout: Duration::from_secs(60),
            allows_unbounded_state: false,
            max_state_bytes: None,
        }
    }
}

impl Settings {
    fn apply(&mut self, setting: &Setting) -> Checked<()> {
        match setting.key.as_str() {
            "state.unbounded" => {
                self.allows_unbounded_state = setting.choice(&["refuse", "allow"])? == 1
            }
            "python.timeout" => {
                self.python_timeout = setting.period()?.max(Duration::from_millis(1))
            }
            "state.max-bytes" => self.max_state_bytes = Some(setting.bytes()?),
            key => {
                let problem = format!(
                    "there is no setting '{key}'. {}",
                    suggestion(key, &["state.unbounded", "state.max-bytes", "python.timeout"])
                );
                return Err(Mistake::new(setting.key_span, problem));
            }
        }
        Ok(())
    }
}

/// Plans a job whose relative paths start at `base`.
pub(crate) fn plan(parsed: Parsed, base: &Path) -> Checked<(Plan, Settings)> {
    let Parsed { statements, spellings, fingerprint } = parsed;
    let mut planner =
        Planner { catalog: Catalog::new(spellings), operators: Vec::new(), sinks: Vec::new() };
    let mut settings = Settings::default();
    for (span, statement) in statements {
        let outcome = match statement {
            Statement::CreateTable(table) => planner.catalog.declare(*table, base),
            Statement::CreateView { name, columns, query } => planner.view(&name, &columns, *query),
            Statement::CreateOperator(operator) => planner.operator(operator, base, span),
            Statement::Set(setting) => settings.apply(&setting),
            Statement::Insert { table, columns, query } => {
                planner.insert(&table, &columns, *query, span)
            }
            Statement::Select(query) => planner.select(*query, span),
        };
        outcome.map_err(|mistake| mistake.or_at(span))?;
    }
    if planner.sinks.is_empty() && planner.operators.is_empty() {
        return Err(Mistake::new(
            Span::empty(),
            "the job has nothing to do. Add a SELECT or an INSERT INTO",
        ));
    }
    Ok((
        Plan {
            tables: planner.catalog.tables,
            operators: planner.operators,
            sinks: planner.sinks,
            fingerprint,
        },
        settings,
    ))
}

struct Planner {
    catalog: Catalog,
    operators: Vec<OperatorPlan>,
    sinks: Vec<SinkPlan>,
}

impl Planner {
    fn view(&mut self, name: &Ident, columns: &[Ident], query: Query) -> Checked<()> {
        let mut plan = self.catalog.logical_plan(query)?;
        let given = plan.schema().columns();
        if !columns.is_empty() && columns.len() != given.len() {
            let problem = format!(
                "the view names {} columns, but its query gives {}",
                columns.len(),
                given.len()
            );
            return Err(Mistake::new(name.span, problem));
        } else if !columns.is_empty() {
            columns.iter().for_each(|column| self.catalog.note_spelling(column));
            let renamed = given
                .into_iter()
                .zip(columns)
                .map(|(given, name)| datafusion_expr::Expr::from(given).alias(&name.value));
            plan = LogicalPlanBuilder::from(plan).project(renamed)?.build()?;
        }
        self.catalog.add(name, Relation::View(plan))
    }

    fn select(&mut self, query: Query, span: Span) -> Checked<()> {
        if self.sinks.iter().any(|sink| sink.name == PRINTED) {
            return Err(Mistake::new(
                span,
                "a job can print only one SELECT. Send the others to tables with INSERT INTO",
            ));
        }
        let inputs = vec![self.printed(query, span)?];
        self.sinks.push(SinkPlan {
            name: PRINTED.into(),
            destination: Destination::Stdout,
            format: None,
            kafka: None,
            diff: Diff::Added,
            inputs,
        });
        Ok(())
    }

    /// A query, with its columns named as it names them.
    fn printed(&mut self, query: Query, span: Span) -> Checked<SinkInput> {
        let plan = self.catalog.logical_plan(query)?;
        // DataFusion names the field of a row `t.row[field]`.
        let last_part = |name: &str| {
            name.strip_suffix(']')
                .and_then(|name| name.rsplit('[').next())
                .unwrap_or(name)
                .to_owned()
        };
        let names = plan
            .schema()
            .fields()
            .iter()
            .map(|field| self.catalog.spelling(&last_part(field.name())));
        let names: Vec<_> = names.collect();
        let node = self.catalog.lower(plan)?;
        let mut fields = Vec::<Field>::new();
        for (name, column) in names.into_iter().zip(&node.columns) {
            let mut candidates =
                [name.clone()].into_iter().chain((1..).map(|number| format!("{name}_{number}")));
            let free = candidates
                .find(|name| fields.iter().all(|field| field.name() != name))
                .unwrap_or_default();
            fields.push(Field::new(
                free,
                rename_fields(&column.data_type, &|name| self.catalog.spelling(name)),
                true,
            ));
        }
        Ok(SinkInput { node, schema: Arc::new(Schema::new(fields)), span })
    }

    fn insert(&mut self, name: &Ident, columns: &[Ident], query: Query, span: Span) -> Checked<()> {
        let table = self.catalog.tables[self.catalog.table_named(name)?].clone();
        if table.options.kafka.as_ref().is_some_and(|kafka| kafka.topics.len() > 1) {
            return Err(Mistake::new(name.span, "a table with several topics can only be read"));
        }
        if table.producer.is_some() {
            return Err(Mistake::new(name.span, "the output of an operator can only be read"));
        }
        if table.options.changelog.is_some() {
            return Err(Mistake::new(
                name.span,
                "debezium-json can only be read. Write 'json', in which a result that changes has the column _diff",
            ));
        }
        let stored = table.columns.iter().filter(|column| column.is_written);
        let declared = |column: &crate::table::TableColumn| {
            let data_type =
                rename_fields(column.field.data_type(), &|name| self.catalog.spelling(name));
            Field::new(column.field.name(), data_type, !column.not_null)
        };
        let mut fields: Vec<_> = stored.map(declared).collect();
        let plan = self.catalog.logical_plan(query)?;
        let node = self.catalog.lower(plan)?;
        let gives_diff = if columns.is_empty() {
            node.columns.len() >= fields.len()
        } else {
            columns.iter().any(|column| column.value == DIFF)
        };
        let diff = match fields.pop_if(|last| {
            last.name().eq_ignore_ascii_case(DIFF)
                && last.data_type().is_signed_integer()
                && !gives_diff
        }) {
            Some(declared) => Diff::Declared(declared),
            None if !table.primary_key.is_empty() => {
                Diff::Impossible("it has a PRIMARY KEY, and rows are only ever added to it")
            }
            None if table.options.kafka.is_some() && table.options.format != Some(Format::Json) => {
                Diff::Impossible("its messages have no names for their fields")
            }
            None => Diff::Added,
        };
        let names: Vec<_> = fields.iter().map(Field::name).collect();
        let place = |column: &Ident| {
            let problem = || {
                format!(
                    "{} has no column '{}'. {}",
                    table.name,
                    column.value,
                    suggestion(&column.value, &names)
                )
            };
            find_name(&names, &column.value).ok_or_else(|| Mistake::new(column.span, problem()))
        };
        let targets: Vec<_> = if columns.is_empty() {
            (0..fields.len()).collect()
        } else {
            columns.iter().map(place).collect::<Checked<_>>()?
        };
        if node.columns.len() != targets.len() {
            let problem = format!(
                "{} takes {} columns, but the query gives {}",
                table.name,
                targets.len(),
                node.columns.len()
            );
            return Err(Mistake::new(name.span, problem));
        }
        let mut values = Vec::new();
        for (place, field) in fields.iter().enumerate() {
            let given = targets.iter().position(|target| *target == place);
            let nothing = Column { name: "NULL".into(), data_type: DataType::Null };
            let (value, column) = given.map_or((lit(ScalarValue::Null), nothing), |at| {
                (column_at(at), node.columns[at].clone())
            });
            let (from, to) = (&column.data_type, field.data_type());
            if !can_cast_types(from, to)
                || (from.is_numeric() && !from.is_integer() && to.is_integer())
                || (from.is_temporal() != to.is_temporal()
                    && (from.is_numeric() || to.is_numeric()))
            {
                let problem = format!(
                    "{} is {from}, which does not go into {}.{} ({to}). Reorder the columns, or add a CAST",
                    column.name,
                    table.name,
                    field.name()
                );
                return Err(Mistake::new(name.span, problem));
            }
            values.push((value, column));
        }
        let input =
            SinkInput { node: node.project(values), schema: Arc::new(Schema::new(fields)), span };
        match self.sinks.iter_mut().find(|sink| sink.name == table.name) {
            Some(sink) => sink.inputs.push(input),
            None => {
                let (destination, format) = (table.options.destination, table.options.format);
                self.sinks.push(SinkPlan {
                    name: table.name,
                    destination,
                    format,
                    kafka: table.options.kafka,
                    diff,
                    inputs: vec![input],
                });
            }
        }
        Ok(())
    }
}
