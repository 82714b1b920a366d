//! The names and addresses that records may have.

use super::keys::is_reserved_namespace;
use super::record::Kind;
use crate::arm::ApiError;

pub fn check_name(kind: Kind, name: &str) -> Result<(), ApiError> {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic())
            && !word.ends_with('-')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let (holds, rule) = match kind {
        Kind::Plane | Kind::ResourceType | Kind::Location => {
            (is_word(name) && name.len() <= 63, "up to 63 letters, digits and inner hyphens, beginning with a letter")
        }
        // Names that are GUIDs, as in Azure, may begin with a digit.
        Kind::Subscription => (
            is_word(&name.replace(|c: char| c.is_ascii_digit(), "a")) && name.len() <= 63,
            "up to 63 letters, digits and inner hyphens",
        ),
        Kind::Provider => (
            name.contains('.') && name.split('.').all(is_word) && name.len() <= 63 && !is_reserved_namespace(name),
            "words joined by a dot, such as Acme.Shop, of up to 63 characters, and not one of ucp's own System namespaces",
        ),
        Kind::ApiVersion => {
            (is_api_version(name), "a date such as 2025-01-01 or 2025-01-01-preview, or like v1 or v1beta1")
        }
        _ => (
            name.chars().count() <= 90
                && !name.ends_with('.')
                && name.chars().all(|c| c.is_alphanumeric() || "-_.(){}[]".contains(c)),
            "up to 90 letters, digits and characters of -_.(){}[], with no dot at the end",
        ),
    };
    if holds { Ok(()) } else { Err(ApiError::bad_request(format!("'{name}' is not a valid name. It must be {rule}."))) }
}

fn is_api_version(name: &str) -> bool {
    let mut shape: Vec<char> = name.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    let dated: String = shape.iter().collect();
    shape.dedup();
    let suffixes = ["", "-preview", "-alpha", "-beta", "-rc", "-privatepreview"];
    dated.strip_prefix("0000-00-00").is_some_and(|suffix| suffixes.contains(&suffix))
        || (name.len() <= 20 && ["v0", "v0alpha0", "v0beta0"].contains(&String::from_iter(shape).as_str()))
}

pub fn is_address(address: &str) -> bool {
    address.parse().is_ok_and(|url: url::Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().or(url.query()).or(url.fragment()).is_none()
    })
}
