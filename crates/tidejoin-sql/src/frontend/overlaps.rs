//! `(start, end) OVERLAPS (start, end)`, written as comparisons from which a join can get its bounds.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{BinaryOperator, Expr, Spanned, visit_expressions};
use tidejoin_plan::{Checked, Mistake};

use super::flink::template;

fn is_overlaps(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryOp { op: BinaryOperator::Overlaps, .. })
}

fn is_length(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => is_length(inner),
        Expr::BinaryOp { left, op: BinaryOperator::Multiply, right } => {
            is_length(left) || is_length(right)
        }
        other => matches!(other, Expr::Interval(_)),
    }
}

/// The earlier and the later end of a span.
fn ends(span: &Expr) -> Checked<[Expr; 2]> {
    // Each end is copied several times, so nesting would grow without limit.
    let nested = visit_expressions(span, |part| {
        if is_overlaps(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let (Expr::Tuple(pair), false) = (span, nested.is_break()) else { return Err(wrong(span)) };
    let (start, end) = match &pair[..] {
        [start, length] if is_length(length) => (start, template("$1 + $2", &[start, length])?),
        [start, end] => (start, end.clone()),
        _ => return Err(wrong(span)),
    };
    let end_of = |sql| template(sql, &[start, &end]);
    Ok([
        end_of("CASE WHEN $2 < $1 THEN $2 ELSE $1 END")?,
        end_of("CASE WHEN $2 < $1 THEN $1 ELSE $2 END")?,
    ])
}

fn wrong(span: &Expr) -> Mistake {
    Mistake::new(
        span.span(),
        "OVERLAPS compares two spans, as in (a.start, a.stop) OVERLAPS (b.start, INTERVAL '1' HOUR)",
    )
}

/// As in standard SQL, a span has its start and not its end, unless they are the same.
pub(super) fn spell_out(expr: &mut Expr) -> Checked<()> {
    if let Expr::BinaryOp { left, op: BinaryOperator::Overlaps, right } = expr {
        let ([start, end], [other_start, other_end]) = (ends(left)?, ends(right)?);
        let sql = "$1 <= $4 AND $3 <= $2 AND ($1 = $3 OR ($1 < $4 AND $3 < $2))";
        *expr = template(sql, &[&start, &end, &other_start, &other_end])?;
    }
    Ok(())
}
