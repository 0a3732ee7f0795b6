//! Chooses which of a join's two sources is read ahead of the other.
//!
//! A join stores a row only until the other side's watermark has passed its last possible match. If one
//! source, the *build side*, is far enough ahead, no row of the other is ever stored. So we lead with the source
//! that has lately sent the join fewer bytes for each second of event time. The choice changes no result, so workers
//! need not agree on it, and it is made anew at every turn.

use std::sync::atomic::{AtomicU64, Ordering};

use tidejoin_graph::JoinedSources;
use tidejoin_operators::EventTime;

/// The side with the shorter lead is the build side until it is this many times as dense as the other.
const BIAS: f64 = 1.25;
/// A side's density is that of its last one or two stretches of this many bytes. So a wrong choice, as after a gap in
/// the times or in a burst, is corrected before it has stored much more than that.
const STRETCH_BYTES: u64 = 16 << 20;

/// How many bytes each input of a join has had in this process.
#[derive(Default)]
pub(crate) struct Inflow([AtomicU64; 2]);

impl Inflow {
    pub fn add(&self, port: usize, bytes: usize) {
        self.0[port].fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

/// One worker's choice for one join.
#[derive(Default)]
pub(super) struct BuildSide {
    /// For each source, its watermark and its bytes at the start of the last stretch, and of this one.
    starts: [Option<[(EventTime, u64); 2]>; 2],
}

impl BuildSide {
    /// The port of the side that should lead, given the watermarks of both sources.
    pub fn choose(
        &mut self,
        join: &JoinedSources,
        inflow: &Inflow,
        watermarks: [EventTime; 2],
    ) -> Option<usize> {
        let densities = [0, 1].map(|port| {
            let now = Some(watermarks[port])
                .filter(|now| (EventTime::START.plus(1)..EventTime::END).contains(now))?;
            let bytes = inflow.0[port].load(Ordering::Relaxed);
            let [older, newer] = self.starts[port].get_or_insert([(now, bytes); 2]);
            if bytes - newer.1 >= STRETCH_BYTES {
                *older = std::mem::replace(newer, (now, bytes));
            }
            let span = now.0.saturating_sub(older.0.0);
            (span > 0).then(|| (bytes - older.1) as f64 / span as f64)
        });
        let (_, usual) = (0..2).filter_map(|port| Some((join.leads[port]?, port))).min()?;
        let port =
            if densities[usual]? <= BIAS * densities[1 - usual]? { usual } else { 1 - usual };
        join.leads[port].map(|_| port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The choice after each side has sent these bytes in these seconds.
    fn choice(leads: [Option<i64>; 2], sent: [(usize, i64); 2]) -> Option<usize> {
        let (join, inflow) = (JoinedSources { node: 0, sources: [0, 1], leads }, Inflow::default());
        let mut side = BuildSide::default();
        assert_eq!(side.choose(&join, &inflow, [EventTime::START; 2]), None);
        assert_eq!(side.choose(&join, &inflow, [EventTime::from_secs(100); 2]), None);
        (0..2).for_each(|port| inflow.add(port, sent[port].0));
        side.choose(&join, &inflow, sent.map(|(_, seconds)| EventTime::from_secs(100 + seconds)))
    }

    #[test]
    fn the_sparser_side_leads() {
        let leads = [Some(5), Some(65)];
        assert_eq!(choice(leads, [(1_000, 10), (100, 10)]), Some(1));
        assert_eq!(choice(leads, [(100, 10), (1_000, 10)]), Some(0));
        assert_eq!(choice(leads, [(1_000, 10), (2_000, 80)]), Some(1));
        assert_eq!(choice(leads, [(1_000, 10), (0, 10)]), Some(1));
    }

    #[test]
    fn of_two_like_sides_the_one_with_the_shorter_lead_does() {
        assert_eq!(choice([Some(5), Some(65)], [(110, 10), (100, 10)]), Some(0));
        assert_eq!(choice([Some(65), Some(5)], [(100, 10), (110, 10)]), Some(1));
    }

    #[test]
    fn a_gap_in_the_times_of_a_dense_side_is_soon_forgotten() {
        let join = JoinedSources { node: 0, sources: [0, 1], leads: [Some(5), Some(65)] };
        let (mut side, inflow) = (BuildSide::default(), Inflow::default());
        side.choose(&join, &inflow, [1_000_000_000, 0].map(EventTime::from_secs));
        let choices = (1..=10).map(|second| {
            inflow.add(0, 1_000);
            inflow.add(1, STRETCH_BYTES as usize / 2);
            side.choose(&join, &inflow, [EventTime::from_secs(1_000_000_000 + second); 2])
        });
        assert_eq!(Vec::from_iter(choices.flatten()), [1, 1, 1, 0, 0, 0, 0, 0, 0, 0]);
    }

    #[test]
    fn a_denser_side_does_not_lead_in_place_of_one_that_cannot() {
        assert_eq!(choice([Some(5), None], [(1_000, 10), (100, 10)]), None);
    }
}
