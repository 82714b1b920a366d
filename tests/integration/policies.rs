//! Policies judge what a write would leave, for every provider, and no race or spelling gets past them.

use futures_util::future::join_all;

use crate::harness::*;

const DISALLOWED: &str = "RequestDisallowedByPolicy";
const OWNER: &str = "'owner' in resource.tags";

fn policy(scope: &str, name: &str) -> String {
    format!("{scope}/providers/System.Authorization/policies/{name}")
}

fn note(name: &str) -> String {
    format!("{G}/providers/Acme.Kinds/notes/{name}")
}

async fn patch(ucp: &Api, id: &str, body: Value) -> Answer {
    ucp.call("PATCH", id, body).await
}

async fn violations(ucp: &Api, policy: &str) -> Vec<String> {
    texts(&ucp.all(format!("{policy}/violations?$top=2")).await, "name")
}

#[tokio::test]
async fn a_write_is_judged_by_its_result_beside_a_bystander() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.register("Acme.Kinds", None, json!({"notes": {}})).await;
    ucp.create(format!("{G}2")).await.ok();
    ucp.create(widget("old")).await.ok();
    ucp.put(policy(G, "owner"), json!({"rule": OWNER, "message": "Name an owner."})).await.is(201);
    ucp.put(policy(G, "small"), json!({"rule": "resource.properties.?size.orValue(0) < 5"})).await.is(201);

    for id in [widget("a"), note("a")] {
        let refusal = ucp.create(&id).await.refused(403, DISALLOWED).says("policies/owner").says("Name an owner.");
        assert_eq!(refusal.body["error"]["target"], policy(G, "owner"));
        ucp.create(format!("{id}?dryRun=true")).await.refused(403, DISALLOWED);
        ucp.create(id.replace(G, &format!("{G}2"))).await.is(201);
        patch(ucp, &id, json!({})).await.is(404);
        ucp.tag(&id, json!({"owner": "pay"})).await.is(201);
        patch(ucp, &id, json!({"properties": {"size": 4}})).await.is(200);
        patch(ucp, &id, json!({"properties": {"size": 5}})).await.refused(403, DISALLOWED).says("policies/small");
        assert!(patch(ucp, &id, json!({"tags": {"owner": null}})).await.status >= 400);
        patch(ucp, &id, json!({"tags": {"other": "x"}})).await.refused(403, DISALLOWED);
        patch(ucp, &format!("{id}?dryRun=true"), json!({"tags": {}})).await.refused(403, DISALLOWED);
        let mistyped = patch(ucp, &id, json!({"properties": {"size": "secret"}})).await.says("cannot be evaluated");
        assert!(!mistyped.refused(403, DISALLOWED).text.contains("secret"));
    }
    assert_eq!((provider.calls("PUT", &widget("a").to_lowercase()).len(), provider.calls("PATCH", "").len()), (1, 1));
    patch(ucp, &widget("old"), json!({"properties": {"size": 1}})).await.refused(403, DISALLOWED);
    ucp.delete(widget("old")).await.is(200);
    ucp.delete(policy(G, "owner")).await.is(200);
    ucp.create(widget("free")).await.is(201);
}

#[tokio::test]
async fn racing_writes_cannot_mix_into_what_a_rule_forbids() {
    let stage = Stage::new().await;
    let Stage { ucp, provider, .. } = &stage;
    ucp.register("Acme.Kinds", None, json!({"notes": {}})).await;
    ucp.put(policy(P, "either"), json!({"rule": "!(resource.properties.a && resource.properties.b)"})).await.ok();
    let ids = (0..4).flat_map(|n| [widget(&format!("w{n}")), note(&format!("n{n}"))]);
    let race = |id: String| async move {
        ucp.put(&id, json!({"a": false, "b": false})).await.ok();
        let writes = ["a", "b"].map(|field| patch(ucp, &id, json!({"properties": {field: true}})));
        let mut statuses: Vec<_> = join_all(writes).await.iter().map(|answer| answer.status).collect();
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 403], "{id}");
    };
    join_all(ids.map(race)).await;

    let id = widget("held");
    ucp.put(&id, json!({"a": false, "b": false})).await.ok();
    let gate = provider.hold_first("PATCH", false);
    let overtake = async {
        gate.arrival().await;
        ucp.put(widget("bystander"), json!({"a": false})).await.is(201);
        ucp.put(&id, json!({"a": false, "b": true})).await.refused(409, "AnotherOperationInProgress");
        gate.release();
    };
    // It times out meanwhile, and may still land.
    tokio::join!(patch(ucp, &id, json!({"properties": {"a": true}})), overtake).0.is(504);

    let id = widget("tagged");

    provider.state().plant(&id, json!({"etag": "\"7\"", "properties": {"a": false}}));
    patch(ucp, &id, json!({"tags": {}})).await.is(200);
    assert_eq!(provider.calls("PATCH", "/tagged").pop().unwrap().header("if-match"), "\"7\"");
    provider.script(|_, seen| if seen.method == "GET" { error(500, "Down") } else { Act::Usual });
    patch(ucp, &id, json!({"tags": {}})).await.refused(503, "PolicyNotEvaluated");
}

#[tokio::test]
async fn no_spelling_gets_past_a_rule() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let rule = format!(
        "!(resource.type == 'Acme.Shop/widgets' && group.name == 'g1' && resource.id.startsWith('{W}/')) || {OWNER}"
    );
    ucp.put(policy(P, "owner"), json!({"rule": rule})).await.ok();
    ucp.create(widget("a").replace("g1", "G1").replace("Shop/widgets", "SHOP/Widgets")).await.refused(403, DISALLOWED);
    for body in [r#"{"tags": {"owner": "a"}, "TAGS": null}"#, r#"{"tags": {}, "tags": {"owner": "a"}}"#] {
        let request = ucp.request("PUT", &widget("a")).header("content-type", "application/json").body(body);
        assert_eq!(request.send().await.unwrap().status(), 400, "{body}");
    }
    assert!(provider.calls("PUT", "").is_empty());
}

#[tokio::test]
async fn an_audit_lists_and_logs_but_stops_nothing() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let audited = policy(P, "small");
    let types = ["Acme.Shop/*", "System.Resources/resourceGroups"];
    ucp.put(&audited, json!({"rule": "resource.properties.size < 5", "effect": "Audit", "resourceTypes": types}))
        .await
        .ok();
    for (name, size) in [("a", 9), ("b", 1), ("c", 1), ("d", 1), ("e", 7)] {
        ucp.put(widget(name), json!({"size": size})).await.is(201);
    }
    ucp.process.prints("policies/small").await;
    assert_eq!(violations(ucp, &audited).await, ["a", "e", "g1"]);

    let reader = ucp.principal("reader", "Reader", G).await;
    reader.get(format!("{audited}/violations")).await.is(403);
    provider.script(|_, seen| if seen.is("GET", "/b") { error(500, "Down") } else { Act::Usual });
    let found = ucp.get(format!("{audited}/violations")).await.body;
    assert_eq!((&found["value"][1]["name"], &found["value"][1]["checked"]), (&json!("b"), &json!(false)));
    patch(ucp, &widget("b"), json!({"tags": {}})).await.is(200);
    provider.script(|_, _| error(404, "NoRoute"));
    assert!(
        each(&ucp.get(format!("{audited}/violations")).await.body["value"]).map(|it| &it["checked"]).eq(&[false; 5])
    );
}

#[tokio::test]
async fn groups_are_judged_only_by_name_and_only_an_owner_changes_a_policy() {
    let Stage { ucp, .. } = &Stage::new().await;
    ucp.put(policy(P, "all"), json!({"rule": "caller.name == 'token:owner'", "resourceTypes": ["*"]})).await.ok();
    ucp.create(format!("{G}2")).await.ok();
    ucp.put(policy(P, "groups"), json!({"rule": OWNER, "resourceTypes": ["System.Resources/resourceGroups"]}))
        .await
        .ok();
    ucp.create(format!("{G}3")).await.refused(403, DISALLOWED);
    ucp.tag(format!("{G}3"), json!({"owner": "pay"})).await.ok();
    patch(ucp, &format!("{G}3"), json!({"tags": {}})).await.refused(403, DISALLOWED);
    assert_eq!(violations(ucp, &policy(P, "groups")).await, ["g1", "g12"]);

    let owner = ucp.principal("owner", "Owner", G).await;
    let member = ucp.principal("member", "Contributor", G).await;
    owner.put(policy(G, "all"), json!({"rule": "true"})).await.is(201);
    owner.delete(policy(P, "all")).await.is(403);
    member.delete(policy(G, "all")).await.is(403);
    member.create(widget("a")).await.refused(403, DISALLOWED);
    owner.create(widget("a")).await.is(201);
    for (bad, word) in [
        (json!({"rule": "resource.tags["}), "does not compile"),
        (json!({"rule": "resorce.name == 'a'"}), "resorce"),
        (json!({"rule": "'a' in resource.labels"}), "resource.labels"),
        (json!({"rule": "true", "effect": "Warn"}), "effect"),
        (json!({"rule": "true", "resourceTypes": ["System.Authorization/locks"]}), "locks"),
    ] {
        owner.put(policy(G, "bad"), bad).await.is(400).says(word);
    }
    let shown = owner.get(policy(G, "all")).await.body;
    owner.call("PUT", policy(G, "all"), shown).await.is(200);
}

#[tokio::test]
async fn a_costly_rule_denies_after_locks_and_before_quotas() {
    let Stage { ucp, .. } = &Stage::new().await;
    ucp.register("Acme.Kinds", None, json!({"notes": {}})).await;
    let rule = "resource.properties.all.all(a, resource.properties.all.all(b, a == b))";
    ucp.put(policy(G, "square"), json!({"rule": rule})).await.ok();
    ucp.put(format!("{G}/providers/System.Authorization/quotas/none"), json!({"limit": 0})).await.ok();
    let large = json!({"all": vec![1; 20_000]});
    for id in [widget("a"), note("a")] {
        ucp.put(&id, large.clone()).await.refused(403, DISALLOWED).says("too costly");
        ucp.put(&id, json!({"all": [1]})).await.refused(409, "QuotaExceeded");
    }
    ucp.put(format!("{G}/providers/System.Authorization/locks/still"), json!({"level": "ReadOnly"})).await.ok();
    ucp.create(widget("a")).await.refused(409, "ScopeLocked");
}

#[tokio::test]
async fn the_documented_rules_admit_and_refuse_what_they_say() {
    let stage = Stage::new().await;
    let ucp = &stage.ucp;
    ucp.register("Acme.Data", Some(&stage.provider.url), json!({"databases": {}})).await;
    ucp.tag(G, json!({"env": "prod"})).await.ok();
    let page = include_str!("../../docs/rules.md");
    let examples = page.split("## Five rules").nth(1).unwrap().split("\n## ").next().unwrap();
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_ucp")).parent().unwrap();
    for block in examples.split("```sh\n").skip(1) {
        let script = format!("PATH={}:$PATH\n{}", folder.display(), block.split("```").next().unwrap());
        run(stage.command("sh").args(["-ec", &script])).await.unwrap();
    }

    let id = format!("{G}/providers/Acme.Data/databases/orders");
    let good = json!({"location": "eu-west", "tags": {"owner": "pay@acme.example"}, "properties": {
        "replicas": 2, "container": {"image": "registry.acme.example/db:1.2"},
    }});
    ucp.call("PUT", &id, good.clone()).await.is(201);
    for (change, name) in [
        (json!({"tags": {"owner": "pay"}}), "owner"),
        (json!({"location": "us-east"}), "regions"),
        (json!({"properties": {"replicas": null}}), "redundant"),
        (json!({"properties": {"container": {"image": "registry.acme.example/db:latest"}}}), "images"),
        (json!({"properties": {"public": true}}), "private"),
    ] {
        let mut body = good.clone();
        json_patch::merge(&mut body, &change);
        ucp.call("PUT", &id, body).await.refused(403, DISALLOWED).says(&format!("policies/{name} "));
    }

    stage.cli("policy create never -g g1 --rule false --effect audit").await.unwrap();
    assert!(stage.cli("policy violations never -g g1").await.unwrap().contains("orders"));
    assert!(stage.cli("policy show regions -g g1").await.unwrap().contains("eu-west"));
    let listed = stage.cli("policy list -g g1").await.unwrap();
    assert!(listed.contains("never") && listed.contains("regions"), "{listed}");
    stage.cli("policy create owner --rule true").await.unwrap_err();
    stage.cli("policy delete never -g g1").await.unwrap();

    stage.cli("quota set data -g g1 --limit 5 --type Acme.Data/*").await.unwrap();
    assert!(stage.cli("quota set data -g g1 --limit 2").await.unwrap().contains("with 1 in use"));
    assert!(stage.cli("quota list -o csv").await.unwrap().contains(",1,2,Acme.Data/*"));
    stage.cli("quota delete data -g g1").await.unwrap();
}

#[tokio::test]
async fn a_property_in_another_letter_case_gets_past_no_rule() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let rule = "resource.properties.?ports.orValue([]).all(it, !it.?public.orValue(false))";
    ucp.put(policy(P, "private"), json!({"rule": rule})).await.ok();
    for properties in [
        json!({"ports": [{"Public": true}]}),
        json!({"PORTS": [{"public": true}]}),
        json!({"ports": [{"public": false, "Public": true, "pUBLIC": false}]}),
    ] {
        ucp.put(widget("a"), properties).await.refused(403, DISALLOWED).says("is read as");
    }
    ucp.call("PUT", widget("a"), json!({"tags": ["owner"]})).await.is(400).says("tags");
    assert!(provider.calls("PUT", "").is_empty());
    ucp.put(widget("a"), json!({"ports": [{"Public": false}], "All": {"Public": true}})).await.is(201);
    patch(ucp, &widget("a"), json!({"properties": {"Ports": [{"public": true}]}})).await.refused(403, DISALLOWED);
}

#[tokio::test]
async fn the_envelope_is_checked_before_locks_and_policies() {
    let Stage { ucp, .. } = &Stage::new().await;
    let tags: serde_json::Map<_, _> = (0..300).map(|n| (n.to_string(), json!(""))).collect();
    ucp.put(policy(P, "owner"), json!({"rule": OWNER})).await.ok();
    ucp.tag(widget("a"), tags.clone().into()).await.is(400);
    ucp.put(format!("{G}/providers/System.Authorization/locks/l"), json!({"level": "ReadOnly"})).await.ok();
    ucp.tag(widget("a"), tags.into()).await.is(400);
    ucp.create(widget("a")).await.refused(409, "ScopeLocked");
}

#[tokio::test]
async fn a_groups_costly_audits_neither_fail_a_write_nor_silence_the_planes() {
    let Stage { ucp, .. } = &Stage::with(&["--provider-timeout", "2s"]).await;
    ucp.put(policy(P, "owner"), json!({"rule": OWNER, "effect": "Audit"})).await.ok();
    // Each is cheap enough by itself, and true.
    let rule = "resource.properties.list.all(a, resource.properties.list.all(b, a + b >= 0))";
    for n in 0..150 {
        ucp.put(policy(G, &format!("c{n}")), json!({"rule": rule, "effect": "Audit"})).await.ok();
    }
    ucp.put(widget("a"), json!({"list": (0..300).collect::<Vec<_>>()})).await.is(201);
    let log = ucp.process.prints("violation").await;
    assert!(log.contains("policies/owner"), "{log}");
}

#[tokio::test]
async fn a_scopes_rules_name_a_bounded_number_of_types() {
    let stage = Stage::new().await;
    let types: Vec<_> = (0..100).map(|n| format!("Acme.Shop/t{n}")).collect();
    let body = json!({"rule": "true", "resourceTypes": types});
    for n in 0..20 {
        stage.ucp.put(policy(G, &format!("p{n}")), body.clone()).await.is(201);
    }
    stage.ucp.put(policy(G, "more"), body.clone()).await.is(409).says("2000 resourceTypes");
    stage.ucp.put(policy(G, "p0"), body.clone()).await.is(200);
    stage.ucp.put(policy(P, "more"), body).await.is(201);
}

#[tokio::test]
async fn a_property_that_is_named_like_a_variable_hides_no_other_letter_case() {
    let Stage { ucp, .. } = &Stage::new().await;
    let rule = "!resource.properties.resource.?public.orValue(false)";
    ucp.put(policy(P, "private"), json!({"rule": rule})).await.ok();
    ucp.put(widget("a"), json!({"resource": {"Public": true}})).await.refused(403, DISALLOWED);
    ucp.put(widget("a"), json!({"resource": {"Public": false}})).await.is(201);
}
