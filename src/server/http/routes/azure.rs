//! The routes that only Azure's clients use.

use http::Method;

use super::{Endpoint, OwnRoute, SUBSCRIPTION};
use crate::arm::{is_within, spelled};
use crate::server::model::record::TENANT;

const LOCKS: &str = "{scope}/providers/Microsoft.Authorization/locks";
const TAGS: &str = "{scope}/providers/Microsoft.Resources/tags/default";

pub fn routes() -> impl Iterator<Item = OwnRoute> {
    use Endpoint::*;
    let routes = [
        (Method::GET, "/metadata/endpoints".into(), AzureCloud),
        (Method::GET, format!("/{TENANT}/.well-known/openid-configuration"), AzureDiscovery),
        (Method::GET, format!("/{TENANT}/{TENANT}/v2.0/.well-known/openid-configuration"), AzureDiscovery),
        (Method::POST, format!("/{TENANT}/oauth2/token"), AzureToken),
        (Method::GET, format!("{SUBSCRIPTION}/providers"), AzureProviders),
        (Method::GET, format!("{SUBSCRIPTION}/providers/{{namespace}}"), AzureProvider),
        (Method::POST, format!("{SUBSCRIPTION}/providers/{{namespace}}/register"), AzureRegister),
        (Method::GET, LOCKS.into(), AzureLocks),
        (Method::GET, format!("{LOCKS}/{{name}}"), AzureLock),
        (Method::PUT, format!("{LOCKS}/{{name}}"), AzurePutLock),
        (Method::DELETE, format!("{LOCKS}/{{name}}"), AzureDeleteLock),
        (Method::GET, TAGS.into(), AzureTags),
        (Method::PUT, TAGS.into(), AzureChangeTags),
        (Method::PATCH, TAGS.into(), AzureChangeTags),
        (Method::DELETE, TAGS.into(), AzureDeleteTags),
    ];
    routes.into_iter().map(|(method, template, endpoint)| OwnRoute { method, template, endpoint })
}

/// Whether a path that reads as a provider's is one of these. `last` follows the last `/providers/` of `key`.
pub fn has_route(method: &Method, key: &str, last: &str) -> bool {
    let is_in_subscription = spelled(key).len() < key.len();
    let is_registration = || method == Method::POST && last.split_once('/').is_some_and(|(_, rest)| rest == "register");
    is_in_subscription
        && (is_within(last, "microsoft.authorization/locks")
            || is_within(last, "microsoft.resources/tags")
            || is_registration())
}

impl OwnRoute {
    /// Whether its `{scope}` must be, or be in, a subscription.
    pub fn needs_subscription(&self) -> bool {
        self.template.starts_with(LOCKS) || self.template == TAGS
    }
}
