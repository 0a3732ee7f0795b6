//! `INSERT INTO`: fits a query's columns to those of a table, and makes that a sink.

use std::sync::Arc;

use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::ScalarValue;
use datafusion_expr::lit;
use datafusion_sql::sqlparser::ast::Ident;
use datafusion_sql::sqlparser::tokenizer::Span;
use tidejoin_columnar::sql_name;
use tidejoin_connectors::{Destination, Kafka, MessageFormat};
use tidejoin_formats::{DIFF, OnMisfit, Quoting, find_name, suggestion};
use tidejoin_plan::{
    Checked, Column, Diff, Mistake, Node, SinkInput, SinkPlan, column_at, column_index, type_of,
};

use super::Planner;
use super::casts::leaves;
use super::catalog::Catalog;
use super::members::arrange;

/// Protobuf's timestamps are instants, so a time with no zone would come back as another.
fn check_instants(kafka: &Kafka, fields: &[Field]) -> Result<(), String> {
    let parts =
        [(&kafka.key_format, &kafka.key_columns), (&kafka.value_format, &kafka.value_columns)];
    let is_encoded = |field: &&Field| {
        parts.iter().any(|(format, names)| {
            matches!(format, MessageFormat::Protobuf(_)) && find_name(names, field.name()).is_some()
        })
    };
    let has_walls = |field: &&Field| {
        leaves(field.data_type()).iter().any(|of| matches!(of, DataType::Timestamp(_, None)))
    };
    fields.iter().filter(is_encoded).find(has_walls).map_or(Ok(()), |field| {
        Err(format!(
            "{} has times with no zone, which Protobuf holds only as text. Declare them as TIMESTAMP_LTZ, or as STRING",
            field.name()
        ))
    })
}

/// Whether a cast cuts off fractions, or is between a number and a time.
fn changes_meaning(from: &DataType, to: &DataType) -> bool {
    (from.is_numeric() && !from.is_integer() && to.is_integer())
        || (from.is_temporal() != to.is_temporal() && (from.is_numeric() || to.is_numeric()))
}

impl Planner {
    pub(super) fn insert(
        &mut self,
        name: &Ident,
        columns: &[Ident],
        span: Span,
        rows: impl FnOnce(&mut Catalog) -> Checked<Node>,
    ) -> Checked<()> {
        let number = self.catalog.table_named(name)?;
        let (table, options) =
            (self.catalog.tables[number].clone(), self.catalog.options[number].clone());
        if options.kafka.as_ref().is_some_and(|kafka| kafka.topics.len() != 1) {
            return Err(Mistake::new(name.span, "a table with several topics can only be read"));
        }
        if !options.partitioned_by.is_empty()
            && !matches!(options.destination, Destination::Directory(_))
        {
            return Err(Mistake::new(
                name.span,
                "a table that is PARTITIONED BY is written as folders. Give it a 'path' with no extension, and a 'format'",
            ));
        }
        if options.encoding.is_some() {
            return Err(Mistake::new(
                name.span,
                "output is always UTF-8. Leave out the table's 'encoding'",
            ));
        }
        if options.quoting == Quoting::Off {
            return Err(Mistake::new(
                name.span,
                "output is quoted where it must be, so that it can be read back. Leave out the table's 'csv.disable-quote-character'",
            ));
        }
        if options.null_literal.is_some() {
            self.catalog.warn(format!(
                "the null literal of {} is only for reading. A null is written as an empty field",
                table.name
            ));
        }
        if table.producer.is_some() {
            return Err(Mistake::new(name.span, "the output of an operator can only be read"));
        }
        let formats =
            options.kafka.iter().flat_map(|kafka| [&kafka.key_format, &kafka.value_format]);
        if formats.into_iter().any(|format| matches!(format, MessageFormat::ProtobufConfluent(_))) {
            return Err(Mistake::new(
                name.span,
                "protobuf-confluent can only be read. Write 'avro-confluent', or 'protobuf' with a .proto",
            ));
        }
        let is_upsert = options.kafka.as_ref().is_some_and(|kafka| kafka.is_upsert)
            || options.postgres.as_ref().is_some_and(|own| !own.key.is_empty());
        if options.changelog.is_some() && !is_upsert {
            return Err(Mistake::new(
                name.span,
                "Debezium's formats can only be read. Write 'json' or 'avro-confluent', in which a result that changes has the column _diff",
            ));
        }
        let stored = table.columns.iter().filter(|column| column.is_written);
        if stored.clone().count() <= options.partitioned_by.len() {
            return Err(Mistake::new(
                name.span,
                "every column is in PARTITIONED BY, so the files would have none. Leave one out",
            ));
        }
        let mut fields = stored.clone().map(|column| &column.field);
        if let Some(bytes) = fields.find(|field| {
            field.data_type().is_binary() && options.partitioned_by.contains(field.name())
        }) {
            let problem = format!(
                "{} is BYTES, which would not be read back from a folder's name. Partition by a STRING",
                bytes.name()
            );
            return Err(Mistake::new(name.span, problem));
        }
        let declared = |column: &tidejoin_plan::TableColumn| {
            let stored = column_index(&column.value).map(|index| table.stored[index].as_in_files());
            let data_type = stored.as_ref().map_or(&column.field, |own| &own.field).data_type();
            column.field.clone().with_data_type(data_type.clone()).with_nullable(!column.not_null)
        };
        let in_query =
            Vec::from_iter(stored.clone().map(|column| column.field.data_type().clone()));
        let mut fields: Vec<_> = stored.map(declared).collect();
        if let Some(kafka) =
            options.kafka.as_ref().filter(|_| !self.catalog.settings.clock.zone.is_utc())
        {
            check_instants(kafka, &fields).map_err(|problem| Mistake::new(name.span, problem))?;
        }
        let node = rows(&mut self.catalog)?;
        let gives_diff = if columns.is_empty() {
            node.columns.len() >= fields.len()
        } else {
            columns.iter().any(|column| column.value == DIFF)
        };
        let diff = match fields.pop_if(|last| {
            last.name().eq_ignore_ascii_case(DIFF)
                && last.data_type().is_signed_integer()
                && !gives_diff
                && !is_upsert
        }) {
            Some(declared) => Diff::Declared(declared),
            None if is_upsert => {
                let is_key = |field: &Field| {
                    table
                        .primary_key
                        .iter()
                        .any(|key| table.columns[*key].field.name() == field.name())
                };
                Diff::Upserts((0..fields.len()).filter(|index| is_key(&fields[*index])).collect())
            }
            None if !table.primary_key.is_empty() => {
                Diff::Impossible("it has a PRIMARY KEY, and rows are only ever added to it")
            }
            None if options
                .kafka
                .as_ref()
                .is_some_and(|kafka| !kafka.value_format.is_open_ended()) =>
            {
                Diff::Impossible("its messages have a fixed list of fields")
            }
            None => Diff::Added,
        };
        let names: Vec<_> = fields.iter().map(Field::name).collect();
        let index = |column: &Ident| {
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
            columns.iter().map(index).collect::<Checked<_>>()?
        };
        if let Some(at) = (0..columns.len()).find(|at| targets[..*at].contains(&targets[*at])) {
            let problem = format!("{} is listed twice. Name each column once", columns[at].value);
            return Err(Mistake::new(columns[at].span, problem));
        }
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
        for (index, field) in fields.iter().enumerate() {
            let given = targets.iter().position(|target| *target == index);
            let nothing = Column { name: "NULL".into(), data_type: DataType::Null };
            let (mut value, mut column) = given.map_or((lit(ScalarValue::Null), nothing), |at| {
                (column_at(at), node.columns[at].clone())
            });
            if !self.catalog.settings.job.is_as_first_released
                && let Some(own) = arrange(&mut value, &column.data_type, &in_query[index..=index])
            {
                column.data_type = own;
            }
            let (from, to) = (&column.data_type, field.data_type());
            let (own, wanted) = (sql_name(from), sql_name(to));
            let place = format!("{}.{} ({wanted})", table.name, field.name());
            if !can_cast_types(from, to) || changes_meaning(from, to) {
                let problem = format!(
                    "{} is a {own}, which does not go into {place}. Reorder the columns, or add a CAST",
                    column.name
                );
                return Err(Mistake::new(name.span, problem));
            } else if leaves(from)
                .iter()
                .zip(&leaves(to))
                .any(|(from, to)| changes_meaning(from, to))
            {
                self.catalog.warn(format!(
                    "{} is a {own}, so in {place} it loses fractions, or has numbers taken for times. If that is meant, add a CAST",
                    column.name
                ));
            }
            let value =
                self.catalog.settings.own_cast(&value, [from, to], OnMisfit::Fail).unwrap_or(value);
            let data_type = type_of(&value, &node.columns)?;
            values.push((value, Column { data_type, ..column }));
        }
        let input =
            SinkInput { node: node.project(values), schema: Arc::new(Schema::new(fields)), span };
        match self.sinks.iter_mut().find(|sink| sink.name == table.name) {
            Some(sink) if sink.inputs[0].schema.fields().len() != input.schema.fields().len() => {
                let problem = format!(
                    "only some inserts into {} give its {DIFF}. Give it in all of them, or in none",
                    table.name
                );
                return Err(Mistake::new(name.span, problem));
            }
            Some(sink) => sink.inputs.push(input),
            None => {
                let (name, on_error) = (table.name, options.on_error);
                self.sinks.push(SinkPlan { name, diff, on_error, inputs: vec![input] });
                self.outputs.push(options);
            }
        }
        Ok(())
    }
}
