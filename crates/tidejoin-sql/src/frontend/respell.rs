//! Writes calls and `* REPLACE` in the spellings that DataFusion plans right.

use datafusion_sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident,
    NullTreatment, ReplaceSelectItem, SelectItem, SelectItemQualifiedWildcardKind, Spanned, Value,
};

use super::catalog::Catalog;
use super::refuse;
use super::window_functions::NTH_VALUE;

/// DataFusion ignores the `REPLACE` of a column that is not there, but it does check each new value. So each
/// replaced column becomes the new value of a column that no table has.
pub(super) fn require_replaced_columns(item: &mut SelectItem) {
    let (table, options) = match item {
        SelectItem::Wildcard(options) => (&[][..], options),
        SelectItem::QualifiedWildcard(
            SelectItemQualifiedWildcardKind::ObjectName(name),
            options,
        ) => (&name.0[..], options),
        _ => return,
    };
    let Some(ReplaceSelectItem { items }) = &mut options.opt_replace else { return };
    for mut added in items.clone() {
        let column = std::mem::replace(&mut added.column_name, Ident::new("__replaced"));
        added.expr = match table.last().and_then(|name| name.as_ident()) {
            Some(table) => Expr::CompoundIdentifier(vec![table.clone(), column]),
            None => Expr::Identifier(column),
        };
        items.push(added);
    }
}

/// Writes a call as DataFusion plans it right.
pub(super) fn respell_call(call: &mut Function, catalog: &Catalog) {
    let FunctionArguments::List(list) = &mut call.args else { return };
    list.clauses.retain(|clause| {
        let FunctionArgumentClause::IgnoreOrRespectNulls(treatment) = clause else { return true };
        call.null_treatment = Some(*treatment);
        false
    });
    let name = call.name.to_string();
    if matches!(&*name, "first_value" | "last_value")
        && call.null_treatment.is_none()
        && !catalog.settings.job.is_as_first_released
        && catalog.is_as_in_flink(&format!("{} of a null", name.to_uppercase()))
    {
        call.null_treatment = Some(NullTreatment::IgnoreNulls);
    }
    let own = match (&*name, &list.args[..]) {
        ("any_value", _) if call.over.is_none() && list.clauses.iter().any(refuse::is_order) => {
            call.null_treatment = Some(NullTreatment::IgnoreNulls);
            "first"
        }
        _ if call.over.is_none() => return,
        ("count", [] | [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)])
            if !refuse::is_distinct(list) =>
        {
            let one = Expr::value(Value::Number("1".into(), false));
            list.args = vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(one))];
            return;
        }
        // With `OVER` these go by the order of the frame, as functions of ours do.
        ("first_value", _) => "first",
        ("last_value", _) => "last",
        ("nth_value", _) => NTH_VALUE,
        _ => return,
    };
    call.name = vec![Ident::with_span(call.name.span(), own)].into();
}
