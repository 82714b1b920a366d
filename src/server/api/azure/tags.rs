//! The tags of a subscription, group or resource, as a resource of their own.
//!
//! A change reads the tags, and then PATCHes their owner as the caller would, so it passes every check of a write.

use std::sync::Arc;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_MATCH};
use http::{HeaderValue, Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::arm::message::{self, JSON, Reply, to_json};
use crate::arm::query::{API_VERSION, escape};
use crate::arm::{ApiError, ErrorDetail, Path, ResourceId, Tags, null_as_default, precondition};
use crate::server::api::records;
use crate::server::model::keys::{is_reserved_namespace, provider_key};
use crate::server::model::record::Kind;
use crate::server::proxy::{Call, Proxy, gateway};

const TYPE: &str = "Microsoft.Resources/tags";
/// How often a change is made again when another write comes between its read and its PATCH.
const ATTEMPTS: usize = 10;

#[derive(Clone, Copy, Default, Deserialize)]
enum Operation {
    #[default]
    Replace,
    Merge,
    Delete,
}

#[derive(Default, Deserialize)]
struct Wish {
    #[serde(default)]
    operation: Operation,
    properties: Tagged,
}

#[derive(Default, Deserialize)]
struct Tagged {
    #[serde(default, deserialize_with = "null_as_default")]
    tags: Tags,
}

impl Wish {
    fn of(call: &Call) -> Result<Self, ApiError> {
        if call.method == Method::DELETE {
            return Ok(Self::default());
        }
        let mut body: serde_json::Map<_, _> = message::parse(&call.body)?;
        body.retain(|name, _| !["id", "name", "type"].contains(&name.as_str()));
        if call.method == Method::PATCH && !body.contains_key("operation") {
            return Err(message::invalid("operation must be Merge, Replace or Delete.").about("operation"));
        }
        message::convert_exactly(body.into(), "")
    }

    /// Names ignore letter case. To delete a tag, its value must match too, unless none is given.
    fn apply(&self, mut tags: Tags) -> Tags {
        let given = &self.properties.tags;
        let by_name: Tags = given.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect();
        let given_for = |name: &String| by_name.get(&name.to_lowercase());
        match self.operation {
            Operation::Replace => tags.clone_from(given),
            Operation::Merge => {
                tags.retain(|name, _| given_for(name).is_none());
                tags.extend(given.clone());
            }
            Operation::Delete => {
                tags.retain(|name, value| given_for(name).is_none_or(|given| !given.is_empty() && given != value));
            }
        }
        tags
    }
}

/// What the tags at this path are on.
pub fn owner(path: &Path) -> Result<ResourceId, ApiError> {
    let id = ResourceId::try_from(path.clone())?;
    let has_such_tags = |owner: &ResourceId| !is_reserved_namespace(owner.namespace());
    id.parent().filter(has_such_tags).ok_or_else(|| ApiError::not_found(&id))
}

/// The owner of the tags, as it was read.
struct Found {
    resource: Value,
    etag: Option<HeaderValue>,
    /// The API version that a provider's resource was read in.
    version: String,
}

async fn read(proxy: &Proxy, call: &Call, owner: &ResourceId) -> Result<Found, ApiError> {
    let (reply, version) = match Kind::of(owner) {
        Some(kind) => (records::get(&proxy.store, call, kind, owner).await?, String::new()),
        None => read_resource(proxy, call, owner).await?,
    };
    if !reply.status().is_success() {
        return Err(ApiError {
            status: reply.status(),
            detail: ErrorDetail::from_reply(reply.status(), reply.body()).into(),
        });
    }
    let resource = crate::arm::json::decode(reply.body()).map_err(unreadable)?;
    Ok(Found { resource, etag: reply.headers().get(ETAG).cloned(), version })
}

/// The `api-version` of the call is that of Azure's tags, so the type's preferred one is used.
async fn read_resource(proxy: &Proxy, call: &Call, id: &ResourceId) -> Result<(Reply, String), ApiError> {
    let found = proxy.store.look_up(|catalog| {
        call.caller.require(catalog, id, "read")?;
        let versions = catalog.versions_by_preference(&provider_key(id), id.route_key().1);
        let version = versions.into_iter().next().unwrap_or_default();
        Ok((catalog.route(id, &version)?, version))
    });
    let (route, version) = found.await?;
    let mut request = proxy.own_get(&id.target(&version), &call.origin)?;
    Ok((proxy.upstream.call(&route, &mut request, proxy.deadline()).await?, version))
}

fn unreadable(_: impl std::error::Error) -> ApiError {
    ApiError::new(StatusCode::BAD_GATEWAY, "BadGateway", "The provider's reply is not a resource with tags of text.")
}

/// The merge patch that repeats the field at the end of these names, or the whole list that it lies in.
fn patch_repeating<'a>(holder: &Value, mut names: impl Iterator<Item = &'a str>) -> Value {
    let Some(name) = names.next().filter(|_| holder.is_object()) else { return holder.clone() };
    match &holder[name] {
        Value::Null => json!({}),
        inner => json!({name: patch_repeating(inner, names)}),
    }
}

async fn patch(
    proxy: &Arc<Proxy>,
    call: &Call,
    owner: &ResourceId,
    found: &Found,
    tags: Value,
) -> Result<Reply, ApiError> {
    let mut body = json!({"tags": tags});
    // A provider may replace a stateful resource whose PATCH leaves these out.
    let kept = proxy.store.catalog().stateful(owner).unwrap_or_default().to_vec();
    for path in kept.iter().filter(|path| path.split('.').next() != Some("tags")) {
        json_patch::merge(&mut body, &patch_repeating(&found.resource, path.split('.')));
    }
    let query = format!("{API_VERSION}={}&{}", escape(&found.version), call.query().without(&[API_VERSION]));
    let query = query.trim_end_matches('&').to_owned();
    let mut patch = Call { method: Method::PATCH, query, body: to_json(&body).into(), ..call.clone() };
    patch.headers.insert(CONTENT_TYPE, JSON);
    if let Some(etag) = found.etag.as_ref().filter(crate::arm::precondition::is_strong) {
        patch.headers.insert(IF_MATCH, etag.clone());
    }
    match Kind::of(owner) {
        Some(kind) => records::put(proxy, &patch, kind, owner).await,
        None => gateway::write_as_caller(proxy, patch, owner).await,
    }
}

fn view(owner: &ResourceId, tags: &Tags) -> Value {
    json!({"id": format!("{owner}/providers/{TYPE}/default"), "name": "default", "type": TYPE, "properties": {"tags": tags}})
}

pub async fn get(proxy: &Proxy, call: &Call, owner: &ResourceId) -> Result<Reply, ApiError> {
    let found = read(proxy, call, owner).await?;
    Ok(message::ok(&view(owner, &Tagged::deserialize(&found.resource).map_err(unreadable)?.tags)))
}

pub async fn change(proxy: &Arc<Proxy>, call: &Call, owner: &ResourceId) -> Result<Reply, ApiError> {
    proxy.store.look_up(|catalog| call.caller.require(catalog, owner, "write")).await?;
    let wish = Wish::of(call)?;
    let turn = tokio::time::timeout_at(proxy.deadline(), proxy.tag_turns.of(owner.key()).lock_owned()).await;
    let _turn =
        turn.map_err(|_| ApiError::unavailable("ServerBusy", "Other changes of these tags are still running."))?;
    let mut does_provider_merge = false;
    for _ in 0..ATTEMPTS {
        let found = read(proxy, call, owner).await?;
        if !does_provider_merge {
            let etag = found.etag.as_ref().and_then(|etag| etag.to_str().ok());
            precondition::check(&call.headers, Some(etag.unwrap_or_default()))?;
        }
        let earlier = Tagged::deserialize(&found.resource).map_err(unreadable)?.tags;
        let wanted = wish.apply(earlier.clone());
        let removed: Vec<_> = earlier.into_keys().filter(|name| !wanted.contains_key(name)).collect();
        let mut sent = json!(wanted);
        if does_provider_merge {
            for name in &removed {
                sent[name] = Value::Null;
            }
        }
        let reply = patch(proxy, call, owner, &found, sent).await.unwrap_or_else(Into::into);
        if reply.status() == StatusCode::PRECONDITION_FAILED {
            continue;
        }
        if !reply.status().is_success() {
            return Ok(reply);
        }
        let shown = match tags_shown_by(&reply) {
            Some(shown) => shown,
            None if removed.is_empty() || reply.status() == StatusCode::ACCEPTED => wanted,
            None => Tagged::deserialize(&read(proxy, call, owner).await?.resource).map_err(unreadable)?.tags,
        };
        // ARM's PATCH replaces the tags, but some providers merge them, and drop only those that are set to null.
        let has_kept_some = removed.iter().any(|name| shown.contains_key(name));
        if has_kept_some && !does_provider_merge {
            does_provider_merge = true;
            continue;
        }
        return Ok(with_view(reply, owner, &shown));
    }
    Err(ApiError::conflict("Conflict", format!("{owner} keeps changing. Try again.")).about(owner))
}

fn tags_shown_by(reply: &Reply) -> Option<Tags> {
    if reply.status() == StatusCode::ACCEPTED {
        return None;
    }
    let resource: Value = crate::arm::json::decode(reply.body()).ok()?;
    Tags::deserialize(&resource["tags"]).ok()
}

/// The provider's poll headers stay, so that the client waits for a change that is still running.
fn with_view(mut reply: Reply, owner: &ResourceId, tags: &Tags) -> Reply {
    if reply.status() != StatusCode::ACCEPTED {
        *reply.status_mut() = StatusCode::OK;
    }
    *reply.body_mut() = to_json(&view(owner, tags)).into();
    reply.headers_mut().remove(CONTENT_LENGTH);
    reply.headers_mut().insert(CONTENT_TYPE, JSON);
    reply
}
