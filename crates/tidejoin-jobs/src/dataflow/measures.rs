//! The aggregates of a plan, made ready to run.

use datafusion_expr::Expr;
use datafusion_expr::expr::AggregateFunction;
use tidejoin_columnar::{Aggregated, Answer, Computed, Function, Measure};
use tidejoin_operators::{Error, Result};
use tidejoin_plan::functions::sortable;
use tidejoin_plan::{Column, ColumnId, aggregate_function, columns_in, listed, type_of, type_text};

/// The measure that gives `result`. It adds what it reads to `values`, which are on `columns`.
pub(super) fn measure(
    call: &AggregateFunction,
    result: &Column,
    columns: &[Column],
    values: &mut Vec<Expr>,
) -> Result<Measure> {
    let Column { name, data_type } = result.clone();
    let (function, arguments) =
        aggregate_function(call, columns).map_err(|error| error.at(&name))?;
    let mut add = |value: Expr| -> Result<_> {
        let index = values.iter().position(|known| *known == value);
        let data_type = type_of(&value, columns).map_err(Error::invalid)?;
        values.extend(index.is_none().then_some(value));
        Ok((index.unwrap_or(values.len() - 1), data_type))
    };
    let is_ordering =
        !matches!(function, Function::Count | Function::Sum | Function::Average { .. });
    let ready = |value: Expr| match type_of(&value, columns) {
        Ok(data_type) if is_ordering => sortable(value, &data_type),
        _ => value,
    };
    let arguments = arguments.into_iter().map(ready).map(&mut add).collect::<Result<_>>()?;
    let filter = call.params.filter.clone().map(|filter| add(*filter)).transpose()?;
    Ok(Measure { name, function, arguments, filter: filter.map(|(index, _)| index), data_type })
}

/// Whether an aggregate of a frame must look at each pair, because a condition is tested on each, or because
/// it reads a column before `first_inner`, which is the first of the frame's rows.
pub(super) fn is_on_pairs(call: &Expr, first_inner: usize, has_condition: bool) -> bool {
    has_condition || columns_in([call]).first().is_some_and(|index| *index < first_inner)
}

/// Makes values ready to be computed from a row of a frame or, if told to, from pairs.
pub(super) type Compute<'a> = dyn Fn(&[Expr], bool) -> Result<Computed> + 'a;

/// Collects what is computed of the frames of one operator. Each aggregate is kept once.
pub(super) struct Answers<'a> {
    pub columns: &'a [Column],
    pub ids: &'a [ColumnId],
    pub compute: &'a Compute<'a>,
    /// The index of the first column that belongs to the rows of a frame.
    pub first_inner: usize,
    /// Whether a condition must be tested on each pair.
    pub has_condition: bool,
    pub aggregates: Vec<Aggregated>,
    /// What each aggregate is, for the signature of the state.
    pub described: Vec<String>,
}

impl Answers<'_> {
    fn add(
        &mut self,
        description: String,
        make: impl FnOnce() -> Result<Aggregated>,
    ) -> Result<Answer> {
        if let Some(at) = self.described.iter().position(|known| *known == description) {
            return Ok(Answer::Aggregate(at));
        }
        self.aggregates.push(make()?);
        self.described.push(description);
        Ok(Answer::Aggregate(self.aggregates.len() - 1))
    }

    pub fn aggregate(&mut self, call: &AggregateFunction, result: &Column) -> Result<Answer> {
        let (whole, mut values) = (Expr::AggregateFunction(call.clone()), Vec::new());
        let measure = measure(call, result, self.columns, &mut values)?;
        let is_given =
            |value: &Expr| value.as_literal().is_some_and(|constant| !constant.is_null());
        if matches!(measure.function, Function::Count)
            && call.params.filter.is_none()
            && values.iter().all(is_given)
            && !self.has_condition
        {
            return Ok(Answer::Count);
        }
        let is_on_pairs = is_on_pairs(&whole, self.first_inner, self.has_condition);
        let (description, compute) = (
            format!("{}:{}", ColumnId::of(&whole, self.ids), type_text(&result.data_type)),
            self.compute,
        );
        self.add(description, || {
            Ok(Aggregated {
                measure,
                values: compute(&values, is_on_pairs)?,
                is_on_pairs,
                counts_runs: false,
            })
        })
    }

    /// The number of runs of equal `values`.
    pub fn runs(&mut self, values: &[Expr], result: &Column) -> Result<Answer> {
        let Column { name, data_type } = result.clone();
        let measure = Measure {
            name,
            function: Function::Count,
            arguments: Vec::new(),
            filter: None,
            data_type,
        };
        let (description, compute) = (
            format!("runs {}", listed(values.iter().map(|value| ColumnId::of(value, self.ids)))),
            self.compute,
        );
        self.add(description, || {
            Ok(Aggregated {
                measure,
                values: compute(values, false)?,
                is_on_pairs: false,
                counts_runs: true,
            })
        })
    }
}
