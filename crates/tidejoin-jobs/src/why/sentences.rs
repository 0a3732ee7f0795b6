//! What `--why` says to people about one row.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use arrow::temporal_conversions::timestamp_ns_to_datetime;
use datafusion_expr::ExprSchemable;
use serde_json::value::RawValue;
use tidejoin_columnar::Zone;
use tidejoin_columnar::why::Reason;
use tidejoin_formats::DIFF;
use tidejoin_formats::names::printable;
use tidejoin_graph::{Stats, format_duration};
use tidejoin_operators::EventTime;
use tidejoin_plan::{schema_of, show};

use super::Inquiry;
use super::chosen::{Finding, parsed};
use super::lineage::{plain_table, sieves, unfiltered};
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

    /// The type of each side's time, and its unit in nanoseconds.
    fn time_types(&self) -> Option<[(DataType, i64); 2]> {
        let names = self.names();
        let schema = schema_of(&names, 0..names.len());
        let [own, other] = self.join.strategy.sides.each_ref().map(|side| {
            let time = side.time.as_ref()?;
            Some((time.value.get_type(&schema).ok()?, time.scale))
        });
        Some([own?, other?])
    }

    /// If both times are whole numbers of one unit, that unit.
    pub(super) fn counted_unit(&self) -> Option<i64> {
        let [own, other] = self.time_types()?;
        (own.0.is_integer() && other.0.is_integer() && own.1 == other.1).then_some(own.1)
    }

    /// Whether the distance of the two times is what a condition on them would find. It is not if only one
    /// has a zone, since the other is then taken to be local.
    fn is_distance_exact(&self) -> bool {
        let is_local = |of: &DataType| !Zone::of(of).is_utc();
        let is_zoned = |of: &DataType| matches!(of, DataType::Timestamp(_, Some(_)));
        self.time_types().is_none_or(|[(own, _), (other, _)]| {
            is_zoned(&own) == is_zoned(&other) || !(is_local(&own) || is_local(&other))
        })
    }

    fn interval(&self, time: i64) -> Option<String> {
        let (first, last) = self.join.strategy.range.around(EventTime(time));
        let clock = |time: EventTime| {
            let shown = |time| Some(timestamp_ns_to_datetime(time)?.format("%FT%T%.f").to_string());
            self.counted_unit()
                .map_or_else(|| shown(time.0), |unit| Some((time.0 / unit).to_string()))
        };
        let span = match (first == EventTime::START, last == EventTime::END) {
            (true, true) => return None,
            (true, false) => format!("up to {}", clock(last)?),
            (false, true) => format!("from {} on", clock(first)?),
            (false, false) => format!("from {} to {}", clock(first)?, clock(last)?),
        };
        let is_zoned = |column: &tidejoin_plan::Column| {
            matches!(column.data_type, DataType::Timestamp(_, Some(_)))
        };
        let has_zone = self.counted_unit().is_none() && self.names().iter().any(is_zoned);
        let zone = if has_zone { " in UTC" } else { "" };
        Some(format!("A match needs {} {span}{zone}.", self.times()?[1]))
    }
}

impl Inquiry<'_> {
    /// The change to the job that lets a side's interval reach `gap`, which it is too `late` or too early for.
    pub(super) fn widening(&self, side: &JoinSide, gap: i64, is_late: bool) -> Option<String> {
        // The flags are of the first input's interval, even in the join that finds the unpaired rows.
        let is_right = if self.has_flags { !side.own.tables().contains(&0) } else { side.is_right };
        let (gap, is_late) =
            if is_right { (gap.saturating_neg(), !is_late) } else { (gap, is_late) };
        let mut times = side.times().unwrap_or_default();
        times.rotate_left(side.is_right.into());
        let ([left, right], sign) = (times, if gap < 0 { '-' } else { '+' });
        let distance = match side.counted_unit() {
            Some(unit) => gap.unsigned_abs().div_ceil(unit.unsigned_abs()).to_string(),
            None => interval_literal(gap.unsigned_abs()),
        };
        match (self.has_flags, is_late) {
            (true, true) => Some(format!("--after {}", length(gap))),
            (true, false) => Some(format!("--before {}", length(gap.saturating_neg()))),
            (false, _) => side.is_distance_exact().then(|| {
                format!("{right} {} {left} {sign} {distance}", if is_late { "<=" } else { ">=" })
            }),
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
        let has_interval = found.reason > Reason::NullKey && side.is_distance_exact();
        let mut sentences = Vec::from_iter(side.interval(found.time).filter(|_| has_interval));
        sentences.push(match found.reason {
            Reason::Rejected => format!(
                "It is a bad record: {}.",
                printable(parsed(row)["_error"].as_str().unwrap_or_default())
            ),
            Reason::Late => "It came behind its partition's watermark.".into(),
            Reason::Filtered => {
                let mut causes = sieves(&side.own, table);
                causes.extend(self.plan.tables[table].changelog.map(|_| "a later change".into()));
                format!("It was dropped before the join, by {}.", causes.join(" or "))
            }
            Reason::Matched if side.is_chosen_from() => {
                nearest(format!("It can match this row of {other}, which may take another"))
            }
            Reason::Matched if side.chooses => {
                nearest(format!("Of the rows of {other} that it can match, the nearest is"))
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
            Reason::Condition if found.failed == Some(format!("{other}.{DIFF} > 0")) => {
                nearest(format!("Its key had been deleted from {other} by then"))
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
                let amount = match side.counted_unit() {
                    Some(unit) => (miss.saturating_abs() / unit).to_string(),
                    None if side.is_distance_exact() => length(miss.saturating_abs()),
                    None => format!("at least {}", length(miss.saturating_abs())),
                };
                nearest(format!("The nearest row of {other}{its_key} is {amount} too {way}"))
            }
            Reason::NoSuchKey => {
                let may_lack_times = self.plan.tables.iter().any(|table| table.takes_null_times);
                let (tables, (tested, _)) = (side.other.tables(), unfiltered(&side.other));
                let which = match may_lack_times {
                    _ if tables.iter().any(|table| !sieves(&tested, *table).is_empty()) => {
                        " that reached the join"
                    }
                    true => " with a time",
                    false => "",
                };
                match keys.is_empty() {
                    true => format!("{other} has no rows{which}."),
                    false => format!("No row of {other}{which} has the same key ({keys})."),
                }
            }
        });
        sentences.extend(match found.reason {
            Reason::Late => self.delay_remedy(table, stats),
            Reason::MatchWasLate => {
                plain_table(&side.other).and_then(|table| self.delay_remedy(table, stats))
            }
            Reason::SimilarKey => Some(
                r"To match such keys, compare lower(regexp_replace(key, '^\s*0*|\s+$', '', 'g')) of both sides in a job."
                    .into(),
            ),
            _ => found.miss(side).zip(found.gap).and_then(|(miss, gap)| {
                Some(format!("{} would reach it.", self.widening(side, gap, miss > 0)?))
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
