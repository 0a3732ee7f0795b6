//! Random inserts, updates and deletes. Summed, the output is what plain loops make of the rows that
//! are left.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tidejoin_runtime::Run;

use crate::{configurations, plan, rows};

#[derive(Clone, Copy)]
struct Row {
    key: Option<u8>,
    value: Option<i64>,
    seconds: i64,
}

fn shown(value: Option<impl ToString>) -> String {
    value.map_or_else(String::new, |value| value.to_string())
}

/// Change events within a delay of 8 s, and the rows that they leave. Many rows are alike.
fn changelog(rng: &mut Rng, count: i64) -> (String, Vec<Row>) {
    let (mut text, mut left) = (String::new(), Vec::<Row>::new());
    for now in (0..count).map(|step| step / 2) {
        let new = Row {
            key: Some(rng.u8(..4)).filter(|key| *key > 0),
            value: Some(rng.i64(0..5)).filter(|value| *value > 0),
            seconds: now - rng.i64(0..3),
        };
        let recent: Vec<_> = (0..left.len()).filter(|at| left[*at].seconds >= now - 8).collect();
        let before = rng.choice(recent).filter(|_| rng.bool()).map(|at| left.swap_remove(at));
        let after = (before.is_none() || rng.bool()).then_some(new);
        left.extend(after);
        let json = |row: Option<Row>| {
            row.map(|row| serde_json::json!({"k": row.key, "v": row.value, "s": row.seconds}))
        };
        let op = if before.is_none() {
            "c"
        } else if after.is_none() {
            "d"
        } else {
            "u"
        };
        let event = serde_json::json!({"before": json(before), "after": json(after), "op": op});
        text += &if rng.bool() {
            format!("{event}\n")
        } else {
            format!("{{\"schema\": {{}}, \"payload\": {event}}}\nnull\n")
        };
    }
    (text, left)
}

fn joined(kind: &str, [a, b]: &[Vec<Row>; 2], is_near: impl Fn(&Row, &Row) -> bool) -> Vec<String> {
    let matches = |x: &Row, y: &Row| x.key.is_some() && x.key == y.key && is_near(x, y);
    let (mut lines, line) = (Vec::new(), |x: Option<&Row>, y: Option<&Row>| {
        format!("{},{}", shown(x.map(|x| x.seconds)), shown(y.map(|y| y.seconds)))
    });
    for x in a {
        let found: Vec<_> = b.iter().filter(|y| matches(x, y)).collect();
        match (kind, found.is_empty()) {
            ("LEFT" | "FULL" | "LEFT ANTI", true) | ("LEFT SEMI", false) => {
                lines.push(line(Some(x), None))
            }
            ("LEFT ANTI" | "LEFT SEMI", _) => {}
            _ => lines.extend(found.into_iter().map(|y| line(Some(x), Some(y)))),
        }
    }
    let alone =
        b.iter().filter(|y| matches!(kind, "RIGHT" | "FULL") && !a.iter().any(|x| matches(x, y)));
    lines.extend(alone.map(|y| line(None, Some(y))));
    lines
}

const AGGREGATES: &str = "count(*), count(v), sum(v), min(v), max(s), count(DISTINCT v), sum(CAST(v AS DOUBLE)) FILTER (WHERE v > 2), bit_or(v)";

fn grouped(rows: &[Row], groups_of: impl Fn(&Row) -> Vec<String>) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| {
        groups_of(row).into_iter().for_each(|group| groups.entry(group).or_default().push(*row))
    });
    let line = |(group, rows): (String, Vec<Row>)| {
        let values = || rows.iter().filter_map(|row| row.value);
        let large =
            values().filter(|value| *value > 2).reduce(|a, b| a + b).map(|sum| format!("{sum}.0"));
        let [count, counted, distinct] =
            [rows.len(), values().count(), BTreeSet::from_iter(values()).len()]
                .map(|count| Some(count as i64));
        let numbers = [
            count,
            counted,
            values().reduce(|a, b| a + b),
            values().min(),
            rows.iter().map(|row| row.seconds).max(),
            distinct,
        ];
        format!(
            "{group},{},{},{}",
            numbers.map(shown).join(","),
            shown(large),
            shown(values().reduce(|a, b| a | b))
        )
    };
    groups.into_iter().map(line).collect()
}

fn case(seed: u64, inputs: &[Vec<Row>; 2]) -> (String, Vec<String>) {
    let kind = ["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI"][seed as usize % 6];
    let select = format!(
        "SELECT a.s, {} FROM a {kind} JOIN b ON a.k = b.k AND b.ts >= a.ts - INTERVAL '1' SECOND",
        if kind.contains(' ') { "NULL" } else { "b.s" }
    );
    match seed % 16 {
        0..6 => (
            format!("{select} AND b.ts <= a.ts + INTERVAL '2' SECOND"),
            joined(kind, inputs, |x, y| (-1..=2).contains(&(y.seconds - x.seconds))),
        ),
        6..12 => {
            let is_near = |x: &Row, y: &Row| {
                x.value
                    .zip(y.value)
                    .is_some_and(|(v, w)| v != w && (-1..=v).contains(&(y.seconds - x.seconds)))
            };
            (
                format!("{select} AND b.ts <= a.ts + a.v * INTERVAL '1' SECOND AND a.v <> b.v"),
                joined(kind, inputs, is_near),
            )
        }
        12 => (
            format!("SELECT k, {AGGREGATES} FROM a GROUP BY k"),
            grouped(&inputs[0], |row| vec![shown(row.key)]),
        ),
        13 => (format!("SELECT 0, {AGGREGATES} FROM a"), grouped(&inputs[0], |_| vec!["0".into()])),
        14 => (
            format!("SELECT to_unixtime(ts), {AGGREGATES} FROM a GROUP BY ts"),
            grouped(&inputs[0], |row| vec![row.seconds.to_string()]),
        ),
        _ => (
            format!(
                "SELECT k, to_unixtime(window_end), {AGGREGATES} FROM HOP(TABLE a, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '6' SECOND) GROUP BY k, window_end"
            ),
            grouped(&inputs[0], |row| {
                Vec::from_iter((1..=3).map(|step| {
                    format!("{},{}", shown(row.key), (row.seconds.div_euclid(2) + step) * 2)
                }))
            }),
        ),
    }
}

fn check(seed: u64, count: i64, runs: &[Run]) {
    let (folder, mut rng, mut sql) =
        (tempfile::tempdir().unwrap(), Rng::with_seed(seed), String::new());
    let draws = std::iter::repeat_with(|| [(); 2].map(|()| changelog(&mut rng, count)));
    let mut cases = draws.map(|[(a, in_a), (b, in_b)]| ([a, b], case(seed, &[in_a, in_b])));
    let (texts, (query, mut expected)) = cases.find(|(_, (_, rows))| !rows.is_empty()).unwrap();
    for (name, text) in ["a", "b"].into_iter().zip(texts) {
        std::fs::write(folder.path().join(name), text).unwrap();
        sql += &format!(
            "CREATE TABLE {name} (k INT, v BIGINT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts - INTERVAL '8' SECOND)
             WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = 'debezium-json');"
        );
    }
    expected.sort();
    let job = plan(folder.path(), &format!("{sql}{query}")).unwrap();
    for run in runs {
        let found = rows(folder.path(), &job, run).unwrap();
        assert!(
            found.lines().skip(1).eq(&expected),
            "seed {seed}: {query}\n{found}\n{expected:#?}"
        );
    }
}

#[test]
fn changes_sum_to_the_batch_answer_across_restores() {
    let [whole, tiny, small, spilling] = configurations();
    let runs = [
        whole,
        Run { stop_after: Some(35), ..tiny },
        small,
        Run { stop_after: Some(60), ..spilling },
    ];
    (0..std::env::var("SEEDS").map_or(32, |seeds| seeds.parse().unwrap()))
        .for_each(|seed| check(seed, 120, &runs));
}
