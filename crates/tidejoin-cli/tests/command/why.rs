//! `--why`, against a plain loop and in each kind of join.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{Folder, table};

const COLUMNS: &str = "id INT, k STRING, v INT, s BIGINT, ts AS TO_TIMESTAMP_LTZ(s, 0), WATERMARK FOR ts AS ts - INTERVAL '2' SECOND";

#[derive(Clone)]
struct Row {
    key: String,
    value: i64,
    time: i64,
    is_late: bool,
}

fn random_rows(rng: &mut fastrand::Rng) -> Vec<Row> {
    let mut newest = 0;
    let rows = (0..60).map(|line| {
        let key = match rng.u8(..12) {
            0 => String::new(),
            1 => format!("K{}", rng.u8(..3)),
            _ => format!("k{}", rng.u8(..4)),
        };
        let time = 100 + line - rng.i64(0..6);
        newest = time.max(newest);
        Row { key, value: rng.i64(0..9), time, is_late: time < newest - 2 }
    });
    rows.collect()
}

fn csv(rows: &[Row]) -> String {
    let lines = rows
        .iter()
        .enumerate()
        .map(|(id, row)| format!("{id},{},{},{}\n", row.key, row.value, row.time));
    ["id,k,v,s\n".into()].into_iter().chain(lines).collect()
}

/// The reason, and how many seconds the nearest row misses by.
fn reason(row: &Row, others: &[Row]) -> (&'static str, Option<i64>) {
    let miss = |other: &Row| (row.time - 1 - other.time).max(other.time - row.time - 4).max(0);
    let same = || others.iter().filter(|other| other.key == row.key);
    let fitting = || same().filter(|other| miss(other) == 0 && other.value > row.value);
    let reason = match same().map(miss).min() {
        _ if row.is_late => "late",
        _ if row.value == 0 => "filtered",
        _ if fitting().any(|other| !other.is_late) && !row.key.is_empty() => "matched",
        _ if row.key.is_empty() => "null key",
        _ if fitting().next().is_some() => "match was late",
        Some(0) => "condition",
        _ if others
            .iter()
            .any(|other| miss(other) == 0 && other.key.eq_ignore_ascii_case(&row.key)) =>
        {
            "similar key"
        }
        Some(seconds) => return ("outside interval", Some(seconds)),
        None => "no such key",
    };
    (reason, None)
}

impl Folder {
    fn why(&self, rows: &str) -> Vec<Value> {
        let lines = self.output(&format!("tidejoin run job.sql --format json --why \"{rows}\""));
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn reasons(&self, rows: &str) -> Vec<String> {
        self.why(rows).iter().map(|answer| answer["reason"].as_str().unwrap().into()).collect()
    }
}

#[test]
fn reasons_equal_a_plain_loop() {
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (a, b) = (random_rows(&mut rng), random_rows(&mut rng));
        let folder = Folder::with(&[("a.csv", &csv(&a)), ("b.csv", &csv(&b))]);
        let query = "SELECT a.id FROM a LEFT JOIN b ON a.k = b.k AND b.v > a.v
                     AND b.ts BETWEEN a.ts - INTERVAL '1' SECOND AND a.ts + INTERVAL '4' SECOND WHERE a.v <> 0";
        folder.write(
            "job.sql",
            table("a", COLUMNS, "a.csv", "") + &table("b", COLUMNS, "b.csv", "") + query,
        );
        let (answers, mut counts) = (folder.why("a: id >= 0"), BTreeMap::<_, i64>::new());
        assert_eq!(answers.len(), a.len());
        for (answer, row) in answers.iter().zip(&a) {
            let missed = answer["missed_by_ns"].as_i64().map(|nanos| nanos / 1_000_000_000);
            assert_eq!(
                (answer["reason"].as_str().unwrap(), missed),
                reason(row, &b),
                "seed {seed}: {answer}"
            );
            *counts.entry(reason(row, &b).0).or_default() += 1;
        }
        let summary = folder.output(&format!(
            "tidejoin run job.sql --why --format json --workers {}",
            1 + seed % 3
        ));
        assert_eq!(
            serde_json::from_str::<Value>(&summary).unwrap()["joins"][0]["sides"][0]["reasons"],
            json!(counts)
        );
    }
}

#[test]
fn the_limit_on_a_jobs_state_is_not_for_its_explanation() {
    let rows = String::from_iter((0..100_000).map(|id| format!("{id},k{id},1,{id}\n")));
    let folder = Folder::with(&[("a.csv", &format!("id,k,v,s\n{rows}"))]);
    let query = "SET 'state.max-bytes' = '2MB';
                 SELECT a.id FROM a JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND";
    let tables = table("a", COLUMNS, "a.csv", "") + &table("b", COLUMNS, "a.csv", "");
    folder.write("job.sql", tables + query);
    assert!(folder.output("tidejoin run job.sql --why").contains("a: 100000 rows"));
}

#[test]
fn every_kind_of_join_is_explained() {
    let folder = Folder::with(&[
        ("a.csv", "id,k,v,s\n1,x,1,10\n2,x,5,11\n3,y,1,12\n4,z,1,13\n5,x,bad,14\n"),
        ("b.csv", "id,k,v,s\n11,x,2,9\n12,y,2,12\n13,z,2,30\n"),
        ("c.csv", "id,k,v,s\n21,x,0,10\n"),
    ]);
    let options = ", 'on-error' = 'reject', 'source.follow' = 'true'";
    let versions = table("b", &format!("{COLUMNS}, PRIMARY KEY (k) NOT ENFORCED"), "b.csv", "");
    let tables =
        table("a", COLUMNS, "a.csv", options) + &versions + &table("c", COLUMNS, "c.csv", "");
    let near = "a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL '5' SECOND AND a.ts";
    let (out, fine) = ("outside interval", "matched");
    for (query, expected) in [
        ("FROM a ASOF JOIN b ON a.k = b.k AND a.ts >= b.ts".into(), vec![fine, fine, fine, out]),
        (
            "FROM a JOIN b FOR SYSTEM_TIME AS OF a.ts ON a.k = b.k AND b.v > a.v".into(),
            vec![fine, "condition", fine, out],
        ),
        (format!("FROM a ONE TO ONE JOIN b ON {near}"), vec![fine, "taken", fine, out]),
        (format!("FROM a JOIN b ON {near} AND b.id <> 12"), vec![fine, fine, "condition", out]),
        (
            format!("FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE {near})"),
            vec![fine, fine, fine, out],
        ),
        (format!(", (SELECT sum(b.v) FROM b WHERE {near}) FROM a"), vec![fine, fine, fine, out]),
        (
            format!(
                "FROM a JOIN b ON {near} JOIN c ON c.k = b.k AND c.ts BETWEEN a.ts AND a.ts + INTERVAL '5' SECOND"
            ),
            vec![fine, fine, fine, out, fine, "no such key", out, "filtered"],
        ),
    ] {
        folder.write("job.sql", format!("{tables}SELECT a.id {query}"));
        assert_eq!(folder.reasons("a: id > 0"), expected, "{query}");
        assert_eq!(folder.reasons("a: id = 5")[0], "rejected", "{query}");
        assert!(folder.output("tidejoin run job.sql --why").contains(out), "{query}");
    }
    assert_eq!(folder.why("b: id = 11")[1]["nearest"]["id"], 21);
    folder.assert_fails("tidejoin run job.sql --why 'd: id = 1'", 2, &["'d'"]);
    folder.assert_fails("tidejoin run job.sql --why 'id = 1'", 2, &["a: id = 7"]);
}

#[test]
fn a_summary_points_out_zones_and_units() {
    let file = |time: &dyn Fn(i64) -> i64| {
        let lines = (0..20).map(|key| format!("{key},{}\n", time(1_700_000_000 + 1_000 * key)));
        String::from_iter(["k,s\n".into()].into_iter().chain(lines))
    };
    let folder =
        Folder::with(&[("a.csv", &file(&|time| time)), ("east.csv", &file(&|time| time + 7_230))]);
    folder.write("coarse.csv", file(&|time| time / 1_000));
    let why = |right| {
        folder.output(&format!(
            "tidejoin join a.csv {right} --on k --time s --time-unit s --after 1m --why"
        ))
    };
    assert!(why("east.csv").contains("about 2h later. That looks like a time zone"));
    assert!(why("coarse.csv").contains("That looks like a unit"));
    assert!(!why("a.csv").contains("That looks like"));
    assert!(folder.shell("tidejoin example reconcile").stderr.contains("To see why, add --why"));
}

#[test]
fn a_wider_interval_is_proposed_in_terms_that_the_job_can_take() {
    let folder =
        Folder::with(&[("a.csv", "id,k,v,s\n1,x,1,100\n"), ("b.csv", "id,k,v,s\n2,x,1,160\n")]);
    let tables = |columns| table("a", columns, "a.csv", "") + &table("b", columns, "b.csv", "");
    for (columns, time, bound, wider) in [
        (COLUMNS, "ts", "b.ts <= a.ts + INTERVAL '5' SECOND", "b.ts <= a.ts + INTERVAL '1' MINUTE"),
        ("id INT, s BIGINT", "s", "b.s <= a.s + 5", "b.s <= a.s + 60"),
    ] {
        let query = format!("SELECT a.id FROM a JOIN b ON b.{time} >= a.{time} AND ");
        assert_eq!(folder.job(&(tables(columns) + &query + wider)).stdout, "id\n1\n");
        folder.write("job.sql", tables(columns) + &query + bound);
        let said = folder.output("tidejoin run job.sql --why 'a: id = 1'");
        assert!(said.contains(&format!("{wider} would reach it")), "{said}");
    }
    let said = folder.output(
        "tidejoin join a.csv b.csv --time s --time-unit s --after 5s --unpaired u.jsonl --why 'left: id = 1'",
    );
    assert!(said.contains("--after 1m would") && !said.contains("--before"), "{said}");
}

#[test]
fn a_row_and_the_summary_name_the_condition_that_fails() {
    let folder =
        Folder::with(&[("a.csv", "id,k,v,s\n1,x,1,100\n"), ("b.csv", "id,k,v,s\n2,x,0,900\n")]);
    let tables = table("a", COLUMNS, "a.csv", "") + &table("b", COLUMNS, "b.csv", "");
    let near = "a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' HOUR";
    for query in [
        format!("SELECT a.id FROM a LEFT JOIN b ON {near} AND b.v > 0"),
        format!("SELECT a.id FROM a LEFT JOIN b ON {near} AND b.v > 0 AND 10 / b.v > a.v"),
        "SELECT (SELECT count(*) FROM b WHERE a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + a.v * INTERVAL '1' MINUTE) FROM a".into(),
    ] {
        folder.write("job.sql", format!("{tables}{query}"));
        assert_eq!(folder.reasons("a: true"), ["condition"], "{query}");
        let summary = folder.output("tidejoin run job.sql --why --format json");
        let summary = serde_json::from_str::<Value>(&summary).unwrap();
        assert_eq!(summary["joins"][0]["sides"][0]["reasons"], json!({"condition": 1}), "{query}");
    }
    let empty = "tidejoin join a.csv b.csv --time s --time-unit s --before -5m --after 2m --why";
    folder.assert_fails(empty, 2, &["ends before it starts"]);
}

#[test]
fn a_deleted_row_matches_nothing() {
    let row = r#"{"id":2,"k":"x","v":1,"s":90}"#;
    let changes = format!("{{\"op\":\"c\",\"after\":{row}}}\n{{\"op\":\"d\",\"before\":{row}}}\n");
    let folder = Folder::with(&[("a.csv", "id,k,v,s\n1,x,1,100\n"), ("b.json", &changes)]);
    let job = |columns: &str, when: &str| {
        let changed = table("b", columns, "b.json", ", 'format' = 'debezium-json'");
        let query = format!("SELECT a.id FROM a LEFT JOIN b {when} ON a.k = b.k");
        folder.write("job.sql", table("a", COLUMNS, "a.csv", "") + &changed + &query);
    };
    job("id INT, k STRING", "");
    assert_eq!(folder.reasons("a: true"), ["no such key"]);
    assert_eq!(folder.reasons("b: true"), ["filtered"]);
    job(&format!("{COLUMNS}, PRIMARY KEY (k) NOT ENFORCED"), "FOR SYSTEM_TIME AS OF a.ts");
    assert!(folder.output("tidejoin run job.sql --why 'a: true'").contains("had been deleted"));
    folder.assert_fails("tidejoin run job.sql --why 'b: true'", 2, &["the rows that look it up"]);
}

#[test]
fn the_remedy_for_similar_keys_matches_them() {
    let folder = Folder::with(&[
        ("a.csv", "k,s\nA\t,1\n00b\u{a0},1\n\u{9b}c,1\n"),
        ("b.csv", "k,s\na,1\nb,1\n"),
    ]);
    let said =
        folder.output("tidejoin join a.csv b.csv --on k --time s --time-unit s --why left:true");
    assert!(!said.contains('\u{9b}'), "{said}");
    let remedy = said.split("compare ").nth(1).unwrap().split(" of both").next().unwrap();
    let [a, b] = ["a.k", "b.k"].map(|key| remedy.replace("key", key));
    let query = format!("SELECT count(*) n FROM 'a.csv' a JOIN 'b.csv' b ON {a} = {b}");
    assert_eq!(folder.sql(&query, ""), "n\n2\n");
}

#[test]
fn a_range_of_fractions_is_explained_as_it_was_written() {
    let job = "CREATE TABLE a WITH ('path' = 'a.csv'); CREATE TABLE b WITH ('path' = 'b.csv');
        SELECT a.x FROM a JOIN b ON a.x BETWEEN b.x AND b.x + 0.5;";
    let folder =
        Folder::with(&[("a.csv", "x\n1.25\n2.5\n"), ("b.csv", "x\n1.0\n"), ("job.sql", job)]);
    assert_eq!(folder.shell("tidejoin run job.sql").stdout, "x\n1.25\n");
    let said =
        folder.shell("tidejoin run job.sql --why 'a: x = 2.5'; tidejoin explain job.sql").stdout;
    assert!(said.contains("fails a.x <= b.x + 0.5"), "{said}");
    assert!(!said.contains("A match needs") && !said.contains("rank"), "{said}");
}
