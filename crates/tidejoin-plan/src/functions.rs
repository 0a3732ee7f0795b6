//! The functions of our own whose meaning the analysis of times must know.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature};
use tidejoin_columnar::{Step, Zone, conform, nanos_per, with_one_nan};
use tidejoin_formats::{Clock, OnMisfit, Remedies, TimeSpelling};

use crate::kernel::Kernel;

pub const DAY: i64 = 86_400_000_000_000;

/// `(value)`: the value as another type.
pub const CAST: &str = "__cast";

/// `(unit, from, to)`: how many whole units lie between two times.
pub const TIMESTAMP_DIFF: &str = "timestamp_diff";

/// `(unit, time)`: the time rounded down, as Flink does it, and rounded up.
pub const DATE_FLOOR: &str = "date_floor";

pub const DATE_CEIL: &str = "date_ceil";

/// `(time, interval)`: their sum and their difference, in a zone other than UTC.
pub const LOCAL_PLUS: &str = "local_plus";

pub const LOCAL_MINUS: &str = "local_minus";

/// `(interval, number)`: their product.
pub const INTERVAL_TIMES: &str = "interval_times";
/// The function that reads an inferred column of text as the type that its values fit.
pub const AS_TYPED: &str = "as_typed";

pub const TO_TIMESTAMP_LTZ: &str = "to_timestamp_ltz";

/// Each function, the unit of the numbers that it takes, and that of its result.
pub const TO_TIMESTAMP: [(&str, TimeUnit, TimeUnit); 5] = [
    ("to_timestamp", TimeUnit::Second, TimeUnit::Nanosecond),
    ("to_timestamp_seconds", TimeUnit::Second, TimeUnit::Second),
    ("to_timestamp_millis", TimeUnit::Millisecond, TimeUnit::Millisecond),
    ("to_timestamp_micros", TimeUnit::Microsecond, TimeUnit::Microsecond),
    ("to_timestamp_nanos", TimeUnit::Nanosecond, TimeUnit::Nanosecond),
];

/// The unit that the second argument of `TO_TIMESTAMP_LTZ` names.
pub fn unit_of(precision: &str) -> Option<TimeUnit> {
    let units =
        [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
    ["0", "3", "6", "9"]
        .into_iter()
        .zip(units)
        .find(|(digits, _)| *digits == precision)
        .map(|(_, unit)| unit)
}

/// If the call makes a time of its first argument, the nanoseconds that a number there counts.
pub fn epoch_scale(call: &ScalarFunction) -> Option<i64> {
    let unit = match (call.name(), &call.args[..]) {
        (TO_TIMESTAMP_LTZ, [_]) => TimeUnit::Millisecond,
        (TO_TIMESTAMP_LTZ, [_, precision]) => unit_of(&precision.as_literal()?.to_string())?,
        (name, [_]) => TO_TIMESTAMP.iter().find(|(own, ..)| *own == name)?.1,
        _ => return None,
    };
    Some(nanos_per(unit))
}

/// The value that an expression casts, if it is a cast that gives no null for a value. With it is the
/// zone in which the cast goes between instants and wall times, unless that is UTC.
pub fn as_cast(expr: &Expr) -> Option<(&Expr, Option<&Zone>)> {
    match expr {
        Expr::Cast(cast) => Some((&cast.expr, None)),
        Expr::ScalarFunction(call) if call.name() == CAST => {
            Some((&call.args[0], call.func.inner().downcast_ref::<Kernel>()?.zone.as_ref()))
        }
        _ => None,
    }
}

/// A cast of text or a number, whose error is in our words.
pub fn checked_cast(value: Expr, to: &DataType) -> Expr {
    Kernel::giving(CAST, to.clone(), |call| conform(&call.array(0)?, call.result)).call(vec![value])
}

/// A value of this type, made ready to be sorted.
pub fn sortable(value: Expr, data_type: &DataType) -> Expr {
    if !data_type.is_floating() || value.as_literal().is_some() {
        return value;
    }
    Kernel::giving("sortable", data_type.clone(), |call| with_one_nan(&call.array(0)?))
        .call(vec![value])
}

/// Whether the function rounds its second argument, a time.
pub fn is_rounding(function: &str) -> bool {
    matches!(function, "date_trunc" | "date_bin" | DATE_FLOOR | DATE_CEIL)
}

/// The length of a unit of time.
pub fn step_of(unit: &str) -> Option<Step> {
    const SECOND: i64 = 1_000_000_000;
    Some(match unit.to_lowercase().as_str() {
        "nanosecond" => Step::Fixed(1),
        "microsecond" => Step::Fixed(1_000),
        "millisecond" => Step::Fixed(1_000_000),
        "second" => Step::Fixed(SECOND),
        "minute" => Step::Fixed(60 * SECOND),
        "hour" => Step::Fixed(3_600 * SECOND),
        "day" => Step::Fixed(DAY),
        "week" => Step::Fixed(7 * DAY),
        "month" => Step::Months(1),
        "quarter" => Step::Months(3),
        "year" => Step::Months(12),
        _ => return None,
    })
}

/// The step that a constant interval is, if it is either months or a fixed length.
pub fn step_in(interval: &ScalarValue) -> Option<Step> {
    let ScalarValue::IntervalMonthDayNano(Some(length)) = interval else {
        return None;
    };
    match (length.months, i64::from(length.days).checked_mul(DAY)?.checked_add(length.nanoseconds)?)
    {
        (0, nanos @ 1..) => Some(Step::Fixed(nanos)),
        (months @ 1.., 0) => Some(Step::Months(months)),
        _ => None,
    }
}

/// The zone by which a time is rounded to a unit. Zones differ by whole minutes, but for old ones.
pub fn zone_for(step: Step, time: &DataType) -> Zone {
    match step {
        Step::Fixed(length) if 60_000_000_000 % length == 0 => Zone::default(),
        _ => Zone::of(time),
    }
}

/// An aggregate whose argument and result have types of our choosing.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Retyped {
    pub function: Arc<AggregateUDF>,
    pub signature: Signature,
    pub result: DataType,
}

impl Retyped {
    /// The aggregate of DataFusion's that it stands for.
    pub fn original(function: &AggregateUDF) -> Option<&Arc<AggregateUDF>> {
        function.inner().downcast_ref::<Self>().map(|own| &own.function)
    }
}

impl AggregateUDFImpl for Retyped {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        self.function.accumulator(arguments)
    }
}

fn is_zoned(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
}

/// Whether it is a type of timestamps, dates or times of day.
pub fn is_time(data_type: &DataType) -> bool {
    data_type.is_temporal() && !matches!(data_type, DataType::Duration(_) | DataType::Interval(_))
}

/// A cast in which `clock` shows the times that have no zone.
pub fn time_cast(
    clock: Clock,
    value: Expr,
    [from, to]: [&DataType; 2],
    on_misfit: OnMisfit,
    remedies: &'static Remedies,
) -> Expr {
    let is_shifted = is_time(from) && is_zoned(from) != is_zoned(to) && !clock.zone.is_utc();
    let (zone, name) = (is_shifted.then(|| clock.zone.clone()), clock.zone.name());
    let spelling = TimeSpelling { clock, ..TimeSpelling::default() };
    let own_name = if on_misfit == OnMisfit::Null { "try_cast" } else { CAST };
    let mut kernel = Kernel::giving(own_name, to.clone(), move |call| {
        spelling.cast(&call.array(0)?, call.result, on_misfit, remedies)
    });
    kernel.zone = zone;
    kernel.varying((name, on_misfit)).call(vec![value])
}
