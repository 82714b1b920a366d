//! A request on its way to a provider.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, REFERER};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};

use super::write::Write;
use super::{Call, Proxy, headers};
use crate::arm::message::{JSON, set, to_json};
use crate::arm::query::ALLOW_REMOVAL;
use crate::arm::text::pieces;
use crate::arm::{ApiError, ResourceId, header};
use crate::sdk::kit;
use crate::server::model::ceiling::Ceiling;
use crate::server::model::tracking::Origin;

/// Five headers say who asks, and three belong to the provider's address.
const ADDED_HEADERS: usize = 8;

/// Each attempt makes its own HTTP request from this, so a read that may be repeated needs no spare copy.
pub struct Outgoing {
    pub method: Method,
    /// Relative to the provider's address.
    pub uri: Uri,
    /// The client's that may pass, and those that the checks have added.
    pub headers: HeaderMap,
    pub body: Bytes,
    /// As the client knows it.
    url: String,
    origin: Arc<Origin>,
}

impl Outgoing {
    pub fn to_request(&self) -> Request<Bytes> {
        const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
        const HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
        const HTTP: HeaderValue = HeaderValue::from_static("http");
        const HTTPS: HeaderValue = HeaderValue::from_static("https");
        let mut headers = HeaderMap::with_capacity(self.headers.keys_len() + ADDED_HEADERS);
        for (name, value) in &self.headers {
            headers.append(name, value.clone());
        }
        set(&mut headers, REFERER, &self.url);
        headers.insert(PROTO, if self.url.starts_with("https:") { HTTPS } else { HTTP });
        set(&mut headers, HOST, pieces(&self.url, b'/').nth(2).unwrap_or_default());
        set(&mut headers, header::PRINCIPAL, self.origin.principal.as_bytes());
        set(&mut headers, header::CORRELATION_ID, &self.origin.correlation);

        let mut request = Request::new(self.body.clone());
        *request.uri_mut() = self.uri.clone();
        *request.method_mut() = self.method.clone();
        *request.headers_mut() = headers;
        request
    }

    /// Keeps a far `ucp` from showing the caller all that the plane's token may see.
    pub(super) fn hold_to_callers_rights(&mut self, proxy: &Proxy, call: &Call, subject: &ResourceId, right: &str) {
        if subject.is_in_radius_plane() {
            let ceilings = call.caller.ceilings_for(&proxy.store.catalog(), subject, right);
            Ceiling::write_all(&ceilings, &mut self.headers);
        }
    }
}

/// Radius's providers fill `systemData` from this, and keep the creator that they have.
fn system_data(principal: &str) -> String {
    let who = to_json(&principal);
    let now = jiff::Timestamp::now().to_string();
    format!(r#"{{"createdAt":"{now}","createdBy":{who},"lastModifiedAt":"{now}","lastModifiedBy":{who}}}"#)
}

fn parse(target: &str) -> Result<Uri, ApiError> {
    target.parse().map_err(|error| ApiError::bad_request(format!("The URL is not valid: {error}.")))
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
        headers::clean_request(&mut headers);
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
    pub(super) fn forwarded(&mut self, target: &str) -> Result<Outgoing, ApiError> {
        let mut headers = self.take_passing_headers();
        if !self.is_read() {
            const SYSTEM_DATA: HeaderName = HeaderName::from_static("x-ms-arm-resource-system-data");
            set(&mut headers, SYSTEM_DATA, system_data(&self.origin.principal).into_bytes());
        }
        // Most requests go on as they were written, and need not be parsed again.
        let as_written = self.written_target.take().filter(|written| written.as_str() == target);
        Ok(Outgoing {
            method: self.method.clone(),
            uri: as_written.map_or_else(|| parse(target), |written| Ok(written.into()))?,
            headers,
            body: self.body.clone(),
            url: [&self.root, target].concat(),
            origin: self.origin.clone(),
        })
    }
}

impl Proxy {
    /// A GET of our own, made on behalf of `origin`.
    pub fn own_get(&self, target: &str, origin: &Origin) -> Result<Outgoing, ApiError> {
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, JSON);
        if let Some(id) = &origin.client_request {
            set(&mut headers, header::CLIENT_REQUEST_ID, id);
        }
        Ok(Outgoing {
            method: Method::GET,
            uri: parse(target)?,
            headers,
            body: Bytes::new(),
            url: [&self.url, target].concat(),
            origin: Arc::new(origin.clone()),
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_principal_stays_text_in_the_system_data() {
        let principal = "Zoë \"x\",\\";
        let data: serde_json::Value = serde_json::from_str(&super::system_data(principal)).unwrap();
        assert_eq!([&data["createdBy"], &data["lastModifiedBy"]], [principal; 2]);
        assert_eq!(data["createdAt"], data["lastModifiedAt"]);
        data["createdAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
}
