//! Kubernetes's keywords, which importing and exporting share.

use serde_json::{Value, json};

pub const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
pub const INT_OR_STRING: &str = "x-kubernetes-int-or-string";

pub fn open_object() -> Value {
    json!({"type": "object", PRESERVE: true})
}
