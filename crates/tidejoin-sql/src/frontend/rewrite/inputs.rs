//! The inputs of a `SELECT`: their names, the files that are tables, and the rows that were set aside.

use datafusion_sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, Select, Spanned, TableAlias,
    TableFactor, TableWithJoins,
};
use tidejoin_plan::{Checked, Mistake};

use super::Rewrite;

/// The names by which a query knows its inputs.
pub(in crate::frontend) fn input_names<'a>(from: &'a TableWithJoins, names: &mut Vec<&'a str>) {
    for relation in [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation))
    {
        match relation {
            TableFactor::Table { alias: Some(alias), .. }
            | TableFactor::Derived { alias: Some(alias), .. }
            | TableFactor::NestedJoin { alias: Some(alias), .. } => names.push(&alias.name.value),
            TableFactor::Table { name, .. } => {
                names.extend(name.0.iter().filter_map(|part| Some(&*part.as_ident()?.value)))
            }
            TableFactor::NestedJoin { table_with_joins, .. } => {
                input_names(table_with_joins, names)
            }
            _ => {}
        }
    }
}

impl Rewrite<'_> {
    /// Gives each file that is an input its name, which spelling out `USING` needs.
    pub(super) fn declare_inputs(&mut self, select: &mut Select) -> Checked<()> {
        let is_batch = self.catalog.is_batch();
        select.from.iter_mut().filter(|_| is_batch).try_for_each(|from| self.declare_paths(from))
    }

    fn declare_paths(&mut self, from: &mut TableWithJoins) -> Checked<()> {
        let joined = from.joins.iter_mut().map(|join| &mut join.relation);
        [&mut from.relation].into_iter().chain(joined).try_for_each(|relation| match relation {
            TableFactor::NestedJoin { table_with_joins, .. } => {
                self.declare_paths(table_with_joins)
            }
            other => self.catalog.declare_path(other),
        })
    }

    /// Turns `late(t)` and `rejected(t)` into the names under which the catalog has them.
    pub(super) fn set_aside_rows(&self, relation: &mut TableFactor) -> Checked<()> {
        let TableFactor::Table { name, args: args @ Some(_), alias, .. } = relation else {
            return Ok(());
        };
        let function = name.to_string();
        if function != "late" && function != "rejected" {
            return Ok(());
        }
        let arguments = args.take().map(|arguments| arguments.args).unwrap_or_default();
        let [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(table)))] = &arguments[..]
        else {
            return Err(Mistake::new(
                name.span(),
                format!("{function} takes the name of a table, as in {function}(orders)"),
            ));
        };
        self.catalog.table_named(table)?;
        *name = ObjectName::from(vec![Ident::with_quote_and_span(
            '"',
            table.span,
            format!("{function}({})", table.value),
        )]);
        alias.get_or_insert_with(|| TableAlias {
            explicit: true,
            name: table.clone(),
            columns: Vec::new(),
            at: None,
        });
        Ok(())
    }
}
