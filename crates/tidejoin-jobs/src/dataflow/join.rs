//! The joins of a plan: what each input computes and stores, and which machine they feed.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion_expr::Expr;
use datafusion_expr::utils::conjunction;
use tidejoin_columnar::{
    Assembly, Choice, Computed, Diagnosis, Direction, Gather, Keying, Order, Test, Ties,
    TimeExpression, add_packed, partitioned, tick_of,
};
use tidejoin_graph::{Input, JoinCounters};
use tidejoin_operators::interval::Mode;
use tidejoin_operators::join::Kind;
use tidejoin_operators::sequence::Lookback;
use tidejoin_operators::{Operator, Range, Result, Side};
use tidejoin_plan::expr::Key;
use tidejoin_plan::{
    Column, ColumnId, Join, Modes, Node, Op, SideStrategy, TimeValue, column_at, columns_in, listed,
};

use super::naming::Naming;
use super::{Builder, Pipe, Tail, Wanted, build_side, compile, schema};

/// What to work out of each row of one input. Expressions are on the columns of all the inputs.
pub(super) struct Recipe {
    /// Each key, and whether a null is a key like any other.
    keys: Vec<(Expr, bool)>,
    side: SideStrategy,
    /// Whether ties in time matter.
    is_ordered: bool,
    /// Whether rows that can match nothing still give output.
    is_preserved: bool,
    /// Whether its times are in nanoseconds.
    is_in_nanos: bool,
}

impl Recipe {
    /// Those of both sides. `is_ordered` says whether the right rows are read in order.
    pub fn of(join: &Join, is_ordered: bool) -> [Self; 2] {
        let strategy = &join.strategy;
        Side::BOTH.map(|side| Self {
            keys: strategy
                .keys
                .iter()
                .map(|key| (key.values[side].clone(), key.is_null_safe))
                .collect(),
            side: strategy.sides[side].clone(),
            is_ordered: (is_ordered && side == Side::Right) || join.is_one_to_one,
            is_preserved: join.kind.preserves(side),
            is_in_nanos: !strategy.is_rescaled,
        })
    }

    fn indices(&self) -> BTreeSet<usize> {
        let times = self.side.time.iter().chain(self.side.limits.iter().map(|(limit, _)| limit));
        let keys = self.keys.iter().map(|(key, _)| key);
        columns_in(keys.chain(&self.side.filters).chain(times.map(|time| &time.value)))
    }

    /// For batches of the `columns` at `indices`, and then `positions` more.
    fn keying(
        &self,
        columns: &[Column],
        indices: &[usize],
        positions: usize,
        carried: Vec<usize>,
    ) -> Result<Keying> {
        let compile = |expr: &Expr| compile(expr, columns, indices);
        let time = |time: &TimeValue| {
            compile(&time.value).map(|value| TimeExpression { value, scale: time.scale })
        };
        let keys = self.keys.iter().map(|(key, is_null_safe)| Ok((compile(key)?, *is_null_safe)));
        let limits = self.side.limits.iter().map(|(limit, range)| Ok((time(limit)?, *range)));
        Ok(Keying {
            keys: keys.collect::<Result<_>>()?,
            filters: self.side.filters.iter().map(compile).collect::<Result<_>>()?,
            time: self.side.time.as_ref().map(time).transpose()?,
            limits: limits.collect::<Result<_>>()?,
            positions: indices.len()..indices.len() + if self.is_ordered { positions } else { 0 },
            order: None,
            carried,
            is_preserved: self.is_preserved,
            has_signs: None,
            is_packed: true,
            watched: None,
            counters: None,
        })
    }
}

/// The inputs of a join, keyed and on their way to it.
pub(super) struct Inputs {
    edges: Vec<Input>,
    pub columns: Vec<Column>,
    /// For each input, the indices among `columns` of those that it stores, and how many columns of
    /// position follow.
    stored: Vec<(Vec<usize>, usize)>,
    counters: Arc<JoinCounters>,
    /// Whether what follows the stored columns is the left row's sign instead.
    has_sign: bool,
    pub naming: Naming,
}

impl Inputs {
    /// Copies the columns at `indices`, and then perhaps all the stored positions.
    fn gather(&self, indices: &[usize], with_positions: bool) -> Gather {
        let inputs = || self.stored.iter().enumerate();
        let source = |index: &usize| {
            inputs()
                .find_map(|(input, (stored, _))| Some((input, stored.binary_search(index).ok()?)))
        };
        let mut sources: Vec<_> = indices.iter().filter_map(source).collect();
        for (input, (stored, positions)) in inputs().filter(|_| with_positions) {
            sources.extend((0..*positions).map(|at| (input, stored.len() + at)));
        }
        let tail = match sources.len() - indices.len() {
            1 if self.has_sign => Tail::Sign,
            count => Tail::Positions(count),
        };
        Gather { schema: schema(&self.columns, indices, tail), sources }
    }

    /// Makes values ready to be computed from pairs, or else from right rows alone.
    pub fn computed(&self, values: &[Expr], is_on_pairs: bool) -> Result<Computed> {
        let indices = Vec::from_iter(columns_in(values));
        let mut gather = self.gather(&indices, false);
        gather.sources.iter_mut().filter(|_| !is_on_pairs).for_each(|(input, _)| *input = 0);
        let values = values.iter().map(|value| compile(value, &self.columns, &indices));
        Ok(Computed(gather, values.collect::<Result<_>>()?))
    }

    /// How to make output with the columns at `indices`.
    pub fn assembly(&self, indices: &[usize]) -> Assembly {
        Assembly { gather: self.gather(indices, true), counters: Arc::clone(&self.counters) }
    }

    pub fn test(&self, condition: Expr) -> Result<Test> {
        let indices = Vec::from_iter(columns_in([&condition]));
        Ok(Test(self.gather(&indices, false), compile(&condition, &self.columns, &indices)?))
    }
}

impl Builder<'_> {
    /// Builds the inputs of `node`. They store the columns at `stored`, and the first `positioned`
    /// of them their positions too.
    pub(super) fn inputs(
        &mut self,
        node: &Node,
        kind: &str,
        recipes: &[Recipe],
        stored: &BTreeSet<usize>,
        positioned: usize,
    ) -> Result<Inputs> {
        let (columns, counters) = (node.input_columns(), Arc::default());
        let (ids, keys) = (node.input_ids(), recipes.iter().flat_map(|recipe| &recipe.keys));
        let keys = Vec::from_iter(keys.map(|(key, _)| ColumnId::of(key, &ids)));
        let naming = Naming::new(&format!("{kind} join"), node, &keys)
            .with("the input", if node.timing.changes { "changes" } else { "rows" });
        // A subquery's result follows from each outer row alone, and its inner changes are settled first.
        let is_lateral = matches!(node.op, Op::Lateral(_) | Op::Diagnosis(_));
        let has_sign = is_lateral && node.timing.changes;
        let mut inputs =
            Inputs { edges: Vec::new(), columns, stored: Vec::new(), counters, has_sign, naming };
        let mut first = 0;
        for (index, (input, recipe)) in node.inputs.iter().zip(recipes).enumerate() {
            let own: Vec<_> = stored.range(first..first + input.columns.len()).copied().collect();
            let indices =
                own.iter().copied().chain(recipe.indices()).map(|at| at - first).collect();
            let pipe = self.pipe(
                input,
                &Wanted {
                    indices,
                    positions: (index < positioned || recipe.is_ordered)
                        && !(is_lateral && input.timing.changes),
                },
            )?;
            let present: Vec<_> = pipe.indices.iter().map(|at| at + first).collect();
            let positions = if index < positioned { pipe.tail.width() } else { 0 };
            let carried = own.iter().filter_map(|at| present.binary_search(at).ok());
            let carried = carried.chain(present.len()..present.len() + positions).collect();
            let keying = recipe.keying(&inputs.columns, &present, pipe.tail.width(), carried)?;
            let settles = is_lateral && recipe.is_ordered && pipe.tail == Tail::Sign;
            let is_watched = keying.time.is_some() && recipe.is_in_nanos;
            let mut ties = if settles { 0..0 } else { keying.positions.clone() };
            // The first word tells files apart. A checkpoint needs it, since an upgrade can add some.
            if ties.len() == 2 && !self.has_state && self.sources.is_one_file(input) {
                ties.start += 1;
            }
            let keying = Keying {
                has_signs: (node.timing.changes && !is_lateral).then_some(pipe.tail == Tail::Sign),
                order: settles.then(|| Order {
                    columns: Vec::new(),
                    ties: Ties::OfChanges,
                    is_latest_first: false,
                }),
                positions: ties,
                watched: is_watched.then(|| (Arc::clone(&inputs.counters), index)),
                counters: self.step(format!(
                    "keys and conditions of {} in the join {}",
                    input.label, node.label
                )),
                ..keying
            };
            let side = &recipe.side;
            let times = side.time.iter().chain(side.limits.iter().map(|(limit, _)| limit));
            let times =
                times.map(|time| format!("{}*{}", ColumnId::of(&time.value, &ids), time.scale));
            let (number, stored) =
                (index + 1, own.iter().map(|at| (&ids[*at], &inputs.columns[*at])));
            inputs.naming = inputs
                .naming
                .with_columns(format!("the row of input {number}"), stored)
                .with_positions(
                    format!("the position of input {number}"),
                    positions + keying.positions.len(),
                    input,
                )
                .with(format!("the time of input {number}"), listed(times));
            let keyed = pipe.keyed(&mut self.graph, keying);
            inputs.edges.push(keyed.by_key(recipe.side.lag));
            inputs.stored.push((own, positions));
            first += input.columns.len();
        }
        Ok(inputs)
    }

    /// Adds the machine that `build` makes. It gives the wanted columns, and what its inputs store of
    /// their positions.
    pub(super) fn machine(
        &mut self,
        node: &Node,
        kind: &str,
        range: Range,
        inputs: Inputs,
        wanted: &Wanted,
        build: impl Fn() -> Result<Box<dyn Operator>> + Send + Sync + 'static,
    ) -> Pipe {
        let labels: Vec<_> = node.inputs.iter().map(|input| input.label.as_str()).collect();
        let name = format!("{kind} join of {}", labels.join(" and "));
        let indices = wanted.columns();
        inputs.counters.range.get_or_init(|| range);
        self.graph.count_join(&name, inputs.counters);
        let tail = if node.timing.changes {
            Tail::Sign
        } else {
            Tail::Positions(inputs.stored.iter().map(|(_, positions)| positions).sum())
        };
        let (offered, build) =
            (self.sources.unordered.offer(node, &self.sources.scans), Arc::new(build));
        let build = move |_| match &offered {
            Some((deciding, is_chosen)) if is_chosen.get().is_some() => {
                let build = Arc::clone(&build);
                partitioned(Box::new(move || build()), range, *deciding)
            }
            _ => build(),
        };
        let stream = add_packed(&mut self.graph, name, inputs.edges, Box::new(build));
        if node.timing.holds_frontier {
            self.graph.hold_frontier(stream);
        }
        let range = listed(
            [range.min, range.max].map(|end| end.map_or("open".into(), |end| end.to_string())),
        );
        self.graph.name_state(stream, inputs.naming.with("the range", range).finish());
        let (plan, before) = (self.plan, self.lineages.len());
        self.trace(|| plan.lineage(node));
        if self.lineages.len() > before && node.plain_join().is_some() {
            self.trace_columns(&inputs.columns, &inputs.stored);
        }
        Pipe { stream, steps: Vec::new(), indices, tail }
    }

    pub(super) fn join(&mut self, node: &Node, join: &Join, wanted: &Wanted) -> Result<Pipe> {
        let mut join = join.clone();
        if join.asof.is_some() && !node.timing.is_as_first_released {
            join.strategy.use_own_units();
        }
        let (strategy, kind) = (&join.strategy, join.kind);
        let recipes = Recipe::of(&join, join.asof.is_some());
        let positioned = if wanted.positions { 1 + usize::from(kind.gives_pairs()) } else { 0 };
        let inputs = self.inputs(
            node,
            join.kind_name(),
            &recipes,
            &(&wanted.indices | &columns_in(&strategy.residual)),
            positioned,
        )?;
        let test = residual_of(&join).map(|condition| inputs.test(condition)).transpose()?;
        let mode = join
            .asof
            .as_ref()
            .map(|_| if strategy.looks_forward { Mode::Next } else { Mode::Final });
        let (range, changes, assembly) =
            (strategy.range, node.timing.changes, inputs.assembly(&wanted.columns()));
        let direction =
            if strategy.looks_forward { Direction::Forward } else { Direction::Backward };
        let search = strategy
            .searches
            .then(|| nearest(assembly.clone(), test.clone(), direction, kind == Kind::Left));
        let (is_one_to_one, is_eager) = (join.is_one_to_one, strategy.is_eager);
        let inputs = match is_eager {
            true => {
                Inputs { naming: inputs.naming.with("the unmatched rows", "at once"), ..inputs }
            }
            false => inputs,
        };
        let build = move || {
            let (assembly, test) = (assembly.clone(), test.clone());
            Ok(match (search.clone(), mode) {
                (Some(search), _) => search.lateral(range, Lookback::All, false),
                (_, Some(mode)) => assembly.asof(kind, mode, range, test),
                _ if is_one_to_one => assembly.one_to_one(kind, range, test),
                _ if changes => assembly.join_changes(kind, range, test, is_eager),
                _ => assembly.join(kind, range, test),
            })
        };
        let pipe = self.machine(node, join.kind_name(), range, inputs, wanted, build);
        if node.plain_join().is_some()
            && let [Some(left), Some(right)] = [0, 1].map(|at| self.sources.lone(&node.inputs[at]))
        {
            self.graph.allow_lead(pipe.stream, [left, right], build_side::reach(strategy));
        }
        Ok(pipe)
    }

    pub(super) fn modes(&mut self, node: &Node, modes: &Modes, wanted: &Wanted) -> Result<Pipe> {
        let (columns, width) = (node.input_columns(), node.inputs[0].columns.len());
        let (mut recipes, mut residuals) = (Vec::new(), Vec::new());
        // Several right inputs share the left's keys, so only a lone one can add to them.
        let as_key = |own: &Expr| Key::of(own, width).filter(|_| node.inputs.len() == 2);
        let equalities = Vec::from_iter(modes.conditions.iter().flatten().filter_map(as_key));
        for (input, conditions) in modes.conditions.iter().enumerate() {
            let conditions = conditions.iter().filter(|own| as_key(own).is_none());
            let keys = modes.keys[input].iter().map(|key| (column_at(*key), false));
            let more = equalities.iter().map(|key| (key.values[input].clone(), key.is_null_safe));
            let names_left =
                |condition: &Expr| columns_in([condition]).first().is_some_and(|at| *at < width);
            let (residual, filters): (Vec<_>, _) =
                conditions.cloned().partition(|own| input > 0 && names_left(own));
            let time = modes.times[input];
            let time = Some(TimeValue {
                value: column_at(time),
                scale: tick_of(&columns[time].data_type),
            });
            recipes.push(Recipe {
                keys: keys.chain(more).collect(),
                side: SideStrategy { time, lag: Some(0), filters, ..SideStrategy::default() },
                is_ordered: input > 0,
                is_preserved: input == 0,
                is_in_nanos: true,
            });
            residuals.push(conjunction(residual));
        }
        let kind = format!("{:?}", modes.mode).to_lowercase();
        let stored = &wanted.indices | &columns_in(residuals.iter().flatten());
        let inputs = self.inputs(node, &kind, &recipes, &stored, 0)?;
        let tests =
            residuals.into_iter().skip(1).map(|own| own.map(|all| inputs.test(all)).transpose());
        let tests = tests.collect::<Result<Vec<_>>>()?;
        let (mode, range, assembly) = (modes.mode, modes.range, inputs.assembly(&wanted.columns()));
        let build = move || {
            let assembly = assembly.clone();
            Ok(match (mode, &tests[..]) {
                _ if tests.iter().all(Option::is_none) => {
                    assembly.intervals(mode, range, tests.len())
                }
                (Mode::First | Mode::Final, [test]) => {
                    let direction =
                        if mode == Mode::First { Direction::Forward } else { Direction::Backward };
                    let search = Choice {
                        latest_wins: mode == Mode::Final,
                        ..nearest(assembly, test.clone(), direction, true)
                    };
                    search.lateral(range, Lookback::All, false)
                }
                _ => assembly.tested_intervals(mode, range, tests.clone()),
            })
        };
        Ok(self.machine(node, &kind, range, inputs, wanted, build))
    }

    pub(super) fn diagnosis(&mut self, node: &Node, join: &Join, wanted: &Wanted) -> Result<Pipe> {
        let (strategy, width) = (&join.strategy, node.input_columns().len());
        let own = Vec::from_iter(wanted.indices.range(..width).copied());
        let stored =
            own.iter().copied().chain(columns_in(&strategy.residual)).chain([width - 1]).collect();
        let inputs =
            self.inputs(node, "why", &Recipe::of(join, true), &stored, node.timing.changes.into())?;
        let conditions = strategy.residual.iter().map(|condition| inputs.test(condition.clone()));
        let diagnosis = Diagnosis {
            gather: inputs.assembly(&own).gather,
            width: own.len(),
            results: wanted.indices.range(width..).map(|index| index - width).collect(),
            conditions: conditions.collect::<Result<_>>()?,
            is_late: inputs.test(column_at(width - 1))?,
            tests_only_latest: join.asof.is_some(),
            tests_only_nearest: strategy.has_no_matches,
        };
        let (range, have_signs) = (strategy.range, node.inputs[1].timing.changes);
        let build = move || Ok(diagnosis.clone().lateral(range, have_signs));
        Ok(self.machine(node, "why", range, inputs, wanted, build))
    }
}

/// What a join tests on each pair. A temporal join's last condition may be that the version is no deletion, whose
/// values can be anything. So the others are computed only where that holds.
fn residual_of(join: &Join) -> Option<Expr> {
    let is_temporal = join.asof.as_ref().is_some_and(|asof| !asof.primary_key.is_empty());
    match &join.strategy.residual[..] {
        [others @ .., last] if is_temporal && !others.is_empty() => {
            datafusion_expr::when(last.clone(), conjunction(others.to_vec())?).end().ok()
        }
        all => conjunction(all.to_vec()),
    }
}

/// The search for the nearest row in one direction that passes a test.
fn nearest(
    assembly: Assembly,
    condition: Option<Test>,
    direction: Direction,
    is_outer: bool,
) -> Choice {
    Choice {
        assembly,
        condition,
        direction: Some(direction),
        order: None,
        latest_wins: true,
        wanted: 0..1,
        is_single: false,
        is_outer,
    }
}
