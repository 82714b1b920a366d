//! Working out what an apply would do, from the providers' live state.

use std::collections::{BTreeMap, HashMap};

use anyhow::{bail, ensure};
use parking_lot::Mutex;

use super::deployment::Deployment;
use super::graph;
use super::handle::Stack;
use super::plan::{Known, Plan, Step};
use super::resolve::Resolved;
use super::timeouts::Timeouts;
use crate::sdk::stack_record::{Member, Stack as StackRecord};

impl Stack {
    /// What it would take to make the group as a deployment describes it. Nothing is written.
    pub async fn plan(&self, deployment: &Deployment) -> anyhow::Result<Plan> {
        self.make_plan(Some(deployment), &deployment.retain, deployment.timeouts).await
    }

    /// What it would take to delete every member, but those with these keys, and the stack itself.
    pub async fn plan_destroy(&self, retain: &[String], timeouts: Timeouts) -> anyhow::Result<Plan> {
        self.make_plan(None, retain, timeouts).await
    }

    /// With no deployment, the plan destroys the stack.
    async fn make_plan(
        &self,
        deployment: Option<&Deployment>,
        retain: &[String],
        timeouts: Timeouts,
    ) -> anyhow::Result<Plan> {
        let before = match self.record().await? {
            Some(record) => record,
            None if deployment.is_some() => self.first_record().await?,
            None => bail!("there is no stack '{}' in this group; see `ucp stack list`", self.id.name()),
        };
        let mut resolved = match deployment {
            Some(deployment) => deployment.resolve(self).await?,
            None => Resolved::default(),
        };
        let Members { staying, mut leaving } = Members::divide(&before, &resolved);
        for member in &mut leaving {
            member.delete_timeout = timeouts.delete.or(member.delete_timeout);
        }
        for key in retain {
            let is_leaving = leaving.iter().any(|member| member.key == *key);
            ensure!(is_leaving, "--retain {key}: no member with that key is leaving the stack");
        }
        let inventory = if before.members.is_empty() { Vec::new() } else { self.inventory().await? };
        if !leaving.is_empty() {
            let providers = self.client.providers().all().await?;
            resolved.providers =
                providers.into_iter().map(|provider| (provider.name.to_lowercase(), provider)).collect();
        }

        let file_timeouts = deployment.map(|deployment| deployment.definition.timeouts).unwrap_or_default();
        let mut plan = Plan {
            steps: Vec::new(),
            before,
            source: deployment.map(|deployment| (deployment.source.clone(), deployment.digest.clone())),
            stack: self.clone(),
            resolved,
            known: Mutex::new(vec![Known::default(); staying.len()]),
            leaving,
            inventory,
            timeouts: timeouts.or(file_timeouts),
        };
        plan.steps = plan.find_steps(&staying, retain).await?;
        plan.relate_deletions(retain)?;
        Ok(plan)
    }

    /// The record of a stack that does not exist yet. Its group must.
    async fn first_record(&self) -> anyhow::Result<StackRecord> {
        let group = self.client.record(&self.group).await?;
        ensure!(group.is_some(), "there is no group '{}'", self.group.name());
        Ok(StackRecord::default())
    }
}

/// A stack's members, by whether the deployment still wants them.
struct Members {
    /// One for each wanted resource; nothing for one that is new to the stack.
    staying: Vec<Option<Member>>,
    leaving: Vec<Member>,
}

impl Members {
    fn divide(record: &StackRecord, resolved: &Resolved) -> Self {
        let mut unclaimed: HashMap<_, _> = record.members.iter().map(|member| (&member.id, member)).collect();
        let mut staying = Vec::new();
        for wanted in &resolved.resources {
            staying.push(unclaimed.remove(&wanted.id).cloned());
        }
        let mut leaving = Vec::new();
        for member in &record.members {
            if let Some(member) = unclaimed.remove(&member.id) {
                leaving.push(member.clone());
            }
        }
        Self { staying, leaving }
    }
}

impl Plan {
    /// Plans each resource after those that it depends on, and otherwise in parallel.
    async fn find_steps(&self, staying: &[Option<Member>], retain: &[String]) -> anyhow::Result<Vec<Step>> {
        let first_leaving = staying.len();
        let mut dependencies = self.resolved.dependencies();
        dependencies.resize(first_leaving + self.leaving.len(), Vec::new());
        let steps = Mutex::new(BTreeMap::new());
        let consider = async |index: usize| {
            let step = if index < first_leaving {
                self.consider_wanted(index, staying[index].as_ref()).await?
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
