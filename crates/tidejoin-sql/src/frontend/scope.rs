//! What the names in a `FROM` stand for, and which columns they have, as far as a syntax tree tells.
//!
//! A `WITH` query hides a table of its name, so whatever looks at an input before planning must ask here.

use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{
    Cte, ExcludeSelectItem, Join, JoinOperator, ObjectName, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor, WildcardAdditionalOptions,
    visit_relations,
};

use super::catalog::Catalog;
use super::{rewrite, using};

/// A `WITH` query.
pub(super) struct NamedQuery {
    name: String,
    columns: Option<Vec<String>>,
    /// Whether it reads only the table that it hides.
    pub is_of_namesake: bool,
}

/// Whether the columns of a join's right input are among its own.
pub(super) fn gives_columns(join: &Join) -> bool {
    use JoinOperator::{Anti, LeftAnti, LeftSemi, Semi};
    !matches!(join.join_operator, Semi(_) | LeftSemi(_) | Anti(_) | LeftAnti(_))
}

/// The inputs whose columns a `SELECT` can name.
pub(super) fn inputs_of(select: &Select) -> impl Iterator<Item = &TableFactor> {
    select.from.iter().flat_map(|from| {
        let joined = from.joins.iter().filter(|join| gives_columns(join));
        [&from.relation].into_iter().chain(joined.map(|join| &join.relation))
    })
}

/// The columns after a star's `EXCLUDE`.
pub(super) fn excluded_by(options: &WildcardAdditionalOptions) -> &[ObjectName] {
    match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(column)) => std::slice::from_ref(column),
        Some(ExcludeSelectItem::Multiple(columns)) => columns,
        None => &[],
    }
}

pub(super) fn last_part(name: &ObjectName) -> Option<&str> {
    Some(&name.0.last()?.as_ident()?.value)
}

fn listed_in(alias: &TableAlias) -> Option<Vec<String>> {
    (!alias.columns.is_empty())
        .then(|| alias.columns.iter().map(|own| own.name.value.clone()).collect())
}

impl Catalog {
    /// Makes a `WITH` query known, until [`named_queries`](Self::named_queries) is cut back.
    pub(super) fn add_named_query(&mut self, Cte { alias, query, .. }: &Cte) {
        let name = alias.name.value.clone();
        let other_input = visit_relations(query, |input| match last_part(input) == Some(&name) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        });
        self.named_queries.push(NamedQuery {
            columns: listed_in(alias).or_else(|| self.columns_of_query(query)),
            is_of_namesake: other_input.is_continue() && self.named_query(&name).is_none(),
            name,
        });
    }

    pub(super) fn named_query(&self, name: &str) -> Option<&NamedQuery> {
        self.named_queries.iter().rfind(|own| own.name == name)
    }

    /// Whether an input has this column, if that is known.
    pub(super) fn has_column(&self, input: &TableFactor, column: &str) -> Option<bool> {
        Some(self.columns_of(input)?.iter().any(|own| own == column))
    }

    fn columns_of(&self, input: &TableFactor) -> Option<Vec<String>> {
        match input {
            TableFactor::Table { alias: Some(alias), .. }
            | TableFactor::Derived { alias: Some(alias), .. }
                if let Some(columns) = listed_in(alias) =>
            {
                Some(columns)
            }
            TableFactor::Table { name, args: None, .. } => {
                let name = last_part(name)?;
                self.named_query(name)
                    .map_or_else(|| self.column_names(name), |own| own.columns.clone())
            }
            TableFactor::Derived { subquery, .. } => self.columns_of_query(subquery),
            _ => None,
        }
    }

    /// Values with no name are left out.
    fn columns_of_query(&self, query: &Query) -> Option<Vec<String>> {
        let mut body = &*query.body;
        while let SetExpr::SetOperation { left, .. } = body {
            body = left;
        }
        let SetExpr::Select(select) = body else { return None };
        let starred = |only: Option<&ObjectName>, options: &WildcardAdditionalOptions| {
            let is_plain = query.with.is_none()
                && options.opt_rename.is_none()
                && options.opt_except.is_none();
            let inputs = inputs_of(select)
                .filter(|input| only.is_none() || using::name_of(input).as_ref() == only);
            let all: Option<Vec<_>> = inputs.map(|input| self.columns_of(input)).collect();
            let excluded = excluded_by(options);
            let mut all = all.filter(|all| is_plain && !all.is_empty())?.concat();
            all.retain(|own| excluded.iter().all(|column| last_part(column) != Some(own)));
            Some(all)
        };
        let items = select.projection.iter().map(|item| match item {
            SelectItem::Wildcard(options) => starred(None, options),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(input),
                options,
            ) => starred(Some(input), options),
            SelectItem::QualifiedWildcard(..) => None,
            item => Some(Vec::from_iter(rewrite::name_of(item))),
        });
        let mut all = items.collect::<Option<Vec<_>>>().filter(|items| !items.is_empty())?.concat();
        // Each level of `SELECT *, *` would double them.
        all.sort_unstable();
        all.dedup();
        Some(all)
    }
}
