//! Keys that are equal to people and not to a join, or the other way round.

use crate::Folder;

#[test]
fn a_decimal_is_never_rounded_to_meet_a_double() {
    let folder = Folder::with(&[("r.csv", "k,ts\n9007199254740992,2026-01-01\n2.5,2026-01-01\n")]);
    folder.python(
        "from decimal import Decimal\nimport pyarrow.feather as feather\n\
         def rows(key, *digits): return pa.table({'k': pa.array([Decimal(key)], pa.decimal128(*digits)), 'ts': [datetime(2026, 1, 1)]})\n\
         pq.write_table(rows(2**53 + 1, 38, 0), 'long.parquet')\n\
         pq.write_table(rows(-2**53 - 1, 18, 0), 'packed.parquet', store_decimal_as_integer=True)\n\
         feather.write_feather(rows(2**53 + 1, 38, 0), 'long.arrow')\n\
         pq.write_table(rows('2.5', 38, 18), 'short.parquet')\n\
         feather.write_feather(rows('2.5', 38, 2), 'short.arrow')\n\
         pq.write_table(rows('2.5', 38, 2), 'plain.parquet', write_statistics=False)",
    );
    let join = |left: &str| format!("tidejoin join {left} r.csv --on k --time ts");
    for left in ["long.parquet", "packed.parquet", "long.arrow"] {
        folder.assert_fails(&join(left), 2, &["decimals that are too long for a DOUBLE"]);
    }
    for left in ["short.parquet", "short.arrow", "plain.parquet"] {
        assert!(folder.output(&join(left)).contains("\n2.5"), "{left}");
    }
}

#[test]
fn equal_amounts_that_cannot_match_get_a_warning() {
    let folder = Folder::with(&[]);
    let log =
        |left: &str| folder.shell(&format!("tidejoin join {left} r.csv --on k --time ts")).stderr;
    let write = |name, keys: &str| {
        folder.write(name, format!("ts;k\n2026-01-01;{}\n", keys.replace('|', "\n2026-01-01;")))
    };
    for (left, right, is_doubtful) in
        [("19.90|NA", "19.9|n/a", true), ("19,90", "19,9", true), ("19|NA", "19|n/a", false)]
    {
        write("l.csv", left);
        write("r.csv", right);
        assert_eq!(log("l.csv").contains("so 19.9 is not 19.90"), is_doubtful, "{left}");
    }
    folder.python("pq.write_table(pa.table({'k': pa.array([19.9], pa.float32()), 'ts': [date(2026, 1, 1)]}), 'l.parquet')");
    write("r.csv", "19.9");
    assert!(log("l.parquet").contains("the key k is a FLOAT"));
}

#[test]
fn a_query_warns_if_different_ids_become_one_number() {
    for (left, right, warning) in [
        ("9007199254740993", "9007199254740992.0", "rounded to about 16 digits"),
        ("007", "7", "'007' equals 7"),
        ("7", "7.0", ""),
    ] {
        let folder = Folder::with(&[]);
        folder.write("l.csv", format!("id\n{left}\n"));
        folder.write("r.csv", format!("id\n{right}\n"));
        for test in [
            "JOIN 'r.csv' ON r.id = l.id",
            "JOIN 'r.csv' USING (id)",
            "WHERE id IN (SELECT id FROM 'r.csv')",
        ] {
            let log = folder.shell(&format!("tidejoin sql \"FROM 'l.csv' {test}\"")).stderr;
            assert!(log.contains(warning) && log.is_empty() == warning.is_empty(), "{test}: {log}");
        }
    }
}
