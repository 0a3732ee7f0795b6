//! The times that a Python function takes beside timestamps: whole numbers, and the ends of spans.

use std::path::PathBuf;

use arrow::datatypes::{DataType, Field, TimeUnit};
use tidejoin_connectors::{Inference, Inferred, InferredColumn};
use tidejoin_formats::{Form, OnMisfit, TimeSpelling};
use tidejoin_operators::{Error, Result};
use tidejoin_plan::TableColumn;
use tidejoin_plan::kernel::Kernel;

use super::caller::ARGUMENTS;

/// Times of different kinds cannot be compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TimeKind {
    Wall,
    Instant,
    Elapsed,
    Count,
}

impl TimeKind {
    pub fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Timestamp(_, None) | DataType::Date32 => Self::Wall,
            DataType::Timestamp(..) => Self::Instant,
            DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_) => Self::Elapsed,
            whole if whole.is_integer() => Self::Count,
            _ => return None,
        })
    }

    /// There is none if the input has no times.
    pub fn of_event_time(inferred: &Inferred) -> Option<Self> {
        match (&inferred.spelling.form, &inferred.time_type) {
            (Form::Epoch(_), _) => Some(Self::Count),
            (Form::Elapsed, _) => Some(Self::Elapsed),
            _ if inferred.has_wall_times => Some(Self::Wall),
            (_, DataType::Timestamp(_, Some(_))) => Some(Self::Instant),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Wall => "times with no zone",
            Self::Instant => "times with a zone",
            Self::Elapsed => "durations or times of day",
            Self::Count => "whole numbers",
        }
    }
}

/// Infers a table whose event time may be a whole number, which then counts nanoseconds.
pub(super) fn times_or_counts(inference: &Inference<'_>, files: &[PathBuf]) -> Result<Inferred> {
    let time = |inferred: &Inferred| inferred.columns[inferred.required[0]].value_type.clone();
    let plain = inference.of_files(files);
    if plain.as_ref().is_ok_and(|inferred| !time(inferred).is_numeric()) {
        return plain;
    }
    let spelling = &inference.spelling.clone().with_form(Form::Epoch(TimeUnit::Nanosecond));
    match (Inference { spelling, ..*inference }).of_files(files) {
        Ok(counted) if time(&counted).is_integer() => Ok(counted),
        Ok(other) if time(&other).is_numeric() => {
            let name = &inference.layout.required[0];
            let problem = format!(
                "the column {name} has floating-point or decimal numbers, and a time must be a timestamp, a date, a duration or a whole number. Multiply it, round it, and convert it, as with pandas' .astype('Int64')"
            );
            Err(Error::invalid(problem).at(inference.path.display()))
        }
        _ => plain,
    }
}

/// How to read the ends of spans. One that is still open often ends in the year 9999.
pub(super) fn end_field(end: &InferredColumn, inferred: &Inferred) -> Field {
    let zone =
        if let DataType::Timestamp(_, zone) = &inferred.time_type { zone.clone() } else { None };
    let unit = match (&inferred.spelling.form, &end.value_type) {
        (Form::Epoch(_) | Form::Elapsed, _) => TimeUnit::Nanosecond,
        (_, DataType::Timestamp(unit, _)) => *unit,
        _ => TimeUnit::Microsecond,
    };
    Field::new(end.field.name(), DataType::Timestamp(unit, zone), true)
}

/// The column in nanoseconds, which stop at the years 1677 and 2262 and so still compare rightly.
pub(super) fn in_nanoseconds(end: &TableColumn) -> TableColumn {
    let nanos = DataType::Timestamp(TimeUnit::Nanosecond, None);
    let convert = Kernel::giving("in_nanoseconds", nanos.clone(), |call| {
        TimeSpelling::default().cast(
            &call.array(0)?,
            call.result,
            OnMisfit::Saturate,
            ARGUMENTS.remedies,
        )
    });
    let (field, value) =
        (end.field.clone().with_data_type(nanos), convert.call(vec![end.value.clone()]));
    TableColumn { field, value, ..end.clone() }
}
