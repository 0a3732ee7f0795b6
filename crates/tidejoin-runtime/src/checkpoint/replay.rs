//! Rebuilds state for an upgrade.
//!
//! The new job starts with no state at marks in its partitions' histories, and reads up to the
//! checkpoint's cursors and watermarks. Only the nodes that lead to a rebuilt operator take part, so
//! nothing is written. The state that it then has goes into the checkpoint, beside what is kept.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use tidejoin_graph::{Counts, SourceStats};
use tidejoin_graph::{Graph, Offset, Source};
use tidejoin_operators::{Error, EventTime, Result};

use super::{History, Manifest, Mark, PartitionState, Snapshot, SourceState, Upgrade};

/// The remedy for input that a job has no way back to.
const WAIT: &str = "Run the job as it was until it no longer needs those rows";
/// The remedy if it will always need them.
const START_OVER: &str = "Start over with a new --state";
/// The remedy for old rows that the new job cannot read.
pub(crate) const READ_AS_TEXT: &str =
    "Declare the new or changed columns as STRING, and convert them with TRY_CAST";

/// The part of a partition that is read again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Route {
    /// The mark that it starts at and the breaks after that, each with its offset.
    pub marks: VecDeque<(Offset, Mark)>,
    pub end: Offset,
}

/// What the workers must know of a replay.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Replay {
    /// The nodes that take part. The others drop their input.
    pub nodes: BTreeSet<usize>,
    /// The checkpointed operators whose state is wanted.
    pub rebuilt: BTreeSet<usize>,
    /// For each source, the watermark to end with, and the routes of its partitions by id.
    pub watermarks: Vec<EventTime>,
    pub routes: Vec<BTreeMap<String, Route>>,
}

/// Finds the way back in a partition. Also returns how many records it has, and how many of them were bad.
fn route(
    source: &Source,
    saved: &PartitionState,
    cutoff: EventTime,
) -> Result<Option<(Route, u64, u64)>> {
    let (history, connector) = (saved.history(), &source.connector);
    let Some(end) = saved.cursor.as_ref().filter(|_| !History::is_before(history.latest, cutoff))
    else {
        return Ok(None);
    };
    let problem = |how: &str| {
        Error::invalid(format!("{} {how}", if saved.id.is_empty() { "it" } else { &saved.id }))
    };
    if !source.can_replay {
        return Err(problem("is a pipe, which cannot be read again"));
    }
    let marks = history.since(cutoff).ok_or_else(|| {
        problem(match history.has_started_over {
            true => "has been truncated or replaced since then",
            false => "has no record of how it stood that long ago",
        })
    })?;
    let offset = |cursor| {
        connector
            .offset_of(cursor)
            .ok_or_else(|| problem("was sorted as it was read, and cannot be read again in part"))
    };
    let wanted = marks.iter().enumerate().filter(|(at, mark)| *at == 0 || mark.is_break);
    let placed = wanted
        .map(|(_, mark)| Ok((mark.cursor.as_ref().map_or(Ok(Offset(0)), offset)?, mark.clone())));
    let route = Route { marks: placed.collect::<Result<_>>()?, end: offset(end)? };
    connector.check_history(&saved.id, marks[0].cursor.as_ref(), end)?;
    Ok(Some((route, history.read - marks[0].read, history.rejected - marks[0].rejected)))
}

impl Upgrade {
    /// Checks that the input for the rebuild is there, and adds how much that is to the forecast. Returns
    /// the replay, and how its sources start.
    pub fn replay(&mut self, graph: &Graph) -> Result<(Replay, Vec<SourceState>)> {
        let rebuilt =
            (0..self.rebuilt.len()).filter(|number| self.rebuilt[*number].is_some()).collect();
        let (mut replay, mut starts) =
            (Replay { nodes: self.nodes.clone(), rebuilt, ..Replay::default() }, Vec::new());
        for (index, (source, state)) in
            graph.sources.iter().zip(&self.new.snapshot.sources).enumerate()
        {
            let (start, routes) =
                (starts.push_mut(SourceState::default()), replay.routes.push_mut(BTreeMap::new()));
            replay.watermarks.push(if source.is_reloaded {
                EventTime::END
            } else {
                state.watermark
            });
            let Some((cutoff, user)) = &self.cutoffs[index] else { continue };
            if source.is_reloaded || (source.name.is_empty() && state.watermark == EventTime::END) {
                start.partitions.extend(
                    source
                        .connector
                        .list()?
                        .into_iter()
                        .zip(0..)
                        .map(|(id, rank)| PartitionState::new(id, rank)),
                );
                continue;
            }
            let missing = |problem: &dyn std::fmt::Display, remedy: &str| {
                Error::invalid(format!(
                    "cannot upgrade: {user} must be rebuilt from {}, and {problem}. {remedy}, or make only edits that keep the state: `tidejoin explain --state` shows which those are",
                    source.name
                ))
            };
            let wait = if *cutoff == EventTime::START { START_OVER } else { WAIT };
            if let Some((_, id)) =
                state.gone.as_ref().filter(|(latest, _)| !History::is_before(*latest, *cutoff))
            {
                return Err(missing(&format_args!("{id} was gone at an earlier start"), wait));
            }
            let (mut count, mut rejected) = (0, 0);
            for saved in &state.partitions {
                let remedy =
                    || saved.history().since(*cutoff).map_or(wait, |_| "Put that input back");
                let Some((route, rows, bad)) =
                    route(source, saved, *cutoff).map_err(|error| missing(&error, remedy()))?
                else {
                    continue;
                };
                let cursor = route.marks[0].1.cursor.clone();
                start.partitions.push(PartitionState {
                    cursor,
                    ..PartitionState::new(saved.id.clone(), saved.rank)
                });
                routes.insert(saved.id.clone(), route);
                (count, rejected) = (count + rows, rejected + bad);
            }
            self.rejected.push((index, source.name.clone(), rejected));
            if count > 0 && graph.outline.iter().any(|outline| outline.sources[index].is_clocked) {
                return Err(missing(
                    &"its rows would now get other times from PROCTIME()",
                    START_OVER,
                ));
            }
            self.forecast.replayed.extend((count > 0).then(|| (source.name.clone(), count)));
        }
        Ok((replay, starts))
    }

    /// A row that was good and is bad now would be neither in the state nor among the rejected rows.
    fn check_rejected(&self, replayed: &Counts) -> Result<()> {
        for (index, name, before) in &self.rejected {
            let now = replayed
                .sources
                .get(*index)
                .map_or(0, |own| SourceStats::from(own.clone()).rejected);
            if now > *before {
                return Err(Error::invalid(format!(
                    "cannot upgrade: {} of the rows that were read from {name} would now be rejected, and so lost. {READ_AS_TEXT}",
                    now - before
                )));
            } else if now < *before && self.has_changing_sink {
                return Err(Error::invalid(format!(
                    "cannot upgrade: {} of the rows that were rejected from {name} would now be good, so a result that changes \
                     could take back what it never wrote. Keep the columns that made them bad as they were",
                    before - now
                )));
            } else if now < *before {
                tracing::warn!(
                    "{} of the rows that were rejected from {name} are in the rebuilt state. They move its watermark, so rows \
                     behind them may have been left out as late",
                    before - now
                );
            }
        }
        Ok(())
    }

    /// The new job's checkpoint, given the snapshot at the end of the replay.
    pub fn complete(mut self, mut replayed: Snapshot) -> Result<Manifest> {
        self.check_rejected(&replayed.counts)?;
        let states = self.new.snapshot.operators.iter_mut().zip(&mut replayed.operators);
        for ((state, made), kept) in states.zip(&self.rebuilt) {
            let Some(kept) = kept else { continue };
            if replayed.has_backlog
                || (!kept.is_empty() && made.pieces.iter().any(|piece| piece.slot > 1))
            {
                return Err(Error::invalid(format!(
                    "cannot upgrade: the {} does not fit in memory, as it must while its interval changes. Give more --memory",
                    state.name
                )));
            }
            state.pieces.extend(made.pieces.drain(..).filter(|piece| !kept.contains(&piece.slot)));
            (state.watermarks, state.sizes) =
                (std::mem::take(&mut made.watermarks), std::mem::take(&mut made.sizes));
        }
        let Counts { sinks, refused, .. } = replayed.counts;
        self.new.snapshot.counts.add(&Counts { sinks, refused, ..Counts::default() });
        self.new.snapshot.receipts = replayed.receipts;
        Ok(self.new)
    }
}
