//! Working out what an apply would do, from the providers' live state.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, bail};
use parking_lot::Mutex;

use super::deployment::Deployment;
use super::graph;
use super::handle::Stack;
use super::plan::{Known, Plan};
use super::resolve::Resolved;
use super::timeouts::Timeouts;
use crate::sdk::stack_record::{Member, Stack as StackRecord};

impl Stack {
    /// What it would take to make the group as a deployment describes it. Nothing is written.
    pub async fn plan(&self, deployment: &Deployment) -> anyhow::Result<Plan> {
        make(self, Some(deployment), &deployment.retain, deployment.timeouts).await
    }

    /// What it would take to delete every member, but those with these keys, and the stack itself.
    pub async fn plan_destroy(&self, retain: &[String], timeouts: Timeouts) -> anyhow::Result<Plan> {
        make(self, None, retain, timeouts).await
    }
}

async fn make(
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
