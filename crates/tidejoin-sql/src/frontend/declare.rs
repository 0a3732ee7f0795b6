//! From `CREATE TABLE` to a [`Table`].

use std::collections::HashSet;
use std::path::Path;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::DFSchema;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, ExprSchemable};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_sql::planner::{PlannerContext, SqlToRel};
use datafusion_sql::sqlparser::ast::{self, BinaryOperator, Ident, Spanned};
use tidejoin_columnar::sql_name;
use tidejoin_connectors::TableOptions;
use tidejoin_formats::numbered_name;
use tidejoin_formats::{DIFF, Format, Remedies, SourceColumn, find_name, suggestion};
use tidejoin_plan::{Checked, Mistake, Table, TableColumn, column_at};

use super::casts::is_time;
use super::catalog::Catalog;
use super::{interval, lower, rewrite};
use crate::options;
use crate::parse::types::rename_fields;
use crate::parse::{ColumnKind, CreateTable};

/// What to do about a bad value in a declared table.
pub(super) const REMEDIES: Remedies = Remedies {
    time: "Write it as 2026-03-04 10:00:00, or declare the column as a STRING or a BIGINT and compute \
           the time with TO_TIMESTAMP(text, 'dd/MM/yyyy HH:mm') or TO_TIMESTAMP_LTZ(number, 3)",
    pattern: "Correct the value",
    zone: "Write an offset in its place, or name the zone that it is short for, as in \
           SET 'table.local-time-zone' = 'America/Chicago'",
    ambiguous: "Say which is meant with SET 'table.ambiguous-time' = 'earlier', or 'later'",
    no_time: "Give the row one",
    value: "Correct the value, or declare another type",
    go_on: "To set such rows aside, give the table 'on-error' = 'reject'",
};

impl Catalog {
    pub fn declare(&mut self, mut table: CreateTable, base: &Path) -> Checked<()> {
        let is_in_record = |(_, kind): &&(_, ColumnKind)| {
            matches!(kind, ColumnKind::Stored { metadata: None, .. } | ColumnKind::Inferred(_))
        };
        let mut in_record: Vec<_> = table
            .columns
            .iter()
            .filter(is_in_record)
            .map(|(column, _)| self.spellings.of(column))
            .collect();
        let mut options = options::parse(&table.options, table.name.span, &in_record, base)?;
        if in_record.is_empty() && options.kafka.is_none() {
            self.infer_columns(&mut table, &options)?;
            in_record = table.columns.iter().map(|(column, _)| self.spellings.of(column)).collect();
        } else if table.columns.is_empty() {
            let problem =
                "the columns of a topic cannot be inferred. List them after the table's name";
            return Err(Mistake::new(table.name.span, problem));
        }
        options.is_partitioned = !table.partitioned_by.is_empty();
        if let Some(key) =
            table.partitioned_by.iter().find(|key| find_name(&in_record, &key.value).is_none())
        {
            let advice = suggestion(&key.value, &in_record);
            return Err(Mistake::new(
                key.span,
                format!("there is no column '{}'. {advice}", key.value),
            ));
        }
        self.declare_with(table, options, None)
    }

    pub fn declare_with(
        &mut self,
        table: CreateTable,
        mut options: TableOptions,
        producer: Option<(usize, usize)>,
    ) -> Checked<()> {
        let CreateTable { name, columns: declared, watermark, primary_key, .. } = table;
        let names = Vec::from_iter(declared.iter().map(|(column, _)| column.value.to_lowercase()));
        let is_inferred = declared.iter().any(|(_, kind)| matches!(kind, ColumnKind::Inferred(_)));
        let mut stored = Vec::new();
        for (index, (column, kind)) in declared.iter().enumerate() {
            if names[..index].contains(&names[index]) {
                return Err(Mistake::new(
                    column.span,
                    format!("the column {} is declared twice", column.value),
                ));
            }
            self.note_spelling(column);
            if let ColumnKind::Stored { data_type, metadata, .. } = kind {
                if let Some(metadata) = metadata {
                    let kafka = options.kafka.as_mut().ok_or_else(|| {
                        Mistake::new(column.span, "only a table on Kafka has METADATA columns")
                    })?;
                    kafka.metadata.push((
                        self.spellings.of(column),
                        options::metadata(&metadata.key, column.span)?,
                    ));
                }
                let data_type = self.lower_case(&self.settings.localized(data_type));
                let field = Field::new(self.spellings.of(column), data_type, true);
                stored.push(SourceColumn::new(field, &self.settings.clock));
            } else if let ColumnKind::Inferred(field) = kind {
                let field = field.clone().with_data_type(self.lower_case(field.data_type()));
                stored.push(SourceColumn::new(field, &self.settings.clock));
            }
        }
        let (mut columns, mut indices) = (Vec::new(), 0..stored.len());
        for (column, kind) in declared {
            columns.push(match kind {
                ColumnKind::Stored { not_null, metadata, .. } => {
                    let is_written = metadata
                        .is_none_or(|metadata| !metadata.is_virtual && metadata.key == "timestamp");
                    let index = indices.next().unwrap_or_default();
                    TableColumn {
                        field: stored[index].field.clone(),
                        value: column_at(index),
                        not_null,
                        is_written,
                    }
                }
                ColumnKind::Inferred(_) => {
                    let index = indices.next().unwrap_or_default();
                    TableColumn {
                        field: stored[index].field.clone().with_name(column.value),
                        value: column_at(index),
                        not_null: false,
                        is_written: true,
                    }
                }
                ColumnKind::Computed(_) if producer.is_some() => {
                    return Err(Mistake::new(
                        column.span,
                        "the output of an operator has no computed columns. Compute it in a view",
                    ));
                }
                ColumnKind::Computed(expr) => {
                    let (value, data_type) = self
                        .computed(*expr, &stored)
                        .map_err(|mistake| mistake.or_at(column.span))?;
                    TableColumn {
                        field: Field::new(self.spellings.of(&column), data_type, true),
                        value,
                        not_null: false,
                        is_written: false,
                    }
                }
            });
        }
        // An inferred member may be one that only a few records have.
        let required =
            stored.iter().filter(|_| !(is_inferred && options.format == Some(Format::Json)));
        let required = required.map(|column| column.field.name().clone()).collect();
        if options.changelog.is_some() {
            let field = Field::new(DIFF, DataType::Int64, true);
            columns.push(TableColumn {
                field: field.clone(),
                value: column_at(stored.len()),
                not_null: true,
                is_written: false,
            });
            stored.push(SourceColumn::new(field, &self.settings.clock));
        }
        let index = |column: &Ident| {
            let problem = || {
                format!(
                    "there is no column '{}'. {}",
                    column.value,
                    suggestion(&column.value, &names)
                )
            };
            find_name(&names, &column.value).ok_or_else(|| Mistake::new(column.span, problem()))
        };
        let watermark = watermark.map(|(column, expr)| {
            let index = index(&column)?;
            Ok::<_, Mistake>((index, delay(&column, &columns[index], &expr)?))
        });
        let table = Table {
            name: self.spellings.of(&name),
            required,
            watermark: watermark.transpose()?,
            primary_key: primary_key.iter().map(index).collect::<Checked<_>>()?,
            stored,
            columns,
            changelog: options.changelog,
            metadata: format!(
                "{:?}",
                Vec::from_iter(options.kafka.iter().flat_map(|kafka| &kafka.metadata))
            ),
            pace: tidejoin_plan::Pace {
                is_endless: options.is_endless,
                is_piped: options.is_pipe(),
                is_throttled: options.rows_per_second.is_some(),
                is_measured: options.measure,
            },
            remedies: &REMEDIES,
            takes_null_times: false,
            is_as_first_released: self.settings.job.is_as_first_released,
            producer,
            upstream: Default::default(),
        };
        self.add_table(&name, table, options)
    }

    /// The type with its fields' names as queries have them.
    fn lower_case(&mut self, data_type: &DataType) -> DataType {
        let spelled = std::cell::RefCell::new(Vec::new());
        let lower = rename_fields(data_type, &|name| {
            spelled.borrow_mut().push(name.to_owned());
            name.to_lowercase()
        });
        spelled.into_inner().into_iter().for_each(|name| self.remember(name));
        lower
    }

    fn computed(
        &mut self,
        mut expr: ast::Expr,
        stored: &[SourceColumn],
    ) -> Checked<(Expr, DataType)> {
        rewrite::expression(&mut expr, self)?;
        let mut taken = HashSet::new();
        let fields = stored.iter().map(|column| {
            let name = numbered_name(&column.field.name().to_lowercase(), |name| {
                taken.insert(name.to_owned())
            });
            column.field.clone().with_name(name)
        });
        let schema =
            std::sync::Arc::new(DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?);
        let expr = SqlToRel::new(self).sql_to_expr(expr, &schema, &mut PlannerContext::new())?;
        let simplifier =
            ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
        let expr = simplifier.coerce(self.mend(expr, &schema)?.data, &schema)?;
        let expr = simplifier.simplify(self.settings.take_over(expr, &schema)?.data)?;
        Ok((lower::by_index(&expr, &schema)?, expr.get_type(&*schema)?))
    }
}

/// The delay in `WATERMARK FOR name AS expr`.
fn delay(name: &Ident, column: &TableColumn, expr: &ast::Expr) -> Checked<i64> {
    let data_type = column.field.data_type();
    if !is_time(data_type) {
        let time = if data_type.is_string() {
            format!("CAST({name} AS TIMESTAMP(3))")
        } else {
            format!("TO_TIMESTAMP_LTZ({name}, 3)")
        };
        let remedy = match data_type.is_string() || data_type.is_numeric() {
            true => format!(
                "Put the WATERMARK on a computed column, such as {}_time AS {time}",
                name.value
            ),
            false => "Put the WATERMARK on another column".into(),
        };
        let problem = format!(
            "an event time must be a TIMESTAMP, a DATE or a TIME, and {name} is a {}. {remedy}",
            sql_name(data_type)
        );
        return Err(Mistake::new(name.span, problem));
    }
    let is_column = |expr: &ast::Expr| matches!(expr, ast::Expr::Identifier(found) if found.value == name.value);
    match expr {
        ast::Expr::Nested(inner) => return delay(name, column, inner),
        ast::Expr::BinaryOp { left, op: BinaryOperator::Minus, right } if is_column(left) => {
            if let ast::Expr::Interval(literal) = &**right
                && let (0, nanos @ 0..) = interval::length(literal)?
            {
                return Ok(nanos);
            }
        }
        _ if is_column(expr) => return Ok(0),
        _ => {}
    }
    Err(Mistake::new(
        expr.span(),
        format!("a watermark is its column less a fixed delay, as in {name} - INTERVAL '5' SECOND"),
    ))
}
