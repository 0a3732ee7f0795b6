//! Kafka, on a real broker. One test holds it for all the checks, since it is slow to start.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::running::{Server, wait_until};
use crate::{Folder, ROOT};

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Broker {
    pub server: Server,
    producer: BaseProducer,
    pub admin: AdminClient<DefaultClientContext>,
}

pub fn config(server: &Server) -> ClientConfig {
    ClientConfig::new().set("bootstrap.servers", &server.address).set("log_level", "0").clone()
}

pub fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

pub fn offsets(topic: &str, offsets: impl IntoIterator<Item = Offset>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    (0..).zip(offsets).for_each(|(partition, offset)| {
        list.add_partition_offset(topic, partition, offset).unwrap()
    });
    list
}

impl Broker {
    /// Makes a topic, and returns the options of a table on it.
    pub fn topic(&self, name: &str, partitions: i32) -> String {
        self.topic_with(name, partitions, &[])
    }

    pub fn topic_with(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> String {
        let mut topic = NewTopic::new(name, partitions, rdkafka::admin::TopicReplication::Fixed(1));
        topic.config.extend(settings);
        wait(self.admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        wait_until("its leaders", || {
            // A client remembers that a topic was missing, so each try has a new one.
            let (client, timeout) = (self.consumer("probe"), Duration::from_secs(3));
            let ends = client
                .offsets_for_times(offsets(name, vec![Offset::End; partitions as usize]), timeout);
            ends.is_ok_and(|ends| {
                ends.elements().iter().all(|end| matches!(end.offset(), Offset::Offset(_)))
            })
        });
        format!(
            "'connector' = 'kafka', 'topic' = '{name}', 'properties.bootstrap.servers' = '{}'",
            self.server.address
        )
    }

    pub fn send<'a>(&self, topic: &str, partition: i32, values: impl IntoIterator<Item = &'a str>) {
        values.into_iter().for_each(|value| {
            self.producer
                .send(BaseRecord::<(), _>::to(topic).partition(partition).payload(value))
                .unwrap()
        });
        self.producer.flush(PATIENCE).unwrap();
    }

    pub fn consumer(&self, group: &str) -> BaseConsumer {
        config(&self.server)
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("isolation.level", "read_committed")
            .create()
            .unwrap()
    }

    /// The committed messages as `key value`, sorted.
    pub fn read(&self, topic: &str, partitions: usize) -> Vec<String> {
        let (consumer, mut found, mut ends) =
            (self.consumer("reader"), Vec::new(), std::collections::BTreeSet::new());
        consumer.assign(&offsets(topic, vec![Offset::Beginning; partitions])).unwrap();
        while ends.len() < partitions {
            match consumer.poll(PATIENCE).unwrap() {
                Ok(message) => found.push(
                    [message.key(), message.payload()]
                        .map(|part| String::from_utf8_lossy(part.unwrap_or_default()))
                        .join(" "),
                ),
                Err(KafkaError::PartitionEOF(partition)) => ends.extend([partition]),
                Err(error) => panic!("{error}"),
            }
        }
        found.sort();
        found
    }

    fn upserts_in_and_out(&self) {
        let upserts = |name: &str, partitions| {
            self.topic(name, partitions)
                .replace("'kafka'", "'upsert-kafka', 'value.format' = 'json'")
        };
        let (orders, totals, tops, folder) = (
            upserts("orders-by-id", 1),
            upserts("totals", 2),
            upserts("tops", 2),
            Folder::with(&[]),
        );
        let send = |id: i32, row: Option<(&str, i32)>, second: i64| {
            let (key, value) = (
                format!(r#"{{"id":{id}}}"#),
                row.map(|(shop, n)| format!(r#"{{"shop":"{shop}","n":{n}}}"#)),
            );
            let record = BaseRecord {
                payload: value.as_deref(),
                ..BaseRecord::to("orders-by-id").key(&key).timestamp(second * 1_000)
            };
            self.producer.send(record).unwrap();
            self.producer.flush(PATIENCE).unwrap();
        };
        let source = format!(
            "CREATE TABLE orders (id INT PRIMARY KEY, shop STRING NOT NULL, n INT, ts TIMESTAMP(3) METADATA FROM 'timestamp', WATERMARK FOR ts AS ts)
             WITH ({orders}, 'scan.bounded.mode' = 'latest-offset');"
        );
        let sinks = format!(
            "CREATE TABLE totals (shop STRING PRIMARY KEY, n BIGINT) WITH ({totals}, 'scan.bounded.mode' = 'latest-offset');
             CREATE TABLE tops (place BIGINT PRIMARY KEY, n INT) WITH ({tops}, 'scan.bounded.mode' = 'latest-offset', 'sink.delivery-guarantee' = 'exactly-once');"
        );
        let changes = [
            (1, Some(("x", 10))),
            (2, Some(("x", 5))),
            (3, Some(("y", 7))),
            (1, Some(("z", 11))),
            (3, None),
            (2, Some(("x", 5))),
        ];
        let live = source.replace(", 'scan.bounded.mode' = 'latest-offset'", "");
        folder.write("job.sql", format!(
"{live} {sinks} INSERT INTO totals SELECT shop, sum(n) FROM orders GROUP BY shop;
             INSERT INTO tops SELECT row_number() OVER (ORDER BY n DESC) AS place, n FROM orders QUALIFY place <= 3"
        ));
        let mut running = folder.start("run job.sql --state state --checkpoint-interval 100ms");
        // In two steps, so that the shop y gets a total and then a tombstone.
        for (seconds, total, top) in [
            (1..4, r#"{"shop":"y"} {"shop":"y","n":7}"#, r#"{"place":3} {"place":3,"n":5}"#),
            (4..7, r#"{"shop":"y"} "#, r#"{"place":3} "#),
        ] {
            seconds.for_each(|second: usize| {
                send(changes[second - 1].0, changes[second - 1].1, second as i64)
            });
            wait_until(total, || self.read("totals", 2).contains(&total.into()));
            wait_until(top, || self.read("tops", 2).contains(&top.into()));
        }
        running.signal("INT");
        running.assert_exits(0, "");
        let latest =
            |name: &str| folder.job(&format!("{sinks} SELECT * FROM {name} ORDER BY 1")).stdout;
        assert_eq!(latest("totals"), "shop,n,_diff\nx,5,1\nz,11,1\n");
        assert_eq!(latest("tops"), "place,n,_diff\n1,11,1\n2,5,1\n");
        folder.write("asks.csv", "id,ts\n3,1970-01-01 00:00:04\n3,1970-01-01 00:00:05\n");
        let versions = folder.job(&format!(
            "{source} CREATE TABLE asks (WATERMARK FOR ts AS ts) WITH ('path' = 'asks.csv');
             SELECT a.id, n FROM asks a LEFT JOIN orders FOR SYSTEM_TIME AS OF a.ts AS o ON a.id = o.id"
        ));
        assert_eq!(crate::sorted(&versions.stdout), ["id,n", "3,", "3,7"]);
    }

    fn a_killed_job_is_upgraded_exactly_once(&self) {
        let [a, b, out, copy] =
            ["edit-a", "edit-b", "edit-out", "edit-copy"].map(|name| self.topic(name, 1));
        let (folder, rows) =
            (Folder::with(&[]), |key: u32| format!("{key},{},{}", 10 * key, 100 * key));
        let write = |sink: &str, columns: &str| {
            let sink = format!(
                "CREATE TABLE out (k INT, v INT) WITH ({sink}, 'format' = 'csv', 'sink.delivery-guarantee' = 'exactly-once');"
            );
            let secret = format!("{b}, 'properties.ssl.key.password' = 'hush'");
            folder.write(
                "job.sql",
                crate::upgrade::job(
                    &a,
                    &secret,
                    &format!("{sink} INSERT INTO out SELECT {columns}"),
                ),
            );
        };
        let has = |words: &str| folder.shell("tidejoin inspect state").stdout.contains(words);
        let start = |flags: &str| {
            folder.start(&format!("run job.sql --state state --checkpoint-interval 100ms {flags}"))
        };
        self.send("edit-a", 0, [&*rows(1), &rows(2)]);
        self.send("edit-b", 0, [&*rows(1)]);
        write(&out, "a.k, b.v");
        let running = start("");
        wait_until("a checkpoint", || has("table a: 2 read") && has("table b: 1 read"));
        running.signal("KILL");
        drop(running);
        assert!(!has("hush"));
        self.send("edit-b", 0, [rows(2), rows(3)].iter().map(String::as_str));
        write(&out, "a.k, a.v + b.v");
        let mut running = start("--upgrade --processes 2");
        wait_until("the edited row", || self.read("edit-out", 1) == [" 1,10", " 2,40"]);
        running.signal("INT");
        running.assert_exits(0, "");
        self.send("edit-a", 0, [&*rows(3)]);
        write(&copy, "a.k, a.v + b.v");
        let mut running = start("--upgrade");
        wait_until("the other topic", || self.read("edit-copy", 1) == [" 3,60"]);
        running.signal("INT");
        running.assert_exits(0, "");
        assert_eq!(self.read("edit-out", 1), [" 1,10", " 2,40"]);
    }

    fn conforms(&self) {
        crate::live::conforms(&Folder::with(&[]), |name| {
            let name = format!("conforms-{name}");
            (self.topic(&name, 1), Box::new(move |text| self.send(&name, 0, text.lines())))
        });
    }

    fn reads_keys_metadata_and_committed_messages_between_positions(&self) {
        let (table, folder) = (self.topic("facts", 1), Folder::with(&[]));
        let writer: BaseProducer =
            config(&self.server).set("transactional.id", "facts").create().unwrap();
        writer.init_transactions(PATIENCE).unwrap();
        for (n, value) in
            [(1, Some("{\n\"n\": 1}")), (2, Some(r#"{"n":2}"#)), (3, None), (4, Some(r#"{"n":4}"#))]
        {
            let key = format!(r#"{{"name":"k{n}"}}"#);
            writer.begin_transaction().unwrap();
            writer
                .send(BaseRecord::<_, str> {
                    payload: value,
                    ..BaseRecord::to("facts").key(&key).timestamp(n * 1_000)
                })
                .unwrap();
            writer.flush(PATIENCE).unwrap();
            if n == 2 {
                writer.abort_transaction(PATIENCE)
            } else {
                writer.commit_transaction(PATIENCE)
            }
            .unwrap();
        }
        wait_until("the last marker", || self.read("facts", 1).len() == 3);
        let secure = format!(
            "'properties.security.protocol' = 'SASL_SSL', 'properties.sasl.mechanism' = 'PLAIN', 'properties.sasl.username' = 'tidejoin',
             'properties.ssl.ca.location' = '{}/ca.pem', 'properties.sasl.password' = '${{PASSWORD}}'",
            self.server.path().display()
        );
        let run = |table: &str, options: &str, password: &str| {
            folder.write("job.sql", format!(
                "CREATE TABLE t (name STRING, n INT, at BIGINT METADATA FROM 'offset', topic STRING METADATA VIRTUAL,
                   ts TIMESTAMP(3) METADATA FROM 'timestamp', WATERMARK FOR ts AS ts)
                 WITH ({table}, 'format' = 'json', 'key.fields' = 'name', 'value.fields-include' = 'EXCEPT_KEY', {options});
                 SELECT * FROM t"
            ));
            let outcome = folder.shell(&format!(
                "tidejoin run job.sql --verbose --var PASSWORD={password} | tail -n +2"
            ));
            assert!(!outcome.stderr.contains("-password"), "{}", outcome.stderr);
            if outcome.status == 0 { outcome.stdout } else { outcome.stderr }
        };
        let (first, last, all) = (
            "k1,1,0,facts,1970-01-01T00:00:01\n",
            "k4,4,6,facts,1970-01-01T00:00:04\n",
            "'scan.bounded.mode' = 'latest-offset'",
        );
        let both = first.to_owned() + last;
        for (options, rows) in [
            (format!("{all}, 'properties.group.id' = 'g'"), &*both),
            (format!("{all}, 'properties.group.id' = 'g'"), ""),
            (format!("{all}, 'scan.startup.mode' = 'latest-offset'"), ""),
            (format!("{all}, 'scan.startup.mode' = 'timestamp', 'scan.startup.timestamp-millis' = '1500'"), last),
            ("'scan.bounded.mode' = 'specific-offsets', 'scan.bounded.specific-offsets' = 'partition:0,offset:6'".into(), first),
        ] {
            assert_eq!(run(&table, &options, ""), rows, "{options}");
        }
        let address = std::fs::read_to_string(self.server.path().join("secure-address")).unwrap();
        let (locked, options) =
            (table.replace(&self.server.address, address.trim()), format!("{all}, {secure}"));
        assert_eq!(run(&locked, &options, "test-only-password"), both);
        assert!(run(&locked, &options, "wrong-password").contains("uthentication failed"));
        let untrusted = run(&locked, &options.replace("ssl.ca.location", "client.rack"), "any");
        let error = untrusted.lines().find(|line| line.starts_with("error: "));
        assert!(error.unwrap().contains("certificate verify failed"), "{untrusted}");
        assert!(
            run(&table.replace("facts", "nothing"), all, "")
                .contains("there is no topic 'nothing'")
        );
        assert!(
            run(&table, "'properties.sasl.pasword' = 'a-password'", "")
                .contains("'properties.sasl.pasword'")
        );
    }

    fn an_outer_join_is_exactly_once_through_ten_kills(&self) {
        const ROWS: i32 = 3_000;
        let (folder, mut expected) = (Folder::with(&[]), Vec::new());
        let mut sql = String::new();
        for (name, missing) in [("orders", 5), ("payments", 3)] {
            sql += &format!(
                "CREATE TABLE {name} (id INT, ts AS TO_TIMESTAMP_LTZ(id, 0), WATERMARK FOR ts AS ts) WITH ({}, 'format' = 'json',
                 'scan.bounded.mode' = 'latest-offset', 'scan.rows-per-second' = '60', 'properties.group.id' = 'join');",
                self.topic(name, 4)
            );
            for partition in 0..4 {
                let values: Vec<_> = (0..ROWS)
                    .filter(|id| id % missing > 0 && id / missing % 4 == partition)
                    .map(|id| format!(r#"{{"id":{id}}}"#))
                    .collect();
                self.send(name, partition, values.iter().map(String::as_str));
            }
        }
        for id in (0..ROWS).filter(|id| id % 15 > 0) {
            let [order, payment] =
                [5, 3].map(|missing| if id % missing > 0 { id.to_string() } else { String::new() });
            expected.push(format!("{order} {order},{payment}"));
        }
        expected.sort();
        folder.write("job.sql", sql + &format!(
            "CREATE TABLE pairs (o INT, p INT) WITH ({}, 'format' = 'csv', 'key.format' = 'raw', 'key.fields' = 'o',
               'sink.delivery-guarantee' = 'exactly-once');
             INSERT INTO pairs SELECT o.id, p.id FROM orders o FULL JOIN payments p
             ON o.id = p.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '1' MINUTE",
            self.topic("pairs", 3)
        ));
        folder.start("run job.sql").assert_exits(2, "needs --state");
        let run = |round: u64| {
            folder.start(&format!("run job.sql --state state --checkpoint-interval 50ms -v --workers {} --processes {}", 1 + round % 3, 1 + round % 4 / 3))
        };
        for round in 0..10 {
            let running = run(round);
            running.wait_for_log("committed checkpoint");
            // Each kill falls at another point of the transaction that follows a commit.
            std::thread::sleep(Duration::from_millis(round * round * 4));
        }
        run(1).assert_exits(0, "resuming");
        wait_until("the last transaction", || self.read("pairs", 3).len() >= expected.len());
        assert!(self.read("pairs", 3) == expected);
        let committed = self
            .consumer("join")
            .committed_offsets(offsets("orders", [Offset::Invalid; 4]), PATIENCE)
            .unwrap();
        assert_eq!(
            committed
                .elements()
                .iter()
                .map(|element| element.offset().to_raw().unwrap())
                .sum::<i64>(),
            i64::from(ROWS) * 4 / 5
        );
    }

    fn a_new_partition_is_found_and_a_restart_is_ridden_out(&self) {
        let (from, to, folder) = (self.topic("from", 1), self.topic("to", 1), Folder::with(&[]));
        let once = self.topic("once", 1);
        folder.write("job.sql", format!(
            "CREATE TABLE f (n INT) WITH ({from}, 'format' = 'csv', 'scan.topic-partition-discovery.interval' = '100ms');
             CREATE TABLE t (n INT) WITH ({to}, 'format' = 'json', 'key.fields' = 'n');
             CREATE TABLE once (n INT) WITH ({once}, 'format' = 'csv', 'sink.delivery-guarantee' = 'exactly-once');
             INSERT INTO t SELECT * FROM f; INSERT INTO once SELECT * FROM f; SELECT * FROM f"
        ));
        self.send("from", 0, ["1"]);
        let mut running = folder.start("run job.sql --state state --checkpoint-interval 200ms");
        running.expect(&["n", "1"]);
        wait(self.admin.create_partitions([&NewPartitions::new("from", 2)], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        wait_until("the partition", || {
            self.producer.client().fetch_metadata(Some("from"), PATIENCE).unwrap().topics()[0]
                .partitions()
                .len()
                == 2
        });
        self.send("from", 1, ["2"]);
        running.expect(&["2"]);
        self.server.call(&["stop"]);
        running.wait_for_log("does not answer");
        let mut stopped = folder.start("run job.sql --state other");
        wait_until("its start", || folder.path().join("other/lock").exists());
        stopped.signal("INT");
        stopped.assert_exits(0, "");
        folder
            .start("run job.sql")
            .assert_exits(1, &format!("cannot reach Kafka at {}", self.server.address));
        self.server.call(&["start"]);
        self.send("from", 0, ["3"]);
        running.expect(&["3"]);
        wait_until("the last transaction", || self.read("once", 1) == [" 1", " 2", " 3"]);
        running.signal("INT");
        running.assert_exits(0, "");
        assert_eq!(self.read("to", 1), [1, 2, 3].map(|n| format!(r#"{{"n":{n}}} {{"n":{n}}}"#)));
    }
}

#[test]
#[ignore = "needs a Kafka broker; scripts/test runs it if it can"]
fn kafka() {
    let server = Server::start("kafka");
    let broker = Broker {
        producer: config(&server).create().unwrap(),
        admin: config(&server).create().unwrap(),
        server,
    };
    std::thread::scope(|scope| {
        scope.spawn(|| broker.reads_keys_metadata_and_committed_messages_between_positions());
        scope.spawn(|| broker.conforms());
        scope.spawn(|| broker.meets_faults());
        scope.spawn(|| broker.a_killed_job_is_upgraded_exactly_once());
        scope.spawn(|| broker.upserts_in_and_out());
        scope.spawn(|| broker.an_outer_join_is_exactly_once_through_ten_kills());
    });
    broker.a_new_partition_is_found_and_a_restart_is_ridden_out();
}

#[test]
#[ignore = "needs a Kafka broker; scripts/test runs it if it can"]
fn the_commands_of_the_example_work() {
    let page =
        std::fs::read_to_string(format!("{ROOT}/examples/orders-on-kafka/README.md")).unwrap();
    let blocks: Vec<_> =
        page.split("```").filter_map(|block| Some(block.split_once('\n')?.1)).collect();
    // The job must be a process of its own, for the signal to reach it.
    let commands = blocks[1]
        .replace("\ntidejoin ", "\n\"$TIDEJOIN\" ")
        .replace("mktemp -d", "mktemp -d -p \"$OLDPWD\"");
    assert_eq!(Folder::with(&[]).output(&format!("cd '{ROOT}'; {commands}")), blocks[3]);
}
