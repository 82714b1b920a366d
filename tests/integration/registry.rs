//! Planes, groups and registrations, as Radius's clients expect them.

use futures_util::future::join_all;

use crate::harness::*;

#[tokio::test]
async fn records_obey_etags_and_patch_replaces_tags() {
    let Stage { ucp, .. } = &Stage::new().await;
    let first = ucp.get(G).await.header("etag").to_owned();
    let second =
        ucp.with("if-match", &format!("\"{first}\"")).tag(G, json!({"a": "1"})).await.is(200).header("etag").to_owned();
    ucp.with("if-match", &first).create(G).await.refused(412, "PreconditionFailed");
    ucp.with("if-match", &first).delete(G).await.is(412);
    ucp.with("if-none-match", "*").create(G).await.is(412);
    let racer = ucp.with("if-match", &second);
    let statuses = join_all((0..6).map(|_| racer.call("PATCH", G, json!({"tags": {"b": "2"}})))).await;
    assert_eq!(statuses.iter().filter(|answer| answer.status == 200).count(), 1);
    assert_eq!(ucp.get(G.to_uppercase()).await.body["tags"], json!({"b": "2"}));
}

#[tokio::test]
async fn lists_are_paged_with_and_without_the_path_base() {
    let Stage { ucp, .. } = &Stage::new().await;
    join_all((2..9).map(|n| ucp.create(format!("{P}/resourceGroups/g{n}")))).await;
    let base = "/apis/api.ucp.dev/v1alpha3";
    assert_eq!(ucp.get(base).await.body["kind"], "APIResourceList");
    assert!(
        ucp.get(format!("{base}{P}/resourcegroups?top=3")).await.body["nextLink"]
            .as_str()
            .unwrap()
            .starts_with(&format!("{}{base}", ucp.url))
    );
    assert_eq!(texts(&ucp.all(format!("{base}{P}/resourcegroups?top=3")).await, "name").join(""), "g1g2g3g4g5g6g7g8");
    assert_eq!(texts(&ucp.all("/planes").await, "id"), [P]);
    ucp.get(format!("{P}/resourcegroups?$top=0")).await.is(400);
}

#[tokio::test]
async fn a_bad_record_is_refused_with_its_cause() {
    let Stage { ucp, .. } = &Stage::new().await;
    let widgets = format!("{SHOP}/resourcetypes/widgets");
    for (target, properties, status, cause) in [
        (format!("{P}/resourcegroups/a%20b"), json!({}), 400, "not a valid name"),
        (SHOP.replace("Acme.Shop", "System.Resources"), json!({}), 400, "not a valid name"),
        ("/planes/radius/none/resourcegroups/g".into(), json!({}), 404, "plane"),
        (format!("{SHOP}/resourcetypes/none/apiversions/{VERSION}"), json!({}), 404, "resourcetypes/none"),
        (format!("{widgets}/apiversions/latest"), json!({}), 400, "a date"),
        (widgets.clone(), json!({"capabilities": ["Magic"]}), 400, "Magic"),
        (widgets.clone(), json!({"stateful": "yes"}), 400, "properties.stateful"),
        (widgets.clone(), json!({"stateful": true}), 400, "replacedIf"),
        (widgets.clone(), json!({"icon": "<svg onload='x()'/>"}), 400, "onload"),
        (widgets.clone(), json!({"icon": "<svg><a href='https://x.example'/></svg>"}), 400, "href"),
        (widgets.clone(), json!({"icon": "<svg><script/></svg>"}), 400, "script"),
        (widgets.clone(), json!({"icon": format!("<svg>{}", "<g>".repeat(9000))}), 400, "elements"),
        (format!("{SHOP}/locations/global"), json!({"address": "ftp://x"}), 400, "properties.address"),
    ] {
        ucp.put(target, properties).await.is(status).says(cause);
    }
}

#[tokio::test]
async fn a_summary_has_what_radius_dereferences_and_serves_icons() {
    let Stage { ucp, .. } = &Stage::new().await;
    let icon = r##"<svg xmlns="http://www.w3.org/2000/svg"><use href="#a" fill="url(#b)"/></svg>"##;
    let hash = ucp.put(format!("{SHOP}/resourcetypes/WIDGETS"), json!({"icon": icon})).await.is(200).body["properties"]
        ["iconHash"]
        .clone();
    let widgets = |summary: &Value| summary["resourceTypes"]["widgets"].clone();
    assert_eq!(
        widgets(&ucp.get(format!("{P}/providers/acme.shop")).await.body),
        json!({"capabilities": [], "iconHash": hash, "apiVersions": {VERSION: {"schema": {}}}})
    );
    assert_eq!(widgets(&ucp.all(format!("{P}/providers")).await[0])["icon"], icon);
    let served = ucp.get(format!("{SHOP}/resourcetypes/widgets/icons/{}", hash.as_str().unwrap())).await.is(200);
    assert!(served.text == icon && served.header("content-security-policy").contains("sandbox"));
    let location = ucp.get(format!("{SHOP}/locations/global")).await.body;
    ucp.call("PUT", format!("{SHOP}/locations/global"), location).await.is(200);
}

#[tokio::test]
async fn no_change_of_a_registration_strands_a_resource() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.create(widget("a/parts/only-a-child")).await.ok();
    let (location, version) =
        (format!("{SHOP}/locations/global"), format!("{SHOP}/resourcetypes/widgets/apiversions/{VERSION}"));
    for owner in [G, SHOP, &location, &version, &format!("{SHOP}/resourcetypes/widgets")] {
        ucp.delete(owner).await.is(409).says("only-a-child");
    }
    ucp.delete(P).await.is(409);
    ucp.put(&location, json!({"address": provider.url})).await.is(409);
    ucp.put(&location, json!({"resourceTypes": {"widgets": {"apiVersions": {VERSION: {}}}}})).await.is(409);
    ucp.delete(widget("a/parts/only-a-child")).await.is(200);
    ucp.delete(&version).await.is(200);
    ucp.create(widget("a")).await.is(400);
    ucp.delete(SHOP).await.is(200);
    ucp.delete(SHOP).await.is(204);
    ucp.create(SHOP).await.is(201);
    assert!(ucp.all(format!("{SHOP}/resourcetypes")).await.is_empty());
}

#[tokio::test]
async fn a_location_with_no_address_goes_to_the_default_provider() {
    let default = Mock::start().await;
    let Stage { ucp, .. } = &Stage::with(&["--default-provider", &default.url]).await;
    ucp.register("Acme.Shop", None, json!({"widgets": {}})).await;
    ucp.create(widget("a")).await.is(201);
    assert_eq!(default.calls("PUT", "").len(), 1);
}

#[tokio::test]
async fn a_filter_or_parameter_is_obeyed_or_refused() {
    let Stage { ucp, .. } = &Stage::new().await;
    ucp.register("Acme.Kinds", None, json!({"notes": {}})).await;
    let filter = encode("tagName eq 'team' and tagValue eq 'pay'");
    for collection in [format!("{P}/resourcegroups"), format!("{G}/providers/Acme.Kinds/notes")] {
        ucp.tag(format!("{collection}/other"), json!({"team": "web"})).await.ok();
        ucp.tag(format!("{collection}/pay"), json!({"team": "pay"})).await.ok();
        assert_eq!(texts(&ucp.all(format!("{collection}?$top=1&$filter={filter}")).await, "name"), ["pay"]);
        assert_eq!(texts(&ucp.all(format!("{collection}?$filter=&filter={filter}")).await, "name"), ["pay"]);
        ucp.get(format!("{collection}?$filter={filter}&filter=garbage")).await.is(400).says("two different");
        ucp.get(format!("{collection}?$filter=garbage")).await.is(400).says("$filter");
    }
    for (target, name) in
        [("changes", "since"), ("changes", "$filter"), ("operations", "$filter"), ("resources", "tag")]
    {
        ucp.get(format!("{P}/{target}?{name}=x")).await.is(400).says(name);
    }
}

#[tokio::test]
async fn a_field_that_nobody_knows_is_refused_and_what_was_read_may_be_sent_back() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let (location, widgets) = (format!("{SHOP}/locations/global"), format!("{SHOP}/resourcetypes/widgets"));
    ucp.put(&location, json!({"adress": provider.url})).await.is(400).says("properties.adress");
    ucp.put(&location, json!({"resourceTypes": {"widgets": {"versions": {}}}})).await.is(400).says("widgets.versions");
    ucp.put(&widgets, json!({"statefull": true})).await.is(400).says("statefull");
    ucp.call("PUT", &location, json!({"address": provider.url})).await.is(400).says("address");
    for record in [P, G, SHOP, &location, &widgets] {
        ucp.call("PUT", record, ucp.get(record).await.body).await.is(200);
    }
}

#[tokio::test]
async fn a_key_is_not_looked_up_as_a_range() {
    let Stage { ucp, .. } = &Stage::new().await;
    ucp.register("Acme.Kinds", None, json!({"notes": {}})).await;
    let notes = format!("{G}/providers/Acme.Kinds/notes");
    ucp.create(format!("{notes}/da%F4%8F%BF%BFx")).await.ok();
    ucp.get(format!("{notes}/db")).await.is(404);
}

#[tokio::test]
async fn a_new_address_neither_gets_the_token_nor_drops_it_unasked() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let location = format!("{SHOP}/locations/global");
    let at = |address: &str, token: Value| json!({"address": address, "token": token});
    ucp.put(&location, at(&provider.url, json!("secret"))).await.ok();
    ucp.put(&location, at("http://127.0.0.1:1", Value::Null)).await.is(400).says("properties.token");
    ucp.put(&location, at("http://127.0.0.1:1", json!(""))).await.ok();
}
