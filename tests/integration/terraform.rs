//! The Terraform provider, with real OpenTofu and no network.

mod copies;
mod states;
mod variables;

use std::path::Path;

use rustix::process::Signal;

use crate::eventually;
use crate::harness::*;
use crate::peers::source;

const THINGS: &str = "/planes/radius/local/resourcegroups/g1/providers/Acme.Infra/things";

const MODULE: &str = r#"
terraform {
  required_providers { random = { source = "mirror.test/hashicorp/random" } }
}
variable "name" { type = string }
variable "data" { default = null }
variable "key" {
  default   = ""
  sensitive = true
}
output "key_length" { value = nonsensitive(length(var.key)) }
variable "picked" {
  type    = list(string)
  default = []
}
variable "engine" { default = "one" }
variable "command" { default = "true" }
variable "journal" {}
module "shared" { source = "../common" }
resource "random_integer" "port" {
  min = 1
  max = 10
}
resource "terraform_data" "disk" {
  triggers_replace = var.engine
  input            = var.journal
  provisioner "local-exec" {
    when    = destroy
    command = "echo main >> ${self.input}"
  }
}
resource "terraform_data" "step" {
  depends_on = [terraform_data.disk]
  provisioner "local-exec" { command = var.command }
}
output "echo" { value = { name = var.name, data = var.data, picked = var.picked, shared = module.shared.word } }
output "disk" { value = terraform_data.disk.id }
output "port" { value = random_integer.port.result }
output "journal" { value = var.journal }
output "password" {
  value     = "hunter2-hunter2"
  sensitive = true
}
"#;

const ACL: &str = r#"
variable "principals" {}
variable "ownerPrincipals" { default = "" }
variable "journal" {}
resource "terraform_data" "grant" {
  input = var.journal
  provisioner "local-exec" { command = "echo ${var.principals} ${var.ownerPrincipals} >> ${var.journal}" }
  provisioner "local-exec" {
    when    = destroy
    command = "echo acl >> ${self.input}"
  }
}
"#;

async fn start(stage: &Stage, config: &str) -> Process {
    let mirror = stage.folder.path().join("mirror/mirror.test");
    std::fs::create_dir_all(&mirror).unwrap();
    let installed = std::fs::read_dir(tool("conda/plugins")).unwrap().next().unwrap().unwrap().path();
    run(std::process::Command::new("cp").arg("-r").args([installed.join("hashicorp"), mirror.clone()])).await.unwrap();
    let settings =
        format!("provider_installation {{\n filesystem_mirror {{ path = {:?} }}\n}}", mirror.parent().unwrap());
    let mut command = stage.command(env!("CARGO_BIN_EXE_ucp"));
    command
        .args(["provider", "terraform", "--config", config])
        .env("TF_CLI_CONFIG_FILE", stage.file("cli.tfrc", settings));
    command.env("PATH", format!("{}:{}", tool("conda/bin"), std::env::var("PATH").unwrap()));
    let provider = Process::start(command);
    provider.prints("registered, and serving").await;
    provider
}

/// The config has a BOM, CRLF line ends and an unquoted date.
async fn things(more: &str, of_type: &str) -> (Stage, Process) {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    stage.file("modules/thing/main.tf", MODULE);
    stage.file("modules/thing/acl/main.tf", ACL);
    stage.file("modules/common/main.tf", r#"output "word" { value = "neighbor" }"#);
    let config = format!(
        "\u{feff}namespace: Acme.Infra\nlisten: 127.0.0.1:0\nbinary: tofu\ndataDir: state\nprincipals: {{command: [sed, 's/^/id:/']}}\n{more}\n\
         types:\n  things:\n    module: modules/thing\n    apiVersion: 2025-01-01\n    stateful: true\n    owners: $.properties.owners\n    {of_type}\n    \
         variables: {{name: $.properties.name, key: $.properties.login.key, data: $.properties.data, engine: $.properties.engine, command: $.properties.command, \
         journal: {}/journal, picked: \"$.properties.rules[?@.on == true].name\"}}\n",
        stage.folder.path().display()
    );
    let provider = start(&stage, &stage.file("provider.yaml", config.replace('\n', "\r\n"))).await;
    (stage, provider)
}

async fn apply(ucp: &Api, target: &str, properties: Value) -> Value {
    ucp.outcome(&ucp.put(format!("{THINGS}/{target}"), properties).await.ok()).await
}

async fn succeeds(ucp: &Api, name: &str, properties: Value) {
    assert_eq!(apply(ucp, name, properties).await.get("error"), None);
}

async fn destroy(ucp: &Api, name: &str) -> Value {
    ucp.outcome(&ucp.delete(format!("{THINGS}/{name}")).await.is(202)).await
}

fn configure(stage: &Stage, mut things: Value) -> String {
    json_patch::merge(&mut things, &json!({"module": "thing", "apiVersion": VERSION, "stateful": false}));
    let config = json!({
        "namespace": "Acme.Infra", "listen": "127.0.0.1:0", "binary": tool("conda/bin/tofu"), "dataDir": "state",
        "types": {"things": things},
    });
    stage.file("provider.json", config.to_string())
}

/// Serves one module as a type that is not stateful.
async fn serve(stage: &Stage, module: &str, things: Value) -> Process {
    stage.file("thing/main.tf", module);
    start(stage, &configure(stage, things)).await
}

async fn outputs(ucp: &Api, name: &str) -> Value {
    ucp.get(format!("{THINGS}/{name}")).await.is(200).body["properties"]["outputs"].take()
}

/// One resource's whole life, on whatever backend the stage has.
async fn life(stage: &Stage, provider: &Process) {
    let (ucp, thing) = (&stage.ucp, format!("{THINGS}/a"));
    ucp.put(&thing, json!({})).await.is(400).says("properties.name: is required");
    let data = json!({"list": [1, true], "text": "${file(\"/etc/hostname\")} %{ if x } $(id) \"\n"});
    let wanted = json!({"name": "a", "data": data, "owners": ["olga"], "rules": [{"name": "x", "on": true}, {"name": "y"}], "outputs": "forged"});
    let accepted = ucp.put(&thing, wanted.clone()).await.is(201);
    ucp.put(&thing, wanted).await.refused(409, "Conflict");
    assert_eq!(ucp.outcome(&accepted).await.get("error"), None);
    let first = outputs(ucp, "a").await;
    assert_eq!(
        (&first["echo"], first.get("password")),
        (&json!({"name": "a", "data": data, "picked": ["x"], "shared": "neighbor"}), None)
    );
    assert_eq!(ucp.post(format!("{thing}/listSecrets")).await.body, json!({"password": "hunter2-hunter2"}));

    let granted = ucp.call("POST", format!("{thing}/updateAcl"), json!({"principals": ["ann", "bo"]})).await.is(202);
    assert_eq!(ucp.outcome(&granted).await.get("error"), None);
    let replacing = json!({"name": "a", "engine": "two"});
    let preview = ucp
        .call("POST", format!("{thing}/plan"), json!({"properties": replacing}))
        .await
        .is(200)
        .says("must be replaced");
    assert_eq!(preview.body["destroys"], json!(["terraform_data.disk"]));
    let refusal = apply(&ucp.with("x-ucp-removal-allowed", "true"), "a", replacing.clone()).await["error"].take();
    assert!(
        refusal["code"] == "StatefulResourceProtected"
            && refusal["message"].as_str().unwrap().contains("terraform_data.disk"),
        "{refusal}"
    );
    assert_eq!(outputs(ucp, "a").await["disk"], first["disk"]);

    stage.cli("resource delete Acme.Infra/things a -g g1 --keep-data --allow-removal a").await.unwrap();
    assert_eq!(ucp.states().await, "");
    assert_eq!(apply(ucp, "A", json!({"name": "a"})).await.get("error"), None);
    assert_eq!(outputs(ucp, "a").await["disk"], first["disk"]);
    stage.cli(&format!("resource create Acme.Infra/things a -g g1 --allow-removal a -p {replacing}")).await.unwrap();
    assert_ne!(outputs(ucp, "a").await["disk"], first["disk"]);
    stage.cli("group delete g1 --yes --allow-removal a").await.unwrap();
    assert_eq!(
        std::fs::read_to_string(stage.folder.path().join("journal")).unwrap(),
        "id:ann,id:bo id:olga\nmain\nacl\nmain\n"
    );
    assert!(!provider.log().contains("hunter2") && !ucp.process.log().contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_resource_lives_on_local_state() {
    let (stage, provider) = things("", "").await;
    let address =
        stage.ucp.get(format!("{P}/providers/Acme.Infra")).await.body["locations"]["global"]["address"].take();
    Api::new(address.as_str().unwrap()).get(THINGS).await.is(401);
    life(&stage, &provider).await;
    assert_eq!(std::fs::read_dir(stage.folder.path().join("state/resources")).unwrap().count(), 0);
}

#[tokio::test]
#[ignore = "needs OpenTofu and PostgreSQL"]
async fn a_resource_lives_on_the_pg_backend() {
    let postgres = Postgres::start();
    let backend = format!(
        "backend: {{type: pg, stateKey: schema_name, config: {{schema_name: $.id, conn_str: '{}?sslmode=disable'}}}}",
        postgres.url()
    );
    let (stage, provider) = things("", &backend).await;
    life(&stage, &provider).await;
    let query =
        "select count(*), count(*) filter (where schemaname like '%.acl') from pg_tables where tablename = 'states'";
    assert_eq!(run(std::process::Command::new("psql").args([&postgres.url(), "-Atc", query])).await.unwrap(), "2|1\n");
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn no_two_resources_share_a_state_key_and_none_moves() {
    let (stage, _provider) =
        things("", "backend: {type: local, stateKey: path, config: {path: $.properties.name}}").await;
    let (ucp, key) = (&stage.ucp, "${1+1}%{x}\"");
    assert_eq!(apply(ucp, "a", json!({"name": key})).await.get("error"), None);
    let home = std::fs::read_dir(stage.folder.path().join("state/resources")).unwrap().next().unwrap().unwrap().path();
    assert!(home.join("state").join(key).exists());
    for (name, key, code) in [
        ("b", key.to_uppercase(), "StateKeyTaken"),
        ("b", format!("{key}.acl"), "StateKeyTaken"),
        ("a", "other".into(), "StateWouldMove"),
    ] {
        ucp.put(format!("{THINGS}/{name}"), json!({"name": key})).await.refused(409, code);
    }
    ucp.put(format!("{THINGS}/b"), json!({"name": "../x"})).await.is(400);
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn an_import_is_planned_and_performed_under_the_same_checks() {
    let (stage, _provider) = things("", "").await;
    let (ucp, import) = (&stage.ucp, |id: &str| json!([{"address": "random_integer.port", "id": id}]));
    let plan = async |body| ucp.call("POST", format!("{THINGS}/a/planImport"), body).await;
    plan(json!({"properties": {"name": "a"}, "imports": []})).await.refused(400, "NothingImported");
    plan(json!({"properties": {"name": "a"}, "imports": import("50,1,99")})).await.refused(400, "UnsafeImport");
    plan(json!({"properties": {"name": "a"}, "imports": import("50,1,99"), "skipSafetyChecks": true})).await.is(200);
    let planned =
        plan(json!({"properties": {"name": "a"}, "imports": import("5,1,10")})).await.is(200).says("will be imported");
    assert_eq!((ucp.states().await.as_str(), planned.text.contains("hunter2")), ("", false));
    assert_eq!(
        apply(ucp, "a", json!({"name": "a", "imports": import("50,1,99")})).await["error"]["code"],
        "UnsafeImport"
    );
    for _ in 0..2 {
        assert_eq!(apply(ucp, "a", json!({"name": "a", "imports": planned.body["imports"]})).await.get("error"), None);
    }
    assert_eq!(outputs(ucp, "a").await["port"], 5);
}

fn is_running(pid_file: &Path) -> bool {
    let pid = std::fs::read_to_string(pid_file).unwrap_or_default();
    !pid.is_empty()
        && std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_run_that_fails_or_is_cut_off_says_so_and_keeps_its_state() {
    let (stage, mut provider) = things("workers: 1\ntimeout: 12s", "").await;
    let (ucp, pid_file) = (&stage.ucp, stage.folder.path().join("pid"));
    let failure =
        apply(ucp, "f", json!({"name": "f", "command": "echo no luck with hunter2-hunter2; exit 1"})).await["error"]
            .to_string();
    assert!(failure.contains("no luck with (sensitive)") && !failure.contains("hunter2"), "{failure}");

    let slow = json!({"name": "s", "command": format!("sleep 600 & echo $! > {}; wait", pid_file.display())});
    for (name, signal, cause) in [
        ("stopped", Some(Signal::TERM), "shut down"),
        ("killed", Some(Signal::KILL), "restarted"),
        ("late", None, "timeout"),
    ] {
        let accepted = ucp.put(format!("{THINGS}/{name}"), slow.clone()).await.is(201);
        eventually!(is_running(&pid_file));
        let queued = ucp.put(format!("{THINGS}/after-{name}"), json!({"name": "q"})).await.is(201);
        if let Some(signal) = signal {
            provider.signal(signal);
            provider.ends().await;
            let starts = provider.log().matches("and serving").count();
            provider.restart();
            eventually!(provider.log().matches("and serving").count() > starts);
        }
        let status = ucp.outcome(&accepted).await;
        assert!(
            status["status"] == "Failed" && status["error"]["message"].as_str().unwrap().contains(cause),
            "{status}"
        );
        eventually!(!is_running(&pid_file));
        assert_eq!(ucp.outcome(&queued).await["status"], "Succeeded");
        let planned = ucp.post(format!("{THINGS}/{name}/plan")).await.is(200).body["changes"].to_string();
        assert!(!planned.contains("terraform_data.disk"), "what was made before the cut is in the state: {planned}");
    }
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn the_example_runs_and_a_stack_asks_its_plan() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    for file in ["provider.yaml", "bucket/main.tf", "bucket/acl/main.tf"] {
        stage.file(file, std::fs::read(source(&format!("examples/terraform/{file}"))).unwrap());
    }
    let _provider = start(&stage, "provider.yaml").await;
    stage.file(
        "s.yaml",
        "resources: {b: {type: Acme.Infra/buckets, properties: {region: '${values.region}', owners: [admins]}}}\n\
        outputs: {info: '${resources.b.properties.publicInfo}', key: '${resources.b.secrets.access_key}'}",
    );
    let applied = stage.cli("stack apply s -g g1 -f s.yaml --set region=eu --yes").await.unwrap();
    assert!(
        applied.ends_with("info = {\"owners\":\"role:1\",\"url\":\"https://b.eu.example\"}\nkey = (sensitive)\n"),
        "{applied}"
    );
    stage
        .cli(r#"resource invoke Acme.Infra/buckets b updateAcl -g g1 --body {"principals":["readers"]}"#)
        .await
        .unwrap();
    assert!(
        stage
            .cli(r#"resource invoke Acme.Infra/buckets b updateAcl -g g1 --body {"principals":["eve"]}"#)
            .await
            .unwrap_err()
            .contains("'eve'")
    );
    assert!(stage.cli("stack plan s -g g1 -f s.yaml --set region=eu").await.unwrap().ends_with("No changes.\n"));
    let refused = stage.cli("stack apply s -g g1 -f s.yaml --set region=us --yes").await.unwrap_err();
    assert!(
        refused.contains("± replace b")
            && refused.contains("terraform_data.bucket")
            && refused.contains("--allow-removal b"),
        "{refused}"
    );
    stage.cli("stack apply s -g g1 -f s.yaml --set region=us --yes --allow-removal b").await.unwrap();
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_sensitive_variable_is_write_only_and_a_stack_can_change_it() {
    let (stage, _provider) = things("", "").await;
    stage.file("s.yaml", "resources: {a: {type: Acme.Infra/things, properties: {login: {key: '${values.key}'}}}}");
    let apply = async |key: &str| stage.cli(&format!("stack apply s -g g1 -f s.yaml --yes --set key={key}")).await;
    assert!(apply("k").await.unwrap_err().contains("nothing was changed"));
    stage.file(
        "s.yaml",
        "resources: {a: {type: Acme.Infra/things, properties: {name: a, login: {key: '${values.key}'}}}}",
    );
    for key in ["secret", "secret-2"] {
        assert!(!apply(key).await.unwrap().contains("secret"));
        assert_eq!(outputs(&stage.ucp, "a").await["key_length"], key.len());
    }
    assert!(apply("secret-2").await.unwrap().contains("No changes."));
    assert!(!stage.ucp.get(THINGS).await.is(200).text.contains("secret"));
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_stack_sees_what_only_the_module_knows_but_no_secret_in_it() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let config = "{namespace: Acme.Infra, listen: '127.0.0.1:0', binary: tofu, dataDir: state, \
        types: {things: {module: thing, apiVersion: '2025-01-01', stateful: true}}}";
    let module = |host: &str| {
        let resource = r#"resource "terraform_data" "k" { for_each = toset([var.key]) }"#;
        stage.file(
            "thing/main.tf",
            format!("variable \"key\" {{}}\n{resource}\noutput \"host\" {{ value = \"{host}\" }}"),
        )
    };
    module("old");
    let provider = start(&stage, &stage.file("provider.yaml", config)).await;
    stage.file(
        "s.yaml",
        "resources: {a: {type: Acme.Infra/things, properties: {key: '${values.key}'}}, \
         b: {type: Acme.Infra/things, properties: {key: '${resources.a.properties.outputs.host}'}}}",
    );
    let apply = async |key: &str, flags: &str| {
        stage.file("secret.yaml", format!("key: {key}"));
        stage.cli(&format!("stack apply s -g g1 -f s.yaml --sensitive-values secret.yaml --yes{flags}")).await
    };
    apply("hunter2-a", " --allow-exposure a").await.unwrap();
    let refused = apply("hunter2-b", "").await.unwrap_err();
    assert!(refused.contains("terraform_data.k[(sensitive)]") && !refused.contains("hunter2"), "{refused}");

    drop(provider);
    module("new");
    let _provider = start(&stage, "provider.yaml").await;
    let refused = apply("hunter2-a", "").await.unwrap_err();
    assert!(refused.contains("output.host") && refused.contains("--allow-removal b"), "{refused}");
    apply("hunter2-a", " --allow-removal b").await.unwrap();
    assert_eq!(stage.ucp.get(format!("{THINGS}/b")).await.body["properties"]["key"], "new");
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn teams_keep_separate_states_for_resources_of_one_name() {
    use crate::subscriptions::{OTHER, team};
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let module = "variable \"word\" {}\noutput \"word\" { value = var.word }";
    let _provider = serve(&stage, module, json!({"variables": {"word": "$.properties.word"}})).await;
    let things = |subscription: &str| format!("{subscription}/resourceGroups/g1/providers/Acme.Infra/things");
    let mut members = Vec::new();
    for subscription in [S, OTHER] {
        let member = team(&stage.ucp, subscription, "Contributor").await;
        let accepted = member.put(things(subscription) + "/a", json!({"word": subscription})).await.is(201);
        assert_eq!(member.outcome(&accepted).await["status"], "Succeeded");
        members.push(member);
    }
    let listed = members[0].all(format!("{S}/providers/Acme.Infra/things")).await;
    assert_eq!(texts(listed.iter().map(|thing| &thing["properties"]["outputs"]), "word"), [S]);
    assert_eq!(members[0].outcome(&members[0].delete(SG).await.is(202)).await["status"], "Succeeded");
    assert_eq!(members[1].get(things(OTHER) + "/a").await.body["properties"]["outputs"]["word"], OTHER);
}
