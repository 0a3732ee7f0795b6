//! A bare `--why`: the reasons of all rows in sum, and how far each row is from its nearest.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tidejoin_columnar::why::{Bar, EDGES, HALF_HOUR, MOST_HALF_HOURS, Reason, Tally};
use tidejoin_graph::Stats;
use tidejoin_operators::Result;
use tidejoin_plan::column_at;

use super::lineage::plain_table;
use super::query::Traced;
use super::sentences::length;
use super::sides::JoinSide;
use super::{Inquiry, receiver};

/// The width of the longest bar, in characters.
const WIDTH: i64 = 36;

fn percent(part: i64, all: i64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / all.max(1) as f64)
}

/// How many characters stand for `count`. It is at least one unless that is none.
fn scaled(count: i64, most: i64) -> usize {
    (count.max(0) * WIDTH).cast_unsigned().div_ceil(most.max(1).cast_unsigned()) as usize
}

fn reasons(tally: &Tally) -> impl Iterator<Item = (&'static str, i64)> {
    Reason::ALL
        .iter()
        .zip(tally.reasons)
        .filter(|(_, rows)| *rows != 0)
        .map(|((_, name), rows)| (*name, rows))
}

fn histogram(bars: &[Bar]) -> Vec<String> {
    let total = |bar: &Bar| bar.inside + bar.early + bar.late;
    let (most, is_used) = (bars.iter().map(total).fold(0, Ord::max), |bar: &Bar| total(bar) > 0);
    let used = bars.iter().position(is_used).zip(bars.iter().rposition(is_used));
    let line = |at: usize| {
        let bar = &bars[at];
        let [from, to] =
            [at.checked_sub(1), Some(at)].map(|edge| EDGES.get(edge?).copied().map(length));
        let (from, to) = (from.unwrap_or("earlier".into()), to.unwrap_or("later".into()));
        let (whole, inside) = (scaled(total(bar), most), scaled(bar.inside, most));
        let drawn = "█".repeat(inside) + &"░".repeat(whole.saturating_sub(inside));
        format!("{from:>8} to {to:<7}{:>10}  {drawn}", total(bar)).trim_end().to_owned()
    };
    let mut lines = Vec::new();
    for run in Vec::from_iter(used.into_iter().flat_map(|(first, last)| first..=last))
        .chunk_by(|a, b| is_used(&bars[*a]) == is_used(&bars[*b]))
    {
        match run {
            [first, _, _, ..] if !is_used(&bars[*first]) => lines.push(format!("{:>11}", "...")),
            _ => lines.extend(run.iter().copied().map(line)),
        }
    }
    lines
}

impl Inquiry<'_> {
    /// What a wider interval would reach: half of what it can in each direction, nine tenths, and all.
    fn widenings(&self, side: &JoinSide, tally: &Tally, all: i64) -> Vec<String> {
        let later =
            Vec::from_iter(EDGES.iter().zip(&tally.bars).map(|(edge, bar)| (*edge, bar.late)));
        let earlier = Vec::from_iter(
            EDGES.iter().zip(&tally.bars[1..]).rev().map(|(edge, bar)| (*edge, bar.early)),
        );
        let (matched, mut lines) = (tally.reasons[Reason::Matched as usize], Vec::new());
        for (is_late, steps) in [(true, later), (false, earlier)] {
            let (most, mut reached) = (steps.iter().map(|(_, rows)| rows).sum::<i64>(), 0);
            for (edge, rows) in steps {
                reached += rows;
                if [5, 9, 10].iter().any(|tenths| {
                    (10 * (reached - rows) + 1..=10 * reached).contains(&(most * tenths))
                }) {
                    let share = percent(matched + reached, all);
                    lines.extend(self.widening(side, edge, is_late).map(|change| {
                        format!("{change} would reach {reached} more, and match up to {share}.")
                    }));
                }
            }
        }
        lines
    }

    fn patterns(&self, tally: &Tally) -> Vec<String> {
        let (outside, mut lines) =
            (tally.bars.iter().map(|bar| bar.early + bar.late).sum::<i64>(), Vec::new());
        let (zone, unit) = match self.has_flags {
            true => ("--time-zone", "--time-unit, which can differ by side"),
            false => ("the zones of the two times", "the precision in TO_TIMESTAMP_LTZ"),
        };
        if let Some((at, rows)) =
            tally.shifted.iter().copied().enumerate().max_by_key(|(_, rows)| *rows)
        {
            let beside =
                [at.checked_sub(1), Some(at + 1)].map(|at| tally.shifted.get(at?).copied());
            let steps = at as i64 - MOST_HALF_HOURS;
            if rows >= 3.max(outside / 3)
                && steps.abs() > 1
                && beside.iter().flatten().all(|other| 4 * other < rows)
            {
                let (shift, way) =
                    (length(steps.abs() * HALF_HOUR), if steps < 0 { "earlier" } else { "later" });
                lines.push(format!("For {rows} rows, the nearest is about {shift} {way}. That looks like a time zone: check {zone}."));
            }
        }
        if 2 * tally.scaled > outside {
            lines.push(format!("The times of the two sides differ by a factor of 1,000 or its powers. That looks like a unit: check {unit}."));
        }
        lines
    }

    fn describe_side(&self, side: &JoinSide, tally: &Tally, stats: &Stats) -> String {
        let (all, most) =
            (tally.reasons.iter().sum::<i64>(), tally.reasons.into_iter().fold(0, Ord::max));
        let counts = reasons(tally).map(|(name, rows)| {
            format!(
                "{name:<19}{rows:>10}  {:<width$} {:>6}",
                "█".repeat(scaled(rows, most)),
                percent(rows, all),
                width = WIDTH as usize
            )
        });
        let (mut paragraphs, bars) = (vec![Vec::from_iter(counts)], histogram(&tally.bars));
        // The bars are lengths of time, which say nothing of other whole numbers.
        let has_bars = !bars.is_empty() && side.counted_unit() != Some(1);
        if let Some([own, other]) = side.times().filter(|_| has_bars) {
            let heading = format!(
                "From {own} to the nearest {other} with the same key (█ in the interval, ░ outside):"
            );
            paragraphs.push([vec![heading], bars].concat());
            let patterns = self.patterns(tally);
            paragraphs.push(if patterns.is_empty() {
                self.widenings(side, tally, all)
            } else {
                patterns
            });
        }
        let late = [(Reason::Late, &side.own), (Reason::MatchWasLate, &side.other)].into_iter();
        let late = late.filter(|(reason, _)| tally.reasons[*reason as usize] > 0);
        paragraphs.push(
            late.filter_map(|(_, input)| self.delay_remedy(plain_table(input)?, stats)).collect(),
        );
        let paragraphs = paragraphs.iter().filter(|lines| !lines.is_empty());
        let text: String =
            paragraphs.map(|lines| format!("    {}\n\n", lines.join("\n    "))).collect();
        format!("  {}: {all} rows\n{text}", side.own.label)
    }

    /// Counts the rows that never reached a side, if it reads just one table.
    fn add_losses(&self, side: &JoinSide, tally: &mut Tally, stats: &Stats) {
        let table = plain_table(&side.own).map(|table| &self.plan.tables[table]);
        let Some((table, (_, source))) = table.and_then(|table| {
            Some((table, stats.sources.iter().find(|(name, _)| *name == table.name)?))
        }) else {
            return;
        };
        tally.reasons[Reason::Rejected as usize] = source.rejected as i64;
        tally.reasons[Reason::Late as usize] = source.late as i64;
        if table.changelog.is_none() {
            tally.reasons[Reason::Filtered as usize] =
                source.read as i64 - tally.reasons.iter().sum::<i64>();
        }
    }

    pub(super) fn summary(&self, joins: Vec<[JoinSide; 2]>) -> Result<String> {
        let (mut queries, mut tallies) = (Vec::new(), Vec::new());
        for sides in joins {
            let own = sides.into_iter().filter(|side| !side.is_chosen_from()).map(|side| {
                let [own, other] = [&side.own, &side.other].map(Traced::blank);
                let node = side
                    .reasons(
                        &Traced { own, other, is_chosen: false, hashes: None },
                        &self.plan.tables,
                    )
                    .node;
                let (numbers, tally) = (
                    (0..3).map(column_at).zip(node.columns.clone()),
                    Arc::new(Mutex::new(Tally::new(side.join.strategy.range))),
                );
                let counted = Arc::clone(&tally);
                let take = receiver(move |rows| {
                    counted.lock().add(&rows);
                    Ok(())
                });
                queries.push((node.project(numbers.collect()), take));
                (side, tally)
            });
            tallies.push(Vec::from_iter(own));
        }
        let stats = self.run(queries)?;
        tallies
            .iter()
            .flatten()
            .for_each(|(side, tally)| self.add_losses(side, &mut tally.lock(), &stats));
        if !self.why.is_json {
            let joins = tallies.iter().map(|sides| {
                let texts = sides
                    .iter()
                    .map(|(side, tally)| self.describe_side(side, &tally.lock(), &stats));
                format!("{}\n{}", sides[0].0.name, String::from_iter(texts))
            });
            return Ok(format!("{}\n", String::from_iter(joins).trim_end()));
        }
        let joins = tallies.iter().map(|sides| {
            let described = sides.iter().map(|(side, tally)| {
                let reasons: Map<_, _> =
                    reasons(&tally.lock()).map(|(name, rows)| (name.into(), rows.into())).collect();
                json!({"input": side.own.label, "reasons": reasons})
            });
            json!({"join": sides[0].0.name, "sides": Value::from_iter(described)})
        });
        Ok(format!("{:#}\n", json!({"joins": Value::from_iter(joins)})))
    }
}
