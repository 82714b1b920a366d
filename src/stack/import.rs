//! Adopting resources that exist already.

use std::collections::HashMap;

use anyhow::{bail, ensure};
use serde_json::Value;

use super::deployment::Deployment;
use super::handle::Stack;
use super::plan::creation_time;
use super::record::Holder;
use super::rules::is_record;
use crate::arm::{Item, ResourceId};
use crate::sdk::stack_record::Stack as StackRecord;

impl Stack {
    /// Makes members of the resources with these keys, which exist already; with no keys, of all that do.
    /// The resources are not changed.
    pub async fn import(&self, deployment: &Deployment, keys: &[String]) -> anyhow::Result<Vec<ResourceId>> {
        let members = self.record().await?.unwrap_or_default().members;
        let mut wanted = deployment.resolve(self, &members).await?.resources;
        wanted.retain(|resource| !resource.is_existing);
        for key in keys {
            let is_in_file = wanted.iter().any(|resource| resource.key == *key);
            ensure!(is_in_file, "the file has no resource '{key}' that could be a member");
        }
        let takes_all = keys.is_empty();
        wanted.retain(|resource| takes_all || keys.contains(&resource.key));
        let inventory = self.inventory().await?;
        let owners = self.owners(&inventory).await?;

        let mut adopted = Vec::new();
        for resource in &wanted {
            if let Some(owner) = owners.get(&resource.id) {
                if *owner == self.id {
                    continue;
                }
                bail!("{} belongs to the stack '{}'; detach it there with --retain first", resource.id, owner.name());
            }
            let Some(live) = self.client.get::<Value>(&resource.id, &resource.version).await? else {
                ensure!(takes_all, "{} does not exist, so there is nothing to import", resource.id);
                continue;
            };
            let mut member = resource.member(&[]);
            member.created_time =
                if is_record(&member.id) { creation_time(&live) } else { member.listed_since(&inventory) };
            adopted.push(member);
        }

        let ids: Vec<_> = adopted.iter().map(|member| member.id.clone()).collect();
        let mut holder = Holder::acquire(self, None).await?;
        let replaced: std::collections::HashSet<_> = ids.iter().collect();
        holder.record.members.retain(|member| !replaced.contains(&member.id));
        holder.record.members.extend(adopted);
        let status = holder.previous_status;
        holder.release(status).await?;
        Ok(ids)
    }

    /// For each resource of the group that belongs to a stack, the ID of that stack.
    async fn owners(&self, inventory: &[Item]) -> anyhow::Result<HashMap<ResourceId, ResourceId>> {
        let mut owners = HashMap::new();
        for mut stack in Self::list(&self.client, &self.group).all().await? {
            let stack_id: ResourceId = serde_json::from_value(stack["id"].clone())?;
            let record: StackRecord = serde_json::from_value(stack["properties"].take())?;
            for member in record.members {
                let is_own_and_pending = stack_id == self.id && member.pending.is_some();
                if !is_own_and_pending && !member.is_superseded(inventory) {
                    owners.insert(member.id, stack_id.clone());
                }
            }
        }
        Ok(owners)
    }
}
