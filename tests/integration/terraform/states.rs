//! States that are locked, lost, not saved, or written by an earlier release.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::*;

/// What an `http` backend holds, by path.
#[derive(Default)]
struct Store {
    states: BTreeMap<String, Value>,
    lock: Option<Value>,
    refuses_writes: bool,
}

/// Serves a module whose own `backend` block says where to lock, with a URL as its state key.
async fn on_http(stage: &Stage, module: &str) -> (Process, Arc<Mutex<Store>>) {
    let store = Arc::new(Mutex::new(Store::default()));
    let shared = store.clone();
    stage.provider.script(move |_, seen| {
        let mut store = shared.lock();
        match seen.method.as_str() {
            "GET" => return store.states.get(&seen.path).map_or(reply(404, &[], ""), |state| reply(200, &[], state)),
            "LOCK" => match &store.lock {
                Some(holder) => return reply(423, &[], holder),
                None => store.lock = Some(seen.body.clone()),
            },
            "UNLOCK" => store.lock = None,
            _ if store.refuses_writes => return reply(403, &[], ""),
            _ => drop(store.states.insert(seen.path.clone(), seen.body.clone())),
        }
        reply(200, &[], "")
    });
    let url = &stage.provider.url;
    let block = format!("backend \"http\" {{\n lock_address = \"{url}/lock\"\n unlock_address = \"{url}/lock\"\n}}");
    let backend = json!({"stateKey": "address", "config": {"address": "$.properties.state"}});
    let provider = serve(stage, &format!("terraform {{\n{block}\n}}\n{module}"), json!({"backend": backend})).await;
    (provider, store)
}

const RUNS_A_COMMAND: &str = r#"
variable "command" { default = "true" }
resource "terraform_data" "x" {
  provisioner "local-exec" { command = var.command }
}
"#;

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_state_that_was_not_saved_is_saved_by_the_next_run() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    stage.file("thing/acl/main.tf", "variable \"principals\" {}");
    let (_provider, store) = on_http(&stage, RUNS_A_COMMAND).await;
    let (ucp, journal) = (&stage.ucp, stage.file("journal", ""));
    let wanted = json!({"state": format!("{}/a", stage.provider.url), "command": format!("echo made >> {journal}")});
    store.lock().refuses_writes = true;
    assert_eq!(apply(ucp, "a", wanted.clone()).await["status"], "Failed");
    assert_eq!(destroy(ucp, "a").await["error"]["code"], "StateNotSaved");
    assert_eq!(ucp.post(format!("{THINGS}/a/plan")).await.is(200).body["changes"], json!([]));
    store.lock().refuses_writes = false;
    succeeds(ucp, "a", wanted).await;
    assert_eq!(std::fs::read_to_string(journal).unwrap(), "made\n");

    let locks = stage.provider.calls("LOCK", "").len();
    let granted = ucp.call("POST", format!("{THINGS}/a/updateAcl"), json!({"principals": ["ann"]})).await.is(202);
    assert_eq!(ucp.outcome(&granted).await.get("error"), None);
    assert!(stage.provider.calls("LOCK", "").len() > locks, "the acl folder has the module's backend block");
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_lost_state_stops_every_run_until_it_is_forgotten() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let (_provider, store) = on_http(&stage, RUNS_A_COMMAND).await;
    let ucp = &stage.ucp;
    let wanted = |name: &str| json!({"state": format!("{}/{name}", stage.provider.url)});
    succeeds(ucp, "a", wanted("a")).await;
    store.lock().states.clear();
    assert_eq!(apply(ucp, "a", wanted("a")).await["error"]["code"], "StateLost");
    assert_eq!(destroy(ucp, "a").await["error"]["code"], "StateLost");
    succeeds(ucp, "bystander", wanted("b")).await;
    ucp.post(format!("{THINGS}/a/forgetState")).await.is(200);
    assert_eq!(destroy(ucp, "a").await.get("error"), None);
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_killed_runs_lock_is_broken_and_anothers_only_on_request() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let (_provider, store) = on_http(&stage, RUNS_A_COMMAND).await;
    let (ucp, state) = (&stage.ucp, format!("{}/a", stage.provider.url));
    let killed = apply(ucp, "a", json!({"state": state, "command": "kill -9 $PPID"})).await;
    assert_eq!(killed["error"]["code"], "Interrupted", "{killed}");
    assert!(store.lock().lock.is_some());
    succeeds(ucp, "a", json!({"state": state})).await;

    store.lock().lock = Some(json!({"ID": "theirs", "Created": jiff::Timestamp::now()}));
    let refusal = apply(ucp, "a", json!({"state": state})).await["error"].take();
    assert!(refusal["message"].as_str().unwrap().contains("lockId theirs"), "{refusal}");
    ucp.call("POST", format!("{THINGS}/a/unlock"), json!({"lockId": "theirs"})).await.is(200);
    succeeds(ucp, "a", json!({"state": state})).await;
}

const HAS_A_SECRET: &str = r#"
variable "command" { default = "true" }
variable "word" {}
resource "terraform_data" "x" {
  triggers_replace = var.word
  provisioner "local-exec" { command = var.command }
}
output "secret" {
  value     = terraform_data.x.triggers_replace
  sensitive = true
}
"#;

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn secrets_are_those_of_a_run_that_outlived_the_provider() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let (mut provider, store) = on_http(&stage, HAS_A_SECRET).await;
    let (ucp, state) = (&stage.ucp, format!("{}/a", stage.provider.url));
    succeeds(ucp, "a", json!({"state": state, "word": "old"})).await;

    let hold = stage.folder.path().join("hold");
    let command = format!("touch {0}; while [ -e {0} ]; do sleep 0.05; done", hold.display());
    let accepted =
        ucp.put(format!("{THINGS}/a"), json!({"state": state, "word": "new", "command": command})).await.ok();
    eventually!(hold.exists());
    provider.signal(Signal::KILL);
    provider.ends().await;
    std::fs::remove_file(hold).unwrap();
    eventually!(store.lock().states["/a"]["outputs"]["secret"]["value"] == "new");
    provider.restart();
    eventually!(provider.log().matches("and serving").count() == 2);
    assert_eq!(ucp.outcome(&accepted).await["status"], "Failed");
    assert_eq!(ucp.post(format!("{THINGS}/a/listSecrets")).await.is(200).body, json!({"secret": "new"}));
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_backend_block_that_would_go_unused_is_refused() {
    let stage = Stage::new().await;
    let block = format!("terraform {{\n backend \"http\" {{ address = \"{}\" }}\n}}", stage.provider.url);
    let _provider = serve(&stage, &block, json!({})).await;
    stage.ucp.put(format!("{THINGS}/a"), json!({})).await.is(400).says("stateKey");
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_data_directory_of_0_1_0_still_works() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let home = "state/resources/261790fb23fad4364745e2158c99e0ac";
    stage.file(&format!("{home}/resource.json"), include_str!("data-0.1.0/resource.json"));
    let _provider = serve(&stage, include_str!("data-0.1.0/main.tf"), json!({})).await;
    let (ucp, thing) = (&stage.ucp, format!("{THINGS}/a"));
    let before = ucp.get(&thing).await.is(200).body["properties"].take();
    assert_eq!(destroy(ucp, "a").await["error"]["code"], "StateLost");

    stage.file(&format!("{home}/terraform.tfstate"), include_str!("data-0.1.0/terraform.tfstate"));
    succeeds(ucp, "a", before.clone()).await;
    assert_eq!(outputs(ucp, "a").await, before["outputs"]);
    assert_eq!(ucp.post(format!("{thing}/listSecrets")).await.body, json!({"pw": "first-secret"}));
    assert_eq!(destroy(ucp, "a").await.get("error"), None);
}
