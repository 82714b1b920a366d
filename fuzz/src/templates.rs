//! Any text can be escaped in a stack's file, and a secret that is put into one is marked as sensitive.

use serde_json::json;

use crate::library::stack::template::{Found, Rendered};

const SECRET: &str = "Zq7xw9Kd";

pub fn check(text: &str) {
    let secret = Found { value: Some(SECRET.into()), secrets: vec![String::new()], ..Found::default() };
    let render = |text: &str| Rendered::of(&json!(text), &mut |_| Ok(secret.clone()));
    assert_eq!(render(&text.replace("${", "$${")).unwrap().value, text);
    for text in [text.to_owned(), format!("${{values.{text}")] {
        let Ok(rendered) = render(&text) else { continue };
        let shows_secret = rendered.value.to_string().contains(SECRET) && !text.contains(SECRET);
        assert!(!shows_secret || !rendered.sensitive.is_empty());
    }
}
