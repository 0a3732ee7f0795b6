//! Which joins take a file in no order as it lies, and partition its rows by key instead.
//!
//! Sorting such a file by time holds all of it too, and the join then looks for each row's key all over its
//! memory. But only the sort is within the limit on memory whatever the keys are, and only it can be resumed.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tidejoin_connectors::{Files, TableOptions};
use tidejoin_graph::{Graph, SourceStreams};
use tidejoin_operators::interval::Mode;
use tidejoin_operators::partitioned::Deciding;
use tidejoin_plan::{Node, Op};
use tidejoin_runtime::{Options, state_limit};

use super::build_side::Scans;

/// A shorter file is joined quickly either way.
const LEAST_BYTES: u64 = 1 << 20;

/// The tables of files, by their indices.
type Tables = BTreeMap<usize, (SourceStreams, Files)>;

/// A join with a key, whose right input is one file.
struct Candidate {
    right: usize,
    /// The tables that its left input is made from.
    left: Vec<usize>,
    /// The one of them whose rows it gets one by one, if that is one file.
    plain_left: Option<usize>,
    /// Whether neither input has a watermark, so that the join holds the whole file in any case.
    is_static: bool,
    is_chosen: Arc<OnceLock<()>>,
}

pub(super) struct Unordered<'a> {
    options: &'a [TableOptions],
    candidates: Vec<Candidate>,
}

/// Which right rows decide a left row's output, if the node is a join with a key in which nothing else does.
fn deciding(node: &Node) -> Option<Deciding> {
    match &node.op {
        Op::Lateral(all) if !all[0].join.strategy.keys.is_empty() => Some(Deciding::All),
        Op::Join(join) if !join.strategy.keys.is_empty() => {
            join.asof.as_ref().map(|_| match &join.strategy {
                strategy if strategy.searches => Deciding::All,
                strategy if strategy.looks_forward => Deciding::Earliest,
                _ => Deciding::Latest,
            })
        }
        Op::Modes(modes) if node.inputs.len() == 2 && !modes.keys[0].is_empty() => match modes.mode
        {
            Mode::Final if modes.conditions[1].is_empty() => Some(Deciding::Latest),
            Mode::First if modes.conditions[1].is_empty() => Some(Deciding::Earliest),
            Mode::First | Mode::Final | Mode::Nearest => Some(Deciding::All),
            _ => None,
        },
        _ => None,
    }
}

impl<'a> Unordered<'a> {
    pub fn new(options: &'a [TableOptions]) -> Self {
        Self { options, candidates: Vec::new() }
    }

    /// Takes note of a join that could be partitioned. The cell is set, before the run, if it is to be.
    pub fn offer(&mut self, node: &Node, scans: &Scans) -> Option<(Deciding, Arc<OnceLock<()>>)> {
        let lone_file =
            |node| scans.lone_table(node).filter(|table| self.options[*table].is_one_file());
        let deciding =
            deciding(node).filter(|_| !node.timing.changes && !node.inputs[1].timing.changes)?;
        let candidate = Candidate {
            right: lone_file(&node.inputs[1])?,
            left: node.inputs[0].tables().into_iter().collect(),
            plain_left: lone_file(&node.inputs[0]),
            is_static: node.timing.is_static,
            is_chosen: Arc::default(),
        };
        Some((deciding, Arc::clone(&self.candidates.push_mut(candidate).is_chosen)))
    }

    /// Whether partitions are quicker, and need not much more memory. It is `None` if that is not known.
    fn is_better(&self, candidate: &Candidate, files: &Tables, options: &Options) -> Option<bool> {
        let bytes =
            |table: &usize| files.get(table)?.1.bytes_in_memory(self.options[*table].length()?);
        let (_, right) = files.get(&candidate.right)?;
        if !(candidate.is_static || right.may_reorder())
            || self.options[candidate.right].length()? < LEAST_BYTES
        {
            return Some(false);
        }
        let memory = state_limit(options, 1);
        if !candidate.is_static && !right.would_sort(memory) {
            return Some(false);
        }
        // All the left rows wait for the end.
        let (left, right): (usize, _) =
            (candidate.left.iter().map(bytes).sum::<Option<_>>()?, bytes(&candidate.right)?);
        Some(
            left <= right
                && (candidate.is_static || left + right <= memory / 2 / self.candidates.len()),
        )
    }

    /// Looks at the start of each candidate's file.
    pub fn choose(&self, files: &mut Tables, graph: &mut Graph, options: &Options) {
        let is_alone =
            options.cluster.is_none() && options.processes.is_none_or(|count| count == 1);
        if options.state.is_some() || !is_alone || graph.is_prompt() {
            return;
        }
        for candidate @ Candidate { right, left, plain_left, is_chosen, .. } in &self.candidates {
            if self.is_better(candidate, files, options) != Some(true) {
                continue;
            }
            is_chosen.get_or_init(|| ());
            let name = &graph.source_mut(files[right].0).name;
            tracing::debug!("the rows of {name} are partitioned by key");
            left.iter().for_each(|table| graph.source_mut(files[table].0).is_read_first = true);
            for table in plain_left.iter().chain([right]) {
                if let Some((source, file)) =
                    files.get_mut(table).filter(|(_, file)| file.may_reorder())
                {
                    (file.is_order_ignored, graph.source_mut(*source).delay) = (true, None);
                }
            }
        }
    }
}
