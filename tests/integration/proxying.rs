//! What crosses the proxy, and what does not.

use std::time::Instant;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::harness::*;

const BASE: &str = "/apis/api.ucp.dev/v1alpha3";

/// Sends bytes as they are, since an HTTP library would tidy them.
pub async fn raw(ucp: &Api, request: &str) -> String {
    let mut stream = TcpStream::connect(ucp.url.trim_start_matches("http://")).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    let _ = stream.read_to_string(&mut answer).await;
    answer
}

#[tokio::test]
async fn credentials_and_claims_of_identity_stop_at_the_proxy() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.anonymous().create(widget("a")).await.is(401).says("ucp env");
    ucp.token("wrong").get(format!("{G}/resources")).await.is(401);
    let forged = [
        "x-ms-client-principal-name",
        "x_ms_client_principal_name",
        "x-remote-user",
        "referer",
        "cookie",
        "x-forwarded-for",
        "x-forwarded-host",
        "x-http-method-override",
        "x-ucp-removal-allowed",
        "x-ms-arm-resource-system-data",
        "accept-encoding",
        "proxy-authorization",
        "x-private",
    ];
    let api = forged.iter().fold(ucp.api.clone(), |api, name| api.with(name, "forged")).with("connection", "x-private");
    let answer =
        api.with("if-match", "\"7\"").with("x-ms-correlation-request-id", "c-1").create(widget("a")).await.is(201);
    let seen = &provider.calls("PUT", "")[0];
    assert!(!format!("{:?}", seen.headers).contains("forged"), "{:?}", seen.headers);
    let passed = ["authorization", "if-match", "x-ms-client-principal-name", "x-ms-correlation-request-id"]
        .map(|name| seen.header(name));
    assert_eq!((passed, answer.header("x-ms-correlation-request-id")), (["", "\"7\"", "admin", "c-1"], "c-1"));
    assert_eq!(seen.header("referer"), format!("{}{W}/a?api-version={VERSION}", ucp.url));
}

#[tokio::test]
async fn a_bad_request_never_reaches_the_provider() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.create(widget("a").replace("g1", "nowhere")).await.refused(404, "NotFound");
    ucp.create(widget("a").replace("local", "nowhere")).await.refused(404, "NotFound");
    ucp.create(widget("a").replace("widgets", "gadgets")).await.is(400).says("Registered types: widgets");
    ucp.create(widget("a?api-version=1999-01-01")).await.is(400).says(VERSION);
    ucp.create(widget("a?api-version=")).await.is(400);
    ucp.create(widget("a?api-version=2025-01-01&API-VERSION=x")).await.is(400);
    ucp.create("/planes/aws/aws/accounts/1").await.is(404).says("--other-planes");
    ucp.delete(W).await.is(405);
    ucp.put(widget("a"), json!({"big": "x".repeat(5 << 20)})).await.is(413);
    ucp.get(widget(&format!("a?x={}", "x".repeat(17 << 10)))).await.refused(414, "UriTooLong");
    for name in ["..", "%2e%2E", "a%2Fb", "/a", "a%5Cb", "a;v=1", "a%00"] {
        let answer = raw(
            ucp,
            &format!("DELETE {W}/{name}?api-version={VERSION} HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"),
        )
        .await;
        assert!(answer.starts_with("HTTP/1.0 400") && answer.contains("BadRequest"), "{name}: {answer}");
    }
    assert!(provider.state().log.is_empty());
}

#[tokio::test]
async fn links_point_at_the_public_url_with_their_queries_untouched() {
    let Stage { ucp, provider, .. } = &Stage::with(&["--public-url", "https://front.example/cp"]).await;
    ucp.register("Acme.Shop", Some(&format!("{}/api/", provider.url)), json!({"widgets": {}})).await;
    let operation =
        format!("{P}/providers/Acme.Shop/locations/global/operationResults/1?api-version={VERSION}&s=a%2Bb+c");
    for given in [
        format!("{}/api{operation}", provider.url),
        operation.clone(),
        format!("https://front.example/cp{BASE}{operation}"),
    ] {
        provider.script(move |_, _| reply(202, &[("location", &given), ("retry-after", "60")], ""));
        assert_eq!(
            ucp.create(format!("{BASE}{W}/a")).await.is(202).header("location"),
            format!("https://front.example/cp{BASE}{operation}")
        );
    }
    assert_eq!(provider.calls("PUT", "")[0].path, format!("/api{W}/a"));
    let page = |link: &str| {
        format!(
            "{{ \"value\" : [ {{\"nextLink\": \"inner\", \"n\": 1.50}} ],\n\"nextLink\": \"{link}{W}?skipToken=a%3D+\" }}"
        )
    };
    provider.script(move |_, _| reply(200, &[], page("http://10.0.0.1/api")));
    assert_eq!(ucp.get(W).await.text, page("https://front.example/cp"));
}

#[tokio::test]
async fn a_poll_url_of_the_providers_own_design_is_relayed_even_when_it_moves() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    provider.script(|state, seen| match (seen.path.as_str(), seen.query.as_str()) {
        ("/jobs/42", "k=v") => reply(202, &[("location", "43")], ""),
        ("/jobs/43", "") => reply(200, &[], json!({"job": 43})),
        _ if seen.method == "PUT" => {
            (
                state.answer(seen),
                reply(202, &[("location", "http://elsewhere.invalid/jobs/42?k=v"), ("retry-after", "60")], ""),
            )
                .1
        }
        _ => Act::Usual,
    });
    let first = ucp.create(widget("a")).await.is(202);
    let second = ucp.get(first.header("location")).await.is(202);
    assert_eq!(ucp.states().await, "a:Accepted");
    assert_eq!(ucp.get(second.header("location")).await.body, json!({"job": 43}));
    assert_eq!(ucp.states().await, "a:Succeeded");
}

#[tokio::test]
async fn http2_clients_are_served() {
    let Stage { ucp, .. } = &Stage::new().await;
    let mut api = ucp.api.clone();
    api.http = Api::builder().tls_certs_only([]).http2_prior_knowledge().build().unwrap();
    api.create(widget("a")).await.is(201);
    assert_eq!(api.request("GET", &widget("a")).send().await.unwrap().version(), http::Version::HTTP_2);
}

/// A provider made of a socket, which answers each connection once with these bytes and then reads no more.
/// It hands over the connections, which stay open until they are dropped.
async fn socket_provider(ucp: &Api, answer: &'static str) -> mpsc::UnboundedReceiver<TcpStream> {
    let (answered, connections) = mpsc::unbounded_channel();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    ucp.register("Acme.Shop", Some(&format!("http://{}", listener.local_addr().unwrap())), json!({"widgets": {}}))
        .await;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let answered = answered.clone();
            tokio::spawn(async move {
                if stream.read(&mut [0; 8192]).await.is_ok_and(|length| length > 0) {
                    stream.write_all(answer.as_bytes()).await.unwrap();
                    let _ = answered.send(stream);
                }
            });
        }
    });
    connections
}

#[tokio::test]
async fn a_provider_that_closes_idle_connections_causes_no_failed_write() {
    let Stage { ucp, .. } = &Stage::new().await;
    let mut connections = socket_provider(ucp, "HTTP/1.1 204 No Content\r\n\r\n").await;
    let began = Instant::now();
    ucp.delete(widget("a")).await.is(204);
    let mut idle = connections.recv().await.unwrap();
    idle.shutdown().await.unwrap();
    // ucp closes its own side when it notices.
    idle.read_to_end(&mut Vec::new()).await.unwrap();
    ucp.delete(widget("a")).await.is(204);
    // However slow this machine is, the idle timeout that ucp has learned is shorter than this.
    let past_timeout = began.elapsed();
    for _ in 0..3 {
        tokio::time::sleep(past_timeout).await;
        // A write on an old connection would get no answer.
        ucp.delete(widget("a")).await.is(204);
    }
}

#[tokio::test]
async fn a_read_is_streamed_and_cut_off_when_the_provider_falls_silent() {
    let Stage { ucp, .. } = &Stage::new().await;
    let _open = socket_provider(ucp, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n").await;
    let mut response = ucp.request("GET", &widget("a")).send().await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), "first");
    assert!(!response.chunk().await.unwrap_err().is_timeout());
}

#[tokio::test]
async fn a_write_that_was_never_sent_leaves_no_record() {
    let Stage { ucp, .. } = &Stage::new().await;
    ucp.register("Acme.Shop", Some(&format!("http://127.0.0.1:{}", free_port())), json!({"widgets": {}})).await;
    ucp.create(widget("a")).await.refused(502, "BadGateway");
    assert!(ucp.operations().await.is_empty());
    assert_eq!(ucp.get(format!("{P}/providers/Acme.Shop")).await.body["health"]["lastError"]["code"], "BadGateway");
}

#[tokio::test]
async fn without_auth_a_web_page_is_refused() {
    let Stage { ucp, .. } = &Stage::with(&["--no-auth"]).await;
    let open = ucp.anonymous();
    open.create(widget("a")).await.is(201);
    open.with("origin", &ucp.url).get(G).await.is(200);
    open.with("origin", "https://evil.example").delete(widget("a")).await.refused(403, "ForeignOrigin");
    open.with("host", "evil.example").get(G).await.refused(403, "ForeignOrigin");
}

#[tokio::test]
async fn a_providers_401_is_its_failure_and_not_the_callers() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    provider.script(|_, _| reply(401, &[("www-authenticate", "Basic")], json!({})));
    for answer in [ucp.create(widget("a")).await, ucp.get(widget("a")).await, ucp.get(W).await] {
        assert!(!answer.refused(502, "ProviderAuthenticationFailed").headers.contains_key("www-authenticate"));
    }
    assert_eq!((ucp.items().await, ucp.operations().await), (vec![], vec![]));
    let health = ucp.get(format!("{P}/providers/Acme.Shop")).await.body["health"].take();
    assert_eq!(health["lastError"]["code"], "ProviderAuthenticationFailed");
    ucp.get("/metrics").await.says(r#"provider="acme.shop",outcome="ok"} 0"#);

    provider.script(|_, _| reply(403, &[("www-authenticate", "Basic")], json!({})));
    assert!(!ucp.get(widget("a")).await.is(403).headers.contains_key("www-authenticate"));
}

#[tokio::test]
async fn every_call_to_a_provider_names_an_agent_and_asks_for_no_compression() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.with("user-agent", "rad/1").with("accept-encoding", "gzip").create(widget("a")).await.ok();
    ucp.get(widget("a")).await.is(200);
    ucp.post(format!("{P}/resources/refresh?resourceId={W}/a")).await.is(200);
    assert_eq!(provider.calls("GET", "").len(), 2);
    for seen in &provider.state().log {
        let agent = if seen.method == "PUT" { "rad/1" } else { concat!("ucp/", env!("CARGO_PKG_VERSION")) };
        assert_eq!((seen.header("user-agent"), seen.header("accept-encoding")), (agent, "identity"));
    }
}
