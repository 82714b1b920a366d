//! Any text has an outline, and neither a value nor an address that is written into HCL can end its attribute.

use crate::library::terraform::outline::items;
use crate::library::terraform::syntax::{is_address, literal};

pub fn check(text: &str) {
    assert!(items(text).iter().all(|item| text.contains(item.content)));
    let value = literal(&serde_json::json!({text: [text]}));
    for expression in [Some(value.as_str()), is_address(text).then_some(text)].into_iter().flatten() {
        let file = format!("a = {expression}\nb = 1\n");
        let contents: Vec<_> = items(&file).iter().map(|item| item.content).collect();
        assert_eq!(contents, [expression, "1"]);
    }
}
