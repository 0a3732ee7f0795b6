//! `(a, b) < (c, d)`, written as comparisons of the values. DataFusion would take a null for the least value.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{BinaryOperator, Expr, visit_expressions};
use tidejoin_plan::Checked;

use super::flink::template;

fn has_row(values: &Vec<Expr>) -> bool {
    let is_row = |part: &Expr| match part {
        Expr::Tuple(_) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    visit_expressions(values, is_row).is_break()
}

/// The first values that are not equal decide. Rows within rows are left as they are, since each value is copied.
pub(super) fn spell_out(expr: &mut Expr) -> Checked<()> {
    let Expr::BinaryOp { left, op, right } = expr else { return Ok(()) };
    let strict = match op {
        BinaryOperator::Lt | BinaryOperator::LtEq => "<",
        BinaryOperator::Gt | BinaryOperator::GtEq => ">",
        _ => return Ok(()),
    };
    let (Expr::Tuple(left), Expr::Tuple(right)) = (&**left, &**right) else { return Ok(()) };
    let mut pairs = left.iter().zip(right).rev();
    if let Some((own, other)) = pairs.next()
        && left.len() == right.len()
        && !(has_row(left) || has_row(right))
    {
        let last = template(&format!("$1 {op} $2"), &[own, other])?;
        *expr = pairs.try_fold(last, |rest, (own, other)| {
            template(&format!("$1 {strict} $2 OR ($1 = $2 AND $3)"), &[own, other, &rest])
        })?;
    }
    Ok(())
}
