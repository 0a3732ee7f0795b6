//! What to do in place of an option of Flink's that we lack.

const LEAVE_OUT: &str = "Leave it out";

/// The end of an option's name, and the advice.
const ADVICE: &[(&str, &str)] = &[
    (".ignore-parse-errors", "Write 'on-error' = 'reject', which also counts and keeps those rows"),
    ("json.fail-on-missing-field", "Declare the columns that must be there as NOT NULL"),
    (
        "json.timestamp-format.standard",
        "Leave it out: both SQL's and ISO 8601's spellings are read, and ISO's is written",
    ),
    ("debezium-json.schema-include", "Leave it out: events are read with or without their schema"),
    ("csv.ignore-first-line", "Leave it out: a file's header is found, and a message has none"),
    ("csv.quote-character", "Leave it out if it is the double quote, which is the only one"),
    ("parallelism", "Give the job --workers"),
    ("scan.watermark.emit.strategy", "Leave it out: the watermark moves with every row"),
    ("scan.watermark.alignment.group", "Leave it out: all tables are read in step"),
    (
        "scan.watermark.alignment.max-drift",
        "Leave it out: all tables are read in step, and SET 'state.max-bytes' limits a lead",
    ),
    ("scan.watermark.alignment.update-interval", "Leave it out: all tables are read in step"),
    (
        "-confluent.schema",
        "Leave it out: a message is read by its writer's schema, and written by one derived from the columns",
    ),
    (
        "protobuf.message-class-name",
        "Give the .proto in 'protobuf.file', and the message's name in 'protobuf.message'",
    ),
    (
        "avro.timestamp_mapping.legacy",
        "Leave it out: either kind of timestamp is read, and TIMESTAMP is written as a local one",
    ),
    ("lookup.cache", "Leave it out: the whole table is read into memory at each start"),
    ("lookup.cache.max-rows", "Leave it out: the whole table is read into memory at each start"),
    ("lookup.cache.ttl", "Leave it out: the whole table is read into memory at each start"),
    ("sink.max-retries", "Leave it out: a database that is down is waited for"),
    ("sink.partitioner", "Name the key in 'key.fields', or set 'properties.partitioner'"),
    ("sink.semantic", "Write 'sink.delivery-guarantee'"),
    (
        "sink.buffer-flush.interval",
        "On Kafka, set 'properties.linger.ms'. A database is written at each checkpoint",
    ),
    (
        "sink.buffer-flush.max-rows",
        "On Kafka, set 'properties.batch.num.messages'. A database is written at each checkpoint",
    ),
    (
        "sink.rolling-policy.rollover-interval",
        "A file is closed at each checkpoint, so give the job --checkpoint-interval",
    ),
    (
        "sink.rolling-policy.file-size",
        "A file is closed at each checkpoint, so give the job --checkpoint-interval",
    ),
    ("sink.rolling-policy.check-interval", LEAVE_OUT),
    ("source.path.regex-pattern", "Write a glob in 'path'"),
    ("source.report-statistics", LEAVE_OUT),
];

pub(super) fn advice(key: &str) -> Option<&'static str> {
    ADVICE.iter().find(|(end, _)| key.ends_with(end)).map(|(_, advice)| *advice)
}
