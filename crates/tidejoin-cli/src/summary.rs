//! What a job says when it ends.

use tidejoin_graph::{JoinStats, Stats, format_duration};
use tracing::{info, warn};

use crate::Shown;
use crate::watch::iso;

fn rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}

fn has_matched_few(join: &JoinStats) -> bool {
    let is_anti = join.name.split(" join of").next().is_some_and(|kind| kind.ends_with("anti"));
    if is_anti { 2 * join.unmatched > join.left_rows } else { 2 * join.matched < join.left_rows }
}

pub fn print(stats: &Stats) {
    for (name, source) in &stats.sources {
        info!(
            "{name}: {} read, {} late, {} rejected",
            rows(source.read),
            source.late,
            source.rejected
        );
    }
    for join in &stats.joins {
        info!("{}: {} matched, {} unmatched", join.name, rows(join.matched), join.unmatched);
    }
    for (name, sink) in &stats.sinks {
        info!("{name}: {} written", rows(sink.written));
    }
    if let Some(join) = stats.joins.iter().find(|join| stats.has_finished && has_matched_few(join))
    {
        info!("{} matched under half of its rows. To see why, add --why", join.name);
    }
}

/// Rows that were left out, and joins that likely went wrong, are reported even with no summary.
pub fn warn(stats: &Stats, shown: &Shown) {
    let (measuring, remedy) = match shown.is_join {
        true => (
            match shown.is_delay_measured {
                true => {
                    "A measured delay cannot foresee later files, so give --delay from the first run on"
                }
                false => "On files, leave out --delay to have it measured",
            },
            "Check --before and --after, --time-zone, and --time-unit, which can differ by side, as in s=ms",
        ),
        false => (
            "On files, 'scan.watermark.measure' = 'true' measures it",
            "Check the join's interval, the zones of the times, and their units, such as the precision in TO_TIMESTAMP_LTZ",
        ),
    };
    for join in &stats.joins {
        if let Some([left, right]) =
            join.apart.map(|spans| spans.map(|span| span.map(iso).join(" to ")))
        {
            warn!(
                "{}: the times of its inputs never overlap. One has {left}, and the other {right}. {remedy}",
                join.name
            );
        }
    }
    for (name, source) in &stats.sources {
        if let Some(worst) = &source.worst_late {
            let time = iso(worst.set_at);
            warn!(
                "{name}: {} of {} came late and stayed out of the result. The worst came after the watermark \
                 had been set by {} ({time}). A delay of {} would have kept them all. {measuring}",
                source.late,
                rows(source.read),
                worst.set_by,
                format_duration(worst.delay_needed_ns.into()),
            );
        }
        if source.rejected > 0 {
            warn!(
                "{name}: {} of {} rejected. SELECT * FROM rejected({name}) shows why",
                source.rejected,
                rows(source.read)
            );
        }
        if source.skipped > 0 {
            warn!("{name}: {} offsets were gone before they were read", source.skipped);
        }
    }
    for (name, sink) in stats.sinks.iter().filter(|(_, sink)| sink.rejected > 0) {
        warn!("{name}: {} refused and skipped", rows(sink.rejected));
    }
}
