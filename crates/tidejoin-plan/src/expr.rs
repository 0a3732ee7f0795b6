//! The expressions of a plan. They are DataFusion's, with their types settled, and name a column by
//! its index among the columns of their node's inputs, left to right.

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::DFSchema;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::utils::split_binary;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, ident};
use datafusion_sql::sqlparser::tokenizer::{Location, Span};
use std::collections::BTreeSet;
use tidejoin_operators::Side;

#[derive(Clone, Debug)]
pub struct Column {
    /// Its name for people, such as `o.ts`.
    pub name: String,
    pub data_type: DataType,
}

impl From<&Field> for Column {
    fn from(field: &Field) -> Self {
        Self { name: field.name().clone(), data_type: field.data_type().clone() }
    }
}

/// The expression for the column at `index`.
pub fn column_at(index: usize) -> Expr {
    ident(index.to_string())
}

/// The index of the column, if the expression is just a column.
pub fn column_index(expr: &Expr) -> Option<usize> {
    expr.try_as_col()?.name.parse().ok()
}

/// The text in quotes that the expression is, if it is one.
pub fn literal_text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

pub fn columns_in<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> BTreeSet<usize> {
    let columns = exprs.into_iter().flat_map(Expr::column_refs);
    columns.filter_map(|column| column.name.parse().ok()).collect()
}

/// The expression with `value` of each column's index in the place of that column.
pub fn substituted(expr: &Expr, value: impl Fn(usize) -> Expr) -> Expr {
    let replace = |part: Expr| {
        Ok(column_index(&part)
            .map_or(Transformed::no(part), |index| Transformed::yes(value(index))))
    };
    expr.clone().transform_up(replace).map_or_else(|_| expr.clone(), |replaced| replaced.data)
}

/// A span of DataFusion's as one of the parser's.
pub fn span_in_text(span: datafusion_common::Span) -> Span {
    let [start, end] = [span.start, span.end].map(|at| Location::new(at.line, at.column));
    Span::new(start, end)
}

/// From the first column that the expressions name to the last, in the job's text.
pub fn span_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Span {
    let mut spans = Vec::new();
    for expr in exprs {
        let _ = expr.apply(|part| {
            spans.extend(
                part.try_as_col().and_then(|column| column.spans.first()).map(span_in_text),
            );
            Ok(TreeNodeRecursion::Continue)
        });
    }
    Span::union_iter(spans)
}

/// A schema in which expressions find the columns at these indices.
pub fn schema_of(columns: &[Column], indices: impl IntoIterator<Item = usize>) -> DFSchema {
    let field =
        |index: usize| Field::new(index.to_string(), columns[index].data_type.clone(), true);
    let schema = Schema::new(indices.into_iter().map(field).collect::<Vec<_>>());
    DFSchema::try_from(schema).expect("a plain schema is always taken")
}

/// The type of an expression, found in a time that does not grow with the number of columns.
pub fn type_of(expr: &Expr, columns: &[Column]) -> datafusion_common::Result<DataType> {
    expr.get_type(&schema_of(columns, columns_in([expr])))
}

/// The one side whose columns the expression names, where the right side's start at `split`.
pub fn side_of(expr: &Expr, split: usize) -> Option<Side> {
    let indices = columns_in([expr]);
    match (*indices.first()? < split, *indices.last()? < split) {
        (true, true) => Some(Side::Left),
        (false, false) => Some(Side::Right),
        _ => None,
    }
}

/// The values in `a >= b OR a < b`, if each is of one side, the left one first. That holds unless one is null,
/// and names the times that give a join its order without limiting how far apart they are.
pub(crate) fn compared_either_way(condition: &Expr, split: usize) -> Option<[&Expr; 2]> {
    let [Expr::BinaryExpr(BinaryExpr { left, op, right }), Expr::BinaryExpr(other)] =
        split_binary(condition, Operator::Or)[..]
    else {
        return None;
    };
    let is_opposite = matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
        && (left, op.negate(), right) == (&other.left, Some(other.op), &other.right);
    match [side_of(left, split)?, side_of(right, split)?] {
        [Side::Left, Side::Right] if is_opposite => Some([left, right]),
        [Side::Right, Side::Left] if is_opposite => Some([right, left]),
        _ => None,
    }
}

/// Two values that must be equal, the left side's first.
#[derive(Clone)]
pub struct Key {
    pub values: [Expr; 2],
    /// Whether a null equals a null.
    pub is_null_safe: bool,
}

impl Key {
    pub fn of(condition: &Expr, split: usize) -> Option<Self> {
        let Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Eq | Operator::IsNotDistinctFrom),
            right,
        }) = condition
        else {
            return None;
        };
        let values = match (side_of(left, split)?, side_of(right, split)?) {
            (Side::Left, Side::Right) => [left, right],
            (Side::Right, Side::Left) => [right, left],
            _ => return None,
        };
        Some(Self {
            values: values.map(|value| Expr::clone(value)),
            is_null_safe: *op != Operator::Eq,
        })
    }
}
