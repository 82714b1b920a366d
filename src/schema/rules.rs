//! The CEL rules of a schema (`x-kubernetes-validations`): finding and compiling them.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::budget::spend;
use super::cel::Program;
use super::fields::FieldRules;
use super::{OBJECT, VALIDATIONS};
use crate::arm::pointer::{dotted, step};

/// Whether the schemas under these apply depends on the value.
const UNCERTAIN: [&str; 11] = [
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
    "unevaluatedItems",
    "unevaluatedProperties",
    "additionalItems",
];

/// What may follow `x-kubernetes-`. The last four ask for no check.
const KUBERNETES_KEYWORDS: [&str; 11] = [
    "validations",
    "list-type",
    "list-map-keys",
    "map-type",
    "int-or-string",
    "embedded-resource",
    "preserve-unknown-fields",
    "patch-strategy",
    "patch-merge-key",
    "group-version-kind",
    "unions",
];

#[derive(Default)]
pub struct Rules {
    /// By their text.
    programs: HashMap<String, Program>,
    pub has_keyed_lists: bool,
    /// A sentence for each rule that cannot be enforced.
    pub unenforceable: Vec<String>,
}

/// How a schema is reached from the root.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reach {
    /// Its value can be compared with what it was.
    Traceable,
    InUnkeyedList,
    InAlternative,
}

impl Reach {
    fn through(self, keyword: &str, schema: &Value) -> Option<Self> {
        let is_keyed = schema["x-kubernetes-list-type"] == "map";
        match keyword {
            "items" | "prefixItems" if self == Self::Traceable && !is_keyed => Some(Self::InUnkeyedList),
            "items"
            | "prefixItems"
            | "allOf"
            | "properties"
            | "patternProperties"
            | "additionalProperties"
            | OBJECT => Some(self),
            _ if keyword == "dependentSchemas" || UNCERTAIN.contains(&keyword) => Some(Self::InAlternative),
            _ => None,
        }
    }
}

fn subschemas<'a>(keyword: &str, inner: &'a Value, place: &str) -> Vec<(String, &'a Value)> {
    let place = step(place, keyword);
    match (keyword, inner) {
        ("properties" | "patternProperties" | "dependentSchemas", Value::Object(named)) => {
            named.iter().map(|(name, schema)| (step(&place, name), schema)).collect()
        }
        (_, Value::Array(several)) => {
            several.iter().enumerate().map(|(index, schema)| (format!("{place}/{index}"), schema)).collect()
        }
        _ => vec![(place, inner)],
    }
}

pub fn rules_of(schema: &Value) -> &[Value] {
    match schema.get(VALIDATIONS) {
        Some(Value::Array(rules)) => rules,
        Some(malformed) => std::slice::from_ref(malformed),
        None => &[],
    }
}

/// Why one of Kubernetes's keywords in this schema would have no effect.
fn idle_keyword(schema: &Value) -> Option<String> {
    let mut names = schema.as_object()?.keys().filter_map(|keyword| keyword.strip_prefix("x-kubernetes-"));
    if let Some(name) = names.find(|name| !KUBERNETES_KEYWORDS.contains(name)) {
        return Some(format!("there is no keyword x-kubernetes-{name:.100}"));
    }
    let has_keys = schema["x-kubernetes-list-map-keys"][0].is_string();
    match schema.get("x-kubernetes-list-type")?.as_str() {
        Some("map") if !has_keys => Some("a list of the type map needs x-kubernetes-list-map-keys".into()),
        Some("atomic" | "set" | "map") => None,
        _ => Some("x-kubernetes-list-type must be atomic, set or map".into()),
    }
}

impl Rules {
    pub fn compile(root: &Value) -> Self {
        let mut rules = Self::default();
        let mut seen = HashSet::new();
        let mut open = vec![(String::new(), root, Reach::Traceable)];
        while let Some((place, schema, reach)) = open.pop() {
            spend(1 + place.len());
            if !seen.insert((std::ptr::from_ref(schema), reach)) {
                continue;
            }
            rules.has_keyed_lists |= schema["x-kubernetes-list-type"] == "map";
            let objection = |what: &str, cause: String| {
                format!("{what} at {:.500} cannot be enforced: {cause}.", dotted(&format!("/schema{place}")))
            };
            rules.unenforceable.extend(idle_keyword(schema).map(|cause| objection("A keyword", cause)));
            for rule in rules_of(schema) {
                if let Err(cause) = rules.add(rule, reach) {
                    let text = rule["rule"].as_str().unwrap_or_default().trim();
                    rules.unenforceable.push(objection(&format!("The rule '{text:.200}'"), cause));
                }
            }
            if let Some(target) = schema["$ref"].as_str() {
                let referred = FieldRules(root).referred(target);
                open.extend(referred.map(|referred| (target.trim_start_matches('#').to_owned(), referred, reach)));
            }
            for (keyword, inner) in schema.as_object().into_iter().flatten() {
                let Some(reach) = reach.through(keyword, schema) else { continue };
                open.extend(subschemas(keyword, inner, &place).into_iter().map(|(place, inner)| (place, inner, reach)));
            }
        }
        rules
    }

    fn add(&mut self, rule: &Value, reach: Reach) -> Result<(), String> {
        let text = rule["rule"].as_str().ok_or("it needs a field 'rule' with its text")?;
        if reach == Reach::InAlternative {
            return Err("it stands in an alternative such as anyOf; move it to the field itself".into());
        }
        let is_transition = self.add_program(text)?.reads("oldSelf");
        if is_transition && reach == Reach::InUnkeyedList {
            return Err("oldSelf is known inside a list only if its x-kubernetes-list-type is map".into());
        }
        if let Some(message) = rule["messageExpression"].as_str() {
            // A rule whose wording cannot be worked out still holds, with its plain message.
            self.add_program(message).ok();
        }
        Ok(())
    }

    fn add_program(&mut self, text: &str) -> Result<&Program, String> {
        if !self.programs.contains_key(text) {
            self.programs.insert(text.to_owned(), Program::compile(text, &["self", "oldSelf"])?);
        }
        Ok(&self.programs[text])
    }

    pub fn program(&self, text: &Value) -> Option<&Program> {
        let text = text.as_str()?;
        spend(text.len() / 64);
        self.programs.get(text)
    }

    pub fn is_empty(&self) -> bool {
        self.programs.is_empty()
    }

    /// Whether any compares a value with what it was.
    pub fn has_transitions(&self) -> bool {
        self.programs.values().any(|program| program.reads("oldSelf"))
    }
}
