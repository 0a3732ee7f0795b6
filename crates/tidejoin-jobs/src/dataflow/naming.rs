//! The names and the signatures of state. A checkpoint stores both, so their wording must stay.

use tidejoin_graph::{Fingerprint, StateName};
use tidejoin_plan::{Column, ColumnId, Node, listed, type_text};

/// Collects the name and the signature of a node's state.
pub(super) struct Naming(StateName);

impl Naming {
    /// `kind` is what the node does, and `keys` are what it does that by.
    pub fn new(kind: &str, node: &Node, keys: &[ColumnId]) -> Self {
        let inputs =
            node.inputs.iter().map(|input| Vec::from_iter(input.identity.tables.clone()).join("+"));
        let mut labels = Vec::from_iter(keys.iter().map(|key| key.label.as_str()));
        labels.sort_unstable();
        let by = if keys.is_empty() { String::new() } else { format!(" by {}", labels.join(", ")) };
        let of = if node.inputs.is_empty() { "" } else { " of " };
        let name = format!("{kind}{of}{}{by}", Vec::from_iter(inputs).join(" and "));
        Self(StateName { name, signature: Fingerprint::default() }).with("the key", listed(keys))
    }

    /// Adds a part to the signature.
    pub fn with(mut self, subject: impl Into<String>, text: impl ToString) -> Self {
        self.0.signature.add(subject, text.to_string());
        self
    }

    /// Adds the stored columns, in their order and with their types.
    pub fn with_columns<'a>(
        self,
        subject: impl Into<String>,
        columns: impl Iterator<Item = (&'a ColumnId, &'a Column)>,
    ) -> Self {
        self.with(
            subject,
            listed(columns.map(|(id, column)| format!("{id}:{}", type_text(&column.data_type)))),
        )
    }

    /// Adds how many columns of position a row stores. A position starts with its table's number.
    pub fn with_positions(self, subject: impl Into<String>, count: usize, input: &Node) -> Self {
        let tables = input.tables().into_iter().filter(|_| count > 0);
        self.with(subject, format!("{count} in the tables numbered {}", listed(tables)))
    }

    pub fn finish(self) -> StateName {
        self.0
    }
}
