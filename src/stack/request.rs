//! The write that brings a resource to its body. The plan rehearses the one that the apply sends.

use serde_json::{Value, json};

use super::diff;
use super::diff::Difference;
use super::resolve::Wanted;
use super::rules::Keeper;
use super::secrets::{item_around, listed};
use super::template::Rendered;
use crate::arm::pointer::{self, from_dotted, names, touches};
use crate::sdk::client::{Client, Error, Operation, WriteOptions};
use crate::sdk::stack_record::Member;

#[derive(Clone, Default)]
pub struct Request {
    /// The body of the PUT.
    pub body: Value,
    /// A PATCH that is sent first, since only that takes a secret, or another version's field, from a built-in resource.
    pub patch: Option<Value>,
}

/// Puts `null` where the path of each field leaves the body. A list is replaced whole, so it needs none.
pub fn with_nulls<'a>(body: &Value, fields: impl IntoIterator<Item = &'a String>) -> Value {
    let mut body = body.clone();
    for field in fields {
        let mut place = &mut body;
        for name in names(field) {
            let Value::Object(inner) = place else { break };
            place = inner.entry(name).or_insert(Value::Null);
        }
    }
    body
}

impl Request {
    /// Whether the PATCH leaves nothing for the PUT to do. It cannot set a field to `null`.
    pub fn is_done_by_patch(&self) -> bool {
        let is_null = |leaf: &String| self.body.pointer(leaf).is_some_and(Value::is_null);
        self.patch.is_some() && !diff::leaves(&self.body).iter().any(is_null)
    }

    /// Sends the first write, which is usually the only one.
    pub async fn send(&self, client: &Client, wanted: &Wanted, options: &WriteOptions) -> Result<Operation, Error> {
        match &self.patch {
            Some(patch) => client.patch(&wanted.id, &wanted.version, patch, options).await,
            None => client.put(&wanted.id, &wanted.version, &self.body, options).await,
        }
    }
}

impl Wanted {
    pub fn request(&self, body: &Rendered, live: &Value, member: Option<&Member>, difference: &Difference) -> Request {
        let mut request = Request { body: body.value.clone(), patch: None };
        if live.is_null() {
            return request;
        }
        self.repeat_replacing_fields(&mut request.body, live, difference);
        // A PUT would carry a secret along with its item, also to a place where the file has none.
        let mut written = member.into_iter().flat_map(|member| &member.fields);
        let has_secret_in_list = written.any(|(field, is_secret)| *is_secret && item_around(field).is_some());
        let removes_secrets = !difference.removed_secrets.is_empty();
        let is_removed = |field: &String| difference.pointers.contains(field) && body.value.pointer(field).is_none();
        let removes_foreign = self.rules.of_other_versions(live).iter().any(is_removed);
        match self.rules.keeper {
            Keeper::BuiltIn
                if removes_secrets || removes_foreign || (has_secret_in_list && body.left_out.is_empty()) =>
            {
                let mut present = Vec::new();
                for field in difference.pointers.iter().filter(|field| field.starts_with("/properties/")) {
                    let parts = live.pointer(field).into_iter().chain(listed(live, field)).flat_map(diff::leaves);
                    present.extend(parts.map(|part| format!("{field}{part}")));
                }
                request.patch = Some(with_nulls(&request.body, &present));
            }
            Keeper::Terraform => {
                for field in &difference.removed_secrets {
                    pointer::insert(&mut request.body, field, Value::Null);
                }
            }
            _ => {}
        }
        request
    }

    /// A field whose change would replace the resource, and which does not change, is sent as the provider has it.
    fn repeat_replacing_fields(&self, body: &mut Value, live: &Value, difference: &Difference) {
        for field in self.rules.replaced_if().iter().map(|path| from_dotted(path)) {
            let is_property = field.starts_with("/properties/");
            let holds_secrets = touches(&self.rules.write_only(body), &field);
            if touches(&difference.pointers, &field) || holds_secrets || !(is_property || field == "/location") {
                continue;
            }
            match live.pointer(&field) {
                Some(present) => drop(pointer::insert(body, &field, json!(present))),
                None if is_property => pointer::remove(body, &field),
                None => {}
            }
        }
    }
}
