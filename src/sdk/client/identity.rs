//! Where a client's token comes from, and who the server takes it for.

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::connection::{Client, Error};
use crate::arm::ResourceId;
use crate::arm::query::escape;
use crate::sdk::files::read_token;

/// Gives the token for each request, for tokens that change while a client lives.
pub trait TokenSource: Send + Sync {
    /// The token to send now.
    fn token(&self) -> BoxFuture<'_, Result<String, Error>>;
}

/// A file that someone else keeps fresh, such as a pod's projected service-account token.
pub(super) struct TokenFile(pub PathBuf);

impl TokenSource for TokenFile {
    fn token(&self) -> BoxFuture<'_, Result<String, Error>> {
        Box::pin(async { read_token(&self.0).map_err(|error| Error::Transport(format!("{error:#}"))) })
    }
}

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
