//! One rule that every resource in a scope must satisfy.

pub mod conversion;
mod rule;
mod spelling;
mod variables;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::rule::{Compiled, Rule};
use self::spelling::Misspelling;
use self::variables::FIELDS;
use super::keys::{GROUP_TYPE, is_reserved_namespace};
use super::wildcard::TypePatterns;
use crate::arm::ApiError;
use crate::arm::message::invalid;
use crate::schema::budget::spend;
use crate::schema::cel::{Failure, Variables};

const MAX_MESSAGE_CHARACTERS: usize = 1000;
const QUOTED_CHARACTERS: usize = 300;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    #[default]
    Deny,
    Audit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Policy {
    rule: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(default)]
    pub(super) effect: Effect,
    #[serde(default)]
    pub resource_types: TypePatterns,
    #[serde(skip)]
    pub(super) compiled: Compiled,
}

/// Why a resource does not pass a rule.
pub(super) enum Objection {
    False,
    Failed(Failure),
    /// It passes only for a provider that tells letter case apart.
    Misspelled(Misspelling),
}

fn names_groups(pattern: &str) -> bool {
    pattern.eq_ignore_ascii_case(GROUP_TYPE)
}

impl Policy {
    pub fn check(&self) -> Result<(), ApiError> {
        let refuse = |field: &str, reason: String| Err(invalid(format!("{field} {reason}.")).about(field));
        if self.message.as_ref().is_some_and(|message| message.chars().count() > MAX_MESSAGE_CHARACTERS) {
            return refuse("properties.message", format!("may have {MAX_MESSAGE_CHARACTERS} characters"));
        }
        let names_records = |pattern: &&str| pattern.split('/').next().is_some_and(is_reserved_namespace);
        if let Some(pattern) = self.resource_types.iter().filter(|it| !names_groups(it)).find(names_records) {
            return refuse(
                "properties.resourceTypes",
                format!("may name providers' types and {GROUP_TYPE}, not {pattern}"),
            );
        }
        self.resource_types.check()?;
        let program = match Rule::compile(&self.rule) {
            Ok(rule) => rule.program,
            Err(reason) => return refuse("properties.rule", format!("does not compile: {reason}")),
        };
        for (variable, fields) in FIELDS {
            if let Some(unknown) = program.fields_of(variable).flatten().find(|field| !fields.contains(field)) {
                let known = fields.join(", ");
                return refuse(
                    "properties.rule",
                    format!("reads {variable}.{unknown}, but {variable} has only {known}"),
                );
            }
        }
        Ok(())
    }

    pub(super) fn compile(&self) -> Result<Arc<Rule>, Failure> {
        self.compiled.rule(&self.rule).map_err(Failure::Error)
    }

    pub fn judges_groups(&self) -> bool {
        self.resource_types.iter().any(names_groups)
    }

    pub fn judges_resources(&self) -> bool {
        self.resource_types.is_empty() || !self.resource_types.iter().all(names_groups)
    }

    /// The type is in lower case.
    pub fn judges(&self, resource_type: &str) -> bool {
        if names_groups(resource_type) { self.judges_groups() } else { self.resource_types.cover(resource_type) }
    }

    /// Compiles the rule, so call it within a budget.
    pub fn reads_properties(&self) -> bool {
        self.compile().is_ok() && self.compiled.reach().is_some_and(|reach| reach.reads_properties)
    }

    /// `variables` are those of `facts`.
    pub(super) fn judge(&self, facts: &Facts, variables: &Variables) -> Result<(), Objection> {
        let rule = self.compile().map_err(Objection::Failed)?;
        if !rule.program.holds(variables).map_err(Objection::Failed)? {
            return Err(Objection::False);
        }
        let properties = &facts.resource["properties"];
        let Some(misspelling) = rule.names.misspelling(properties) else { return Ok(()) };
        let respelled = rule.names.respelled(properties).map(|properties| facts.with_properties(properties));
        let holds_too = respelled.is_some_and(|facts| rule.program.holds(&facts.variables()) == Ok(true));
        if holds_too { Ok(()) } else { Err(Objection::Misspelled(misspelling)) }
    }

    /// Why `facts` break it, if they do.
    pub fn objection(&self, facts: &Facts) -> Option<String> {
        self.judge(facts, &facts.variables()).err().map(|objection| self.explain(&objection))
    }

    pub(super) fn explain(&self, objection: &Objection) -> String {
        let message = self.message.as_deref().unwrap_or_default();
        let words: Vec<_> = self.rule.split_whitespace().collect();
        let mut rule = words.join(" ");
        if let Some((end, _)) = rule.char_indices().nth(QUOTED_CHARACTERS) {
            rule.replace_range(end.., "…");
        }
        let verdict = match objection {
            Objection::False => "is false".to_owned(),
            Objection::Failed(failure) => format!("cannot be evaluated: {failure}"),
            Objection::Misspelled(Misspelling { sent, meant }) => {
                format!("does not hold if the property '{sent}' is read as '{meant}', as many providers read it")
            }
        };
        format!("{message} The rule `{rule}` {verdict}.").trim_start().to_owned()
    }
}

/// What a rule sees.
pub struct Facts {
    pub(super) resource: Value,
    pub(super) group: Value,
    pub(super) caller: Value,
}

impl Facts {
    pub(super) fn variables(&self) -> Variables<'_> {
        Variables::default().with("resource", &self.resource).with("group", &self.group).with("caller", &self.caller)
    }

    fn with_properties(&self, properties: Value) -> Self {
        spend(properties.to_string().len());
        let mut resource = self.resource.clone();
        resource["properties"] = properties;
        Self { resource, group: self.group.clone(), caller: self.caller.clone() }
    }
}
