//! Carrying out a plan: record the members, write in the order of dependencies, then delete in the reverse.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::plan::{Action, Known, Plan, Step};
use super::record::{Holder, RENEW_EVERY, TRUSTED_FOR};
use super::resolve::Wanted;
use super::template::{Found, Reference, Rendered};
use super::timeouts::limited;
use super::{diff, graph};
use crate::arm::{ResourceId, is_terminal};
use crate::sdk::client::{Client, WriteOptions};
use crate::sdk::redaction::HIDDEN;
use crate::sdk::stack_record::{Member, StackStatus};

const WAIT_STEP: Duration = Duration::from_millis(250);

/// News of one step of an apply.
pub enum Report<'a> {
    /// Its write is being sent.
    Began(&'a Step),
    /// It is done.
    Ended(&'a Step),
}

/// One run of a plan, from taking the stack's lock to its last write.
struct Applying<'a, R> {
    plan: &'a Plan,
    /// Marks its writes, so that a later run can tell what this one created.
    client: Client,
    run: String,
    /// By the index of the step.
    members: Mutex<Vec<Option<Member>>>,
    renewed: Mutex<Instant>,
    report: R,
}

impl Plan {
    /// Carries the plan out, and returns the outputs with the sensitive ones hidden. `confirmed` must name
    /// every [`Risk`](super::Risk). If it fails or is cut off, plan and apply again: nothing is orphaned.
    pub async fn apply(&self, confirmed: &[ResourceId], report: impl Fn(Report)) -> anyhow::Result<Value> {
        self.check_confirmed(confirmed)?;
        if self.has_changes() {
            self.change(report).await?;
        }
        self.outputs().context("the resources are applied, but not the outputs")
    }

    fn check_confirmed(&self, confirmed: &[ResourceId]) -> anyhow::Result<()> {
        let mut unconfirmed = Vec::new();
        for step in &self.steps {
            for risk in &step.risks {
                if !confirmed.contains(&risk.id) {
                    unconfirmed.push((step.key.as_str(), anyhow::anyhow!("{}", risk.reason)));
                }
            }
        }
        self.ensure_none_failed("nothing was changed, since this was not confirmed", unconfirmed)
    }

    fn outputs(&self) -> anyhow::Result<Value> {
        let redaction = self.redaction();
        let mut find = |reference: Reference| {
            // A resource may give back, in any field, a sensitive value that it was sent.
            let found = self.find(reference)?;
            Ok(Found { value: found.value.map(|value| redaction.value(&value)), ..found })
        };
        let mut outputs = Rendered::of(&self.resolved.outputs, &mut find)?;
        for pointer in &outputs.sensitive {
            if let Some(value) = outputs.value.pointer_mut(pointer) {
                *value = json!(HIDDEN);
            }
        }
        Ok(outputs.value)
    }

    async fn change(&self, report: impl Fn(Report)) -> anyhow::Result<()> {
        let mut holder = Holder::acquire(&self.stack, Some(self.before.generation)).await?;
        let run = uuid::Uuid::new_v4().to_string();
        let members = Mutex::new(self.members_at_start(&run));
        let applying = Applying {
            plan: self,
            client: self.stack.client.correlated(&run),
            run,
            members,
            renewed: Mutex::new(holder.renewed),
            report,
        };
        // Before any write, so that whatever this run creates is found by the next.
        applying.save(&mut holder).await?;

        let outcome = applying.perform_while_renewing(&mut holder).await;
        holder.record.members = applying.members.into_inner().into_iter().flatten().collect();
        self.note_creation_times(&mut holder.record.members).await;
        let released = match (&outcome, self.source.clone()) {
            (Ok(()), None) => holder.delete().await,
            (Ok(()), Some((source, digest))) => {
                holder.record.source = source;
                holder.record.digest = digest;
                holder.release(StackStatus::Succeeded).await
            }
            (Err(_), _) => holder.release(StackStatus::Failed).await,
        };
        outcome.and(released)
    }

    async fn note_creation_times(&self, members: &mut [Member]) {
        // If this fails, the next apply notes the times.
        let inventory = self.stack.inventory().await.unwrap_or_default();
        for member in members {
            if member.pending.is_none() && member.created_time.is_none() {
                member.created_time = member.listed_since(&inventory);
            }
        }
    }

    /// One for each step.
    fn members_at_start(&self, run: &str) -> Vec<Option<Member>> {
        let before: HashMap<_, _> = self.before.members.iter().map(|member| (&member.id, member)).collect();
        let known = self.known.lock();
        let mut members = Vec::new();
        for (wanted, known) in self.resolved.resources.iter().zip(&*known) {
            let old = before.get(&wanted.id).copied();
            members.push(Some(self.member_at_start(wanted, known, old, run)));
        }
        members.extend(self.leaving.iter().cloned().map(Some));
        members
    }

    fn member_at_start(&self, wanted: &Wanted, known: &Known, old: Option<&Member>, run: &str) -> Member {
        let mut member = wanted.member(&self.resolved.resources);
        member.fields = diff::fields(&known.wanted);
        let exists = !known.live.is_null();
        if !exists {
            let earlier_run = old.and_then(|old| old.pending.as_deref());
            member.pending = Some(earlier_run.unwrap_or(run).to_owned());
        }
        let Some(old) = old else { return member };
        if exists {
            member.created_time = old.created_time;
            member.location = old.location.clone();
        }
        if exists && known.is_final {
            member.seal = old.seal.clone();
        }
        if !known.is_final {
            // Until the write is done, the resource may have the old fields or the new.
            for (pointer, was_sensitive) in &old.fields {
                *member.fields.entry(pointer.clone()).or_default() |= was_sensitive;
            }
        }
        member
    }
}

/// For each member, the indexes of those that depend on it, and so are deleted before it.
fn dependants(leaving: &[Member]) -> Vec<Vec<usize>> {
    let indexes: HashMap<_, _> = leaving.iter().enumerate().map(|(index, member)| (&member.key, index)).collect();
    let mut dependants = vec![Vec::new(); leaving.len()];
    for (index, member) in leaving.iter().enumerate() {
        for key in &member.depends_on {
            if let Some(&needed) = indexes.get(key) {
                dependants[needed].push(index);
            }
        }
    }
    // Members from different versions of the file may depend on each other in a circle.
    let has_cycle = graph::order(&dependants).is_err();
    if has_cycle { vec![Vec::new(); leaving.len()] } else { dependants }
}

fn provisioning_state(resource: &Value) -> Option<&str> {
    resource["properties"]["provisioningState"].as_str()
}

fn is_running(resource: &Value) -> bool {
    provisioning_state(resource).is_some_and(|state| !is_terminal(state))
}

impl<R: Fn(Report)> Applying<'_, R> {
    async fn save(&self, holder: &mut Holder<'_>) -> anyhow::Result<()> {
        holder.record.members = self.members.lock().iter().flatten().cloned().collect();
        holder.save().await?;
        *self.renewed.lock() = holder.renewed;
        Ok(())
    }

    async fn perform_while_renewing(&self, holder: &mut Holder<'_>) -> anyhow::Result<()> {
        let finished = CancellationToken::new();
        let work = async {
            let outcome = self.perform().await;
            finished.cancel();
            outcome
        };
        let renew = async {
            while finished.run_until_cancelled(sleep(RENEW_EVERY)).await.is_some() {
                // If this keeps failing, no further write begins.
                let _ = self.save(holder).await;
            }
        };
        let (outcome, ()) = tokio::join!(work, renew);
        outcome
    }

    async fn perform(&self) -> anyhow::Result<()> {
        let plan = self.plan;
        let failures = graph::run(&plan.resolved.dependencies(), |index| self.write(index)).await;
        let failures = failures.into_iter().map(|(index, error)| (plan.steps[index].key.as_str(), error));
        let summary = "these failed, so what depends on them was not written, and nothing was deleted";
        plan.ensure_none_failed(summary, failures.collect())?;

        let first_leaving = plan.resolved.resources.len();
        let delete = |index| self.delete(first_leaving + index, &plan.leaving[index]);
        let failures = graph::run(&dependants(&plan.leaving), delete).await;
        let failures = failures.into_iter().map(|(index, error)| (plan.leaving[index].key.as_str(), error));
        plan.ensure_none_failed("these were not deleted, and are still members", failures.collect())
    }

    /// Called just before a write is sent. Returns the options that carry the step's confirmations.
    fn begin(&self, step: &Step) -> anyhow::Result<WriteOptions> {
        let holds_lock = self.renewed.lock().elapsed() < TRUSTED_FOR;
        ensure!(holds_lock, "the stack's record could not be renewed, so another apply may have taken over");
        (self.report)(Report::Began(step));
        Ok(WriteOptions {
            allow_removal: step.risks.iter().map(|risk| risk.id.clone()).collect(),
            ..WriteOptions::default()
        })
    }

    /// The resource, once an operation from an earlier run has ended.
    async fn at_rest(&self, id: &ResourceId, version: &str) -> Result<Value, crate::Error> {
        loop {
            let live = self.client.get::<Value>(id, version).await?.unwrap_or_default();
            if !is_running(&live) {
                return Ok(live);
            }
            sleep(WAIT_STEP).await;
        }
    }

    async fn write(&self, index: usize) -> anyhow::Result<()> {
        let plan = self.plan;
        let step = &plan.steps[index];
        let wanted = &plan.resolved.resources[index];
        let planned = plan.known.lock()[index].clone();
        if planned.is_final {
            return Ok(());
        }
        let body = plan.render(wanted)?;
        let mut member = self.members.lock()[index].clone().context("it is not a member")?;
        let limit = if planned.live.is_null() { wanted.timeouts.create } else { wanted.timeouts.update };
        let live = limited(limit, self.put_if_needed(index, &planned, &body, &member)).await?;

        member.fields = diff::fields(&body);
        member.location = diff::location(&body.value);
        member.seal = plan.seal(wanted, &body, &live, None);
        member.pending = None;
        self.members.lock()[index] = Some(member);
        plan.known.lock()[index] = Known { live, wanted: body, is_final: true };
        (self.report)(Report::Ended(step));
        Ok(())
    }

    /// Returns the resource as it is afterwards.
    async fn put_if_needed(
        &self,
        index: usize,
        planned: &Known,
        body: &Rendered,
        member: &Member,
    ) -> anyhow::Result<Value> {
        let plan = self.plan;
        let wanted = &plan.resolved.resources[index];
        let mut live = Value::Null;
        if !planned.live.is_null() {
            live = self.at_rest(&wanted.id, &wanted.version).await?;
        }
        let has_succeeded = live.is_object() && provisioning_state(&live).is_none_or(|state| state == "Succeeded");
        let plan_was_unsure = is_running(&planned.live) || !planned.wanted.unknown.is_empty();
        if has_succeeded && plan_was_unsure {
            // It may have turned out as wanted.
            live = plan.read(wanted, body, Some(live)).await?;
            let old = plan.before.members.iter().find(|old| old.id == wanted.id);
            if plan.compare(wanted, body, &live, old).is_empty() {
                return Ok(live);
            }
        }

        let mut options = self.begin(&plan.steps[index])?;
        options.only_if_absent = live.is_null();
        let client = match &member.pending {
            Some(run) if *run != self.run => self.client.correlated(run),
            _ => self.client.clone(),
        };
        let operation = client.put(&wanted.id, &wanted.version, &body.value, &options).await?;
        let answer = operation.wait().await?;
        let is_resource = answer.get("id").is_some();
        let fetched = if is_resource { Some(answer) } else { None };
        plan.read(wanted, body, fetched).await
    }

    async fn delete(&self, index: usize, member: &Member) -> anyhow::Result<()> {
        let step = &self.plan.steps[index];
        let version = self.plan.version_of(member);
        let delete = async {
            self.at_rest(&member.id, &version).await?;
            let options = self.begin(step)?;
            let operation = self.client.delete(&member.id, &version, &options).await?;
            anyhow::Ok(operation.wait().await?)
        };
        if step.action == Action::Delete {
            limited(member.delete_timeout.or(self.plan.timeouts.delete), delete).await?;
        }
        self.members.lock()[index] = None;
        (self.report)(Report::Ended(step));
        Ok(())
    }
}
