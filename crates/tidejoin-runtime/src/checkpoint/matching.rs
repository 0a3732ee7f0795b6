//! Decides whether a job may resume from a checkpoint, and which state each operator gets.
//!
//! The job must have the same text or the same meaning. Each operator then finds its state by name,
//! and takes it only if the signature says that the bytes will be read as they were written.

use tidejoin_graph::{Graph, Role, StateName};

use super::Manifest;

/// How the job differs from the one that took the checkpoint, if it is another job.
pub(crate) fn difference(graph: &Graph, manifest: &Manifest) -> Option<String> {
    let (text, before) = (&graph.fingerprint, &manifest.fingerprint);
    let in_text = text.difference(before)?;
    if manifest.meaning.parts().next().is_none() {
        return Some(in_text);
    }
    let subject = graph.meaning.changed_subject(&manifest.meaning)?;
    Some(text.change_of(subject, before).unwrap_or(in_text))
}

/// Puts the checkpoint's operators in the graph's order, or says why they do not fit it.
pub(crate) fn match_state(graph: &Graph, manifest: &mut Manifest) -> Result<(), String> {
    let mut stored = std::mem::take(&mut manifest.snapshot.operators);
    let nodes = graph.nodes.iter().filter(|node| matches!(node.role, Role::Operator(Some(_), _)));
    for (StateName { name, signature }, node) in graph.state_names().into_iter().zip(nodes) {
        let found = stored.iter().position(|state| state.name == name || state.name.is_empty());
        let mut state = stored.remove(found.ok_or(format!("it has no state for the {name}"))?);
        if state.name.is_empty()
            || (graph.outline.is_none() && state.signature.parts().next().is_none())
        {
            (state.name, state.signature) = (name, signature);
        } else if let Some(difference) = signature.difference(&state.signature) {
            return Err(format!("in the state of the {name}, {difference}"));
        }
        if state.watermarks.len() != node.inputs.len() {
            return Err(format!("the {} had another number of inputs", state.name));
        }
        manifest.snapshot.operators.push(state);
    }
    match stored.first().map(|state| state.name.as_str()) {
        Some("") => Err("it has state for more operators than the job has".into()),
        Some(name) => Err(format!("it has state for the {name}, which the job would lose")),
        None => Ok(()),
    }
}
