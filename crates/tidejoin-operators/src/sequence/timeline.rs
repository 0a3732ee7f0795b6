//! The rows of one input: each key's released rows in order, and the rest in a sequencer.
//!
//! A timeline may *fold* the rows that it drops: its follower then keeps a summary of them, the
//! key's *carry*. Rows are dropped only in an audit, so the carries are saved anew only after one.

use super::histories::{GROUP, Histories};
use super::sequencer::Sequencer;
use super::{Follower, History, KeyId, Match};
use crate::state::Flags;
use crate::store::{Log, PAGE_ROWS, Timed};
use crate::{
    Batch, Contents, EventTime, Keyed, Keys, Lists, Part, Redistribution, Result, Rows, Saved,
    Share, Size, decode, encode, prefetch_end,
};
use smallvec::SmallVec;

/// While keys are few, each keeps room for about this many rows.
const FEW_ROWS: usize = 8;
/// If the first rows are no more than this, as a partition's are, each key gets room for all its rows at once.
const CACHED_ROWS: usize = if cfg!(test) { 20 } else { 1 << 18 };

/// Which released rows are of no more use.
#[derive(Clone, Copy)]
pub(crate) struct Horizon {
    /// Those before this time.
    pub expired: EventTime,
    /// Also those before this time, but for the last `kept` of each key.
    pub superseded: EventTime,
    pub kept: usize,
    /// Whether rows at the same time as a kept one stay too.
    pub keeps_ties: bool,
}

impl Horizon {
    /// How many rows at the start of a history are of no more use.
    #[inline]
    pub fn useless(&self, history: &History) -> usize {
        let mut superseded = history.before(self.superseded).saturating_sub(self.kept);
        if let Some(first_kept) = history.rows.get(superseded).filter(|_| self.keeps_ties) {
            superseded = history.rows.partition_point(|row| row.time < first_kept.time);
        }
        history.before(self.expired).max(superseded)
    }
}

/// The rows that were released together, in order, and the key of each.
pub(crate) struct Sealed {
    pub rows: Vec<Timed>,
    pub keys: Vec<KeyId>,
}

pub(crate) struct Timeline<R> {
    rows: Sequencer<R>,
    histories: Histories,
    has_key_bytes: bool,
    is_folded: bool,
    /// For each key, how many rows its carry stands for.
    folded: Vec<u64>,
    /// How many pages of carries the last snapshot had, unless they have changed since.
    carry_pages: Option<u64>,
}

impl<R: Rows> Timeline<R> {
    pub fn new(has_signs: bool, is_folded: bool) -> Self {
        Self {
            rows: Sequencer::new(has_signs),
            histories: Histories::new(),
            has_key_bytes: false,
            is_folded,
            folded: Vec::new(),
            carry_pages: None,
        }
    }

    #[inline]
    pub fn log(&self) -> &Log<R> {
        &self.rows.log
    }

    pub fn size(&self) -> Size {
        let keys = if self.log().len() == 0 { 0 } else { self.histories.bytes() };
        self.log().size() + Size { rows: 0, bytes: keys }
    }

    pub fn is_waiting(&self) -> bool {
        self.rows.is_waiting()
    }

    pub fn add(&mut self, rows: Keyed<R>) -> Result<std::ops::Range<u64>> {
        self.has_key_bytes |= !rows.body.key_bytes.is_blank();
        self.rows.add(rows)
    }

    #[inline]
    pub fn find(&self, hash: u64, key_bytes: &[u8]) -> Option<KeyId> {
        self.histories.find(hash, key_bytes)
    }

    /// Stores rows that the caller files under their keys itself, through [`Timeline::edit`].
    pub fn store(&mut self, rows: Keyed<R>) -> Result<std::ops::Range<u64>> {
        self.has_key_bytes |= !rows.body.key_bytes.is_blank();
        self.rows.append(rows)
    }

    /// The key of each of these rows, which is new if it has no history.
    pub fn keys_of(&mut self, rows: &Keyed<R>) -> Vec<KeyId> {
        let mut keys = Vec::with_capacity(rows.count());
        for (first, hashes) in (0..).step_by(GROUP).zip(rows.hashes.chunks(GROUP)) {
            self.histories.warm(hashes.iter().copied());
            let group = (first..first + hashes.len()).map(|row| rows.key(row));
            keys.extend(group.map(|(hash, bytes)| self.histories.find_or_insert(hash, bytes)));
        }
        keys
    }

    /// The log, and a key's rows to change. A row that is taken out must be marked as dead.
    #[inline]
    pub fn edit(&mut self, key: KeyId) -> (&Log<R>, &mut SmallVec<[Match; 2]>) {
        (&self.rows.log, &mut self.histories.all[key as usize].rows)
    }

    /// One more than the highest number of a key.
    pub fn key_count(&self) -> usize {
        self.histories.all.len()
    }

    /// Brings a group of keys into the cache.
    #[inline]
    pub fn warm(&self, hashes: impl Iterator<Item = u64> + Clone) {
        self.histories.warm(hashes);
    }

    /// A key's released rows.
    #[inline]
    pub fn history(&self, key: Option<KeyId>) -> &[Match] {
        key.map_or(&[], |key| &self.histories.all[key as usize].rows)
    }

    /// How many of a key's rows have been folded into its carry.
    #[inline]
    pub fn folded(&self, key: KeyId) -> u64 {
        self.folded.get(key as usize).copied().unwrap_or_default()
    }

    /// Adds the key of each row of a group, and brings the end of its history into the cache.
    fn find_keys(&mut self, group: &[Timed], keys: &mut Vec<KeyId>) {
        let (log, first, mut hashes) = (&self.rows.log, keys.len(), [0; GROUP]);
        hashes.iter_mut().zip(group).for_each(|(hash, (_, id))| *hash = log.entry(*id).hash);
        self.histories.warm(hashes[..group.len()].iter().copied());
        keys.extend(group.iter().zip(&hashes).map(|((_, id), hash)| {
            let key_bytes = if self.has_key_bytes { log.key_bytes(*id) } else { &[] };
            self.histories.find_or_insert(*hash, key_bytes)
        }));
        for key in &keys[first..] {
            prefetch_end(&self.histories.all[*key as usize].rows);
        }
    }

    /// Files the rows that `watermark` is past under their keys. With a `horizon`, it may drop
    /// useless rows on the way, to save making room.
    pub fn seal(&mut self, watermark: EventTime, horizon: Option<Horizon>) -> Sealed {
        let rows = self.rows.release(watermark);
        let mut keys = Vec::with_capacity(rows.len());
        if self.histories.all.is_empty() && rows.len() <= CACHED_ROWS {
            rows.chunks(GROUP).for_each(|group| self.find_keys(group, &mut keys));
            self.histories.reserve(&keys);
        }
        for (first, group) in (0..).step_by(GROUP).zip(rows.chunks(GROUP)) {
            let horizon = horizon.filter(|_| self.histories.are_many());
            if keys.len() == first {
                self.find_keys(group, &mut keys);
            }
            for (&(time, id), &key) in group.iter().zip(&keys[first..]) {
                let history = &mut self.histories.all[key as usize];
                if let Some(horizon) = &horizon
                    && history.rows.len() == history.rows.capacity()
                {
                    // Dropping fewer than half would move the rest too often.
                    let useless = horizon.useless(history);
                    history.drop_first(if 2 * useless >= history.rows.len() { useless } else { 0 });
                }
                history.rows.push(Match { time, id });
            }
        }
        Sealed { rows, keys }
    }

    /// Whether the keys are so few that one often has several rows in a batch.
    pub fn has_few_keys(&self) -> bool {
        !self.histories.are_many()
    }

    /// Shows a follower the rows that have just been sealed.
    pub fn show(&self, sealed: &Sealed, follower: &mut dyn Follower<R>) -> Result<()> {
        let size = self.log().batch_rows();
        sealed.rows.chunks(size).zip(sealed.keys.chunks(size)).try_for_each(|(rows, keys)| {
            follower.append(keys, self.log().pick(rows.iter().map(|(_, id)| Some(*id))))
        })
    }

    /// Frees the rows before `expired` and, now and then, the first `useless` rows of each key.
    pub fn free(
        &mut self,
        expired: EventTime,
        useless: impl Fn(KeyId, &History) -> usize,
        mut follower: Option<&mut dyn Follower<R>>,
    ) -> Result<()> {
        // Only an audit tells a follower which rows have gone.
        let waits = follower.as_ref().is_some_and(|follower| follower.reads_expired_rows());
        let is_due = self.log().is_audit_due() || (waits && self.log().is_half_expired(expired));
        if is_due || !waits {
            self.rows.log.free(expired);
        }
        if !is_due {
            return Ok(());
        }
        let (log, are_many) = (&self.rows.log, self.histories.are_many());
        self.folded.resize(if self.is_folded { self.histories.all.len() } else { 0 }, 0);
        for (key, history) in (0..).zip(&mut self.histories.all) {
            let (count, before) = (useless(key, history), history.rows.len());
            if let Some(folded) = self.folded.get_mut(key as usize) {
                *folded = if count == before { 0 } else { *folded + count as u64 };
                let stored = history.rows[..count].iter().filter(|row| log.ids().contains(&row.id));
                stored.for_each(|row| log.entry(row.id).matched.set(true));
            }
            match &mut follower {
                Some(follower) if count == before => follower.clear(key),
                Some(follower) if count > 0 => follower.drop_first(key, count),
                _ => {}
            }
            history.drop_first(count);
            // One of a few keys will soon have as many rows again.
            let wanted = if are_many { history.rows.len() } else { before.max(FEW_ROWS) };
            if history.rows.spilled() && wanted <= history.rows.capacity() / 4 {
                history.rows.shrink_to_fit();
            }
        }
        self.carry_pages = None;
        self.histories.retain();
        let needed = self.histories.all.iter().flat_map(|history| &history.rows);
        if let Some(moves) = self.rows.audit(needed.map(|row| row.id))? {
            let rows = self.histories.all.iter_mut().flat_map(|history| &mut history.rows);
            rows.for_each(|row| row.id = moves.of(row.id));
        }
        Ok(())
    }

    /// See [`Log::retire`].
    pub fn retire(&mut self) {
        self.rows.log.retire();
        self.carry_pages = None;
    }

    /// The rows. Their marks say which are dead and which are settled, and are empty if none is.
    pub fn save(&mut self, slot: usize) -> Result<Vec<Saved>> {
        self.rows.log.save(slot, |_, entries| {
            let mut marks = Vec::new();
            if entries.iter().any(|entry| entry.matched.get() | entry.settled.get()) {
                let dead = Flags::of(entries, |entry| entry.matched.get());
                encode(&(dead, Flags::of(entries, |entry| entry.settled.get())), &mut marks)?;
            }
            Ok(marks)
        })
    }

    pub fn restore(&mut self, part: Part, share: Share) -> Result<()> {
        let (dead, settled): (Flags, Flags) =
            if part.marks.is_empty() { Default::default() } else { decode(&mut &part.marks[..])? };
        let (rows, indices) = Keyed::restored(part.rows, share, |_, row| !dead.get(row))?;
        for (id, index) in self.add(rows)?.zip(indices) {
            self.log().entry(id).settled.set(settled.get(index as usize));
        }
        Ok(())
    }

    /// Restores rows that had all been filed under their keys.
    pub fn restore_all(&mut self, parts: Vec<Part>, share: Share) -> Result<()> {
        parts.into_iter().try_for_each(|part| self.restore(part, share))?;
        self.seal(EventTime::END, None);
        Ok(())
    }

    /// The carries, a row for each key. Its position is the number of rows that it stands for.
    pub fn save_carries(&mut self, slot: usize, follower: &dyn Follower<R>) -> Result<Vec<Saved>> {
        let piece = |contents| Saved {
            slot,
            redistribution: Redistribution::ByKey,
            contents,
            marks: Vec::new(),
        };
        if self.log().len() == 0 {
            self.carry_pages = None;
            return Ok(Vec::new());
        } else if let Some(pages) = self.carry_pages {
            return Ok((0..pages).map(|page| piece(Contents::Known(page))).collect());
        }
        let keys = (0..).zip(&self.folded).filter_map(|(key, rows)| (*rows > 0).then_some(key));
        let (keys, mut saved) = (Vec::<KeyId>::from_iter(keys), Vec::new());
        for (page, keys) in (0..).zip(keys.chunks(PAGE_ROWS as usize)) {
            let mut names = Keys::default();
            for history in keys.iter().map(|key| &self.histories.all[*key as usize]) {
                names.hashes.push(history.hash);
                names.bytes.push(history.key_bytes());
            }
            let counts =
                Lists::even(keys.len(), keys.iter().map(|key| self.folded(*key)).collect());
            let rows = Keyed::new(follower.save(keys)?, names, vec![EventTime::START; keys.len()]);
            saved.push(piece(Contents::Page(page, Batch::keyed(rows.with_positions(counts)))));
        }
        self.carry_pages = Some(saved.len() as u64);
        Ok(saved)
    }

    pub fn restore_carries(
        &mut self,
        part: Part,
        share: Share,
        follower: &mut dyn Follower<R>,
    ) -> Result<()> {
        let (carries, _) = Keyed::<R>::restored(part.rows, share, |_, _| true)?;
        let mut keys = Vec::new();
        for row in 0..carries.count() {
            let (hash, key_bytes) = carries.key(row);
            let key = *keys.push_mut(self.histories.find_or_insert(hash, key_bytes));
            self.folded.resize(self.histories.all.len(), 0);
            self.folded[key as usize] = carries.body.positions.get(row).iter().sum();
        }
        follower.load(&keys, carries.rows())
    }
}
