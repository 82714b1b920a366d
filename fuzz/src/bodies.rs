//! An envelope keeps its limits, what a request may send is listed whole, and no reference is overlooked.

use serde_json::Value;

use crate::arm::envelope::Envelope;
use crate::arm::envelope::request::Asked;
use crate::arm::message::parse_exact;
use crate::arm::references::References;

const FRAMES: [(&str, &str); 4] = [
    ("", ""),
    (r#"{"tags": {"#, "}}"),
    (r#"{"properties": "#, "}"),
    (r#"{"properties": {"a": ["/subscriptions/s/resourceGroups/g/"#, r#"/A.B/c/d"]}}"#),
];

pub fn check(input: &[u8]) {
    for (before, after) in FRAMES {
        let body = [before.as_bytes(), input, after.as_bytes()].concat();
        let is_admitted = Asked::read(&body).is_ok_and(|asked| asked.check_merge(&crate::item("v")).is_ok());
        let Some(envelope) = Envelope::parse(&body) else { continue };
        let bytes: usize = envelope.tags.iter().map(|(name, value)| name.len() + value.len()).sum();
        assert!(envelope.tags.len() <= 256 && bytes <= 64 << 10);
        assert!(!is_admitted || envelope.state.is_some() || !envelope.truncated);

        let Ok(Value::Object(fields)) = parse_exact(&body) else { continue };
        let references = References::find(fields.get("properties"), |_| true);
        assert!(references.ids.is_sorted_by(|a, b| a.key() < b.key()));
        // No encoder writes a plain letter as an escape.
        let has_escape = body.windows(2).any(|pair| pair == br"\u");
        assert!(envelope.may_refer || references.is_empty() || has_escape);
    }
}
