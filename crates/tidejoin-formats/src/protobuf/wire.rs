//! Finds the values of some fields in the bodies of messages.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{FieldDescriptor, Kind};

use crate::text::Fault;
use crate::typed::Body;

/// One occurrence of a field, which is a number or some bytes.
#[derive(Clone, Copy)]
pub(super) struct Occurrence<'a> {
    pub row: u32,
    pub bits: u64,
    pub bytes: &'a [u8],
}

pub(super) fn wire_type(kind: &Kind) -> WireType {
    match kind {
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => WireType::SixtyFourBit,
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => WireType::ThirtyTwoBit,
        Kind::String | Kind::Bytes | Kind::Message(_) => WireType::LengthDelimited,
        _ => WireType::Varint,
    }
}

#[inline]
fn take<'a>(body: &mut &'a [u8], wire_type: WireType, row: u32) -> Option<Occurrence<'a>> {
    let (bits, bytes) = match wire_type {
        WireType::Varint => (decode_varint(body).ok()?, &[][..]),
        WireType::SixtyFourBit => {
            (u64::from_le_bytes(body.split_off(..8)?.try_into().ok()?), &[][..])
        }
        WireType::ThirtyTwoBit => {
            (u32::from_le_bytes(body.split_off(..4)?.try_into().ok()?).into(), &[][..])
        }
        _ => {
            let length = decode_varint(body).ok()?;
            (0, body.split_off(..usize::try_from(length).ok()?)?)
        }
    };
    Some(Occurrence { row, bits, bytes })
}

/// How a field's number is read.
struct Rule {
    number: u32,
    wire_type: WireType,
    is_repeated: bool,
    /// The index of the field, if it is wanted.
    own: Option<usize>,
    /// The indices of the wanted fields that share a `oneof` with it, and which it therefore clears.
    rivals: Vec<usize>,
}

fn rules_for(fields: &[FieldDescriptor]) -> Vec<Rule> {
    let mut known = fields.to_vec();
    known.extend(
        fields
            .iter()
            .filter_map(FieldDescriptor::containing_oneof)
            .flat_map(|oneof| Vec::from_iter(oneof.fields())),
    );
    known.sort_by_key(FieldDescriptor::number);
    known.dedup();
    let rules = known.iter().map(|field| {
        let is_rival = |other: &FieldDescriptor| {
            other != field
                && field
                    .containing_oneof()
                    .is_some_and(|oneof| other.containing_oneof() == Some(oneof))
        };
        Rule {
            number: field.number(),
            wire_type: wire_type(&field.kind()),
            is_repeated: field.is_list(),
            own: fields.iter().position(|other| other == field),
            rivals: (0..fields.len()).filter(|index| is_rival(&fields[*index])).collect(),
        }
    });
    rules.collect()
}

/// Returns the number of the field at which the body is broken, or 0 if it has none.
#[inline]
fn scan_body<'a>(
    (row, mut body): Body<'a>,
    rules: &[Rule],
    found: &mut [Vec<Occurrence<'a>>],
) -> Result<(), u32> {
    // Fields usually come in order, so the rule after the last is tried first.
    let mut next = 0;
    while !body.is_empty() {
        let (number, wire_type) = decode_key(&mut body).map_err(|_| 0_u32)?;
        let index = match rules.get(next) {
            Some(rule) if rule.number == number => Ok(next),
            _ => rules.binary_search_by_key(&number, |rule| rule.number),
        };
        let Ok(index) = index else {
            skip_field(wire_type, number, &mut body, DecodeContext::default())
                .map_err(|_| number)?;
            continue;
        };
        let (rule, mut value) = (&rules[index], take(&mut body, wire_type, row).ok_or(number)?);
        next = index + 1;
        for rival in &rule.rivals {
            while found[*rival].pop_if(|last| last.row == row).is_some() {}
        }
        match rule.own {
            None => {}
            Some(own) if wire_type == rule.wire_type => found[own].push(value),
            Some(own) if rule.is_repeated && wire_type == WireType::LengthDelimited => {
                while !value.bytes.is_empty() {
                    found[own].push(take(&mut value.bytes, rule.wire_type, row).ok_or(number)?);
                }
            }
            Some(_) => return Err(number),
        }
    }
    Ok(())
}

/// The occurrences of each of the fields, which must differ, in order.
pub(super) fn scan<'a>(
    fields: &[FieldDescriptor],
    bodies: &[Body<'a>],
    faults: &mut Vec<Fault>,
) -> Vec<Vec<Occurrence<'a>>> {
    let (rules, mut found) = (
        rules_for(fields),
        Vec::from_iter(fields.iter().map(|_| Vec::with_capacity(bodies.len()))),
    );
    for body in bodies {
        if let Err(number) = scan_body(*body, &rules, &mut found) {
            let field = fields.iter().find(|field| field.number() == number);
            let problem = match field {
                Some(field) => format!(
                    "the field {} is cut short, or is not of the type that the .proto gives it",
                    field.name()
                ),
                None => "the message is cut short, or is not Protobuf".into(),
            };
            faults.push(Fault { row: body.0 as usize, problem });
        }
    }
    found
}
