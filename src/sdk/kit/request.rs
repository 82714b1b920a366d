//! A request as a provider sees it.

use bytes::Bytes;
use http::{HeaderMap, Method};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::arm::{ApiError, ResourceId, Tags, header, message, precondition};
use crate::sdk::resource::{Properties, Resource, STATE};

/// What clients send back from a GET.
const ECHOED: [&str; 9] =
    ["id", "name", "type", "etag", "generation", "finalizers", "deletionTime", "provisioningError", "systemData"];
/// The rest of ARM's envelope, for which a [`Resource`] has no room.
const NOT_KEPT: [&str; 6] = ["kind", "sku", "plan", "identity", "zones", "managedBy"];

/// One call to a provider.
#[derive(Clone)]
pub struct Request {
    /// The resource or, for a list, the collection.
    pub id: ResourceId,
    /// The `api-version` of the call.
    pub api_version: String,
    pub(crate) method: Method,
    pub(crate) query: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Request {
    /// What the client put before the ID.
    pub(super) fn root(&self) -> &str {
        let referer = header::text(&self.headers, &http::header::REFERER).unwrap_or_default();
        crate::arm::split_at_id(referer).map_or("", |(root, _)| root)
    }

    /// Who called `ucp`.
    pub fn principal(&self) -> &str {
        header::text(&self.headers, &header::PRINCIPAL).unwrap_or_default()
    }

    /// Whether the caller confirmed to `ucp` that this resource's data may be destroyed, or the resource has opted out.
    pub fn is_removal_allowed(&self) -> bool {
        self.headers.contains_key(header::REMOVAL_ALLOWED)
    }

    /// Whether the caller asks only whether this would work. Only a type that says `dryRun: true` gets such calls,
    /// and it must change nothing.
    pub fn is_dry_run(&self) -> bool {
        crate::arm::query::Query(&self.query).is_dry_run() != Ok(false)
    }

    /// Whether this is a PATCH, which changes only what its body names.
    pub fn is_patch(&self) -> bool {
        self.method == Method::PATCH
    }

    /// A query parameter that is `true` or `false`.
    pub fn flag(&self, name: &str) -> Result<Option<bool>, ApiError> {
        crate::arm::query::Query(&self.query).flag(name)
    }

    /// The body. A 400 names the field that does not fit.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        message::parse(if self.body.is_empty() { b"{}" } else { &self.body })
    }

    /// The PUT of this body to the same resource, for an action that previews one.
    pub fn with_body(&self, body: &Value) -> Self {
        Self { method: Method::PUT, body: body.to_string().into(), ..self.clone() }
    }

    /// Checks `If-Match` and `If-None-Match` against the resource as it is now.
    pub fn check(&self, current: Option<&Resource>) -> Result<(), ApiError> {
        precondition::check(&self.headers, current.map(|current| current.etag.as_deref().unwrap_or_default()))
    }

    /// The resource that this PUT or PATCH asks for, in the state `Succeeded`. It checks the preconditions,
    /// so call it under the same lock as the write of the result. Read ARM's `sku`, `kind` and the like with
    /// [`Self::json`], if you take them.
    pub fn apply(&self, current: Option<&Resource>) -> Result<Resource, ApiError> {
        self.apply_but_for(&NOT_KEPT, current)
    }

    /// The same, for a provider that keeps nothing else of the body, and so refuses it.
    pub(crate) fn apply_whole(&self, current: Option<&Resource>) -> Result<Resource, ApiError> {
        self.apply_but_for(&[], current)
    }

    fn apply_but_for(&self, read_elsewhere: &[&str], current: Option<&Resource>) -> Result<Resource, ApiError> {
        #[derive(Deserialize)]
        struct Body {
            location: Option<String>,
            tags: Option<Tags>,
            properties: Option<Properties>,
            #[serde(flatten)]
            others: Properties,
        }
        let is_patch = self.is_patch();
        if is_patch && current.is_none() {
            return Err(ApiError::not_found(&self.id));
        }
        self.check(current)?;
        let Body { location, tags, properties, others } = message::convert(message::parse_exact(&self.body)?, "")?;
        // A misspelled `properties` would otherwise wipe them.
        let is_unset = |name: &str| NOT_KEPT.contains(&name) && others[name].is_null();
        let is_harmless = |name: &str| ECHOED.contains(&name) || read_elsewhere.contains(&name) || is_unset(name);
        if let Some(unknown) = others.keys().find(|name| !is_harmless(name)) {
            return Err(message::invalid(format!(
                "A resource has no field '{unknown}'; its own fields go under 'properties'."
            )));
        }
        let base = if is_patch { current } else { None };
        let mut properties = Value::Object(properties.unwrap_or_default());
        if let Some(base) = base {
            let patch = std::mem::replace(&mut properties, base.properties.clone().into());
            json_patch::merge(&mut properties, &patch);
        }
        let id = current.map_or(&self.id, |current| &current.id).clone();
        let mut resource = Resource {
            name: id.name().to_owned(),
            resource_type: id.resource_type(),
            id,
            location: location.or_else(|| current?.location.clone()).or(Some("global".into())),
            tags: tags.or_else(|| Some(base?.tags.clone())).unwrap_or_default(),
            etag: None,
            generation: 0,
            finalizers: current.map(|current| current.finalizers.clone()).unwrap_or_default(),
            deletion_time: None,
            provisioning_error: None,
            system_data: self.system_data(current).into(),
            properties: if let Value::Object(properties) = properties { properties } else { Properties::new() },
        };
        resource.set_state("Succeeded");
        resource.count_generation(current);
        Ok(resource)
    }

    fn system_data(&self, current: Option<&Resource>) -> Properties {
        let who = Value::from(self.principal());
        let now = Value::from(jiff::Timestamp::now().to_string());
        let mut data = current.and_then(|current| current.system_data.as_object()).cloned().unwrap_or_default();
        if data.is_empty() {
            data.insert("createdAt".into(), now.clone());
            data.insert("createdBy".into(), who.clone());
        }
        data.insert("lastModifiedAt".into(), now);
        data.insert("lastModifiedBy".into(), who);
        data
    }
}

impl Resource {
    pub(super) fn reply(&self, status: http::StatusCode) -> message::Reply {
        let mut reply = message::json(status, self);
        if let Some(etag) = &self.etag {
            message::set(reply.headers_mut(), http::header::ETAG, etag);
        }
        reply
    }

    /// Sets `generation` to that of `previous`, plus one if what clients write differs from it.
    pub fn count_generation(&mut self, previous: Option<&Self>) {
        fn written(resource: &Resource) -> impl Iterator<Item = (&String, &Value)> {
            resource.properties.iter().filter(|(name, _)| *name != STATE && *name != "status")
        }
        let differs = |previous: &Self| previous.location != self.location || written(previous).ne(written(self));
        self.generation = previous.map_or(1, |previous| previous.generation + u64::from(differs(previous)));
    }
}
