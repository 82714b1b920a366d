//! Forwarded planes, which belong to another server: where that is, and what a request to it needs.

use std::borrow::Cow;
use std::sync::Arc;

use http::Method;
use jiff::Timestamp;

use super::access::Caller;
use super::act::Act;
use super::catalog::Catalog;
use super::keys::is_reserved_namespace;
use super::properties::{Location, Plane};
use super::record::{Content, Record};
use super::routing::Route;
use crate::arm::{ApiError, LOCAL_PLANE, Path, ResourceId, Tags, Verb};
use crate::sdk::registration::ServedBy;

/// A forwarded plane is called as a provider is, under a made-up registration in this collection.
const REGISTRATIONS: &str = "/providers/system.resources/forwarding/";
const OTHER_PLANES: &str = "other-planes";

impl Catalog {
    pub fn is_forwarded(&self, plane_key: &str) -> bool {
        match self.get::<Plane>(plane_key) {
            Some(plane) => plane.url.is_some(),
            None => self.other_planes.is_some() && !plane_key.starts_with("/planes/radius/"),
        }
    }

    /// Whether a token that was issued in the plane `home` may hold roles in a plane.
    pub fn honours_tokens_of(&self, plane_key: &str, home: &str) -> bool {
        home == plane_key || (home == LOCAL_PLANE && self.is_forwarded(plane_key))
    }

    /// The route to the server of a plane, if it is forwarded.
    pub fn far_route(&self, plane_key: &str) -> Option<Route> {
        let is_other_plane = self.is_forwarded(plane_key) && self.get::<Plane>(plane_key).is_none();
        if is_other_plane {
            return made_up(plane_key, OTHER_PLANES, self.other_planes.clone(), None, 0);
        }
        self.far_routes.get(plane_key).cloned()
    }
}

fn made_up(plane_key: &str, name: &str, address: Option<String>, token: Option<String>, etag: i64) -> Option<Route> {
    let id = format!("{plane_key}{REGISTRATIONS}{name}/locations/global").parse().ok()?;
    let location = Location { address, token, served_by: ServedBy::Address, ..Location::default() };
    let made = Record::after(None, "", &id, Tags::new(), Content::Location(location), Timestamp::UNIX_EPOCH, 0);
    Some(Route(Arc::new(Record { etag, ..made })))
}

impl Route {
    /// Nothing unless this is the record of a forwarded plane.
    pub fn to_far_side(record: &Record) -> Option<Self> {
        let plane = record.properties::<Plane>().filter(|plane| plane.url.is_some())?;
        let name = record.id.key().trim_start_matches("/planes/").replace('/', ":");
        made_up(record.id.key(), &name, plane.url.clone(), plane.token.clone(), record.etag)
    }

    pub fn is_forwarded(&self) -> bool {
        self.0.id.key()[self.0.id.plane_key().len()..].starts_with(REGISTRATIONS)
    }

    /// Azure's own paths begin at `/subscriptions`. The server of `--other-planes` drops the plane by itself.
    pub fn drops_plane(&self) -> bool {
        self.0.id.key().starts_with("/planes/azure/") && self.namespace() != OTHER_PLANES
    }
}

/// A request for a forwarded plane, as far as its path tells what it does.
#[derive(Clone)]
pub struct FarRequest {
    /// As the client spelled it.
    pub raw_path: String,
    /// What it is about. For a path that is no ID, the nearest ID above it.
    pub subject: ResourceId,
    /// Whether the path is an ID, or an action of one.
    pub is_understood: bool,
    /// Whether it asks what a plane of type `radius` offers, which a client must know before it can create anything.
    is_provider_summary: bool,
    /// Whether it drops rows from a far `ucp`'s inventory, which locks forbid as they do a deletion.
    pub is_forgetting: bool,
    pub right: Cow<'static, str>,
    /// Nothing if it only reads.
    pub effect: Option<Verb>,
}

impl FarRequest {
    pub fn of(method: &Method, raw_path: &str, path: &Path) -> Result<Self, ApiError> {
        let segments = path.key().matches('/').count();
        let id = path.id_of_first(segments).ok();
        let is_understood = id.is_some();
        let Act { subject, right, effect } = match id {
            Some(id) => act_in_aws(method, &id).unwrap_or_else(|| Act::of(method, &id))?,
            None => Act::on(method, nearest_id(path)?)?,
        };
        let parts: Vec<_> = path.key().split('/').collect();
        let is_provider_summary =
            matches!(parts[..], ["", "planes", "radius", _, "providers"] | ["", "planes", "radius", _, "providers", _]);
        let is_own_route = !is_understood || is_reserved_namespace(subject.namespace());
        let is_forgetting = method == Method::POST && is_own_route && parts.last() == Some(&"forget");
        Ok(Self {
            raw_path: raw_path.to_owned(),
            subject,
            is_understood,
            is_provider_summary,
            is_forgetting,
            right,
            effect,
        })
    }

    /// The far side judges only the plane's token. So where it would look at more of a caller's rights than the path
    /// shows, the caller must have the widest.
    pub fn check_rights(&self, catalog: &Catalog, caller: &Caller) -> Result<(), ApiError> {
        let Self { subject, right, .. } = self;
        let resource_type = subject.resource_type();
        let is_stack = subject.route_key() == ("system.resources", "stacks");
        let is_lease = subject.route_key() == ("system.resources", "leases");
        match self.effect {
            None if self.is_understood => caller.require(catalog, subject, right),
            None if self.is_provider_summary && caller.is_known_in(catalog, subject) => Ok(()),
            None if caller.reads_all(catalog, subject) => Ok(()),
            None => Err(caller.refusal("*/read", subject)),
            Some(_) if !self.is_understood => caller.require(catalog, &subject.plane(), "action"),
            // Adding a member takes the right to delete it, and a member may be a role assignment.
            Some(_) if is_stack => {
                caller.require_at(catalog, &subject.nearest_scope(), "System.Authorization/roleAssignments/delete")?;
                caller.require(catalog, subject, right)
            }
            Some(_) if is_reserved_namespace(subject.namespace()) && !is_lease => {
                caller.require_at(catalog, &subject.plane(), &format!("{resource_type}/{right}"))
            }
            Some(Verb::Delete) if subject.is_scope() => {
                caller.require_at(catalog, subject, "*/delete")?;
                caller.require(catalog, subject, right)
            }
            Some(_) => caller.require(catalog, subject, right),
        }
    }

    /// Returns where it goes, unless the caller's roles or a lock forbid it.
    pub fn admit(&self, catalog: &Catalog, caller: &Caller) -> Result<Route, ApiError> {
        self.check_rights(catalog, caller)?;
        if let Some(verb) = self.effect {
            catalog.check_locks(&self.subject, verb)?;
        }
        catalog.far_route(self.subject.plane_key()).ok_or_else(|| ApiError::not_found(self.subject.plane()))
    }
}

fn nearest_id(path: &Path) -> Result<ResourceId, ApiError> {
    let mut nearest = path.id_of_first(3)?;
    // No ID has more segments than this.
    for segments in 4..=path.key().matches('/').count().min(64) {
        nearest = path.id_of_first(segments).unwrap_or(nearest);
    }
    Ok(nearest)
}

/// Radius's AWS plane takes some calls as POSTs to a collection, with the resource's name in the body.
fn act_in_aws(method: &Method, id: &ResourceId) -> Option<Result<Act, ApiError>> {
    if method != Method::POST || !id.key().starts_with("/planes/aws/") || id.split_action().is_some() {
        return None;
    }
    let (collection, meant) = match id.key().rsplit_once('/')? {
        (collection, ":get") => (collection, Method::GET),
        (collection, ":put") => (collection, Method::PUT),
        (collection, ":delete") => (collection, Method::DELETE),
        _ => return None,
    };
    Some(collection.parse().and_then(|collection| Act::on(&meant, collection)))
}
