//! A stack keeps secrets out of its plans and records, and still notices when one changes.

use crate::harness::*;
use crate::stack_plans::*;

#[tokio::test]
async fn a_value_for_a_write_only_field_is_in_no_plan() {
    let hidden = json!({"type": "string", "writeOnly": true});
    let stage = with_kind(json!({"password": hidden, "url": hidden, "pin": hidden})).await;
    let file = |pin: &str| {
        let properties = "password: '${values.pw}', url: '${values.token}@${values.host}', host: '${values.host}'";
        format!("resources: {{a: {{type: {KIND}, properties: {{{properties}, pin: {pin}}}}}}}")
    };
    let given = "--set pw=hunter2-a --set token=hunter2-b";
    let plan = format!("plan {given} --set host=db.example --out plan.json -o json");
    let other = stack(&stage, &plan, file("4711.20")).await.unwrap();
    let printed = stack(&stage, &plan, file("4711.10")).await.unwrap();
    assert_eq!(printed, other, "the digest would confirm a guess");
    let saved = std::fs::read_to_string(stage.folder.path().join("plan.json")).unwrap();
    for text in [printed, saved] {
        assert!(text.contains("db.example") && !text.contains("hunter2") && !text.contains("4711."), "{text}");
    }

    let apply = async |flags: &str, pin| stack(&stage, &format!("apply --plan plan.json{flags}"), file(pin)).await;
    says(&apply("", "4711.10").await.unwrap_err(), r#"["pw","token"]"#);
    says(&apply(&format!(" {given}c"), "4711.10").await.unwrap_err(), "not the plan's");
    says(&apply(&format!(" {given}"), "4711.20").await.unwrap_err(), "a secret in the file has changed");
    apply(&format!(" {given}"), "4711.10").await.unwrap();
    let expected = json!({"password": "hunter2-a", "url": "hunter2-b@db.example", "pin": "4711.10"});
    assert_eq!(secrets(&stage).await, expected);
    assert!(!stage.ucp.get(format!("{RECORD}/revisions/1")).await.is(200).text.contains("4711.1"));

    let mut preset = one(KIND, json!({"password": "${values.pw}"}));
    preset["valuesSchema"] = json!({"properties": {"pw": {"default": "hunter2-c"}}});
    let printed = stack(&stage, "plan -o json", &preset).await.unwrap();
    preset["valuesSchema"]["properties"]["pw"]["default"] = json!("hunter2-d");
    assert_eq!(stack(&stage, "plan -o json", &preset).await.unwrap(), printed, "the digest would confirm a guess");

    let twice = one(KIND, json!({"password": "${values.pw}", "note": "is ${values.pw}"}));
    assert!(!stack(&stage, "plan --set pw=hunter2-a -o json", &twice).await.unwrap().contains("hunter2"));
    says(&stack(&stage, "apply --set pw=hunter2-a", &twice).await.unwrap_err(), "--allow-exposure a");
}

#[tokio::test]
async fn an_object_with_a_secret_that_its_provider_never_shows_is_no_change_for_ever() {
    let stage = Stage::new().await;
    let schema = json!({"properties": {"login": {"properties": {"user": {}, "password": {"writeOnly": true}}}}});
    stage.ucp.register("Acme.Shop", Some(&stage.provider.url), json!({"widgets": {"schema": schema}})).await;
    stage.provider.script(|state, seen| {
        let mut seen = seen.clone();
        if seen.method == "PUT" {
            seen.body["properties"] = json!({"login": {"user": "app"}});
        }
        state.answer(&seen)
    });
    let file = one(WIDGET, json!({"login": "${values.login}"}));
    let flags = "--set login.user=app --sensitive-values v.yaml";
    stage.file("v.yaml", "login: {password: hunter2-a}");
    stack(&stage, &format!("apply {flags}"), &file).await.unwrap();
    says(&stack(&stage, &format!("plan {flags}"), &file).await.unwrap(), "No changes.");
    stage.file("v.yaml", "login: {password: hunter2-b}");
    says(&stack(&stage, &format!("plan {flags}"), &file).await.unwrap(), "1 update");
}

#[tokio::test]
async fn a_secret_is_shown_nowhere_unless_that_was_allowed() {
    let stage = with_kind(json!({"note": {"type": "string"}})).await;
    let hidden = json!({"properties": {"password": {"writeOnly": true}, "url": {}}});
    stage.ucp.register("Acme.Shop", Some(&stage.provider.url), json!({"widgets": {"schema": hidden}})).await;
    stage.provider.script(|state, seen| {
        let mut seen = seen.clone();
        if seen.is("PUT", "/db") {
            seen.body["properties"] = json!({"url": format!("pg://app:{}@db", seen.body["properties"]["password"])});
        }
        state.answer(&seen)
    });
    let file = json!({"resources": {
        "db": {"type": WIDGET, "properties": {"password": "${values.pw}"}},
        "app": {"type": WIDGET, "properties": {"url": "${resources.db.properties.url}"}},
    }});
    stage.file("1.yaml", "pw: hunter2-a");
    stage.file("2.yaml", "pw: hunter2-b");
    stack(&stage, "apply --sensitive-values 1.yaml", &file).await.unwrap();
    says(&stack(&stage, "plan --sensitive-values 1.yaml", &file).await.unwrap(), "No changes.");
    let rotation = stack(&stage, "plan --sensitive-values 2.yaml --out plan.json", &file).await.unwrap();
    assert!(rotation.contains("2 update") && !rotation.contains("hunter2"), "{rotation}");
    let swapped = stage.cli("stack apply s -g g1 --plan plan.json --sensitive-values 1.yaml").await.unwrap_err();
    says(&swapped, "these sensitive values are not the plan's");
    stage.ucp.get(RECORD).await.says("seal");
    let reader = stage.ucp.principal("reader", "Reader", G).await;
    for url in [RECORD, RECORD.trim_end_matches("/s")] {
        assert!(!reader.get(url).await.is(200).text.contains("seal"));
    }

    let exposing = one(KIND, json!({"note": "${values.pw}"}));
    says(&stack(&stage, "apply --sensitive-values 1.yaml", &exposing).await.unwrap_err(), "--allow-exposure a");
    stage.ucp.get(THING).await.is(404);
    stack(&stage, "apply --sensitive-values 1.yaml --allow-exposure a", &exposing).await.unwrap();
    assert!(!stack(&stage, "apply --sensitive-values 2.yaml", &exposing).await.unwrap().contains("hunter2"));
}

#[tokio::test]
async fn a_secret_that_the_file_no_longer_uses_is_still_not_recorded() {
    let stage = with_kind(json!({"key": {"writeOnly": true}})).await;
    stage.file("v.yaml", "key: hunter2");
    stack(&stage, "apply --values v.yaml", one(KIND, json!({"key": "${values.key}"}))).await.unwrap();
    for revision in [2, 3] {
        let file = one(WIDGET, json!({"size": revision}));
        let retain = if revision == 2 { " --retain a" } else { "" };
        let file = json!({"resources": {"b": file["resources"]["a"]}});
        stack(&stage, &format!("apply --values v.yaml{retain}"), file).await.unwrap();
        let recorded = stage.cli(&format!("stack history s {revision} -g g1 -o json")).await.unwrap();
        assert!(recorded.contains("/key") && !recorded.contains("hunter2"), "{recorded}");
    }
}
