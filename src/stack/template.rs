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
        match text.trim().split_once('.').map(|(root, rest)| (root, rest, rest.split_once('.'))) {
            Some(("values", path, _)) => Ok(Self::Value(path)),
            Some(("resources", _, Some((key, path)))) => Ok(Self::Resource { key, path }),
            _ => bail!(
                "${{{text}}} is neither ${{values.NAME}} nor ${{resources.KEY.FIELD}}; write $${{ for a plain ${{"
            ),
        }
    }
}

impl Rendered {
    pub fn of(template: &Value, find: &mut impl FnMut(Reference) -> anyhow::Result<Found>) -> anyhow::Result<Self> {
        let mut rendered = Self::default();
        rendered.value = rendered.fill(template, String::new(), find)?;
        Ok(rendered)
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
                self.sensitive.extend(is_sensitive.then(|| pointer.clone()));
                self.unknown.extend(value.is_none().then_some(pointer));
                Ok(value.unwrap_or_default())
            }
            other => Ok(other.clone()),
        }
    }
}

/// A string that is one reference takes its value's type.
fn interpolate(text: &str, find: &mut impl FnMut(Reference) -> anyhow::Result<Found>) -> anyhow::Result<Found> {
    let (mut result, mut rest, mut is_known, mut is_sensitive) = (String::new(), text, true, false);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            (result, rest) = (result + before + "${", after);
            continue;
        }
        let (inside, after) = after.split_once('}').context("a ${ is not closed")?;
        let found = find(Reference::parse(inside)?).with_context(|| format!("${{{inside}}}"))?;
        if inside.len() + 3 == text.len() {
            return Ok(found);
        }
        ensure!(
            !found.value.as_ref().is_some_and(|value| value.is_object() || value.is_array()),
            "${{{inside}}} is not text, so it must stand alone"
        );
        (is_known, is_sensitive) = (is_known && found.value.is_some(), is_sensitive || found.is_sensitive);
        (result, rest) = (result + before + &found.value.as_ref().map(text_of).unwrap_or_default(), after);
    }
    Ok(Found { value: is_known.then(|| (result + rest).into()), is_sensitive })
}

pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
