//! Counts the rows into and out of a step, and finds its most frequent keys. The results are only
//! for display.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// How many keys the sketch tracks. The next two are the rows sampled per batch and the keys shown.
const COUNTED: usize = 32;
const SAMPLES: usize = 16;
const SHOWN: usize = 5;
/// The share of the rows from which a key is hot.
const LEAST_SHARE: f64 = 0.02;
/// All counts are halved after this many samples, so that recent rows weigh most.
const HALF_LIFE: usize = 4_096;

/// A key that many of the recent rows have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HotKey {
    /// The key's values, as text.
    pub key: String,
    /// The approximate fraction of the rows that have this key.
    pub share: f64,
}

/// Keys that are shown alike count as one, since a metric may not have the same labels twice.
fn add_share(keys: &mut Vec<HotKey>, key: &str, share: f64) {
    match keys.iter_mut().find(|hot| hot.key == key) {
        Some(hot) => hot.share += share,
        None => keys.push(HotKey { key: key.into(), share }),
    }
}

/// A step's counts and hot keys since its process started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepView {
    /// The step's name, which says what it does.
    pub name: String,
    /// The rows that the step received.
    pub rows_in: u64,
    /// The rows that the step emitted.
    pub rows_out: u64,
    /// The hottest keys, the hottest first.
    pub hot_keys: Vec<HotKey>,
}

impl StepView {
    /// Adds the same step of another process.
    pub fn add(&mut self, other: &Self) {
        let weight = other.rows_out as f64 / (self.rows_out + other.rows_out).max(1) as f64;
        self.hot_keys.iter_mut().for_each(|hot| hot.share *= 1.0 - weight);
        for HotKey { key, share } in &other.hot_keys {
            add_share(&mut self.hot_keys, key, share * weight);
        }
        self.hot_keys.retain(|hot| hot.share >= LEAST_SHARE);
        self.hot_keys.sort_by(|a, b| b.share.total_cmp(&a.share));
        self.hot_keys.truncate(SHOWN);
        self.name.clone_from(&other.name);
        (self.rows_in, self.rows_out) =
            (self.rows_in + other.rows_in, self.rows_out + other.rows_out);
    }
}

#[derive(Debug)]
struct Counted {
    hash: u64,
    /// The key's rows since it entered the sketch. `inherited` counts those of the keys it evicted.
    rows: u64,
    inherited: u64,
    /// The key's values, formatted only when it is seen a second time.
    key: Option<String>,
}

/// The Space-Saving sketch of Metwally, Agrawal and El Abbadi, on a sample of the rows.
#[derive(Debug, Default)]
struct Sketch {
    keys: Vec<Counted>,
    samples: usize,
}

impl Sketch {
    fn see(&mut self, hash: u64, rows: u64, describe: impl FnOnce() -> String) {
        let new = |inherited| Counted { hash, rows, inherited, key: None };
        if let Some(known) = self.keys.iter_mut().find(|known| known.hash == hash) {
            known.rows += rows;
            known.key.get_or_insert_with(describe);
        } else if self.keys.len() < COUNTED {
            self.keys.push(new(0));
        } else if let Some(least) = self.keys.iter_mut().min_by_key(|key| key.rows + key.inherited)
        {
            *least = new(least.rows + least.inherited);
        }
        self.samples += 1;
        if self.samples.is_multiple_of(HALF_LIFE) {
            for key in &mut self.keys {
                (key.rows, key.inherited) = (key.rows / 2, key.inherited / 2);
            }
        }
    }

    fn hottest(&self) -> Vec<HotKey> {
        let all = self.keys.iter().map(|key| key.rows + key.inherited).sum::<u64>().max(1) as f64;
        let mut hottest = Vec::new();
        for counted in &self.keys {
            if let (Some(key), share @ LEAST_SHARE..) = (&counted.key, counted.rows as f64 / all) {
                add_share(&mut hottest, key, share);
            }
        }
        hottest
    }
}

/// The running counts of a step, which all workers add to.
#[derive(Debug, Default)]
pub struct StepCounters {
    pub(crate) name: String,
    rows: [AtomicU64; 2],
    sketch: Mutex<Sketch>,
}

impl StepCounters {
    pub(crate) fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// Counts the rows that the step received and emitted.
    pub fn add(&self, rows_in: usize, rows_out: usize) {
        self.rows[0].fetch_add(rows_in as u64, Ordering::Relaxed);
        self.rows[1].fetch_add(rows_out as u64, Ordering::Relaxed);
    }

    /// Samples the keys of a few of `count` rows. `hash` and `key` give the hash and the text of
    /// the key at a row index.
    pub fn see_keys(
        &self,
        count: usize,
        hash: impl Fn(usize) -> u64,
        key: impl Fn(usize) -> String,
    ) {
        let (samples, mut sketch) = (count.min(SAMPLES), self.sketch.lock());
        for _ in 0..samples {
            // Stepping by the golden ratio keeps the sample from following a period in the keys.
            let fraction = (sketch.samples as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            let row = ((fraction * count as u64) >> 32) as usize;
            sketch.see(hash(row), (count * SAMPLES / samples) as u64, || key(row));
        }
    }

    /// The step's current counts and hot keys.
    pub fn view(&self) -> StepView {
        let [rows_in, rows_out] = self.rows.each_ref().map(|rows| rows.load(Ordering::Relaxed));
        StepView {
            name: self.name.clone(),
            rows_in,
            rows_out,
            hot_keys: self.sketch.lock().hottest(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_key_stands_out_of_many_and_fades() {
        let (step, mut rng) = (StepCounters::default(), fastrand::Rng::with_seed(1));
        let mut feed = |hot_share: f64| {
            for _ in 0..2_000 {
                let key = |_| if rng.f64() < hot_share { 7 } else { rng.u64(..) };
                let keys = Vec::from_iter((0..100).map(key));
                step.see_keys(keys.len(), |row| keys[row], |row| keys[row].to_string());
            }
            step.view().hot_keys
        };
        let [hot] = &feed(0.3)[..] else { panic!("not just one key is hot") };
        assert!(hot.key == "7" && (0.25..0.35).contains(&hot.share), "{hot:?}");
        assert!(feed(0.0).is_empty());
    }

    #[test]
    fn keys_that_are_shown_alike_are_listed_once() {
        let step = StepCounters::default();
        (0..100).for_each(|_| step.see_keys(100, |row| row as u64 % 2, |_| "long...".into()));
        assert!(matches!(&step.view().hot_keys[..], [hot] if hot.share > 0.99));
    }
}
