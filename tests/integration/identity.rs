//! JWTs, TLS, and certificates in both directions.

use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::eventually;
use crate::harness::*;

fn jwt(key: &Ed25519KeyPair, header: Value, claims: &Value) -> String {
    let signed = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
    format!("{signed}.{}", BASE64.encode(key.sign(signed.as_bytes())))
}

fn publish(issuer: &Mock, id: &'static str, key: &Ed25519KeyPair) {
    let (url, key) =
        (issuer.url.clone(), json!({"kty": "OKP", "crv": "Ed25519", "kid": id, "x": BASE64.encode(key.public_key())}));
    issuer.script(move |_, _| {
        reply(200, &[], json!({"issuer": url, "jwks_uri": format!("{url}/keys"), "keys": [{"kty": "odd"}, key]}))
    });
}

#[tokio::test]
async fn a_jwt_needs_the_right_key_issuer_audience_and_time() {
    let (issuer, old, new) =
        (Mock::start().await, Ed25519KeyPair::generate().unwrap(), Ed25519KeyPair::generate().unwrap());
    publish(&issuer, "old", &old);
    let stage = Stage::with(&["--oidc-issuer", &issuer.url, "--oidc-audience", "ucp"]).await;
    stage.cli("role assign oidc-group:dev Contributor -g g1").await.unwrap();
    let now = jiff::Timestamp::now().as_second();
    let good = json!({"iss": issuer.url, "aud": ["ucp"], "sub": "admin", "exp": now + 600, "groups": ["dev"]});
    let call = async |key, id: &str, claims: &Value| {
        stage.ucp.token(&jwt(key, json!({"alg": "EdDSA", "kid": id}), claims)).create(widget("a")).await.status
    };
    assert_eq!(call(&old, "old", &good).await, 201);
    assert_eq!(stage.provider.calls("PUT", "")[0].header("x-ms-client-principal-name"), "oidc:admin");
    for (change, status) in [
        (json!({"groups": null}), 403),
        (json!({"iss": "https://other.example"}), 401),
        (json!({"iss": null}), 401),
        (json!({"aud": "other"}), 401),
        (json!({"aud": null}), 401),
        (json!({"exp": now - 1}), 401),
        (json!({"exp": null}), 401),
        (json!({"nbf": now + 300}), 401),
    ] {
        let mut claims = good.clone();
        json_patch::merge(&mut claims, &change);
        assert_eq!(call(&old, "old", &claims).await, status, "{change}");
    }
    assert_eq!(call(&new, "old", &good).await, 401);
    for algorithm in ["none", "HS256"] {
        stage.ucp.token(&jwt(&old, json!({"alg": algorithm, "kid": "old"}), &good)).get(G).await.is(401);
    }
    publish(&issuer, "new", &new);
    assert_eq!((call(&new, "new", &good).await, call(&old, "old", &good).await), (200, 401));
}

#[tokio::test]
async fn keys_are_fetched_through_a_few_redirects() {
    let (issuer, keys) = (Mock::start().await, Mock::start().await);
    let key = Ed25519KeyPair::generate().unwrap();
    publish(&keys, "k", &key);
    let redirect_to = |target: String| {
        let discovery = json!({"issuer": issuer.url, "jwks_uri": format!("{}/keys", issuer.url)});
        issuer.script(move |_, seen| match seen.path.as_str() {
            "/keys" => reply(302, &[("location", &target)], ""),
            _ => reply(200, &[], &discovery),
        });
    };
    redirect_to("/keys".into());
    let Stage { ucp, .. } = &Stage::with(&["--oidc-issuer", &issuer.url, "--oidc-audience", "ucp"]).await;
    let claims = json!({"iss": issuer.url, "aud": "ucp", "sub": "jo", "exp": jiff::Timestamp::now().as_second() + 600});
    let caller = ucp.token(&jwt(&key, json!({"alg": "EdDSA", "kid": "k"}), &claims));
    caller.get("/planes").await.refused(503, "IssuerUnavailable");
    ucp.process.prints("too many redirects").await;

    redirect_to(format!("{}/moved", keys.url));
    caller.get("/planes").await.is(200);
    assert!(keys.calls("GET", "")[0].header("user-agent").starts_with("ucp/"));
}

/// A client that trusts `ca.crt`, and shows the certificate `own` if one is named.
pub fn over_tls(url: &str, folder: &Path, own: Option<&str>) -> Api {
    let read = |name: String| std::fs::read(folder.join(name)).unwrap();
    let builder = Api::builder().tls_certs_only([reqwest::Certificate::from_pem(&read("ca.crt".into())).unwrap()]);
    let identity = own.map(|name| {
        reqwest::Identity::from_pem(&[read(format!("{name}.crt")), read(format!("{name}.key"))].concat()).unwrap()
    });
    let mut api = Api::new(&url.replace("http:", "https:"));
    api.http = identity.into_iter().fold(builder, reqwest::ClientBuilder::identity).build().unwrap();
    api
}

#[tokio::test]
async fn certificates_are_reloaded_and_only_the_front_proxy_names_users() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    certificates(folder.path(), "ca", &["server"]);
    certificates(folder.path(), "front", &["front-proxy-client", "someone-else"]);
    let as_on_windows = std::fs::read_to_string(file("front.crt")).unwrap().replace('\n', "\r\n");
    std::fs::write(file("front.crt"), format!("\u{feff}{as_on_windows}")).unwrap();
    let stage = Stage::with(&[
        "--tls-cert",
        &file("server.crt"),
        "--tls-key",
        &file("server.key"),
        "--front-proxy-ca",
        &file("front.crt"),
    ])
    .await;
    let client = |own| over_tls(&stage.ucp.url, folder.path(), own);
    client(None)
        .put(
            format!("{P}/providers/System.Authorization/roleAssignments/k"),
            json!({"principal": "k8s-group:ops", "role": "Reader"}),
        )
        .await
        .ok();
    for (own, status) in
        [(Some("front-proxy-client"), 200), (Some("someone-else"), 401), (None, 401), (Some("server"), 0)]
    {
        client(own).anonymous().with("x-remote-user", "jo").with("x-remote-group", "ops").get(P).await.is(status);
    }
    let before = client(None);
    certificates(folder.path(), "ca", &["server"]);
    eventually!(client(None).get(P).await.status == 200);
    before.get(P).await.is(0);
}

#[tokio::test]
async fn a_provider_gets_our_certificate_and_the_token_of_its_location() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    certificates(folder.path(), "ca", &["provider", "ucp"]);
    let (crypto, mut roots) = (Arc::new(rustls::crypto::aws_lc_rs::default_provider()), rustls::RootCertStore::empty());
    roots.add(CertificateDer::from_pem_file(file("ca.crt")).unwrap()).unwrap();
    let verifier =
        rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone()).build().unwrap();
    let (chain, key) = (
        vec![CertificateDer::from_pem_file(file("provider.crt")).unwrap()],
        PrivateKeyDer::from_pem_file(file("provider.key")).unwrap(),
    );
    let builder = rustls::ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_client_cert_verifier(verifier).with_single_cert(chain, key).unwrap();
    config.alpn_protocols = vec![b"h2".into()];
    let provider = Mock::with_tls(Some(Arc::new(config).into())).await;

    let distrustful = Stage::new().await;
    distrustful.ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {}})).await;
    distrustful.ucp.create(widget("a")).await.is(502).says("certificate");

    let Stage { ucp, .. } = &Stage::with(&[
        "--provider-ca",
        &file("ca.crt"),
        "--provider-cert",
        &file("ucp.crt"),
        "--provider-key",
        &file("ucp.key"),
    ])
    .await;
    let moved = provider.url.replace("127.0.0.1", "localhost");
    for (address, token, sent) in [
        (&provider.url, json!("s3cret"), "Bearer s3cret"),
        (&provider.url, Value::Null, "Bearer s3cret"),
        (&moved, json!(""), ""),
    ] {
        let location =
            json!({"address": address, "token": token, "resourceTypes": {"widgets": {"apiVersions": {VERSION: {}}}}});
        assert!(!ucp.put(format!("{SHOP}/locations/global"), location).await.is(200).text.contains("s3cret"));
        ucp.create(widget("a")).await.ok();
        ucp.get(widget("a")).await.is(200);
        let seen = provider.calls("GET", "").pop().unwrap();
        assert_eq!((seen.header("authorization"), seen.version), (sent, http::Version::HTTP_2));
    }
}
