//! Partitions in a checkpoint. Their pages are copied as they are, in both directions.
//!
//! Each partition is a header with no rows, then its state, then its journal. These have slots of
//! their own, so any other slot is the state of a worker that had not spilled.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Memory;
use super::partition::{Input, Page, Partition, Piece, Watermarks, loaded_bytes};
use crate::{
    Batch, Contents, EventTime, Part, Redistribution, Result, Saved, Share, Size, decode, encode,
};

const HEADER: usize = 1_000_000;
/// The marks start with the operator's own slot.
const STATE: usize = HEADER + 1;
/// The marks are the port and the watermarks.
const JOURNAL: usize = HEADER + 2;

#[derive(Serialize, Deserialize)]
struct Header {
    ranks: (u64, u64),
    watermarks: Vec<EventTime>,
    sizes: Vec<Size>,
}

fn piece(slot: usize, contents: Contents, marks: &impl Serialize, more: &[u8]) -> Result<Saved> {
    let mut bytes = Vec::new();
    encode(marks, &mut bytes)?;
    bytes.extend(more);
    Ok(Saved { slot, redistribution: Redistribution::ByKey, contents, marks: bytes })
}

/// New pages are numbered from `next_page`.
pub(super) fn save(partitions: &mut [Partition], next_page: &mut u64) -> Result<Vec<Saved>> {
    let mut contents = |page: &mut Page| match page.number {
        Some(number) => Contents::Known(number),
        None => {
            *next_page += 1;
            Contents::Page(*page.number.insert(*next_page), page.rows.clone())
        }
    };
    let mut saved = Vec::new();
    for Partition { keys, watermarks, sizes, state, journal, .. } in partitions {
        let header =
            Header { ranks: keys.ranks(), watermarks: watermarks.to_vec(), sizes: sizes.clone() };
        saved.push(piece(HEADER, Contents::Once(Batch::new(Vec::<u8>::new())), &header, &[])?);
        for Piece { slot, marks, page } in state {
            saved.push(piece(STATE, contents(page), slot, marks)?);
        }
        for Input { port, watermarks, page } in journal {
            saved.push(piece(JOURNAL, contents(page), &(port, &watermarks[..]), &[])?);
        }
    }
    Ok(saved)
}

pub(super) fn is_spilled(part: &Part) -> bool {
    part.slot >= HEADER
}

/// Partitions for all the keys of `share`. Any state that was not spilled had these `watermarks`.
pub(super) fn restore(
    parts: Vec<Part>,
    watermarks: &Watermarks,
    share: Share,
    memory: &Memory,
) -> Result<Vec<Partition>> {
    let (mut partitions, mut plain, mut is_own) = (Vec::<Partition>::new(), Vec::new(), false);
    for part in parts {
        let mut marks = &part.marks[..];
        match (part.slot, partitions.last_mut().filter(|_| is_own)) {
            (HEADER, _) => {
                let Header { ranks, watermarks, sizes } = decode(&mut marks)?;
                is_own = share.within(ranks).is_some();
                partitions.extend(share.within(ranks).map(|keys| Partition {
                    sizes,
                    is_restored: true,
                    ..Partition::new(keys, watermarks.into())
                }));
            }
            (STATE, Some(partition)) => {
                let (slot, page) = (decode(&mut marks)?, Page::write(&part.rows, memory)?);
                partition.state.push(Piece { slot, marks: marks.to_vec(), page });
            }
            (JOURNAL, Some(partition)) => {
                let (port, watermarks): (_, Vec<_>) = decode(&mut marks)?;
                let page = Page::write(&part.rows, memory)?;
                partition.journal.push_back(Input { port, watermarks: watermarks.into(), page });
            }
            (STATE | JOURNAL, None) => {}
            _ => plain.push(Piece::write(part, memory)?),
        }
    }

    // The keys that are in no partition were those of workers that had not spilled.
    partitions.sort_by_key(|partition| partition.keys.ranks());
    let ends = [0].into_iter().chain(partitions.iter().map(|own| own.keys.ranks().1));
    let starts = partitions.iter().map(|own| own.keys.ranks().0).chain([u64::MAX]);
    let gaps = Vec::from_iter(ends.zip(starts).filter_map(|ranks| share.within(ranks)));
    let sizes = plain.iter().map(|piece| &piece.page.rows);
    let size = sizes.map(|rows| Size { rows: rows.count(), bytes: loaded_bytes(rows) }).sum();
    for keys in gaps {
        let mut gap = Partition::new(keys, Arc::clone(watermarks));
        (gap.state, gap.sizes[0], gap.is_restored) = (plain.clone(), size, true);
        partitions.push(gap);
    }
    partitions.sort_by_key(|partition| partition.keys.ranks());
    Ok(partitions)
}
