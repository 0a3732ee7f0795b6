//! Plans the statements of a job, with DataFusion for names, types and subqueries.
//!
//! A query's syntax tree is first cleared of what we do not run and of Flink's own spellings. The
//! plan that comes back is then lowered to ours, and any node without a counterpart is refused.

mod ambiguity;
mod arithmetic;
mod asof;
mod calendar;
mod casts;
mod catalog;
mod coalesce;
mod coercion;
mod comparisons;
mod constant_keys;
mod declare;
mod dialect;
mod duckdb;
mod flink;
mod foreign;
mod functions;
mod grouping;
mod growth;
mod inferred;
mod insert;
mod interval;
mod java_pattern;
mod join_order;
mod labels;
mod lateral_node;
mod lower;
mod marks;
mod members;
mod operator;
mod order;
mod over;
mod overlaps;
mod panes;
mod reading;
mod refuse;
mod respell;
mod rewrite;
mod scope;
mod settings;
mod strings;
mod subqueries;
mod surprises;
mod temporal;
mod time_functions;
mod top_n;
mod unnest;
mod using;
mod views;
mod window_functions;
mod window_node;
mod windows;

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use catalog::Catalog;
use datafusion_expr::{EmptyRelation, LogicalPlan, LogicalPlanBuilder};
use datafusion_sql::sqlparser::ast::{self, visit_expressions_mut};
use datafusion_sql::sqlparser::ast::{Ident, Query};
use datafusion_sql::sqlparser::tokenizer::Span;
pub(crate) use inferred::{EventTimes, Surveys};
pub(crate) use settings::Settings;
use tidejoin_columnar::Zone;
use tidejoin_connectors::Source;
use tidejoin_connectors::{Destination, Endpoints, TableOptions};
use tidejoin_formats::{Clock, OnError, numbered_name};
use tidejoin_graph::{Cancel, Fingerprint};
use tidejoin_plan::{
    Checked, Diff, Mistake, OperatorPlan, Plan, SinkInput, SinkPlan, is_of_first_release,
};

use crate::parse::{CreateTable, Parsed, Spellings, Statement};

/// The name in the counts of the sink that a bare `SELECT` prints to.
pub(crate) const PRINTED: &str = "stdout";

/// What the caller of a query gives it.
#[derive(Clone, Default)]
pub struct Given {
    /// Tables, by their names.
    pub tables: Vec<(String, Source)>,
    /// Ends the reading of files for their columns.
    pub cancel: Cancel,
}

/// How to plan a job.
pub(crate) struct Planning<'a> {
    /// Where its relative paths start.
    pub base: &'a Path,
    /// The fingerprint of the checkpoint that it resumes from.
    pub saved: Option<&'a Fingerprint>,
    pub surveys: &'a Surveys,
    pub given: &'a Given,
    /// Set for a query of `tidejoin sql`.
    pub event_times: Option<EventTimes>,
}

/// Plans a job. Filters stay out of the `shared_views`, which are then replaced by the views that are
/// worth sharing.
pub(crate) fn plan(
    parsed: Parsed,
    planning: &Planning<'_>,
    shared_views: &mut BTreeSet<String>,
) -> Checked<(Plan, Endpoints)> {
    let base = planning.base;
    let Parsed { statements, spellings, mut fingerprint } = parsed;
    let given = statements.iter().filter_map(|(_, statement)| match statement {
        Statement::Set(setting) => Some(setting),
        _ => None,
    });
    let mut settings = Settings::new(&Vec::from_iter(given), is_of_first_release(planning.saved))?;
    if planning.event_times.is_some() {
        settings.dialect.get_or_insert(settings::Dialect::Standard);
    }
    settings.describe(&mut fingerprint);
    let mut catalog = Catalog::new(spellings, settings, shared_views.clone());
    (catalog.surveys, catalog.event_times) =
        (Arc::clone(planning.surveys), planning.event_times.clone());
    catalog.cancel = planning.given.cancel.clone();
    catalog.saved = planning.saved.cloned().unwrap_or_default();
    planning
        .given
        .tables
        .iter()
        .try_for_each(|(name, source)| catalog.declare_given(name, source))?;
    let mut planner =
        Planner { catalog, operators: Vec::new(), sinks: Vec::new(), outputs: Vec::new() };
    Mistake::all(statements.into_iter().map(|(span, statement)| {
        let declared = statement.declared();
        let outcome = match statement {
            Statement::CreateTable(table) => planner.table(*table, base, span),
            Statement::CreateView { name, columns, query } => planner.view(&name, &columns, *query),
            Statement::CreateOperator(operator) => planner.operator(operator, base, span),
            Statement::Set(_) => Ok(()),
            Statement::Insert { table, columns, query } => {
                planner.insert(&table, &columns, span, |catalog| {
                    let plan = catalog.logical_plan(*query, false)?;
                    catalog.lower(plan)
                })
            }
            Statement::Select(query) => planner.select(*query, span),
        };
        if outcome.is_err() {
            planner.catalog.broken.extend(declared);
        }
        // What only follows from an earlier mistake is not reported.
        match planner.catalog.has_used_broken.take() {
            true => Ok(()),
            false => outcome.map_err(|mistake| planner.catalog.explained(mistake).or_at(span)),
        }
    }))?;
    if planner.sinks.is_empty() && planner.operators.is_empty() {
        return Err(Mistake::new(
            Span::empty(),
            "the job has nothing to do. Add a SELECT or an INSERT INTO",
        ));
    }
    let Planner { mut catalog, operators, sinks, outputs } = planner;
    catalog.keep_upserts_whole();
    catalog.describe_inferred(&mut fingerprint);
    *shared_views = catalog.views.worth_sharing();
    let warnings = catalog.warnings();
    let plan = Plan {
        tables: catalog.tables,
        operators,
        sinks,
        fingerprint,
        settings: catalog.settings.job,
        warnings,
        origin: Default::default(),
    };
    Ok((plan, Endpoints { tables: catalog.options, sinks: outputs }))
}

/// Plans a query on one table, `matches`, with these columns and no rows.
pub(crate) fn plan_on(
    mut query: Query,
    spellings: Spellings,
    fields: &[Field],
    clock: Option<&Clock>,
) -> Checked<SinkInput> {
    let zone = Zone::first_of(fields.iter().map(Field::data_type));
    let clock =
        clock.cloned().unwrap_or(Clock { zone: zone.unwrap_or_default(), ..Clock::default() });
    let settings = Settings {
        clock,
        dialect: Some(settings::Dialect::Standard),
        ..Settings::new(&[], false)?
    };
    let mut catalog = Catalog::new(spellings, settings, BTreeSet::new());
    let mut lower = Vec::<Field>::new();
    for (at, field) in fields.iter().enumerate() {
        catalog.remember(field.name().clone());
        catalog.warn_of_member_namesakes(field);
        let name = field.name().to_lowercase();
        let name = if lower.iter().any(|other| *other.name() == name) {
            format!("{name}_{at}")
        } else {
            name
        };
        lower.push(Field::new(name, field.data_type().clone(), true));
    }
    // Of names that differ only in case, each is found by its exact spelling.
    let _ = visit_expressions_mut(&mut query, |expr| {
        let name = match expr {
            ast::Expr::Identifier(name) => Some(name),
            ast::Expr::CompoundIdentifier(parts) => parts.first_mut(),
            _ => None,
        };
        if let Some(name) = name
            && let Some(at) =
                fields.iter().position(|field| *field.name() == catalog.spellings.of(name))
        {
            name.value.clone_from(lower[at].name());
        }
        ControlFlow::<()>::Continue(())
    });
    let schema = Arc::new(Schema::new(lower).try_into()?);
    let rows = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema });
    catalog.add(&Ident::new("matches"), catalog::Relation::View(rows))?;
    let mut planner =
        Planner { catalog, operators: Vec::new(), sinks: Vec::new(), outputs: Vec::new() };
    let values = planner.printed(query, Span::empty())?;
    planner.catalog.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(values)
}

struct Planner {
    catalog: Catalog,
    operators: Vec<OperatorPlan>,
    sinks: Vec<SinkPlan>,
    /// The options of each sink.
    outputs: Vec<TableOptions>,
}

impl Planner {
    fn table(&mut self, mut table: CreateTable, base: &Path, span: Span) -> Checked<()> {
        let Some(query) = table.query.take() else { return self.catalog.declare(table, base) };
        let (rows, name) = (self.printed(*query, span)?, table.name.clone());
        if table.columns.is_empty() {
            table.columns =
                inferred::undeclared(rows.schema.fields().iter().map(|field| Field::clone(field)));
        }
        self.catalog.declare(table, base)?;
        self.insert(&name, &[], span, |_| Ok(rows.node))
    }

    fn view(&mut self, name: &Ident, columns: &[Ident], query: Query) -> Checked<()> {
        let mut plan = self.catalog.logical_plan(query, true)?;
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
        self.catalog.add_view(name, plan)
    }

    fn select(&mut self, query: Query, span: Span) -> Checked<()> {
        if self.sinks.iter().any(|sink| sink.name == PRINTED) {
            return Err(Mistake::new(
                span,
                "a job can print only one SELECT. Send the others to tables with INSERT INTO",
            ));
        }
        let inputs = vec![self.printed(query, span)?];
        self.outputs.push(TableOptions::written(Destination::Stdout, None));
        self.sinks.push(SinkPlan {
            name: PRINTED.into(),
            diff: Diff::Added,
            on_error: OnError::Fail,
            inputs,
        });
        Ok(())
    }

    /// A query, with its columns named as it names them.
    fn printed(&mut self, query: Query, span: Span) -> Checked<SinkInput> {
        let plan = self.catalog.logical_plan(query, false)?;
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
            let free = numbered_name(&name, |name| fields.iter().all(|field| field.name() != name));
            let data_type = self.catalog.spelled_type(&name, &column.data_type);
            fields.push(self.catalog.with_marks(Field::new(free, data_type, true)));
        }
        Ok(SinkInput { node, schema: Arc::new(Schema::new(fields)), span })
    }
}
