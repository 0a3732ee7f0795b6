//! Feeds the parser that `TIDEJOIN_PARSER` names from libFuzzer. `scripts/fuzz` builds and runs this.
//!
//! Any input may be refused. None may cause a panic, an overflow, a hang or a huge allocation.
#![no_main]

mod files;
mod values;

use std::path::Path;
use std::sync::LazyLock;

use tidejoin_formats::{Changelog, Format};
use tidejoin_operators::Result;
use tidejoin_sql::Script;

static PARSER: LazyLock<String> =
    LazyLock::new(|| std::env::var("TIDEJOIN_PARSER").unwrap_or_default());

fn sql(input: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(input);
    Script::new(Path::new("job.sql"), &text, |_| Some("5".into())).plan(None).map(drop)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = match PARSER.as_str() {
        "csv" => files::text(input, Format::CSV, None),
        "json" => files::text(input, Format::Json, None),
        "debezium" => files::text(input, Format::Json, Some(Changelog::Upserts)),
        "avro" => files::avro(input),
        "protobuf" => files::protobuf(input),
        "values" => values::read(input),
        "sql" => sql(input),
        other => panic!("TIDEJOIN_PARSER names no parser: {other}"),
    };
});
