//! The join and the interval machine over packed rows, which become columns at the output.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use tidejoin_graph::JoinCounters;
use tidejoin_operators::interval::{Interval, Mode, Modes};
use tidejoin_operators::join::{ChangeJoin, Join, Kind, Pausable};
use tidejoin_operators::sequence::{Last, Lateral, Lookback, OneToOne};
use tidejoin_operators::{Batch, Combine, Operator, Picks, Range, Result};

use crate::packed::{Packed, unpack};
use crate::{Columns, Expression, batch_of, unnamed};

/// Which columns to copy from a join's stored rows.
#[derive(Clone)]
pub struct Gather {
    /// For each column, its input and its index there.
    pub sources: Vec<(usize, usize)>,
    /// Their types.
    pub schema: SchemaRef,
}

impl Gather {
    pub(crate) fn apply(&self, inputs: &[Picks<'_, Packed>]) -> Result<RecordBatch> {
        let mut of_inputs = Vec::new();
        for (input, picks) in inputs.iter().enumerate() {
            let own = self.sources.iter().zip(self.schema.fields()).filter(|(at, _)| at.0 == input);
            of_inputs
                .push(unpack(picks, own.map(|(at, field)| (at.1, field.data_type())))?.into_iter());
        }
        let columns = self.sources.iter().filter_map(|(input, _)| of_inputs[*input].next());
        batch_of(&self.schema, columns.collect(), inputs[0].rows.len())
    }
}

/// A condition on pairs of rows, and the columns that it is evaluated on.
#[derive(Clone)]
pub struct Test(pub Gather, pub Expression);

impl Test {
    fn boxed(self) -> Combine<Packed, Vec<bool>> {
        Box::new(move |inputs| self.apply(inputs))
    }

    pub(crate) fn apply(&self, inputs: &[Picks<'_, Packed>]) -> Result<Vec<bool>> {
        Ok(self.1.test(&self.0.apply(inputs)?)?.values().iter().collect())
    }
}

/// Values that are computed from stored rows.
#[derive(Clone)]
pub struct Computed(pub Gather, pub Vec<Expression>);

impl Computed {
    pub(crate) fn apply(&self, inputs: &[Picks<'_, Packed>]) -> Result<Vec<ArrayRef>> {
        let rows = self.0.apply(inputs)?;
        self.1.iter().map(|value| value.evaluate(&rows)).collect()
    }
}

/// How to make a join's output.
#[derive(Clone)]
pub struct Assembly {
    /// The columns of the output.
    pub gather: Gather,
    /// Where its rows are counted.
    pub counters: Arc<JoinCounters>,
}

fn in_mode(
    mode: Mode,
    range: Range,
    rights: usize,
    assemble: Combine<Packed, Batch>,
) -> Box<dyn Operator> {
    match (mode, rights) {
        // Its checkpoints are the same as the interval machine's, and it is quicker.
        (Mode::Final, 1) => {
            Box::new(Lateral::new(vec![range], Lookback::Last, false, Box::new(Last(assemble))))
        }
        _ => Box::new(Interval::new(range, rights, Modes::new(mode, rights, assemble))),
    }
}

impl Assembly {
    /// An interval join whose pairs must also pass `residual`.
    pub fn join(self, kind: Kind, range: Range, residual: Option<Test>) -> Box<dyn Operator> {
        let residual = residual.map(Test::boxed);
        Box::new(Pausable::new(Join::new(
            kind,
            range,
            residual,
            Box::new(move |inputs| self.apply(inputs)),
        )))
    }

    /// The same, but using each row at most once.
    pub fn one_to_one(self, kind: Kind, range: Range, residual: Option<Test>) -> Box<dyn Operator> {
        let assemble = Box::new(move |inputs: &[Picks<'_, Packed>]| self.apply(inputs));
        Box::new(OneToOne::new(kind, range, residual.map(Test::boxed), assemble))
    }

    /// An interval join for inputs that can change. The output has each row's sign last.
    pub fn join_changes(
        self,
        kind: Kind,
        range: Range,
        residual: Option<Test>,
        is_eager: bool,
    ) -> Box<dyn Operator> {
        let residual = residual.map(Test::boxed);
        let assemble = move |inputs: &[Picks<'_, Packed>], signs: Vec<i64>| {
            let is_matched = kind == Kind::Semi || inputs.iter().all(|picks| !picks.has_nulls);
            self.counters.add(
                if is_matched { signs.len() } else { 0 },
                if is_matched { 0 } else { signs.len() },
            );
            let (rows, signs) = (self.gather.apply(inputs)?, Arc::new(Int64Array::from(signs)));
            Ok(Batch::new(Columns(unnamed([rows.columns(), &[signs]].concat(), rows.num_rows())?)))
        };
        Box::new(Pausable::new(
            ChangeJoin::new(kind, range, residual, Box::new(assemble)).eager(is_eager),
        ))
    }

    /// The interval machine in a stock mode.
    pub fn intervals(self, mode: Mode, range: Range, rights: usize) -> Box<dyn Operator> {
        in_mode(mode, range, rights, Box::new(move |inputs| self.apply(inputs)))
    }

    /// The same, with a test or none for the matches of each right input.
    pub fn tested_intervals(
        self,
        mode: Mode,
        range: Range,
        tests: Vec<Option<Test>>,
    ) -> Box<dyn Operator> {
        let rights = tests.len();
        let logic = Modes::new(mode, rights, Box::new(move |inputs| self.apply(inputs)));
        let conditions = tests.into_iter().map(|test| test.map(Test::boxed)).collect();
        Box::new(Interval::new(range, rights, logic.with_conditions(conditions)))
    }

    /// An inner or a left ASOF join. A row that `mode` chooses is no match if it fails `test`.
    pub fn asof(
        self,
        kind: Kind,
        mode: Mode,
        range: Range,
        test: Option<Test>,
    ) -> Box<dyn Operator> {
        if kind == Kind::Left && test.is_none() {
            return self.intervals(mode, range, 1);
        }
        in_mode(
            mode,
            range,
            1,
            Box::new(move |inputs| self.apply_to_chosen(inputs, test.as_ref(), kind)),
        )
    }

    pub(crate) fn apply(&self, inputs: &[Picks<'_, Packed>]) -> Result<Batch> {
        let rows = inputs[0].rows.len();
        let matched = match inputs {
            [left, right] => {
                if left.has_nulls {
                    0
                } else {
                    rows - right.count_nulls()
                }
            }
            _ => (0..rows)
                .filter(|row| inputs[1..].iter().any(|picks| picks.get(*row).is_some()))
                .count(),
        };
        self.counters.add(matched, rows - matched);
        Ok(Batch::new(Columns(self.gather.apply(inputs)?)))
    }

    fn apply_to_chosen(
        &self,
        inputs: &[Picks<'_, Packed>],
        test: Option<&Test>,
        kind: Kind,
    ) -> Result<Batch> {
        let only = |rows: &[usize]| [0, 1].map(|side| inputs[side].select(rows.iter().copied()));
        let mut matched: Vec<_> =
            (0..inputs[1].rows.len()).filter(|row| inputs[1].get(*row).is_some()).collect();
        if let Some(test) = test {
            let mut passes = test.apply(&only(&matched))?.into_iter();
            matched.retain(|_| passes.next() == Some(true));
        }
        if kind == Kind::Inner {
            return self.apply(&only(&matched));
        }
        let mut rows = vec![(inputs[1].parts.len(), 0); inputs[1].rows.len()];
        matched.iter().for_each(|row| rows[*row] = inputs[1].rows[*row]);
        self.apply(&[
            inputs[0].clone(),
            Picks { parts: inputs[1].parts.clone(), rows, has_nulls: true },
        ])
    }
}
