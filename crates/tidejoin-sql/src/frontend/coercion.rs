//! Casts times and decimals where they meet other types, which DataFusion's coercions would get wrong in silence.

use std::mem::discriminant;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, Result, ScalarValue};
use datafusion_expr::expr::InSubquery;
use datafusion_expr::{
    Between, BinaryExpr, Cast, Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder,
    Operator, Projection, Union, Values, cast, lit,
};
use datafusion_sql::sqlparser::ast;
use tidejoin_columnar::{Zone, tick_of};
use tidejoin_formats::TimeSpelling;
use tidejoin_formats::convert::item_of;
use tidejoin_formats::time::Anchor;
use tidejoin_plan::functions::TIMESTAMP_DIFF;
use tidejoin_plan::literal_text;

use super::catalog::Catalog;
use super::members::arrange;
use crate::parse::types::scalar_type;

/// The functions whose arguments end up in one list, or are compared item by item.
const LIST_MAKERS: [&str; 7] = [
    "make_array",
    "array_concat",
    "array_union",
    "array_intersect",
    "array_except",
    "array_has_any",
    "array_has_all",
];

fn zone_of(data_type: &DataType) -> Option<&Arc<str>> {
    if let DataType::Timestamp(_, zone) = data_type { zone.as_ref() } else { None }
}

fn is_wall(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, None))
}

/// Whether a value is a time in quotes that has no offset.
fn is_wall_text(value: &Expr) -> bool {
    let text = literal_text(value);
    let time = text.and_then(|text| TimeSpelling::default().parse(text.as_bytes()).ok());
    time.is_some_and(|time| time.anchor == Anchor::Wall)
}

fn is_fine(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
}

/// If `own` is a time of day, a finer one of its width among `peers`. DataFusion finds no type for the two.
pub(super) fn finer_time_of_day(own: &DataType, peers: &[DataType]) -> Option<DataType> {
    let is_finer = |of: &&DataType| {
        matches!(own, DataType::Time32(_) | DataType::Time64(_))
            && discriminant(*of) == discriminant(own)
            && tick_of(of) < tick_of(own)
    };
    peers.iter().find(is_finer).cloned()
}

/// A type with a double for each decimal in it where `peer` has a float.
fn with_floats(own: DataType, peer: &DataType) -> DataType {
    let met = |own: &FieldRef, peer: &FieldRef| {
        let data_type = with_floats(own.data_type().clone(), peer.data_type());
        Arc::new(Field::clone(own).with_data_type(data_type))
    };
    match (&own, peer) {
        _ if own.is_decimal() && peer.is_floating() => DataType::Float64,
        (DataType::List(item), _) if let Some(other) = item_of(peer) => {
            DataType::List(met(item, other))
        }
        (DataType::Map(entry, is_sorted), DataType::Map(other, _)) => {
            DataType::Map(met(entry, other), *is_sorted)
        }
        (DataType::Struct(members), DataType::Struct(others)) if members.len() == others.len() => {
            let members = members.iter().zip(others).map(|(member, in_its_place)| {
                met(member, others.find(member.name()).map_or(in_its_place, |(_, other)| other))
            });
            DataType::Struct(members.collect())
        }
        _ => own,
    }
}

/// Writes each cast to a decimal or to a time with no zone in `VALUES` twice. [`Catalog::mend_values`] may take one off, as DataFusion's.
pub(super) fn repeat_casts_in_values(body: &mut ast::SetExpr) {
    fn repeat(value: &mut ast::Expr) {
        let once = value.clone();
        match value {
            ast::Expr::Nested(inner) => repeat(inner),
            ast::Expr::Cast { expr, data_type, .. }
                if scalar_type(data_type).is_none_or(|of| of.is_decimal() || is_wall(&of)) =>
            {
                **expr = once
            }
            _ => {}
        }
    }
    match body {
        ast::SetExpr::Values(values) => {
            values.rows.iter_mut().flat_map(|row| &mut row.content).for_each(repeat)
        }
        ast::SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().for_each(|side| repeat_casts_in_values(side));
        }
        _ => {}
    }
}

impl Catalog {
    /// The type that an operand must be cast to, to meet operands of the types `peers`.
    fn meeting_type(
        &self,
        operand: &Expr,
        own: &DataType,
        peers: &[DataType],
        is_division: bool,
    ) -> Option<DataType> {
        let (local, zone) = (self.settings.clock.zone.name(), peers.iter().find_map(zone_of));
        let is_foreign = |of: &DataType| zone_of(of).is_some_and(|zone| *zone != local);
        let is_coarse = |of: &&DataType| matches!(of, DataType::Timestamp(..)) && !is_fine(of);
        let other_zone = || {
            let mut zones = peers.iter().filter(|of| is_foreign(of)).map(Zone::of);
            zones.find(|zone| !zone.is_utc() && self.settings.clock.zone.is_utc())
        };
        match own {
            // A float would be rounded to 15 places, and a quotient cut off after a few.
            _ if own.is_decimal() && (is_division || peers.iter().any(DataType::is_floating)) => {
                Some(DataType::Float64)
            }
            _ if own.is_nested() && !self.settings.job.is_as_first_released => {
                Some(peers.iter().fold(own.clone(), with_floats)).filter(|wanted| wanted != own)
            }
            // A time without a zone is a local one, whatever the other's zone.
            DataType::Timestamp(unit, None) if zone.is_some() => {
                if let Some(other) = other_zone() {
                    self.warn(format!(
                        "a time with no zone meets one in {0}, and is taken to be in UTC. If it is not, write it as ts AT TIME ZONE '{0}'",
                        other.name()
                    ));
                }
                let is_plain = self.settings.clock.zone.is_utc() && !peers.iter().any(is_foreign);
                (!is_plain).then_some(DataType::Timestamp(*unit, Some(local)))
            }
            DataType::Time32(_) | DataType::Time64(_) => finer_time_of_day(own, peers),
            // Both would become nanoseconds, which end in 2262.
            DataType::Utf8 | DataType::Date32
                if own.is_temporal() || operand.as_literal().is_some() =>
            {
                if let Some(other) =
                    other_zone().filter(|_| own.is_temporal() || is_wall_text(operand))
                {
                    self.warn(format!(
                        "a date or a text with no offset meets a time in {0}, and is taken to be in UTC. If it is not, SET 'table.local-time-zone' = '{0}'",
                        other.name()
                    ));
                }
                let unit = peers.iter().find(is_coarse).map(|_| TimeUnit::Microsecond);
                let unit = unit.or(zone.filter(|_| own.is_temporal()).map(|_| TimeUnit::Second))?;
                Some(DataType::Timestamp(unit, zone.map(|_| local)))
            }
            _ => None,
        }
    }

    /// Casts the times and the decimals among values that end up in one column. Says whether it cast any.
    fn meet_in_column<'a>(
        &self,
        values: impl Iterator<Item = (&'a mut Expr, &'a DFSchema)>,
    ) -> bool {
        let typed =
            values.filter_map(|(value, schema)| Some((value.get_type(schema).ok()?, value)));
        let (mut peers, mut values): (Vec<_>, Vec<_>) = typed
            .filter(|(of, _)| {
                (of.is_temporal() || of.is_numeric() || of.is_nested())
                    && !self.settings.job.is_as_first_released
            })
            .unzip();
        if peers.contains(&DataType::Date32) && peers.iter().any(DataType::is_integer) {
            self.warn(super::surprises::COUNTED_TIME.into());
        }
        let mut has_cast = false;
        for (at, value) in values.iter_mut().enumerate() {
            if let Some(own) = arrange(value, &peers[at], &peers) {
                (peers[at], has_cast) = (own, true);
            }
        }
        for (value, own) in values.into_iter().zip(&peers) {
            if let Some(wanted) = self.meeting_type(value, own, &peers, false) {
                (*value, has_cast) = (cast(value.clone(), wanted), true);
            }
        }
        has_cast
    }

    /// DataFusion has cast each column of `VALUES` to one type. For floats among decimals that is a long decimal,
    /// and for instants among dates it has no zone.
    fn mend_values(&self, mut rows: Vec<Vec<Expr>>) -> Result<LogicalPlan> {
        let none = DFSchema::empty();
        let type_of = |value: &Expr| value.get_type(&none).unwrap_or(DataType::Null);
        let uncast = |value: &Expr| match value {
            Expr::Cast(Cast { expr, field })
                if matches!(field.data_type(), DataType::Decimal128(_, 7..))
                    || (is_wall(field.data_type()) && type_of(expr).is_temporal()) =>
            {
                (**expr).clone()
            }
            other => other.clone(),
        };
        for index in 0..rows.first().map_or(0, Vec::len) {
            let mut values = Vec::from_iter(rows.iter().map(|row| uncast(&row[index])));
            let would_lose =
                values.iter().map(type_of).any(|of| of.is_floating() || zone_of(&of).is_some());
            if would_lose && self.meet_in_column(values.iter_mut().map(|value| (value, &none))) {
                rows.iter_mut().zip(values).for_each(|(row, value)| row[index] = value);
            }
        }
        LogicalPlanBuilder::values(rows)?.build()
    }

    /// Casts a value, and the column of the subquery that it is looked for in, to types in which they meet as they should.
    pub(super) fn mend_lookup(&self, mut lookup: InSubquery, schema: &DFSchema) -> Result<Expr> {
        let rows = Arc::clone(&lookup.subquery.subquery);
        if let [column] = &rows.schema().columns()[..] {
            let mut item = Expr::from(column.clone());
            self.warn_of_merged_ids([(&lookup.expr, schema), (&item, rows.schema())]);
            self.meet_in_column(
                [(&mut *lookup.expr, schema), (&mut item, &**rows.schema())].into_iter(),
            );
            if item.try_as_col().is_none() {
                let item = item.alias_qualified(column.relation.clone(), &column.name);
                lookup.subquery.subquery =
                    LogicalPlan::Projection(Projection::try_new(vec![item], rows)?).into();
            }
        }
        Ok(Expr::InSubquery(lookup))
    }

    /// Casts the inputs of each `UNION`, the rows of `VALUES`, and the keys of `USING`, `INTERSECT` and `EXCEPT`, to
    /// types in which they meet as they should.
    pub(super) fn mend_columns(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mend = |mut node: LogicalPlan| {
            if let LogicalPlan::Join(Join { on, left, right, .. }) = &mut node {
                for (own, other) in on {
                    self.warn_of_merged_ids([(own, left.schema()), (other, right.schema())]);
                    self.meet_in_column(
                        [(own, &**left.schema()), (other, &**right.schema())].into_iter(),
                    );
                }
            }
            if let LogicalPlan::Values(Values { values, schema }) = &node
                && schema
                    .iter()
                    .any(|(_, field)| field.data_type().is_decimal() || is_wall(field.data_type()))
            {
                return self.mend_values(values.clone()).map(Transformed::yes);
            }
            let LogicalPlan::Union(Union { inputs, schema }) = &node else {
                return node.recompute_schema().map(Transformed::yes);
            };
            let columns =
                |input: &Arc<LogicalPlan>| Vec::from_iter(input.schema().iter().map(Expr::from));
            let (mut values, mut has_cast) = (Vec::from_iter(inputs.iter().map(columns)), false);
            for index in 0..schema.fields().len() {
                let own = values.iter_mut().zip(inputs);
                has_cast |= self
                    .meet_in_column(own.map(|(own, input)| (&mut own[index], &**input.schema())));
            }
            if !has_cast {
                return Ok(Transformed::no(node));
            }
            let inputs = inputs.iter().zip(values).map(|(input, values)| {
                let named = values.into_iter().zip(input.schema().iter());
                let named = named.map(|(value, (table, field))| {
                    value.alias_qualified(table.cloned(), field.name())
                });
                let projection = Projection::try_new(named.collect(), Arc::clone(input))?;
                Ok(Arc::new(LogicalPlan::Projection(projection)))
            });
            let union = Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)?;
            Ok(Transformed::yes(LogicalPlan::Union(union)))
        };
        Ok(plan.transform_up_with_subqueries(mend)?.data)
    }

    /// Casts the values of rows that are written out, so that they meet those in the same place.
    fn meet_in_rows(&self, rows: Vec<&mut Expr>, schema: &DFSchema) {
        let mut rows = Vec::from_iter(rows.into_iter().filter_map(|row| match row {
            Expr::ScalarFunction(call) if call.name() == "struct" => Some(&mut call.args),
            _ => None,
        }));
        for index in 0..rows.first().map_or(0, |row| row.len()) {
            self.meet_in_column(
                rows.iter_mut().filter_map(|row| Some((row.get_mut(index)?, schema))),
            );
        }
    }

    /// Casts a list, and a value that is looked for in it.
    fn meet_in_list(&self, list: &mut Expr, value: &mut Expr, schema: &DFSchema) -> Option<()> {
        let item = item_of(&list.get_type(schema).ok()?)?.data_type().clone();
        let mut sample = lit(ScalarValue::try_from(&item).ok()?);
        self.meet_in_column([(value, schema), (&mut sample, schema)].into_iter());
        let wanted = sample.get_type(schema).ok().filter(|wanted| *wanted != item)?;
        *list = cast(list.clone(), DataType::new_list(wanted, true));
        Some(())
    }

    /// Casts the operands of a step to types in which they meet as they should.
    pub(super) fn meet(&self, mut part: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        if let Expr::ScalarFunction(call) = &mut part
            && let ("array_has" | "array_position", [list, value, ..]) =
                (call.func.name(), &mut call.args[..])
        {
            self.meet_in_list(list, value, schema);
        }
        if let Expr::WindowFunction(call) = &mut part
            && let ("lag" | "lead", [value, _, default]) =
                (call.fun.name(), &mut call.params.args[..])
        {
            self.meet_in_column([(value, schema), (default, schema)].into_iter());
        }
        let has_peers = match &part {
            Expr::ScalarFunction(call) if LIST_MAKERS.contains(&call.name()) => {
                !self.settings.job.is_as_first_released
            }
            Expr::ScalarFunction(call) => matches!(
                call.name().trim_start_matches("strict_"),
                "coalesce" | "nvl" | "nullif" | "least" | "greatest" | TIMESTAMP_DIFF
            ),
            Expr::BinaryExpr(binary) => {
                binary.op != Operator::StringConcat && !binary.op.is_logic_operator()
            }
            other => matches!(other, Expr::Between(_) | Expr::InList(_) | Expr::Case(_)),
        };
        if !has_peers {
            return Ok(Transformed::no(part));
        }
        let (mut peers, is_case) = (Vec::new(), matches!(part, Expr::Case(_)));
        let arranges = !is_case && !self.settings.job.is_as_first_released;
        let typed = part.map_children(|mut child| {
            let own = child.get_type(schema).unwrap_or(DataType::Null);
            let arranged = arranges.then(|| arrange(&mut child, &own, &peers)).flatten();
            peers.push(arranged.unwrap_or(own));
            Ok(Transformed::yes(child))
        });
        let mut part = typed?.data;
        match part {
            // The times that it compares meet, and so do those that it returns.
            Expr::Case(ref mut case) => {
                peers.iter_mut().filter(|of| of.is_temporal()).for_each(|of| *of = DataType::Null);
                let compared = case.when_then_expr.iter_mut().map(|(value, _)| value);
                self.meet_in_column(
                    compared.chain(&mut case.expr).map(|value| (&mut **value, schema)),
                );
                let results = case.when_then_expr.iter_mut().map(|(_, result)| result);
                self.meet_in_column(
                    results.chain(&mut case.else_expr).map(|result| (&mut **result, schema)),
                );
            }
            Expr::BinaryExpr(BinaryExpr { ref mut left, ref mut right, .. }) => {
                self.meet_in_rows(vec![left, right], schema)
            }
            Expr::InList(ref mut test) => self.meet_in_rows(
                [&mut *test.expr].into_iter().chain(&mut test.list).collect(),
                schema,
            ),
            // One bound in nanoseconds must not decide how the value meets the other.
            Expr::Between(Between { expr, negated, low, high })
                if !is_fine(&peers[0]) && peers.iter().any(is_fine) =>
            {
                let [low, high] = [expr.clone().gt_eq(*low), expr.lt_eq(*high)]
                    .map(|test| self.meet(test, schema));
                let both = low?.data.and(high?.data);
                return Ok(Transformed::yes(if negated { !both } else { both }));
            }
            _ => {}
        }
        let (is_division, mut types) = (
            matches!(part, Expr::BinaryExpr(BinaryExpr { op: Operator::Divide, .. })),
            peers.iter(),
        );
        part.map_children(|child| {
            match types.next().and_then(|own| self.meeting_type(&child, own, &peers, is_division)) {
                Some(wanted) => Ok(Transformed::yes(cast(child, wanted))),
                None => Ok(Transformed::no(child)),
            }
        })
    }
}
