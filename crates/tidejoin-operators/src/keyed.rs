//! Rows made ready for a keyed operator: each with its key, its time and its index in the input.

use crate::derivation::Derivation;
use crate::rows::rows_in_batch;
use crate::words::{put_words, take_words};
use crate::{EventTime, Keys, Lists, Range, Result, Rows, Share};

/// The earliest and the latest time, on the other side, that a row can match.
pub type Reach = (EventTime, EventTime);

/// What is stored of a batch, apart from the hashes and times that an index holds.
#[derive(Clone)]
pub(crate) struct Body<R> {
    pub rows: R,
    pub key_bytes: Lists<u8>,
    pub positions: Lists<u64>,
    /// The two ends of each row's [`Reach`], where its own columns limit it.
    pub limits: Lists<i64>,
}

impl<R> Body<R> {
    /// The reach of the row at `row`, whose time is `time`, in a join over `range`.
    #[inline]
    pub fn reach(&self, row: usize, time: EventTime, range: Range) -> Reach {
        let (low, high) = range.exactly_around(time);
        if self.limits.is_blank() {
            return (low, high);
        }
        match self.limits.get(row) {
            [earliest, latest] => (low.max(EventTime(*earliest)), high.min(EventTime(*latest))),
            _ => (low, high),
        }
    }
}

impl<R: Rows> Body<R> {
    pub fn gather(parts: &[&Self], rows: &[(usize, usize)]) -> Result<Self> {
        fn field<R, F: Rows>(
            parts: &[&Body<R>],
            rows: &[(usize, usize)],
            get: fn(&Body<R>) -> &F,
        ) -> Result<F> {
            F::gather(&parts.iter().map(|part| get(part)).collect::<Vec<_>>(), rows)
        }
        Ok(Self {
            rows: field(parts, rows, |part| &part.rows)?,
            key_bytes: field(parts, rows, |part| &part.key_bytes)?,
            positions: field(parts, rows, |part| &part.positions)?,
            limits: field(parts, rows, |part| &part.limits)?,
        })
    }

    pub fn split_off(&mut self, at: usize) -> Self {
        Self {
            rows: self.rows.split_off(at),
            key_bytes: self.key_bytes.split_off(at),
            positions: self.positions.split_off(at),
            limits: self.limits.split_off(at),
        }
    }

    pub fn concat(parts: impl Iterator<Item = Self>) -> Result<Self> {
        let fields = parts.map(|part| (part.rows, part.key_bytes, part.positions, part.limits));
        let (rows, key_bytes, positions, limits) = fields.collect();
        Ok(Self {
            rows: R::concat(rows)?,
            key_bytes: Rows::concat(key_bytes)?,
            positions: Rows::concat(positions)?,
            limits: Rows::concat(limits)?,
        })
    }
}

/// The input of a keyed operator. As a [`Batch`], it can be exchanged by key group.
#[derive(Clone)]
pub struct Keyed<R> {
    pub(crate) hashes: Vec<u64>,
    pub(crate) times: Vec<EventTime>,
    pub(crate) body: Body<R>,
    pub(crate) matchable: bool,
}

impl<R: Rows> Keyed<R> {
    /// Rows with a key and a time each.
    pub fn new(rows: R, keys: Keys, times: Vec<EventTime>) -> Self {
        let (positions, limits) = (Lists::empty(times.len()), Lists::empty(times.len()));
        let body = Body { rows, key_bytes: keys.bytes, positions, limits };
        Self { hashes: keys.hashes, times, body, matchable: true }
    }

    /// Rows that are known to match nothing, such as those with a null key. They stay on the
    /// worker that has them, and are never stored.
    pub fn unmatchable(rows: R) -> Self {
        let count = rows.count();
        let keys = Keys::of_words(std::iter::repeat_n(0, count));
        Self { matchable: false, ..Self::new(rows, keys, vec![EventTime::START; count]) }
    }

    /// Adds each row's position in the input. Of rows with equal times, the lesser comes first.
    #[must_use]
    pub fn with_positions(mut self, positions: Lists<u64>) -> Self {
        self.body.positions = positions;
        self
    }

    /// Narrows each row's reach, beyond what its time does.
    #[must_use]
    pub fn with_limits(mut self, limits: &[Reach]) -> Self {
        self.body.limits = Lists::empty(0);
        limits.iter().for_each(|(low, high)| self.body.limits.push(&[low.0, high.0]));
        self
    }

    /// The same keys and times on other rows.
    pub fn map_rows<S>(self, change: impl FnOnce(R) -> S) -> Keyed<S> {
        let Body { rows, key_bytes, positions, limits } = self.body;
        let body = Body { rows: change(rows), key_bytes, positions, limits };
        Keyed { hashes: self.hashes, times: self.times, body, matchable: self.matchable }
    }

    /// The rows.
    pub fn rows(&self) -> &R {
        &self.body.rows
    }

    /// Their times.
    pub fn times(&self) -> &[EventTime] {
        &self.times
    }

    /// A row's key: its hash, and its bytes if the hash does not tell it from all others.
    #[inline]
    pub fn key(&self, row: usize) -> (u64, &[u8]) {
        (self.hashes[row], self.body.key_bytes.get(row))
    }

    /// The rows alone.
    pub fn into_rows(self) -> R {
        self.body.rows
    }

    /// Only the rows at the given indices, which must be in ascending order.
    pub fn select(self, rows: &[u32]) -> Result<Self> {
        if rows.len() == self.count() { Ok(self) } else { Ok(self.deal(&[rows])?.remove(0)) }
    }

    pub(crate) fn count(&self) -> usize {
        self.times.len()
    }

    /// About how much memory they take.
    pub(crate) fn bytes(&self) -> usize {
        let Body { rows, key_bytes, positions, limits } = &self.body;
        16 * self.count() + rows.bytes() + key_bytes.bytes() + positions.bytes() + limits.bytes()
    }

    /// Copies the rows at these indices.
    pub(crate) fn take(&self, list: &[u32]) -> Result<Self> {
        let Body { rows, key_bytes, positions, limits } = &self.body;
        let body = Body {
            rows: rows.take(list)?,
            key_bytes: key_bytes.take(list)?,
            positions: positions.take(list)?,
            limits: limits.take(list)?,
        };
        Ok(Self { hashes: self.hashes.take(list)?, times: self.times.take(list)?, body, ..*self })
    }

    /// How many rows of these batches may be gathered into one.
    pub(crate) fn batch_rows(parts: &[Self]) -> usize {
        rows_in_batch(parts.iter().map(|part| part.rows().weight()).fold(1, Ord::max))
    }

    /// Copies rows that can match, each given by its part and its index in that part.
    pub(crate) fn gather(parts: &[Self], rows: &[(usize, usize)]) -> Result<Self> {
        let stamps =
            rows.iter().map(|&(part, row)| (parts[part].hashes[row], parts[part].times[row]));
        let (hashes, times) = stamps.unzip();
        let body = Body::gather(&Vec::from_iter(parts.iter().map(|part| &part.body)), rows)?;
        Ok(Self { hashes, times, body, matchable: true })
    }

    pub(crate) fn concat(parts: Vec<Self>) -> Result<Self> {
        let (mut hashes, mut times, mut bodies) = (Vec::new(), Vec::new(), Vec::new());
        let matchable = parts.iter().all(|part| part.matchable);
        for part in parts {
            hashes.extend(part.hashes);
            times.extend(part.times);
            bodies.push(part.body);
        }
        Ok(Self { hashes, times, body: Body::concat(bodies.into_iter())?, matchable })
    }

    /// Takes the rows from `at` on.
    pub(crate) fn split_off(&mut self, at: usize) -> Self {
        let (hashes, times) = (self.hashes.split_off(at), self.times.split_off(at));
        Self { hashes, times, body: self.body.split_off(at), matchable: self.matchable }
    }

    /// A batch for each of some lists of indices, no two of which have one in common.
    fn deal(self, lists: &[&[u32]]) -> Result<Vec<Self>> {
        let Self { hashes, times, body: Body { rows, key_bytes, positions, limits }, matchable } =
            self;
        let batches = rows.deal(lists)?.into_iter().zip(lists).map(|(rows, list)| {
            let body = Body {
                rows,
                key_bytes: key_bytes.take(list)?,
                positions: positions.take(list)?,
                limits: limits.take(list)?,
            };
            Ok(Self { hashes: hashes.take(list)?, times: times.take(list)?, body, matchable })
        });
        batches.collect()
    }

    /// The rows for each worker that gets any.
    pub(crate) fn exchange(self, from: Share) -> Result<Vec<(usize, Self)>> {
        if from.workers == 1 || !self.matchable {
            return Ok(vec![(from.worker, self)]);
        }
        let worker_of = |hash: &u64| crate::key::worker_of(*hash, from.workers);
        let rows = if from.workers == 2 {
            // Writing each row to both lists keeps their lengths in registers.
            let (mut lists, mut counts) = ([(); 2].map(|()| vec![0; self.count()]), [0, 0]);
            for (row, hash) in (0..).zip(&self.hashes) {
                (lists[0][counts[0]], lists[1][counts[1]]) = (row, row);
                counts = [counts[0] + 1 - worker_of(hash), counts[1] + worker_of(hash)];
            }
            lists.iter_mut().zip(counts).for_each(|(list, count)| list.truncate(count));
            lists.into()
        } else {
            let room = self.count() * 5 / 4 / from.workers;
            let mut rows: Vec<_> = (0..from.workers).map(|_| Vec::with_capacity(room)).collect();
            (0..).zip(&self.hashes).for_each(|(row, hash)| rows[worker_of(hash)].push(row));
            rows
        };
        if let Some(worker) = rows.iter().position(|rows| rows.len() == self.count()) {
            return Ok(vec![(worker, self)]);
        }
        let shares =
            rows.iter().map(Vec::as_slice).enumerate().filter(|(_, rows)| !rows.is_empty());
        let (workers, lists): (Vec<_>, Vec<_>) = shares.unzip();
        Ok(workers.into_iter().zip(self.deal(&lists)?).collect())
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) -> Result<()> {
        let Body { rows, key_bytes, positions, limits } = &self.body;
        let (hashes, times) =
            (self.hashes.iter().copied(), self.times.iter().map(|time| time.0 as u64));
        let mut derivations = [None; 2];
        if crate::is_on_wire() {
            // With room for a schema and the ends of four lists, so that the bytes are not moved as they grow.
            out.reserve(self.bytes() + 4_096 + 16 * self.count());
            derivations =
                [Derivation::find(rows, hashes.clone()), Derivation::find(rows, times.clone())];
            crate::encode(&derivations, out)?;
        }
        crate::encode(&(self.count(), self.matchable), out)?;
        if derivations[0].is_none() {
            put_words(hashes, out);
        }
        if derivations[1].is_none() {
            put_words(times, out);
        }
        key_bytes.encode(out)?;
        positions.encode(out)?;
        limits.encode(out)?;
        rows.encode(out)
    }

    pub(crate) fn decode(bytes: &mut &[u8]) -> Result<Self> {
        let [of_hashes, of_times]: [Option<Derivation>; 2] =
            if crate::is_on_wire() { crate::decode(bytes)? } else { [None; 2] };
        let (count, matchable) = crate::decode(bytes)?;
        let hashes = take_words(bytes, if of_hashes.is_some() { 0 } else { count })?;
        let times = take_words(bytes, if of_times.is_some() { 0 } else { count })?;
        let (key_bytes, positions, limits) =
            (Rows::decode(bytes)?, Rows::decode(bytes)?, Rows::decode(bytes)?);
        let body = Body { rows: R::decode(bytes)?, key_bytes, positions, limits };
        let hashes = of_hashes.map_or(Ok(hashes), |own| own.apply(&body.rows))?;
        let times = of_times.map_or(Ok(times), |own| own.apply(&body.rows))?;
        let times = times.into_iter().map(|time| EventTime(time as i64)).collect();
        Ok(Self { hashes, times, body, matchable })
    }
}
