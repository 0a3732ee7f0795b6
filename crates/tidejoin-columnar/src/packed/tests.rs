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
