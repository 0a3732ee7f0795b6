//! Windows that are made of panes have the totals of those that take each row, wherever the clocks change.

use crate::{Folder, sorted};

/// Zones, each with the second at which its clocks changed.
const CHANGES: [(&str, i64); 6] = [
    ("UTC", 0),
    ("America/New_York", 1_772_953_200),
    ("America/New_York", 1_793_512_800),
    ("America/Havana", 1_772_946_000),
    ("Australia/Lord_Howe", 1_775_314_800),
    ("Pacific/Apia", 1_325_239_200),
];

#[test]
fn panes_change_no_total() {
    let seeds = std::env::var("TIDEJOIN_TEST_SEEDS").map_or(42, |count| count.parse().unwrap());
    let mut with_panes = 0;
    for seed in 0..seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (zone, change) = CHANGES[seed as usize % CHANGES.len()];
        let (step, count) = ([10, 20, 30, 45, 60, 120, 360][rng.usize(..7)], rng.i64(3..5));
        let (kind, offset) = (["HOP", "CUMULATE"][rng.usize(..2)], [0, 0, 5, 30][rng.usize(..4)]);
        let size = step * if rng.bool() { count } else { 1_440 / step };
        let mut second = change - 30 * step * count * 3;
        let rows = (0..60).map(|id| {
            second += [0, 1, 59, 60, 300, 15 * step][rng.usize(..6)] * count / 2;
            let time = second - second.rem_euclid([1, 300][rng.usize(..2)]);
            format!("{id},{},{time}\n", rng.u8(..2))
        });
        let folder = Folder::with(&[("t.csv", &format!("id,k,s\n{}", String::from_iter(rows)))]);
        // An aggregate with DISTINCT keeps the rows out of panes.
        let [by_panes, by_rows] = ["count(id)", "count(DISTINCT id)"].map(|count| {
            let [step, size, offset] =
                [step, size, offset].map(|of| format!("INTERVAL {of} MINUTE"));
            let job = format!(
                "SET 'table.local-time-zone' = '{zone}';
                CREATE TABLE t (id INT, k INT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0),
                  WATERMARK FOR ts AS ts - INTERVAL 5 MINUTE) WITH ('path' = 't.csv');
                SELECT k, window_start, window_end, {count} AS n, sum(id) AS total, min(id) AS least,
                  avg(id) FILTER (WHERE id % 3 = 0) AS mean
                FROM TABLE({kind}(TABLE t, DESCRIPTOR(ts), {step}, {size}, {offset}))
                GROUP BY k, window_start, window_end;"
            );
            folder.write("job.sql", &job);
            with_panes += u64::from(folder.output("tidejoin explain job.sql").contains("panes"));
            folder.output(&format!("tidejoin run job.sql --workers {}", 1 + seed % 3))
        });
        assert!(by_rows.lines().count() > 3, "seed {seed}");
        assert_eq!(sorted(&by_panes), sorted(&by_rows), "seed {seed}");
    }
    assert!((seeds * 2 / 3..=seeds).contains(&with_panes));
}
