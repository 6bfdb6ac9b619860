//! Writes a message as Mesos's JSON, on one line and in ASCII.

use std::collections::BTreeMap;
use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::{Cardinality, DynamicMessage, FieldDescriptor, Kind, ReflectMessage, Value};
use serde::ser::{Serialize, SerializeMap, Serializer};

/// Mesos writes the default of an unset field, unless the field is deprecated as these are.
const DEPRECATED: [&str; 2] = ["mesos.v1.FrameworkInfo.role", "mesos.v1.Resource.role"];

pub(super) fn to_json(message: &DynamicMessage) -> Vec<u8> {
    let mut out = Vec::new();
    let mut serializer = serde_json::Serializer::with_formatter(&mut out, Ascii);
    #[expect(
        clippy::expect_used,
        reason = "memory takes every write, and every key is a string"
    )]
    Object(message)
        .serialize(&mut serializer)
        .expect("any message can be written as JSON");
    out
}

struct Object<'a>(&'a DynamicMessage);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        for field in self.0.descriptor().fields() {
            if self.0.has_field(&field) || shows_default(&field) {
                let value = self.0.get_field(&field);
                object.serialize_entry(field.name(), &Typed(&value, &field.kind()))?;
            }
        }
        object.end()
    }
}

/// A required field is unset only in a map's value, which prost leaves out when it is all zeros.
fn shows_default(field: &FieldDescriptor) -> bool {
    field.cardinality() == Cardinality::Required
        || field.field_descriptor_proto().default_value.is_some()
            && !DEPRECATED.contains(&field.full_name())
}

struct Typed<'a>(&'a Value, &'a Kind);

impl Serialize for Typed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(value, kind) = *self;
        match value {
            Value::Bool(value) => value.serialize(serializer),
            Value::I32(value) => value.serialize(serializer),
            Value::I64(value) => value.serialize(serializer),
            Value::U32(value) => value.serialize(serializer),
            Value::U64(value) => value.serialize(serializer),
            Value::F32(value) => value.serialize(serializer),
            Value::F64(f64::INFINITY) => serializer.serialize_str("Infinity"),
            Value::F64(f64::NEG_INFINITY) => serializer.serialize_str("-Infinity"),
            Value::F64(value) => value.serialize(serializer),
            Value::String(text) => serializer.serialize_str(text),
            Value::Bytes(bytes) => serializer.serialize_str(&STANDARD.encode(bytes)),
            Value::EnumNumber(number) => {
                let known = kind.as_enum().and_then(|values| values.get_value(*number));
                known
                    .as_ref()
                    .map(|value| value.name())
                    .serialize(serializer)
            }
            Value::Message(message) => Object(message).serialize(serializer),
            Value::List(items) => serializer.collect_seq(items.iter().map(|v| Typed(v, kind))),
            Value::Map(entries) => {
                let inner = kind
                    .as_message()
                    .map(|entry| entry.map_entry_value_field().kind());
                let kind = inner.as_ref().unwrap_or(kind);
                let sorted: BTreeMap<_, _> = entries
                    .iter()
                    .filter_map(|(key, value)| Some((key.as_str()?, Typed(value, kind))))
                    .collect();
                sorted.serialize(serializer)
            }
        }
    }
}

/// Some clients take a record's length for a count of characters, so the two must agree.
struct Ascii;

impl serde_json::ser::Formatter for Ascii {
    fn write_string_fragment<W>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()>
    where
        W: ?Sized + io::Write,
    {
        if fragment.is_ascii() {
            return writer.write_all(fragment.as_bytes());
        }
        fragment
            .encode_utf16()
            .try_for_each(|unit| match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii() => writer.write_all(&[byte]),
                _ => write!(writer, "\\u{unit:04x}"),
            })
    }
}
