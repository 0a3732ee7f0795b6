//! The JSON that the status page displays.

use serde_json::{Value, json};
use tidejoin_graph::wall_time;
use tidejoin_runtime::Latency;

use super::{Watched, diagnosis, iso, known, seconds_between, side};

pub(super) fn describe(watched: &Watched) -> Value {
    let job = watched.status_view.read();
    let holder = diagnosis::laggard(&job).and_then(|(_, partition)| partition);
    let partitions = job.tables.iter().flat_map(|table| {
        table.partitions.iter().map(|partition| {
            json!({
                "source": table.name,
                "name": partition.name,
                "watermark": known(partition.watermark).map(iso),
                "lag_s": known(partition.watermark).map(|time| seconds_between(time, job.at)),
                "activity": partition.activity,
                "silent_s": partition.silent_for.as_secs_f64(),
                "lag": partition.lag,
                "holds": holder.is_some_and(|holder| std::ptr::eq(holder, partition)),
            })
        })
    });
    let state = job.state.iter().map(|state| {
        json!({"operator": state.operator, "side": side(state), "rows": state.size.rows, "bytes": state.size.bytes})
    });
    let checkpoint = job.checkpoint.and_then(|(at, taken)| taken.map(|taken| (at, taken))).map(|(at, taken)| {
        json!({"age_s": seconds_between(at, wall_time()), "duration_s": taken.as_secs_f64()})
    });
    json!({
        "name": watched.name,
        "plan": watched.plan,
        "is_running": diagnosis::obstacle(&job).is_none(),
        "at_s": job.at.0 as f64 / 1e9,
        "reasons": diagnosis::reasons(&job),
        "counts": job.stats,
        "lag_s": diagnosis::laggard(&job).and_then(|(table, _)| known(table.watermark)).map(|time| seconds_between(time, job.at)),
        "partitions": Vec::from_iter(partitions),
        "state": Vec::from_iter(state),
        "in_memory": job.in_memory,
        "on_disk": job.on_disk,
        "steps": job.steps,
        "progress": job.progress,
        "checkpoint": checkpoint,
        "latency": {"bounds_s": Latency::BOUNDS, "counts": job.latency.counts},
    })
}
