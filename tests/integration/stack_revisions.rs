//! What a stack remembers, and the members that are not providers' resources.

use ucp::stack::{Definition, Deployment, Stack};

use crate::harness::*;
use crate::peers::source;
use crate::stack_plans::*;
use crate::stacks::{DATABASE, shop};
use crate::webhooks::SECRET;

async fn ucp_stack(stage: &Stage, command: &str, flags: &str) -> Result<String, String> {
    stage.cli(format!("stack {command} s -g g1 {flags}").trim_end()).await
}

async fn exit_code(stage: &Stage, words: &str) -> i32 {
    let mut command = stage.command(env!("CARGO_BIN_EXE_ucp"));
    command.args(format!("stack {words} s -g g1 --detailed-exitcode").split(' '));
    tokio::process::Command::from(command).output().await.unwrap().status.code().unwrap()
}

async fn statuses(stage: &Stage) -> Vec<String> {
    texts(&stage.ucp.all(format!("{RECORD}/revisions?$top=2")).await, "status")
}

#[tokio::test]
async fn each_apply_is_a_revision_that_can_be_reused_compared_and_returned_to() {
    let stage = shop().await;
    ucp_stack(&stage, "apply", "-f s.yaml --yes --set size=20 --component admin").await.unwrap();
    let forgetful = ucp_stack(&stage, "plan", "-f s.yaml").await.unwrap();
    says(&forgetful, "revision 1 had the value size, which this plan drops");
    says(&forgetful, "revision 1 had the component admin, which this plan drops");
    assert_eq!(exit_code(&stage, "plan -f s.yaml").await, 2);
    assert_eq!(exit_code(&stage, "plan -f s.yaml --reuse-values").await, 0);
    assert_eq!(exit_code(&stage, "plan -f missing.yaml").await, 1);

    ucp_stack(&stage, "apply", "-f s.yaml --yes --set size=30").await.unwrap();
    std::fs::remove_file(stage.folder.path().join("s.yaml")).unwrap();
    assert_eq!(ucp_stack(&stage, "outputs", "connect").await.unwrap(), "postgres://db.internal/orders\n");
    assert_eq!(exit_code(&stage, "drift").await, 0);
    stage.ucp.call("PATCH", DATABASE, json!({"properties": {"size": 5, "extra": 1}})).await.ok();
    stage.ucp.delete(format!("{G}/providers/Acme.Apps/sites/shop")).await.ok();
    let drift = ucp_stack(&stage, "drift", "").await.unwrap();
    says(&drift, "properties.size is 5, and was applied as 30");
    says(&drift, "properties.extra is 1");
    says(&drift, "is gone");
    assert_eq!(exit_code(&stage, "drift").await, 2);

    for (command, step) in [("rollback", "5 -> 20"), ("destroy", "- delete db")] {
        says(&ucp_stack(&stage, command, "--yes --dry-run").await.unwrap(), step);
    }
    assert_eq!(properties(&stage, DATABASE).await["size"], 5);

    says(&ucp_stack(&stage, "rollback", "--yes").await.unwrap(), "back to revision 1");
    assert_eq!(stage.ucp.states().await, "orders:Succeeded shop:Succeeded staff:Succeeded");
    assert_eq!(properties(&stage, DATABASE).await["size"], 20);
    ucp_stack(&stage, "plan", "--reuse-values --set size=40 --out plan.json").await.unwrap();
    ucp_stack(&stage, "apply", "--plan plan.json").await.unwrap();
    assert_eq!(properties(&stage, DATABASE).await["size"], 40);
    says(&ucp_stack(&stage, "history", "").await.unwrap(), "Based on revision 1");
    says(&ucp_stack(&stage, "history", "2").await.unwrap(), "size: 30");
    assert_eq!(statuses(&stage).await.len(), 4);

    ucp_stack(&stage, "destroy", "--yes --allow-removal db").await.unwrap();
    stack(&stage, "apply", one(WIDGET, json!({}))).await.unwrap();
    assert_eq!(statuses(&stage).await.len(), 1, "a new stack of the name has no past");
}

#[tokio::test]
async fn a_rollback_passes_over_a_failure_and_old_revisions_expire() {
    let stage = Stage::new().await;
    stack(&stage, "apply", one(WIDGET, json!({"size": 1}))).await.unwrap();
    stage.provider.script(|state, seen| match state.answer(seen) {
        _ if seen.method == "PUT" => error(400, "Broken"),
        answer => answer,
    });
    stack(&stage, "apply", one(WIDGET, json!({"size": 2}))).await.unwrap_err();
    assert_eq!(statuses(&stage).await, ["Failed", "Succeeded"]);
    stage.provider.behave();
    says(&ucp_stack(&stage, "rollback", "2 --yes").await.unwrap_err(), "revision 2 failed");
    ucp_stack(&stage, "rollback", "--yes").await.unwrap();
    assert_eq!(properties(&stage, &widget("a")).await["size"], 1);

    for _ in 0..98 {
        stage.ucp.call("POST", format!("{RECORD}/revisions"), json!({"status": "Failed"})).await.is(201);
    }
    stage.ucp.get(format!("{RECORD}/revisions/1")).await.is(404);
    stage.ucp.get(format!("{RECORD}/revisions/2")).await.is(200);
}

#[tokio::test]
async fn a_revision_holds_no_secret_and_a_rollback_keeps_them() {
    let hidden = json!({"type": "string", "writeOnly": true});
    let stage = with_kind(json!({"typed": hidden, "set": hidden, "given": hidden, "preset": hidden})).await;
    let file = |typed: &str, size: u32| {
        let secrets = json!({
            "typed": typed, "set": "${values.set}", "given": "${values.given}", "preset": "${values.preset}", "size": size,
        });
        let mut file = one(KIND, secrets);
        file["valuesSchema"] = json!({"properties": {"preset": {"writeOnly": true, "default": "hunter2-preset"}}});
        file["components"] = json!({"spare": {"resources": {"b": {"type": KIND, "properties": {"typed": typed}}}}});
        file["outputs"] = json!({"url": "u:${values.set}@db", "typed": "${resources.a.properties.typed}"});
        file
    };
    stage.file("secret.yaml", "given: hunter2-given");
    let apply = "apply --set set=hunter2-set --sensitive-values secret.yaml";
    stack(&stage, apply, file("hunter2-a", 1)).await.unwrap();
    let digest = properties(&stage, RECORD).await["digest"].take();
    stack(&stage, apply, file("hunter2-b", 1)).await.unwrap();
    assert_eq!(properties(&stage, RECORD).await["digest"], digest, "the digest would confirm a guess");
    stack(&stage, apply, file("hunter2-b", 2)).await.unwrap();
    let before = secrets(&stage).await;

    let refusal = stack(&stage, "plan --reuse-values", file("hunter2-b", 2)).await.unwrap_err();
    says(&refusal, "give these values again: given, set");
    says(&ucp_stack(&stage, "drift", "").await.unwrap(), "No drift.");
    says(&ucp_stack(&stage, "rollback", "1 --yes").await.unwrap(), "properties.typed is not recorded, and stays");
    assert_eq!((properties(&stage, THING).await, secrets(&stage).await), (json!({"size": 1}), before));
    ucp_stack(&stage, "rollback", "3 --yes --set set=hunter2-new").await.unwrap();
    assert_eq!(secrets(&stage).await["set"], "hunter2-new");
    for number in 1..=5 {
        let revision = stage.ucp.get(format!("{RECORD}/revisions/{number}")).await.is(200).text;
        assert!(revision.contains(KIND) && !revision.contains("hunter2"), "{revision}");
    }
    stage.ucp.delete(THING).await.ok();
    says(&ucp_stack(&stage, "rollback", "--yes").await.unwrap_err(), "cannot be kept as it is");
}

#[tokio::test]
async fn an_existing_resource_is_read_and_never_changed() {
    let stage = Stage::new().await;
    let shared = widget("db").replace("g1", "shared");
    let mut file = one(WIDGET, json!({"host": "${resources.db.properties.host}"}));
    file["resources"]["db"] = json!({"type": WIDGET, "existing": true, "group": "shared"});
    stage.ucp.create(G.replace("g1", "shared")).await.ok();
    says(&stack(&stage, "plan", &file).await.unwrap_err(), "does not exist");
    stage.ucp.put(&shared, json!({"host": "db.internal"})).await.ok();
    stack(&stage, "apply", &file).await.unwrap();
    assert_eq!(properties(&stage, &widget("a")).await["host"], "db.internal");
    says(&stack(&stage, "plan", &file).await.unwrap(), "No changes.");

    file["resources"]["a"] = json!({"type": WIDGET, "existing": true});
    says(&stack(&stage, "apply", &file).await.unwrap(), "detach a");
    ucp_stack(&stage, "destroy", "--yes").await.unwrap();
    assert!(stage.provider.calls("DELETE", "").is_empty());
}

#[tokio::test]
async fn a_teams_set_up_is_applied_changed_and_destroyed_through_its_own_locks() {
    let stage = Stage::new().await;
    let receiver = Mock::start().await;
    let of = |name: &str, properties| json!({"type": format!("System.Authorization/{name}"), "properties": properties});
    let mut file = json!({"resources": {
        "a": {"type": WIDGET},
        "keep": of("locks", json!({"level": "CanNotDelete"})),
        "frozen": of("locks", json!({"level": "ReadOnly"})),
        "watcher": of("roleDefinitions", json!({"actions": ["*/read"]})),
        "ci": of("roleAssignments", json!({"principal": "token:ci", "role": "watcher"})),
        "staff": of("roleAssignments", json!({"principal": "oidc-group:staff", "role": "reader"})),
        "named": of("policies", json!({"rule": "size(resource.name) == 1"})),
        "few": of("quotas", json!({"limit": 1})),
        "hook": {"type": "System.Events/subscriptions", "properties": {"url": receiver.url, "secret": SECRET}},
    }});
    file["resources"]["keep"]["scope"] = json!("a");
    let applied = stack(&stage, "apply", &file).await.unwrap();
    assert!(applied.contains("9 create") && !applied.contains(SECRET), "{applied}");
    stage.ucp.get(format!("{W}/a/providers/System.Authorization/locks/keep")).await.is(200);
    stage.ucp.create(widget("a")).await.refused(409, "ScopeLocked");
    says(&stack(&stage, "plan", &file).await.unwrap(), "No changes.");
    says(&ucp_stack(&stage, "drift", "").await.unwrap(), "No drift.");
    assert!(!stage.ucp.get(format!("{RECORD}/revisions/1")).await.is(200).text.contains(SECRET));

    file["resources"]["b"] = json!({"type": WIDGET});
    file["resources"]["few"]["properties"]["limit"] = json!(2);
    says(&stack(&stage, "apply", &file).await.unwrap_err(), "locks/frozen");
    file["resources"].as_object_mut().unwrap().remove("frozen");
    stack(&stage, "apply", &file).await.unwrap();
    assert_eq!(stage.ucp.states().await, "a:Succeeded b:Succeeded");
    ucp_stack(&stage, "rollback", "--yes").await.unwrap();
    stage.ucp.create(widget("a")).await.refused(409, "ScopeLocked");

    says(&ucp_stack(&stage, "destroy", "--yes").await.unwrap(), "9 delete");
    assert_eq!(stage.ucp.states().await, "");
    assert!(stage.ucp.all(format!("{G}/providers/System.Authorization/roleAssignments")).await.is_empty());
}

#[tokio::test]
async fn a_contributors_revision_cannot_borrow_an_owners_rights() {
    let stage = Stage::new().await;
    stack(&stage, "apply", json!({"resources": {}})).await.unwrap();
    let contributor = stage.ucp.principal("team", "Contributor", G).await;
    let mut revision = contributor.get(format!("{RECORD}/revisions/1")).await.is(200).body;
    let grant = one("System.Authorization/roleAssignments", json!({"principal": "token:team", "role": "Owner"}));
    revision["content"]["definition"] = grant.clone();
    contributor.call("POST", format!("{RECORD}/revisions"), revision).await.is(201);
    says(&ucp_stack(&stage, "rollback", "2 --yes").await.unwrap_err(), "who was no Owner");

    let deployment = Deployment::new(Definition::load(stage.file("s.yaml", grant.to_string()).as_ref()).unwrap(), "s");
    let plan = Stack::new(&contributor.client(), "g1", "s").unwrap().plan(&deployment).await.unwrap();
    says(&plan.apply(&[], |_| ()).await.unwrap_err().to_string(), "has no role");
}

#[tokio::test]
async fn a_record_a_saved_plan_and_a_package_of_the_first_release_still_work() {
    let stage = shop().await;
    let fixture = |name: &str| std::fs::read(source(&format!("tests/fixtures/0.1.0/{name}"))).unwrap();
    for name in ["shop-1.0.0.tar.zst", "stack-plan.json"] {
        stage.file(name, fixture(name));
    }
    stage.ucp.put(DATABASE, json!({"engine": "postgres", "size": 10, "password": "change-me"})).await.ok();
    stage.ucp.put(format!("{G}/providers/Acme.Apps/sites/shop"), json!({"database": "db.internal"})).await.ok();
    let mut record: Value = serde_json::from_slice(&fixture("stack-record.json")).unwrap();
    for (member, item) in record["members"].as_array_mut().unwrap().iter_mut().zip(stage.ucp.items().await) {
        member["createdTime"] = item["createdTime"].clone();
    }
    stage.ucp.put(RECORD, record).await.ok();

    assert_eq!(exit_code(&stage, "plan --source shop-1.0.0.tar.zst --no-verify").await, 0);
    says(&ucp_stack(&stage, "plan", "-f s.yaml --reuse-values").await.unwrap_err(), "apply it once");
    stage.file("secret.yaml", "password: hunter2-a");
    ucp_stack(&stage, "apply", "--plan stack-plan.json --no-verify --sensitive-values secret.yaml").await.unwrap();
    assert_eq!(properties(&stage, DATABASE).await["size"], 20);
    assert_eq!(statuses(&stage).await, ["Succeeded"]);
    stage.cli("package build s.yaml --out again.tar.zst").await.unwrap();
    assert_eq!(std::fs::read(stage.folder.path().join("again.tar.zst")).unwrap(), fixture("shop-1.0.0.tar.zst"));
}

#[tokio::test]
async fn a_stack_in_a_subscription_remembers_and_refers_within_it() {
    let stage = Stage::new().await;
    let team = "/subscriptions/pay";
    for id in [team.into(), format!("{team}/resourceGroups/g1"), format!("{team}/resourceGroups/shared")] {
        stage.ucp.create(id).await.ok();
    }
    let owner = stage.ucp.principal("pay", "Owner", team).await.client();
    let cli = async |words: &str| {
        let mut command = stage.command(env!("CARGO_BIN_EXE_ucp"));
        run(command.args(format!("stack {words} -g pay/g1").split(' ')).env("UCP_TOKEN", owner.token().unwrap())).await
    };
    stage.ucp.put(format!("{team}/resourceGroups/shared/providers/{WIDGET}/db"), json!({"host": "ours"})).await.ok();
    let mut file = one(WIDGET, json!({"url": "${resources.db.properties.host}:${values.port}"}));
    file["resources"]["db"] = json!({"type": WIDGET, "existing": true, "group": "shared"});
    file["resources"]["keep"] = json!({"type": "System.Authorization/locks", "properties": {"level": "CanNotDelete"}});
    stage.file("s.yaml", file.to_string());
    cli("apply s -f s.yaml --yes --set port=1").await.unwrap();
    cli("apply s --reuse-values --yes --set port=2").await.unwrap();
    cli("rollback s --yes").await.unwrap();
    assert_eq!(properties(&stage, &format!("{team}/resourceGroups/g1/providers/{WIDGET}/a")).await["url"], "ours:1");
    says(&cli("drift s").await.unwrap(), "No drift.");
    assert_eq!(cli("history s").await.unwrap().lines().count(), 4);
    assert!(statuses(&stage).await.is_empty(), "the plane's group of that name has none of it");
    says(&cli("destroy s --yes").await.unwrap(), "2 delete");
}

#[tokio::test]
async fn the_values_of_a_first_apply_that_failed_can_be_reused() {
    let stage = Stage::new().await;
    let file = one(WIDGET, json!({"size": "${values.size}"}));
    stage.provider.script(|_, seen| if seen.method == "PUT" { error(400, "Broken") } else { Act::Usual });
    says(&stack(&stage, "apply --reuse-values --set size=2", &file).await.unwrap_err(), "Broken");
    stage.provider.behave();
    stack(&stage, "apply --reuse-values", &file).await.unwrap();
    assert_eq!(properties(&stage, &widget("a")).await["size"], 2);
}

#[tokio::test]
async fn an_empty_object_clears_a_reused_value() {
    let stage = Stage::new().await;
    let site = json!({"type": "Acme.Shop/widgets", "name": "w", "properties": {"labels": "${values.labels}"}});
    stage.file("s.yaml", json!({"resources": {"site": site}}).to_string());
    for (labels, expected) in
        [(r#"{"a":"1"}"#, json!({"a": "1"})), (r#"{"b":"2"}"#, json!({"a": "1", "b": "2"})), ("{}", json!({}))]
    {
        let reuse = if labels.contains('a') { "" } else { " --reuse-values" };
        ucp_stack(&stage, "apply", &format!("-f s.yaml --yes --set labels={labels}{reuse}")).await.unwrap();
        assert_eq!(stage.ucp.get(widget("w")).await.body["properties"]["labels"], expected);
    }
}
