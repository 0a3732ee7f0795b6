//! What an upgrade makes of the edits to the tables that a job reads.

use std::path::Path;

use tidejoin_graph::{Cursor, Source, SourceOutline};
use tidejoin_operators::{Error, EventTime};

use super::Comparison;
use crate::checkpoint::{PartitionState, SourceState};

/// Whether one path is inside the other. The files that both have would then seem new.
fn is_nested(a: &SourceOutline, b: &SourceOutline) -> bool {
    let [a, b] = [a, b].map(|source| source.root.as_deref().map(Path::new));
    a.zip(b).is_some_and(|(a, b)| a != b && (a.starts_with(b) || b.starts_with(a)))
}

/// Whether two tables have files or topics in common.
fn overlap(a: &SourceOutline, b: &SourceOutline) -> bool {
    fn topics(source: &SourceOutline) -> impl Iterator<Item = &str> {
        let list = source.origin.strip_prefix("topic=").unwrap_or_default();
        list.split([';', '"']).map(str::trim).filter(|topic| !topic.is_empty())
    }
    (a.root.is_some() && a.root == b.root)
        || is_nested(a, b)
        || topics(a).any(|topic| topics(b).any(|other| other == topic))
}

fn gains_watermark(old: &SourceOutline, new: &SourceOutline) -> bool {
    let [old, new] = [old, new].map(|own| own.definition.text_of("the event time") == Some(""));
    old && !new
}

/// What is wrong with the first file that would stop the run, because another was read under its name.
fn namesake(source: &Source, state: &SourceState) -> Option<Error> {
    if state.watermark == EventTime::END || source.is_endless {
        return None;
    }
    let connector = &source.connector;
    state.partitions.iter().find_map(|PartitionState { id, cursor, .. }| {
        let cursor = cursor
            .as_ref()
            .filter(|own| connector.offset_of(own).is_some() && connector.has_changed(id, own))?;
        connector.check_history(id, None, cursor).err()
    })
}

impl<'a> Comparison<'a> {
    pub(super) fn check_sources(&mut self) -> Result<(), String> {
        for (at, old) in self.was.sources.iter().enumerate() {
            if self.sources.contains(&Some(at)) {
                continue;
            }
            let mut tables = self.is.sources.iter().zip(&self.graph.sources).zip(&self.sources);
            if let Some(((new, _), _)) = tables.find(|((new, own), origin)| {
                origin.is_none() && !own.is_reloaded && overlap(old, new)
            }) {
                self.upgrade.forecast.warnings.push(format!(
                    "{} is a new table, so it reads again what {} has read, and those rows may be written twice. To avoid that, keep the old table, and let the new one read only what is new",
                    new.name, old.name
                ));
            } else if self.is.declared.contains(&old.name) {
                self.upgrade.forecast.warnings.push(format!(
                    "no query reads {} any more, so the job forgets how far it has read. A later one would read it from its start",
                    old.name
                ));
            }
        }
        let states = &mut self.upgrade.new.snapshot.sources;
        let sources = self.is.sources.iter().zip(&self.graph.sources).zip(&self.sources);
        for (((source, own), origin), state) in sources.zip(states) {
            match origin {
                Some(at) if self.was.sources[*at].origin != source.origin => {
                    return Err(format!(
                        "{} reads other topics than it did. Keep its topics, and read any others as a new table. Or give it a new name, and all are read from their start",
                        source.name
                    ));
                }
                Some(at) if !own.is_reloaded && is_nested(&self.was.sources[*at], source) => {
                    return Err(format!(
                        "the path of {} is now above or below its old one, so files that it has read would be read again. Keep its path, and read any other files as a new table",
                        source.name
                    ));
                }
                Some(at)
                    if self.was.sources[*at].root != source.root
                        && let Some(problem) = namesake(own, state) =>
                {
                    return Err(format!(
                        "{} would go on in its new path from where it was, but {problem}. If that is another file, read the new path as a new table",
                        source.name
                    ));
                }
                Some(at)
                    if state.watermark == EventTime::END
                        && gains_watermark(&self.was.sources[*at], source) =>
                {
                    self.upgrade.forecast.warnings.push(format!(
                        "{} ended before it had a WATERMARK, so each new row of it will be late. To read it anew, give it another name",
                        source.name
                    ));
                }
                // Had the job always been so, the rows in its text would have been given long ago.
                None if source.name.is_empty() => {
                    let given = PartitionState {
                        cursor: Some(Cursor::new("read")),
                        has_ended: true,
                        ..PartitionState::new(String::new(), 0)
                    };
                    *state = SourceState {
                        watermark: EventTime::END,
                        partitions: vec![given],
                        ..SourceState::default()
                    };
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A table that a node reads and that is new, or makes other rows of its records.
    pub(super) fn changed_table(&self, node: usize) -> Option<&'a str> {
        let has_changed = |index: &usize| {
            let new = &self.is.sources[*index];
            self.sources[*index].map_or(!new.name.is_empty(), |origin| {
                let old = &self.was.sources[origin].definition;
                new.definition
                    .parts()
                    .any(|(subject, text)| old.text_of(subject).is_some_and(|old| old != text))
            })
        };
        self.graph
            .upstream(node)
            .1
            .into_iter()
            .find(has_changed)
            .map(|index| &*self.is.sources[index].name)
    }
}
