//! Packed rows against Arrow's own kernels.

use arrow::array::{ArrayRef, Int64Array, ListArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use fastrand::Rng;

use super::*;
use crate::columns::gather_column;
use crate::unnamed;

fn column(rng: &mut Rng, data_type: &DataType, rows: usize) -> ArrayRef {
    let (nulls, most) = (rng.u8(..3), if rng.bool() { 10 } else { 120 });
    let values = (0..rows + 3).map(|_| (rng.u8(..4) >= nulls).then(|| rng.i64(0..most)));
    let array = if let DataType::List(_) = data_type {
        let lists = values.map(|value| value.map(|value| vec![Some(value); value as usize % 3]));
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))
    } else if data_type.is_null() {
        arrow::array::new_null_array(data_type, rows + 3)
    } else {
        cast(&Int64Array::from_iter(values), data_type).expect("a cast of small numbers")
    };
    array.slice(2, rows)
}

#[test]
fn rows_come_back_as_they_went_in() -> Result<()> {
    use DataType::*;
    let (list, time) = (DataType::new_list(Int64, true), Timestamp(TimeUnit::Second, None));
    let choice =
        [Int8, Int16, Float32, time, Decimal128(9, 2), Boolean, Utf8, Utf8, Utf8, Null, list];
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let types: Vec<_> =
            (0..rng.usize(..12)).map(|_| choice[rng.usize(..choice.len())].clone()).collect();
        let (mut plain, mut packed) = (Vec::new(), Vec::new());
        for _ in 0..3 {
            let rows = if rng.u8(..8) == 0 { 700 } else { rng.usize(1..9) };
            let batch = unnamed(types.iter().map(|of| column(&mut rng, of, rows)).collect(), rows)?;
            packed.push(Packed::of(&batch)?);
            plain.push(Columns(batch));
        }
        let has_nulls = rng.bool();
        let rows = (0..rng.usize(..150)).map(|_| {
            let part = rng.usize(..3 + usize::from(has_nulls));
            (part, plain.get(part).map_or(0, |part| rng.usize(..part.count())))
        });
        let picks = Picks { rows: rows.collect(), parts: plain.iter().collect(), has_nulls };
        let same = Picks { rows: picks.rows.clone(), parts: packed.iter().collect(), has_nulls };
        let wanted = || types.iter().enumerate().rev();
        let expected = wanted().map(|(index, of)| gather_column(&picks, index, of));
        assert_eq!(unpack(&same, wanted())?, expected.collect::<Result<Vec<_>>>()?, "{seed}");
        if !has_nulls {
            let expected = Columns::gather(&picks.parts, &picks.rows)?.0;
            assert_eq!(Packed::gather(&same.parts, &same.rows)?.to_batch()?, expected, "{seed}");
        }

        let (mut plain, mut packed) = (Columns::concat(plain)?, Packed::concat(packed)?);
        let (at, mut bytes) = (rng.usize(1..plain.count()), Vec::new());
        packed.split_off(at).encode(&mut bytes)?;
        assert_eq!(Packed::decode(&mut &bytes[..])?.to_batch()?, plain.split_off(at).0, "{seed}");
        let sent = tidejoin_operators::Batch::new(packed.clone()).to_wire()?;
        let received: Packed = tidejoin_operators::Batch::from_wire(at, sent).into_rows()?;
        assert_eq!(received.to_batch()?, plain.0, "{seed}");
        let some = Vec::from_iter((0..at as u32).step_by(2));
        assert_eq!(packed.take(&some)?.to_batch()?, plain.take(&some)?.0, "{seed}");
    }
    Ok(())
}

#[test]
fn keys_and_times_that_the_rows_hold_are_not_sent_again() -> Result<()> {
    use tidejoin_operators::{Batch, EventTime, Keyed, Keys};

    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let count = rng.usize(20..60);
        let [keys, counts] = [(); 2].map(|()| Vec::from_iter((0..count).map(|_| rng.i64(-3..900))));
        let mut columns = Vec::from_iter(
            [&keys, &counts].map(|own| Arc::new(Int64Array::from(own.clone())) as ArrayRef),
        );
        columns.push(column(
            &mut rng,
            &[DataType::Utf8, DataType::Int64][seed as usize % 2],
            count,
        ));
        rng.shuffle(&mut columns);
        let (packed, scale) = (Packed::of(&unnamed(columns, count)?)?, 1_000_i64.pow(rng.u32(..4)));
        // The bytes that are sent if the key or the time of one row is not what its columns say.
        let mut send = |[other_key, other_time]: [bool; 2]| {
            let (mut keys, mut counts) = (keys.clone(), counts.clone());
            keys[rng.usize(..count)] += 1_000 * i64::from(other_key);
            counts[rng.usize(..count)] += 1_000 * i64::from(other_time);
            let times = counts.iter().map(|own| EventTime(own * scale)).collect();
            let keyed = Keyed::new(
                packed.clone(),
                Keys::of_words(keys.iter().map(|key| *key as u64)),
                times,
            );
            let sent = Batch::keyed(keyed.clone()).to_wire()?;
            let received = Batch::from_wire(count, sent.clone());
            assert_eq!(received.keyed_bytes(), Batch::keyed(keyed.clone()).keyed_bytes());
            let received = received.into_keyed::<Packed>()?;
            assert_eq!(received.times(), keyed.times(), "{seed}");
            assert!((0..count).all(|row| received.key(row) == keyed.key(row)), "{seed}");
            Result::Ok(sent.len())
        };
        let (least, most) = (send([false; 2])?, send([true; 2])?);
        for some in [send([true, false])?, send([false, true])?] {
            assert!(least + 6 * count < some && some + 6 * count < most, "{seed}");
        }
    }
    Ok(())
}
