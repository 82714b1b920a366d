//! The OpenAPI documents, and clients that are generated from them.

use std::collections::HashSet;

use crate::harness::*;
use crate::peers::source;

async fn stage() -> Stage {
    let stage = Stage::new().await;
    let line =
        json!({"required": ["sku"], "properties": {"sku": {"type": "string"}, "bundle": {"$ref": "#/$defs/line"}}});
    let schema = json!({
        "$defs": {"line": line},
        "required": ["size", "tier", "secret"],
        "additionalProperties": false,
        "properties": {
            "size": {"type": "integer", "minimum": 1},
            "tier": {"type": "string", "enum": ["free", "paid"], "default": "free"},
            "secret": {"type": "string", "writeOnly": true},
            "note": {"type": "string", "nullable": true},
            "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}, "default": []},
            "extras": {"type": "array"},
            "anything": {"type": "any"},
        },
    });
    stage.ucp.register("Acme.Kinds", None, json!({"carts": {"schema": schema}, "gift-cards": {}})).await;
    stage
}

fn references(value: &Value) -> Vec<&str> {
    let inner =
        value.as_object().into_iter().flat_map(|fields| fields.values()).chain(value.as_array().into_iter().flatten());
    inner.flat_map(references).chain(value["$ref"].as_str()).collect()
}

#[tokio::test]
async fn each_operation_has_an_id_of_its_own_and_each_reference_a_target() {
    let stage = stage().await;
    let reader = stage.ucp.principal("reader", "Reader", G).await;
    let provider = SHOP.replace("Shop", "Kinds") + "/openapi";
    for (target, known_id) in
        [("/openapi.json", "listLocksInGroup"), (provider.as_str(), "putGiftCardsInSubscriptionGroup")]
    {
        let document = reader.get(target).await.is(200).body;
        let mut ids = HashSet::new();
        for operation in document["paths"].as_object().unwrap().values().flat_map(|it| it.as_object().unwrap().values())
        {
            assert!(ids.insert(operation["operationId"].as_str().unwrap()), "{operation}");
        }
        assert!(ids.contains(known_id), "{ids:?}");
        for reference in references(&document) {
            assert!(document.pointer(&reference[1..]).is_some_and(Value::is_object), "{reference}");
        }
    }
    reader.get(format!("{provider}?version=v9")).await.is(400).says("v9");
    reader.get(provider.replace("Kinds", "Absent")).await.is(404);
}

#[tokio::test]
#[ignore = "needs openapi-python-client"]
async fn generated_clients_make_calls() {
    let stage = stage().await;
    stage.file("ucp.json", stage.ucp.get("/openapi.json").await.text);
    stage.file("shop.json", stage.cli("provider openapi Acme.Kinds").await.unwrap());
    stage.file("config.yaml", "post_hooks: []");
    for name in ["ucp", "shop"] {
        let flags = format!(
            "generate --path {name}.json --output-path {name} --meta none --config config.yaml --fail-on-warning"
        );
        let mut command = stage.command(tool("generator/bin/openapi-python-client"));
        run(command.args(flags.split(' '))).await.unwrap_or_else(|printed| panic!("{printed}"));
    }
    let mut command = stage.command(tool("generator/bin/python"));
    command.arg(source("tests/peers/generated_clients.py")).env("PYTHONPATH", stage.folder.path());
    assert_eq!(run(&mut command).await.unwrap_or_else(|printed| panic!("{printed}")), "done\n");
}
