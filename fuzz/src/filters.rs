//! A filter and its negation never agree, and any text can be quoted.

use crate::arm::filter::{Filter, quote};

pub fn check(text: &str) {
    let item = crate::item(text);
    for filter in [format!("name eq {}", quote(text)), format!("startswith(name, {})", quote(text))] {
        assert!(Filter::parse(&filter).unwrap().matches(&item));
    }
    let nested = format!("tagName eq 'k' and (substringof('a', name) or {text})");
    for text in [text.to_owned(), nested, format!("changedTime ge 2025-01-{text}")] {
        if let (Ok(filter), Ok(negation)) = (Filter::parse(&text), Filter::parse(&format!("not ({text})"))) {
            assert_ne!(filter.matches(&item), negation.matches(&item));
            // A list reads only this group, so nothing outside it may match.
            assert!(!filter.matches(&item) || filter.group().is_none_or(|group| group == "g"));
        }
    }
}
