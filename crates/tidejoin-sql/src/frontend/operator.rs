//! From `CREATE OPERATOR` to its plan. Its inputs are queries, and its outputs tables.

use std::path::Path;

use arrow::datatypes::DataType;
use datafusion_expr::type_coercion::binary::comparison_coercion;
use datafusion_expr::{Expr, cast};
use datafusion_sql::sqlparser::ast::{Ident, ObjectName, SetExpr, TableFactor};
use datafusion_sql::sqlparser::parser::Parser;
use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_connectors::TableOptions;
use tidejoin_formats::{find_name, nearest, suggestion};
use tidejoin_graph::parse_duration;
use tidejoin_operators::Range;
use tidejoin_plan::{Checked, Mistake, OperatorInput, OperatorPlan, SinkInput, column_at};

use super::Planner;
use crate::parse::{CreateOperator, JobDialect, Routing, Setting};

impl Planner {
    fn whole(&mut self, name: &Ident) -> Checked<SinkInput> {
        let mut query = Parser::new(&JobDialect).try_with_sql("SELECT * FROM t")?.parse_query()?;
        if let SetExpr::Select(select) = &mut *query.body
            && let TableFactor::Table { name: own, .. } = &mut select.from[0].relation
        {
            *own = ObjectName::from(vec![name.clone()]);
        }
        self.printed(*query, name.span)
    }

    pub(super) fn operator(
        &mut self,
        operator: CreateOperator,
        base: &Path,
        span: Span,
    ) -> Checked<()> {
        let CreateOperator { name, code: (code_span, code), inputs, outputs, options } = operator;
        if self.operators.iter().any(|other| other.name.eq_ignore_ascii_case(&name.value)) {
            return Err(Mistake::new(
                name.span,
                format!("there is already an operator named {}", name.value),
            ));
        }
        let (file, class) = code.rsplit_once(':').ok_or_else(|| {
            Mistake::new(code_span, "give the file and the class, as in 'adder.py:Adder'")
        })?;
        let mut planned = Vec::new();
        for (table, routing) in inputs {
            let rows = self.whole(&table).map_err(|mistake| mistake.or_at(table.span))?;
            let names: Vec<_> = rows.schema.fields().iter().map(|field| field.name()).collect();
            let key = |column: &Ident| {
                let problem = || {
                    format!(
                        "{table} has no column '{column}'. {}",
                        suggestion(&column.value, &names)
                    )
                };
                find_name(&names, &column.value).ok_or_else(|| Mistake::new(column.span, problem()))
            };
            let keys = if let Routing::ByKey(columns) = &routing {
                columns.iter().map(key).collect::<Checked<_>>()?
            } else {
                Vec::new()
            };
            let (name, is_broadcast) =
                (self.catalog.spellings.of(&table), matches!(routing, Routing::Broadcast));
            planned.push((OperatorInput { name, rows, keys: Vec::new(), is_broadcast }, keys));
        }
        let gap = |key: &str| {
            let is_near = |own: &&Setting| own.key != key && nearest(&own.key, &[key]).is_some();
            if let Some(own) = options.iter().find(is_near) {
                self.catalog.warn(format!(
                    "the option '{}' of {name} sets no interval. Did you mean '{key}'?",
                    own.spelling
                ));
            }
            let setting = options.iter().find(|setting| setting.key == key);
            setting.map_or(Ok(0), |setting| {
                parse_duration(&setting.value).map_err(|error| setting.wrong(error))
            })
        };
        let (range, first_output) =
            (Range::new(-gap("gap-before")?, gap("gap-after")?), self.catalog.tables.len());
        if range.min > range.max {
            self.catalog.warn(format!(
                "the interval of {name} ends before it starts, so nothing matches. A positive 'gap-before' reaches back in time"
            ));
        }
        for (port, output) in outputs.into_iter().enumerate() {
            let options = TableOptions {
                path: None,
                ..TableOptions::files(Default::default(), tidejoin_formats::Format::CSV)
            };
            self.catalog.declare_with(output, options, Some((self.operators.len(), port)))?;
        }
        self.operators.push(OperatorPlan {
            name: self.catalog.spellings.of(&name),
            file: base.join(file),
            class: class.into(),
            parameters: options
                .into_iter()
                .map(|setting| (setting.spelling, setting.value))
                .collect(),
            range,
            inputs: with_keys(planned),
            outputs: first_output..self.catalog.tables.len(),
            span,
        });
        Ok(())
    }
}

/// Equal keys must reach one worker from all inputs, so they are cast to common types where they have any.
fn with_keys(inputs: Vec<(OperatorInput, Vec<usize>)>) -> Vec<OperatorInput> {
    let type_at =
        |input: &OperatorInput, index: usize| input.rows.node.columns[index].data_type.clone();
    let common = |position: usize| {
        let mut types =
            inputs.iter().filter_map(|(input, keys)| Some(type_at(input, *keys.get(position)?)));
        let first = types.next()?;
        types.try_fold(first, |common: DataType, other| comparison_coercion(&common, &other))
    };
    let common: Vec<_> =
        (0..inputs.iter().map(|(_, keys)| keys.len()).fold(0, Ord::max)).map(common).collect();
    let keyed = inputs.into_iter().map(|(input, keys)| {
        let key = |(index, common): (usize, &Option<DataType>)| -> Expr {
            common
                .clone()
                .filter(|common| *common != type_at(&input, index))
                .map_or(column_at(index), |common| cast(column_at(index), common))
        };
        OperatorInput { keys: keys.into_iter().zip(&common).map(key).collect(), ..input }
    });
    keyed.collect()
}
