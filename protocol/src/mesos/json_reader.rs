//! Rewrites Mesos's JSON as protobuf while parsing it, with no tree in between.

use std::fmt;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use prost::encoding;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::strict::{put_delimited, too_deep, unknown_value};
use super::{DecodeError, MAX_DEPTH};
use crate::text::quoted;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) fn to_protobuf(
    descriptor: &MessageDescriptor,
    json: &[u8],
) -> Result<Vec<u8>, DecodeError> {
    read(Place::Root(descriptor), json)
}

/// Reads the value of one field, and returns a message that has only that field.
pub(super) fn field_to_protobuf(
    descriptor: &MessageDescriptor,
    name: &str,
    json: &[u8],
) -> Result<Vec<u8>, DecodeError> {
    let field = descriptor
        .get_field_by_name(name)
        .ok_or_else(|| DecodeError::missing(name))?;
    read(Place::Field(&field), json).map_err(|error| error.within(name))
}

fn read(place: Place<'_>, json: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    check_depth(json)?;
    let (mut out, mut failure) = (Vec::new(), None);
    let mut parser = serde_json::Deserializer::from_slice(json);
    let reader = Reader {
        place,
        out: &mut out,
        failure: &mut failure,
    };
    match reader.deserialize(&mut parser).and_then(|()| parser.end()) {
        Ok(()) => Ok(out),
        Err(error) => Err(failure.unwrap_or_else(|| syntax_error(&error))),
    }
}

fn syntax_error(error: &impl fmt::Display) -> DecodeError {
    DecodeError::new(format!("is not valid JSON: {error}"))
}

/// A pass of its own, because the parser skips an unknown key's value at any depth.
fn check_depth(json: &[u8]) -> Result<(), DecodeError> {
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'{' | b'[', false) if depth == MAX_DEPTH => return Err(too_deep()),
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// Where in the schema a JSON value stands.
#[derive(Clone, Copy)]
enum Place<'a> {
    Root(&'a MessageDescriptor),
    Field(&'a FieldDescriptor),
    /// In the array of a repeated field.
    Item(&'a FieldDescriptor),
}

/// A JSON value that is neither an object nor an array.
#[derive(Clone, Copy)]
enum Atom<'a> {
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(&'a str),
}

/// Appends one JSON value to `out`.
struct Reader<'a> {
    place: Place<'a>,
    out: &'a mut Vec<u8>,
    /// serde's errors carry only text, so the real one travels here and gains its path.
    failure: &'a mut Option<DecodeError>,
}

impl Reader<'_> {
    fn fail<E: de::Error>(&mut self, error: DecodeError) -> E {
        *self.failure = Some(error);
        E::custom("invalid message")
    }

    fn fail_within<E: de::Error>(&mut self, step: &str, cause: &E) -> E {
        let error = self.failure.take().unwrap_or_else(|| syntax_error(cause));
        self.fail(error.within(step))
    }

    fn mismatch<E: de::Error>(&mut self, found: &str) -> E {
        let expected = match self.place {
            Place::Root(_) => "an object",
            Place::Field(field) | Place::Item(field) => describe(&field.kind()),
        };
        self.fail(DecodeError::new(format!(
            "is {found}; it must be {expected}"
        )))
    }

    fn atom<E: de::Error>(mut self, atom: Atom<'_>) -> Result<(), E> {
        let (Place::Field(field) | Place::Item(field)) = self.place else {
            return Err(self.mismatch(&atom.to_string()));
        };
        if let (Kind::Enum(values), Atom::Text(name)) = (field.kind(), atom) {
            match values.get_value_by_name(name) {
                Some(value) => encoding::int32::encode(field.number(), &value.number(), self.out),
                None if field.is_required() => {
                    return Err(self.fail(unknown_value(&values, &format!("is {atom}"))));
                }
                None => {}
            }
            return Ok(());
        }
        put_atom(field, atom, self.out).ok_or_else(|| self.mismatch(&atom.to_string()))
    }

    fn fields<'de, A: MapAccess<'de>>(
        &mut self,
        descriptor: &MessageDescriptor,
        mut object: A,
    ) -> Result<Vec<u8>, A::Error> {
        let mut out = Vec::new();
        while let Some(key) = object.next_key::<String>()? {
            let Some(field) = descriptor.get_field_by_name(&key) else {
                object.next_value::<IgnoredAny>()?;
                continue;
            };
            let place = Place::Field(&field);
            object
                .next_value_seed(Reader {
                    place,
                    out: &mut out,
                    failure: self.failure,
                })
                .map_err(|cause| self.fail_within(&key, &cause))?;
        }
        Ok(out)
    }

    fn map_entries<'de, A: MapAccess<'de>>(
        &mut self,
        number: u32,
        entry: &MessageDescriptor,
        mut object: A,
    ) -> Result<(), A::Error> {
        let value_field = entry.map_entry_value_field();
        while let Some(key) = object.next_key::<String>()? {
            let mut out = Vec::new();
            put_delimited(
                entry.map_entry_key_field().number(),
                key.as_bytes(),
                &mut out,
            );
            let key_only = out.len();
            let place = Place::Field(&value_field);
            object
                .next_value_seed(Reader {
                    place,
                    out: &mut out,
                    failure: self.failure,
                })
                .map_err(|cause| self.fail_within(&format!("[{}]", quoted(&key)), &cause))?;
            if out.len() > key_only {
                put_delimited(number, &out, self.out);
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: de::Error>(mut self) -> Result<(), E> {
        match self.place {
            Place::Root(_) => Err(self.mismatch("null")),
            Place::Field(_) | Place::Item(_) => Ok(()),
        }
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.atom(Atom::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.atom(Atom::Integer(value.into()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.atom(Atom::Integer(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.atom(Atom::Float(value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.atom(Atom::Text(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
        let place = match self.place {
            Place::Field(field) if field.is_list() => Place::Item(field),
            _ => return Err(self.mismatch("an array")),
        };
        let mut index = 0usize;
        while array
            .next_element_seed(Reader {
                place,
                out: self.out,
                failure: self.failure,
            })
            .map_err(|cause| self.fail_within(&format!("[{index}]"), &cause))?
            .is_some()
        {
            index += 1;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, object: A) -> Result<(), A::Error> {
        match self.place {
            Place::Root(descriptor) => *self.out = self.fields(descriptor, object)?,
            Place::Field(field) | Place::Item(field) => match field.kind() {
                Kind::Message(entry) if field.is_map() => {
                    self.map_entries(field.number(), &entry, object)?;
                }
                Kind::Message(inner) => {
                    let payload = self.fields(&inner, object)?;
                    put_delimited(field.number(), &payload, self.out);
                }
                _ => return Err(self.mismatch("an object")),
            },
        }
        Ok(())
    }
}

/// `None` if the field cannot take the value.
fn put_atom(field: &FieldDescriptor, atom: Atom<'_>, out: &mut Vec<u8>) -> Option<()> {
    let number = field.number();
    match (field.kind(), atom) {
        (Kind::String, Atom::Text(text)) => put_delimited(number, text.as_bytes(), out),
        (Kind::Bytes, Atom::Text(text)) => {
            put_delimited(number, &BASE64.decode(text).ok()?, out);
        }
        (Kind::Bool, Atom::Bool(value)) => encoding::bool::encode(number, &value, out),
        (Kind::Bool, Atom::Text(text)) => encoding::bool::encode(number, &text.parse().ok()?, out),
        (Kind::Double, _) => encoding::double::encode(number, &atom.float()?, out),
        (Kind::Int32, _) => encoding::int32::encode(number, &atom.integer()?, out),
        (Kind::Int64, _) => encoding::int64::encode(number, &atom.integer()?, out),
        (Kind::Uint32, _) => encoding::uint32::encode(number, &atom.integer()?, out),
        (Kind::Uint64, _) => encoding::uint64::encode(number, &atom.integer()?, out),
        _ => return None,
    }
    Some(())
}

fn describe(kind: &Kind) -> &'static str {
    match kind {
        Kind::Message(_) => "an object",
        Kind::Enum(_) => "the name of a value, as a string",
        Kind::String => "a string",
        Kind::Bytes => "a string in base64",
        Kind::Bool => "true or false",
        Kind::Int32 => "a whole number that fits in 32 bits",
        Kind::Int64 => "a whole number that fits in 64 bits",
        Kind::Uint32 => "a whole number from 0 that fits in 32 bits",
        Kind::Uint64 => "a whole number from 0 that fits in 64 bits",
        _ => "a number",
    }
}

impl Atom<'_> {
    fn float(self) -> Option<f64> {
        match self {
            Self::Bool(_) => None,
            Self::Integer(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            Self::Text("Infinity") => Some(f64::INFINITY),
            Self::Text("-Infinity") => Some(f64::NEG_INFINITY),
            Self::Text(text) => text.parse().ok().filter(|value: &f64| value.is_finite()),
        }
    }

    /// Also takes `5.0` and `3e9`, which is how some languages write a whole number.
    fn integer<T: TryFrom<i128>>(self) -> Option<T> {
        #[expect(
            clippy::cast_possible_truncation,
            reason = "whole, and the cast saturates"
        )]
        let from_float = || {
            self.float()
                .filter(|f| f.fract() == 0.0)
                .map(|whole| whole as i128)
        };
        let value = match self {
            Self::Integer(value) => Some(value),
            Self::Text(text) => text.parse().ok().or_else(from_float),
            Self::Float(_) | Self::Bool(_) => from_float(),
        };
        value?.try_into().ok()
    }
}

impl fmt::Display for Atom<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(text) => f.write_str(&quoted(text)),
        }
    }
}
