//! The step of a write that holds its body to the API version's schema, when an outside provider serves it.
//! The built-in provider does the same as it decides.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::write::Write;
use super::{Call, Proxy};
use crate::arm::message::{convert, invalid, parse_unambiguous};
use crate::arm::reply::sighting;
use crate::arm::{ApiError, Verb};
use crate::schema::faults::{Fault, refuse};
use crate::schema::sent::{Sent, is_alike};
use crate::sdk::registration::ApiVersion;
use crate::server::compute;
use crate::server::model::catalog::Catalog;
use crate::server::model::record::Record;

/// The ETag of the API version that a body has passed, if one applied.
#[derive(Clone, Copy)]
pub(super) struct Conforming(Option<i64>);

impl Conforming {
    /// Whether the write would still be held to the same schema.
    pub fn holds(self, write: &Write, catalog: &Catalog) -> bool {
        self.0 == applying(write, catalog).map(|version| version.etag)
    }
}

fn applying<'a>(write: &Write, catalog: &'a Catalog) -> Option<&'a Arc<Record>> {
    let has_body = matches!(write.intent.verb, Verb::Put | Verb::Patch);
    if has_body { catalog.enforced_version(&write.resource, &write.intent.version) } else { None }
}

pub(super) async fn check(proxy: &Proxy, call: &Call, write: &Write) -> Result<Conforming, ApiError> {
    loop {
        let version = applying(write, &proxy.store.catalog()).cloned();
        let Some(version) = version else { return Ok(Conforming(None)) };
        let conforming = Conforming(Some(version.etag));
        let Err(refusal) = Box::pin(judge(proxy, call, write, version)).await else { return Ok(conforming) };
        // Another replica may just have loosened the schema.
        proxy.store.refresh().await?;
        let catalog = proxy.store.catalog();
        catalog.check_locks(&write.resource, write.intent.verb)?;
        if conforming.holds(write, &catalog) {
            return Err(refusal);
        }
    }
}

#[derive(Default)]
struct Finding {
    faults: Vec<Fault>,
    needs_old_value: bool,
}

/// The provider is asked for the resource only if the body does not pass by itself, or a rule compares the two.
async fn judge(proxy: &Proxy, call: &Call, write: &Write, version: Arc<Record>) -> Result<(), ApiError> {
    let alone = examine(proxy, call, write, version.clone(), None).await?;
    if alone.faults.is_empty() && !alone.needs_old_value {
        return Ok(());
    }
    match shown(proxy, write).await {
        Ok(Some(shown)) => refuse(&examine(proxy, call, write, version, Some(shown)).await?.faults),
        Err(unreadable) if alone.needs_old_value => Err(unreadable),
        _ => refuse(&alone.faults),
    }
}

async fn examine(
    proxy: &Proxy,
    call: &Call,
    write: &Write,
    version: Arc<Record>,
    shown: Option<Bytes>,
) -> Result<Finding, ApiError> {
    let id = write.resource.clone();
    let schemas = proxy.schemas.clone();
    let body = call.body.clone();
    let is_patch = write.intent.verb == Verb::Patch;
    let bytes = body.len() + shown.as_ref().map_or(0, Bytes::len);
    let work = move || {
        let Some(declared) = version.properties::<ApiVersion>() else { return Ok(Finding::default()) };
        let (properties, is_patch) = match properties_of(&body)? {
            None if is_patch => return Ok(Finding::default()),
            // In a PATCH too, `null` takes them all away.
            None | Some(Value::Null) => (json!({}), false),
            Some(properties) => (properties, is_patch),
        };
        let read_shown = |shown| properties_of(shown).ok().flatten().filter(Value::is_object).unwrap_or(json!({}));
        let shown = shown.as_deref().map(read_shown);
        let compiled = schemas.version(&version, declared);
        let schema = compiled.schema()?;
        let faults = Sent { name: id.name(), properties, is_patch }.faults(schema, shown.as_ref())?;
        Ok(Finding { faults, needs_old_value: schema.needs_old_value(is_patch) })
    };
    compute::run(write.share(), bytes, work).await
}

fn properties_of(body: &[u8]) -> Result<Option<Value>, ApiError> {
    if body.is_empty() {
        return Ok(None);
    }
    let Value::Object(mut envelope) = parse_unambiguous(body)? else { return Err(invalid("It must be an object.")) };
    let properties = envelope.remove("properties");
    if let Some(name) = envelope.keys().find(|name| is_alike(name, "properties")) {
        return Err(invalid(format!("{name}: must be spelled properties.")).about(name));
    }
    match properties {
        None | Some(Value::Object(_) | Value::Null) => Ok(properties),
        Some(other) => convert::<Map<_, _>>(other, "properties").map(|_| None),
    }
}

/// The resource as its provider shows it, unless it is new.
async fn shown(proxy: &Proxy, write: &Write) -> Result<Option<Bytes>, ApiError> {
    let id = &write.resource;
    let is_listed = !proxy.store.reader().await?.rows(std::slice::from_ref(id)).await?.is_empty();
    if !is_listed {
        return Ok(None);
    }
    let route = proxy.store.catalog().route(id, &write.intent.version)?;
    let mut request = proxy.own_get(&id.target(&write.intent.version), &write.intent.origin)?;
    let reply = proxy.upstream.call(&route, &mut request, proxy.deadline()).await?;
    let unreadable = |cause| {
        let message = format!("{id} could not be read, to compare it with what was sent. {cause}");
        ApiError::unavailable("ResourceUnreadable", message)
    };
    let found = sighting(&reply).map_err(|setback| unreadable(setback.error))?;
    Ok(found.map(|_| reply.into_body()))
}
