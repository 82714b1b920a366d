//! Keyless signatures, by a private Sigstore that `tests/peers/sigstore_signer.py` makes up.

use std::collections::HashMap;

use crate::harness::*;
use crate::peers::source;
use crate::stack_plans::says;
use crate::stacks::shop;

const PACKAGE: &str = "shop-1.0.0.tar.zst";
const SIGNER: &str = "--certificate-identity ci@acme.example --certificate-oidc-issuer https://id.example";
const ROOT: &str = "--trusted-root trusted_root.json";

async fn sign(stage: &Stage, file: &str, predicate_type: &str) {
    let script = source("tests/peers/sigstore_signer.py");
    let arguments = [&script, "ci@acme.example", "https://id.example", file, predicate_type];
    run(stage.command(tool("python/bin/python")).args(arguments)).await.unwrap();
}

fn read(stage: &Stage, name: &str) -> Vec<u8> {
    std::fs::read(stage.folder.path().join(name)).unwrap()
}

fn digest(content: &[u8]) -> String {
    format!("sha256:{}", hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, content)))
}

#[tokio::test]
#[ignore = "needs Python's cryptography"]
async fn a_file_is_accepted_only_from_the_named_signer_under_the_trusted_root() {
    let stage = shop().await;
    stage.cli("package build s.yaml").await.unwrap();
    let inspect = async |flags: &str| stage.cli(&format!("package inspect {PACKAGE} {flags}")).await;
    let trusting = format!("{SIGNER} {ROOT}");
    says(&inspect(SIGNER).await.unwrap_err(), "has no signature");
    sign(&stage, PACKAGE, "").await;
    says(&inspect(&trusting).await.unwrap(), "Signature: verified");
    stage.cli(&format!("stack apply s -g g1 --source {PACKAGE} --yes {trusting}")).await.unwrap();

    let patterned = trusting.replace("identity ci@acme.example", r"identity-regexp @acme\.example$");
    says(&inspect(&patterned).await.unwrap(), "Signature: verified");
    for (flags, cause) in [
        (trusting.replace("ci@", "i@"), "has the identity ci@acme.example"),
        (trusting.replace("ci@acme.", "ci@acm.."), "has the identity ci@acme.example"),
        (patterned.replace("@acme", "^acme"), "has the identity ci@acme.example"),
        (trusting.replace("id.example", "other.example"), "has the issuer https://id.example"),
        (trusting.replace("identity ci@acme.example", "identity-regexp="), "must not be empty"),
        (SIGNER.into(), "not accepted"),
        ("--certificate-identity ci@acme.example".into(), "takes both"),
    ] {
        says(&inspect(&flags).await.unwrap_err(), cause);
    }
    stage.file(PACKAGE, [read(&stage, PACKAGE), vec![0]].concat());
    says(&inspect(&trusting).await.unwrap_err(), "not accepted");
}

#[tokio::test]
#[ignore = "needs Python's cryptography"]
async fn in_a_registry_a_signature_vouches_for_a_package_and_another_attestation_does_not() {
    let stage = shop().await;
    stage.cli("package build s.yaml").await.unwrap();
    let manifest_of = |media_type: &str, layer: &[u8]| {
        let layers = json!([{"mediaType": media_type, "digest": digest(layer), "size": layer.len()}]);
        json!({"schemaVersion": 2, "layers": layers}).to_string().into_bytes()
    };
    let archive = read(&stage, PACKAGE);
    let manifest = manifest_of("application/vnd.ucp.package.v1.tar+zstd", &archive);
    stage.file("manifest", &manifest);
    let inspect = format!("package inspect {}/shop:1 {SIGNER} {ROOT}", stage.provider.url.replace("http:", "oci:"));
    for (file, predicate_type, outcome) in [
        ("manifest", "https://sigstore.dev/cosign/sign/v1", "Signature: verified"),
        ("manifest", "https://cosign.sigstore.dev/attestation/vuln/v1", "which is no signature"),
        ("s.yaml", "https://sigstore.dev/cosign/sign/v1", "does not match"),
    ] {
        sign(&stage, file, predicate_type).await;
        let bundle = read(&stage, &format!("{file}.bundle"));
        let referrer = manifest_of("application/vnd.dev.sigstore.bundle.v0.3+json", &bundle);
        let entry =
            json!({"mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": digest(&referrer), "size": 1});
        let served = HashMap::from([
            ("manifests/1".to_owned(), manifest.clone()),
            (
                format!("referrers/{}", digest(&manifest)),
                json!({"schemaVersion": 2, "manifests": [entry]}).to_string().into(),
            ),
            (format!("manifests/{}", digest(&referrer)), referrer),
            (format!("blobs/{}", digest(&bundle)), bundle),
            (format!("blobs/{}", digest(&archive)), archive.clone()),
        ]);
        stage.provider.script(move |_, seen| match served.get(seen.path.trim_start_matches("/v2/shop/")) {
            Some(content) => Act::Reply(http::Response::new(content.clone().into())),
            None => reply(404, &[], ""),
        });
        says(&stage.cli(&inspect).await.unwrap_or_else(|error| error), outcome);
    }
}
