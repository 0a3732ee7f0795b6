//! What `--why` says to people about one row.

use std::collections::HashMap;

use arrow::temporal_conversions::timestamp_ns_to_datetime;
use serde_json::value::RawValue;
use tidejoin_columnar::why::Reason;
use tidejoin_graph::{Stats, format_duration};
use tidejoin_operators::EventTime;
use tidejoin_plan::show;

use super::Inquiry;
use super::chosen::{Finding, parsed};
use super::lineage::{plain_table, sieves};
use super::sides::JoinSide;

/// The most characters that are shown of a value.
const LONGEST_VALUE: usize = 80;

pub(super) fn length(nanos: i64) -> String {
    format_duration(nanos.into())
}

/// A row's place and its values. Text is quoted, so that spaces show and control characters do nothing.
fn describe_row(text: &str) -> String {
    let (row, written) = (
        parsed(text),
        serde_json::from_str::<HashMap<String, &RawValue>>(text).unwrap_or_default(),
    );
    let names = row.as_object().into_iter().flat_map(|row| row.keys());
    let values = names.filter(|name| !["_partition", "_offset"].contains(&name.as_str()));
    let values = values
        .map(|name| format!("{}={:.LONGEST_VALUE$}", name.escape_debug(), written[name].get()));
    let values = Vec::from_iter(values).join(", ");
    match row["_partition"].as_str() {
        Some(partition) => format!("{}:{}  {values}", partition.escape_debug(), row["_offset"]),
        None => values,
    }
}

/// A length of time in SQL, in the largest unit that it is a whole number of.
fn interval_literal(nanos: u64) -> String {
    let (seconds, fraction) = (nanos / 1_000_000_000, nanos % 1_000_000_000);
    let units = [(86_400, "DAY"), (3_600, "HOUR"), (60, "MINUTE"), (1, "SECOND")];
    match units.iter().find(|(length, _)| fraction == 0 && seconds % length == 0) {
        Some((length, unit)) => format!("INTERVAL '{}' {unit}", seconds / length),
        None => format!(
            "INTERVAL '{}' SECOND",
            format!("{seconds}.{fraction:09}").trim_end_matches('0')
        ),
    }
}

impl JoinSide {
    fn names(&self) -> Vec<tidejoin_plan::Column> {
        [&self.own.columns[..], &self.other.columns].concat()
    }

    /// The time of the own side and that of the other, as text, if the join compares any.
    pub(super) fn times(&self) -> Option<[String; 2]> {
        let [own, other] = self
            .join
            .strategy
            .sides
            .each_ref()
            .map(|side| Some(show(&side.time.as_ref()?.value, &self.names())));
        Some([own?, other?])
    }

    fn interval(&self, time: i64) -> Option<String> {
        let (first, last) = self.join.strategy.range.around(EventTime(time));
        let clock = |time: EventTime| {
            timestamp_ns_to_datetime(time.0).map(|time| time.format("%FT%T%.f").to_string())
        };
        let span = match (first == EventTime::START, last == EventTime::END) {
            (true, true) => return None,
            (true, false) => format!("up to {}", clock(last)?),
            (false, true) => format!("from {} on", clock(first)?),
            (false, false) => format!("from {} to {}", clock(first)?, clock(last)?),
        };
        let is_zoned = |column: &tidejoin_plan::Column| {
            matches!(column.data_type, arrow::datatypes::DataType::Timestamp(_, Some(_)))
        };
        let zone = if self.names().iter().any(is_zoned) { " in UTC" } else { "" };
        Some(format!("A match needs {} {span}{zone}.", self.times()?[1]))
    }
}

impl Inquiry<'_> {
    /// The change to the job that lets a side's interval reach `gap`, which it is too `late` or too early for.
    pub(super) fn widening(&self, side: &JoinSide, gap: i64, is_late: bool) -> String {
        let (gap, is_late) =
            if side.is_right { (gap.saturating_neg(), !is_late) } else { (gap, is_late) };
        let mut times = side.times().unwrap_or_default();
        times.rotate_left(side.is_right.into());
        let ([left, right], sign) = (times, if gap < 0 { '-' } else { '+' });
        match (self.has_flags, is_late) {
            (true, true) => format!("--after {}", length(gap)),
            (true, false) => format!("--before {}", length(gap.saturating_neg())),
            (false, _) => {
                format!(
                    "{right} {} {left} {sign} {}",
                    if is_late { "<=" } else { ">=" },
                    interval_literal(gap.unsigned_abs())
                )
            }
        }
    }

    /// The delay with which no row of a table would be late.
    pub(super) fn delay_remedy(&self, table: usize, stats: &Stats) -> Option<String> {
        let name = &self.plan.tables[table].name;
        let (_, source) = stats.sources.iter().find(|(own, _)| own == name)?;
        let delay = format_duration(source.worst_late.as_ref()?.delay_needed_ns.into());
        Some(match self.has_flags {
            true => format!("--delay {delay} would keep every row of {name}."),
            false => {
                format!("A delay of {delay} in the WATERMARK of {name} would keep all its rows.")
            }
        })
    }

    fn sentences(
        &self,
        table: usize,
        row: &str,
        side: &JoinSide,
        found: &Finding,
        stats: &Stats,
    ) -> Vec<String> {
        let (other, keys) = (&side.other.label, &side.join.strategy.keys);
        let keys =
            Vec::from_iter(keys.iter().map(|key| show(&key.values[0], &side.names()))).join(", ");
        let its_key = if keys.is_empty() { "" } else { " with its key" };
        let nearest = |lead: String| match &found.nearest {
            Some(row) => format!("{lead}:\n  {}", describe_row(row)),
            None => format!("{lead}."),
        };
        let mut sentences =
            Vec::from_iter(side.interval(found.time).filter(|_| found.reason > Reason::NullKey));
        sentences.push(match found.reason {
            Reason::Rejected => format!(
                "It is a bad record: {}.",
                parsed(row)["_error"].as_str().unwrap_or_default().escape_debug()
            ),
            Reason::Late => "It came behind its partition's watermark.".into(),
            Reason::Filtered => format!(
                "It was dropped before the join, by {}.",
                sieves(&side.own, table).join(" or ")
            ),
            Reason::Matched if side.is_chosen_from => {
                nearest(format!("It can match this row of {other}, which may take another"))
            }
            Reason::Matched => nearest(format!("It matches this row of {other}")),
            Reason::NullKey => {
                let needed = Some(keys)
                    .filter(|keys| !keys.is_empty())
                    .into_iter()
                    .chain(side.times().map(|[own, _]| own));
                format!(
                    "A null matches nothing, and it has one in {}.",
                    Vec::from_iter(needed).join(" or ")
                )
            }
            Reason::Taken => {
                nearest(format!("Earlier rows took each row of {other} that fits it, such as"))
            }
            Reason::MatchWasLate => {
                nearest(format!("This row of {other} would match, but it came late"))
            }
            Reason::Condition => nearest(format!(
                "The nearest row of {other}{its_key} is in the interval, but fails {}",
                found.failed.as_deref().unwrap_or_default()
            )),
            Reason::SimilarKey => nearest(format!(
                "This row of {other} is in the interval, but spells the key differently"
            )),
            Reason::OutsideInterval => {
                let miss = found.miss(side).unwrap_or_default();
                let way = if miss < 0 { "early" } else { "late" };
                nearest(format!(
                    "The nearest row of {other}{its_key} is {} too {way}",
                    length(miss.saturating_abs())
                ))
            }
            Reason::NoSuchKey => {
                let may_lack_times = self.plan.tables.iter().any(|table| table.takes_null_times);
                let timed = if may_lack_times { " with a time" } else { "" };
                match keys.is_empty() {
                    true => format!("{other} has no rows{timed}."),
                    false => format!("No row of {other}{timed} has its {keys}."),
                }
            }
        });
        sentences.extend(match found.reason {
            Reason::Late => self.delay_remedy(table, stats),
            Reason::MatchWasLate => {
                plain_table(&side.other).and_then(|table| self.delay_remedy(table, stats))
            }
            Reason::SimilarKey => Some(
                "To match such keys, compare lower(ltrim(trim(key), '0')) of both sides in a job."
                    .into(),
            ),
            _ => found.miss(side).zip(found.gap).map(|(miss, gap)| {
                format!("{} would reach it.", self.widening(side, gap, miss > 0))
            }),
        });
        sentences
    }

    pub(super) fn describe(
        &self,
        table: usize,
        row: &str,
        found: &[(&JoinSide, Finding)],
        stats: &Stats,
    ) -> String {
        let mut text = format!("{}\n", describe_row(row));
        for (side, finding) in found {
            let is_twice = found.iter().filter(|(other, _)| other.name == side.name).count() > 1;
            let role = if is_twice { format!(", as {}", side.own.label) } else { String::new() };
            text += &format!("  {}, in the {}{role}\n", finding.reason.name(), side.name);
            for sentence in self.sentences(table, row, side, finding, stats) {
                text.extend(sentence.lines().map(|line| format!("    {line}\n")));
            }
        }
        text + "\n"
    }
}
