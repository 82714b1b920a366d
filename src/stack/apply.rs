//! Carrying out a plan: record the members, write in the order of dependencies, then delete in the reverse.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::phases::PHASES;
use super::plan::{Action, Known, Plan, Step, creation_time, provisioning_state};
use super::record::{Holder, RENEW_EVERY, TRUSTED_FOR};
use super::request::{Request, with_nulls};
use super::resolve::Wanted;
use super::rules::{Keeper, is_record};
use super::secrets::listed;
use super::template::Rendered;
use super::timeouts::limited;
use super::{diff, graph};
use crate::arm::pointer::dotted;
use crate::arm::{ResourceId, is_terminal};
use crate::sdk::client::{Client, Operation, WriteOptions};
use crate::sdk::stack_record::{Member, StackStatus};

const WAIT_STEP: Duration = Duration::from_millis(250);
const RENEWAL_PATIENCE: Duration = Duration::from_secs(20);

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
    /// For each wanted resource, its member as it was before this run.
    staying: Vec<Option<&'a Member>>,
    /// By the index of the step.
    members: Mutex<Vec<Option<Member>>>,
    renewed: Mutex<Instant>,
    report: R,
}

impl Plan {
    /// Carries the plan out, and returns the outputs with the sensitive ones hidden. `confirmed` must name
    /// every [`Risk`](super::Risk). If it fails or is cut off, plan and apply again: nothing is orphaned.
    pub async fn apply(&self, confirmed: &[ResourceId], report: impl Fn(Report)) -> anyhow::Result<Value> {
        self.check()?;
        self.check_confirmed(confirmed)?;
        if self.has_changes() || !self.is_recorded() {
            self.change(report).await?;
        }
        self.outputs().context("the resources are applied, but not the outputs")
    }

    /// Whether the last revision has the outputs and the secret values' names that there are now.
    fn is_recorded(&self) -> bool {
        let Some(draft) = &self.draft else { return false };
        let outputs = self.outputs().unwrap_or_default();
        draft.last.as_ref().is_some_and(|last| last.outputs == outputs && last.withheld == draft.snapshot.withheld)
    }

    fn check_confirmed(&self, confirmed: &[ResourceId]) -> anyhow::Result<()> {
        let confirmed: HashSet<_> = confirmed.iter().collect();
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

    async fn change(&self, report: impl Fn(Report)) -> anyhow::Result<()> {
        let mut holder = Holder::acquire(&self.stack, Some(self.before.generation)).await?;
        let run = uuid::Uuid::new_v4().to_string();
        let members = Mutex::new(self.members_at_start(&run));
        let applying = Applying {
            plan: self,
            client: self.stack.client.correlated(&run),
            run,
            staying: self.staying(),
            members,
            renewed: Mutex::new(holder.renewed),
            report,
        };
        // Before any write, so that whatever this run creates is found by the next.
        applying.save(&mut holder).await?;

        let outcome = applying.perform_while_renewing(&mut holder).await;
        holder.record.members = applying.members.into_inner().into_iter().flatten().collect();
        self.note_creation_times(&mut holder.record.members).await;
        let status = if outcome.is_ok() { StackStatus::Succeeded } else { StackStatus::Failed };
        let Some(draft) = &self.draft else {
            let released = if outcome.is_ok() { holder.delete().await } else { holder.release(status).await };
            return outcome.and(released);
        };
        let mut outputs = Value::Null;
        if outcome.is_ok() {
            outputs = self.outputs().unwrap_or_default();
            holder.record.source.clone_from(&draft.snapshot.revision.source);
            holder.record.digest.clone_from(&draft.snapshot.revision.digest);
        }
        // The members come first, and show that this run still holds the stack.
        let recorded = match holder.save().await {
            Ok(()) => self.stack.add_revision(draft, status, outputs).await,
            failure => failure,
        };
        let released = holder.release(if recorded.is_ok() { status } else { StackStatus::Failed }).await;
        outcome.and(recorded).and(released)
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
        let known = self.known.lock();
        let mut members = Vec::new();
        for ((wanted, known), old) in self.resolved.resources.iter().zip(&*known).zip(self.staying()) {
            members.push(if wanted.is_existing { None } else { Some(self.member_at_start(wanted, known, old, run)) });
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
            member.restated = old.restated.clone();
            member.api_version = old.api_version.clone();
        }
        if exists && known.is_final {
            member.seal = old.seal.clone();
        }
        if known.is_final {
            for (pointer, is_sensitive) in &mut member.fields {
                *is_sensitive |= old.fields.get(pointer) == Some(&true);
            }
        } else {
            // Until the write is done, the resource may have the old fields or the new.
            for (pointer, was_sensitive) in &old.fields {
                *member.fields.entry(pointer.clone()).or_default() |= was_sensitive;
            }
        }
        member
    }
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
            let mut next = holder.renewed + RENEW_EVERY;
            while finished.run_until_cancelled(sleep_until(next)).await.is_some() {
                next = Instant::now() + RENEW_EVERY;
                // If this keeps failing, no further write begins.
                if holder.renew().await.is_ok() {
                    *self.renewed.lock() = holder.renewed;
                }
            }
        };
        let (outcome, ()) = tokio::join!(work, renew);
        outcome
    }

    async fn perform(&self) -> anyhow::Result<()> {
        let plan = self.plan;
        let order = plan.order();
        let phases = plan.phases();
        for (phase, summary) in PHASES {
            let make = async |index: usize| match index.checked_sub(plan.resolved.resources.len()) {
                _ if phases[index] != phase => Ok(()),
                None => self.write(index).await,
                Some(leaving) => self.delete(index, &plan.leaving[leaving]).await,
            };
            let failures = graph::run(&order, make).await;
            let failures = failures.into_iter().map(|(index, error)| (plan.steps[index].key.as_str(), error));
            plan.ensure_none_failed(summary, failures.collect())?;
        }
        Ok(())
    }

    /// Called just before a write is sent. Returns the options that carry the step's confirmations.
    async fn begin(&self, step: &Step) -> anyhow::Result<WriteOptions> {
        // A busy server may be slow to renew a large record. Holding back the writes lets it catch up.
        while self.renewed.lock().elapsed() >= TRUSTED_FOR {
            let may_yet_renew = self.renewed.lock().elapsed() < RENEWAL_PATIENCE;
            ensure!(may_yet_renew, "the stack's record could not be renewed, so another apply may have taken over");
            sleep(WAIT_STEP).await;
        }
        (self.report)(Report::Began(step));
        Ok(step.write_options())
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
        let mut body = plan.render(wanted)?;
        let mut member = self.members.lock()[index].clone().context("it is not a member")?;
        let limit = if planned.live.is_null() { wanted.timeouts.create } else { wanted.timeouts.update };
        let live = limited(limit, self.put_if_needed(index, &planned, &mut body, &mut member)).await?;

        member.api_version.clone_from(&wanted.version);
        member.fields = diff::fields(&body);
        if plan.follows_secrets(wanted) {
            // A provider may have put a secret into what was referred to, which a later plan must not print.
            for (pointer, is_sensitive) in &mut member.fields {
                let is_referred = planned.wanted.value.pointer(pointer) != wanted.template.pointer(pointer);
                let text = body.value.pointer(pointer).map(Value::to_string).unwrap_or_default();
                *is_sensitive |= is_referred && plan.resolved.redaction.is_in(&text);
            }
        }
        member.restated = wanted.restated(&body, &live);
        member.location = diff::location(&body.value);
        let old_seal = self.staying[index].and_then(|old| old.seal.clone()).filter(|_| !body.left_out.is_empty());
        member.seal = wanted.seal(&body, &live, None).or(old_seal);
        member.pending = None;
        if is_record(&wanted.id) {
            member.created_time = creation_time(&live);
        }
        self.members.lock()[index] = Some(member);
        plan.known.lock()[index] = Known { live, wanted: body, is_final: true, ..planned };
        (self.report)(Report::Ended(step));
        Ok(())
    }

    /// Returns the resource as it is afterwards.
    async fn put_if_needed(
        &self,
        index: usize,
        planned: &Known,
        body: &mut Rendered,
        member: &mut Member,
    ) -> anyhow::Result<Value> {
        let plan = self.plan;
        let wanted = &plan.resolved.resources[index];
        let old = self.staying[index];
        let mut live = Value::Null;
        if !planned.live.is_null() {
            live = self.at_rest(&wanted.id, &wanted.version).await?;
            live = plan.read(wanted, body, old, Some(live)).await?;
            // It has gone since the plan, so this run makes a new one.
            if live.is_null() {
                member.created_time = None;
                member.pending = Some(self.run.clone());
                self.members.lock()[index] = Some(member.clone());
            }
        }
        wanted.keep_withheld(body, &live);
        ensure!(body.left_out == planned.wanted.left_out, "a secret that was to stay as it is cannot be read any more");
        let difference = if live.is_null() { Default::default() } else { plan.compare(wanted, body, &live, old) };
        let has_succeeded = provisioning_state(&live).is_none_or(|state| state.eq_ignore_ascii_case("Succeeded"));
        let plan_was_unsure = is_running(&planned.live) || !planned.wanted.unknown.is_empty();
        let has_turned_out_right = live.is_object() && has_succeeded && difference.changes.is_empty();
        if plan_was_unsure && has_turned_out_right {
            return Ok(live);
        }

        let mut options = self.begin(&plan.steps[index]).await?;
        options.only_if_absent = live.is_null();
        let client = match &member.pending {
            Some(run) if *run != self.run => self.client.correlated(run),
            _ => self.client.clone(),
        };
        let finish = async |operation: Operation| {
            let answer = operation.wait().await?;
            let is_resource = answer.get("id").is_some();
            plan.read(wanted, body, old, is_resource.then_some(answer)).await
        };
        let request = wanted.request(body, &live, old, &difference);
        live = finish(request.send(&client, wanted, &options).await?).await?;
        if request.patch.is_some() && !request.is_done_by_patch() {
            live = finish(client.put(&wanted.id, &wanted.version, &request.body, &options).await?).await?;
        }
        // A provider may keep a secret that a PUT leaves out.
        let lingers = |live: &Value, field: &String| listed(live, field).is_some_and(|secret| !secret.is_null());
        let mut removed = difference.removed_secrets.iter();
        if wanted.rules.keeper == Keeper::Provider && removed.clone().any(|field| lingers(&live, field)) {
            let erasing = Request { patch: Some(with_nulls(&request.body, removed.clone())), ..request };
            live = finish(erasing.send(&client, wanted, &options).await?).await?;
            if let Some(field) = removed.find(|field| lingers(&live, field)) {
                anyhow::bail!("its provider does not remove {}", dotted(field));
            }
        }
        Ok(live)
    }

    async fn delete(&self, index: usize, member: &Member) -> anyhow::Result<()> {
        let step = &self.plan.steps[index];
        let version = self.plan.version_of(member);
        let delete = async {
            self.at_rest(&member.id, &version).await?;
            let options = self.begin(step).await?;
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
