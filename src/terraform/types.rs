//! The types of variables, and the values that Terraform converts to them.

use std::collections::BTreeMap;

use hcl::Expression;
use serde_json::{Map, Value, json};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Type {
    #[default]
    Any,
    String,
    Number,
    Bool,
    /// A set too.
    List(Box<Type>),
    Tuple(Vec<Type>),
    Map(Box<Type>),
    Object(BTreeMap<String, Type>),
}

impl Type {
    /// From a type as `show -json` prints it, such as `["list", "string"]`.
    pub fn from_json(shown: &Value) -> Self {
        let name = shown.as_str().or(shown[0].as_str()).unwrap_or_default();
        match &shown[1] {
            Value::Object(fields) => {
                Self::Object(fields.iter().map(|(name, field)| (name.clone(), Self::from_json(field))).collect())
            }
            Value::Array(items) if name == "tuple" => Self::Tuple(items.iter().map(Self::from_json).collect()),
            Value::Null => Self::named(name, Self::Any),
            inner => Self::named(name, Self::from_json(inner)),
        }
    }

    /// From a type as it is written, such as `list(string)`.
    pub fn from_source(text: &str) -> Self {
        let Ok(body) = hcl::parse(&format!("type = {text}\n")) else { return Self::Any };
        body.attributes().next().map_or(Self::Any, |attribute| Self::from_expression(attribute.expr()))
    }

    fn from_expression(expression: &Expression) -> Self {
        match expression {
            Expression::Variable(name) => Self::named(name.as_str(), Self::Any),
            Expression::FuncCall(call) => {
                let inner = call.args.first().map_or(Self::Any, Self::from_expression);
                Self::named(call.name.name.as_str(), inner)
            }
            Expression::Array(items) => Self::Tuple(items.iter().map(Self::from_expression).collect()),
            Expression::Object(fields) => Self::Object(
                fields.iter().map(|(name, field)| (name.to_string(), Self::from_expression(field))).collect(),
            ),
            _ => Self::Any,
        }
    }

    fn named(name: &str, inner: Self) -> Self {
        match name {
            "string" => Self::String,
            "number" => Self::Number,
            "bool" => Self::Bool,
            "list" | "set" => Self::List(inner.into()),
            "map" => Self::Map(inner.into()),
            "object" | "tuple" | "optional" => inner,
            _ => Self::Any,
        }
    }

    /// The type of the part of a value at a JSON pointer.
    pub fn at(&self, pointer: &str) -> Option<&Self> {
        crate::arm::pointer::names(pointer).try_fold(self, |outer, name| match outer {
            Self::List(item) | Self::Map(item) => Some(&**item),
            Self::Tuple(items) => items.get(name.parse::<usize>().ok()?),
            Self::Object(fields) => fields.get(&name),
            _ => None,
        })
    }

    /// A JSON Schema of all that converts to this type: 5 is a string to Terraform, and "5" a number.
    pub fn schema(&self) -> Value {
        match self {
            Self::Any => json!({}),
            Self::String => json!({"type": ["string", "number", "boolean", "null"]}),
            Self::Number => json!({"type": ["number", "string", "null"]}),
            Self::Bool => json!({"type": ["boolean", "string", "null"]}),
            Self::List(item) => json!({"type": ["array", "null"], "items": item.schema()}),
            Self::Tuple(_) => json!({"type": ["array", "null"]}),
            Self::Map(item) => json!({"type": ["object", "null"], "additionalProperties": item.schema()}),
            Self::Object(fields) => {
                let fields: Map<_, _> = fields.iter().map(|(name, field)| (name.clone(), field.schema())).collect();
                json!({"type": ["object", "null"], "properties": fields})
            }
        }
    }

    /// What the schema lets through, but Terraform would refuse only during the run, or drop without a word.
    /// It quotes no value, since that may be a secret.
    pub fn misfit(&self, value: &Value) -> Option<String> {
        match (self, value) {
            (Self::Number, Value::String(text)) if text.parse::<f64>().is_err() => Some("needs a number".into()),
            (Self::Bool, Value::String(text)) if !matches!(text.as_str(), "true" | "false" | "1" | "0") => {
                Some("needs true or false".into())
            }
            (Self::List(item), Value::Array(values)) => values.iter().find_map(|value| item.misfit(value)),
            (Self::Tuple(items), Value::Array(values)) => {
                items.iter().zip(values).find_map(|(item, value)| item.misfit(value))
            }
            (Self::Map(item), Value::Object(values)) => values.values().find_map(|value| item.misfit(value)),
            (Self::Object(fields), Value::Object(values)) => {
                values.iter().find_map(|(name, value)| match fields.get(name) {
                    Some(field) => field.misfit(value).map(|misfit| format!("{misfit} in '{name}'")),
                    None => Some(format!("has no attribute '{name}'")),
                })
            }
            _ => None,
        }
    }
}
