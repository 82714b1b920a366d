//! Types that the built-in provider serves.

use crate::harness::*;

const APPS: &str = "/planes/radius/local/resourcegroups/g1/providers/Acme.Kinds/apps";

async fn stage(declared: Value) -> Stage {
    let stage = Stage::new().await;
    stage.ucp.register("Acme.Kinds", None, json!({"apps": declared})).await;
    stage
}

fn schema() -> Value {
    json!({"schema": {
        "type": "object", "required": ["image", "password"], "additionalProperties": false,
        "$defs": {"port": {"type": "object", "properties": {"number": {"type": "integer"}, "protocol": {"default": "TCP"}, "key": {"writeOnly": true}}}},
        "properties": {
            "image": {"type": "string"}, "replicas": {"type": "integer", "minimum": 1, "default": 1},
            "password": {"type": "string", "minLength": 8, "writeOnly": true},
            "ports": {"type": "array", "items": {"$ref": "#/$defs/port"}},
            "status": {"type": "object", "properties": {"ready": {"type": "boolean"}}},
        },
    }})
}

#[tokio::test]
async fn properties_are_validated_defaulted_and_kept_secret() {
    let Stage { ucp, .. } = &stage(schema()).await;
    let app = format!("{APPS}/a");
    let refusal =
        ucp.put(&app, json!({"replicas": 0, "password": "hunter2", "ports": [{"number": "x"}]})).await.is(400);
    let mut fields = texts(each(&refusal.body["error"]["details"]), "target");
    fields.sort();
    assert_eq!(fields, ["image", "password", "ports.0.number", "replicas"].map(|field| format!("properties.{field}")));
    assert!(!refusal.text.contains("hunter2"));

    let created = ucp
        .put(&app, json!({"image": "i", "password": "hunter22", "ports": [{"number": 80, "key": "hunter33"}]}))
        .await
        .is(201);
    let shown = json!({"image": "i", "replicas": 1, "ports": [{"number": 80, "protocol": "TCP"}], "provisioningState": "Succeeded"});
    assert_eq!((&created.body["properties"], &created.body["systemData"]["createdBy"]), (&shown, &json!("admin")));
    assert_eq!(ucp.call("PUT", &app, created.body.clone()).await.is(200).body["generation"], 1);
    assert!(!ucp.get(APPS).await.text.contains("hunter"));
    let secrets = ucp.post(format!("{app}/listSecrets")).await.is(200).body;
    assert_eq!((&secrets["password"], &secrets["ports"][0]["key"]), (&json!("hunter22"), &json!("hunter33")));

    ucp.with("if-match", created.header("etag")).delete(&app).await.is(412);
    let patched = ucp.call("PATCH", &app, json!({"properties": {"ports": null, "replicas": 3}})).await.is(200).body;
    assert_eq!(
        (patched["properties"].get("ports"), &patched["properties"]["image"], &patched["generation"]),
        (None, &json!("i"), &json!(2))
    );
    ucp.call("PATCH", &app, json!({"properties": {"password": null}})).await.is(400);
    ucp.call("PATCH", format!("{APPS}/none"), json!({})).await.is(404);
}

#[tokio::test]
async fn a_bad_schema_is_refused_and_no_reference_is_fetched() {
    let stage = stage(json!({})).await;
    let (file, version) = (
        stage.file("schema.json", "{}"),
        format!("{}/resourcetypes/apps/apiversions/{VERSION}", SHOP.replace("Shop", "Kinds")),
    );
    for schema in [
        json!({"type": "objekt"}),
        json!({"$ref": format!("file://{file}")}),
        json!({"$ref": stage.provider.url}),
        json!({"pattern": "("}),
    ] {
        stage.ucp.put(&version, json!({"schema": schema})).await.is(400).says("not a usable JSON Schema");
    }
    assert!(stage.provider.state().log.is_empty());
    for circular in [
        json!({"$ref": "#"}),
        json!({"properties": {"a": {"$ref": "#", "default": {}}, "b": {"$ref": "#", "default": {}}, "c": {"$ref": "#", "default": {}}}}),
    ] {
        stage.ucp.put(&version, json!({"schema": circular})).await;
        assert!((200..500).contains(&stage.ucp.create(format!("{APPS}/a")).await.status));
    }
}

#[tokio::test]
async fn another_version_loses_no_field_and_lists_are_paged() {
    let stage = Stage::new().await;
    let version = |extra: &str| {
        format!("{{schema: {{additionalProperties: false, properties: {{size: {{type: integer}}, {extra}}}}}}}")
    };
    let manifest = format!(
        "{{namespace: Acme.Kinds, types: {{apps: {{apiVersions: {{v1: {}, v2: {}}}}}}}}}",
        version(""),
        version("color: {}, pin: {writeOnly: true}")
    );
    stage.cli(&format!("provider register -f {}", stage.file("m.yaml", manifest))).await.unwrap();
    let (ucp, at) = (&stage.ucp, |version: &str| format!("{APPS}/a?api-version={version}"));
    ucp.put(at("v2"), json!({"size": 1, "color": "red", "pin": 1234})).await.is(201);
    let old = ucp.get(at("v1")).await.body;
    assert_eq!(old["properties"], json!({"size": 1, "color": "red", "provisioningState": "Succeeded"}));
    ucp.call("PUT", at("v1"), old).await.is(200);
    assert_eq!(ucp.put(at("v1"), json!({"size": 2})).await.is(200).body["properties"]["color"], "red");
    ucp.put(at("v1"), json!({"color": "blue"})).await.is(400);
    assert_eq!(ucp.post(format!("{APPS}/a/listSecrets?api-version=v1")).await.body, json!({"pin": 1234}));
    for name in ["b", "c"] {
        ucp.create(format!("{APPS}/{name}?api-version=v1")).await.is(201);
    }
    assert_eq!(
        texts(&ucp.all(format!("{P}/providers/Acme.Kinds/apps?api-version=v1&$top=2")).await, "name"),
        ["a", "b", "c"]
    );
    assert!(stage.cli("resource show Acme.Kinds/apps a -g g1").await.unwrap_err().contains("name one of: v1, v2"));
    let version = |name: &str| format!("{}/resourcetypes/apps/apiversions/{name}", SHOP.replace("Shop", "Kinds"));
    ucp.delete(version("v2")).await.is(409).says("writeOnly");
    ucp.delete(version("v1")).await.is(200);
}

#[tokio::test]
async fn an_operator_owns_the_status_completes_writes_and_holds_deletes() {
    let mut declared = schema();
    declared["completedByOperator"] = json!(true);
    let Stage { ucp, .. } = &stage(declared).await;
    let (app, wanted) = (format!("{APPS}/a"), json!({"image": "i", "password": "12345678", "status": {"ready": true}}));
    let act = async |action: &str, body| ucp.call("POST", format!("{app}/{action}"), body).await;
    let accepted = ucp.put(&app, wanted.clone()).await.is(201);
    assert_eq!((accepted.body["properties"].get("status"), ucp.states().await.as_str()), (None, "a:Accepted"));
    act("updateStatus", json!({"status": {"ready": "soon"}})).await.is(400).says("properties.status.ready");
    act("updateStatus", json!({"provisioningState": "Succeeded", "generation": 7})).await.is(409);
    act("updateStatus", json!({"status": {"ready": false}, "provisioningState": "Failed", "error": {"code": "NoRoom", "message": "full"}})).await.is(200);
    assert_eq!(ucp.outcome(&accepted).await["error"]["code"], "NoRoom");
    let again = ucp.put(&app, wanted.clone()).await.is(200);
    assert_eq!((&again.body["properties"]["status"], &again.body["generation"]), (&json!({"ready": false}), &json!(1)));
    act("updateStatus", json!({"provisioningState": "Succeeded", "generation": 1})).await.is(200);
    assert_eq!(ucp.states().await, "a:Succeeded");

    act("addFinalizer", json!({"name": "f"})).await.is(200);
    assert_eq!(ucp.put(&app, wanted.clone()).await.body["finalizers"], json!(["f"]));
    let deleting = ucp.delete(&app).await.is(202);
    ucp.put(&app, wanted).await.is(409);
    act("addFinalizer", json!({"name": "g"})).await.is(409);
    ucp.get(deleting.header("location")).await.is(202);
    act("removeFinalizer", json!({"name": "f"})).await.is(200);
    ucp.get(deleting.header("location")).await.is(204);
    assert_eq!(ucp.states().await, "");
}

#[tokio::test]
async fn crds_are_imported_and_an_export_comes_back_as_it_was() {
    let mut declared = schema();
    json_patch::merge(
        &mut declared,
        &json!({"stateful": true, "replacedIf": ["properties.image"], "defaultApiVersion": VERSION}),
    );
    let stage = stage(declared).await;
    let types = async || stage.ucp.get(format!("{P}/providers/Acme.Kinds")).await.body["resourceTypes"].take();
    let (before, crd) = (types().await, stage.cli("provider show Acme.Kinds -o crd").await.unwrap());
    stage.cli("provider delete Acme.Kinds").await.unwrap();
    stage.cli(&format!("provider register -f {}", stage.file("crd.yaml", crd))).await.unwrap();
    assert_eq!(types().await, before);

    let foreign = "---\napiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nspec:\n  group: stable.example.com\n  names: {plural: crontabs}\n  \
        versions:\n  - name: v1\n    storage: true\n    schema: {openAPIV3Schema: {properties: {spec: {properties: {port: {x-kubernetes-int-or-string: true}}}}}}\n---\n";
    stage.cli(&format!("provider register -f {}", stage.file("foreign.yaml", foreign))).await.unwrap();
    stage.cli(r#"resource create stable.example.com/crontabs c -g g1 -p {"port":"http"}"#).await.unwrap();
    assert!(
        stage
            .cli(r#"resource create stable.example.com/crontabs c -g g1 -p {"port":true}"#)
            .await
            .unwrap_err()
            .contains("properties.port")
    );
}

#[tokio::test]
async fn a_secret_follows_its_item_and_no_form_of_schema_shows_it() {
    let secret = json!({"writeOnly": true});
    let users = json!({"items": {"properties": {"password": secret}}});
    let schema = json!({"$defs": {"a b": secret}, "patternProperties": {"^pin": secret}, "properties": {"users": users, "keys": {"items": {"$ref": "#/$defs/a%20b"}}}});
    let Stage { ucp, .. } = &stage(json!({"schema": schema})).await;
    let app = format!("{APPS}/a");
    let shown = ucp
        .put(
            &app,
            json!({"pin2": "hunter", "keys": ["hunter"], "color": "red", "users": [{"id": 1, "password": "hunter1"}]}),
        )
        .await
        .is(201);
    assert!(!shown.says("red").text.contains("hunter"));
    ucp.put(&app, json!({"users": [{"id": 2}]})).await.is(400).says("properties.users.0.password");
    ucp.call("PUT", &app, json!({"propertes": {}})).await.is(400);
    ucp.put(&app, json!({"users": [{"id": 0}, {"id": 1}]})).await.is(200);
    let expected =
        json!({"pin2": "hunter", "keys": ["hunter"], "users": [{"id": 0}, {"id": 1, "password": "hunter1"}]});
    assert_eq!(ucp.post(format!("{app}/listSecrets")).await.body, expected);
    for unfollowed in [
        json!({"unevaluatedProperties": secret}),
        json!({"$ref": "#s", "$defs": {"s": {"$anchor": "s"}}}),
        json!({"type": "integer", "default": "1"}),
    ] {
        ucp.put(
            format!("{}/resourcetypes/apps/apiversions/v9", SHOP.replace("Shop", "Kinds")),
            json!({"schema": unfollowed}),
        )
        .await
        .is(400);
    }
}

#[tokio::test]
async fn the_guard_knows_the_defaults_of_a_built_in_type() {
    let schema = json!({"properties": {"engine": {"default": "one"}}});
    let Stage { ucp, .. } =
        &stage(json!({"stateful": true, "replacedIf": ["properties.engine"], "schema": schema})).await;
    for (properties, status) in [(json!({}), 201), (json!({}), 200), (json!({"engine": "two"}), 409)] {
        ucp.put(format!("{APPS}/a"), properties).await.is(status);
    }
}

#[tokio::test]
async fn reads_that_share_a_query_each_get_their_own_latest_object() {
    let stage = stage(json!({})).await;
    let ucp = &stage.ucp;
    let write_then_read = async |number: usize| {
        let id = format!("{APPS}/a{number}");
        let length = if number.is_multiple_of(7) { 40_000 } else { number };
        for round in 0..3 {
            let properties = json!({"text": "#".repeat(length), "round": round, "provisioningState": "Succeeded"});
            ucp.put(&id, properties.clone()).await.ok();
            assert_eq!(ucp.get(&id).await.ok().body["properties"], properties);
        }
        ucp.delete(&id).await.ok();
        ucp.get(&id).await.is(404);
    };
    futures_util::future::join_all((0..40).map(write_then_read)).await;
}

#[tokio::test]
async fn a_part_of_arms_envelope_that_would_be_dropped_is_refused() {
    let stage = stage(json!({})).await;
    let id = format!("{APPS}/a");
    stage.ucp.call("PUT", &id, json!({"sku": {"name": "large"}})).await.is(400).says("'sku'");
    stage.ucp.call("PUT", &id, json!({"sku": null, "kind": null})).await.is(201);
}

#[tokio::test]
async fn a_filtered_list_of_large_resources_reaches_the_last() {
    let Stage { ucp, .. } = &stage(json!({})).await;
    for number in 10..24 {
        ucp.put(format!("{APPS}/a{number}"), json!({"text": "x".repeat(1 << 20)})).await.is(201);
    }
    let found = ucp.all(format!("{APPS}?api-version={VERSION}&$filter={}", encode("name eq 'a23'"))).await;
    assert_eq!(texts(&found, "name"), ["a23"]);
}

#[tokio::test]
async fn a_secret_in_a_tuple_of_an_older_draft_is_not_shown() {
    let secret = json!({"writeOnly": true});
    let login = json!({"items": [{}, secret]});
    let schema = json!({"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"login": login}});
    let Stage { ucp, .. } = &stage(json!({"schema": schema})).await;
    let shown = ucp.put(format!("{APPS}/a"), json!({"login": ["admin", "hunter"]})).await.is(201);
    assert!(!shown.text.contains("hunter"), "{}", shown.text);
}

#[tokio::test]
async fn what_show_prints_makes_the_same_resource() {
    let stage = stage(json!({})).await;
    let script = "all:\n\techo hi\n";
    stage.ucp.put(format!("{APPS}/a"), json!({"script": script})).await.is(201);
    let shown = stage.file("a.yaml", stage.cli("resource show Acme.Kinds/apps a -g g1").await.unwrap());
    stage.cli(&format!("resource create Acme.Kinds/apps a -g g1 -f {shown}")).await.unwrap();
    assert_eq!(stage.ucp.get(format!("{APPS}/a")).await.body["properties"]["script"], script);
}

/// Offers a second version of a built-in type.
pub async fn add_version(ucp: &Api, namespace: &str, type_name: &str, fields: Value) {
    let root = SHOP.replace("Acme.Shop", namespace);
    ucp.put(format!("{root}/resourcetypes/{type_name}/apiversions/v2"), json!({"schema": {"properties": fields}}))
        .await
        .ok();
    let offered = json!({type_name: {"apiVersions": {VERSION: {}, "v2": {}}}});
    ucp.put(format!("{root}/locations/global"), json!({"resourceTypes": offered})).await.ok();
}

#[tokio::test]
async fn what_a_client_cannot_see_follows_the_keys_of_its_item_and_a_patch_can_remove_it() {
    let ports = |fields: Value| json!({"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["port"], "items": {"properties": fields}});
    let first = json!({"ports": ports(json!({"port": {}, "protocol": {}, "key": {"writeOnly": true}}))});
    let Stage { ucp, .. } = &stage(json!({"schema": {"properties": first}})).await;
    add_version(ucp, "Acme.Kinds", "apps", json!({"extra": {}, "ports": ports(json!({"port": {}, "tls": {}}))})).await;
    let app = format!("{APPS}/a");
    let stored =
        json!([{"port": 80, "protocol": "a", "tls": "off"}, {"port": 443, "protocol": "a", "tls": "on", "key": "K"}]);
    ucp.put(format!("{app}?api-version=v2"), json!({"extra": 1, "ports": stored})).await.ok();

    let moved = json!([{"port": 443, "protocol": "b"}, {"port": 22, "protocol": "a"}, {"port": 80, "protocol": "b"}]);
    ucp.put(&app, json!({"ports": moved})).await.ok();
    let expected = json!([
        {"port": 443, "protocol": "b", "tls": "on", "key": "K"},
        {"port": 22, "protocol": "a"},
        {"port": 80, "protocol": "b", "tls": "off"},
    ]);
    assert_eq!(ucp.post(format!("{app}/listSecrets")).await.body["ports"], expected);
    let renumbered = json!([{"port": 8443}, {"port": 22}, {"port": 80}]);
    ucp.put(&app, json!({"ports": renumbered})).await.is(400).says("send it again");
    let patched = ucp.call("PATCH", &app, json!({"properties": {"extra": null, "ports": [{"port": 80}]}})).await.ok();
    let properties = &patched.body["properties"];
    assert_eq!((properties.get("extra"), &properties["ports"]), (None, &json!([{"port": 80, "tls": "off"}])));
}

#[tokio::test]
async fn a_new_schema_shows_a_stored_secret_only_when_confirmed() {
    let stage = stage(json!({"schema": {"properties": {"key": {"writeOnly": true}}}})).await;
    let app = format!("{APPS}/a");
    stage.ucp.put(&app, json!({"key": "K"})).await.ok();
    let register = async |versions: Value, flags: &str| {
        let types = json!({"apps": {"apiVersions": versions}, "a": {"apiVersions": {VERSION: {"schema": {}}}}});
        let file = stage.file("kinds.json", json!({"namespace": "Acme.Kinds", "types": types}).to_string());
        stage.cli(format!("provider register -f {file} {flags}").trim()).await
    };
    let key = async || stage.ucp.get(&app).await.body["properties"]["key"].clone();
    let shown = json!({"schema": {"properties": {"key": {}}}});
    let refusal = register(json!({VERSION: shown}), "").await.unwrap_err();
    assert!(refusal.contains("properties.key would no longer be writeOnly"), "{refusal}");
    stage.ucp.get(format!("{P}/providers/System.Resources/resourceproviders/Acme.Kinds/resourcetypes/a")).await.is(404);

    let hidden = json!({"schema": {"$defs": {"s": {"writeOnly": true}}, "properties": {"key": {"$ref": "#/$defs/s"}}}});
    register(json!({VERSION: shown, "2026-01-01": hidden}), "").await.unwrap();
    assert_eq!(key().await, Value::Null);
    register(json!({"2026-01-01": shown}), "--allow-removal apps").await.unwrap();
    assert_eq!(key().await, "K");
}

#[tokio::test]
async fn what_would_have_no_effect_is_refused() {
    let Stage { ucp, .. } = &stage(json!({})).await;
    ucp.create(format!("{APPS}/a")).await.ok();
    ucp.get(format!("{APPS}?$orderby=name")).await.is(400).says("$orderby");
    let error = json!({"error": {"code": "Broken", "message": "It broke."}});
    ucp.call("POST", format!("{APPS}/a/updateStatus"), error).await.is(400).says("only with");
}
