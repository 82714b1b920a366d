//! Providers' resources, and the inventory of them.

use http::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::connection::Client;
use super::operation::Operation;
use super::outcome::{Error, decode, found, successful};
use super::pages::Pages;
use crate::arm::query::{ALLOW_REMOVAL, escape};
use crate::arm::{ApiError, Event, Item, ResourceId, header};
use crate::sdk::resource::{CAN_KEEP_DATA, has_ability};

/// What a write may say besides its body.
#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    /// The stateful resources that it may destroy.
    pub allow_removal: Vec<ResourceId>,
    /// Write only if this is still the resource's ETag.
    pub if_match: Option<String>,
    /// Write only if the resource does not exist.
    pub only_if_absent: bool,
    /// On a DELETE, drop only the resource and keep what it stands for. Refused unless its provider can.
    pub keep_data: bool,
}

/// A resource or record, with the ETag to name in a write that depends on it.
#[derive(Clone, Debug)]
pub struct Versioned {
    /// As the server sent it.
    pub body: Value,
    /// Nothing if its provider has no ETags.
    pub etag: Option<String>,
}

impl WriteOptions {
    fn query(&self) -> String {
        let confirmed = self.allow_removal.iter().map(|id| format!("&{ALLOW_REMOVAL}={}", escape(id.as_str())));
        let mut query: String = confirmed.collect();
        if self.keep_data {
            query.push_str("&removeData=false");
        }
        query
    }
}

impl Client {
    /// The inventory of a plane or group, narrowed by a `$filter`.
    pub fn list(&self, scope: &ResourceId, filter: Option<&str>) -> Pages<Item> {
        self.list_as(scope, filter)
    }

    /// The same, with each item read as a `T`.
    pub fn list_as<T: DeserializeOwned>(&self, scope: &ResourceId, filter: Option<&str>) -> Pages<T> {
        let filter = filter.map(|filter| format!("&$filter={}", escape(filter))).unwrap_or_default();
        self.pages(format!("{}/resources?$top=1000{filter}", scope.url_path()))
    }

    /// The plane whose inventory has a resource. One of another type of plane can only be stapled in this client's.
    fn plane_listing(&self, id: &ResourceId) -> ResourceId {
        if id.is_in_radius_plane() { id.plane() } else { self.plane.clone() }
    }

    /// The events of one resource, newest first.
    pub fn history(&self, id: &ResourceId) -> Pages<Event> {
        self.pages(format!("{}/history?resourceId={}", self.plane_listing(id).url_path(), escape(id.as_str())))
    }

    /// Asks the provider now, and returns the row as it then is.
    pub async fn refresh(&self, id: &ResourceId) -> Result<Option<Item>, Error> {
        let mut answer = self.repair("refresh", id).await?;
        Ok(serde_json::from_value(answer["item"].take()).ok())
    }

    /// Drops a row and those below it, and leaves the resources alone. Returns how many.
    pub async fn forget(&self, id: &ResourceId) -> Result<u64, Error> {
        Ok(self.repair("forget", id).await?["forgotten"].as_u64().unwrap_or_default())
    }

    async fn repair(&self, how: &str, id: &ResourceId) -> Result<Value, Error> {
        let target =
            format!("{}/resources/{how}?resourceId={}", self.plane_listing(id).url_path(), escape(id.as_str()));
        self.call(Method::POST, &target, None).await
    }

    /// The version to use for a resource when none is given: its type's default, or its only one.
    pub async fn default_version(&self, id: &ResourceId) -> Result<String, Error> {
        if !id.is_in_radius_plane() {
            let message = format!("{} has no default API versions; give one with --api-version.", id.plane());
            return Err(ApiError::bad_request(message).into());
        }
        let summary = self.in_plane(id.plane().name())?.provider(id.namespace()).await?;
        Ok(summary.default_version(id)?.to_owned())
    }

    /// A resource, from its provider; nothing if it is absent.
    pub async fn get<T: DeserializeOwned>(&self, id: &ResourceId, version: &str) -> Result<Option<T>, Error> {
        found(self.call(Method::GET, &id.target(version), None).await)
    }

    /// The same, with its ETag.
    pub async fn get_versioned(&self, id: &ResourceId, version: &str) -> Result<Option<Versioned>, Error> {
        let Some(reply) = found(self.send(Method::GET, &id.target(version), None).await)? else { return Ok(None) };
        let body: Value = decode(&reply)?;
        let etag = header::text(reply.headers(), &http::header::ETAG).or(body["etag"].as_str()).map(String::from);
        Ok(Some(Versioned { body, etag }))
    }

    /// Creates or replaces a resource.
    pub async fn put(
        &self,
        id: &ResourceId,
        version: &str,
        body: &Value,
        options: &WriteOptions,
    ) -> Result<Operation, Error> {
        self.write(Method::PUT, id, id, version, Some(body), options).await
    }

    /// Changes part of a resource.
    pub async fn patch(
        &self,
        id: &ResourceId,
        version: &str,
        body: &Value,
        options: &WriteOptions,
    ) -> Result<Operation, Error> {
        self.write(Method::PATCH, id, id, version, Some(body), options).await
    }

    /// Deletes a resource.
    pub async fn delete(&self, id: &ResourceId, version: &str, options: &WriteOptions) -> Result<Operation, Error> {
        if options.keep_data {
            // Any other provider would ignore the parameter, and destroy the data.
            let summary = self.in_plane(id.plane().name())?.provider(id.namespace()).await?;
            let declared = summary.type_of(id)?.api_versions.get(version);
            let can_keep_data = declared.is_some_and(|version| has_ability(&version.schema, CAN_KEEP_DATA));
            if !can_keep_data {
                let message = format!("{} cannot keep its data when it is deleted.", id.resource_type());
                return Err(ApiError::bad_request(message).into());
            }
        }
        self.write(Method::DELETE, id, id, version, None, options).await
    }

    /// POSTs an action.
    pub async fn invoke(&self, id: &ResourceId, version: &str, action: &str, body: &Value) -> Result<Operation, Error> {
        let target = id.join(action)?;
        if target.name() != action {
            return Err(ApiError::bad_request(format!("'{action}' is not the name of an action.")).into());
        }
        self.write(Method::POST, &target, id, version, Some(body), &WriteOptions::default()).await
    }

    async fn write(
        &self,
        method: Method,
        target: &ResourceId,
        id: &ResourceId,
        version: &str,
        body: Option<&Value>,
        options: &WriteOptions,
    ) -> Result<Operation, Error> {
        let mut headers = Vec::new();
        if let Some(etag) = &options.if_match {
            headers.push(("if-match", etag.as_str()));
        }
        if options.only_if_absent {
            headers.push(("if-none-match", "*"));
        }
        let reply = self.exchange(method.clone(), &(target.target(version) + &options.query()), &headers, body).await?;
        Ok(Operation::new(self, method, id, id.target(version), successful(reply)?))
    }
}
