//! Working out what an apply would do, from the providers' live state.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use super::definition::Timeouts;
use super::deployment::{Deployment, Resolved, Wanted};
use super::diff::{Comparison, FieldChange};
use super::template::{Found, Reference, Rendered, text_of};
use super::{Member, Stack, StackRecord, graph};
use crate::arm::pointer::{self, from_dotted, touches};
use crate::arm::{Change, Item, ResourceId, is_terminal, is_within};
use crate::model::protection::{DELETION_REASON, is_retained, removal_reason};
use crate::model::shape::Shape;
use crate::model::tracking::Verb;
use crate::sdk::resource::CAN_PLAN;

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
            || self.before.status != super::StackStatus::Succeeded
            || self.source.as_ref().is_none_or(|(_, digest)| *digest != self.before.digest)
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

    fn schema(&self, wanted: &Wanted) -> Option<&serde_json::Map<String, Value>> {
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
        let secrets = self.schema(wanted).map(|schema| Shape(&json!(schema)).secrets(&body["properties"]));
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

    /// The fields in which a resource differs from `body`.
    pub(super) fn compare(
        &self,
        wanted: &Wanted,
        body: &Rendered,
        live: &Value,
        written: &BTreeMap<String, bool>,
    ) -> Vec<FieldChange> {
        let (mut live, mut unreadable) = (live.clone(), self.write_only(wanted, &body.value));
        unreadable.retain(|pointer| {
            let secret = live.pointer(&pointer.replacen("/properties", "/secrets", 1)).cloned();
            secret.is_none_or(|secret| !pointer::insert(&mut live, pointer, secret))
        });
        unreadable.retain(|_| !live.is_null());
        let comparison = Comparison {
            wanted: body,
            live: &live,
            written,
            unreadable: &unreadable,
            redaction: &self.resolved.redaction,
        };
        comparison.differing().iter().map(|pointer| comparison.describe(pointer)).collect()
    }

    async fn consider(&self, index: usize, member: Option<&Member>) -> anyhow::Result<Step> {
        let wanted = &self.resolved.resources[index];
        let body = self.render(wanted)?;
        let live = self.read(wanted, &body, None).await?;
        if live.is_object() && !self.owns(member).await? {
            bail!(
                "{} exists, and is not in this stack; adopt it with `ucp stack import`, or choose another name",
                wanted.id
            );
        }
        let changes = self.compare(wanted, &body, &live, member.map_or(&BTreeMap::new(), |member| &member.fields));
        let mut step =
            Step { key: wanted.key.clone(), id: wanted.id.clone(), action: Action::Update, changes, risks: Vec::new() };
        match &live {
            Value::Null => step.action = Action::Create,
            _ => self.judge_update(wanted, &body, &live, &mut step).await?,
        }
        self.known.lock()[index] = Known { live, wanted: body, is_final: step.action == Action::NoChange };
        Ok(step)
    }

    async fn judge_update(
        &self,
        wanted: &Wanted,
        body: &Rendered,
        live: &Value,
        step: &mut Step,
    ) -> anyhow::Result<()> {
        let declared = self.resolved.type_of(&wanted.id).map(|summary| summary.declared.clone()).unwrap_or_default();
        let (state, paths) = (
            live["properties"]["provisioningState"].as_str().unwrap_or("Succeeded"),
            declared.replaced_if.filter(|_| !wanted.id.is_child()).unwrap_or_default(),
        );
        if !state.eq_ignore_ascii_case("Succeeded") {
            step.changes.push(FieldChange {
                field: "properties.provisioningState".into(),
                before: Some(json!(state)),
                after: Some(json!("Succeeded")),
            });
        }
        let mut destroyed = Vec::new();
        let can_plan = self.schema(wanted).is_some_and(|schema| crate::sdk::resource::has_ability(schema, CAN_PLAN));
        if can_plan && body.unknown.is_empty() && is_terminal(state) {
            let asked = async {
                self.stack.client.invoke(&wanted.id, &wanted.version, "listPlan", &body.value).await?.wait().await
            };
            let planned = wanted.timeouts.reading(asked).await?;
            destroyed.extend(planned["destroys"].as_array().into_iter().flatten().map(text_of));
            let describe = |change: &Value| FieldChange {
                field: text_of(&change["address"]),
                before: None,
                after: Some(json!(format!("({})", text_of(&change["action"])))),
            };
            step.changes.extend(
                planned["changes"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter(|change| change["action"] != "read")
                    .map(describe),
            );
        }
        let is_changed = |path: &String| {
            step.changes.iter().any(|change| touches([&from_dotted(path)], &from_dotted(&change.field)))
        };
        step.action = match () {
            () if step.changes.is_empty() => Action::NoChange,
            () if !destroyed.is_empty() || paths.iter().any(is_changed) => Action::Replace,
            () => Action::Update,
        };
        if declared.stateful == Some(true) && step.action != Action::NoChange && is_retained(live) {
            // The same judgement as the server's guard. A value that is not known yet counts as changed.
            let reason = removal_reason(Verb::Put, live, &body.value, &paths);
            let reason = reason.or((!destroyed.is_empty())
                .then(|| format!("the provider would destroy or replace {}", destroyed.join(", "))));
            let reason = reason
                .or((step.action == Action::Replace).then(|| "a field that it is replaced for may change".into()));
            step.risks.extend(reason.map(|reason| Risk { id: wanted.id.clone(), reason }));
        }
        Ok(())
    }

    /// A member that was recorded by a run that was cut off is ours, unless someone else is known to have made it.
    async fn owns(&self, member: Option<&Member>) -> anyhow::Result<bool> {
        let Some(Member { id, pending: Some(run), .. }) = member else { return Ok(member.is_some()) };
        let history = self.stack.client.history(id).all().await?;
        Ok(history.iter().find(|event| event.change == Change::Created).is_none_or(|made| made.correlationid == *run))
    }

    async fn consider_leaving(
        &self,
        member: &Member,
        is_retained_by_caller: bool,
        inventory: &[Item],
    ) -> anyhow::Result<Step> {
        let mut step = Step {
            key: member.key.clone(),
            id: member.id.clone(),
            action: Action::Detach,
            changes: Vec::new(),
            risks: Vec::new(),
        };
        let read = async |id: &ResourceId, version: &str| {
            self.timeouts.reading(self.stack.client.get::<Value>(id, version)).await
        };
        // A type that is no longer registered has no resources.
        if is_retained_by_caller || self.resolved.type_of(&member.id).is_none() {
            return Ok(step);
        }
        let Some(live) = read(&member.id, &self.version_of(member)).await? else { return Ok(step) };
        if !self.owns(Some(member)).await? {
            return Ok(step);
        }
        step.action = Action::Delete;
        let is_stateful =
            |id: &ResourceId| self.resolved.type_of(id).is_some_and(|summary| summary.declared.stateful == Some(true));
        step.risks.extend(
            (is_stateful(&member.id) && is_retained(&live))
                .then(|| Risk { id: member.id.clone(), reason: DELETION_REASON.into() }),
        );
        let prefix = format!("{}/", member.id.key());
        let below = inventory[inventory.partition_point(|item| item.id.key() < prefix.as_str())..]
            .iter()
            .take_while(|item| item.id.key().starts_with(&prefix));
        for Item { id, tags, .. } in below.filter(|item| is_stateful(&item.id)) {
            step.risks.extend(
                is_retained(&json!({"tags": tags}))
                    .then(|| Risk { id: id.clone(), reason: "it is stateful, and goes with its parent".into() }),
            );
        }
        Ok(step)
    }

    /// A deletion must not take a child that is to stay. One whose key has a new resource is half of a replacement.
    fn relate_deletions(&mut self, retain: &[String]) -> anyhow::Result<()> {
        let deletions = self.steps.iter().filter(|step| step.action == Action::Delete);
        let deleted: HashMap<_, _> = deletions.map(|step| (step.id.key().to_owned(), step.key.clone())).collect();
        for (_, kept) in self
            .steps
            .iter()
            .enumerate()
            .filter(|(index, step)| *index < self.resolved.resources.len() || retain.contains(&step.key))
        {
            if let Some(parent) = kept.id.lineage().find_map(|key| deleted.get(key)) {
                bail!("deleting '{parent}' would take '{}' with it", kept.key);
            }
        }
        for index in deleted.values().filter_map(|key| self.resolved.indexes.get(key)) {
            if let action @ Action::Create = &mut self.steps[*index].action {
                *action = Action::Replace;
            }
        }
        Ok(())
    }

    /// The version that a member was written with, unless that has been withdrawn.
    pub(super) fn version_of(&self, member: &Member) -> String {
        let versions = self
            .resolved
            .type_of(&member.id)
            .map(|summary| &summary.api_versions)
            .filter(|versions| !versions.contains_key(&member.api_version));
        versions.and_then(|versions| versions.keys().next_back()).unwrap_or(&member.api_version).clone()
    }

    /// One error for several resources, with no sensitive value in it.
    pub(super) fn failure(&self, what: &str, failures: Vec<(&str, anyhow::Error)>) -> anyhow::Result<()> {
        let lines: Vec<_> = failures
            .iter()
            .map(|(key, error)| self.resolved.redaction.text(&format!("\n  {key}: {error:#}")))
            .collect();
        if lines.is_empty() { Ok(()) } else { bail!("{what}:{}", lines.concat()) }
    }
}

pub(super) async fn make(
    stack: &Stack,
    deployment: Option<&Deployment>,
    retain: &[String],
    timeouts: Timeouts,
) -> anyhow::Result<Plan> {
    let before = match stack.record().await? {
        Some(record) => record,
        None if deployment.is_none() => {
            bail!("there is no stack '{}' in this group; see `ucp stack list`", stack.id.name())
        }
        None => stack
            .client
            .record(&stack.group)
            .await?
            .map(|_| StackRecord::default())
            .with_context(|| format!("there is no group '{}'", stack.group.name()))?,
    };
    let mut resolved =
        if let Some(deployment) = deployment { deployment.resolve(stack).await? } else { Resolved::default() };
    let mut members: HashMap<_, _> = before.members.iter().map(|member| (member.id.clone(), member.clone())).collect();
    let staying: Vec<_> = resolved.resources.iter().map(|wanted| members.remove(&wanted.id)).collect();
    let leaving: Vec<_> = before.members.iter().filter_map(|member| members.remove(&member.id)).collect();
    if let Some(key) = retain.iter().find(|key| !leaving.iter().any(|member| member.key == **key)) {
        bail!("--retain {key}: no member with that key is leaving the stack");
    }
    let mut inventory = Vec::new();
    if !leaving.is_empty() {
        resolved.providers = stack
            .client
            .providers()
            .all()
            .await?
            .into_iter()
            .map(|provider| (provider.name.to_lowercase(), provider))
            .collect();
        inventory = stack.client.list(&stack.group, None).all().await?;
    }
    let (known, source) = (
        Mutex::new(vec![Known::default(); staying.len()]),
        deployment.map(|it| (it.source.clone(), it.digest.clone())),
    );
    let timeouts = timeouts.or(deployment.map(|deployment| deployment.definition.timeouts).unwrap_or_default());
    let mut plan = Plan { steps: Vec::new(), before, source, stack: stack.clone(), resolved, known, leaving, timeouts };

    let mut dependencies = plan.resolved.dependencies();
    dependencies.resize(staying.len() + plan.leaving.len(), Vec::new());
    let steps = Mutex::new(BTreeMap::new());
    let consider = async |index: usize| {
        let step = match index.checked_sub(staying.len()).map(|index| &plan.leaving[index]) {
            Some(member) => plan.consider_leaving(member, retain.contains(&member.key), &inventory).await?,
            None => plan.consider(index, staying[index].as_ref()).await?,
        };
        steps.lock().insert(index, step);
        Ok(())
    };
    let keys: Vec<_> = plan
        .resolved
        .resources
        .iter()
        .map(|wanted| &wanted.key)
        .chain(plan.leaving.iter().map(|member| &member.key))
        .collect();
    let failures =
        graph::run(&dependencies, consider).await.into_iter().map(|(index, error)| (keys[index].as_str(), error));
    plan.failure("nothing was changed", failures.collect())?;
    plan.steps = steps.into_inner().into_values().collect();
    plan.relate_deletions(retain)?;
    Ok(plan)
}
