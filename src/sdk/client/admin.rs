//! Groups, providers and `ucp`'s other records.

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::connection::Client;
use super::operation::Operation;
use super::outcome::{Error, found};
use super::pages::Pages;
use super::questions::parameter;
use crate::arm::query::escape;
use crate::arm::{ApiError, OpenOperation, ResourceId, Tags};
use crate::sdk::registration::REGISTRY;
use crate::sdk::summary::{DeletionPreview, ProviderSummary};
use crate::sdk::violation::Violation;

/// What a sweep may do beyond its usual work.
#[derive(Clone, Copy, Debug, Default)]
pub struct SyncOptions {
    /// Remove rows however many the provider no longer has.
    pub force: bool,
    /// Create the groups of resources that have none.
    pub create_groups: bool,
}

impl Client {
    /// One of `ucp`'s own records: a group, a lock, a role assignment, a webhook and so on.
    pub async fn record(&self, id: &ResourceId) -> Result<Option<Value>, Error> {
        found(self.call(Method::GET, &id.url_path(), None).await)
    }

    /// An OpenAPI document of a provider's types: those that have `version`, or else each in its default version.
    pub async fn provider_openapi(&self, namespace: &str, version: Option<&str>) -> Result<Value, Error> {
        let pairs = version.map(|version| ("version", version));
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        self.call(Method::GET, &format!("{}/openapi?{query}", self.registration(namespace)?.url_path()), None).await
    }

    /// Creates or replaces a record.
    pub async fn put_record(&self, id: &ResourceId, properties: Value) -> Result<Value, Error> {
        self.call(Method::PUT, &id.url_path(), Some(&json!({"location": "global", "properties": properties}))).await
    }

    /// Deletes a record; a group only if it is empty. Returns whether there was one.
    pub async fn delete_record(&self, id: &ResourceId) -> Result<bool, Error> {
        let would_cascade = id.subscription_key().is_some() && id.group_key() == Some(id.key());
        let query = if would_cascade { "?cascade=false" } else { "" };
        Ok(self.send(Method::DELETE, &format!("{}{query}", id.url_path()), None).await?.status() == 200)
    }

    /// The records of a type, such as `System.Authorization/locks`, at and below a scope.
    pub fn records(&self, scope: &ResourceId, record_type: &str) -> Pages<Value> {
        self.pages(format!("{}/providers/{record_type}?$top=1000", scope.url_path()))
    }

    /// The existing resources that break a policy.
    pub fn violations(&self, policy: &ResourceId) -> Pages<Violation> {
        self.pages(format!("{}/violations", policy.url_path()))
    }

    /// The subscriptions in which the caller has a role.
    pub fn subscriptions(&self) -> Pages<Value> {
        self.pages("/subscriptions?$top=1000".into())
    }

    /// The groups of its scope. A plane's include those of its subscriptions.
    pub fn groups(&self) -> Pages<Value> {
        self.groups_matching(None)
    }

    /// Those of them that match a `$filter`.
    pub fn groups_matching(&self, filter: Option<&str>) -> Pages<Value> {
        self.pages(format!("{}/resourcegroups?$top=1000{}", self.scope().url_path(), parameter("$filter", filter)))
    }

    /// Creates a group, or replaces its tags.
    pub async fn create_group(&self, name: &str, tags: &Tags) -> Result<Value, Error> {
        self.call(Method::PUT, &self.group(name)?.url_path(), Some(&json!({"location": "global", "tags": tags}))).await
    }

    /// What [`Self::delete_group`] would do.
    pub async fn preview_deletion(
        &self,
        group: &ResourceId,
        allow_removal: &[ResourceId],
    ) -> Result<DeletionPreview, Error> {
        // Every release has this one dry run.
        let target = format!("{}?cascade=true&dryRun=true", group.url_path());
        let mut client = self.clone();
        client.is_dry_run = false;
        client.call(Method::DELETE, &target, Some(&json!({"allowRemoval": allow_removal}))).await
    }

    /// Deletes a group with everything in it.
    pub async fn delete_group(&self, group: &ResourceId, allow_removal: &[ResourceId]) -> Result<Operation, Error> {
        self.cascade(group, json!({"allowRemoval": allow_removal})).await
    }

    /// Deletes a group, but nothing that `preview` did not cover. If the group holds more, this call or
    /// its operation fails with `PreviewOutdated`.
    pub async fn delete_previewed_group(
        &self,
        group: &ResourceId,
        preview: &DeletionPreview,
        allow_removal: &[ResourceId],
    ) -> Result<Operation, Error> {
        self.cascade(group, json!({"allowRemoval": allow_removal, "digest": preview.digest})).await
    }

    async fn cascade(&self, group: &ResourceId, body: Value) -> Result<Operation, Error> {
        let reply = self.send(Method::DELETE, &format!("{}?cascade=true", group.url_path()), Some(&body)).await?;
        Ok(Operation::new(self, Method::DELETE, group, group.url_path().into(), reply))
    }

    /// The ID of a provider's registration.
    pub fn registration(&self, namespace: &str) -> Result<ResourceId, ApiError> {
        self.plane.resource(REGISTRY.trim_start_matches("providers/"), namespace)
    }

    /// The plane's providers.
    pub fn providers(&self) -> Pages<ProviderSummary> {
        self.pages(format!("{}/providers", self.plane.url_path()))
    }

    /// One provider.
    pub async fn provider(&self, namespace: &str) -> Result<ProviderSummary, Error> {
        self.call(Method::GET, &format!("{}/providers/{}", self.plane.url_path(), escape(namespace)), None).await
    }

    /// Sweeps a provider now.
    pub async fn sync(
        &self,
        namespace: &str,
        SyncOptions { force, create_groups }: SyncOptions,
    ) -> Result<Operation, Error> {
        let id = self.registration(namespace)?;
        let target = format!("{}/sync?force={force}&createGroups={create_groups}", id.url_path());
        let reply = self.send(Method::POST, &target, None).await?;
        Ok(Operation::new(self, Method::POST, &id, id.url_path().into(), reply))
    }

    /// Drops every row of a provider that is gone for good. Returns how many.
    pub async fn forget_provider(&self, namespace: &str) -> Result<u64, Error> {
        let answer: Value =
            self.call(Method::POST, &format!("{}/forget", self.registration(namespace)?.url_path()), None).await?;
        Ok(answer["forgotten"].as_u64().unwrap_or_default())
    }

    /// Its scope's open and recently failed operations.
    pub fn operations(&self) -> Pages<OpenOperation> {
        self.pages(format!("{}/operations?$top=1000", self.scope().url_path()))
    }

    /// Stops the deletion of a group.
    pub async fn cancel(&self, operation: &str) -> Result<(), Error> {
        let target = format!("{}/operations/{}/cancel", self.plane.url_path(), escape(operation));
        self.send(Method::POST, &target, None).await?;
        Ok(())
    }

    /// Issues a token for the principal `token:{name}`, in place of any that it had.
    pub async fn issue_token(&self, name: &str, expires_at: Option<Timestamp>) -> Result<String, Error> {
        let id = self.plane.resource("System.Authorization/tokens", name)?;
        let target = format!("{}/issue", id.url_path());
        let answer: Value = self.call(Method::POST, &target, Some(&json!({"expiresAt": expires_at}))).await?;
        Ok(answer["token"].as_str().unwrap_or_default().to_owned())
    }

    /// A link that opens the console as this client's principal. It works once, within ten minutes.
    pub async fn console_link(&self) -> Result<String, Error> {
        let answer: Value = self.call(Method::POST, "/sessions/tickets", None).await?;
        let ticket = answer["ticket"].as_str().unwrap_or_default();
        let plane = escape(self.plane.name());
        let subscription = self.scope().subscription_name().map(|name| format!("subscription={}&", escape(name)));
        Ok(format!("{}/console/#/{plane}/groups?{}ticket={ticket}", self.url, subscription.unwrap_or_default()))
    }
}
