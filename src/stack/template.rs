//! `${…}` in a stack's file. What is put in is never read as a template again.

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use crate::arm::pointer::{dotted, step};

/// A path such as `values.size` or `resources.db.properties.outputs.host`.
#[derive(Clone, Copy)]
pub enum Reference<'a> {
    Value(&'a str),
    Resource { key: &'a str, path: &'a str },
}

/// What a reference stands for.
#[derive(Clone)]
pub struct Found {
    /// Nothing if it is known only after an apply.
    pub value: Option<Value>,
    pub is_sensitive: bool,
}

/// A value with its references filled in, and the JSON pointers of the parts that are special.
#[derive(Clone, Default)]
pub struct Rendered {
    pub value: Value,
    pub unknown: Vec<String>,
    pub sensitive: Vec<String>,
}

impl<'a> Reference<'a> {
    fn parse(text: &'a str) -> anyhow::Result<Self> {
        let reference = text.trim();
        if let Some(path) = reference.strip_prefix("values.") {
            return Ok(Self::Value(path));
        }
        if let Some(rest) = reference.strip_prefix("resources.")
            && let Some((key, path)) = rest.split_once('.')
        {
            return Ok(Self::Resource { key, path });
        }
        bail!("${{{text}}} is neither ${{values.NAME}} nor ${{resources.KEY.FIELD}}; write $${{ for a plain ${{")
    }
}

impl Rendered {
    pub fn of(template: &Value, find: &mut impl FnMut(Reference) -> anyhow::Result<Found>) -> anyhow::Result<Self> {
        let mut rendered = Self::default();
        rendered.value = rendered.fill(template, String::new(), find)?;
        Ok(rendered)
    }

    /// Only properties are kept out of logs and the inventory.
    pub fn check_sensitive_places(&self) -> anyhow::Result<()> {
        let are_in_properties = self.sensitive.iter().all(|pointer| pointer.starts_with("/properties"));
        ensure!(are_in_properties, "a sensitive value may stand only in properties");
        Ok(())
    }

    fn fill(
        &mut self,
        template: &Value,
        pointer: String,
        find: &mut impl FnMut(Reference) -> anyhow::Result<Found>,
    ) -> anyhow::Result<Value> {
        match template {
            Value::Object(fields) => fields
                .iter()
                .map(|(name, inner)| Ok((name.clone(), self.fill(inner, step(&pointer, name), find)?)))
                .collect(),
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, inner)| self.fill(inner, format!("{pointer}/{index}"), find))
                .collect(),
            Value::String(text) if text.contains("${") => {
                let Found { value, is_sensitive } = interpolate(text, find).with_context(|| dotted(&pointer))?;
                if is_sensitive {
                    self.sensitive.push(pointer.clone());
                }
                if value.is_none() {
                    self.unknown.push(pointer);
                }
                Ok(value.unwrap_or_default())
            }
            other => Ok(other.clone()),
        }
    }
}

/// A string that is one reference takes its value's type.
fn interpolate(text: &str, find: &mut impl FnMut(Reference) -> anyhow::Result<Found>) -> anyhow::Result<Found> {
    let mut result = String::new();
    let mut rest = text;
    let mut is_known = true;
    let mut is_sensitive = false;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before_escape) = before.strip_suffix('$') {
            result += before_escape;
            result += "${";
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').context("a ${ is not closed")?;
        let found = find(Reference::parse(inside)?).with_context(|| format!("${{{inside}}}"))?;
        let stands_alone = inside.len() + "${}".len() == text.len();
        if stands_alone {
            return Ok(found);
        }
        result += before;
        match &found.value {
            Some(Value::Object(_) | Value::Array(_)) => bail!("${{{inside}}} is not text, so it must stand alone"),
            Some(value) => result += &text_of(value),
            None => is_known = false,
        }
        is_sensitive |= found.is_sensitive;
        rest = after;
    }
    result += rest;
    let value = if is_known { Some(result.into()) } else { None };
    Ok(Found { value, is_sensitive })
}

pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
