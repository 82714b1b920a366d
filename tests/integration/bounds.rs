//! Envelopes past their limits, and reads that grow with the installation.

use futures_util::future::join_all;

use crate::harness::*;

fn tags(count: usize, value: &str) -> Value {
    (0..count).map(|n| (format!("{n:05}"), json!(value))).collect()
}

#[tokio::test]
async fn a_request_past_a_limit_is_refused_by_name_and_not_forwarded() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.register("Acme.Own", None, json!({"notes": {}})).await;
    let note = format!("{G}/providers/Acme.Own/notes/a");
    let bodies = [
        (json!({"tags": tags(257, "")}), "256 tags"),
        (json!({"Tags": tags(50_000, "")}), "256 tags"),
        (json!({"tags": {"n".repeat(513): ""}}), "512 characters"),
        (json!({"tags": tags(1, &"v".repeat(4097))}), "4096 characters"),
        (json!({"tags": tags(16, &"v".repeat(4096))}), "64 KiB"),
        (json!({"location": "l".repeat(257)}), "256 characters"),
    ];
    for (body, limit) in bodies {
        for (method, target) in [("PUT", &widget("a")), ("PATCH", &widget("a")), ("PUT", &note)] {
            let (abuse, bystander) = tokio::join!(ucp.call(method, target, body.clone()), ucp.create(widget("b")));
            abuse.refused(400, "InvalidRequestContent").says(limit);
            bystander.ok();
        }
    }
    ucp.tag(G, tags(257, "")).await.is(400);
    ucp.call("PUT", G, json!({"location": "l".repeat(257)})).await.is(400).says("256 characters");
    assert!(provider.state().log.iter().all(|seen| !seen.key.ends_with("/a")));
    ucp.tag(widget("b"), json!({"é".repeat(512): "é".repeat(4096)})).await.ok();
    assert_eq!(ucp.states().await, "b:Succeeded");
    assert_eq!(ucp.items().await[0].get("truncated"), None);
}

#[tokio::test]
async fn a_patch_cannot_add_past_the_limit_but_can_always_remove() {
    let Stage { ucp, .. } = &Stage::new().await;
    let patch = async |tags: Value| ucp.call("PATCH", widget("a"), json!({"tags": tags})).await;
    ucp.tag(widget("a"), tags(256, "")).await.ok();
    patch(json!({"more": ""})).await.is(400).says("256 tags");
    ucp.tag(widget("bystander"), json!({"more": ""})).await.ok();
    patch(json!({"more": "", "00000": null})).await.ok();
    patch((0..9000).map(|n| (format!("{n:05}"), Value::Null)).collect()).await.ok();
    assert_eq!(ucp.items().await[0]["tags"], json!({"more": ""}));
}

#[tokio::test]
async fn a_reply_past_the_limits_is_listed_with_its_policy_and_does_not_drift() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    provider.state().can_list = true;
    provider.script(|state, seen| {
        if !seen.is("PUT", "/big") {
            return Act::Usual;
        }
        let mut big = json!({"tags": tags(30_000, ""), "location": "l".repeat(9000), "etag": "e".repeat(9000)});
        big["tags"]["removalPolicy"] = json!("retain");
        reply(201, &[], state.plant(&seen.path, big))
    });
    let (big, bystander) = tokio::join!(ucp.create(widget("big")), ucp.create(widget("small")));
    big.ok();
    bystander.ok();
    let items = ucp.items().await;
    assert_eq!(items[0]["truncated"], true);
    assert_eq!(items[0]["tags"]["removalPolicy"], "retain");
    assert_eq!(items[0]["tags"].as_object().unwrap().len(), 256);
    assert_eq!(items[0]["location"], "l".repeat(256));
    assert_eq!(items[1].get("truncated"), None);

    let sweep = async || ucp.outcome(&ucp.post(format!("{SHOP}/sync")).await.is(202)).await;
    assert_eq!(sweep().await["properties"]["repaired"], 0);
    assert_eq!(ucp.items().await, items);

    let shown = json!({"tags": items[0]["tags"], "location": items[0]["location"]});
    provider.state().plant(&widget("big"), shown);
    assert_eq!(sweep().await["properties"]["repaired"], 1);
    assert_eq!(ucp.items().await[0].get("truncated"), None);
}

#[tokio::test]
async fn an_overlong_poll_url_is_not_followed() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    provider.script(|state, seen| {
        if !seen.is("PUT", "/long") {
            return Act::Usual;
        }
        state.answer(seen);
        reply(202, &[("location", &format!("/poll?{}", "x".repeat(20_000)))], "")
    });
    ucp.create(widget("long")).await.is(202);
    ucp.create(widget("other")).await.ok();
    ucp.settles("long:Succeeded other:Succeeded").await;
    assert!(provider.calls("GET", "/poll").is_empty());
}

#[tokio::test]
async fn every_one_of_many_scrapes_shows_the_last_change() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    provider.asynchronous("azure-asyncoperation", "1");
    for open in 1..=3 {
        ucp.create(widget(&open.to_string())).await.ok();
        let (scrapes, items) = tokio::join!(join_all((0..20).map(|_| ucp.get("/metrics"))), ucp.items());
        assert_eq!(items.len(), open);
        for scrape in scrapes {
            scrape.says(&format!("ucp_open_operations {open}\n"));
        }
    }
    provider.state().finish("Failed");
    crate::eventually!(ucp.get("/metrics").await.text.contains("ucp_failed_operations 3\n"));
    crate::eventually!(ucp.get("/metrics").await.text.contains("ucp_open_operations 0\n"));
}

#[tokio::test]
async fn summaries_are_paged_in_bytes_and_stay_whole() {
    let Stage { ucp, .. } = &Stage::new().await;
    let schema = json!({"type": "object", "description": "d".repeat(200_000)});
    let declared = json!({"schema": schema});
    for namespace in ["Big.A", "Big.B", "Big.C"] {
        ucp.register(namespace, None, json!({"aa": declared, "bb": declared, "cc": declared})).await;
    }
    let (first, bystander) = tokio::join!(ucp.get(format!("{P}/providers")), ucp.create(widget("a")));
    bystander.ok();
    assert_eq!(texts(each(&first.body["value"]), "name"), ["Acme.Shop", "Big.A"]);
    let all = ucp.all(format!("{P}/providers")).await;
    assert_eq!(texts(&all, "name"), ["Acme.Shop", "Big.A", "Big.B", "Big.C"]);
    assert_eq!(all[3]["resourceTypes"]["cc"]["apiVersions"][VERSION]["schema"], schema);
    let typed: ucp::ProviderSummary = serde_json::from_value(all[0].clone()).unwrap();
    assert_eq!(json!(typed), all[0]);
}

#[tokio::test]
async fn the_name_that_the_json_library_reserves_hides_no_resource_and_no_event() {
    const RESERVED: &str = "$serde_json::private::RawValue";
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.register("Acme.Own", None, json!({"notes": {}})).await;
    let plain = json!({"properties": {"a": 1, RESERVED: "[1]"}}).to_string();
    for target in [widget("a"), format!("{G}/providers/Acme.Own/notes/a"), G.to_owned()] {
        ucp.tag(&target, json!({RESERVED: "x"})).await.is(400).says("No name may begin");
        for body in [plain.clone(), plain.replace("$serde_j", r"\u0024serde_\u006A")] {
            let refusal = ucp.request("PUT", &target).body(body).send().await.unwrap().text().await.unwrap();
            assert!(refusal.contains("No name may begin"), "{refusal}");
        }
    }
    ucp.tag(widget("a"), json!({"quoted": RESERVED})).await.ok();

    provider
        .script(|_, seen| reply(200, &[], format!(r#"{{"id":"{}","tags":{{"a":"1","{RESERVED}":"x"}}}}"#, seen.path)));
    ucp.create(widget("a")).await.ok();
    let events = ucp.all(format!("{G}/changes?after=0")).await;
    assert_eq!((&events[1]["data"]["tags"], &events[1]["data"]["truncated"]), (&json!({"a": "1"}), &json!(true)));
}
