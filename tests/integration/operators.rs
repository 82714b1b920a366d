//! The watcher, the controller and the example operator.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ucp::operator::{self, Action, Controller, WatchEvent, Watcher};

use crate::eventually;
use crate::harness::*;

#[derive(Debug, serde::Deserialize)]
struct Widget {
    size: u32,
}

/// `cargo test` builds the examples beside the binary.
pub fn example(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_BIN_EXE_ucp")).with_file_name("examples").join(name)
}

async fn told(watcher: &mut Watcher<Widget>) -> String {
    loop {
        break match watcher.next().await {
            Ok(WatchEvent::Added(widget)) => format!("added {}={}", widget.name, widget.properties.size),
            Ok(WatchEvent::Updated(widget)) => format!("updated {}={}", widget.name, widget.properties.size),
            Ok(WatchEvent::Deleted(widget)) => format!("deleted {}", widget.name),
            Ok(WatchEvent::Synced) => "synced".into(),
            Err(_) => continue,
        };
    }
}

#[tokio::test]
async fn a_watcher_resumes_and_lists_again_when_the_feed_has_moved_on() {
    let Stage { ucp, .. } = &mut Stage::with(&["--history-retention", "1s"]).await;
    ucp.put(widget("a"), json!({"size": 1})).await.ok();
    ucp.put(widget("odd"), json!({"size": "large"})).await.ok();
    let mut watcher = Watcher::new(operator::Api::new(&ucp.client(), "Acme.Shop/widgets", VERSION));
    assert_eq!([told(&mut watcher).await, told(&mut watcher).await], ["added a=1", "synced"]);
    ucp.put(widget("a"), json!({"size": 2})).await.ok();
    assert_eq!(told(&mut watcher).await, "updated a=2");

    ucp.restart().await;
    let cursor = ucp.get(format!("{P}/resources")).await.body["cursor"].take();
    ucp.delete(widget("a")).await.ok();
    eventually!(ucp.get(format!("{P}/changes?after={}", cursor.as_str().unwrap())).await.status == 410);
    assert_eq!([told(&mut watcher).await, told(&mut watcher).await], ["deleted a", "synced"]);
    assert!(watcher.cache().all().is_empty());
}

#[tokio::test]
async fn a_controller_coalesces_changes_retries_and_requeues() {
    let Stage { ucp, .. } = &Stage::new().await;
    let (calls, permits) = (Arc::new(Mutex::new(Vec::new())), Arc::new(tokio::sync::Semaphore::new(0)));
    let controller = Controller::<Widget>::new(operator::Api::new(&ucp.client(), "Acme.Shop/widgets", VERSION));
    let (cache, seen, gate) = (controller.cache(), calls.clone(), permits.clone());
    tokio::spawn(controller.run(move |widget| {
        seen.lock().push(widget.properties.size);
        let (call, gate) = (seen.lock().len(), gate.clone());
        async move {
            match call {
                1 => gate.acquire().await.map(|_| Action::Done).map_err(|_| "closed"),
                2 => Err("not yet"),
                3 => panic!("a bug in the operator"),
                4 => Ok(Action::RequeueAfter(Duration::from_millis(50))),
                _ => Ok(Action::Done),
            }
        }
    }));
    for size in 1..=5 {
        ucp.put(widget("a"), json!({"size": size})).await.ok();
        eventually!(
            cache.get(&widget("a").parse().unwrap()).is_some_and(|widget| widget.properties.size == size)
                && !calls.lock().is_empty()
        );
    }
    assert_eq!(*calls.lock(), [1]);
    permits.add_permits(1);
    eventually!(*calls.lock() == [1, 5, 5, 5, 5], "{:?}", calls.lock());
}

#[tokio::test]
async fn the_example_operator_converges_after_it_is_killed() {
    let stage = Stage::new().await;
    let (ucp, page) = (&stage.ucp, |n: u32| format!("{G}/providers/Acme.Web/pages/p{n}"));
    stage
        .cli(concat!("provider register -f ", env!("CARGO_MANIFEST_DIR"), "/examples/operator/pages.yaml"))
        .await
        .unwrap();
    let mut command = stage.command(example("operator"));
    command.arg("site");
    let mut operator = Process::start(command);
    stage.cli(r#"resource create Acme.Web/pages p0 -g g1 -p {"text":"first"}"#).await.unwrap();
    for n in 1..30 {
        ucp.put(page(n), json!({"text": "first"})).await.ok();
    }
    operator.kill();
    for n in 0..40 {
        if n % 2 == 0 {
            ucp.delete(page(n)).await.ok()
        } else {
            ucp.put(page(n), json!({"text": "second", "copies": 2})).await.ok()
        };
    }
    operator.restart();
    eventually!(ucp.operations().await.iter().all(|operation| operation["status"] == "Failed"));
    assert_eq!(
        ucp.items().await.iter().map(|item| item["provisioningState"].clone()).collect::<Vec<_>>(),
        vec![json!("Succeeded"); 20]
    );
    let files = std::fs::read_dir(stage.folder.path().join("site/g1"))
        .unwrap()
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    assert_eq!(files.collect::<Vec<_>>(), vec!["second\nsecond\n"; 20]);
    assert_eq!(ucp.get(page(1)).await.body["properties"]["status"]["bytes"], 14);
    stage.cli("group delete g1 --yes").await.unwrap();
    assert_eq!(std::fs::read_dir(stage.folder.path().join("site/g1")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_watcher_follows_its_clients_subscription_or_the_whole_plane() {
    use crate::subscriptions::{OTHER, team, widget_in};
    let Stage { ucp, .. } = &Stage::new().await;
    team(ucp, S, "Contributor").await.put(widget_in(S, "a"), json!({"size": 1})).await.ok();
    let other = team(ucp, OTHER, "Contributor").await;
    let watch = |client| Watcher::new(operator::Api::new(&client, "Acme.Shop/widgets", VERSION));
    let mut of_team = watch(ucp.client().in_subscription("pay").unwrap());
    let mut of_plane = watch(ucp.client());
    for watcher in [&mut of_team, &mut of_plane] {
        assert_eq!([told(watcher).await, told(watcher).await], ["added a=1", "synced"]);
    }
    other.put(widget_in(OTHER, "b"), json!({"size": 2})).await.ok();
    assert_eq!(told(&mut of_plane).await, "added b=2");
    ucp.delete(widget_in(S, "a")).await.ok();
    assert_eq!(told(&mut of_team).await, "deleted a");
}
