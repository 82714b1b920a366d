//! Paths such as `hosts[0].name`, and what the text of `PATH=VALUE` means there.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context as _, bail, ensure};
use serde_json::{Value, json};

use super::shape::Shape;
pub use super::shape::Step;

const MAX_STEPS: usize = 64;

/// A backslash makes the next character part of a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldPath(pub Vec<Step>);

impl FromStr for FieldPath {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let malformed = || format!(r"'{text}' is not a path such as size, tls.port, hosts[0] or labels.a\.b");
        let mut steps = Vec::new();
        let mut chars = text.chars().peekable();
        loop {
            let mut name = String::new();
            while let Some(c) = chars.next_if(|c| !".[".contains(*c)) {
                name.push(if c == '\\' { chars.next().with_context(malformed)? } else { c });
            }
            ensure!(!name.is_empty(), malformed());
            steps.push(Step::Field(name));
            while chars.next_if_eq(&'[').is_some() {
                let digits: String = std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)).collect();
                ensure!(chars.next() == Some(']'), malformed());
                steps.push(Step::Index(digits.parse().with_context(malformed)?));
            }
            ensure!(steps.len() <= MAX_STEPS, "a path may have {MAX_STEPS} parts");
            match chars.next() {
                None => return Ok(Self(steps)),
                Some('.') => {}
                Some(_) => bail!(malformed()),
            }
        }
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Field(name) => {
                    let dot = if position == 0 { "" } else { "." };
                    write!(f, "{dot}{}", name.replace('\\', r"\\").replace('.', r"\.").replace('[', r"\["))?;
                }
            }
        }
        Ok(())
    }
}

impl Step {
    pub fn of<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Field(name) => value.get(name),
            Self::Index(index) => value.get(index),
        }
    }

    /// The place of this step in `value`, which is made if it is missing.
    fn place_in<'a>(&self, value: &'a mut Value) -> anyhow::Result<&'a mut Value> {
        if value.is_null() {
            *value = if matches!(self, Self::Field(_)) { json!({}) } else { json!([]) };
        }
        match (self, value) {
            (Self::Field(name), Value::Object(fields)) => Ok(fields.entry(name).or_insert(Value::Null)),
            (Self::Index(index), Value::Array(items)) => {
                let length = items.len();
                if *index == length {
                    items.push(Value::Null);
                }
                items.get_mut(*index).with_context(|| format!("the next index of the list is {length}"))
            }
            (Self::Field(_), Value::Array(_)) => bail!("it leads through a list, whose items are written as [0]"),
            (Self::Field(name), _) => bail!("what is to hold '{name}' is no object"),
            (Self::Index(index), _) => bail!("what is to hold [{index}] is no list"),
        }
    }
}

impl FieldPath {
    /// The JSON pointer of the same field.
    pub fn pointer(&self) -> String {
        self.0.iter().fold(String::new(), |pointer, step| match step {
            Step::Field(name) => crate::arm::pointer::step(&pointer, name),
            Step::Index(index) => format!("{pointer}/{index}"),
        })
    }

    pub fn get<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, step| step.of(value))
    }

    pub fn place_in<'a>(&self, root: &'a mut Value) -> anyhow::Result<&'a mut Value> {
        self.0.iter().try_fold(root, |value, step| step.place_in(value))
    }

    /// Returns what was there.
    pub fn remove(&self, root: &mut Value) -> Option<Value> {
        self.get(root)?;
        let (last, above) = self.0.split_last()?;
        match (last, Self(above.to_vec()).place_in(root).ok()?) {
            (Step::Field(name), Value::Object(fields)) => fields.remove(name),
            (Step::Index(index), Value::Array(items)) => Some(items.remove(*index)),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Assignment {
    pub path: FieldPath,
    pub text: String,
}

impl FromStr for Assignment {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (path, text) = text.split_once('=').context("expected PATH=VALUE")?;
        Ok(Self { path: path.parse()?, text: text.into() })
    }
}

/// What `text` is in a field of this shape. Where the schema is silent, the `present` value is the guide.
pub fn interpret(text: &str, shape: &Shape, present: &Value) -> anyhow::Result<Value> {
    let types = shape.types();
    let parsed = serde_json::from_str::<Value>(text).ok();
    let keeps_spelling = |value: &Value| value.is_array() || value.is_object() || text == value.to_string().as_str();
    if types.is_empty() {
        return Ok(match parsed {
            Some(value) if value.is_string() => value,
            _ if present.is_string() => text.into(),
            Some(value) if keeps_spelling(&value) => value,
            Some(value) if value.is_f64() && present.is_f64() => value,
            _ => text.into(),
        });
    }
    let may_be_text = types.contains("string");
    match parsed {
        Some(value) if shape.admits(&value) && !value.is_string() && (!may_be_text || keeps_spelling(&value)) => {
            Ok(value)
        }
        _ if may_be_text => Ok(text.into()),
        _ => bail!("the value must be JSON of the type {}", Vec::from_iter(types).join(" or ")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_path_is_read_as_it_is_printed(names in prop::collection::vec(r"[a0.\[\]\\]{1,4}", 1..4), index: usize) {
            let path = FieldPath(names.into_iter().map(Step::Field).chain([Step::Index(index)]).collect());
            prop_assert_eq!(path.to_string().parse::<FieldPath>().ok(), Some(path));
        }

        #[test]
        fn a_value_keeps_its_spelling(text in "[0-9.e+-]{1,24}|true|null|no") {
            for schema in [json!({}), json!({"type": "string"}), json!({"type": ["string", "number"]})] {
                let value = interpret(&text, &Shape::of(&schema), &Value::Null).ok();
                prop_assert_eq!(value.map(|it| it.as_str().map_or(it.to_string(), String::from)), Some(text.clone()));
            }
        }
    }
}
