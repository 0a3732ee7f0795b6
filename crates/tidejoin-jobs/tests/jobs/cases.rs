//! Runs the files in `cases/`. Each is a list of sections that start with a line `== KIND NAME`:
//!
//! - `file NAME` writes an input, and `tables` sets the statements that every later job starts with.
//! - `run NAME` and `explain NAME` hold a job, a line `--`, and what comes of it: its sorted rows
//!   (summed, if they have a `_diff`), its plan or its error.
//!
//! With `UPDATE_CASES=1` the outcomes are written back, for review with `git diff`.

use std::path::Path;

use crate::{configurations, plan, rows};

fn outcome(folder: &Path, kind: &str, sql: &str) -> String {
    let outcomes = configurations().map(|options| {
        let outcome = plan(folder, sql).and_then(|job| {
            if kind == "run" { rows(folder, &job, &options) } else { Ok(job.explain()) }
        });
        let outcome = outcome.unwrap_or_else(|error| format!("{:?}: {error}", error.kind()));
        outcome.replace(&format!("{}/", folder.display()), "").trim_end().to_owned()
    });
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{sql} varies: {outcomes:#?}");
    outcomes[0].clone()
}

fn check(name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/jobs/cases").join(name);
    let (text, folder) = (std::fs::read_to_string(&path).unwrap(), tempfile::tempdir().unwrap());
    let (mut tables, mut updated, mut wrong) = (String::new(), String::new(), Vec::new());
    for section in format!("\n{text}").split("\n== ").skip(1) {
        let (title, body) = section.split_once('\n').unwrap();
        let (kind, name) = title.split_once(' ').unwrap_or((title, ""));
        let mut body = body.trim_end().to_owned();
        match kind {
            "file" => {
                std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
                std::fs::write(folder.path().join(name), format!("{body}\n")).unwrap();
            }
            // On one line, so that the line numbers in errors do not depend on the tables.
            "tables" => tables = body.replace('\n', " ") + "\n",
            _ => {
                let (sql, expected) = body.split_once("\n--\n").unwrap_or((&body, ""));
                let found = outcome(folder.path(), kind, &format!("{tables}{sql}"));
                wrong.extend(
                    (found != expected)
                        .then(|| format!("== {title}\n{found}\n-- expected:\n{expected}")),
                );
                body = format!("{sql}\n--\n{found}");
            }
        }
        updated.push_str(&format!("== {title}\n{body}\n\n"));
    }
    if std::env::var_os("UPDATE_CASES").is_some() {
        std::fs::write(path, format!("{}\n", updated.trim_end())).unwrap();
    } else {
        assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
    }
}

#[test]
fn joins() {
    check("joins.txt");
}

#[test]
fn asof() {
    check("asof.txt");
}

#[test]
fn subqueries() {
    check("subqueries.txt");
}

#[test]
fn one_to_one() {
    check("one_to_one.txt");
}

#[test]
fn over() {
    check("over.txt");
}

#[test]
fn scopes() {
    check("scopes.txt");
}

#[test]
fn versions() {
    check("versions.txt");
}

#[test]
fn windows() {
    check("windows.txt");
}

#[test]
fn tables() {
    check("tables.txt");
}

#[test]
fn functions() {
    check("functions.txt");
}

#[test]
fn times() {
    check("times.txt");
}

#[test]
fn zones() {
    check("zones.txt");
}

#[test]
fn dialects() {
    check("dialects.txt");
}

#[test]
fn everyday() {
    check("everyday.txt");
}

#[test]
fn keyed_tables() {
    check("keyed.txt");
}

#[test]
fn plans() {
    check("plans.txt");
}

#[test]
fn mistakes() {
    check("mistakes.txt");
}

/// `outer` around itself 24 times, with `inner` in the place of the last `@`.
fn nested(outer: &str, inner: &str) -> String {
    (0..24).fold(inner.into(), |inner: String, _| outer.replace('@', &inner))
}

/// Each of these would take 16 million steps to plan if its inner part were copied.
#[test]
fn deep_nesting_and_long_chains_are_planned() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("t.csv"), "x,ts\n1,2026-01-01\n").unwrap();
    let table = "CREATE TABLE t (x BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
                 WITH ('connector' = 'filesystem', 'path' = 't.csv');";
    let value = |outer| format!("SELECT {} AS x FROM t", nested(outer, "x"));
    for (query, result) in [
        (value("coalesce(@ + 1, 0)"), 25),
        (value("ifnull(@, 0)"), 1),
        (value("CAST(@ BETWEEN 0 AND x AS BIGINT)"), 1),
        (nested("SELECT x + x AS x FROM (@) WHERE x > 0", "SELECT x FROM t"), 1 << 24),
    ] {
        assert_eq!(
            outcome(folder.path(), "run", &format!("{table}{query}")),
            format!("x\n{result}")
        );
    }
    let joins = (1..=50).map(|n| {
        format!(" JOIN t t{n} ON t{n}.ts BETWEEN t{0}.ts AND t{0}.ts + INTERVAL '1' SECOND", n - 1)
    });
    let chain =
        plan(folder.path(), &format!("{table} SELECT t0.x FROM t t0{}", joins.collect::<String>()));
    assert!(!chain.unwrap().explain().to_lowercase().contains("unbounded"));
}

#[test]
fn jobs_past_the_limits_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let doubling = (0..40).map(|n| {
        format!("CREATE VIEW v{} AS SELECT * FROM v{n} UNION ALL SELECT * FROM v{n};", n + 1)
    });
    let jobs = [
        (format!("SELECT {}1{}", "(".repeat(5_000), ")".repeat(5_000)), "nested too deeply"),
        (format!("SELECT 1{}", " + 1".repeat(40_000)), "operators deep"),
        (format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(5_000)), "joins and unions"),
        (format!("SELECT '{}'", "x".repeat(2 << 20)), "1 MiB"),
        (format!("CREATE TABLE t (x {}INT", "ARRAY<".repeat(5_000)), "nested 32 deep"),
        (
            format!("CREATE VIEW v0 AS SELECT 1 AS x; {}", doubling.collect::<String>()),
            "2000 steps",
        ),
    ];
    let views = (0..10_000).map(|n| format!("CREATE VIEW v{} AS SELECT x FROM v{n};", n + 1));
    let more = [
        (format!("CREATE VIEW v0 AS SELECT 1 AS x; {}", views.collect::<String>()), "2000 steps"),
        (
            format!("SELECT 1 FROM a ASOF JOIN b ON a.ts >= b.ts{}", " + 1".repeat(40_000)),
            "operators deep",
        ),
        (nested("SELECT 1 WHERE 1 IN (@)", "SELECT 1"), "nested 10 deep"),
        (format!("SELECT {}true{}", "true = ANY(ARRAY[".repeat(8), "])".repeat(8)), "ANY or ALL"),
    ];
    for (sql, reason) in jobs.into_iter().chain(more) {
        let error = plan(folder.path(), &sql).err().expect(reason).to_string();
        assert!(error.contains(reason), "{error}");
    }
    let long_or = format!(
        "SELECT x FROM (VALUES (7), (-1)) AS t(x) WHERE x = 0{}",
        (1..300).map(|n| format!(" OR x % 1000 = {n}")).collect::<String>()
    );
    assert_eq!(outcome(folder.path(), "run", &long_or), "x\n7");
}
