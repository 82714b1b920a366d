//! A path is read as it is printed, and what `--set` puts there is what is found and removed there.

use serde_json::{Value, json};

use crate::schema::assignment::{Assignment, FieldPath, interpret};
use crate::schema::shape::Shape;

pub fn check(text: &str) {
    let Ok(Assignment { path, text }) = text.parse() else { return };
    assert_eq!(path.to_string().parse::<FieldPath>().unwrap(), path);
    assert_eq!(interpret(&text, &Shape::of(&json!({"type": "string"})), &Value::Null).unwrap(), text);

    let value = interpret(&text, &Shape::of(&json!({})), &Value::Null).unwrap();
    let mut root = json!({"a": {"b": [1, {"c": null}]}, "d": "e"});
    let Ok(place) = path.place_in(&mut root) else { return };
    *place = value.clone();
    assert_eq!(path.get(&root), Some(&value));
    assert_eq!(root.pointer(&path.pointer()), Some(&value));
    assert_eq!(path.remove(&mut root), Some(value));
}
