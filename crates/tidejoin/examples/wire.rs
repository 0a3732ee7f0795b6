//! Times the trip of rows to the wire and back, with serde and with abomonation.
//!
//! `cargo run --release -p tidejoin --no-default-features --features abomonation --example wire`

use std::time::Instant;

use abomonation::Abomonation;
use serde::{Deserialize, Serialize};
use tidejoin::{Abomonated, Data, Result};
use tidejoin_operators::Batch;

const ROWS: u64 = 4_096;
const TRIPS: u32 = 500;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Impression {
    ad_id: u64,
    time: i64,
    campaign_id: u64,
    cost: f64,
}

impl Abomonation for Impression {}

fn measure<T: Data>(name: &str, wrap: impl Fn(Impression) -> T) -> Result<()> {
    let row = |n: u64| Impression {
        ad_id: n * 146,
        time: 1_767_225_600_000 + n as i64,
        campaign_id: n % 1_000,
        cost: n as f64 / 7.0,
    };
    let (batch, start) =
        (Batch::new((0..ROWS).map(row).map(wrap).collect::<Vec<_>>()), Instant::now());
    for _ in 0..TRIPS {
        std::hint::black_box(
            Batch::from_wire(batch.count(), batch.to_wire()?).into_rows::<Vec<T>>()?,
        );
    }
    let (each, bytes) =
        (start.elapsed() / TRIPS / ROWS as u32, batch.to_wire()?.len() / batch.count());
    println!("{name}: {each:?} and {bytes} bytes a row");
    Ok(())
}

#[allow(unsafe_code)]
fn main() -> Result<()> {
    measure("serde", |row| row)?;
    // SAFETY: four fields of eight bytes leave no padding, and none is a pointer.
    measure("abomonation", |row| unsafe { Abomonated::new(row) })
}
