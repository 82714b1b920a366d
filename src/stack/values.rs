//! Giving a deployment its values, and checking them.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};

use super::deployment::Deployment;
use super::spelling::{self, Spellings, respell};
use super::{diff, template};
use crate::arm::is_within;
use crate::arm::message::INVALID;
use crate::arm::pointer::{covers, dotted, touches};
use crate::arm::text::text_of;
use crate::schema::Schema;
use crate::schema::assignment::{FieldPath, Step, interpret};
use crate::schema::fields::FieldRules;
use crate::schema::shape::Shape;
use crate::sdk::files;
use crate::sdk::resource::Properties;

/// A deployment's values with their defaults, which fit the schema.
#[derive(Default)]
pub(super) struct CheckedValues {
    pub values: Value,
    /// Pointers into `values`.
    pub sensitive: Vec<String>,
    /// The pointers of the values that a revision did not record, and that were not given again.
    pub withheld: Vec<String>,
    pub spellings: Spellings,
    /// The pointers of those spellings to which the schema gives a type.
    pub with_type: BTreeSet<String>,
}

/// Unlike in a merge patch, `null` is a value.
fn overlay(base: &mut Value, above: &Value) {
    match (base, above) {
        (Value::Object(fields), Value::Object(more)) => {
            for (name, inner) in more {
                overlay(fields.entry(name).or_insert(Value::Null), inner);
            }
        }
        (base, _) => base.clone_from(above),
    }
}

fn read_file(path: &Path, values: &mut Value, spellings: &mut Spellings) -> anyhow::Result<()> {
    let text = files::read_text(path)?;
    for (document, typed) in files::parse_all::<Properties>(&text)?.into_iter().zip(spelling::find(&text)?) {
        let document = Value::Object(document);
        spellings.retain(|pointer, _| document.pointer(pointer).is_none());
        spellings.extend(typed);
        overlay(values, &document);
    }
    Ok(())
}

impl Deployment {
    /// Lays the values of a YAML or JSON file over those that it has.
    pub fn add_values(&mut self, path: &Path) -> anyhow::Result<()> {
        read_file(path, &mut self.values, &mut self.spellings).with_context(|| format!("reading {}", path.display()))
    }

    /// The same for values that are never shown or recorded. Add them last.
    pub fn add_sensitive_values(&mut self, path: &Path) -> anyhow::Result<()> {
        read_file(path, &mut self.sensitive_values, &mut self.spellings)
            .with_context(|| format!("reading {}", path.display()))
    }

    /// Sets the value at a path such as `db.size` or `hosts[0]`. The text gets the type that the schema wants.
    /// Where that is silent, it is read as JSON unless that would change its spelling.
    pub fn set(&mut self, path: &str, text: &str) -> anyhow::Result<()> {
        let path: FieldPath = path.parse()?;
        let pointer = path.pointer();
        let schema = json!(self.definition.values_schema);
        let shape = Shape::of(&schema).at(&path.0);
        let is_known = shape.is_declared() || touches(&self.used_values(), &pointer);
        ensure!(is_known, "the stack neither declares nor uses this value");
        self.start_from_default_list(&path, &schema)?;
        let place = path.place_in(&mut self.values)?;
        let value = interpret(text, &shape, place)?;
        // An object is laid over what is there, and leaves the other fields as they were spelled. An empty one could
        // then do nothing, so it clears them.
        let is_laid_over = value.as_object().is_some_and(|fields| !fields.is_empty());
        if !is_laid_over {
            place.take();
        }
        overlay(place, &value);

        let stays = |inner: &str| is_laid_over && value.pointer(inner).is_none();
        self.spellings.retain(|other, _| !is_within(other, &pointer) || stays(&other[pointer.len()..]));
        let could_be_either = matches!(serde_json::from_str(text), Ok(Value::Number(_) | Value::Bool(_)));
        let has_other_spelling = text_of(&value) != text;
        if could_be_either && (shape.types().is_empty() || has_other_spelling) {
            self.spellings.insert(pointer, text.to_owned());
        }
        Ok(())
    }

    /// Setting one item of a list keeps the others, also those of its default.
    fn start_from_default_list(&mut self, path: &FieldPath, schema: &Value) -> anyhow::Result<()> {
        let Some(depth) = path.0.iter().position(|step| matches!(step, Step::Index(_))) else { return Ok(()) };
        let list = FieldPath(path.0[..depth].to_vec());
        let mut completed = self.given_over_inherited();
        FieldRules(schema).apply_defaults(&mut completed)?;
        if let Some(items) = list.get(&completed) {
            list.place_in(&mut self.values)?.clone_from(items);
        }
        Ok(())
    }

    /// The pointers of the values that the definition refers to, in any component.
    pub(super) fn used_values(&self) -> Vec<String> {
        let uses = template::value_uses(&json!(self.definition));
        uses.into_iter().map(|used| used.value).collect()
    }

    fn given_over_inherited(&self) -> Value {
        let mut values = self.inheritance.defaults.clone();
        overlay(&mut values, &self.values);
        values
    }

    pub(super) fn is_given(&self, pointer: &str) -> bool {
        self.values.pointer(pointer).is_some() || self.sensitive_values.pointer(pointer).is_some()
    }

    pub(super) fn checked_values(&self) -> anyhow::Result<CheckedValues> {
        let schema = Schema::compile(&self.definition.values_schema)
            .map_err(|error| anyhow!(error.detail.message.replacen(&format!("{INVALID}schema"), "valuesSchema", 1)))?;
        let mut values = self.given_over_inherited();
        overlay(&mut values, &self.sensitive_values);
        let mut with_type = BTreeSet::new();
        for (pointer, typed) in &self.spellings {
            respell(&mut values, pointer, typed, schema.field_rules().0);
            if !Shape::of(schema.field_rules().0).at_pointer(&values, pointer).types().is_empty() {
                with_type.insert(pointer.clone());
            }
        }
        let withheld = self.still_withheld(&values)?;
        schema.field_rules().apply_defaults(&mut values)?;
        let errors = schema.errors(&values, "values", |pointer| !covers(&withheld, pointer));
        let messages: Vec<_> = errors.into_iter().map(|error| error.message).collect();
        ensure!(messages.is_empty(), "the values do not fit the schema:\n  {}", messages.join("\n  "));

        let mut sensitive = diff::leaves(&self.sensitive_values);
        sensitive.retain(|pointer| !pointer.is_empty());
        sensitive.extend(schema.field_rules().secrets(&values));
        if self.inheritance.is_whole {
            sensitive.extend(self.inheritance.withheld.iter().cloned());
        }
        Ok(CheckedValues { values, sensitive, withheld, spellings: self.spellings.clone(), with_type })
    }

    /// A revision's own definition can leave such fields as they are. Another might put a default in their place.
    fn still_withheld(&self, values: &Value) -> anyhow::Result<Vec<String>> {
        let mut withheld = self.inheritance.withheld.clone();
        withheld.retain(|pointer| values.pointer(pointer).is_none_or(Value::is_null));
        if self.inheritance.is_whole || withheld.is_empty() {
            return Ok(withheld);
        }
        let used = self.used_values();
        let needed: Vec<_> = withheld.iter().filter(|at| touches(&used, at)).map(|at| dotted(at)).collect();
        ensure!(needed.is_empty(), "secrets are not recorded, so give these values again: {}", needed.join(", "));
        Ok(Vec::new())
    }
}
