//! The roles that every plane has, and what each allows.

use super::wildcard::matches;

pub const BUILT_IN_ROLES: [&str; 3] = ["Reader", "Contributor", "Owner"];
/// What only an Owner may change, whatever a custom role says: these grant rights, or bind everyone else.
const ACCESS: [&str; 4] = [
    "system.authorization/role*",
    "system.authorization/tokens*",
    "system.authorization/policies*",
    "system.authorization/quotas*",
];
/// What a Contributor may not change.
const ADMINISTRATION: [&str; 5] = [
    "system.authorization/*",
    "system.resources/subscriptions/*",
    "system.resources/resourceproviders/*",
    "system.events/*",
    "system.radius/*",
];

fn is_among(patterns: &[&str], action: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, action))
}

/// A webhook's URL is often a secret, so even reading one is for those who manage them.
fn is_plain_read(action: &str) -> bool {
    action.ends_with("/read") && !action.starts_with("system.events/")
}

pub fn built_in_role_allows(role: &str, action: &str) -> bool {
    match role {
        "Owner" => true,
        "Contributor" => is_plain_read(action) || !is_among(&ADMINISTRATION, action),
        _ => is_plain_read(action),
    }
}

pub fn is_for_owners(action: &str) -> bool {
    !is_plain_read(action) && is_among(&ACCESS, action)
}
