//! Conditions that a join answers from an index give what testing each pair gives.

use crate::{Folder, sorted};

const COLUMNS: &str = "id INT, k INT, n INT, x DOUBLE, ts TIMESTAMP(0)";

/// Two files with ties, nulls and some disorder.
fn files(seed: u64) -> Folder {
    let mut rng = fastrand::Rng::with_seed(seed);
    let [left, right] = [(); 2].map(|()| {
        let rows = (0..40).map(|id: i32| {
            let mut value = |text: String| if rng.u8(..8) == 0 { String::new() } else { text };
            let [k, n] = [2, 5].map(|count| value((id * id % 7 % count).to_string()));
            let (x, minute) =
                (value((f64::from(id % 9 - 4) / 2.0).to_string()), id + rng.i32(0..4));
            format!("{id},{k},{n},{x},2026-01-01 00:{minute:02}:00\n")
        });
        format!("id,k,n,x,ts\n{}", String::from_iter(rows))
    });
    Folder::with(&[("l.csv", &left), ("r.csv", &right)])
}

/// The condition in a form that no index serves. A first part that rules out a zero stays outside.
fn hidden(condition: &str) -> String {
    let parts = condition.split(" AND ").collect::<Vec<_>>();
    let (guard, rest) = parts.split_at(usize::from(parts[0].ends_with(" 0")));
    let test = format!("CASE WHEN {} THEN 1 ELSE 0 END + 1 = 2", rest.join(" AND "));
    [guard, &[&test]].concat().join(" AND ")
}

#[test]
fn a_stream_looks_up_ranges_of_numbers() {
    let conditions = [
        "l.n BETWEEN r.n AND r.id / 5",
        "l.k = r.k AND l.id >= r.n AND l.id < r.id",
        "l.x BETWEEN r.x AND r.x + 1",
        "l.n <> 0 AND l.id / l.n BETWEEN r.n AND r.id",
        "r.n > 0 AND abs(l.n) BETWEEN r.k AND r.id / r.n AND l.x < CAST(r.id / r.n AS DOUBLE)",
        "r.x > l.x - 1 AND r.x < l.x + l.n",
    ];
    for (seed, condition) in (0..).zip(conditions) {
        let folder = files(seed);
        for join in ["l LEFT JOIN r", "r JOIN l", "l FULL JOIN r"] {
            let [found, expected] = [condition.into(), hidden(condition)].map(|condition| {
                let job = format!(
                    "CREATE TABLE l ({COLUMNS}, WATERMARK FOR ts AS ts - INTERVAL 2 MINUTE) WITH ('path' = 'l.csv');
                    CREATE TABLE r ({COLUMNS}) WITH ('path' = 'r.csv');
                    SELECT l.id, r.id FROM {join} ON {condition}"
                );
                folder.write("job.sql", job);
                folder.output("tidejoin run job.sql --workers 2")
            });
            assert!(expected.lines().count() > 20);
            assert_eq!(sorted(&found), sorted(&expected), "{join} ON {condition}");
        }
    }
}

#[test]
fn an_equality_in_where_serves_as_a_key() {
    let modes = ["first", "asof", "nearest", "running", "complete", "left --one-to-one"];
    let conditions = ["n = n_right", "x_right IS NOT DISTINCT FROM x AND id <> id_right"];
    for (seed, mode) in (0..).zip(modes) {
        let (folder, condition) = (files(seed), conditions[seed as usize % 2]);
        let join = "tidejoin join l.csv r.csv --on k --time ts --before 9m --after 3m --delay 1m";
        for flags in ["", "--why --format json"] {
            let [found, expected] = [condition.into(), hidden(condition)].map(|condition| {
                folder.output(&format!("{join} --mode {mode} --where '{condition}' {flags}"))
            });
            assert!(expected.lines().count() > 3);
            assert_eq!(sorted(&found), sorted(&expected), "{mode} {flags}");
        }
    }
}
