//! What production does to a job on Kafka: it loses offsets, refuses rows and leaves transactions open.

use rdkafka::Offset;
use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::consumer::Consumer;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::Folder;
use crate::kafka::{Broker, PATIENCE, config, offsets, wait};
use crate::running::wait_until;

const TIMED: &str = "n INT, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts";
const BOUNDED: &str = "'scan.bounded.mode' = 'latest-offset'";

fn copy(table: &str, options: &str) -> String {
    format!("CREATE TABLE t ({TIMED}) WITH ({table}, 'format' = 'csv', {options}); SELECT n FROM t")
}

impl Broker {
    pub fn meets_faults(&self) {
        self.missing_offsets_are_an_error_or_are_skipped();
        self.an_open_transaction_is_not_idleness();
        self.a_new_partition_has_no_late_rows();
        self.refused_rows_are_named_or_skipped();
        self.many_partitions_take_few_files();
        self.a_new_job_is_warned_of_the_groups_offsets();
    }

    fn missing_offsets_are_an_error_or_are_skipped(&self) {
        let (table, folder) = (self.topic("short", 1), Folder::with(&[]));
        let run = |mode: &str| {
            folder.write(
                "job.sql",
                copy(&table, &format!("{BOUNDED}, 'scan.on-missing-offset' = '{mode}'")),
            );
            let outcome = folder
                .shell("tidejoin run job.sql --state state --at-end suspend --stats stats.json");
            if outcome.status == 0 { outcome.stdout } else { outcome.stderr }
        };
        for row in ["1", "2"] {
            self.send("short", 0, [row]);
            assert_eq!(run("fail"), format!("n\n{row}\n"));
        }
        self.send("short", 0, ["3", "4", "5"]);
        wait(
            self.admin.delete_records(&offsets("short", [Offset::Offset(4)]), &AdminOptions::new()),
        )
        .unwrap();
        assert!(run("fail").contains("offset 2 is not in short-0, which now goes from 4 to 5"));
        assert_eq!(run("skip"), "n\n5\n");
        assert!(folder.read("stats.json").contains("\"skipped\": 2"));
        wait(self.admin.delete_topics(&["short"], &AdminOptions::new())).unwrap();
        self.topic("short", 1);
        let producer: BaseProducer = config(&self.server).create().unwrap();
        for row in 11..18 {
            producer.send(BaseRecord::<(), _>::to("short").payload(&row.to_string())).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
        assert!(run("fail").contains("deleted and made anew"));
        assert_eq!(run("skip"), "n\n11\n12\n13\n14\n15\n16\n17\n");
    }

    fn an_open_transaction_is_not_idleness(&self) {
        let (table, folder) = (self.topic("open", 2), Folder::with(&[]));
        let slow: BaseProducer =
            config(&self.server).set("transactional.id", "open").create().unwrap();
        self.send("open", 0, ["0"]);
        slow.init_transactions(PATIENCE).and_then(|()| slow.begin_transaction()).unwrap();
        slow.send(BaseRecord::<(), _>::to("open").partition(0).payload("1")).unwrap();
        slow.flush(PATIENCE).unwrap();
        self.send("open", 1, ["100"]);
        folder.write("job.sql", copy(&table, "'scan.watermark.idle-timeout' = '200ms'"));
        let running = folder.start("run job.sql --workers 1");
        running.expect(&["n", "0", "100"]);
        (0..3).for_each(|_| running.expect_silence());
        slow.commit_transaction(PATIENCE).unwrap();
        running.expect(&["1"]);
    }

    fn a_new_partition_has_no_late_rows(&self) {
        let (table, folder) = (self.topic("grows", 1), Folder::with(&[]));
        folder.write("job.sql", copy(&table, "'scan.topic-partition-discovery.interval' = '1h'"));
        self.send("grows", 0, ["0"]);
        let running = folder.start("run job.sql --processes 2");
        running.expect(&["n", "0"]);
        running.expect_silence();
        wait(self.admin.create_partitions([&NewPartitions::new("grows", 2)], &AdminOptions::new()))
            .unwrap();
        wait_until("the partition", || {
            self.consumer("probe").client().fetch_watermarks("grows", 1, PATIENCE).is_ok()
        });
        let producer: BaseProducer = config(&self.server).create().unwrap();
        producer.send(BaseRecord::<(), _>::to("grows").partition(1).payload("1")).unwrap();
        producer.flush(PATIENCE).unwrap();
        self.send("grows", 0, ["2"]);
        running.expect(&["1", "2"]);
    }

    /// One row is too large for the client, one for the topic, and some are too far in the future.
    fn refused_rows_are_named_or_skipped(&self) {
        let text = |n| {
            "x".repeat(match n {
                7 => 1_100_000,
                50 => 30_000,
                _ => 500,
            })
        };
        let rows = (0..100).map(|n| {
            format!("{n},{},{}-01-01\n", text(n), if n == 20 || n >= 90 { 2200 } else { 2020 })
        });
        let rows = format!("n,text,ts\n{}", String::from_iter(rows));
        for guarantee in ["at-least-once", "exactly-once"] {
            let (sink, folder) = (
                self.topic_with(guarantee, 1, &[("max.message.bytes", "20000")]),
                Folder::with(&[("t.csv", &rows)]),
            );
            let job = |on_error| {
                crate::table("t", "n INT, text STRING, ts TIMESTAMP(3)", "t.csv", "") + &format!(
                    "CREATE TABLE o (n INT, text STRING, ts TIMESTAMP(3) METADATA FROM 'timestamp') WITH ({sink}, 'format' = 'csv',
                     'sink.delivery-guarantee' = '{guarantee}', 'on-error' = '{on_error}'); INSERT INTO o SELECT * FROM t"
                )
            };
            let run = "tidejoin run job.sql --state state --stats stats.json";
            folder.write("job.sql", job("fail"));
            folder.assert_fails(run, 1, &["refuses the row '7,xxx", "'on-error' = 'reject'"]);
            folder.write("job.sql", job("reject"));
            folder.output(run);
            let counts = folder.read("stats.json").replace([' ', '\n'], "");
            assert!(counts.contains(r#""written":87,"rejected":13"#), "{guarantee}: {counts}");
            let mut found = Vec::new();
            wait_until("the rows", || {
                found = self.read(guarantee, 1);
                found.len() >= 87
            });
            if guarantee == "at-least-once" {
                found.dedup();
            }
            assert_eq!(found.len(), 87, "{guarantee}");
        }
    }

    fn many_partitions_take_few_files(&self) {
        let (table, folder) = (self.topic("many", 150), Folder::with(&[]));
        (0..150).step_by(10).for_each(|partition| self.send("many", partition, ["1", "2"]));
        folder.write("job.sql", copy(&table, BOUNDED));
        assert_eq!(folder.output("ulimit -n 64; tidejoin run job.sql").lines().count(), 31);
    }

    fn a_new_job_is_warned_of_the_groups_offsets(&self) {
        let (table, folder) = (self.topic("shared", 1), Folder::with(&[]));
        self.send("shared", 0, ["1"]);
        let options = format!(
            "{BOUNDED}, 'properties.group.id' = 'shared', 'properties.group.protocol' = 'consumer'"
        );
        let job = copy(&table, &options) + " GROUP BY n";
        assert_eq!(folder.job(&job).stderr, "");
        assert!(folder.job(&job).stderr.contains("are not read again"));
    }
}
