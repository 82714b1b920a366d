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
        let risks = self.steps.iter().flat_map(|step| step.risks.iter().map(move |risk| (step, risk)));
        let unconfirmed = risks
            .filter(|(_, risk)| !confirmed.contains(&risk.id))
            .map(|(step, risk)| (step.key.as_str(), anyhow::anyhow!("{}", risk.reason)));
        self.failure("nothing was changed, since this was not confirmed", unconfirmed.collect())?;
        if self.has_changes() {
            self.change(report).await?;
        }
        let redaction = self.redaction();
        let mut find = |reference: Reference| {
            // A resource may give back, in any field, a sensitive value that it was sent.
            let found = self.find(reference)?;
            Ok(Found { value: found.value.map(|value| redaction.value(&value)), ..found })
        };
        let mut outputs = Rendered::of(&self.resolved.outputs, &mut find)
            .context("the resources are applied, but not the outputs")?;
        for pointer in &outputs.sensitive {
            outputs.value.pointer_mut(pointer).into_iter().for_each(|value| *value = json!(HIDDEN));
        }
        Ok(outputs.value)
    }

    async fn change(&self, report: impl Fn(Report)) -> anyhow::Result<()> {
        let (mut holder, run) =
            (Holder::acquire(&self.stack, Some(self.before.generation)).await?, uuid::Uuid::new_v4().to_string());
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

        let is_over = CancellationToken::new();
        let work = async { (applying.perform().await, is_over.cancel()).0 };
        let renew = async {
            while is_over.run_until_cancelled(sleep(RENEW_EVERY)).await.is_some() {
                // If this keeps failing, no further write begins.
                let _ = applying.save(&mut holder).await;
            }
        };
        let outcome = tokio::join!(work, renew).0;
        holder.record.members = applying.members.into_inner().into_iter().flatten().collect();
        // If this fails, the next apply notes the times.
        let inventory = self.stack.inventory().await.unwrap_or_default();
        for member in holder.record.members.iter_mut().filter(|member| member.pending.is_none()) {
            member.created_time = member.created_time.or(member.listed_since(&inventory));
        }
        let released = match (&outcome, self.source.clone()) {
            (Ok(()), None) => holder.delete().await,
            (Ok(()), Some(source)) => {
                (holder.record.source, holder.record.digest) = source;
                holder.release(StackStatus::Succeeded).await
            }
            (Err(_), _) => holder.release(StackStatus::Failed).await,
        };
        outcome.and(released)
    }

    fn members_at_start(&self, run: &str) -> Vec<Option<Member>> {
        let (before, known): (HashMap<_, _>, _) =
            (self.before.members.iter().map(|member| (&member.id, member)).collect(), self.known.lock());
        let staying = self.resolved.resources.iter().zip(&*known).map(|(wanted, known)| {
            let (old, mut member) = (before.get(&wanted.id), wanted.member(&self.resolved.resources));
            member.fields = diff::fields(&known.wanted);
            if known.live.is_null() {
                member.pending = Some(old.and_then(|old| old.pending.clone()).unwrap_or(run.to_owned()));
            } else if let Some(old) = old {
                (member.created_time, member.location) = (old.created_time, old.location.clone());
                member.seal = old.seal.clone().filter(|_| known.is_final);
            }
            // Until the write is done, the resource may have the old fields or the new.
            for (pointer, was_sensitive) in old.iter().filter(|_| !known.is_final).flat_map(|old| &old.fields) {
                *member.fields.entry(pointer.clone()).or_default() |= was_sensitive;
            }
            member
        });
        staying.chain(self.leaving.iter().cloned()).map(Some).collect()
    }
}

impl<R: Fn(Report)> Applying<'_, R> {
    async fn save(&self, holder: &mut Holder<'_>) -> anyhow::Result<()> {
        holder.record.members = self.members.lock().iter().flatten().cloned().collect();
        holder.save().await?;
        *self.renewed.lock() = holder.renewed;
        Ok(())
    }

    async fn perform(&self) -> anyhow::Result<()> {
        let (plan, first) = (self.plan, self.plan.resolved.resources.len());
        let named = |failures: Vec<(usize, _)>, first: usize| {
            failures.into_iter().map(|(index, error)| (plan.steps[first + index].key.as_str(), error)).collect()
        };
        let failures = graph::run(&plan.resolved.dependencies(), |index| self.write(index)).await;
        plan.failure(
            "these failed, so what depends on them was not written, and nothing was deleted",
            named(failures, 0),
        )?;

        let indexes: HashMap<_, _> = plan.leaving.iter().map(|member| &member.key).zip(0..).collect();
        let mut dependants = vec![Vec::new(); plan.leaving.len()];
        for (index, member) in plan.leaving.iter().enumerate() {
            member
                .depends_on
                .iter()
                .filter_map(|key| indexes.get(key))
                .for_each(|needed: &usize| dependants[*needed].push(index));
        }
        // Members from different versions of the file may depend on each other in a circle.
        if graph::order(&dependants).is_err() {
            dependants.iter_mut().for_each(Vec::clear);
        }
        let failures = graph::run(&dependants, |index| self.delete(first + index, &plan.leaving[index])).await;
        plan.failure("these were not deleted, and are still members", named(failures, first))
    }

    fn begin(&self, step: &Step) -> anyhow::Result<WriteOptions> {
        ensure!(
            self.renewed.lock().elapsed() < TRUSTED_FOR,
            "the stack's record could not be renewed, so another apply may have taken over"
        );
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
            if live["properties"]["provisioningState"].as_str().is_none_or(is_terminal) {
                return Ok(live);
            }
            sleep(WAIT_STEP).await;
        }
    }

    async fn write(&self, index: usize) -> anyhow::Result<()> {
        let (plan, step, wanted) = (self.plan, &self.plan.steps[index], &self.plan.resolved.resources[index]);
        let Known { live: planned, wanted: guessed, is_final: false } = plan.known.lock()[index].clone() else {
            return Ok(());
        };
        let (body, member) = (plan.render(wanted)?, self.members.lock()[index].clone().context("it is not a member")?);
        let write = async {
            let was_running =
                planned["properties"]["provisioningState"].as_str().is_some_and(|state| !is_terminal(state));
            let mut live =
                if planned.is_null() { Value::Null } else { self.at_rest(&wanted.id, &wanted.version).await? };
            // The plan could not be sure of these, and they may have turned out as wanted.
            if live["properties"]["provisioningState"].as_str().is_none_or(|state| state == "Succeeded")
                && live.is_object()
                && (was_running || !guessed.unknown.is_empty())
            {
                live = plan.read(wanted, &body, Some(live)).await?;
                let old = plan.before.members.iter().find(|old| old.id == wanted.id);
                if plan.compare(wanted, &body, &live, old).is_empty() {
                    return anyhow::Ok(live);
                }
            }
            let options = WriteOptions { only_if_absent: live.is_null(), ..self.begin(step)? };
            let client = member
                .pending
                .as_ref()
                .filter(|run| **run != self.run)
                .map_or(self.client.clone(), |run| self.client.correlated(run));
            let written = client.put(&wanted.id, &wanted.version, &body.value, &options).await?.wait().await?;
            plan.read(wanted, &body, Some(written).filter(|written| written.get("id").is_some())).await
        };
        let live =
            limited(if planned.is_null() { wanted.timeouts.create } else { wanted.timeouts.update }, write).await?;
        let (fields, location, seal) =
            (diff::fields(&body), diff::place(&body.value), plan.seal(wanted, &body, &live, None));
        self.members.lock()[index] = Some(Member { fields, location, seal, pending: None, ..member });
        plan.known.lock()[index] = Known { live, wanted: body, is_final: true };
        (self.report)(Report::Ended(step));
        Ok(())
    }

    async fn delete(&self, index: usize, member: &Member) -> anyhow::Result<()> {
        let (step, version) = (&self.plan.steps[index], self.plan.version_of(member));
        let delete = async {
            self.at_rest(&member.id, &version).await?;
            anyhow::Ok(self.client.delete(&member.id, &version, &self.begin(step)?).await?.wait().await?)
        };
        if step.action == Action::Delete {
            limited(member.delete_timeout.or(self.plan.timeouts.delete), delete).await?;
        }
        self.members.lock()[index] = None;
        (self.report)(Report::Ended(step));
        Ok(())
    }
}
