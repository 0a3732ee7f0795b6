//! Takes over, once the types are settled, the casts and the roundings that involve a zone or read a
//! time. Arrow has its own spellings of times, and its own ideas of a time that has no zone.

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast};
use tidejoin_columnar::{Zone, map_leaves};
use tidejoin_formats::{Clock, OnMisfit, Remedies};
use tidejoin_plan::functions::{is_time, time_cast};

use super::Settings;
use super::calendar::by_calendar;

/// What to do about a value that a cast or a function cannot read.
pub(super) static REMEDIES: Remedies = Remedies {
    time: "Give its pattern, as in TO_TIMESTAMP(text, 'dd/MM/yyyy HH:mm'), or get a null with TRY_CAST",
    word: None,
    pattern: "Correct the value or the pattern, or get a null with SET 'sql.dialect' = 'flink'",
    ambiguous: "Say which is meant with SET 'table.ambiguous-time' = 'earlier', or 'later'. In tidejoin join, that is --ambiguous",
    null_word: None,
    value: "Correct the value, or get a null with TRY_CAST",
    go_on: "",
    ..super::declare::REMEDIES
};

/// A cast in which `clock` shows the times that have no zone.
pub(super) fn cast_on(
    clock: Clock,
    value: Expr,
    types: [&DataType; 2],
    on_misfit: OnMisfit,
) -> Expr {
    time_cast(clock, value, types, on_misfit, &REMEDIES)
}

pub(super) fn leaves(data_type: &DataType) -> Vec<DataType> {
    let mut leaves = Vec::new();
    map_leaves(&Field::new("", data_type.clone(), true), &mut |leaf| {
        leaves.push(leaf.data_type().clone());
        leaf.clone()
    });
    leaves
}

impl Settings {
    /// The zone whose clocks a cast goes by, if Arrow cannot be left to do it.
    fn zone_of_cast(&self, from: &DataType, to: &DataType) -> Option<Zone> {
        // Arrow would round a time before 1970 up.
        let is_narrowed = matches!((from, to), (DataType::Timestamp(from, _), DataType::Timestamp(to, _)) if to < from)
            && !self.job.is_as_first_released;
        let zone = match (from, to) {
            _ if !is_time(to) || !(from.is_string() || is_time(from)) => return None,
            (DataType::Timestamp(_, Some(_)), DataType::Timestamp(_, Some(_))) => Zone::default(),
            (_, DataType::Timestamp(_, Some(_))) => Zone::of(to),
            (DataType::Timestamp(_, Some(_)), DataType::Timestamp(_, None)) => {
                self.clock.zone.clone()
            }
            _ if from.is_string() => self.clock.zone.clone(),
            _ => Zone::of(from),
        };
        (from.is_string() || is_narrowed || !(zone.is_utc() || self.job.is_as_first_released))
            .then_some(zone)
    }

    /// Our part of a cast, if it has one. Arrow does what is then left to do in a nested value.
    pub(super) fn own_cast(
        &self,
        value: &Expr,
        [from, to]: [&DataType; 2],
        on_misfit: OnMisfit,
    ) -> Option<Expr> {
        let (mut wanted, mut zone) = (leaves(to).into_iter(), None);
        if leaves(from).len() != wanted.len() || from.is_nested() != to.is_nested() {
            return None;
        }
        let partly = map_leaves(&Field::new("", from.clone(), true), &mut |leaf| {
            let own =
                wanted.next().and_then(|to| Some((self.zone_of_cast(leaf.data_type(), &to)?, to)));
            own.map_or(leaf.clone(), |(own, to)| {
                zone = Some(own);
                leaf.clone().with_data_type(to)
            })
        });
        let clock = Clock { zone: zone?, ..self.clock };
        Some(cast_on(clock, value.clone(), [from, partly.data_type()], on_misfit))
    }

    /// An operand of a comparison. Nanoseconds end in 2262, and a later time is later than them all.
    fn compared(&self, operand: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        let is_fine = |of: &DataType| matches!(of, DataType::Timestamp(TimeUnit::Nanosecond, _));
        match &operand {
            Expr::Cast(Cast { expr, field }) if is_fine(field.data_type()) => {
                let (from, to) = (expr.get_type(schema)?, field.data_type());
                if is_fine(&from) {
                    return operand.map_children(|inner| self.compared(inner, schema));
                } else if !is_time(&from) && !from.is_string() {
                    return Ok(Transformed::no(operand));
                }
                let clock =
                    Clock { zone: self.zone_of_cast(&from, to).unwrap_or_default(), ..self.clock };
                Ok(Transformed::yes(cast_on(clock, *expr.clone(), [&from, to], OnMisfit::Saturate)))
            }
            Expr::ScalarFunction(call)
                if matches!(call.name(), "coalesce" | "nvl" | "least" | "greatest") =>
            {
                operand.map_children(|inner| self.compared(inner, schema))
            }
            Expr::Case(_) => operand.map_children(|inner| self.compared(inner, schema)),
            _ => Ok(Transformed::no(operand)),
        }
    }

    /// Takes over in an expression whose types are settled.
    pub(super) fn take_over(&self, expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
        let saturated = expr.transform_down(|part| match part {
            Expr::BinaryExpr(BinaryExpr {
                op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
                ..
            })
            | Expr::Between(_)
            | Expr::InList(_) => part.map_children(|operand| self.compared(operand, schema)),
            _ => Ok(Transformed::no(part)),
        })?;
        saturated.transform_data(super::growth::seal_betweens)?.transform_data(|expr| {
            expr.transform_up(|part| {
                let (value, to, on_misfit) = match &part {
                    Expr::Cast(Cast { expr, field }) => (expr, field.data_type(), OnMisfit::Fail),
                    Expr::TryCast(TryCast { expr, field }) => {
                        (expr, field.data_type(), OnMisfit::Null)
                    }
                    _ if self.job.is_as_first_released => return Ok(Transformed::no(part)),
                    _ => {
                        return Ok(by_calendar(&part, schema)?
                            .map_or(Transformed::no(part), Transformed::yes));
                    }
                };
                let from = value.get_type(schema)?;
                if !self.job.is_as_first_released {
                    super::members::check_cast(&from, to)?;
                }
                match self.own_cast(value, [&from, to], on_misfit) {
                    Some(own) if to.is_nested() => {
                        part.map_children(|_| Ok(Transformed::yes(own.clone())))
                    }
                    Some(own) => Ok(Transformed::yes(own)),
                    None => Ok(Transformed::no(part)),
                }
            })
        })
    }
}
