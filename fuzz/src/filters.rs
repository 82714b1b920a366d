//! A filter and its negation never agree, and any text can be quoted.
#![no_main]

#[path = "../../src"]
#[allow(unused)]
mod library {
    pub mod arm;
}

use library::arm::Item;
use library::arm::filter::{Filter, quote};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let item: Item = serde_json::from_value(serde_json::json!({
        "id": "/planes/radius/p/providers/A.B/c/d", "name": text, "type": "A.B/c", "tags": {"k": "v"},
        "provisioningState": "Failed", "createdTime": "2025-01-01T00:00:00Z", "changedTime": "2025-01-01T00:00:00Z",
    }))
    .unwrap();
    assert!(Filter::parse(&format!("name eq {}", quote(text))).unwrap().matches(&item));
    for text in [text.to_owned(), format!("tagName eq 'k' and (substringof('a', name) or {text})")] {
        if let (Ok(filter), Ok(negation)) = (Filter::parse(&text), Filter::parse(&format!("not ({text})"))) {
            assert_ne!(filter.matches(&item), negation.matches(&item));
        }
    }
});
