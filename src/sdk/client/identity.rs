//! Who the server takes a client for.

use std::collections::BTreeMap;

use http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::connection::Client;
use super::outcome::Error;
use crate::arm::ResourceId;
use crate::arm::query::escape;

/// A caller, as the server sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// The name that roles are assigned to.
    pub principal: String,
    /// The other names whose roles count for it.
    pub groups: Vec<String>,
    /// Whether it may do everything, without roles.
    pub is_admin: bool,
    /// When its token ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// Its first 1,000 roles.
    pub roles: Vec<HeldRole>,
    /// How many more it has.
    pub more_roles: usize,
}

/// A role that a caller holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldRole {
    /// Its name.
    pub role: String,
    /// Where it holds.
    pub scope: ResourceId,
    /// The caller, or the group through which it has the role.
    pub principal: String,
}

impl Client {
    /// Who the server takes this client for.
    pub async fn identity(&self) -> Result<Identity, Error> {
        self.call(Method::GET, "/whoami", None).await
    }

    /// Whether its roles allow an action: `read`, `write`, `delete` or `NAME/action`, alone or after a type.
    pub async fn may(&self, action: &str, scope: &ResourceId) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Answer {
            allowed: BTreeMap<String, bool>,
        }
        let target = format!("/permissions?scope={}&action={}", escape(scope.as_str()), escape(action));
        let Answer { allowed } = self.call(Method::GET, &target, None).await?;
        Ok(allowed.get(action) == Some(&true))
    }
}
