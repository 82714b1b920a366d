//! Finds where a request's path leads.

use http::StatusCode;

use super::{Answering, Layered, Next, at_once};
use crate::arm::{ApiError, PATH_BASE, Path};
use crate::server::http::request::{Arrived, Routed};
use crate::server::http::routes::Destination;

const MAX_URL: usize = 16 << 10;

pub fn layer<'a>(next: impl Next<'a, Routed<'a>>) -> impl Next<'a, Arrived<'a>> {
    Layered { state: (), next, call: |(), request, next| call(request, next) }
}

fn call<'a>(request: Arrived<'a>, next: impl Next<'a, Routed<'a>>) -> Answering<'a> {
    match route(request) {
        Ok(routed) => next.pass(routed),
        Err(refusal) => at_once(Err(refusal)),
    }
}

fn route(arrived: Arrived<'_>) -> Result<Routed<'_>, ApiError> {
    let trail = arrived.trail;
    let raw_path = trail.uri.path();
    if raw_path.len() + trail.query().0.len() > MAX_URL {
        return Err(ApiError::new(StatusCode::URI_TOO_LONG, "UriTooLong", "The URL is longer than 16 KiB."));
    }
    let is_based = has_path_base(raw_path);
    let base = if is_based { PATH_BASE } else { "" };
    let path = Path::decode(without_base(raw_path));
    let destination = path.and_then(|path| Destination::of(&trail.method, path, is_based));
    if let Ok(destination) = &destination {
        *trail.route.lock() = destination.label(&trail.method);
    }
    Ok(Routed { arrived, base, destination })
}

/// Some clients, `rad` among them, append a relative link to a URL that ends in the path base, and so send it twice.
pub fn without_base(mut path: &str) -> &str {
    for _ in 0..2 {
        if has_path_base(path) {
            path = &path[PATH_BASE.len()..];
        }
    }
    path
}

fn has_path_base(path: &str) -> bool {
    let Some((start, rest)) = path.split_at_checked(PATH_BASE.len()) else { return false };
    let is_whole_segment = rest.is_empty() || rest.starts_with('/');
    is_whole_segment && start.eq_ignore_ascii_case(PATH_BASE)
}
