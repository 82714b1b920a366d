//! URLs in providers' replies: where `ucp` polls them, and what clients get instead.

use std::borrow::Cow;

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, LOCATION};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use url::Url;

use super::Proxy;
use crate::arm::message::{Reply, set, to_json};
use crate::arm::query::{API_VERSION, Query};
use crate::arm::reply::{POLL_HEADERS, PollStyle};
use crate::arm::time::DAY;
use crate::arm::{PATH_BASE, Path, ResourceId, header};
use crate::sdk::crypto::sha256_hex;
use crate::server::model::keys::provider_key;
use crate::server::model::routing::Route;
use crate::server::store::{Batch, Expiring};

/// The collection, below a plane, of the URLs that stand in for those that would not route back.
pub const RELAYS: &str = "providers/System.Resources/relays";

/// Whose request a URL was given out for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Owner {
    pub identity: String,
    pub resource: ResourceId,
    /// The right that the request needed on the resource.
    pub verb: String,
    /// The record of the write, if it was one.
    pub operation: Option<i64>,
}

/// A URL that was given to a client, kept so that any replica knows what a poll of it is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    /// Path and query, relative to the provider's address.
    pub target: String,
    /// `None` for the next page of a list.
    pub style: Option<PollStyle>,
    pub owner: Owner,
}

impl Expiring for Link {
    const KIND: &'static str = "link";
}

impl Link {
    /// Keeps it for a day longer than any operation is followed.
    pub fn save(&self, name: &str, batch: &mut Batch) {
        batch.put_value(name, self, batch.at.now + batch.at.give_up_after + DAY);
    }
}

/// The name of the link for an operation's URL. SDKs re-encode the query and replace the version.
pub fn name_of_operation(id: &ResourceId, query: &str) -> String {
    let pairs =
        url::form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| !name.eq_ignore_ascii_case(API_VERSION));
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort();
    sha256_hex(to_json(&(id.key(), pairs)))[..32].to_owned()
}

/// What follows `prefix` in `path`, if it is made of whole segments. Letter case is ignored.
fn strip_segments<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = path.split_at_checked(prefix.len())?;
    let is_match = !prefix.is_empty() && start.eq_ignore_ascii_case(prefix) && rest.starts_with('/');
    is_match.then_some(rest)
}

fn has_version(query: &str) -> bool {
    Query(query).all(API_VERSION).next().is_some()
}

/// A page with another `nextLink`, and every other byte as it is. Nothing if it has none, or `replace` gives none.
pub fn replace_next_link(body: &[u8], replace: impl FnOnce(&str) -> Option<String>) -> Option<Bytes> {
    #[derive(Deserialize)]
    struct Page<'a> {
        #[serde(borrow, rename = "nextLink")]
        next_link: &'a RawValue,
    }
    // Any reply of a forwarded plane may be a page, and few are. The name could be written with escapes.
    let may_have_link = ["nextLink", "\\u"].iter().any(|text| memchr::memmem::find(body, text.as_bytes()).is_some());
    if !may_have_link {
        return None;
    }
    let Page { next_link: raw } = crate::arm::json::decode(body).ok()?;
    let url = serde_json::from_str::<Cow<str>>(raw.get()).ok().filter(|url| !url.is_empty())?;
    let start = raw.get().as_ptr().addr() - body.as_ptr().addr();
    let link = to_json(&replace(&url)?);
    Some([&body[..start], link.as_bytes(), &body[start + raw.get().len()..]].concat().into())
}

/// Rewrites the URLs in the reply to one request.
pub struct Rewriter<'a> {
    /// What may stand before `/planes` in a provider's URL: the path of its address, and of ours.
    prefixes: [String; 2],
    route: &'a Route,
    root: &'a str,
    /// The target of the request, against which a relative URL is resolved.
    base: &'a str,
    /// The URLs that must be saved before a client sees them.
    issued: Vec<(String, String, Option<PollStyle>)>,
}

impl<'a> Rewriter<'a> {
    pub fn new(proxy: &Proxy, route: &'a Route, root: &'a str, base: &'a str) -> Self {
        let own = root.splitn(4, '/').nth(3).map(|path| format!("/{path}")).unwrap_or_default();
        Self { prefixes: [proxy.upstream.prefix(route), own], route, root, base, issued: Vec::new() }
    }

    pub fn is_needed(headers: &HeaderMap) -> bool {
        POLL_HEADERS.iter().any(|(name, _)| header::find(headers, name).is_some())
    }

    /// The path and query to ask the provider for. The host is dropped, whatever it was, and the query kept byte for byte.
    pub fn target(&self, url: &str) -> String {
        let url = url.split('#').next().unwrap_or_default();
        let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        let base = self.base.split('?').next().unwrap_or_default();
        let joined = Url::parse(&format!("http://provider{}{base}", self.prefixes[0])).and_then(|base| base.join(path));
        let path = joined.as_ref().map_or("/", Url::path);
        let path = self.prefixes.iter().find_map(|prefix| strip_segments(path, prefix)).unwrap_or(path);
        let path = strip_segments(path, PATH_BASE).unwrap_or(path);
        let plane = self.route.0.id.plane_key();
        let lacks_plane = self.route.drops_plane() && strip_segments(path, plane).is_none();
        let path = if lacks_plane { &[plane, path].concat() } else { path };
        const NOT_IN_A_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');
        format!("{}{path}{}", if path.starts_with('/') { "" } else { "/" }, utf8_percent_encode(query, NOT_IN_A_URL))
    }

    /// The ID that a target names, if a request for it would reach this provider.
    fn routed(&self, target: &str) -> Option<ResourceId> {
        let id = ResourceId::try_from(Path::decode(target.split('?').next()?).ok()?).ok()?;
        (provider_key(&id) == self.route.provider_key() || self.is_forwarded(target)).then_some(id)
    }

    /// Whether a request for a target would be forwarded by this route. The far side's relays would pass for ours.
    fn is_forwarded(&self, target: &str) -> bool {
        let Some(inside) = strip_segments(target, self.route.0.id.plane_key()) else { return false };
        self.route.is_forwarded() && strip_segments(inside, &format!("/{RELAYS}")).is_none()
    }

    fn relay(&mut self, target: String, style: Option<PollStyle>) -> String {
        let name = sha256_hex([self.route.provider_key(), &target].concat())[..32].to_owned();
        let query = target.find('?').map_or("", |start| &target[start..]);
        let url = format!("{}{}/{RELAYS}/{name}{query}", self.root, self.route.0.id.plane().url_path());
        self.issued.push((name, target, style));
        url
    }

    /// Points the poll headers of a reply about `subject` at `ucp`.
    pub fn headers(&mut self, status: http::StatusCode, headers: &mut HeaderMap, subject: &ResourceId) {
        for (name, style) in POLL_HEADERS {
            let Some(target) = header::text(headers, &name).map(|url| self.target(url)) else { continue };
            let query = target.split_once('?').map_or("", |(_, query)| query);
            let routed = self.routed(&target);
            let is_versioned = has_version(query);
            let public = match &routed {
                // A redirect elsewhere is the client's to follow.
                _ if !status.is_success() && name == LOCATION && routed.is_none() => continue,
                _ if !status.is_success() => [self.root, &target].concat(),
                Some(id) if is_versioned && id == subject && !id.is_operation() => [self.root, &target].concat(),
                Some(id) if is_versioned && id.is_operation() => {
                    self.issued.push((name_of_operation(id, query), target.clone(), Some(style)));
                    [self.root, &target].concat()
                }
                _ => self.relay(target, Some(style)),
            };
            set(headers, name, public.into_bytes());
        }
    }

    /// Points a page's `nextLink` at `ucp`, and leaves every other byte as it is.
    pub fn next_link(&mut self, reply: &mut Reply) {
        let Some(body) = replace_next_link(reply.body(), |url| Some(self.public_page(url))) else { return };
        *reply.body_mut() = body;
        reply.headers_mut().remove(CONTENT_LENGTH);
    }

    fn public_page(&mut self, url: &str) -> String {
        let target = self.target(url);
        let is_versioned = target.split_once('?').is_some_and(|(_, query)| has_version(query));
        // A link with no version would be refused, but clients that add their own expect it to be kept.
        match self.routed(&target) {
            Some(id) if id.is_collection() || is_versioned => [self.root, &target].concat(),
            _ if self.is_forwarded(&target) => [self.root, &target].concat(),
            _ => self.relay(target, None),
        }
    }

    /// The links to save, by name.
    pub fn into_links(self, owner: &Owner) -> Vec<(String, Link)> {
        self.issued
            .into_iter()
            .map(|(name, target, style)| (name, Link { target, style, owner: owner.clone() }))
            .collect()
    }
}
