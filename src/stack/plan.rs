//! A plan, and what it knows of the wanted resources as it is made and carried out.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use super::diff::{Comparison, FieldChange};
use super::handle::Stack;
use super::resolve::{Resolved, Wanted};
use super::template::{Found, Reference, Rendered, text_of};
use super::timeouts::Timeouts;
use crate::arm::pointer::{self, from_dotted, touches};
use crate::arm::{Change, Item, ResourceId, is_within};
use crate::schema::fields::FieldRules;
use crate::sdk::crypto;
use crate::sdk::redaction::Redaction;
use crate::sdk::stack_record::{Member, Stack as StackRecord, StackStatus};

/// What is to happen to one resource.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// It does not exist.
    Create,
    /// It differs, or its last write failed.
    Update,
    /// It differs in a way that destroys what it was, or has a new name or type.
    Replace,
    /// It has left the stack.
    Delete,
    /// It has left the stack, and is retained or already gone.
    Detach,
    /// It is as wanted.
    NoChange,
}

/// A stateful resource that a step would destroy, or whose protection it would end.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Risk {
    /// The step's resource, or one below it.
    pub id: ResourceId,
    /// Why.
    pub reason: String,
}

/// One line of a [`Plan`].
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// The resource's key in the file.
    pub key: String,
    /// The resource.
    pub id: ResourceId,
    /// What is to happen.
    pub action: Action,
    /// The fields that change.
    pub changes: Vec<FieldChange>,
    /// What needs confirmation.
    pub risks: Vec<Risk>,
}

impl Step {
    /// A step with no changes or risks yet.
    pub(super) fn new(key: &str, id: &ResourceId, action: Action) -> Self {
        Self { key: key.to_owned(), id: id.clone(), action, changes: Vec::new(), risks: Vec::new() }
    }
}

/// What an apply would do.
pub struct Plan {
    /// The wanted resources in the order of their dependencies, then those that leave.
    pub steps: Vec<Step>,
    /// The stack as it was when this was planned; empty if there was none.
    pub before: StackRecord,
    /// The source and digest that the stack will have; nothing if it is being destroyed.
    pub source: Option<(String, String)>,
    pub(super) stack: Stack,
    pub(super) resolved: Resolved,
    pub(super) known: Mutex<Vec<Known>>,
    /// The members that have left, in the order of their steps.
    pub(super) leaving: Vec<Member>,
    /// The group's, if the stack has members.
    pub(super) inventory: Vec<Item>,
    pub(super) timeouts: Timeouts,
}

/// What others may learn of a wanted resource.
#[derive(Clone, Default)]
pub(super) struct Known {
    /// The resource, with `secrets` if those are needed; `null` if it is absent.
    pub live: Value,
    pub wanted: Rendered,
    /// Whether `live` is what it will be after the apply.
    pub is_final: bool,
}

impl Known {
    /// An object or list may gain fields from the provider, but a plain value stays as it was written.
    fn written(&self, pointer: &str) -> Option<&Value> {
        let value = self.wanted.value.pointer(pointer)?;
        let is_plain = !value.is_object() && !value.is_array();
        let is_known = !touches(&self.wanted.unknown, pointer);
        if is_plain && is_known { Some(value) } else { None }
    }
}

/// A resource with its secrets in place.
struct Revealed {
    live: Value,
    /// The write-only fields that the provider does not show even so.
    unreadable: Vec<String>,
}

impl Plan {
    /// Whether an apply would change a resource, or the stack's record.
    pub fn has_changes(&self) -> bool {
        let changes_a_resource = self.steps.iter().any(|step| step.action != Action::NoChange);
        let planned_members = self.steps.iter().map(|step| (&step.key, &step.id));
        let recorded_members = self.before.members.iter().map(|member| (&member.key, &member.id));
        let keeps_members = planned_members.eq(recorded_members);
        let keeps_digest = self.source.as_ref().is_some_and(|(_, digest)| *digest == self.before.digest);
        let has_succeeded = self.before.status == StackStatus::Succeeded;
        changes_a_resource || !keeps_members || !keeps_digest || !has_succeeded
    }

    /// A member that was recorded by a run that was cut off is ours, unless someone else is known to have made it.
    pub(super) async fn owns(&self, member: Option<&Member>) -> anyhow::Result<bool> {
        let Some(member) = member else { return Ok(false) };
        let Some(run) = &member.pending else { return Ok(!member.is_superseded(&self.inventory)) };
        let history = self.stack.client.history(&member.id).all().await?;
        let creation = history.iter().find(|event| event.change == Change::Created);
        Ok(creation.is_none_or(|creation| creation.correlationid == *run))
    }

    pub(super) fn find(&self, reference: Reference) -> anyhow::Result<Found> {
        let (index, path) = match reference {
            Reference::Value(path) => return self.resolved.value(path),
            Reference::Resource { key, path } => (self.resolved.indexes[key], path),
        };
        let id = &self.resolved.resources[index].id;
        let known = &self.known.lock()[index];
        let pointer = from_dotted(path);
        let is_sensitive = is_within(&pointer, "/secrets") || touches(&known.wanted.sensitive, &pointer);
        let written = known.written(&pointer);
        let value = match path {
            "id" => Some(json!(id)),
            "name" => Some(json!(id.name())),
            "type" => Some(json!(id.resource_type())),
            _ if known.is_final => {
                let value = known.live.pointer(&pointer).or(written).context("the resource has no such field")?;
                Some(value.clone())
            }
            _ => written.cloned(),
        };
        Ok(Found { value, is_sensitive })
    }

    /// The body that a resource should have, as far as that is known.
    pub(super) fn render(&self, wanted: &Wanted) -> anyhow::Result<Rendered> {
        let mut body = Rendered::of(&wanted.template, &mut |reference| self.find(reference))?;
        body.check_sensitive_places()?;
        if let Some(tags) = body.value["tags"].as_object_mut() {
            for value in tags.values_mut() {
                *value = text_of(value).into();
            }
        }
        let write_only = self.write_only(wanted, &body.value);
        body.sensitive.extend(write_only);
        Ok(body)
    }

    pub(super) fn schema(&self, wanted: &Wanted) -> Option<&serde_json::Map<String, Value>> {
        if wanted.id.is_child() {
            return None;
        }
        let version = self.resolved.type_of(&wanted.id)?.api_versions.get(&wanted.version)?;
        Some(&version.schema)
    }

    /// The pointers of the fields in `body` that the type's schema marks as write-only.
    fn write_only(&self, wanted: &Wanted, body: &Value) -> Vec<String> {
        let Some(schema) = self.schema(wanted) else { return Vec::new() };
        let secrets = FieldRules(&json!(schema)).secrets(&body["properties"]);
        secrets.into_iter().map(|pointer| format!("/properties{pointer}")).collect()
    }

    /// A resource, with `secrets` if anything needs them and the provider gives them.
    pub(super) async fn read(&self, wanted: &Wanted, body: &Rendered, fetched: Option<Value>) -> anyhow::Result<Value> {
        let mut live = match fetched {
            Some(live) => live,
            None => {
                let get = self.stack.client.get::<Value>(&wanted.id, &wanted.version);
                wanted.timeouts.reading(get).await?.unwrap_or_default()
            }
        };
        let needs_secrets = wanted.shares_secrets || !self.write_only(wanted, &body.value).is_empty();
        if live.is_object() && needs_secrets {
            let secrets = self.ask(wanted, "listSecrets", &json!({})).await;
            live["secrets"] = if wanted.shares_secrets { secrets? } else { secrets.unwrap_or_default() };
        }
        Ok(live)
    }

    /// The result of an action that changes nothing.
    pub(super) async fn ask(&self, wanted: &Wanted, action: &str, body: &Value) -> anyhow::Result<Value> {
        let answer = async {
            let operation = self.stack.client.invoke(&wanted.id, &wanted.version, action, body).await?;
            operation.wait().await
        };
        wanted.timeouts.reading(answer).await
    }

    fn reveal(&self, wanted: &Wanted, body: &Rendered, live: &Value) -> Revealed {
        let mut live = live.clone();
        let mut unreadable = Vec::new();
        for field in self.write_only(wanted, &body.value) {
            let among_secrets = field.replacen("/properties", "/secrets", 1);
            if let Some(secret) = live.pointer(&among_secrets).cloned() {
                pointer::insert(&mut live, &field, secret);
            }
            let is_missing = live.pointer(&field).is_none_or(Value::is_null);
            if live.is_object() && is_missing {
                unreadable.push(field);
            }
        }
        Revealed { live, unreadable }
    }

    /// What a later plan compares the fields with that the provider does not show, if there are any.
    pub(super) fn seal(&self, wanted: &Wanted, body: &Rendered, live: &Value, like: Option<&str>) -> Option<String> {
        let unreadable = self.reveal(wanted, body, live).unreadable;
        let values: BTreeMap<_, _> = unreadable.iter().map(|at| (at, body.value.pointer(at))).collect();
        if values.is_empty() {
            return None;
        }
        Some(crypto::seal(&json!(values).to_string(), like))
    }

    /// The fields in which a resource differs from `body`.
    pub(super) fn compare(
        &self,
        wanted: &Wanted,
        body: &Rendered,
        live: &Value,
        member: Option<&Member>,
    ) -> Vec<FieldChange> {
        let seal = member.and_then(|member| member.seal.as_deref());
        let is_sealed = seal.is_some() && self.seal(wanted, body, live, seal).as_deref() == seal;
        let Revealed { live, unreadable } = self.reveal(wanted, body, live);
        let sealed = if is_sealed { &unreadable[..] } else { &[] };
        let comparison = Comparison { wanted: body, live: &live, member, sealed, redaction: &self.resolved.redaction };
        comparison.differing().iter().map(|pointer| comparison.describe(pointer)).collect()
    }

    /// The sensitive values, and the secrets that have been read so far.
    pub(super) fn redaction(&self) -> Redaction {
        let Resolved { values, sensitive, .. } = &self.resolved;
        let given = sensitive.iter().filter_map(|pointer| values.pointer(pointer));
        let known = self.known.lock();
        let fetched = known.iter().map(|known| &known.live["secrets"]);
        Redaction::of(given.chain(fetched))
    }

    /// Makes one error, with no sensitive value in it, of the failures of several resources, if there are any.
    pub(super) fn ensure_none_failed(&self, summary: &str, failures: Vec<(&str, anyhow::Error)>) -> anyhow::Result<()> {
        if failures.is_empty() {
            return Ok(());
        }
        let redaction = self.redaction();
        let mut lines = String::new();
        for (key, error) in failures {
            lines += &redaction.text(&format!("\n  {key}: {error:#}"));
        }
        bail!("{summary}:{lines}")
    }
}
