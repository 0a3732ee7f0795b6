//! Reads a checkpoint without its job, and without disturbing a run that is using it.

use std::sync::Arc;

use tidejoin_graph::{Fingerprint, Graph, Interval, SourceStats, wall_time};
use tidejoin_operators::join::waiting_rows;
use tidejoin_operators::{Error, EventTime, Keyed, Result, Rows, Share, Size};

use super::manifest::OperatorState;
use super::{Forecast, Manifest, Store, Upgrade};

/// The latest checkpoint of a job.
pub struct Checkpoint {
    store: Arc<Store>,
    manifest: Manifest,
}

/// What an operator holds of one of its inputs.
pub struct HeldRows<'a> {
    /// Its name, which no other has.
    pub name: String,
    /// The input's.
    pub input: &'a str,
    /// What the operator counted, with the rows that it had not yet freed.
    pub size: Size,
    /// The names of the stored columns, if the rows can be [listed](Checkpoint::rows).
    pub columns: Option<&'a [String]>,
    state: &'a OperatorState,
    port: usize,
    interval: Option<Interval>,
}

/// A table's name, its counts, its watermark, and the id, the cursor and the watermark of each partition.
type Table<'a> =
    (String, SourceStats, EventTime, Vec<(&'a str, Option<serde_json::Value>, EventTime)>);

impl Checkpoint {
    /// Calls `read` with the latest checkpoint, and again if a run has replaced that meanwhile.
    pub fn with<T>(state: &str, read: impl Fn(&Self) -> Result<T>) -> Result<T> {
        let none = || {
            Error::invalid(format!(
                "there is no checkpoint in {state}. Give what a job had as its --state"
            ))
        };
        if !state.contains("://") && !std::path::Path::new(state).is_dir() {
            return Err(none());
        }
        let store = Arc::new(Store::open(state, Box::new(|| Ok(())))?);
        for _ in 0..10 {
            let manifest = store.latest()?.filter(|own| own.checkpoint > 0).ok_or_else(none)?;
            let number = manifest.number;
            match read(&Self { store: Arc::clone(&store), manifest }) {
                Err(_) if store.numbers()?.into_iter().max() > Some(number) => {}
                outcome => return outcome,
            }
        }
        Err(Error::failed(
            "the job replaces its checkpoints faster than they can be read. Stop it, or give it a longer --checkpoint-interval",
        ))
    }

    /// How many checkpoints the job has taken, on how many workers, and whether it has finished.
    pub fn progress(&self) -> (u64, usize, bool) {
        (self.manifest.checkpoint, self.manifest.workers, self.manifest.is_finished())
    }

    /// The job's statements and options, which have no credentials.
    pub fn job(&self) -> &Fingerprint {
        &self.manifest.fingerprint
    }

    /// The tables that are read. Those of a checkpoint that has no names are numbered.
    pub fn tables(&self) -> Vec<Table<'_>> {
        let (snapshot, outline) = (&self.manifest.snapshot, self.manifest.outline.as_ref());
        let tables = snapshot.sources.iter().zip(&snapshot.counts.sources).enumerate().map(
            |(index, (state, counts))| {
                let name = outline
                    .map_or(format!("source {}", index + 1), |own| own.sources[index].name.clone());
                let partitions = state.partitions.iter().map(|own| {
                    (
                        &*own.id,
                        own.cursor.as_ref().and_then(|cursor| cursor.read().ok()),
                        own.watermark,
                    )
                });
                (name, counts.clone().into(), state.watermark, partitions.collect())
            },
        );
        tables.filter(|table: &Table<'_>| !table.0.is_empty()).collect()
    }

    /// What each operator holds of each input. A checkpoint of format 1 does not say.
    pub fn held(&self) -> Vec<HeldRows<'_>> {
        let lineages = self.manifest.outline.iter().flat_map(|outline| &outline.states);
        let mut all = Vec::new();
        for (state, lineage) in self.manifest.snapshot.operators.iter().zip(lineages) {
            let Some(lineage) = lineage else { continue };
            let is_plain = state.pieces.iter().all(|piece| piece.slot <= 1);
            all.extend(lineage.inputs.iter().enumerate().map(|(port, input)| HeldRows {
                name: if lineage.inputs.len() == 1 {
                    state.name.clone()
                } else {
                    format!("{}, input {}", state.name, port + 1)
                },
                input: &input.label,
                size: state.sizes.get(port).copied().unwrap_or_default(),
                columns: input.columns.as_deref().filter(|_| is_plain),
                state,
                port,
                interval: lineage.interval,
            }));
        }
        all
    }

    /// The rows that can still match, a page at a time, of something that has [`HeldRows::columns`].
    pub fn rows<R: Rows>(
        &self,
        held: &HeldRows<'_>,
    ) -> Result<impl Iterator<Item = Result<Keyed<R>>>> {
        let Interval { range, settles, .. } =
            held.interval.filter(|_| held.columns.is_some()).ok_or_else(|| {
                Error::invalid(
                    "only the rows of an interval join that has not spilled can be listed",
                )
            })?;
        let (parts, port) =
            (held.state.read(&self.store, self.manifest.workers, Share::new(0, 1))?, held.port);
        let watermarks = held.state.sifted_by.clone().unwrap_or(held.state.watermarks.clone());
        Ok(parts
            .into_iter()
            .filter(move |part| part.slot == port)
            .map(move |part| waiting_rows(part, range, settles, &watermarks)))
    }

    /// What `--upgrade` would do for this graph. It fails as that would.
    pub fn forecast(&self, graph: &Graph) -> Result<Forecast> {
        let mut upgrade = Upgrade::new(graph, &self.manifest)
            .map_err(|problem| self.store.not_upgraded(&problem))?;
        upgrade.replay(graph)?;
        Ok(upgrade.forecast)
    }

    /// Copies it, as the checkpoint of another job. Output that is not yet published stays with this one,
    /// and the result says whether there may be any.
    pub fn copy(&self, to: &str) -> Result<bool> {
        let (target, mut copy) = (Store::open(to, Box::new(|| Ok(())))?, self.manifest.clone());
        let _lock = target.lock()?;
        if target.latest()?.is_some_and(|own| own.checkpoint > 0) {
            return Err(Error::invalid(format!(
                "{to} has a checkpoint already. Give a new place for the copy"
            )));
        }
        let has_receipts = !std::mem::take(&mut copy.snapshot.receipts).is_empty();
        let number = target.numbers()?.into_iter().max().unwrap_or_default();
        // An empty manifest comes first, since data files with none count as damage.
        target.commit(&Manifest { number: number + 1, ..Manifest::default() })?;
        copy.snapshot
            .files()
            .into_iter()
            .try_for_each(|file| self.store.copy_data(file, &target))?;
        let generation = copy.generation + 1;
        target.claim(&Manifest {
            job: format!("{:x}", wall_time().0),
            number: number + 2,
            generation,
            ..copy
        })?;
        Ok(has_receipts)
    }
}
