//! The functions that make a time of text or of a number. They read as the readers of files do.

use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion_common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{Expr, ExprSchemable, cast};
use tidejoin_columnar::{Zone, conform, sql_name};
use tidejoin_formats::{Clock, Form, OnMisfit, Remedies, TimeSpelling, find_zone};
use tidejoin_plan::functions::{TO_TIMESTAMP, TO_TIMESTAMP_LTZ, is_time, unit_of};
use tidejoin_plan::kernel::{Call, Computed, Kernel};
use tidejoin_plan::literal_text;

use super::casts::cast_on;
use super::catalog::Catalog;
use super::{Settings, java_pattern};

static REMEDIES: Remedies = Remedies {
    time: "Give its pattern, as in TO_TIMESTAMP(text, 'dd/MM/yyyy HH:mm'), or get a null from \
           TRY_CAST(text AS TIMESTAMP)",
    value: "Correct the value, or write CAST(text AS TIMESTAMP(6)), which holds any year",
    ..super::casts::REMEDIES
};

impl Settings {
    /// Reads the first argument: a number of `unit`, a time, or text by the first pattern that fits.
    fn read(&self, call: &Call<'_>, unit: TimeUnit, patterns: &[String], clock: Clock) -> Computed {
        let (values, mut readings) = (call.array(0)?, Vec::new());
        for text in patterns {
            readings.push(java_pattern::to_read_by(text)?);
            let others = java_pattern::expansions(text).into_iter();
            // Without one of its sections, a pattern may say too little to read a time by.
            readings.extend(others.flat_map(|text| java_pattern::to_read_by(&text)));
        }
        let is_text = values.data_type().is_string();
        let form = match patterns.len() {
            _ if values.data_type().is_numeric() => Form::Epoch(unit),
            0 => Form::Plain,
            1 if self.is_flink() => Form::PatternsOrPlain(readings),
            _ => Form::Patterns(readings),
        };
        let on_misfit =
            if is_text && self.is_flink() { OnMisfit::NullIfBad } else { OnMisfit::Fail };
        TimeSpelling { form, clock }.cast(&values, call.result, on_misfit, &REMEDIES)
    }

    /// A function whose arguments after the first are patterns.
    fn reader(&self, unit: TimeUnit) -> impl Fn(&Call<'_>) -> Computed + use<> {
        let settings = self.clone();
        move |call| {
            call.by_texts(1..call.count(), &|call, patterns| {
                settings.read(call, unit, patterns, settings.clock.clone())
            })
        }
    }

    fn to_timestamp(&self, name: &'static str, given: TimeUnit, result: TimeUnit) -> Kernel {
        let zone = Some(self.clock.zone.name()).filter(|_| !self.clock.zone.is_utc());
        let of_text =
            if self.is_flink() && name == "to_timestamp" { TimeUnit::Millisecond } else { result };
        let returns = move |types: &[DataType], _: &[Option<&ScalarValue>]| match &types[0] {
            text if text.is_string() || text.is_null() => Ok(DataType::Timestamp(of_text, None)),
            // A wall time would not tell the two instants of a repeated hour apart.
            DataType::Timestamp(_, Some(_)) => Ok(DataType::Timestamp(result, zone.clone())),
            number if number.is_numeric() => Ok(DataType::Timestamp(result, zone.clone())),
            time if is_time(time) => Ok(DataType::Timestamp(result, None)),
            other => plan_err!(
                "{} takes text or a number, and not a {}",
                name.to_uppercase(),
                sql_name(other)
            ),
        };
        Kernel::new(name, returns, self.reader(given))
    }

    /// `(number [, precision])` or `(text [, pattern [, zone]])`
    fn to_timestamp_ltz(&self) -> Kernel {
        let (settings, zone) = (self.clone(), self.clock.zone.name());
        let finest = match self.is_flink() {
            _ if self.job.is_as_first_released => TimeUnit::Second,
            true => TimeUnit::Millisecond,
            false => TimeUnit::Nanosecond,
        };
        let returns = move |types: &[DataType], constants: &[Option<&ScalarValue>]| {
            let precision = match types {
                [_, digits] if digits.is_numeric() => constants[1].map(|digits| digits.to_string()),
                [_] => Some("3".into()),
                [text, _] | [text, _, _] if text.is_string() => Some("3".into()),
                _ => None,
            };
            let unit = precision.as_deref().and_then(unit_of).ok_or_else(|| {
                plan_datafusion_err!("the precision must be 0 (seconds), 3 (milliseconds), 6 or 9")
            })?;
            let has_fraction = tidejoin_columnar::scale_of(&types[0]) > 0 || types[0].is_floating();
            let finer = if unit < TimeUnit::Microsecond {
                TimeUnit::Microsecond
            } else {
                TimeUnit::Nanosecond
            };
            Ok(DataType::Timestamp(
                if has_fraction { finer.min(finest).max(unit) } else { unit },
                Some(zone.clone()),
            ))
        };
        Kernel::new(TO_TIMESTAMP_LTZ, returns, move |call| {
            call.by_texts(1..call.count(), &|call, texts| {
                let (unit, mut clock) =
                    (texts.first().and_then(|text| unit_of(text)), settings.clock.clone());
                if let Some(name) = texts.get(1) {
                    clock.zone = find_zone(name)?;
                }
                let patterns = &texts[..texts.len().min(unit.is_none().into())];
                settings.read(call, unit.unwrap_or(TimeUnit::Millisecond), patterns, clock)
            })
        })
    }

    /// `strptime` by a pattern that has a zone, which gives instants.
    fn strptime(&self) -> Kernel {
        let instant = DataType::Timestamp(TimeUnit::Nanosecond, Some(self.clock.zone.name()));
        let returns = move |types: &[DataType], _: &[Option<&ScalarValue>]| match types {
            [text, _] if text.is_string() || text.is_null() || is_time(text) => Ok(instant.clone()),
            _ => plan_err!("write it as strptime(text, '%d/%m/%Y %H:%M')"),
        };
        Kernel::new("strptime", returns, self.reader(TimeUnit::Second))
    }

    /// `(time, from, to)`: what the clocks of one zone show when those of another show the time.
    fn convert_tz(&self) -> Kernel {
        let settings = self.clone();
        let returns = |types: &[DataType], _: &[Option<&ScalarValue>]| match types {
            [DataType::Timestamp(unit, _), _, _] => Ok(DataType::Timestamp(*unit, None)),
            [text, _, _] if text.is_string() || text.is_null() => Ok(DataType::Utf8),
            _ => plan_err!(
                "write it as CONVERT_TZ(time, 'UTC', 'Europe/Paris'), of text or a TIMESTAMP"
            ),
        };
        Kernel::new("convert_tz", returns, move |call| {
            call.by_texts(1..3, &|call, zones| {
                let unit = if let DataType::Timestamp(unit, _) = call.result {
                    *unit
                } else {
                    TimeUnit::Second
                };
                let mut times = call.array(0)?;
                let is_lenient = settings.is_flink() && times.data_type().is_string();
                for (zone, to) in zones.iter().zip([Some("UTC".into()), None]) {
                    let clock = Clock { zone: find_zone(zone)?, ..settings.clock };
                    let on_misfit = if is_lenient { OnMisfit::NullIfBad } else { OnMisfit::Fail };
                    times = TimeSpelling { form: Form::Plain, clock }.cast(
                        &times,
                        &DataType::Timestamp(unit, to),
                        on_misfit,
                        &REMEDIES,
                    )?;
                }
                tidejoin_columnar::flink::wall_text(&times, call.result)
            })
        })
    }

    pub(super) fn reading_functions(&self) -> impl Iterator<Item = Kernel> {
        let plain =
            TO_TIMESTAMP.map(|(name, given, result)| self.to_timestamp(name, given, result));
        plain.into_iter().chain([self.to_timestamp_ltz(), self.strptime(), self.convert_tz()])
    }

    /// An instant as the wall time in a zone, or a wall time there as an instant.
    fn at_time_zone(&self, zone: Zone, time: Expr, given: &DataType) -> Expr {
        let to = match given {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, None),
            DataType::Timestamp(unit, None) => DataType::Timestamp(*unit, Some(zone.name())),
            _ => DataType::Timestamp(TimeUnit::Nanosecond, Some(zone.name())),
        };
        cast_on(Clock { zone, ..self.clock }, time, [given, &to], OnMisfit::Fail)
    }
}

/// Whether a function reads a time, and takes patterns after it.
pub(super) fn is_reader(name: &str) -> bool {
    matches!(name, "to_date" | "to_time" | "to_unixtime")
        || TO_TIMESTAMP.iter().any(|(own, ..)| *own == name)
}

/// A whole number as text, with the zeros in front that it needs to have `width` digits.
fn as_digits(number: Expr, width: usize) -> Expr {
    let digits = Kernel::giving("digits", DataType::Utf8, move |call| {
        let numbers = conform(&call.array(0)?, &DataType::Int64)?;
        let numbers = numbers.as_primitive::<Int64Type>().iter();
        Ok(Arc::new(StringArray::from_iter(
            numbers.map(|number| Some(format!("{:0width$}", number?))),
        )))
    });
    digits.varying(width).call(vec![number])
}

impl Catalog {
    /// Our own form of a call of DataFusion's that reads a time or changes its zone.
    pub(super) fn own_reading(
        &self,
        call: &ScalarFunction,
        schema: &DFSchema,
    ) -> Result<Option<Expr>> {
        let Some(Ok(first)) = call.args.first().map(|first| first.get_type(schema)) else {
            return Ok(None);
        };
        let settings = &self.settings;
        let zone = |name: &Expr| {
            let name = literal_text(name)?;
            Some(find_zone(name).map_err(|error| plan_datafusion_err!("{error}")))
        };
        let read = |name, to| {
            Kernel::giving(name, to, settings.reader(TimeUnit::Second)).call(call.args.clone())
        };
        let instant = DataType::Timestamp(TimeUnit::Second, Some(settings.clock.zone.name()));
        let is_wall = matches!(first, DataType::Timestamp(_, None) | DataType::Date32);
        Ok(Some(match (call.name(), &call.args[..]) {
            ("to_date", _) if first.is_string() => read("to_date", DataType::Date32),
            ("to_time", _) if first.is_string() => {
                read("to_time", DataType::Time64(TimeUnit::Nanosecond))
            }
            ("to_unixtime", _) if first.is_string() => {
                call.func.call(vec![read("to_timestamp", instant)])
            }
            _ if settings.job.is_as_first_released => return Ok(None),
            // Such a pattern says that the number is no count of seconds or of days.
            (name, [number, pattern])
                if first.is_numeric()
                    && is_reader(name)
                    && let Some(text) = literal_text(pattern)
                    && let Some(width) =
                        java_pattern::to_read_by(text).ok().and_then(|own| own.digits()) =>
            {
                let args = vec![as_digits(number.clone(), width), pattern.clone()];
                let of_text = ScalarFunction { args, ..call.clone() };
                self.own_reading(&of_text, schema)?.unwrap_or(Expr::ScalarFunction(of_text))
            }
            // Only an instant has an offset to write.
            ("to_char", [time, pattern])
                if is_wall
                    && let Some(text) = literal_text(pattern)
                    && java_pattern::to_read_by(text).is_ok_and(|own| own.has_zone()) =>
            {
                let unit =
                    if let DataType::Timestamp(unit, _) = first { unit } else { TimeUnit::Second };
                let local = DataType::Timestamp(unit, Some(settings.clock.zone.name()));
                call.func.call(vec![cast(time.clone(), local), pattern.clone()])
            }
            ("to_unixtime", [time]) if is_wall && !settings.clock.zone.is_utc() => {
                call.func.call(vec![cast(time.clone(), instant)])
            }
            ("date_bin", [width, time, origin])
                if matches!(time.get_type(schema)?, DataType::Timestamp(_, Some(_)))
                    && !matches!(origin.get_type(schema)?, DataType::Timestamp(_, Some(_))) =>
            {
                let local =
                    DataType::Timestamp(TimeUnit::Nanosecond, Some(settings.clock.zone.name()));
                call.func.call(vec![width.clone(), time.clone(), cast(origin.clone(), local)])
            }
            ("to_local_time", [time]) if matches!(first, DataType::Timestamp(_, Some(_))) => {
                settings.at_time_zone(Zone::of(&first), time.clone(), &first)
            }
            ("timezone", [name, time]) if let Some(zone) = zone(name) => {
                settings.at_time_zone(zone?, time.clone(), &time.get_type(schema)?)
            }
            // As two casts, it keeps the bounds on its time.
            ("convert_tz", [time, from, to])
                if let (DataType::Timestamp(..), Some(from), Some(to)) =
                    (&first, zone(from), zone(to)) =>
            {
                let instant = if is_wall {
                    settings.at_time_zone(from?, time.clone(), &first)
                } else {
                    time.clone()
                };
                settings.at_time_zone(to?, instant.clone(), &instant.get_type(schema)?)
            }
            _ => return Ok(None),
        }))
    }
}
