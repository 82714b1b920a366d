//! Locks and stateful resources.

use crate::harness::*;

const LOCK: &str = "/providers/System.Authorization/locks/keep";
const PROTECTED: &str = "StatefulResourceProtected";

async fn stateful() -> Stage {
    let stage = Stage::new().await;
    let types =
        json!({"widgets": {"stateful": true, "replacedIf": ["properties.engine"]}, "sites": {"stateful": false}});
    stage.ucp.register("Acme.Shop", Some(&stage.provider.url), types).await;
    stage.ucp.put(widget("db"), json!({"engine": "one"})).await.is(201);
    stage
}

#[tokio::test]
async fn a_lock_reaches_down_and_stops_a_delete_above_it() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    for name in ["a", "a/parts/p", "ab"] {
        ucp.create(widget(name)).await.ok();
    }
    ucp.put(format!("{P}{LOCK}"), json!({"level": "ReadOnly"})).await.ok();
    for refused in [
        ucp.create(widget("new")).await,
        ucp.post(widget("a/restart")).await,
        ucp.create(G).await,
        ucp.delete(widget("ab")).await,
    ] {
        refused.refused(409, "ScopeLocked");
    }
    ucp.post(widget("a/listKeys")).await.is(200);
    ucp.delete(format!("{P}{LOCK}")).await.is(200);

    ucp.put(widget(&format!("A/parts/P{LOCK}")), json!({"level": "CanNotDelete"})).await.ok();
    ucp.create(widget("a/parts/p")).await.is(200);
    for target in [widget("a/parts/p"), widget("a/"), widget("%61"), format!("{G}?cascade=true"), G.to_uppercase()] {
        ucp.delete(target).await.refused(409, "ScopeLocked");
    }
    assert!(provider.calls("DELETE", "").is_empty());
    ucp.delete(widget("ab")).await.is(200);
}

#[tokio::test]
async fn no_route_or_spelling_gets_round_the_guard() {
    let Stage { ucp, provider, .. } = &stateful().await;
    let site = format!("{G}/providers/Acme.Shop/sites/s");
    ucp.create(&site).await.ok();
    ucp.create(format!("{site}/providers/Acme.Shop/widgets/attached")).await.ok();
    ucp.tag(widget("cache"), json!({"removalPolicy": "destroy"})).await.ok();
    ucp.create(widget("cache/parts/kept")).await.ok();
    provider.state().plant(&widget("unlisted"), json!({}));
    let (writes, widgets) = (provider.calls("PUT", "").len(), format!("{SHOP}/resourcetypes/widgets"));
    for refused in [
        ucp.delete(widget("DB/")).await,
        ucp.delete(widget(&format!("db?allowRemoval={W}/other"))).await,
        ucp.delete(widget("unlisted")).await,
        ucp.delete(widget("cache")).await.says("parts/kept"),
        ucp.delete(&site).await.says("attached"),
        ucp.delete(format!("{G}?cascade=true&allowRemoval={W}/db")).await,
        ucp.put(widget("db"), json!({"engine": "two"})).await.says("changing properties.engine requires a replacement"),
        ucp.call("PATCH", widget("db"), json!({"properties": {"engine": null}})).await,
        ucp.call("PATCH", widget("db"), json!({"tags": {"removalPolicy": "destroy"}})).await,
        ucp.put(&widgets, json!({"stateful": false})).await,
        ucp.put(&widgets, json!({"stateful": true, "replacedIf": []})).await,
    ] {
        refused.refused(409, PROTECTED);
    }
    assert_eq!(
        (provider.calls("PUT", "").len(), provider.calls("PATCH", "").len(), provider.calls("DELETE", "").len()),
        (writes, 0, 0)
    );

    ucp.put(widget("db"), json!({"engine": "one", "size": 2})).await.is(200);
    ucp.delete(widget(&format!("cache?allowRemoval={W}/CACHE/parts/kept"))).await.is(200);
    ucp.delete(widget(&format!("db?x=1&allowRemoval={W}/db"))).await.is(200);
    let seen = &provider.calls("DELETE", "/db")[0];
    assert_eq!((seen.query.as_str(), seen.header("x-ucp-removal-allowed")), ("x=1&api-version=2025-01-01", "true"));
    ucp.put(format!("{widgets}?allowRemoval={widgets}"), json!({})).await.is(200);
}

#[tokio::test]
async fn the_guard_ties_a_write_to_the_state_that_it_judged() {
    let Stage { ucp, provider, .. } = &stateful().await;
    assert_eq!(provider.calls("PUT", "")[0].header("if-none-match"), "*");
    provider.script(|state, seen| {
        if seen.method == "GET" { reply(200, &[("etag", "\"7\"")], &state.resources[&seen.key]) } else { Act::Usual }
    });
    ucp.put(widget("db"), json!({"engine": "one"})).await.is(200);
    assert_eq!(provider.calls("PUT", "")[1].header("if-match"), "\"7\"");
    ucp.with("if-match", "\"6\"").put(widget("db"), json!({"engine": "one"})).await.is(412);

    provider.script(|_, seen| if seen.method == "GET" { reply(404, &[], "<html>") } else { Act::Usual });
    ucp.delete(widget("db")).await.refused(409, PROTECTED).says("could not be read");

    let gate = provider.hold_first("PUT", false);
    let overlap = async {
        gate.arrival().await;
        ucp.delete(widget(&format!("db?allowRemoval={W}/db"))).await.refused(409, "Conflict");
        gate.release();
    };
    tokio::join!(ucp.put(widget("db"), json!({"engine": "one"})), overlap).0.is(200);
}

#[tokio::test]
async fn yes_alone_never_destroys_a_stateful_resource() {
    let stage = stateful().await;
    for command in [
        "resource delete Acme.Shop/widgets db -g g1 --yes",
        "group delete g1 --yes",
        r#"resource create Acme.Shop/widgets db -g g1 -y -p {"engine":"two"}"#,
    ] {
        assert!(stage.cli(command).await.unwrap_err().contains("add --allow-removal db"), "{command}");
    }
    assert!(stage.cli("group delete g1 --dry-run").await.unwrap().contains("needs --allow-removal db"));
    assert!(stage.cli("group delete g1 --allow-removal db").await.unwrap_err().contains("--yes"));
    assert_eq!(stage.provider.truth().len(), 1);
    assert_eq!(stage.cli("group delete g1 --yes --allow-removal db").await.unwrap(), "Deleted group g1\n");
    assert!(stage.provider.truth().is_empty());
}

#[tokio::test]
async fn a_404_does_not_lift_the_protection_of_a_listed_row() {
    let Stage { ucp, provider, .. } = &stateful().await;
    let site = format!("{G}/providers/Acme.Shop/sites/s");
    ucp.create(&site).await.ok();
    ucp.create(format!("{site}/providers/Acme.Shop/widgets/attached")).await.ok();
    ucp.tag(widget("cache"), json!({"removalPolicy": "destroy"})).await.ok();
    provider.script(|_, _| error(404, "NoRoute"));
    for refused in [
        ucp.delete(widget("db")).await,
        ucp.delete(&site).await,
        ucp.put(widget("db"), json!({"engine": "two"})).await,
        ucp.call("PATCH", widget("db"), json!({"tags": {}})).await,
        ucp.delete(format!("{G}?cascade=true")).await,
    ] {
        refused.refused(409, PROTECTED).says("404");
    }
    let preview = ucp.delete(format!("{G}?cascade=true&dryRun=true")).await.is(200).body;
    assert_eq!(each(&preview["blockers"]).count(), 2);

    let swept = ucp.outcome(&ucp.post(format!("{SHOP}/sync")).await).await;
    assert_eq!(swept["error"]["code"], PROTECTED);
    assert_eq!(ucp.items().await.len(), 3);
    provider.behave();
    provider.state().resources.remove(&widget("db").to_lowercase());
    assert_eq!(ucp.outcome(&ucp.post(format!("{SHOP}/sync")).await).await["properties"]["removed"], 1);
}

#[tokio::test]
async fn a_patch_repeats_what_an_outside_provider_might_drop() {
    let Stage { ucp, .. } = &stateful().await;
    let tags = json!({"tags": {"a": "b"}});
    ucp.call("PATCH", widget("db"), tags.clone()).await.refused(409, PROTECTED).says("repeat properties.engine");
    ucp.call("PATCH", widget("db"), json!({"properties": {"engine": "one", "size": 2}})).await.is(200);
    ucp.call("PATCH", widget(&format!("db?allowRemoval={W}/db")), tags.clone()).await.is(200);

    ucp.register("Acme.Own", None, json!({"dbs": {"stateful": true, "replacedIf": ["properties.engine"]}})).await;
    let own = format!("{G}/providers/Acme.Own/dbs/db");
    ucp.put(&own, json!({"engine": "one"})).await.ok();
    ucp.call("PATCH", &own, tags).await.is(200);
}

#[tokio::test]
async fn an_omitted_field_counts_as_its_default() {
    let Stage { ucp, provider, .. } = &stateful().await;
    let schema = json!({"type": "object", "properties": {"engine": {"type": "string", "default": "one"}}});
    ucp.put(format!("{SHOP}/resourcetypes/widgets/apiversions/{VERSION}"), json!({"schema": schema})).await.ok();
    for _ in 0..2 {
        ucp.put(widget("db"), json!({})).await.is(200);
    }
    assert_eq!(provider.calls("PUT", "/db")[1].body["properties"], json!({}));
    ucp.put(widget("other"), json!({"engine": "two"})).await.is(201);
    ucp.put(widget("other"), json!({})).await.refused(409, PROTECTED);
}

#[tokio::test]
async fn a_path_that_the_guard_cannot_compare_is_refused_and_a_new_field_may_bring_its_path() {
    let stage = Stage::new().await;
    let register = async |fields: Value, paths: Value| {
        let version = json!({VERSION: {"schema": {"type": "object", "properties": fields}}});
        let things = json!({"stateful": true, "replacedIf": paths, "apiVersions": version});
        stage.file("m.json", json!({"namespace": "Acme.Kinds", "types": {"things": things}}).to_string());
        stage.cli("provider register -f m.json").await
    };
    let fields = json!({"engine": {}, "key": {"writeOnly": true}});
    for path in ["properties.enginee", "properties.key"] {
        assert!(register(fields.clone(), json!([path])).await.unwrap_err().contains(path));
    }
    register(fields, json!(["properties.engine"])).await.unwrap();
    register(json!({"engine": {}, "zone": {}}), json!(["properties.engine", "properties.zone"])).await.unwrap();
}

#[tokio::test]
async fn a_refresh_that_gets_no_answer_leaves_nothing_to_believe_a_later_404() {
    let Stage { ucp, provider, .. } = &stateful().await;
    provider.script(|_, _| error(500, "Down"));
    ucp.post(format!("{P}/resources/refresh?resourceId={}", widget("db"))).await.refused(502, "RefreshFailed");
    assert_eq!(ucp.operations().await, Vec::<Value>::new());
}

#[tokio::test]
async fn a_parent_is_not_built_anew_over_a_retained_child() {
    let Stage { ucp, .. } = &stateful().await;
    let (parent, child) = (widget("db"), widget("db/parts/p"));
    ucp.create(&child).await.ok();
    let allowing = |ids: &[&str]| {
        format!("{parent}?{}", Vec::from_iter(ids.iter().map(|id| format!("allowRemoval={id}"))).join("&"))
    };
    ucp.put(allowing(&[&parent]), json!({"engine": "two"})).await.refused(409, PROTECTED).says("parts/p");
    let opted_out = |engine: &str| json!({"tags": {"removalPolicy": "destroy"}, "properties": {"engine": engine}});
    ucp.call("PUT", allowing(&[&parent]), opted_out("one")).await.ok();
    ucp.call("PUT", &parent, opted_out("two")).await.refused(409, PROTECTED).says("parts/p");
    ucp.call("PUT", allowing(&[&child]), opted_out("two")).await.ok();
}

#[tokio::test]
async fn a_cascade_finds_a_retained_child_that_has_no_row() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let declared = json!({"stateful": true, "replacedIf": [], "childTypes": ["parts"]});
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": declared})).await;
    ucp.tag(widget("a"), json!({"removalPolicy": "destroy"})).await.ok();
    let child = provider.state().plant(&widget("a/parts/p"), json!({}));
    let mut answers = [429, 200, 429, 200].into_iter();
    provider.script(move |_, seen| match seen.is("GET", "/parts") {
        true => reply(answers.next().unwrap(), &[], json!({"value": [child]})),
        false => Act::Usual,
    });
    let preview = async || ucp.delete(format!("{G}?cascade=true&dryRun=true")).await.is(200).body;
    assert!(preview().await["blockers"][0]["message"].as_str().unwrap().contains("could not be listed"));
    assert_eq!(preview().await["blockers"][0]["target"], widget("a/parts/p"));
    let ended = ucp.outcome(&ucp.delete(format!("{G}?cascade=true")).await.is(202)).await;
    assert_eq!((&ended["error"]["code"], provider.truth().len()), (&json!(PROTECTED), 2));
}
