//! Working out what an apply would do, from the providers' live state.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{bail, ensure};
use parking_lot::Mutex;

use super::deployment::Deployment;
use super::graph;
use super::handle::Stack;
use super::plan::{Action, Known, Plan, Step};
use super::resolve::Resolved;
use super::revisions::Draft;
use super::timeouts::Timeouts;
use crate::sdk::stack_record::{Member, Stack as StackRecord};

impl Stack {
    /// What it would take to make the group as a deployment describes it. Nothing is written.
    pub async fn plan(&self, deployment: &Deployment) -> anyhow::Result<Plan> {
        let before = match self.record().await? {
            Some(record) => record,
            None => self.first_record().await?,
        };
        let last = self.last_success().await?;
        let mut resolved = deployment.resolve(self, &before.members).await?;
        for key in &deployment.allow_exposure {
            ensure!(resolved.indexes.contains_key(key), "--allow-exposure {key}: there is no resource with that key");
        }
        let draft = Draft::new(deployment, &mut resolved, last)?;
        let mut plan = self.blank_plan(before, resolved, deployment.timeouts).await?;
        plan.timeouts = deployment.timeouts.or(deployment.definition.timeouts);
        plan.source = Some((deployment.source.clone(), draft.snapshot.revision.digest.clone()));
        plan.draft = Some(draft);
        plan.allow_exposure.clone_from(&deployment.allow_exposure);
        plan.check_inherited_secrets(deployment)?;
        plan.find_steps(&deployment.retain).await?;
        plan.check_inherited_records(deployment)?;
        plan.add_notes(deployment);
        plan.rehearse().await?;
        Ok(plan)
    }

    /// What it would take to delete every member, but those with these keys, and the stack itself.
    pub async fn plan_destroy(&self, retain: &[String], timeouts: Timeouts) -> anyhow::Result<Plan> {
        let before = self.existing_record().await?;
        // This fails on a server that would take a rehearsal for a real write.
        self.newest_revisions().await?;
        let mut plan = self.blank_plan(before, Resolved::default(), timeouts).await?;
        plan.find_steps(retain).await?;
        plan.rehearse().await?;
        Ok(plan)
    }

    /// The resources that differ from the last revision that succeeded, with the steps back to it: `Create` for one
    /// that is gone, `Replace` for one that someone else has made again, and otherwise `Update`.
    pub async fn drift(&self) -> anyhow::Result<Vec<Step>> {
        let before = self.existing_record().await?;
        let deployment = self.current().await?.into_deployment();
        let resolved = deployment.resolve(self, &before.members).await?;
        let mut plan = self.blank_plan(before, resolved, Timeouts::default()).await?;
        plan.is_for_drift = true;
        plan.leaving.clear();
        plan.check_inherited_secrets(&deployment)?;
        plan.find_steps(&[]).await?;
        let mut steps = plan.steps;
        steps.retain(|step| step.action.is_change());
        for gone in steps.iter_mut().filter(|step| step.action == Action::Create) {
            gone.changes.clear();
        }
        Ok(steps)
    }

    /// A plan with no steps yet.
    async fn blank_plan(
        &self,
        before: StackRecord,
        mut resolved: Resolved,
        timeouts: Timeouts,
    ) -> anyhow::Result<Plan> {
        let mut leaving = leaving_members(&before, &resolved);
        for member in &mut leaving {
            member.delete_timeout = timeouts.delete.or(member.delete_timeout);
        }
        let inventory = if before.members.is_empty() { Vec::new() } else { self.inventory().await? };
        if !leaving.is_empty() {
            let providers = self.client.providers().all().await?;
            resolved.providers =
                providers.into_iter().map(|provider| (provider.name.to_lowercase(), provider)).collect();
        }
        Ok(Plan {
            steps: Vec::new(),
            before,
            source: None,
            stack: self.clone(),
            known: Mutex::new(vec![Known::default(); resolved.resources.len()]),
            resolved,
            leaving,
            inventory,
            timeouts,
            draft: None,
            urgent: BTreeSet::new(),
            allow_exposure: Vec::new(),
            remarks: Mutex::default(),
            is_for_drift: false,
        })
    }

    pub(super) async fn existing_record(&self) -> anyhow::Result<StackRecord> {
        match self.record().await? {
            Some(record) => Ok(record),
            None => bail!("there is no stack '{}' in this group; see `ucp stack list`", self.id.name()),
        }
    }

    /// The record of a stack that does not exist yet. Its group must.
    async fn first_record(&self) -> anyhow::Result<StackRecord> {
        let group = self.client.record(&self.group).await?;
        ensure!(group.is_some(), "there is no group '{}'", self.group.name());
        Ok(StackRecord::default())
    }
}

/// The members that the deployment no longer wants, each once.
fn leaving_members(record: &StackRecord, resolved: &Resolved) -> Vec<Member> {
    let staying = resolved.resources.iter().filter(|wanted| !wanted.is_existing);
    let mut seen: BTreeSet<_> = staying.map(|wanted| wanted.id.key()).collect();
    record.members.iter().filter(|member| seen.insert(member.id.key())).cloned().collect()
}

impl Plan {
    /// For each wanted resource, its member; nothing for one that is new to the stack, or only read.
    pub(super) fn staying(&self) -> Vec<Option<&Member>> {
        let members: HashMap<_, _> = self.before.members.iter().map(|member| (&member.id, member)).collect();
        let resources = self.resolved.resources.iter();
        resources.map(|wanted| if wanted.is_existing { None } else { members.get(&wanted.id).copied() }).collect()
    }

    async fn find_steps(&mut self, retain: &[String]) -> anyhow::Result<()> {
        for key in retain {
            let is_leaving = self.leaving.iter().any(|member| member.key == *key);
            ensure!(is_leaving, "--retain {key}: no member with that key is leaving the stack");
        }
        self.steps = self.consider_all(retain).await?;
        self.relate_deletions(retain)
    }

    /// Plans each resource after those that it depends on, and otherwise in parallel.
    async fn consider_all(&self, retain: &[String]) -> anyhow::Result<Vec<Step>> {
        let staying = self.staying();
        let first_leaving = staying.len();
        let mut dependencies = self.resolved.dependencies();
        dependencies.resize(first_leaving + self.leaving.len(), Vec::new());
        let steps = Mutex::new(BTreeMap::new());
        let consider = async |index: usize| {
            let step = if index < first_leaving {
                self.consider_wanted(index, staying[index]).await?
            } else {
                let member = &self.leaving[index - first_leaving];
                self.consider_leaving(member, retain.contains(&member.key)).await?
            };
            steps.lock().insert(index, step);
            Ok(())
        };
        let failures = graph::run(&dependencies, consider).await;

        let mut keys: Vec<_> = self.resolved.resources.iter().map(|wanted| wanted.key.as_str()).collect();
        keys.extend(self.leaving.iter().map(|member| member.key.as_str()));
        let failures = failures.into_iter().map(|(index, error)| (keys[index], error)).collect();
        self.ensure_none_failed("nothing was changed", failures)?;
        Ok(steps.into_inner().into_values().collect())
    }
}
