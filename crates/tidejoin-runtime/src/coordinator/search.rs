//! Lists the partitions of a source in process 0, at the start and then periodically.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender};
use tidejoin_graph::{Connector, Cursor, Source};
use tidejoin_operators::{Error, EventTime, Result};
use tracing::warn;

use crate::checkpoint::{PartitionState, SourceState};
use crate::message::Event;

/// The shortest time between two listings that a watermark waits for. `POLL_INTERVAL` is how often we
/// check whether one is waiting.
const PAUSE: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The partitions of a source that have been found and given a rank.
pub(super) struct Known {
    ids: HashSet<String>,
    /// The final cursor of each partition that has ended.
    pub ends: HashMap<String, Cursor>,
    pub next_rank: u32,
    /// As in [`SourceState`].
    pub gone: Option<(EventTime, String)>,
    /// The partitions that no worker gets, and that checkpoints keep as they are.
    pub closed: Vec<PartitionState>,
}

impl Known {
    /// Drops a checkpoint's partitions that no longer exist, and adds the new ones.
    pub fn resume(state: &mut SourceState, source: &Source, listed: Vec<String>) -> Self {
        let next_rank =
            state.partitions.iter().map(|old| old.rank + 1).fold(state.next_rank, Ord::max);
        let present: HashSet<_> = listed.iter().collect();
        // Keep a missing partition that was partly read, so that its connector can report it.
        let gone = state.partitions.extract_if(.., |old| {
            let (is_missing, is_open) =
                (!present.contains(&old.id), old.cursor.is_some() && !old.has_ended);
            let is_lost = is_missing && is_open && source.connector.can_lose_partitions();
            if is_lost {
                warn!(
                    "{} is gone from {}, with any rows that had not been read",
                    old.id, source.name
                );
            }
            is_lost || (is_missing && !is_open)
        });
        let gone = gone.map(|old| (old.history().latest, old.id)).chain(state.gone.take()).max();
        let ids = state.partitions.iter().map(|old| old.id.clone()).collect();
        let mut known = Self { ids, ends: HashMap::new(), next_rank, gone, closed: Vec::new() };
        state.partitions.extend(known.add(listed));
        known
    }

    /// Takes the partitions of a source that has ended. The steps that read it have dropped what they knew of it, so
    /// more of its rows would give a wrong result.
    pub fn closed(state: &mut SourceState, source: &Source) -> Result<Self> {
        let (name, closed) = (&source.name, std::mem::take(&mut state.partitions));
        let remedy = "To read it anew, give it another name and run the job with --upgrade";
        if source.search_interval.is_some() {
            return Err(Error::invalid(format!(
                "{name} has no WATERMARK and ended in an earlier run, so it cannot be followed now. {remedy}"
            )));
        }
        if !name.is_empty()
            && (source.is_endless || has_news(source, &source.connector.list()?, &closed))
        {
            warn!(
                "{name} has no WATERMARK and ended in an earlier run, so any rows that it has gained since are left out. {remedy}"
            );
        }
        let (ids, ends) = Default::default();
        Ok(Self { ids, ends, next_rank: state.next_rank, gone: state.gone.clone(), closed })
    }

    fn rank(&mut self, id: String) -> PartitionState {
        self.ids.insert(id.clone());
        self.next_rank += 1;
        PartitionState::new(id, self.next_rank - 1)
    }

    pub fn add(&mut self, mut listed: Vec<String>) -> Vec<PartitionState> {
        listed.retain(|id| !self.ids.contains(id));
        listed.into_iter().map(|id| self.rank(id)).collect()
    }

    /// The partitions that had ended and have changed since, each under a new rank.
    pub fn reopen(&mut self, listed: &[String], connector: &dyn Connector) -> Vec<PartitionState> {
        let changed = listed.iter().filter_map(|id| {
            self.ends.get(id).filter(|end| connector.has_changed(id, end))?;
            self.ends.remove_entry(id)
        });
        let changed = Vec::from_iter(changed).into_iter();
        changed
            .map(|(id, end)| PartitionState { cursor: Some(end), has_ended: true, ..self.rank(id) })
            .collect()
    }
}

/// Whether any of the `listed` partitions is not among those that were `read`, or has changed since.
fn has_news(source: &Source, listed: &[String], read: &[PartitionState]) -> bool {
    let ends = HashMap::<_, _>::from_iter(read.iter().map(|old| (&old.id, &old.cursor)));
    listed.iter().any(|id| match ends.get(id) {
        Some(Some(end)) => source.connector.has_changed(id, end),
        _ => true,
    })
}

/// Warns if a row that is taken back may find other rows in a reloaded source than it did. Only files show whether
/// they have changed.
pub(super) fn warn_of_changed_lookup(state: &SourceState, source: &Source, listed: &[String]) {
    if !source.meets_changes || state.watermark != EventTime::END {
        return;
    }
    if source.connector.root().is_none()
        || listed.len() != state.partitions.len()
        || has_news(source, listed, &state.partitions)
    {
        warn!(
            "{} may have changed since the last run. If so, an update or a delete that is joined to it will take back a row that was never written, and leave the one that was. \
             To start anew, give the result a new 'path', 'topic' or 'table-name', and run the job with --upgrade",
            source.name
        );
    }
}

/// Lists a source's partitions repeatedly until the returned sender is dropped. It uses a thread,
/// since listing can be slow. `proposed` holds the watermark that waits for the next listing.
pub(super) fn search(
    (index, source): (usize, &Source),
    interval: Duration,
    proposed: Arc<AtomicI64>,
    events: Sender<Event>,
) -> Result<Sender<()>> {
    let (connector, name) = (Arc::clone(&source.connector), source.name.clone());
    let ((alive, end), is_awaited) = (crossbeam_channel::bounded(0), source.waits_for_search());
    let search = move || {
        let (mut last, mut cleared, mut had_failed) = (Instant::now(), EventTime::START, false);
        let mut wait = if is_awaited { POLL_INTERVAL } else { interval };
        while end.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
            let wanted = EventTime(proposed.load(Ordering::Acquire));
            if is_awaited && wanted <= cleared && last.elapsed() < interval {
                wait = POLL_INTERVAL;
                continue;
            }
            last = Instant::now();
            let listed = connector.list().map(|listed| {
                cleared = wanted;
                drop(events.send(Event::Listed(index, listed, wanted)))
            });
            if let (Err(error), false) = (&listed, had_failed || tidejoin_graph::is_stopping()) {
                warn!("cannot look for new partitions of {name}, and will try again: {error}");
            }
            had_failed = listed.is_err();
            wait =
                if is_awaited { (4 * last.elapsed()).clamp(PAUSE, 20 * PAUSE) } else { interval };
        }
    };
    std::thread::Builder::new().name("search".into()).spawn(search).map_err(Error::failed)?;
    Ok(alive)
}
