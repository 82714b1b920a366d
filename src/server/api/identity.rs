//! How to sign in, who the caller is, and what it may do.

use std::collections::BTreeMap;

use anyhow::Context;
use serde_json::json;

use crate::arm::message::{self, Reply};
use crate::arm::{ApiError, ResourceId};
use crate::sdk::client::{HeldRole, Identity};
use crate::sdk::oidc::LoginOffer;
use crate::server::model::properties::Assignment;
use crate::server::proxy::Call;
use crate::server::settings::Settings;
use crate::server::store::Store;

const MAX_ACTIONS: usize = 100;
const MAX_ROLES_SHOWN: usize = 1000;

pub fn login_offer(settings: &Settings) -> anyhow::Result<Option<LoginOffer>> {
    let Some((issuer, audience)) = settings.oidc_issuer.clone().zip(settings.oidc_audience.clone()) else {
        let dependents = [
            ("--oidc-client-id", settings.oidc_client_id.is_some()),
            ("--oidc-token-file", settings.oidc_token_file.is_some()),
            ("--oidc-parameters", !settings.oidc_parameters.is_empty()),
            ("--oidc-ca", settings.oidc_ca.is_some()),
        ];
        for (flag, is_given) in dependents {
            anyhow::ensure!(!is_given, "{flag} needs --oidc-issuer");
        }
        return Ok(None);
    };
    let mut parameters = Vec::new();
    for parameter in &settings.oidc_parameters {
        let (name, value) = parameter.split_once('=').context("--oidc-parameters takes NAME=VALUE")?;
        parameters.push((name.into(), value.into()));
    }
    let client_id = settings.oidc_client_id.clone().unwrap_or(audience.clone());
    Ok(Some(LoginOffer { issuer, audience, client_id, scopes: settings.oidc_scopes.clone(), parameters }))
}

pub fn how_to_sign_in(offer: Option<&LoginOffer>) -> Result<Reply, ApiError> {
    offer.map(message::ok).ok_or_else(|| ApiError::not_found("An OIDC issuer for this server"))
}

pub async fn who(store: &Store, Call { caller, .. }: &Call) -> Result<Reply, ApiError> {
    store.refresh().await?;
    let catalog = store.catalog();
    let mut roles = Vec::new();
    let mut more_roles = 0;
    for record in caller.assignments(&catalog) {
        let (Some(assignment), Some(scope)) = (record.properties::<Assignment>(), record.id.parent()) else { continue };
        if roles.len() == MAX_ROLES_SHOWN {
            more_roles += 1;
        } else {
            roles.push(HeldRole { role: assignment.role.clone(), scope, principal: assignment.principal.clone() });
        }
    }
    Ok(message::ok(&Identity {
        principal: caller.name.clone(),
        groups: caller.groups().to_vec(),
        is_admin: caller.is_admin(),
        expires_at: caller.expires(),
        roles,
        more_roles,
    }))
}

/// An action that begins with no namespace is one of the scope's own type.
fn in_full(action: &str, scope: &ResourceId) -> Result<String, ApiError> {
    let parts: Vec<_> = action.split('/').collect();
    let has_namespace = parts.len() > 2 && parts[0].contains('.');
    let last = parts.last().copied().unwrap_or_default().to_lowercase();
    let has_verb = match last.as_str() {
        "read" | "write" | "delete" => has_namespace || parts.len() == 1,
        "action" => has_namespace || parts.len() == 2,
        _ => false,
    };
    if !has_verb || action.contains('*') || parts.contains(&"") {
        return Err(ApiError::bad_request(format!(
            "'{action}' is not an action. Give read, write, delete or NAME/action, alone or after a type."
        )));
    }
    Ok(if has_namespace { action.into() } else { format!("{}/{action}", scope.resource_type()) })
}

/// Only the caller's roles are looked at, so the answer does not tell whether the scope exists.
pub async fn permissions(store: &Store, call: &Call) -> Result<Reply, ApiError> {
    let query = call.query();
    let scope = query.get("scope")?.ok_or_else(|| ApiError::bad_request("Add ?scope={id}&action={action}."))?;
    let scope: ResourceId = scope.parse()?;
    let actions: Vec<_> = query.all("action").collect();
    if !(1..=MAX_ACTIONS).contains(&actions.len()) {
        return Err(ApiError::bad_request(format!("Give 'action' from 1 to {MAX_ACTIONS} times.")));
    }
    store.refresh().await?;
    let catalog = store.catalog();
    let mut allowed = BTreeMap::new();
    for action in &actions {
        // These are judged as their routes judge them.
        let full = in_full(action, &scope)?.to_lowercase();
        let full = full.replace("microsoft.authorization/locks/", "system.authorization/locks/");
        let is_of_plane = full.starts_with("system.authorization/tokens/") && scope.scope_key() != scope.plane_key();
        let place = if is_of_plane { scope.plane() } else { scope.clone() };
        allowed.insert(action, call.caller.may_at(&catalog, &place, &full));
    }
    Ok(message::ok(&json!({"scope": scope, "allowed": allowed})))
}
