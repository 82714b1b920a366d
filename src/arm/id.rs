//! Request paths and resource IDs.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::ApiError;

/// Kubernetes API aggregation and `rad` put this in front of every route.
pub const PATH_BASE: &str = "/apis/api.ucp.dev/v1alpha3";
/// Keys are indexed, and PostgreSQL refuses index entries over about 2,700 bytes.
const MAX_BYTES: usize = 2000;
const MAX_SEGMENTS: usize = 64;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Whether `key` is `scope` or lies below it. Both are in lower case.
pub fn is_within(key: &str, scope: &str) -> bool {
    key.strip_prefix(scope).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A decoded path that every parser reads alike, and its lower-case form.
#[derive(Clone, Debug)]
pub struct Path {
    text: String,
    key: String,
}

impl Path {
    /// Decodes the path of a URL.
    pub fn decode(raw: &str) -> Result<Self, ApiError> {
        if raw.contains(';') {
            return Err(ambiguous("a semicolon; send it as %3B"));
        }
        let text = percent_decode_str(raw).decode_utf8().map_err(|_| ambiguous("bytes that are not UTF-8"))?;
        let was_encoded = matches!(text, Cow::Owned(_));
        if was_encoded && text.matches('/').count() != raw.matches('/').count() {
            return Err(ambiguous("an encoded slash"));
        }
        Self::new(&text)
    }

    fn new(text: &str) -> Result<Self, ApiError> {
        let text = text.strip_suffix('/').unwrap_or(text);
        if !text.is_empty() && !text.starts_with('/') {
            return Err(ApiError::bad_request("A path or resource ID begins with a slash."));
        }
        let mut segments = text.as_bytes().split(|byte| *byte == b'/').skip(1);
        if segments.any(|segment| matches!(segment, b"" | b"." | b"..")) {
            return Err(ambiguous("an empty, '.' or '..' segment"));
        }
        if text.chars().any(|c| c == '\\' || c.is_control()) {
            return Err(ambiguous("a backslash or a control character"));
        }
        if text.contains('%') && percent_decode_str(text).count() != text.len() {
            return Err(ambiguous("text that was percent-encoded twice"));
        }
        Ok(Self { key: text.to_lowercase(), text: text.to_owned() })
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The ID made of the first `segments` segments.
    pub fn id_of_first(&self, segments: usize) -> Result<ResourceId, ApiError> {
        first(&self.text, segments).parse()
    }
}

fn ambiguous(what: &str) -> ApiError {
    ApiError::bad_request(format!("The path holds {what}, which servers read in different ways."))
}

fn first(path: &str, segments: usize) -> &str {
    slashes(path).nth(segments).map_or(path, |end| &path[..end])
}

/// Segments are so short that this beats a search for each.
fn slashes(path: &str) -> impl Iterator<Item = usize> {
    path.bytes().enumerate().filter(|(_, byte)| *byte == b'/').map(|(at, _)| at)
}

/// The key of an ID, and those of everything that could be above it, outermost first.
pub fn lineage(key: &str) -> impl Iterator<Item = &str> {
    slashes(key).skip(3).step_by(2).map(|end| &key[..end]).chain([key])
}

/// The ID of a plane, a group, a resource or a collection of resources. IDs compare without case.
///
/// ```
/// let id: ucp::ResourceId = "/planes/radius/local/resourceGroups/Dev/providers/Acme.Shop/carts/c1/items/i1".parse()?;
/// assert_eq!((id.name(), id.group_name()), ("i1", Some("Dev")));
/// assert_eq!(id.resource_type(), "Acme.Shop/carts/items");
/// # Ok::<(), ucp::ApiError>(())
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ResourceId(Arc<Parsed>);

struct Parsed {
    path: Path,
    segments: usize,
    in_group: bool,
    /// How many segments stand before the last `providers`; all of them for a plane or group.
    scope: usize,
}

impl TryFrom<Path> for ResourceId {
    type Error = ApiError;

    fn try_from(mut path: Path) -> Result<Self, ApiError> {
        let parts: Vec<&str> = path.key.split('/').skip(1).take(MAX_SEGMENTS + 1).collect();
        if parts.len() > MAX_SEGMENTS || path.key.len() > MAX_BYTES {
            let message = format!("A resource ID may have {MAX_BYTES} bytes and {MAX_SEGMENTS} segments.");
            return Err(ApiError::bad_request(message));
        }
        let malformed = || {
            ApiError::bad_request(format!(
                "'{}' is not a resource ID. The form is \
                 /planes/radius/{{plane}}/resourcegroups/{{group}}/providers/{{namespace}}/{{type}}/{{name}}.",
                path.text
            ))
        };
        let in_group = match parts[..] {
            ["planes", "radius", _, "resourcegroups", _, ..] => true,
            ["planes", "radius", _, ..] => false,
            _ => return Err(malformed()),
        };
        let root = if in_group { 5 } else { 3 };
        let mut keywords = if in_group { vec![0, 1, 3] } else { vec![0, 1] };
        let mut scope = parts.len();
        for at in (0..parts.len()).filter(|at| parts[*at] == "providers") {
            let is_first = scope == parts.len();
            let in_turn = if is_first { at == root } else { at >= scope + 4 && (at - root) % 2 == 0 };
            let has_type = at + 2 < parts.len();
            if !in_turn || !has_type {
                return Err(malformed());
            }
            keywords.push(at);
            scope = at;
        }
        let segments = parts.len();
        if scope == segments && segments != root {
            return Err(malformed());
        }
        // Radius's providers match the keywords with exact case.
        let spelled = || path.text.split('/').skip(1).zip(&parts).enumerate();
        let has_capitals = path.text != path.key;
        if has_capitals && spelled().any(|(at, (text, key))| keywords.contains(&at) && text != *key) {
            path.text = spelled()
                .flat_map(|(at, (text, key))| ["/", if keywords.contains(&at) { key } else { text }])
                .collect();
        }
        Ok(Self(Arc::new(Parsed { path, segments, in_group, scope })))
    }
}

impl ResourceId {
    /// The ID as it was spelled.
    pub fn as_str(&self) -> &str {
        &self.0.path.text
    }

    /// The ID in lower case, by which it is compared.
    pub fn key(&self) -> &str {
        &self.0.path.key
    }

    /// The ID as the path of a URL.
    pub fn url_path(&self) -> Cow<'_, str> {
        utf8_percent_encode(self.as_str(), ESCAPED).into()
    }

    /// The last segment.
    pub fn name(&self) -> &str {
        self.as_str().rsplit('/').next().unwrap_or_default()
    }

    /// The name of the group that this is, or is in.
    pub fn group_name(&self) -> Option<&str> {
        if self.0.in_group { self.as_str().split('/').nth(5) } else { None }
    }

    /// The provider's namespace; empty for a plane or group.
    pub fn namespace(&self) -> &str {
        self.as_str().split('/').nth(self.0.scope + 2).unwrap_or_default()
    }

    /// `Namespace/type`, with a further part for each level of children.
    pub fn resource_type(&self) -> String {
        match (self.is_scope(), self.0.in_group) {
            (true, true) => "System.Resources/resourceGroups".into(),
            (true, false) => "System.Radius/planes".into(),
            _ => self.types().fold(self.namespace().to_owned(), |path, part| path + "/" + part),
        }
    }

    /// Whether this names all resources of a type rather than one.
    pub fn is_collection(&self) -> bool {
        (self.0.segments - self.0.scope) % 2 == 1
    }

    /// Whether this collection lists `resource`: it has that type, and lies in the collection's scope.
    pub fn contains(&self, resource: &Self) -> bool {
        self.parent().is_some_and(|owner| is_within(resource.key(), owner.key()))
            && resource.resource_type().to_lowercase() == self.resource_type().to_lowercase()
    }

    /// The ID with `path` (one or more segments) added.
    pub fn join(&self, path: &str) -> Result<Self, ApiError> {
        format!("{self}/{path}").parse()
    }

    /// The ID of the resource `name` of type `Namespace/type` in this scope.
    pub fn resource(&self, resource_type: &str, name: &str) -> Result<Self, ApiError> {
        let id = self.join(&format!("providers/{resource_type}/{name}"))?;
        if id.is_collection() || id.name() != name {
            let message = format!("'{resource_type}' and '{name}' must be a type, as Namespace/type, and one name.");
            return Err(ApiError::bad_request(message));
        }
        Ok(id)
    }

    /// What this belongs to: a child's parent, else the scope, and nothing for a plane.
    pub fn parent(&self) -> Option<Self> {
        let segments = match self.0.segments - self.0.scope {
            3 | 4 => self.0.scope,
            _ if self.is_collection() => self.0.segments - 1,
            _ => self.0.segments - 2,
        };
        first(self.as_str(), segments).parse().ok()
    }

    /// The plane that this is, or is in.
    pub fn plane(&self) -> Self {
        let text = first(self.as_str(), 3).to_owned();
        let path = Path { text, key: self.plane_key().to_owned() };
        Self(Arc::new(Parsed { path, segments: 3, in_group: false, scope: 3 }))
    }

    pub(crate) fn is_scope(&self) -> bool {
        self.0.scope == self.0.segments
    }

    pub(crate) fn is_child(&self) -> bool {
        self.0.segments > self.0.scope + 4
    }

    pub(crate) fn plane_key(&self) -> &str {
        first(self.key(), 3)
    }

    pub(crate) fn group_key(&self) -> Option<&str> {
        if self.0.in_group { Some(first(self.key(), 5)) } else { None }
    }

    /// The keys of the plane and the group that this is or is in, outermost first.
    pub(crate) fn scope_keys(&self) -> impl Iterator<Item = &str> {
        [Some(self.plane_key()), self.group_key()].into_iter().flatten()
    }

    /// The key of what stands before the last `/providers/`.
    pub(crate) fn scope_key(&self) -> &str {
        first(self.key(), self.0.scope)
    }

    /// The namespace and the top-level type, in lower case: what a request is routed by.
    pub(crate) fn route_key(&self) -> (&str, &str) {
        let mut parts = self.key()[first(self.key(), self.0.scope + 1).len()..].split('/').skip(1);
        (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
    }

    pub(crate) fn lineage(&self) -> impl Iterator<Item = &str> {
        lineage(self.key())
    }

    /// Whether this is a provider's URL for an operation, which needs no registered type.
    pub(crate) fn is_operation(&self) -> bool {
        let names = ["operationstatuses", "operationresults", "operations"];
        self.is_child() && self.types().last().is_some_and(|last| names.iter().any(|n| n.eq_ignore_ascii_case(last)))
    }

    /// Reads the target of a POST as a resource and the name of an action.
    pub(crate) fn split_action(&self) -> Option<(Self, &str)> {
        let is_action = self.is_collection() && self.is_child();
        if !is_action {
            return None;
        }
        Some((self.parent()?, self.name()))
    }

    fn types(&self) -> impl Iterator<Item = &str> {
        self.as_str().split('/').skip(self.0.scope + 3).step_by(2)
    }
}

impl FromStr for ResourceId {
    type Err = ApiError;

    fn from_str(text: &str) -> Result<Self, ApiError> {
        Path::new(text)?.try_into()
    }
}

impl TryFrom<String> for ResourceId {
    type Error = ApiError;

    fn try_from(text: String) -> Result<Self, ApiError> {
        text.parse()
    }
}

impl From<ResourceId> for String {
    fn from(id: ResourceId) -> Self {
        id.as_str().to_owned()
    }
}

impl PartialEq for ResourceId {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for ResourceId {}

impl std::hash::Hash for ResourceId {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests;
