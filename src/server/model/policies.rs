//! Rules that every resource in a scope must satisfy.

mod rule;
mod spelling;
mod variables;

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::rule::{Compiled, Rule};
use self::spelling::Misspelling;
use self::variables::FIELDS;
use super::access::Caller;
use super::catalog::Catalog;
use super::counting::counted_type;
use super::names::is_reserved_namespace;
use super::record::{Kind, Record};
use super::routing::{provider_key, type_key};
use super::wildcard::TypePatterns;
use crate::arm::message::invalid;
use crate::arm::{ApiError, ErrorDetail, ResourceId, spelled};
use crate::schema::budget::{Budget, spend};
use crate::schema::cel::{Failure, Variables};

const DISALLOWED: &str = "RequestDisallowedByPolicy";
/// Less than a request has, so that the policy at which it ran out can still be named.
const ALL_RULES: Budget = Budget { steps: Budget::FULL.steps / 10 * 9, time: Duration::from_secs(8) };
const MAX_MESSAGE_CHARACTERS: usize = 1000;
const MAX_REPORTED: usize = 20;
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
    effect: Effect,
    #[serde(default)]
    pub resource_types: TypePatterns,
    #[serde(skip)]
    compiled: Compiled,
}

/// Why a resource does not pass a rule.
enum Objection {
    False,
    Failed(Failure),
    /// It passes only for a provider that tells letter case apart.
    Misspelled(Misspelling),
}

fn names_groups(pattern: &str) -> bool {
    pattern.eq_ignore_ascii_case(Kind::Group.resource_type())
}

impl Policy {
    pub fn check(&self) -> Result<(), ApiError> {
        let refuse = |field: &str, reason: String| Err(invalid(format!("{field} {reason}.")).about(field));
        if self.message.as_ref().is_some_and(|message| message.chars().count() > MAX_MESSAGE_CHARACTERS) {
            return refuse("properties.message", format!("may have {MAX_MESSAGE_CHARACTERS} characters"));
        }
        let names_records = |pattern: &&str| pattern.split('/').next().is_some_and(is_reserved_namespace);
        if let Some(pattern) = self.resource_types.iter().filter(|it| !names_groups(it)).find(names_records) {
            let groups = Kind::Group.resource_type();
            return refuse(
                "properties.resourceTypes",
                format!("may name providers' types and {groups}, not {pattern}"),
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

    fn compile(&self) -> Result<Arc<Rule>, Failure> {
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
    fn judge(&self, facts: &Facts, variables: &Variables) -> Result<(), Objection> {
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

    fn explain(&self, objection: &Objection) -> String {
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
    resource: Value,
    group: Value,
    caller: Value,
}

impl Facts {
    fn variables(&self) -> Variables<'_> {
        Variables::default().with("resource", &self.resource).with("group", &self.group).with("caller", &self.caller)
    }

    fn with_properties(&self, properties: Value) -> Self {
        spend(properties.to_string().len());
        let mut resource = self.resource.clone();
        resource["properties"] = properties;
        Self { resource, group: self.group.clone(), caller: self.caller.clone() }
    }
}

/// A resource, with the records that say where it is and how its ID is spelled.
#[derive(Clone)]
pub struct Subject {
    id: ResourceId,
    subscription: Option<Arc<Record>>,
    group: Option<Arc<Record>>,
    declared: Option<(Arc<Record>, Arc<Record>)>,
}

/// `text` with the letter case of `model`, in each segment that they share.
fn respelled(text: &str, model: &str) -> String {
    let mut models = model.split('/');
    let segments = text.split('/').map(|segment| {
        let is_same =
            |model: &&str| model.eq_ignore_ascii_case(segment) || model.to_lowercase() == segment.to_lowercase();
        models.next().filter(is_same).unwrap_or(segment)
    });
    segments.collect::<Vec<_>>().join("/")
}

/// Providers take a field that is null as left out, so it must not satisfy `has`.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, inner| !inner.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

impl Subject {
    pub fn of(catalog: &Catalog, id: &ResourceId) -> Self {
        let group = id.group_key().and_then(|key| catalog.record(Kind::Group, key)).cloned();
        let provider = catalog.record(Kind::Provider, &provider_key(id)).cloned();
        let declared = provider.zip(catalog.record(Kind::ResourceType, &type_key(id)).cloned());
        let subscription = id.subscription_key().and_then(|key| catalog.record(Kind::Subscription, key)).cloned();
        Self { id: id.clone(), subscription, group, declared }
    }

    /// `body` is the resource as it would be. With no caller, a rule sees one with no name and no groups.
    ///
    /// IDs ignore letter case and rules do not, so the type and the scopes are spelled as they are registered.
    pub fn facts(&self, mut body: Value, caller: Option<&Caller>) -> Facts {
        let is_group = self.id.is_scope();
        let registered = match &self.declared {
            Some((provider, declared)) => [provider.id.name(), "/", declared.id.name()].concat(),
            None => Kind::Group.resource_type().to_owned(),
        };
        let scope = self.group.as_ref().map_or(spelled(self.id.scope_key()), |group| group.id.as_str());
        let id = respelled(self.id.as_str(), &[scope, "/providers/", &registered].concat());
        let id = respelled(&id, self.subscription.as_ref().map_or("", |subscription| subscription.id.as_str()));
        let name = id.rsplit('/').next().unwrap_or_default();
        let mut resource = json!({
            "id": id,
            "name": name,
            "type": respelled(&self.id.resource_type(), &registered),
            "tags": {},
            "properties": {},
        });
        for field in ["location", "tags", "properties"] {
            if let Some(value) = body.get_mut(field).filter(|value| !value.is_null()) {
                resource[field] = value.take();
            }
        }
        drop_nulls(&mut resource);
        let group = match &self.group {
            _ if is_group => json!({"name": name, "tags": resource["tags"]}),
            Some(group) => json!({"name": group.id.name(), "tags": group.tags}),
            None => json!({"name": "", "tags": {}}),
        };
        let caller = match caller {
            Some(caller) => json!({"name": caller.name, "groups": caller.groups()}),
            None => json!({"name": "", "groups": []}),
        };
        Facts { resource, group, caller }
    }
}

/// The policies that judge a write, as they were at one moment.
#[derive(Clone)]
pub struct Policies {
    /// Outermost first.
    records: Vec<Arc<Record>>,
    pub subject: Subject,
}

impl PartialEq for Policies {
    fn eq(&self, other: &Self) -> bool {
        self.etags().eq(other.etags())
    }
}

impl Policies {
    fn etags(&self) -> impl Iterator<Item = i64> {
        self.records.iter().chain(&self.subject.group).map(|record| record.etag)
    }

    fn with_effect(&self, effect: Effect) -> impl Iterator<Item = (&ResourceId, &Policy)> {
        let all = self.records.iter().filter_map(|record| Some((&record.id, record.properties::<Policy>()?)));
        all.filter(move |(_, policy)| policy.effect == effect)
    }

    pub fn has(&self, effect: Effect) -> bool {
        self.with_effect(effect).next().is_some()
    }

    /// Whether a PATCH can be judged only while no other write changes the resource. A rule that has not been
    /// compiled is taken to need that.
    pub fn span_writes(&self) -> bool {
        self.with_effect(Effect::Deny).any(|(_, policy)| policy.compiled.reach().is_none_or(|it| it.spans_writes))
    }

    fn uncompiled(&self) -> impl Iterator<Item = &Policy> {
        self.with_effect(Effect::Deny).map(|(_, policy)| policy).filter(|policy| policy.compiled.reach().is_none())
    }

    pub fn are_compiled(&self) -> bool {
        self.uncompiled().next().is_none()
    }

    /// Compiles as many as [`ALL_RULES`] allows. Call it within a budget.
    pub fn compile(&self) {
        ALL_RULES.run(|| self.uncompiled().for_each(|policy| drop(policy.compile())));
    }

    /// An error for each policy of this effect that `facts` break. Call it within a budget.
    ///
    /// The outermost are judged first, so a narrower scope's rules cannot use up the budget of a wider one's.
    pub fn broken_by(&self, facts: &Facts, effect: Effect) -> Vec<ErrorDetail> {
        let variables = facts.variables();
        let mut broken = Vec::new();
        let mut current = None;
        let finished = ALL_RULES.run(|| {
            for (id, policy) in self.with_effect(effect) {
                current = Some((id, policy));
                let Err(objection) = policy.judge(facts, &variables) else { continue };
                broken.push(self.refusal(id, policy, &objection));
                if matches!(objection, Objection::Failed(Failure::TooCostly)) || broken.len() == MAX_REPORTED {
                    break;
                }
            }
        });
        if finished.is_none()
            && let Some((id, policy)) = current
        {
            let failure = Failure::Error("it is too costly, together with the policies before it".to_owned());
            broken.push(self.refusal(id, policy, &Objection::Failed(failure)));
        }
        broken
    }

    fn refusal(&self, id: &ResourceId, policy: &Policy, objection: &Objection) -> ErrorDetail {
        let name = self.subject.id.name();
        let message = format!("The policy {id} does not allow '{name}'. {}", policy.explain(objection));
        ErrorDetail::new(DISALLOWED, message).about(id)
    }

    /// Refuses what breaks a `Deny` policy: with the outermost, and with the others as details.
    pub fn enforce(&self, facts: &Facts) -> Result<(), ApiError> {
        let mut broken = self.broken_by(facts, Effect::Deny).into_iter();
        let Some(first) = broken.next() else { return Ok(()) };
        Err(ApiError { status: StatusCode::FORBIDDEN, detail: first.into() }.with_details(broken))
    }
}

impl Catalog {
    /// The policies that judge a resource or a group, if any do.
    pub fn policies_over(&self, id: &ResourceId) -> Option<Policies> {
        if !self.has_any(Kind::Policy) {
            return None;
        }
        let resource_type = counted_type(id);
        let judges = |record: &&Arc<Record>| record.properties::<Policy>().is_some_and(|it| it.judges(&resource_type));
        let records: Vec<_> = self.rules_above(Kind::Policy, id).filter(judges).cloned().collect();
        (!records.is_empty()).then(|| Policies { records, subject: Subject::of(self, id) })
    }
}
