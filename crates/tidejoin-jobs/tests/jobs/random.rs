//! Random chains of joins, against the same query on static tables.
//!
//! Static tables have no watermark, so that run prunes nothing, indexes no time and evaluates every
//! condition in full. A bound or a lag that is too tight shows as a difference.

use fastrand::Rng;

use crate::{configurations, plan, rows};

const DELAY: i64 = 4;

fn file(rng: &mut Rng) -> String {
    let time = |seconds: i64| format!("2026-01-01 00:{:02}:{:02}", seconds / 60, seconds % 60);
    let row = |id: i64| {
        let (at, key) =
            (10 + id * 2 - rng.i64(0..=DELAY), ["0", "1", "0", "1", ""][rng.usize(..5)]);
        let until = if rng.u8(..8) == 0 { String::new() } else { time(at + rng.i64(-2..12)) };
        format!("{id},{key},{},{until}\n", time(at))
    };
    format!("id,k,ts,until\n{}", (0..40).map(row).collect::<String>())
}

fn condition(rng: &mut Rng, old: &str, new: &str) -> String {
    let (low, width) = (rng.i64(-6..3), rng.i64(0..7));
    let at = |seconds: i64| format!("{old}.ts + INTERVAL '{seconds}' SECOND");
    let between = |low: i64| format!("{new}.ts BETWEEN {} AND {}", at(low), at(low + width));
    let time = match rng.u8(..9) {
        0 => format!("{new}.ts > {} AND {new}.ts < {}", at(low), at(low + width + 2)),
        1 => format!("({} OR {})", between(low), between(low + 9)),
        2 => format!("{new}.ts BETWEEN {old}.ts AND {old}.until"),
        3 => format!("{new}.ts <= {old}.until AND {old}.ts <= {new}.until"),
        4 => format!(
            "date_bin(INTERVAL '5' SECOND, {old}.ts) = date_bin(INTERVAL '5' SECOND, {new}.ts)"
        ),
        5 => format!("abs(timestampdiff(SECOND, {old}.ts, {new}.ts)) <= {width}"),
        _ => between(low),
    };
    format!("{old}.k = {new}.k AND {time}")
}

fn query(rng: &mut Rng) -> String {
    let (mut visible, mut from) = (vec!["a"], "a".to_owned());
    for new in ["b", "c", "d"].into_iter().take(rng.usize(2..4)) {
        let old = visible[rng.usize(..visible.len())];
        let kinds =
            ["", "", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI", "ASOF", "ASOF LEFT"];
        let kind = kinds[rng.usize(..kinds.len())];
        let (order, tolerance) = [(">=", "-"), (">", "-"), ("<=", "+"), ("<", "+")][rng.usize(..4)];
        let mut on = match kind.starts_with("ASOF") {
            true => format!(
                "{old}.k = {new}.k AND {old}.ts {order} {new}.ts AND {new}.ts {order} {old}.ts {tolerance} INTERVAL '6' SECOND"
            ),
            false => condition(rng, old, new),
        };
        if !kind.starts_with("ASOF") && rng.u8(..3) == 0 {
            on += &format!(" AND {new}.ts <= {}.ts + INTERVAL '3' SECOND", visible[0]);
        }
        from += &format!(" {kind} JOIN {new} ON {on}");
        visible.extend((!kind.starts_with("LEFT ")).then_some(new));
    }
    let ids: Vec<_> = visible.iter().map(|table| format!("{table}.id AS {table}")).collect();
    format!("SELECT {} FROM {from}", ids.join(", "))
}

#[test]
fn pruning_never_changes_the_answer() {
    let (folder, mut total) = (tempfile::tempdir().unwrap(), 0);
    let seeds = std::env::var("SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let names = ["a", "b", "c", "d"];
        names.iter().for_each(|name| {
            std::fs::write(folder.path().join(format!("{name}.csv")), file(&mut rng)).unwrap()
        });
        let query = query(&mut rng);
        let also_static = rng.choice(["a", "b", "c", "", ""]);
        let job = |watermark: &str| {
            let table = |name| {
                let watermark = if Some(name) == also_static { "" } else { watermark };
                let columns =
                    format!("id INT, k INT, ts TIMESTAMP(3), until TIMESTAMP(0) {watermark}");
                format!(
                    "CREATE TABLE {name} ({columns}) WITH ('connector' = 'filesystem', 'path' = '{name}.csv');"
                )
            };
            plan(
                folder.path(),
                &format!("SET 'state.unbounded' = 'allow'; {} {query}", names.map(table).concat()),
            )
            .unwrap()
        };
        let [batch, tiny, small, spilling] = configurations();
        let expected = rows(folder.path(), &job(""), &batch).unwrap();
        let streaming = job(&format!(", WATERMARK FOR ts AS ts - INTERVAL '{DELAY}' SECOND"));
        let options = match seed % 3 {
            0 => tidejoin_runtime::Run { stop_after: Some(25), ..tiny },
            1 => small,
            _ => tidejoin_runtime::Run { stop_after: Some(25), ..spilling },
        };
        assert_eq!(
            rows(folder.path(), &streaming, &options).unwrap(),
            expected,
            "seed {seed}: {query}"
        );
        total += expected.lines().count() as u64 - 1;
    }
    assert!(total > 10 * seeds, "the queries select too little to prove anything");
}

/// Rows about 20 minutes apart around `change`, an instant at which the clocks change.
fn file_around(rng: &mut Rng, change: &str) -> String {
    let row = |id: i64| {
        let minutes =
            20 * (id - 20) * if (15..25).contains(&id) { 1 } else { 4 } - 10 * rng.i64(0..3);
        format!("{id},{},{minutes},{change}\n", rng.u8(..2))
    };
    format!("id,k,minutes,change\n{}", (0..40).map(row).collect::<String>())
}

#[test]
fn bounds_hold_where_the_clocks_change() {
    let changes = [
        ("America/New_York", "2026-11-01 06:00"),
        ("America/New_York", "2026-03-08 07:00"),
        ("Australia/Lord_Howe", "2026-04-04 15:00"),
        ("America/Havana", "2026-11-01 05:00"),
        ("Asia/Kathmandu", "2026-01-01 00:00"),
    ];
    let queries = [
        "SELECT a.id, b.id FROM a FULL JOIN b ON a.k = b.k AND date_trunc('day', a.ts) = date_trunc('day', b.ts)",
        "SELECT a.id, b.id FROM a LEFT JOIN b ON date_bin(INTERVAL '2' HOUR, a.ts) = date_bin(INTERVAL '2' HOUR, b.ts)",
        "SELECT a.id, b.id FROM a RIGHT JOIN b ON a.k = b.k AND CAST(a.ts AS DATE) = CAST(b.ts AS DATE)",
        "SELECT a.id, b.id FROM a FULL JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND CEIL(a.ts TO DAY)",
        "SELECT a.id, b.id FROM a FULL JOIN b ON b.ts AT TIME ZONE 'ZONE' BETWEEN a.ts AT TIME ZONE 'ZONE' AND a.ts AT TIME ZONE 'ZONE' + INTERVAL '30' MINUTE",
        "SELECT a.id, b.id FROM a ASOF LEFT JOIN b ON a.k = b.k AND CAST(a.ts AS TIMESTAMP(3)) >= CAST(b.ts AS TIMESTAMP(3))",
        "SELECT a.id, b.id FROM a FULL JOIN b ON b.ts - INTERVAL '1' MONTH BETWEEN a.ts - INTERVAL '1' MONTH AND a.ts - INTERVAL '1' MONTH + INTERVAL '1' HOUR",
        "SELECT a.id, w.n FROM a LEFT JOIN (SELECT window_start, window_end, count(*) AS n FROM TABLE(HOP(TABLE b, DESCRIPTOR(ts), INTERVAL '45' MINUTE, INTERVAL '3' HOUR)) GROUP BY 1, 2) w ON a.ts >= w.window_start AND a.ts < w.window_end",
        "SELECT CAST(ts AS TIMESTAMP(3)) AS wall, count(*) AS n FROM a GROUP BY 1",
        "SELECT date_trunc('day', ts) AS day, count(*) AS n FROM a GROUP BY 1",
    ];
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    for (zone, change) in changes {
        for name in ["a.csv", "b.csv"] {
            std::fs::write(folder.path().join(name), file_around(&mut rng, &format!("{change}Z")))
                .unwrap();
        }
        for query in queries.map(|query| query.replace("ZONE'", &format!("{zone}'"))) {
            let job = |watermark: &str| {
                let table = |name| {
                    let columns = "id INT, k INT, minutes INT, change TIMESTAMP_LTZ(3), ts AS change + minutes * INTERVAL '1' MINUTE";
                    format!(
                        "CREATE TABLE {name} ({columns}{watermark}) WITH ('connector' = 'filesystem', 'path' = '{name}.csv');"
                    )
                };
                let tables = ["a", "b"].map(table).concat();
                plan(
                    folder.path(),
                    &format!("SET 'table.local-time-zone' = '{zone}'; {tables} {query}"),
                )
                .unwrap()
            };
            let [batch, tiny, ..] = configurations();
            // A rounded time is a window only where it has a watermark.
            let rows = |job, run| rows(folder.path(), job, run).unwrap().replace(",_diff", "");
            let whole = job("");
            let expected = rows(&whole, &batch);
            let streaming = job(", WATERMARK FOR ts AS ts - INTERVAL '20' MINUTE");
            assert!(!streaming.explain().contains("UNBOUNDED"), "{}", streaming.explain());
            let tiny = tidejoin_runtime::Run { stop_after: Some(25), ..tiny };
            assert_eq!(rows(&streaming, &tiny), expected, "{zone}: {query}");
            assert!(expected.lines().count() > 2, "{zone}: {query}");
        }
    }
}
