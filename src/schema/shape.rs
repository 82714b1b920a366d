//! What a JSON Schema says of one field. `FieldRules` finds the subschemas, and this reads their keywords.

use std::collections::BTreeSet;

use serde_json::Value;

use super::fields::{FieldRules, POSSIBLE, Place};
pub use super::marks::SECRET_KEYWORDS;

/// One part of the way to a field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Field(String),
    Index(usize),
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// Every subschema that may apply to a field.
pub struct Shape<'a> {
    rules: FieldRules<'a>,
    schemas: Vec<&'a Value>,
}

impl<'a> Shape<'a> {
    pub fn of(root: &'a Value) -> Self {
        Self::of_part(root, root)
    }

    /// The shape that one subschema of `root` gives.
    pub fn of_part(root: &'a Value, part: &'a Value) -> Self {
        let rules = FieldRules(root);
        Self { rules, schemas: rules.with_alternatives(vec![part]) }
    }

    fn inside(&self, place: Place) -> Self {
        let certain = self.rules.inside(&self.schemas, place);
        Self { rules: self.rules, schemas: self.rules.with_alternatives(certain) }
    }

    pub fn field(&self, name: &str) -> Self {
        self.inside(Place::Field(name))
    }

    pub fn step(&self, step: &Step) -> Self {
        match step {
            Step::Field(name) => self.field(name),
            Step::Index(index) => self.inside(Place::Item(*index)),
        }
    }

    pub fn at(self, steps: &[Step]) -> Self {
        steps.iter().fold(self, |shape, step| shape.step(step))
    }

    pub fn field_names(&self) -> BTreeSet<&'a str> {
        let declared = self.schemas.iter().filter_map(|schema| schema["properties"].as_object());
        declared.flatten().map(|(name, _)| name.as_str()).collect()
    }

    /// The shape of the part of `value` at a JSON pointer.
    pub fn at_pointer(self, value: &Value, pointer: &str) -> Self {
        Self { rules: self.rules, schemas: self.rules.follow(self.schemas, value, pointer, POSSIBLE) }
    }

    /// Whether the schema speaks of this field at all.
    pub fn is_declared(&self) -> bool {
        self.schemas.iter().any(|schema| schema.is_object())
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
        if types.contains("any") {
            return BTreeSet::new();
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
