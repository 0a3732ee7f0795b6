//! The windows and the groupings of a plan.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::expr::{AggregateFunction, NullTreatment};
use datafusion_expr::{Expr, ExprSchemable};
use datafusion_physical_expr::aggregate::AggregateExprBuilder;
use datafusion_physical_expr::{PhysicalSortExpr, create_physical_expr};
use tidejoin_columnar::{
    Evaluate, Expression, Function, Grouping, Keying, Measure, TimeExpression, WindowColumns,
    in_sql_terms, tick_of,
};
use tidejoin_operators::window::Windowing;
use tidejoin_operators::{Error, Result};

use super::{Builder, Pipe, Tail, Wanted, compile, schema};
use crate::frontend::Retyped;
use crate::plan::{Aggregate, Column, Emits, Node, Windows, column_at, places_in, schema_of};

/// How an aggregate is computed, and from which values.
pub(crate) fn function(
    call: &AggregateFunction,
    columns: &[Column],
) -> Result<(Function, Vec<Expr>)> {
    let (params, name) = (&call.params, call.func.name());
    let data_type =
        params.args[0].get_type(&schema_of(columns, 0..columns.len())).map_err(Error::invalid)?;
    let is_summed = !params.distinct
        && matches!(data_type, DataType::Int64 | DataType::Float64 | DataType::Decimal128(..));
    let spread = |is_sample, is_root| Function::Spread { is_sample, is_root };
    let sorted_by = params.order_by.iter().map(|sort| sort.expr.clone());
    let function = match name {
        "count" if params.distinct => Function::CountDistinct,
        "count" => Function::Count,
        "sum" if is_summed => Function::Sum,
        "avg" if is_summed => Function::Average {
            is_rounded: data_type.is_decimal() && Retyped::original(&call.func).is_some(),
        },
        "var" | "var_pop" | "stddev" | "stddev_pop"
            if is_summed && data_type == DataType::Float64 =>
        {
            spread(!name.ends_with("pop"), name.starts_with("stddev"))
        }
        "min" | "max" | "any_value" | "bool_and" | "bool_or" => Function::First {
            order: vec![SortOptions::new(matches!(name, "max" | "bool_or"), false)],
            takes_nulls: false,
        },
        "first_value" | "last_value" => {
            // Of rows that tie, the first has the least value and the last the greatest.
            let order = params
                .order_by
                .iter()
                .map(|sort| SortOptions::new(!sort.asc, sort.nulls_first))
                .chain([SortOptions::default()]);
            let order =
                order.map(|order| if name == "last_value" { !order } else { order }).collect();
            let takes_nulls = params.null_treatment != Some(NullTreatment::IgnoreNulls);
            return Ok((
                Function::First { order, takes_nulls },
                sorted_by.chain(params.args.clone()).collect(),
            ));
        }
        _ => {
            let evaluate = by_datafusion(call, columns)
                .map_err(|error| Error::invalid(in_sql_terms(error.message())))?;
            let is_descending = params.order_by.first().is_some_and(|sort| !sort.asc);
            let function = match (
                name,
                params.args.get(1).filter(|_| name == "percentile_cont").and_then(fraction_in),
            ) {
                // DataFusion's cuts the weight of a neighbour to six digits.
                ("percentile_cont", Some(fraction)) => Function::Quantile {
                    fraction,
                    is_descending,
                    between: None,
                    is_distinct: params.distinct,
                },
                ("median", _) => Function::Quantile {
                    fraction: 0.5,
                    is_descending: false,
                    between: Some(evaluate),
                    is_distinct: params.distinct,
                },
                _ => Function::Other { evaluate, is_distinct: params.distinct },
            };
            return Ok((function, params.args.iter().cloned().chain(sorted_by).collect()));
        }
    };
    Ok((function, params.args.clone()))
}

/// The fraction that a constant is, if it is one.
fn fraction_in(constant: &Expr) -> Option<f64> {
    match crate::frontend::constant(constant).ok()?.cast_to(&DataType::Float64).ok()? {
        ScalarValue::Float64(fraction) => fraction,
        _ => None,
    }
}

fn by_datafusion(
    call: &AggregateFunction,
    columns: &[Column],
) -> datafusion_common::Result<Evaluate> {
    let (params, schema) = (&call.params, schema_of(columns, 0..columns.len()));
    let physical =
        |expr| create_physical_expr(expr, &schema, &ExecutionProps::new(), &Default::default());
    let order = params.order_by.iter().map(|sort| {
        Ok(PhysicalSortExpr::new(
            physical(&sort.expr)?,
            SortOptions::new(!sort.asc, sort.nulls_first),
        ))
    });
    let aggregate = AggregateExprBuilder::new(
        Arc::clone(Retyped::original(&call.func).unwrap_or(&call.func)),
        params.args.iter().map(physical).collect::<datafusion_common::Result<_>>()?,
    )
    .schema(Arc::clone(schema.inner()))
    .alias(call.func.name())
    .order_by(order.collect::<datafusion_common::Result<_>>()?)
    .with_distinct(params.distinct && call.func.name().ends_with("_agg"))
    .with_ignore_nulls(params.null_treatment == Some(NullTreatment::IgnoreNulls))
    .build()?;
    aggregate.create_accumulator()?;
    let width = params.args.len() + aggregate.order_bys().len();
    Ok(Arc::new(move |arguments: &[ArrayRef]| {
        let result = aggregate.create_accumulator().and_then(|mut accumulator| {
            accumulator.update_batch(&arguments[..width])?;
            accumulator.evaluate()?.to_array()
        });
        result.map_err(|error| Error::failed(in_sql_terms(error.message())))
    }))
}

/// The time in the column at `place` of a batch.
pub(super) fn time_at(place: usize, data_type: &DataType) -> TimeExpression {
    TimeExpression { value: picked(place), scale: tick_of(data_type) }
}

fn picked(place: usize) -> Expression {
    Expression::new(move |rows: &RecordBatch| Ok(Arc::clone(rows.column(place))))
}

impl Builder<'_> {
    pub(super) fn windows(
        &mut self,
        node: &Node,
        windows: &Windows,
        wanted: &Wanted,
    ) -> Result<Pipe> {
        let (input, width) = (&node.inputs[0], node.inputs[0].columns.len());
        let places = wanted
            .places
            .range(..width)
            .copied()
            .chain([windows.time])
            .chain(places_in(&windows.keys))
            .collect();
        let pipe = self.pipe(input, &Wanted { places, ..*wanted })?;
        let (own, tail) = (pipe.places.clone(), pipe.tail);
        let columns = WindowColumns {
            place: own.len(),
            data_type: node.columns[width].data_type.clone(),
            tick: windows.tick,
        };
        let (place, data_type) = (
            own.iter().position(|place| *place == windows.time).unwrap_or_default(),
            input.columns[windows.time].data_type.clone(),
        );
        let (zone, is_inclusive) = (windows.zone.clone(), windows.is_inclusive);
        let stream = if let Windowing::Sessions { gap } = windows.windowing {
            let keys =
                windows.keys.iter().map(|key| Ok((compile(key, &input.columns, &own)?, true)));
            let keying = Keying::new(
                keys.collect::<Result<_>>()?,
                Some(time_at(place, &data_type)),
                (0..own.len() + tail.width()).collect(),
            );
            let keyed = pipe.finish(&mut self.graph, move |rows, out| keying.apply(rows, out));
            self.graph.operator(
                format!("sessions of {}", input.label),
                vec![keyed.by_key(windows.lag)],
                move |_| Ok(columns.clone().sessions(gap, is_inclusive)),
            )
        } else {
            let (rows, windowing) = (pipe.into_stream(&mut self.graph), windows.windowing);
            self.graph.operator(
                format!("windows of {}", input.label),
                vec![rows.local()],
                move |_| {
                    Ok(columns.clone().regular(windowing, zone.clone(), time_at(place, &data_type)))
                },
            )
        };
        Ok(Pipe {
            stream,
            steps: Vec::new(),
            places: own.into_iter().chain(width..width + 3).collect(),
            tail,
        })
    }

    pub(super) fn aggregate(
        &mut self,
        node: &Node,
        aggregate: &Aggregate,
        wanted: &Wanted,
    ) -> Result<Pipe> {
        let (input, key_count) = (&node.inputs[0], aggregate.keys.len());
        let places: Vec<_> =
            (0..key_count).chain(wanted.places.range(key_count..).copied()).collect();
        let mut values: Vec<_> = aggregate.keys.iter().copied().map(column_at).collect();
        let (types, mut measures) = (schema_of(&input.columns, 0..input.columns.len()), Vec::new());
        for &place in &places[key_count..] {
            let (call, Column { name, data_type }) =
                (&aggregate.calls[place - key_count], node.columns[place].clone());
            let (function, arguments) =
                function(call, &input.columns).map_err(|error| error.at(&name))?;
            let mut add = |value: Expr| -> Result<_> {
                let (place, data_type) = (
                    values.iter().position(|known| *known == value),
                    value.get_type(&types).map_err(Error::invalid)?,
                );
                values.extend(place.is_none().then_some(value));
                Ok((place.unwrap_or(values.len() - 1), data_type))
            };
            let arguments = arguments.into_iter().map(&mut add).collect::<Result<_>>()?;
            let filter = call
                .params
                .filter
                .clone()
                .map(|filter| add(*filter))
                .transpose()?
                .map(|(place, _)| place);
            measures.push(Measure { name, function, arguments, filter, data_type });
        }
        let computed = values.iter().map(|value| {
            Ok(Column {
                name: String::new(),
                data_type: value.get_type(&types).map_err(Error::invalid)?,
            })
        });
        let computed: Vec<_> = computed.collect::<Result<_>>()?;
        let pipe = self.pipe(input, &Wanted { places: places_in(&values), positions: false })?;
        let tail = pipe.tail;
        let pipe = pipe.compute(
            &input.columns,
            &Vec::from_iter(&values),
            &computed,
            (0..values.len()).collect(),
            tail,
        )?;
        let time = aggregate.closing.map(|(key, _)| time_at(key, &computed[key].data_type));
        let keying = Keying::new(
            (0..key_count).map(|key| (picked(key), true)).collect(),
            time,
            (0..values.len() + tail.width()).collect(),
        );
        let keying = Keying {
            counters: self.step(format!("keys of the GROUP BY of {}", input.label)),
            ..keying
        };
        let keyed = pipe.finish(&mut self.graph, move |rows, out| keying.apply(rows, out));
        let tail = if aggregate.is_updating { Tail::Sign } else { Tail::Positions(0) };
        let waits = aggregate.emits == Emits::OnceWithoutState && !self.has_state;
        let grouping = Arc::new(Grouping {
            keys: computed[..key_count].iter().map(|key| key.data_type.clone()).collect(),
            measures,
            can_be_deleted: input.timing.changes,
            // A job of the first release must take back the very sums that it has written.
            is_precise: input.timing.changes && !input.timing.is_as_first_released,
            is_updating: aggregate.emits != Emits::Once && !waits,
            holds_watermark: waits && node.timing.has_watermark(),
            schema: schema(&node.columns, &places, tail),
        });
        let inputs = vec![keyed.by_key(aggregate.closing.map(|(_, lag)| lag))];
        let stream =
            self.graph.operator(format!("GROUP BY of {}", input.label), inputs, move |share| {
                Arc::clone(&grouping).operator(share)
            });
        let pipe = Pipe { stream, steps: Vec::new(), places, tail };
        Ok(if wanted.positions && tail != Tail::Sign {
            Pipe {
                tail: Tail::Positions(1),
                ..pipe.then(move |rows| tidejoin_columnar::with_position_by(rows, key_count))
            }
        } else {
            pipe
        })
    }
}
