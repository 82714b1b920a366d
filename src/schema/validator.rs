//! Compiling a schema, and validating with it.

use serde_json::{Map, Value, json};

use super::fields::{FieldRules, is_secret};
use super::subschemas::each_subschema;
use crate::arm::message::invalid;
use crate::arm::pointer::{dotted, step};
use crate::arm::{ApiError, ErrorDetail};

const MAX_ERRORS: usize = 20;
const UNFOLLOWED: [&str; 8] = [
    "$dynamicRef",
    "$recursiveRef",
    "unevaluatedProperties",
    "unevaluatedItems",
    "dependentSchemas",
    "dependencies",
    "contains",
    "additionalItems",
];

pub struct Schema {
    root: Value,
    validator: jsonschema::Validator,
}

/// Rewrites the OpenAPI 3.0 forms that Radius and Kubernetes use.
fn modernize(keywords: &mut Map<String, Value>) {
    if keywords.get("type").is_some_and(|name| name == "any") {
        keywords.remove("type");
    }
    let is_nullable = keywords.get("nullable") == Some(&Value::Bool(true));
    if is_nullable && let Some(name @ Value::String(_)) = keywords.get("type") {
        keywords.insert("type".into(), json!([name, "null"]));
    }
    if keywords.get("x-kubernetes-list-type").is_some_and(|list| list == "set") {
        keywords.insert("uniqueItems".into(), true.into());
    }
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        let Some(&Value::Bool(is_exclusive)) = keywords.get(flag) else { continue };
        keywords.remove(flag);
        if is_exclusive && let Some(limit) = keywords.remove(bound) {
            keywords.insert(flag.to_owned(), limit);
        }
    }
}

/// Refuses what [`FieldRules`] could not follow, since it would then miss a default or show a secret.
fn fault(keywords: &Map<String, Value>, rules: FieldRules) -> Option<String> {
    fn holds_secret(schema: &Value) -> bool {
        match schema {
            Value::Object(keywords) => is_secret(schema) || keywords.values().any(holds_secret),
            Value::Array(items) => items.iter().any(holds_secret),
            _ => false,
        }
    }
    if let Some(target) = keywords.get("$ref").and_then(Value::as_str)
        && rules.referred(target).is_none()
    {
        return Some(format!("the $ref '{target}' must be a JSON pointer into this schema, such as #/$defs/name"));
    }
    let is_used = |keyword: &&str| keywords.get(*keyword).is_some_and(|inner| !inner.is_boolean());
    if let Some(keyword) = UNFOLLOWED.into_iter().find(is_used)
        && holds_secret(rules.0)
    {
        return Some(format!("{keyword} cannot be used in a schema that has writeOnly fields"));
    }
    // An object's default may be completed by those of its fields.
    let default = keywords.get("default").filter(|default| !default.is_object() && !default.is_array())?;
    let own = ["type", "enum", "minimum", "maximum", "nullable"]
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), keywords.get(name)?.clone())));
    let fits = jsonschema::validator_for(&own.collect()).map_or(true, |validator| validator.is_valid(default));
    if fits {
        return None;
    }
    Some(format!("the default {default} does not fit its own field"))
}

impl Schema {
    /// `$ref` may point only into the schema itself; no file or URL is ever read.
    pub fn compile(schema: &Map<String, Value>) -> Result<Self, ApiError> {
        let unusable = |place: &str, cause: &dyn std::fmt::Display| {
            invalid(format!("{} is not a usable JSON Schema: {cause}.", dotted(&format!("/schema{place}"))))
        };
        let mut root = Value::Object(schema.clone());
        each_subschema(&mut root, &mut modernize);
        let mut first_fault = None;
        each_subschema(&mut root.clone(), &mut |keywords| {
            if first_fault.is_none() {
                first_fault = fault(keywords, FieldRules(&root));
            }
        });
        if let Some(fault) = first_fault {
            return Err(unusable("", &fault));
        }
        // Kubernetes has a `duration` of its own, such as 30s.
        let options = jsonschema::options().offline().should_validate_formats(true).with_format("duration", |_| true);
        let options = options.with_pattern_options(jsonschema::PatternOptions::regex());
        let validator = options.build(&root).map_err(|error| {
            let place = error.instance_path().as_str();
            if !place.ends_with("/type") {
                return unusable(place, &error);
            }
            let types = "object, array, string, number, integer, boolean and null";
            unusable(place, &format!("{} is not one of {types}", error.instance()))
        })?;
        Ok(Self { root, validator })
    }

    /// The errors at the pointers that `count`. Each names its field below
    /// `prefix`, and never repeats a value, which may be secret.
    pub fn errors(&self, value: &Value, prefix: &str, counts: impl Fn(&str) -> bool) -> Vec<ErrorDetail> {
        let mut details = Vec::new();
        for error in self.validator.iter_errors(value) {
            let mut pointer = error.instance_path().to_string();
            if let jsonschema::error::ValidationErrorKind::Required { property } = error.kind() {
                pointer = step(&pointer, property.as_str().unwrap_or_default());
            }
            if !counts(&pointer) {
                continue;
            }
            let field = dotted(&format!("/{prefix}{pointer}"));
            details.push(ErrorDetail::new("InvalidProperties", format!("{field}: {}", error.masked())).about(field));
            if details.len() == MAX_ERRORS {
                break;
            }
        }
        details
    }

    pub fn field_rules(&self) -> FieldRules<'_> {
        FieldRules(&self.root)
    }
}
