//! `USING` and `NATURAL`. DataFusion takes a shared column from one side, even where an outer join
//! has made that one null, and for `*` it takes the side whose name sorts first.

use super::catalog::Catalog;
use super::flink::template;
use super::scope::{excluded_by, gives_columns, inputs_of, last_part};
use datafusion_sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Query, ReplaceSelectElement, ReplaceSelectItem, TableWithJoins,
    VisitMut, VisitorMut,
};
use datafusion_sql::sqlparser::ast::{
    ExcludeSelectItem, Join, JoinConstraint, JoinOperator, ObjectName, OrderBy, Select, SelectItem,
    SelectItemQualifiedWildcardKind, Spanned, TableFactor, WildcardAdditionalOptions,
};
use std::ops::ControlFlow;
use tidejoin_plan::{Checked, Mistake};

/// Refuses the joins whose shared columns could come out wrong.
pub(super) fn check(join: &Join) -> Checked<()> {
    use JoinConstraint::{Natural, Using};
    use JoinOperator::{FullOuter, Left, LeftOuter, Right, RightOuter};
    let problem = match &join.join_operator {
        Right(Using(_)) | RightOuter(Using(_)) | FullOuter(Using(_)) => {
            "USING in a right or a full join cannot be in brackets. Leave them out, or write ON a.k = b.k"
        }
        Left(Natural) | LeftOuter(Natural) | Right(Natural) | RightOuter(Natural)
        | FullOuter(Natural) => "NATURAL is not supported in an outer join. Name the keys after ON",
        _ => return Ok(()),
    };
    Err(Mistake::new(join.relation.span(), problem))
}

/// The name by which a query knows an input.
pub(super) fn name_of(relation: &TableFactor) -> Option<ObjectName> {
    match relation {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } => Some(vec![alias.name.clone()].into()),
        TableFactor::Table { name, args: None, .. } => Some(name.clone()),
        _ => None,
    }
}

fn column_of(input: &ObjectName, column: &Ident) -> Expr {
    let parts = input.0.iter().filter_map(|part| part.as_ident()).chain([column]);
    Expr::CompoundIdentifier(parts.cloned().collect())
}

/// The columns that the joins of a `FROM` share, each with its value and the input that shows it.
type Merged = Vec<(Ident, Expr, ObjectName)>;

fn may_lack_left(operator: &JoinOperator) -> bool {
    matches!(
        operator,
        JoinOperator::Right(_) | JoinOperator::RightOuter(_) | JoinOperator::FullOuter(_)
    )
}

fn shares_columns(from: &TableWithJoins) -> bool {
    from.joins.iter().any(|join| shared_columns(join).is_some())
}

/// Whether a shared column may have to come from a right input. Only then do the joins stay spelled out.
fn needs_coalescing(from: &TableWithJoins) -> bool {
    from.joins
        .iter()
        .any(|join| may_lack_left(&join.join_operator) && shared_columns(join).is_some())
}

/// Whether several joins share a column, and no value of the `SELECT` is given its name.
fn is_shared_again(name: &Ident, from: &TableWithJoins, select: &Select) -> bool {
    let columns = from.joins.iter().filter_map(shared_columns);
    let is_it = |column: &ObjectName| last_part(column) == Some(&name.value);
    let is_alias = |item: &SelectItem| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value == name.value);
    columns.filter(|own| own.iter().any(is_it)).count() > 1
        && !select.projection.iter().any(is_alias)
}

/// Writes each `USING` as `ON`, and puts in the values of shared columns where a later join names them.
fn spell_out_joins(from: &mut TableWithJoins, catalog: &Catalog) -> Checked<Merged> {
    use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    let (mut merged, takes_asof) = (Merged::new(), !needs_coalescing(from));
    let mut before = vec![from.relation.clone()];
    for join in &mut from.joins {
        let _ = join.visit(&mut Merging { merged: &merged, subqueries: 0 });
        let (span, mut conditions) = (join.relation.span(), Vec::new());
        let wrong = || {
            Mistake::new(
                span,
                "with USING in a right or a full join, each input needs a name, and none can be ASOF. Join with ON",
            )
        };
        for column in shared_columns(join)
            .unwrap_or_default()
            .iter()
            .filter_map(|column| column.0.last()?.as_ident())
        {
            let right = column_of(
                &name_of(&join.relation)
                    .filter(|_| takes_asof || !join.global)
                    .ok_or_else(wrong)?,
                column,
            );
            if !merged.iter().any(|(own, ..)| own.value == column.value) {
                let with = |answer| {
                    before.iter().find(|input| catalog.has_column(input, &column.value) == answer)
                };
                let owner = with(Some(true)).or(with(None)).unwrap_or(&before[0]);
                let owner = name_of(owner).ok_or_else(wrong)?;
                merged.push((column.clone(), column_of(&owner, column), owner));
            }
            for (_, value, _) in merged.iter_mut().filter(|(own, ..)| own.value == column.value) {
                conditions.push(template("$1 = $2", &[value, &right])?);
                if may_lack_left(&join.join_operator) {
                    *value = template("coalesce($1, $2)", &[value, &right])?;
                }
            }
        }
        let all = conditions.into_iter().reduce(|left, right| Expr::BinaryOp {
            left: left.into(),
            op: BinaryOperator::And,
            right: right.into(),
        });
        if let (
            Join(own) | Inner(own) | Left(own) | LeftOuter(own) | Right(own) | RightOuter(own)
            | FullOuter(own),
            Some(all),
        ) = (&mut join.join_operator, all)
        {
            *own = JoinConstraint::On(all);
        }
        before.extend(gives_columns(join).then(|| join.relation.clone()));
    }
    Ok(merged)
}

/// Puts in their values where a `SELECT` names merged columns. In a subquery the name is left ambiguous.
struct Merging<'a> {
    merged: &'a Merged,
    subqueries: usize,
}

impl VisitorMut for Merging<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (Expr::Identifier(name), 0) = (&*expr, self.subqueries)
            && let Some((_, value, _)) =
                self.merged.iter().find(|(own, ..)| own.value == name.value)
        {
            *expr = value.clone();
        }
        ControlFlow::Continue(())
    }
}

/// Spells out what `USING` means for the joins and the columns of a `SELECT`. If that `is_correlated`, DataFusion
/// would look for a shared column in the outer query first.
pub(super) fn spell_out(
    select: &mut Select,
    catalog: &Catalog,
    is_correlated: bool,
) -> Checked<()> {
    if !select.from.iter().any(shares_columns) {
        return spell_out_star(select, &Merged::new(), catalog);
    }
    let (mut from, mut merged) = (select.from.clone(), Merged::new());
    for (at, own) in from.iter_mut().enumerate() {
        if needs_coalescing(own) {
            merged.extend(spell_out_joins(own, catalog)?);
        } else if shares_columns(own)
            && let mut spelled = own.clone()
            && let Ok(mut shared) = spell_out_joins(&mut spelled, catalog)
        {
            let later = own.joins.iter_mut().zip(spelled.joins);
            later
                .filter(|(own, _)| shared_columns(own).is_none())
                .for_each(|(own, new)| *own = new);
            select.from[at].clone_from(own);
            // DataFusion resolves a column that one such join shares, except in `WHERE`.
            let _ = select.selection.visit(&mut Merging { merged: &shared, subqueries: 0 });
            shared.retain(|(name, ..)| is_correlated || is_shared_again(name, own, select));
            let mut merging = Merging { merged: &shared, subqueries: 0 };
            let _ = select.projection.visit(&mut merging);
            let _ = select.group_by.visit(&mut merging);
            let _ = select.having.visit(&mut merging);
            let _ = select.qualify.visit(&mut merging);
            let _ = select.named_window.visit(&mut merging);
        }
    }
    spell_out_star(select, &merged, catalog)?;
    if merged.is_empty() {
        return Ok(());
    }
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr @ Expr::Identifier(name)) = &*item
            && merged.iter().any(|(own, ..)| own.value == name.value)
        {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: name.clone() };
        }
    }
    let _ = select.visit(&mut Merging { merged: &merged, subqueries: 0 });
    select.from = from;
    Ok(())
}

/// Does for the `ORDER BY` of a `SELECT` what [`spell_out`] does for its values. A name of the result means that column.
pub(super) fn spell_out_order(
    order: &mut OrderBy,
    select: &Select,
    catalog: &Catalog,
    is_correlated: bool,
) {
    let merged = select.from.iter().filter(|own| shares_columns(own)).flat_map(|own| {
        let mut shared = spell_out_joins(&mut own.clone(), catalog).unwrap_or_default();
        shared.retain(|(name, ..)| {
            needs_coalescing(own) || is_correlated || is_shared_again(name, own, select)
        });
        shared
    });
    // The result's own column is left to DataFusion, unless it is just the shared column of one input.
    let is_in_result = |(name, value, _): &(Ident, Expr, _)| {
        let is_computed = !matches!(value, Expr::CompoundIdentifier(_));
        select.projection.iter().any(|item| match item {
            SelectItem::Wildcard(_) => is_computed,
            SelectItem::QualifiedWildcard(..) => true,
            SelectItem::UnnamedExpr(Expr::Identifier(_)) if !is_computed => false,
            item => super::rewrite::name_of(item).as_ref() == Some(&name.value),
        })
    };
    let merged = merged.filter(|own| !is_in_result(own)).collect();
    let _ = order.visit(&mut Merging { merged: &merged, subqueries: 0 });
}

/// Makes `name` in `expr` mean the column of an input of `select`, if it is known which has it. A lone input
/// is taken to have it if it `is_column` of any.
pub(super) fn qualify(
    expr: &mut Expr,
    (name, is_column): (&Ident, bool),
    select: &Select,
    catalog: &Catalog,
) {
    let inputs = Vec::from_iter(inputs_of(select));
    let owners = Vec::from_iter(inputs.iter().filter(|input| {
        catalog.has_column(input, &name.value).unwrap_or(is_column && inputs.len() == 1)
    }));
    if let [owner] = owners[..]
        && let Some(owner) = name_of(owner)
    {
        let merged = vec![(name.clone(), column_of(&owner, name), owner)];
        let _ = expr.visit(&mut Merging { merged: &merged, subqueries: 0 });
    }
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
    use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    match &join.join_operator {
        Join(own) | Inner(own) | Left(own) | LeftOuter(own) | Right(own) | RightOuter(own)
        | FullOuter(own)
            if let JoinConstraint::Using(columns) = own =>
        {
            Some(columns)
        }
        _ => None,
    }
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
fn spell_out_star(select: &mut Select, merged: &Merged, catalog: &Catalog) -> Checked<()> {
    let mut inputs = Vec::new();
    for from in &select.from {
        inputs.push((&from.relation, None));
        inputs.extend(
            from.joins
                .iter()
                .filter(|join| gives_columns(join))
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
        let excluded = excluded_by(&options).to_vec();
        options.opt_exclude = None;
        let has = |relation: &TableFactor, column: &ObjectName| match &column.0[..] {
            [only] => catalog.has_column(relation, &only.as_ident()?.value),
            _ => None,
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
            let problem = "with USING, * takes only EXCLUDE, and each input needs a name. List the columns, or join with ON";
            let name = name_of(relation)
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
            let shown = merged.iter().filter(|(column, _, owner)| {
                *owner == name && !excluded.contains(&vec![column.clone()].into())
            });
            let values = Vec::from_iter(shown.map(|(column, value, _)| {
                Box::new(ReplaceSelectElement {
                    expr: value.clone(),
                    column_name: column.clone(),
                    as_keyword: true,
                })
            }));
            let opt_replace = (!values.is_empty()).then_some(ReplaceSelectItem { items: values });
            let options = WildcardAdditionalOptions { opt_exclude, opt_replace, ..options.clone() };
            items.push(SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ));
        }
    }
    select.projection = items;
    Ok(())
}
