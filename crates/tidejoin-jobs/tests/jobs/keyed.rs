//! Tables with a primary key, from random events that have no old row and may come twice. Summed, the
//! output is what plain loops make of the latest rows, whether or not the tables are known to end.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::json;
use tidejoin_jobs::Job;
use tidejoin_runtime::Run;

use crate::{configurations, rows};

#[derive(Clone, Copy)]
struct Row {
    id: u8,
    k: Option<u8>,
    v: u8,
}

fn shown(value: Option<impl ToString>) -> String {
    value.map_or_else(String::new, |value| value.to_string())
}

/// Each event as a line, every row that was ever written, and the rows that are left.
fn events(rng: &mut Rng, count: usize) -> (Vec<String>, Vec<Row>, Vec<Row>) {
    let (mut lines, mut all, mut latest) = (Vec::new(), Vec::new(), BTreeMap::new());
    for time in 0..count {
        let row = Row { id: rng.u8(..30), k: Some(rng.u8(..4)).filter(|k| *k > 0), v: rng.u8(..6) };
        let event = if rng.u8(..4) == 0 {
            latest.remove(&row.id);
            json!({"op": "d", "before": {"id": row.id}, "ts_ms": time})
        } else {
            let op = if latest.insert(row.id, *all.push_mut(row)).is_some() { "u" } else { "c" };
            json!({"op": op, "after": {"id": row.id, "k": row.k, "v": row.v}, "ts_ms": time})
        };
        lines.extend(vec![format!("{event}\n"); rng.usize(1..=2)]);
    }
    (lines, all, latest.into_values().collect())
}

fn joined(kind: &str, left: &[Row], right: &[Row]) -> Vec<String> {
    let matches = |x: &Row, y: &Row| x.k.is_some() && x.k == y.k && x.v > y.v + 2;
    let mut lines = Vec::new();
    for x in left {
        let found = Vec::from_iter(right.iter().filter(|y| matches(x, y)));
        match (kind, found.is_empty()) {
            ("LEFT" | "FULL" | "ANTI", true) | ("SEMI", false) => lines.push(format!("{},", x.id)),
            ("ANTI" | "SEMI", _) => {}
            _ => lines.extend(found.iter().map(|y| format!("{},{}", x.id, y.id))),
        }
    }
    let alone = right
        .iter()
        .filter(|y| matches!(kind, "RIGHT" | "FULL") && !left.iter().any(|x| matches(x, y)));
    lines.into_iter().chain(alone.map(|y| format!(",{}", y.id))).collect()
}

/// The key, the value and the rank of each row whose rank is at most 3.
fn ranked(function: &str, rows: &[Row]) -> Vec<String> {
    let lines = rows.iter().enumerate().filter_map(|(index, row)| {
        let peers = || rows.iter().enumerate().filter(|(_, other)| other.k == row.k);
        let above = || peers().map(|(_, other)| other.v).filter(|v| *v > row.v);
        let rank = 1 + match function {
            "rank" => above().count(),
            "dense_rank" => BTreeSet::from_iter(above()).len(),
            _ => {
                above().count()
                    + peers().filter(|(at, other)| other.v == row.v && *at < index).count()
            }
        };
        (rank <= 3).then(|| format!("{},{},{rank}", shown(row.k), row.v))
    });
    lines.collect()
}

/// `p` and `q` have keys, and `s` is a stream of every row that `p` has had.
fn case(number: usize, [p, q, s]: [&[Row]; 3]) -> (String, Vec<String>) {
    let pairs = |rows: &[Row]| {
        BTreeSet::from_iter(rows.iter().map(|row| format!("{},{}", shown(row.k), row.v)))
    };
    let combined = |operator: &str, (name, rows): (&str, &[Row])| {
        let (left, right) = (pairs(rows), pairs(q));
        let result = match operator {
            "UNION" => &left | &right,
            "EXCEPT" => &left - &right,
            _ => &left & &right,
        };
        (
            format!("SELECT k, v FROM {name} {operator} SELECT k, v FROM q"),
            result.into_iter().collect(),
        )
    };
    let first = [("p", p), ("s", s)][number % 2];
    match number {
        0..6 => {
            let kind = ["INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"][number];
            let other = if number < 4 { "q.id" } else { "NULL" };
            (format!("SELECT p.id, {other} FROM p {kind} JOIN q ON p.k = q.k AND p.v > q.v + 2"), joined(kind, p, q))
        }
        6..12 => {
            let function = ["row_number", "rank", "dense_rank"][number / 2 % 3];
            let query = format!("SELECT k, v, {function}() OVER (PARTITION BY k ORDER BY v DESC) AS n FROM {} QUALIFY n <= 3", first.0);
            (query, ranked(function, first.1))
        }
        12..18 => combined(["UNION", "EXCEPT", "INTERSECT"][number / 2 % 3], first),
        18..20 => (format!("SELECT DISTINCT k, v FROM {}", first.0), pairs(first.1).into_iter().collect()),
        20 => {
            let line = |row: &Row| {
                let near = Vec::from_iter(p.iter().filter(|other| other.k == row.k && other.id <= row.id));
                let next = p.iter().find(|other| other.k == row.k && other.id > row.id);
                format!("{},{},{}", row.id, near.iter().map(|other| u32::from(other.v)).sum::<u32>(), shown(next.map(|other| other.v)))
            };
            ("SELECT id, sum(v) OVER w, lead(v) OVER w FROM p WINDOW w AS (PARTITION BY k ORDER BY id)".into(), p.iter().map(line).collect())
        }
        21 => ("SET 'state.unbounded' = 'allow'; SELECT s.id, q.id FROM s LEFT JOIN q ON s.k = q.k AND s.v > q.v + 2".into(), joined("LEFT", s, q)),
        _ => ("SELECT id, v FROM p".into(), p.iter().map(|row| format!("{},{}", row.id, row.v)).collect()),
    }
}

fn check(seed: u64, count: usize, is_endless: bool, runs: &[Run]) {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed));
    let ((p, s, in_p), (q, _, in_q)) = (events(&mut rng, count), events(&mut rng, 40));
    let write = |name: &str, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    write("p", p.concat());
    // The order of these files' names is not that of their events.
    std::fs::create_dir(folder.path().join("q")).unwrap();
    q.chunks(9)
        .zip([10, 9, 8, 7, 6, 5, 4, 3, 2])
        .for_each(|(lines, name)| write(&format!("q/{name}"), lines.concat()));
    write(
        "s",
        s.iter()
            .map(|row| format!("{}\n", json!({"id": row.id, "k": row.k, "v": row.v})))
            .collect(),
    );
    let (query, mut expected) = case(seed as usize % 23, [&in_p, &in_q, &s]);
    let keyed =
        "(id INT PRIMARY KEY NOT ENFORCED, k INT, v INT NOT NULL) WITH ('format' = 'debezium-json'";
    let sql = format!(
        "CREATE TABLE p {keyed}, 'path' = 'p'); CREATE TABLE q {keyed}, 'path' = 'q');
         CREATE TABLE s (id INT, k INT, v INT) WITH ('format' = 'json', 'path' = 's'); {query}"
    );
    let script = tidejoin_sql::Script::new(&folder.path().join("job.sql"), &sql, |_| None);
    let job = Job::new(move |_| {
        let (mut plan, endpoints) = script.plan(None)?;
        plan.tables.iter_mut().for_each(|table| table.pace.is_endless = is_endless);
        Ok((tidejoin_plan::analysed(plan).ok().unwrap(), endpoints))
    });
    expected.sort();
    for run in runs {
        let found = rows(folder.path(), job.as_ref().unwrap(), run).unwrap();
        assert!(
            found.lines().skip(1).eq(&expected),
            "seed {seed}, {is_endless}: {query}\n{found}\n{expected:#?}"
        );
    }
}

#[test]
fn changes_sum_to_the_answer_for_the_latest_rows() {
    let [whole, tiny, small, spilling] = configurations();
    let runs = [
        whole,
        Run { stop_after: Some(35), ..tiny },
        small,
        Run { stop_after: Some(60), ..spilling },
    ];
    for seed in 0..std::env::var("SEEDS").map_or(23, |seeds| seeds.parse().unwrap()) {
        [false, true].into_iter().for_each(|is_endless| check(seed, 150, is_endless, &runs));
    }
}

/// Enough rows come and go that the stored ones are moved together several times.
#[test]
fn long_runs_keep_the_right_rows() {
    let run = Run { batch_size: Some(20_000), stop_after: Some(50), ..Run::on(1) };
    [6, 20, 22].into_iter().for_each(|seed| check(seed, 50_000, true, std::slice::from_ref(&run)));
}
