//! The query that the flags of `tidejoin join` stand for.

use arrow::datatypes::{DataType, Field};
use datafusion_expr::utils::split_conjunction_owned;
use datafusion_expr::{Expr, cast};
use tidejoin_formats::OnMisfit;
use tidejoin_operators::interval::Mode;
use tidejoin_operators::join::Kind;
use tidejoin_operators::{Error, Result};
use tidejoin_plan::functions::time_cast;
use tidejoin_plan::{Fate, Modes, Node, Op, SinkInput, Table, column_at, columns_in, show};

use super::inputs::{Input, Readings};
use super::matching::{Bound, Interval, Matching};
use super::{JoinCommand, JoinMode, Outputs, sink_input};
use crate::values::{condition, first_of, localized, on_clock};

fn scans(tables: &[Table]) -> Vec<Node> {
    (0..tables.len()).map(|table| Node::scan(tables, table, Fate::Accepted)).collect()
}

/// The index of an input's first column, among those of all the inputs.
fn first(tables: &[Table], input: usize) -> usize {
    tables[..input].iter().map(|table| table.fields(Fate::Accepted).len()).sum()
}

/// A left key, or else the right one as the left's `field`.
pub(super) fn either(left: Expr, right: Expr, field: &Field) -> Expr {
    first_of(vec![(left.clone().is_null(), cast(right, field.data_type().clone()))], Some(left))
}

impl JoinCommand {
    /// The left columns, and then each right input's without its keys.
    pub(super) fn all_outputs(&self, inputs: &[Input], tables: &[Table]) -> Outputs {
        let mut outputs: Outputs =
            inputs[0].shown().map(|(at, field)| (column_at(at), field.clone())).collect();
        for (index, input) in inputs.iter().enumerate().skip(1) {
            // The left row shows the keys, unless it has them only within a nested value.
            let pairs = || input.keys.iter().zip(&inputs[0].keys);
            let is_shown = |at: usize| {
                pairs().any(|(own, left)| own.shown == at && left.shown < inputs[0].width)
            };
            for (at, field) in input.shown().filter(|(at, _)| !is_shown(*at)) {
                self.add(
                    &mut outputs,
                    column_at(first(tables, index) + at),
                    field,
                    &input.table.name,
                );
            }
        }
        outputs
    }

    /// The parts of `--where`, each under the last input that it names.
    fn conditions(&self, inputs: &[Input], tables: &[Table]) -> Result<Vec<Vec<Expr>>> {
        let mut conditions = vec![Vec::new(); inputs.len()];
        let Some(text) = &self.condition else { return Ok(conditions) };
        let (terms, mut columns) = (self.terms(), self.all_outputs(inputs, tables));
        let (clock, right_clock) = (self.clock(0)?, self.clock(1)?);
        let input_of =
            |index: &usize| (0..inputs.len()).rfind(|input| first(tables, *input) <= *index);
        for (index, (value, field)) in columns.iter_mut().enumerate() {
            if let Some(at) = columns_in([&*value]).pop_first()
                && let Some(input) = input_of(&at)
            {
                *field = inputs[input].computed(at - first(tables, input)).with_name(field.name());
            }
            let own = if index < inputs[0].width { &clock } else { &right_clock };
            (*value, *field) = on_clock(value.clone(), field, own.as_ref());
        }
        if let Some(clock) = right_clock.filter(|right| Some(right) != clock.as_ref()) {
            for (value, field) in &mut columns[inputs[0].width..] {
                (*value, *field) = localized(value.clone(), field, clock.clone(), terms.remedies);
            }
        }
        let all = condition(self.plan_values, terms.condition, text, &columns, clock.as_ref())
            .inspect_err(|_| inputs.iter().for_each(|input| input.warn_of_text_in(text)))?;
        for (index, input) in inputs.iter().enumerate() {
            input.warn_of_text(first(tables, index), columns_in([&all]));
        }
        for part in split_conjunction_owned(all) {
            let mut named = Vec::from_iter(columns_in([&part]).iter().filter_map(input_of));
            named.retain(|input| *input > 0);
            if named.first() != named.last() {
                let columns =
                    Vec::from_iter(scans(tables).into_iter().flat_map(|scan| scan.columns));
                return Err(Error::invalid(format!(
                    "--where cannot compare two right inputs, as {} does, since each is matched to the left by itself. Write a job",
                    show(&part, &columns)
                )));
            }
            conditions[named.first().copied().unwrap_or(0)].push(part);
        }
        Ok(conditions)
    }

    /// How the left input and a right one match, where their columns start at `firsts`.
    pub(super) fn matching<'a>(
        &self,
        inputs: &'a [Input],
        tables: &[Table],
        right: usize,
        firsts: [usize; 2],
    ) -> Result<Matching<'a>> {
        let given = self.conditions(inputs, tables)?;
        let given = [&given[0][..], &given[right]].concat();
        Ok(Matching {
            inputs: [&inputs[0], &inputs[right]],
            firsts,
            given,
            given_from: first(tables, right),
        })
    }

    pub(super) fn interval(&self) -> Interval {
        let [lower, upper] = [self.range().min, self.range().max]
            .map(|end| end.map(|offset| Bound { offset, is_strict: false }));
        Interval { lower, upper }
    }

    /// The SQL join of the left input and a right one, in the order of `sides`.
    pub(super) fn pairs(
        &self,
        inputs: &[Input],
        tables: &[Table],
        sides: [usize; 2],
        kind: Kind,
        interval: Interval,
    ) -> Result<Node> {
        let scans = sides.map(|table| Node::scan(tables, table, Fate::Accepted));
        let (right, width) = (sides[0].max(sides[1]), scans[0].columns.len());
        let firsts = if sides[0] == 0 { [0, width] } else { [width, 0] };
        let conditions = self.matching(inputs, tables, right, firsts)?.conditions(interval);
        Ok(Node::join(scans, kind, conditions, None).one_to_one(self.is_one_to_one))
    }

    fn modes(&self, mode: Mode, inputs: &[Input], tables: &[Table]) -> Result<Node> {
        let all = || inputs.iter().enumerate().map(|(index, input)| (first(tables, index), input));
        let modes = Modes {
            mode,
            range: self.range(),
            keys: all()
                .map(|(first, input)| input.keys.iter().map(|key| first + key.compared).collect())
                .collect(),
            times: all().map(|(first, input)| first + input.time).collect(),
            conditions: self.conditions(inputs, tables)?,
        };
        let columns = scans(tables).into_iter().flat_map(|scan| scan.columns).collect();
        Ok(Node::new(Op::Modes(modes), scans(tables), columns))
    }

    /// A right key that is to fill the left's `field`. A time is given as the left's clocks show it.
    fn right_key(
        &self,
        right: &Input,
        key: &Readings,
        first: usize,
        field: &Field,
    ) -> Result<Expr> {
        let compared = right.table.columns[key.compared].field.data_type();
        let (Some(clock), DataType::Timestamp(..), &DataType::Timestamp(unit, Some(_))) =
            (self.clock(0)?, field.data_type(), compared)
        else {
            return Ok(column_at(first + key.shown));
        };
        let local = DataType::Timestamp(unit, Some(clock.zone.name()));
        let value = cast(column_at(first + key.compared), local.clone());
        let types = [&local, field.data_type()];
        Ok(time_cast(clock, value, types, OnMisfit::Fail, self.terms().remedies))
    }

    pub(super) fn result(&self, inputs: &[Input], tables: &[Table]) -> Result<SinkInput> {
        let (node, kind) = match self.mode {
            JoinMode::Sql(kind) => {
                (self.pairs(inputs, tables, [0, 1], kind, self.interval())?, kind)
            }
            JoinMode::Interval(mode) => (self.modes(mode, inputs, tables)?, Kind::Left),
            JoinMode::Asof => (self.modes(Mode::Final, inputs, tables)?, Kind::Left),
        };
        let mut outputs = self.all_outputs(inputs, tables);
        if !kind.gives_pairs() {
            outputs.truncate(inputs[0].width);
        }
        let keys = inputs[0].keys.iter().zip(&inputs[1].keys);
        // A part of a nested value has no column of its own.
        let shown = keys.filter(|(left, _)| left.shown < inputs[0].width);
        for (left, right) in shown.filter(|_| matches!(kind, Kind::Right | Kind::Full)) {
            let (own, field) = outputs[left.shown].clone();
            let other = self.right_key(&inputs[1], right, first(tables, 1), &field)?;
            outputs[left.shown].0 = either(own, other, &field);
        }
        Ok(sink_input(node, outputs))
    }
}
