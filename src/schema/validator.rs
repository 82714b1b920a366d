//! Compiling a schema, and validating with it.

use serde_json::{Map, Value, json};

use super::OBJECT;
use super::budget::{Budget, spend, spend_much};
use super::chains::{self, MAX_LINKS};
use super::costs::Costs;
use super::extensions::{Change, Inspection, object_types};
use super::faults::{Fault, MAX_FAULTS};
use super::fields::{FieldRules, is_read_only};
use super::formats::FORMATS;
use super::marks::{has_part, is_secret};
use super::metered::{Metered, Pass};
use super::ratchet::{is_inherited, same};
use super::rules::Rules;
use super::subschemas::each_subschema;
use crate::arm::message::invalid;
use crate::arm::pointer::{dotted, step};
use crate::arm::{ApiError, ErrorDetail};

const MAX_PATTERN_STATES: usize = 500_000;
/// The validator builds every error before it gives the first, at a step for each byte.
const EXPLAINING: Budget = Budget { steps: 16 << 20, ..Budget::FULL };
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
    costs: Costs,
    validator: jsonschema::Validator<Metered>,
    rules: Rules,
    /// Null unless there are rules about the whole Kubernetes object.
    object_types: Value,
    pub(super) has_read_only_fields: bool,
    pub(super) has_defaults: bool,
}

/// Rewrites the OpenAPI 3.0 forms that Radius and Kubernetes use.
pub(super) fn modernize(keywords: &mut Map<String, Value>) {
    if keywords.get("type").is_some_and(|name| name == "any") {
        keywords.remove("type");
    }
    if keywords.get("x-kubernetes-int-or-string") == Some(&Value::Bool(true)) {
        keywords.insert("type".into(), json!(["integer", "string"]));
    }
    let is_nullable = keywords.get("nullable") == Some(&Value::Bool(true));
    match keywords.get_mut("type").filter(|_| is_nullable) {
        Some(Value::Array(names)) if !names.contains(&json!("null")) => names.push("null".into()),
        Some(name) if name.is_string() && *name != "null" => *name = json!([name.take(), "null"]),
        _ => {}
    }
    // Without `properties`, the validator does not say which fields are unknown.
    if keywords.get("additionalProperties") == Some(&Value::Bool(false)) {
        keywords.entry("properties").or_insert(json!({}));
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
    // Kubernetes 1.34 holds an int32 only to 64 bits.
    if keywords.get("format").is_some_and(|format| format == "int32" || format == "int64") {
        keywords.entry("minimum").or_insert(i64::MIN.into());
        keywords.entry("maximum").or_insert(i64::MAX.into());
    }
}

/// Refuses what [`FieldRules`] could not follow, since it would then miss a default or show a secret.
fn fault(keywords: &Map<String, Value>, rules: FieldRules) -> Option<String> {
    fn holds_secret(schema: &Value) -> bool {
        spend(1);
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

fn unusable(place: &str, cause: &dyn std::fmt::Display) -> ApiError {
    invalid(format!("{} is not a usable JSON Schema: {cause}.", dotted(&format!("/schema{place}"))))
}

/// The pointer of the part of `value` that the first error of `pass` was about.
fn first_blamed(pass: &Pass, value: &Value) -> Option<String> {
    if pass.blamed_first(value) {
        return Some(String::new());
    }
    let below = |name: &dyn std::fmt::Display, inner| {
        let rest = first_blamed(pass, inner)?;
        Some(step("", &name.to_string()) + &rest)
    };
    match value {
        Value::Object(fields) => fields.iter().find_map(|(name, inner)| below(name, inner)),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, inner)| below(&index, inner)),
        _ => None,
    }
}

fn too_costly() -> Vec<Fault> {
    vec![Fault::misfit("", "it is too costly to check against its schema")]
}

impl Schema {
    /// `$ref` may point only into the schema itself; no file or URL is ever read.
    pub fn compile(schema: &Map<String, Value>) -> Result<Self, ApiError> {
        let compiled = Self::compile_registered(schema)?;
        match &compiled.rules.unenforceable[..] {
            [] => Ok(compiled),
            sentences => Err(invalid(sentences[..sentences.len().min(MAX_FAULTS)].join(" "))),
        }
    }

    /// Passes over rules that cannot be enforced, which release 0.1.0 did not refuse.
    pub fn compile_registered(schema: &Map<String, Value>) -> Result<Self, ApiError> {
        spend_much();
        let compiled = Budget::FULL.run(|| Self::build(schema));
        compiled.ok_or_else(|| unusable("", &"it is too costly to compile"))?
    }

    fn build(schema: &Map<String, Value>) -> Result<Self, ApiError> {
        let mut root = Value::Object(schema.clone());
        each_subschema(&mut root, &mut modernize);
        let costs = Costs::of(&root);
        if costs.pattern_states > MAX_PATTERN_STATES {
            return Err(unusable("", &"its patterns are too large, with their repetitions written out"));
        }
        if !chains::are_short(&root) {
            return Err(unusable("", &format!("it chains over {MAX_LINKS} references and combinations for one value")));
        }
        let mut first_fault = None;
        each_subschema(&mut root.clone(), &mut |keywords| {
            if first_fault.is_none() {
                first_fault = fault(keywords, FieldRules(&root));
            }
        });
        if let Some(fault) = first_fault {
            return Err(unusable("", &fault));
        }
        let options = jsonschema::options_for::<Metered>().offline().should_validate_formats(true);
        let options = FORMATS.into_iter().fold(options, |options, (name, check)| options.with_format(name, check));
        let options = options.with_pattern_options(jsonschema::PatternOptions::regex());
        let validator = options.build(&root).map_err(|error| {
            let place = error.instance_path().as_str();
            if !place.ends_with("/type") {
                return unusable(place, &error);
            }
            let types = "object, array, string, number, integer, boolean and null";
            unusable(place, &format!("{} is not one of {types}", error.instance()))
        })?;
        let rules = Rules::compile(&root);
        let object_types = if root.get(OBJECT).is_some() { object_types(&root) } else { Value::Null };
        let has_read_only_fields = has_part(&root, is_read_only);
        let has_defaults = has_part(&root, |part| part.get("default").is_some());
        Ok(Self { root, costs, validator, rules, object_types, has_read_only_fields, has_defaults })
    }

    /// The errors at the pointers that `count`. Each names its field below `prefix`.
    pub fn errors(&self, value: &Value, prefix: &str, counts: impl Fn(&str) -> bool) -> Vec<ErrorDetail> {
        let faults = Budget::FULL.run(|| self.faults(value, None, |fault| counts(&fault.pointer)));
        faults.unwrap_or_else(too_costly).iter().map(|fault| fault.detail(prefix)).collect()
    }

    /// The first faults that `count`, but for those that the value had when it was `old`. Run it under a budget.
    pub fn faults(&self, value: &Value, old: Option<&Value>, counts: impl Fn(&Fault) -> bool) -> Vec<Fault> {
        let misfits = self.misfits(value, old, &counts);
        // Rules may take the types of fields, and those that are required, for granted.
        if !misfits.is_empty() {
            return misfits;
        }
        Inspection::new(&self.rules, self.field_rules(), &counts).of_properties(Change { new: value, old })
    }

    /// The same for all the `properties` of the resource `name`.
    pub fn resource_faults(
        &self,
        name: &str,
        value: &Value,
        old: Option<&Value>,
        counts: impl Fn(&Fault) -> bool,
    ) -> Vec<Fault> {
        let faults = self.faults(value, old, &counts);
        if !faults.is_empty() {
            return faults;
        }
        let change = Change { new: value, old };
        Inspection::new(&self.rules, self.field_rules(), &counts).of_object(name, &self.object_types, change)
    }

    /// Whether a write can be judged only together with what it changes.
    pub fn needs_old_value(&self, is_patch: bool) -> bool {
        if is_patch { !self.rules.is_empty() } else { self.rules.has_transitions() }
    }

    fn misfits(&self, value: &Value, old: Option<&Value>, counts: impl Fn(&Fault) -> bool) -> Vec<Fault> {
        let judging = Pass::judging(self.costs);
        if self.validator.is_valid(judging.over(value)) || old.is_some_and(|old| same(value, old)) {
            return Vec::new();
        }
        let is_new = |fault: &Fault| old.is_none_or(|old| !is_inherited(fault, self.field_rules(), value, old));
        let counts = |fault: &Fault| counts(fault) && is_new(fault);
        let pass = Pass::explaining(self.costs);
        let Some(errors) = EXPLAINING.run(|| self.validator.iter_errors(pass.over(value))) else {
            return vec![self.first_fault(value, counts)];
        };
        errors.flat_map(|error| Fault::of(&error)).filter(counts).take(MAX_FAULTS).collect()
    }

    /// For a value with too many faults to gather. One that counts may be among them, so there is always an answer.
    fn first_fault(&self, value: &Value, counts: impl Fn(&Fault) -> bool) -> Fault {
        let pass = Pass::explaining(self.costs);
        if let Some(Err(error)) = EXPLAINING.run(|| self.validator.validate(pass.over(value)))
            && let Some(fault) = Fault::of(&error).into_iter().find(counts)
        {
            return fault;
        }
        let pointer = first_blamed(&pass, value).unwrap_or_default();
        Fault::misfit(pointer, "does not fit its schema, and it is too costly to list the reasons")
    }

    pub fn field_rules(&self) -> FieldRules<'_> {
        FieldRules(&self.root)
    }
}
