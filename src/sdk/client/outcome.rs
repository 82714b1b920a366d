//! What a reply comes to: a value, nothing, or an error.

use serde::de::DeserializeOwned;

use crate::arm::message::Reply;
use crate::arm::text::start;
use crate::arm::{ApiError, ErrorDetail, header};

const MAX_ERROR_TEXT: usize = 2000;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server or the provider refused the request.
    #[error(transparent)]
    Api(#[from] ApiError),
    /// The request was accepted, and its operation failed.
    #[error("{0}")]
    Failed(Box<ErrorDetail>),
    /// No usable answer came. A write may still have been made.
    #[error("{0}")]
    Transport(String),
}

impl Error {
    /// The HTTP status of a refusal.
    pub fn status(&self) -> Option<u16> {
        if let Self::Api(error) = self { Some(error.status.as_u16()) } else { None }
    }

    /// What the server or provider said.
    pub fn detail(&self) -> Option<&ErrorDetail> {
        match self {
            Self::Api(ApiError { detail, .. }) | Self::Failed(detail) => Some(detail),
            Self::Transport(_) => None,
        }
    }
}

pub(crate) fn successful(reply: Reply) -> Result<Reply, Error> {
    if reply.status().is_success() {
        return Ok(reply);
    }
    let mut detail = ErrorDetail::from_reply(reply.status(), reply.body());
    if reply.status().is_server_error() {
        explain(&mut detail, &reply);
    }
    Err(Error::Api(ApiError { status: reply.status(), detail: detail.into() }))
}

/// Adds what helps to find the cause of a 5xx: its text if it has no envelope, and the ID that the logs have.
fn explain(detail: &mut ErrorDetail, reply: &Reply) {
    let has_envelope = detail.code != format!("Http{}", reply.status().as_u16());
    let body = String::from_utf8_lossy(reply.body());
    let text = start(body.trim(), MAX_ERROR_TEXT);
    if !has_envelope && !text.is_empty() {
        detail.message = format!("The reply was {}: {text}", reply.status());
    }
    if let Some(id) = header::text(reply.headers(), &header::CORRELATION_ID) {
        detail.message += &format!(" [correlation ID {id}]");
    }
}

/// An empty body reads as `null`.
pub(super) fn decode<T: DeserializeOwned>(reply: &Reply) -> Result<T, Error> {
    let body = if reply.body().is_empty() { &b"null"[..] } else { reply.body() };
    crate::arm::json::decode(body)
        .map_err(|error| Error::Transport(format!("the reply is not what was expected: {error}")))
}

/// Turns a 404 into nothing.
pub(super) fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.status() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}
