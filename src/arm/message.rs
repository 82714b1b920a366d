//! Building and reading HTTP messages with JSON bodies.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::json::decode;
use super::{ApiError, header};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, BoxError>;
/// A response that may still be arriving.
pub type Streamed = http::Response<Body>;
/// A response that is all there.
pub type Reply = http::Response<Bytes>;

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub fn empty(status: StatusCode) -> Reply {
    let mut reply = Reply::default();
    *reply.status_mut() = status;
    reply
}

pub fn typed(content_type: HeaderValue, body: impl Into<Bytes>) -> Reply {
    let mut reply = Reply::new(body.into());
    reply.headers_mut().insert(CONTENT_TYPE, content_type);
    reply
}

pub fn json(status: StatusCode, body: &impl Serialize) -> Reply {
    let mut reply = typed(JSON, to_json(body));
    *reply.status_mut() = status;
    reply
}

pub fn ok(body: &impl Serialize) -> Reply {
    json(StatusCode::OK, body)
}

/// Compact JSON, which holds no raw tab or line break. Our types have string keys, so this cannot fail.
pub fn to_json(value: &impl Serialize) -> String {
    // With room for a usual row, so that the text is not moved as it grows.
    let mut json = Vec::with_capacity(512);
    let written = serde_json::to_writer(&mut json, value);
    written.ok().and_then(|()| String::from_utf8(json).ok()).unwrap_or_default()
}

/// Sets a header, unless the value is one that HTTP cannot carry.
pub fn set(headers: &mut http::HeaderMap, name: HeaderName, value: impl TryInto<HeaderValue>) {
    if let Ok(value) = value.try_into() {
        headers.insert(name, value);
    }
}

pub fn streamed(reply: Reply) -> Streamed {
    reply.map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync())
}

/// Parses a request body; an error names the field.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let value = decode(body).map_err(|error| invalid(format!("It is not JSON: {error}.")))?;
    convert(value, "")
}

/// Parses a request body that must mean the same to any other reader.
pub fn parse_unambiguous(body: &[u8]) -> Result<serde_json::Value, ApiError> {
    let super::unambiguous::Unambiguous(value) =
        decode(body).map_err(|error| invalid(format!("It is not JSON: {error}.")))?;
    Ok(value)
}

/// The same for a body that is to be stored, and so must come back as it was sent.
pub fn parse_exact(body: &[u8]) -> Result<serde_json::Value, ApiError> {
    let value = parse_unambiguous(body)?;
    if super::unambiguous::has_oversized_integer(body) {
        return Err(invalid("An integer has more than 64 bits, and would lose digits. Send it as a string."));
    }
    Ok(value)
}

/// Gives a part of a request body, found at `path`, its type.
pub fn convert<T: DeserializeOwned>(value: serde_json::Value, path: &str) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(value).map_err(|error| misfit(path, &error))
}

/// The same, but a field that the type does not have is refused.
pub fn convert_exactly<T: DeserializeOwned>(value: serde_json::Value, path: &str) -> Result<T, ApiError> {
    let mut unknown = Vec::new();
    let mut note = |field: serde_ignored::Path| unknown.push(field.to_string());
    let watched = serde_ignored::Deserializer::new(value, &mut note);
    let converted = serde_path_to_error::deserialize(watched).map_err(|error| misfit(path, &error))?;
    let Some(name) = unknown.first() else { return Ok(converted) };
    // The library writes a question mark for each optional value on the way.
    let field = field_at(path, name.replace(".?", ""));
    Err(invalid(format!("There is no field {field}; check its spelling.")).about(field))
}

fn field_at(path: &str, inner: impl std::fmt::Display) -> String {
    format!("{path}.{inner}").trim_matches('.').to_owned()
}

fn misfit(path: &str, error: &serde_path_to_error::Error<serde_json::Error>) -> ApiError {
    let field = field_at(path, error.path());
    if field.is_empty() {
        return invalid(format!("{}.", error.inner()));
    }
    invalid(format!("{field}: {}.", error.inner())).about(field)
}

pub fn invalid(reason: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, "InvalidRequestContent", format!("{INVALID}{reason}"))
}

pub const INVALID: &str = "The body is not valid. ";

impl From<ApiError> for Reply {
    fn from(error: ApiError) -> Self {
        let mut reply = json(error.status, &serde_json::json!({"error": error.detail}));
        let headers = reply.headers_mut();
        set(headers, header::ERROR_CODE, &error.detail.code);
        match error.status.as_u16() {
            401 => set(headers, WWW_AUTHENTICATE, "Bearer"),
            429 | 503 => set(headers, RETRY_AFTER, "1"),
            _ => {}
        }
        reply
    }
}
