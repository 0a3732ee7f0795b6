//! Finds the conditions of a join that put a value of one side below a value of the other.

use datafusion_expr::utils::split_binary;
use datafusion_expr::{BinaryExpr, Case, Expr, Operator};

use crate::expr::side_of;
use crate::functions::as_cast;

/// What a condition implies: unless the open end is null, the first value is at most the second.
pub(super) struct Comparison<'a> {
    pub values: [&'a Expr; 2],
    /// The index of a value whose null stands for no limit, as that of `valid_to` often does.
    pub open_end: Option<usize>,
}

pub(super) fn uncast(value: &Expr) -> &Expr {
    as_cast(value).map_or(value, |(inner, _)| uncast(inner))
}

/// The lesser and the greater value of a plain comparison.
fn ordered(condition: &Expr) -> Option<[&Expr; 2]> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    match op {
        Operator::Lt | Operator::LtEq => Some([left, right]),
        Operator::Gt | Operator::GtEq => Some([right, left]),
        _ => None,
    }
}

/// The first argument of a `coalesce`, which has become a `CASE`.
fn coalesced(value: &Expr) -> Option<&Expr> {
    let Expr::Case(Case { expr: None, when_then_expr, .. }) = value else { return None };
    let (test, first) = when_then_expr.first()?;
    matches!(&**test, Expr::IsNotNull(tested) if uncast(tested) == uncast(first)).then_some(first)
}

impl<'a> Comparison<'a> {
    /// Takes `a < b`, `a < b OR b IS NULL` and `a <= coalesce(b, a)`, where the right side's columns start at `split`.
    pub fn of(condition: &'a Expr, split: usize) -> Option<Self> {
        let found = match split_binary(condition, Operator::Or)[..] {
            [Expr::IsNull(end), plain] | [plain, Expr::IsNull(end)] => {
                let values = ordered(plain)?;
                let index = values.iter().position(|value| uncast(value) == uncast(end))?;
                Self { values, open_end: Some(index) }
            }
            _ => {
                let mut values = ordered(condition)?;
                let open_end = values.iter().position(|value| side_of(value, split).is_none());
                if let Some(index) = open_end {
                    values[index] = coalesced(values[index])?;
                }
                Self { values, open_end }
            }
        };
        let [lesser, greater] = found.values;
        (side_of(lesser, split)? != side_of(greater, split)?).then_some(found)
    }
}
