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
