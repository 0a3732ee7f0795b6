//! From `CREATE TABLE` to a [`Table`].

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::DFSchema;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, ExprSchemable};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_sql::planner::{PlannerContext, SqlToRel};
use datafusion_sql::sqlparser::ast::{self, BinaryOperator, Ident, Spanned};
use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_columnar::sql_name;
use tidejoin_connectors::{Postgres, TableOptions};
use tidejoin_formats::Changelog;
use tidejoin_formats::EventFact;
use tidejoin_formats::numbered_name;
use tidejoin_formats::{DIFF, Format, Remedies, SourceColumn, find_name, suggestion};
use tidejoin_plan::functions::is_time;
use tidejoin_plan::{Checked, Mistake, Table, TableColumn, column_at, column_index};

use super::catalog::Catalog;
use super::{inferred, interval, lower, rewrite};
use crate::options;
use crate::parse::{ColumnKind, CreateTable};

/// What to do about a bad value in a declared table.
pub(super) const REMEDIES: Remedies = Remedies {
    time: "Write it as 2026-03-04 10:00:00, or declare the column as a STRING or a BIGINT and compute \
           the time with TO_TIMESTAMP(text, 'dd/MM/yyyy HH:mm') or TO_TIMESTAMP_LTZ(number, 3)",
    word: Some(Remedies::STRAY_ROW),
    pattern: "Correct the value",
    zone: "Write an offset in its place, or name the zone that it is short for, as in \
           SET 'table.local-time-zone' = 'America/Chicago'",
    ambiguous: "Say which is meant with SET 'table.ambiguous-time' = 'earlier', or 'later'",
    no_time: "Give the row one",
    null_word: Some("If it stands for a missing value, give the table 'csv.null-literal' ="),
    value: "Correct the value, or declare another type",
    go_on: "To set such rows aside, give the table 'on-error' = 'reject'",
};

const CLOCK_IDLE_TIMEOUT: Duration = Duration::from_millis(100);

/// Notes that a column is `METADATA FROM 'key'`.
fn add_metadata(options: &mut TableOptions, column: String, key: &str) -> Checked<()> {
    let has_events =
        options.changelog.is_some() && options.kafka.as_ref().is_none_or(|kafka| !kafka.is_upsert);
    let facts = if has_events { &EventFact::ALL[..] } else { &[] };
    let (own, keys) = (
        key.strip_prefix("value.").unwrap_or(key),
        Vec::from_iter(facts.iter().map(|fact| fact.key)),
    );
    let problem = match (find_name(&keys, own), &mut options.kafka) {
        (Some(_), _) if options.changelog == Some(Changelog::Changes) => {
            "a change would not have the same metadata as the row that it takes back. Give the table a PRIMARY KEY".into()
        }
        (Some(index), _) => {
            options.event_facts.push((column, facts[index]));
            return Ok(());
        }
        (None, Some(kafka)) => return options::metadata(key, Span::empty()).map(|fact| kafka.metadata.push((column, fact))),
        (None, None) if has_events => format!("a change event has no metadata '{key}'. {}", suggestion(own, &keys)),
        (None, None) => "only a table on Kafka or of debezium-json has METADATA columns".into(),
    };
    Err(Mistake::new(Span::empty(), problem))
}

impl Catalog {
    /// Takes the watermark from each table of upserts whose old rows can change at any time. It serves
    /// only to read such a table `FOR SYSTEM_TIME AS OF`.
    pub fn keep_upserts_whole(&mut self) {
        for (table, options) in self.tables.iter_mut().zip(&self.options) {
            let is_whole = table.pace.is_clocked
                || options.kafka.as_ref().is_some_and(|kafka| kafka.is_upsert);
            table.watermark.take_if(|_| is_whole && table.changelog == Some(Changelog::Upserts));
        }
    }

    pub fn declare(&mut self, mut table: CreateTable, base: &Path) -> Checked<()> {
        let is_in_record = |(_, kind): &&(_, ColumnKind)| {
            matches!(kind, ColumnKind::Stored { metadata: None, .. } | ColumnKind::Inferred(_))
        };
        if !table.columns.iter().any(|column| is_in_record(&column))
            && let Some(fields) = options::known_columns(&table.options, table.name.span, base)?
        {
            let localized = |mut field: Field| {
                let has_numbers = field.metadata_mut().remove(Postgres::HAS_NUMBERS).is_some();
                if has_numbers && self.spellings.has(field.name()) {
                    self.warn(format!(
                        "{}.{} is a numeric that no DECIMAL is sure to hold, so it is a STRING, and is ordered as text. \
                         Declare the table's columns, or CAST it",
                        table.name.value,
                        field.name()
                    ));
                }
                field.clone().with_data_type(self.settings.localized(field.data_type()))
            };
            table.columns.splice(..0, inferred::undeclared(fields.into_iter().map(localized)));
        }
        let name_in_record = |(column, kind): &(Ident, ColumnKind)| match kind {
            ColumnKind::Inferred(field) => field.name().clone(),
            _ => self.spellings.of(column),
        };
        let mut in_record: Vec<_> =
            table.columns.iter().filter(is_in_record).map(name_in_record).collect();
        let primary_key =
            Vec::from_iter(table.primary_key.iter().map(|column| column.value.clone()));
        let mut options =
            options::parse(&table.options, table.name.span, &in_record, &primary_key, base)?;
        if in_record.is_empty() && options.kafka.is_none() {
            self.infer_columns(&mut table, &options)?;
            in_record = table.columns.iter().map(|(column, _)| self.spellings.of(column)).collect();
        } else if table.columns.is_empty() {
            let problem = "the columns of a topic can be inferred only from a registry's subject or a .proto. List them after the table's name";
            return Err(Mistake::new(table.name.span, problem));
        }
        options::idle_positions(&table.options).for_each(|warning| self.warn(warning));
        if let Some(postgres) = &mut options.postgres {
            postgres.zone = self.settings.clock.zone.clone();
            for name in &mut postgres.key {
                find_name(&in_record, name).inspect(|at| name.clone_from(&in_record[*at]));
            }
        }
        options.kafka.iter_mut().for_each(|kafka| kafka.clock = self.settings.clock.clone());
        for key in &table.partitioned_by {
            let unknown = || {
                Mistake::new(
                    key.span,
                    format!(
                        "there is no column '{}'. {}",
                        key.value,
                        suggestion(&key.value, &in_record)
                    ),
                )
            };
            options
                .partitioned_by
                .push(in_record[find_name(&in_record, &key.value).ok_or_else(unknown)?].clone());
        }
        if options.changelog.is_some()
            && !primary_key.is_empty()
            && !self.settings.job.is_as_first_released
        {
            options.changelog = Some(Changelog::Upserts);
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
        let is_clock = |(_, kind): &(_, ColumnKind)| matches!(kind, ColumnKind::Computed(expr) if expr.to_string() == "proctime()");
        let clock = declared.iter().position(is_clock).filter(|_| watermark.is_none());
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
                    add_metadata(&mut options, self.spellings.of(column), &metadata.key)
                        .map_err(|mistake| mistake.or_at(column.span))?;
                }
                let data_type = self.settings.localized(data_type);
                stored.push(self.stored(Field::new(self.spellings.of(column), data_type, true)));
            } else if let ColumnKind::Inferred(field) = kind {
                stored.push(self.stored(field.clone()));
            }
        }
        let (mut columns, mut indices) = (Vec::new(), 0..stored.len());
        for (column, kind) in declared {
            columns.push(match kind {
                ColumnKind::Stored { not_null, metadata, .. } => {
                    let is_written = metadata.is_none_or(|metadata| {
                        !metadata.is_virtual && ["timestamp", "headers"].contains(&&*metadata.key)
                    });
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
        if let Some(kafka) = &mut options.kafka {
            let declared = columns.iter().filter_map(|column| {
                let field =
                    &stored[column_index(&column.value).filter(|_| column.is_written)?].field;
                Some(field.clone().with_nullable(!column.not_null))
            });
            kafka.declared = declared.collect();
        }
        // An inferred member may be one that only a few records have.
        let required =
            stored.iter().filter(|_| !(is_inferred && options.format == Some(Format::Json)));
        let required = required.map(|column| column.field.name().clone());
        let required = required
            .filter(|name| options.event_facts.iter().all(|(own, _)| own != name))
            .collect();
        if options.changelog == Some(Changelog::Changes)
            && columns.iter().any(|column| column.value.is_volatile())
        {
            return Err(Mistake::new(
                name.span,
                "a change would not have the same current time as the row that it takes back. Give the table a PRIMARY KEY",
            ));
        }
        if clock.is_some() && options.is_endless {
            // The watermark follows the clock while no rows come.
            let timeout = *options.idle_timeout.get_or_insert(CLOCK_IDLE_TIMEOUT);
            options.kafka.iter_mut().for_each(|kafka| kafka.idle_timeout = Some(timeout));
        }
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
            watermark: watermark.transpose()?.or(clock.map(|column| (column, 0))),
            primary_key: primary_key.iter().map(index).collect::<Checked<_>>()?,
            stored,
            columns,
            changelog: options.changelog,
            metadata: options.event_facts.iter().fold(
                format!(
                    "{:?}",
                    Vec::from_iter(options.kafka.iter().flat_map(|kafka| &kafka.metadata))
                ),
                |text, (name, fact)| format!("{text} {name:?} {}", fact.key),
            ),
            pace: tidejoin_plan::Pace {
                is_endless: options.is_endless,
                is_piped: options.is_pipe(),
                is_throttled: options.rows_per_second.is_some(),
                is_measured: options.measure,
                is_clocked: clock.is_some(),
            },
            remedies: &REMEDIES,
            takes_null_times: false,
            is_as_first_released: self.settings.job.is_as_first_released,
            producer,
            upstream: Default::default(),
        };
        self.add_table(&name, table, options)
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
