//! Packages, with a real registry and real signatures.

use std::process::Command;

use crate::harness::*;
use crate::stack_plans::says;
use crate::stacks::{DATABASE, shop};

#[tokio::test]
async fn a_build_is_reproducible_and_a_hostile_archive_is_refused() {
    let stage = shop().await;
    let read = |name: &str| std::fs::read(stage.folder.path().join(name)).unwrap();
    stage.file(
        "saved/package.yaml",
        format!("\u{feff}# saved elsewhere\n{}", String::from_utf8(read("s.yaml")).unwrap()).replace('\n', "\r\n"),
    );
    stage.cli("package build s.yaml").await.unwrap();
    stage.cli("package build saved --out again.tar.zst").await.unwrap();
    assert_eq!(read("shop-1.0.0.tar.zst"), read("again.tar.zst"));
    assert!(stage.cli("package inspect again.tar.zst").await.unwrap().contains("A site for the staff"));
    assert!(stage.cli("stack apply s -g g1 --source again.tar.zst --yes").await.unwrap_err().contains("--key"));
    stage.cli("stack apply s -g g1 --source again.tar.zst --yes --no-verify").await.unwrap();

    for (name, kind, size, cause) in [
        ("../out", tar::EntryType::Regular, 0, "outside"),
        ("link", tar::EntryType::Symlink, 0, "a link"),
        ("big", tar::EntryType::Regular, 17 << 20, "16 MiB"),
    ] {
        let (mut header, mut archive) = (tar::Header::new_old(), tar::Builder::new(Vec::new()));
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(size as u64);
        header.set_cksum();
        archive.append(&header, &vec![0; size][..]).unwrap();
        stage.file("bad.tar.zst", zstd::encode_all(&archive.into_inner().unwrap()[..], 1).unwrap());
        assert!(stage.cli("package inspect bad.tar.zst").await.unwrap_err().contains(cause), "{name}");
    }
}

#[tokio::test]
#[ignore = "needs docker-registry, cosign and oras"]
async fn a_signed_package_is_deployed_by_digest_and_a_tampered_one_is_refused() {
    let (stage, address) = (shop().await, format!("127.0.0.1:{}", free_port()));
    // The user is `user`, and the password `password`.
    let users = stage.file("users", "user:$2b$04$akQlFd/ABjEy8At6cDxWl.Dro1JL8zv.HZ4dyOsvt.8lQaOXhrlZq\n");
    let settings = format!(
        "version: 0.1\nstorage: {{filesystem: {{rootdirectory: data}}}}\nhttp: {{addr: '{address}'}}\nauth: {{htpasswd: {{realm: r, path: {users}}}}}"
    );
    let mut serve = stage.command(tool("deb/usr/bin/docker-registry"));
    serve.args(["serve", &stage.file("registry.yaml", settings)]);
    let registry = Process::start(serve);
    registry.listens_on(&address).await;
    stage.file("docker/config.json", json!({"auths": {&address: {"auth": "dXNlcjpwYXNzd29yZA=="}}}).to_string());
    let call = async |program: &str, words: &str| {
        let mut command: Command = stage.command(if program == "ucp" {
            env!("CARGO_BIN_EXE_ucp").into()
        } else {
            tool(&format!("conda/bin/{program}"))
        });
        run(command
            .args(words.split(' '))
            .envs([("DOCKER_CONFIG", "docker"), ("COSIGN_PASSWORD", "")])
            .env("HOME", stage.folder.path()))
        .await
    };
    let offline =
        "--yes --key cosign.key --use-signing-config=false --tlog-upload=false --oidc-disable-ambient-providers";
    for name in ["cosign", "other"] {
        call("cosign", &format!("generate-key-pair --output-key-prefix {name}")).await.unwrap();
    }
    let tag = format!("{address}/shop:stable");
    let publish = async |size: u32, format: Option<&str>| {
        let text = std::fs::read_to_string(stage.folder.path().join("s.yaml")).unwrap();
        call(
            "ucp",
            &format!(
                "package build {} --out p.tar.zst",
                stage.file("v.yaml", text.replace("default: 10", &format!("default: {size}")))
            ),
        )
        .await
        .unwrap();
        let reference = call("ucp", &format!("package push p.tar.zst oci://{tag}")).await.unwrap();
        if let Some(format) = format {
            call("cosign", &format!("sign {offline} {format} --allow-http-registry {}", reference.trim()))
                .await
                .unwrap();
        }
        reference.trim().rsplit(':').next().unwrap().to_owned()
    };
    let deploy = async |words: &str| {
        call("ucp", &format!("stack {} s -g g1 --source oci://{tag} --key cosign.pub", words)).await
    };
    let size = async || stage.ucp.get(DATABASE).await.body["properties"]["size"].take();

    let signed = publish(1, Some("--new-bundle-format=true")).await;
    assert!(
        stage.cli(&format!("package inspect oci://{tag}")).await.is_err(),
        "the registry wants Docker's credentials"
    );
    call("oras", &format!("pull --plain-http --registry-config docker/config.json {tag} -o pulled")).await.unwrap();
    call("cosign", &format!("sign-blob {offline} --bundle pulled/shop-1.0.0.tar.zst.bundle p.tar.zst")).await.unwrap();
    assert!(
        call("ucp", "package inspect pulled/shop-1.0.0.tar.zst --key cosign.pub")
            .await
            .unwrap()
            .contains("Signature: verified")
    );
    deploy("apply --yes").await.unwrap();
    assert!(
        call("ucp", &format!("package inspect oci://{tag} --key other.pub")).await.unwrap_err().contains("another key")
    );

    publish(2, Some("--new-bundle-format=false")).await;
    assert!(deploy("plan --out plan.json").await.unwrap().contains("~ update source"));
    let tampered = publish(3, None).await;
    assert!(deploy("apply --yes").await.unwrap_err().contains("no signature"));
    call(
        "oras",
        &format!(
            "tag --plain-http --registry-config docker/config.json {address}/shop:sha256-{signed} sha256-{tampered}"
        ),
    )
    .await
    .unwrap();
    assert!(deploy("apply --yes").await.unwrap_err().contains("of something else"));
    std::fs::copy(stage.folder.path().join("p.tar.zst"), stage.folder.path().join("pulled/shop-1.0.0.tar.zst"))
        .unwrap();
    assert!(
        call("ucp", "package inspect pulled/shop-1.0.0.tar.zst --key cosign.pub")
            .await
            .unwrap_err()
            .contains("does not match")
    );
    assert_eq!(size().await, 1);
    call("ucp", "stack apply s -g g1 --plan plan.json --key cosign.pub").await.unwrap();
    assert_eq!(size().await, 2);
}

#[tokio::test]
async fn a_registry_that_fails_is_not_taken_for_a_missing_signature() {
    let stage = Stage::new().await;
    let source = stage.provider.url.replace("http://", "oci://") + "/shop:1";
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    stage.file("cosign.pub", key.public_key_pem());
    let refusal = |status, code| reply(status, &[], json!({"errors": [{"code": code, "message": code}]}));
    // In turn: the referrers, the tag that stands in for them, and the tag of cosign 2.
    for (failing, status) in [(0, 429), (1, 429), (2, 429), (0, 503), (1, 503), (2, 503), (3, 404)] {
        stage.provider.script(move |_, seen| {
            let places = ["/referrers/", "/manifests/sha256-", ".sig"];
            match places.iter().rposition(|place| seen.key.contains(place)) {
                None => reply(200, &[], json!({"schemaVersion": 2, "layers": []})),
                Some(place) if place == failing => refusal(status, "TOOMANYREQUESTS"),
                Some(_) => refusal(404, "MANIFEST_UNKNOWN"),
            }
        });
        let error = stage.cli(&format!("package inspect {source} --key cosign.pub")).await.unwrap_err();
        says(&error, if status == 404 { "has no signature" } else { "the registry failed" });
    }
}
