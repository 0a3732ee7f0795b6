//! The arithmetic on times that DataFusion lacks. None of it rounds a time, or wraps around.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray};
use arrow::datatypes::{
    DataType, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion_common::{DFSchema, Result, ScalarValue, exec_datafusion_err};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarUDF, Volatility, cast, create_udf, lit,
};
use datafusion_sql::sqlparser::ast::BinaryOperator;
use tidejoin_columnar::nanos_per;
use tidejoin_plan::functions::INTERVAL_TIMES;

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

fn function(
    name: &str,
    takes: Vec<DataType>,
    gives: DataType,
    body: fn(&[ArrayRef]) -> Result<ArrayRef>,
) -> ScalarUDF {
    let on_values = move |values: &[ColumnarValue]| {
        let result = body(&ColumnarValue::values_to_arrays(values)?)?;
        match values.iter().all(|value| matches!(value, ColumnarValue::Scalar(_))) {
            true => ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar),
            false => Ok(ColumnarValue::Array(result)),
        }
    };
    create_udf(name, takes, gives, Volatility::Immutable, Arc::new(on_values))
}

fn interval_times() -> ScalarUDF {
    fn scale(interval: IntervalMonthDayNano, by: f64) -> Option<IntervalMonthDayNano> {
        let nanos = i128::from(interval.days) * i128::from(tidejoin_plan::functions::DAY)
            + i128::from(interval.nanoseconds);
        let nanos = if by.fract() == 0.0 {
            nanos.checked_mul(by as i128)?
        } else {
            // Past about 104 days, a double has no digits left for the nanoseconds.
            let tick = if (nanos as f64 * by).abs() < 2_f64.powi(53) { 1 } else { 1_000 };
            ((nanos as f64 / tick as f64 * by).round() as i128).checked_mul(tick)?
        };
        let months =
            Some(f64::from(interval.months) * by).filter(|months| months.fract() == 0.0)?;
        Some(IntervalMonthDayNano::new((months as i64).try_into().ok()?, 0, nanos.try_into().ok()?))
    }
    function(INTERVAL_TIMES, vec![INTERVAL, DataType::Float64], INTERVAL, |arrays| {
        let pairs = arrays[0]
            .as_primitive::<IntervalMonthDayNanoType>()
            .iter()
            .zip(arrays[1].as_primitive::<Float64Type>());
        let scaled = pairs.map(|(interval, by)| {
            let unfit = |by| {
                exec_datafusion_err!(
                    "an interval times {by} is longer than 292 years, or a fraction of a month"
                )
            };
            interval
                .zip(by)
                .map(|(interval, by)| scale(interval, by).ok_or_else(|| unfit(by)))
                .transpose()
        });
        Ok(Arc::new(scaled.collect::<Result<IntervalMonthDayNanoArray>>()?))
    })
}

/// Multiplies and divides intervals, and makes a time precise enough for the interval added to it.
#[derive(Debug)]
pub(super) struct TimeArithmetic {
    pub local_zone: Arc<str>,
}

/// What the nanoseconds of an interval are surely a multiple of.
fn granularity(interval: &Expr) -> i64 {
    match interval {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(length)), _) => length.nanoseconds,
        _ => nanos_per(TimeUnit::Microsecond),
    }
}

fn refine(time: Expr, data_type: &DataType, interval: &Expr) -> Expr {
    let (tick, zone) = match data_type {
        DataType::Timestamp(unit, zone) => (nanos_per(*unit), zone.clone()),
        DataType::Date32 => (tidejoin_plan::functions::DAY, None),
        _ => return time,
    };
    let fits = |tick: i64| granularity(interval) % tick == 0;
    let units =
        [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
    match units.into_iter().find(|unit| fits(nanos_per(*unit))) {
        Some(unit) if !fits(tick) => cast(time, DataType::Timestamp(unit, zone)),
        _ => time,
    }
}

impl ExprPlanner for TimeArithmetic {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Divide, Eq, Gt, GtEq, Lt, LtEq, Minus, Multiply, NotEq, Plus};
        // A `SELECT` needs the types of its values before `Catalog::meet` has seen them.
        if matches!(expr.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) {
            let operands = [&mut expr.left, &mut expr.right];
            let types =
                operands.each_ref().map(|own| own.get_type(schema).unwrap_or(DataType::Null));
            for (operand, own) in operands.into_iter().zip(&types) {
                if let Some(finer) = super::coercion::finer_time_of_day(own, &types) {
                    *operand = cast(operand.clone(), finer);
                }
            }
        }
        if !matches!(expr.op, Plus | Minus | Multiply | Divide) {
            return Ok(PlannerResult::Original(expr));
        }
        let (left_type, right_type) = (expr.left.get_type(schema)?, expr.right.get_type(schema)?);
        let RawBinaryExpr { op, mut left, mut right } = expr;
        let times = |length, by| {
            Ok(PlannerResult::Planned(interval_times().call(vec![cast(length, INTERVAL), by])))
        };
        let is_length = |of: &DataType| *of == INTERVAL || matches!(of, DataType::Duration(_));
        match (&op, is_length(&left_type), is_length(&right_type)) {
            (Multiply, true, false) => return times(left, cast(right, DataType::Float64)),
            (Multiply, false, true) => return times(right, cast(left, DataType::Float64)),
            (Divide, true, false) => return times(left, lit(1.0) / cast(right, DataType::Float64)),
            (Plus | Minus, false, true) => left = refine(left, &left_type, &right),
            // DataFusion finds a common unit only for times of one zone.
            (Minus, false, false)
                if let (DataType::Timestamp(own, zone), DataType::Timestamp(other, others)) =
                    (&left_type, &right_type)
                    && own != other
                    && zone.as_ref().unwrap_or(&self.local_zone)
                        != others.as_ref().unwrap_or(&self.local_zone) =>
            {
                let unit = *own.max(other);
                left = left.cast_to(&DataType::Timestamp(unit, zone.clone()), schema)?;
                right = right.cast_to(&DataType::Timestamp(unit, others.clone()), schema)?;
            }
            (Plus, true, false) => right = refine(right, &right_type, &left),
            _ => {}
        }
        Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }))
    }
}
