//! Writes the joins that DataFusion does not know as ones that it does.

use datafusion_sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, Spanned,
    TableAlias, TableFactor, TableVersion,
};
use tidejoin_formats::Changelog;
use tidejoin_plan::{Checked, Mistake};

use super::Rewrite;
use crate::frontend::flink::template;
use crate::frontend::functions::CLOCK_NAMES;
use crate::frontend::using;
use crate::parse::{ASOF_MARKER, ONE_TO_ONE_MARKER};

impl Rewrite<'_> {
    /// Puts a marker into the condition of an ASOF join or of one `FOR SYSTEM_TIME AS OF`.
    pub(super) fn join(&mut self, join: &mut Join) -> Checked<()> {
        using::check(join)?;
        let span = join.relation.span();
        let is_asof = std::mem::take(&mut join.global);
        if using::mark_asof(join, is_asof) {
            return Ok(());
        }
        let (what, marker) = if is_asof {
            ("an ASOF join", Some(template(&format!("{ASOF_MARKER}(true)"), &[])?))
        } else if let TableFactor::Table {
            name,
            alias,
            version: version @ Some(TableVersion::ForSystemTimeAsOf(_)),
            ..
        } = &mut join.relation
            && let Some(TableVersion::ForSystemTimeAsOf(time)) = version.take()
        {
            ("a join FOR SYSTEM_TIME AS OF", self.version_marker(name, alias.as_ref(), &time)?)
        } else {
            return plain_join(join);
        };
        let (JoinOperator::Join(constraint)
        | JoinOperator::Inner(constraint)
        | JoinOperator::Left(constraint)
        | JoinOperator::LeftOuter(constraint)) = &mut join.join_operator
        else {
            return Err(Mistake::new(span, format!("{what} must be an inner or a left join")));
        };
        let JoinConstraint::On(condition) = constraint else {
            return Err(Mistake::new(
                span,
                format!("{what} needs its condition written out after ON"),
            ));
        };
        if is_one_to_one(condition) {
            return Err(Mistake::new(
                span,
                format!("{what} cannot be ONE TO ONE too. Leave out one of the two"),
            ));
        }
        if let Some(marker) = marker {
            let left = Box::new(std::mem::replace(condition, Expr::Tuple(Vec::new())));
            *condition = Expr::BinaryOp { left, op: BinaryOperator::And, right: Box::new(marker) };
        }
        Ok(())
    }

    /// There is none for a static table, whose only version holds at all times.
    fn version_marker(
        &mut self,
        name: &ObjectName,
        alias: Option<&TableAlias>,
        time: &Expr,
    ) -> Checked<Option<Expr>> {
        let name = name
            .0
            .last()
            .and_then(|part| part.as_ident())
            .cloned()
            .unwrap_or_else(|| Ident::new(name.to_string()));
        if self.catalog.named_query(&name.value).is_some_and(|own| !own.is_of_namesake) {
            let problem = format!(
                "{name} is a WITH query, and FOR SYSTEM_TIME AS OF needs a table. To get each row's latest version from a query, \
                 write ASOF JOIN ... ON a.k = b.k AND a.ts >= b.ts"
            );
            return Err(Mistake::new(name.span, problem));
        }
        let index = self.catalog.table_named(&name).map_err(|mut mistake| {
            if self.catalog.has(&name.value) {
                mistake.message += ". To get each row's latest version from a view, write ASOF JOIN ... ON a.k = b.k AND a.ts >= b.ts. \
                    A table with a PRIMARY KEY needs no view that keeps the last row of each key";
            }
            mistake
        })?;
        let table = &mut self.catalog.tables[index];
        if table.primary_key.is_empty() {
            let problem = format!(
                "FOR SYSTEM_TIME AS OF needs to know what a version of {name} is a version of. Add PRIMARY KEY (...) NOT ENFORCED to the table, and a WATERMARK if a key has several versions"
            );
            return Err(Mistake::new(name.span, problem));
        }
        let Some((event_time, _)) = table.watermark else {
            if table.changelog.is_some() {
                self.catalog.warn(format!(
                    "{name} has no WATERMARK, so FOR SYSTEM_TIME AS OF is a plain join, in which each change revises all earlier matches. \
                     For the version of each row's time, give it a WATERMARK"
                ));
            }
            return Ok(None);
        };
        if let Expr::Function(call) = time
            && CLOCK_NAMES.contains(&&*call.name.to_string())
        {
            return Err(Mistake::new(
                call.name.span(),
                "FOR SYSTEM_TIME AS OF takes a time of the left rows. Name their event time, or declare a column AS PROCTIME() in their table",
            ));
        }
        table.changelog = table.changelog.map(|_| Changelog::Versions);
        let qualifier = alias.map_or(&name, |alias| &alias.name);
        let indices = [event_time].into_iter().chain(table.primary_key.iter().copied());
        let column = |at: usize| {
            let own = || Ident::new(table.columns[at].field.name().to_lowercase());
            let renamed = alias.and_then(|alias| alias.columns.get(at));
            Expr::CompoundIdentifier(vec![
                qualifier.clone(),
                renamed.map_or_else(own, |new| new.name.clone()),
            ])
        };
        let arguments: Vec<_> = [time.clone()].into_iter().chain(indices.map(column)).collect();
        let key: String = (3..=arguments.len()).map(|number| format!(", ${number}")).collect();
        template(&format!("{ASOF_MARKER}($1 >= $2{key})"), &arguments.iter().collect::<Vec<_>>())
            .map(Some)
    }
}

/// Whether a condition starts with the marker. Its depth has not been checked yet, so this must not recurse.
fn is_one_to_one(mut condition: &Expr) -> bool {
    while let Expr::BinaryOp { left, .. } = condition {
        condition = left;
    }
    matches!(condition, Expr::Function(call) if call.name.to_string() == ONE_TO_ONE_MARKER)
}

fn plain_join(join: &mut Join) -> Checked<()> {
    let refused = |problem: &str| Err(Mistake::new(join.relation.span(), problem));
    match &join.join_operator {
        JoinOperator::Semi(constraint) => {
            join.join_operator = JoinOperator::LeftSemi(constraint.clone())
        }
        JoinOperator::Anti(constraint) => {
            join.join_operator = JoinOperator::LeftAnti(constraint.clone())
        }
        JoinOperator::RightSemi(_) | JoinOperator::RightAnti(_) => {
            return refused("RIGHT SEMI and RIGHT ANTI joins are not supported. Swap the sides");
        }
        JoinOperator::CrossApply | JoinOperator::OuterApply => {
            return refused("APPLY is not supported");
        }
        _ => {}
    }
    Ok(())
}
