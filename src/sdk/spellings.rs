//! How numbers were spelled. YAML reads `1.10` as 1.1, which is wrong for a version that ends up in text.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::Context;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Value, json};
use serde_saphyr::Spanned;

use crate::arm::pointer::step;
use crate::sdk::files;

/// By JSON pointer: the text that was typed for a value that could be text or something else.
pub type Spellings = BTreeMap<String, String>;

enum Node {
    NumberOrBoolean(Value),
    Collection(Vec<(String, Spanned<Node>)>),
    Other,
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::Other)
    }
}

impl<'de> Visitor<'de> for Node {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self, E> {
        Ok(Self::NumberOrBoolean(json!(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self, E> {
        Ok(Self::NumberOrBoolean(json!(value)))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self, E> {
        Ok(Self::NumberOrBoolean(json!(value)))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self, E> {
        Ok(Self::NumberOrBoolean(json!(value)))
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(Self::Other)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(Self::Other)
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(Self::Other)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let mut found = Vec::new();
        while let Some(item) = items.next_element()? {
            found.push((found.len().to_string(), item));
        }
        Ok(Self::Collection(found))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let mut found = Vec::new();
        while let Some(field) = fields.next_entry()? {
            found.push(field);
        }
        Ok(Self::Collection(found))
    }
}

fn source_of<'a>(node: &Spanned<Node>, text: &'a str) -> Option<&'a str> {
    let span = node.defined.span();
    let start = usize::try_from(span.byte_offset()?).ok()?;
    let length = usize::try_from(span.byte_len()?).ok()?;
    text.get(start..start + length)
}

fn collect(node: &Node, pointer: &str, text: &str, found: &mut Spellings) {
    let Node::Collection(children) = node else { return };
    for (name, child) in children {
        match (&child.value, source_of(child, text)) {
            (Node::NumberOrBoolean(value), Some(typed)) if typed != value.to_string().as_str() => {
                found.insert(step(pointer, name), typed.to_owned());
            }
            (Node::Collection(_), _) => collect(&child.value, &step(pointer, name), text, found),
            _ => {}
        }
    }
}

/// For each document of a YAML text, the numbers and booleans that JSON would spell otherwise.
pub fn find(text: &str) -> anyhow::Result<Vec<Spellings>> {
    let text = text.trim_start_matches('\u{feff}');
    let mut all = Vec::new();
    for document in files::parse_all::<Node>(text)? {
        let mut found = Spellings::new();
        collect(&document, "", text, &mut found);
        all.push(found);
    }
    Ok(all)
}

/// Reads a file with one document, and what [`find`] finds in it.
pub fn load<T: DeserializeOwned>(path: &Path) -> anyhow::Result<(T, Spellings)> {
    let read = || {
        let text = files::read_text(path)?;
        anyhow::Ok((files::parse_all(&text)?, find(&text)?))
    };
    let (documents, mut spellings) = read().with_context(|| format!("reading {}", path.display()))?;
    Ok((files::only_document(path, documents)?, spellings.pop().unwrap_or_default()))
}
