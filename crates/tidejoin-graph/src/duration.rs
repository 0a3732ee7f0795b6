//! Durations as people type them, in nanoseconds.

use std::time::Duration;

use tidejoin_operators::{Error, Result};

/// Reads `500ms`, `1h30m`, `10 min` or `-5s`.
pub fn parse_duration(text: &str) -> Result<i64> {
    let lower = text.trim().to_lowercase();
    let (sign, length) = lower.strip_prefix('-').map_or((1, lower.as_str()), |rest| (-1, rest));
    let wrong = |why: &str| Error::invalid(format!("'{text}' is not a duration: {why}"));
    let mut units = length.split(|c: char| !c.is_alphabetic());
    if units.any(|unit| unit.starts_with("mon") || unit.starts_with('y')) {
        return Err(wrong("months and years have no fixed length. Give it in days, as in 30d"));
    }
    if text.split(|c: char| !c.is_alphabetic()).filter(|unit| !unit.is_empty()).eq(["M"]) {
        tracing::warn!(
            "'{text}' is taken as minutes. For months, give days, as in 30d. For minutes, write m"
        );
    }
    let length = humantime::parse_duration(length);
    let length =
        length.map_err(|_| wrong("write numbers with units, as in 500ms, 90s, 5m, 1h30m or 2d"))?;
    i64::try_from(length.as_nanos())
        .map(|nanos| sign * nanos)
        .map_err(|_| wrong("the longest is 292 years"))
}

/// Writes a duration as [`parse_duration`] reads it.
pub fn format_duration(nanos: i128) -> String {
    const DAY: u128 = 86_400_000_000_000;
    let (sign, days, rest) =
        (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs() / DAY, nanos.unsigned_abs() % DAY);
    let time =
        humantime::format_duration(Duration::from_nanos(rest as u64)).to_string().replace(' ', "");
    match (days, rest) {
        (0, _) => format!("{sign}{time}"),
        (_, 0) => format!("{sign}{days}d"),
        _ => format!("{sign}{days}d{time}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_type_and_what_it_writes() {
        let cases = [
            ("500ms", 500),
            ("1h30m", 5_400_000),
            ("10 min", 600_000),
            ("-5S", -5_000),
            ("0", 0),
            ("400d1s", 34_560_001_000),
        ];
        for (text, millis) in cases {
            let nanos = parse_duration(text).unwrap();
            assert_eq!(nanos, millis * 1_000_000, "{text}");
            assert_eq!(parse_duration(&format_duration(nanos.into())).unwrap(), nanos, "{text}");
        }
        for text in ["", "5", "1 month", "2y", "--5s", "999999999d", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn any_text_is_refused_or_can_be_written_and_read_again() {
        let pieces =
            "0 1 59 999999999 9223372036 18446744073709551615 . - ns us µs ms s m min h d w İ \t";
        let (pieces, mut rng) = (Vec::from_iter(pieces.split(' ')), fastrand::Rng::with_seed(1));
        let read = (0..100_000).filter(|_| {
            let text =
                String::from_iter((0..rng.usize(..7)).map(|_| pieces[rng.usize(..pieces.len())]));
            let again = |nanos: i64| parse_duration(&format_duration(nanos.into())).unwrap();
            parse_duration(&text)
                .inspect(|nanos| assert_eq!(again(*nanos), *nanos, "{text}"))
                .is_ok()
        });
        assert!(read.count() > 1_000);
    }
}
