//! How each aggregate function is computed.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::{SortColumn, SortOptions, lexsort_to_indices, take_arrays};
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::expr::{AggregateFunction, NullTreatment};
use datafusion_expr::{Expr, ExprSchemable};
use datafusion_physical_expr::aggregate::AggregateExprBuilder;
use datafusion_physical_expr::{PhysicalSortExpr, create_physical_expr};
use tidejoin_columnar::{Evaluate, Function, in_sql_terms};
use tidejoin_operators::{Error, Result};

use crate::functions::Retyped;
use crate::{Column, columns_in, schema_of};

/// How an aggregate is computed, and from which values.
pub fn aggregate_function(
    call: &AggregateFunction,
    columns: &[Column],
) -> Result<(Function, Vec<Expr>)> {
    let (params, name) = (&call.params, call.func.name());
    let schema = schema_of(columns, columns_in([&Expr::AggregateFunction(call.clone())]));
    let data_type = params.args[0].get_type(&schema).map_err(Error::invalid)?;
    let is_summed = !params.distinct
        && matches!(data_type, DataType::Int64 | DataType::Float64 | DataType::Decimal128(..));
    let spread = |is_sample, is_root| Function::Spread { is_sample, is_root };
    let average = Function::Average {
        is_rounded: data_type.is_decimal() && Retyped::original(&call.func).is_some(),
    };
    let sorted_by = params.order_by.iter().map(|sort| sort.expr.clone());
    let function = match name {
        "count" if params.distinct => Function::CountDistinct,
        "count" => Function::Count,
        "sum" if is_summed => Function::Sum,
        "avg" if is_summed => average,
        "sum" | "avg"
            if let Ok(result) = Expr::AggregateFunction(call.clone()).get_type(&schema)
                && let total = if name == "sum" { Function::Sum } else { average.clone() }
                && let Some(evaluate) = total.of_exact_values(&data_type, result) =>
        {
            Function::Other { evaluate, is_distinct: params.distinct }
        }
        "var" | "var_pop" | "stddev" | "stddev_pop"
            if is_summed && data_type == DataType::Float64 =>
        {
            spread(!name.ends_with("pop"), name.starts_with("stddev"))
        }
        "min" | "max" | "any_value" | "bool_and" | "bool_or" => Function::First {
            order: vec![SortOptions::new(matches!(name, "max" | "bool_or"), false)],
            takes_nulls: false,
            needs_order: false,
            latest_wins: None,
        },
        "arg_min" | "arg_max" => {
            let is_max = name == "arg_max";
            let order = vec![SortOptions::new(is_max, false); 2];
            let function = Function::First {
                order,
                takes_nulls: false,
                needs_order: true,
                latest_wins: Some(is_max),
            };
            return Ok((function, params.args.iter().rev().cloned().collect()));
        }
        "first_value" | "last_value" | "first" | "last" => {
            // Of rows that still tie, the first has the least value and the last the greatest.
            let is_last = name.starts_with("last");
            let order = params
                .order_by
                .iter()
                .map(|sort| SortOptions::new(!sort.asc, sort.nulls_first))
                .chain([SortOptions::default()]);
            let order = order.map(|order| if is_last { !order } else { order }).collect();
            let takes_nulls = params.null_treatment != Some(NullTreatment::IgnoreNulls);
            return Ok((
                Function::First {
                    order,
                    takes_nulls,
                    needs_order: false,
                    latest_wins: (!name.ends_with("_value")).then_some(is_last),
                },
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
fn fraction_in(value: &Expr) -> Option<f64> {
    match crate::constant(value).ok()?.cast_to(&DataType::Float64).ok()? {
        ScalarValue::Float64(fraction) => fraction,
        _ => None,
    }
}

/// Arguments in the order of the keys that they end with, and then of their values.
fn sorted(
    arguments: &[ArrayRef],
    order: &[PhysicalSortExpr],
) -> datafusion_common::Result<Vec<ArrayRef>> {
    let keys = arguments[arguments.len() - order.len()..].iter();
    let keys = keys.zip(order.iter().map(|sort| Some(sort.options))).chain([(&arguments[0], None)]);
    let keys = keys.map(|(values, options)| SortColumn { values: Arc::clone(values), options });
    Ok(take_arrays(arguments, &lexsort_to_indices(&Vec::from_iter(keys), None)?, None)?)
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
    // This lists values by their hashes. A resumed job takes rows back as they were written, so the order must stay.
    .with_distinct(params.distinct && call.func.name().ends_with("_agg"))
    .with_ignore_nulls(params.null_treatment == Some(NullTreatment::IgnoreNulls))
    .build()?;
    aggregate.create_accumulator()?;
    let width = params.args.len() + aggregate.order_bys().len();
    // The others sort their input themselves.
    let needs_sorting = call.func.name() == "nth_value";
    Ok(Arc::new(move |arguments: &[ArrayRef]| {
        let result = aggregate.create_accumulator().and_then(|mut accumulator| {
            let arguments = &arguments[..width];
            match needs_sorting {
                true => accumulator.update_batch(&sorted(arguments, aggregate.order_bys())?)?,
                false => accumulator.update_batch(arguments)?,
            }
            accumulator.evaluate()?.to_array()
        });
        result.map_err(|error| Error::failed(in_sql_terms(error.message())))
    }))
}
