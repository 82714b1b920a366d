//! Request paths, and the keys that they are compared by.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::arm::ApiError;

/// Kubernetes API aggregation and `rad` put this in front of every route.
pub const PATH_BASE: &str = "/apis/api.ucp.dev/v1alpha3";
/// The plane that holds the subscriptions. Their IDs leave it out, but their keys begin with it, so that all of a
/// plane lies in one range of keys.
pub const LOCAL_PLANE: &str = "/planes/radius/local";
const SUBSCRIPTIONS: &str = "/subscriptions";
const PROVIDERS: &str = "/providers/";

/// Whether `key` is `scope` or lies below it. Both are in lower case.
pub fn is_within(key: &str, scope: &str) -> bool {
    key.strip_prefix(scope).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A key as people write it: that of anything in a subscription loses its plane.
pub fn spelled(key: &str) -> &str {
    key.strip_prefix(LOCAL_PLANE).filter(|rest| is_within(rest, SUBSCRIPTIONS)).unwrap_or(key)
}

/// Splits an absolute URL where the path of an ID begins, after its host and any path base.
pub fn split_at_id(url: &str) -> Option<(&str, &str)> {
    let host = url.find("://")? + "://".len();
    let begins_id = |at: &usize| {
        let segment = url[at + 1..].split(['/', '?']).next().unwrap_or_default();
        ["planes", "subscriptions"].iter().any(|word| word.eq_ignore_ascii_case(segment))
    };
    slashes(url).filter(|at| *at >= host).find(begins_id).map(|at| url.split_at(at))
}

/// A decoded path that every parser reads alike, and its lower-case form.
#[derive(Clone, Debug)]
pub struct Path {
    /// Like the key, it begins with the plane even in a subscription.
    pub(super) text: String,
    pub(super) key: String,
}

impl Path {
    /// Decodes the path of a URL.
    pub fn decode(raw: &str) -> Result<Self, ApiError> {
        let is_plain = memchr::memchr2(b'%', b';', raw.as_bytes()).is_none();
        let text = if is_plain { raw.into() } else { unescape(raw)? };
        // Azure's clients leave a segment empty where a resource has no parent, and before an ID.
        if is_in_subscriptions(&text) && text.contains("//") {
            let segments = text.split('/').filter(|segment| !segment.is_empty());
            return Self::new(&segments.flat_map(|segment| ["/", segment]).collect::<String>());
        }
        let path = Self::new(&text)?;
        if path.is_in_subscriptions() && !is_in_subscriptions(&text) {
            return Err(ApiError::bad_request(format!("Leave the plane out, and write {}.", path.as_str())));
        }
        Ok(path)
    }

    pub(super) fn new(text: &str) -> Result<Self, ApiError> {
        let text = text.strip_suffix('/').unwrap_or(text);
        if !text.is_empty() && !text.starts_with('/') {
            return Err(ApiError::bad_request("A path or resource ID begins with a slash."));
        }
        let has_empty_segment = text.contains("//") || text.ends_with('/');
        let has_dot_segment = text.contains("/.") && segments(text).any(|segment| matches!(segment, "." | ".."));
        if has_empty_segment || has_dot_segment {
            return Err(ambiguous("an empty, '.' or '..' segment"));
        }
        check_characters(text)?;
        let text = if is_in_subscriptions(text) { [LOCAL_PLANE, text].concat() } else { text.to_owned() };
        Ok(Self { key: text.to_lowercase(), text })
    }

    pub(super) fn is_in_subscriptions(&self) -> bool {
        spelled(&self.key).len() < self.key.len()
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn as_str(&self) -> &str {
        if self.is_in_subscriptions() { &self.text[first(&self.text, 3).len()..] } else { &self.text }
    }

    /// What follows the last keyword `providers`, in lower case.
    pub fn after_providers(&self) -> Option<&str> {
        let (before, last) = split_at_last_providers(&self.key)?;
        // Most paths have the keyword once, which a search from the start shows sooner.
        if before.contains(PROVIDERS)
            && let Some((_, between)) = split_at_last_providers(before)
            && names_type(&between.split('/').collect::<Vec<_>>(), last.split('/').next())
        {
            return Some(&self.key[before.len() - between.len()..]);
        }
        Some(last)
    }
}

fn unescape(raw: &str) -> Result<Cow<'_, str>, ApiError> {
    if raw.contains(';') {
        return Err(ambiguous("a semicolon; send it as %3B"));
    }
    let text = percent_decode_str(raw).decode_utf8().map_err(|_| ambiguous("bytes that are not UTF-8"))?;
    if slashes(&text).count() != slashes(raw).count() {
        return Err(ambiguous("an encoded slash"));
    }
    Ok(text)
}

fn check_characters(text: &str) -> Result<(), ApiError> {
    // With no early end, the compiler tests many bytes at a time.
    let is_plain =
        text.bytes().fold(true, |all, byte| all & byte.is_ascii_graphic() & (byte != b'\\') & (byte != b'%'));
    if is_plain {
        return Ok(());
    }
    if text.chars().any(char::is_control) || text.contains('\\') {
        return Err(ambiguous("a backslash or a control character"));
    }
    if percent_decode_str(text).count() != text.len() {
        return Err(ambiguous("text that was percent-encoded twice"));
    }
    Ok(())
}

fn split_at_last_providers(key: &str) -> Option<(&str, &str)> {
    let at = memchr::memrchr_iter(b'/', key.as_bytes()).find(|at| key[*at..].starts_with(PROVIDERS))?;
    Some((&key[..at], &key[at + PROVIDERS.len()..]))
}

fn is_in_subscriptions(text: &str) -> bool {
    let word = &SUBSCRIPTIONS[1..];
    let Some((start, rest)) = text.trim_start_matches('/').split_at_checked(word.len()) else { return false };
    let is_whole_segment = rest.is_empty() || rest.starts_with('/');
    is_whole_segment && start.eq_ignore_ascii_case(word)
}

fn ambiguous(what: &str) -> ApiError {
    ApiError::bad_request(format!("The path holds {what}, which servers read in different ways."))
}

pub(super) fn first(path: &str, segments: usize) -> &str {
    slashes(path).nth(segments).map_or(path, |end| &path[..end])
}

pub(super) fn slashes(path: &str) -> impl Iterator<Item = usize> {
    (0..path.len()).filter(|at| path.as_bytes()[*at] == b'/')
}

/// What follows each slash, up to the next.
pub(super) fn segments(path: &str) -> impl Iterator<Item = &str> {
    let mut ends = slashes(path).chain([path.len()]);
    let mut slash = ends.next().unwrap_or_default();
    ends.map(move |end| &path[std::mem::replace(&mut slash, end) + 1..end])
}

/// The key of an ID, and those of everything that could be above it, outermost first.
pub fn lineage(key: &str) -> impl Iterator<Item = &str> {
    slashes(key).skip(3).step_by(2).map(|end| &key[..end]).chain([key])
}

/// Whether a segment `providers` is the name of a type, given those since the keyword, and the one after it.
pub(super) fn names_type(before: &[&str], next: Option<&str>) -> bool {
    // Such a path could be taken for a route of `ucp`'s own.
    let is_ambiguous = next.is_some_and(|next| next.starts_with("system.") || next.starts_with("microsoft."));
    !is_ambiguous && matches!(before, [_] | ["system.resources", "resourceproviders", _, "resourcetypes"])
}
