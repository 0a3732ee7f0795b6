//! Describes a graph for the upgrades of its checkpoints.

use tidejoin_connectors::TableOptions;
use tidejoin_graph::{Graph, Lineage, Outline, SinkOutline, Source, SourceOutline};
use tidejoin_plan::{Column, Plan};

use super::Builder;
use super::output::appends_to;

impl Builder<'_> {
    /// Gives the checkpointed operators that have been added since the last call this lineage.
    pub(super) fn trace(&mut self, lineage: impl FnOnce() -> Option<Lineage>) {
        let count = if self.has_state { self.graph.stored().count() } else { 0 };
        if self.lineages.len() < count {
            self.lineages.resize(count, lineage());
        }
    }

    /// Records which of the `columns` each input of the latest operator stores.
    pub(super) fn trace_columns(&mut self, columns: &[Column], stored: &[(Vec<usize>, usize)]) {
        let inputs = self.lineages.last_mut().into_iter().flatten().flat_map(|own| &mut own.inputs);
        for (input, (indices, _)) in inputs.zip(stored) {
            let (prefix, names) =
                (format!("{}.", input.label), indices.iter().map(|index| &columns[*index].name));
            input.columns =
                Some(names.map(|name| name.strip_prefix(&prefix).unwrap_or(name).into()).collect());
        }
    }
}

pub(super) fn of(
    plan: &Plan,
    targets: &[TableOptions],
    graph: &Graph,
    mut states: Vec<Option<Lineage>>,
) -> Outline {
    for ((_, node), lineage) in graph.stored().zip(&mut states) {
        let inputs = lineage.iter_mut().flat_map(|own| &mut own.inputs);
        inputs.zip(&node.inputs).for_each(|(own, input)| own.lag = input.lag);
    }
    let source = |source: &Source| {
        let table = plan.tables.iter().find(|table| table.name == source.name);
        let mut outline =
            table.map_or_else(SourceOutline::default, |table| plan.source_outline(table));
        outline.definition.add("the reloading", source.is_reloaded.to_string());
        SourceOutline { root: source.connector.root(), ..outline }
    };
    let sink =
        |(sink, target)| SinkOutline { appends_to: appends_to(target), ..plan.sink_outline(sink) };
    Outline {
        sources: graph.sources.iter().map(source).collect(),
        states,
        declared: plan.tables.iter().map(|table| table.name.clone()).collect(),
        joins: graph.joins.iter().map(|(name, _)| name.clone()).collect(),
        sinks: plan.sinks.iter().zip(targets).map(sink).collect(),
    }
}
