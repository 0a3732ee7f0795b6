//! An overview in the text format of Prometheus.

use std::fmt::Display;

use tidejoin_graph::{Stats, wall_time};
use tidejoin_runtime::{Latency, Overview, Phase};

use super::{known, seconds_between, side};

type Labels<'a> = Vec<(&'static str, &'a str)>;

#[derive(Default)]
struct Page(String);

impl Page {
    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        let labels = labels.iter().map(|(label, text)| {
            let text = text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            format!("{label}=\"{text}\"")
        });
        let labels = Vec::from_iter(labels).join(",");
        let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
        self.0 += &format!("tidejoin_{name}{labels} {value}\n");
    }

    fn declare(&mut self, name: &str, kind: &str, help: &str) {
        self.0 += &format!("# HELP tidejoin_{name} {help}\n# TYPE tidejoin_{name} {kind}\n");
    }

    /// Writes a metric and its samples. By convention, a name that ends in `_total` is a counter.
    fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, impl Display)>,
    ) {
        self.declare(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        samples.into_iter().for_each(|(labels, value)| self.sample(name, &labels, value));
    }

    fn counts(&mut self, stats: &Stats) {
        let sources =
            || stats.sources.iter().map(|(name, counts)| (vec![("source", &**name)], counts));
        let help = "Rows read, the late and the rejected ones too.";
        self.family("rows_read_total", help, sources().map(|(labels, of)| (labels, of.read)));
        let help = "Rows that were behind their partition's watermark.";
        self.family("rows_late_total", help, sources().map(|(labels, of)| (labels, of.late)));
        let help = "Bad rows that were set aside.";
        self.family(
            "rows_rejected_total",
            help,
            sources().map(|(labels, of)| (labels, of.rejected)),
        );
        let help = "Offsets that were passed over, since Kafka no longer had them.";
        self.family(
            "offsets_skipped_total",
            help,
            sources().map(|(labels, of)| (labels, of.skipped)),
        );
        let joins = || stats.joins.iter().map(|join| (vec![("join", &*join.name)], join));
        let help = "Rows that came out of a join with a match.";
        self.family("rows_matched_total", help, joins().map(|(labels, of)| (labels, of.matched)));
        let help = "Rows that came out of a join without a match.";
        self.family(
            "rows_unmatched_total",
            help,
            joins().map(|(labels, of)| (labels, of.unmatched)),
        );
        let sinks = || stats.sinks.iter().map(|(name, counts)| (vec![("sink", &**name)], counts));
        let help = "Rows that a sink has taken.";
        self.family("rows_written_total", help, sinks().map(|(labels, of)| (labels, of.written)));
        let help = "Rows that a sink has refused, and that were skipped.";
        self.family("rows_refused_total", help, sinks().map(|(labels, of)| (labels, of.rejected)));
        let help = "Bytes written to disk for lack of memory.";
        self.family("spilled_bytes_total", help, [(vec![], stats.spilled_bytes)]);
    }

    fn keys(&mut self, job: &Overview) {
        let keys = job.steps.iter().flat_map(|step| {
            step.hot_keys
                .iter()
                .map(|hot| (vec![("step", &*step.name), ("key", &*hot.key)], hot.share))
        });
        self.family(
            "hot_key_share",
            "About what share of a step's recent rows have one key.",
            keys,
        );
    }

    fn time(&mut self, job: &Overview) {
        let partitions = || {
            job.tables.iter().flat_map(|table| {
                let labels = |name| vec![("source", &*table.name), ("partition", name)];
                table.partitions.iter().map(move |partition| (labels(&*partition.name), partition))
            })
        };
        let lags = partitions().filter_map(|(labels, partition)| {
            Some((labels, seconds_between(known(partition.watermark)?, wall_time())))
        });
        self.family("watermark_lag_seconds", "The clock less a partition's watermark.", lags);
        let lags = partitions().filter_map(|(labels, partition)| Some((labels, partition.lag?)));
        self.family(
            "partition_lag_messages",
            "The messages of a partition that are still to be read.",
            lags,
        );
        let lags = job
            .tables
            .iter()
            .filter_map(|table| Some((vec![("source", &*table.name)], table.lag?)));
        self.family("source_lag_messages", "The same for all the partitions of a source.", lags);
        let silences = partitions().map(|(labels, of)| (labels, of.silent_for.as_secs_f64()));
        self.family(
            "partition_silent_seconds",
            "The time since a partition last gave rows.",
            silences,
        );
    }

    fn state(&mut self, job: &Overview) {
        let sides = Vec::from_iter(job.state.iter().map(side));
        let inputs = || {
            let inputs = job.state.iter().zip(&sides);
            inputs.map(|(state, side)| {
                (vec![("operator", &*state.operator), ("side", side)], state.size)
            })
        };
        let help = "Rows that an operator holds of one input.";
        self.family("state_rows", help, inputs().map(|(labels, size)| (labels, size.rows)));
        let help = "About how much memory those rows take, or would if they were not spilled.";
        self.family("state_bytes", help, inputs().map(|(labels, size)| (labels, size.bytes)));
        let help = "The state and the sorted rows that count against the limit on memory.";
        self.family("memory_bytes", help, [(vec![], job.in_memory)]);
        self.family("disk_bytes", "What is spilled now.", [(vec![], job.on_disk)]);
    }

    fn checkpoints(&mut self, job: &Overview) {
        self.family(
            "checkpoints_total",
            "Checkpoints committed.",
            [(vec![], job.stats.checkpoints.taken)],
        );
        let age = job.checkpoint.map(|(at, _)| (vec![], seconds_between(at, wall_time())));
        self.family(
            "checkpoint_age_seconds",
            "The time since the last checkpoint, or else since the start.",
            age,
        );
        let taken = job.checkpoint.and_then(|(_, taken)| Some((vec![], taken?.as_secs_f64())));
        self.family(
            "checkpoint_duration_seconds",
            "How long it took to store and commit it.",
            taken,
        );
    }

    fn latency(&mut self, latency: &Latency) {
        let help = "The time from the reading of a row until a sink has taken its match.";
        self.declare("latency_seconds", "histogram", help);
        let (bounds, mut rows) = (Latency::BOUNDS.iter().map(f64::to_string), 0);
        for (bound, count) in bounds.chain(["+Inf".into()]).zip(latency.counts) {
            rows += count;
            self.sample("latency_seconds_bucket", &[("le", &bound)], rows);
        }
        self.sample("latency_seconds_sum", &[], latency.seconds);
        self.sample("latency_seconds_count", &[], rows);
    }
}

pub(super) fn render(job: &Overview) -> String {
    let (mut page, is_running) = (Page::default(), job.phase == Phase::Running);
    let help = "1 unless the job is starting or waits for a process.";
    page.family("running", help, [(vec![], u8::from(is_running))]);
    // Use the committed counts: a restart undoes any later ones, and a counter must not fall.
    page.counts(job.committed.as_ref().unwrap_or(&job.stats));
    page.keys(job);
    page.time(job);
    page.state(job);
    page.checkpoints(job);
    page.latency(&job.latency);
    page.0
}
