//! The console's files, embedded in the binary.

use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, LOCATION, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};

use crate::arm::message::{self, Reply, set};
use crate::arm::{ApiError, Path};

macro_rules! embedded {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embedded![
    "index.html",
    "style.css",
    "views.css",
    "icon.svg",
    "access.js",
    "activity.js",
    "api.js",
    "csv.js",
    "deletion.js",
    "dom.js",
    "filters.js",
    "groups.js",
    "listing.js",
    "main.js",
    "operations.js",
    "overview.js",
    "picture.js",
    "providers.js",
    "references.js",
    "resource.js",
    "resources.js",
    "rules.js",
    "scopes.js",
    "secrets.js",
    "stacks.js",
    "staples.js",
    "subscriptions.js",
    "totals.js",
    "view.js"
];

/// Trusted Types make the browser refuse to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Relative, so that it works below another proxy's path.
pub fn redirect() -> Reply {
    let mut reply = message::empty(StatusCode::FOUND);
    set(reply.headers_mut(), LOCATION, "console/");
    reply
}

pub fn file(path: &Path) -> Result<Reply, ApiError> {
    let name = path.key().strip_prefix("/console/").unwrap_or("index.html");
    let (_, content) =
        FILES.iter().find(|(known, _)| *known == name).ok_or_else(|| ApiError::not_found(path.as_str()))?;
    let content_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let mut reply = message::typed(HeaderValue::from_static(content_type), *content);
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-cache"),
    ];
    for (name, value) in headers {
        set(reply.headers_mut(), name, value);
    }
    Ok(reply)
}
