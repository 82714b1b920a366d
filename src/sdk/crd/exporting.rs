//! From the schema of a resource's `properties` to the nearest that Kubernetes takes, which it calls structural.
//! What that cannot say is left out, so it accepts at least what the original does.

use serde_json::{Map, Value, json};

use super::keywords::{INT_OR_STRING, PRESERVE, open_object};
use crate::schema::{OBJECT, VALIDATIONS, WRITABLE_STATUS};

const LIST_TYPE: &str = "x-kubernetes-list-type";
const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
const MAP_TYPE: &str = "x-kubernetes-map-type";
const EMBEDDED: &str = "x-kubernetes-embedded-resource";
/// These may also stand in a combination such as `anyOf`.
const LIMITS: [&str; 13] = [
    "enum",
    "format",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "pattern",
    "required",
];
const OTHERS: [&str; 10] =
    ["default", "description", "example", "nullable", "title", EMBEDDED, LIST_KEYS, LIST_TYPE, MAP_TYPE, VALIDATIONS];
const COMBINATIONS: [&str; 4] = ["allOf", "anyOf", "oneOf", "not"];
/// Go's regular expressions have none of these.
const FOREIGN_SYNTAX: [&str; 6] = ["(?=", "(?!", "(?<=", "(?<!", r"\u", r"\c"];
/// Inlined references may multiply.
const MAX_INLINED: usize = 2000;

pub fn to_kubernetes(root: &Value) -> Value {
    let mut spec = Exporter { root, within: Vec::new(), inlined: 0 }.structural(root);
    spec["type"] = json!("object");
    let mut status = None;
    if root[WRITABLE_STATUS] != true {
        status = spec.get_mut("properties").and_then(|fields| fields.as_object_mut()?.remove("status"));
        if let Some(Value::Array(required)) = spec.get_mut("required") {
            required.retain(|name| name != "status");
        }
    }
    let mut object =
        json!({"type": "object", "properties": {"spec": spec, "status": status.unwrap_or_else(open_object)}});
    if let Some(rules) = root[OBJECT].get(VALIDATIONS) {
        object[VALIDATIONS] = rules.clone();
    }
    object
}

struct Exporter<'a> {
    root: &'a Value,
    /// The references that are being inlined.
    within: Vec<&'a str>,
    inlined: usize,
}

fn several(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

impl<'a> Exporter<'a> {
    fn structural(&mut self, schema: &'a Value) -> Value {
        if let Some(target) = schema["$ref"].as_str() {
            return self.inline(target);
        }
        let mut result = limits(schema);
        result.extend(OTHERS.iter().filter_map(|keyword| Some(((*keyword).to_owned(), schema.get(keyword)?.clone()))));
        self.add_shape(schema, &mut result);
        let mut result = Value::Object(result);
        for keyword in COMBINATIONS {
            if let Some(branches) = schema.get(keyword)
                && several(branches).iter().all(|branch| only_limits(branch, &result))
            {
                result[keyword] = branches.clone();
            }
        }
        let has_usable_list_type = is_usable_list_type(&result);
        let has_usable_default = result.get("default").is_some_and(|default| is_whole(default, &result));
        let is_object = result["type"] == "object";
        if let Some(keywords) = result.as_object_mut() {
            keywords.retain(|keyword, _| match keyword.as_str() {
                LIST_TYPE | LIST_KEYS => has_usable_list_type,
                MAP_TYPE | EMBEDDED => is_object,
                "default" => has_usable_default,
                _ => true,
            });
        }
        result
    }

    fn inline(&mut self, target: &'a str) -> Value {
        self.inlined += 1;
        let may_inline = self.inlined < MAX_INLINED && !self.within.contains(&target);
        let referred = target.strip_prefix('#').filter(|_| may_inline).and_then(|pointer| self.root.pointer(pointer));
        let Some(referred) = referred else { return json!({PRESERVE: true}) };
        self.within.push(target);
        let inlined = self.structural(referred);
        self.within.pop();
        inlined
    }

    /// Adds the type, and the schemas of its fields or items.
    fn add_shape(&mut self, schema: &'a Value, result: &mut Map<String, Value>) {
        let types = several(&schema["type"]);
        if types.contains(&json!("null")) {
            result.insert("nullable".into(), true.into());
        }
        let named: Vec<_> =
            types.iter().filter_map(Value::as_str).filter(|name| !["null", "any"].contains(name)).collect();
        let type_name = match named[..] {
            [only] => only,
            [] if schema.get("properties").is_some() || std::ptr::eq(schema, self.root) => "object",
            _ => {
                let is_either = matches!(named[..], ["integer", "string"] | ["string", "integer"]);
                let marker = if is_either || schema[INT_OR_STRING] == true { INT_OR_STRING } else { PRESERVE };
                result.insert(marker.into(), true.into());
                return;
            }
        };
        result.insert("type".into(), type_name.into());
        let fields = schema["properties"].as_object();
        let others = &schema["additionalProperties"];
        match type_name {
            "array" => {
                let items = if schema.get("prefixItems").is_some() { &Value::Null } else { &schema["items"] };
                result.insert("items".into(), self.structural(items));
            }
            "object" if schema.get("patternProperties").is_none() && fields.is_none() && others.is_object() => {
                result.insert("additionalProperties".into(), self.structural(others));
            }
            "object" => {
                if let Some(fields) = fields {
                    let converted = fields.iter().map(|(name, field)| (name.clone(), self.structural(field))).collect();
                    result.insert("properties".into(), converted);
                }
                if *others != false || schema.get("patternProperties").is_some() {
                    result.insert(PRESERVE.into(), true.into());
                }
            }
            _ => {}
        }
    }
}

/// What a schema asks of the value itself, in Kubernetes's words.
fn limits(schema: &Value) -> Map<String, Value> {
    let mut limits: Map<_, _> =
        LIMITS.iter().filter_map(|keyword| Some(((*keyword).to_owned(), schema.get(keyword)?.clone()))).collect();
    if let Some(only) = schema.get("const") {
        limits.insert("enum".into(), json!([only]));
    }
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if schema[flag].is_number() {
            limits.insert(bound.into(), schema[flag].clone());
        }
        if schema[flag].is_number() || schema[flag] == true {
            limits.insert(flag.into(), true.into());
        }
    }
    if schema["format"] == "request-uri" {
        limits.insert("format".into(), "uri".into());
    }
    if schema["pattern"].as_str().is_some_and(|pattern| FOREIGN_SYNTAX.iter().any(|syntax| pattern.contains(syntax))) {
        limits.remove("pattern");
    }
    limits
}

/// Whether a branch of a combination only narrows what `outer` declares, in words that Kubernetes has.
fn only_limits(branch: &Value, outer: &Value) -> bool {
    let kept = limits(branch);
    let is_allowed = |(keyword, inner): (&String, &Value)| match (keyword.as_str(), inner) {
        ("properties", Value::Object(fields)) => fields
            .iter()
            .all(|(name, field)| outer["properties"].get(name).is_some_and(|outer| only_limits(field, outer))),
        ("items", _) => outer.get("items").is_some_and(|outer| only_limits(inner, outer)),
        _ if COMBINATIONS.contains(&keyword.as_str()) => several(inner).iter().all(|inner| only_limits(inner, outer)),
        _ => kept.get(keyword) == Some(inner),
    };
    branch.as_object().is_some_and(|keywords| keywords.iter().all(is_allowed))
}

fn is_required(name: &str, object: &Value) -> bool {
    several(&object["required"]).iter().any(|required| required == name)
}

/// Kubernetes must be able to tell the items of a set or a map apart.
fn is_usable_list_type(list: &Value) -> bool {
    let items = &list["items"];
    let is_scalar =
        |schema: &Value| schema["type"] != "object" && schema["type"] != "array" && schema["nullable"] != true;
    let is_key = |name: &str| {
        let field = items["properties"].get(name);
        field.is_some_and(|field| is_scalar(field) && (is_required(name, items) || field.get("default").is_some()))
    };
    let is_usable = match list[LIST_TYPE].as_str() {
        Some("atomic") => true,
        Some("set") => is_scalar(items) || items[MAP_TYPE] == "atomic" || items[LIST_TYPE] == "atomic",
        Some("map") => several(&list[LIST_KEYS]).iter().all(|name| name.as_str().is_some_and(is_key)),
        _ => false,
    };
    is_usable && list["type"] == "array"
}

/// Kubernetes judges a default before the defaults of its fields complete it.
fn is_whole(default: &Value, schema: &Value) -> bool {
    match default {
        Value::Object(fields) => {
            let mut required = several(&schema["required"]).iter().filter_map(Value::as_str);
            required.all(|name| fields.contains_key(name))
                && fields.iter().all(|(name, inner)| is_whole(inner, &schema["properties"][name]))
        }
        Value::Array(items) => items.iter().all(|item| is_whole(item, &schema["items"])),
        _ => true,
    }
}
