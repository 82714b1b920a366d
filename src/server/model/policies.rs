//! Judging a resource by all the policies above it.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};

use super::access::Caller;
use super::catalog::Catalog;
use super::counting::counted_type;
use super::keys::{provider_key, type_key};
use super::policy::conversion::convert;
use super::policy::{Effect, Facts, Objection, Policy};
use super::record::{Kind, Record};
use crate::arm::{ApiError, ErrorDetail, ResourceId, spelled};
use crate::schema::budget::Budget;
use crate::schema::cel::Failure;
use crate::sdk::registration::ApiVersion;

const DISALLOWED: &str = "RequestDisallowedByPolicy";
/// Less than a request has, so that the policy at which it ran out can still be named.
const ALL_RULES: Budget = Budget { steps: Budget::FULL.steps / 10 * 9, time: Duration::from_secs(8) };
const MAX_REPORTED: usize = 20;

/// A resource, with the records that say where it is and how its ID is spelled.
#[derive(Clone)]
pub struct Subject {
    id: ResourceId,
    subscription: Option<Arc<Record>>,
    group: Option<Arc<Record>>,
    declared: Option<(Arc<Record>, Arc<Record>)>,
    /// Only for a Terraform type.
    version: Option<Arc<Record>>,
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
        let declared = provider.zip(catalog.registered.type_of(id).cloned());
        let subscription = id.subscription_key().and_then(|key| catalog.record(Kind::Subscription, key)).cloned();
        let is_terraform = |version: &&Arc<Record>| version.properties().is_some_and(ApiVersion::can_plan);
        let version = catalog.below(Kind::ApiVersion, &type_key(id), "").find(is_terraform).cloned();
        Self { id: id.clone(), subscription, group, declared, version }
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
        if let Some(version) = self.version.as_ref().and_then(|version| version.properties::<ApiVersion>()) {
            convert(&mut resource["properties"], &json!(version.schema));
        }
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

    /// What these policies see of `body`. Its properties are costly to convert, and most rules read only tags.
    pub fn facts(&self, body: Value, caller: &Caller) -> Facts {
        let mut facts = self.subject.facts(body, Some(caller));
        let mut all = self.records.iter().filter_map(|record| record.properties::<Policy>());
        let are_properties_read = all.any(|policy| policy.compiled.reach().is_none_or(|reach| reach.reads_properties));
        if !are_properties_read && let Some(resource) = facts.resource.as_object_mut() {
            resource.remove("properties");
        }
        facts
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
