//! Days, months and windows as the clocks of a zone count them. Times here count nanoseconds.
//!
//! A step of the calendar starts at the first instant at which the clocks show its start or later.
//! So the steps cover all time with no gap or overlap, though they differ in length.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNanoType};
use chrono::{Datelike, Months, NaiveDate};
use tidejoin_operators::window::{Window, Windowing};
use tidejoin_operators::{Error, EventTime, Result};

use crate::zone::{Shown, Zone};
use crate::{conform, sql_name, tick_of};

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;

fn seconds(time: i128) -> i64 {
    time.div_euclid(SECOND).clamp((i64::MIN / 2).into(), (i64::MAX / 2).into()) as i64
}

fn date_of(wall: i128) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(wall.div_euclid(DAY).try_into().ok()?)
}

/// A wall time moved by months, to the month's last day if it is too short.
fn add_months(wall: i128, months: i32) -> Option<i128> {
    let (date, count) = (date_of(wall)?, Months::new(months.unsigned_abs()));
    let moved =
        if months < 0 { date.checked_sub_months(count) } else { date.checked_add_months(count) };
    Some(i128::from(moved?.to_epoch_days()) * DAY + wall.rem_euclid(DAY))
}

/// How many whole months one wall time is after another. With `ends_count`, the last day of a month
/// is a whole month from any later day of the month before.
fn months_between(from: i128, to: i128, ends_count: bool) -> Option<i32> {
    let (early, late) = (from.min(to), from.max(to));
    let (first, last) = (date_of(early)?, date_of(late)?);
    let months = (last.year() - first.year()) * 12 + last.month() as i32 - first.month() as i32;
    let is_short = if ends_count {
        add_months(early, months)? > late
    } else {
        (last.day(), late.rem_euclid(DAY)) < (first.day(), early.rem_euclid(DAY))
    };
    Some((months - i32::from(is_short)) * if from <= to { 1 } else { -1 })
}

impl Zone {
    fn wall(&self, time: i128) -> i128 {
        time + i128::from(self.offset_at(seconds(time))) * SECOND
    }

    /// The latest wall time that its clocks have shown so far.
    fn furthest_wall(&self, time: i128) -> i128 {
        let repeating = self.repeating_until(seconds(time));
        repeating.map_or_else(|| self.wall(time), |until| i128::from(until) * SECOND - 1)
    }

    /// The first instant at which its clocks show `wall` or later.
    fn reaching(&self, wall: i128) -> i128 {
        match self.instants(seconds(wall)) {
            Shown::Once(at) | Shown::Twice(at, _) => {
                i128::from(at) * SECOND + wall.rem_euclid(SECOND)
            }
            Shown::Skipped(at) => i128::from(at) * SECOND,
        }
    }

    /// The zone for steps of this length. A change by whole steps moves no step's start, so that
    /// the hour that comes twice is two steps of an hour.
    #[must_use]
    pub fn for_steps(&self, step: Step) -> Self {
        match step {
            Step::Fixed(length) if i128::from(length) < DAY => {
                self.without(|change| i128::from(change) * SECOND % i128::from(length) == 0)
            }
            _ => self.clone(),
        }
    }

    /// Whether the clocks ever change by whole steps in the middle of one. The steps start at `origin`.
    pub fn changes_within_a_step(&self, length: i64, origin: i64) -> bool {
        let is_whole = |seconds: i64, from: i64| {
            (i128::from(seconds) * SECOND - i128::from(from)) % i128::from(length) == 0
        };
        self.changes().any(|(wall, by)| is_whole(by, 0) && !is_whole(wall, origin))
    }

    /// The most that a stretch of its clocks' time, `length` long, can be longer or shorter.
    pub fn slack(&self, length: i64) -> i64 {
        let (least, most) = self.offsets();
        self.drift(seconds(length.into()) + 1 + most - least) * SECOND as i64
    }

    /// The windows of its clocks' time that hold `time`, the earliest first.
    pub(crate) fn windows(
        &self,
        windowing: Windowing,
        time: EventTime,
    ) -> impl Iterator<Item = Window> {
        let clamped = |time: i128| EventTime(time.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
        let instant = move |wall: EventTime| match wall {
            EventTime::START | EventTime::END => wall,
            _ => clamped(self.reaching(wall.0.into())),
        };
        let windows = windowing.containing(clamped(self.furthest_wall(time.0.into())));
        windows.map(move |window| Window { start: instant(window.start), end: instant(window.end) })
    }
}

/// The length of a step of the calendar, which is above zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// In nanoseconds.
    Fixed(i64),
    /// In months.
    Months(i32),
}

/// Steps of one length, on the clocks of a zone.
pub struct Steps {
    step: Step,
    /// The wall time at which one of them starts.
    origin: i128,
    zone: Zone,
}

impl Steps {
    /// The steps of which one starts at the wall time `origin`.
    pub fn new(step: Step, origin: i128, zone: &Zone) -> Self {
        Self { step, origin, zone: zone.for_steps(step) }
    }

    /// The start of the step that is `ahead` of the one that holds `time`.
    fn start(&self, time: i128, ahead: i32) -> Option<i128> {
        let wall = self.zone.furthest_wall(time);
        let start = match self.step {
            Step::Fixed(length) => {
                let length = i128::from(length);
                wall - (wall - self.origin).rem_euclid(length) + i128::from(ahead) * length
            }
            Step::Months(length) => {
                let near = months_between(self.origin, wall, true)?;
                let past = near - i32::from(add_months(self.origin, near)? > wall);
                add_months(self.origin, (past.div_euclid(length) + ahead).checked_mul(length)?)?
            }
        };
        Some(self.zone.reaching(start))
    }

    /// Each time rounded down to the start of a step.
    pub fn floor(&self, times: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        column_of(nanos(times)?.map(|time| time.map(|time| self.start(time, 0))), to)
    }

    /// Each time rounded up to the start of a step.
    pub fn ceil(&self, times: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        column_of(nanos(times)?.map(|time| time.map(|time| self.start(time - 1, 1))), to)
    }
}

fn nanos(times: &ArrayRef) -> Result<impl Iterator<Item = Option<i128>> + use<>> {
    let (counts, tick) = (conform(times, &DataType::Int64)?, tick_of(times.data_type()));
    let counts = Vec::from_iter(counts.as_primitive::<Int64Type>());
    Ok(counts.into_iter().map(move |count| Some(i128::from(count?) * i128::from(tick))))
}

/// A column of values in nanoseconds. Each is null, or could not be computed, or is there.
fn column_of(
    values: impl Iterator<Item = Option<Option<i128>>>,
    to: &DataType,
) -> Result<ArrayRef> {
    let unfit = || Error::failed(format!("a result is out of the range of {}", sql_name(to)));
    let goes_round = matches!(to, DataType::Time32(_) | DataType::Time64(_));
    let count = |value: Option<i128>| {
        let value = if goes_round { value?.rem_euclid(DAY) } else { value? };
        i64::try_from(value.div_euclid(tick_of(to).into())).ok()
    };
    let counts = values.map(|value| value.map(|value| count(value).ok_or_else(unfit)).transpose());
    conform(&(Arc::new(counts.collect::<Result<Int64Array>>()?) as _), to)
}

/// Each time plus `sign` times its interval. Months keep the wall time in the times' zone, as far as
/// its clocks show that; the rest of an interval has a fixed length.
pub fn add_intervals(times: &ArrayRef, intervals: &ArrayRef, sign: i32) -> Result<ArrayRef> {
    let zone = Zone::of(times.data_type());
    let pairs = nanos(times)?.zip(intervals.as_primitive::<IntervalMonthDayNanoType>());
    let moved = pairs.map(|(time, interval)| {
        let (time, interval) = time.zip(interval)?;
        let rest = i128::from(interval.days) * DAY + i128::from(interval.nanoseconds);
        let moved = match interval.months.saturating_mul(sign) {
            0 => Some(time),
            months => add_months(zone.wall(time), months).map(|wall| zone.reaching(wall)),
        };
        Some(moved.map(|moved| moved + i128::from(sign) * rest))
    });
    column_of(moved, times.data_type())
}

/// How many whole steps each of `to` is after its `from`. Months go by the clocks of each column's
/// zone, and `ends_count` says whether there is a whole one from 31 January to 28 February.
pub fn steps_between(step: Step, [from, to]: [&ArrayRef; 2], ends_count: bool) -> Result<ArrayRef> {
    let zones = [from, to].map(|times| Zone::of(times.data_type()));
    let counts = nanos(from)?.zip(nanos(to)?).map(|(from, to)| {
        let (from, to) = from.zip(to)?;
        Some(match step {
            Step::Fixed(length) => Some((to - from) / i128::from(length)),
            Step::Months(length) => {
                months_between(zones[0].wall(from), zones[1].wall(to), ends_count)
                    .map(|months| (months / length).into())
            }
        })
    });
    column_of(counts, &DataType::Int64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: i64 = 60 * SECOND as i64;

    #[test]
    fn steps_and_windows_cover_all_time_once_and_keep_within_their_slack() {
        let mut rng = fastrand::Rng::with_seed(1);
        // In each zone, an instant at which the offset changes.
        let changes = [
            ("America/New_York", 1_793_512_800),
            ("America/New_York", 1_772_953_200),
            ("America/Sao_Paulo", 1_541_300_400),
            ("America/Havana", 1_793_509_200),
            ("Australia/Lord_Howe", 1_775_314_800),
            ("Pacific/Apia", 1_325_239_200),
        ];
        for (name, change) in changes {
            let zone = Zone::named(name).unwrap();
            assert_ne!(zone.offset_at(change - 1), zone.offset_at(change), "{name}");
            for size in [10, 45, 60, 120, 1_440, 7 * 1_440].map(|minutes| minutes * MINUTE) {
                let steps = Steps::new(Step::Fixed(size), 0, &zone);
                let slack = i128::from(steps.zone.slack(size));
                for _ in 0..200 {
                    let time =
                        i128::from(change) * SECOND + i128::from(rng.i64(-300..300) * MINUTE);
                    let [start, end] = [0, 1].map(|ahead| steps.start(time, ahead).unwrap());
                    assert!(start <= time && time < end, "{name} {size} {time}");
                    assert!((end - start - i128::from(size)).abs() <= slack, "{name} {size}");
                    assert_eq!(steps.start(end - 1, 0), Some(start), "{name} {size} {time}");
                    assert_eq!(steps.start(end, 0), Some(end), "{name} {size} {time}");
                    let tumbling = Windowing::Regular { size, period: size, offset: 0 };
                    let windows = steps.zone.windows(tumbling, EventTime(time as i64));
                    let edges = windows.map(|window| (window.start.0.into(), window.end.0.into()));
                    assert_eq!(Vec::from_iter(edges), [(start, end)], "{name} {size} {time}");
                }
            }
        }
    }

    #[test]
    fn the_hour_that_comes_twice_is_two_hours_of_one_day() {
        let zone = Zone::named("America/New_York").unwrap();
        let length = |minutes: i64| {
            let steps = Steps::new(Step::Fixed(minutes * MINUTE), 0, &zone);
            let [start, end] = [0, 1].map(|ahead| steps.start(1_793_513_000 * SECOND, ahead));
            (end.unwrap() - start.unwrap()) / i128::from(MINUTE)
        };
        assert_eq!([10, 60, 1_440].map(length), [10, 60, 1_500]);
    }
}
