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
use tidejoin_plan::{Node, Op, Plan};
use tidejoin_runtime::{Options, state_limit};

use super::build_side::{scans, table_of};

/// A join whose right input is one file.
struct Candidate {
    right: usize,
    /// The tables that its left input is made from.
    left: Vec<usize>,
    /// The one of them whose rows it gets one by one, if that is one file.
    plain_left: Option<usize>,
    is_chosen: Arc<OnceLock<()>>,
}

pub(super) struct Unordered<'a> {
    options: &'a [TableOptions],
    scans: Vec<usize>,
    candidates: Vec<Candidate>,
}

/// Which right rows decide a left row's output, if nothing else does.
fn deciding(node: &Node) -> Option<Deciding> {
    match &node.op {
        Op::Lateral(_) => Some(Deciding::All),
        Op::Join(join) => join.asof.as_ref().map(|_| match &join.strategy {
            strategy if strategy.searches => Deciding::All,
            strategy if strategy.looks_forward => Deciding::Earliest,
            _ => Deciding::Latest,
        }),
        Op::Modes(modes) if node.inputs.len() == 2 => match modes.mode {
            Mode::Final if modes.conditions[1].is_empty() => Some(Deciding::Latest),
            Mode::First if modes.conditions[1].is_empty() => Some(Deciding::Earliest),
            Mode::First | Mode::Final | Mode::Nearest => Some(Deciding::All),
            _ => None,
        },
        _ => None,
    }
}

impl<'a> Unordered<'a> {
    pub fn new(plan: &Plan, options: &'a [TableOptions]) -> Self {
        Self { options, scans: scans(plan), candidates: Vec::new() }
    }

    /// The table of a node, if it is one file that nothing else reads.
    fn lone_file(&self, node: &Node) -> Option<usize> {
        table_of(node).filter(|table| {
            let options = &self.options[*table];
            self.scans[*table] == 1 && !options.is_endless && !options.has_several_files()
        })
    }

    /// Takes note of a join that could be partitioned. The cell is set, before the run, if it is to be.
    pub fn offer(&mut self, node: &Node) -> Option<(Deciding, Arc<OnceLock<()>>)> {
        let deciding = deciding(node).filter(|_| !node.timing.changes)?;
        let candidate = Candidate {
            right: self.lone_file(&node.inputs[1])?,
            left: node.inputs[0].tables().into_iter().collect(),
            plain_left: self.lone_file(&node.inputs[0]),
            is_chosen: Arc::default(),
        };
        Some((deciding, Arc::clone(&self.candidates.push_mut(candidate).is_chosen)))
    }

    /// Looks at the start of each candidate's file. `files` is by table.
    pub fn choose(
        &self,
        files: &mut BTreeMap<usize, (SourceStreams, Files)>,
        graph: &mut Graph,
        options: &Options,
    ) {
        let is_alone =
            options.cluster.is_none() && options.processes.is_none_or(|count| count == 1);
        let is_prompt =
            graph.sources.iter().any(|own| own.is_endless || own.rows_per_second.is_some());
        if options.state.is_some() || !is_alone || is_prompt {
            return;
        }
        let memory = OnceLock::new();
        let memory = || *memory.get_or_init(|| state_limit(options, 1));
        for Candidate { right, left, plain_left, is_chosen } in &self.candidates {
            let length =
                |table: &usize| files.get(table).and_then(|_| self.options[*table].length());
            let may_sort = files.get(right).is_some_and(|(_, file)| file.may_reorder());
            // All the left rows wait for the end.
            let is_smaller = || {
                left.iter()
                    .map(length)
                    .sum::<Option<u64>>()
                    .is_some_and(|left| Some(left) <= length(right))
            };
            let bytes = (may_sort && is_smaller()).then(|| files[right].1.bytes_to_sort(memory()));
            if bytes.flatten().is_none_or(|bytes| bytes > memory() / 2 / self.candidates.len()) {
                continue;
            }
            is_chosen.get_or_init(|| ());
            let name = &graph.source_mut(files[right].0).name;
            tracing::debug!("{name} is in no order, so its rows are partitioned by key");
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
