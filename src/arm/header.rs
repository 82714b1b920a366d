//! The headers that ARM-RPC and `ucp` add to HTTP.

use http::{HeaderMap, HeaderName, HeaderValue};

pub const ASYNC_OPERATION: HeaderName = HeaderName::from_static("azure-asyncoperation");
pub const OPERATION_LOCATION: HeaderName = HeaderName::from_static("operation-location");
pub const CORRELATION_ID: HeaderName = HeaderName::from_static("x-ms-correlation-request-id");
pub const CLIENT_REQUEST_ID: HeaderName = HeaderName::from_static("x-ms-client-request-id");
pub const RETURN_CLIENT_REQUEST_ID: HeaderName = HeaderName::from_static("x-ms-return-client-request-id");
pub const PRINCIPAL: HeaderName = HeaderName::from_static("x-ms-client-principal-name");
pub const ERROR_CODE: HeaderName = HeaderName::from_static("x-ms-error-code");
pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
/// Tells a provider that the caller confirmed the removal of this resource. Never taken from a client.
pub const REMOVAL_ALLOWED: HeaderName = HeaderName::from_static("x-ucp-removal-allowed");

/// The same as `headers.get`. Most names are absent, and comparing a few headers shows that sooner than hashing a name.
pub fn find<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a HeaderValue> {
    if headers.keys().any(|own| own == name) { headers.get(name) } else { None }
}

/// The header's value, unless it is missing, empty or not text.
pub fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    let value = std::str::from_utf8(find(headers, name)?.as_bytes()).ok()?.trim();
    (!value.is_empty()).then_some(value)
}

/// The token of an `Authorization: Bearer` header.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    const SCHEME: &str = "bearer ";
    let (scheme, token) = text(headers, &http::header::AUTHORIZATION)?.split_at_checked(SCHEME.len())?;
    scheme.eq_ignore_ascii_case(SCHEME).then_some(token.trim())
}
