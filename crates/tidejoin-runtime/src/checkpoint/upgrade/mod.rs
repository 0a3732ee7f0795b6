//! Works out how an edited job goes on from the old one's checkpoint.
//!
//! State that means the same in both jobs is kept. The rest is rebuilt by a [replay](super::replay), from
//! as far back as its lineage says. Whatever could lose a row or corrupt a result is refused.

mod sinks;
mod sources;

use std::collections::BTreeSet;

use tidejoin_graph::{
    Counts, Fingerprint, Graph, Interval, Lineage, Outline, StateName, format_duration,
};
use tidejoin_operators::{EventTime, Side};

use super::manifest::{OperatorState, Piece};
use super::{Manifest, Snapshot};

/// The remedy for an edit that cannot be made in place.
const SIDE_BY_SIDE: &str = "Add the new query with a table of its own to write to, and remove the old one in a later upgrade";
const SETTLE: &str = "Run the job as it was, stop it with Ctrl-C or SIGTERM, and upgrade then";

/// What an upgrade does with an operator's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It carries on.
    Kept,
    /// It is made anew from the input.
    Rebuilt,
    /// Nothing uses it.
    Dropped,
}

impl Verdict {
    /// Its name in output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kept => "kept",
            Self::Rebuilt => "rebuilt",
            Self::Dropped => "dropped",
        }
    }
}

/// An operator's state, and what becomes of it.
#[derive(Clone, Debug)]
pub struct Judged {
    /// The state's name.
    pub name: String,
    /// What it is made from.
    pub lineage: Lineage,
    /// What becomes of it.
    pub verdict: Verdict,
    /// Why, or with what effect.
    pub reason: String,
}

/// What an upgrade will do.
#[derive(Clone, Debug, Default)]
pub struct Forecast {
    /// The new job's states, and then the dropped ones.
    pub states: Vec<Judged>,
    /// Each table that is read again, with the number of its records.
    pub replayed: Vec<(String, u64)>,
    /// The ways in which the output near the cut differs from that of either job.
    pub warnings: Vec<String>,
}

impl Forecast {
    /// One line for each state and each table.
    pub fn lines(&self) -> Vec<String> {
        let states = self.states.iter().map(|Judged { name, verdict, reason, .. }| {
            format!("{}: the {name}{reason}", verdict.name())
        });
        states
            .chain(
                self.replayed
                    .iter()
                    .map(|(name, rows)| format!("read again: {rows} rows of {name}")),
            )
            .collect()
    }
}

pub(crate) struct Upgrade {
    pub old: Manifest,
    /// The checkpoint as the new job will have it, but for the state that is to be rebuilt.
    pub new: Manifest,
    pub forecast: Forecast,
    /// For each checkpointed operator that is rebuilt, the slots that it keeps all the same.
    pub(super) rebuilt: Vec<Option<Vec<usize>>>,
    /// The nodes that take part in the replay.
    pub(super) nodes: BTreeSet<usize>,
    /// For each source that does: the least event time that is needed, and what needs it.
    pub(super) cutoffs: Vec<Option<(EventTime, String)>>,
    /// The index and the name of each source that is replayed, and how many of those records were bad.
    pub(super) rejected: Vec<(usize, String, u64)>,
    /// Whether some sink's result can change, so that the kept state and the rebuilt must agree on every row.
    pub(super) has_changing_sink: bool,
}

/// A name without the number that tells it from an equal one.
fn stem(name: &str) -> &str {
    let numbered = name.strip_suffix(')').and_then(|rest| rest.rsplit_once(" ("));
    numbered.filter(|(_, number)| number.parse::<usize>().is_ok()).map_or(name, |(stem, _)| stem)
}

fn stores_alike(a: &Fingerprint, b: &Fingerprint) -> bool {
    let is_layout = |(subject, _): &(&str, &str)| *subject != "the range";
    a.parts().filter(is_layout).eq(b.parts().filter(is_layout))
}

/// For each of the `new` names, its index among the `old`. Those that repeat are matched in order, if
/// there are as many of them as before.
fn origins(old: Vec<&str>, new: Vec<&str>) -> Vec<Option<usize>> {
    let all = |names: &[&str], name: &str| {
        Vec::from_iter((0..names.len()).filter(|at| names[*at].eq_ignore_ascii_case(name)))
    };
    let origin = |(at, name): (usize, &&str)| {
        let (before, now) = (all(&old, name), all(&new, name));
        now.iter()
            .position(|own| *own == at)
            .filter(|_| before.len() == now.len())
            .map(|nth| before[nth])
    };
    new.iter().enumerate().map(origin).collect()
}

fn picked<T: Clone + Default>(old: &[T], origins: &[Option<usize>]) -> Vec<T> {
    origins
        .iter()
        .map(|origin| origin.and_then(|at| old.get(at).cloned()).unwrap_or_default())
        .collect()
}

/// The watermarks under which the `new` interval keeps just the waiting rows that the `old` one did.
fn sifting(state: &OperatorState, old: Interval, new: Interval) -> Option<Vec<EventTime>> {
    let mut watermarks = state.watermarks.clone();
    for side in Side::BOTH.into_iter().filter(|side| new.is_answered[*side]) {
        let watermark = &mut watermarks[side.other() as usize];
        *watermark = match (old.keep(side), new.keep(side)) {
            _ if *watermark == EventTime::END => EventTime::END,
            (Some(old), Some(new)) => watermark.trailing(old.checked_sub(new)?),
            (Some(_), None) => return None,
            (None, _) => EventTime::START,
        };
    }
    Some(watermarks)
}

/// An operator of the new job that holds rows.
struct Step<'a> {
    number: usize,
    node: usize,
    name: &'a StateName,
    lineage: &'a Lineage,
    /// A table that it reads and whose rows are not what they were.
    changed: Option<&'a str>,
}

struct Comparison<'a> {
    graph: &'a Graph,
    was: &'a Outline,
    is: &'a Outline,
    /// The index that each source and each sink had.
    sources: Vec<Option<usize>>,
    sinks: Vec<Option<usize>>,
    /// The old operators that hold rows and that no new one has claimed.
    unclaimed: Vec<(OperatorState, &'a Lineage)>,
    /// The nodes whose new waits are allowed for or warned of.
    retimed: Vec<usize>,
    upgrade: Upgrade,
}

impl Upgrade {
    /// Fails with the reason if the job cannot be upgraded.
    pub fn new(graph: &Graph, old: &Manifest) -> Result<Self, String> {
        let (Some(was), Some(is)) = (&old.outline, &graph.outline) else {
            return Err(format!(
                "it was taken by a release that did not record what its state is made from. {SETTLE}"
            ));
        };
        let [before, now] =
            [was, is].map(|own| Vec::from_iter(own.sources.iter().map(|source| &*source.name)));
        let sources = origins(before, now);
        let [before, now] =
            [was, is].map(|own| Vec::from_iter(own.sinks.iter().map(|sink| &*sink.name)));
        let mut sinks = origins(before, now);
        for (origin, sink) in sinks.iter_mut().zip(&is.sinks) {
            origin.take_if(|at| was.sinks[*at].place != sink.place);
        }
        let [before, now] =
            [was, is].map(|own| Vec::from_iter(own.joins.iter().map(String::as_str)));
        let (joins, counts) = (origins(before, now), &old.snapshot.counts);
        let counts = Counts {
            sources: picked(&counts.sources, &sources),
            joins: picked(&counts.joins, &joins),
            spans: picked(&counts.spans, &joins),
            sinks: picked(&counts.sinks, &sinks),
            refused: picked(&counts.refused, &sinks),
            ..counts.clone()
        };
        let snapshot = Snapshot {
            counts,
            sources: picked(&old.snapshot.sources, &sources),
            operators: Vec::new(),
            receipts: Vec::new(),
            ..old.snapshot
        };
        let carried = |(state, lineage): (&OperatorState, &'_ Option<Lineage>)| {
            let mut state = state.clone();
            state
                .pieces
                .iter_mut()
                .for_each(|piece| piece.workers = piece.workers.or(Some(old.workers)));
            lineage.is_some().then_some(state)
        };
        let states = old.snapshot.operators.iter().zip(&was.states);
        let unclaimed = states
            .filter_map(|(state, lineage)| carried((state, lineage)).zip(lineage.as_ref()))
            .collect();
        let upgrade = Self {
            old: old.clone(),
            new: Manifest { snapshot, ..old.clone() },
            forecast: Forecast::default(),
            rebuilt: vec![None; is.states.len()],
            nodes: BTreeSet::new(),
            cutoffs: vec![None; graph.sources.len()],
            rejected: Vec::new(),
            has_changing_sink: is.sinks.iter().any(|sink| sink.changes),
        };
        let retimed = Vec::new();
        let mut comparison =
            Comparison { graph, was, is, sources, sinks, unclaimed, retimed, upgrade };
        comparison.check_sources()?;
        comparison.check_sinks()?;
        comparison.judge_states()?;
        comparison.check_waits();
        comparison.check_settled()?;
        Ok(comparison.upgrade)
    }

    pub fn needs_replay(&self) -> bool {
        !self.nodes.is_empty()
    }
}

impl<'a> Comparison<'a> {
    /// Has the replay give a node the rows that lie up to `reach` behind the watermarks.
    fn need(&mut self, node: usize, reach: Option<i64>, what: String) {
        let ((nodes, sources), states) =
            (self.graph.upstream(node), &self.upgrade.new.snapshot.sources);
        let streams = sources.iter().filter(|index| !self.graph.sources[**index].is_reloaded);
        let least = streams.map(|index| states[*index].watermark).fold(EventTime::END, Ord::min);
        let cutoff = reach.map_or(EventTime::START, |reach| least.trailing(reach));
        for source in sources {
            let own = self.upgrade.cutoffs[source].get_or_insert((cutoff, what.clone()));
            if cutoff < own.0 {
                *own = (cutoff, what.clone());
            }
        }
        self.upgrade.nodes.extend(nodes);
    }

    fn claim(
        &mut self,
        is_wanted: impl Fn(&OperatorState, &Lineage) -> bool,
    ) -> Option<(OperatorState, &'a Lineage)> {
        let at = self.unclaimed.iter().position(|(state, lineage)| is_wanted(state, lineage))?;
        Some(self.unclaimed.remove(at))
    }

    fn judge_states(&mut self) -> Result<(), String> {
        let (names, mut edited) = (self.graph.state_names(), Vec::new());
        for (number, ((node, own), name)) in self.graph.stored().zip(&names).enumerate() {
            let watermarks = vec![EventTime::START; own.inputs.len()];
            self.upgrade
                .new
                .snapshot
                .operators
                .push(OperatorState { watermarks, ..Default::default() });
            let Some(lineage) = &self.is.states[number] else { continue };
            let step = Step { number, node, name, lineage, changed: self.changed_table(node) };
            let is_same = |state: &OperatorState, old: &Lineage| {
                step.changed.is_none()
                    && old.meaning == lineage.meaning
                    && old.interval.is_none_or(|old| Some(old) == lineage.interval)
                    && state.signature == name.signature
            };
            match self.claim(is_same) {
                Some(_) if self.follows_lookups(&step) => self.rebuild(
                    &step,
                    Vec::new(),
                    "a new sink gets its result with today's lookup tables",
                ),
                Some((state, _)) => self.keep(&step, state, ""),
                None => edited.push(step),
            }
        }
        for step in edited {
            match self.claim(|state, _| stem(&state.name) == stem(&step.name.name)) {
                Some((state, old)) => self.judge_edit(&step, state, old)?,
                None => self.rebuild(&step, Vec::new(), "it is new"),
            }
        }
        for (state, lineage) in std::mem::take(&mut self.unclaimed) {
            let rows: usize = state.sizes.iter().map(|size| size.rows).sum();
            self.note(&state.name, lineage, Verdict::Dropped, format!(", with {rows} rows"));
        }
        for (state, own) in self.upgrade.new.snapshot.operators.iter_mut().zip(&names) {
            (state.name, state.signature) = (own.name.clone(), own.signature.clone());
        }
        Ok(())
    }

    fn note(&mut self, name: &str, lineage: &Lineage, verdict: Verdict, reason: String) {
        self.upgrade.forecast.states.push(Judged {
            name: name.into(),
            lineage: lineage.clone(),
            verdict,
            reason,
        });
    }

    fn keep(&mut self, step: &Step<'_>, state: OperatorState, how: &str) {
        self.upgrade.new.snapshot.operators[step.number] = state;
        self.note(&step.name.name, step.lineage, Verdict::Kept, how.into());
    }

    fn rebuild(&mut self, step: &Step<'_>, kept_slots: Vec<usize>, why: &str) {
        let history = step
            .lineage
            .reach
            .map_or("all of its input, since nothing bounds it".into(), |reach| {
                format!("the rows from {} before the watermark", format_duration(reach.into()))
            });
        self.upgrade.rebuilt[step.number] = Some(kept_slots);
        self.warn_of_lookups(step);
        self.need(step.node, step.lineage.reach, format!("the {}", step.name.name));
        self.note(
            &step.name.name,
            step.lineage,
            Verdict::Rebuilt,
            format!(", because {why}. It needs {history}"),
        );
    }

    /// Decides on an operator that the old job had too, in another form.
    fn judge_edit(
        &mut self,
        step: &Step<'_>,
        mut state: OperatorState,
        old: &Lineage,
    ) -> Result<(), String> {
        let (name, new) = (&step.name.name, step.lineage);
        let other_change = match step.changed {
            Some(table) => Some(format!("the table {table} has changed")),
            None if old.meaning != new.meaning => {
                Some("its input or its conditions have changed".into())
            }
            None if !stores_alike(&state.signature, &step.name.signature) => {
                Some("it stores other columns".into())
            }
            None => None,
        };
        let intervals = old.interval.zip(new.interval).filter(|(old, new)| {
            old.range != new.range || (other_change.is_none() && old.tests != new.tests)
        });
        if let Some((was, is)) = intervals {
            let reads_it =
                |node: usize| node != step.node && self.graph.upstream(node).0.contains(&step.node);
            let feeds_state = self
                .graph
                .stored()
                .zip(&self.is.states)
                .any(|((node, _), own)| own.is_some() && reads_it(node));
            let has_written = self.feeds_old_sink(step);
            let (answers, has_spilled) =
                (is.is_answered.contains(&true), state.pieces.iter().any(|piece| piece.slot > 1));
            // The steps after it are rebuilt as if the interval had always been so, and it must agree.
            let can_move =
                is.can_move && other_change.is_none() && !has_spilled && !(answers && feeds_state);
            if let Some(sifted_by) = can_move.then(|| sifting(&state, was, is)).flatten() {
                let is_enough = |side: &Side| {
                    is.is_answered[*side]
                        || was
                            .keep(*side)
                            .is_none_or(|old| is.keep(*side).is_some_and(|new| new <= old))
                };
                let slots = Vec::from_iter(
                    Side::BOTH.into_iter().filter(is_enough).map(|side| side as usize),
                );
                if state.sifted_by.replace(sifted_by).is_some() {
                    return Err(format!(
                        "the job has taken no checkpoint since its last upgrade. {SETTLE}"
                    ));
                } else if slots.len() == 2 {
                    self.keep(step, state, ", under the new interval");
                } else {
                    state.pieces.retain(|piece: &Piece| slots.contains(&piece.slot));
                    self.upgrade.new.snapshot.operators[step.number] = state;
                    self.rebuild(step, slots, "its interval has grown");
                }
                self.retimed.push(step.node);
                return Ok(());
            }
            let is_plain = new.inputs.iter().any(|input| input.columns.is_some());
            if answers && has_written && !feeds_state && (is_plain || was.range.max != is.range.max)
            {
                let remedy = match is.can_move {
                    true if other_change.is_some() => {
                        "Change the interval in an upgrade of its own"
                    }
                    true if has_spilled => {
                        "Its state has spilled. Run the job as it was with more --memory, stop it, and upgrade then"
                    }
                    _ => SIDE_BY_SIDE,
                };
                return Err(format!(
                    "under its new interval, the {name} would answer some rows twice or never. {remedy}"
                ));
            }
        }
        if intervals.is_some()
            || !old
                .inputs
                .iter()
                .map(|input| input.lag)
                .eq(new.inputs.iter().map(|input| input.lag))
        {
            self.retimed.push(step.node);
            self.warn_of_other_times(&format!("the {name}"));
        }
        self.rebuild(
            step,
            Vec::new(),
            other_change.as_deref().unwrap_or("its interval has changed"),
        );
        Ok(())
    }

    fn warn_of_other_times(&mut self, what: &str) {
        self.upgrade.forecast.warnings.push(format!(
            "{what} gives its results at other times than it did, so those near the watermark may be written twice or not at all. To avoid that: {SIDE_BY_SIDE}"
        ));
    }

    /// A replay would pass over the output that the old job still owed for rows that it had read.
    fn check_settled(&self) -> Result<(), String> {
        let Upgrade { old, forecast, .. } = &self.upgrade;
        let owes = old.snapshot.has_backlog
            || old.snapshot.is_deferring
            || old.snapshot.operators.iter().any(|state| state.sifted_by.is_some());
        let is_all_kept = !self.upgrade.needs_replay()
            && forecast.states.iter().all(|state| state.verdict == Verdict::Kept);
        match owes && !is_all_kept {
            true if old.snapshot.is_deferring => Err(
                "it holds rows that a spilled step has not yet worked on. Run the job as it was with more --memory and stop it, \
                 or to the end of its input with --at-end suspend, and upgrade then".into()
            ),
            true => {
                Err(format!("it holds rows that the job has read and not yet worked on. {SETTLE}"))
            }
            false => Ok(()),
        }
    }
}
