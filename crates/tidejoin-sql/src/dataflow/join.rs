//! The joins of a plan, on the machines of the operators crate.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_expr::Expr;
use tidejoin_connectors::{Columns, batch_of, gather_column, nanos_per};
use tidejoin_operators::interval::{Interval, Mode, Modes};
use tidejoin_operators::join::{self, Kind};
use tidejoin_operators::{Batch, Combine, Picks, Range, Result, Side};
use tidejoin_runtime::{Input, JoinCounters};

use super::keying::{Keying, Recipe};
use super::{Builder, Compiled, Pipe, Wanted, schema};
use crate::plan::{Column, Join, Node, column_at, places_in};
use crate::timing::TimeValue;

/// Which columns to copy from a join's stored rows: for each, its input and its place there.
struct Gather {
    sources: Vec<(usize, usize)>,
    schema: SchemaRef,
}

impl Gather {
    fn apply(&self, inputs: &[Picks<'_, Columns>]) -> Result<RecordBatch> {
        let columns = self.sources.iter().zip(self.schema.fields());
        let columns = columns.map(|((input, column), field)| {
            gather_column(&inputs[*input], *column, field.data_type())
        });
        batch_of(&self.schema, columns.collect::<Result<_>>()?, inputs[0].rows.len())
    }
}

/// The inputs of a join, keyed and on their way to it.
struct Inputs {
    edges: Vec<Input>,
    columns: Vec<Column>,
    /// For each input, the places among `columns` of those that it stores, and how many columns of
    /// position follow.
    stored: Vec<(Vec<usize>, usize)>,
}

impl Inputs {
    /// Copies the columns at `places`, and then the positions of the first `positioned` inputs.
    fn gather(&self, places: &[usize], positioned: usize) -> Gather {
        let inputs = || self.stored.iter().enumerate();
        let source = |place: &usize| {
            inputs()
                .find_map(|(input, (stored, _))| Some((input, stored.binary_search(place).ok()?)))
        };
        let mut sources: Vec<_> = places.iter().filter_map(source).collect();
        for (input, (stored, positions)) in inputs().take(positioned) {
            sources.extend((0..*positions).map(|at| (input, stored.len() + at)));
        }
        Gather { schema: schema(&self.columns, places, sources.len() - places.len()), sources }
    }
}

/// Conditions, and the columns that they need.
struct Test(Gather, Compiled);

impl Test {
    fn new(conditions: &[Expr], inputs: &Inputs) -> Result<Option<Arc<Self>>> {
        let Some(condition) = datafusion_expr::utils::conjunction(conditions.iter().cloned())
        else {
            return Ok(None);
        };
        let places = Vec::from_iter(places_in([&condition]));
        Ok(Some(Arc::new(Self(
            inputs.gather(&places, 0),
            Compiled::new(&condition, &inputs.columns, &places)?,
        ))))
    }

    fn apply(&self, inputs: &[Picks<'_, Columns>]) -> Result<Vec<bool>> {
        Ok(self.1.test(&self.0.apply(inputs)?)?.values().iter().collect())
    }
}

/// Makes a join's output, and counts it.
struct Assembly {
    gather: Gather,
    counters: Arc<JoinCounters>,
}

impl Assembly {
    fn apply(&self, inputs: &[Picks<'_, Columns>]) -> Result<Batch> {
        let rows = inputs[0].rows.len();
        let is_matched = |row: &usize| {
            inputs[0].get(*row).is_some()
                && inputs[1..].iter().any(|picks| picks.get(*row).is_some())
        };
        let matched = (0..rows).filter(is_matched).count();
        self.counters.add(matched, rows - matched);
        Ok(Batch::new(Columns(self.gather.apply(inputs)?)))
    }

    fn combine(self: &Arc<Self>) -> Combine<Columns, Batch> {
        let assembly = Arc::clone(self);
        Box::new(move |inputs| assembly.apply(inputs))
    }

    /// For an ASOF join: a chosen row that fails `test` is no match, and a left row without a match
    /// comes out only if `is_outer`.
    fn apply_to_chosen(
        &self,
        inputs: &[Picks<'_, Columns>],
        test: Option<&Test>,
        is_outer: bool,
    ) -> Result<Batch> {
        let only = |rows: &[usize]| {
            let picks = |all: &Picks<'_, Columns>| rows.iter().map(|row| all.rows[*row]).collect();
            [0, 1]
                .map(|side| Picks { parts: inputs[side].parts.clone(), rows: picks(&inputs[side]) })
        };
        let mut matched: Vec<_> =
            (0..inputs[1].rows.len()).filter(|row| inputs[1].get(*row).is_some()).collect();
        if let Some(test) = test {
            let mut passes = test.apply(&only(&matched))?.into_iter();
            matched.retain(|_| passes.next() == Some(true));
        }
        if !is_outer {
            return self.apply(&only(&matched));
        }
        let mut rows = vec![(inputs[1].parts.len(), 0); inputs[1].rows.len()];
        matched.iter().for_each(|row| rows[*row] = inputs[1].rows[*row]);
        let left = Picks { parts: inputs[0].parts.clone(), rows: inputs[0].rows.clone() };
        self.apply(&[left, Picks { parts: inputs[1].parts.clone(), rows }])
    }
}

impl Builder<'_> {
    /// Builds the inputs of `node`. They store the columns at `stored`, and the first `positioned`
    /// of them their positions too.
    fn inputs(
        &mut self,
        node: &Node,
        recipes: &[(Recipe<'_>, Option<i64>)],
        stored: &BTreeSet<usize>,
        positioned: usize,
    ) -> Result<Inputs> {
        let mut inputs =
            Inputs { edges: Vec::new(), columns: node.input_columns(), stored: Vec::new() };
        let mut first = 0;
        for (index, (input, (recipe, lag))) in node.inputs.iter().zip(recipes).enumerate() {
            let own: Vec<_> = stored.range(first..first + input.columns.len()).copied().collect();
            let places = own
                .iter()
                .copied()
                .chain(places_in(recipe.exprs()))
                .map(|place| place - first)
                .collect();
            let pipe = self.pipe(
                input,
                &Wanted { places, positions: index < positioned || recipe.is_ordered },
            )?;
            let present: Vec<_> = pipe.places.iter().map(|place| place + first).collect();
            let positions = if index < positioned { pipe.positions } else { 0 };
            let carried = own.iter().filter_map(|place| present.binary_search(place).ok());
            let carried = carried.chain(present.len()..present.len() + positions).collect();
            let keying = Keying::new(recipe, &inputs.columns, &present, pipe.positions, carried)?;
            inputs.edges.push(
                pipe.finish(&mut self.graph, move |rows, out| keying.apply(rows, out)).by_key(*lag),
            );
            inputs.stored.push((own, positions));
            first += input.columns.len();
        }
        Ok(inputs)
    }

    /// The assembly of a join's output, the places of its columns and how many of position follow.
    fn assembly(
        &mut self,
        node: &Node,
        name: &str,
        inputs: &Inputs,
        wanted: &Wanted,
    ) -> (Arc<Assembly>, Vec<usize>, usize) {
        let places = Vec::from_iter(wanted.places.iter().copied());
        let gather = inputs.gather(&places, inputs.stored.len());
        let labels: Vec<_> = node.inputs.iter().map(|input| input.label.as_str()).collect();
        let counters = self.graph.join_counters(format!("{name} join of {}", labels.join(" and ")));
        let positions = gather.sources.len() - places.len();
        (Arc::new(Assembly { gather, counters }), places, positions)
    }

    pub(super) fn join(&mut self, node: &Node, join: &Join, wanted: &Wanted) -> Result<Pipe> {
        let (strategy, kind) = (&join.strategy, join.kind);
        let recipes = Side::BOTH.map(|side| {
            let own = &strategy.sides[side];
            let keys =
                strategy.keys.iter().map(|key| (&key.values[side], key.is_null_safe)).collect();
            let (is_ordered, is_preserved) =
                (join.asof.is_some() && side == Side::Right, kind.preserves(side));
            (
                Recipe {
                    keys,
                    filters: &own.filters,
                    time: own.time.as_ref(),
                    limits: &own.limits,
                    is_ordered,
                    is_preserved,
                },
                own.lag,
            )
        });
        let positioned = if wanted.positions { 1 + usize::from(kind.gives_pairs()) } else { 0 };
        let inputs = self.inputs(
            node,
            &recipes,
            &(&wanted.places | &places_in(&strategy.residual)),
            positioned,
        )?;
        let (assembly, places, positions) = self.assembly(node, join.kind_name(), &inputs, wanted);
        let (test, range) = (Test::new(&strategy.residual, &inputs)?, strategy.range);
        let stream = if join.asof.is_some() {
            let mode = if strategy.looks_forward { Mode::Next } else { Mode::Final };
            self.graph.operator("asof join", inputs.edges, move |_| {
                let (assembly, test) = (Arc::clone(&assembly), test.clone());
                let assemble: Combine<_, _> = Box::new(move |inputs| {
                    assembly.apply_to_chosen(inputs, test.as_deref(), kind == Kind::Left)
                });
                Ok(Interval::new(range, 1, Modes::new(mode, 1, assemble)))
            })
        } else {
            self.graph.operator("join", inputs.edges, move |_| {
                let residual = test
                    .clone()
                    .map(|test| -> Combine<_, _> { Box::new(move |inputs| test.apply(inputs)) });
                Ok(join::Join::new(kind, range, residual, assembly.combine()))
            })
        };
        Ok(Pipe { stream, steps: Vec::new(), places, positions })
    }

    pub(super) fn modes(
        &mut self,
        node: &Node,
        mode: Mode,
        range: Range,
        keys: &[Vec<usize>],
        times: &[usize],
        wanted: &Wanted,
    ) -> Result<Pipe> {
        let columns = node.input_columns();
        let keys: Vec<Vec<_>> =
            keys.iter().map(|keys| keys.iter().copied().map(column_at).collect()).collect();
        let time = |place: &usize| {
            let scale =
                if let arrow::datatypes::DataType::Timestamp(unit, _) = columns[*place].data_type {
                    nanos_per(unit)
                } else {
                    1
                };
            TimeValue { value: column_at(*place), scale }
        };
        let times: Vec<_> = times.iter().map(time).collect();
        let recipes = keys.iter().zip(&times).enumerate().map(|(input, (keys, time))| {
            let keys = keys.iter().map(|key| (key, false)).collect();
            (
                Recipe {
                    keys,
                    filters: &[],
                    time: Some(time),
                    limits: &[],
                    is_ordered: input > 0,
                    is_preserved: input == 0,
                },
                Some(0),
            )
        });
        let inputs = self.inputs(node, &recipes.collect::<Vec<_>>(), &wanted.places, 0)?;
        let (assembly, places, positions) =
            self.assembly(node, &format!("{mode:?}").to_lowercase(), &inputs, wanted);
        let rights = node.inputs.len() - 1;
        let build =
            move |_| Ok(Interval::new(range, rights, Modes::new(mode, rights, assembly.combine())));
        Ok(Pipe {
            stream: self.graph.operator("intervals", inputs.edges, build),
            steps: Vec::new(),
            places,
            positions,
        })
    }
}
