//! The activity: who changed which resource or record, and who may know.

use crate::eventually;
use crate::harness::*;

const AUTHORIZATION: &str = "providers/System.Authorization";

/// Each entry as `change:name`, read two at a time.
async fn told(api: &Api, scope: &str, query: &str) -> String {
    let line = |entry: &Value| {
        let name = entry["id"].as_str().unwrap().rsplit('/').next().unwrap();
        format!("{}:{name}", entry["change"].as_str().unwrap())
    };
    api.all(format!("{scope}/activity?$top=2&{query}")).await.iter().map(line).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn an_entry_says_who_changed_what_from_what() {
    let Stage { ucp, .. } = &Stage::new().await;
    let ci = ucp.principal("ci", "Contributor", G).await;
    ucp.tag(widget("a"), json!({"env": "test"})).await.ok();
    let first = ucp.items().await.remove(0);
    ci.with("x-ms-correlation-request-id", "release-7").tag(widget("a"), json!({"env": "prod"})).await.ok();
    let second = ucp.items().await.remove(0);
    ucp.delete(widget("a")).await.ok();

    let entries = ucp.all(format!("{P}/activity?id={W}/A")).await;
    let states: Vec<_> = entries.iter().map(|entry| json!([entry["before"], entry["after"]])).collect();
    assert_eq!(states, [json!([second, null]), json!([first, second]), json!([null, first])]);
    let update = &entries[1];
    assert_eq!([&update["principal"], &update["correlationId"]], ["token:ci", "release-7"]);
    assert_eq!(update["type"], "Acme.Shop/widgets");
    let feed = ucp.all(format!("{P}/changes?after=0")).await;
    assert_eq!(feed.iter().map(|event| &event["data"]).collect::<Vec<_>>(), [&first, &second, &second]);
}

#[tokio::test]
async fn filters_narrow_it_in_a_group_and_in_a_plane() {
    let Stage { ucp, .. } = &Stage::new().await;
    let ci = ucp.principal("ci", "Contributor", G).await;
    let cursor = ucp.get(format!("{P}/activity")).await.body["cursor"].take();
    let after = format!("after={}", cursor.as_str().unwrap());
    ci.create(widget("a")).await.ok();
    for number in 0..12 {
        ucp.tag(widget("b"), json!({"n": number.to_string()})).await.ok();
    }
    ci.delete(widget("b")).await.ok();
    ucp.put(format!("{G}/{AUTHORIZATION}/locks/l"), json!({"level": "CanNotDelete"})).await.ok();
    for scope in [G, P] {
        assert_eq!(told(ucp, scope, "principal=token:CI").await, "deleted:b created:a");
        assert_eq!(told(ucp, scope, "change=created&type=acme.shop/WIDGETS").await, "created:b created:a");
        assert_eq!(told(ucp, scope, "type=System.Authorization/roleAssignments").await, "created:ci");
        assert_eq!(told(ucp, scope, &format!("change=created&{after}")).await, "created:l created:b created:a");
        assert_eq!(told(ucp, scope, &format!("change=created&id={W}/b")).await, "created:b");
        assert_eq!(told(ucp, scope, "principal=nobody").await, "");

        let all = ucp.all(format!("{scope}/activity?$top=3")).await;
        let time = |entry: &Value| entry["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        let span = time(&all[9])..=time(&all[4]);
        let within = ucp.all(format!("{scope}/activity?$top=2&since={}&until={}", span.start(), span.end())).await;
        assert_eq!(within, all.iter().filter(|entry| span.contains(&time(entry))).cloned().collect::<Vec<_>>());
    }
    assert_eq!(told(ucp, P, "until=2020-01-01").await, "");
    for (query, cause) in [
        ("since=yesterday", "'since'"),
        ("change=moved", "'moved'"),
        ("since=2027-01-02&until=2027-01-01", "later"),
        ("$skipToken=6162", "skipToken"),
        ("id=/planes/radius/other", "must lie in"),
    ] {
        ucp.get(format!("{P}/activity?{query}")).await.is(400).says(cause);
    }
    ucp.get(format!("{G}x/activity")).await.is(404);
}

#[tokio::test]
async fn records_are_shown_without_secrets_to_those_who_may_read_them() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let reader = ucp.principal("reader", "Reader", G).await;
    let actions = json!({"actions": ["Acme.Shop/widgets/read"]});
    ucp.put(format!("{G}/{AUTHORIZATION}/roleDefinitions/widgets"), actions).await.ok();
    let narrow = ucp.principal("narrow", "widgets", G).await;
    let hook = json!({"url": format!("{}/hunter2", provider.url), "secret": crate::webhooks::SECRET});
    ucp.create(widget("a")).await.ok();
    ucp.put(format!("{G}/providers/System.Events/subscriptions/hook"), hook).await.ok();
    ucp.put(format!("{SHOP}/locations/west"), json!({"address": provider.url, "token": "hunter2"})).await.ok();

    assert_eq!(told(&narrow, P, "").await, "created:a");
    assert_eq!(told(&reader, P, "").await, "created:a created:narrow created:widgets created:reader created:g1");
    let all = ucp.get(format!("{P}/activity")).await.says("subscriptions/hook").says("tokens/narrow").text;
    assert!(["hunter2", "whsec_", "hash"].iter().all(|secret| !all.contains(secret)), "{all}");

    ucp.delete(format!("{P}/{AUTHORIZATION}/tokens/narrow")).await.ok();
    let revoked = ucp.all(format!("{G}/activity?change=deleted")).await;
    assert_eq!(revoked[0]["before"]["properties"]["principal"], "token:narrow");
}

#[tokio::test]
async fn a_deleted_group_keeps_its_activity_from_its_successor() {
    let Stage { ucp, .. } = &Stage::new().await;
    let owner = ucp.principal("owner", "Owner", G).await;
    ucp.create(widget("a")).await.ok();
    ucp.outcome(&owner.delete(format!("{G}?cascade=true")).await.is(202)).await;
    assert_eq!(told(ucp, G, "principal=token:owner").await, "deleted:g1 deleted:owner deleted:a updated:g1");
    ucp.create(G).await.ok();
    let successor = ucp.principal("successor", "Owner", G).await;
    assert_eq!(told(&successor, G, "").await, "created:successor created:g1");
}

#[tokio::test]
async fn it_outlasts_the_feed_until_its_own_retention_ends() {
    let Stage { ucp, .. } = &Stage::with(&["--history-retention", "1s"]).await;
    ucp.create(widget("a")).await.ok();
    let cursor = ucp.get(format!("{G}/resources")).await.body["cursor"].take();
    ucp.create(widget("b")).await.ok();
    eventually!(ucp.get(format!("{G}/changes?after={}", cursor.as_str().unwrap())).await.status == 410);
    assert_eq!(told(ucp, G, "").await, "created:b created:a created:g1");

    let Stage { ucp, .. } = &Stage::with(&["--activity-retention", "1s"]).await;
    ucp.create(widget("a")).await.ok();
    eventually!(told(ucp, P, "").await.is_empty());
    assert_eq!(ucp.all(format!("{G}/changes?after=0")).await.len(), 1);
}

#[tokio::test]
async fn the_command_lists_and_follows_it() {
    let stage = Stage::new().await;
    let ucp = &stage.ucp;
    let ci = ucp.principal("ci", "Contributor", G).await;
    ci.tag(widget("a"), json!({"env": "test"})).await.ok();
    ci.tag(widget("a"), json!({"env": "prod"})).await.ok();
    let listed = stage.cli("activity --since 1h --by token:ci --change updated -g g1").await.unwrap();
    assert_eq!(listed.lines().count(), 2, "{listed}");
    assert!(listed.contains("g1/Acme.Shop/widgets/a") && listed.contains("tags.env: test -> prod"), "{listed}");
    let roles = stage.cli("activity --type System.Authorization/roleAssignments").await.unwrap();
    assert!(roles.contains("principal=token:ci, role=Contributor"), "{roles}");
    assert_eq!(stage.cli("activity --until 7d -o json").await.unwrap().trim(), "[]");
    assert!(stage.cli("activity --since Tuesday").await.unwrap_err().contains("an age such as"));

    let mut command = stage.command(env!("CARGO_BIN_EXE_ucp"));
    command.args(["activity", "--watch", "--since", "1h", "--by", "token:ci"]);
    let watcher = Process::start(command);
    eventually!(watcher.log().contains("updated"));
    ci.delete(widget("a")).await.ok();
    eventually!(watcher.log().contains("deleted"));
    assert_eq!(watcher.log().matches("token:ci").count(), 3, "{}", watcher.log());
}

#[tokio::test]
async fn after_races_each_entry_begins_where_the_last_ended_and_the_counts_agree() {
    let stage = Stage::new().await;
    let ucp = &stage.ucp;
    let other = if stage.database.starts_with("postgres") { Some(stage.another_replica().await) } else { None };
    let apis: Vec<&Api> = std::iter::once(ucp).chain(&other).map(|replica| &replica.api).collect();
    crate::feed::replay_equals_inventory(&apis).await;

    let mut latest = std::collections::BTreeMap::new();
    for entry in ucp.all(format!("{G}/activity?type=Acme.Shop/widgets")).await.into_iter().rev() {
        let previous = latest.insert(entry["id"].as_str().unwrap().to_owned(), entry["after"].clone());
        assert_eq!(entry["before"], previous.unwrap_or_default());
    }
    let items = ucp.items().await;
    assert_eq!(latest.into_values().filter(|item| !item.is_null()).collect::<Vec<_>>(), items);
    assert_eq!(
        ucp.all(format!("{P}/resources/counts?by=state")).await,
        [json!({"key": "Succeeded", "count": items.len()})]
    );
}
