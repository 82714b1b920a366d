//! Giving text its spelling back, where a schema says that it is text.

use std::path::Path;

use anyhow::ensure;
use serde_json::Value;

use crate::arm::pointer::dotted;
use crate::arm::text::text_of;
use crate::schema::assignment::interpret;
use crate::schema::shape::Shape;
use crate::sdk::resource::Properties;
use crate::sdk::spellings;
pub use crate::sdk::spellings::{Spellings, find};

/// How one part of a value was typed.
#[derive(Clone)]
pub struct Spelling {
    pub pointer: String,
    pub typed: String,
    /// Whether the values' schema gives it a type.
    pub has_type: bool,
}

impl Spelling {
    /// The same, once its value stands at `holder`.
    pub fn placed_at(&self, holder: &str) -> Self {
        Self { pointer: format!("{holder}{}", self.pointer), ..self.clone() }
    }

    /// Refuses a part of `root` that no longer reads as it was typed, unless a schema says that it is no text.
    pub fn check(&self, root: &Value, field: &Shape) -> anyhow::Result<()> {
        let Some(value) = root.pointer(&self.pointer).filter(|value| text_of(value) != self.typed) else {
            return Ok(());
        };
        // The messages leave the value out, since it may be secret.
        let name = dotted(&self.pointer);
        let has_lost_digits = value.is_f64() && self.typed.bytes().all(|byte| byte.is_ascii_digit());
        ensure!(!has_lost_digits, "{name} has too many digits for a number; quote it");
        ensure!(
            self.has_type || !field.types().is_empty(),
            "{name} would lose its spelling, and no schema says whether it is text; \
             quote it, or write it in its plain form, such as 1.1 for 1.10"
        );
        Ok(())
    }
}

/// Reads the value at `pointer` again from what was `typed`, if its place wants another type, or can keep its spelling.
pub fn respell(root: &mut Value, pointer: &str, typed: &str, schema: &Value) {
    let shape = Shape::of(schema).at_pointer(root, pointer);
    let Some(value) = root.pointer_mut(pointer) else { return };
    let is_better_as_text = text_of(value) != typed && shape.types().contains("string");
    if (is_better_as_text || !shape.admits(value))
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
