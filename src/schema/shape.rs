//! What a JSON Schema says of one field.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::assignment::{Step, type_name};

/// Every subschema that may apply to a field.
pub struct Shape<'a> {
    root: &'a Value,
    schemas: Vec<&'a Value>,
}

impl<'a> Shape<'a> {
    pub fn of(root: &'a Value) -> Self {
        Self::expanded(root, vec![root])
    }

    fn expanded(root: &'a Value, mut open: Vec<&'a Value>) -> Self {
        let mut schemas = Vec::new();
        let mut seen = HashSet::new();
        while let Some(schema) = open.pop() {
            if !schema.is_object() || !seen.insert(std::ptr::from_ref(schema)) {
                continue;
            }
            schemas.push(schema);
            let pointer = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#'));
            open.extend(pointer.and_then(|pointer| root.pointer(pointer)));
            for keyword in ["allOf", "anyOf", "oneOf"] {
                open.extend(schema[keyword].as_array().into_iter().flatten());
            }
        }
        Self { root, schemas }
    }

    pub fn field(&self, name: &str) -> Self {
        let mut inner = Vec::new();
        for schema in &self.schemas {
            let declared = schema["properties"].get(name).or_else(|| by_pattern(schema, name));
            inner.push(declared.unwrap_or(&schema["additionalProperties"]));
        }
        Self::expanded(self.root, inner)
    }

    fn item(&self, index: usize) -> Self {
        let inner = self.schemas.iter().map(|schema| schema["prefixItems"].get(index).unwrap_or(&schema["items"]));
        Self::expanded(self.root, inner.collect())
    }

    pub fn at(self, steps: &[Step]) -> Self {
        steps.iter().fold(self, |shape, step| match step {
            Step::Field(name) => shape.field(name),
            Step::Index(index) => shape.item(*index),
        })
    }

    /// The shape of the part of `value` at a JSON pointer.
    pub fn at_pointer(self, mut value: &Value, pointer: &str) -> Self {
        let mut shape = self;
        for name in crate::arm::pointer::names(pointer) {
            (shape, value) = match name.parse::<usize>() {
                Ok(index) if value.is_array() => (shape.item(index), &value[index]),
                _ => (shape.field(&name), &value[&name]),
            };
        }
        shape
    }

    /// Whether the schema speaks of this field at all.
    pub fn is_declared(&self) -> bool {
        !self.schemas.is_empty()
    }

    pub fn has(&self, keyword: &str, word: &str) -> bool {
        self.schemas.iter().any(|schema| schema[keyword] == word)
    }

    /// Whether the type of a value is among those that it may have.
    pub fn admits(&self, value: &Value) -> bool {
        let types = self.types();
        types.is_empty() || types.contains(type_name(value)) || (value.is_number() && types.contains("number"))
    }

    /// Whether a keyword such as `readOnly` is true.
    pub fn is(&self, keyword: &str) -> bool {
        self.schemas.iter().any(|schema| schema[keyword] == true)
    }

    pub fn defaults_to(&self, value: &Value) -> bool {
        self.schemas.iter().any(|schema| schema.get("default") == Some(value))
    }

    /// The JSON types that it may have; none if the schema is silent.
    pub fn types(&self) -> BTreeSet<&'a str> {
        let mut types = BTreeSet::new();
        for schema in &self.schemas {
            types.extend(schema["type"].as_str());
            types.extend(schema["type"].as_array().into_iter().flatten().filter_map(Value::as_str));
            for value in schema["enum"].as_array().into_iter().flatten().chain(schema.get("const")) {
                types.insert(type_name(value));
            }
        }
        if self.is("x-kubernetes-int-or-string") {
            types.extend(["integer", "string"]);
        }
        if self.is("nullable") && !types.is_empty() {
            types.insert("null");
        }
        types
    }
}

fn by_pattern<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    let matches = |pattern: &str| regex::Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(name));
    let (_, inner) = schema["patternProperties"].as_object()?.iter().find(|(pattern, _)| matches(pattern))?;
    Some(inner)
}
