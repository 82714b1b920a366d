//! Holding a value to Kubernetes's extensions of JSON Schema: rules in CEL, and lists whose items have keys.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::OBJECT;
use super::budget::spend;
use super::cel::Variables;
use super::faults::{Fault, MAX_FAULTS};
use super::fields::{FieldRules, Place};
use super::ratchet::{list_keys, same};
use super::rules::{Rules, rules_of};
use crate::arm::pointer::from_dotted;

/// A value, and what it was before the write.
#[derive(Clone, Copy)]
pub struct Change<'v> {
    pub new: &'v Value,
    pub old: Option<&'v Value>,
}

impl Change<'_> {
    fn is_nothing(self) -> bool {
        self.old.is_some_and(|old| same(self.new, old))
    }
}

pub struct Inspection<'a> {
    rules: &'a Rules,
    fields: FieldRules<'a>,
    counts: &'a dyn Fn(&Fault) -> bool,
    faults: Vec<Fault>,
}

fn key_of(item: &Value, keys: &[&str]) -> String {
    let key = Value::from_iter(keys.iter().map(|key| item[*key].clone())).to_string();
    spend(4 + key.len() / 16);
    key
}

/// `old`, with each set or keyed list that was only reordered in the order of `new`. To Kubernetes they are equal.
fn aligned(old: &Value, new: &Value, schema: &Value) -> Value {
    spend(4 + old.as_str().map_or(0, str::len) / 16);
    match old {
        Value::Object(fields) => {
            let of_field = |name: &str| schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            fields.iter().map(|(name, old)| (name.clone(), aligned(old, &new[name], of_field(name)))).collect()
        }
        Value::Array(items) => {
            let items = reordered(items, new, schema).unwrap_or_else(|| items.iter().collect());
            items.into_iter().enumerate().map(|(index, old)| aligned(old, &new[index], &schema["items"])).collect()
        }
        _ => old.clone(),
    }
}

fn reordered<'v>(old: &'v [Value], new: &Value, schema: &Value) -> Option<Vec<&'v Value>> {
    let keys = list_keys(&[schema]);
    let is_unordered = keys.is_some() || schema["x-kubernetes-list-type"] == "set";
    let new = new.as_array().filter(|new| is_unordered && new.len() == old.len())?;
    let identity = |item: &Value| keys.as_ref().map_or_else(|| item.to_string(), |keys| key_of(item, keys));
    let mut old: HashMap<_, _> = old.iter().map(|item| (identity(item), item)).collect();
    new.iter().map(|item| old.remove(&identity(item))).collect()
}

/// The Kubernetes object that has these `properties`. They are its `spec`, or its own fields if it has none.
fn object(name: &str, properties: &Value, marker: &Value) -> Value {
    let mut object = Value::Object(properties.as_object().cloned().unwrap_or_default());
    object["spec"] = properties.clone();
    object["apiVersion"] = marker["apiVersion"].clone();
    object["kind"] = marker["kind"].clone();
    object["metadata"] = json!({"name": name});
    object
}

/// The schema of what [`object`] makes, as far as CEL's types need it.
pub fn object_types(root: &Value) -> Value {
    let mut fields = root["properties"].as_object().cloned().unwrap_or_default();
    fields.insert("spec".into(), root.clone());
    json!({"properties": fields})
}

impl<'a> Inspection<'a> {
    pub fn new(rules: &'a Rules, fields: FieldRules<'a>, counts: &'a dyn Fn(&Fault) -> bool) -> Self {
        Self { rules, fields, counts, faults: Vec::new() }
    }

    pub fn of_properties(mut self, change: Change) -> Vec<Fault> {
        if !self.rules.is_empty() || self.rules.has_keyed_lists {
            self.visit("", &self.fields.top(), change);
        }
        self.faults
    }

    /// Applies the rules that a CustomResourceDefinition has at its root, which can read the resource's name.
    pub fn of_object(mut self, name: &str, types: &Value, change: Change) -> Vec<Fault> {
        let root = self.fields.0;
        let Some(marker) = root.get(OBJECT) else { return Vec::new() };
        let new = object(name, change.new, marker);
        let old = change.old.map(|old| object(name, old, marker));
        self.apply("", rules_of(marker), types, Change { new: &new, old: old.as_ref() });
        self.faults
    }

    fn note(&mut self, fault: Fault) {
        if self.faults.len() < MAX_FAULTS && (self.counts)(&fault) {
            self.faults.push(fault);
        }
    }

    fn visit(&mut self, pointer: &str, schemas: &[&'a Value], change: Change) {
        for schema in schemas {
            self.apply(pointer, rules_of(schema), schema, change);
        }
        match change.new {
            Value::Object(fields) => {
                for (name, new) in fields {
                    let old = change.old.and_then(|old| old.get(name));
                    self.descend(pointer, schemas, Place::Field(name), Change { new, old });
                }
            }
            Value::Array(items) => match list_keys(schemas) {
                Some(keys) => self.visit_keyed(pointer, schemas, &keys, items, change),
                None => {
                    for (index, new) in items.iter().enumerate() {
                        let old = change.old.and_then(|old| old.get(index));
                        self.descend(pointer, schemas, Place::Item(index), Change { new, old });
                    }
                }
            },
            _ => {}
        }
    }

    fn descend(&mut self, holder: &str, schemas: &[&'a Value], place: Place, change: Change) {
        if change.new.is_null() || self.faults.len() >= MAX_FAULTS {
            return;
        }
        let inside = self.fields.inside(schemas, place);
        if !inside.is_empty() {
            let old = change.old.filter(|old| !old.is_null());
            self.visit(&place.below(holder), &inside, Change { old, ..change });
        }
    }

    fn visit_keyed(&mut self, pointer: &str, schemas: &[&'a Value], keys: &[&str], items: &[Value], list: Change) {
        let old_items = list.old.and_then(Value::as_array).into_iter().flatten();
        let old_items: HashMap<_, _> = old_items.map(|item| (key_of(item, keys), item)).collect();
        let is_unchanged = list.is_nothing();
        let mut places = HashMap::new();
        for (index, new) in items.iter().enumerate() {
            let key = key_of(new, keys);
            let old = old_items.get(&key).copied();
            let first = *places.entry(key).or_insert(index);
            if first != index && !is_unchanged {
                let demand = format!("must not have the same {} as item {first}", keys.join(" and "));
                self.note(Fault::misfit(Place::Item(index).below(pointer), demand));
            }
            self.descend(pointer, schemas, Place::Item(index), Change { new, old });
        }
    }

    /// `types` is the schema that says which CEL type each part of the value has.
    fn apply(&mut self, pointer: &str, rules: &[Value], types: &Value, change: Change) {
        if rules.is_empty() {
            return;
        }
        let with_self = || Variables::default().with_typed("self", change.new, types);
        let compares = |rule: &Value| self.rules.program(&rule["rule"]).is_some_and(|it| it.reads("oldSelf"));
        let old = change.old.filter(|_| rules.iter().any(compares)).map(|old| aligned(old, change.new, types));
        let variables = match &old {
            Some(old) => with_self().with_typed("oldSelf", old, types),
            None => with_self(),
        };
        for rule in rules {
            let Some(program) = self.rules.program(&rule["rule"]) else { continue };
            let is_transition = program.reads("oldSelf");
            let optional;
            let variables = if rule["optionalOldSelf"] == true {
                optional = with_self().with_optional("oldSelf", old.as_ref(), types);
                &optional
            } else if is_transition && change.old.is_none() {
                continue;
            } else {
                &variables
            };
            let demand = match program.holds(variables) {
                Ok(true) => continue,
                _ if !is_transition && change.is_nothing() => continue,
                Ok(false) => self.wording(rule, variables),
                Err(failure) => format!("{}, and that could not be evaluated: {failure}", stated(rule)),
            };
            let field = rule["fieldPath"].as_str().filter(|path| !path.contains('[')).unwrap_or_default();
            self.note(Fault::misfit(pointer.to_owned() + &from_dotted(field), demand));
        }
    }

    fn wording(&self, rule: &Value, variables: &Variables) -> String {
        let computed = self.rules.program(&rule["messageExpression"]).and_then(|message| message.text(variables).ok());
        let computed = computed.filter(|message| !message.trim().is_empty());
        computed.or_else(|| Some(rule["message"].as_str()?.trim().to_owned())).unwrap_or_else(|| stated(rule))
    }
}

fn stated(rule: &Value) -> String {
    format!("must satisfy {}", rule["rule"].as_str().unwrap_or_default().trim())
}
