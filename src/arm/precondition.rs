//! `If-Match` and `If-None-Match` on writes.

use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, StatusCode};

use super::{ApiError, header};

/// Whether a list of entity tags names `etag`. Quotes are optional, as Radius's clients send none.
pub fn names(list: &str, etag: &str) -> bool {
    let bare = |tag: &'_ str| tag.trim().trim_start_matches("W/").trim_matches('"').to_owned();
    list == "*" || list.split(',').any(|tag| bare(tag) == bare(etag))
}

/// A weak ETag never satisfies `If-Match`.
pub fn is_strong(etag: &impl AsRef<[u8]>) -> bool {
    !etag.as_ref().starts_with(b"W/")
}

/// Checks a write against the ETag of what exists now, if anything does.
pub fn check(headers: &HeaderMap, current: Option<&str>) -> Result<(), ApiError> {
    let names_current = |list: &str| current.is_some_and(|etag| names(list, etag));
    let is_stale = header::text(headers, &IF_MATCH).is_some_and(|list| !names_current(list));
    let is_forbidden = header::text(headers, &IF_NONE_MATCH).is_some_and(names_current);
    let message = if is_stale {
        "If-Match does not name the current ETag. Read the resource again, then retry."
    } else if is_forbidden {
        "The resource exists, and If-None-Match forbids that."
    } else {
        return Ok(());
    };
    Err(ApiError::new(StatusCode::PRECONDITION_FAILED, "PreconditionFailed", message))
}
