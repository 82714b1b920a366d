//! What a schema says about one field, for people.

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;
use serde_json::Value;

use super::budget::Budget;
use super::faults::choices;
use super::fields::{FieldRules, Place};
use super::marks::is_secret;
use super::ratchet::list_keys;
use crate::arm::ApiError;

/// Lists and maps may hold themselves.
const MAX_NESTING: usize = 8;
const LIMITS: [(&str, &str); 13] = [
    ("const", "always"),
    ("minimum", "at least"),
    ("maximum", "at most"),
    ("exclusiveMinimum", "more than"),
    ("exclusiveMaximum", "less than"),
    ("multipleOf", "a multiple of"),
    ("minLength", "length at least"),
    ("maxLength", "length at most"),
    ("minItems", "items at least"),
    ("maxItems", "items at most"),
    ("minProperties", "fields at least"),
    ("maxProperties", "fields at most"),
    ("format", "format"),
];

/// One field of a resource type, or all of its `properties`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// Empty for all of the `properties`.
    pub name: String,
    /// Such as `integer` or `list of object`.
    #[serde(rename = "type")]
    pub type_name: String,
    /// The schema's own words.
    pub description: String,
    /// What a value must satisfy, such as `required` and `at least 1`.
    pub rules: Vec<String>,
    /// The fields inside it, or inside its items. Theirs are left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Explanation>,
}

/// Explains the field of a schema that is at `path`.
pub fn explain(schema: &Value, path: &str) -> Result<Explanation, ApiError> {
    let explained = Budget::FULL.run(|| Field::find(FieldRules(schema), path).map(|field| field.explain_with_fields()));
    explained.ok_or_else(|| ApiError::bad_request("The schema is too large to explain."))?
}

struct Field<'a> {
    rules: FieldRules<'a>,
    name: &'a str,
    schemas: Vec<&'a Value>,
    is_required: bool,
}

impl<'a> Field<'a> {
    fn find(rules: FieldRules<'a>, path: &str) -> Result<Self, ApiError> {
        let mut field = Self { rules, name: "", schemas: rules.top(), is_required: false };
        for (depth, name) in path.split('.').filter(|name| !name.is_empty()).enumerate() {
            let mut inner = field.fields();
            if let Some(index) = inner.iter().position(|inner| inner.name == name) {
                field = inner.swap_remove(index);
                continue;
            }
            let is_envelope = depth == 0 && matches!(name, "properties" | "spec");
            if !is_envelope {
                let known: Vec<_> = inner.iter().map(|inner| inner.name).collect();
                let known = if known.is_empty() { "none".into() } else { known.join(", ") };
                return Err(ApiError::bad_request(format!("There is no field '{name}'. Fields here: {known}.")));
            }
        }
        Ok(field)
    }

    fn keyword(&self, name: &str) -> Option<&'a Value> {
        self.keywords(name).next()
    }

    fn keywords(&self, name: &str) -> impl Iterator<Item = &'a Value> {
        self.schemas.iter().filter_map(move |schema| schema.get(name))
    }

    /// What a list or a map holds, and the word for it.
    fn element(&self) -> Option<(&'static str, Self)> {
        let (word, place) = if self.keyword("items").is_some() {
            ("list", Place::Item(usize::MAX))
        } else if self.keyword("properties").is_none() && self.keyword("additionalProperties")?.is_object() {
            ("map", Place::Field(""))
        } else {
            return None;
        };
        Some((word, Self { schemas: self.rules.inside(&self.schemas, place), is_required: false, ..*self }))
    }

    fn elements(&self) -> impl Iterator<Item = (&'static str, Self)> {
        std::iter::successors(self.element(), |(_, element)| element.element()).take(MAX_NESTING)
    }

    fn fields(&self) -> Vec<Self> {
        let innermost = self.elements().last();
        let schemas = innermost.as_ref().map_or(&self.schemas, |(_, element)| &element.schemas);
        let all = self.rules.with_alternatives(schemas.clone());
        let declared = all.iter().filter_map(|schema| schema["properties"].as_object()).flat_map(|named| named.keys());
        let names: BTreeSet<_> = declared.collect();
        let required: Vec<_> = schemas.iter().filter_map(|schema| schema["required"].as_array()).flatten().collect();
        let field = |name: &'a String| Self {
            rules: self.rules,
            name,
            schemas: self.rules.inside(&all, Place::Field(name)),
            is_required: required.iter().any(|required| *required == name),
        };
        names.into_iter().map(field).collect()
    }

    fn own_type(&self) -> String {
        match self.keyword("type") {
            Some(Value::String(name)) => name.clone(),
            Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" or "),
            _ if self.keyword("properties").is_some() => "object".into(),
            _ => "any".into(),
        }
    }

    fn type_name(&self) -> String {
        let mut holders = String::new();
        let mut held = self.own_type();
        for (word, element) in self.elements() {
            holders += &format!("{word} of ");
            held = element.own_type();
        }
        holders + &held
    }

    fn own_rules(&self) -> Vec<String> {
        let is_set = |name: &str| self.keyword(name).is_some_and(|flag| *flag == true);
        let is_set_list = self.keyword("x-kubernetes-list-type").is_some_and(|list| list == "set");
        let flags = [
            (self.is_required, "required"),
            (is_set("readOnly"), "read-only"),
            (self.schemas.iter().any(|schema| is_secret(schema)), "write-only"),
            (is_set("nullable"), "may be null"),
            (is_set("deprecated"), "deprecated"),
            (is_set("uniqueItems") || is_set_list, "no repeated items"),
        ];
        let mut rules: Vec<_> =
            flags.into_iter().filter(|(holds, _)| *holds).map(|(_, rule)| rule.to_owned()).collect();
        rules.extend(self.keyword("default").map(|value| format!("default {value}")));
        rules.extend(self.schemas.iter().flat_map(|schema| limits(schema)));
        rules.extend(list_keys(&self.schemas).map(|keys| format!("one item for each {}", keys.join(" and "))));
        let validations = self.keywords("x-kubernetes-validations").filter_map(Value::as_array).flatten();
        let wordings = validations.filter_map(|rule| rule["message"].as_str().or(rule["rule"].as_str()));
        rules.extend(wordings.map(|wording| wording.trim().to_owned()));
        let mut said = HashSet::new();
        rules.retain(|rule| said.insert(rule.clone()));
        rules
    }

    fn explain(&self) -> Explanation {
        let mut rules = self.own_rules();
        rules.extend(self.elements().flat_map(|(_, element)| element.own_rules()).map(|rule| format!("each: {rule}")));
        let description = self.keyword("description").and_then(Value::as_str).unwrap_or_default();
        Explanation {
            name: self.name.to_owned(),
            type_name: self.type_name(),
            description: description.trim().to_owned(),
            rules,
            fields: Vec::new(),
        }
    }

    fn explain_with_fields(&self) -> Explanation {
        Explanation { fields: self.fields().iter().map(Self::explain).collect(), ..self.explain() }
    }
}

/// What one schema asks of a value.
fn limits(schema: &Value) -> Vec<String> {
    let mut limits = Vec::from_iter(schema.get("enum").map(|options| format!("one of {}", choices(options))));
    for (keyword, words) in LIMITS {
        // OpenAPI 3.0 makes a bound exclusive with a flag beside it.
        let words = match keyword {
            "minimum" if schema["exclusiveMinimum"] == true => "more than",
            "maximum" if schema["exclusiveMaximum"] == true => "less than",
            _ => words,
        };
        let limit = schema.get(keyword).filter(|limit| !(keyword.starts_with("exclusive") && limit.is_boolean()));
        limits.extend(limit.map(|limit| format!("{words} {limit}")));
    }
    limits.extend(schema["pattern"].as_str().map(|pattern| format!("matches {pattern}")));
    limits
}
