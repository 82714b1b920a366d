//! The error envelope.

use std::collections::BTreeMap;
use std::fmt;

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json::{each_field, each_wanted_field, null_as_default};
use super::text;

/// A field of an error with more bytes than this is left out, since its parsed form is many times as large.
const MAX_FIELD: usize = 1 << 20;

/// The `error` object of a failed reply or operation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ErrorDetail {
    /// A stable name in PascalCase, such as `ScopeLocked`.
    #[serde(deserialize_with = "null_as_default")]
    pub code: String,
    /// What went wrong, for people.
    #[serde(deserialize_with = "null_as_default")]
    pub message: String,
    /// The resource or field that the error is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The causes, where there are several.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "null_as_default")]
    pub details: Vec<ErrorDetail>,
}

impl ErrorDetail {
    /// An error with no target or details.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), ..Self::default() }
    }

    /// Names what the error is about.
    pub fn about(self, target: impl fmt::Display) -> Self {
        Self { target: Some(target.to_string()), ..self }
    }

    /// Reads a reply's error. A body that is no envelope is left out, as it could hold anything.
    pub(crate) fn from_reply(status: StatusCode, body: &[u8]) -> Self {
        let unexplained = || format!("The reply was {status}, with no error body.");
        Self::given_in(body).unwrap_or_else(|| Self::new(format!("Http{}", status.as_u16()), unexplained()))
    }

    /// The `error` of a provider's body, if it has a code.
    pub(crate) fn given_in(body: &[u8]) -> Option<Self> {
        let mut given = None;
        let is_error = |name: &str| name == "error";
        each_wanted_field(body, is_error, |_, value| {
            given = Some(value);
            true
        });
        let mut fields = BTreeMap::new();
        each_field(given?, |name, value| {
            if matches!(name, "code" | "message" | "target" | "details") && value.get().len() <= MAX_FIELD {
                fields.insert(name.to_owned(), value);
            }
            true
        });
        let parsed = fields.into_iter().map(|(name, value)| (name, value.get().parse::<Value>().unwrap_or_default()));
        let error = Self::salvage(&parsed.collect());
        if error.code.is_empty() { None } else { Some(error) }
    }

    /// Takes what is usable, so that one odd field does not lose the rest.
    fn salvage(error: &Value) -> Self {
        let text = |name: &str| match &error[name] {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        };
        let details = error["details"].as_array().into_iter().flatten();
        Self {
            code: text("code").unwrap_or_default(),
            message: text("message").unwrap_or_default(),
            target: text("target"),
            details: details.filter(|detail| detail.is_object()).map(Self::salvage).collect(),
        }
    }

    /// The code and the start of the message: small enough to store with an operation.
    pub(crate) fn brief(&self) -> Self {
        Self::new(text::start(&self.code, 100), text::start(&self.message, 1000))
    }
}

impl fmt::Display for ErrorDetail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.code)?;
        for detail in &self.details {
            match &detail.target {
                Some(target) if !detail.message.starts_with(target) => write!(f, "\n  {target}: {detail}")?,
                _ => write!(f, "\n  {detail}")?,
            }
        }
        Ok(())
    }
}

/// A refused request: an HTTP status and its envelope.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{detail}")]
pub struct ApiError {
    /// The HTTP status.
    pub status: StatusCode,
    /// The body's `error` object.
    pub detail: Box<ErrorDetail>,
}

// Being cold, these keep the code that builds a refusal out of the path of a request.
impl ApiError {
    /// An error with any status and code.
    #[cold]
    pub fn new(status: StatusCode, code: &str, message: impl Into<String>) -> Self {
        Self { status, detail: Box::new(ErrorDetail::new(code, message)) }
    }

    /// 400 `BadRequest`.
    #[cold]
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    /// 404 `NotFound`.
    #[cold]
    pub fn not_found(what: impl fmt::Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", format!("{what} was not found."))
    }

    /// 409, with a code that names the conflict.
    #[cold]
    pub fn conflict(code: &str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, code, message)
    }

    /// 500 `Internal`.
    #[cold]
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "Internal", cause.to_string())
    }

    /// 503, sent with `Retry-After`.
    #[cold]
    pub fn unavailable(code: &str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, message)
    }

    #[cold]
    pub(crate) fn method_not_allowed(method: &http::Method, path: impl fmt::Display) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", format!("{path} does not take {method}."))
    }

    /// Names what the error is about.
    pub fn about(mut self, target: impl fmt::Display) -> Self {
        self.detail.target = Some(target.to_string());
        self
    }

    /// Adds the causes.
    pub fn with_details(mut self, details: impl IntoIterator<Item = ErrorDetail>) -> Self {
        self.detail.details.extend(details);
        self
    }
}

/// An error and its causes, on one line.
pub fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
