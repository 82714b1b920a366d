//! JSON that charges the budget for each look at it, so that no keyword of a schema can work for free.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object, SerdeJson, cmp};
use serde_json::{Map, Number, Value};

use super::budget::spend;
use super::costs::{Costs, matching};

/// An error's memory, apart from its path and what it copies from the schema.
const ERROR_BYTES: usize = 512;
/// A name's memory in an error that lists names, apart from its text.
const LISTED_NAME_BYTES: usize = 32;

pub struct Metered;

/// One pass over a value.
#[derive(Default)]
pub struct Pass {
    costs: Costs,
    /// Whether errors are built, which costs a step for each byte.
    builds_errors: bool,
    /// The address of the value that the first error was about.
    first_blamed: Cell<Option<usize>>,
}

/// A value, an object or an array, as the validator sees it.
#[derive(Clone, Copy)]
pub struct Part<'a, T> {
    inner: T,
    path_bytes: usize,
    /// Nothing for a name that the validator holds by itself.
    pass: Option<&'a Pass>,
}

impl Pass {
    pub fn judging(costs: Costs) -> Self {
        Self { costs, ..Self::default() }
    }

    pub fn explaining(costs: Costs) -> Self {
        Self { costs, builds_errors: true, ..Self::default() }
    }

    pub fn over<'a>(&'a self, value: &'a Value) -> Part<'a, &'a Value> {
        Part { inner: value, path_bytes: 0, pass: Some(self) }
    }

    pub fn blamed_first(&self, value: &Value) -> bool {
        self.first_blamed.get() == Some(std::ptr::from_ref(value).addr())
    }
}

impl<'a, T: Copy> Part<'a, T> {
    fn look(&self) -> T {
        spend(1);
        self.inner
    }

    fn with<U>(&self, inner: U, step_bytes: usize) -> Part<'a, U> {
        Part { inner, path_bytes: self.path_bytes + step_bytes, pass: self.pass }
    }

    fn costs(&self) -> Costs {
        self.pass.map(|pass| pass.costs).unwrap_or_default()
    }

    fn explaining(&self) -> Option<&'a Pass> {
        self.pass.filter(|pass| pass.builds_errors)
    }
}

impl Json for Metered {
    type Node<'a> = Part<'a, &'a Value>;
    type PreparedKey = String;
    type StringBuffer = ();

    // These decide the order in which errors are found.
    const KEYS_PER_LOOKUP: usize = SerdeJson::KEYS_PER_LOOKUP;
    const SORTED_MEMBERS: bool = SerdeJson::SORTED_MEMBERS;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), string: &str, visit: impl FnOnce(Self::Node<'_>) -> T) -> T {
        visit(Part { inner: &string.into(), path_bytes: 0, pass: None })
    }
}

impl<'a> Node<'a, Metered> for Part<'a, &'a Value> {
    type Object = Part<'a, &'a Map<String, Value>>;
    type Array = Part<'a, &'a [Value]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        Some(self.with(Value::as_object(self.look())?, 0))
    }

    fn as_array(&self) -> Option<Self::Array> {
        Some(self.with(Value::as_array(self.look())?.as_slice(), 0))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.look().as_str()?;
        spend(matching(text, self.costs().string_states));
        Some(text.into())
    }

    fn as_number(&self) -> Option<&'a Number> {
        Value::as_number(self.look())
    }

    fn as_boolean(&self) -> Option<bool> {
        self.look().as_bool()
    }

    fn is_null(&self) -> bool {
        Value::is_null(self.look())
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.look())
    }

    fn string_length(&self) -> Option<u64> {
        spend(self.inner.as_str().map_or(0, str::len) / 64);
        Node::<SerdeJson>::string_length(&self.look())
    }

    fn equals_value(&self, expected: &Value) -> bool {
        cmp::equal(self.look(), expected)
    }

    /// Each error asks for the value that it is about.
    fn to_value(&self) -> Cow<'a, Value> {
        if let Some(pass) = self.explaining() {
            let address = std::ptr::from_ref(self.inner).addr();
            pass.first_blamed.set(pass.first_blamed.get().or(Some(address)));
            spend(ERROR_BYTES + self.path_bytes + pass.costs.error_bytes);
        }
        Cow::Borrowed(self.look())
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&self.look())
    }
}

impl<'a> Object<'a, Metered> for Part<'a, &'a Map<String, Value>> {
    type Node = Part<'a, &'a Value>;
    type MemberName = &'a str;
    type MembersIter = Box<dyn Iterator<Item = (&'a str, Self::Node)> + 'a>;

    fn len(&self) -> usize {
        self.inner.len()
    }

    fn get(&self, name: &String) -> Option<Self::Node> {
        Some(self.with(self.look().get(name)?, name.len() + 1))
    }

    fn members(&self) -> Self::MembersIter {
        let object = *self;
        Box::new(self.inner.iter().map(move |(name, value)| {
            spend(matching(name, object.costs().name_states));
            if object.explaining().is_some() {
                spend(LISTED_NAME_BYTES + name.len());
            }
            (name.as_str(), object.with(value, name.len() + 1))
        }))
    }

    fn try_for_each_name_node<B>(
        &self,
        (): &mut (),
        mut visit: impl FnMut(<Metered as Json>::Node<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        self.members().try_for_each(|(name, _)| visit(self.with(&Value::from(name), name.len())))
    }
}

impl<'a> Array<'a, Metered> for Part<'a, &'a [Value]> {
    type Node = Part<'a, &'a Value>;
    type ElementsIter = Box<dyn Iterator<Item = Self::Node> + 'a>;

    fn len(&self) -> usize {
        self.inner.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        const INDEX_BYTES: usize = 8;
        let array = *self;
        Box::new(self.inner.iter().map(move |item| {
            spend(1);
            array.with(item, INDEX_BYTES)
        }))
    }

    fn is_unique(&self) -> bool {
        let hasher = RandomState::new();
        let mut seen = HashMap::new();
        for item in self.inner {
            let mut slot = fingerprint(item, &hasher);
            while let Some(other) = seen.get(&slot).copied() {
                spend(1);
                if cmp::equal(item, other) {
                    return false;
                }
                slot = slot.wrapping_add(1);
            }
            seen.insert(slot, item);
        }
        true
    }
}

/// The same for equal values, 1 and 1.0 among them. Nobody can choose unequal values that share one.
fn fingerprint(value: &Value, hasher: &RandomState) -> u64 {
    spend(4 + value.as_str().map_or(0, str::len) / 16);
    match value {
        Value::Object(fields) => {
            let each = fields.iter().map(|(name, inner)| hasher.hash_one((name, fingerprint(inner, hasher))));
            each.fold(0, u64::wrapping_add)
        }
        Value::Array(items) => {
            items.iter().fold(1, |before, item| hasher.hash_one((before, fingerprint(item, hasher))))
        }
        Value::Number(number) => {
            let float = number.as_f64().unwrap_or_default();
            let is_small_integer = float.fract() == 0.0 && float.abs() < 1e30;
            match number.as_i128() {
                Some(integer) => hasher.hash_one(integer),
                None if is_small_integer => hasher.hash_one(float as i128),
                None => hasher.hash_one(float.to_bits()),
            }
        }
        _ => hasher.hash_one(value),
    }
}
