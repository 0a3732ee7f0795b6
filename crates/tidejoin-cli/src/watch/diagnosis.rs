//! The answer to "why is nothing coming out?".

use std::time::Duration;

use tidejoin_graph::{format_duration, wall_time};
use tidejoin_runtime::{Activity, Overview, PartitionView, Phase, TableView};

use super::{iso, known, seconds_between};

/// A wait shorter than this is normal, and is not reported.
const LONG: Duration = Duration::from_secs(3);

fn roughly(time: Duration) -> String {
    format_duration(i128::from(time.as_secs()) * 1_000_000_000)
}

/// The source whose watermark is furthest behind, and the partition that holds it there.
pub(super) fn laggard(job: &Overview) -> Option<(&TableView, Option<&PartitionView>)> {
    let table = job.tables.iter().min_by_key(|table| table.watermark)?;
    Some((table, table.partitions.iter().find(|partition| partition.activity != Activity::Idle)))
}

/// What keeps the job from running, if anything does.
pub(super) fn obstacle(job: &Overview) -> Option<String> {
    match &job.phase {
        Phase::Starting => {
            Some("The job is starting: it opens its inputs, its outputs and its checkpoint.".into())
        }
        Phase::Measuring => Some("The job is measuring its files.".into()),
        Phase::Connecting(None) => Some("The job waits for its other processes to connect.".into()),
        Phase::Connecting(Some(lost)) => {
            Some(format!("The job waits for all processes to be back: {lost}."))
        }
        Phase::Running => None,
    }
}

fn watermark(table: &TableView, partition: Option<&PartitionView>) -> String {
    let name = &table.name;
    if !table.has_times {
        return format!(
            "{name} has no event time, so a join with it waits until it is read to its end."
        );
    }
    let held =
        known(table.watermark).map_or("at its start".into(), |time| format!("at {}", iso(time)));
    let Some(partition) = partition else {
        let next = if table.partitions.is_empty() {
            "no partition is left to read, so it waits for a new one"
        } else {
            "all its partitions are idle, so it follows the clock"
        };
        return format!("The watermark is furthest behind in {name}, {held}: {next}.");
    };
    let silence = roughly(partition.silent_for);
    let state = match partition.activity {
        Activity::Queued => "Its turn to be read comes next.".into(),
        Activity::Sorting => "It is being sorted.".into(),
        _ if partition.silent_for < LONG => "It is being read.".into(),
        Activity::Withheld => format!(
            "It has given nothing for {silence}: a producer's transaction in it is open, or its broker is away."
        ),
        Activity::Quiet if table.can_be_idle => {
            format!(
                "It has had no rows for {silence}, and is passed over at its 'scan.watermark.idle-timeout'."
            )
        }
        Activity::Quiet => {
            format!(
                "It has had no rows for {silence}. If it may stay so, set 'scan.watermark.idle-timeout' on {name}."
            )
        }
        _ => format!(
            "It has given nothing for {silence}, and is not known to be at its end. Check that it can be read."
        ),
    };
    format!("The watermark is held {held} by {} of {name}. {state}", partition.name)
}

/// The possible reasons for a lack of output, as sentences, the likeliest first.
pub(super) fn reasons(job: &Overview) -> Vec<String> {
    if let Some(obstacle) = obstacle(job) {
        return vec![obstacle];
    }
    let (mut reasons, stats) = (Vec::new(), &job.stats);
    let age = Duration::from_secs_f64(seconds_between(job.at, wall_time()).max(0.0));
    if age >= LONG {
        reasons.push(format!(
            "These figures are {} old: the job is storing a checkpoint, committing output or opening new files.",
            roughly(age)
        ));
    }
    if let Some((worker, wait)) = job.slowest.filter(|(_, wait)| *wait >= LONG) {
        reasons.push(format!(
            "Worker {worker} has been in one call for {}. A sink is not taking rows, or an operator has not returned.",
            roughly(wait)
        ));
    }
    let blocked = job.steps.iter().find(|step| step.rows_in > 0 && step.rows_out == 0);
    reasons.extend(
        blocked
            .map(|step| format!("None of {} rows has got past the {}.", step.rows_in, step.name)),
    );
    if job.is_full {
        reasons
            .push("The state is past 'state.max-bytes', so the leading inputs have paused.".into());
    }
    if job.is_waiting {
        reasons.push(
            "Some output, such as rows without a match or windows, waits for the watermark.".into(),
        );
    }
    reasons.extend(laggard(job).map(|(table, partition)| watermark(table, partition)));
    for (name, source) in &stats.sources {
        let lost = source.late + source.rejected;
        if source.read == 0 {
            reasons.push(format!("{name} has given no rows."));
        } else if lost > source.read / 2 {
            let (late, rejected, read) = (source.late, source.rejected, source.read);
            reasons.push(format!(
                "Of the {read} rows of {name}, {late} were late and {rejected} rejected."
            ));
        }
    }
    if stats.sources.iter().all(|(_, source)| source.read > 0) && blocked.is_none() {
        let barren = stats.joins.iter().filter(|join| join.matched + join.unmatched == 0);
        reasons.extend(barren.map(|join| {
            format!(
                "The {} has given no row. If it should have, compare the keys and the times of its inputs.",
                join.name
            )
        }));
    }
    if stats.sinks.iter().any(|(_, sink)| sink.written > 0) {
        reasons.push(
            "Rows have reached the sinks. A directory or an exactly-once topic shows them at the next checkpoint, and a single file at the end."
                .into(),
        );
    }
    reasons
}
