//! Files in and out.

use crate::{Folder, sorted};

const ORDERS: &str = "k,who,ts\n1,\"Li, Zoë\",2026-03-04 10:00:00\n2,Ana,2026-03-04 11:00:00\n";
const SEMI: &str = "--on k --time ts --mode semi";

#[test]
fn files_as_people_save_them_give_the_same_rows() {
    let folder = Folder::with(&[("clean.csv", ORDERS)]);
    let expected = folder.output(&format!("tidejoin join clean.csv clean.csv {SEMI}"));
    let utf16: Vec<u8> =
        format!("\u{feff}{ORDERS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{feff}{}", ORDERS.replace('\n', "\r\n")).into(),
        ORDERS.replace('\n', "\r").into(),
        ORDERS.replace(',', ";").replace("Li;", "Li,").into(),
        format!("Orders, March\n\n{},,\n\n", ORDERS.replace('\n', ",\n")).into(),
        ORDERS.replace("2026-03-04", "2026/3/4").trim_end().into(),
        ORDERS.replace(',', ", ").replace("Li, ", "Li,").into(),
        utf16,
    ];
    for variant in variants {
        folder.write("saved.csv", &variant);
        let printed = folder
            .output(&format!("gzip -kf saved.csv; tidejoin join saved.csv.gz saved.csv {SEMI}"));
        assert_eq!(sorted(&printed), sorted(&expected), "{}", String::from_utf8_lossy(&variant));
    }
    folder.write("latin.csv", b"k,who,ts\n1,Zo\xeb,2026-03-04\n");
    folder.assert_fails(
        &format!("tidejoin join latin.csv clean.csv {SEMI}"),
        1,
        &["line 2", "column who", "UTF-8"],
    );
}

#[test]
fn inference_changes_no_value() {
    let rows = "k,ts,code,price,big,flag,seen\n1,2026-01-01T00:00:00,007,1.50,12345678901234567890,true,2026-01-01 10:00\n\
                1,2026-01-01T00:00:00.000000001,5,2,1,false,\n";
    let folder = Folder::with(&[("a.csv", rows)]);
    assert_eq!(sorted(&folder.output(&format!("tidejoin join a.csv a.csv {SEMI}"))), sorted(rows));
    let json = folder.output(&format!("tidejoin join a.csv a.csv {SEMI} --format json"));
    assert!(
        json.contains(r#""code":"007","price":1.50,"big":"12345678901234567890","flag":true"#),
        "{json}"
    );
    let typed = folder.output(&format!(
        "tidejoin join a.csv a.csv {SEMI} -o a.parquet; tidejoin join a.parquet a.csv {SEMI}"
    ));
    assert!(typed.contains(",007,1.5,12345678901234567890,true,2026-01-01T10:00:00\n"), "{typed}");
}

#[test]
fn json_values_pass_through_as_they_are() {
    let lines = [
        r#"{"k":1,"ts":"2026-01-01T00:00:00Z","mixed":"a\"b","tags":[1, {"x": 2.50}],"later":null}"#,
        r#"{"k":1,"ts":"2026-01-01T00:00:01Z","mixed":1e400,"tags":null,"later":true}"#,
    ];
    let folder = Folder::with(&[("a.json", &lines.join("\n").replace(",\"later\":null", ""))]);
    let printed = folder.output(&format!("echo; tidejoin join a.json a.json {SEMI} --format json"));
    assert_eq!(sorted(&printed)[1..], lines);
}

#[test]
fn keys_of_different_spellings_meet_or_are_refused() {
    let file = |keys: [&str; 2]| format!("k,ts\n{},2026-01-01\n{},2026-01-01\n", keys[0], keys[1]);
    let folder = Folder::with(&[("whole.csv", &file(["7", "8"])), ("empty.csv", "k,ts\n")]);
    for (keys, matches) in [(["7.0", "8.5"], 1), (["8", "A-1"], 1)] {
        folder.write("other.csv", file(keys));
        let printed =
            folder.output("tidejoin join whole.csv other.csv --on k --time ts --mode full");
        assert_eq!(printed.lines().count(), 1 + 4 - matches, "{printed}");
    }
    assert_eq!(
        folder
            .output("tidejoin join empty.csv whole.csv --on k --time ts --mode right")
            .lines()
            .count(),
        3
    );
    folder.write("other.csv", file(["007", "8"]));
    folder.assert_fails("tidejoin join whole.csv other.csv --on k --time ts", 2, &["--on", "007"]);
}

#[test]
fn parquet_files_of_differing_types_are_not_rounded_to_the_first() {
    let folder = Folder::with(&[
        ("a.csv", "ts\n2026-01-01 00:00:00\n"),
        ("b.csv", "ts\n2026-01-01 00:00:00.0005\n"),
    ]);
    folder.output("for n in a b; do tidejoin join $n.csv $n.csv --time ts --mode semi -o both/$n.parquet; done");
    let printed = folder.output("tidejoin join both a.csv --time ts --mode anti");
    assert_eq!(printed, "ts\n2026-01-01T00:00:00.000500\n");
}

fn copy_job(source: &str, sink: &str) -> String {
    format!(
        "CREATE TABLE a (k INT, ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem', 'path' = '{source}', 'format' = 'csv');
         CREATE TABLE b (k BIGINT) WITH ('connector' = 'filesystem', 'path' = '{sink}', 'format' = 'csv');
         INSERT INTO b SELECT k FROM a"
    )
}

#[test]
fn a_directory_is_read_a_few_files_at_a_time_and_written_as_parts() {
    let folder = Folder::with(&[("job.sql", &copy_job("in", "out")), ("in/_SUCCESS", "not data")]);
    (0..300).for_each(|n| {
        folder
            .write(&format!("in/day={}/{n}.csv", n % 3), format!("k,ts\n{n},{}-01-01\n", 1900 + n))
    });
    let printed = folder.output("ulimit -n 40; tidejoin run job.sql --workers 2; tail -qn +2 out/part-*.csv; ls -A out | grep -v ^part- || true");
    let mut keys: Vec<u32> = printed.lines().map(|line| line.parse().unwrap()).collect();
    keys.sort_unstable();
    assert_eq!(keys, Vec::from_iter(0..300));
}

#[test]
fn more_files_than_may_be_open_can_overlap_in_time() {
    let folder = Folder::with(&[("seed.csv", "k,ts\n1,2026-01-01\n2,2026-02-01\n")]);
    folder.output("tidejoin join seed.csv seed.csv --time ts --mode semi -o seed.parquet");
    for format in ["csv", "parquet"] {
        let seed = std::fs::read(folder.path().join(format!("seed.{format}"))).unwrap();
        (0..500).for_each(|n| folder.write(&format!("{format}/{n}.{format}"), &seed));
        let join = format!("ulimit -n 200; tidejoin join {format} seed.csv {SEMI} --workers 2");
        assert_eq!(folder.output(&join).lines().count(), 1 + 1_000);
    }
}

#[test]
fn a_json_array_is_read_as_its_objects_even_from_a_checkpoint() {
    let object = |n: u32| format!("{{\n  \"k\": {n},\n  \"ts\": \"2026-01-01\"\n}}");
    let array = |objects: &[String]| format!("[{}]\n", objects.join(",\n"));
    let mut objects = Vec::from_iter((0..300).map(object));
    let job =
        copy_job("a.json", "out").replacen("'csv'", "'json', 'scan.rows-per-second' = '100'", 1);
    let folder = Folder::with(&[("a.json", &array(&objects)), ("job.sql", &job)]);
    let mut running = folder.start("run job.sql --state state --checkpoint-interval 50ms");
    crate::running::wait_until("some rows", || folder.committed("out").len() > 100);
    running.signal("TERM");
    running.assert_exits(0, "");
    folder.output("tidejoin run job.sql --state state");
    assert_eq!(folder.committed("out").len(), 300);

    let join = format!("tidejoin join a.json a.json {SEMI}");
    assert_eq!(folder.output(&join).lines().count(), 1 + 300);
    folder.assert_fails(
        &format!("tidejoin join - a.json {SEMI} --delay 0s < a.json"),
        2,
        &["jq -c"],
    );
    objects[2] = objects[2].replace("2026", "soon");
    folder.write("a.json", array(&objects));
    folder.assert_fails(&join, 1, &["a.json, object 3", "column ts"]);
    folder.write("a.json", array(&objects[..2]).trim_end_matches(['\n', ']']));
    folder.assert_fails(&join, 1, &["a.json", "Check that the file is whole"]);
}

#[test]
fn output_for_a_spreadsheet_has_no_formulas() {
    let folder = Folder::with(&[("a.csv", "k,ts,=A1,n\n-1,2026-01-01,@SUM(A1),-2.50\n")]);
    let join = format!("tidejoin join a.csv a.csv {SEMI} --spreadsheet");
    let expected = "\u{feff}k,ts,'=A1,n\n-1,2026-01-01T00:00:00,'@SUM(A1),-2.50\n";
    assert_eq!(folder.output(&join), expected);
    assert_eq!(folder.output(&format!("{join} -o b.csv; cat b.csv")), expected);
    assert!(folder.output(&format!("{join} --format json")).starts_with("{\"k\":-1"));
}

#[test]
fn a_record_with_too_many_fields_is_refused() {
    let names = Vec::from_iter((0..30_000).map(|n| format!("\"c{n}\"")));
    let folder = Folder::with(&[
        ("header.csv", &format!("k,ts,{}\n", names.join(","))),
        ("row.csv", &format!("k,ts\n1,2026-01-01{}x\n", ",".repeat(30_000))),
        ("keys.json", &format!("{{\"k\":1,\"ts\":\"2026-01-01\",{}:0}}", names.join(":0,"))),
    ]);
    for file in ["header.csv", "row.csv", "keys.json"] {
        folder.assert_fails(&format!("tidejoin join {file} {file} {SEMI}"), 1, &[file, "limit"]);
    }
    folder.write("job.sql", copy_job("keys.json", "b.csv").replacen("'csv'", "'json'", 1));
    folder.assert_fails("tidejoin run job.sql", 1, &["line 1", "10000 keys"]);
}

#[test]
fn a_failed_job_leaves_its_output_as_it_was() {
    let rows = format!("k,ts\n{}x,2026-01-01\n", "1,2026-01-01\n".repeat(20_000));
    let folder = Folder::with(&[
        ("job.sql", &copy_job("a.csv", "out/b.csv")),
        ("a.csv", &rows),
        ("out/b.csv", "before"),
    ]);
    folder.assert_fails("tidejoin run job.sql", 1, &["a.csv, line 20002", "column k", "'x'"]);
    assert_eq!(
        (folder.read("out/b.csv"), folder.output("ls -A out")),
        ("before".into(), "b.csv\n".into())
    );
}

#[test]
fn a_record_past_the_limit_is_refused() {
    let folder = Folder::with(&[("job.sql", &copy_job("a.csv.gz", "b.csv"))]);
    folder.output("{ printf 'k,ts\\n\"'; head -c 70000000 /dev/zero; } | gzip -1 > a.csv.gz");
    folder.assert_fails("tidejoin run job.sql", 1, &["line 2", "64 MiB"]);
}

#[test]
fn no_file_is_replaced_or_dropped_in_silence() {
    let folder = Folder::with(&[("a.csv", "ts\n2026-03-04 10:00\n"), ("log", "earlier\n")]);
    let join = "tidejoin join a.csv a.csv --time ts";
    folder.assert_fails(&format!("{join} --stats a.csv"), 2, &["also an input"]);
    folder.assert_fails(&format!("{join} -o o.csv --stats o.csv"), 2, &["also another output"]);
    folder.output("tidejoin sql 'SELECT 1 AS n' -o /dev/stdout --format csv >> log");
    assert_eq!(folder.read("log"), "earlier\nn\n1\n");
    let twice =
        "tidejoin sql 'SELECT 1' --format arrow > a.arrows; cat a.arrows a.arrows > b.arrows";
    folder.assert_fails(
        &format!("{twice}; tidejoin sql \"FROM 'b.arrows'\""),
        1,
        &["after the end"],
    );
    let said = folder.shell(&format!("(sleep 0.5; {join} --late late.jsonl) | true")).stderr;
    assert!(said.contains("other outputs are missing"), "{said}");
}

#[test]
fn true_and_false_are_keys_in_any_letter_case() {
    let folder = Folder::with(&[
        ("a.csv", "k,ts\nTRUE,10:00\n"),
        ("b.csv", "k,ts\nTrue,10:00\nFalse,10:00\n"),
    ]);
    let joined = folder.output("tidejoin join a.csv b.csv --on k --time ts");
    assert_eq!(joined, "k,ts,ts_right\nTRUE,10:00,10:00\n");
}

#[test]
fn a_replaced_file_keeps_its_permissions_and_no_detour_leads_to_an_input() {
    let folder = Folder::with(&[("a.csv", "id\n1\n"), ("out.csv", "old")]);
    let copy = "tidejoin sql \"FROM 'a.csv'\"";
    let mode = folder.output(&format!("chmod 600 out.csv; {copy} -o out.csv; stat -c %a out.csv"));
    assert_eq!((&*mode, &*folder.read("out.csv")), ("600\n", "id\n1\n"));
    folder.assert_fails(&format!("{copy} -o new/../a.csv"), 2, &["also an input"]);
}

#[test]
fn the_side_outputs_take_standard_output_and_new_folders() {
    let folder = Folder::with(&[("a.csv", "id,s\n1,1\n"), ("b.csv", "id,s\n2,1\n")]);
    let join = "tidejoin join a.csv b.csv --on id --time s --time-unit s";
    assert!(folder.output(&format!("{join} -o o.csv --unpaired -")).starts_with("{\"id\":2,"));
    folder.assert_fails(&format!("{join} --unpaired -"), 2, &["share standard output"]);
    folder.output(&format!("{join} --unpaired rest/ --stats new/stats.json"));
    assert!(folder.output("cat rest/* new/stats.json").contains("\"_source\":\"right\""));
    let log = folder.output(&format!("echo old > log; {join} --stats /dev/stdout >> log; cat log"));
    assert!(log.starts_with("old\nid,") && log.contains("\"written\""), "{log}");
}

#[test]
fn an_insert_does_not_change_a_value_in_silence() {
    let folder = Folder::with(&[]);
    let insert = |columns: &str, rest: &str| {
        let sink = format!("CREATE TABLE o ({columns}) WITH ('connector' = 'print');");
        folder.write("job.sql", format!("{sink} INSERT INTO o {rest}"));
    };
    insert("x FLOAT", "SELECT 1e300");
    folder.assert_fails("tidejoin run job.sql", 1, &["does not fit in FLOAT"]);
    insert("a INT, b INT", "(a, A) VALUES (3, 1)");
    folder.assert_fails("tidejoin run job.sql", 2, &["listed twice"]);
    insert("x ARRAY<INT>", "SELECT ARRAY[1.9]");
    folder.assert_fails("tidejoin run job.sql", 0, &["loses fractions"]);
}

#[test]
fn a_sink_says_that_it_does_not_write_its_null_literal() {
    let folder = Folder::with(&[]);
    let sink = crate::table("o", "n INT, v STRING", "o.csv", ", 'csv.null-literal' = 'NA'");
    let said = folder.job(&format!("{sink} INSERT INTO o VALUES (1, NULL)")).stderr;
    assert!(said.contains("null literal of o is only for reading"), "{said}");
    assert_eq!(folder.read("o.csv"), "n,v\n1,\n");
}

#[test]
fn a_parquet_file_may_have_more_categories_than_its_keys_can_number() {
    let folder = Folder::with(&[("b.csv", "s\n1\n")]);
    folder.python(
        "import pyarrow as pa, pyarrow.parquet as pq
kind = pa.dictionary(pa.int8(), pa.string())
schema = pa.schema({'s': pa.int64(), 'c': kind, 'l': pa.list_(kind)})
with pq.ParquetWriter('a.parquet', schema) as file, pa.ipc.new_stream('a.arrows', schema) as stream:
    for part in 'xy':
        names = [f'{part}{n}' for n in range(100)]
        rows = pa.table({'s': [1] * 100, 'c': names, 'l': [[name] for name in names]}, schema)
        file.write_table(rows)
        stream.write_table(rows)",
    );
    for input in ["a.parquet", "a.arrows"] {
        folder.output(&format!("tidejoin join {input} b.csv --time s --time-unit s -o o.parquet"));
        folder.sql("FROM 'o.parquet'", "-o o.arrows");
        let count = "import pyarrow as pa, pyarrow.parquet as pq
for rows in pq.read_table('o.parquet'), pa.ipc.open_stream('o.arrows').read_all():
    print(len({(row['c'], *row['l']) for row in rows.to_pylist()}))";
        assert_eq!(folder.python(count), "200\n200\n", "{input}");
        // A sort always puts the rows of both batches together.
        let sorted = folder.sql(&format!("FROM '{input}' ORDER BY substr(c, 2), c"), "");
        assert_eq!(sorted.lines().count(), 201);
        assert!(
            sorted.lines().nth(2).is_some_and(|row| row.matches("y0").count() == 2),
            "{sorted}"
        );
    }
}
