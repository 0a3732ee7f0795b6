//! `UNNEST` in `FROM`. It becomes a `LATERAL` subquery that selects `unnest(...)`, and that in turn a step
//! on the outer rows.

use arrow::array::{Array, AsArray, ListArray};
use arrow::datatypes::DataType;
use datafusion_common::{Result, not_impl_err, plan_datafusion_err, plan_err};
use datafusion_expr::Unnest;
use datafusion_sql::sqlparser::ast::Expr;
use datafusion_sql::sqlparser::ast::{
    Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Query, TableAlias,
    TableFactor, TypedString, visit_expressions, visit_expressions_mut,
};
use datafusion_sql::sqlparser::parser::Parser;
use std::ops::ControlFlow;
use std::sync::Arc;
use tidejoin_columnar::{conform, sql_name};
use tidejoin_formats::convert::{item_of, member};
use tidejoin_operators::Error;
use tidejoin_plan::kernel::Kernel;
use tidejoin_plan::{Checked, Column, Node, Op};

use super::labels::labelled;
use crate::parse::JobDialect;

/// `(row, index, count)`: a member of a row that must have that many.
pub(super) const MEMBER: &str = "__member";

pub(super) fn functions() -> [Kernel; 2] {
    let as_list = |types: &[DataType], _: &[Option<&_>]| match &types[0] {
        DataType::Map(entries, _) => Ok(DataType::List(Arc::clone(entries))),
        list if let Some(item) = item_of(list) => Ok(DataType::List(Arc::clone(item))),
        other => plan_err!("UNNEST takes an ARRAY or a MAP, and this is a {}", sql_name(other)),
    };
    let items = Kernel::new("__items", as_list, |call| {
        let given = call.array(0)?;
        let Some(maps) = given.as_map_opt() else { return conform(&given, call.result) };
        let (entries, offsets, pairs, nulls, _) = maps.clone().into_parts();
        Ok(Arc::new(
            ListArray::try_new(entries, offsets, Arc::new(pairs), nulls).map_err(Error::failed)?,
        ))
    });
    let member_type =
        |types: &[DataType], constants: &[Option<&datafusion_common::ScalarValue>]| {
            let [index, count] = [1, 2].map(|at| {
                constants
                    .get(at)
                    .copied()
                    .flatten()
                    .and_then(|own| own.to_string().parse::<usize>().ok())
            });
            let fields = if let DataType::Struct(fields) = &types[0] { &fields[..] } else { &[] };
            let field =
                index.and_then(|index| fields.get(index)).filter(|_| count == Some(fields.len()));
            field.map(|field| field.data_type().clone()).ok_or_else(|| {
            plan_datafusion_err!("the items are of the type {}. Name one column for UNNEST, or one for each of their members", sql_name(&types[0]))
        })
        };
    let members = Kernel::new(MEMBER, member_type, |call| {
        call.by_texts(1..2, &|call, index| {
            let rows = call.array(0)?;
            let name =
                rows.as_struct().fields()[index[0].parse::<usize>().unwrap_or_default()].name();
            Ok(member(rows.as_struct(), name)?
                .map_or_else(|| rows.slice(0, 0), |(_, values)| values))
        })
    });
    [items, members]
}

/// Rewrites the relation, if it is an `UNNEST` of one value.
pub(super) fn relation(relation: &mut TableFactor) -> Checked<()> {
    let TableFactor::UNNEST {
        alias, array_exprs, with_offset: false, with_ordinality: false, ..
    } = relation
    else {
        return Ok(());
    };
    let [list] = &array_exprs[..] else { return Ok(()) };
    let mut alias = alias.take().unwrap_or_else(|| TableAlias {
        explicit: true,
        name: Ident::new("unnest"),
        columns: Vec::new(),
        at: None,
    });
    if alias.columns.is_empty() {
        alias.columns.push(datafusion_sql::sqlparser::ast::TableAliasColumnDef {
            name: alias.name.clone(),
            data_type: None,
        });
    }
    let values = match alias.columns.len() {
        1 => "item".into(),
        count => Vec::from_iter(
            (0..count).map(|index| format!("{MEMBER}(item, {index}, {count}) AS member{index}")),
        )
        .join(", "),
    };
    let text = format!("SELECT {values} FROM (SELECT unnest(__items($1)) AS item) __unnested");
    let mut subquery: Box<Query> = Parser::new(&JobDialect).try_with_sql(&text)?.parse_query()?;
    let _ = visit_expressions_mut(&mut subquery, |part| {
        if matches!(part, Expr::Value(_)) && part.to_string() == "$1" {
            *part = list.clone();
        }
        ControlFlow::<()>::Continue(())
    });
    *relation = TableFactor::Derived { lateral: true, subquery, alias: Some(alias), sample: None };
    Ok(())
}

/// Labels the list of a call of `unnest` with its casts and brackets, if it has any. DataFusion would take two
/// lists for one if they differ only in those.
pub(super) fn label_list(call: &mut Function) -> Checked<()> {
    if let FunctionArguments::List(given) = &mut call.args
        && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(list))] = &mut given.args[..]
        && call.name.to_string() == "unnest"
    {
        let mut shape = String::new();
        let _ = visit_expressions(&*list, |part| {
            match part {
                Expr::Nested(_) => shape.push('('),
                Expr::Cast { data_type, .. } | Expr::TypedString(TypedString { data_type, .. }) => {
                    shape += &data_type.to_string()
                }
                _ => shape.push('.'),
            }
            ControlFlow::<()>::Continue(())
        });
        if shape.contains(|own| own != '.') {
            *list = labelled(list, shape)?;
        }
    }
    Ok(())
}

pub(super) fn lower(unnest: &Unnest, input: Node, columns: Vec<Column>) -> Result<Node> {
    let is_in_place = unnest.dependency_indices.iter().copied().eq(0..input.columns.len());
    match &unnest.list_type_columns[..] {
        [(column, list)]
            if list.depth == 1 && is_in_place && unnest.struct_type_columns.is_empty() =>
        {
            Ok(Node::new(
                Op::Unnest { column: *column, is_outer: unnest.options.preserve_nulls() },
                vec![input],
                columns,
            ))
        }
        _ => not_impl_err!("unnest of a ROW, or of several lists in one SELECT"),
    }
}
