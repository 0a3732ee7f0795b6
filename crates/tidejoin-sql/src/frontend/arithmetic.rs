//! Mends what DataFusion's arithmetic and coercions would get wrong in silence.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::expr_rewriter::NamePreserver;
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{
    Between, BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator,
    Projection, Union, Values, cast, lit,
};
use datafusion_sql::sqlparser::ast;
use tidejoin_columnar::Zone;
use tidejoin_plan::constant;
use tidejoin_plan::functions::{DATE_CEIL, DATE_FLOOR, TIMESTAMP_DIFF};

use super::catalog::Catalog;
use super::dialect::at_least_zero;
use crate::parse::types::scalar_type;

fn zone_of(data_type: &DataType) -> Option<&Arc<str>> {
    if let DataType::Timestamp(_, zone) = data_type { zone.as_ref() } else { None }
}

fn is_fine(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
}

/// The hours, minutes and seconds of a length of time are its fields, and not its whole.
fn field_of_length(part: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::ScalarFunction(call) = part else {
        return None;
    };
    let [field, length] = &call.args[..] else {
        return None;
    };
    let is_length =
        matches!(length.get_type(schema).ok()?, DataType::Duration(_) | DataType::Interval(_));
    let limit = match field.as_literal()?.try_as_str()??.to_lowercase().trim_end_matches('s') {
        "hour" => 24,
        "minute" | "second" => 60,
        _ => return None,
    };
    (call.name() == "date_part" && is_length).then(|| part.clone() % lit(limit))
}

/// Mends a single step that needs no look at the job's settings.
fn mend_step(part: &Expr, schema: &DFSchema) -> Option<Expr> {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    match part {
        // DataFusion panics at a negative length.
        Expr::ScalarFunction(call)
            if matches!(call.name(), "lpad" | "rpad") && call.args.len() > 1 =>
        {
            let mut arguments = call.args.clone();
            arguments[1] = at_least_zero(&arguments[1]);
            Some(call.func.call(arguments))
        }
        Expr::ScalarFunction(call)
            if matches!(call.name(), TIMESTAMP_DIFF | DATE_FLOOR | DATE_CEIL) =>
        {
            let as_time = |(at, time): (usize, &Expr)| match type_of(time) {
                text if at > 0 && (text.is_string() || text.is_null()) => {
                    cast(time.clone(), DataType::Timestamp(TimeUnit::Microsecond, None))
                }
                _ => time.clone(),
            };
            Some(call.func.call(call.args.iter().enumerate().map(as_time).collect()))
        }
        _ => field_of_length(part, schema),
    }
}

/// Writes each cast to a decimal in `VALUES` twice. [`Catalog::mend_values`] may take one off, as DataFusion's.
pub(super) fn repeat_casts_in_values(body: &mut ast::SetExpr) {
    fn repeat(value: &mut ast::Expr) {
        let once = value.clone();
        match value {
            ast::Expr::Nested(inner) => repeat(inner),
            ast::Expr::Cast { expr, data_type, .. }
                if scalar_type(data_type).is_none_or(|of| of.is_decimal()) =>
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
    /// DuckDB and PostgreSQL keep the fraction in a cast to a `DECIMAL` with no digits given. Flink does not.
    pub(super) fn warn_of_whole_decimal(&self, expr: &ast::Expr) {
        use ast::DataType::{Dec, Decimal, Numeric};
        if let ast::Expr::Cast {
            data_type: Decimal(digits) | Numeric(digits) | Dec(digits), ..
        } = expr
            && *digits == ast::ExactNumberInfo::None
            && !self.settings.is_flink()
        {
            self.warn(
                "a cast to DECIMAL or NUMERIC with no digits rounds to a whole number. Give them, as in DECIMAL(18, 3)"
                    .into(),
            );
        }
    }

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
        match own {
            // A float would be rounded to 15 places, and a quotient cut off after a few.
            _ if own.is_decimal() && (is_division || peers.iter().any(DataType::is_floating)) => {
                Some(DataType::Float64)
            }
            // A time without a zone is a local one, whatever the other's zone.
            DataType::Timestamp(unit, None) if zone.is_some() => {
                let other = peers
                    .iter()
                    .filter(|of| is_foreign(of))
                    .map(Zone::of)
                    .find(|zone| !zone.is_utc());
                if let Some(other) = other.filter(|_| self.settings.clock.zone.is_utc()) {
                    self.warn(format!(
                        "a time with no zone meets one in {0}, and is taken to be in UTC. If it is not, write it as ts AT TIME ZONE '{0}'",
                        other.name()
                    ));
                }
                let is_plain = self.settings.clock.zone.is_utc() && !peers.iter().any(is_foreign);
                (!is_plain).then_some(DataType::Timestamp(*unit, Some(local)))
            }
            // Both would become nanoseconds, which end in 2262.
            DataType::Utf8 | DataType::Date32
                if own.is_temporal() || operand.as_literal().is_some() =>
            {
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
        let (peers, values): (Vec<_>, Vec<_>) = typed
            .filter(|(of, _)| {
                (of.is_temporal() || of.is_numeric()) && !self.settings.job.is_as_first_released
            })
            .unzip();
        let mut has_cast = false;
        for (value, own) in values.into_iter().zip(&peers) {
            if let Some(wanted) = self.meeting_type(value, own, &peers, false) {
                (*value, has_cast) = (cast(value.clone(), wanted), true);
            }
        }
        has_cast
    }

    /// DataFusion has cast each column of `VALUES` to one type, which for floats among decimals is a long decimal.
    fn mend_values(&self, mut rows: Vec<Vec<Expr>>) -> Result<LogicalPlan> {
        let none = DFSchema::empty();
        let uncast = |value: &Expr| match value {
            Expr::Cast(Cast { expr, field })
                if matches!(field.data_type(), DataType::Decimal128(_, 7..)) =>
            {
                (**expr).clone()
            }
            other => other.clone(),
        };
        for index in 0..rows.first().map_or(0, Vec::len) {
            let mut values = Vec::from_iter(rows.iter().map(|row| uncast(&row[index])));
            let has_floats =
                values.iter().any(|value| value.get_type(&none).is_ok_and(|of| of.is_floating()));
            if has_floats && self.meet_in_column(values.iter_mut().map(|value| (value, &none))) {
                rows.iter_mut().zip(values).for_each(|(row, value)| row[index] = value);
            }
        }
        LogicalPlanBuilder::values(rows)?.build()
    }

    /// Casts the inputs of each `UNION`, and the rows of `VALUES`, to types in which they meet as they should.
    pub(super) fn mend_unions(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mend = |node: LogicalPlan| {
            if let LogicalPlan::Values(Values { values, schema }) = &node
                && schema.fields().iter().any(|field| field.data_type().is_decimal())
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

    /// Casts the operands of a step to types in which they meet as they should.
    pub(super) fn meet(&self, mut part: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        let has_peers = match &part {
            Expr::ScalarFunction(call) if call.name() == "make_array" => {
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
        let mut peers = Vec::new();
        part.apply_children(|child| {
            peers.push(child.get_type(schema).unwrap_or(DataType::Null));
            Ok(TreeNodeRecursion::Continue)
        })?;
        match part {
            // Its operands may be compared or returned. Only the times that it returns meet.
            Expr::Case(ref mut case) => {
                peers.iter_mut().filter(|of| of.is_temporal()).for_each(|of| *of = DataType::Null);
                let results = case.when_then_expr.iter_mut().map(|(_, result)| result);
                self.meet_in_column(
                    results.chain(&mut case.else_expr).map(|result| (&mut **result, schema)),
                );
            }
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

    /// Mends an expression whose types are not yet settled.
    pub(super) fn mend(&self, expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        expr.transform_up(|part| {
            let mut part = self
                .marked_as_text(&part, schema)
                .or_else(|| self.in_dialect(&part, schema))
                .unwrap_or(part);
            if let Expr::ScalarFunction(call) = &part {
                part = self
                    .own_reading(call, schema)?
                    .or_else(|| mend_step(&part, schema))
                    .unwrap_or(part);
            }
            let part = self.mend_comparison(part, schema)?;
            Ok(Transformed::yes(self.meet(part, schema)?.data))
        })
    }
}

/// Changes every expression of a plan. The columns keep their names.
pub(super) fn map_expressions(
    plan: LogicalPlan,
    change: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    let change_node = |node: LogicalPlan| {
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        let changed = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(change(expr, &schema)?.update_data(|expr| name.restore(expr)))
        });
        changed?.map_data(LogicalPlan::recompute_schema)
    };
    Ok(plan.transform_up_with_subqueries(change_node)?.data)
}

/// Fails on arithmetic of constants that overflows, which DataFusion would fold by wrapping.
pub(super) fn check_constants(plan: &LogicalPlan) -> Result<()> {
    let check = |expr: &Expr| {
        let is_arithmetic = matches!(
            expr,
            Expr::BinaryExpr(BinaryExpr {
                op: Operator::Plus | Operator::Minus | Operator::Multiply,
                ..
            })
        );
        let is_variable = |part: &Expr| {
            Ok(!matches!(
                part,
                Expr::BinaryExpr(_) | Expr::Literal(..) | Expr::Cast(_) | Expr::Negative(_)
            ))
        };
        if !is_arithmetic || expr.exists(is_variable)? {
            return Ok(TreeNodeRecursion::Continue);
        }
        constant(expr).map(|_| TreeNodeRecursion::Jump)
    };
    plan.apply_with_subqueries(|node| node.apply_expressions(|expr| expr.apply(check))).map(drop)
}
