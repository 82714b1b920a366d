//! Which stack is meant, and the client that reaches it.

use serde_json::Value;

use crate::arm::{ApiError, Item, ResourceId};
use crate::sdk::client::Client;

const RECORD_TYPE: &str = "System.Resources/stacks";

/// One stack in one group. It need not exist yet.
#[derive(Clone)]
pub struct Stack {
    pub(super) client: Client,
    pub(super) group: ResourceId,
    pub(super) id: ResourceId,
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

    /// Another group of the stack's subscription or plane; or, for `SUBSCRIPTION/GROUP`, of that subscription.
    pub(super) fn sibling_group(&self, name: &str) -> Result<ResourceId, ApiError> {
        match self.group.subscription_name() {
            Some(subscription) => self.client.in_subscription(subscription)?.group(name),
            None => self.client.group(name),
        }
    }

    pub(super) async fn inventory(&self) -> Result<Vec<Item>, crate::Error> {
        self.client.list(&self.group, None).all().await
    }
}
