//! Each resource runs in its own copy of the modules, as they were at the provider's start.

use super::*;

const CALLING: &str = r#"
variable "who" {}
module "lib" {
  source = "../lib"
  who    = var.who
}
output "grants" { value = setunion(fileset("${path.module}/grants", "*"), module.lib.grants) }
output "around" { value = file("../around.txt") }
"#;
const CALLED: &str = r#"
variable "who" {}
resource "terraform_data" "x" {
  provisioner "local-exec" { command = "set -C; echo ${var.who} > ${path.module}/built.txt" }
}
output "grants" { value = fileset(path.module, "*.grant") }
"#;

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn a_called_module_is_not_shared_and_a_deleted_file_is_gone_after_a_restart() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let ucp = &stage.ucp;
    stage.file("lib/main.tf", CALLED);
    stage.file("around.txt", "near");
    stage.file("thing/grants/kept", "");
    let revoked = [stage.file("thing/grants/own", ""), stage.file("lib/called.grant", "")];
    let provider = serve(&stage, CALLING, json!({})).await;
    for name in ["a", "b"] {
        succeeds(ucp, name, json!({"who": name})).await;
    }
    assert_eq!(outputs(ucp, "b").await, json!({"grants": ["called.grant", "kept", "own"], "around": "near"}));
    assert!(!stage.folder.path().join("lib/built.txt").exists());

    drop(provider);
    revoked.iter().for_each(|file| std::fs::remove_file(file).unwrap());
    let _provider = serve(&stage, CALLING, json!({})).await;
    for name in ["a", "c"] {
        succeeds(ucp, name, json!({"who": name})).await;
        assert_eq!(outputs(ucp, name).await["grants"], json!(["kept"]));
    }
    assert!(stage.folder.path().join("lib/main.tf").exists());
}

#[tokio::test]
#[ignore = "needs OpenTofu"]
async fn no_run_writes_into_the_operators_folders_when_they_are_rearranged() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let module = r#"output "grants" { value = fileset("${path.module}/grants", "*") }"#;
    stage.file("thing/main.tf", module);
    stage.file("thing/v1/main.tf", module);
    stage.file("thing/.terraform/modules/mine.tf", "");
    stage.file("thing/grants/alice", "");
    let folder = stage.folder.path();
    let config = std::fs::read_to_string(configure(&stage, json!({}))).unwrap();
    let provider = start(&stage, &stage.file("provider.json", config.replace(r#""thing""#, r#""thing/v1""#))).await;
    succeeds(&stage.ucp, "a", json!({})).await;
    drop(provider);

    for is_linked in [false, true] {
        if is_linked {
            std::fs::rename(folder.join("thing/grants"), folder.join("grants")).unwrap();
            std::os::unix::fs::symlink("../grants", folder.join("thing/grants")).unwrap();
        }
        let _provider = serve(&stage, module, json!({})).await;
        succeeds(&stage.ucp, "a", json!({})).await;
        assert_eq!(outputs(&stage.ucp, "a").await["grants"], json!(["alice"]));
        assert_eq!(std::fs::read_dir(folder.join("thing/.terraform")).unwrap().count(), 1);
        assert!(folder.join("thing/.terraform/modules/mine.tf").exists());
    }
}
