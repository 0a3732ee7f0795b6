//! Tables of several files, which may differ.

use crate::{Folder, sorted, table};

const ROW: &str = "2026-01-01T00:00:00";

fn with_parquet(script: &str) -> Folder {
    let folder = Folder::with(&[("none.csv", "ts\n")]);
    folder.python(&format!(
        "import os\n\
         def save(path, **columns):\n \
          os.makedirs(os.path.dirname(path), exist_ok=True)\n \
          pq.write_table(pa.table({{'ts': [datetime(2026, 1, 1)], **columns}}), path)\n{script}"
    ));
    folder
}

#[test]
fn a_filter_of_one_file_keeps_its_order_in_each_file_that_it_writes() {
    let rows = String::from_iter((0..300_000).map(|id| format!("{id}\n")));
    let folder = Folder::with(&[("t.csv", &format!("id\n{rows}"))]);
    let expected = Vec::from_iter((0..300_000).step_by(3));
    for output in ["one.csv", "parts/"] {
        folder.output(&format!(
            "tidejoin sql \"FROM 't.csv' WHERE id % 3 = 0\" --workers 3 --format csv --output {output}"
        ));
        let mut all = Vec::new();
        for file in folder.output(&format!("find {output} -name '*.csv'")).lines() {
            let text = folder.read(file);
            let ids = Vec::from_iter(text.lines().skip(1).map(|id| id.parse::<i32>().unwrap()));
            assert!(ids.is_sorted(), "{file}");
            all.extend(ids);
        }
        all.sort_unstable();
        assert!(all == expected, "{output}");
    }
}

#[test]
fn folders_are_columns_in_every_format() {
    let folder = with_parquet(
        "save('parquet/site=a%2Fb/n=1/0.parquet')\n\
         save('parquet/site=__HIVE_DEFAULT_PARTITION__/n=2/0.parquet')",
    );
    for place in ["site=a%2Fb/n=1", "site=__HIVE_DEFAULT_PARTITION__/n=2"] {
        folder.write(&format!("csv/{place}/0.csv"), format!("ts\n{ROW}\n"));
        folder.write(&format!("json/{place}/0.json"), format!("{{\"ts\": \"{ROW}\"}}\n"));
    }
    let expected = ["ts,site,n".into(), format!("{ROW},,2"), format!("{ROW},a/b,1")];
    for format in ["csv", "json", "parquet"] {
        let printed = folder.output(&format!(
            "tidejoin join {format} '{format}/*/*/*' --on n --time ts --mode semi"
        ));
        assert_eq!(sorted(&printed), expected, "{format}");
        let declared = table(
            "t",
            "ts TIMESTAMP(3), site STRING, n INT",
            format,
            &format!(", 'format' = '{format}'"),
        );
        for declared in [declared.replace(") WITH", ") PARTITIONED BY (site, n) WITH"), declared] {
            assert_eq!(
                sorted(&folder.job(&format!("{declared} SELECT * FROM t")).stdout),
                expected,
                "{declared}"
            );
        }
    }
}

#[test]
fn columns_are_united_and_types_widened_with_one_warning() {
    let folder = with_parquet(
        "save('t/0.parquet', n=pa.nulls(1), r=[{'a': 1}])\n\
         save('t/1.parquet', n=pa.array([1], pa.int32()), r=[{'b': 'x'}])\n\
         save('t/2.parquet', N=[2.5], ts=pa.array([1767225600 * 10**9 + 1], pa.timestamp('ns')), later=['y'])",
    );
    let outcome = folder.shell("tidejoin join t none.csv --time ts --mode anti --format json");
    let expected = [
        format!(r#"{{"ts":"{ROW}","n":1.0,"r":{{"a":null,"b":"x"}},"later":null}}"#),
        format!(r#"{{"ts":"{ROW}","n":null,"r":{{"a":1,"b":null}},"later":null}}"#),
        format!(r#"{{"ts":"{ROW}.000000001","n":2.5,"r":null,"later":"y"}}"#),
    ];
    assert_eq!(sorted(&format!("\n{}", outcome.stdout))[1..], expected);
    assert_eq!(outcome.stderr.matches("differ").count(), 1, "{}", outcome.stderr);
}

#[test]
fn a_declared_column_must_be_in_some_file() {
    let folder = with_parquet("save('parquet/0.parquet')\nsave('parquet/1.parquet', value=[7])");
    folder.write("csv/0.csv", format!("ts\n{ROW}\n"));
    folder.write("csv/1.csv", format!("value;ts\n7;{ROW}\n"));
    for format in ["csv", "parquet"] {
        let job =
            table("t", "ts TIMESTAMP(3), value INT", format, &format!(", 'format' = '{format}'"))
                + "SELECT ts, value FROM t";
        let printed = folder.job(&job).stdout;
        assert_eq!(sorted(&printed), ["ts,value".into(), format!("{ROW},"), format!("{ROW},7")]);
        folder.write("job.sql", job.replace("value", "valeu"));
        folder.assert_fails("tidejoin run job.sql", 2, &["no column 'valeu'"]);
    }
}

#[test]
fn a_table_with_a_log_is_refused_by_name() {
    let logs = [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/0.commit"),
        ("Iceberg", "metadata/v1.metadata.json"),
    ];
    for (name, log) in logs {
        let folder = with_parquet("save('t/data/0.parquet')");
        folder.write(&format!("t/{log}"), "{}");
        for path in ["t", "t/data", "'t/*/*.parquet'"] {
            folder.assert_fails(&format!("tidejoin join {path} none.csv --time ts"), 2, &[name]);
        }
        folder.output("tidejoin join t/data/0.parquet none.csv --time ts");
    }
}

#[test]
fn a_partitioned_directory_has_each_row_once_in_its_folder_through_kills() {
    let keys = ["../up", "a=b/c", "100%", "é x", "line\nbreak"]
        .map(String::from)
        .into_iter()
        .chain((0..95).map(|n| format!("k{n}")));
    let keys = Vec::from_iter(keys.map(Some).chain([None]));
    let rows = (0..3_000)
        .map(|n| format!("{}\n", serde_json::json!({"n": n, "_key": keys[n % keys.len()]})));
    let folder = Folder::with(&[("in.jsonl", &String::from_iter(rows))]);
    let tables = "CREATE TABLE given (n INT, _key STRING) WITH ('path' = 'in.jsonl', 'scan.rows-per-second' = '${RATE}');
                  CREATE TABLE parts (_key STRING, n INT) PARTITIONED BY (_key) WITH ('path' = 'out', 'format' = 'csv');";
    folder.write("write.sql", format!("{tables} INSERT INTO parts SELECT _key, n FROM given"));
    let run = "\"$TIDEJOIN\" run write.sql --state state --checkpoint-interval 200ms";
    folder.output(&format!("for n in 1 2; do timeout --foreground -s KILL 0.8 {run} --var RATE=1000 --workers $n || true; done; {run} --var RATE=1e9"));
    let read = |name: &str| {
        folder
            .job(&format!(
                "{} SELECT n, _key FROM {name} ORDER BY n",
                tables.replace("${RATE}", "1e9")
            ))
            .stdout
    };
    assert_eq!(read("parts"), read("given"));
    assert_eq!(
        folder.output("ls -A out | wc -l; ls out | head -1").replace(' ', ""),
        "101\n%5Fkey=..%2Fup\n"
    );
}

#[test]
fn files_of_two_formats_are_refused_by_name() {
    let folder = Folder::with(&[("t/1.csv", "k\n1\n"), ("t/2.jsonl", "{\"k\": 2}\n")]);
    folder.assert_fails("tidejoin sql \"FROM 't'\"", 2, &["t/2.jsonl", "two formats", "t/*.csv"]);
    assert_eq!(folder.output("tidejoin sql \"FROM 't/*.csv'\""), "k\n1\n");
}

#[test]
fn a_join_resumes_though_a_new_file_has_its_columns_in_another_order() {
    let folder = Folder::with(&[
        ("l/9.csv", "ts,old v,k,v\n2026-01-01,w,1,x\n"),
        ("r.csv", "ts,k\n2026-01-02,2\n"),
    ]);
    let join = "tidejoin join l r.csv --on k --time ts --mode anti --state state";
    folder.output(&format!("{join} --at-end suspend"));
    folder.write("l/10.csv", "v,k,old v,ts\ny,3,z,2026-01-03\n");
    assert!(folder.output(join).ends_with("2026-01-03T00:00:00,z,3,y\n"));
}

#[test]
fn an_older_copy_of_the_state_replaces_no_part() {
    for (sink, values) in
        [("(id INT)", "id"), ("(id INT, a INT, b INT) PARTITIONED BY (a, b)", "id, id, 1")]
    {
        let job = format!(
        "CREATE TABLE t (id INT, ts AS TO_TIMESTAMP_LTZ(id, 0), WATERMARK FOR ts AS ts) WITH ('path' = 't');
         CREATE TABLE o {sink} WITH ('path' = 'o', 'format' = 'csv');
         INSERT INTO o SELECT {values} FROM t",
    );
        let folder = Folder::with(&[("job.sql", &job)]);
        let read = |id: u8, state: &str| {
            folder.write(&format!("t/{id}.csv"), format!("id\n{id}\n"));
            let run = format!("tidejoin run job.sql --state {state} --at-end suspend --workers 1");
            folder.output(&format!("{run} 2>&1; rm t/*"))
        };
        read(1, "state");
        folder.output("cp -r state copy");
        assert!(!read(2, "state").contains("older copy"));
        assert!(read(3, "copy").contains("older copy"));
        assert_eq!(folder.output("grep -rhv id o | sort"), "1\n2\n3\n");
    }
}

#[test]
fn no_number_is_rounded_for_an_empty_file_a_nested_one_or_one_with_no_statistics() {
    let folder = with_parquet(
        "save('empty/1.parquet', n=[2**53 + 1])\n\
         pq.write_table(pa.table({'ts': pa.array([], 'double'), 'n': pa.array([], 'double')}), 'empty/0.parquet')\n\
         pq.write_table(pa.table({}), 'empty/2.parquet')\n\
         save('nested/0.parquet', n=[[2**53 + 1]]); save('nested/1.parquet', n=[[0.5]])\n\
         save('bare/1.parquet', n=[0.5])\n\
         pq.write_table(pq.read_table('empty/1.parquet'), 'bare/0.parquet', write_statistics=False)",
    );
    for name in ["empty", "nested", "bare"] {
        let rows = folder.output(&format!("tidejoin join {name} none.csv --time ts --mode anti"));
        assert!(rows.contains("9007199254740993"), "{name}: {rows}");
    }
}

#[test]
fn columns_as_other_writers_store_them_are_computed_with_and_joined_on() {
    let folder = with_parquet(
        "from decimal import Decimal\n\
         narrow = pa.array([Decimal('1.5')], pa.decimal64(9, 1))\n\
         save('./a.parquet', d=narrow, r=pa.StructArray.from_arrays([narrow], ['d']), t=[time(9)], b=[b'x'])\n\
         save('./b.parquet', t=pa.array([time(9)], pa.time64('ns')), b=pa.array([b'x'], pa.large_binary()))\n\
         pq.write_table(pa.table([[1], [2]], ['v', 'v']), 'twice.parquet')",
    );
    let join = "tidejoin join b.parquet a.parquet --time ts --on t --on b --where 'd > 1'";
    assert!(folder.output(&format!("{join} --agg 'sum(d * 3) AS n'")).ends_with(",4.5\n"));
    let query = "SELECT a.r.d * 3 AS n FROM 'a.parquet' JOIN 'b.parquet' ON a.t = b.t";
    assert_eq!(folder.output(&format!("tidejoin sql \"{query}\"")), "n\n4.5\n");
    folder.assert_fails("tidejoin sql \"FROM 'twice.parquet'\"", 2, &["two columns named 'v'"]);
}

#[test]
fn two_stars_take_every_file_below_and_no_output_is_among_them() {
    let folder = Folder::with(&[("t/new.csv", "id\n1\n"), ("t/old/a.csv", "id\n2\n")]);
    let query = "tidejoin sql \"FROM 't/**'\"";
    assert_eq!(sorted(&folder.output(query)), ["id", "1", "2"]);
    folder.assert_fails(&format!("{query} > t/all.csv"), 2, &["all.csv, which is also an input"]);
}

#[test]
fn a_wildcard_passes_over_what_a_writer_has_not_finished() {
    let folder = Folder::with(&[
        ("t/_a.csv", "id\n1\n"),
        ("t/.part-1.csv", "id\n2\n"),
        ("t/_temporary/b.csv", "id\n3\n"),
        ("t/.staging/c.csv", "id\n4\n"),
    ]);
    for (glob, id) in [
        ("t/*.csv", 1),
        ("./t/*", 1),
        ("t/**/*.csv", 1),
        ("t/.p*.csv", 2),
        ("*/_temporary/*.csv", 3),
        ("t/.staging/*.csv", 4),
    ] {
        assert_eq!(
            folder.sql(&format!("FROM read_csv('{glob}')"), ""),
            format!("id\n{id}\n"),
            "{glob}"
        );
    }
}

#[test]
fn a_job_does_not_read_its_own_parts_through_a_glob() {
    let folder = Folder::with(&[("t/in/a.csv", "id\n1\n")]);
    let job = |options| {
        let copy = "CREATE TABLE o WITH ('path' = 't/out.csv/') AS SELECT * FROM t";
        folder.write("job.sql", crate::table("t", "id INT", "t/*/*.csv", options) + copy);
    };
    job(", 'source.monitor-interval' = '1s'");
    folder.assert_fails("tidejoin run job.sql", 2, &["read its own output"]);
    job("");
    folder.output("tidejoin run job.sql");
    assert_eq!(folder.committed("t/out.csv"), ["1"]);
    folder.assert_fails("tidejoin run job.sql", 2, &["read its own output"]);
    let job = "CREATE TABLE t (id INT) WITH ('path' = 't/in', 'format' = 'csv'); SELECT * FROM t";
    folder.write("job.sql", job);
    for (state, is_read) in [("t/in/.state", false), ("t/in/state", true)] {
        let said = folder.shell(&format!("tidejoin run job.sql --state {state}")).stderr;
        assert_eq!(said.contains("--state is inside the input"), is_read, "{said}");
    }
}
