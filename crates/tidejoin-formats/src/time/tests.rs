use std::process::Command;

use super::*;

/// 2026-03-04T13:05:00Z
const MILLIS: i64 = 1_772_629_500_000;

fn spelled(form: Form) -> TimeSpelling {
    TimeSpelling::default().with_form(form)
}

fn by_pattern(pattern: &str) -> TimeSpelling {
    spelled(Form::PatternsOrPlain(vec![Pattern::new(pattern, 1900).unwrap()]))
}

fn millis(spelling: &TimeSpelling, text: &str) -> Result<i64, Unfit> {
    spelling.read(text.as_bytes(), &DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())))
}

#[test]
fn an_early_date_in_a_column_of_another_type_does_not_overflow() {
    assert_eq!(spelled(Form::Plain).read(b"1485-01-01", &DataType::Int64), Err(Unfit::Early));
}

#[test]
fn spellings_of_one_time() {
    let spellings = [
        "2026-03-04T13:05:00Z",
        "2026-03-04 13:05:00.000999",
        "2026-03-04 13:05:00,0",
        "2026/3/4  13:05",
        "2026.03.04 1:05 PM",
        "2026-03-04 1:05 p.m.",
        "2026-03-04 1:05:00 p. m.",
        "2026-03-04 8:05 A.M. EST",
        "2026-03-04T15:35:00+02:30",
        "2026-03-04T15:35:15+02:30:15",
        "2026-03-04 08:05:00 -05",
        "2026-03-04 08:05 EST",
        "2026-03-04 08:05 am America/New_York",
        "2026-03-04 08:05:00 -0500 EST",
        "2026-03-04 14:05 europe/paris",
        "2026-03-04T14:05+01:00[Europe/Paris]",
        "2026-03-04 14:05 GMT+1",
        "2026-03-04 14:05 UTC +01:00",
        "2026-03-04 13:05:00 UTC",
        "+002026-03-04T13:05",
        "20260304T130500Z",
        "4 Mar 2026 13:05",
        "March 4, 2026, 1:05:00 pm",
        "Wed, 04 Mar 2026 13:05:00 GMT",
    ];
    for text in spellings {
        assert_eq!(millis(&TimeSpelling::default(), text), Ok(MILLIS), "{text}");
    }
}

#[test]
fn doubtful_and_impossible_times_are_refused() {
    let texts = [
        ("04/03/2026 13:05", Unfit::Spelling),
        ("20260304", Unfit::Spelling),
        ("4-Mar-26", Unfit::Spelling),
        ("2026-02-30", Unfit::Spelling),
        ("2026-03-04 24:01", Unfit::Spelling),
        ("2026-03-04 13.05", Unfit::Spelling),
        ("2026-03-04 13:05 PM", Unfit::Spelling),
        ("", Unfit::Spelling),
        ("2026-03-04 13:05 CST", Unfit::Zone),
        ("0044-03-15T10:00:00+00:00 BC", Unfit::Spelling),
        ("2026-03-08 02:30 America/New_York", Unfit::Skipped),
        ("2026-11-01 01:30 America/New_York", Unfit::Repeated),
    ];
    for (text, why) in texts {
        assert_eq!(millis(&TimeSpelling::default(), text), Err(why), "{text}");
    }
}

#[test]
fn the_local_zone_settles_an_abbreviation() {
    let local = |zone| TimeSpelling {
        clock: Clock { zone: find_zone(zone).unwrap(), ..Clock::default() },
        ..TimeSpelling::default()
    };
    assert_eq!(millis(&local("America/Chicago"), "2026-03-04 07:05 CST"), Ok(MILLIS));
    assert_eq!(millis(&local("Asia/Shanghai"), "2026-03-04 21:05 CST"), Ok(MILLIS));
    assert_eq!(millis(&local("Asia/Shanghai"), "2026-03-04 21:05"), Ok(MILLIS));
}

#[test]
fn patterns_and_epochs_also_take_iso() {
    let (pattern, seconds) = (by_pattern("%d/%m/%Y %H:%M"), spelled(Form::Epoch(TimeUnit::Second)));
    assert_eq!(millis(&pattern, "04/03/2026 13:05"), Ok(MILLIS));
    assert_eq!(millis(&pattern, "2026-03-04T13:05"), Ok(MILLIS));
    assert_eq!(millis(&by_pattern("%Y-%d-%m"), "2026-03-13"), Err(Unfit::Spelling));
    assert_eq!(millis(&seconds, "1772629500.25"), Ok(MILLIS + 250));
    assert_eq!(millis(&seconds, "1.77262950025E9"), Ok(MILLIS + 250));
    assert_eq!(millis(&seconds, "-0.0005"), Ok(-1));
    assert_eq!(millis(&seconds, "1e300"), Err(Unfit::Late));
}

#[test]
fn fields_count_even_where_python_drops_them() {
    let cases = [
        ("%Y-%m-%d %H:%M %p", "2026-03-04 01:05 PM", Ok(MILLIS)),
        ("%Y-%m-%d %H:%M %Z", "2026-03-04 08:05 EST", Ok(MILLIS)),
        ("%Y-%m-%d %H:%M:%S.%g", "2026-03-04 13:05:00.250", Ok(MILLIS + 250)),
        ("%Y week %W %H:%M", "2026 week 09 13:05", Ok(MILLIS - 2 * 86_400_000)),
        ("%a %d.%m.%Y %H:%M", "Thu 04.03.2026 13:05", Err(Unfit::Spelling)),
        ("%d.%m.%Y %H:%M", "04.03.26 13:05", Err(Unfit::Spelling)),
    ];
    for (pattern, text, expected) in cases {
        assert_eq!(millis(&by_pattern(pattern), text), expected, "{text} by {pattern}");
    }
}

#[test]
fn times_of_day_and_durations() {
    let cases = [
        ("09:30", Some(34_200_000)),
        ("9:30:00.008 AM", Some(34_200_008)),
        ("25:30:00", Some(91_800_000)),
        ("-1 days +23:59:59.5", Some(-500)),
        ("1 day, 0:00:01", Some(86_401_000)),
        ("-PT0.008S", Some(-8)),
        ("P1DT1M", Some(86_460_000)),
        ("1h30m", Some(5_400_000)),
        ("930", None),
        ("0", None),
        ("P1M", None),
    ];
    for (text, expected) in cases {
        assert_eq!(millis(&spelled(Form::Elapsed), text).ok(), expected, "{text}");
    }
}

/// Prints a pattern, a text that may have lost some zeros, and the microseconds that Python reads.
const STRPTIME: &str = r#"
import random, re, warnings
from datetime import datetime, timedelta, timezone
warnings.simplefilter("ignore")
random.seed(1)
dates = ["Y m d", "y m d", "Y b d", "Y B d A", "Y m", "Y", "Y j", "m d", "G V u", "Y W a", "Y U w", ""]
clocks = ["H M S f", "H M S", "H M", "H", "I M p", "I M S", "I p", "M S f", "H M S z", "H z", ""]
for _ in range(20000):
    fields = (random.choice(dates) + " " + random.choice(clocks)).split() or ["d"]
    if random.random() < 0.5:
        random.shuffle(fields)
    pattern = "".join(f"%{field}{random.choice(['', '', '-', '/', ':', ' ', '.', ', '])}" for field in fields).strip()
    pattern = pattern.replace("%z%", "%z %")
    zone = timezone(timedelta(minutes=random.choice([0, 60, -330, 765])))
    time = datetime(1950, 1, 1, tzinfo=zone) + timedelta(microseconds=random.randrange(4 * 10**15))
    text = time.strftime(pattern)
    if random.random() < 0.3 and not re.search("%[AVWUjz]", pattern):
        text = re.sub("0", lambda zero: random.choice(["", "0"]), text).upper()
    try:
        read = datetime.strptime(text, pattern)
    except ValueError:
        continue
    since = read.replace(tzinfo=read.tzinfo or timezone.utc) - datetime(1970, 1, 1, tzinfo=timezone.utc)
    if ("%m %d" not in pattern or read.year != 1904) and not ("%j" in pattern and read.strftime(pattern) != text):
        print(pattern, text, since // timedelta(microseconds=1), sep="|")
"#;

#[test]
fn agrees_with_pythons_strptime_on_generated_patterns() {
    let python = Command::new("python3").args(["-c", STRPTIME]).output().unwrap();
    assert!(python.status.success(), "{}", String::from_utf8_lossy(&python.stderr));
    let cases = String::from_utf8(python.stdout).unwrap();
    assert!(cases.lines().count() > 15_000);
    for case in cases.lines() {
        let [pattern, text, micros] = Vec::from_iter(case.split('|'))[..] else { panic!("{case}") };
        let ours = Pattern::new(pattern, 1900).unwrap().parse(text.as_bytes(), &Clock::default());
        assert_eq!(
            ours.map(|time| time.count(TimeUnit::Microsecond)),
            Ok(micros.parse().ok()),
            "{case}"
        );
    }
}

#[test]
fn what_is_written_is_read_again_in_any_year_and_zone() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..5_000 {
        let zone = find_zone(["UTC", "Asia/Tokyo", "America/St_Johns"][round % 3]).unwrap();
        let (count, mut text) = (rng.i64(..) >> rng.u32(10..30), Vec::new());
        write_timestamp(count, 1_000, Some(&zone), &mut text);
        let text = String::from_utf8(text).unwrap();
        assert_eq!(millis(&TimeSpelling::default(), &text), Ok(count), "{text}");
    }
}

#[test]
fn the_quick_way_agrees_with_the_full_parser() {
    let (mut rng, mut quick, mut answered) =
        (fastrand::Rng::with_seed(1), QuickTimes::default(), 0);
    for round in 0..50_000 {
        let mut text =
            [b"2024-02-29 23:59:58.123456789,12345678", b"1969-12-31T00:00:00.25Z,12345678123456"]
                [round % 2]
                .to_vec();
        text[rng.usize(..30)] = b"0123456789012349 TZ:-.+"[rng.usize(..23)];
        let length = rng.usize(15..30);
        if let Some(time) = quick.parse(&text, length) {
            assert_eq!(
                Ok(time),
                TimeSpelling::default().parse(&text[..length]),
                "{}",
                text[..length].escape_ascii()
            );
            answered += 1;
        }
    }
    assert!(answered > 5_000, "{answered}");
}
