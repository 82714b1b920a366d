//! A Kubernetes schema means what it means there.

use crate::harness::*;

const IS_LABEL: &str = "!format.dns1123Label().validate(self).hasValue()";

fn crd(plural: &str, root: Value) -> Value {
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": root}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.test.example")},
        "spec": {
            "group": "test.example",
            "scope": "Namespaced",
            "names": {"plural": plural, "kind": "Thing"},
            "versions": [version],
        },
    })
}

fn with_spec(mut spec: Value) -> Value {
    spec["type"] = "object".into();
    json!({"type": "object", "properties": {"spec": spec}})
}

fn rules(rule: &str) -> Value {
    json!([{"rule": rule}])
}

async fn register(stage: &Stage, definition: &Value, flags: &str) -> Result<String, String> {
    stage.cli(format!("provider register -f {} {flags}", stage.file("crd.json", definition.to_string())).trim()).await
}

fn thing(name: &str) -> String {
    format!("{G}/providers/test.example/things/{name}?api-version=v1")
}

fn things() -> Value {
    let text = json!({"type": "string", "maxLength": 20});
    let port = json!({
        "type": "object",
        "required": ["name"],
        "properties": {
            "name": text,
            "number": {"type": "integer", "format": "int32", "x-kubernetes-validations": rules("self >= oldSelf")},
        },
    });
    let mut root = with_spec(json!({
        "x-kubernetes-validations": [{
            "rule": "self.low <= self.high",
            "messageExpression": "self.high == 5 ? 'must be at most 5' : 'must be at most 100'",
            "fieldPath": ".low",
        }],
        "properties": {
            "low": {"type": "integer", "default": 1},
            "high": {"type": "integer", "default": 5},
            "on": {"type": "string", "enum": ["yes", "n", "1e3", "010", "=", "2025-01-01", "1_000", "0x1f"]},
            "host": {"type": "string", "maxLength": 70, "x-kubernetes-validations": rules(IS_LABEL)},
            "surge": {"x-kubernetes-int-or-string": true},
            "key": {"type": "string", "format": "byte"},
            "timeout": {"type": "string", "format": "duration", "x-kubernetes-validations": rules("self <= duration('1h')")},
            "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            "inner": {"type": "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true},
            "zones": {"type": "array", "items": text, "x-kubernetes-list-type": "set"},
            "ports": {
                "type": "array",
                "maxItems": 10,
                "items": port,
                "x-kubernetes-list-type": "map",
                "x-kubernetes-list-map-keys": ["name"],
            },
        },
    }));
    root["x-kubernetes-validations"] = rules("self.spec.high < 100 || self.metadata.name == 'big'");
    crd("things", root)
}

/// Each is the `spec` of a new resource, with words of its refusal if it gets one.
fn verdicts() -> Vec<(Value, Option<&'static str>)> {
    vec![
        (json!({"low": null, "surge": "5%", "free": {"any": 1}, "timeout": "30s", "key": "YQ=="}), None),
        (json!({"inner": {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}, "on": "yes"}), None),
        (json!({"on": "1e3", "ports": [{"name": "a", "number": 1}, {"name": "b"}]}), None),
        (json!({"host": "web-1"}), None),
        (json!({"host": "web-"}), Some("dns1123Label")),
        (json!({"low": 6}), Some("properties.low: must be at most 5")),
        (json!({"high": 100}), Some("self.metadata.name == 'big'")),
        (json!({"lwo": 1}), Some("properties.lwo: is not a known field")),
        (json!({"ports": [{"name": "a", "nmber": 1}]}), Some("properties.ports.0.nmber")),
        (json!({"ports": [{"name": "a"}, {"name": "a"}]}), Some("ports.1: must not have the same name as item 0")),
        (json!({"ports": [{"name": "a", "number": u64::MAX}]}), Some("must be at most")),
        (json!({"zones": ["a", "a"]}), Some("must not repeat")),
        (json!({"surge": true}), Some("integer or string")),
        (json!({"key": "not base64"}), Some("format byte")),
        (json!({"timeout": "soon"}), Some("format duration")),
        (json!({"timeout": "2h"}), Some("must satisfy self <= duration('1h')")),
        (json!({"inner": {"kind": "Pod"}}), Some("inner.apiVersion: is required")),
    ]
}

#[tokio::test]
async fn its_extensions_hold_whoever_serves_the_type() {
    for is_outside in [false, true] {
        let stage = Stage::new().await;
        let Stage { ucp, provider, .. } = &stage;
        let flags = if is_outside { format!("--address {}", provider.url) } else { String::new() };
        register(&stage, &things(), &flags).await.unwrap();
        for (index, (spec, refusal)) in verdicts().into_iter().enumerate() {
            let answer = ucp.put(thing(&format!("t{index}")), spec).await;
            match refusal {
                Some(words) => answer.refused(400, "InvalidRequestContent").says(words),
                None => answer.ok(),
            };
        }
        ucp.put(thing("big"), json!({"high": 100})).await.ok();
        let patch = async |properties| ucp.call("PATCH", thing("big"), json!({"properties": properties})).await;
        patch(json!({"low": 50})).await.ok();
        patch(json!({"low": 101})).await.is(400).says("at most 100");

        let port = |name, number| json!({"name": name, "number": number});
        ucp.put(thing("a"), json!({"ports": [port("a", 1), port("b", 9)]})).await.ok();
        ucp.put(thing("a"), json!({"ports": [port("b", 9), port("a", 2), port("c", 0)]})).await.ok();
        ucp.put(thing("a"), json!({"ports": [port("b", 8)]})).await.is(400).says("self >= oldSelf");
    }
}

#[tokio::test]
async fn an_immutable_set_may_be_reordered_and_a_plain_list_may_not() {
    let stage = Stage::new().await;
    let list = |kind| json!({"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": kind});
    let spec = json!({
        "properties": {"set": list("set"), "plain": list("atomic")},
        "x-kubernetes-validations": rules("self.set == oldSelf.set && self.plain == oldSelf.plain"),
    });
    register(&stage, &crd("things", with_spec(spec)), "").await.unwrap();
    let put =
        async |set: [&str; 2], plain: [&str; 2]| stage.ucp.put(thing("a"), json!({"set": set, "plain": plain})).await;
    put(["a", "b"], ["a", "b"]).await.is(201);
    put(["b", "a"], ["a", "b"]).await.is(200);
    put(["b", "c"], ["a", "b"]).await.is(400);
    put(["a", "b"], ["b", "a"]).await.is(400);
}

#[tokio::test]
async fn a_new_rule_spares_what_is_unchanged() {
    let stage = Stage::new().await;
    let spec = |rule| {
        let number = json!({"type": "integer", "x-kubernetes-validations": rules(rule)});
        crd("things", with_spec(json!({"properties": {"a": number, "b": number}})))
    };
    register(&stage, &spec("true"), "").await.unwrap();
    stage.ucp.put(thing("a"), json!({"a": 50, "b": 50})).await.ok();
    register(&stage, &spec("self < 10"), "").await.unwrap();
    stage.ucp.put(thing("a"), json!({"a": 50, "b": 5})).await.ok();
    stage.ucp.put(thing("a"), json!({"a": 49, "b": 5})).await.is(400).says("properties.a");
}

#[tokio::test]
async fn a_rule_that_cannot_be_enforced_is_named_at_registration() {
    let stage = Stage::new().await;
    let ruled = |rule| json!({"type": "string", "x-kubernetes-validations": rules(rule)});
    for (field, words) in [
        (ruled("self.isFancy()"), "self.isFancy()"),
        (ruled("self =="), "self =="),
        (json!({"type": "array", "items": ruled("self == oldSelf")}), "x-kubernetes-list-type"),
        (json!({"anyOf": [ruled("self != ''")]}), "alternative"),
    ] {
        let definition = crd("things", with_spec(json!({"properties": {"it": field}})));
        let refusal = register(&stage, &definition, "").await.unwrap_err();
        assert!(refusal.contains("properties.it") && refusal.contains(words), "{refusal}");
    }
}

#[tokio::test]
async fn a_costly_rule_is_cut_off_and_a_bystander_is_served() {
    let stage = Stage::new().await;
    let cubic = rules("self.all(a, self.all(b, self.all(c, a + b + c >= 0)))");
    let list = json!({"type": "array", "items": {"type": "integer"}, "x-kubernetes-validations": cubic});
    register(&stage, &crd("things", with_spec(json!({"properties": {"it": list}}))), "").await.unwrap();
    let bystander = stage.ucp.principal("bystander", "Contributor", G).await;
    let costly = stage.ucp.put(thing("a"), json!({"it": vec![1; 2000]}));
    let (costly, plain) = tokio::join!(costly, bystander.put(thing("b"), json!({"it": [1]})));
    costly.is(400).says("too costly");
    plain.ok();
}

#[tokio::test]
async fn no_name_or_value_is_dropped_or_changed_in_silence() {
    let stage = Stage::new().await;
    let ucp = &stage.ucp;
    let spec = with_spec(json!({"properties": {"status": {"type": "string"}, "n": {"type": "number"}}}));
    register(&stage, &crd("providers", spec), "").await.unwrap();
    let target = format!("{G}/providers/test.example/providers/a?api-version=v1");
    ucp.put(&target, json!({"status": "Enabled"})).await.is(201);
    let changed = ucp.put(&target, json!({"status": "Disabled"})).await.is(200).body;
    assert_eq!((&changed["properties"]["status"], &changed["generation"]), (&json!("Disabled"), &json!(2)));
    assert_eq!(ucp.items().await[0]["type"], "test.example/providers");

    let send = async |body: &'static str| {
        ucp.request("PUT", &target).header("content-type", "application/json").body(body).send().await.unwrap().status()
    };
    assert_eq!(send(r#"{"properties": {"n": 123456789012345678901234567890}}"#).await, 400);
    assert_eq!(send(r#"{"properties": {"n": 1, "n": 2}}"#).await, 400);
    assert_eq!(send(r#"{"properties": {"n": 1e30, "status": "\" 123456789012345678901234567890"}}"#).await, 200);

    ucp.register("Acme.Kinds", None, json!({"notes": {}})).await;
    ucp.put(format!("{G}/providers/Acme.Kinds/notes/n"), json!({"status": "open"})).await.is(400).says("updateStatus");
}

#[tokio::test]
async fn an_edited_export_counts_as_it_stands_or_is_refused() {
    let stage = Stage::new().await;
    let fields = json!({"key": {"type": "string", "writeOnly": true}, "size": {"type": "integer"}});
    stage
        .ucp
        .register("Acme.Kinds", None, json!({"notes": {"schema": {"type": "object", "properties": fields}}}))
        .await;
    let exported = stage.cli("provider show Acme.Kinds -o crd").await.unwrap();
    let read = |text: &str| ucp::Manifest::parse(text).map_err(|error| format!("{error:#}"));
    let renamed = read(&exported.replace("plural: notes", "plural: memos")).unwrap();
    assert_eq!((renamed[0].namespace.as_str(), renamed[0].types.contains_key("memos")), ("Acme.Kinds", true));
    assert!(read(&exported.replace("  key:", "  token:")).unwrap_err().contains("which fields are secret"));
    assert!(read(&exported.replace("name: v20250101", "name: v1")).unwrap_err().contains("which fields are secret"));
    assert!(read(&exported.replace("openAPIV3", "openApiV3")).unwrap_err().contains("no schema.openAPIV3Schema"));
    assert!(read(&format!("{exported}---\n{exported}")).unwrap_err().contains("Acme.Kinds/notes twice"));
}

#[test]
fn a_schema_keeps_the_spelling_of_its_text() {
    let fields = "{properties: {default: {type: string, enum: [1.9, 1.10, True], default: 1.10}, n: {default: 1.10}}}";
    let text = format!("{{namespace: A.B, types: {{c: {{apiVersions: {{v1: {{schema: {fields}}}}}}}}}}}");
    let manifests = ucp::Manifest::parse(&text).unwrap();
    let text = json!({"type": "string", "enum": ["1.9", "1.10", "True"], "default": "1.10"});
    assert_eq!(
        manifests[0].types["c"].api_versions["v1"].schema["properties"],
        json!({"default": text, "n": {"default": 1.1}})
    );
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn kubernetes_takes_an_exported_crd_and_gives_the_same_verdicts() {
    let cluster = Kubernetes::start().await;
    let stage = Stage::new().await;
    register(&stage, &things(), "").await.unwrap();
    cluster.apply("", stage.cli("provider show test.example -o crd").await.unwrap()).await.unwrap();
    let create = async |spec| {
        let object = json!({"apiVersion": "test.example/v1", "kind": "Thing", "metadata": {"name": "t"}, "spec": spec});
        std::fs::write(cluster.path().join("thing.json"), object.to_string()).unwrap();
        cluster.kubectl("create --dry-run=server -f thing.json").await
    };
    crate::eventually!(create(json!({})).await.is_ok());
    for (spec, refusal) in verdicts() {
        let verdict = create(spec.clone()).await;
        assert_eq!(verdict.is_err(), refusal.is_some(), "{spec}: {verdict:?}");
    }

    let named = json!({"type": "object", "properties": {"name": {"type": "string"}}});
    let schema = json!({
        "$defs": {"node": {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}},
        "properties": {
            "tree": {"$ref": "#/$defs/node"},
            "share": {"type": "number", "exclusiveMinimum": 0},
            "letter": {"type": "string", "pattern": "^\\u0041$"},
            "either": {"oneOf": [{"type": "string"}, named]},
            "set": {"type": "array", "items": named, "x-kubernetes-list-type": "set"},
            "map": {"type": "array", "items": named, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
            "disk": {"type": "object", "default": {}, "required": ["size"], "properties": {"size": {"default": 1}}},
        },
    });
    stage.ucp.register("Odd.k8s.io", None, json!({"oddities": {"schema": schema}})).await;
    let exported = stage.cli("provider show Odd.k8s.io -o crd").await.unwrap();
    cluster.apply("", &exported).await.unwrap();
    let again = ucp::Manifest::parse(&exported).unwrap();
    assert_eq!(json!(again[0].types["oddities"].api_versions[VERSION].schema), schema);
}
