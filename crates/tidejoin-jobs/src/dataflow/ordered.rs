//! The steps of a plan that put one input in order: `OVER` and `ORDER BY`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::compute::SortOptions;
use datafusion_expr::Expr;
use tidejoin_columnar::{
    Answer, Computed, Gather, Keying, Order, Summaries, Ties, TimeExpression, add_packed,
};
use tidejoin_graph::Input;
use tidejoin_operators::sequence::Prefix;
use tidejoin_operators::sequence::{Extent, Partitions};
use tidejoin_operators::window::Windowing;
use tidejoin_operators::{Operator, Result};
use tidejoin_plan::{
    Digest, FrameCall, Node, Op, Over, Plan, Sequencing, Sort, column_at, columns_in, frame_text,
    listed, order_text,
};

use super::measures::Answers;
use super::naming::Naming;
use super::{Builder, Pipe, Tail, Wanted, compile, schema};

/// The sort that all of a job's output comes from, if it has a limit. The job can end with it.
pub(super) fn last_limit(plan: &Plan) -> Option<Digest> {
    let [query] = Vec::from_iter(plan.queries())[..] else { return None };
    let mut node = Some(&query.node).filter(|_| plan.operators.is_empty())?;
    while let Op::Project(_) = node.op {
        node = &node.inputs[0];
    }
    matches!(&node.op, Op::Sort(sort) if sort.wanted.end < u64::MAX)
        .then_some(node.identity.execution)
}

/// Whether two different rows of a node can have one position.
fn shares_positions(node: &Node) -> bool {
    let mut found = false;
    node.walk(&mut |node| {
        found |= match &node.op {
            Op::Windows(windows) => windows.step.is_some() || matches!(windows.windowing, Windowing::Regular { size, period, .. } if size != period),
            Op::Lateral(_) => node.inputs[1].timing.changes,
            op => matches!(op, Op::Union | Op::Unnest { .. }),
        }
    });
    found
}

/// The input of such a step, keyed and on its way.
struct Ordered {
    edge: Input,
    /// The indices of the columns that are stored, and how many columns of position follow them.
    stored: Vec<usize>,
    positions: usize,
    /// How many words of a row's place only settle ties.
    tie_words: usize,
    naming: Naming,
}

impl Ordered {
    /// Copies the columns at `indices`, and then perhaps the position.
    fn gather(&self, node: &Node, indices: &[usize], with_position: bool) -> Gather {
        let positions = if with_position { self.positions } else { 0 };
        let own = indices.iter().filter_map(|index| self.stored.binary_search(index).ok());
        let sources = own.chain((self.stored.len()..).take(positions)).map(|at| (0, at)).collect();
        Gather {
            sources,
            schema: schema(&node.inputs[0].columns, indices, Tail::Positions(positions)),
        }
    }
}

/// By what an input is put in order.
struct By<'a> {
    kind: &'a str,
    keys: &'a [usize],
    order: &'a [(usize, SortOptions)],
    sequencing: &'a Sequencing,
}

impl Builder<'_> {
    fn ordered(
        &mut self,
        node: &Node,
        by: &By<'_>,
        stored: BTreeSet<usize>,
        wanted: &Wanted,
    ) -> Result<Ordered> {
        let (input, time) = (&node.inputs[0], by.sequencing.time.as_ref());
        let sorted = by.order.iter().map(|(index, _)| index);
        let indices = stored.iter().chain(by.keys).chain(sorted).copied().collect();
        let pipe = self.pipe(input, &Wanted { indices, positions: !input.timing.changes })?;
        let value = |index: usize| compile(&column_at(index), &input.columns, &pipe.indices);
        let (ties, position) = match pipe.tail {
            Tail::Sign => (Ties::OfChanges, 0),
            Tail::Positions(count) if shares_positions(input) => (Ties::ByPositionAndValues, count),
            Tail::Positions(count) => (Ties::ByPosition, count),
        };
        let order = by.order.iter().skip(by.sequencing.is_by_time.into());
        let columns = order
            .map(|(index, options)| Ok((value(*index)?, *options)))
            .collect::<Result<Vec<_>>>()?;
        let keys = by.keys.iter().map(|key| Ok((value(*key)?, true))).collect::<Result<_>>()?;
        let event_time = time.map(|time| {
            compile(&time.value, &input.columns, &pipe.indices)
                .map(|value| TimeExpression { value, scale: time.scale })
        });
        let (width, positions) = (
            pipe.indices.len(),
            if wanted.positions && !node.timing.changes { position } else { 0 },
        );
        let carried = stored.iter().filter_map(|index| pipe.indices.binary_search(index).ok());
        let is_latest_first = matches!(&node.op, Op::Over(over) if over.is_latest_first);
        let keying = Keying {
            positions: width..width + position,
            order: (!columns.is_empty() || ties != Ties::ByPosition).then_some(Order {
                columns,
                ties,
                is_latest_first,
            }),
            is_packed: true,
            counters: self.step(format!("keys of the {} of {}", by.kind, input.label)),
            ..Keying::new(
                keys,
                event_time.transpose()?,
                carried.chain(width..width + positions).collect(),
            )
        };

        let ids = &input.identity.columns;
        let naming = Naming::new(
            by.kind,
            node,
            &Vec::from_iter(by.keys.iter().map(|key| ids[*key].clone())),
        )
        .with_columns("the row", stored.iter().map(|index| (&ids[*index], &input.columns[*index])))
        .with_positions("the position", positions + ties.words(position), input)
        .with("the input", if ties == Ties::OfChanges { "changes" } else { "rows" })
        .with(
            "the order",
            order_text(by.order.iter().map(|(index, options)| (ids[*index].clone(), *options)))
                + if is_latest_first { ", latest first" } else { "" },
        )
        .with(
            "the time",
            listed(columns_in(time.map(|time| &time.value)).into_iter().map(|index| &ids[index])),
        );
        let keyed = pipe.keyed(&mut self.graph, keying);
        let (edge, stored) = (keyed.by_key(by.sequencing.lag), stored.into_iter().collect());
        Ok(Ordered { edge, stored, positions, tie_words: ties.words(position), naming })
    }

    fn add_ordered(
        &mut self,
        node: &Node,
        kind: &str,
        input: Ordered,
        wanted: &Wanted,
        build: impl Fn() -> Result<Box<dyn Operator>> + Send + Sync + 'static,
    ) -> Pipe {
        let name = format!("{kind} of {}", node.inputs[0].label);
        let stream = match node.op {
            Op::Sort(_) => self.graph.operator(name, vec![input.edge], move |_| build()),
            _ => add_packed(&mut self.graph, name, vec![input.edge], Box::new(move |_| build())),
        };
        self.graph.name_state(stream, input.naming.finish());
        if node.timing.holds_frontier {
            self.graph.hold_frontier(stream);
        }
        let tail = if node.timing.changes { Tail::Sign } else { Tail::Positions(input.positions) };
        Pipe { stream, steps: Vec::new(), indices: wanted.columns(), tail }
    }

    pub(super) fn sort(&mut self, node: &Node, sort: &Sort, wanted: &Wanted) -> Result<Pipe> {
        let by =
            By { kind: "ORDER BY", keys: &[], order: &sort.order, sequencing: &sort.sequencing };
        let mut input = self.ordered(node, &by, wanted.indices.clone(), wanted)?;
        input.naming =
            input.naming.with("the limit", format!("{} {}", sort.wanted.start, sort.wanted.end));
        let (gather, ranks, have_signs) =
            (input.gather(node, &wanted.columns(), true), sort.wanted.clone(), node.timing.changes);
        let is_complete = match self.last_limit == Some(node.identity.execution) {
            true => Arc::clone(&self.graph.is_complete),
            false => Arc::default(),
        };
        let memory = Arc::clone(&self.graph.memory);
        let build = move || {
            let is_complete = Arc::clone(&is_complete);
            let on_last = Box::new(move || is_complete.store(true, Ordering::Relaxed));
            Ok(gather.clone().sorting(ranks.clone(), have_signs, on_last, Arc::clone(&memory)))
        };
        Ok(self.add_ordered(node, by.kind, input, wanted, build))
    }

    pub(super) fn over(&mut self, node: &Node, over: &Over, wanted: &Wanted) -> Result<Pipe> {
        let (given, sequencing) = (&node.inputs[0], &over.sequencing);
        let (width, sorted) = (
            given.columns.len(),
            Vec::from_iter(over.order.iter().map(|(index, _)| column_at(*index))),
        );
        let calls = Vec::from_iter(
            wanted.indices.range(width..).map(|index| (*index, &over.calls[index - width].1)),
        );
        let read = calls.iter().flat_map(|(_, call)| match call {
            FrameCall::Count => BTreeSet::new(),
            FrameCall::Aggregate(call) => columns_in([&Expr::AggregateFunction(call.clone())]),
            FrameCall::Nth(_, value) => columns_in([value]),
            FrameCall::Peers => columns_in(&sorted),
        });
        let own = Vec::from_iter(wanted.indices.range(..width).copied());
        let by = By { kind: "OVER", keys: &over.keys, order: &over.order, sequencing };
        let mut input =
            self.ordered(node, &by, own.iter().copied().chain(read).collect(), wanted)?;

        let compute = |values: &[Expr], _| {
            let indices = Vec::from_iter(columns_in(values));
            let values = values.iter().map(|value| compile(value, &given.columns, &indices));
            Ok(Computed(input.gather(node, &indices, false), values.collect::<Result<_>>()?))
        };
        let mut answers = Answers {
            columns: &given.columns,
            ids: &given.identity.columns,
            compute: &compute,
            first_inner: 0,
            has_condition: false,
            aggregates: Vec::new(),
            described: Vec::new(),
        };
        let (mut frames, mut results) = (Vec::new(), Vec::new());
        for (index, call) in calls {
            let answer = match call {
                FrameCall::Count => Answer::Count,
                FrameCall::Aggregate(call) => answers.aggregate(call, &node.columns[index])?,
                FrameCall::Nth(nth, value) => {
                    Answer::Nth(*nth, compute(std::slice::from_ref(value), false)?)
                }
                FrameCall::Peers => answers.runs(&sorted, &node.columns[index])?,
            };
            let frame = sequencing.frames[index - width];
            frames.extend((!frames.contains(&frame)).then_some(frame));
            results.push((
                frames.iter().position(|known| *known == frame).unwrap_or_default(),
                answer,
            ));
        }
        let Answers { aggregates, described, .. } = answers;

        let is_folded = sequencing.is_folded && Extent::of(frames.iter().copied()).has_first;
        let tail = if node.timing.changes { Tail::Sign } else { Tail::Positions(input.positions) };
        let summaries = Summaries {
            own: input.gather(node, &own, true),
            width: own.len(),
            aggregates,
            answers: results,
            condition: None,
            is_folded,
            schema: schema(&node.columns, &wanted.columns(), tail),
            counters: None,
        };
        let partitions = Partitions {
            span: sequencing.span,
            tie_words: input.tie_words,
            is_null: Order::starts_with_null,
            have_signs: given.timing.changes,
            are_folded: is_folded,
        };
        input.naming = input
            .naming
            .with("the frames", listed(frames.iter().map(frame_text)))
            .with("the running totals", listed(described.iter().filter(|_| is_folded)));
        // A job with checkpoints may be suspended, so it cannot leave a Top-N for the end.
        let is_current = over.is_top_n && sequencing.time.is_none() && !given.timing.is_static;
        let (prefix, revises) = (over.prefix, over.revises || (is_current && self.has_state));
        let is_ranking = revises
            || (sequencing.time.is_none() && prefix != Prefix::All && !given.timing.changes);
        if revises {
            input.naming =
                input.naming.with("the rows that come out", format!("the changes to {prefix:?}"));
        }
        let build = move || match is_ranking {
            true => Ok(summaries.clone().ranking(frames.clone(), partitions, prefix, revises)),
            false => summaries.clone().over(frames.clone(), partitions),
        };
        Ok(self.add_ordered(node, by.kind, input, wanted, build))
    }
}
