//! Completes a plan with its times, and refuses what cannot run.

use tidejoin_formats::DIFF;
use tidejoin_graph::Fingerprint;
use tidejoin_operators::Side;

use crate::expr::span_of;
use crate::times::Keep;
use crate::unique::made_unique;
use crate::{Checked, Diff, Join, Mistake, Node, Op, Plan, SinkInput, SinkPlan, timing};

/// The part of a fingerprint that the checkpoints of the first release lack. A job that resumes from
/// one of those is planned as it was then, wherever that decides the types and times of stored rows.
const PLANNER: &str = "the planner";

/// Whether a checkpoint with this fingerprint is of the first release.
pub fn is_of_first_release(saved: Option<&Fingerprint>) -> bool {
    saved.is_some_and(|saved| saved.text_of(PLANNER).is_none())
}

/// Works out the times of every node, and how each join runs.
pub fn analysed(mut plan: Plan) -> Checked<Plan> {
    if !plan.settings.is_as_first_released {
        plan.fingerprint.add(PLANNER, "2");
    }
    for operator in &mut plan.operators {
        timing::analyse_operator(operator, &mut plan.tables)
            .map_err(|mistake| mistake.or_at(operator.span))?;
    }
    let tables = &plan.tables;
    let checks = plan.sinks.iter_mut().map(|SinkPlan { name, diff, inputs, .. }| {
        let analyse = |input: &mut SinkInput| {
            timing::analyse(&mut input.node, tables).map_err(|mistake| mistake.or_at(input.span))
        };
        Mistake::all(inputs.iter_mut().map(analyse))?;
        let changing = Vec::from_iter(inputs.iter().filter(|input| input.node.timing.changes));
        if let Diff::Upserts(key) = diff
            && let Some(mut merged) = made_unique(&changing, key, tables)
        {
            analyse(&mut merged)?;
            inputs.retain(|input| !input.node.timing.changes);
            inputs.push(merged);
        }
        Mistake::all(inputs.iter().map(|input| check_diff(name, diff, input)))
    });
    Mistake::all(checks)?;
    Ok(plan)
}

/// Refuses a result that can change if its sink has no place for the signs.
fn check_diff(sink: &str, diff: &Diff, input: &SinkInput) -> Checked<()> {
    let has_own = input.schema.fields().iter().any(|field| field.name().eq_ignore_ascii_case(DIFF));
    let (reason, remedy) = match diff {
        _ if !input.node.timing.changes => return Ok(()),
        _ if has_own => (
            "it has another column of that name",
            ", with no value for it in the query, or rename that column",
        ),
        Diff::Impossible(reason) => (*reason, ""),
        _ => return Ok(()),
    };
    Err(Mistake::new(
        input.span,
        format!(
            "this result can change, and {sink} cannot take its {DIFF}: {reason}. Declare {DIFF} BIGINT as the table's last column{remedy}, or group by a window"
        ),
    ))
}

impl Plan {
    /// What its joins cost in state, to compare two plans of one job: how many sides have no bound,
    /// and the longest that any other keeps a row.
    pub fn retention(&self) -> (usize, i64) {
        let (mut unbounded, mut longest) = (0, 0);
        for query in self.queries() {
            query.node.walk(&mut |node| {
                let sides = node.joins().into_iter().flat_map(|(join, _)| &join.strategy.sides);
                for keep in
                    sides.map(|side| &side.keep).chain(node.sequencing().map(|own| &own.keep))
                {
                    match *keep {
                        Keep::Unbounded { .. } => unbounded += 1,
                        Keep::Until { keep, .. } => longest = longest.max(keep),
                        _ => {}
                    }
                }
            });
        }
        (unbounded, longest)
    }

    /// Whether some join or subquery may have to keep all the rows of one side.
    pub fn has_unbounded_join(&self) -> bool {
        let mut found = false;
        for query in self.queries() {
            query.node.walk(&mut |node| {
                let mut sides = node.joins().into_iter().flat_map(|(join, _)| &join.strategy.sides);
                found |= sides.any(|side| matches!(side.keep, Keep::Unbounded { .. }));
            });
        }
        found
    }

    /// Refuses what can be explained but not run, and warns of state that has no bound.
    pub fn check(&self) -> tidejoin_operators::Result<()> {
        self.check_joins(&|warning| tracing::warn!("{warning}"))
            .map_err(|mistake| mistake.render(&self.origin.0, &self.origin.1))
    }

    pub fn is_runnable(&self) -> bool {
        self.check_joins(&drop).is_ok()
    }

    fn check_joins(&self, warn: &dyn Fn(String)) -> Checked<()> {
        let mut nodes = Vec::new();
        for input in self.queries() {
            input.node.walk(&mut |node| nodes.push((node, input.span)));
        }
        Mistake::all(nodes.into_iter().map(|(node, span)| {
            self.check_order(node).map_err(|problem| Mistake::new(span, problem))?;
            node.joins().into_iter().try_for_each(|(join, _)| {
                let refusal =
                    |problem| Mistake::new(span_of(join.all_conditions()), problem).or_at(span);
                self.check_state(node, join, warn).map_err(refusal)
            })
        }))
    }

    /// Refuses an `OVER` or an `ORDER BY` that would hold an endless input.
    fn check_order(&self, node: &Node) -> Result<(), String> {
        let Some((sequencing, table)) = node.sequencing().zip(node.timing.endless.as_ref()) else {
            return Ok(());
        };
        let what = match &node.op {
            Op::Over(_) => "OVER",
            Op::Sort(sort) if sort.order.is_empty() => "LIMIT",
            _ => "ORDER BY",
        };
        match &sequencing.keep {
            Keep::Unbounded { why, mend, .. }
                if sequencing.time.is_none()
                    && !matches!(&node.op, Op::Over(over) if over.revises) =>
            {
                Err(format!(
                    "this {what} could give its first row only when {table} ends, and it may never: {why}. {mend}"
                ))
            }
            Keep::Unbounded { why, mend, .. } if !self.settings.allows_unbounded_state => {
                Err(format!(
                    "the state of this {what} has no bound: {why}, and {table} may never end. {mend}, or SET 'state.unbounded' = 'allow'"
                ))
            }
            _ => Ok(()),
        }
    }

    fn check_state(&self, node: &Node, join: &Join, warn: &dyn Fn(String)) -> Result<(), String> {
        for side in Side::BOTH {
            let [own, other] = [side, side.other()].map(|side| &node.inputs[side as usize]);
            let name = &own.label;
            match (&join.strategy.sides[side].keep, &node.timing.endless) {
                (Keep::Whole, _) if let Some(table) = &own.timing.endless => {
                    return Err(format!(
                        "{table} may never end, so it cannot be loaded as a static table. Give it a WATERMARK"
                    ));
                }
                (Keep::Whole, Some(table)) if join.kind.preserves(side) => {
                    return Err(format!(
                        "the unmatched rows of the static {name} could come out only when {table} ends, and it may never. \
                         Use an inner join, or one that preserves only {}",
                        other.label
                    ));
                }
                (Keep::Unbounded { why, mend, has_lost_watermark }, endless) => {
                    let problem = format!("the join's state for {name} has no bound: {why}");
                    let ending = endless
                        .as_ref()
                        .map(|table| format!(", and {table} may never end"))
                        .unwrap_or_default();
                    if !self.settings.allows_unbounded_state
                        && (*has_lost_watermark || endless.is_some())
                    {
                        return Err(format!(
                            "{problem}{ending}. {mend}, or SET 'state.unbounded' = 'allow'"
                        ));
                    }
                    warn(format!(
                        "{problem}, so all its rows are kept until {} ends. {mend}",
                        other.label
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
