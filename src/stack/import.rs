//! Adopting resources that exist already.

use anyhow::{bail, ensure};
use serde_json::Value;

use super::deployment::Deployment;
use super::handle::Stack;
use super::record::Holder;
use crate::arm::ResourceId;
use crate::sdk::stack_record::{Member, Stack as StackRecord};

impl Stack {
    /// Makes members of the resources with these keys, which exist already; with no keys, of all that do.
    /// The resources are not changed.
    pub async fn import(&self, deployment: &Deployment, keys: &[String]) -> anyhow::Result<Vec<ResourceId>> {
        let mut wanted = deployment.resolve(self).await?.resources;
        if let Some(unknown) = keys.iter().find(|key| !wanted.iter().any(|resource| resource.key == **key)) {
            bail!("the file has no resource '{unknown}'");
        }
        wanted.retain(|resource| keys.is_empty() || keys.contains(&resource.key));
        let (mut owners, inventory) = (std::collections::HashMap::new(), self.inventory().await?);
        for other in Self::list(&self.client, &self.group).all().await? {
            let (id, record): (ResourceId, StackRecord) =
                serde_json::from_value(serde_json::json!([other["id"], other["properties"]]))?;
            owners.extend(
                record
                    .members
                    .into_iter()
                    .filter(|member| (member.pending.is_none() || id != self.id) && !member.is_superseded(&inventory))
                    .map(|member| (member.id, id.clone())),
            );
        }
        let mut adopted = Vec::new();
        for resource in wanted.iter().filter(|resource| owners.get(&resource.id) != Some(&self.id)) {
            if let Some(owner) = owners.get(&resource.id) {
                bail!("{} belongs to the stack '{}'; detach it there with --retain first", resource.id, owner.name());
            }
            let exists = self.client.get::<Value>(&resource.id, &resource.version).await?.is_some();
            ensure!(exists || keys.is_empty(), "{} does not exist, so there is nothing to import", resource.id);
            let member = resource.member(&[]);
            adopted.extend(exists.then(|| Member { created_time: member.listed_since(&inventory), ..member }));
        }
        let mut holder = Holder::acquire(self, None).await?;
        let (ids, status): (Vec<_>, _) =
            (adopted.iter().map(|member| member.id.clone()).collect(), holder.previous_status);
        holder.record.members.retain(|member| !ids.contains(&member.id));
        holder.record.members.extend(adopted);
        holder.release(status).await?;
        Ok(ids)
    }
}
