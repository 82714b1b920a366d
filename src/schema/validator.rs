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
    if let (Some(Value::Bool(true)), Some(name @ Value::String(_))) = (keywords.get("nullable"), keywords.get("type")) {
        keywords.insert("type".into(), json!([name, "null"]));
    }
    if keywords.get("x-kubernetes-list-type").is_some_and(|list| list == "set") {
        keywords.insert("uniqueItems".into(), true.into());
    }
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if keywords.get(flag).is_some_and(Value::is_boolean) && keywords.remove(flag) == Some(Value::Bool(true)) {
            let bound = keywords.remove(bound);
            keywords.extend(bound.map(|bound| (flag.to_owned(), bound)));
        }
    }
}

/// Refuses what [`FieldRules`] could not follow, since it would then miss a default or show a secret.
fn fault(keywords: &Map<String, Value>, shape: FieldRules) -> Option<String> {
    fn holds_secret(schema: &Value) -> bool {
        is_secret(schema)
            || schema
                .as_object()
                .into_iter()
                .flat_map(Map::values)
                .chain(schema.as_array().into_iter().flatten())
                .any(holds_secret)
    }
    if let Some(target) = keywords.get("$ref").and_then(Value::as_str).filter(|target| shape.referred(target).is_none())
    {
        return Some(format!("the $ref '{target}' must be a JSON pointer into this schema, such as #/$defs/name"));
    }
    if let Some(keyword) = UNFOLLOWED
        .iter()
        .find(|keyword| keywords.get(**keyword).is_some_and(|inner| !inner.is_boolean()) && holds_secret(shape.0))
    {
        return Some(format!("{keyword} cannot be used in a schema that has writeOnly fields"));
    }
    // An object's default may be completed by those of its fields.
    let default = keywords.get("default").filter(|default| !default.is_object() && !default.is_array())?;
    let own = ["type", "enum", "minimum", "maximum", "nullable"]
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), keywords.get(name)?.clone())));
    let fits = jsonschema::validator_for(&own.collect()).map_or(true, |validator| validator.is_valid(default));
    (!fits).then(|| format!("the default {default} does not fit its own field"))
}

impl Schema {
    /// `$ref` may point only into the schema itself; no file or URL is ever read.
    pub fn compile(schema: &Map<String, Value>) -> Result<Self, ApiError> {
        let unusable = |place: &str, cause: &dyn std::fmt::Display| {
            invalid(format!("{} is not a usable JSON Schema: {cause}.", dotted(&format!("/schema{place}"))))
        };
        let (mut root, mut found) = (Value::Object(schema.clone()), None);
        each_subschema(&mut root, &mut modernize);
        each_subschema(&mut root.clone(), &mut |keywords| {
            found = found.take().or_else(|| fault(keywords, FieldRules(&root)))
        });
        found.map_or(Ok(()), |fault| Err(unusable("", &fault)))?;
        // Kubernetes has a `duration` of its own, such as 30s.
        let options = jsonschema::options().offline().should_validate_formats(true).with_format("duration", |_| true);
        let validator = options.with_pattern_options(jsonschema::PatternOptions::regex()).build(&root).map_err(
            |error| match error.instance_path().as_str() {
                place if place.ends_with("/type") => unusable(
                    place,
                    &format!(
                        "{} is not one of object, array, string, number, integer, boolean and null",
                        error.instance()
                    ),
                ),
                place => unusable(place, &error),
            },
        )?;
        Ok(Self { root, validator })
    }

    /// The errors at the pointers that `count`. Each names its field below `prefix`, and never repeats a value, which may be secret.
    pub fn errors(&self, value: &Value, prefix: &str, counts: impl Fn(&str) -> bool) -> Vec<ErrorDetail> {
        let describe = |error: jsonschema::ValidationError| {
            let mut pointer = error.instance_path().to_string();
            if let jsonschema::error::ValidationErrorKind::Required { property } = error.kind() {
                pointer = step(&pointer, property.as_str().unwrap_or_default());
            }
            let field = dotted(&format!("/{prefix}{pointer}"));
            counts(&pointer)
                .then(|| ErrorDetail::new("InvalidProperties", format!("{field}: {}", error.masked())).about(field))
        };
        self.validator.iter_errors(value).filter_map(describe).take(MAX_ERRORS).collect()
    }

    pub fn field_rules(&self) -> FieldRules<'_> {
        FieldRules(&self.root)
    }
}
