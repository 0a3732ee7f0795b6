//! Finds the narrowest type that holds all the values of two types. Text can hold any value.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use tidejoin_formats::convert::item_of;
use tidejoin_formats::marks::{is_bytes, is_interval};
use tidejoin_formats::{find_name, is_uuid};

/// The digits before and after the point, of a type of exact numbers.
fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    match data_type {
        DataType::Decimal32(all, scale)
        | DataType::Decimal64(all, scale)
        | DataType::Decimal128(all, scale)
        | DataType::Decimal256(all, scale) => {
            Some((i16::from(*all) - i16::from(*scale), (*scale).into()))
        }
        whole if whole.is_integer() => Some(((whole.primitive_width()? * 5).div_ceil(2) as i16, 0)),
        _ => None,
    }
}

/// Whether a type has room for a whole number that a double cannot hold.
pub(super) fn may_outgrow_double(data_type: &DataType) -> bool {
    digits(data_type).is_some_and(|(whole, _)| whole > 15)
}

fn numbers(a: &DataType, b: &DataType, has_wide_integers: bool) -> Option<DataType> {
    let wider = if a.primitive_width() > b.primitive_width() { a } else { b };
    if a.is_floating() && b.is_floating() {
        return Some(wider.clone());
    } else if a.is_floating() || b.is_floating() {
        let is_exact = (a.is_integer() || b.is_integer()) && !has_wide_integers;
        return is_exact.then_some(DataType::Float64);
    } else if a.is_integer() && b.is_integer() {
        if a.is_signed_integer() == b.is_signed_integer() {
            return Some(wider.clone());
        } else if ![a, b].contains(&&DataType::UInt64) {
            return Some(DataType::Int64);
        }
    }
    let (a, b) = digits(a).zip(digits(b))?;
    match (a.0.max(b.0) + a.1.max(b.1), a.1.max(b.1) as i8) {
        (all @ ..=38, scale) => Some(DataType::Decimal128(all as u8, scale)),
        (all @ ..=76, scale) => Some(DataType::Decimal256(all as u8, scale)),
        _ => None,
    }
}

/// The members of two structs, united by name.
fn members(a: &Fields, b: &Fields, has_wide_integers: bool) -> Fields {
    let mut all = Vec::from_iter(a.iter().map(|field| Field::clone(field).with_nullable(true)));
    for field in b {
        let at = find_name(&Vec::from_iter(all.iter().map(Field::name)), field.name());
        // A member goes to its exact namesake, and leaves none for one in another case.
        let is_own =
            |at: &usize| all[*at].name() == field.name() || b.find(all[*at].name()).is_none();
        match at.filter(is_own) {
            Some(at) => all[at] = widen(&all[at], field, has_wide_integers),
            None => all.push(Field::clone(field).with_nullable(true)),
        }
    }
    all.into()
}

fn entries(a: &FieldRef, b: &FieldRef, has_wide_integers: bool) -> Option<FieldRef> {
    let (DataType::Struct(own), DataType::Struct(other)) = (a.data_type(), b.data_type()) else {
        return None;
    };
    let [key, value] = [0, 1].map(|at| widen(&own[at], &other[at], has_wide_integers));
    let pair = DataType::Struct(vec![key.with_nullable(false), value].into());
    Some(Arc::new(Field::clone(a).with_data_type(pair)))
}

/// A field that holds the values of both `a` and `b`, with the name of `a`.
pub(super) fn widen(a: &Field, b: &Field, has_wide_integers: bool) -> Field {
    use DataType::{Date32, Duration, Map, Struct, Time32, Time64, Timestamp};
    let is_marked = |field| is_uuid(field) || is_interval(field);
    let data_type = match (a.data_type(), b.data_type()) {
        (DataType::Null, _) => return b.clone().with_name(a.name()).with_nullable(true),
        (_, DataType::Null) => return a.clone().with_nullable(true),
        (own, other) if own == other => {
            return if is_marked(b) { b } else { a }
                .clone()
                .with_name(a.name())
                .with_nullable(true);
        }
        _ if is_marked(a) || is_marked(b) => None,
        (own, other) if own.is_numeric() && other.is_numeric() => {
            numbers(own, other, has_wide_integers)
        }
        (Timestamp(own, own_zone), Timestamp(other, zone)) => {
            let is_mixed = own_zone.is_some() && zone.is_some() && own_zone != zone;
            let zone =
                if is_mixed { Some("UTC".into()) } else { own_zone.clone().or(zone.clone()) };
            Some(Timestamp(*own.max(other), zone))
        }
        (time @ Timestamp(..), Date32) | (Date32, time @ Timestamp(..)) => Some(time.clone()),
        (Time32(own) | Time64(own), Time32(other) | Time64(other)) => {
            Some(Time64(*own.max(other).max(&TimeUnit::Microsecond)))
        }
        (Duration(own), Duration(other)) => Some(Duration(*own.max(other))),
        (Struct(own), Struct(other)) => Some(Struct(members(own, other, has_wide_integers))),
        (Map(own, _), Map(other, _)) => {
            entries(own, other, has_wide_integers).map(|entries| Map(entries, false))
        }
        (own, other)
            if (is_bytes(own) || is_bytes(other))
                && [own, other].iter().all(|of| is_bytes(of) || of.is_string()) =>
        {
            Some(DataType::Binary)
        }
        (own, other) => item_of(own)
            .zip(item_of(other))
            .map(|(own, other)| DataType::List(widen(own, other, has_wide_integers).into())),
    };
    Field::new(a.name(), data_type.unwrap_or(DataType::Utf8), true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_is_lost_in_either_order() {
        let cases = [
            ("Int32", "Int64", "Int64"),
            ("UInt32", "Int8", "Int64"),
            ("UInt64", "Int64", "Decimal128(20, 0)"),
            ("Int64", "Float32", "Float64"),
            ("Decimal128(5, 2)", "Int16", "Decimal128(7, 2)"),
            ("Decimal128(5, 2)", "Float64", "Utf8"),
            ("Null", "Date32", "Date32"),
            ("Timestamp(ms)", "Timestamp(ns)", "Timestamp(ns)"),
            ("List(Null)", "LargeList(Int8)", "List(Int8)"),
            ("Utf8", "Binary", "Binary"),
            ("Boolean", "Int8", "Utf8"),
        ];
        let field = |name: &str| Field::new("x", name.parse().unwrap(), true);
        for (a, b, both) in cases {
            assert_eq!(widen(&field(a), &field(b), false), field(both), "{a} and {b}");
            assert_eq!(widen(&field(b), &field(a), false), field(both), "{b} and {a}");
        }
        assert_eq!(widen(&field("Int64"), &field("Float64"), true), field("Utf8"));
    }

    #[test]
    fn a_member_meets_its_namesake_before_one_in_another_case() {
        let row = |members: &[(&str, DataType)]| {
            Fields::from_iter(members.iter().map(|(name, of)| Field::new(*name, of.clone(), true)))
        };
        let one = row(&[("t", DataType::Int32)]);
        let both = row(&[("T", DataType::Utf8), ("t", DataType::Int64)]);
        let united = row(&[("t", DataType::Int64), ("T", DataType::Utf8)]);
        assert_eq!(members(&one, &both, false), united);
        assert_eq!(members(&one, &row(&[("T", DataType::Int32)]), false), one);
    }
}
