//! What a job says when it ends.

use tidejoin_runtime::{Stats, format_duration};
use tracing::{info, warn};

use crate::watch::iso;

fn rows(count: u64) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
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
}

/// Rows that were left out are reported even where there is no summary.
pub fn warn(stats: &Stats) {
    for (name, source) in &stats.sources {
        if let Some(worst) = &source.worst_late {
            let time = iso(worst.set_at);
            warn!(
                "{name}: {} of {} came late and stayed out of the result. The worst came after the watermark \
                 had been set by {} ({time}). A delay of {} would have kept them all",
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
    }
}
