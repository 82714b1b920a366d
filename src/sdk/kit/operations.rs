//! The URLs of an operation, and its status, which is read from its resource.

use http::StatusCode;
use http::header::{LOCATION, RETRY_AFTER};

use super::provider::Provider;
use super::request::Request;
use crate::arm::message::{self, Reply, set};
use crate::arm::query::{API_VERSION, Query, escape};
use crate::arm::{ApiError, ErrorDetail, OperationStatus, ResourceId, header};
use crate::sdk::resource::Resource;

const RUNNING: &str = "InProgress";

pub fn with_poll_urls(mut reply: Reply, request: &Request, resource: &Resource) -> Reply {
    if !resource.is_running() {
        return reply;
    }
    let id = &request.id;
    let location = format!("{}{}/providers/{}/locations/global", request.root(), id.plane().url_path(), id.namespace());
    let operation = uuid::Uuid::new_v4();
    let version = escape(&request.api_version);
    let subject = escape(id.as_str());
    let created = escape(incarnation(resource));
    let query = format!("{API_VERSION}={version}&resourceId={subject}&method={}&created={created}", request.method);
    let headers = reply.headers_mut();
    set(headers, header::ASYNC_OPERATION, format!("{location}/operationStatuses/{operation}?{query}"));
    set(headers, LOCATION, format!("{location}/operationResults/{operation}?{query}"));
    set(headers, RETRY_AFTER, "1");
    reply
}

pub fn is_poll_url(id: &ResourceId) -> bool {
    id.is_operation() && id.route_key().1 == "locations" && id.scope_key() == id.plane_key()
}

pub async fn poll(provider: &impl Provider, mut request: Request) -> Result<Reply, ApiError> {
    let url = request.id.clone();
    let query = request.query.clone();
    let parameter = |name| Query(&query).get(name)?.ok_or_else(|| ApiError::not_found(&url));
    request.id = parameter("resourceId")?.parse()?;
    let is_same_provider = request.id.plane_key() == url.plane_key() && request.id.route_key().0 == url.route_key().0;
    if !is_same_provider {
        return Err(ApiError::not_found(&url));
    }
    let is_delete = parameter("method")? == "DELETE";
    let created = parameter("created")?;
    let resource = provider.get(&request).await?.filter(|resource| incarnation(resource) == created);
    let status = status_of(url.name(), resource.as_ref(), is_delete);
    let is_running = status.status == RUNNING;
    let wants_result = url.resource_type().to_lowercase().ends_with("/operationresults");
    let mut reply = if wants_result { result(status, resource.as_ref()) } else { message::ok(&status) };
    if is_running {
        set(reply.headers_mut(), RETRY_AFTER, "1");
    }
    Ok(reply)
}

fn status_of(name: &str, resource: Option<&Resource>, is_delete: bool) -> OperationStatus {
    let status =
        |word: &str, error| OperationStatus { name: name.into(), status: word.into(), error, ..Default::default() };
    let canceled = |why| status("Canceled", Some(ErrorDetail::new("OperationCanceled", why)));
    match resource {
        None if is_delete => status("Succeeded", None),
        None => canceled("The resource was deleted meanwhile."),
        Some(resource) if resource.is_running() => status(RUNNING, None),
        Some(resource) if resource.state() != "Succeeded" => {
            let given = resource.provisioning_error.clone();
            let error = given.unwrap_or_else(|| ErrorDetail::new("Failed", "The operation failed."));
            status(resource.state(), Some(error))
        }
        Some(_) if is_delete => canceled("The resource was written again meanwhile."),
        Some(_) => status("Succeeded", None),
    }
}

/// What the `Location` of an operation answers.
fn result(status: OperationStatus, resource: Option<&Resource>) -> Reply {
    if let Some(error) = status.error {
        return ApiError { status: StatusCode::CONFLICT, detail: error.into() }.into();
    }
    if status.status == RUNNING {
        return message::empty(StatusCode::ACCEPTED);
    }
    match resource {
        Some(resource) => resource.reply(StatusCode::OK),
        None => message::empty(StatusCode::NO_CONTENT),
    }
}

/// Tells a resource from a later one of the same name.
fn incarnation(resource: &Resource) -> &str {
    resource.system_data["createdAt"].as_str().unwrap_or("unknown")
}
