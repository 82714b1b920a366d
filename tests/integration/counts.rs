//! Counting the inventory, searching it, and sorting it by time of change.

use futures_util::{StreamExt, stream};

use crate::harness::*;

/// Each count as `key=count`, read two at a time.
async fn counts(api: &Api, scope: &str, by: &str, filter: &str) -> String {
    let all = api.all(format!("{scope}/resources/counts?$top=2&by={by}&$filter={}", encode(filter))).await;
    let line = |row: &Value| format!("{}={}", row["key"].as_str().unwrap_or("none"), row["count"]);
    all.iter().map(line).collect::<Vec<_>>().join(" ")
}

async fn names(api: &Api, scope: &str, order: &str, filter: &str) -> String {
    let query = format!("$top=2&$orderby={}&$filter={}", encode(order), encode(filter));
    texts(&api.all(format!("{scope}/resources?{query}")).await, "name").join(" ")
}

#[tokio::test]
async fn kept_counts_equal_the_rows_that_each_caller_may_read() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let types = json!({"widgets": {}, "Gadgets": {}, "quiet": {"tracked": false}});
    ucp.register("Acme.Shop", Some(&provider.url), types).await;
    ucp.create(format!("{G}-B")).await.ok();
    ucp.tag(widget("a"), json!({"Env": "prod"})).await.ok();
    ucp.tag(widget("a/parts/p"), json!({"env": "test"})).await.ok();
    ucp.create(format!("{G}/providers/acme.shop/gadgets/c")).await.ok();
    ucp.create(format!("{G}/providers/Acme.Shop/quiet/q")).await.ok();
    ucp.tag(format!("{G}-b/providers/Acme.Shop/widgets/d"), json!({"env": "prod"})).await.ok();
    ucp.create(format!("{P}/providers/Acme.Shop/widgets/e")).await.ok();
    provider.asynchronous("location", "600");
    ucp.create(widget("f")).await.is(202);
    let of_group = ucp.principal("group", "Reader", G).await;
    let of_resource = ucp.principal("resource", "Reader", &widget("a")).await;
    for (api, scope, by, expected) in [
        (&ucp.api, P, "type", "Acme.Shop/Gadgets=1 Acme.Shop/widgets=4 Acme.Shop/widgets/parts=1"),
        (&ucp.api, P, "state", "Accepted=1 Succeeded=5"),
        (&ucp.api, P, "group", "none=1 g1=4 g1-B=1"),
        (&ucp.api, P, "location", "global=6"),
        (&ucp.api, P, "tag:ENV", "none=3 prod=2 test=1"),
        (&ucp.api, G, "group", "g1=4"),
        (&of_group, P, "group", "g1=4"),
        (&of_group, P, "tag:env", "none=2 prod=1 test=1"),
        (&of_resource, P, "state", "Succeeded=2"),
    ] {
        assert_eq!(counts(api, scope, by, "").await, expected);
        assert_eq!(counts(api, scope, by, "name ne ''").await, expected, "from the rows");
        assert_eq!(counts(api, scope, by, "location ne 'moon'").await, expected, "from rows that are alike");
    }
    assert_eq!(counts(ucp, P, "group", "tagName eq 'env' and tagValue eq 'prod'").await, "g1=1 g1-B=1");
    ucp.get(format!("{P}/resources/counts?by=size")).await.is(400).says("tag:NAME");
    ucp.get(format!("{G}x/resources/counts")).await.is(404);
    of_group.get(format!("{G}-b/resources/counts")).await.is(403);
}

#[tokio::test]
async fn lists_filter_and_sort_by_time_and_find_parts_of_names() {
    let Stage { ucp, .. } = &Stage::new().await;
    for name in ["web-1", "db", "Web-ü", "cobweb", "db"] {
        ucp.tag(widget(name), json!({"changedTime": "2099-01-01T00:00:00Z"})).await.ok();
    }
    let items = ucp.items().await;
    let time = items.iter().find(|item| item["name"] == "Web-ü").unwrap()["changedTime"].as_str().unwrap();
    for (order, filter, expected) in [
        ("changedTime desc", "", "db cobweb Web-ü web-1"),
        ("changedTime", "tagName eq 'changedTime'", "web-1 Web-ü cobweb db"),
        ("changedTime desc", "startswith(name, 'WEB')", "Web-ü web-1"),
        ("", "startswith(name, 'web-Ü')", "Web-ü"),
        ("", "substringof('web', name)", "cobweb web-1 Web-ü"),
        ("", "substringof('widg', name)", ""),
        ("", &format!("changedTime gt {time}"), "cobweb db"),
        ("", &format!("createdTime ge '{time}'"), "cobweb Web-ü"),
        ("", &format!("createdTime le datetime'{time}' and changedTime gt 2020-01-01"), "db web-1 Web-ü"),
    ] {
        assert_eq!(names(ucp, G, order, filter).await, expected, "{order}, {filter}");
    }
    ucp.get(format!("{G}/resources?$orderby=name")).await.is(400).says("changedTime desc");
    ucp.get(format!("{G}/resources?$filter=changedTime%20gt%20soon")).await.is(400).says("'soon' is not a time");
}

/// Above 20,000 rows questions take other indexes, and above 25,000 a search takes several steps.
#[tokio::test]
#[ignore = "needs a minute"]
async fn a_large_inventory_gives_the_same_answers() {
    let Stage { ucp, .. } = &Stage::with(&["--log", "warn,audit=off"]).await;
    let mut api = ucp.api.clone();
    api.http = Api::builder().tls_certs_only([]).pool_max_idle_per_host(64).build().unwrap();
    let create = async |n: usize| {
        let tags = json!({"tier": if n.is_multiple_of(10_000) { "rare" } else { "common" }});
        api.tag(widget(&format!("w{n:05}")), tags).await.is(201);
    };
    stream::iter(0..26_000).for_each_concurrent(64, create).await;
    assert_eq!(counts(ucp, P, "tag:tier", "").await, "common=25997 rare=3");
    assert_eq!(counts(ucp, P, "state", "startswith(name, 'w25')").await, "Succeeded=1000");
    assert_eq!(names(ucp, P, "", "substringof('5000', name)").await, "w05000 w15000 w25000");
    let rare = "tagName eq 'tier' and tagValue eq 'rare'";
    assert_eq!(names(ucp, P, "changedTime desc", rare).await, "w20000 w10000 w00000");
    let sorted = ucp.all(format!("{P}/resources?$top=1000&$orderby=changedTime")).await;
    assert_eq!(texts(&sorted, "name").into_iter().collect::<std::collections::HashSet<_>>().len(), 26_000);
    assert!(texts(&sorted, "changedTime").iter().is_sorted_by_key(|time| time.parse::<jiff::Timestamp>().unwrap()));
    let groups = ucp.all(format!("{P}/activity?type=System.Resources/resourceGroups")).await;
    assert_eq!(texts(&groups, "id"), [G]);
}

#[tokio::test]
async fn the_commands_show_totals() {
    let stage = Stage::new().await;
    let ucp = &stage.ucp;
    ucp.tag(format!("{G}0"), json!({"team": "a"})).await.ok();
    for (name, env) in [("a", "test"), ("b", "prod"), ("c", "test")] {
        ucp.tag(widget(name), json!({"env": env})).await.ok();
    }
    for (words, expected) in [
        ("resource count --by tag:env", "VALUE,COUNT\ntest,2\nprod,1\n"),
        ("resource count --tag env=prod -g g1", "TYPE,COUNT\nAcme.Shop/widgets,1\n"),
        ("group list", "NAME,STATE,RESOURCES,TAGS\ng1,Succeeded,3,\ng10,Succeeded,0,team=a\n"),
        ("group list --tag team=a", "NAME,STATE,RESOURCES,TAGS\ng10,Succeeded,0,team=a\n"),
    ] {
        assert_eq!(stage.cli(&format!("{words} -o csv")).await.unwrap().trim(), expected.trim());
    }
    assert!(stage.cli("resource list --recent -o name").await.unwrap().starts_with(&widget("c")));
}
