//! JSON pointers, and the dotted paths by which people name the same fields.

use serde_json::Value;

pub fn step(pointer: &str, name: &str) -> String {
    format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"))
}

pub fn names(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(|name| name.replace("~1", "/").replace("~0", "~"))
}

pub fn from_dotted(path: &str) -> String {
    path.split('.').filter(|name| !name.is_empty()).fold(String::new(), |pointer, name| step(&pointer, name))
}

pub fn dotted(pointer: &str) -> String {
    names(pointer).collect::<Vec<_>>().join(".")
}

/// Whether any of these pointers is above or below `pointer`, or is it.
pub fn touches<'a>(pointers: impl IntoIterator<Item = &'a String>, pointer: &str) -> bool {
    pointers.into_iter().any(|other| super::is_within(pointer, other) || super::is_within(other, pointer))
}

/// The parts of what `pointer` names that these pointers cover, relative to it. The empty pointer is all of it.
pub fn relative<'a>(pointers: impl IntoIterator<Item = &'a String>, pointer: &str) -> Vec<String> {
    let mut parts = Vec::new();
    for other in pointers {
        if super::is_within(pointer, other) {
            return vec![String::new()];
        }
        if super::is_within(other, pointer) {
            parts.push(other[pointer.len()..].to_owned());
        }
    }
    parts
}

/// Whether any of these pointers is above `pointer`, or is it.
pub fn covers<'a>(pointers: impl IntoIterator<Item = &'a String>, pointer: &str) -> bool {
    pointers.into_iter().any(|other| super::is_within(pointer, other))
}

/// The object that holds a pointer's target, and the target's name in it.
fn holder<'a>(value: &'a mut Value, pointer: &str) -> Option<(&'a mut serde_json::Map<String, Value>, String)> {
    let (parent, _) = pointer.rsplit_once('/')?;
    let fields = value.pointer_mut(parent)?.as_object_mut()?;
    let name = names(pointer).last()?;
    Some((fields, name))
}

/// Sets a field. Returns whether the object that is to hold it exists.
pub fn insert(value: &mut Value, pointer: &str, new: Value) -> bool {
    let Some((fields, name)) = holder(value, pointer) else { return false };
    fields.insert(name, new);
    true
}

pub fn remove(value: &mut Value, pointer: &str) {
    if let Some((fields, name)) = holder(value, pointer) {
        fields.remove(&name);
    } else if let Some(item) = value.pointer_mut(pointer) {
        // An item of a list keeps its place.
        *item = Value::Null;
    }
}
