//! An outside provider's bodies are held to its schemas, and are never changed.

use crate::harness::*;

const INVALID: &str = "InvalidRequestContent";

fn schema() -> Value {
    let port = json!({"type": "object", "required": ["number"], "properties": {"number": {"type": "integer"}}});
    json!({
        "type": "object",
        "additionalProperties": false,
        "required": ["size", "tier", "host", "password"],
        "properties": {
            "size": {"type": "integer", "minimum": 1, "description": "In gigabytes."},
            "tier": {"type": "string", "enum": ["free", "paid"], "default": "free"},
            "host": {"type": "string", "readOnly": true},
            "password": {"type": "string", "writeOnly": true},
            "note": {"type": "string"},
            "ports": {"type": "array", "items": port},
        },
    })
}

async fn register(Stage { ucp, provider, .. }: &Stage, declared: Value) {
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": declared})).await;
}

async fn stage() -> Stage {
    let stage = Stage::new().await;
    register(&stage, json!({"schema": schema()})).await;
    stage
}

async fn patch(ucp: &Api, properties: Value) -> Answer {
    ucp.call("PATCH", widget("a"), json!({"properties": properties})).await
}

#[tokio::test]
async fn a_refusal_names_each_field_and_what_it_should_be() {
    let Stage { ucp, provider, .. } = &stage().await;
    let wrong = json!({"size": 0, "tier": "hunter2", "colour": 1, "ports": [{"number": "80"}]});
    for target in [widget("a"), widget("a?dryRun=true")] {
        let answer = ucp.put(target, wrong.clone()).await.refused(400, INVALID);
        let mut messages = texts(each(&answer.body["error"]["details"]), "message");
        messages.sort();
        let expected = [
            "properties.colour: is not a known field; check its spelling",
            "properties.password: is required",
            "properties.ports.0.number: must be of type integer",
            "properties.size: must be at least 1",
            r#"properties.tier: must be one of "free", "paid""#,
        ];
        assert_eq!(messages, expected);
        assert!(!answer.text.contains("hunter2"));
    }
    assert!(provider.calls("PUT", "").is_empty());
    assert!(ucp.operations().await.is_empty());
}

#[tokio::test]
async fn a_body_goes_on_as_it_came_and_what_a_get_gave_may_be_sent_back() {
    let Stage { ucp, provider, .. } = &stage().await;
    let sent = json!({"size": 1, "password": "p", "note": null, "environment": "e", "connections": {}});
    ucp.put(widget("a"), sent.clone()).await.ok();
    assert_eq!(provider.calls("PUT", "")[0].body["properties"], sent);

    let shown = json!({"size": 1, "host": "h", "password": null, "added": [1], "status": {"up": true}});
    provider.state().plant(&widget("a"), json!({"properties": shown}));
    let mut got = ucp.get(widget("a")).await.is(200).body;
    got["properties"]["added"] = json!([2]);
    ucp.call("PUT", widget("a"), got.clone()).await.is(400).says("properties.added");
    got["properties"]["added"] = json!([1]);
    got["properties"]["size"] = json!(2);
    ucp.call("PUT", widget("a"), got).await.ok();
    ucp.put(widget("a/parts/p"), json!({"size": "a child is of another type"})).await.ok();
}

#[tokio::test]
async fn a_patch_is_checked_for_the_fields_that_it_has() {
    let Stage { ucp, .. } = &stage().await;
    ucp.put(widget("a"), json!({"size": 1, "password": "p"})).await.ok();
    patch(ucp, json!({"size": 0})).await.is(400).says("at least 1");
    patch(ucp, json!({"size": null})).await.is(400).says("size: is required");
    patch(ucp, Value::Null).await.is(400).says("size: is required");
    patch(ucp, json!({"ports": [{}]})).await.is(400).says("ports.0.number: is required");
    patch(ucp, json!({"tier": "paid", "note": null})).await.ok();
    ucp.call("PATCH", widget("a"), json!({"tags": {"team": "x"}})).await.ok();
}

#[tokio::test]
async fn a_body_that_a_provider_could_read_otherwise_is_refused() {
    let stage = Stage::new().await;
    register(&stage, json!({"schema": {"properties": {"size": {"minimum": 1}}}})).await;
    for (body, words) in [
        (r#"{"properties": {"size": 0, "size": 1}}"#, "given twice"),
        (r#"{"Properties": {"size": 0}}"#, "must be spelled properties"),
        (r#"{"properties": {"SIZE": 0}}"#, "must be spelled size"),
        (r#"{"properties": [0]}"#, "properties"),
    ] {
        let request = stage.ucp.request("PUT", &widget("a")).header("content-type", "application/json");
        let text = request.body(body).send().await.unwrap().text().await.unwrap();
        assert!(text.contains(INVALID) && text.contains(words), "{body}: {text}");
    }
}

#[tokio::test]
async fn locks_come_before_the_schema_and_quotas_after_it() {
    let Stage { ucp, .. } = &stage().await;
    ucp.register("Acme.Kinds", None, json!({"things": {"schema": {"required": ["size"]}}})).await;
    let targets = [widget("a"), format!("{G}/providers/Acme.Kinds/things/a")];
    let rules = format!("{G}/providers/System.Authorization");
    ucp.put(format!("{rules}/quotas/none"), json!({"limit": 0})).await.ok();
    for target in &targets {
        ucp.put(target, json!({})).await.refused(400, INVALID);
        ucp.put(target, json!({"size": 1, "password": "p"})).await.refused(409, "QuotaExceeded");
    }
    ucp.put(format!("{rules}/locks/l"), json!({"level": "ReadOnly"})).await.ok();
    for target in &targets {
        ucp.put(target, json!({})).await.refused(409, "ScopeLocked");
    }
}

#[tokio::test]
async fn a_tightened_schema_spares_what_is_unchanged() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    for (namespace, address) in [("Acme.Shop", Some(provider.url.as_str())), ("Acme.Kinds", None)] {
        let target = format!("{G}/providers/{namespace}/widgets/a");
        ucp.register(namespace, address, json!({"widgets": {}})).await;
        ucp.put(&target, json!({"a": 50, "b": 50})).await.ok();
        let tight = json!({"additionalProperties": {"maximum": 10}});
        ucp.register(namespace, address, json!({"widgets": {"schema": tight}})).await;
        ucp.put(&target, json!({"a": 50, "b": 5})).await.ok();
        ucp.put(&target, json!({"a": 49, "b": 5})).await.is(400).says("properties.a: must be at most 10");
        ucp.call("PATCH", &target, json!({"tags": {"team": "x"}})).await.ok();
    }
}

#[tokio::test]
async fn a_type_may_opt_out_and_then_needs_no_schema_that_compiles() {
    let stage = Stage::new().await;
    let Stage { ucp, .. } = &stage;
    let foreign = json!({"required": ["size"], "properties": {"name": {"pattern": "^(?!x)"}}});
    let widgets = format!("{SHOP}/resourcetypes/widgets");
    ucp.put(format!("{widgets}/apiversions/{VERSION}"), json!({"schema": foreign})).await.is(400).says("pattern");
    register(&stage, json!({"validate": false, "schema": foreign})).await;
    ucp.create(widget("a")).await.ok();
    ucp.put(&widgets, json!({})).await.is(400).says("pattern");

    let types = json!({"widgets": {"apiVersions": {VERSION: {"schema": {"required": ["size"]}}}}});
    let manifest = stage.file("m.json", json!({"namespace": "Acme.Shop", "types": types}).to_string());
    stage.cli(&format!("provider register -f {manifest}")).await.unwrap();
    ucp.create(widget("b")).await.refused(400, INVALID);
}

#[tokio::test]
async fn explain_shows_the_fields_and_their_rules() {
    let stage = stage().await;
    let whole = stage.cli("explain Acme.Shop/widgets").await.unwrap();
    assert!(whole.contains("list of object") && whole.contains("required; at least 1"), "{whole}");
    assert!(stage.cli("explain acme.shop/Widgets.properties.size").await.unwrap().contains("In gigabytes."));
    let number = stage.cli("explain Acme.Shop/widgets.ports.number -o json").await.unwrap();
    let number: Value = serde_json::from_str(&number).unwrap();
    assert_eq!((&number["type"], &number["rules"]), (&json!("integer"), &json!(["required"])));
    assert!(stage.cli("explain Acme.Shop/widgets.sizes").await.unwrap_err().contains("password, ports, size"));
}

#[tokio::test]
async fn explain_shows_the_rules_of_every_schema_that_a_field_must_fit() {
    let stage = Stage::new().await;
    let size = json!({"allOf": [{"minimum": 1, "maximum": 100}, {"minimum": 1, "maximum": 10}]});
    register(&stage, json!({"schema": {"properties": {"size": size}}})).await;
    let size = stage.cli("explain Acme.Shop/widgets.size -o json").await.unwrap();
    let size: Value = serde_json::from_str(&size).unwrap();
    let mut rules: Vec<String> = serde_json::from_value(size["rules"].clone()).unwrap();
    rules.sort();
    assert_eq!(rules, ["at least 1", "at most 10", "at most 100"]);
}

#[tokio::test]
async fn a_keyword_of_kubernetes_that_would_do_nothing_is_refused() {
    let Stage { ucp, .. } = &Stage::new().await;
    let version = format!("{SHOP}/resourcetypes/widgets/apiversions/{VERSION}");
    for (keyword, value, cause) in [
        ("x-kubernetes-list-type", "map", "needs x-kubernetes-list-map-keys"),
        ("x-kubernetes-list-type", "Set", "must be atomic, set or map"),
        ("x-kubernetes-validation", "", "no keyword x-kubernetes-validation"),
    ] {
        let schema = json!({"properties": {"hosts": {"type": "array", keyword: value}}});
        ucp.put(&version, json!({"schema": schema})).await.is(400).says(cause).says("properties.hosts");
    }
}
