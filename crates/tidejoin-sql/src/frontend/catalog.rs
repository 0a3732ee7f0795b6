//! The tables, views and functions of a job, as DataFusion's planner asks for them.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion_common::config::ConfigOptions;
use datafusion_common::{TableReference, plan_datafusion_err, plan_err};
use datafusion_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion_expr::{
    AggregateUDF, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF,
};
use datafusion_sql::sqlparser::ast::{self, Ident, Query};
use tidejoin_connectors::TableOptions;
use tidejoin_formats::suggestion;
use tidejoin_graph::Cancel;
use tidejoin_plan::{Checked, Fate, Mistake, Table};

use super::inferred::{EventTimes, Surveys};
use super::scope::NamedQuery;
use super::views::Views;
use super::{Settings, ambiguity, asof, functions, labels, rewrite, subqueries, window_node};
use crate::parse::Spellings;
use crate::parse::types::scalar_type;

pub(super) enum Relation {
    Rows {
        table: usize,
        fate: Fate,
        schema: SchemaRef,
    },
    /// An empty stand-in, since DataFusion copies all of a view at each use.
    View(LogicalPlan),
}

/// A source that takes no filter, so that DataFusion leaves every filter in the plan.
impl TableSource for Relation {
    fn schema(&self) -> SchemaRef {
        match self {
            Self::Rows { schema, .. } => Arc::clone(schema),
            Self::View(plan) => Arc::clone(plan.schema().inner()),
        }
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        if let Self::View(plan) = self { Some(Cow::Borrowed(plan)) } else { None }
    }
}

pub(super) struct Catalog {
    pub tables: Vec<Table>,
    /// The options of each table.
    pub options: Vec<TableOptions>,
    pub spellings: Spellings,
    pub config: Arc<ConfigOptions>,
    pub settings: Settings,
    /// What the job uses that has another meaning in Flink, if it has not chosen one.
    pub two_meanings: RefCell<Vec<String>>,
    warnings: RefCell<Vec<String>>,
    /// The tables and views whose declarations have mistakes, and whether one has been asked for.
    pub broken: HashSet<String>,
    pub has_used_broken: Cell<bool>,
    pub views: Views,
    /// The `WITH` queries around the part of a query that is being rewritten, the innermost last.
    pub named_queries: Vec<NamedQuery>,
    pub surveys: Surveys,
    /// The fingerprint of the checkpoint that the job resumes from, or an empty one.
    pub saved: tidejoin_graph::Fingerprint,
    pub cancel: Cancel,
    /// Set if only the final result is wanted, and quoted paths are tables.
    pub event_times: Option<EventTimes>,
    /// How many subqueries have been given names for their columns.
    subqueries: Cell<usize>,
    relations: HashMap<String, Arc<Relation>>,
    /// For the name of a column in lower case, how it was last declared.
    column_spellings: HashMap<String, String>,
    /// The same for the members of a `ROW`, all together.
    pub row_spellings: HashMap<Vec<String>, Vec<String>>,
    functions: HashMap<String, Arc<ScalarUDF>>,
    aggregates: HashMap<String, Arc<AggregateUDF>>,
    planners: Vec<Arc<dyn ExprPlanner>>,
}

impl Catalog {
    pub fn new(spellings: Spellings, settings: Settings, shared_views: BTreeSet<String>) -> Self {
        let mut config = ConfigOptions::default();
        config.sql_parser.collect_spans = true;
        config.sql_parser.enable_ident_normalization = false;
        config.sql_parser.map_string_types_to_utf8view = false;
        config.sql_parser.parse_float_as_decimal = true;
        Self {
            tables: Vec::new(),
            options: Vec::new(),
            spellings,
            config: Arc::new(config),
            relations: HashMap::new(),
            column_spellings: HashMap::new(),
            row_spellings: HashMap::new(),
            functions: functions::all(&settings),
            planners: functions::planners(&settings),
            settings,
            two_meanings: RefCell::default(),
            warnings: RefCell::default(),
            broken: HashSet::new(),
            has_used_broken: Cell::default(),
            subqueries: Cell::default(),
            views: Views::new(shared_views),
            named_queries: Vec::new(),
            surveys: Surveys::default(),
            saved: Default::default(),
            cancel: Cancel::default(),
            event_times: None,
            aggregates: functions::aggregates(),
        }
    }

    /// Notes that the result may not be what was meant.
    pub fn warn(&self, warning: String) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Adds to a mistake about text what may say why a column is text: the warnings so far, and what
    /// inference has noted.
    pub fn explained(&self, mut mistake: Mistake) -> Mistake {
        if mistake.message.contains("STRING") {
            let causes = self.warnings.take().into_iter().chain(self.why_no_numbers());
            mistake.message.extend(causes.map(|own| format!("\n    {own}")));
        }
        mistake
    }

    pub fn warnings(&self) -> Vec<String> {
        let doubtful = self.two_meanings.borrow();
        let dialect = (!doubtful.is_empty()).then(|| {
            format!(
                "Flink gives another answer for {}. Choose with SET 'sql.dialect' = 'flink', or 'standard' for the one used now",
                doubtful.join(", and for ")
            )
        });
        self.warnings.borrow().iter().cloned().chain(dialect).collect()
    }

    pub fn note_spelling(&mut self, column: &Ident) {
        self.remember(self.spellings.of(column));
    }

    pub fn remember(&mut self, spelling: String) {
        self.column_spellings.insert(spelling.to_lowercase(), spelling);
    }

    /// Remembers the spelling of a member, unless a column has its name.
    pub fn remember_member(&mut self, spelling: String) {
        self.column_spellings.entry(spelling.to_lowercase()).or_insert(spelling);
    }

    pub fn spelling(&self, column: &str) -> String {
        self.column_spellings.get(column).map_or(column, String::as_str).to_owned()
    }

    /// Whether this is a query of `tidejoin sql`.
    pub fn is_batch(&self) -> bool {
        self.event_times.is_some()
    }

    pub fn has(&self, name: &str) -> bool {
        self.relations.contains_key(name)
    }

    /// The columns of the table or the view of this name.
    pub fn column_names(&self, relation: &str) -> Option<Vec<String>> {
        Some(
            self.relations
                .get(relation)?
                .schema()
                .fields()
                .iter()
                .map(|own| own.name().clone())
                .collect(),
        )
    }

    pub fn add(&mut self, name: &Ident, relation: Relation) -> Checked<()> {
        match self.relations.insert(name.value.clone(), Arc::new(relation)) {
            Some(_) => Err(Mistake::new(
                name.span,
                format!("there is already a table or a view named {}", name.value),
            )),
            None => Ok(()),
        }
    }

    pub fn add_table(&mut self, name: &Ident, table: Table, options: TableOptions) -> Checked<()> {
        // The table comes before its names, since later statements are checked even if one is taken.
        let place = self.tables.len();
        self.tables.push(table);
        self.options.push(options);
        for (fate, function) in
            [(Fate::Accepted, ""), (Fate::Late, "late"), (Fate::Rejected, "rejected")]
        {
            let table = &self.tables[place];
            let mut fields = table.fields(fate);
            if let Some(index) = table.sign(fate) {
                fields.remove(index);
            }
            let own = fields.len() - 2;
            // Where rows came from shows only for those that were set aside, and under free names.
            let is_taken = |name: &String| {
                fields[..own].iter().any(|field| field.name().eq_ignore_ascii_case(name))
            };
            if fate == Fate::Accepted || fields[own..].iter().any(|field| is_taken(field.name())) {
                fields.truncate(own);
            }
            let lower = |field: Field| {
                Field::new(field.name().to_lowercase(), field.data_type().clone(), true)
            };
            let schema = Arc::new(Schema::new(fields.into_iter().map(lower).collect::<Vec<_>>()));
            let value = if fate == Fate::Accepted {
                name.value.clone()
            } else {
                format!("{function}({})", name.value)
            };
            self.add(
                &Ident { value, ..name.clone() },
                Relation::Rows { table: place, fate, schema },
            )?;
        }
        Ok(())
    }

    fn unknown(&self, name: &str) -> String {
        self.has_used_broken.set(self.broken.contains(name));
        let mut names: Vec<_> = self.relations.keys().filter(|name| !name.ends_with(')')).collect();
        names.sort();
        let advice = match self.is_batch() && name.contains('.') {
            true => "Put the path of a file in single quotes".into(),
            false => suggestion(name, &names),
        };
        format!("there is no table '{name}'. {advice}")
    }

    pub fn table_named(&self, name: &Ident) -> Checked<usize> {
        match self.relations.get(&name.value).map(Arc::as_ref) {
            Some(Relation::Rows { table, .. }) => Ok(*table),
            Some(Relation::View(_)) => Err(Mistake::new(
                name.span,
                format!("{} is a view, and a table is needed here", name.value),
            )),
            None => Err(Mistake::new(name.span, self.unknown(&name.value))),
        }
    }

    pub fn function(&self, name: &str) -> Option<&Arc<ScalarUDF>> {
        self.functions.get(name)
    }

    /// Whether this is a call of an aggregate or of a window function.
    pub fn is_aggregate(&self, expr: &ast::Expr) -> bool {
        matches!(expr, ast::Expr::Function(call) if self.aggregates.contains_key(&call.name.to_string()))
    }

    pub fn logical_plan(&mut self, mut query: Query, is_view: bool) -> Checked<LogicalPlan> {
        rewrite::query(&mut query, self, is_view)?;
        let plan = labels::plan(&query, self)?;
        self.views.count_steps(&plan)?;
        ambiguity::check(&plan, query, self)?;
        let plan = subqueries::decorrelate(
            window_node::protect(asof::protect(plan, self)?)?,
            &self.subqueries,
        )?;
        if is_view { Ok(plan) } else { self.views.write_out(plan) }
    }

    pub fn add_view(&mut self, name: &Ident, plan: LogicalPlan) -> Checked<()> {
        let stand_in = self.views.add(&name.value, plan)?;
        self.add(name, Relation::View(stand_in))
    }
}

#[derive(Debug)]
struct FlinkTypes {
    local_zone: Arc<str>,
}

impl TypePlanner for FlinkTypes {
    fn plan_type_field(
        &self,
        sql_type: &ast::DataType,
    ) -> datafusion_common::Result<Option<FieldRef>> {
        let localized = scalar_type(sql_type).map(|data_type| match data_type {
            DataType::Timestamp(unit, Some(_)) => {
                DataType::Timestamp(unit, Some(self.local_zone.clone()))
            }
            other => other,
        });
        Ok(localized.map(|data_type| Arc::new(Field::new("", data_type, true))))
    }
}

impl ContextProvider for Catalog {
    fn get_table_source(
        &self,
        name: TableReference,
    ) -> datafusion_common::Result<Arc<dyn TableSource>> {
        let relation = self.relations.get(name.table()).filter(|_| name.schema().is_none());
        let relation =
            relation.ok_or_else(|| plan_datafusion_err!("{}", self.unknown(&name.to_string())))?;
        if let Relation::Rows { table, .. } = **relation
            && !self.options[table].is_readable
        {
            return plan_err!("{name} can only be written to");
        }
        Ok(Arc::clone(relation) as _)
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(FlinkTypes { local_zone: self.settings.clock.zone.name() }))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.function(name).cloned()
    }

    fn get_higher_order_meta(&self, _name: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.aggregates.get(name).cloned()
    }

    fn get_window_meta(&self, _name: &str) -> Option<Arc<WindowUDF>> {
        None
    }

    fn get_variable_type(&self, _names: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &self.config
    }

    fn udf_names(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.functions.keys().filter(|name| !name.starts_with('_')).cloned().collect();
        names.sort();
        names
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        std::collections::BTreeSet::from_iter(
            self.aggregates.keys().filter(|name| !name.starts_with('_')).cloned(),
        )
        .into_iter()
        .collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}
