//! Every type that Parquet can hold, through `join` and into each format.

use crate::{Folder, table};

/// Each column: its name, an array of one value, and that value as CSV has it.
const COLUMNS: [(&str, &str, &str); 17] = [
    ("huge", "pa.array([2**64 - 1], pa.uint64())", "18446744073709551615"),
    ("half", "pa.array([1.5], pa.float32()).cast(pa.float16())", "1.5"),
    ("wide", "pa.array([Decimal('1.50')], pa.decimal256(50, 2))", "1.50"),
    ("bytes", r"pa.array([b'\xff\n'])", "ff0a"),
    ("fixed", "pa.array([b'ab'], pa.binary(2))", "6162"),
    ("id", "pa.array([bytes(range(16))], pa.uuid())", "00010203-0405-0607-0809-0a0b0c0d0e0f"),
    ("nothing", "pa.nulls(1)", ""),
    ("coded", "pa.array(['a']).dictionary_encode()", "a"),
    ("far", "pa.array([2**31 - 1], pa.date32())", "+5881580-07-11"),
    ("clock", "pa.array([34200500], pa.time32('ms'))", "09:30:00.500"),
    ("length", "pa.array([-1500], pa.duration('ms'))", "-PT1.5S"),
    (
        "old",
        "pa.array([-3 * 10**12], pa.timestamp('ms', 'Asia/Tokyo'))",
        "1874-12-08T03:58:59+09:18:59",
    ),
    ("row", "pa.array([{'x': float('inf'), 'b': b'a'}])", r#""{""x"":""inf"",""b"":""61""}""#),
    (
        "ids",
        "pa.ListArray.from_arrays([0, 1], pa.array([bytes(16)], pa.uuid()))",
        r#""[""00000000-0000-0000-0000-000000000000""]""#,
    ),
    ("pair", "pa.array([[1, None]], pa.list_(pa.int8(), 2))", r#""[1,null]""#),
    ("days", "pa.array([[date(2026, 1, 1)]], pa.large_list(pa.date32()))", r#""[""2026-01-01""]""#),
    (
        "map",
        "pa.array([[(7, time(1))]], pa.map_(pa.int32(), pa.time64('us')))",
        r#""{""7"":""01:00:00""}""#,
    ),
];

#[test]
fn every_type_passes_through_a_join_into_every_format() {
    let folder = Folder::with(&[("left.csv", "ts\n2026-01-01\n2026-01-02\n")]);
    let arrays = COLUMNS.map(|(name, array, _)| format!("'{name}': {array}")).join(", ");
    folder.python(&format!(
        "from decimal import Decimal\n\
         rows = pa.table({{'at': [datetime(2026, 1, 1)], {arrays}}})\n\
         pq.write_table(rows, 'all.parquet', compression='brotli', write_page_checksum=True)"
    ));
    let join = "tidejoin join left.csv all.parquet --time ts=at";
    let cells = COLUMNS.map(|(.., cell)| cell).join(",");
    assert!(folder.output(join).ends_with(&format!(":00,{cells}\n")), "{}", folder.output(join));
    for flags in ["--format json", "--format table", "--spreadsheet", "--processes 2"] {
        let printed = folder.output(&format!("{join} --mode left {flags}"));
        assert!(printed.contains("ff0a") && printed.contains("00010203-0405"), "{printed}");
    }
    let said = folder.shell(&format!("{join} --format json")).stderr;
    assert!(said.contains("JSON has no infinity"), "{said}");
    folder.output(&format!("{join} -o out.parquet"));
    folder.python(
        "given, out = pq.read_table('all.parquet'), pq.read_table('out.parquet')\n\
         differing = [name for name in given.column_names if given[name] != out[name]]\n\
         assert differing == ['coded'] and out['coded'].to_pylist() == ['a'], differing",
    );
}

#[test]
fn an_interval_keeps_its_months() {
    let folder = Folder::with(&[]);
    folder.python(
        r#"
from struct import pack
pq.write_table(pa.table({"ts": [datetime(2026, 1, 1)], "span": pa.array([pack("<III", 14, 2, 1500)], pa.binary(12))}),
               "a.parquet", store_schema=False)
# pyarrow writes no INTERVAL, so the converted type is put in after the column's name.
data = open("a.parquet", "rb").read()
length = int.from_bytes(data[-8:-4], "little")
footer = data[-8 - length : -8].replace(b"\x18\x04span\x00", b"\x18\x04span\x25\x2a\x00", 1)
open("a.parquet", "wb").write(data[: -8 - length] + footer + pack("<I", len(footer)) + b"PAR1")"#,
    );
    folder.output("tidejoin join a.parquet a.parquet --time ts --mode semi -o b.parquet");
    let printed =
        folder.job(&format!("{} SELECT span FROM b", table("b", "span STRING", "b.parquet", "")));
    assert_eq!(printed.stdout, "span\nP14M2DT1.5S\n");
}

#[test]
fn nested_times_and_floats_keep_what_they_are() {
    let folder = Folder::with(&[]);
    folder.python(
        "rows = pa.table({'r': [{'x': float('-inf'), 'until': datetime(9999, 12, 31)}]})\n\
         pq.write_table(rows, 'a.parquet', use_deprecated_int96_timestamps=True, store_schema=False)",
    );
    let columns = "r ROW<until TIMESTAMP(0), x DOUBLE>";
    let tables = table("a", columns, "a.parquet", "") + &table("b", columns, "b.parquet", "");
    folder.job(&format!("{tables} INSERT INTO b SELECT * FROM a"));
    let read = folder.python("print(pq.ParquetFile('b.parquet').schema.column(0).logical_type.type, *pq.read_table('b.parquet')['r'][0].as_py().values())");
    assert_eq!(read, "TIMESTAMP 9999-12-31 00:00:00 -inf\n");
}

#[test]
fn keys_of_other_types_meet() {
    let text = "k,ts\n00010203-0405-0607-0809-0A0B0C0D0E0F,2026-01-01\n";
    let folder =
        Folder::with(&[("text.csv", text), ("signed.csv", "k,ts\n5,2026-01-01\n-1,2026-01-01\n")]);
    folder.python(
        "ts = [datetime(2026, 1, 1)] * 2\n\
         pq.write_table(pa.table({'k': pa.array([bytes(range(16)), None], pa.uuid()), 'ts': ts}), 'uuid.parquet')\n\
         pq.write_table(pa.table({'k': pa.array([5, 2**64 - 1], pa.uint64()), 'ts': ts}), 'unsigned.parquet')",
    );
    let keys = |inputs: &str| {
        folder.output(&format!("tidejoin join {inputs} --on k --time ts | cut -d, -f1 | xargs"))
    };
    assert_eq!(keys("text.csv uuid.parquet"), "k 00010203-0405-0607-0809-0a0b0c0d0e0f\n");
    let greatest =
        "SELECT max(k) AS id FROM 'uuid.parquet' WHERE CAST(k AS STRING) LIKE '00010203-%'";
    assert_eq!(
        folder.output(&format!("tidejoin sql \"{greatest}\"")),
        "id\n00010203-0405-0607-0809-0a0b0c0d0e0f\n"
    );
    folder.python(
        "from decimal import Decimal\n\
         for name, own in [('wide', pa.decimal256(50, 1)), ('narrow', pa.decimal64(9, 1))]:\n    \
             keys = pa.array([Decimal('1.1'), Decimal('1.2')], own)\n    \
             pq.write_table(pa.table({'k': keys, 'ts': [datetime(2026, 1, 1)] * 2}), f'{name}.parquet')",
    );
    assert_eq!(keys("wide.parquet narrow.parquet --workers 1"), "k 1.1 1.2\n");
    assert_eq!(
        folder.output("tidejoin sql \"SELECT max(k * 2) AS n FROM 'narrow.parquet'\""),
        "n\n2.4\n"
    );
    assert_eq!(keys("signed.csv unsigned.parquet"), "k 5\n");
}

#[test]
fn row_groups_are_trusted_over_the_footer_and_pages_are_checked() {
    let folder = Folder::with(&[]);
    folder.python(
        r#"
pq.write_table(pa.table({"s": ["unharmed"] * 6}), "a.parquet", compression="none", write_page_checksum=True, write_statistics=False)
data = open("a.parquet", "rb").read()
assert data.count(b"\x16\x0c\x19\x1c") == 1  # Six rows in all, and a list of one row group.
open("no-total.parquet", "wb").write(data.replace(b"\x16\x0c\x19\x1c", b"\x16\x00\x19\x1c"))
open("harmed.parquet", "wb").write(data.replace(b"unharmed", b"unharmeD"))"#,
    );
    let job = |path| table("t", "s STRING", path, "") + "SELECT count(s) AS n FROM t";
    assert_eq!(folder.job(&job("no-total.parquet")).stdout, "n,_diff\n6,1\n");
    folder.write("job.sql", job("harmed.parquet"));
    folder.assert_fails("tidejoin run job.sql", 1, &["harmed.parquet", "damaged", "checksum"]);
}

#[test]
fn a_number_that_is_too_large_for_a_float_is_bad() {
    let folder = Folder::with(&[("t.csv", "x\n1e300\n-inf\n2\n")]);
    let job =
        "CREATE TABLE t (x FLOAT) WITH ('path' = 't.csv', 'on-error' = 'reject'); SELECT * FROM t";
    assert_eq!(folder.job(job).stdout, "x\n-inf\n2.0\n");
}

#[test]
fn bytes_in_json_keep_their_spaces_and_may_be_empty() {
    let folder = Folder::with(&[("t.json", r#"{"b":["", " a", null]}"#)]);
    let query = "CREATE TABLE t (b ARRAY<BYTES>) WITH ('path' = 't.json'); FROM t";
    assert_eq!(folder.sql(query, "--format json"), "{\"b\":[\"\",\"2061\",null]}\n");
}

/// A folder with a row of `userId` and `qty` in `u.parquet`, and one of `t` and `T` in either order in two more.
fn with_rows() -> Folder {
    let folder = Folder::with(&[]);
    for (name, row) in [
        ("u", "named_struct('userId', 1, 'qty', 2)"),
        ("a", "named_struct('t', 1, 'T', 2)"),
        ("b", "named_struct('T', 2, 't', 1)"),
        (
            "deep",
            "named_struct('items', [named_struct('skuId', 3)], 'both', named_struct('t', 1, 'T', 2))",
        ),
    ] {
        let query = format!("SELECT TIMESTAMP '2026-01-01 00:00:00' AS ts, {row} AS r");
        folder.sql(&query, &format!("-o {name}.parquet"));
    }
    folder
}

#[test]
fn rows_meet_by_the_names_of_their_members_in_any_case_and_order() {
    let (folder, row) = (with_rows(), r#"{"userId":1,"qty":2}"#);
    for (query, expected) in [
        (
            "SELECT CASE WHEN r.qty > 0 THEN r ELSE named_struct('userId', 0, 'qty', 0) END AS x FROM 'u.parquet'",
            row,
        ),
        ("SELECT coalesce(r, named_struct('userid', 0, 'qty', 0)) AS x FROM 'u.parquet'", row),
        (
            "SELECT named_struct('USERID', r.userId, 'QTY', 2) AS x FROM 'u.parquet'",
            r#"{"USERID":1,"QTY":2}"#,
        ),
        ("SELECT r AS x FROM 'u.parquet' UNION SELECT named_struct('userId', 1, 'qty', 2)", row),
        ("SELECT r = named_struct('QTY', 2, 'userID', 1) AS x FROM 'u.parquet'", "true"),
        ("SELECT a.r = b.r AS x FROM 'a.parquet' JOIN 'b.parquet' USING (ts)", "true"),
        ("SELECT r['userId'] + r.userId AS x FROM 'u.parquet'", "2"),
        ("SELECT s.userId + s['userId'] AS x FROM (SELECT named_struct('userId', 1) AS s)", "2"),
        ("SELECT r.items[1].skuId AS x FROM 'deep.parquet'", "3"),
        ("SELECT r.both AS x FROM 'deep.parquet'", r#"{"t":1,"T":2}"#),
        (
            "SELECT JSON_VALUE(JSON_OBJECT('r' VALUE r), '$.r.userId') AS x FROM 'u.parquet'",
            "\"1\"",
        ),
    ] {
        assert_eq!(
            folder.sql(query, "--format json"),
            format!("{{\"x\":{expected}}}\n"),
            "{query}"
        );
    }
    for other in [
        "UNION ALL SELECT named_struct('qty', 2, 'z', 3)",
        "WHERE r = named_struct('qty', 2, 'z', 3)",
    ] {
        let query = format!("tidejoin sql \"SELECT r FROM 'u.parquet' {other}\"");
        folder.assert_fails(&query, 2, &["has other members"]);
    }
    let query = "SELECT coalesce(r, named_struct('userId', 0, 'qty', 0)) FROM 'u.parquet'";
    folder.assert_fails(&format!("tidejoin sql \"{query}\""), 2, &["lower case"]);
}

#[test]
fn an_insert_fills_a_row_by_name_if_it_has_the_same_names() {
    let folder = with_rows();
    for (from, members, expected) in [
        ("u", "Qty INT, userId INT", r#"{"Qty":2,"userId":1}"#),
        ("u", "x INT, y INT", r#"{"x":1,"y":2}"#),
        ("a", "T INT, t INT", r#"{"T":2,"t":1}"#),
    ] {
        let job = format!(
            "CREATE TABLE i WITH ('path' = '{from}.parquet'); CREATE TABLE o (r ROW<{members}>) WITH ('path' = 'o.json');
             INSERT INTO o SELECT r FROM i"
        );
        folder.write("job.sql", job);
        assert_eq!(
            folder.output("tidejoin run job.sql && cat o.json"),
            format!("{{\"r\":{expected}}}\n")
        );
    }
}

#[test]
fn the_flags_of_join_reach_members_in_any_case() {
    let folder = with_rows();
    let flags = "--time ts --where 'r_right.userId = 1' --agg 'sum(r.userId) AS n' | rev | cut -c1";
    assert_eq!(folder.output(&format!("tidejoin join u.parquet u.parquet {flags}")), "n\n1\n");
    let warned =
        folder.shell("tidejoin join a.parquet a.parquet --time ts --agg 'sum(r.T)'").stderr;
    assert!(warned.contains("write ['T']"), "{warned}");
}
