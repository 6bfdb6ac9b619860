//! Decodes protobuf by the rules of proto2, which prost relaxes: it fills in a missing required
//! field, and keeps an enum number that it does not know. So the bytes are checked against the
//! schema first, and prost is given only what passed.

use std::borrow::Cow;
use std::collections::BTreeMap;

use prost::Message;
use prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field,
};
use prost_reflect::{EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};

use super::{DecodeError, MAX_DEPTH, MAX_ITEMS};

pub(super) fn decode<M: Message + Default>(
    descriptor: &MessageDescriptor,
    bytes: &[u8],
) -> Result<M, DecodeError> {
    let checked = Checker { items: 0 }.message(descriptor, bytes, 1)?;
    M::decode(checked.as_slice()).map_err(malformed)
}

pub(super) fn too_deep() -> DecodeError {
    DecodeError::new(format!(
        "is nested more than {MAX_DEPTH} levels deep; flatten it"
    ))
}

pub(super) fn put_delimited(number: u32, payload: &[u8], out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(payload.len() as u64, out);
    out.extend_from_slice(payload);
}

fn malformed(cause: impl std::fmt::Display) -> DecodeError {
    DecodeError::new(format!(
        "is not valid protobuf ({cause}); check the Content-Type"
    ))
}

/// Every occurrence of one field, without keys or lengths.
struct Occurrences<'a> {
    field: FieldDescriptor,
    values: Vec<&'a [u8]>,
}

struct Checker {
    items: usize,
}

impl Checker {
    /// Returns the message without its unknown fields and unknown enum values.
    fn message(
        &mut self,
        descriptor: &MessageDescriptor,
        bytes: &[u8],
        depth: usize,
    ) -> Result<Vec<u8>, DecodeError> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let found = self.split(descriptor, bytes)?;
        let is_missing = |f: &FieldDescriptor| f.is_required() && !found.contains_key(&f.number());
        if let Some(field) = descriptor.fields().find(is_missing) {
            return Err(DecodeError::missing(field.name()));
        }
        let mut out = Vec::with_capacity(bytes.len());
        for Occurrences { field, values } in found.values() {
            if field.is_list() || field.is_map() {
                for (index, value) in values.iter().enumerate() {
                    self.value(field, value, depth, &mut out)
                        .map_err(|error| error.in_item(field.name(), index))?;
                }
            } else {
                // A message that occurs twice is the merger of both. Of anything else, the last.
                let value = match (field.kind(), values.as_slice()) {
                    (Kind::Message(_), [_, _, ..]) => Cow::Owned(values.concat()),
                    _ => Cow::Borrowed(values.last().copied().unwrap_or_default()),
                };
                self.value(field, &value, depth, &mut out)
                    .map_err(|error| error.within(field.name()))?;
            }
        }
        Ok(out)
    }

    fn split<'a>(
        &mut self,
        descriptor: &MessageDescriptor,
        mut bytes: &'a [u8],
    ) -> Result<BTreeMap<u32, Occurrences<'a>>, DecodeError> {
        let mut found = BTreeMap::new();
        while !bytes.is_empty() {
            let (number, wire_type) = decode_key(&mut bytes).map_err(malformed)?;
            let Some(field) = descriptor.get_field(number) else {
                take_value(wire_type, number, &mut bytes)?;
                continue;
            };
            let Occurrences { field, values } =
                found.entry(number).or_insert_with(|| Occurrences {
                    field,
                    values: Vec::new(),
                });
            self.take_occurrence(field, wire_type, &mut bytes, values)
                .map_err(|error| error.within(field.name()))?;
        }
        Ok(found)
    }

    fn take_occurrence<'a>(
        &mut self,
        field: &FieldDescriptor,
        wire_type: WireType,
        bytes: &mut &'a [u8],
        values: &mut Vec<&'a [u8]>,
    ) -> Result<(), DecodeError> {
        let expected = field.kind().wire_type();
        let mut value = take_value(wire_type, field.number(), bytes)?;
        if wire_type == expected {
            self.count(field)?;
            values.push(value);
        } else if field.is_list() && wire_type == WireType::LengthDelimited {
            while !value.is_empty() {
                self.count(field)?;
                values.push(take_value(expected, field.number(), &mut value)?);
            }
        } else {
            return Err(malformed(format!(
                "sent as {wire_type:?}, not {expected:?}"
            )));
        }
        Ok(())
    }

    fn count(&mut self, field: &FieldDescriptor) -> Result<(), DecodeError> {
        self.items += usize::from(field.is_list() || field.is_map());
        if self.items > MAX_ITEMS {
            let problem =
                format!("takes the message past {MAX_ITEMS} list items; send it in parts");
            return Err(DecodeError::new(problem));
        }
        Ok(())
    }

    fn value(
        &mut self,
        field: &FieldDescriptor,
        value: &[u8],
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), DecodeError> {
        match field.kind() {
            Kind::Message(inner) => {
                put_delimited(
                    field.number(),
                    &self.message(&inner, value, depth + 1)?,
                    out,
                );
            }
            Kind::String if str::from_utf8(value).is_err() => {
                return Err(DecodeError::new("is not UTF-8; the field takes only text"));
            }
            Kind::String | Kind::Bytes => put_delimited(field.number(), value, out),
            Kind::Enum(values) if !is_known(&values, value) => {
                if field.is_required() {
                    return Err(unknown_value(&values, "has an unknown number"));
                }
            }
            kind => {
                encode_key(field.number(), kind.wire_type(), out);
                out.extend_from_slice(value);
            }
        }
        Ok(())
    }
}

fn take_value<'a>(
    wire_type: WireType,
    number: u32,
    bytes: &mut &'a [u8],
) -> Result<&'a [u8], DecodeError> {
    let before = *bytes;
    skip_field(wire_type, number, bytes, DecodeContext::default()).map_err(malformed)?;
    let mut value = &before[..before.len() - bytes.len()];
    if wire_type == WireType::LengthDelimited {
        decode_varint(&mut value).map_err(malformed)?;
    }
    Ok(value)
}

fn is_known(values: &EnumDescriptor, mut varint: &[u8]) -> bool {
    let number = decode_varint(&mut varint)
        .ok()
        .and_then(|n| i32::try_from(n.cast_signed()).ok());
    number.is_some_and(|number| values.get_value(number).is_some())
}

pub(super) fn unknown_value(values: &EnumDescriptor, problem: &str) -> DecodeError {
    let names: Vec<_> = values
        .values()
        .map(|value| value.name().to_owned())
        .collect();
    DecodeError::new(format!("{problem}; use one of {}", names.join(", ")))
}
