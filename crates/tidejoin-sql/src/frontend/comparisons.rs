//! Mends the comparisons to which Arrow would give another answer than SQL does.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion_expr::{Between, BinaryExpr, Case, Expr, ExprSchemable, Operator, binary_expr, lit};

use super::catalog::Catalog;

const MONTH_NANOS: i64 = 30 * 86_400 * 1_000_000_000;

/// The values of a row that is written out.
fn values_of(row: &Expr) -> Option<&[Expr]> {
    match row {
        Expr::ScalarFunction(call) if call.name() == "struct" => Some(&call.args),
        _ => None,
    }
}

/// A length of time with 30 days for each month. It fails unless all its months are written out in it.
fn without_months(length: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_interval = |part: &Expr| matches!(part.get_type(schema), Ok(DataType::Interval(_)));
    length.transform_down(|part| {
        if let Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(own)), _) = part
            && let Some(nanos) = i64::from(own.months).checked_mul(MONTH_NANOS)
            && let Some(nanos) = nanos.checked_add(own.nanoseconds)
        {
            return Ok(Transformed::yes(lit(ScalarValue::new_interval_mdn(0, own.days, nanos))));
        } else if !is_interval(&part) {
            return Ok(Transformed::new(part, false, TreeNodeRecursion::Jump));
        }
        let found = part.apply_children(|child| {
            Ok(if is_interval(child) {
                TreeNodeRecursion::Stop
            } else {
                TreeNodeRecursion::Continue
            })
        });
        match found? {
            TreeNodeRecursion::Stop => Ok(Transformed::no(part)),
            _ => plan_err!("its months are not known"),
        }
    })
}

impl Catalog {
    /// `(a, b) < (c, d)`, in which the first values that are not equal decide. Arrow would take a null for the
    /// least value. Rows that have rows or cases within them are left as they are, since each value is copied.
    fn of_rows(&self, part: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq};
        if let Expr::Between(Between { expr, negated, low, high }) = part
            && values_of(expr).is_some()
        {
            let [low, high] = [(GtEq, low), (LtEq, high)].map(|(op, bound)| {
                self.of_rows(&binary_expr(*expr.clone(), op, *bound.clone()), schema)
            });
            let both = low?.zip(high?).map(|(low, high)| low.and(high));
            return Ok(both.map(|both| if *negated { !both } else { both }));
        }
        let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Lt | LtEq | Gt | GtEq), right }) = part
        else {
            return Ok(None);
        };
        let Some((left, right)) = values_of(left).zip(values_of(right)) else { return Ok(None) };
        let is_nested =
            |part: &Expr| Ok(values_of(part).is_some() || matches!(part, Expr::Case(_)));
        if left.len() != right.len()
            || left.iter().chain(right).any(|value| value.exists(is_nested).unwrap_or(true))
        {
            return Ok(None);
        }
        let cases = left.iter().zip(right).map(|(own, other)| {
            let test = |op| self.meet(binary_expr(own.clone(), op, other.clone()), schema);
            Ok((test(Eq)?.data.is_not_true().into(), test(*op)?.data.into()))
        });
        let if_equal = lit(matches!(op, LtEq | GtEq));
        Ok(Some(Expr::Case(Case::new(None, cases.collect::<Result<_>>()?, Some(if_equal.into())))))
    }

    /// Mends a step if it is a comparison.
    pub(super) fn mend_comparison(&self, part: Expr, schema: &DFSchema) -> Result<Expr> {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let operands = match &part {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Eq | NotEq | Lt | LtEq | Gt | GtEq,
                right,
            }) => {
                vec![&**left, &**right]
            }
            Expr::Between(test) => vec![&*test.expr, &*test.low, &*test.high],
            Expr::InList(test) => [&*test.expr].into_iter().chain(&test.list).collect(),
            _ => return Ok(part),
        };
        let types = Vec::from_iter(operands.iter().filter_map(|own| own.get_type(schema).ok()));
        if types.contains(&DataType::Date32) && types.iter().any(DataType::is_integer) {
            self.warn(
                "a DATE is compared with a number, which is taken as days since 1970. Write a date as DATE '2026-03-04'"
                    .into(),
            );
        }
        if let (Expr::Between(_), [own, bounds @ ..]) = (&part, &types[..]) {
            // The error of >= names the types. That of BETWEEN asks for a bug report.
            for bound in bounds.iter().filter(|of| of.is_numeric() && !own.is_numeric()) {
                BinaryTypeCoercer::new(own, &GtEq, bound).get_input_types()?;
            }
        }
        if self.settings.job.is_as_first_released {
            Ok(part)
        } else if types.iter().any(|of| matches!(of, DataType::Interval(_))) {
            // To Arrow, one month is longer than any number of days.
            let in_days = part.clone().map_children(|operand| without_months(operand, schema));
            Ok(in_days.map_or(part, |mended| mended.data))
        } else {
            Ok(self.of_rows(&part, schema)?.unwrap_or(part))
        }
    }
}
