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

impl Plan {
    /// Whether an apply would change a resource, or the stack's record.
    pub fn has_changes(&self) -> bool {
        let keeps_members = self.steps.iter().map(|step| (&step.key, &step.id)).eq(self
            .before
            .members
            .iter()
            .map(|member| (&member.key, &member.id)));
        self.steps.iter().any(|step| step.action != Action::NoChange)
            || !keeps_members
            || self.before.status != StackStatus::Succeeded
            || self.source.as_ref().is_none_or(|(_, digest)| *digest != self.before.digest)
    }

    /// A member that was recorded by a run that was cut off is ours, unless someone else is known to have made it.
    pub(super) async fn owns(&self, member: Option<&Member>) -> anyhow::Result<bool> {
        let Some(Member { id, pending: Some(run), .. }) = member else {
            return Ok(member.is_some_and(|member| !member.is_superseded(&self.inventory)));
        };
        let history = self.stack.client.history(id).all().await?;
        Ok(history.iter().find(|event| event.change == Change::Created).is_none_or(|made| made.correlationid == *run))
    }

    pub(super) fn find(&self, reference: Reference) -> anyhow::Result<Found> {
        let (index, path) = match reference {
            Reference::Value(path) => return self.resolved.value(path),
            Reference::Resource { key, path } => (self.resolved.indexes[key], path),
        };
        let (id, known, pointer) = (&self.resolved.resources[index].id, &self.known.lock()[index], from_dotted(path));
        let is_sensitive = is_within(&pointer, "/secrets") || touches(&known.wanted.sensitive, &pointer);
        // An object or list may gain fields from the provider, but a plain value stays as it was written.
        let written = known
            .wanted
            .value
            .pointer(&pointer)
            .filter(|value| !value.is_object() && !value.is_array() && !touches(&known.wanted.unknown, &pointer));
        let value = match path {
            "id" => Some(json!(id)),
            "name" => Some(json!(id.name())),
            "type" => Some(json!(id.resource_type())),
            _ if known.is_final => {
                Some(known.live.pointer(&pointer).or(written).context("the resource has no such field")?.clone())
            }
            _ => written.cloned(),
        };
        Ok(Found { value, is_sensitive })
    }

    /// The body that a resource should have, as far as that is known.
    pub(super) fn render(&self, wanted: &Wanted) -> anyhow::Result<Rendered> {
        let mut body = Rendered::of(&wanted.template, &mut |reference| self.find(reference))?;
        anyhow::ensure!(
            body.sensitive.iter().all(|at| at.starts_with("/properties")),
            "a sensitive value may stand only in properties"
        );
        body.value["tags"].as_object_mut().into_iter().flatten().for_each(|(_, value)| *value = text_of(value).into());
        let write_only = self.write_only(wanted, &body.value);
        body.sensitive.extend(write_only);
        Ok(body)
    }

    pub(super) fn schema(&self, wanted: &Wanted) -> Option<&serde_json::Map<String, Value>> {
        Some(
            &self
                .resolved
                .type_of(&wanted.id)
                .filter(|_| !wanted.id.is_child())?
                .api_versions
                .get(&wanted.version)?
                .schema,
        )
    }

    fn write_only(&self, wanted: &Wanted, body: &Value) -> Vec<String> {
        let secrets = self.schema(wanted).map(|schema| FieldRules(&json!(schema)).secrets(&body["properties"]));
        secrets.into_iter().flatten().map(|pointer| format!("/properties{pointer}")).collect()
    }

    /// A resource, with `secrets` if anything needs them and the provider gives them.
    pub(super) async fn read(&self, wanted: &Wanted, body: &Rendered, fetched: Option<Value>) -> anyhow::Result<Value> {
        let client = &self.stack.client;
        let mut live = match fetched {
            Some(live) => live,
            None => {
                wanted.timeouts.reading(client.get::<Value>(&wanted.id, &wanted.version)).await?.unwrap_or_default()
            }
        };
        if live.is_object() && (wanted.shares_secrets || !self.write_only(wanted, &body.value).is_empty()) {
            let secrets = wanted
                .timeouts
                .reading(async {
                    client.invoke(&wanted.id, &wanted.version, "listSecrets", &json!({})).await?.wait().await
                })
                .await;
            live["secrets"] = if wanted.shares_secrets { secrets? } else { secrets.unwrap_or_default() };
        }
        Ok(live)
    }

    /// The resource with its secrets in place, and the write-only fields that the provider does not show even so.
    fn reveal(&self, wanted: &Wanted, body: &Rendered, live: &Value) -> (Value, Vec<String>) {
        let (mut live, mut unreadable) = (live.clone(), self.write_only(wanted, &body.value));
        unreadable.retain(|pointer| {
            if let Some(secret) = live.pointer(&pointer.replacen("/properties", "/secrets", 1)).cloned() {
                pointer::insert(&mut live, pointer, secret);
            }
            live.is_object() && live.pointer(pointer).is_none_or(Value::is_null)
        });
        (live, unreadable)
    }

    /// What a later plan compares the fields with that the provider does not show, if there are any.
    pub(super) fn seal(&self, wanted: &Wanted, body: &Rendered, live: &Value, like: Option<&str>) -> Option<String> {
        let unreadable = self.reveal(wanted, body, live).1;
        let values: BTreeMap<_, _> = unreadable.iter().map(|at| (at, body.value.pointer(at))).collect();
        (!values.is_empty()).then(|| crypto::seal(&json!(values).to_string(), like))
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
        let (live, unreadable) = self.reveal(wanted, body, live);
        let sealed = if is_sealed { &unreadable[..] } else { &[] };
        let comparison = Comparison { wanted: body, live: &live, member, sealed, redaction: &self.resolved.redaction };
        comparison.differing().iter().map(|pointer| comparison.describe(pointer)).collect()
    }

    /// The sensitive values, and the secrets that have been read so far.
    pub(super) fn redaction(&self) -> Redaction {
        let (known, Resolved { values, sensitive, .. }) = (self.known.lock(), &self.resolved);
        let fetched = known.iter().map(|known| &known.live["secrets"]);
        Redaction::of(sensitive.iter().filter_map(|pointer| values.pointer(pointer)).chain(fetched))
    }

    /// One error for several resources, with no sensitive value in it.
    pub(super) fn failure(&self, what: &str, failures: Vec<(&str, anyhow::Error)>) -> anyhow::Result<()> {
        let redaction = self.redaction();
        let lines: Vec<_> =
            failures.iter().map(|(key, error)| redaction.text(&format!("\n  {key}: {error:#}"))).collect();
        if lines.is_empty() { Ok(()) } else { bail!("{what}:{}", lines.concat()) }
    }
}
