//! Python operators in jobs. `scripts/test` gives these an interpreter with pyarrow.

use crate::recovery::paced;
use crate::running::{signal, wait_until};
use crate::{Folder, sorted};

const TABLES: &str = "
    CREATE TABLE a (id INT, k INT, ts AS TO_TIMESTAMP_LTZ(id, 0), WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem', 'path' = 'a.csv');
    CREATE TABLE names (k BIGINT, name STRING) WITH ('connector' = 'filesystem', 'path' = 'names.csv', 'scan.rows-per-second' = '10');";

const CLASSES: &str = r#"
import os, time
from datetime import timedelta
from tidejoin import streams
from tidejoin.interval import IntervalLogic

class Forward(streams.Operator):
    def processTuple(self, stream_tuple, port):
        self.submitTuple(stream_tuple, port)
    def processPunctuation(self, punctuation, port):
        self.submitPunctuation(punctuation, port)

class Mark(streams.Operator):
    def processTuple(self, row, port):
        self.submitTuple(row)
        if row["id"] % 2 == 0:
            self.submitPunctuation(streams.Punctuation("window"))

class Record(streams.Operator):
    seen = ""
    def processTuple(self, row, port):
        self.seen += str(row["id"])
    def processPunctuation(self, punctuation, port):
        self.seen += "|" * (punctuation.kind == "window")
        if punctuation.kind == "final":
            self.submitTuple({"seen": self.seen})
    def __del__(self):
        # One write, since several processes share standard error.
        print(f"deleted {self.ctx.name} {self.ctx.worker} of {self.ctx.workers}\n", end="")

class Name(streams.Operator):
    names = {}
    def processTuple(self, row, port):
        if port == 1:
            self.names[row["k"]] = row["name"]
        else:
            self.submitTuple({"name": self.names[row["k"]], "ts": row["ts"] - timedelta(seconds=1)})
            self.last = row["ts"]
    def processPunctuation(self, punctuation, port):
        if (punctuation.kind, port) == ("watermark", 0) and hasattr(self, "last") and self.last.second == 4:
            self.told = True
        if (punctuation.kind, port) == ("final", 0) and hasattr(self, "told"):
            self.submitTuple({"name": "too late", "ts": self.last - timedelta(seconds=3)})

class Stuck(streams.Operator):
    def allPortsReady(self):
        print("pid", os.getpid())
        time.sleep(600)

class Wrong(streams.Operator):
    def processBatch(self, batch, port):
        self.submitTuple({"id": "one"} if self.ctx.name == "typed" else {"id": 1 // 0})

class Count(streams.Operator):
    n = 0
    def processBatch(self, batch, port):
        self.n += batch.num_rows
        self.submitBatch(batch)
    def snapshot(self):
        return self.n
    def restore(self, n):
        self.n = n
    def processPunctuation(self, punctuation, port):
        if punctuation.kind == "final":
            print("counted", self.n)

class Pair(IntervalLogic):
    def __init__(self, state):
        self.row = state or {}
    def on_value(self, side, value):
        self.row["a" if side == "left" else "b"] = value["id"]
    def on_close(self):
        return [self.row]
    def snapshot(self):
        return self.row
"#;

fn folder(sql: &str) -> Folder {
    let (a, names) = ("id,k\n1,7\n2,8\n3,7\n4,8\n", "k,name\n9,x\n7,seven\n8,eight\n");
    Folder::with(&[
        ("job.sql", &format!("{TABLES}{sql}")),
        ("op.py", CLASSES),
        ("a.csv", a),
        ("names.csv", names),
    ])
}

#[test]
fn rows_and_window_markers_keep_their_order_through_a_chain() {
    let columns = "(id INT, k INT, ts TIMESTAMP_LTZ(0))";
    let folder = folder(&format!(
        "CREATE OPERATOR mark PYTHON 'op.py:Mark' INPUT (a) OUTPUT (marked {columns});
         CREATE OPERATOR forward PYTHON 'op.py:Forward' INPUT (marked) OUTPUT (same {columns});
         CREATE OPERATOR everywhere PYTHON 'op.py:Record' INPUT (same BROADCAST) OUTPUT (whole (seen STRING));
         CREATE OPERATOR keyed PYTHON 'op.py:Record' INPUT (same PARTITION BY k) OUTPUT (parts (seen STRING));
         SELECT 'whole', * FROM whole UNION ALL SELECT 'part', * FROM parts"
    ));
    let outcome = folder.shell("tidejoin run job.sql --workers 1 --processes 2");
    assert_eq!(
        sorted(&outcome.stdout)[1..],
        ["part,1|3|", "part,2|4|", "whole,12|34|", "whole,12|34|"],
        "{}",
        outcome.stderr
    );
    assert_eq!(outcome.stderr.matches("deleted").count(), 4);
    assert!(outcome.stderr.contains("deleted keyed 1 of 2"));
    assert!(
        folder
            .output("tidejoin explain job.sql")
            .contains("give same to port 0 of operator keyed (Record), by same.k")
    );
}

#[test]
fn static_rows_come_first_and_an_output_with_a_watermark_can_be_joined() {
    let folder = folder(
        "CREATE OPERATOR name PYTHON 'op.py:Name' INPUT (a, names BROADCAST)
           OUTPUT (named (name STRING, ts TIMESTAMP_LTZ(0), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND));
         SELECT a.id, n.name FROM a JOIN named n ON n.ts = a.ts UNION ALL SELECT 0, name FROM late(named)",
    );
    folder.write(
        "job.sql",
        folder.read("job.sql").replace("'a.csv'", "'a.csv', 'scan.rows-per-second' = '2'"),
    );
    let outcome = folder.shell("tidejoin run job.sql --workers 2");
    assert_eq!(
        sorted(&outcome.stdout)[1..],
        ["0,too late", "1,eight", "2,seven", "3,eight"],
        "{}",
        outcome.stderr
    );
    assert!(outcome.stderr.contains("named: 1 of 5 rows came late"), "{}", outcome.stderr);
}

#[test]
fn a_broadcast_table_comes_again_at_each_start() {
    let folder = folder(
        "CREATE OPERATOR name PYTHON 'op.py:Name' INPUT (a, names BROADCAST) OUTPUT (named (name STRING, ts TIMESTAMP_LTZ(0)));
         SELECT name FROM named",
    );
    folder.write("job.sql", folder.read("job.sql").replace("'a.csv'", "'a*.csv'"));
    let run = |workers| {
        folder.output(&format!(
            "tidejoin run job.sql --state state --at-end suspend --workers {workers}"
        ))
    };
    assert!(run(1).contains("seven"));
    folder.output("sed -i s/seven/sieben/ names.csv; printf 'id,k\\n8,7\\n9,8\\n' > a2.csv");
    let second = run(2);
    assert!(second.contains("sieben") && !second.contains("seven"), "{second}");
    let constants = "CREATE VIEW fixed AS SELECT 7 AS k, 'x' AS name; CREATE OPERATOR";
    let job = folder
        .read("job.sql")
        .replace("CREATE OPERATOR", constants)
        .replace("names BROADCAST", "fixed BROADCAST");
    folder.write("job.sql", job);
    assert!(
        folder
            .output("tidejoin run job.sql --state other 2>&1 || true")
            .contains("gets fixed only once")
    );
}

#[test]
fn what_goes_wrong_is_named() {
    for (operator, flags, status, words) in [
        (
            "op PYTHON 'op.py:Wrong'",
            "",
            1,
            &["operator op", "op.py\", line", "ZeroDivisionError"][..],
        ),
        ("typed PYTHON 'op.py:Wrong'", "", 1, &["'typed'", "port 0", "'id'"]),
        ("op PYTHON 'op.py:Missing'", "", 1, &["Missing"]),
        ("op PYTHON 'nowhere.py:Wrong'", "", 2, &["there is no file"]),
        ("op PYTHON 'op.py:Pair'", "", 2, &["takes two inputs"]),
        ("op PYTHON 'op.py:Stuck'", "--workers 1", 1, &["operator op", "has not answered for 8s"]),
        (
            "op PYTHON 'op.py:Wrong'",
            "--python ./none",
            1,
            &["cannot start ./none", "pip install pyarrow"],
        ),
    ] {
        let sql = format!(
            "SET 'python.timeout' = '8s'; CREATE OPERATOR {operator} INPUT (a) OUTPUT (o (id INT)); SELECT * FROM o"
        );
        folder(&sql).assert_fails(&format!("tidejoin run job.sql {flags}"), status, words);
    }
}

#[test]
fn a_killed_child_is_reported_and_none_outlives_the_job() {
    let folder = folder("CREATE OPERATOR op PYTHON 'op.py:Stuck' INPUT (a)");
    for kills_child in [true, false] {
        let mut running = folder.start("run job.sql --workers 1");
        wait_until("the child's id", || {
            running.log().starts_with("pid") && running.log().ends_with('\n')
        });
        let child = running.log()[4..].trim().parse().unwrap();
        if kills_child {
            signal(child, "KILL");
            running.assert_exits(1, "operator op: its Python process has ended (signal: 9");
        }
        drop(running);
        wait_until("the child to end", || !folder.is_running(child));
    }
}

#[test]
fn interval_logic_moves_with_its_keys_and_a_plain_snapshot_stays_with_its_worker() {
    let (folder, rows) = paced();
    let tables = folder.read("job.sql").split("INSERT").next().unwrap().to_owned();
    let job = |class| {
        format!(
            "{tables} CREATE OPERATOR pair PYTHON 'op.py:Pair' INPUT (a PARTITION BY k, b PARTITION BY k) OUTPUT (o (a INT, b INT)) WITH ('gap-after' = '40s');
             CREATE OPERATOR next PYTHON 'op.py:{class}' INPUT (o) OUTPUT (same (a INT, b INT));
             INSERT INTO pairs SELECT * FROM same"
        )
    };
    folder.write("op.py", CLASSES);
    for (class, sizes) in [("Forward", [1, 3, 2]), ("Count", [1, 1, 1])] {
        folder.write("job.sql", job(class));
        folder.output("rm -rf pairs state");
        let start = |workers| {
            folder.start(&format!(
                "run job.sql --state state --checkpoint-interval 50ms --workers {workers}"
            ))
        };
        for workers in &sizes[..2] {
            let _killed = start(*workers);
            folder.wait_for_more_rows();
        }
        if class == "Count" {
            start(2).assert_exits(2, "the snapshots of operator next belong to the 1 workers");
        }
        start(sizes[2]).assert_exits(0, if class == "Count" { "counted 600" } else { "resuming" });
        assert_eq!(folder.committed("pairs"), rows);
    }
}

#[test]
fn a_longer_delay_on_an_output_does_not_reopen_a_window() {
    let job = |delay: u32| {
        format!(
            "CREATE TABLE t (id INT, ts AS TO_TIMESTAMP_LTZ(id, 0), WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem', 'path' = 't.csv');
             CREATE OPERATOR back PYTHON 'back.py:Back' INPUT (t)
               OUTPUT (o (ts TIMESTAMP_LTZ(0), WATERMARK FOR ts AS ts - INTERVAL '{delay}' SECOND));
             SELECT count(*) AS n FROM o GROUP BY TUMBLE(ts, INTERVAL '10' SECOND)"
        )
    };
    let class = "from datetime import timedelta\nfrom tidejoin import streams\nclass Back(streams.Operator):\n  \
                 def processTuple(self, row, port):\n    self.submitTuple({'ts': row['ts'] - timedelta(seconds=20 * (row['id'] == 25))})\n";
    let folder =
        Folder::with(&[("back.py", class), ("t.csv", "id\n1\n2\n20\n"), ("job.sql", &job(1))]);
    let run = "tidejoin run job.sql --state state --workers 1";
    assert_eq!(folder.output(&format!("{run} --at-end suspend")), "n\n2\n");
    folder.write("job.sql", job(60));
    folder.write("t.csv", "id\n1\n2\n20\n25\n");
    let outcome = folder.shell(run);
    assert!(
        outcome.stdout == "n\n1\n" && outcome.stderr.contains("came late"),
        "{}{}",
        outcome.stdout,
        outcome.stderr
    );
}

#[test]
fn interval_logic_cannot_change_how_long_it_waits() {
    let folder = folder(
        "CREATE OPERATOR pair PYTHON 'op.py:Pair' INPUT (a PARTITION BY k, a PARTITION BY k) OUTPUT (o (a INT, b INT)) WITH ('gap-after' = '40s');
         SELECT * FROM o",
    );
    folder
        .output("tidejoin run job.sql --state state --at-end suspend && sed -i s/40s/1s/ job.sql");
    folder.assert_fails("tidejoin run job.sql --state state --upgrade", 2, &["twice or never"]);
}

#[test]
fn an_interval_that_is_misspelled_or_empty_is_warned_of() {
    for (options, warning) in [
        ("'gap_after' = '40s'", "Did you mean 'gap-after'?"),
        ("'gap-before' = '-30s', 'gap-after' = '20s'", "nothing matches"),
    ] {
        let folder = folder(&format!(
            "CREATE OPERATOR pair PYTHON 'op.py:Pair' INPUT (a PARTITION BY k, a PARTITION BY k) OUTPUT (o (a INT, b INT)) WITH ({options});
             SELECT * FROM o"
        ));
        let log = folder.shell("tidejoin explain job.sql 2>&1").stdout;
        assert!(log.contains(warning), "{log}");
    }
}
