//! Refusing the one name that `serde_json` takes for its own. It would read an object that has it as other JSON than a
//! provider does, or not at all, so a tag of that name would hide its resource's events.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::arm::ApiError;
use crate::arm::json::RESERVED_NAME;
use crate::arm::message::invalid;

/// A name that begins so, with any of its characters escaped.
static IN_JSON: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    let spellings = |byte| format!(r"(?:\x{byte:02x}|\\u(?i:{byte:04x}))");
    let name: String = RESERVED_NAME.bytes().map(spellings).collect();
    Regex::new(&format!(r#"(?s-u)"{name}(?:[^"\\]|\\.)*"\s*:"#))
});

pub fn refuse(body: &[u8]) -> Result<(), ApiError> {
    // Its first character is written as itself or as an escape, and most bodies have neither.
    let may_have_it = memchr::memchr2(b'$', b'\\', body).is_some();
    if may_have_it && IN_JSON.as_ref().map_err(ApiError::internal)?.is_match(body) {
        return Err(invalid(format!("No name may begin with '{RESERVED_NAME}'.")));
    }
    Ok(())
}
