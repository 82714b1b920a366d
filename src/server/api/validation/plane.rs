//! What the record of a plane must satisfy.

use crate::arm::message::invalid;
use crate::arm::{ApiError, LOCAL_PLANE, ResourceId};
use crate::server::model::names::{check_name, is_address};
use crate::server::model::properties::Plane;
use crate::server::model::record::{Content, Kind};

const MAX_TOKEN: usize = 4096;

/// Checks a plane against what it was. It keeps a token that it does not give, and `""` drops one.
pub fn complete(id: &ResourceId, plane: &mut Plane, old: Option<&Content>) -> Result<(), ApiError> {
    let refuse = |field: &str, rule: &str| Err(invalid(format!("{field} {rule}.")).about(field));
    check_name(Kind::Plane, id.as_str().split('/').nth(2).unwrap_or_default())?;
    if let Some(rule) = broken_url_rule(id, plane.url.as_deref()) {
        return refuse("properties.url", rule);
    }
    if let Some(Content::Plane(old)) = old {
        if old.url.is_some() != plane.url.is_some() {
            return refuse("properties.url", "can be neither added nor removed; delete the plane first");
        }
        if plane.token.is_none() && old.token.is_some() && old.url != plane.url {
            return refuse("properties.token", "must be given again with a new URL, or dropped with \"\"");
        }
        plane.token = plane.token.take().or_else(|| old.token.clone());
    }
    plane.token.take_if(|token| token.is_empty());
    let Some(token) = &plane.token else { return Ok(()) };
    let is_printable = token.len() <= MAX_TOKEN && token.chars().all(|c| c.is_ascii_graphic());
    if !is_printable || plane.url.is_none() {
        return refuse("properties.token", "needs a URL, and must be up to 4,096 ASCII characters with no spaces");
    }
    Ok(())
}

fn broken_url_rule(id: &ResourceId, url: Option<&str>) -> Option<&'static str> {
    match url {
        None if id.is_in_radius_plane() => None,
        None => Some("is required, since a plane that is not of type 'radius' belongs to another server"),
        Some(_) if id.key() == LOCAL_PLANE => Some("cannot be set on the plane 'local'"),
        Some(url) if is_address(url) => None,
        Some(_) => Some("must be an http or https URL with no user, query or fragment"),
    }
}
