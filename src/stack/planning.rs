//! Working out what an apply would do, from the providers' live state.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::definition::Timeouts;
use super::deployment::{Deployment, Resolved, Wanted};
use super::diff::FieldChange;
use super::plan::{Action, Known, Plan, Risk, Step};
use super::template::{Rendered, text_of};
use super::{Member, Stack, StackRecord, graph};
use crate::arm::pointer::{from_dotted, touches};
use crate::arm::{Change, Item, ResourceId, Verb, is_terminal, is_within};
use crate::schema::Schema;
use crate::sdk::redaction::HIDDEN;
use crate::sdk::registration::ServedBy;
use crate::sdk::resource::{CAN_PLAN, has_ability};
use crate::sdk::stateful::{DELETION_REASON, is_retained, removal_reason};

impl Plan {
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
        let changes = self.compare(wanted, &body, &live, member);
        let mut step =
            Step { key: wanted.key.clone(), id: wanted.id.clone(), action: Action::Update, changes, risks: Vec::new() };
        match &live {
            Value::Null => {
                // So that a body that the provider will refuse stops the plan, if all that it needs is there.
                if wanted.dependencies.iter().all(|index| self.known.lock()[*index].is_final) {
                    self.ask_provider(wanted, &body, member).await?;
                }
                step.action = Action::Create;
            }
            _ => self.judge_update(wanted, &body, &live, member, &mut step).await?,
        }
        if step.action != Action::NoChange {
            self.check_schema(wanted, &body, live.is_null())?;
        }
        self.known.lock()[index] = Known { live, wanted: body, is_final: step.action == Action::NoChange };
        Ok(step)
    }

    /// Only the built-in provider is known to hold a body to its type's schema.
    fn check_schema(&self, wanted: &Wanted, body: &Rendered, is_new: bool) -> anyhow::Result<()> {
        let location = self.resolved.providers.get(wanted.id.route_key().0).and_then(|it| it.locations.get("global"));
        let is_built_in = location.is_some_and(|location| location.served_by == ServedBy::BuiltIn);
        let Some(schema) = self.schema(wanted).filter(|_| is_built_in) else { return Ok(()) };
        let (schema, mut properties) = (Schema::compile(schema)?, body.value["properties"].clone());
        schema.field_rules().apply_defaults(&mut properties)?;
        // A write-only field that is left out keeps its value, so what is missing counts only for a new resource.
        let counts = |at: &str| {
            (is_new || properties.pointer(at).is_some())
                && !is_within(at, "/status")
                && !touches(&body.unknown, &format!("/properties{at}"))
        };
        let errors: Vec<_> =
            schema.errors(&properties, "properties", counts).into_iter().map(|it| it.message).collect();
        if errors.is_empty() { Ok(()) } else { bail!("{}", errors.join("; ")) }
    }

    fn can_plan(&self, wanted: &Wanted) -> bool {
        self.schema(wanted).is_some_and(|schema| has_ability(schema, CAN_PLAN))
    }

    /// What the provider itself would change, and what it would destroy, if it can tell.
    async fn ask_provider(
        &self,
        wanted: &Wanted,
        body: &Rendered,
        member: Option<&Member>,
    ) -> anyhow::Result<(Vec<FieldChange>, Vec<String>)> {
        if !self.can_plan(wanted) || !body.unknown.is_empty() {
            return Ok(Default::default());
        }
        let asked = async {
            self.stack.client.invoke(&wanted.id, &wanted.version, "listPlan", &body.value).await?.wait().await
        };
        let planned = wanted.timeouts.reading(asked).await?;
        // The key in an address may have been made from a sensitive value, today's or an earlier one.
        let has_secrets =
            !body.sensitive.is_empty() || member.is_some_and(|it| it.fields.values().any(|secret| *secret));
        let address = |value: &Value| match text_of(value) {
            ref address if has_secrets && let Some((name, _)) = address.split_once("[\"") => {
                format!("{name}[{HIDDEN}]")
            }
            address => address,
        };
        let describe = |change: &Value| FieldChange {
            field: address(&change["address"]),
            before: None,
            after: Some(json!(format!("({})", text_of(&change["action"])))),
        };
        let [changes, destroys] = ["changes", "destroys"].map(|name| planned[name].as_array().into_iter().flatten());
        Ok((
            changes.filter(|change| change["action"] != "read").map(describe).collect(),
            destroys.map(address).collect(),
        ))
    }

    async fn judge_update(
        &self,
        wanted: &Wanted,
        body: &Rendered,
        live: &Value,
        member: Option<&Member>,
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
        let (changes, destroyed) =
            if is_terminal(state) { self.ask_provider(wanted, body, member).await? } else { Default::default() };
        step.changes.extend(changes);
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
            let is_unplanned = self.can_plan(wanted) && !body.unknown.is_empty();
            let reason = reason
                .or(is_unplanned.then(|| "a value that is not known yet may make its provider replace it".into()));
            step.risks.extend(reason.map(|reason| Risk { id: wanted.id.clone(), reason }));
        }
        Ok(())
    }

    /// A member that was recorded by a run that was cut off is ours, unless someone else is known to have made it.
    async fn owns(&self, member: Option<&Member>) -> anyhow::Result<bool> {
        let Some(Member { id, pending: Some(run), .. }) = member else {
            return Ok(member.is_some_and(|member| !member.is_superseded(&self.inventory)));
        };
        let history = self.stack.client.history(id).all().await?;
        Ok(history.iter().find(|event| event.change == Change::Created).is_none_or(|made| made.correlationid == *run))
    }

    async fn consider_leaving(&self, member: &Member, is_retained_by_caller: bool) -> anyhow::Result<Step> {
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
        let (prefix, inventory) = (format!("{}/", member.id.key()), &self.inventory);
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
    let leaving = before.members.iter().filter_map(|member| members.remove(&member.id));
    let leaving: Vec<_> =
        leaving.map(|member| Member { delete_timeout: timeouts.delete.or(member.delete_timeout), ..member }).collect();
    if let Some(key) = retain.iter().find(|key| !leaving.iter().any(|member| member.key == **key)) {
        bail!("--retain {key}: no member with that key is leaving the stack");
    }
    let inventory = if before.members.is_empty() { Vec::new() } else { stack.inventory().await? };

    if !leaving.is_empty() {
        resolved.providers = stack
            .client
            .providers()
            .all()
            .await?
            .into_iter()
            .map(|provider| (provider.name.to_lowercase(), provider))
            .collect();
    }
    let (known, source) = (
        Mutex::new(vec![Known::default(); staying.len()]),
        deployment.map(|it| (it.source.clone(), it.digest.clone())),
    );
    let timeouts = timeouts.or(deployment.map(|deployment| deployment.definition.timeouts).unwrap_or_default());
    let mut plan =
        Plan { steps: Vec::new(), before, source, stack: stack.clone(), resolved, known, leaving, inventory, timeouts };

    let mut dependencies = plan.resolved.dependencies();
    dependencies.resize(staying.len() + plan.leaving.len(), Vec::new());
    let steps = Mutex::new(BTreeMap::new());
    let consider = async |index: usize| {
        let step = match index.checked_sub(staying.len()).map(|index| &plan.leaving[index]) {
            Some(member) => plan.consider_leaving(member, retain.contains(&member.key)).await?,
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
