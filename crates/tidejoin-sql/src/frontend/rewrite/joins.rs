//! Writes the joins that DataFusion does not know as ones that it does.

use datafusion_sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, Spanned,
    TableAlias, TableFactor, TableVersion,
};
use tidejoin_formats::Changelog;
use tidejoin_plan::{Checked, Mistake};

use super::Rewrite;
use crate::frontend::flink::template;
use crate::frontend::using;
use crate::parse::ASOF_MARKER;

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
            return Ok(None);
        };
        table.changelog = table.changelog.map(|_| Changelog::Versions);
        let qualifier = alias.map_or(&name, |alias| &alias.name);
        let indices = [event_time].into_iter().chain(table.primary_key.iter().copied());
        let column = |at: usize| {
            Expr::CompoundIdentifier(vec![
                qualifier.clone(),
                Ident::new(table.columns[at].field.name().to_lowercase()),
            ])
        };
        let arguments: Vec<_> = [time.clone()].into_iter().chain(indices.map(column)).collect();
        let key: String = (3..=arguments.len()).map(|number| format!(", ${number}")).collect();
        template(&format!("{ASOF_MARKER}($1 >= $2{key})"), &arguments.iter().collect::<Vec<_>>())
            .map(Some)
    }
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
