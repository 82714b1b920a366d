//! The provider kit: implement [`Provider`], and [`Service`] speaks ARM-RPC for it.
//!
//! A write is asynchronous when the resource that it returns is in a state that is not terminal. The
//! operation's status is then read from the resource itself, so it is exactly as durable as that is.

mod provider;
mod request;

pub use provider::{Acted, Deleted, Provider, Written, no_such_action};
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use http::header::{ETAG, IF_NONE_MATCH, LOCATION, REFERER, RETRY_AFTER};
use hyper_util::rt::{TokioIo, TokioTimer};
pub use request::Request;

use tokio::net::TcpListener;

use super::body_budget::{BodyBudget, MAX_REQUEST};
use super::resource::Resource;
use crate::arm::message::{self, Reply, set};
use crate::arm::query::{API_VERSION, Query, escape};
use crate::arm::{ApiError, ErrorDetail, OperationStatus, Page, Path, ResourceId, header, precondition};

/// A page ends early once it is this large, to stay under ARM-RPC's limit on replies.
const PAGE_BYTES: usize = 3 << 20;

/// Serves a [`Provider`] over HTTP.
pub struct Service<P> {
    provider: Arc<P>,
    token: Option<String>,
}

impl<P: Provider> Service<P> {
    /// A service that takes only calls with this bearer token, the one in its location's registration.
    pub fn new(provider: impl Into<Arc<P>>, token: &str) -> Self {
        Self { provider: provider.into(), token: Some(token.to_owned()) }
    }

    /// A service that takes calls from anyone who can reach it.
    pub fn without_token(provider: impl Into<Arc<P>>) -> Self {
        Self { provider: provider.into(), token: None }
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, listener: TcpListener) {
        let (service, body_budget, mut connections) =
            (Arc::new(self), BodyBudget::new(64 * MAX_REQUEST), tokio::task::JoinSet::new());
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let (service, body_budget) = (service.clone(), body_budget.clone());
            let answer = hyper::service::service_fn(move |request: http::Request<hyper::body::Incoming>| {
                let (service, body_budget) = (service.clone(), body_budget.clone());
                // On a task of its own, so that a caller who hangs up cannot stop a write halfway.
                let task = tokio::spawn(async move {
                    let (parts, mut body) = request.into_parts();
                    service.authenticate(&parts.headers)?;
                    service
                        .route(http::Request::from_parts(parts, body_budget.read(&mut body, MAX_REQUEST).await?))
                        .await
                });
                async {
                    Ok::<_, Infallible>(message::streamed(
                        task.await.map_err(ApiError::internal).flatten().unwrap_or_else(Into::into),
                    ))
                }
            });
            let mut http = hyper::server::conn::http1::Builder::new();
            connections.spawn(http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), answer));
            while connections.try_join_next().is_some() {}
        }
    }

    fn authenticate(&self, headers: &http::HeaderMap) -> Result<(), ApiError> {
        if self.token.as_ref().is_none_or(|token| {
            header::bearer(headers).is_some_and(|given| crate::sdk::crypto::same_secret(given, token))
        }) {
            return Ok(());
        }
        Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "InvalidProviderToken",
            "This provider takes calls only from ucp, with the token in its registration.",
        ))
    }

    pub(crate) async fn route(&self, request: http::Request<Bytes>) -> Result<Reply, ApiError> {
        let (parts, body) = request.into_parts();
        let (id, query) =
            (ResourceId::try_from(Path::decode(parts.uri.path())?)?, parts.uri.query().unwrap_or_default().to_owned());
        let api_version = Query(&query).get(API_VERSION)?.unwrap_or_default().into_owned();
        let mut request =
            Request { id: id.clone(), api_version, method: parts.method, query, headers: parts.headers, body };
        match (request.method.as_str(), id.is_collection()) {
            ("GET" | "HEAD", false)
                if id.is_operation() && id.route_key().1 == "locations" && id.scope_key() == id.plane_key() =>
            {
                self.operation(request).await
            }
            ("GET" | "HEAD", false) => {
                let resource = self.provider.get(&request).await?.ok_or_else(|| ApiError::not_found(&id))?;
                let known = header::text(&request.headers, &IF_NONE_MATCH).zip(resource.etag.as_deref());
                Ok(if known.is_some_and(|(known, etag)| precondition::names(known, etag)) {
                    message::empty(StatusCode::NOT_MODIFIED)
                } else {
                    reply(StatusCode::OK, &resource)
                })
            }
            ("GET", true) => self.page(&request).await,
            ("PUT" | "PATCH", false) => {
                let Written { resource, is_new } = self.provider.put(&request).await?;
                let status = match resource.is_running() && request.is_patch() {
                    true => StatusCode::ACCEPTED,
                    false if is_new => StatusCode::CREATED,
                    false => StatusCode::OK,
                };
                Ok(with_poll_urls(reply(status, &resource), &request, &resource))
            }
            ("DELETE", false) => Ok(match self.provider.delete(&request).await? {
                Deleted::Now => message::empty(StatusCode::OK),
                Deleted::Absent => message::empty(StatusCode::NO_CONTENT),
                Deleted::Later(resource) => with_poll_urls(message::empty(StatusCode::ACCEPTED), &request, &resource),
            }),
            ("POST", true) if let Some((resource, name)) = id.split_action() => {
                request.id = resource;
                Ok(match self.provider.action(&request, &name.to_lowercase()).await? {
                    Acted::Now(result) => message::ok(&result),
                    Acted::Later(resource) => with_poll_urls(message::empty(StatusCode::ACCEPTED), &request, &resource),
                })
            }
            _ => Err(ApiError::method_not_allowed(&request.method, id)),
        }
    }

    async fn page(&self, request: &Request) -> Result<Reply, ApiError> {
        let query = Query(&request.query);
        let top = query.top()?;
        let filter = query.filter()?;
        let found = self.provider.list(request, &query.position()?.unwrap_or_default(), top + 1).await?;
        let mut value = Vec::new();
        let mut bytes = 0;
        let mut seen = 0;
        for resource in found.iter().take(top) {
            if bytes >= PAGE_BYTES {
                break;
            }
            seen += 1;
            if filter.as_ref().is_none_or(|filter| filter.matches(&resource.item())) {
                let json = serde_json::value::to_raw_value(resource).map_err(ApiError::internal)?;
                bytes += json.get().len();
                value.push(json);
            }
        }
        let has_more = seen < found.len();
        let last = if has_more { found[..seen].last() } else { None };
        let next_link =
            last.map(|last| query.next_link(&[root(request), &request.id.url_path()].concat(), last.id.key()));
        Ok(message::ok(&Page::new(value, next_link)))
    }

    async fn operation(&self, mut request: Request) -> Result<Reply, ApiError> {
        let (url, query) = (request.id.clone(), request.query.clone());
        let parameter = |name| Query(&query).get(name)?.ok_or_else(|| ApiError::not_found(&url));
        request.id = parameter("resourceId")?.parse()?;
        if request.id.plane_key() != url.plane_key() || request.id.route_key().0 != url.route_key().0 {
            return Err(ApiError::not_found(&url));
        }
        let (is_delete, created) = (parameter("method")? == "DELETE", parameter("created")?);
        let resource = self.provider.get(&request).await?.filter(|resource| incarnation(resource) == created);
        let canceled = |why| Some(ErrorDetail::new("OperationCanceled", why));
        let (status, error) = match &resource {
            None if is_delete => ("Succeeded", None),
            None => ("Canceled", canceled("The resource was deleted meanwhile.")),
            Some(resource) if resource.is_running() => ("InProgress", None),
            Some(resource) if resource.state() != "Succeeded" => (
                resource.state(),
                resource.provisioning_error.clone().or(Some(ErrorDetail::new("Failed", "The operation failed."))),
            ),
            Some(_) if is_delete => ("Canceled", canceled("The resource was written again meanwhile.")),
            Some(_) => ("Succeeded", None),
        };
        let mut answer = match (url.resource_type().to_lowercase().ends_with("/operationresults"), error) {
            (false, error) => message::ok(&OperationStatus {
                name: url.name().into(),
                status: status.into(),
                error,
                ..Default::default()
            }),
            (true, Some(error)) => ApiError { status: StatusCode::CONFLICT, detail: error.into() }.into(),
            (true, None) if status == "InProgress" => message::empty(StatusCode::ACCEPTED),
            (true, None) => resource
                .as_ref()
                .map_or(message::empty(StatusCode::NO_CONTENT), |resource| reply(StatusCode::OK, resource)),
        };
        if status == "InProgress" {
            set(answer.headers_mut(), RETRY_AFTER, "1");
        }
        Ok(answer)
    }
}

/// Tells a resource from a later one of the same name.
fn incarnation(resource: &Resource) -> &str {
    resource.system_data["createdAt"].as_str().unwrap_or("unknown")
}

fn reply(status: StatusCode, resource: &Resource) -> Reply {
    let mut reply = message::json(status, resource);
    resource.etag.iter().for_each(|etag| set(reply.headers_mut(), ETAG, etag));
    reply
}

/// What the client put before `/planes`.
fn root(request: &Request) -> &str {
    header::text(&request.headers, &REFERER).and_then(|url| url.split_once("/planes/")).map_or("", |(root, _)| root)
}

fn with_poll_urls(mut reply: Reply, request: &Request, resource: &Resource) -> Reply {
    if !resource.is_running() {
        return reply;
    }
    let id = &request.id;
    let (operation, provider) =
        (uuid::Uuid::new_v4(), format!("{}{}/providers/{}", root(request), id.plane().url_path(), id.namespace()));
    let (version, created) = (escape(&request.api_version), escape(incarnation(resource)));
    let query = format!(
        "{API_VERSION}={version}&resourceId={}&method={}&created={created}",
        escape(id.as_str()),
        request.method
    );
    set(
        reply.headers_mut(),
        header::ASYNC_OPERATION,
        format!("{provider}/locations/global/operationStatuses/{operation}?{query}"),
    );
    set(reply.headers_mut(), LOCATION, format!("{provider}/locations/global/operationResults/{operation}?{query}"));
    set(reply.headers_mut(), RETRY_AFTER, "1");
    reply
}
