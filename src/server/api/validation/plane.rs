//! What the record of a plane must satisfy.

use super::{URL_RULE, check_token, require};
use crate::arm::{ApiError, LOCAL_PLANE, ResourceId};
use crate::server::model::names::{check_name, is_address};
use crate::server::model::properties::Plane;
use crate::server::model::record::{Content, Kind};

/// Checks a plane against what it was. It keeps a token that it does not give, and `""` drops one.
pub fn complete(id: &ResourceId, plane: &mut Plane, old: Option<&Content>) -> Result<(), ApiError> {
    check_name(Kind::Plane, id.as_str().split('/').nth(2).unwrap_or_default())?;
    check_url(id, plane.url.as_deref())?;
    if let Some(Content::Plane(old)) = old {
        let stays_as_it_is = old.url.is_some() == plane.url.is_some();
        require(stays_as_it_is, "properties.url", "can be neither added nor removed; delete the plane first")?;
        let would_move_token = plane.token.is_none() && old.token.is_some() && old.url != plane.url;
        require(!would_move_token, "properties.token", "must be given again with a new URL, or dropped with \"\"")?;
        plane.token = plane.token.take().or_else(|| old.token.clone());
    }
    plane.token.take_if(|token| token.is_empty());
    require(plane.token.is_none() || plane.url.is_some(), "properties.token", "needs a URL")?;
    check_token(plane.token.as_deref())
}

fn check_url(id: &ResourceId, url: Option<&str>) -> Result<(), ApiError> {
    let field = "properties.url";
    let Some(url) = url else {
        let rule = "is required, since a plane that is not of type 'radius' belongs to another server";
        return require(id.is_in_radius_plane(), field, rule);
    };
    require(id.key() != LOCAL_PLANE, field, "cannot be set on the plane 'local'")?;
    require(is_address(url), field, URL_RULE)
}
