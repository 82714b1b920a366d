//! What a policy's rule may read.

/// The variables of a rule, and their fields.
pub const FIELDS: [(&str, &[&str]); 3] = [
    ("resource", &["id", "name", "type", "location", "tags", "properties"]),
    ("group", &["name", "tags"]),
    ("caller", &["name", "groups"]),
];
