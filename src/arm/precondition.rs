//! `If-Match` and `If-None-Match` on writes.

use http::header::{IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, StatusCode};

use super::{ApiError, header};

/// Whether a list of entity tags names `etag`. Quotes are optional, as Radius's clients send none.
pub fn names(list: &str, etag: &str) -> bool {
    let bare = |tag: &'_ str| tag.trim().trim_start_matches("W/").trim_matches('"').to_owned();
    list == "*" || list.split(',').any(|tag| bare(tag) == bare(etag))
}

/// Checks a write against the ETag of what exists now, if anything does.
pub fn check(headers: &HeaderMap, current: Option<&str>) -> Result<(), ApiError> {
    let matches = |name| header::text(headers, name).map(|list| current.is_some_and(|etag| names(list, etag)));
    let (if_match, if_none_match) = (IF_MATCH, IF_NONE_MATCH);
    let message = match (matches(&if_match), matches(&if_none_match)) {
        (Some(false), _) => "If-Match does not name the current ETag. Read the resource again, then retry.",
        (_, Some(true)) => "The resource exists, and If-None-Match forbids that.",
        _ => return Ok(()),
    };
    Err(ApiError::new(StatusCode::PRECONDITION_FAILED, "PreconditionFailed", message))
}
