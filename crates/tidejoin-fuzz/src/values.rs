//! Reads an input's first line as each kind of option, and the rest as a value by that option.

use arrow::array::StringArray;
use arrow::datatypes::TimeUnit;
use tidejoin_formats::text::json_path::JsonPath;
use tidejoin_formats::{Clock, Form, Pattern, TimeSpelling, find_zone};
use tidejoin_graph::{format_duration, parse_duration, parse_size};
use tidejoin_operators::Result;

pub fn read(input: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(input);
    let (option, value) = text.split_once('\n').unwrap_or((&text, &text));
    let _ = (parse_size(option), parse_duration(option).map(|nanos| format_duration(nanos.into())));
    if let Ok(path) = JsonPath::new(option) {
        path.values(&StringArray::from(vec![value]));
    }
    let zone = find_zone(option).or_else(|_| find_zone("America/New_York"))?;
    let spelling = TimeSpelling { clock: Clock { zone, ..Clock::default() }, form: Form::Plain };
    let pattern = Pattern::new(option, 1970).ok().map(|own| Form::PatternsOrPlain(vec![own]));
    for form in [Form::Epoch(TimeUnit::Millisecond), Form::Elapsed].into_iter().chain(pattern) {
        let time = spelling.with_form(form).parse(value.as_bytes());
        let _ = time.and_then(|time| spelling.clock.instant(time));
    }
    Ok(())
}
