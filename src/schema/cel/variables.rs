//! JSON values as a rule sees them.

use std::collections::HashMap;

use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelOptional, CelString, CelUInt,
};
use cel::common::value::{CowVal, Val};
use serde_json::{Map, Number, Value};

use super::library::LIBRARY;
use crate::schema::budget::spend;

const STEPS_PER_VALUE: usize = 4;

type Boxed<'v> = Box<dyn Val + 'v>;

/// The values that rules read. Binding one costs steps, so bind once for many rules, inside a budget.
#[derive(Default)]
pub struct Variables<'v>(Vec<(&'static str, Boxed<'v>)>);

impl<'v> Variables<'v> {
    /// Binds `value` as it is.
    #[must_use]
    pub fn with(self, name: &'static str, value: &'v Value) -> Self {
        self.with_typed(name, value, &Value::Null)
    }

    /// Binds `value` as Kubernetes does under `schema`: a `number` is a double, a declared field that is null is
    /// absent, and a string of the format `date-time`, `date`, `duration` or `byte` has CEL's type for it.
    #[must_use]
    pub fn with_typed(mut self, name: &'static str, value: &'v Value, schema: &Value) -> Self {
        self.0.push((name, converted(value, schema)));
        self
    }

    /// Binds an optional, as `optionalOldSelf` asks.
    #[must_use]
    pub fn with_optional(mut self, name: &'static str, value: Option<&'v Value>, schema: &Value) -> Self {
        self.0.push((name, Box::new(CelOptional::from(value.map(|value| converted(value, schema))))));
        self
    }

    pub(super) fn get(&self, name: &str) -> Option<&(dyn Val + 'v)> {
        self.0.iter().find(|(bound, _)| *bound == name).map(|(_, value)| value.as_ref())
    }
}

fn converted<'v>(value: &'v Value, schema: &Value) -> Boxed<'v> {
    spend(STEPS_PER_VALUE);
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(it) => Box::new(CelBool::from(*it)),
        Value::Number(it) => number(it, schema["type"].as_str()),
        Value::String(text) => {
            let typed = schema["format"].as_str().and_then(|format| formatted(text, format));
            typed.unwrap_or_else(|| Box::new(CelString::from(text.as_str())))
        }
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| converted(item, &schema["items"])).collect();
            Box::new(CelList::from(items))
        }
        Value::Object(fields) => Box::new(object(fields, schema)),
    }
}

fn number<'v>(number: &Number, declared: Option<&str>) -> Boxed<'v> {
    let double = number.as_f64().unwrap_or(f64::NAN);
    let is_whole = double.fract() == 0.0 && double.abs() < i64::MAX as f64;
    match (declared, number.as_i64(), number.as_u64()) {
        (Some("number"), ..) => Box::new(CelDouble::from(double)),
        (_, Some(integer), _) => Box::new(CelInt::from(integer)),
        (_, _, Some(large)) => Box::new(CelUInt::from(large)),
        (Some("integer"), ..) if is_whole => Box::new(CelInt::from(double as i64)),
        _ => Box::new(CelDouble::from(double)),
    }
}

fn formatted<'v>(text: &str, format: &str) -> Option<Boxed<'v>> {
    let (function, text) = match format {
        "date-time" => ("timestamp", text.to_owned()),
        "date" => ("timestamp", format!("{text}T00:00:00Z")),
        "duration" => ("duration", text.to_owned()),
        "byte" => ("base64.decode", text.to_owned()),
        _ => return None,
    };
    spend(text.len());
    let arguments = vec![CowVal::owned(CelString::from(text))];
    let function = LIBRARY.find_overload(function, &arguments)?;
    function(arguments).ok().map(CowVal::into_owned)
}

fn object<'v>(fields: &'v Map<String, Value>, schema: &Value) -> CelMap<'v> {
    let mut entries = HashMap::with_capacity(fields.len());
    for (name, value) in fields {
        spend(STEPS_PER_VALUE + name.len() / 16);
        let declared = schema["properties"].get(name);
        if !(value.is_null() && declared.is_some()) {
            let schema = declared.unwrap_or(&schema["additionalProperties"]);
            entries.insert(CelMapKey::from(name.as_str()), converted(value, schema));
        }
    }
    entries.into()
}
