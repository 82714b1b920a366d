//! Reading a body so that no other reader could take it to mean something else.

use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::map::Entry;
use serde_json::{Map, Value};

/// Whether valid JSON has an integer that a [`Value`] would round.
pub fn has_oversized_integer(json: &[u8]) -> bool {
    const LONGEST_SAFE: usize = 18;
    let mut is_in_string = false;
    let mut is_escaped = false;
    let is_separator = |byte: &u8| {
        if *byte == b'"' && !is_escaped {
            is_in_string = !is_in_string;
        }
        is_escaped = *byte == b'\\' && !is_escaped;
        is_in_string || !(byte.is_ascii_digit() || b"+-.eE".contains(byte))
    };
    let long = json.split(is_separator).filter(|number| number.len() > LONGEST_SAFE);
    let mut integers = long.filter_map(|number| str::from_utf8(number).ok()).filter(|it| !it.contains(['.', 'e', 'E']));
    integers.any(|integer| {
        // Some encoders write a large float without an exponent.
        let is_float = integer.parse::<f64>().is_ok_and(|float| float.to_string() == integer);
        integer.parse::<i64>().is_err() && integer.parse::<u64>().is_err() && !is_float
    })
}

/// JSON in which no object has a name twice. Parsers disagree on which of the two counts.
pub struct Unambiguous(pub Value);

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(UnambiguousVisitor).map(Self)
    }
}

struct UnambiguousVisitor;

impl<'de> Visitor<'de> for UnambiguousVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Unambiguous(item)) = from.next_element()? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some((name, Unambiguous(value))) = from.next_entry::<String, _>()? {
            match fields.entry(name) {
                Entry::Vacant(free) => free.insert(value),
                Entry::Occupied(taken) => {
                    return Err(A::Error::custom(format_args!("the field '{:.100}' is given twice", taken.key())));
                }
            };
        }
        Ok(fields.into())
    }
}
