//! What an upgrade and `inspect` must know of a job. Checkpoints store it, so its fields must stay.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidejoin_operators::{Range, Side};

use crate::Fingerprint;

/// The sources, the checkpointed operators, the joins and the sinks of a graph, each in its order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outline {
    /// One for each source.
    pub sources: Vec<SourceOutline>,
    /// One for each checkpointed operator, or `None` if it holds no rows.
    pub states: Vec<Option<Lineage>>,
    /// The names under which the joins are counted.
    pub joins: Vec<String>,
    /// One for each sink.
    pub sinks: Vec<SinkOutline>,
    /// The names of all tables, even those that no query reads. It is not stored.
    #[serde(skip)]
    pub declared: Vec<String>,
}

/// How a table is read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceOutline {
    /// It is empty for rows that the query itself gives.
    pub name: String,
    /// The options that give the cursors their meaning.
    pub origin: String,
    /// The path below which its files are known.
    pub root: Option<String>,
    /// What makes rows of the records. A part that only one of two jobs has is no difference.
    pub definition: Fingerprint,
    /// Whether its times come from the clock, so that it never gives the same rows again.
    pub is_clocked: bool,
}

/// What an operator's state is made from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lineage {
    /// A hash of the step and of all that it reads. It leaves out an interval that `can_move`.
    pub meaning: String,
    /// How far behind the least watermark of its sources the rows lie that the state depends on.
    /// With `None` it depends on all.
    pub reach: Option<i64>,
    /// One for each input port.
    pub inputs: Vec<InputOutline>,
    /// That of a join.
    pub interval: Option<Interval>,
}

/// An input of an operator.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InputOutline {
    /// What people call its rows.
    pub label: String,
    /// How far its watermark trails the frontier.
    pub lag: Option<i64>,
    /// The names of the stored columns, if the operator is a join that stores each side in a slot.
    pub columns: Option<Vec<String>>,
}

/// The times that a join pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interval {
    /// The right time less the left time.
    #[serde(with = "Ends")]
    pub range: Range,
    /// A hash of the comparisons of times that the range does not make, if it `can_move`.
    pub tests: u64,
    /// For each side, whether its rows wait for an answer that must be given only once.
    pub is_answered: [bool; 2],
    /// Whether a left row is done with at its first match.
    pub settles: bool,
    /// Whether the stored rows can carry on under another range.
    pub can_move: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Range")]
struct Ends {
    min: Option<i64>,
    max: Option<i64>,
}

impl Interval {
    /// How long after its own time a row of `side` can be matched.
    pub fn keep(&self, side: Side) -> Option<i64> {
        if side == Side::Left { self.range.max } else { self.range.reversed().max }
    }
}

/// What a sink is given, and where that goes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SinkOutline {
    /// The table's name.
    pub name: String,
    /// The options that say where it writes.
    pub place: String,
    /// The directory or the topic that it adds rows to, in one spelling whatever the options have.
    #[serde(default)]
    pub appends_to: Option<String>,
    /// A hash of what its queries compute.
    pub queries: String,
    /// A hash of each wait that its rows have, unless the checkpoint does not say.
    #[serde(default)]
    pub waits: Option<BTreeSet<String>>,
    /// The columns that its upserts go by and how they are written, unless the checkpoint does not say.
    #[serde(default)]
    pub key: Option<String>,
    /// Whether rows that it has written can be taken back.
    pub changes: bool,
}
