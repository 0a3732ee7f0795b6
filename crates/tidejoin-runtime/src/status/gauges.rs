//! The measurements that workers and processes report. They refer to sources and nodes by index,
//! and are never stored. Adding them up does not make them larger, past a limit on partitions.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidejoin_graph::{Counts, StepView};
use tidejoin_operators::{EventTime, Size};

use super::{Activity, Latency, PartitionView};

/// How many partitions of a source are shown, for all workers together.
const MOST_PARTITIONS: usize = 1_000;

/// One source's partitions on some workers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TableGauges {
    pub table_watermark: EventTime,
    pub partitions: Vec<PartitionView>,
    pub lag: Option<u64>,
    /// The total length of the finite files. `bytes_read` is how much of that has been read.
    pub bytes: u64,
    pub bytes_read: u64,
}

impl TableGauges {
    fn add(&mut self, other: &Self) {
        self.table_watermark = self.table_watermark.min(other.table_watermark);
        self.lag = self.lag.into_iter().chain(other.lag).reduce(u64::saturating_add);
        self.bytes += other.bytes;
        self.bytes_read += other.bytes_read;
        self.partitions.extend_from_slice(&other.partitions);
        self.partitions.sort_by_key(|own| (own.activity == Activity::Idle, own.watermark));
        self.partitions.truncate(MOST_PARTITIONS);
    }
}

/// The gauges of some workers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WorkerGauges {
    /// One entry for each source. Empty until a worker first answers.
    pub tables: Vec<TableGauges>,
    /// The size of each node's state, by input.
    pub held: Vec<Vec<Size>>,
    pub is_waiting: bool,
    pub is_full: bool,
    /// The worker that has left a request for gauges unanswered the longest, and for how long.
    pub slowest: Option<(usize, Duration)>,
}

impl WorkerGauges {
    pub fn add(&mut self, other: &Self) {
        add_each(&mut self.tables, &other.tables, TableGauges::add);
        add_each(&mut self.held, &other.held, |own, more| {
            add_each(own, more, |own, more| *own = [*own, *more].into_iter().sum())
        });
        self.is_waiting |= other.is_waiting;
        self.is_full |= other.is_full;
        self.slowest = self.slowest.into_iter().chain(other.slowest).max_by_key(|(_, wait)| *wait);
    }
}

/// The gauges of some processes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Gauges {
    /// The counts since the dataflow last started.
    pub counts: Counts,
    pub latency: Latency,
    pub in_memory: u64,
    pub on_disk: u64,
    pub workers: WorkerGauges,
    pub steps: Vec<StepView>,
}

impl Gauges {
    pub fn add(&mut self, other: &Self) {
        self.counts.add(&other.counts);
        self.latency.add(&other.latency);
        self.in_memory += other.in_memory;
        self.on_disk += other.on_disk;
        self.workers.add(&other.workers);
        add_each(&mut self.steps, &other.steps, StepView::add);
    }
}

/// Adds `more` to `own` element by element, and copies those that `own` lacks.
fn add_each<T: Clone>(own: &mut Vec<T>, more: &[T], add: impl Fn(&mut T, &T)) {
    own.iter_mut().zip(more).for_each(|(own, more)| add(own, more));
    own.extend(more.iter().skip(own.len()).cloned());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sum_of_many_workers_keeps_only_the_partitions_that_hold_the_job_back() {
        let mut all = WorkerGauges::default();
        for worker in (0..50).rev() {
            let partition = |number| PartitionView {
                name: String::new(),
                watermark: EventTime(100 * worker + number),
                activity: if worker == 0 { Activity::Idle } else { Activity::Reading },
                silent_for: Duration::ZERO,
                lag: None,
            };
            let table = TableGauges {
                table_watermark: EventTime(worker),
                partitions: (0..100).map(partition).collect(),
                lag: (worker < 3).then_some(5),
                bytes: 2,
                bytes_read: 1,
            };
            let slowest = Some((worker as usize, Duration::from_secs((worker == 7).into())));
            all.add(&WorkerGauges { tables: vec![table], slowest, ..WorkerGauges::default() });
            all.add(&WorkerGauges::default());
        }
        let table = &all.tables[0];
        assert_eq!((table.table_watermark.0, table.lag, table.bytes), (0, Some(15), 100));
        assert!(table.partitions.iter().map(|partition| partition.watermark.0).eq(100..1_100));
        assert_eq!(all.slowest, Some((7, Duration::from_secs(1))));
    }
}
