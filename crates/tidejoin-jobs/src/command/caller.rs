//! Who asks for a join: the command line, or a Python function. Messages use that one's words.

use tidejoin_connectors::Source;
use tidejoin_formats::Remedies;
use tidejoin_graph::Cancel;

/// What a Python function says beyond the flags of `tidejoin join`.
#[derive(Clone, Debug)]
pub struct Caller {
    /// The left and the right input.
    pub sources: [Source; 2],
    /// For each input whose rows are spans, the column at which they end.
    pub ends: [Option<String>; 2],
    /// What a right column's name gets if it is taken. Names that differ in case are not.
    pub suffix: String,
    /// Ends the reading of the inputs.
    pub cancel: Cancel,
}

/// The names of the arguments, and the remedies that use them.
pub(super) struct Terms {
    pub keys: &'static str,
    /// How to give two keys one type.
    pub casting: &'static str,
    pub condition: &'static str,
    pub aggregates: &'static str,
    pub aggregate_example: &'static str,
    pub zone: &'static str,
    pub remedies: &'static Remedies,
}

static FLAG_REMEDIES: Remedies = Remedies {
    time: "Say how the times are written with --time-format, such as '%d/%m/%Y %H:%M:%S' or \
           '%m/%d/%Y %H:%M', or for a number since 1970 with --time-unit s, ms, us or ns",
    word: Some(Remedies::STRAY_ROW),
    pattern: "Correct the value, or what --time-format or --time-unit says of the times",
    zone: "Write an offset in its place, or name the zone that it is short for, as in \
           --time-zone America/Chicago",
    ambiguous: "Say which is meant with --ambiguous earlier or --ambiguous later",
    no_time: "Give the row one, or keep it as a row that matches nothing with --null-time unmatched",
    null_word: None,
    value: "Correct the value, or write a job that declares the column's type",
    go_on: "",
};

pub(super) static FLAGS: Terms = Terms {
    keys: "--on",
    casting: "write a job that casts one of them",
    condition: "--where",
    aggregates: "--agg",
    aggregate_example: "--agg 'avg(bid) AS bid'",
    zone: "--time-zone",
    remedies: &FLAG_REMEDIES,
};

static ARGUMENT_REMEDIES: Remedies = Remedies {
    time: "Convert the column to times first, as with pandas.to_datetime or Polars' str.to_datetime",
    word: None,
    pattern: "Correct the value",
    zone: "Write an offset in its place, or name the zone that it is short for, as in tz='America/Chicago'",
    ambiguous: "Give the column its zone first, as with pandas' tz_localize or Polars' replace_time_zone",
    no_time: "Give the row one",
    null_word: None,
    value: "Correct the value",
    go_on: "",
};

pub(super) static ARGUMENTS: Terms = Terms {
    keys: "by",
    casting: "convert one of them first, as with pandas' .astype('Int64')",
    condition: "where",
    aggregates: "agg",
    aggregate_example: "agg={'bid': 'avg(bid)'}",
    zone: "tz",
    remedies: &ARGUMENT_REMEDIES,
};
