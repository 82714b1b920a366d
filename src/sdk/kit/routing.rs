//! Which call of a provider a request is, and how its result is answered.

use bytes::Bytes;
use http::StatusCode;
use http::header::IF_NONE_MATCH;

use super::operations::{self, with_poll_urls};
use super::provider::{Acted, Deleted, Provider, Written};
use super::request::Request;
use crate::arm::message::{self, Reply};
use crate::arm::query::{API_VERSION, Query};
use crate::arm::{ApiError, Page, Path, ResourceId, header, precondition};
use crate::sdk::resource::Resource;

/// A page ends early once it is this large, to stay under ARM-RPC's limit on replies.
const PAGE_BYTES: usize = 3 << 20;

pub async fn route(provider: &impl Provider, request: http::Request<Bytes>) -> Result<Reply, ApiError> {
    let (parts, body) = request.into_parts();
    let id = ResourceId::try_from(Path::decode(parts.uri.path())?)?;
    let query = parts.uri.query().unwrap_or_default().to_owned();
    let api_version = Query(&query).get(API_VERSION)?.unwrap_or_default().into_owned();
    answer(provider, &Request { id, api_version, method: parts.method, query, headers: parts.headers, body }).await
}

pub async fn answer(provider: &impl Provider, request: &Request) -> Result<Reply, ApiError> {
    let id = &request.id;
    match (request.method.as_str(), id.is_collection()) {
        ("GET" | "HEAD", false) if operations::is_poll_url(id) => operations::poll(provider, request.clone()).await,
        ("GET" | "HEAD", false) => get(provider, request).await,
        ("GET", true) => page(provider, request).await,
        ("PUT" | "PATCH", false) => put(provider, request).await,
        ("DELETE", false) => delete(provider, request).await,
        ("POST", true) if let Some((id, name)) = id.split_action() => {
            act(provider, &Request { id, ..request.clone() }, name).await
        }
        _ => Err(ApiError::method_not_allowed(&request.method, id)),
    }
}

async fn get(provider: &impl Provider, request: &Request) -> Result<Reply, ApiError> {
    let resource = provider.get(request).await?.ok_or_else(|| ApiError::not_found(&request.id))?;
    if let Some(known) = header::text(&request.headers, &IF_NONE_MATCH)
        && let Some(etag) = &resource.etag
        && precondition::names(known, etag)
    {
        return Ok(message::empty(StatusCode::NOT_MODIFIED));
    }
    Ok(resource.reply(StatusCode::OK))
}

async fn put(provider: &impl Provider, request: &Request) -> Result<Reply, ApiError> {
    let Written { resource, is_new } = provider.put(request).await?;
    let is_running_patch = resource.is_running() && request.is_patch();
    let status = if is_running_patch {
        StatusCode::ACCEPTED
    } else if is_new {
        StatusCode::CREATED
    } else {
        StatusCode::OK
    };
    Ok(with_poll_urls(resource.reply(status), request, &resource))
}

async fn delete(provider: &impl Provider, request: &Request) -> Result<Reply, ApiError> {
    match provider.delete(request).await? {
        Deleted::Now => Ok(message::empty(StatusCode::OK)),
        Deleted::Absent => Ok(message::empty(StatusCode::NO_CONTENT)),
        Deleted::Later(resource) => Ok(accepted(request, &resource)),
    }
}

async fn act(provider: &impl Provider, request: &Request, name: &str) -> Result<Reply, ApiError> {
    match provider.action(request, &name.to_lowercase()).await? {
        Acted::Now(result) => Ok(message::ok(&result)),
        Acted::Later(resource) => Ok(accepted(request, &resource)),
    }
}

fn accepted(request: &Request, resource: &Resource) -> Reply {
    with_poll_urls(message::empty(StatusCode::ACCEPTED), request, resource)
}

async fn page(provider: &impl Provider, request: &Request) -> Result<Reply, ApiError> {
    let query = Query(&request.query);
    let top = query.top()?;
    let filter = query.filter()?;
    let after = query.position()?.unwrap_or_default();
    let found = provider.list(request, &after, top + 1).await?;
    let mut value = Vec::new();
    let mut bytes = 0;
    let mut seen = 0;
    for resource in found.iter().take(top) {
        if bytes >= PAGE_BYTES {
            break;
        }
        seen += 1;
        // What the filter leaves out counts too, since a provider may stop listing once it has a page of bytes.
        let json = serde_json::value::to_raw_value(resource).map_err(ApiError::internal)?;
        bytes += json.get().len();
        let is_wanted = filter.as_ref().is_none_or(|filter| filter.matches(&resource.item()));
        if is_wanted {
            value.push(json);
        }
    }
    let has_more = seen < found.len();
    let last = if has_more { found[..seen].last() } else { None };
    let url = [request.root(), &request.id.url_path()].concat();
    let next_link = last.map(|last| query.next_link(&url, last.id.key()));
    Ok(message::ok(&Page::new(value, next_link)))
}
