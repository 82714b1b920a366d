//! Which headers cross the proxy.

use http::header::CONNECTION;
use http::{HeaderMap, HeaderName};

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
    let lists = headers.get_all(CONNECTION).iter().filter(|list| *list != "keep-alive");
    let listed = lists.filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(','));
    let listed: Vec<HeaderName> = listed.filter_map(|name| name.trim().parse().ok()).collect();
    for name in listed {
        headers.remove(name);
    }
    headers.retain(|name, _| !unwanted(name.as_str()));
}

pub fn clean_request(headers: &mut HeaderMap) {
    strip(headers, |name| is_hop_by_hop(name) || is_reserved(name));
}

/// A provider's challenge is meant for `ucp`; a client would answer it with credentials of its own.
pub fn clean_reply(headers: &mut HeaderMap) {
    strip(headers, |name| is_hop_by_hop(name) || name == "www-authenticate");
}
