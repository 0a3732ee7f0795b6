//! The typed join of the benchmark: loads impressions and clicks into memory, times their inner
//! join, and prints the rows and the seconds as JSON. `scripts/bench typed` runs it.
//!
//! Each input is lines of numbers with no header: `ad_id,millis,campaign,cost` and
//! `ad_id,millis,user_id`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Parser;
use serde::{Deserialize, Serialize};
use tidejoin::{Clock, EventTime, Flow, Gaps, Options};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    impressions: PathBuf,
    clicks: PathBuf,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Serialize, Deserialize)]
struct Impression {
    time: EventTime,
    campaign: String,
    cost: f64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Click {
    time: EventTime,
    user_id: u64,
}

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Each line's ad, and what `row` makes of its time and its other fields.
fn load<T>(path: &Path, row: impl Fn(EventTime, &[&str]) -> Outcome<T>) -> Outcome<Vec<(u64, T)>> {
    let parse = |line: &str| match &Vec::from_iter(line.split(','))[..] {
        [ad, millis, rest @ ..] => {
            Ok((ad.parse()?, row(EventTime::from_millis(millis.parse()?), rest)?))
        }
        _ => Err(format!("too few fields in '{line}'").into()),
    };
    std::fs::read_to_string(path)?.lines().map(parse).collect()
}

fn main() -> Outcome<()> {
    let arguments = Arguments::parse();
    let impressions = load(&arguments.impressions, |time, fields| match fields {
        [campaign, cost] => {
            Ok(Impression { time, campaign: campaign.to_string(), cost: cost.parse()? })
        }
        _ => Err("an impression has four fields".into()),
    })?;
    let clicks = load(&arguments.clicks, |time, fields| {
        Ok(Click { time, user_id: fields.concat().parse()? })
    })?;

    let (start, delay, flow) = (Instant::now(), Duration::from_secs(5), Flow::new());
    let impressions = flow.iter(
        "impressions",
        impressions,
        Clock::event(|row: &(_, Impression)| row.1.time, delay),
    );
    let clicks = flow.iter("clicks", clicks, Clock::event(|row: &(_, Click)| row.1.time, delay));
    let pairs = impressions.inner_join(&clicks, Gaps::new(Duration::ZERO, Duration::from_secs(60)));
    pairs.for_each("pairs", |pair| drop(std::hint::black_box(pair)));
    let rows = flow.run(&arguments.options)?.sinks[0].1.written;
    println!(r#"{{"rows": {rows}, "seconds": {}}}"#, start.elapsed().as_secs_f64());
    Ok(())
}
