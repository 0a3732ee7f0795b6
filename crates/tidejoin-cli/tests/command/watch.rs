//! What is seen of a running job: its metrics, its status page in a browser, and its progress bar.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::running::{Running, wait_until};
use crate::{BINARY, Folder};

/// A name that would do harm as markup or in a label.
const ODD_FILE: &str = "<img src=x onerror=document.body.remove()>\"\\.csv";

/// A left join in which one of the two followed files of payments has stayed at 10:00.
fn stalled(flags: &str) -> (Folder, Running, String) {
    let folder = Folder::with(&[
        (
            "orders/a.csv",
            "id,ts\n1,2026-03-02 10:00\n2,2026-03-02 11:00\n3,2026-03-02 09:00\n4,?\n",
        ),
        ("payments/b.csv", "id,ts\n1,2026-03-02 10:01\n9,2026-03-02 12:00\n"),
        (&format!("payments/{ODD_FILE}"), "id,ts\n8,2026-03-02 10:00\n"),
    ]);
    let table = |name: &str| {
        format!(
            "CREATE TABLE {name} (id INT, ts TIMESTAMP(0), WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem',
             'path' = '{name}', 'format' = 'csv', 'source.follow' = 'true', 'on-error' = 'reject');"
        )
    };
    let query = "SELECT o.id AS \"<b>id\" FROM orders o LEFT JOIN payments p
                 ON o.id = p.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '15' MINUTE";
    folder.write("job.sql", table("orders") + &table("payments") + query);
    let running = folder.start(&format!("run job.sql --http 0 {flags}"));
    running.wait_for_log("/\n");
    let address = running.log().split('/').nth(2).unwrap().to_owned();
    assert!(address.starts_with("127.0.0.1:"), "{address}");
    wait_until("the stall to be seen", || {
        get(&address, "/status.json").contains("It has had no rows for")
    });
    (folder, running, address)
}

fn ask(address: &str, request: &str) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    // The server may hang up on a request before all of it is sent.
    let _ = socket.write_all(request.as_bytes()).and_then(|()| socket.read_to_string(&mut answer));
    answer
}

fn get(address: &str, path: &str) -> String {
    ask(address, &format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n"))
}

#[test]
fn the_metrics_cover_the_whole_job() {
    for flags in ["--workers 2 --state state", "--processes 2 --workers 1 --state state"] {
        let (_folder, mut running, address) =
            stalled(&format!("{flags} --checkpoint-interval 100ms"));
        let join = "\"left join of o and p\"";
        let wanted = [
            "running 1\n".into(),
            "rows_read_total{source=\"orders\"} 4\n".into(),
            "rows_late_total{source=\"orders\"} 1\n".into(),
            "rows_rejected_total{source=\"orders\"} 1\n".into(),
            "rows_read_total{source=\"payments\"} 3\n".into(),
            format!("rows_matched_total{{join={join}}} 1\n"),
            format!("rows_unmatched_total{{join={join}}} 0\n"),
            "rows_written_total{sink=\"stdout\"} 1\n".into(),
            format!("state_rows{{operator={join},side=\"left\"}} 2\n"),
            r#"watermark_lag_seconds{source="payments",partition="payments/<img src=x onerror=document.body.remove()>\"\\.csv"} "#.into(),
            "checkpoint_age_seconds ".into(),
            "checkpoint_duration_seconds ".into(),
            "latency_seconds_bucket{le=\"+Inf\"} 1\n".into(),
        ];
        let missing = || {
            let metrics = get(&address, "/metrics");
            wanted.iter().find(|line| !metrics.contains(&format!("\ntidejoin_{line}"))).cloned()
        };
        wait_until("every metric", || missing().inspect(|line| println!("no {line}")).is_none());
        assert!(get(&address, "/healthz").ends_with("\r\n\r\nok\n"));
        running.signal("TERM");
        running.assert_exits(0, "");
    }
}

#[test]
fn the_server_only_tells_and_only_its_own_machine() {
    let (folder, _running, address) = stalled("");
    let _silent = TcpStream::connect(&address).unwrap();
    for (request, status) in [
        ("POST /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n", " 405 "),
        ("GET /../job.sql HTTP/1.1\r\nHost: localhost:1\r\n\r\n", " 404 "),
        ("GET / HTTP/1.1\r\nHost: rebound.example\r\n\r\n", " 403 "),
        ("\u{1}nonsense\r\n\r\n", " 400 "),
        ("HEAD /healthz HTTP/1.0\r\n\r\n", " 200 "),
    ] {
        assert!(ask(&address, request).lines().next().unwrap().contains(status), "{request}");
    }
    assert!(!get(&address, &"/a".repeat(1 << 20)).contains(" 404 "));
    folder.assert_fails(
        &format!("tidejoin run job.sql --http {address}"),
        1,
        &["Give --http another"],
    );
    folder.assert_fails("tidejoin run job.sql --http 99999", 2, &["such as 9090"]);
}

#[test]
fn a_process_that_waits_for_the_others_is_not_healthy() {
    let free = || std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = [free(), free()].map(|listener| listener.local_addr().unwrap().to_string());
    let folder = Folder::with(&[("cluster.toml", &format!("hosts = {hosts:?}\nworkers = 1"))]);
    let running =
        folder.start("example unpaid-orders --cluster cluster.toml --process 0 --http :0");
    running.wait_for_log("/\n");
    let address = running.log().split('/').nth(2).unwrap().to_owned();
    wait_until("the reason", || {
        get(&address, "/healthz").contains("waits for its other processes")
    });
    assert!(get(&address, "/healthz").starts_with("HTTP/1.1 503"));
}

#[test]
#[ignore = "needs Chromium; scripts/test runs it if it can"]
fn the_page_names_the_partition_that_holds_the_watermark() {
    let chromium = std::env::var_os("TIDEJOIN_TEST_CHROMIUM").unwrap_or("chromium".into());
    let (folder, _running, address) = stalled("");
    let mut browser = Command::new(chromium);
    if folder.output("id -u") == "0\n" {
        browser.arg("--no-sandbox");
    }
    let page = browser
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update"])
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .args(["--virtual-time-budget=3000", "--dump-dom", &format!("http://{address}/")]);
    let page = String::from_utf8(page.output().unwrap().stdout).unwrap();
    let body =
        page.split_once("<header>").and_then(|(_, rest)| rest.split_once("<script>")).unwrap().0;
    let name = ODD_FILE.replace('<', "&lt;").replace('>', "&gt;");
    for words in [
        &format!("The watermark is held at 2026-03-02T10:00:00Z by payments/{name} of payments"),
        "set 'scan.watermark.idle-timeout' on payments",
        "quiet, holds the watermark",
        "o: a row is kept until the watermark of p.ts passes its o.ts + 15m",
        "write &lt;b&gt;id to stdout",
        "<path d=\"M",
    ] {
        assert!(body.contains(words), "no {words} in {body}");
    }
    assert!(!body.contains("<img") && !body.contains("No answer"), "{body}");
}

/// What a command prints on a terminal.
fn on_terminal(folder: &Folder, words: &str) -> String {
    let line = format!("stty cols 100 rows 30; '{BINARY}' {words}");
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--command", &line, "/dev/null"]).env("TERM", "xterm");
    String::from_utf8(script.current_dir(folder.path()).output().unwrap().stdout).unwrap()
}

#[test]
fn a_terminal_gets_a_bar_and_a_table_and_a_pipe_neither() {
    let rows = (0..40).map(|second| format!("2026-03-02 10:00:{second:02}\n"));
    let folder = Folder::with(&[
        ("a.csv", &rows.fold("ts\n".to_owned(), |all, row| all + &row)),
        (
            "job.sql",
            "CREATE TABLE a (ts TIMESTAMP(0), WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem',
             'path' = 'a.csv', 'scan.rows-per-second' = '10'); SELECT ts FROM a",
        ),
    ]);
    let [shown, piped, logged] = std::thread::scope(|scope| {
        let folder = &folder;
        let run = |words| scope.spawn(move || on_terminal(folder, words));
        ["run job.sql", "run job.sql | cat", "run job.sql --log-format json"]
            .map(run)
            .map(|run| run.join().unwrap())
    });
    for words in [
        "% ",
        " rows/s, watermark 2026-03-02T10:00:",
        "\u{1b}[2K+---",
        "| 2026-03-02T10:00:39 |",
        "a: 40 rows read",
    ] {
        assert!(shown.contains(words), "no {words:?} in {shown:?}");
    }
    assert!(
        piped.starts_with("ts\r\n2026-03-02T10:00:00\r\n") && !piped.contains('\u{1b}'),
        "{piped:?}"
    );
    assert!(
        logged.contains("\"message\":\"a: 40 rows read") && !logged.contains('\u{1b}'),
        "{logged:?}"
    );
}

#[test]
fn a_filter_that_takes_every_row_and_a_hot_key_are_named_and_counters_never_fall() {
    let rows = (0..2_000).map(|at| format!("{},{at}\n", if at % 2 == 0 { 7 } else { at }));
    let folder = Folder::with(&[("t.csv", &format!("k,t\n{}", String::from_iter(rows)))]);
    let columns = "k INT, t INT, ts AS TO_TIMESTAMP_LTZ(t, 0), WATERMARK FOR ts AS ts";
    let source = crate::table(
        "t",
        columns,
        "t.csv",
        ", 'source.follow' = 'true', 'scan.rows-per-second' = '1000'",
    );
    folder.write(
        "job.sql",
        source + "SELECT a.k FROM t a JOIN t b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND WHERE b.t < 0",
    );
    let mut seen = 0;
    for _ in 0..2 {
        let running =
            folder.start("run job.sql --http 0 --state state --checkpoint-interval 700ms");
        running.wait_for_log("/\n");
        let address = running.log().split('/').nth(2).unwrap().to_owned();
        let before = seen;
        wait_until("more rows", || {
            let metrics = get(&address, "/metrics");
            let read = metrics.lines().find_map(|line| {
                line.strip_prefix("tidejoin_rows_read_total{source=\"t\"} ")?.parse().ok()
            });
            assert!(read.unwrap_or(seen) >= seen, "{metrics}");
            seen = read.unwrap_or(seen);
            (seen > before || seen == 2_000) && (before > 0 || metrics.contains("key=\"7\"}"))
        });
        let status = get(&address, "/status.json");
        assert!(
            before > 0
                || (status.contains("has got past the filter")
                    && !status.contains("compare the keys")),
            "{status}"
        );
    }
}
