//! `?dryRun=true` makes the checks of a write, and changes nothing.

use crate::harness::*;

#[tokio::test]
async fn nothing_is_forwarded_or_recorded_and_refusals_are_the_real_ones() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.create(widget("real")).await.ok();
    let calls = provider.state().log.len();
    for (method, target) in [("PUT", "new"), ("PATCH", "real"), ("DELETE", "real"), ("POST", "real/restart")] {
        ucp.call(method, widget(target) + "?DRYRUN=True", json!({"tags": {"a": "b"}})).await.is(200);
        for misspelled in ["dry-run=true", "dryRun=All", "dryRun"] {
            ucp.call(method, format!("{W}/{target}?{misspelled}"), json!({})).await.is(400).says("dryRun");
        }
    }
    ucp.put(format!("{G}/providers/System.Authorization/locks/l"), json!({"level": "CanNotDelete"})).await.ok();
    ucp.delete(widget("real?dryRun=true")).await.refused(409, "ScopeLocked");
    ucp.principal("reader", "Reader", G).await.create(widget("new?dryRun=true")).await.is(403);
    assert_eq!(provider.state().log.len(), calls);
    assert_eq!(ucp.all(format!("{G}/changes?after=0")).await.len(), 1);
    assert!(ucp.operations().await.is_empty());
}

#[tokio::test]
async fn a_provider_that_obeys_it_is_asked_and_its_reply_is_not_listed() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {"dryRun": true}})).await;
    provider.script(|_, seen| match seen.body["properties"]["size"].as_i64() {
        Some(1) => reply(201, &[], json!({"id": seen.path, "properties": {}})),
        _ => error(400, "TooLarge"),
    });
    ucp.put(widget("a?dryRun=true"), json!({"size": 1})).await.is(200).says("widgets/a");
    ucp.put(widget("a?dryRun=true"), json!({"size": 2})).await.refused(400, "TooLarge");
    ucp.put(widget("a?dryrun=True"), json!({"size": 1})).await.is(200);
    assert!(provider.calls("PUT", "").iter().all(|seen| seen.query == format!("api-version={VERSION}&dryRun=true")));
    assert_eq!(ucp.states().await, "");
}

#[tokio::test]
async fn the_old_failure_that_a_provider_shows_does_not_fail_it() {
    let stage = Stage::new().await;
    stage.ucp.register("Acme.Shop", Some(&stage.provider.url), json!({"widgets": {"dryRun": true}})).await;
    stage
        .provider
        .script(|_, seen| reply(200, &[], json!({"id": seen.path, "properties": {"provisioningState": "Failed"}})));
    stage.cli(&format!("resource update {} --set size=2 --dry-run", widget("a"))).await.unwrap();
    assert!(stage.cli(&format!("resource update {} --set size=2", widget("a"))).await.unwrap_err().contains("Failed"));
}

#[tokio::test]
async fn the_built_in_provider_checks_its_schema_and_stores_nothing() {
    let Stage { ucp, .. } = &Stage::new().await;
    let schema = json!({"properties": {"size": {"type": "integer", "default": 3}}});
    ucp.register("Acme.Kinds", None, json!({"notes": {"schema": schema}})).await;
    let note = format!("{G}/providers/Acme.Kinds/notes/n");
    assert_eq!(ucp.create(format!("{note}?dryRun=true")).await.is(200).body["properties"]["size"], 3);
    ucp.put(format!("{note}?dryRun=true"), json!({"size": "x"})).await.is(400).says("size");
    ucp.get(&note).await.is(404);
    let stored = ucp.create(&note).await.is(201).body;
    ucp.delete(format!("{note}?dryRun=true")).await.is(200);
    ucp.call("POST", format!("{note}/addFinalizer?dryRun=true"), json!({"name": "f"})).await.is(200);
    assert_eq!(ucp.get(&note).await.body, stored);
}

#[tokio::test]
async fn no_route_of_ucps_own_ignores_it() {
    let Stage { ucp, .. } = &Stage::new().await;
    ucp.create(widget("a")).await.ok();
    let lock = format!("{G}/providers/System.Authorization/locks/l");
    ucp.put(format!("{lock}?dryRun=true"), json!({"level": "ReadOnly"})).await.is(200);
    ucp.get(&lock).await.is(404);
    ucp.put(&lock, json!({"level": "ReadOnly"})).await.is(201);
    ucp.delete(format!("{lock}?dryRun=true")).await.is(200);
    ucp.delete(&lock).await.is(200);
    for target in [
        format!("{P}/resources/forget?resourceId={W}/a&"),
        format!("{SHOP}/forget?"),
        format!("{SHOP}/sync?"),
        format!("{P}/providers/System.Authorization/tokens/t/issue?"),
        format!("{P}/providers/Acme.Shop/locations/global/operationStatuses/1/cancel?"),
    ] {
        ucp.post(target + "dryRun=true").await.is(400).says("dry");
    }
    assert_eq!(ucp.states().await, "a:Succeeded");
}

#[tokio::test]
async fn a_server_that_would_ignore_a_dry_run_is_sent_no_write() {
    let old = Mock::start().await;
    old.script(|_, seen| if seen.method == "GET" { error(404, "NotFound") } else { reply(200, &[], "{}") });
    let client = ucp::Client::new(&old.url, None).unwrap().dry_run();
    let outcome = client.delete(&widget("a").parse().unwrap(), VERSION, &Default::default()).await;
    assert!(outcome.is_err_and(|error| error.to_string().contains("no dry runs")));
    assert!(old.calls("DELETE", "").is_empty());
}
