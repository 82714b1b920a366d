//! Stacks: many resources deployed as one, with a plan first.
//!
//! The engine runs in the client, with the caller's rights. The server keeps only which resources
//! belong to a stack, and never a value.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! use ucp::stack::{Definition, Deployment, Stack};
//!
//! let client = ucp::Client::from_environment()?;
//! let stack = Stack::new(&client, "dev", "shop")?;
//! let plan = stack.plan(&Deployment::new(Definition::load("shop.yaml".as_ref())?, "shop.yaml")).await?;
//! let outputs = plan.apply(&[], |_| ()).await?;
//! # Ok(()) }
//! ```

mod apply;
mod definition;
mod deployment;
mod diff;
mod graph;
mod package;
mod plan;
mod planning;
mod record;
mod template;

use anyhow::{bail, ensure};
pub use apply::Report;
pub use definition::{Definition, Timeouts};
pub use deployment::Deployment;
pub use diff::FieldChange;
pub use plan::{Action, Plan, Risk, Step};
use record::Holder;
use serde_json::Value;

use crate::arm::{ApiError, Item, ResourceId};
use crate::sdk::client::Client;
pub use crate::sdk::stack_record::{Member, Stack as StackRecord, StackStatus};
pub use package::{Package, Verification};

const RECORD_TYPE: &str = "System.Resources/stacks";

/// One stack in one group. It need not exist yet.
#[derive(Clone)]
pub struct Stack {
    client: Client,
    group: ResourceId,
    id: ResourceId,
}

impl Stack {
    /// The stack `name` in a group.
    pub fn new(client: &Client, group: &str, name: &str) -> Result<Self, ApiError> {
        let group = client.group(group)?;
        Ok(Self { client: client.clone(), id: group.resource(RECORD_TYPE, name)?, group })
    }

    /// The stacks of a plane or group, as the server shows them.
    pub fn list(client: &Client, scope: &ResourceId) -> crate::Pages<Value> {
        client.records(scope, RECORD_TYPE)
    }

    /// The ID of its record.
    pub fn id(&self) -> &ResourceId {
        &self.id
    }

    /// What the server keeps about it.
    pub async fn record(&self) -> anyhow::Result<Option<StackRecord>> {
        Ok(record::read(self).await?.map(|(record, _)| record))
    }

    async fn inventory(&self) -> Result<Vec<Item>, crate::Error> {
        self.client.list(&self.group, None).all().await
    }

    /// What it would take to make the group as a deployment describes it. Nothing is written.
    pub async fn plan(&self, deployment: &Deployment) -> anyhow::Result<Plan> {
        planning::make(self, Some(deployment), &deployment.retain, deployment.timeouts).await
    }

    /// What it would take to delete every member, but those with these keys, and the stack itself.
    pub async fn plan_destroy(&self, retain: &[String], timeouts: Timeouts) -> anyhow::Result<Plan> {
        planning::make(self, None, retain, timeouts).await
    }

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
