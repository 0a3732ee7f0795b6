//! Tables whose columns are inferred: their headers, names and types, and the warnings about those.

use crate::{Folder, sorted};

#[test]
fn a_header_is_found_with_no_names_to_go_by() {
    for text in [
        "a,b\n1,\"2,5\"\n",
        "\n\na,b\n1,\"2,5\"\n",
        "a;b\n1;2,5\n",
        "a\tb\r\n1\t2,5\r\n",
        "Sales, March;\n;\na;b\n1;2,5\n",
        "Report\n\na|b\n1|2,5\n",
    ] {
        assert_eq!(
            Folder::with(&[("t.csv", text)]).sql("FROM 't.csv'", ""),
            "a,b\n1,\"2,5\"\n",
            "{text}"
        );
    }
    let folder = Folder::with(&[("one.csv", "x\n1\n2\n"), ("commas.csv", "a;b\n1,5;2,5\n")]);
    assert_eq!(folder.sql("SELECT sum(x) AS x FROM 'one.csv'", ""), "x\n3\n");
    assert_eq!(folder.sql("SELECT b FROM 'commas.csv'", ""), "b\n\"2,5\"\n");
    folder.write("units.csv", "Price, EUR;Weight, kg\n1,5;2,5\n");
    assert_eq!(folder.sql("SELECT \"Weight, kg\" AS x FROM 'units.csv'", ""), "x\n\"2,5\"\n");
    folder.write("legs.csv", "id,km,from;to\n1,5,A;B\n");
    assert_eq!(folder.sql("SELECT km FROM 'legs.csv'", ""), "km\n5\n");
    folder.write("tabs.csv", "a, b\tc, d\n1, 2\t3, 4\n");
    assert_eq!(folder.sql("SELECT \"c, d\" AS x FROM 'tabs.csv'", ""), "x\n\"3, 4\"\n");
}

#[test]
fn a_type_is_one_that_loses_no_value() {
    let cases = [
        ("1", "-2", "Int64"),
        ("1", ".50", "Float64"),
        ("1", "inf", "Float64"),
        ("1", "007", "Utf8"),
        ("1", "+4420", "Utf8"),
        ("1", "12e4567", "Utf8"),
        ("1", "123456789012345678901", "Utf8"),
        ("0.5", "9007199254740993", "Utf8"),
        ("true", "False", "Boolean"),
        ("2026-03-02", "", "Date32"),
        ("2026-03-02", "9999-12-31 10:00:00", "Timestamp(ms)"),
        ("2026-03-02 10:00:00", "2026-03-02 10:00:00Z", "Utf8"),
        ("nan", "", "Utf8"),
    ];
    for (first, second, expected) in cases {
        let folder = Folder::with(&[("t.csv", &format!("id,x\n1,{first}\n2,{second}\n"))]);
        let query = "SELECT arrow_typeof(x) AS of, count(x) AS n FROM 't.csv' GROUP BY ALL";
        let count = 2 - usize::from(second.is_empty());
        assert_eq!(
            folder.sql(query, ""),
            format!("of,n\n{expected},{count}\n"),
            "{first}, {second}"
        );
    }
}

#[test]
fn a_word_among_numbers_is_named() {
    let folder = Folder::with(&[("t.csv", "id,x\n1,9\n2,n/a\n3,10\n")]);
    let outcome =
        folder.shell("tidejoin sql \"SELECT max(TRY_CAST(x AS DOUBLE)) AS x FROM 't.csv'\"");
    assert_eq!(outcome.stdout, "x\n10.0\n");
    assert!(outcome.stderr.contains("t.csv: the column x has 'n/a'"), "{}", outcome.stderr);
    assert_eq!(folder.shell("tidejoin sql \"SELECT id FROM 't.csv'\"").stderr, "");
}

#[test]
fn the_cast_in_a_warning_reads_every_value() {
    for (values, least, most) in [
        ("NA|100|20|NA|NA", "20.0", "100.0"),
        ("+100|-9|+20", "-9.0", "100.0"),
        ("1.200,50|9,50", "9.5", "1200.5"),
        ("$1,200.00|($5.00)", "-5.0", "1200.0"),
        ("\u{2212}$7.00|$3", "-7.0", "3.0"),
        ("1 234,50|9,00", "9.0", "1234.5"),
        ("9,50|1.234", "9.5", "1234.0"),
        ("1,234.00|(12.50)|5.00", "-12.5", "1234.0"),
        ("9.00|12.50-|100.00", "-12.5", "100.0"),
        ("$12.50-|$3", "-12.5", "3.0"),
        ("1'234.50|2'000.00", "1234.5", "2000.0"),
        ("9,50 €|1.200,00 €", "9.5", "1200.0"),
        ("9 days 01:00:00|10 days 00:00:00|-1 days +23:00:00", "-3600.0", "864000.0"),
        ("$20|$30|$40|\u{2013}$3.00|see note 300|$50M", "-3.0", "40.0"),
        ("9.00 USD|10.50 USD", "9.0", "10.5"),
        ("100,00\u{a0}kr|9,50 kr", "9.5", "100.0"),
        ("R$ 1.200,00|R$ -9,50", "-9.5", "1200.0"),
        ("R$ 1.200,00|-R$ 5,00", "-5.0", "1200.0"),
        ("900|1.234|1.234.567", "900.0", "1234567.0"),
        ("1.234.567|9.000.000", "1234567.0", "9000000.0"),
        ("1,234|1,234,567", "1234.0", "1234567.0"),
        ("1,200.00 CR|5.00 DR", "-5.0", "1200.0"),
        ("Rs. 500|Rs. 90", "90.0", "500.0"),
        ("Rs.500|Rs.90", "90.0", "500.0"),
        ("100.00CR|5.00DR", "-5.0", "100.0"),
        ("100USD|-20USD|3USD", "-20.0", "100.0"),
        ("USD1,200.50|USD3", "3.0", "1200.5"),
        ("9,50 zł|10,00 zł", "9.5", "10.0"),
        ("CHF 1'200.00|CHF -3", "-3.0", "1200.0"),
        ("NA|NA|2026-03-02 10:00:00", "2026-03-02T10:00:00", "2026-03-02T10:00:00"),
        (
            "2026-03-02 10:00:00.1234567|9999-12-31 23:59:59.9999999",
            "2026-03-02T10:00:00.123456",
            "9999-12-31T23:59:59.999999",
        ),
    ] {
        let rows = format!("id;x\n1;{}\n", values.replace('|', "\n1;"));
        let folder = Folder::with(&[("t.csv", &rows)]);
        let said = folder.shell("tidejoin sql \"SELECT max(x) FROM 't.csv'\"").stderr;
        let cast = &said[said.find("TRY_CAST").expect(values)..said.find(" gives").unwrap()];
        let query = format!("SELECT min({cast}) AS a, max({cast}) AS b FROM 't.csv'");
        assert_eq!(folder.sql(&query, ""), format!("a,b\n{least},{most}\n"), "{said}");
    }
    let folder = Folder::with(&[("t.csv", "zip,note\n01234,NA\n99501,none\n")]);
    assert_eq!(folder.shell("tidejoin sql \"SELECT zip, note FROM 't.csv'\"").stderr, "");
}

#[test]
fn names_that_differ_only_in_case_are_kept_apart() {
    let folder = Folder::with(&[
        ("l.csv", "ts\n11:00\n"),
        ("r.csv", "t,T,b\n10:00,11:00,5\n"),
        ("r.json", "{\"t\":\"11:00\",\"b\":10,\"B\":500}\n{\"t\":\"11:00\",\"B\":600}\n"),
    ]);
    assert_eq!(
        folder.output("tidejoin join l.csv r.csv --time ts=T"),
        "ts,t,T_right,b\n11:00,10:00,11:00,5\n"
    );
    let declared = "CREATE TABLE r (T STRING) WITH ('path' = 'r.csv'); FROM r";
    assert_eq!(folder.sql(declared, ""), "T\n11:00\n");
    let totals = "tidejoin join l.csv r.json --time ts=t --agg 'sum(b) AS x, sum(B) AS y'";
    assert_eq!(folder.output(totals), "ts,x,y\n11:00,10,1100\n");
    assert_eq!(folder.sql("SELECT sum(b) AS b FROM 'r.json'", ""), "b\n10\n");

    let log = |query: &str| folder.shell(&format!("tidejoin sql \"SELECT {query}\"")).stderr;
    assert!(log("T FROM 'r.csv'").contains("T is the column t. The other one is T_2"));
    assert!(log("b, \\\"B\\\" FROM 'r.json'").contains("B is the column b. The other one is B_1"));
    assert_eq!(log("t, T_2 FROM 'r.csv'"), "");
    folder.write("d/a.csv", "t,T\n5,6\n");
    folder.write("d/b.csv", "t,T\n5,6\n");
    assert_eq!(log("t FROM 'd'"), "");
    folder.write("d/c.csv", "T,t\n6,5\n");
    assert!(
        log("t FROM 'd'").contains("c.csv: columns with one name are told apart by their places")
    );
}

#[test]
fn json_keys_whose_case_changes_between_objects_are_one_column() {
    let folder = Folder::with(&[
        ("l.json", "{\"id\":1,\"ts\":\"10:00\",\"n\":5}\n{\"ID\":2,\"Ts\":\"10:00\",\"N\":6}\n"),
        ("r.csv", "id,ts\n2,10:00\n"),
    ]);
    assert_eq!(folder.sql("SELECT sum(n) AS n FROM 'l.json'", ""), "n\n11\n");
    let join = "tidejoin join l.json r.csv --on id --time ts --mode semi";
    assert_eq!(folder.output(join), "id,ts,n\n2,10:00,6\n");
    folder.write("d/a.json", r#"{"b": 1}"#);
    folder.write("d/b.json", r#"{"b": 2, "B": 30}"#);
    assert_eq!(folder.sql("SELECT sum(b) AS x, sum(B_1) AS y FROM 'd'", ""), "x,y\n3,30\n");
}

#[test]
fn times_that_are_text_get_a_warning_whose_remedy_gives_their_order() {
    let cast = r#"TRY_CAST("ts" AS TIMESTAMP)"#;
    for (values, cause, remedy, latest) in [
        (
            "2026-03-02 09:30:00|2026-03-02T08:00:00|n/a",
            "'n/a' among its times",
            cast,
            "2026-03-02T09:30:00",
        ),
        (
            "UTC|2026-03-02 09:30:00|2026-03-02T08:00:00",
            "'UTC' among its times",
            cast,
            "2026-03-02T09:30:00",
        ),
        (
            "2026-03-02T10:00:00+02:00|2026-03-02 09:00:00",
            "an offset and times without",
            r#"TRY_CAST("ts" AS TIMESTAMP_LTZ)"#,
            "2026-03-02T09:00:00Z",
        ),
        (
            "31/01/2026 10:00|01/02/2026 10:00",
            "times such as '31/01/2026 10:00'",
            r#"strptime("ts", '%d/%m/%Y %H:%M')"#,
            "2026-02-01T10:00:00",
        ),
    ] {
        let folder = Folder::with(&[("t.csv", &format!("ts\n{}\n", values.replace('|', "\n")))]);
        for query in ["max(ts)", "ts + INTERVAL '1' HOUR"] {
            let log = folder.shell(&format!("tidejoin sql \"SELECT {query} FROM 't.csv'\"")).stderr;
            assert!(log.contains(cause) && log.contains(remedy), "{log}");
        }
        let query = format!("SELECT max({remedy}) AS t FROM 't.csv'");
        assert_eq!(folder.sql(&query, ""), format!("t\n{latest}\n"));
        let log = folder.shell("tidejoin sql \"$(cat query)\"").stderr;
        assert_eq!(log.is_empty(), remedy.starts_with("strptime"), "{log}");
    }
    let folder = Folder::with(&[("t.csv", "note\nsoon\n2026-03-02\nnever\n10.1.2.3\n")]);
    assert_eq!(folder.shell("tidejoin sql \"SELECT max(note) FROM 't.csv'\"").stderr, "");
}

#[test]
fn a_join_warns_of_times_that_are_text_but_not_of_its_event_time() {
    let rows = "ts,due\n31/01/2026,03/02/2026\n";
    let folder = Folder::with(&[("t.csv", rows)]);
    let log = |condition: &str| {
        let join = "tidejoin join t.csv t.csv --time ts --time-format %d/%m/%Y --after 1d";
        folder.shell(&format!("{join} --where '{condition}'")).stderr
    };
    assert_eq!(log("ts <= ts_right"), "");
    assert!(log("due <= due_right").contains("the column due has times such as '03/02/2026'"));
}

#[test]
fn a_first_row_that_may_be_more_of_the_header_gets_a_warning() {
    let count = |top: &str| {
        let rows = format!("{top}\na,2026-03-02 10:00:00,5\nb,2026-03-02 10:05:00,7\n");
        let folder = Folder::with(&[("t.csv", &rows)]);
        let run = folder.shell("tidejoin sql \"SELECT count(*) AS n FROM 't.csv'\"");
        (run.stdout, run.stderr.contains("t.csv, line 2: this is read as a row"))
    };
    for top in ["Order,,Money\nid,ts,v", "# by Ann, in March, twice\nid,ts,v", "id,ts,v\n,,kg"] {
        assert_eq!(count(top), ("n\n3\n".into(), true), "{top}");
    }
    for first in ["c,,", "c,n/a,1", "c,2026-03-02,n/a", "c,,NaN", "c,,007", "c,,NA", "c,,-"] {
        assert_eq!(count(&format!("id,ts,v\n{first}")), ("n\n3\n".into(), false), "{first}");
    }
}

#[test]
fn text_with_no_warning_is_explained_if_it_cannot_be_summed() {
    for (rows, cause, sum) in [
        ("", "no values", "1,"),
        ("1,\n", "no values", "1,"),
        ("1,007\n1,+5\n", "numbers that may be codes", "1,12.0"),
        ("1,9.5 kg\n1,-2kg\n", "values such as '9.5 kg'", "1,7.5"),
    ] {
        let folder = Folder::with(&[("l.csv", "s\n1\n"), ("r.csv", &format!("s,n\n{rows}"))]);
        for line in [
            "tidejoin sql \"SELECT 1, $(cat total) FROM 'r.csv'\"",
            "tidejoin join l.csv r.csv --time s --time-unit s --agg \"$(cat total)\"",
        ] {
            let with = |total: &str| {
                folder.write("total", total);
                folder.shell(line)
            };
            let said = with("sum(n)").stderr;
            assert!(said.contains(&format!("the column n has {cause}")), "{said}");
            let (_, cast) = said.lines().find_map(|own| own.split_once("write ")).unwrap();
            assert_eq!(with(&format!("sum({cast})")).stdout.lines().nth(1), Some(sum), "{cast}");
            assert_eq!(with("count(n)").stderr, "");
        }
    }
}

#[test]
fn a_header_that_may_be_a_row_gets_a_warning() {
    for (rows, is_doubtful) in [
        ("7,tea,2026-03-02\n8,cake,2026-03-03\n", true),
        ("price\n1,5\n2,5\n3,5\n", true),
        ("0,1\n5,6\n", false),
        ("land,2025,2020\nPeru,1,2\n", false),
        ("id,day,7\n8,2026-03-03,1\n", false),
    ] {
        let log = Folder::with(&[("t.csv", rows)]).shell("tidejoin sql \"FROM 't.csv'\"").stderr;
        assert_eq!(log.contains("put a line of names above it"), is_doubtful, "{rows}: {log}");
    }
}

#[test]
fn a_header_with_few_names_is_not_passed_over_in_silence() {
    for (rows, is_doubtful) in [
        ("id,name,,\nA1,ann,ok,n\nA2,bob,ok,m\n", true),
        ("id,amount,,\n1,20,,check\n", true),
        ("\"Acme, Inc.\",,,\nid,name,note,n\nA1,ann,ok,n\n", false),
        ("Sales,March,,\nid,name,note,n\n1,ann,ok,2\n", false),
    ] {
        let log = Folder::with(&[("t.csv", rows)]).shell("tidejoin sql \"FROM 't.csv'\"").stderr;
        assert_eq!(log.contains("give every column a name"), is_doubtful, "{rows}: {log}");
    }
}

#[test]
fn one_column_whose_name_may_be_a_title_gets_a_warning_whose_remedy_reads_it() {
    for rows in ["Doe, Jo\nRoe, Al\nPoe, Ed\n", "a|b\nc|d\ne|f\n", "1,5\n2,5\n3,5\n"] {
        let folder = Folder::with(&[("t.csv", &format!("v\n{rows}"))]);
        let log = folder.shell("tidejoin sql \"FROM 't.csv'\"").stderr;
        let remedy = log[log.find("CREATE TABLE").expect(rows)..].replace("...", "'t.csv'");
        assert_eq!(folder.sql(&format!("{remedy}; SELECT count(v) AS n FROM t"), ""), "n\n3\n");
    }
    for clear in ["Report\n\nname,city\nJo,Rome\n", "Report\nname,age\nJo,7\n"] {
        let folder = Folder::with(&[("t.csv", clear)]);
        assert_eq!(folder.shell("tidejoin sql \"FROM 't.csv'\"").stderr, "", "{clear}");
    }
}

#[test]
fn lines_around_a_table_are_passed_over_or_named() {
    let rows =
        "id,ts,v\n1,2026-03-02 10:00:00,5\n2,2026-03-02 10:05:00,7\n3,2026-03-02 10:05:30,1\n";
    let folder = Folder::with(&[
        ("t.csv", rows),
        ("bank.csv", &format!("Account,12345\nPeriod,March\n\n{rows}")),
        ("padded.csv", &format!("Account,12345,\n,,\n{rows}").replace(',', ";")),
        ("notes.csv", &format!("Account,12345,\nPeriod,March,\n{rows}")),
        ("footer.csv", &format!("{rows}\n(3 rows)\n")),
        ("again.csv", &rows.repeat(2)),
        ("two.csv", &format!("Order,,Money\n{rows}")),
        ("unnamed.csv", "order,amount,\nA,,gift\nB,12,gift\nC,13,rush\n"),
        ("caret.csv", &rows.replace(',', "^")),
        ("row_names.csv", "ts,v\nx,y,-1\nx,y,2\nx,y,3\n"),
    ]);
    folder.write("wide.csv", Vec::from_iter(rows.bytes().flat_map(|byte| [byte, 0])));
    for path in ["bank.csv", "padded.csv", "notes.csv"] {
        assert_eq!(folder.sql(&format!("SELECT sum(v) AS v FROM '{path}'"), ""), "v\n13\n");
    }
    for (path, option) in [
        ("footer.csv", "'on-error' = 'reject'"),
        ("caret.csv", "'csv.field-delimiter' = '^'"),
        ("wide.csv", "'encoding' = 'utf-16le'"),
    ] {
        let key = option.split(' ').next().unwrap();
        folder.assert_fails(
            &format!("tidejoin sql \"SELECT sum(a.v) FROM '{path}' a\""),
            2,
            &[key],
        );
        let query =
            format!("CREATE TABLE a WITH ('path' = '{path}', {option}); SELECT sum(v) AS v FROM a");
        assert_eq!(folder.sql(&query, ""), "v\n13\n");
    }
    folder.assert_fails("tidejoin sql \"FROM 'row_names.csv'\"", 2, &["the header names 2"]);
    folder.assert_fails("tidejoin sql \"FROM 'unnamed.csv'\"", 2, &["the header names 2"]);
    let joined = "tidejoin sql \"SELECT a.ts FROM 'two.csv' a JOIN 't.csv' b ON true\"";
    folder.assert_fails(joined, 2, &["'b.ts'?", "There are: 'order', 'column2', 'money'"]);
    let log = folder.shell("tidejoin join again.csv t.csv --time ts --after 1m").stderr;
    assert!(log.contains("line 5") && log.contains("a second header"), "{log}");
    let windows = "SELECT count(*) AS n FROM TABLE(TUMBLE(TABLE 't.csv', DESCRIPTOR(ts), INTERVAL '1' MINUTE))
                   GROUP BY window_start, window_end ORDER BY n";
    assert_eq!(folder.sql(windows, ""), "n\n1\n2\n");
}

#[test]
fn a_time_that_is_text_or_a_number_cannot_be_compared_and_says_why() {
    let folder =
        Folder::with(&[("t.csv", "ts,day,epoch\n2026-03-02 10:00:00,02/03/2026,1772445600\n")]);
    let asof = "tidejoin sql \"FROM 't.csv' a ASOF JOIN 't.csv' b ON a.day >= b.day\"";
    folder.assert_fails(asof, 2, &["a.day is text"]);
    let compared = "tidejoin sql \"FROM 't.csv' WHERE ts >= epoch\"";
    folder.assert_fails(compared, 2, &["TO_TIMESTAMP_LTZ(number, 0)"]);
    let between = "tidejoin sql \"FROM 't.csv' WHERE ts BETWEEN 1 AND epoch\"";
    folder.assert_fails(between, 2, &["TO_TIMESTAMP_LTZ(number, 0)"]);
    let query = "SELECT count(*) AS n FROM 't.csv' WHERE ts = TO_TIMESTAMP_LTZ(epoch, 0)";
    assert_eq!(folder.sql(query, ""), "n\n1\n");
}

#[test]
fn a_decimal_comma_is_named_and_is_no_separator() {
    let folder = Folder::with(&[("t.csv", "name;price, EUR\ntea;9,50\ncake;100,25\n")]);
    let cast = r#"TRY_CAST(translate("price, EUR", ',.', '.') AS DOUBLE)"#;
    folder.write("query.sql", format!("SELECT max({cast}) AS x FROM 't.csv'"));
    let outcome = folder.shell("tidejoin sql \"$(cat query.sql)\"");
    assert_eq!(outcome.stdout, "x\n100.25\n");
    assert!(outcome.stderr.contains(cast), "{}", outcome.stderr);
}

#[test]
fn points_that_may_group_digits_are_named_beside_a_decimal_comma() {
    let folder = Folder::with(&[
        ("t.csv", "ts;units;lat;price\n1;1.200;52.520;9,50\n2;7;13.4;1,00\n"),
        ("plain.csv", "units,price\n1.200,9.50\n"),
    ]);
    let said = |line: &str| folder.shell(line).stderr;
    let joined =
        said("tidejoin join t.csv t.csv --time ts --time-unit s --after 1s --agg 'sum(units)'");
    let warning = said("tidejoin sql \"SELECT sum(units) FROM 't.csv'\"");
    assert!(warning.contains("'1.200'") && joined.contains(&warning), "{joined}");
    let cast = &warning[warning.find("CAST").unwrap()..];
    let query = format!(
        "CREATE TABLE t (units STRING) WITH ('path' = 't.csv'); SELECT sum({cast}) AS n FROM t"
    );
    assert_eq!(folder.sql(&query, ""), "n\n1207\n");
    assert_eq!(said("tidejoin sql \"SELECT sum(lat) FROM 't.csv'\""), "");
    assert_eq!(said("tidejoin sql \"SELECT sum(units) FROM 'plain.csv'\""), "");
}

#[test]
fn a_row_of_totals_and_a_row_that_may_be_shifted_are_named_once() {
    let (totals, shifted) = ("this looks like a row of totals", "this row has more fields");
    for (rows, warning) in [
        ("tea,1,x\ncake,2,y\nTotal,3,\n", Some((4, totals))),
        ("tea,1,x\ncake,2,y\n,,\n,3,\n,\" Grand total: \",3\n,,\n", Some((6, totals))),
        ("tea,1,\ncake, iced,2,\nbun,3,\n", Some((3, shifted))),
        ("tea,1,,\nbun,3,,\ncake, iced,2,,\n", Some((4, shifted))),
        ("tea,1,x,\nbun,3,,\n,,,,,\n", None),
        ("tea,1,x\nTotal Energies,3,total\n", None),
    ] {
        let text = format!("item,n,note\n{rows}");
        let folder = Folder::with(&[("t/1.csv", &text), ("t/2.csv", &text)]);
        let declared =
            "CREATE TABLE t (item STRING, n STRING) WITH ('path' = 't', 'format' = 'csv')";
        folder.write("job.sql", format!("{declared}; SELECT * FROM t"));
        for line in ["tidejoin sql \"FROM 't'\"", "tidejoin run job.sql --workers 3"] {
            let said = folder.shell(line).stderr;
            let found =
                Vec::from_iter(said.lines().filter_map(|own| own.split_once(".csv, line ")));
            assert_eq!(found.len(), usize::from(warning.is_some()), "{rows}: {said}");
            if let Some((line, words)) = warning {
                assert!(found[0].1.starts_with(&format!("{line}: {words}")), "{rows}: {said}");
            }
        }
    }
}

#[test]
fn rows_above_a_wider_header_are_named_once() {
    let (old, new) = ("ts,temp\n1,20\n2,21\n", "ts,temp,hum\n3,22,40\n4,23,41\n5,23,42\n6,23,42\n");
    let folder = Folder::with(&[
        ("log.csv", &format!("{old}{new}")),
        ("parts/1.csv", old),
        ("parts/2.csv", new),
        ("titled.csv", &format!("Temp\n\nRoom,4\n{new}")),
    ]);
    let job =
        "CREATE TABLE t (ts INT, hum INT) WITH ('path' = '-', 'format' = 'csv'); SELECT * FROM t";
    folder.write("job.sql", job);
    for line in [
        "tidejoin sql \"FROM 'log.csv'\"",
        "tidejoin join log.csv titled.csv --time ts --time-unit s --on hum",
        "cat log.csv | tidejoin run job.sql",
    ] {
        let said = folder.shell(line).stderr;
        let words =
            "line 4 is read as the header, so the rows below the header on line 1 are left out";
        assert_eq!(
            (said.matches(words).count(), said.matches("left out").count()),
            (1, 1),
            "{said}"
        );
    }
    assert_eq!(folder.sql("SELECT count(*) AS n FROM 'parts'", ""), "n\n6\n");
}

#[test]
fn a_quote_swallows_no_rows_of_tab_separated_values_that_are_never_quoted() {
    let folder = Folder::with(&[
        ("t.tsv", "id\ttitle\n1\t\"Weird\n2\tPlain\n3\tDisc 12\"\n"),
        ("open.tsv", "id\ttitle\n1\t\"Weird\" Al\n2\t\"Plain\n3\tx\n"),
        ("quoted.tsv", "id\tcode\n1\t\"if x:\n\ty\"\n2\t\"two\nlines\"\n"),
    ]);
    let count = |path: &str, is_disabled: bool| {
        let options = format!("'path' = '{path}', 'csv.disable-quote-character' = '{is_disabled}'");
        folder.sql(&format!("CREATE TABLE t WITH ({options}); SELECT count(id) AS n FROM t"), "")
    };
    for path in ["t.tsv", "open.tsv"] {
        let line = format!("tidejoin sql \"FROM '{path}'\"");
        folder.assert_fails(&line, 2, &["line 2", "'csv.disable-quote-character' = 'true'"]);
        assert_eq!(count(path, true), "n\n3\n");
    }
    assert_eq!(count("t.tsv", false), "n\n1\n");
    assert_eq!(folder.sql("SELECT count(*) AS n FROM 'quoted.tsv'", ""), "n\n2\n");
}

#[test]
fn a_join_that_computes_with_numbers_kept_as_text_says_so() {
    for (odd, words) in [("NA", "'NA'"), ("\"1,5\"", "commas"), (".5", "as .5")] {
        let right = format!("id,ts,v\n1,2026-03-02,9\n2,2026-03-02,100\n3,2026-03-09,{odd}\n");
        let folder = Folder::with(&[("l.csv", "ts,w\n2026-03-02,10\n"), ("r.csv", &right)]);
        let log = |flags: &str| {
            let outcome = folder.shell(&format!("tidejoin join l.csv r.csv --time ts {flags}"));
            assert_eq!(outcome.status, 0, "{}", outcome.stderr);
            outcome.stderr
        };
        for flags in ["--agg 'max(v)'", "--where \"v > '1'\""] {
            let log = log(flags);
            assert!(log.contains("r.csv: the column v has") && log.contains(words), "{log}");
        }
        assert_eq!(log("--agg 'max(id)'") + &log("--where 'id < w'"), "");
    }
}

#[test]
fn numbers_in_quotes_are_named_unless_they_are_codes() {
    for (values, is_named) in [
        ([r#""9.50""#, r#""100.25""#], true),
        ([r#""9""#, "100"], true),
        ([r#""""#, r#""-3""#], true),
        ([r#""9""#, r#""007""#], false),
        ([r#""9.5""#, r#""007.5""#], false),
        ([r#""1234567890123456789""#, r#""9""#], false),
        ([r#""1.2""#, r#""1.2.3""#], false),
    ] {
        let rows = values.map(|value| format!("{{\"ts\":\"2026-03-02\",\"v\":{value}}}\n"));
        let folder = Folder::with(&[("l.csv", "ts\n2026-03-02\n"), ("r.jsonl", &rows.concat())]);
        for command in
            ["sql \"SELECT max(v) FROM 'r.jsonl'\"", "join l.csv r.jsonl --time ts --agg 'max(v)'"]
        {
            let outcome = folder.shell(&format!("tidejoin {command}"));
            assert_eq!(outcome.status, 0, "{}", outcome.stderr);
            let warning = "r.jsonl: the column v has numbers in quotes";
            assert_eq!(outcome.stderr.contains(warning), is_named, "{command} on {values:?}");
        }
    }
}

#[test]
fn paths_and_names_may_differ_only_in_case() {
    let folder =
        Folder::with(&[("t.csv", "x\n1\n"), ("T.csv", "x\n2\n"), ("d/k=a/1.json", "{\"x\":3}")]);
    let query = "WITH t AS (SELECT sum(x) AS x FROM 't.csv') \
                 SELECT x FROM t UNION ALL SELECT sum(x) FROM 'T.csv' UNION ALL SELECT x FROM read_json('d') WHERE k = 'a'";
    assert_eq!(sorted(&folder.sql(query, "--processes 2")), ["x", "1", "2", "3"]);
    folder.python("pq.write_table(pa.table({'a': [1], 'A': [2], 'a \"b\"': [3]}), 'p.parquet')");
    assert_eq!(folder.sql("FROM 'p.parquet'", ""), "a,A_1,\"a \"\"b\"\"\"\n1,2,3\n");
}

#[test]
fn a_job_with_inferred_columns_resumes() {
    let folder = Folder::with(&[("in/1.csv", "id,at\n1,1000\n")]);
    folder.write(
        "job.sql",
        "CREATE TABLE a (ts AS TO_TIMESTAMP_LTZ(at, 3), WATERMARK FOR ts AS ts) WITH ('path' = 'in');
         CREATE TABLE pairs WITH ('path' = 'out', 'format' = 'csv') AS
         SELECT x.id, y.id AS next FROM a x JOIN a y ON y.ts > x.ts AND y.ts < x.ts + INTERVAL '5' SECOND",
    );
    folder.output("tidejoin run job.sql --state state --at-end suspend");
    folder.write("in/2.csv", "id,at\n2.5,2000\n");
    folder.assert_fails("tidejoin run job.sql --state state", 2, &[]);
    folder.write("in/2.csv", "id,at\n2,2000\n");
    folder.output("tidejoin run job.sql --state state");
    assert_eq!(folder.committed("out"), ["1,2"]);
}

#[test]
fn members_that_differ_only_in_case_keep_their_values_and_names() {
    const ROW: &str = r#"{"k":{"t":1,"T":2},"a":{"id":3},"b":[{"ID":4}],"Id":5}"#;
    const TABLE: &str = "(k ROW<t INT, \"T\" INT>, a ROW<id INT>, b ARRAY<ROW<ID INT>>, Id INT)";
    let folder = Folder::with(&[("t.json", ROW)]);
    for format in ["parquet", "avro", "arrow"] {
        let job = format!(
            "CREATE TABLE t {TABLE} WITH ('path' = 't.json'); CREATE TABLE o {TABLE} WITH ('path' = 'o.{format}');
             INSERT INTO o SELECT * FROM t"
        );
        folder.write("job.sql", job);
        folder.output("tidejoin run job.sql");
        assert_eq!(folder.sql(&format!("FROM 'o.{format}'"), "--format json").trim(), ROW);
    }
    let both = "SELECT k.t AS x, k.t_1 AS y FROM 'o.parquet'";
    assert_eq!(folder.sql(both, ""), "x,y\n1,2\n");
    let warned = folder.shell("tidejoin sql \"SELECT k.T FROM 'o.parquet'\"").stderr;
    assert!(warned.contains("The other one is T_1"), "{warned}");
    for path in ["t.json", "o.parquet"] {
        let one = format!(
            "CREATE TABLE t (k ROW<T INT>) WITH ('path' = '{path}'); SELECT k.t AS x FROM t"
        );
        assert_eq!(folder.sql(&one, ""), "x\n2\n");
    }
}

#[test]
fn a_json_value_of_another_kind_among_numbers_is_named() {
    for (stray, cause) in [
        ("false", "'false' among"),
        ("[]", "'[]' among"),
        (r#"{"$numberLong":"3"}"#, "numberLong"),
        ("9007199254740993", "too long for a DOUBLE"),
    ] {
        let rows = ["9", "1.5", stray].map(|value| format!("{{\"v\":{value}}}\n")).concat();
        let folder = Folder::with(&[("t.json", &rows)]);
        let warned = folder.shell("tidejoin sql \"SELECT max(v) FROM 't.json'\"").stderr;
        assert!(warned.contains(cause), "{warned}");
    }
    let folder =
        Folder::with(&[("t.json", r#"{"u":{"id":1},"ok":true}"#), ("rows.json", "[[1,2]]")]);
    assert_eq!(folder.shell("tidejoin sql \"SELECT u, ok FROM 't.json'\"").stderr, "");
    folder.assert_fails("tidejoin sql \"SELECT u.id FROM 't.json'\"", 2, &["JSON_VALUE"]);
    folder.assert_fails("tidejoin sql \"FROM 'rows.json'\"", 2, &["orient='records'"]);
}
