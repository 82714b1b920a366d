//! A label selector becomes a filter that parses, and cannot widen what it is added to.

use crate::sdk::selector::Selector;

/// A longer selector may pass the limit on a filter's words.
const LONGEST: usize = 150;

pub fn check(labels: &str) {
    let Ok(selector) = Selector::default().of_type("Other.Type/things").labeled(labels) else { return };
    match selector.matcher() {
        Ok(selects) => assert!(!selects(&crate::item("v"))),
        Err(error) => assert!(labels.len() > LONGEST, "{error}"),
    }
}
