//! Rules that every resource in a scope must satisfy.

use std::sync::{Arc, OnceLock};

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::access::Caller;
use super::catalog::Catalog;
use super::counting::counted_type;
use super::names::is_reserved_namespace;
use super::record::{Kind, Record};
use super::routing::{provider_key, type_key};
use super::wildcard::TypePatterns;
use crate::arm::message::invalid;
use crate::arm::{ApiError, ErrorDetail, ResourceId, spelled};
use crate::schema::cel::{Failure, Program, Variables};

const DISALLOWED: &str = "RequestDisallowedByPolicy";
/// Each is looked at for every write in its scope.
const MAX_PER_SCOPE: usize = 1000;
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
    resource_types: TypePatterns,
    #[serde(skip)]
    compiled: Compiled,
}

/// A rule is compiled when it is first needed, so those of idle scopes cost nothing.
#[derive(Clone, Debug, Default)]
struct Compiled(Arc<OnceLock<Program>>);

impl PartialEq for Compiled {
    fn eq(&self, _: &Self) -> bool {
        true
    }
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
        let program = match self.program() {
            Ok(program) => program,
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

    /// Two threads may both compile it, so that neither waits.
    fn program(&self) -> Result<&Program, String> {
        if let Some(program) = self.compiled.0.get() {
            return Ok(program);
        }
        let program = Program::compile(&self.rule, &FIELDS.map(|(variable, _)| variable))?;
        Ok(self.compiled.0.get_or_init(|| program))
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

    /// Whether its verdict may depend on this field of the resource. Until it is compiled, any may.
    fn may_read(&self, field: &str) -> bool {
        let reads = |program: &Program| program.fields_of("resource").any(|read| read.is_none_or(|it| it == field));
        self.compiled.0.get().is_none_or(reads)
    }

    /// Compiles the rule, so call it within a budget.
    pub fn reads_properties(&self) -> bool {
        self.program().is_ok() && self.may_read("properties")
    }

    /// Whether two writes that each pass may leave a resource that does not. A write sets all tags or none.
    fn spans_writes(&self) -> bool {
        self.may_read("properties") || (self.may_read("tags") && self.may_read("location"))
    }

    fn evaluate(&self, variables: &Variables) -> Result<bool, Failure> {
        self.program().map_err(Failure::Error)?.holds(variables)
    }

    /// Why `facts` break it, if they do.
    pub fn objection(&self, facts: &Facts) -> Option<String> {
        let outcome = self.evaluate(&facts.variables());
        (outcome != Ok(true)).then(|| self.explain(outcome.err()))
    }

    fn explain(&self, failure: Option<Failure>) -> String {
        let message = self.message.as_deref().unwrap_or_default();
        let words: Vec<_> = self.rule.split_whitespace().collect();
        let mut rule = words.join(" ");
        if let Some((end, _)) = rule.char_indices().nth(QUOTED_CHARACTERS) {
            rule.replace_range(end.., "…");
        }
        let verdict = failure.map_or("is false".to_owned(), |failure| format!("cannot be evaluated: {failure}"));
        format!("{message} The rule `{rule}` {verdict}.").trim_start().to_owned()
    }
}

/// The variables of a rule, and their fields.
const FIELDS: [(&str, &[&str]); 3] = [
    ("resource", &["id", "name", "type", "location", "tags", "properties"]),
    ("group", &["name", "tags"]),
    ("caller", &["name", "groups"]),
];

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

    /// Whether a PATCH can be judged only while no other write changes the resource.
    pub fn span_writes(&self) -> bool {
        self.with_effect(Effect::Deny).any(|(_, policy)| policy.spans_writes())
    }

    pub fn are_compiled(&self) -> bool {
        self.with_effect(Effect::Deny).all(|(_, policy)| policy.compiled.0.get().is_some())
    }

    /// Call it within a budget.
    pub fn compile(&self) {
        self.with_effect(Effect::Deny).for_each(|(_, policy)| drop(policy.program()));
    }

    /// An error for each policy of this effect that `facts` break. Call it within a budget.
    pub fn broken_by(&self, facts: &Facts, effect: Effect) -> Vec<ErrorDetail> {
        let variables = facts.variables();
        let mut broken = Vec::new();
        for (id, policy) in self.with_effect(effect) {
            let outcome = policy.evaluate(&variables);
            if outcome == Ok(true) {
                continue;
            }
            let is_too_costly = outcome == Err(Failure::TooCostly);
            let name = self.subject.id.name();
            let message = format!("The policy {id} does not allow '{name}'. {}", policy.explain(outcome.err()));
            broken.push(ErrorDetail::new(DISALLOWED, message).about(id));
            if is_too_costly || broken.len() == MAX_REPORTED {
                break;
            }
        }
        broken
    }

    /// Refuses what breaks a `Deny` policy: with the outermost, and with the others as details.
    pub fn enforce(&self, facts: &Facts) -> Result<(), ApiError> {
        let mut broken = self.broken_by(facts, Effect::Deny).into_iter();
        let Some(first) = broken.next() else { return Ok(()) };
        Err(ApiError { status: StatusCode::FORBIDDEN, detail: first.into() }.with_details(broken))
    }
}

fn collection(scope: &str) -> String {
    [scope, "/providers/system.authorization/policies"].concat()
}

impl Catalog {
    /// The policies that judge a resource or a group, if any do.
    pub fn policies_over(&self, id: &ResourceId) -> Option<Policies> {
        if !self.has_any(Kind::Policy) {
            return None;
        }
        let resource_type = counted_type(id);
        let judges = |record: &&Arc<Record>| record.properties::<Policy>().is_some_and(|it| it.judges(&resource_type));
        let above = id.scope_keys().flat_map(|scope| self.below(Kind::Policy, &collection(scope), ""));
        let records: Vec<_> = above.filter(judges).cloned().collect();
        (!records.is_empty()).then(|| Policies { records, subject: Subject::of(self, id) })
    }

    pub fn require_room_for_policy(&self, id: &ResourceId) -> Result<(), ApiError> {
        let others = self.below(Kind::Policy, &collection(id.scope_key()), "").filter(|other| other.id != *id);
        if others.count() < MAX_PER_SCOPE {
            return Ok(());
        }
        Err(ApiError::conflict("Conflict", format!("A scope may have {MAX_PER_SCOPE} policies.")).about(id))
    }
}
