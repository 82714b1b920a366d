//! Chains of schemas that apply to the same value. The validator follows one without a look at the value, so the
//! budget cannot stop it before the stack ends.

use std::collections::HashMap;

use serde_json::Value;

use super::fields::FieldRules;

pub const MAX_LINKS: usize = 500;
const COMBINATORS: [&str; 7] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
/// Where these lead is not found by a pointer from the root.
const INDIRECT: [&str; 4] = ["$dynamicRef", "$recursiveRef", "$id", "id"];

struct Chains<'a> {
    rules: FieldRules<'a>,
    lengths: HashMap<*const Value, usize>,
}

fn combined(schema: &Value) -> impl Iterator<Item = &Value> {
    let inner = COMBINATORS.iter().filter_map(|name| schema.get(name));
    inner.flat_map(|inner| inner.as_array().map_or(std::slice::from_ref(inner), Vec::as_slice))
}

impl<'a> Chains<'a> {
    fn referred(&self, schema: &Value) -> Option<&'a Value> {
        self.rules.referred(schema["$ref"].as_str()?)
    }

    /// The longest chain from `schema`, unless it is too long with the links `before` it.
    fn length(&mut self, schema: &'a Value, before: usize) -> Option<usize> {
        let key = std::ptr::from_ref(schema);
        if let Some(known) = self.lengths.get(&key) {
            return Some(*known);
        }
        if before > MAX_LINKS {
            return None;
        }
        // A cycle ends here: the validator looks at the value to break it.
        self.lengths.insert(key, 0);
        let mut longest = 0;
        for next in combined(schema).chain(self.referred(schema)) {
            longest = longest.max(1 + self.length(next, before + 1)?);
        }
        self.lengths.insert(key, longest);
        (longest <= MAX_LINKS).then_some(longest)
    }
}

pub fn are_short(root: &Value) -> bool {
    let mut chains = Chains { rules: FieldRules(root), lengths: HashMap::new() };
    let mut links = 0;
    let mut is_followed = true;
    // A `$ref` can make a schema of any part.
    let mut open = vec![root];
    while let Some(part) = open.pop() {
        open.extend(part.as_array().into_iter().flatten());
        let Some(keywords) = part.as_object() else { continue };
        open.extend(keywords.values());
        if chains.length(part, 0).is_none() {
            return false;
        }
        let has_reference = part["$ref"].is_string();
        let is_indirect = !std::ptr::eq(part, root) && INDIRECT.iter().any(|name| part[name].is_string());
        if is_indirect || (has_reference && chains.referred(part).is_none()) {
            is_followed = false;
        }
        if has_reference || is_indirect || combined(part).next().is_some() {
            links += 1;
        }
    }
    // If some could not be followed, all might form one chain.
    is_followed || links <= MAX_LINKS
}
