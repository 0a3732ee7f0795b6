//! The functions that count in days, weeks and months, by the clocks of a time's own zone.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type, IntervalUnit, TimeUnit};
use datafusion_common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast};
use tidejoin_columnar::{
    Step, Steps, Zone, add_intervals, conform, sql_name, steps_between, tick_of,
};
use tidejoin_operators::Error;
use tidejoin_plan::functions::{
    DATE_CEIL, DATE_FLOOR, DAY, LOCAL_MINUS, LOCAL_PLUS, TIMESTAMP_DIFF, step_in, step_of, zone_for,
};
use tidejoin_plan::kernel::{Call, Computed, Kernel};
use tidejoin_plan::literal_text;

use super::Settings;

/// Rounds to the unit that its first argument names. Weeks start `first_day` days after Thursday.
fn rounding(call: &Call<'_>, first_day: i64, is_up: bool) -> Computed {
    call.by_texts(0..1, &|call, unit| {
        let step = step_of(&unit[0])
            .ok_or_else(|| Error::failed(format!("{} is not a unit of time", unit[0])))?;
        let origin = if step == Step::Fixed(7 * DAY) { first_day * DAY } else { 0 };
        let (steps, times) =
            (Steps::new(step, origin.into(), &zone_for(step, call.result)), call.array(1)?);
        if is_up { steps.ceil(&times, call.result) } else { steps.floor(&times, call.result) }
    })
}

fn check_time(function: &str, data_type: &DataType) -> Result<()> {
    match tidejoin_plan::functions::is_time(data_type)
        || data_type.is_string()
        || data_type.is_null()
    {
        true => Ok(()),
        false => {
            plan_err!("{function} takes a TIMESTAMP or a DATE, and not a {}", sql_name(data_type))
        }
    }
}

pub(super) fn functions(settings: &Settings) -> [Kernel; 3] {
    let is_flink = settings.is_flink();
    let rounded = move |types: &[DataType], _: &[Option<&ScalarValue>]| match types {
        [_, own @ (DataType::Timestamp(..) | DataType::Date32)] if is_flink => Ok(own.clone()),
        [_, own @ (DataType::Time32(_) | DataType::Time64(_))] => Ok(own.clone()),
        [_, DataType::Timestamp(_, zone)] => {
            Ok(DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()))
        }
        [_, other] => check_time("rounding to a unit", other)
            .map(|()| DataType::Timestamp(TimeUnit::Nanosecond, None)),
        _ => plan_err!("write it as FLOOR(ts TO DAY) or CEIL(ts TO DAY)"),
    };
    let first_day = if is_flink { 3 } else { 4 };
    let counted = |types: &[DataType], _: &[Option<&ScalarValue>]| match types {
        [_, from, to] => [from, to]
            .iter()
            .try_for_each(|of| check_time("TIMESTAMPDIFF", of))
            .map(|()| DataType::Int64),
        _ => plan_err!("write it as TIMESTAMPDIFF(SECOND, a, b)"),
    };
    [
        Kernel::new(DATE_FLOOR, rounded, move |call| rounding(call, first_day, false)),
        Kernel::new(DATE_CEIL, rounded, move |call| rounding(call, first_day, true)),
        Kernel::new(TIMESTAMP_DIFF, counted, move |call| {
            let units = call.array(0)?;
            let unit =
                (!units.is_empty()).then(|| ScalarValue::try_from_array(&units, 0).ok()).flatten();
            let step = unit.as_ref().and_then(step_in).unwrap_or(Step::Fixed(1));
            steps_between(step, [&call.array(1)?, &call.array(2)?], is_flink)
        }),
    ]
}

fn binned(step: Step, arguments: &[Expr], result: DataType) -> Expr {
    let kernel = Kernel::giving("date_bin", result, move |call| {
        let (times, zone) = (call.array(1)?, Zone::of(call.result));
        let mut origin = 0;
        if call.count() > 2 && !times.is_empty() {
            let given = call.array(2)?;
            let count = conform(&given, &DataType::Int64)?.as_primitive::<Int64Type>().value(0);
            origin = i128::from(count) * i128::from(tick_of(given.data_type()));
            origin +=
                i128::from(zone.offset_at(origin.div_euclid(1_000_000_000) as i64)) * 1_000_000_000;
        }
        Steps::new(step, origin, &zone).floor(&times, call.result)
    });
    kernel.call(arguments.to_vec())
}

/// Our own form of a rounding or of a move by months, if its time is in a zone other than UTC or may be far off.
pub(super) fn by_calendar(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let local_type = || expr.get_type(schema).ok().filter(|result| !Zone::of(result).is_utc());
    // DataFusion finds the month of a time in nanoseconds, which end in 2262.
    let by_months = |unit: &Expr| match (step_of(literal_text(unit)?)?, expr.get_type(schema).ok()?)
    {
        (Step::Months(_), result @ DataType::Timestamp(..)) => Some(result),
        _ => None,
    };
    Ok(match expr {
        Expr::ScalarFunction(call) if call.name() == "date_trunc" => {
            local_type().or_else(|| by_months(&call.args[0])).map(|result| {
                Kernel::giving("date_trunc", result, |call| rounding(call, 4, false))
                    .call(call.args.clone())
            })
        }
        Expr::ScalarFunction(call)
            if call.name() == "date_bin"
                && let Some(result) = local_type() =>
        {
            let step = step_in(&tidejoin_plan::constant(&call.args[0])?).ok_or_else(|| {
                plan_datafusion_err!("date_bin takes either months or a fixed length, above zero")
            })?;
            Some(binned(step, &call.args, result))
        }
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus),
            right,
        }) if let Some(result) = local_type() => {
            let is_swapped = !matches!(left.get_type(schema)?, DataType::Timestamp(..));
            let (time, length) = if is_swapped { (right, left) } else { (left, right) };
            let (name, sign) =
                if *op == Operator::Plus { (LOCAL_PLUS, 1) } else { (LOCAL_MINUS, -1) };
            let is_fixed = match length.as_literal() {
                Some(ScalarValue::IntervalMonthDayNano(Some(length))) => length.months == 0,
                _ => matches!(length.get_type(schema)?, DataType::Duration(_)),
            };
            let length = cast(*length.clone(), DataType::Interval(IntervalUnit::MonthDayNano));
            let kernel = Kernel::giving(name, result, move |call| {
                add_intervals(&call.array(0)?, &call.array(1)?, sign)
            });
            (!is_fixed).then(|| kernel.call(vec![*time.clone(), length]))
        }
        _ => None,
    })
}
