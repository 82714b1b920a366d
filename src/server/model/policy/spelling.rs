//! Go and .NET read `Public` as `public`, so a rule about the one must hold for the other too.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::variables::FIELDS;
use crate::schema::budget::spend;
use crate::schema::sent::is_alike;

/// The words of a rule, any of which may name a property.
#[derive(Debug, Default)]
pub struct Names(BTreeSet<String>);

/// A property as it was sent, and as the rule spells it.
pub struct Misspelling {
    pub sent: String,
    pub meant: String,
}

impl Names {
    pub fn in_rule(source: &str) -> Self {
        let mut names = BTreeSet::new();
        for chain in source.split(|it: char| !it.is_alphanumeric() && it != '_' && it != '.') {
            let mut words: Vec<_> = chain.split('.').collect();
            // The `name` of `resource.name` is no property.
            if let [first, second, ..] = words[..]
                && FIELDS.iter().any(|(variable, fields)| *variable == first && fields.contains(&second))
            {
                words.remove(1);
            }
            names.extend(words.into_iter().filter(|word| !word.is_empty()).map(str::to_owned));
        }
        Self(names)
    }

    /// The rule's word for a field, if it has one.
    fn word_for(&self, field: &str) -> Option<&String> {
        spend(self.0.len());
        let is_ascii = field.is_ascii();
        let is_same = |word: &&String| if is_ascii { word.eq_ignore_ascii_case(field) } else { is_alike(word, field) };
        self.0.get(field).or_else(|| self.0.iter().find(is_same))
    }

    /// The first field that the rule names in another letter case. Only fields that it names are entered.
    pub fn misspelling(&self, value: &Value) -> Option<Misspelling> {
        if self.0.is_empty() {
            return None;
        }
        let in_field = |(field, inner): (&String, &Value)| match self.word_for(field)? {
            word if word == field => self.misspelling(inner),
            word => Some(Misspelling { sent: field.clone(), meant: word.clone() }),
        };
        match value {
            Value::Array(items) => items.iter().find_map(|item| self.misspelling(item)),
            Value::Object(fields) => fields.iter().find_map(in_field),
            _ => None,
        }
    }

    /// `value` as such a provider may read it. Gives nothing if two fields compete to stand for one.
    pub fn respelled(&self, value: &Value) -> Option<Value> {
        let fields = match value {
            Value::Array(items) => return items.iter().map(|item| self.respelled(item)).collect(),
            Value::Object(fields) => fields,
            other => return Some(other.clone()),
        };
        let mut kept = Map::new();
        let mut moved = Map::new();
        for (field, inner) in fields {
            let Some(word) = self.word_for(field) else {
                kept.insert(field.clone(), inner.clone());
                continue;
            };
            let place = if word == field { &mut kept } else { &mut moved };
            if place.insert(word.clone(), self.respelled(inner)?).is_some() {
                return None;
            }
        }
        kept.extend(moved);
        Some(kept.into())
    }
}
