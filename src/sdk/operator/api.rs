//! One resource type, as an operator uses it.

use std::marker::PhantomData;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::arm::{ErrorDetail, ResourceId};
use crate::sdk::client::{Client, Error};
use crate::sdk::resource::Resource;

/// The resources of one type in one plane or group, whose `properties` are a `P`.
pub struct Api<P> {
    pub(super) client: Client,
    pub(super) scope: ResourceId,
    pub(super) resource_type: String,
    version: String,
    properties: PhantomData<fn() -> P>,
}

impl<P> Clone for Api<P> {
    fn clone(&self) -> Self {
        Self::new(&self.client, &self.resource_type, &self.version).within(&self.scope)
    }
}

/// What is to happen after a `reconcile` that worked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Nothing, until the resource changes.
    Done,
    /// Another call after this long, or when the resource changes.
    RequeueAfter(Duration),
}

/// What [`Api::with_finalizer`] asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifecycle {
    /// Make the world as the resource describes it.
    Apply,
    /// Undo that: the resource is being deleted. It may be asked more than once.
    Cleanup,
}

impl<P> Api<P> {
    /// All resources of `Namespace/type` in the client's plane or subscription.
    pub fn new(client: &Client, resource_type: &str, api_version: &str) -> Self {
        Self {
            client: client.clone(),
            scope: client.scope().clone(),
            resource_type: resource_type.to_owned(),
            version: api_version.to_owned(),
            properties: PhantomData,
        }
    }

    /// Only those in one group.
    pub fn within(self, group: &ResourceId) -> Self {
        Self { scope: group.clone(), ..self }
    }

    /// A resource as its provider has it now.
    pub async fn get(&self, id: &ResourceId) -> Result<Option<Resource<P>>, Error>
    where
        P: DeserializeOwned,
    {
        self.client.get(id, &self.version).await
    }

    pub(super) async fn get_untyped(&self, id: &ResourceId) -> Result<Option<Value>, Error> {
        self.client.get(id, &self.version).await
    }

    /// Sets `properties.status`, and ends as `Succeeded` a write that waits for the operator.
    pub async fn succeed(&self, resource: &Resource<P>, status: impl Serialize) -> Result<(), Error> {
        self.report(resource, json!({"status": status, "provisioningState": "Succeeded"})).await
    }

    /// Ends as `Failed` a write that waits for the operator.
    pub async fn fail(&self, resource: &Resource<P>, error: ErrorDetail) -> Result<(), Error> {
        self.report(resource, json!({"provisioningState": "Failed", "error": error})).await
    }

    /// Sets `properties.status`, and leaves the state as it is.
    pub async fn set_status(&self, resource: &Resource<P>, status: impl Serialize) -> Result<(), Error> {
        self.report(resource, json!({"status": status})).await
    }

    /// A report that changes nothing is not sent, since its event would wake the operator again, for ever.
    /// One about an older generation is dropped, since the newer one is about to be reconciled.
    async fn report(&self, resource: &Resource<P>, mut report: Value) -> Result<(), Error> {
        let Some(current) = self.get_untyped(&resource.id).await? else { return Ok(()) };
        let known = [
            ("status", &current["properties"]["status"]),
            ("provisioningState", &current["properties"]["provisioningState"]),
            ("error", &current["provisioningError"]),
        ];
        let is_replaced = current["systemData"]["createdAt"] != resource.system_data["createdAt"];
        let is_overtaken = current.get("deletionTime").is_some() && resource.deletion_time.is_none();
        let is_unchanged = known.iter().all(|(name, value)| report.get(name).is_none_or(|reported| reported == *value));
        if is_replaced || is_overtaken || is_unchanged {
            return Ok(());
        }
        report["generation"] = json!(resource.generation);
        match self.client.invoke(&resource.id, &self.version, "updateStatus", &report).await {
            Err(error) if error.detail().is_some_and(|detail| detail.code == "GenerationChanged") => Ok(()),
            sent => sent.map(drop),
        }
    }

    /// Runs `work` so that every `Apply` is followed by a `Cleanup` before the resource can go, even
    /// if the operator is down when it is deleted. The finalizer `name` is added before the first
    /// `Apply`, and removed after a `Cleanup` that returns [`Action::Done`].
    pub async fn with_finalizer<E: From<Error>, F: Future<Output = Result<Action, E>>>(
        &self,
        resource: &Resource<P>,
        name: &str,
        work: impl FnOnce(Lifecycle) -> F,
    ) -> Result<Action, E> {
        let is_held = resource.finalizers.iter().any(|held| held == name);
        let finalizer = json!({"name": name});
        if resource.deletion_time.is_none() {
            if !is_held {
                self.client.invoke(&resource.id, &self.version, "addFinalizer", &finalizer).await?;
            }
            return work(Lifecycle::Apply).await;
        }
        if !is_held {
            return Ok(Action::Done);
        }
        let action = work(Lifecycle::Cleanup).await?;
        if action == Action::Done {
            self.client.invoke(&resource.id, &self.version, "removeFinalizer", &finalizer).await?;
        }
        Ok(action)
    }
}
