//! Joins `FOR SYSTEM_TIME AS OF`. In a changelog, a deletion is a version like any other, and matches nothing.

use arrow::datatypes::DataType;
use datafusion_common::{Result, plan_err};
use datafusion_expr::{BinaryExpr, Expr, Operator, lit, when};
use tidejoin_columnar::{scale_of, tick_of};
use tidejoin_formats::Changelog;
use tidejoin_operators::join::Kind;
use tidejoin_plan::functions::{as_cast, is_time};
use tidejoin_plan::{Asof, Column, Node, Op, column_at, column_index, type_of};

use super::catalog::Catalog;

/// Whether a cast is sure to make one value of several.
fn merges_values(from: &DataType, to: &DataType) -> bool {
    match to {
        DataType::Boolean => from != to,
        DataType::Time32(_) | DataType::Time64(_) if is_time(from) => {
            !matches!(from, DataType::Time32(_) | DataType::Time64(_))
        }
        _ if is_time(from) && is_time(to) => tick_of(to) > tick_of(from),
        _ if to.is_integer() || to.is_decimal() => {
            from.is_floating() || scale_of(from) > scale_of(to)
        }
        _ => false,
    }
}

impl Catalog {
    pub(super) fn temporal_join(
        &self,
        [left, mut right]: [Node; 2],
        kind: Kind,
        mut conditions: Vec<Expr>,
        asof: Asof,
    ) -> Result<Node> {
        let columns = [&left.columns[..], &right.columns].concat();
        conditions.iter().for_each(|own| self.warn_of_merged_keys(own, &asof, &columns));
        let is_changelog = |table: usize| self.tables[table].changelog == Some(Changelog::Versions);
        let is_direct = matches!(right.inputs[..], [Node { op: Op::Scan { .. }, .. }]);
        if !right.tables().into_iter().any(is_changelog) {
            return Ok(Node::join([left, right], kind, conditions, Some(asof)));
        } else if self.settings.job.is_as_first_released && !is_direct {
            self.warn(format!(
                "this job's checkpoint does not say which versions of {} are deletions, so they match. To mend that, start with a new --state",
                right.label
            ));
            return Ok(Node::join([left, right], kind, conditions, Some(asof)));
        } else if self.add_sign(&mut right).is_none() {
            return plan_err!(
                "FOR SYSTEM_TIME AS OF reads a changelog as it is, and {} here is a query. Join the table itself, and test its rows after ON",
                right.label
            );
        }
        conditions.push(column_at(columns.len()).gt(lit(0i64)));
        let join = Node::join([left, right], kind, conditions, Some(asof));
        let shown = (0..columns.len()).map(column_at).zip(join.columns.clone()).collect();
        Ok(join.project(shown))
    }

    /// If a node only filters and computes on a changelog, it gets the sign too, and keeps all deletions. Returns its index.
    fn add_sign(&self, node: &mut Node) -> Option<usize> {
        match &mut node.op {
            Op::Scan { table, fate } => self.tables[*table].sign(*fate),
            Op::Project(values) => {
                let sign = self.add_sign(&mut node.inputs[0])?;
                values.push(column_at(sign));
                node.columns.push(node.inputs[0].columns[sign].clone());
                Some(node.columns.len() - 1)
            }
            Op::Filter(predicate) => {
                let sign = self.add_sign(&mut node.inputs[0])?;
                *predicate = when(column_at(sign).gt(lit(0i64)), predicate.clone())
                    .otherwise(lit(true))
                    .ok()?;
                node.columns.clone_from(&node.inputs[0].columns);
                Some(sign)
            }
            _ => None,
        }
    }

    fn warn_of_merged_keys(&self, condition: &Expr, asof: &Asof, columns: &[Column]) {
        let Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Eq | Operator::IsNotDistinctFrom,
            right,
        }) = condition
        else {
            return;
        };
        for operand in [left, right] {
            let steps = std::iter::successors(Some(&**operand), |own| Some(as_cast(own)?.0));
            let types = Vec::from_iter(steps.clone().filter_map(|own| type_of(own, columns).ok()));
            if let Some(key) = steps.last().and_then(column_index)
                && asof.primary_key.contains(&key)
                && types.windows(2).any(|pair| merges_values(&pair[1], &pair[0]))
            {
                self.warn(format!(
                    "the primary key {} is cast to a coarser type, so keys that become equal count as versions of one key. \
                     To keep them apart, cast the other side",
                    columns[key].name
                ));
            }
        }
    }
}
