//! The change feed.

use std::collections::BTreeMap;

use futures_util::future::join_all;

use crate::eventually;
use crate::harness::*;

pub fn summary(events: &[Value]) -> String {
    let one = |event: &Value| {
        format!("{}:{}", &event["type"].as_str().unwrap()[13..], event["data"]["name"].as_str().unwrap())
    };
    events.iter().map(one).collect::<Vec<_>>().join(" ")
}

/// Reads a stream until it has these words.
pub async fn read_until(stream: &mut reqwest::Response, words: &str) -> String {
    let mut text = String::new();
    while !text.contains(words) {
        text += &String::from_utf8_lossy(&stream.chunk().await.unwrap().expect("the stream goes on"));
    }
    text
}

#[tokio::test]
async fn events_say_who_asked_and_history_outlives_the_resource() {
    let stage = Stage::new().await;
    let ucp = &stage.ucp;
    ucp.create(format!("{G}0")).await.ok();
    ucp.create(widget("old")).await.ok();
    let cursor = ucp.get(format!("{G}/resources")).await.body["cursor"].as_str().unwrap().to_owned();
    let other = ucp.principal("ci", "Contributor", G).await.with("x-ms-correlation-request-id", "run-7");
    for _ in 0..2 {
        ucp.put(widget("a"), json!({"v": 1})).await.ok();
        ucp.put(widget("a"), json!({"v": 2})).await.ok();
        ucp.create(format!("{G}0/providers/Acme.Shop/widgets/elsewhere")).await.ok();
        other.delete(widget("a")).await.ok();
    }
    ucp.create(widget("a")).await.ok();
    let events = ucp.all(format!("{G}/changes?after={cursor}&$top=2")).await;
    assert_eq!(summary(&events), "created:a updated:a deleted:a created:a updated:a deleted:a created:a");
    assert_eq!((&events[2]["principal"], &events[2]["correlationid"]), (&json!("token:ci"), &json!("run-7")));
    assert_ne!(events[0]["data"]["changedTime"], events[1]["data"]["changedTime"]);
    for top in [1, 2, 100] {
        let history = ucp.all(format!("{P}/history?resourceId={W}/A&$top={top}")).await;
        assert_eq!(history, events.iter().rev().cloned().collect::<Vec<_>>());
    }
    let printed = stage.cli("resource history Acme.Shop/widgets a -g g1").await.unwrap();
    assert!(
        printed.lines().nth(2).unwrap().split_whitespace().skip(1).eq(["deleted", "Succeeded", "token:ci", "run-7"]),
        "{printed}"
    );
}

#[tokio::test]
async fn a_stream_resumes_from_the_last_event_id() {
    let Stage { ucp, .. } = &Stage::new().await;
    let open = async |api: Api| {
        api.with("accept", "text/event-stream").request("GET", &format!("{G}/changes?after=0")).send().await.unwrap()
    };
    let mut stream = open(ucp.api.clone()).await;
    ucp.create(widget("first")).await.ok();
    let text = read_until(&mut stream, "widgets/first").await;
    let last = text.lines().rev().find_map(|line| line.strip_prefix("id: ")).unwrap();
    ucp.create(widget("second")).await.ok();
    let text = read_until(&mut open(ucp.with("last-event-id", last)).await, "widgets/second").await;
    assert!(!text.contains("widgets/first"), "{text}");
}

#[tokio::test]
async fn a_cursor_that_is_too_old_is_gone() {
    let Stage { ucp, .. } = &Stage::with(&["--history-retention", "1s"]).await;
    ucp.create(widget("a")).await.ok();
    eventually!(ucp.get(format!("{G}/changes?after=0")).await.status == 410);
    let cursor = ucp.get(format!("{G}/resources")).await.body["cursor"].take();
    ucp.get(format!("{G}/changes?after={}", cursor.as_str().unwrap())).await.is(200);
    ucp.get(format!("{G}/changes?after=999999")).await.refused(410, "CursorExpired");
    ucp.get(format!("{G}/changes?after=x")).await.is(400);
}

/// Lists and follows while writers race; the events alone must lead to the final inventory.
pub async fn replay_equals_inventory(apis: &[&Api]) {
    let writer = async |number: usize| {
        let mut rng = fastrand::Rng::with_seed(number as u64);
        for round in 0..40 {
            let (api, target) = (apis[rng.usize(..apis.len())], widget(&format!("w{}", rng.u32(..30))));
            if rng.u32(..4) == 0 {
                api.delete(target).await.ok()
            } else {
                api.tag(target, json!({"v": format!("{number}.{round}")})).await.ok()
            };
        }
    };
    let write = async {
        join_all((0..9).map(writer)).await;
        eventually!(apis[0].operations().await.is_empty());
        apis[0].create(widget("the-end")).await.ok();
    };
    let follow = async |api: &&Api| {
        eventually!(api.items().await.len() > 5);
        let (client, group) = (api.client(), G.parse().unwrap());
        let mut pages = client.pages::<ucp::Item>(format!("{G}/resources?$top=3"));
        let mut copy: BTreeMap<_, _> =
            pages.all().await.unwrap().into_iter().map(|item| (item.name.clone(), item)).collect();
        let mut changes = client.changes(&group, pages.cursor().unwrap());
        while !copy.contains_key("the-end") {
            let event = changes.next().await.unwrap();
            if event.change == ucp::Change::Deleted {
                copy.remove(&event.data.name)
            } else {
                copy.insert(event.data.name.clone(), event.data)
            };
        }
        json!(copy.into_values().collect::<Vec<_>>())
    };
    for copy in tokio::join!(write, join_all(apis.iter().map(follow))).1 {
        assert_eq!(copy, json!(apis[0].items().await));
    }
}

#[tokio::test]
async fn listing_and_then_following_leaves_no_gap() {
    replay_equals_inventory(&[&Stage::new().await.ucp]).await;
}

async fn cursor(ucp: &Api) -> String {
    ucp.get(format!("{G}/resources")).await.body["cursor"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_cursor_from_before_a_type_was_hidden_or_shown_is_gone() {
    let Stage { ucp, .. } = &Stage::new().await;
    ucp.create(widget("a")).await.ok();
    for tracked in [false, true] {
        let changes = format!("{G}/changes?after={}", cursor(ucp).await);
        let mut stream = ucp.with("accept", "text/event-stream").request("GET", &changes).send().await.unwrap();
        ucp.put(format!("{SHOP}/resourcetypes/widgets"), json!({"tracked": tracked})).await.ok();
        ucp.get(&changes).await.refused(410, "CursorExpired");
        while stream.chunk().await.unwrap().is_some() {}
        ucp.get(format!("{G}/changes?after={}", cursor(ucp).await)).await.is(200);
    }
}

#[tokio::test]
async fn a_cursor_from_after_a_restored_backup_is_gone() {
    let Stage { ucp, folder, .. } = &mut Stage::on(None, &[], &[]).await;
    let copy = |from: &str, to: &str| {
        for suffix in ["", "-wal"] {
            std::fs::copy(folder.path().join(from.to_owned() + suffix), folder.path().join(to.to_owned() + suffix))
                .unwrap();
        }
    };
    let before = cursor(ucp).await;
    ucp.process.signal(rustix::process::Signal::STOP);
    copy("ucp.db", "backup");
    ucp.process.signal(rustix::process::Signal::CONT);
    ucp.create(widget("lost")).await.ok();
    let after = cursor(ucp).await;
    ucp.process.kill();
    copy("backup", "ucp.db");
    ucp.restart().await;
    for name in ["a", "b", "c"] {
        ucp.create(widget(name)).await.ok();
    }
    ucp.get(format!("{G}/changes?after={after}")).await.refused(410, "CursorExpired");
    assert_eq!(summary(&ucp.all(format!("{G}/changes?after={before}")).await), "created:a created:b created:c");
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_clock_that_steps_back_stalls_no_monitor_and_hides_no_event() {
    let offset = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&offset, "+0").unwrap();
    let library = run(std::process::Command::new("faketime").args(["now", "printenv", "LD_PRELOAD"])).await.unwrap();
    let environment = [
        ("LD_PRELOAD", library.trim()),
        ("FAKETIME_TIMESTAMP_FILE", offset.path().to_str().unwrap()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    let Stage { ucp, provider, .. } = &Stage::on(None, &[], &environment).await;
    let reader = ucp.principal("reader", "Reader", G).await;
    provider.asynchronous("location", "1");
    ucp.create(widget("a")).await.is(202);
    std::fs::write(&offset, "-1h").unwrap();
    ucp.create(widget("b")).await.is(202);
    provider.state().finish("Succeeded");
    ucp.settles("a:Succeeded b:Succeeded").await;
    let items = ucp.items().await;
    assert!(items[1]["createdTime"].as_str() < items[0]["createdTime"].as_str(), "the clock did step back");
    assert_eq!(reader.all(format!("{G}/changes?after=0")).await.len(), 4);
}

#[tokio::test]
async fn a_custom_role_follows_a_group_through_its_deletion_and_return() {
    let Stage { ucp, .. } = &Stage::new().await;
    ucp.register("Acme.Kinds", None, json!({"notes": {}})).await;
    let role = format!("{P}/providers/System.Authorization/roleDefinitions/noter");
    ucp.put(role, json!({"actions": ["Acme.Kinds/*/read"]})).await.ok();
    let follower = ucp.principal("follower", "noter", P).await;
    let after = cursor(ucp).await;
    ucp.create(widget("hidden")).await.ok();
    ucp.create(format!("{G}/providers/Acme.Kinds/notes/n")).await.ok();
    ucp.outcome(&ucp.delete(format!("{G}?cascade=true")).await.is(202)).await;

    let changes = format!("{G}/changes?after={after}");
    let mut stream = follower.with("accept", "text/event-stream").request("GET", &changes).send().await.unwrap();
    read_until(&mut stream, "deleted").await;
    let first = follower.get(format!("{changes}&$top=1")).await.is(200).body;
    let last = follower.get(first["nextLink"].as_str().unwrap()).await.is(200).body;
    assert_eq!((summary(last["value"].as_array().unwrap()), &last["nextLink"]), ("deleted:n".into(), &Value::Null));

    ucp.create(G).await.ok();
    let seen = follower.get(format!("{P}/changes?after={after}")).await.is(200).body;
    assert_eq!(summary(seen["value"].as_array().unwrap()), "created:n deleted:n");
}
