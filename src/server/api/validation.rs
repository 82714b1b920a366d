//! What each kind of record must satisfy: by itself, and together with the others.

mod plane;
mod staple;

use std::collections::HashSet;

use super::icon;
use crate::arm::message::invalid;
use crate::arm::{ApiError, ResourceId, Tags, is_within};
use crate::sdk::crypto::sha256_hex;
use crate::sdk::registration::{ApiVersion, ResourceType, ServedBy};
use crate::sdk::stateful::loss;
use crate::server::jobs::webhooks::{self, may_reach_private_networks, targets};
use crate::server::model::access::{PRINCIPAL_PREFIXES, UNAUTHENTICATED_PROVIDER};
use crate::server::model::built_in_roles::BUILT_IN_ROLES;
use crate::server::model::catalog::Catalog;
use crate::server::model::names::{check_name, is_address};
use crate::server::model::properties::{Assignment, Group, Location};
use crate::server::model::protection::{Confirmed, refuse, weakening};
use crate::server::model::record::{Content, Kind, Record};
use crate::server::proxy::Call;
use crate::server::proxy::gateway::being_deleted;

const MAX_TAGS: usize = 50;
const MAX_ADDRESSES: usize = 32;
const MAX_CHILD_TYPES: usize = 32;
const MAX_ROLE_ACTIONS: usize = 500;
const MAX_TOKEN: usize = 4096;
const URL_RULE: &str = "must be an http or https URL with no user, query or fragment";

fn require(holds: bool, field: &str, rule: &str) -> Result<(), ApiError> {
    if holds { Ok(()) } else { Err(invalid(format!("{field} {rule}.")).about(field)) }
}

/// A token that is to be sent to another server.
fn check_token(token: Option<&str>) -> Result<(), ApiError> {
    let is_fit = token.is_none_or(|token| token.len() <= MAX_TOKEN && token.chars().all(|c| c.is_ascii_graphic()));
    require(is_fit, "properties.token", "must be up to 4,096 ASCII characters with no spaces")
}

pub fn check_tags(tags: Option<&Tags>) -> Result<(), ApiError> {
    let fits =
        |(name, value): (&String, &String)| (1..=512).contains(&name.chars().count()) && value.chars().count() <= 256;
    let holds = tags.is_none_or(|tags| tags.len() <= MAX_TAGS && tags.iter().all(fits));
    require(holds, "tags", "may be 50, with names of 1 to 512 characters and values of up to 256")
}

/// The checks that need no other record.
pub fn check(id: &ResourceId, mut content: Content) -> Result<Content, ApiError> {
    check_name(content.kind(), id.name())?;
    match &mut content {
        Content::ResourceType(declared) => check_type(declared)?,
        Content::ApiVersion(version) => check_deprecation(version)?,
        Content::Location(location) => {
            location.address.take_if(|address| address.is_empty());
            check_addresses(location)?;
            check_token(location.token.as_deref())?;
            for (name, offered) in &location.resource_types {
                check_name(Kind::ResourceType, name)?;
                for version in offered.api_versions.keys() {
                    check_name(Kind::ApiVersion, version)?;
                }
            }
        }
        Content::Lock(lock) => require(
            lock.notes.iter().all(|notes| notes.chars().count() <= 512),
            "properties.notes",
            "may have 512 characters",
        )?,
        Content::Policy(policy) => policy.check()?,
        Content::Quota(quota) => quota.check()?,
        Content::Role(role) => {
            let is_built_in = BUILT_IN_ROLES.iter().any(|name| name.eq_ignore_ascii_case(id.name()));
            require(!is_built_in, "name", "is that of a built-in role")?;
            let patterns = || role.actions.iter().chain(&role.not_actions);
            let fits =
                patterns().count() <= MAX_ROLE_ACTIONS && patterns().all(|pattern| (1..=256).contains(&pattern.len()));
            require(fits, "properties.actions", "may hold 500 action strings of 1 to 256 characters")?;
        }
        Content::Assignment(Assignment { principal, .. }) => {
            let named =
                |prefix: &&str| principal.strip_prefix(prefix).is_some_and(|name| (1..=512).contains(&name.len()));
            let rule =
                format!("must be a name after one of {}, or {UNAUTHENTICATED_PROVIDER}", PRINCIPAL_PREFIXES.join(" "));
            require(
                PRINCIPAL_PREFIXES.iter().any(named) || principal == UNAUTHENTICATED_PROVIDER,
                "properties.principal",
                &rule,
            )?;
        }
        Content::Webhook(subscription) => {
            targets::check(&subscription.url).map_err(|rule| invalid(format!("properties.url {rule}.")))?;
            subscription.resource_types.check()?;
            let inside = subscription.scope.iter().all(|scope| is_within(scope.key(), id.scope_key()));
            require(inside, "properties.scope", "must lie in the plane, subscription or group that the webhook is in")?;
            let usable = subscription.secret.iter().all(|secret| webhooks::signing_key(secret).is_some());
            require(usable, "properties.secret", "must be whsec_ and the base64 of 24 to 64 random bytes")?;
        }
        _ => {}
    }
    Ok(content)
}

fn check_addresses(location: &Location) -> Result<(), ApiError> {
    require(location.address.as_deref().is_none_or(is_address), "properties.address", URL_RULE)?;
    let Some(addresses) = &location.addresses else { return Ok(()) };
    let field = "properties.addresses";
    require(location.address.is_none(), field, "takes the place of properties.address; give only one of them")?;
    require((1..=MAX_ADDRESSES).contains(&addresses.len()), field, "must hold 1 to 32 addresses")?;
    for (index, address) in addresses.iter().enumerate() {
        require(is_address(address), &format!("{field}[{index}]"), URL_RULE)?;
    }
    let urls: Vec<_> = addresses.iter().filter_map(|address| url::Url::parse(address).ok()).collect();
    let paths: HashSet<_> = urls.iter().map(|url| url.path().trim_end_matches('/')).collect();
    require(paths.len() == 1, field, "must all have the same path, since any of them may be polled")?;
    let origins: HashSet<_> = urls.iter().map(url::Url::origin).collect();
    require(origins.len() == urls.len(), field, "must not name an address twice")
}

/// Whether a token that was given for `old` would go elsewhere, or nowhere, under `new`.
fn has_moved(old: &Location, new: &Location) -> bool {
    let has_new_address = new.all_addresses().iter().any(|address| !old.all_addresses().contains(address));
    has_new_address || (new.all_addresses().is_empty() && !old.all_addresses().is_empty())
}

fn check_deprecation(version: &ApiVersion) -> Result<(), ApiError> {
    let field = "properties.deprecationWarning";
    let needs_deprecation = "is only for a version that says deprecated: true";
    require(version.deprecated || version.sunset.is_none(), "properties.sunset", needs_deprecation)?;
    let Some(warning) = &version.deprecation_warning else { return Ok(()) };
    require(version.deprecated, field, needs_deprecation)?;
    let fits_header = warning.chars().count() <= 256 && !warning.contains(char::is_control);
    require(fits_header, field, "must be one line of up to 256 characters")
}

fn check_child_types(paths: &[String]) -> Result<(), ApiError> {
    let field = "properties.childTypes";
    require(paths.len() <= MAX_CHILD_TYPES, field, "may hold 32 types")?;
    let known: HashSet<_> = paths.iter().map(|path| path.to_lowercase()).collect();
    require(known.len() == paths.len(), field, "must not name a type twice")?;
    for path in paths {
        for name in path.split('/') {
            check_name(Kind::ResourceType, name).map_err(|error| error.about(field))?;
            require(!name.eq_ignore_ascii_case("providers"), field, "cannot name 'providers', which begins a new ID")?;
        }
        if let Some((parent, _)) = path.rsplit_once('/') {
            require(known.contains(&parent.to_lowercase()), field, &format!("must name '{parent}' too"))?;
        }
    }
    Ok(())
}

fn check_type(declared: &mut ResourceType) -> Result<(), ApiError> {
    check_child_types(&declared.child_types)?;
    if let Some(other) = declared.capabilities.iter().find(|name| *name != "ManualResourceProvisioning") {
        return Err(ApiError::bad_request(format!(
            "'{other}' is not a capability; the only one is ManualResourceProvisioning."
        )));
    }
    if let Some(version) = &declared.default_api_version {
        check_name(Kind::ApiVersion, version)?;
    }
    declared.icon.take_if(|icon| icon.is_empty());
    if let Some(icon) = &declared.icon {
        icon::check(icon)?;
    }
    declared.icon_hash = declared.icon.as_ref().map(sha256_hex);
    let field = "properties.replacedIf";
    let stateful = declared.stateful == Some(true);
    require(
        !stateful || declared.replaced_if.is_some(),
        field,
        "is required of a stateful type; [] says that no change replaces it",
    )?;
    let is_path = |path: &String| {
        let top = path.split('.').next().unwrap_or_default();
        path.split('.').all(|name| !name.is_empty() && !name.contains(['[', '*', '/']))
            && ["properties", "location", "tags", "sku", "kind", "plan", "identity", "zones"].contains(&top)
    };
    require(
        declared.replaced_if.iter().flatten().all(is_path),
        field,
        "must hold field names joined by dots, such as properties.engine",
    )
}

/// Checks that whatever holds records of this kind exists.
pub fn require_owner(catalog: &Catalog, kind: Kind, owner: &ResourceId) -> Result<(), ApiError> {
    catalog.require_scope(owner)?;
    let owner_kind = match kind {
        Kind::ResourceType | Kind::Location => Kind::Provider,
        Kind::ApiVersion => Kind::ResourceType,
        _ => return Ok(()),
    };
    catalog.record(owner_kind, owner.key()).map(drop).ok_or_else(|| ApiError::not_found(owner).about(owner))
}

/// The checks across records. Fills in what the server decides, whatever the client sent for it.
/// `unaddressed` is who serves a location that has no address.
pub fn complete(
    call: &Call,
    catalog: &Catalog,
    id: &ResourceId,
    old: Option<&Content>,
    mut content: Content,
    unaddressed: ServedBy,
) -> Result<Content, ApiError> {
    if let Some(owner) = id.parent() {
        require_owner(catalog, content.kind(), &owner)?;
    }
    match (&mut content, old) {
        (Content::Plane(plane), old) => plane::complete(id, plane, old)?,
        (Content::Staple(staple), old) => staple::complete(call, catalog, id, staple, old)?,
        (Content::Group(group), _) => group.deletion = None,
        (Content::ResourceType(new), Some(Content::ResourceType(old)))
            if !Confirmed::from_query(call.query()).names(id) =>
        {
            refuse(weakening(old, new).map(|reason| loss(id, reason)).into_iter().collect())?;
        }
        (Content::ApiVersion(version), old) => {
            let earlier = if let Some(Content::ApiVersion(old)) = old { old.deprecated_since } else { None };
            version.deprecated_since = version.deprecated.then(|| earlier.unwrap_or_else(jiff::Timestamp::now));
        }
        (Content::Location(location), old) => {
            location.served_by = if location.all_addresses().is_empty() { unaddressed } else { ServedBy::Address };
            if let (None, Some(Content::Location(old))) = (&location.token, old) {
                let would_lose_token = old.token.is_some() && has_moved(old, location);
                let rule = "must be given again with a new address (--token-file), or dropped with \"\" (--no-token)";
                require(!would_lose_token, "properties.token", rule)?;
                location.token.clone_from(&old.token);
            }
            location.token.take_if(|token| token.is_empty());
        }
        (rule @ (Content::Policy(_) | Content::Quota(_)), _) => catalog.require_room_for_rule(id, rule)?,
        (Content::Assignment(assignment), _) => resolve_role(catalog, id, assignment)?,
        (Content::Webhook(subscription), old) => {
            if let (None, Some(Content::Webhook(old))) = (&subscription.secret, old) {
                subscription.secret.clone_from(&old.secret);
            }
            require(subscription.secret.is_some(), "properties.secret", "is required, to sign deliveries with")?;
            let is_trusted = may_reach_private_networks(&call.caller, catalog, id);
            if !is_trusted && targets::is_private(&subscription.url) {
                let refusal = call.caller.refusal("webhooks to loopback or private networks", id.plane());
                return Err(refusal.about("properties.url"));
            }
            subscription.private_networks = Some(is_trusted);
        }
        _ => {}
    }
    Ok(content)
}

pub fn refuse_if_being_deleted(record: &Record) -> Result<(), ApiError> {
    let is_being_deleted = matches!(record.content, Content::Group(Group { deletion: Some(_), .. }));
    if is_being_deleted { Err(being_deleted(&record.id)) } else { Ok(()) }
}

/// Binds an assignment to the nearest role of that name, so that a later definition cannot change its meaning.
fn resolve_role(catalog: &Catalog, id: &ResourceId, assignment: &mut Assignment) -> Result<(), ApiError> {
    if let Some(name) = BUILT_IN_ROLES.iter().find(|name| name.eq_ignore_ascii_case(&assignment.role)) {
        assignment.role = (*name).into();
        assignment.role_definition_id = None;
        return Ok(());
    }
    let name = assignment.role.to_lowercase();
    let defined_at =
        |scope| catalog.record(Kind::Role, &format!("{scope}/providers/system.authorization/roledefinitions/{name}"));
    assignment.role_definition_id = id.lineage().filter_map(defined_at).last().map(|role| role.id.clone());
    let rule = format!("must be {}, or a role that is defined at or above this scope", BUILT_IN_ROLES.join(", "));
    require(assignment.role_definition_id.is_some(), "properties.role", &rule)
}

/// Refuses to remove a record that others depend on.
pub fn check_removal(call: &Call, catalog: &Catalog, record: &Record) -> Result<(), ApiError> {
    let id = &record.id;
    let dependant = match &record.content {
        Content::Plane(plane) if plane.url.is_some() => catalog.stapled.below(id).next(),
        Content::Plane(_) | Content::Subscription(_) => {
            let mut scopes =
                [Kind::Subscription, Kind::Group].into_iter().flat_map(|kind| catalog.below(kind, id.key(), ""));
            scopes.next().map(|scope| &**scope)
        }
        Content::Role(_) => catalog
            .each::<Assignment>(id.scope_key())
            .find(|(_, held)| held.role_definition_id.as_ref() == Some(id))
            .map(|found| found.0),
        _ => None,
    };
    let Some(other) = dependant else { return Ok(()) };
    let may_read = call.caller.may(catalog, &other.id, "read");
    let name = if may_read { other.id.as_str() } else { "a record that you may not read" };
    Err(ApiError::conflict("Conflict", format!("{id} is still needed by {name}. Delete that first.")).about(id))
}
