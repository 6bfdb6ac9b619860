//! The values of resources and attributes.

use std::collections::BTreeSet;

use crate::attributes::{Attribute, AttributeValue};
use crate::mesos::DecodeError;
use crate::mesos::v1::{self, value};
use crate::resources::{Ranges, Scalar, Value};
use crate::text::quoted;

pub(super) fn read(wire: &v1::Resource) -> Result<Value, DecodeError> {
    let only = |field: &str| {
        let problem = format!(
            "is {}, so set {field} and no other value",
            field.to_uppercase()
        );
        Err(DecodeError::at("type", problem))
    };
    match (
        value::Type::try_from(wire.r#type),
        &wire.scalar,
        &wire.ranges,
        &wire.set,
    ) {
        (Ok(value::Type::Scalar), Some(scalar), None, None) => {
            read_scalar(scalar).map(Value::Scalar)
        }
        (Ok(value::Type::Ranges), None, Some(ranges), None) => {
            read_ranges(ranges).map(Value::Ranges)
        }
        (Ok(value::Type::Set), None, None, Some(set)) => read_set(set).map(Value::Set),
        (Ok(value::Type::Scalar), ..) => only("scalar"),
        (Ok(value::Type::Ranges), ..) => only("ranges"),
        (Ok(value::Type::Set), ..) => only("set"),
        _ => Err(DecodeError::at("type", "must be SCALAR, RANGES or SET")),
    }
}

fn read_scalar(&value::Scalar { value }: &value::Scalar) -> Result<Scalar, DecodeError> {
    Scalar::from_f64(value).ok_or_else(|| {
        let problem = format!("is {value:?}; it must be from 0 to {}", Scalar::LIMIT);
        DecodeError::at("scalar.value", problem)
    })
}

fn read_ranges(ranges: &value::Ranges) -> Result<Ranges, DecodeError> {
    Ranges::checked(
        ranges
            .range
            .iter()
            .map(|range| (range.begin, range.end))
            .collect(),
    )
    .map_err(|problem| DecodeError::at("ranges", problem))
}

fn read_set(wire: &value::Set) -> Result<BTreeSet<String>, DecodeError> {
    let mut set = BTreeSet::new();
    match wire.item.iter().find(|item| !set.insert((*item).clone())) {
        Some(item) => Err(DecodeError::at(
            "set",
            format!("has {} twice; keep one", quoted(item)),
        )),
        None => Ok(set),
    }
}

pub(super) fn write(value: &Value, wire: &mut v1::Resource) {
    match value {
        Value::Scalar(scalar) => {
            wire.set_type(value::Type::Scalar);
            wire.scalar = Some(value::Scalar {
                value: scalar.to_f64(),
            });
        }
        Value::Ranges(ranges) => {
            wire.set_type(value::Type::Ranges);
            wire.ranges = Some(ranges_to_wire(ranges));
        }
        Value::Set(items) => {
            wire.set_type(value::Type::Set);
            wire.set = Some(set_to_wire(items));
        }
    }
}

fn ranges_to_wire(ranges: &Ranges) -> value::Ranges {
    let range = ranges.iter().map(|range| value::Range {
        begin: *range.start(),
        end: *range.end(),
    });
    value::Ranges {
        range: range.collect(),
    }
}

fn set_to_wire(items: &BTreeSet<String>) -> value::Set {
    value::Set {
        item: items.iter().cloned().collect(),
    }
}

pub fn attributes_to_wire(attributes: &[Attribute]) -> Vec<v1::Attribute> {
    attributes.iter().map(attribute_to_wire).collect()
}

fn attribute_to_wire(attribute: &Attribute) -> v1::Attribute {
    let mut wire = v1::Attribute {
        name: attribute.name.clone(),
        ..Default::default()
    };
    match &attribute.value {
        AttributeValue::Scalar(value) => {
            wire.set_type(value::Type::Scalar);
            wire.scalar = Some(value::Scalar { value: *value });
        }
        AttributeValue::Ranges(ranges) => {
            wire.set_type(value::Type::Ranges);
            wire.ranges = Some(ranges_to_wire(ranges));
        }
        AttributeValue::Set(items) => {
            wire.set_type(value::Type::Set);
            wire.set = Some(set_to_wire(items));
        }
        AttributeValue::Text(text) => {
            wire.set_type(value::Type::Text);
            wire.text = Some(value::Text {
                value: text.clone(),
            });
        }
    }
    wire
}

pub(crate) fn attribute_from_wire(wire: v1::Attribute) -> Result<Attribute, DecodeError> {
    let value = match (wire.scalar, wire.ranges, wire.set, wire.text) {
        (Some(scalar), ..) if scalar.value.is_finite() => AttributeValue::Scalar(scalar.value),
        (_, Some(ranges), ..) => AttributeValue::Ranges(read_ranges(&ranges)?),
        (_, _, Some(set), _) => AttributeValue::Set(read_set(&set)?),
        (.., Some(text)) => AttributeValue::Text(text.value),
        _ => {
            return Err(DecodeError::new(
                "needs a finite scalar, ranges, a set or text",
            ));
        }
    };
    Ok(Attribute {
        name: wire.name,
        value,
    })
}
