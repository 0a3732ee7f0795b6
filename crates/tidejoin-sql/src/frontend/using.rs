//! `USING` and `NATURAL`. DataFusion takes a shared column from one side, even where an outer join
//! has made that one null, and for `*` it takes the side whose name sorts first.

use super::catalog::Catalog;
use datafusion_sql::sqlparser::ast::{
    ExcludeSelectItem, Join, JoinConstraint, JoinOperator, ObjectName, Select, SelectItem,
    SelectItemQualifiedWildcardKind, Spanned, TableFactor, WildcardAdditionalOptions,
};
use tidejoin_plan::{Checked, Mistake};

/// Refuses the joins whose shared columns could come out wrong.
pub(super) fn check(join: &Join) -> Checked<()> {
    use JoinConstraint::{Natural, Using};
    use JoinOperator::{FullOuter, Left, LeftOuter, Right, RightOuter};
    let problem = match &join.join_operator {
        Right(Using(_)) | RightOuter(Using(_)) | FullOuter(Using(_)) => {
            "USING is not supported in a right or a full join. Write ON a.k = b.k, and select COALESCE(a.k, b.k)"
        }
        Left(Natural) | LeftOuter(Natural) | Right(Natural) | RightOuter(Natural)
        | FullOuter(Natural) => "NATURAL is not supported in an outer join. Name the keys after ON",
        _ => return Ok(()),
    };
    Err(Mistake::new(join.relation.span(), problem))
}

/// Marks an ASOF join with `USING` by naming its last column twice, and returns whether it is one.
/// It stays a join with `USING` until its names are resolved. In no other is a column named twice.
pub(super) fn mark_asof(join: &mut Join, is_asof: bool) -> bool {
    use JoinOperator::{Inner, Join, Left, LeftOuter};
    let (Join(constraint) | Inner(constraint) | Left(constraint) | LeftOuter(constraint)) =
        &mut join.join_operator
    else {
        return false;
    };
    let JoinConstraint::Using(columns) = constraint else { return false };
    columns.dedup_by_key(|column| {
        Vec::from_iter(column.0.iter().map(|part| Some(part.as_ident()?.value.clone())))
    });
    columns.extend(columns.last().filter(|_| is_asof).cloned());
    is_asof
}

fn shared_columns(join: &Join) -> Option<&[ObjectName]> {
    use JoinOperator::{Inner, Join, Left, LeftOuter};
    let (Join(constraint) | Inner(constraint) | Left(constraint) | LeftOuter(constraint)) =
        &join.join_operator
    else {
        return None;
    };
    if let JoinConstraint::Using(columns) = constraint { Some(columns) } else { None }
}

fn has_using(relation: &TableFactor) -> bool {
    let TableFactor::NestedJoin { table_with_joins: inner, .. } = relation else {
        return false;
    };
    has_using(&inner.relation)
        || inner
            .joins
            .iter()
            .any(|join| shared_columns(join).is_some() || has_using(&join.relation))
}

/// Writes `*` over a join with `USING` as the columns of each input, less those that it shares with
/// the ones before it.
pub(super) fn spell_out_star(select: &mut Select, catalog: &Catalog) -> Checked<()> {
    let mut inputs = Vec::new();
    for from in &select.from {
        let gives_columns = |join: &&Join| {
            !matches!(
                join.join_operator,
                JoinOperator::Semi(_)
                    | JoinOperator::LeftSemi(_)
                    | JoinOperator::Anti(_)
                    | JoinOperator::LeftAnti(_)
            )
        };
        inputs.push((&from.relation, None));
        inputs.extend(
            from.joins
                .iter()
                .filter(gives_columns)
                .map(|join| (&join.relation, shared_columns(join))),
        );
    }
    if inputs.iter().all(|(relation, shared)| shared.is_none() && !has_using(relation)) {
        return Ok(());
    }
    let mut items = Vec::new();
    for item in std::mem::take(&mut select.projection) {
        let SelectItem::Wildcard(mut options) = item else {
            items.push(item);
            continue;
        };
        let excluded = match options.opt_exclude.take() {
            Some(ExcludeSelectItem::Single(column)) => vec![column],
            Some(ExcludeSelectItem::Multiple(columns)) => columns,
            None => Vec::new(),
        };
        let has = |relation: &TableFactor, column: &ObjectName| {
            let name = |name: &ObjectName| Some(name.0.last()?.as_ident()?.value.clone());
            let TableFactor::Table { name: table, .. } = relation else { return None };
            catalog.has_column(&name(table)?, &name(column).filter(|_| column.0.len() == 1)?)
        };
        for column in &excluded {
            let found: Option<Vec<_>> =
                inputs.iter().map(|(relation, _)| has(relation, column)).collect();
            if !found.is_some_and(|found| found.contains(&true)) {
                let problem = format!(
                    "no table of this join is known to have a column {column}. Check its name, or list the columns that you want"
                );
                return Err(Mistake::new(column.span(), problem));
            }
        }
        for (relation, shared) in &inputs {
            let name = match relation {
                TableFactor::Table { alias: Some(alias), .. }
                | TableFactor::Derived { alias: Some(alias), .. } => {
                    Some(vec![alias.name.clone()].into())
                }
                TableFactor::Table { name, args: None, .. } => Some(name.clone()),
                _ => None,
            };
            let problem = "with USING, * takes only EXCLUDE, and each input needs a name. List the columns, or join with ON";
            let name = name
                .filter(|_| options.to_string().is_empty())
                .ok_or_else(|| Mistake::new(options.wildcard_token.0.span, problem))?;
            let mut left_out = shared.unwrap_or_default().to_vec();
            for column in excluded.iter().filter(|column| has(relation, column) == Some(true)) {
                if !left_out.contains(column) {
                    left_out.push(column.clone());
                }
            }
            let opt_exclude =
                (!left_out.is_empty()).then_some(ExcludeSelectItem::Multiple(left_out));
            let options = WildcardAdditionalOptions { opt_exclude, ..options.clone() };
            items.push(SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ));
        }
    }
    select.projection = items;
    Ok(())
}
