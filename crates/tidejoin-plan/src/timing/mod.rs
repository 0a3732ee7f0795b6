//! What is known of the times in each node's output, and so how each join runs and what it keeps.
//!
//! Facts flow up from the scans. What a join demands of its inputs then flows down, to wherever
//! dropping the rows that fail it cannot change the result, and the facts flow up once more.

mod asof;
mod comparison;
mod grouping;
mod join;
mod lateral;
mod one_to_one;
mod over;
mod projection;
mod ranges;
mod reach;
mod scope;
mod shared_subqueries;
mod terms;
mod whole_numbers;

use datafusion_expr::Expr;
use datafusion_expr::utils::split_conjunction;
use datafusion_sql::sqlparser::tokenizer::Span;
use scope::Scope;
use tidejoin_formats::Changelog;
use tidejoin_operators::join::Kind;
use tidejoin_operators::{Range, Side};

use crate::plan::OperatorPlan;
use crate::table::{Fate, Table, Upstream};
use crate::times::{Fact, Mark, Time, Timing};
use crate::{Checked, Mistake, Node, Op, column_index};

/// Fills in every node's timing and every join's strategy.
pub(crate) fn analyse(node: &mut Node, tables: &[Table]) -> Checked<()> {
    check_versions(node, tables, false)?;
    infer(node, tables)?;
    shared_subqueries::merge(node, tables);
    demand(node, Vec::new());
    infer(node, tables)?;
    node.identify(tables);
    Ok(())
}

/// Analyses an operator's inputs, and tells its outputs of them.
pub(crate) fn analyse_operator(operator: &mut OperatorPlan, tables: &mut [Table]) -> Checked<()> {
    operator.inputs.iter_mut().try_for_each(|input| analyse(&mut input.rows.node, tables))?;
    let timings = || operator.inputs.iter().map(|input| &input.rows.node.timing);
    let upstream = Upstream {
        lag: timings().map(Timing::widest_lag).max().unwrap_or_default(),
        has_stream: timings().any(|timing| !timing.is_static),
        endless: timings().find_map(|timing| timing.endless.clone()),
        is_replayed: timings().any(|timing| timing.is_replayed),
    };
    tables[operator.outputs.clone()].iter_mut().for_each(|table| table.upstream = upstream.clone());
    Ok(())
}

/// A changelog that is read as versions gives no deletion for an update, so it has no other use.
fn check_versions(node: &Node, tables: &[Table], is_looked_up: bool) -> Checked<()> {
    match &node.op {
        Op::Scan { table, fate: Fate::Accepted }
            if !is_looked_up && tables[*table].changelog == Some(Changelog::Versions) =>
        {
            let problem = format!(
                "{} is read FOR SYSTEM_TIME AS OF, so it cannot also be read as changes. Declare it a second time",
                tables[*table].name
            );
            Err(Mistake::new(Span::empty(), problem))
        }
        Op::Join(join) => {
            check_versions(&node.inputs[0], tables, false)?;
            check_versions(
                &node.inputs[1],
                tables,
                join.asof.as_ref().is_some_and(|asof| !asof.primary_key.is_empty()),
            )
        }
        Op::Diagnosis(_) => Ok(()),
        _ => node.inputs.iter().try_for_each(|input| check_versions(input, tables, is_looked_up)),
    }
}

fn infer(node: &mut Node, tables: &[Table]) -> Checked<()> {
    node.inputs.iter_mut().try_for_each(|input| infer(input, tables))?;
    let mut timing = Timing {
        times: node.columns.iter().map(|column| Time::of(&column.data_type)).collect(),
        facts: Vec::new(),
        is_static: node.inputs.iter().all(|input| input.timing.is_static),
        is_piped: node.inputs.iter().all(|input| input.timing.is_awaited_whole()),
        endless: node.inputs.iter().find_map(|input| input.timing.endless.clone()),
        changes: node.inputs.iter().any(|input| input.timing.changes),
        is_replayed: node.inputs.iter().any(|input| input.timing.is_replayed),
        is_upserted: false,
        is_table: node.inputs.iter().all(|input| input.timing.is_table || input.timing.is_static)
            && node.inputs.iter().any(|input| input.timing.is_table),
        holds_frontier: false,
        is_as_first_released: node.inputs.iter().any(|input| input.timing.is_as_first_released),
    };
    let counts = whole_numbers::compared(node);
    whole_numbers::mark(&mut node.inputs, &counts, true);
    match &mut node.op {
        Op::Scan { table, fate } => projection::scan(&tables[*table], *fate, &mut timing),
        Op::Project(values) => projection::project(
            &node.inputs[0].columns,
            &node.inputs[0].timing,
            values,
            &mut timing,
        ),
        Op::Filter(predicate) => {
            let mut scope = Scope::new(&node.inputs);
            let bounds = scope.solve([&*predicate], &[]);
            timing.times = scope.times(&bounds);
            timing.facts = scope.facts(&bounds, |_| true);
            for test in
                split_conjunction(predicate).into_iter().filter(|_| !scope.is_as_first_released)
            {
                if let Expr::IsNotNull(value) = test
                    && let Some(time) = column_index(value).and_then(|at| timing.times[at].as_mut())
                {
                    time.never_null = true;
                }
            }
        }
        Op::Union => unite(&node.inputs, &mut timing),
        Op::Unnest { column, .. } => {
            let given = &node.inputs[0].timing;
            let item = timing.times[*column].take();
            (timing.times, timing.facts) = (given.times.clone(), given.facts.clone());
            timing.times[*column] = item;
        }
        Op::Join(join) if join.is_one_to_one => one_to_one::infer(join, &node.inputs, &mut timing)?,
        Op::Join(join) => join::infer(join, &node.inputs, &mut timing)?,
        Op::Windows(windows) => grouping::windows(windows, &node.inputs[0], &mut timing)?,
        Op::Aggregate(aggregate) => grouping::aggregate(aggregate, &node.inputs[0], &mut timing)?,
        Op::Lateral(subqueries) => lateral::infer(subqueries, &node.inputs, &mut timing),
        Op::Over(over) => over::infer(over, &node.inputs[0], &mut timing),
        Op::Sort(sort) => over::sort(sort, &node.inputs[0], &mut timing),
        Op::Diagnosis(_) => {
            (timing.changes, timing.is_static) = (node.inputs[0].timing.changes, false)
        }
        Op::Values(_) | Op::Modes(_) => {}
    }
    if let (Op::Lateral(_) | Op::Over(_) | Op::Sort(_), [given, ..]) = (&node.op, &node.inputs[..])
        && given.timing.has_watermark()
        && !timing.has_watermark()
        && timing.endless.is_none()
    {
        timing.times[..given.columns.len()].clone_from_slice(&given.timing.times);
        timing.holds_frontier = true;
    }
    if !counts.is_empty() {
        whole_numbers::mark(&mut node.inputs, &counts, false);
        for (index, (time, column)) in timing.times.iter_mut().zip(&node.columns).enumerate() {
            time.take_if(|_| {
                column.data_type.is_integer() && (timing.is_static || counts.contains(&index))
            });
        }
    }
    node.timing = timing;
    check_clock(node)
}

/// Refuses to read the clock for rows that can be taken back, since it would then show another time.
fn check_clock(node: &Node) -> Checked<()> {
    let values: Vec<_> = match &node.op {
        Op::Project(values) => values.clone(),
        Op::Filter(predicate) => vec![predicate.clone()],
        Op::Aggregate(aggregate) => {
            aggregate.calls.iter().cloned().map(Expr::AggregateFunction).collect()
        }
        _ => {
            node.joins().into_iter().flat_map(|(join, _)| join.all_conditions().cloned()).collect()
        }
    };
    match node.inputs.iter().find(|input| input.timing.changes) {
        Some(input) if values.iter().any(Expr::is_volatile) => {
            let problem = format!(
                "the rows of {} can change, and a row could not be taken back with the same current time. Compute that in the table, as in read_at AS PROCTIME()",
                input.label
            );
            Err(Mistake::new(Span::empty(), problem))
        }
        _ => Ok(()),
    }
}

fn unite(inputs: &[Node], timing: &mut Timing) {
    for (index, time) in timing.times.iter_mut().enumerate() {
        let times = inputs.iter().map(|input| {
            let time = input.timing.times[index].clone()?;
            Some(if input.timing.is_static { Time { mark: Mark::Lag(0), ..time } } else { time })
        });
        let united = times.reduce(|a, b| {
            let (a, b) = a.zip(b).filter(|(a, b)| a.scale == b.scale)?;
            Some(Time {
                mark: a.mark.either(b.mark),
                never_null: a.never_null && b.never_null,
                is_window: a.is_window && b.is_window,
                null_without: None,
                ..a
            })
        });
        if !timing.is_static {
            *time = united.flatten().or(time.take());
        }
    }
    let in_all = |first: &Fact| {
        inputs.iter().try_fold(*first, |hull, input| {
            let Range { min, max } = input
                .timing
                .facts
                .iter()
                .find(|fact| (fact.from, fact.to) == (first.from, first.to))?
                .range;
            let min = hull.range.min.zip(min).map(|(a, b)| a.min(b));
            Some(Fact {
                range: Range { min, max: hull.range.max.zip(max).map(|(a, b)| a.max(b)) },
                ..hull
            })
        })
    };
    timing.facts = inputs[0].timing.facts.iter().filter_map(in_all).collect();
}

/// Passes on that only the rows of `node` that meet `demands` matter.
fn demand(node: &mut Node, demands: Vec<Fact>) {
    let split = node.inputs.first().map_or(0, |input| input.columns.len());
    let of_side = |side: Side, facts: &[Fact]| -> Vec<_> {
        let index = |index: usize| {
            if side == Side::Left {
                Some(index).filter(|index| *index < split)
            } else {
                index.checked_sub(split)
            }
        };
        facts.iter().filter_map(|fact| fact.moved(index)).collect()
    };
    let passed = match &mut node.op {
        Op::Project(values) => vec![
            demands
                .iter()
                .filter_map(|fact| fact.moved(|index| column_index(&values[index])))
                .collect(),
        ],
        Op::Filter(predicate) => vec![Scope::new(&node.inputs).demands([&*predicate], &demands)],
        Op::Union => vec![demands; node.inputs.len()],
        Op::Join(join) if join.asof.is_none() && !join.is_one_to_one => {
            if matches!(join.kind, Kind::Inner | Kind::Semi) {
                join.demands.clone_from(&demands);
            }
            let of_matches = Scope::new(&node.inputs).demands(&join.conditions, &join.demands);
            let passed = Side::BOTH.map(|side| {
                match (join.kind.preserves(side), join.kind.preserves(side.other())) {
                    (false, _) => of_side(side, &of_matches),
                    (true, false) => of_side(side, &demands),
                    (true, true) => Vec::new(),
                }
            });
            passed.into()
        }
        _ => vec![Vec::new(); node.inputs.len()],
    };
    node.inputs.iter_mut().zip(passed).for_each(|(input, demands)| demand(input, demands));
}
