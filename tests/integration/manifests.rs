//! Manifests: trying one, a folder of them, and the children and actions of their types.

use futures_util::{StreamExt, stream};

use crate::harness::*;

fn notes(maximum: u32) -> Value {
    let fields = json!({"size": {"type": "integer", "maximum": maximum}, "key": {"type": "string", "writeOnly": true}});
    let versions = json!({VERSION: {"schema": {"type": "object", "properties": fields}}});
    json!({"namespace": "Acme.Notes", "types": {"notes": {"apiVersions": versions}}})
}

fn note(name: &str) -> String {
    format!("{G}/providers/Acme.Notes/notes/{name}")
}

async fn register(stage: &Stage, manifest: Value, flags: &str) -> Result<String, String> {
    stage.cli(&format!("provider register -f {}{flags}", stage.file("manifest.json", manifest.to_string()))).await
}

#[tokio::test]
async fn a_dry_run_shows_the_changes_and_every_misfit_and_changes_nothing() {
    let stage = Stage::new().await;
    let Stage { ucp, .. } = &stage;
    assert!(register(&stage, notes(10), " --dry-run").await.unwrap().contains("+ notes 2025-01-01"));
    ucp.get(format!("{P}/providers/Acme.Notes")).await.is(404);
    register(&stage, notes(10), "").await.unwrap();
    assert!(register(&stage, notes(10), " --dry-run").await.unwrap().contains("0 changes"));

    let create = async |n: u32| {
        drop(ucp.put(note(&format!("N{n:03}")), json!({"size": if n == 509 { 9 } else { 1 }})).await.ok())
    };
    stream::iter(0..520).for_each_concurrent(16, create).await;
    ucp.put(note("Big"), json!({"size": 9})).await.ok();
    let printed = register(&stage, notes(5), " --dry-run").await.unwrap();
    assert!(printed.contains("~ notes 2025-01-01: schema.properties.size.maximum from 10 to 5"), "{printed}");
    assert!(printed.contains("notes/Big in 2025-01-01") && printed.contains("at most 5"), "{printed}");
    let plan: Value = serde_json::from_str(&register(&stage, notes(5), " --dry-run -o json").await.unwrap()).unwrap();
    assert_eq!(texts(each(&plan["misfits"]), "id"), [note("Big"), note("N509")]);
    ucp.put(note("later"), json!({"size": 9})).await.ok();

    let widgets = json!({"apiVersions": {VERSION: {"schema": {"required": ["size"]}}}});
    let outside = json!({"namespace": "Acme.Shop", "types": {"widgets": widgets}});
    assert!(register(&stage, outside, " --dry-run").await.unwrap().contains("their provider holds them"));
}

#[tokio::test]
async fn a_schema_is_tried_only_on_what_the_caller_may_see() {
    let stage = Stage::new().await;
    let Stage { ucp, .. } = &stage;
    register(&stage, notes(10), "").await.unwrap();
    ucp.put(note("open"), json!({"size": 9})).await.ok();
    ucp.put(note("secret"), json!({"key": "hunter2"})).await.ok();
    let registration = SHOP.replace("Shop", "Notes");
    let author = ucp.principal("author", "Owner", &registration).await;
    let target = format!("{registration}/resourcetypes/notes/apiversions/{VERSION}/listMisfits");
    let guess = json!({"schema": {"properties": {"size": {"maximum": 1}, "key": {"pattern": "^a"}}}});
    let ask = async |caller: &Api| {
        let page = caller.call("POST", &target, guess.clone()).await.is(200).body;
        (each(&page["value"]).count(), page["unchecked"].as_u64().unwrap())
    };
    assert_eq!(ask(&author).await, (0, 2));
    let reader = json!({"principal": "token:author", "role": "Reader"});
    ucp.put(format!("{G}/providers/System.Authorization/roleAssignments/reads"), reader).await.ok();
    assert_eq!(ask(&author).await, (1, 1));
    assert_eq!(ask(ucp).await, (2, 0));
    ucp.call("POST", &target, json!({"schema": {"type": "nothing"}})).await.is(400).says("not a usable JSON Schema");
}

#[tokio::test]
async fn a_folder_is_registered_before_the_first_request_and_only_once() {
    let mut stage = Stage::new().await;
    stage.ucp.process.kill();
    stage.file("folder/notes.JSON", notes(10).to_string());
    stage.file("folder/more.yml", "namespace: Acme.Notes\r\ntypes: {pins: {apiVersions: {v1: {schema: {}}}}}\r\n");
    stage.file("folder/pins.svg", r#"<svg xmlns="http://www.w3.org/2000/svg"/>"#);
    stage.file("folder/.hidden.yaml", "broken");
    let folder = stage.file("folder/README.md", "words").replace("/README.md", "");
    let location = SHOP.replace("Shop", "Notes") + "/locations/global";

    let mut ucp = Replica::start(&stage.database, &["--manifests", &folder], &[]).await;
    ucp.create(note("first")).await.ok();
    let summary = ucp.get(format!("{P}/providers/Acme.Notes")).await.body;
    assert!(summary["resourceTypes"]["pins"]["iconHash"].is_string(), "{summary}");
    let etag = ucp.get(&location).await.header("etag").to_owned();
    ucp.restart().await;
    assert_eq!(ucp.get(&location).await.header("etag"), etag);

    let lock = SHOP.replace("Shop", "Notes") + "/providers/System.Authorization/locks/frozen";
    ucp.put(&lock, json!({"level": "ReadOnly"})).await.ok();
    stage.file("folder/notes.JSON", notes(5).to_string());
    ucp.restart().await;
    ucp.get(G).await.is(200);
    assert!(ucp.process.prints("a manifest was not registered").await.contains("ScopeLocked"));
    ucp.delete(&lock).await.ok();
    ucp.restart().await;
    ucp.put(note("big"), json!({"size": 9})).await.is(400);

    stage.file("folder/twice.json", notes(5).to_string());
    for (folder, cause) in [(folder.clone(), "has this type too"), (folder.clone() + "-absent", "folder-absent")] {
        let serve = format!("serve --listen 127.0.0.1:0 --database {} --manifests {folder}", stage.database);
        let refusal = stage.cli(&format!("{serve} --admin-token {TOKEN}")).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

/// Lists the children of every parent, whichever is asked for.
fn list_children(provider: &Mock) {
    provider.state().can_list = true;
    provider.script(|state, seen| {
        let Some(name) = ["parts", "bolts"].into_iter().find(|name| seen.is("GET", name)) else { return Act::Usual };
        let of_type = state.resources.iter().filter(|(key, _)| key.rsplit('/').nth(1) == Some(name));
        reply(200, &[], json!({"value": of_type.map(|(_, child)| child).collect::<Vec<_>>()}))
    });
}

#[tokio::test]
async fn the_sweep_adopts_children_of_the_declared_types() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    list_children(provider);
    for name in ["a", "a/parts/p", "a/parts/p/bolts/x", "a/secrets/s", "b", "b/parts/q"] {
        provider.state().plant(&widget(name), json!({}));
    }
    let declare =
        async |types: Value| ucp.put(format!("{SHOP}/resourcetypes/widgets"), json!({"childTypes": types})).await;
    let sweep = async || ucp.outcome(&ucp.post(format!("{SHOP}/sync")).await.is(202)).await["properties"].take();
    assert_eq!(sweep().await["adopted"], 2);

    declare(json!(["parts/bolts"])).await.is(400).says("must name 'parts' too");
    declare(json!(["parts", "Parts"])).await.is(400).says("twice");
    declare(json!(["parts/bolts", "parts", "gears"])).await.ok();
    let findings = sweep().await;
    assert_eq!(findings["adopted"], 3);
    assert_eq!(texts(each(&findings["listingErrors"]), "target"), ["acme.shop/widgets/gears"]);
    assert_eq!(texts(&ucp.items().await, "name"), ["a", "p", "x", "b", "q"]);
    assert_eq!(sweep().await["adopted"], 0);
}

#[tokio::test]
async fn check_covers_actions_children_and_conditions() {
    let stage = Stage::new().await;
    let Stage { ucp, provider, .. } = &stage;
    let declared = json!({"childTypes": ["parts", "parts/bolts"], "stateful": true, "replacedIf": []});
    ucp.put(format!("{SHOP}/resourcetypes/widgets"), declared).await.ok();
    let check = async || {
        let words = r#"provider check Acme.Shop/widgets --action listKeys --action restart={"hard":true}"#;
        stage.cli(words).await.unwrap_err()
    };
    let result = |printed: &str, rule: &str| {
        let line = printed.lines().find(|line| line.contains(rule)).unwrap_or_else(|| panic!("{rule}: {printed}"));
        line.split(' ').next().unwrap().to_owned()
    };
    let rules = ["begins with list", "once an action has ended", "Children go with their parent"];

    let printed = check().await;
    assert_eq!(rules.map(|rule| result(&printed, rule)), ["ok"; 3]);
    assert_eq!(result(&printed, "is 412 if the resource exists"), "BROKEN");
    assert_eq!(result(&printed, "lists its child"), "BROKEN");
    assert_eq!(result(&printed, "An unknown action"), "advised");
    assert_eq!(result(&printed, "PATCH replaces the tags"), "advised");
    assert_eq!(provider.calls("POST", "/restart")[0].body, json!({"hard": true}));

    provider.script(|state, seen| {
        let owner = seen.key.rsplit_once('/').unwrap().0;
        match (seen.method.as_str(), state.resources.get_mut(owner)) {
            ("POST", Some(found)) => found["properties"]["provisioningState"] = json!(seen.path.rsplit('/').next()),
            ("DELETE", _) => {
                return reply(if state.resources.remove(&seen.key).is_some() { 200 } else { 204 }, &[], "");
            }
            _ => {}
        }
        Act::Usual
    });
    let printed = check().await;
    assert_eq!(rules.map(|rule| result(&printed, rule)), ["BROKEN"; 3]);
    assert!(provider.truth().is_empty());
}

#[tokio::test]
async fn a_provider_stays_where_it_is_if_its_manifest_is_refused() {
    let stage = Stage::new().await;
    let elsewhere = Stage::new().await;
    let shop = |address: &str, version: &str, declared: Value| {
        let mut widgets = json!({"stateful": true, "replacedIf": [], "apiVersions": {version: {"schema": {}}}});
        json_patch::merge(&mut widgets, &declared);
        json!({"namespace": "Acme.Shop", "location": {"global": address}, "types": {"widgets": widgets}})
    };
    register(&stage, shop(&stage.provider.url, VERSION, json!({})), "").await.unwrap();
    stage.ucp.create(widget("a")).await.ok();
    let misspelled = json!({"apiVersions": {VERSION: {"schema": {"type": "strng"}}}});
    for declared in [misspelled, json!({"stateful": false, "replacedIf": null})] {
        register(&stage, shop(&elsewhere.provider.url, VERSION, declared), "").await.unwrap_err();
        stage.ucp.get(widget("a")).await.is(200);
    }
    let stricter = json!({"apiVersions": {VERSION: {"schema": {"required": ["size"]}}}});
    register(&stage, shop("ftp://x", VERSION, stricter), "").await.unwrap_err();
    stage.ucp.create(widget("b")).await.ok();
    let refusal = register(&stage, shop("ftp://x", "2026-01-01", json!({})), " --dry-run").await.unwrap_err();
    assert!(refusal.contains("address"), "{refusal}");
    register(&stage, shop(&elsewhere.provider.url, VERSION, json!({})), "").await.unwrap();
    stage.ucp.get(widget("a")).await.is(404);
}

#[tokio::test]
async fn the_rate_limit_does_not_slow_the_manifests_of_a_start() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("notes.json"), notes(10).to_string()).unwrap();
    let database = format!("sqlite:{}/ucp.db", folder.path().display());
    let ucp =
        Replica::start(&database, &["--manifests", folder.path().to_str().unwrap(), "--rate-limit", "1"], &[]).await;
    let log = ucp.process.prints("registered a manifest").await;
    assert!(!ucp.process.log().contains("status=429"), "{log}");
    assert!(!ucp.get("/metrics").await.is(200).text.contains("\"rate\""));
}
