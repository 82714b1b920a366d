//! `${…}` in a stack's file. What is put in is never read as a template again.

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::spelling::Spelling;
use crate::arm::pointer::{dotted, from_dotted, step};
use crate::arm::text::text_of;
use crate::schema::assignment::FieldPath;

/// Stands in a revision for a write-only field that was typed into the file.
pub const WITHHELD: &str = "${withheld}";

/// A path such as `values.size` or `resources.db.properties.outputs.host`.
#[derive(Clone, Copy)]
pub enum Reference<'a> {
    Value(&'a str),
    Resource { key: &'a str, path: &'a str },
}

/// What a reference stands for. Its pointers lead into `value`, and the empty one is all of it.
#[derive(Clone, Default)]
pub struct Found {
    /// Nothing if it is known only after an apply.
    pub value: Option<Value>,
    pub secrets: Vec<String>,
    /// What a revision did not record.
    pub withheld: Vec<String>,
    pub spellings: Vec<Spelling>,
}

/// A value with its references filled in, and the JSON pointers of the parts that are special.
#[derive(Clone, Default)]
pub struct Rendered {
    pub value: Value,
    pub unknown: Vec<String>,
    /// What is hidden whole: each reference with a secret in it, and each write-only field.
    pub sensitive: Vec<String>,
    /// Just where the references have put secrets.
    pub secrets: Vec<String>,
    /// What a revision did not record, and is to stay as it is.
    pub withheld: Vec<String>,
    /// Those of them that cannot be read either, and are therefore left out.
    pub left_out: Vec<String>,
    pub spellings: Vec<Spelling>,
}

/// A reference to a value, as pointers into the template and into the values.
pub struct ValueUse {
    pub place: String,
    pub value: String,
}

/// The references to values in a template. Malformed ones are left to rendering.
pub fn value_uses(template: &Value) -> Vec<ValueUse> {
    fn collect(template: &Value, place: &dyn Fn() -> String, uses: &mut Vec<ValueUse>) {
        match template {
            Value::Object(fields) => {
                for (name, inner) in fields {
                    collect(inner, &|| step(&place(), name), uses);
                }
            }
            Value::Array(items) => {
                for (index, inner) in items.iter().enumerate() {
                    collect(inner, &|| format!("{}/{index}", place()), uses);
                }
            }
            Value::String(text) => {
                let _ = interpolate(text, &mut |reference| {
                    if let Reference::Value(path) = reference {
                        uses.push(ValueUse { place: place(), value: pointer_of(path) });
                    }
                    Ok(Found::default())
                });
            }
            _ => {}
        }
    }
    let mut uses = Vec::new();
    collect(template, &String::new, &mut uses);
    uses
}

/// The pointer of a reference's path, which is written as for `--set`.
pub fn pointer_of(path: &str) -> String {
    path.parse::<FieldPath>().map_or_else(|_| from_dotted(path), |path| path.pointer())
}

/// What is between the braces, if the text is one reference and nothing else.
pub fn sole_reference(text: &str) -> Option<&str> {
    text.strip_prefix("${")?.strip_suffix('}').filter(|inside| !inside.contains('}'))
}

impl Found {
    pub fn withheld() -> Self {
        let all = vec![String::new()];
        Self { value: Some(Value::Null), secrets: all.clone(), withheld: all, spellings: Vec::new() }
    }

    /// How it reads inside a longer text; nothing if that is not known yet.
    fn text(&self) -> anyhow::Result<Option<String>> {
        let typed = self.spellings.iter().find(|spelling| spelling.pointer.is_empty());
        match (&self.value, typed) {
            (None, _) => Ok(None),
            _ if !self.withheld.is_empty() => Ok(Some(String::new())),
            (Some(Value::Object(_) | Value::Array(_) | Value::Null), _) => {
                bail!("it is not text, so it must stand alone")
            }
            (Some(_), Some(spelling)) => Ok(Some(spelling.typed.clone())),
            (Some(value), None) => Ok(Some(text_of(value))),
        }
    }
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
        ensure!(are_in_properties, "a sensitive value, or one for a write-only field, may stand only in properties");
        Ok(())
    }

    fn fill(
        &mut self,
        template: &Value,
        pointer: String,
        find: &mut impl FnMut(Reference) -> anyhow::Result<Found>,
    ) -> anyhow::Result<Value> {
        match template {
            Value::Object(fields) => {
                let mut filled = serde_json::Map::new();
                for (name, inner) in fields {
                    let field = step(&pointer, name);
                    let is_reference = name.contains("${values.") || name.contains("${resources.");
                    ensure!(!is_reference, "{}: a reference cannot stand in a field's name", dotted(&field));
                    filled.insert(name.clone(), self.fill(inner, field, find)?);
                }
                Ok(filled.into())
            }
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, inner)| self.fill(inner, format!("{pointer}/{index}"), find))
                .collect(),
            Value::String(text) if text.contains("${") => {
                let found = interpolate(text, find).with_context(|| dotted(&pointer))?;
                let placed = |part: &String| format!("{pointer}{part}");
                self.secrets.extend(found.secrets.iter().map(placed));
                self.withheld.extend(found.withheld.iter().map(placed));
                self.spellings.extend(found.spellings.iter().map(|spelling| spelling.placed_at(&pointer)));
                if !found.secrets.is_empty() {
                    self.sensitive.push(pointer.clone());
                }
                if found.value.is_none() {
                    self.unknown.push(pointer);
                }
                Ok(found.value.unwrap_or_default())
            }
            other => Ok(other.clone()),
        }
    }
}

/// A string that is one reference takes its value's type.
fn interpolate(text: &str, find: &mut impl FnMut(Reference) -> anyhow::Result<Found>) -> anyhow::Result<Found> {
    if text == WITHHELD {
        return Ok(Found::withheld());
    }
    if let Some(inside) = sole_reference(text) {
        return find(Reference::parse(inside)?).context(text.to_owned());
    }
    let mut result = String::new();
    let mut rest = text;
    let mut is_known = true;
    let mut is_sensitive = false;
    let mut is_withheld = false;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before_escape) = before.strip_suffix('$') {
            result += before_escape;
            result += "${";
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').context("a ${ is not closed")?;
        let place = || format!("${{{inside}}}");
        let found = find(Reference::parse(inside)?).with_context(place)?;
        result += before;
        match found.text().with_context(place)? {
            Some(text) => result += &text,
            None => is_known = false,
        }
        is_sensitive |= !found.secrets.is_empty();
        is_withheld |= !found.withheld.is_empty();
        rest = after;
    }
    if is_withheld {
        return Ok(Found::withheld());
    }
    result += rest;
    let value = if is_known { Some(result.into()) } else { None };
    let secrets = if is_sensitive { vec![String::new()] } else { Vec::new() };
    Ok(Found { value, secrets, ..Found::default() })
}
