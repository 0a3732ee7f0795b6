//! What an upgrade makes of the edits to a job's sinks. None may be left to take back a row that it never had.

use tidejoin_graph::{Role, SinkOutline};

use super::{Comparison, SETTLE, SIDE_BY_SIDE, Step};

impl<'a> Comparison<'a> {
    /// The index of each sink among the nodes, and among the sinks.
    pub(super) fn sink_nodes(&self) -> impl Iterator<Item = (usize, usize)> + use<'a> {
        self.graph.nodes.iter().enumerate().filter_map(|(index, node)| match node.role {
            Role::Sink(number, _) => Some((index, number)),
            Role::Operator(..) => None,
        })
    }

    pub(super) fn check_sinks(&mut self) -> Result<(), String> {
        for (old, receipt) in &self.upgrade.old.snapshot.receipts {
            let new = self.sinks.iter().position(|origin| *origin == Some(*old)).ok_or_else(|| {
                format!("it may hold output for {} that is not published yet, and the job no longer writes there. {SETTLE}", self.was.sinks[*old].name)
            })?;
            self.upgrade.new.snapshot.receipts.push((new, receipt.clone()));
        }
        let gone =
            self.was.sinks.iter().enumerate().filter(|(index, old)| {
                old.appends_to.is_some() && !self.sinks.contains(&Some(*index))
            });
        self.upgrade.new.former_sinks.extend(gone.map(|(_, old)| old.clone()));
        for (node, number) in self.sink_nodes() {
            let sink = &self.is.sinks[number];
            let would_double = |old: &&SinkOutline| {
                (old.changes || sink.changes)
                    && old.appends_to.is_some()
                    && old.appends_to == sink.appends_to
            };
            match self.sinks[number].map(|origin| &self.was.sinks[origin]) {
                Some(old)
                    if (old.changes || sink.changes)
                        && (old.queries != sink.queries || self.changed_table(node).is_some()) =>
                {
                    return Err(format!(
                        "{} has a result that changes, and the edited query would take back rows that were never written. Give the table a new 'path', 'topic' or 'table-name', and the whole result is written there",
                        sink.name
                    ));
                }
                Some(old) if sink.changes && old.key.is_some() && old.key != sink.key => {
                    return Err(format!(
                        "{} has another key, so the rows that it has written would never be replaced. Give the table a new 'topic' or 'table-name', and the whole result is written there",
                        sink.name
                    ));
                }
                None if let Some(old) = self.was.sinks.iter().find(would_double) => {
                    return Err(format!(
                        "{} would add its whole result to what {} has written to the same place. Spell the table's name and \
                         its 'path', 'topic' or 'table-name' as they were, or give it a new place",
                        sink.name, old.name
                    ));
                }
                None if let Some(old) = self.upgrade.old.former_sinks.iter().find(would_double) => {
                    return Err(format!(
                        "{} would add its result to what {} wrote to the same place before an earlier upgrade. Give it a new place",
                        sink.name, old.name
                    ));
                }
                // Later changes make sense only after the result so far.
                None if sink.changes => {
                    self.need(node, None, format!("the result so far for {}", sink.name));
                    self.upgrade.forecast.warnings.push(format!(
                        "{} gets its whole result so far, for which all of the input is read again. Any other rows that are there will stay",
                        sink.name
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Warns of each sink whose rows wait for something else than they did, unless steps have accounted for that.
    pub(super) fn check_waits(&mut self) {
        for (node, number) in self.sink_nodes() {
            let (sink, origin) = (&self.is.sinks[number], self.sinks[number]);
            let old = origin.and_then(|origin| self.was.sinks[origin].waits.as_ref());
            let steps = self.graph.upstream(node).0;
            let Some((old, new)) = old.zip(sink.waits.as_ref()) else { continue };
            let changed = old.difference(new).count().max(new.difference(old).count());
            if changed > self.retimed.iter().filter(|step| steps.contains(step)).count() {
                self.warn_of_other_times(&format!("the query for {}", sink.name));
            }
        }
    }

    /// Whether a step leads to a sink that the old job wrote to as well.
    pub(super) fn feeds_old_sink(&self, step: &Step<'_>) -> bool {
        self.sink_nodes().any(|(sink, number)| {
            self.sinks[number].is_some() && self.graph.upstream(sink).0.contains(&step.node)
        })
    }

    fn lookups_of(&self, step: &Step<'_>) -> impl Iterator<Item = usize> {
        self.graph.upstream(step.node).1.into_iter().filter(|index| {
            self.graph.sources[*index].is_reloaded && !self.is.sources[*index].name.is_empty()
        })
    }

    /// Warns if a rebuilt step may hold other rows than those from which an old sink's output was made.
    pub(super) fn warn_of_lookups(&mut self, step: &Step<'_>) {
        let old = self.lookups_of(step).filter(|index| self.sources[*index].is_some());
        let names = Vec::from_iter(old.map(|index| &*self.is.sources[index].name));
        if !names.is_empty() && self.feeds_old_sink(step) {
            self.upgrade.forecast.warnings.push(format!(
                "the {} is rebuilt with today's rows of {}. If an old row now finds something else there, it may be lost \
                 or written twice. To avoid that: {SIDE_BY_SIDE}",
                step.name.name,
                names.join(" and ")
            ));
        }
    }

    /// Whether a step must be rebuilt for a new sink. That gets its result so far from a replay, with lookup
    /// tables that may have changed, and the step will take rows of that result back. If an old sink has a
    /// result of the step too, it can agree with only one of them.
    pub(super) fn follows_lookups(&mut self, step: &Step<'_>) -> bool {
        let Some(lookup) = self.lookups_of(step).next() else {
            return false;
        };
        let fed = self.sink_nodes().filter(|(sink, number)| {
            self.is.sinks[*number].changes && self.graph.upstream(*sink).0.contains(&step.node)
        });
        let (new, old): (Vec<_>, Vec<_>) =
            fed.partition(|(_, number)| self.sinks[*number].is_none());
        if let (Some((_, number)), false) = (new.first(), old.is_empty()) {
            self.upgrade.forecast.warnings.push(format!(
                "{} shares the {} with an old sink. If {} has changed since the job began, it will take back rows that it never \
                 had. Give the old sink a new place too, and both start anew",
                self.is.sinks[*number].name, step.name.name, self.is.sources[lookup].name
            ));
        }
        !new.is_empty() && old.is_empty()
    }
}
