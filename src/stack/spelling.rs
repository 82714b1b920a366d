//! Giving text its spelling back, where a schema says that it is text.

use std::path::Path;

use serde_json::Value;

use crate::schema::assignment::interpret;
use crate::schema::shape::Shape;
use crate::sdk::resource::Properties;
use crate::sdk::spellings;
pub use crate::sdk::spellings::{Spellings, find};

/// Reads the value at `pointer` again from what was `typed`, if its place wants another type, or takes a number as text.
pub fn respell(root: &mut Value, pointer: &str, typed: &str, schema: &Value) {
    let shape = Shape::of(schema).at_pointer(root, pointer);
    let may_be_text = shape.types().contains("string");
    if let Some(value) = root.pointer_mut(pointer)
        && (!shape.admits(value) || (value.is_number() && may_be_text))
        && let Ok(fitting) = interpret(typed, &shape, &Value::Null)
    {
        *value = fitting;
    }
}

/// Reads a file with one object, whose values keep their spelling wherever `schema` takes text.
pub fn load_as_typed(path: &Path, schema: &Value) -> anyhow::Result<Value> {
    let (object, spellings) = spellings::load::<Properties>(path)?;
    let mut object = Value::from(object);
    for (pointer, typed) in &spellings {
        respell(&mut object, pointer, typed, schema);
    }
    Ok(object)
}
