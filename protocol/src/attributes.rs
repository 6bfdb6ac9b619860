//! Facts about an agent that frameworks place tasks by, such as its rack.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::resources::Ranges;
use crate::resources::syntax::{parse_ranges, parse_set};
use crate::size::{Decimal, ParseError, pairs};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    pub name: String,
    pub value: AttributeValue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttributeValue {
    /// Finite. Attributes are never added up, so a float does no harm.
    Scalar(f64),
    Ranges(Ranges),
    Set(BTreeSet<String>),
    Text(String),
}

/// Reads `rack:a;level:2;zone:[1-2];disks:{ssd,hdd}`. A name may be repeated.
pub fn parse_attributes(text: &str) -> Result<Vec<Attribute>, ParseError> {
    pairs(text, "write it as 'rack:a;level:2'")
        .map(|pair| {
            let (name, value) = pair?;
            if let Some(bad) = [name, value]
                .iter()
                .find(|text| text.contains(char::is_control))
            {
                return Err(ParseError::new(bad, "has a control character; remove it"));
            }
            let value = parse_value(value).map_err(|error| error.within(name))?;
            Ok(Attribute {
                name: name.to_owned(),
                value,
            })
        })
        .collect()
}

fn parse_value(text: &str) -> Result<AttributeValue, ParseError> {
    if text.starts_with('[') {
        return parse_ranges(text).map(AttributeValue::Ranges);
    }
    if text.starts_with('{') {
        return parse_set(text).map(AttributeValue::Set);
    }
    // Only plain decimals: `1e5` and `nan` are likelier to be names of racks.
    let is_decimal = Decimal::parse(text.strip_prefix('-').unwrap_or(text)).is_some();
    Ok(match text.parse::<f64>() {
        Ok(number) if is_decimal && number.is_finite() => AttributeValue::Scalar(number),
        _ => AttributeValue::Text(text.to_owned()),
    })
}
