//! The most that a request may do and see, whatever its token's roles allow.
//!
//! A far `ucp` sees one token for all callers of the front server. So the front names its caller's roles, and the far
//! side answers as it would to someone who had only those. A ceiling only takes rights away, so anyone may send one.

use http::{HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};
use url::form_urlencoded;

use super::built_in_roles::{BUILT_IN_ROLES, built_in_role_allows};
use crate::arm::message::set;
use crate::arm::{ApiError, is_within};

const HEADER: HeaderName = HeaderName::from_static("x-ucp-ceiling");
/// Each is looked at for every row of a list.
const MAX_PARTS: usize = 128;
/// Proxies may drop a header that is empty.
const NO_ROLES: &str = "none";

/// Built-in roles, each with the key of its scope.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ceiling(Vec<(String, String)>);

impl Ceiling {
    pub fn new(mut roles: Vec<(String, String)>) -> Self {
        roles.sort();
        roles.dedup();
        Self(roles)
    }

    /// Those of a request: one for each server that has forwarded it.
    pub fn read_all(headers: &HeaderMap) -> Result<Vec<Self>, ApiError> {
        let texts = headers.get_all(HEADER).iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
        let ceilings: Vec<_> = texts.map(Self::parse).collect();
        if ceilings.iter().map(|ceiling| ceiling.0.len().max(1)).sum::<usize>() > MAX_PARTS {
            return Err(ApiError::bad_request(format!("{HEADER} may name {MAX_PARTS} roles.")));
        }
        Ok(ceilings)
    }

    pub fn write_all(ceilings: &[Self], headers: &mut HeaderMap) {
        if !ceilings.is_empty() {
            set(headers, HEADER, ceilings.iter().map(Self::text).collect::<Vec<_>>().join(",").into_bytes());
        }
    }

    fn parse(text: &[u8]) -> Self {
        let roles = form_urlencoded::parse(text.trim_ascii()).filter(|(role, _)| BUILT_IN_ROLES.contains(&&**role));
        Self(roles.map(|(role, scope)| (role.into_owned(), scope.to_lowercase())).collect())
    }

    fn text(&self) -> String {
        if self.0.is_empty() {
            return NO_ROLES.into();
        }
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
    }

    /// Whether it has any role at or above this key.
    pub fn covers(&self, key: &str) -> bool {
        self.0.iter().any(|(_, scope)| is_within(key, scope))
    }

    /// `action` is in lower case.
    pub fn allows(&self, key: &str, action: &str) -> bool {
        self.0.iter().any(|(role, scope)| is_within(key, scope) && built_in_role_allows(role, action))
    }
}
