//! What each node and each column computes, whatever the job calls it.
//!
//! Aliases, views, projections, the order of conditions and the delays of watermarks leave no trace
//! in an identity. Checkpoints store identities, so the text that they are hashed from must not
//! change, and it is ours and not DataFusion's wherever that is practical.

use std::collections::BTreeSet;
use std::fmt;

use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;
use datafusion_common::ScalarValue;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, Operator, ident};
use tidejoin_columnar::{Zone, map_leaves, sql_name, tick_of};
use xxhash_rust::xxh3::xxh3_128;

use crate::expr::{column_index, columns_in};
use crate::kernel::Kernel;

/// The hash of a description.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub(crate) u64);

impl Digest {
    pub fn of(description: impl fmt::Display) -> Self {
        Self(xxh3_128(description.to_string().as_bytes()) as u64)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

/// The items, with spaces between them.
pub fn listed(items: impl IntoIterator<Item: fmt::Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(" ")
}

/// Tells a column from all others of the same rows, wherever it stands among them.
#[derive(Clone, Debug)]
pub struct ColumnId {
    pub digest: Digest,
    /// Where its values come from, for people: `orders.id`, or `f(orders.id)` if it is computed.
    pub label: String,
}

impl ColumnId {
    /// A column that is known by its label.
    pub(crate) fn named(label: String) -> Self {
        Self { digest: Digest::of(&label), label }
    }

    /// The same values after a step that may change them, as an outer join does with nulls.
    pub(crate) fn through(&self, step: impl fmt::Display) -> Self {
        Self {
            digest: Digest::of(format_args!("{step} {}", self.digest)),
            label: self.label.clone(),
        }
    }

    /// The value of an expression on `columns`.
    pub fn of(value: &Expr, columns: &[Self]) -> Self {
        if let Some(index) = column_index(value) {
            return columns[index].clone();
        }
        let sources =
            BTreeSet::from_iter(columns_in([value]).into_iter().map(|index| &columns[index].label));
        Self { digest: digest_of(value, columns), label: format!("f({:.60})", listed(sources)) }
    }
}

impl fmt::Display for ColumnId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}#{}", self.label, self.digest)
    }
}

/// What a node gives.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// Which rows.
    pub rows: Digest,
    pub columns: Vec<ColumnId>,
    /// The names of the tables that the rows come from.
    pub tables: BTreeSet<String>,
    /// Two nodes that have this in common compute the same in the same way, so one can serve for both.
    pub execution: Digest,
}

pub fn type_text(data_type: &DataType) -> String {
    let bytes = data_type.primitive_width().unwrap_or_default();
    let mut text = format!("{}/{bytes}/{}", sql_name(data_type), Zone::of(data_type).name());
    // Their names in SQL leave these out.
    map_leaves(&Field::new("", data_type.clone(), true), &mut |leaf| {
        match leaf.data_type() {
            own @ (DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_)) => {
                text += &format!("/{}ns", tick_of(own))
            }
            DataType::FixedSizeBinary(length) => text += &format!("/{length}"),
            _ => {}
        }
        leaf.clone()
    });
    text
}

fn literal_text(value: &ScalarValue) -> String {
    let text = match value {
        _ if value.is_null() => None,
        ScalarValue::IntervalMonthDayNano(Some(length)) => {
            Some(format!("{} {} {}", length.months, length.days, length.nanoseconds))
        }
        _ => {
            let shown =
                value.to_array().ok().and_then(|array| array_value_to_string(&array, 0).ok());
            shown.or_else(|| Some(format!("{value:?}")))
        }
    };
    format!("{} {text:?}", type_text(&value.data_type()))
}

fn digest_of(expr: &Expr, columns: &[ColumnId]) -> Digest {
    use Operator::{And, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq, Or};
    let of = |part: &Expr| digest_of(part, columns);
    if let Some(index) = column_index(expr) {
        return columns[index].digest;
    }
    Digest::of(match expr {
        Expr::Literal(value, _) => literal_text(value),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (of(left), *op, of(right)) {
            (a, Gt, b) => format!("{b} {Lt} {a}"),
            (a, GtEq, b) => format!("{b} {LtEq} {a}"),
            (a, Eq | NotEq | And | Or | IsDistinctFrom | IsNotDistinctFrom, b) => {
                format!("{} {op} {}", a.min(b), a.max(b))
            }
            (a, _, b) => format!("{a} {op} {b}"),
        },
        Expr::Cast(cast) => {
            format!("cast {} {}", of(&cast.expr), type_text(cast.field.data_type()))
        }
        Expr::ScalarFunction(call) => {
            let variant = call.func.inner().downcast_ref::<Kernel>().map(|own| format!("{own:?}"));
            format!(
                "{}({})",
                variant.as_deref().unwrap_or(call.name()),
                listed(call.args.iter().map(of))
            )
        }
        _ => {
            let outline = expr
                .clone()
                .map_children(|part| Ok(Transformed::yes(ident(of(&part).to_string()))));
            outline.map_or_else(|_| expr.to_string(), |outline| outline.data.to_string())
        }
    })
}

/// Conditions that must all hold, in an order that does not depend on how they were written.
pub(crate) fn conditions<'a>(
    all: impl IntoIterator<Item = &'a Expr>,
    columns: &[ColumnId],
) -> String {
    let parts = all.into_iter().flat_map(split_conjunction);
    listed(BTreeSet::from_iter(parts.map(|part| digest_of(part, columns))))
}
