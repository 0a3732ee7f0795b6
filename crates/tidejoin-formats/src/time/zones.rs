//! The zone that a time ends in: an offset, an abbreviation or a region.

use tidejoin_columnar::{Shown, Zone, parse_offset};
use tidejoin_operators::{Error, Result};

use super::{Clock, Time, Unfit};
use crate::names::nearest;

/// The abbreviations that have one meaning, each with its minutes ahead of UTC. `CST`, `IST`, `BST`
/// and `AST` have several.
const ABBREVIATIONS: [(&str, i64); 35] = [
    ("Z", 0),
    ("UT", 0),
    ("UTC", 0),
    ("GMT", 0),
    ("HST", -600),
    ("AKST", -540),
    ("AKDT", -480),
    ("PST", -480),
    ("PDT", -420),
    ("MST", -420),
    ("MDT", -360),
    ("CDT", -300),
    ("EST", -300),
    ("EDT", -240),
    ("WET", 0),
    ("WEST", 60),
    ("CET", 60),
    ("CEST", 120),
    ("EET", 120),
    ("EEST", 180),
    ("MSK", 180),
    ("WAT", 60),
    ("SAST", 120),
    ("EAT", 180),
    ("HKT", 480),
    ("SGT", 480),
    ("JST", 540),
    ("KST", 540),
    ("AWST", 480),
    ("ACST", 570),
    ("ACDT", 630),
    ("AEST", 600),
    ("AEDT", 660),
    ("NZST", 720),
    ("NZDT", 780),
];

/// The zone with a name that a user gave.
pub fn find_zone(name: &str) -> Result<Zone> {
    Zone::named(name).ok_or_else(|| {
        let city = name.rsplit('/').next().unwrap_or(name).trim().replace(' ', "_");
        let is_of_city = |known: &&str| {
            known.rsplit('/').next().is_some_and(|own| own.eq_ignore_ascii_case(&city))
        };
        let names = Vec::from_iter(Zone::names());
        let advice = match Zone::names().find(is_of_city).or_else(|| nearest(name, &names)) {
            Some(known) => format!("Did you mean '{known}'?"),
            None => "Name a region, such as America/New_York, or an offset, such as +01:00".into(),
        };
        Error::invalid(format!("'{}' is not a time zone. {advice}", name.escape_debug()))
    })
}

/// The instant at which the clocks of the zone `name` show the wall time `time`.
pub(super) fn apply(time: Time, name: &[u8], clock: &Clock) -> Result<Time, Unfit> {
    if let Some(offset) = parse_offset(name) {
        return Ok(time.at_offset(offset));
    }
    let name = str::from_utf8(name).ok().filter(|name| name.starts_with(char::is_alphabetic));
    let name = name.ok_or(Unfit::Spelling)?;
    if !clock.zone.is_utc() {
        let instants = match clock.zone.instants(time.seconds) {
            Shown::Once(instant) | Shown::Skipped(instant) => [instant; 2],
            Shown::Twice(earlier, later) => [earlier, later],
        };
        if let Some(instant) = instants.into_iter().find(|at| clock.zone.is_called(name, *at)) {
            return Ok(time.at_offset(clock.zone.offset_at(instant)));
        }
    }
    if let Some((_, minutes)) = ABBREVIATIONS.iter().find(|(own, _)| own.eq_ignore_ascii_case(name))
    {
        return Ok(time.at_offset(60 * minutes));
    }
    let zone = Zone::named(name).ok_or(Unfit::Zone)?;
    if zone.is_utc() {
        Ok(time.at_offset(0))
    } else {
        Clock { zone, ambiguous: clock.ambiguous }.instant(time)
    }
}
