//! Resource IDs.

mod path;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

pub use self::path::{LOCAL_PLANE, PATH_BASE, Path, is_within, lineage, spelled, split_at_id};
use self::path::{first, names_type, segments as segments_of};
use super::ApiError;

/// Keys are indexed, and PostgreSQL refuses index entries over about 2,700 bytes.
const MAX_BYTES: usize = 2000;
const MAX_SEGMENTS: usize = 64;
const USUAL_SEGMENTS: usize = 16;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The ID of a plane, a subscription, a group, a resource or a collection of resources. IDs compare without case.
///
/// ```
/// let id: ucp::ResourceId = "/planes/radius/local/resourceGroups/Dev/providers/Acme.Shop/carts/c1/items/i1".parse()?;
/// assert_eq!((id.name(), id.group_name()), ("i1", Some("Dev")));
/// assert_eq!(id.resource_type(), "Acme.Shop/carts/items");
///
/// let id: ucp::ResourceId = "/subscriptions/pay/resourceGroups/dev/providers/Acme.Shop/carts/c1".parse()?;
/// assert_eq!((id.subscription_name(), id.plane().name()), (Some("pay"), "local"));
/// # Ok::<(), ucp::ApiError>(())
/// ```
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct ResourceId(Arc<Parsed>);

/// Segments are counted in the key.
struct Parsed {
    path: Path,
    segments: usize,
    /// The length of the key's first segments, by their number. A write asks for these dozens of times.
    ends: [u16; MAX_SEGMENTS + 1],
    in_subscription: bool,
    in_group: bool,
    /// How many segments stand before the last `providers`; all of them for a plane, subscription or group.
    scope: usize,
}

/// Those past the last segment lie beyond the key.
fn ends_of<'a>(segments: impl IntoIterator<Item = &'a str>) -> [u16; MAX_SEGMENTS + 1] {
    let mut ends = [u16::MAX; MAX_SEGMENTS + 1];
    let mut length = 0;
    for (end, segment) in ends.iter_mut().zip(segments) {
        *end = u16::try_from(length).unwrap_or(u16::MAX);
        length += 1 + segment.len();
    }
    ends
}

impl Path {
    /// The ID made of the first `segments` segments of the key.
    pub fn id_of_first(&self, segments: usize) -> Result<ResourceId, ApiError> {
        first(&self.text, segments).parse()
    }
}

impl TryFrom<Path> for ResourceId {
    type Error = ApiError;

    fn try_from(mut path: Path) -> Result<Self, ApiError> {
        let mut parts = Vec::with_capacity(USUAL_SEGMENTS);
        parts.extend(segments_of(&path.key).take(MAX_SEGMENTS + 1));
        if parts.len() > MAX_SEGMENTS || path.key.len() > MAX_BYTES {
            let message = format!("A resource ID may have {MAX_BYTES} bytes and {MAX_SEGMENTS} segments.");
            return Err(ApiError::bad_request(message));
        }
        let malformed = || {
            ApiError::bad_request(format!(
                "'{}' is not a resource ID. The form is {{group}}/providers/{{namespace}}/{{type}}/{{name}}, where a \
                 group is /planes/radius/{{plane}}/resourcegroups/{{name}} or \
                 /subscriptions/{{subscription}}/resourceGroups/{{name}}.",
                path.as_str()
            ))
        };
        if matches!(parts[..], ["planes", plane_type, _, ..] if plane_type != "radius") {
            let segments = parts.len();
            let scope = foreign_scope(&parts).ok_or_else(malformed)?;
            let ends = ends_of(parts);
            return Ok(Self(Arc::new(Parsed { path, segments, ends, in_subscription: false, in_group: false, scope })));
        }
        let ["planes", "radius", _, ..] = parts[..] else { return Err(malformed()) };
        let in_subscription = path.is_in_subscriptions() && parts.len() > 4;
        let above_group = if in_subscription { 5 } else { 3 };
        let in_group = matches!(parts[above_group..], ["resourcegroups", _, ..]);
        let root = if in_group { above_group + 2 } else { above_group };
        let mut keywords = Vec::with_capacity(USUAL_SEGMENTS);
        keywords.extend([(0, "planes"), (1, "radius")]);
        if in_subscription {
            keywords.push((3, "subscriptions"));
        }
        if in_group {
            keywords.push((above_group, if in_subscription { "resourceGroups" } else { "resourcegroups" }));
        }
        let mut scope = parts.len();
        for at in (0..parts.len()).filter(|at| parts[*at] == "providers") {
            let is_first = scope == parts.len();
            if !is_first && names_type(&parts[scope + 1..at], parts.get(at + 1).copied()) {
                continue;
            }
            let in_turn = if is_first { at == root } else { at >= scope + 4 && (at - root) % 2 == 0 };
            let has_type = at + 2 < parts.len();
            if !in_turn || !has_type {
                return Err(malformed());
            }
            keywords.push((at, "providers"));
            scope = at;
        }
        let segments = parts.len();
        if scope == segments && segments != root {
            return Err(malformed());
        }
        let ends = ends_of(parts);
        // Providers match the keywords with exact case: Radius's in lower case, and Azure's as Azure spells them.
        let is_in_place = |(at, keyword): &(usize, &str)| path.text[usize::from(ends[*at]) + 1..].starts_with(keyword);
        // Only in ASCII is each segment as long as its key.
        let is_well_spelled = path.text.is_ascii() && keywords.iter().all(is_in_place);
        if !is_well_spelled {
            let keyword_at = |at| keywords.iter().find(|keyword| keyword.0 == at).map(|keyword| keyword.1);
            let written = segments_of(&path.text).enumerate();
            path.text = written.flat_map(|(at, text)| ["/", keyword_at(at).unwrap_or(text)]).collect();
        }
        Ok(Self(Arc::new(Parsed { path, segments, ends, in_subscription, in_group, scope })))
    }
}

/// The `scope` of an ID in a plane that is not of type `radius`, where any pairs of a kind and a name are scopes.
fn foreign_scope(parts: &[&str]) -> Option<usize> {
    match (3..parts.len()).step_by(2).rfind(|at| parts[*at] == "providers") {
        Some(at) => (at + 2 < parts.len()).then_some(at),
        None => (parts.len() % 2 == 1).then_some(parts.len()),
    }
}

impl ResourceId {
    /// Whether its plane is of type `radius`, and so has groups and registered providers.
    pub fn is_in_radius_plane(&self) -> bool {
        self.key().starts_with("/planes/radius/")
    }

    /// The ID as it was spelled.
    pub fn as_str(&self) -> &str {
        if self.0.in_subscription { self.0.path.as_str() } else { &self.0.path.text }
    }

    /// What IDs are compared and sorted by: the ID in lower case, which in a subscription follows its plane's key.
    /// It parses as the same ID.
    pub fn key(&self) -> &str {
        &self.0.path.key
    }

    /// The ID as the path of a URL.
    pub fn url_path(&self) -> Cow<'_, str> {
        let text = self.as_str();
        // With no early end, the compiler tests many bytes at a time.
        let is_plain =
            text.bytes().fold(true, |all, byte| all & (byte.is_ascii_alphanumeric() | matches!(byte, b'-'..=b'/')));
        if is_plain { text.into() } else { utf8_percent_encode(text, ESCAPED).into() }
    }

    /// The last segment.
    pub fn name(&self) -> &str {
        self.as_str().rsplit('/').next().unwrap_or_default()
    }

    /// The name of the group that this is, or is in.
    pub fn group_name(&self) -> Option<&str> {
        if self.0.in_group { self.parts_after(self.root() - 1).next() } else { None }
    }

    /// The name of the subscription that this is, or is in.
    pub fn subscription_name(&self) -> Option<&str> {
        if self.0.in_subscription { self.parts_after(4).next() } else { None }
    }

    /// The provider's namespace; empty for a plane, subscription or group.
    pub fn namespace(&self) -> &str {
        self.parts_after(self.0.scope + 1).next().unwrap_or_default()
    }

    /// `Namespace/type`, with a further part for each level of children.
    pub fn resource_type(&self) -> String {
        match (self.is_scope(), self.0.in_subscription, self.0.in_group) {
            (true, _, true) => "System.Resources/resourceGroups".into(),
            (true, true, false) => "System.Resources/subscriptions".into(),
            (true, false, false) if self.0.segments > 3 => "System.Resources/scopes".into(),
            (true, false, false) => "System.Radius/planes".into(),
            _ => {
                let mut parts = self.parts_after(self.0.scope + 1);
                let mut name = String::with_capacity(self.key().len() - self.scope_key().len());
                name += parts.next().unwrap_or_default();
                name.extend(parts.step_by(2).flat_map(|part| ["/", part]));
                name
            }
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
        self.0.path.id_of_first(segments).ok()
    }

    /// The plane that this is, or is in.
    pub fn plane(&self) -> Self {
        self.scope_of(3, false, false)
    }

    /// The subscription that this is, or is in.
    pub fn subscription(&self) -> Option<Self> {
        self.0.in_subscription.then(|| self.scope_of(5, true, false))
    }

    /// The group that this is, or is in.
    pub fn group(&self) -> Option<Self> {
        self.0.in_group.then(|| self.nearest_scope())
    }

    /// The group that this is or is in; else its subscription; else its plane.
    pub fn nearest_scope(&self) -> Self {
        self.scope_of(self.root(), self.0.in_subscription, self.0.in_group)
    }

    fn scope_of(&self, segments: usize, in_subscription: bool, in_group: bool) -> Self {
        let Path { text, key } = &self.0.path;
        let path = Path { text: first(text, segments).to_owned(), key: first(key, segments).to_owned() };
        let ends = ends_of(segments_of(&path.key));
        Self(Arc::new(Parsed { path, segments, ends, in_subscription, in_group, scope: segments }))
    }

    fn key_of_first(&self, segments: usize) -> &str {
        let key = self.key();
        self.0.ends.get(segments).and_then(|end| key.get(..usize::from(*end))).unwrap_or(key)
    }

    /// Some segments of the key, counted from 0, with the slashes between them; empty past the last.
    fn key_segments(&self, indexes: Range<usize>) -> &str {
        let end_of = |segments| self.0.ends.get(segments).map_or(usize::MAX, |end| usize::from(*end));
        let end = self.key().len().min(end_of(indexes.end));
        self.key().get(end_of(indexes.start).saturating_add(1)..end).unwrap_or_default()
    }

    /// How many segments the nearest scope has.
    fn root(&self) -> usize {
        3 + 2 * usize::from(self.0.in_subscription) + 2 * usize::from(self.0.in_group)
    }

    /// The segments of the key but the first few, as they were spelled.
    fn parts_after(&self, skipped: usize) -> impl Iterator<Item = &str> {
        let text = &self.0.path.text;
        // Only in ASCII is each segment as long as its key.
        let start = if text.is_ascii() { self.key_of_first(skipped) } else { first(text, skipped) };
        segments_of(&text[start.len()..])
    }

    pub(crate) fn is_scope(&self) -> bool {
        self.0.scope == self.0.segments
    }

    pub(crate) fn is_child(&self) -> bool {
        self.0.segments > self.0.scope + 4
    }

    pub(crate) fn plane_key(&self) -> &str {
        self.key_of_first(3)
    }

    pub(crate) fn subscription_key(&self) -> Option<&str> {
        if self.0.in_subscription { Some(self.key_of_first(5)) } else { None }
    }

    pub(crate) fn group_key(&self) -> Option<&str> {
        if self.0.in_group { Some(self.nearest_scope_key()) } else { None }
    }

    pub(crate) fn nearest_scope_key(&self) -> &str {
        self.key_of_first(self.root())
    }

    /// The key of the scope that counts as one team where work is shared out: its subscription, or else its group.
    pub(crate) fn team_key(&self) -> &str {
        self.subscription_key().unwrap_or(self.nearest_scope_key())
    }

    /// The keys of the plane, the subscription and the group that this is or is in, outermost first.
    pub(crate) fn scope_keys(&self) -> impl Iterator<Item = &str> {
        [Some(self.plane_key()), self.subscription_key(), self.group_key()].into_iter().flatten()
    }

    /// The key of what stands before the last `/providers/`.
    pub(crate) fn scope_key(&self) -> &str {
        self.key_of_first(self.0.scope)
    }

    /// The key of the top-level resource that this is, or is a child of.
    pub(crate) fn top_level_key(&self) -> &str {
        self.key_of_first(self.0.scope + 4)
    }

    /// The namespace and the top-level type, in lower case: what a request is routed by.
    pub(crate) fn route_key(&self) -> (&str, &str) {
        let at = self.0.scope + 1;
        (self.key_segments(at..at + 1), self.key_segments(at + 1..at + 2))
    }

    /// The same, as `namespace/type`.
    #[cfg(feature = "server")]
    pub(crate) fn routed_type_key(&self) -> &str {
        self.key_segments(self.0.scope + 1..self.0.scope + 3)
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
        self.parts_after(self.0.scope + 2).step_by(2)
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

impl Serialize for ResourceId {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.as_str())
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
