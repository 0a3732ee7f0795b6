//! An operator whose keys are all on disk, in partitions that each fit in memory.
//!
//! New input only goes into the partitions' journals. A *sweep* then takes each partition in turn:
//! it restores an operator from the state, replays the journal into that, and stores the state again.
//! A sweep costs as much as the whole state, so it waits until the journals are larger than that.

use std::sync::Arc;

use super::Account;
use super::partition::{Partition, Piece, Watermarks, deal, parts_of};
use crate::{Batch, EventTime, Keyed, Operator, Output, Part, Progress, Result, Rows, Size};

/// The most parts into which a partition is divided at once. Each part looks through all the rows.
const MOST_PARTS: usize = if cfg!(test) { 3 } else { 64 };
/// A checkpoint waits for the partition that is loaded, so none should be larger than this.
const MOST_PARTITION_BYTES: usize = 256 << 20;
/// The journals may always grow to this many times the memory, but to no more than these bytes.
const JOURNAL_PER_MEMORY: usize = 32;
const ALWAYS_JOURNAL_BYTES: usize = 4 << 30;
/// Input is collected until there is at least this much for each partition.
const LEAST_WRITE_BYTES: usize = if cfg!(test) { 100 } else { 8 << 10 };

/// What a sweep needs of its owner.
pub(super) struct Context<'a> {
    pub build: &'a dyn Fn() -> Result<Box<dyn Operator>>,
    pub account: &'a Account,
    pub watermarks: &'a Watermarks,
}

pub(super) fn sizes_of(operator: &dyn Operator, ports: usize) -> impl Iterator<Item = Size> {
    (0..ports).map(|port| operator.size(port))
}

pub(super) fn bytes_of(operator: &dyn Operator, ports: usize) -> usize {
    sizes_of(operator, ports).sum::<Size>().bytes
}

pub(super) struct Spilled<R> {
    /// In the order of their keys, with no gap.
    pub partitions: Vec<Partition>,
    /// The memory that it may use.
    pub allowance: usize,
    /// The input that is in no journal yet, by port, and the watermarks before the first of it.
    buffer: Option<(Vec<Vec<Keyed<R>>>, Watermarks)>,
    buffer_bytes: usize,
    /// The size of the input since the last sweep, and of the state after that.
    deferred_bytes: usize,
    pub sizes: Vec<Size>,
    /// The partition that a sweep is at, and its operator if that is loaded.
    next: usize,
    loaded: Option<Box<dyn Operator>>,
}

impl<R: Rows> Spilled<R> {
    pub fn new(partitions: Vec<Partition>, allowance: usize) -> Self {
        let mut spilled = Self {
            deferred_bytes: partitions.iter().map(Partition::journal_bytes).sum(),
            partitions,
            allowance,
            buffer: None,
            buffer_bytes: 0,
            sizes: Vec::new(),
            next: 0,
            loaded: None,
        };
        spilled.measure();
        spilled
    }

    /// Spills an idle operator, which has the keys of `whole`.
    pub fn of(
        operator: Box<dyn Operator>,
        mut whole: Partition,
        context: &Context<'_>,
        out: &mut Output,
    ) -> Result<Self> {
        whole.sizes = sizes_of(&*operator, whole.sizes.len()).collect();
        let mut spilled = Self::new(vec![whole], context.account.share());
        spilled.unload(operator, context, out)?;
        spilled.measure();
        Ok(spilled)
    }

    fn measure(&mut self) {
        let ports = 0..self.partitions.first().map_or(0, |first| first.sizes.len());
        let total = |port: usize| self.partitions.iter().map(|own| own.sizes[port]).sum();
        self.sizes = ports.map(total).collect();
    }

    pub fn state_bytes(&self) -> usize {
        self.sizes.iter().map(|size| size.bytes).sum()
    }

    fn journal_limit(&self) -> usize {
        let always = self.allowance.saturating_mul(JOURNAL_PER_MEMORY).min(ALWAYS_JOURNAL_BYTES);
        always.max(2 * self.state_bytes())
    }

    /// Whether the journals are at this many percent of their limit.
    pub fn is_filled_to(&self, percent: usize) -> bool {
        self.deferred_bytes >= self.journal_limit() / 100 * percent
    }

    /// Whether a sweep can stop for a checkpoint. That would write shared pages once for each part.
    pub fn can_pause(&self) -> bool {
        self.loaded.is_none() && !self.partitions.iter().any(|own| own.shares_pages)
    }

    pub fn push(&mut self, port: usize, rows: Keyed<R>, context: &Context<'_>) -> Result<()> {
        let watermarks = context.watermarks;
        let empty = || (vec![Vec::new(); watermarks.len()], Arc::clone(watermarks));
        self.buffer_bytes += rows.bytes();
        self.deferred_bytes += rows.bytes();
        self.buffer.get_or_insert_with(empty).0[port].push(rows);
        let least = self.partitions.len() * LEAST_WRITE_BYTES;
        if self.buffer_bytes > least.max(self.partition_limit() / 2) {
            self.write_buffer(context)?;
        }
        Ok(())
    }

    pub fn write_buffer(&mut self, context: &Context<'_>) -> Result<()> {
        let Some((ports, watermarks)) = self.buffer.take() else { return Ok(()) };
        self.buffer_bytes = 0;
        ports.into_iter().enumerate().try_for_each(|(port, batches)| {
            deal(&batches, (port, &watermarks), &mut self.partitions, context.account.memory())
        })
    }

    fn partition_limit(&self) -> usize {
        self.allowance.clamp(1, MOST_PARTITION_BYTES)
    }

    /// Does a part of a sweep, and is idle once no partition is behind.
    pub fn sweep(&mut self, context: &Context<'_>, out: &mut Output) -> Result<Progress> {
        if let Some(operator) = self.loaded.take() {
            return self.replay(operator, context, out).map(|()| Progress::Busy);
        }
        self.write_buffer(context)?;
        let mut turns = (self.next..self.partitions.len()).chain(0..self.next);
        let Some(next) = turns.find(|at| self.partitions[*at].is_behind(context.watermarks)) else {
            (self.next, self.deferred_bytes) = (0, 0);
            self.measure();
            return Ok(Progress::Idle);
        };
        self.next = next;
        self.load(context).map(|()| Progress::Busy)
    }

    fn load(&mut self, context: &Context<'_>) -> Result<()> {
        let partition = &mut self.partitions[self.next];
        let count = partition.state_bytes() / self.allowance.max(1);
        let rows = partition.state.iter().map(|piece| piece.page.rows.count()).sum();
        if partition.is_restored && count.min(rows) > 1 {
            return self.divide_unloaded(count.min(rows) + 1, context);
        }
        let (mut operator, state) = ((context.build)()?, std::mem::take(&mut partition.state));
        let parts = state.iter().map(Piece::part).collect();
        operator.restore(&partition.watermarks, parts, partition.keys)?;
        self.loaded = Some(operator);
        Ok(())
    }

    /// Divides a partition that was saved when there was more memory. Each part gets all its pages.
    fn divide_unloaded(&mut self, count: usize, context: &Context<'_>) -> Result<()> {
        let whole = &self.partitions[self.next];
        let part = |size: &Size| Size { rows: size.rows / count, bytes: size.bytes / count };
        let parts = whole.keys.divide(count).map(|keys| Partition {
            state: whole.state.clone(),
            sizes: whole.sizes.iter().map(part).collect(),
            is_restored: true,
            shares_pages: true,
            ..Partition::new(keys, Arc::clone(&whole.watermarks))
        });
        self.replace(parts.collect(), context)
    }

    /// Puts its parts in the place of the next partition, and gives them its journal.
    fn replace(&mut self, mut parts: Vec<Partition>, context: &Context<'_>) -> Result<()> {
        for input in std::mem::take(&mut self.partitions[self.next].journal) {
            let (rows, memory) = (input.page.rows.into_keyed::<R>()?, context.account.memory());
            deal(&[rows], (input.port, &input.watermarks), &mut parts, memory)?;
        }
        self.partitions.splice(self.next..=self.next, parts);
        Ok(())
    }

    /// Takes the loaded operator one step on.
    fn replay(
        &mut self,
        mut operator: Box<dyn Operator>,
        context: &Context<'_>,
        out: &mut Output,
    ) -> Result<()> {
        let (limit, partition) = (self.partition_limit(), &mut self.partitions[self.next]);
        if operator.work(out)? == Progress::Idle {
            let bytes = bytes_of(&*operator, partition.sizes.len());
            let next = partition.journal.front();
            let wanted = next.map_or(context.watermarks, |input| &input.watermarks).iter();
            let wanted: Watermarks =
                wanted.zip(&*partition.watermarks).map(|(new, old)| *new.max(old)).collect();
            if wanted != partition.watermarks {
                operator.advance(&wanted);
                partition.watermarks = wanted;
            } else if bytes <= (limit + limit / 4).max(partition.indivisible_bytes)
                && let Some(input) = partition.journal.pop_front()
            {
                let (rows, _) = Keyed::<R>::restored(input.page.rows, partition.keys, |_, _| true)?;
                if rows.count() > 0 {
                    operator.push(input.port, Batch::keyed(rows), out)?;
                }
            } else {
                return self.unload(operator, context, out);
            }
        }
        self.loaded = Some(operator);
        Ok(())
    }

    /// Into how many parts the next partition must be divided, so that each still fits once it has
    /// grown by all that its journal may get.
    fn parts_needed(&self) -> usize {
        let (partition, limit) = (&self.partitions[self.next], self.partition_limit() as f64);
        let bytes = partition.state_bytes() as f64;
        let expected = match partition.journal_bytes() {
            0 => bytes * (1.0 + self.journal_limit() as f64 / self.state_bytes().max(1) as f64),
            rest => bytes + rest as f64,
        };
        let is_divisible = partition.state_bytes() > partition.indivisible_bytes;
        let count = if is_divisible && expected > limit { 1.5 * expected / limit } else { 1.0 };
        (count.ceil() as usize).min(MOST_PARTS)
    }

    /// Writes the state of the next partition's idle operator.
    fn unload(
        &mut self,
        mut operator: Box<dyn Operator>,
        context: &Context<'_>,
        out: &mut Output,
    ) -> Result<()> {
        let partition = &mut self.partitions[self.next];
        partition.sizes = sizes_of(&*operator, partition.sizes.len()).collect();
        (partition.is_restored, partition.shares_pages) = (false, false);
        if partition.watermarks.iter().all(|watermark| *watermark == EventTime::END) {
            return Ok(());
        }
        let count = self.parts_needed();
        let whole = &mut self.partitions[self.next];
        if count == 1 {
            return store(operator, whole, context);
        }
        let share = |part: Part| Part { rows: part.rows.shared(), ..part };
        let state = parts_of(operator.take_state()?).map(|part| part.map(share));
        let state = state.collect::<Result<Vec<_>>>()?;
        drop(operator);
        let parts = whole.keys.divide(count).map(|keys| {
            let mut part = Partition::new(keys, Arc::clone(&whole.watermarks));
            let mut operator = (context.build)()?;
            operator.restore(&part.watermarks, state.clone(), keys)?;
            while operator.work(out)? == Progress::Busy {}
            store(operator, &mut part, context)?;
            if part.state_bytes() > whole.state_bytes() / 4 * 3 {
                part.indivisible_bytes = 2 * part.state_bytes();
                context.account.warn_of_excess(part.state_bytes());
            }
            Ok(part)
        });
        let parts = parts.collect::<Result<_>>()?;
        self.replace(parts, context)
    }
}

fn store(
    mut operator: Box<dyn Operator>,
    partition: &mut Partition,
    context: &Context<'_>,
) -> Result<()> {
    partition.sizes = sizes_of(&*operator, partition.sizes.len()).collect();
    if partition.sizes.iter().any(|size| size.rows > 0) {
        let pieces = parts_of(operator.take_state()?);
        let pieces = pieces.map(|part| Piece::write(part?, context.account.memory()));
        partition.state = pieces.collect::<Result<_>>()?;
    } else {
        partition.sizes.fill(Size::default());
    }
    Ok(())
}
