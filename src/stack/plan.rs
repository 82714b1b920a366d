//! A plan, and what it knows of the wanted resources as it is made and carried out.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use super::diff::FieldChange;
use super::handle::Stack;
use super::request::Request;
use super::resolve::{Resolved, Wanted};
use super::revisions::Draft;
use super::rules::{Keeper, is_record};
use super::spelling::Spelling;
use super::template::{Found, Reference, Rendered, pointer_of};
use super::timeouts::Timeouts;
use crate::arm::pointer::{covers, relative, step, touches};
use crate::arm::text::text_of;
use crate::arm::{Change, Item, ResourceId, is_within};
use crate::sdk::redaction::Redaction;
use crate::sdk::stack_record::{Member, Stack as StackRecord, StackStatus};

const MAX_NAMED_FAILURES: usize = 50;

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
    /// It is an `existing` resource, which the stack only refers to.
    Read,
}

impl Action {
    /// Whether it changes a resource, or the stack's members.
    pub fn is_change(self) -> bool {
        !matches!(self, Self::NoChange | Self::Read)
    }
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
    /// The revision that an apply would add; nothing if the stack is being destroyed.
    pub(super) draft: Option<Draft>,
    /// The steps of the locks, policies and quotas that must change before the other writes can be made.
    pub(super) urgent: BTreeSet<usize>,
    pub(super) allow_exposure: Vec<String>,
    pub(super) remarks: Mutex<Remarks>,
    /// It only compares, and is never applied.
    pub(super) is_for_drift: bool,
}

#[derive(Default)]
pub(super) struct Remarks {
    pub notes: BTreeSet<String>,
    /// What keeps this caller from applying the plan as it is.
    pub obstacles: BTreeSet<String>,
}

/// What others may learn of a wanted resource.
#[derive(Clone, Default)]
pub(super) struct Known {
    /// The resource, with `secrets` if those are needed; `null` if it is absent.
    pub live: Value,
    pub wanted: Rendered,
    /// Whether `live` is what it will be after the apply.
    pub is_final: bool,
    /// Whether it, or anything that it depends on, has a secret or had one.
    pub has_secrets: bool,
    /// The write that it needs, as far as that is known.
    pub request: Option<Request>,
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

pub(super) fn provisioning_state(resource: &Value) -> Option<&str> {
    resource["properties"]["provisioningState"].as_str()
}

/// When one of the server's own records was made. The inventory does not list those.
pub(super) fn creation_time(record: &Value) -> Option<jiff::Timestamp> {
    record["systemData"]["createdAt"].as_str()?.parse().ok()
}

impl Plan {
    /// Whether an apply would change a resource, or the stack's members, source, values or components.
    pub fn has_changes(&self) -> bool {
        let changes_a_resource = self.steps.iter().any(|step| step.action.is_change());
        let member_steps = self.steps.iter().filter(|step| step.action != Action::Read);
        let planned_members: BTreeSet<_> = member_steps.map(|step| (&step.key, step.id.key())).collect();
        let recorded_members = self.before.members.iter().map(|member| (&member.key, member.id.key())).collect();
        let keeps_members = planned_members == recorded_members;
        let keeps_inputs = self.draft.as_ref().is_some_and(Draft::keeps_inputs) && !self.changes_source();
        let has_succeeded = self.before.status == StackStatus::Succeeded;
        changes_a_resource || !keeps_members || !keeps_inputs || !has_succeeded
    }

    /// Whether the definition is another than the stack has.
    pub fn changes_source(&self) -> bool {
        self.draft.as_ref().is_some_and(|draft| !draft.has_digest(&self.before.digest))
    }

    /// What people should know besides the steps, such as a value of the last revision that is dropped.
    pub fn notes(&self) -> Vec<String> {
        self.remarks.lock().notes.iter().cloned().collect()
    }

    /// Why this caller could not apply it: rights that it lacks, and secrets that Readers would see.
    pub fn obstacles(&self) -> Vec<String> {
        self.remarks.lock().obstacles.iter().cloned().collect()
    }

    /// Fails if there are [obstacles](Self::obstacles).
    pub fn check(&self) -> anyhow::Result<()> {
        let obstacles = self.obstacles();
        anyhow::ensure!(obstacles.is_empty(), "nothing was changed:\n  {}", obstacles.join("\n  "));
        Ok(())
    }

    /// By key, the API version of each resource.
    pub fn api_versions(&self) -> BTreeMap<String, String> {
        self.resolved.resources.iter().map(|wanted| (wanted.key.clone(), wanted.version.clone())).collect()
    }

    /// A member that was recorded by a run that was cut off is ours, unless someone else is known to have made it.
    pub(super) async fn owns(&self, member: Option<&Member>, live: &Value) -> anyhow::Result<bool> {
        let Some(member) = member else { return Ok(false) };
        if is_record(&member.id) {
            return Ok(member.created_time.is_none() || member.created_time == creation_time(live));
        }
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
        let pointer = pointer_of(path);
        if covers(&known.wanted.left_out, &pointer) {
            return Ok(Found::withheld());
        }
        let is_secret = is_within(&pointer, "/secrets");
        let secrets = if is_secret { vec![String::new()] } else { relative(&known.wanted.sensitive, &pointer) };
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
        Ok(Found { value, secrets, ..Found::default() })
    }

    /// A provider may make any field of a resource from a secret, such as a URL with a password in it.
    pub(super) fn follows_secrets(&self, wanted: &Wanted) -> bool {
        let known = self.known.lock();
        wanted.dependencies.iter().any(|index| known[*index].has_secrets)
    }

    /// The body that a resource should have, as far as that is known.
    pub(super) fn render(&self, wanted: &Wanted) -> anyhow::Result<Rendered> {
        let mut body = Rendered::of(&wanted.template, &mut |reference| self.find(reference))?;
        body.check_sensitive_places()?;
        for (pointer, typed) in &wanted.spellings {
            body.spellings.push(Spelling { pointer: pointer.clone(), typed: typed.clone(), has_type: false });
        }
        for spelling in &body.spellings {
            wanted.rules.respell(&mut body.value, &spelling.pointer, &spelling.typed);
            spelling.check(&body.value, &wanted.rules.shape(&body.value, &spelling.pointer))?;
        }
        for (name, value) in body.value["tags"].as_object_mut().into_iter().flatten() {
            let is_unknown = body.unknown.contains(&step("/tags", name));
            anyhow::ensure!(is_unknown || !value.is_null(), "tags.{name} has no value; write \"\" for an empty one");
            anyhow::ensure!(!value.is_array() && !value.is_object(), "tags.{name} must be text; quote it");
            *value = text_of(value).into();
        }
        body.sensitive.extend(wanted.rules.write_only(&body.value));
        Ok(body)
    }

    /// A resource, with `secrets` if anything needs them and the provider gives them.
    pub(super) async fn read(
        &self,
        wanted: &Wanted,
        body: &Rendered,
        member: Option<&Member>,
        fetched: Option<Value>,
    ) -> anyhow::Result<Value> {
        let mut live = match fetched {
            Some(live) => live,
            None => {
                let get = self.stack.client.get::<Value>(&wanted.id, &wanted.version);
                wanted.timeouts.reading(get).await?.unwrap_or_default()
            }
        };
        if !live.is_object() || wanted.rules.keeper == Keeper::Server {
            return Ok(live);
        }
        // Some providers leave out properties that are empty.
        if live["properties"].is_null() {
            live["properties"] = json!({});
        }
        let writes_secrets = !wanted.rules.write_only(&body.value).is_empty() || !body.withheld.is_empty();
        if wanted.shares_secrets || writes_secrets || !wanted.unwanted_secrets(body, &live, member).is_empty() {
            live["secrets"] = self.list_secrets(wanted).await?;
        }
        Ok(live)
    }

    /// `null` if they are only wanted for comparing, and the caller may not list them or an outside provider does not.
    async fn list_secrets(&self, wanted: &Wanted) -> anyhow::Result<Value> {
        self.ask(wanted, "listSecrets", &json!({})).await.or_else(|error| {
            let is_forbidden = error.downcast_ref::<crate::Error>().and_then(crate::Error::status) == Some(403);
            let can_do_without = !wanted.shares_secrets && (is_forbidden || wanted.rules.keeper != Keeper::BuiltIn);
            if can_do_without { Ok(Value::Null) } else { Err(error) }
        })
    }

    /// The result of an action that changes nothing.
    pub(super) async fn ask(&self, wanted: &Wanted, action: &str, body: &Value) -> anyhow::Result<Value> {
        let answer = async {
            let operation = self.stack.client.invoke(&wanted.id, &wanted.version, action, body).await?;
            operation.wait().await
        };
        wanted.timeouts.reading(answer).await
    }

    /// The sensitive values, the write-only fields, and the secrets that have been read so far.
    pub(super) fn redaction(&self) -> Redaction {
        let mut secrets = self.resolved.secret_values();
        for (wanted, known) in self.resolved.resources.iter().zip(&*self.known.lock()) {
            let body = &known.wanted.value;
            secrets.extend(wanted.rules.write_only(body).iter().filter_map(|field| body.pointer(field).cloned()));
            secrets.push(known.live["secrets"].clone());
        }
        Redaction::of(&secrets)
    }

    /// Makes one error, with no sensitive value in it, of the failures of several resources, if there are any.
    pub(super) fn ensure_none_failed(&self, summary: &str, failures: Vec<(&str, anyhow::Error)>) -> anyhow::Result<()> {
        if failures.is_empty() {
            return Ok(());
        }
        let redaction = self.redaction();
        let mut lines = String::new();
        for (key, error) in failures.iter().take(MAX_NAMED_FAILURES) {
            lines += &redaction.text(&format!("\n  {key}: {error:#}"));
        }
        if failures.len() > MAX_NAMED_FAILURES {
            lines += &format!("\n  and {} more", failures.len() - MAX_NAMED_FAILURES);
        }
        bail!("{summary}:{lines}")
    }
}
