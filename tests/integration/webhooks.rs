//! Deliveries to subscriptions.

use sqlx::{Connection, PgConnection, SqliteConnection};

use crate::eventually;
use crate::feed::summary;
use crate::harness::*;

pub const SECRET: &str = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5";

pub fn hook(scope: &str, name: &str) -> String {
    format!("{scope}/providers/System.Events/subscriptions/{name}")
}

pub fn received(receiver: &Mock) -> String {
    let mut events: Vec<_> = receiver.calls("POST", "").into_iter().map(|seen| seen.body).collect();
    events.dedup();
    summary(&events)
}

/// The number that a query of the server's database gives.
pub async fn number(database: &str, query: &'static str) -> i64 {
    if database.starts_with("sqlite:") {
        sqlx::query_scalar(query).fetch_one(&mut SqliteConnection::connect(database).await.unwrap()).await.unwrap()
    } else {
        sqlx::query_scalar(query).fetch_one(&mut PgConnection::connect(database).await.unwrap()).await.unwrap()
    }
}

const ASLEEP: &str = r#"SELECT count(*) FROM work WHERE state LIKE '%"is_asleep":true%'"#;

#[tokio::test]
async fn webhooks_do_no_work_for_events_that_they_do_not_want() {
    let Stage { ucp, database, .. } = &Stage::new().await;
    let (bystander, others) = (Mock::start().await, Mock::start().await);
    let elsewhere = format!("{P}/resourcegroups/elsewhere");
    ucp.create(&elsewhere).await.ok();
    for index in 0..10 {
        let plain = json!({"url": others.url, "secret": SECRET});
        ucp.put(hook(&elsewhere, &format!("idle{index}")), plain).await.is(201);
        let narrowed = json!({"url": others.url, "secret": SECRET, "scope": elsewhere});
        ucp.put(hook(P, &format!("idle{index}")), narrowed).await.is(201);
        let filtered = json!({"url": others.url, "secret": SECRET, "eventTypes": ["ucp.resource.deleted"]});
        ucp.put(hook(G, &format!("idle{index}")), filtered).await.is(201);
    }
    ucp.put(hook(G, "busy"), json!({"url": bystander.url, "secret": SECRET})).await.is(201);
    eventually!(number(database, ASLEEP).await == 31);

    // Claiming a job, or saving its progress, gives it a new version.
    let last_work = "SELECT max(version) FROM work WHERE key LIKE 'delivery:%/idle%'";
    let before = number(database, last_work).await;
    let mut expected = Vec::new();
    for index in 0..100 {
        ucp.create(widget(&format!("w{index}"))).await.ok();
        expected.push(format!("created:w{index}"));
    }
    eventually!(received(&bystander) == expected.join(" "), "{}", received(&bystander));
    eventually!(number(database, ASLEEP).await == 31);
    assert_eq!(number(database, last_work).await, before);
    assert_eq!(bystander.calls("POST", "").len(), 100);
    assert_eq!(received(&others), "");
}

#[tokio::test]
async fn a_sleeping_webhook_outlasts_the_history_and_tells_of_its_groups_end() {
    let Stage { ucp, database, .. } = &Stage::with(&["--history-retention", "4s", "--activity-retention", "4s"]).await;
    let receiver = Mock::start().await;
    let deletions = json!({"url": receiver.url, "secret": SECRET, "eventTypes": ["ucp.resource.deleted"]});
    ucp.put(hook(G, "h"), deletions).await.is(201);
    eventually!(number(database, ASLEEP).await == 1);
    ucp.create(widget("a")).await.ok();
    ucp.create(widget("b")).await.ok();
    eventually!(number(database, "SELECT count(*) FROM events").await == 0);
    ucp.delete(widget("a")).await.ok();
    eventually!(received(&receiver) == "deleted:a");
    assert_eq!(ucp.get(hook(G, "h")).await.body["properties"]["status"]["lastError"], Value::Null);

    ucp.outcome(&ucp.delete(format!("{G}?cascade=true")).await).await;
    eventually!(received(&receiver) == "deleted:a deleted:b");
    eventually!(number(database, "SELECT count(*) FROM work WHERE lane = 'delivery'").await == 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_replica_wakes_a_webhook_when_the_dispatchers_has_died() {
    let postgres = Postgres::start();
    let stage = Stage::on(Some(&postgres.url()), &[], &[]).await;
    let receiver = Mock::start().await;
    stage.ucp.put(hook(G, "h"), json!({"url": receiver.url, "secret": SECRET})).await.is(201);
    let survivor = stage.another_replica().await;
    survivor.create(widget("a")).await.ok();
    eventually!(received(&receiver) == "created:a");
    eventually!(number(&stage.database, ASLEEP).await == 1);
    drop(stage.ucp);
    survivor.create(widget("b")).await.ok();
    survivor.create(widget("c")).await.ok();
    eventually!(received(&receiver) == "created:a created:b created:c", "{}", received(&receiver));
}

#[tokio::test]
async fn deliveries_come_in_order_through_failures_and_a_crash() {
    let Stage { ucp, .. } = &mut Stage::new().await;
    let (flaky, hanging, choosy) = (Mock::start().await, Mock::start().await, Mock::start().await);
    flaky.script(|_, _| error(500, "Oops"));
    hanging.script(|_, _| Act::Held(Gate::default(), Act::Drop.into()));
    ucp.create(widget("before")).await.ok();
    for (name, receiver) in [("flaky", &flaky), ("hanging", &hanging)] {
        assert!(
            !ucp.put(hook(P, name), json!({"url": receiver.url, "secret": SECRET})).await.is(201).text.contains(SECRET)
        );
    }
    let filters = json!({"url": choosy.url, "secret": SECRET, "scope": widget("b"), "resourceTypes": ["acme.shop/widgets"], "eventTypes": ["ucp.resource.created"]});
    ucp.put(hook(G, "choosy"), filters).await.ok();
    for name in ["a", "b", "b/parts/p", "b"] {
        ucp.create(widget(name)).await.ok();
    }
    eventually!(received(&choosy) == "created:b");
    eventually!(ucp.get(hook(P, "flaky")).await.body["properties"]["status"]["failedAttempts"] == 2);
    assert!(!ucp.get(hook(P, "")).await.says("answered 500").text.contains(SECRET));
    ucp.restart().await;
    flaky.behave();
    eventually!(received(&flaky) == "created:a created:b created:p updated:b", "{}", received(&flaky));
    assert_eq!(received(&choosy), "created:b");
    assert_eq!(flaky.calls("POST", "")[0].header("webhook-id"), flaky.calls("POST", "")[1].header("webhook-id"));
}

#[tokio::test]
async fn redirects_are_not_followed_and_bad_subscriptions_are_refused() {
    let Stage { ucp, .. } = &Stage::new().await;
    let (receiver, bystander) = (Mock::start().await, Mock::start().await);
    let elsewhere = bystander.url.clone();
    receiver.script(move |_, _| reply(307, &[("location", &elsewhere)], ""));
    ucp.put(hook(G, "h"), json!({"url": receiver.url})).await.is(400).says("secret");
    ucp.put(hook(G, "h"), json!({"url": "file:///x", "secret": SECRET})).await.is(400).says("url");
    ucp.put(hook(G, "h"), json!({"url": receiver.url, "secret": SECRET, "scope": P})).await.is(400).says("scope");
    ucp.put(hook(G, "h"), json!({"url": receiver.url, "secret": SECRET})).await.is(201);
    ucp.create(widget("a")).await.ok();
    eventually!(ucp.get(hook(G, "h")).await.text.contains("answered 307"));
    assert!(bystander.state().log.is_empty());
}

#[tokio::test]
async fn a_groups_subscription_tells_of_its_end_and_of_no_later_group() {
    let (Stage { ucp, .. }, receiver) = (&Stage::new().await, Mock::start().await);
    let gate = receiver.hold_first("POST", false);
    ucp.put(hook(G, "h"), json!({"url": receiver.url, "secret": SECRET})).await.is(201);
    ucp.create(widget("a")).await.ok();
    ucp.outcome(&ucp.delete(format!("{G}?cascade=true")).await).await;
    ucp.create(G).await.ok();
    ucp.create(widget("later")).await.ok();
    ucp.put(hook(G, "marker"), json!({"url": receiver.url, "secret": SECRET})).await.is(201);
    gate.release();
    eventually!(received(&receiver) == "created:a deleted:a");
    ucp.create(widget("last")).await.ok();
    eventually!(received(&receiver) == "created:a deleted:a created:last", "{}", received(&receiver));
}

#[tokio::test]
async fn a_receiver_that_was_down_hears_nothing_of_a_group_that_came_and_went_since() {
    let (Stage { ucp, .. }, receiver) = (&Stage::new().await, Mock::start().await);
    receiver.script(|_, _| error(500, "Down"));
    ucp.put(hook(G, "h"), json!({"url": receiver.url, "secret": SECRET})).await.is(201);
    for name in ["first", "second"] {
        ucp.create(widget(name)).await.ok();
        ucp.outcome(&ucp.delete(format!("{G}?cascade=true")).await).await;
        ucp.create(G).await.ok();
    }
    ucp.put(hook(G, "h"), json!({"url": receiver.url, "secret": SECRET})).await.is(201);
    receiver.behave();
    eventually!(received(&receiver) == "created:first deleted:first", "{}", received(&receiver));
    ucp.create(widget("third")).await.ok();
    eventually!(received(&receiver) == "created:first deleted:first created:third", "{}", received(&receiver));
}

#[tokio::test]
async fn only_an_owner_of_the_plane_aims_at_loopback() {
    let (Stage { ucp, .. }, receiver) = (&Stage::new().await, Mock::start().await);
    let (of_group, of_plane) = (ucp.principal("team", "Owner", G).await, ucp.principal("platform", "Owner", P).await);
    for url in [receiver.url.clone(), receiver.url.replace("127.0.0.1", "localhost")] {
        let webhook = json!({"url": url, "secret": SECRET, "privateNetworks": true});
        of_group.put(hook(G, "h"), webhook.clone()).await.refused(403, "AuthorizationFailed").says("private");
        of_plane.put(hook(G, "h"), webhook).await.ok();
    }
    ucp.create(widget("a")).await.ok();
    eventually!(received(&receiver) == "created:a");
    assert!(receiver.calls("POST", "")[0].header("user-agent").starts_with("ucp/"));
}

#[tokio::test]
async fn a_410_stops_deliveries_until_the_webhook_is_saved_again() {
    let (Stage { ucp, .. }, receiver) = (&Stage::new().await, Mock::start().await);
    receiver.script(|_, _| reply(410, &[], ""));
    ucp.put(hook(G, "h"), json!({"url": receiver.url, "secret": SECRET})).await.is(201);
    ucp.create(widget("a")).await.ok();
    eventually!(ucp.get(hook(G, "h")).await.body["properties"]["status"]["stopped"] == true);
    receiver.behave();
    ucp.create(widget("b")).await.ok();
    ucp.put(hook(G, "h"), json!({"url": receiver.url})).await.is(200);
    eventually!(received(&receiver) == "created:a created:b");
    assert_eq!(receiver.calls("POST", "").len(), 3);
}

#[tokio::test]
async fn a_type_may_be_a_pattern_and_commands_mind_the_resource_that_a_webhook_is_for() {
    let stage = Stage::new().await;
    let receiver = Mock::start().await;
    let create = async |flags: String| stage.cli(&format!("webhook create h --url {} {flags}", receiver.url)).await;
    assert!(create("-g g1 -t Acme.Shop".into()).await.unwrap_err().contains("Acme.Shop/*"));
    create(format!("--scope {} -t acme.shop/*", widget("a"))).await.unwrap();
    stage.ucp.create(widget("a")).await.ok();
    eventually!(receiver.calls("POST", "").len() == 1);

    assert!(create(format!("--scope {} -t acme.shop/*", widget("b"))).await.unwrap_err().contains("scope"));
    assert!(stage.cli("webhook list -g g1").await.unwrap().contains("widgets/a"));
    assert_eq!(stage.cli(&format!("webhook list --scope {} -o name", widget("b"))).await.unwrap(), "");
    stage.cli(&format!("webhook delete h --scope {}", widget("b"))).await.unwrap_err();
    stage.cli(&format!("webhook delete h --scope {}", widget("a"))).await.unwrap();
}
