//! The text of a job that has the same join as a Python call.
//!
//! Names and paths go in as quoted tokens, and the caller's SQL as a parsed expression, so that none of
//! them can change the shape of a statement.

use std::collections::HashSet;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Field};
use datafusion_sql::sqlparser::ast::{Expr, Ident, visit_expressions_mut};
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::parser::Parser;
use datafusion_sql::sqlparser::tokenizer::Token;
use tidejoin_columnar::{Zone, sql_name};
use tidejoin_formats::convert::item_of;
use tidejoin_formats::{find_name, numbered_name};
use tidejoin_operators::join::Kind;
use tidejoin_operators::{Error, Result};
use tidejoin_plan::{column_at, column_index, on_deep_stack};

use super::inputs::Input;
use super::matching::{Bound, Interval};
use super::shape::{Origin, Step};
use super::times::TimeKind;
use super::{JoinCall, Purpose, Shape};
use crate::values::typed;

const PREFACE: &str = "\
-- To read a topic, give a table 'connector' = 'kafka', its 'topic' and its 'format' in place of these
-- options, and give its WATERMARK the delay that its rows can have, as in ts - INTERVAL '5' SECOND.";

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The names as a job has them, where those that differ only in case get a number.
fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut taken = HashSet::new();
    names.map(|name| numbered_name(name, |own| taken.insert(own.to_lowercase()))).collect()
}

/// The name of a type in `CREATE TABLE`, if it has one.
fn declared(data_type: &DataType) -> Option<String> {
    use DataType::{Binary, Boolean, Date32, Decimal128, Struct, Time32, Time64, Timestamp};
    match data_type {
        Struct(fields) if !fields.is_empty() => {
            let member = |field: &Field| {
                Some(format!("{} {}", quoted(field.name()), declared(field.data_type())?))
            };
            let members: Option<Vec<_>> = fields.iter().map(|field| member(field)).collect();
            Some(format!("ROW<{}>", members?.join(", ")))
        }
        list if let Some(item) = item_of(list) => {
            Some(format!("ARRAY<{}>", declared(item.data_type())?))
        }
        Binary | Boolean | Date32 | Decimal128(_, 0..) | Time32(_) | Time64(_) | Timestamp(..) => {
            Some(sql_name(data_type))
        }
        plain if plain.is_string() || plain.is_signed_integer() || plain.is_floating() => {
            Some(sql_name(plain))
        }
        _ => None,
    }
}

/// A time plus this many nanoseconds.
fn moved(time: String, offset: i64) -> String {
    // There are no days, since in a zone with summer time one may not be 24 hours.
    const UNITS: [(u64, &str); 5] = [
        (3_600_000_000_000, "HOUR"),
        (60_000_000_000, "MINUTE"),
        (1_000_000_000, "SECOND"),
        (1_000_000, "MILLISECOND"),
        (1_000, "MICROSECOND"),
    ];
    let length = offset.unsigned_abs();
    let (tick, unit) = UNITS
        .into_iter()
        .find(|(tick, _)| length.is_multiple_of(*tick))
        .unwrap_or((1, "NANOSECOND"));
    match offset {
        0 => time,
        _ => format!(
            "{time} {} INTERVAL '{}' {unit}",
            if offset < 0 { '-' } else { '+' },
            length / tick
        ),
    }
}

/// An input as the job declares it.
struct Declared<'a> {
    input: &'a Input,
    name: String,
    columns: Vec<String>,
    /// The column with the watermark.
    time: String,
}

impl<'a> Declared<'a> {
    fn new(input: &'a Input, taken: &str) -> Result<Self> {
        let mut named =
            input.keys.iter().chain(&input.end).map(|own| own.shown).chain([input.shown_time]);
        if named.any(|column| column >= input.width)
            || input.time_kinds.contains(&TimeKind::Elapsed)
        {
            return Err(Error::invalid(
                "to_job needs keys and times that are whole columns, and times that have dates or are whole numbers. Make such columns first",
            ));
        }
        let stem = input.options.path.as_ref().and_then(|path| path.file_prefix()?.to_str());
        let is_plain = |stem: &&str| {
            stem.chars().all(|c| c.is_alphanumeric() || c == '_')
                && !stem.eq_ignore_ascii_case(taken)
        };
        let name = numbered_name(stem.filter(is_plain).unwrap_or(&input.table.name), |own| {
            !own.eq_ignore_ascii_case(taken)
        });
        let columns = distinct(input.shown().map(|(_, field)| field.name()));
        let time = match input.time_kinds.contains(&TimeKind::Count) {
            true => numbered_name("event_time", |own| find_name(&columns, own).is_none()),
            false => columns[input.shown_time].clone(),
        };
        Ok(Self { input, name, columns, time })
    }

    fn column(&self, alias: &str, index: usize) -> String {
        format!("{alias}.{}", quoted(&self.columns[index]))
    }

    fn time(&self, alias: &str) -> String {
        format!("{alias}.{}", quoted(&self.time))
    }

    /// A column of times or of whole numbers, as a time.
    fn as_time(&self, column: String) -> String {
        if self.input.time_kinds.contains(&TimeKind::Count) {
            format!("TO_TIMESTAMP_LTZ({column}, 9)")
        } else {
            column
        }
    }

    /// The end of a span, or else the time.
    fn end(&self, alias: &str) -> String {
        self.input
            .end
            .as_ref()
            .map_or_else(|| self.time(alias), |end| self.as_time(self.column(alias, end.shown)))
    }

    fn statement(&self) -> Result<String> {
        let Input { table, options, end, shown_time, .. } = self.input;
        let columns = self.input.shown().map(|(index, _)| {
            // Ends are declared as they were read, in the zone of the starts.
            let read = end.as_ref().filter(|end| {
                end.shown == index && !self.input.time_kinds.contains(&TimeKind::Count)
            });
            let read = read.and_then(|end| {
                tidejoin_plan::columns_in([&table.columns[end.compared].value]).pop_first()
            });
            let field = read.map_or_else(
                || typed(column_at(index), &self.input.computed(index)).1,
                |at| table.stored[at].field.clone(),
            );
            let line = format!("{} {}", quoted(field.name()), declared(field.data_type())?);
            (*field.name() == self.columns[index]).then_some(line)
        });
        // If one cannot be declared, all are inferred.
        let mut lines = columns.collect::<Option<Vec<_>>>().unwrap_or_default();
        let (time, shown) = (quoted(&self.time), quoted(&self.columns[*shown_time]));
        lines.extend((time != shown).then(|| format!("{time} AS {}", self.as_time(shown))));
        lines.push(format!("WATERMARK FOR {time} AS {time}"));
        let path = match &options.path {
            Some(path) if tidejoin_connectors::is_on_s3(path) => path.display().to_string(),
            Some(path) => std::path::absolute(path).map_err(Error::failed)?.display().to_string(),
            None => format!("{}.parquet", self.name),
        };
        Ok(format!(
            "CREATE TABLE {} (\n  {}\n) WITH ('path' = {}, 'scan.watermark.measure' = 'true');",
            quoted(&self.name),
            lines.join(",\n  "),
            literal(&path)
        ))
    }
}

/// The caller's SQL, with each of these names replaced by an alias and a column.
fn qualified(text: &str, names: &[(String, [&str; 2])]) -> Result<String> {
    let wrong = |error| {
        Error::invalid(format!("to_job cannot copy {text:?}: {error}. Write it in standard SQL"))
    };
    let mut parser = Parser::new(&GenericDialect).try_with_sql(text).map_err(wrong)?;
    let mut expr = parser
        .parse_expr()
        .and_then(|expr| parser.expect_token(&Token::EOF).map(|_| expr))
        .map_err(wrong)?;
    let known = Vec::from_iter(names.iter().map(|(name, _)| name));
    let _ = visit_expressions_mut(&mut expr, |part| {
        let parts = match part {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(parts) => parts,
            _ => &[][..],
        };
        if let Some(at) = parts.first().and_then(|name| find_name(&known, &name.value)) {
            let [alias, column] = names[at].1;
            *part = Expr::CompoundIdentifier(
                [&[Ident::new(alias), Ident::with_quote('"', column)], &parts[1..]].concat(),
            );
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(expr.to_string())
}

struct Writer<'a> {
    call: &'a JoinCall,
    inputs: &'a [Input],
    left: Declared<'a>,
    right: Declared<'a>,
}

impl Writer<'_> {
    fn lower(&self, alias: &str, Bound { offset, is_strict }: Bound) -> String {
        format!(
            "{} {} {}",
            self.right.end(alias),
            if is_strict { ">" } else { ">=" },
            moved(self.left.time("l"), offset)
        )
    }

    fn upper(&self, alias: &str, Bound { offset, is_strict }: Bound) -> String {
        let (own, limit) = match self.left.input.end {
            Some(_) => (moved(self.right.time(alias), offset.saturating_neg()), self.left.end("l")),
            None => (self.right.time(alias), moved(self.left.time("l"), offset)),
        };
        format!("{own} {} {limit}", if is_strict { "<" } else { "<=" })
    }

    /// The whole condition on the left rows and on the right ones under an alias.
    fn condition(&self, alias: &str, interval: Interval) -> Result<String> {
        let keys = self.left.input.keys.iter().zip(&self.right.input.keys);
        let keys = keys.map(|(left, right)| {
            format!(
                "{} = {}",
                self.right.column(alias, right.shown),
                self.left.column("l", left.shown)
            )
        });
        let mut parts =
            Vec::from_iter(keys.chain(interval.lower.map(|bound| self.lower(alias, bound))));
        parts.extend(interval.upper.map(|bound| self.upper(alias, bound)));
        let has_order = matches!(
            self.call.shape,
            Shape::Window { .. } | Shape::Pairs { is_one_to_one: true, .. }
        );
        if let (None, None, true) = (interval.lower, interval.upper, has_order) {
            let (left, right) = (self.left.time("l"), self.right.time(alias));
            parts.push(format!("({right} >= {left} OR {right} < {left})"));
        }
        if let Some(text) = &self.call.condition {
            let tables = Vec::from_iter(self.inputs.iter().map(|input| input.table.clone()));
            let first = tables[0].columns.len() + 2;
            let names =
                self.call.command().all_outputs(self.inputs, &tables).into_iter().filter_map(
                    |(value, field)| {
                        let index = column_index(&value)?;
                        let own = index.checked_sub(first).map_or_else(
                            || ["l", &self.left.columns[index]],
                            |at| [alias, &self.right.columns[at]],
                        );
                        Some((field.name().clone(), own))
                    },
                );
            parts.push(format!("({})", qualified(text, &Vec::from_iter(names))?));
        }
        Ok(if parts.is_empty() { "TRUE".into() } else { parts.join("\n    AND ") })
    }

    /// The joins of a step. Its result has the alias, and a second one has `_next` after that.
    fn joins(&self, step: Step, alias: &str) -> Result<Vec<String>> {
        let table = quoted(&self.right.name);
        let lateral = |values: &str, alias: &str, interval, order: &str| {
            let condition = self.condition("r", interval)?;
            Ok(format!(
                "LEFT JOIN LATERAL (\n  SELECT {values} FROM {table} r\n  WHERE {condition}{order}\n) {alias} ON TRUE"
            ))
        };
        match (step, &self.call.shape) {
            (Step::Choice { backward, forward, .. }, _) => {
                let last = backward.and_then(|interval| {
                    Some((interval.upper?, Interval { upper: None, ..interval }))
                });
                let last = last.map(|(upper, rest)| {
                    let (order, rest) = (self.upper(alias, upper), self.condition(alias, rest)?);
                    Ok(format!(
                        "ASOF LEFT JOIN {table} {alias} MATCH_CONDITION ({order})\n  ON {rest}"
                    ))
                });
                let alias = if backward.is_some() { format!("{alias}_next") } else { alias.into() };
                let order = format!("\n  ORDER BY {} LIMIT 1", self.right.time("r"));
                last.into_iter()
                    .chain(forward.map(|interval| lateral("*", &alias, interval, &order)))
                    .collect()
            }
            (Step::Aggregates(interval), Shape::Window { aggregates, .. }) => {
                let names = self
                    .right
                    .input
                    .shown()
                    .map(|(at, field)| (field.name().clone(), ["r", &self.right.columns[at]]));
                let names = Vec::from_iter(names);
                let values = aggregates.iter().enumerate().map(|(index, (_, text))| {
                    Ok(format!("{} AS value{}", qualified(text, &names)?, index + 1))
                });
                Ok(vec![lateral(
                    &values.collect::<Result<Vec<_>>>()?.join(", "),
                    alias,
                    interval,
                    "",
                )?])
            }
            (Step::Pairs(interval, kind), Shape::Pairs { is_one_to_one, .. }) => {
                let kind = if kind == Kind::Inner {
                    String::new()
                } else {
                    format!("{kind:?} ").to_uppercase()
                };
                let pairing = if *is_one_to_one { "ONE TO ONE " } else { "" };
                Ok(vec![format!(
                    "{pairing}{kind}JOIN {table} {alias}\n  ON {}",
                    self.condition(alias, interval)?
                )])
            }
            _ => Err(Error::failed("internal error: a step does not fit its call")),
        }
    }

    fn query(&self) -> Result<String> {
        let steps = self.call.shape.steps(self.inputs);
        let alias =
            |step: usize| if steps.len() == 1 { "r".into() } else { format!("r{}", step + 1) };
        let columns = self.call.shape.columns(self.inputs, &self.call.caller.suffix)?;
        let values = columns.iter().zip(distinct(columns.iter().map(|(name, _)| name))).map(|((_, origin), name)| {
            let value = match *origin {
                Origin::Left(column) => self.left.column("l", column),
                Origin::Key { left, right } => format!("COALESCE({}, {})", self.left.column("l", left), self.right.column("r", right)),
                Origin::Aggregate { step, index } => format!("{}.value{}", alias(step), index + 1),
                Origin::Right { step, column } => match steps[step] {
                    Step::Choice { backward: Some(_), forward: Some(_), offset } => {
                        let aliases = [alias(step), format!("{}_next", alias(step))];
                        let [earlier, later] = aliases.each_ref().map(|alias| self.right.time(alias));
                        let [first, second] = aliases.map(|alias| self.right.column(&alias, column));
                        let own = moved(self.left.time("l"), offset);
                        format!("CASE WHEN {later} IS NULL OR ({own}) - {earlier} <= {later} - ({own})\n    THEN {first} ELSE {second} END")
                    }
                    _ => self.right.column(&alias(step), column),
                },
            };
            let name = quoted(&name);
            if value.split_once('.').is_some_and(|(_, own)| own == name) { value } else { format!("{value} AS {name}") }
        });
        let mut lines = vec![
            format!("SELECT\n  {}", Vec::from_iter(values).join(",\n  ")),
            format!("FROM {} l", quoted(&self.left.name)),
        ];
        for (index, step) in steps.iter().enumerate() {
            lines.extend(self.joins(*step, &alias(index))?);
        }
        Ok(lines.join("\n") + ";\n")
    }
}

impl JoinCall {
    /// The text of a job that prints the same rows.
    pub fn job_text(&self) -> Result<String> {
        let inputs = self.inputs()?;
        on_deep_stack(|| {
            let is_unbounded = self.prepare_on(&inputs, Purpose::Stream)?.plan.has_unbounded_join();
            let left = Declared::new(&inputs[0], "")?;
            let writer = Writer {
                call: self,
                inputs: &inputs,
                right: Declared::new(&inputs[1], &left.name)?,
                left,
            };
            let times = inputs.iter().map(|own| own.table.columns[own.time].field.data_type());
            let zone =
                self.zone.clone().or(Zone::first_of(times).map(|zone| zone.name().to_string()));
            let has_sql = self.condition.is_some() || matches!(self.shape, Shape::Window { .. });
            let settings = [
                ("table.local-time-zone", zone),
                ("sql.dialect", has_sql.then(|| "standard".into())),
                ("state.unbounded", is_unbounded.then(|| "allow".into())),
            ];
            let settings = settings
                .into_iter()
                .filter_map(|(key, value)| Some(format!("\nSET '{key}' = {};", literal(&value?))));
            let parts = [
                PREFACE.to_owned() + &String::from_iter(settings),
                writer.left.statement()?,
                writer.right.statement()?,
                writer.query()?,
            ];
            Some(parts.join("\n\n")).filter(|text| !text.contains("${")).ok_or_else(|| {
                Error::invalid("a name or a path has ${ in it, which a job would take for a variable. Rename it")
            })
        })
    }
}
