//! From a module's variables to a type's properties, and back.

use super::*;

const SECRETS: &str = r#"
variable "quoted" {
  default   = "changeme"
  sensitive = "true"
}
variable "fleeting" {
  type      = string
  ephemeral = true
}
resource "terraform_data" "x" {}
output "quoted" {
  value     = var.quoted
  sensitive = true
}
"#;

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_secret_is_never_shown_and_is_kept_until_it_is_removed() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let _provider = serve(&stage, SECRETS, json!({})).await;
    let (ucp, thing) = (&stage.ucp, format!("{THINGS}/a"));
    succeeds(ucp, "a", json!({"quoted": "hunter2-a", "fleeting": "hunter2-b"})).await;
    let read = ucp.get(&thing).await.is(200);
    assert!(!read.text.contains("hunter2"), "{}", read.text);

    succeeds(ucp, "a", read.body["properties"].clone()).await;
    assert_eq!(ucp.post(format!("{thing}/listSecrets")).await.body["quoted"], "hunter2-a");
    succeeds(ucp, "a", json!({"quoted": null})).await;
    assert_eq!(ucp.post(format!("{thing}/listSecrets")).await.body["quoted"], "changeme");
    assert_eq!(destroy(ucp, "a").await.get("error"), None);
}

const AWKWARD: &str = r#"
variable "acl" { default = "public" }
variable "imports" { default = "none" }
variable "preset" {}
variable "days" {
  type        = number
  description = "How long."
}
variable "rule" {
  type    = object({ prefix = optional(string) })
  default = {}
}
output "all" {
  value = { for n in [var.acl, var.imports, var.preset] : n => n == "" ? 0 :
    var.days
  }
}
"#;

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_property_is_used_or_refused_by_name() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    stage.file("thing/._main.tf", "\0\u{5}");
    stage.file("thing/terraform.tfvars", "preset = \"file\"\ndays = 1\n");
    let _provider = serve(&stage, AWKWARD, json!({})).await;
    let (ucp, thing) = (&stage.ucp, format!("{THINGS}/a"));
    ucp.put(&thing, json!({"dayz": 1})).await.is(400).says("dayz");
    ucp.put(&thing, json!({"rule": {"prefx": "a"}})).await.is(400).says("prefx");
    succeeds(ucp, "a", json!({"acl": "private", "imports": "some", "days": "7"})).await;
    assert_eq!(outputs(ucp, "a").await["all"], json!({"private": 7, "some": 7, "file": 7}));

    let summary = ucp.get(format!("{P}/providers/Acme.Infra")).await.body;
    let schema = &summary["resourceTypes"]["things"]["apiVersions"][VERSION]["schema"];
    assert_eq!(schema["properties"]["days"]["description"], "How long.");
    let schema = jsonschema::validator_for(schema).unwrap();
    assert!(schema.is_valid(&ucp.get(&thing).await.body["properties"]));
    assert!(!schema.is_valid(&json!({"days": []})));
}

const TYPED: &str = r#"
variable "status" { type = string }
variable "size" {
  type    = number
  default = 1
}
variable "pair" {
  type    = tuple([bool, object({ a = string })])
  default = [true, { a = "" }]
}
output "status" { value = var.status }
"#;

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_dry_run_refuses_what_the_write_would_and_changes_nothing() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let _provider = serve(&stage, TYPED, json!({})).await;
    let (ucp, thing) = (&stage.ucp, format!("{THINGS}/a"));
    let dry = format!("{thing}?dryRun=true");
    for (name, value, words) in [
        ("sise", json!(1), "sise"),
        ("size", json!("big"), "needs a number"),
        ("pair", json!(["yes", {"a": ""}]), "true or false"),
        ("pair", json!([true, {"a": "", "b": ""}]), "no attribute 'b'"),
    ] {
        ucp.put(&dry, json!({"status": "x", name: value})).await.is(400).says(words);
    }
    ucp.put(&dry, json!({"status": "x"})).await.is(200);
    ucp.get(&thing).await.is(404);

    let file = stage.file("a.yaml", "properties: {status: 1.10}");
    stage.cli(&format!("resource create {thing} -f {file}")).await.unwrap();
    assert_eq!(outputs(ucp, "a").await["status"], "1.10");
    stage.cli(&format!("resource update {thing} --set status=on")).await.unwrap();
    let before = ucp.get(&thing).await.body;
    ucp.put(&dry, json!({"status": "off"})).await.is(200);
    ucp.delete(&dry).await.is(200);
    ucp.delete(format!("{dry}&removeData=false")).await.is(200);
    ucp.post(format!("{thing}/forgetState?dryRun=true")).await.is(200);
    assert_eq!(ucp.get(&thing).await.body, before);
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_variable_cannot_come_from_a_property_that_the_provider_writes() {
    let stage = Stage::new().await;
    stage.file("thing/main.tf", "variable \"outputs\" {}");
    configure(&stage, json!({}));
    let refusal = stage.cli("provider terraform --config provider.json").await.unwrap_err();
    assert!(refusal.contains("properties.outputs"), "{refusal}");
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn init_and_destroy_get_the_configs_present_literals() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let module = |key: &str| {
        format!(
            "variable \"from\" {{}}\nmodule \"inner\" {{ source = var.from }}\nresource \"terraform_data\" \"x\" {{}}\n\
             variable \"key\" {{\n validation {{\n condition = var.key == \"{key}\"\n error_message = \"Expired.\"\n }}\n}}"
        )
    };
    stage.file("thing/inner/main.tf", "");
    let provider = serve(&stage, &module("old"), json!({"variables": {"from": "./inner", "key": "old"}})).await;
    succeeds(&stage.ucp, "a", json!({})).await;
    drop(provider);
    let _provider = serve(&stage, &module("new"), json!({"variables": {"from": "./inner", "key": "new"}})).await;
    assert_eq!(destroy(&stage.ucp, "a").await.get("error"), None);
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_literal_keeps_its_spelling_where_its_variable_is_text() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    stage.file("thing/main.tf", "variable \"v\" { type = tuple([string, number]) }\noutput \"v\" { value = var.v }");
    let config = std::fs::read_to_string(configure(&stage, json!({"variables": {"v": "LITERAL"}}))).unwrap();
    let config = stage.file("provider.json", config.replace("\"LITERAL\"", "[1.10, 1.10]"));
    let _provider = start(&stage, &config).await;
    succeeds(&stage.ucp, "a", json!({})).await;
    assert_eq!(outputs(&stage.ucp, "a").await["v"], json!(["1.10", 1.1]));
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_secret_stays_hidden_after_its_variable_has_gone() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let provider = serve(&stage, SECRETS, json!({})).await;
    succeeds(&stage.ucp, "a", json!({"quoted": "hunter2-a", "fleeting": "hunter2-b"})).await;
    drop(provider);
    let _provider = serve(&stage, r#"resource "terraform_data" "x" {}"#, json!({})).await;
    succeeds(&stage.ucp, "a", json!({})).await;
    let read = stage.ucp.get(format!("{THINGS}/a")).await.is(200);
    assert!(!read.text.contains("hunter2"), "{}", read.text);
    let misspelled = json!({"propertes": {}});
    stage.ucp.call("POST", format!("{THINGS}/a/listPlan"), misspelled).await.is(400).says("propertes");
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_policy_judges_a_value_as_the_module_gets_it() {
    let stage = Stage::new().await;
    let module = r#"
        variable "public" { type = bool }
        variable "ports" { type = list(number) }"#;
    let _provider = serve(&stage, module, json!({})).await;
    let rule = "resource.properties.public != true && !(22 in resource.properties.ports)";
    stage.ucp.put(format!("{G}/providers/System.Authorization/policies/p"), json!({"rule": rule})).await.ok();
    for properties in [json!({"public": "true", "ports": []}), json!({"public": false, "ports": ["22"]})] {
        stage.ucp.put(format!("{THINGS}/a"), properties).await.refused(403, "RequestDisallowedByPolicy");
    }
    succeeds(&stage.ucp, "a", json!({"public": "false", "ports": ["80"]})).await;
}

const INDIRECT: &str = r#"
variable "preset" { sensitive = true }
variable "all" { sensitive = true }
resource "terraform_data" "x" {
  input = nonsensitive(var.all.key)
  provisioner "local-exec" { command = "false ${var.preset}" }
}
"#;

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_secret_is_hidden_wherever_it_came_from_and_hides_no_failure() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    stage.file("thing/terraform.tfvars", r#"preset = "hunter2-a""#);
    let _provider = serve(&stage, INDIRECT, json!({"variables": {"all": "$.properties"}})).await;
    let properties = json!({"key": r#"{"private":"hunter2-b"}"#});
    let body = json!({"properties": properties});
    let plan = stage.ucp.call("POST", format!("{THINGS}/a/listPlan"), body).await.is(200).text;
    assert!(plan.contains("private") && !plan.contains("hunter2"), "{plan}");
    let failure = apply(&stage.ucp, "a", properties).await["error"].to_string();
    assert!(failure.contains("false (sensitive)") && !failure.contains("hunter2"), "{failure}");
    let shown = stage.ucp.get(format!("{THINGS}/a")).await.is(200).body;
    assert_eq!(shown["properties"], json!({"provisioningState": "Failed"}));
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn only_a_list_that_is_left_out_gets_the_default() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let module = "variable \"allow\" { default = [\"0.0.0.0/0\"] }\noutput \"allow\" { value = var.allow }";
    let _provider = serve(&stage, module, json!({"variables": {"allow": "$.properties.rules[*].cidr"}})).await;
    for (rules, allowed) in [(Value::Null, json!(["0.0.0.0/0"])), (json!([]), json!([]))] {
        succeeds(&stage.ucp, "a", json!({"rules": rules})).await;
        assert_eq!(outputs(&stage.ucp, "a").await["allow"], allowed);
    }
    stage.ucp.put(format!("{THINGS}/a"), json!({"rules": "10.0.0.0/8"})).await.is(400).says("matches nothing");
}
