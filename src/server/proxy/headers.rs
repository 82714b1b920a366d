//! Which headers cross the proxy, and which it adds.

use bytes::Bytes;
use http::header::{ACCEPT, CONNECTION, REFERER};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};

use super::write::Write;
use super::{Call, Proxy};
use crate::arm::message::{JSON, set, to_json};
use crate::arm::query::ALLOW_REMOVAL;
use crate::arm::text::pieces;
use crate::arm::{ApiError, ResourceId, header};
use crate::sdk::kit;
use crate::server::model::ceiling::Ceiling;
use crate::server::model::tracking::Origin;

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct SystemData<'a> {
    created_at: &'a str,
    created_by: &'a str,
    last_modified_at: &'a str,
    last_modified_by: &'a str,
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade")
        || name.starts_with("proxy-")
}

/// Credentials, claims of identity, and whatever would make the provider act on another method or path
/// than the one that was checked. `ucp` reads replies, so they must not be compressed.
fn is_reserved(name: &str) -> bool {
    const PREFIXES: [&str; 9] = [
        "x-ms-client-",
        "x-ms-arm-",
        "x-ms-authorization-",
        "x-forwarded-",
        "x-remote-",
        "x-original-",
        "x-http-method",
        "impersonate-",
        "x-ucp-",
    ];
    match name {
        "authorization" | "cookie" | "forwarded" | "x-real-ip" | "x-ms-management-group-ancestors" => true,
        "host" | "referer" | "expect" | "content-length" | "accept-encoding" | "x-method-override"
        | "x-rewrite-url" => true,
        "x-ms-client-request-id" => false,
        // CGI and WSGI read an underscore as a dash.
        _ if name.contains('_') => is_reserved(&name.replace('_', "-")),
        _ => PREFIXES.iter().any(|prefix| name.starts_with(prefix)),
    }
}

fn strip(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let listed =
        headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(','));
    let mut names: Vec<HeaderName> =
        listed.filter(|name| *name != "keep-alive").filter_map(|name| name.trim().parse().ok()).collect();
    names.extend(headers.keys().filter(|name| unwanted(name.as_str())).cloned());
    for name in names {
        headers.remove(name);
    }
}

/// A provider's challenge is meant for `ucp`; a client would answer it with credentials of its own.
pub fn clean_reply(headers: &mut HeaderMap) {
    strip(headers, |name| is_hop_by_hop(name) || name == "www-authenticate");
}

fn identify(headers: &mut HeaderMap, root: &str, target: &str, origin: &Origin) {
    const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
    const HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
    const HTTP: HeaderValue = HeaderValue::from_static("http");
    const HTTPS: HeaderValue = HeaderValue::from_static("https");
    set(headers, REFERER, [root, target].concat());
    headers.insert(PROTO, if root.starts_with("https:") { HTTPS } else { HTTP });
    set(headers, HOST, pieces(root, b'/').nth(2).unwrap_or_default());
    set(headers, header::PRINCIPAL, origin.principal.as_bytes());
    set(headers, header::CORRELATION_ID, &origin.correlation);
}

fn parse(target: String) -> Result<Uri, ApiError> {
    target.try_into().map_err(|error| ApiError::bad_request(format!("The URL is not valid: {error}.")))
}

fn request(method: http::Method, uri: Uri, headers: HeaderMap, body: Bytes) -> Request<Bytes> {
    let mut request = Request::new(body);
    *request.uri_mut() = uri;
    *request.method_mut() = method;
    *request.headers_mut() = headers;
    request
}

impl Call {
    /// The path of `id` with this call's query, less what is meant for `ucp`.
    pub(super) fn target(&self, id: &ResourceId) -> String {
        let path = id.url_path();
        match self.query().all(ALLOW_REMOVAL).next() {
            Some(_) => [&path, "?", &self.query().without(&[ALLOW_REMOVAL])].concat(),
            None => [&path, "?", &self.query].concat(),
        }
    }

    fn take_passing_headers(&mut self) -> HeaderMap {
        let mut headers = std::mem::take(&mut self.headers);
        strip(&mut headers, |name| is_hop_by_hop(name) || is_reserved(name));
        headers
    }

    /// The write as the built-in provider sees it. It takes this call's headers.
    pub(super) fn for_built_in(&mut self, write: &Write) -> kit::Request {
        let mut headers = self.take_passing_headers();
        set(&mut headers, REFERER, self.url(&write.target));
        set(&mut headers, header::PRINCIPAL, self.origin.principal.as_bytes());
        kit::Request {
            id: write.target.clone(),
            api_version: write.intent.version.clone(),
            method: self.method.clone(),
            query: self.query.clone(),
            headers,
            body: self.body.clone(),
        }
    }

    /// The request to send to the provider. It takes this call's headers.
    pub(super) fn forwarded(&mut self, target: String) -> Result<Request<Bytes>, ApiError> {
        let mut headers = self.take_passing_headers();
        identify(&mut headers, &self.root, &target, &self.origin);
        if !self.is_read() {
            // Radius's providers fill `systemData` from this, and keep the creator that they have.
            let who = self.origin.principal.as_str();
            let now = jiff::Timestamp::now().to_string();
            let data = SystemData { created_at: &now, created_by: who, last_modified_at: &now, last_modified_by: who };
            let name = HeaderName::from_static("x-ms-arm-resource-system-data");
            set(&mut headers, name, to_json(&data).into_bytes());
        }
        // Most requests go on as they were written, and need not be parsed again.
        let as_written = self.written_target.take().filter(|written| written.as_str() == target);
        let uri = as_written.map_or_else(|| parse(target), |written| Ok(written.into()))?;
        Ok(request(self.method.clone(), uri, headers, self.body.clone()))
    }
}

impl Proxy {
    /// A GET of our own, made on behalf of `origin`.
    pub fn own_get(&self, target: String, origin: &Origin) -> Result<Request<Bytes>, ApiError> {
        let mut headers = HeaderMap::new();
        identify(&mut headers, &self.url, &target, origin);
        headers.insert(ACCEPT, JSON);
        if let Some(id) = &origin.client_request {
            set(&mut headers, header::CLIENT_REQUEST_ID, id);
        }
        Ok(request(http::Method::GET, parse(target)?, headers, Bytes::new()))
    }
}

/// Keeps a far `ucp` from showing the caller all that the plane's token may see.
pub(super) fn hold_to_callers_rights(
    proxy: &Proxy,
    call: &Call,
    subject: &ResourceId,
    right: &str,
    request: &mut Request<Bytes>,
) {
    if subject.is_in_radius_plane() {
        let ceilings = call.caller.ceilings_for(&proxy.store.catalog(), subject, right);
        Ceiling::write_all(&ceilings, request.headers_mut());
    }
}
