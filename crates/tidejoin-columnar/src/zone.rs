//! Time zones, each as the list of its changes of offset. Times here count seconds since 1970.
//!
//! A *wall time* is what a clock in the zone shows, counted as if that clock were in UTC.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{OffsetName, TZ_VARIANTS, Tz};
use parking_lot::RwLock;

const DAY: i64 = 86_400;
/// From 1840 to 2100. The database has no change of offset outside these years.
const CHANGING: std::ops::Range<i64> = -4_102_444_800..4_102_444_800;

/// The zones that have been named so far, by their names in lower case.
static KNOWN: RwLock<BTreeMap<String, Zone>> = RwLock::new(BTreeMap::new());

/// A time zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone(Arc<Rules>);

#[derive(Debug, PartialEq, Eq)]
struct Rules {
    name: Arc<str>,
    database: Option<Tz>,
    /// The instants at which the offset changes, in order.
    changes: Vec<i64>,
    /// The seconds east of UTC before each change, and after the last.
    offsets: Vec<i64>,
}

/// When a zone's clocks show a wall time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    /// At this instant.
    Once(i64),
    /// At both of these, because the clocks went back.
    Twice(i64, i64),
    /// Never, because the clocks went forward past it at this instant.
    Skipped(i64),
}

impl Default for Zone {
    fn default() -> Self {
        Self::fixed("UTC", 0)
    }
}

/// The seconds in the likes of `+02`, `-0530`, `+5:30` or `+05:30:15`.
pub fn parse_offset(text: &[u8]) -> Option<i64> {
    let (sign @ (b'+' | b'-'), digits) = text.split_first()? else {
        return None;
    };
    let (hours, minutes, seconds): (&[u8], &[u8], &[u8]) = match digits {
        [hours @ .., b':', _, _, b':', _, _] => {
            (hours, &digits[hours.len() + 1..][..2], &digits[hours.len() + 4..])
        }
        [hours @ .., b':', _, _] => (hours, &digits[hours.len() + 1..], b"0"),
        [_] | [_, _] => (digits, b"0", b"0"),
        [_, _, _, _] => (&digits[..2], &digits[2..], b"0"),
        [_, _, _, _, _, _] => (&digits[..2], &digits[2..4], &digits[4..]),
        _ => return None,
    };
    let below = |limit: i64, digits: &[u8]| {
        let is_number = matches!(digits.len(), 1..=2) && digits.iter().all(u8::is_ascii_digit);
        let value = || digits.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0'));
        is_number.then(value).filter(|value| *value < limit)
    };
    let length = below(24, hours)? * 3_600 + below(60, minutes)? * 60 + below(60, seconds)?;
    Some(if *sign == b'-' { -length } else { length })
}

impl Zone {
    fn fixed(name: &str, offset: i64) -> Self {
        Self(Arc::new(Rules {
            name: name.into(),
            database: None,
            changes: Vec::new(),
            offsets: vec![offset],
        }))
    }

    /// The database tells offsets and not their changes, so each day is asked for its own.
    fn from_database(zone: Tz) -> Self {
        let offset_at = |instant| {
            let time = DateTime::from_timestamp(instant, 0).unwrap_or_default().naive_utc();
            i64::from(zone.offset_from_utc_datetime(&time).fix().local_minus_utc())
        };
        let mut offset = offset_at(CHANGING.start);
        let (mut changes, mut offsets) = (Vec::new(), vec![offset]);
        for day in CHANGING.step_by(DAY as usize) {
            let mut before = day;
            while offset_at(day + DAY) != offset {
                let mut after = day + DAY;
                while after - before > 1 {
                    let middle = before.midpoint(after);
                    *(if offset_at(middle) == offset { &mut before } else { &mut after }) = middle;
                }
                (before, offset) = (after, offset_at(after));
                changes.push(after);
                offsets.push(offset);
            }
        }
        Self(Arc::new(Rules { name: zone.name().into(), database: Some(zone), changes, offsets }))
    }

    /// The zone with a name such as `Europe/Paris`, `+01:00` or `GMT+01:00`, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        let lower = name.trim().to_lowercase();
        let bare = lower.strip_prefix("utc").or(lower.strip_prefix("gmt")).unwrap_or(&lower);
        match parse_offset(bare.as_bytes()) {
            Some(0) => return Some(Self::default()),
            None if lower == "utc" || lower == "z" => return Some(Self::default()),
            Some(offset) if offset % 60 == 0 => {
                let (sign, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / 60);
                let name = format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60);
                return Some(Self::fixed(&name, offset));
            }
            _ => {}
        }
        if let Some(zone) = KNOWN.read().get(&lower) {
            return Some(zone.clone());
        }
        let found = TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(&lower))?;
        Some(KNOWN.write().entry(lower).or_insert_with(|| Self::from_database(*found)).clone())
    }

    /// The names in the database.
    pub fn names() -> impl Iterator<Item = &'static str> {
        TZ_VARIANTS.iter().map(|zone| zone.name())
    }

    /// The zone of a type of timestamps. It is UTC for any other type.
    pub fn of(data_type: &DataType) -> Self {
        match data_type {
            DataType::Timestamp(_, Some(name)) => Self::named(name).unwrap_or_default(),
            _ => Self::default(),
        }
    }

    /// The first zone of these types that is not UTC.
    pub fn first_of<'a>(types: impl Iterator<Item = &'a DataType>) -> Option<Self> {
        types.map(Self::of).find(|zone| !zone.is_utc())
    }

    /// Its name, as Arrow takes it.
    pub fn name(&self) -> Arc<str> {
        Arc::clone(&self.0.name)
    }

    /// Whether its clocks always show UTC.
    #[inline]
    pub fn is_utc(&self) -> bool {
        self.0.offsets == [0]
    }

    fn period_at(&self, instant: i64) -> usize {
        self.0.changes.partition_point(|change| *change <= instant)
    }

    /// The seconds that its clocks are ahead of UTC at an instant.
    pub fn offset_at(&self, instant: i64) -> i64 {
        self.0.offsets[self.period_at(instant)]
    }

    /// Whether its time at an instant goes by an abbreviation, such as `CST`.
    pub fn is_called(&self, abbreviation: &str, instant: i64) -> bool {
        let time = DateTime::from_timestamp(instant, 0).unwrap_or_default().naive_utc();
        let offset = self.0.database.map(|zone| zone.offset_from_utc_datetime(&time));
        let own = offset.as_ref().and_then(|offset| offset.abbreviation());
        own.is_some_and(|own| own.eq_ignore_ascii_case(abbreviation))
    }

    /// The least and the greatest offset that it has had.
    pub fn offsets(&self) -> (i64, i64) {
        let all = self.0.offsets.iter();
        all.fold((DAY, -DAY), |(least, most), offset| (least.min(*offset), most.max(*offset)))
    }

    /// The most that its offset differs between two instants at most `length` apart.
    pub fn drift(&self, length: i64) -> i64 {
        let Rules { changes, offsets, .. } = &*self.0;
        let from = |first: usize| {
            let last = self.period_at(changes[first].saturating_add(length));
            offsets[first..=last].iter().map(move |offset| (offset - offsets[first]).abs())
        };
        (0..changes.len()).flat_map(from).max().unwrap_or(0)
    }

    /// When its clocks show a wall time.
    pub fn instants(&self, wall: i64) -> Shown {
        let Rules { changes, offsets, .. } = &*self.0;
        let mut found = None;
        for period in self.period_at(wall.saturating_sub(DAY))..offsets.len() {
            let instant = wall.saturating_sub(offsets[period]);
            if period > 0 && instant < changes[period - 1] {
                return found.map_or(Shown::Skipped(changes[period - 1]), Shown::Once);
            } else if changes.get(period).is_none_or(|end| instant < *end)
                && let Some(earlier) = found.replace(instant)
            {
                return Shown::Twice(earlier, instant);
            }
        }
        Shown::Once(found.unwrap_or(wall))
    }

    /// The wall time from which the clocks last went back, if they have not reached it again.
    pub(crate) fn repeating_until(&self, instant: i64) -> Option<i64> {
        let (Rules { changes, offsets, .. }, period) = (&*self.0, self.period_at(instant));
        let before = period.checked_sub(1)?;
        Some(changes[before] + offsets[before]).filter(|wall| instant + offsets[period] < *wall)
    }

    /// Each change, as the second that the clocks showed just then, and the seconds by which they moved.
    pub(crate) fn changes(&self) -> impl Iterator<Item = (i64, i64)> {
        let changes = self.0.changes.iter().zip(self.0.offsets.windows(2));
        changes.map(|(change, pair)| (change + pair[0], pair[1] - pair[0]))
    }

    /// The same zone, without the changes whose size in seconds passes `is_ignored`.
    pub(crate) fn without(&self, is_ignored: impl Fn(i64) -> bool) -> Self {
        let (mut changes, mut offsets) = (Vec::new(), vec![self.0.offsets[0]]);
        for (change, pair) in self.0.changes.iter().zip(self.0.offsets.windows(2)) {
            if !is_ignored(pair[1] - pair[0]) {
                changes.push(*change);
                offsets.push(pair[1]);
            }
        }
        Self(Arc::new(Rules { name: self.name(), database: None, changes, offsets }))
    }
}

#[cfg(test)]
mod tests {
    use chrono::LocalResult;

    use super::*;

    #[test]
    fn agrees_with_the_database_around_every_change() {
        use chrono_tz::{Africa, America, Asia, Australia, Europe, Pacific};
        let zones = [
            America::New_York,
            America::Sao_Paulo,
            Europe::Berlin,
            Australia::Lord_Howe,
            Pacific::Apia,
            Asia::Kathmandu,
            Africa::Casablanca,
        ];
        for theirs in zones {
            let ours = Zone::named(&theirs.name().to_uppercase()).unwrap();
            assert!(!ours.0.changes.is_empty(), "{theirs}");
            for change in &ours.0.changes {
                for step in [-7_201, -3_601, -3_599, -1_000, 1, 1_000, 3_599, 3_601, 90_000] {
                    let wall = change + ours.offset_at(change - 1) + step;
                    let naive = DateTime::from_timestamp(wall, 0).unwrap().naive_utc();
                    let expected = match theirs.from_local_datetime(&naive) {
                        LocalResult::Single(time) => Shown::Once(time.timestamp()),
                        LocalResult::Ambiguous(a, b) => Shown::Twice(a.timestamp(), b.timestamp()),
                        LocalResult::None => Shown::Skipped(*change),
                    };
                    assert_eq!(ours.instants(wall), expected, "{naive} in {theirs}");
                }
            }
        }
    }

    #[test]
    fn offsets_are_zones_too() {
        for (given, name) in [("GMT+8", "+08:00"), ("-0530", "-05:30"), ("utc+00:00", "UTC")] {
            assert_eq!(&*Zone::named(given).unwrap().name(), name);
        }
        assert!(Zone::named("Etc/UTC").unwrap().is_utc());
        assert!(["", "+25", "New York", "+1:2"].iter().all(|name| Zone::named(name).is_none()));
    }
}
