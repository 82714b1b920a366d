//! Listing, filtering and paging.

use futures_util::{StreamExt, stream};

use crate::harness::*;

async fn names(ucp: &Api, scope: &str, filter: &str) -> String {
    let mut names = texts(&ucp.all(format!("{scope}/resources?$top=2&$filter={}", encode(filter))).await, "name");
    names.sort();
    names.join(" ")
}

#[tokio::test]
async fn filters_combine_in_a_group_and_in_a_plane() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {}, "gadgets": {}})).await;
    ucp.create(format!("{G}0")).await.ok();
    ucp.tag(widget("a"), json!({"Env": "prod", "owner": "o'neil"})).await.ok();
    ucp.tag(widget("ab"), json!({"env": "Prod"})).await.ok();
    ucp.tag(widget("a/parts/p"), json!({"env": "prod"})).await.ok();
    ucp.tag(format!("{G}/providers/Acme.Shop/gadgets/c"), json!({"env": "test"})).await.ok();
    ucp.tag(format!("{G}0/providers/Acme.Shop/widgets/d"), json!({"env": "prod"})).await.ok();
    ucp.create(format!("{P}/providers/Acme.Shop/widgets/e")).await.ok();
    ucp.tag(format!("{G}/providers/Acme.Shop/gadgets/c"), json!({"tier": "web"})).await.ok();
    provider.asynchronous("location", "600");
    ucp.tag(widget("f"), json!({"tier": "db"})).await.is(202);
    for (filter, in_group, in_plane) in [
        ("resourceType eq 'ACME.SHOP/widgets'", "a ab f", "a ab d e f"),
        ("resourceType eq 'Acme.Shop/widgets/parts'", "p", "p"),
        ("tagName eq 'ENV' and tagValue eq 'prod'", "a p", "a d p"),
        ("tagName eq 'env'", "a ab p", "a ab d p"),
        ("tagName eq 'env' and tagValue eq 'test'", "", ""),
        ("tagName eq 'owner' and tagValue eq 'o''neil'", "a", "a"),
        ("tagName eq 'tier' and resourceType ne 'acme.shop/gadgets'", "f", "f"),
        ("resourceType eq 'acme.shop/widgets' and tagName eq 'env' and tagValue eq 'prod'", "a", "a d"),
        ("provisioningState eq 'accepted' or (substringof('B', name) and location eq 'GLOBAL')", "ab f", "ab f"),
        ("name ne 'a' and not (tagName eq 'env')", "c f", "c e f"),
    ] {
        assert_eq!(
            (names(ucp, G, filter).await.as_str(), names(ucp, P, filter).await.as_str()),
            (in_group, in_plane),
            "{filter}"
        );
    }
    ucp.get(format!("{G}/resources?$filter=name%20eq")).await.is(400).says("single quotes");
    ucp.get(format!("{G}/resources?$skipToken=zz")).await.is(400).says("skipToken");
    ucp.get(format!("{G}1/resources")).await.is(404);
}

#[tokio::test]
async fn pages_survive_writes_between_them() {
    let Stage { ucp, .. } = &Stage::new().await;
    for query in ["$top=7", "$top=7&$filter=tagName%20eq%20'k'"] {
        let all: Vec<_> = (0..30).map(|n| format!("w{n:02}")).collect();
        for name in &all {
            ucp.tag(widget(name), json!({"k": "1"})).await.ok();
        }
        let first = ucp.get(format!("{G}/resources?{query}")).await.body;
        let mut seen = texts(each(&first["value"]), "name");
        ucp.delete(widget(&seen[6])).await.ok();
        ucp.tag(widget(&seen[1]), json!({"k": "2"})).await.ok();
        seen.extend(texts(&ucp.all(first["nextLink"].as_str().unwrap()).await, "name"));
        seen.sort();
        assert_eq!(seen, all);
    }
}

#[tokio::test]
async fn a_filter_that_must_scan_gives_short_pages_and_misses_nothing() {
    let Stage { ucp, .. } = &Stage::with(&["--log", "warn"]).await;
    let mut api = ucp.api.clone();
    api.http = Api::builder().tls_certs_only([]).pool_max_idle_per_host(64).build().unwrap();
    stream::iter(0..5200)
        .for_each_concurrent(64, async |n| drop(api.create(widget(&format!("w{n:04}"))).await.is(201)))
        .await;
    let first = ucp.get(format!("{G}/resources?$filter=name%20eq%20'w5199'%20or%20name%20eq%20'none'")).await.body;
    assert_eq!(first["value"], json!([]));
    assert_eq!(texts(&ucp.all(first["nextLink"].as_str().unwrap()).await, "name"), ["w5199"]);
    assert_eq!(each(&ucp.get(format!("{G}/resources?$top=5000")).await.body["value"]).count(), 1000);
}

#[tokio::test]
async fn properties_and_untracked_types_stay_out_of_sight() {
    let stage = Stage::new().await;
    let Stage { ucp, provider, .. } = &stage;
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {}, "quiet": {"tracked": false}})).await;
    ucp.create(format!("{G}/providers/Acme.Shop/quiet/q")).await.ok();
    provider.asynchronous("location", "600");
    ucp.put(widget("a?sig=hunter2"), json!({"password": "hunter2"})).await.ok();
    assert_eq!(ucp.states().await, "a:Accepted");
    assert_eq!(texts(&ucp.all(format!("{P}/changes?after=0")).await, "subject"), [widget("a")]);
    let files = std::fs::read_dir(&stage.folder)
        .unwrap()
        .map(|file| String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned());
    assert!(files.chain([ucp.process.log()]).all(|content| !content.contains("hunter2") && !content.contains(TOKEN)));
}
