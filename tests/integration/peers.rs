//! Real outside programs as clients, issuers and receivers.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::eventually;
use crate::harness::*;

pub fn source(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Starts a script that takes a port, and returns its URL.
pub async fn listening(interpreter: &str, script: &str, more: &[&str]) -> (Process, String) {
    let (port, mut command) = (free_port(), Command::new(interpreter));
    command.arg(source(script)).arg(port.to_string()).args(more);
    let process = Process::start(command);
    process.listens_on(&format!("127.0.0.1:{port}")).await;
    (process, format!("http://127.0.0.1:{port}"))
}

#[tokio::test]
#[ignore = "needs Python with azure-mgmt-resource"]
async fn the_azure_sdk_drives_the_python_provider() {
    let (stage, python) = (Stage::new().await, tool("python/bin/python"));
    let (_provider, address) = listening(&python, "examples/provider.py", &[]).await;
    stage
        .cli(&format!("provider register -f {} --address {address}", source("examples/provider/manifest.yaml")))
        .await
        .unwrap();
    let id = format!("{P}/resourceGroups/g1/providers/Acme.Shop/orders/o");
    for (command, listed) in [("create", "o:Succeeded"), ("delete", "")] {
        assert_eq!(
            run(stage.command(&python).args([&source("tests/peers/azure_sdk.py"), command, &id])).await.unwrap(),
            "Succeeded\n"
        );
        assert_eq!(stage.ucp.states().await, listed);
    }
    for name in ["carts", "orders"] {
        let findings = stage.cli(&format!("provider check Acme.Shop/{name}")).await.unwrap();
        assert!(findings.lines().skip(1).all(|line| line.starts_with("ok ")), "{findings}");
    }
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_printed_curl_line_works_as_pasted() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ucp"));
    command.args(["serve", "--listen", "127.0.0.1:0"]);
    let server = Process::start(command);
    assert!(
        run(Command::new("sh").args(["-c", &server.prints("Try: ").await]))
            .await
            .unwrap()
            .starts_with(r#"{"value":[]"#)
    );
}

#[tokio::test]
#[ignore = "needs Python with cloudevents and standardwebhooks"]
async fn standard_libraries_accept_a_delivery() {
    let (stage, port) = (Stage::new().await, free_port());
    let secret = stage.cli(&format!("webhook create h -g g1 --url http://127.0.0.1:{port}/in")).await.unwrap();
    let mut command = Command::new(tool("python/bin/python"));
    command.args([&source("tests/peers/webhook_receiver.py"), &port.to_string(), secret.trim()]);
    let receiver = Process::start(command);
    stage.ucp.create(widget("café")).await.ok();
    assert_eq!(receiver.prints("accepted ").await, "ucp.resource.created café");
}

#[tokio::test]
#[ignore = "needs Node.js with oidc-provider"]
async fn a_real_issuers_token_is_accepted_and_wrong_ones_are_not() {
    let ((_ours, ours), (_theirs, theirs)) = tokio::join!(
        listening("node", "tests/peers/oidc_issuer.mjs", &[]),
        listening("node", "tests/peers/oidc_issuer.mjs", &[])
    );
    let stage = Stage::with(&["--oidc-issuer", &ours, "--oidc-audience", "ucp"]).await;
    stage.cli("role assign oidc-group:dev Reader -g g1").await.unwrap();
    for (issuer, audience, status) in [(&ours, "ucp", 200), (&ours, "other", 401), (&theirs, "ucp", 401)] {
        let request = stage
            .ucp
            .http
            .post(format!("{issuer}/token"))
            .basic_auth("ci", Some("s"))
            .header("content-type", "application/x-www-form-urlencoded");
        let issued: Value = request
            .body(format!("grant_type=client_credentials&resource=urn:{audience}"))
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        stage.ucp.token(issued["access_token"].as_str().unwrap()).get(G).await.is(status);
    }
}

#[tokio::test]
#[ignore = "needs Python with opentelemetry-proto"]
async fn one_trace_runs_from_client_to_provider_and_the_monitor_links_to_it() {
    let (receiver, url) = listening(&tool("python/bin/python"), "tests/peers/otlp_receiver.py", &[]).await;
    let Stage { ucp, provider, .. } =
        &Stage::on(None, &[], &[("OTEL_EXPORTER_OTLP_ENDPOINT", &url), ("OTEL_BSP_SCHEDULE_DELAY", "100")]).await;
    let (trace, client) = ("4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7");
    provider.asynchronous("location", "1");
    ucp.with("traceparent", &format!("00-{trace}-{client}-01"))
        .put(widget("a?sig=hunter2"), json!({"password": "hunter2"}))
        .await
        .is(202);
    let find = |field: &str, value: Value| {
        receiver
            .log()
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .find(|span| span[field] == value)
    };
    eventually!(find("links", json!([trace])).is_some_and(|span| span["name"] == "poll"));
    let outgoing = find("parent", find("parent", json!(client)).unwrap()["span"].take()).unwrap();
    assert_eq!(
        provider.calls("PUT", "")[0].header("traceparent"),
        format!("00-{trace}-{}-01", outgoing["span"].as_str().unwrap())
    );
    assert!(!receiver.log().contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics_and_the_rules_that_use_them() {
    let (stage, promtool) = (Stage::with(&["--max-provider-calls", "1"]).await, tool("deb/usr/bin/promtool"));
    stage
        .ucp
        .put(crate::webhooks::hook(G, "h"), json!({"url": stage.provider.url, "secret": crate::webhooks::SECRET}))
        .await
        .ok();
    let gate = stage.provider.hold_first("PUT", false);
    tokio::join!(stage.ucp.create(widget("a")), async {
        (gate.arrival().await, stage.ucp.get(widget("a")).await.is(503), gate.release())
    });
    eventually!(stage.ucp.get("/metrics").await.text.contains("ucp_webhook_deliveries_total{"));
    let (metrics, rules) = (stage.ucp.get("/metrics").await.text, source("deploy/alerts.yaml"));
    run(Command::new("sh").args(["-c", "\"$0\" check metrics < \"$1\"", &promtool, &stage.file("metrics", &metrics)]))
        .await
        .unwrap();
    run(Command::new(&promtool).args(["check", "rules", &rules])).await.unwrap();
    for name in std::fs::read_to_string(rules)
        .unwrap()
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("ucp_"))
    {
        assert!(metrics.contains(&format!("\n{name}")), "{name}");
    }
}

#[tokio::test]
#[ignore = "needs schemathesis"]
async fn schemathesis_finds_no_server_error() {
    let stage = Stage::new().await;
    stage.ucp.register("Acme.Kinds", None, json!({"apps": {}})).await;
    let names = "[parameters]\n\"path.plane\" = \"local\"\n\"path.group\" = \"g1\"\n\"path.namespace\" = \"Acme.Kinds\"\n\"path.type\" = \"apps\"\n\"query.api-version\" = \"2025-01-01\"";
    stage.file("schemathesis.toml", names);
    stage.file("openapi.json", stage.ucp.get("/openapi.json").await.text);
    let flags = "--checks not_a_server_error --max-examples 12 --seed 1 --phases examples,fuzzing --suppress-health-check all --no-color";
    // Deletions come last, so that the rest finds its plane. A generated webhook would name hosts that are not ours.
    for methods in ["--exclude-method DELETE", "--include-method DELETE"] {
        let mut command = stage.command(tool("python/bin/schemathesis"));
        command.args(["run", "openapi.json", "--url", &stage.ucp.url, "-H", &format!("Authorization: Bearer {TOKEN}")]);
        command.args(["--exclude-name-regex", r"PUT .*(subscriptions/|locations/)"]);
        let printed = run(command.args(flags.split(' ')).args(methods.split(' ')))
            .await
            .unwrap_or_else(|printed| panic!("{printed}"));
        assert!(printed.contains("generated"), "{printed}");
    }
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd, kubectl and helm"]
async fn kubernetes_accepts_the_chart_and_a_crd_and_forwards_its_users() {
    let cluster = Kubernetes::start().await;
    let file = |name: &str| cluster.path().join(name).to_str().unwrap().to_owned();
    let (chart, helm) = (source("deploy/helm/ucp"), tool("conda/bin/helm"));
    let aggregated = "--set tlsSecret=tls,existingSecret=s,apiService.enabled=true,providerListener.enabled=true,imagePullSecrets[0].name=pull --set-file apiService.caBundle=ca.crt,apiService.frontProxyCa=front.crt";
    for values in
        [aggregated, "--set allowPlainHttp=true,database=postgres://db/ucp,adminToken=t,env.UCP_RATE_LIMIT=100"]
    {
        run(Command::new(&helm).args(["lint", "--strict", &chart]).args(values.split(' ')).current_dir(cluster.path()))
            .await
            .unwrap();
        let objects = run(Command::new(&helm)
            .args(["template", "ucp", &chart])
            .args(values.split(' '))
            .current_dir(cluster.path()))
        .await
        .unwrap();
        assert!(cluster.apply("--dry-run=server", objects).await.unwrap().contains("poddisruptionbudget"));
    }

    let plain = Stage::new().await;
    plain.cli(&format!("provider register -f {}", source("examples/operator/pages.yaml"))).await.unwrap();
    cluster.apply("", plain.cli("provider show Acme.Web -o crd").await.unwrap()).await.unwrap();
    let page =
        |spec| json!({"apiVersion": "acme.web/v20250101", "kind": "Page", "metadata": {"name": "p"}, "spec": spec});
    eventually!(cluster.apply("", page(json!({"text": "hello"}))).await.is_ok());
    assert!(cluster.apply("", page(json!({"text": "hello", "copies": 0}))).await.unwrap_err().contains("spec.copies"));

    let stage = Stage::with(&[
        "--tls-cert",
        &file("ucp.crt"),
        "--tls-key",
        &file("ucp.key"),
        "--front-proxy-ca",
        &file("front.crt"),
    ])
    .await;
    let ucp = crate::identity::over_tls(&stage.ucp.url, cluster.path(), None);
    ucp.register("Acme.Shop", Some(&stage.provider.url), json!({"widgets": {}})).await;
    ucp.create(G).await.ok();
    ucp.create(widget("a")).await.ok();
    ucp.put(
        format!("{G}/providers/System.Authorization/roleAssignments/ops"),
        json!({"principal": "k8s-group:ops", "role": "Reader"}),
    )
    .await
    .ok();
    let (port, ca): (u16, _) = (
        ucp.url.rsplit(':').next().unwrap().parse().unwrap(),
        BASE64_STANDARD.encode(std::fs::read(file("ca.crt")).unwrap()),
    );
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "ucp"}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
    let api = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1alpha3.api.ucp.dev"}, "spec": {
        "group": "api.ucp.dev", "version": "v1alpha3", "groupPriorityMinimum": 1000, "versionPriority": 10, "caBundle": ca,
        "service": {"name": "ucp", "namespace": "default", "port": port},
    }});
    cluster.apply("", format!("{service}\n{api}")).await.unwrap();
    let read = format!("get --raw /apis/api.ucp.dev/v1alpha3{W}/a?api-version={VERSION}");
    eventually!(cluster.kubectl(&format!("{read} --token jo")).await.is_ok());
    assert_eq!(stage.provider.calls("GET", "")[0].header("x-ms-client-principal-name"), "k8s:jo");
    assert!(cluster.kubectl(&read).await.unwrap_err().contains("Forbidden"));

    ucp.create(widget("b")).await.ok();
    let base = "/apis/api.ucp.dev/v1alpha3";
    let first = cluster.kubectl(&format!("get --raw {base}{G}/resources?top=1 --token jo")).await.unwrap();
    let link = serde_json::from_str::<Value>(&first).unwrap()["nextLink"].as_str().unwrap().to_owned();
    // As a browser resolves it, and as rad does.
    for target in [link.clone(), format!("{base}{link}")] {
        assert!(cluster.kubectl(&format!("get --raw {target} --token jo")).await.unwrap().contains("widgets/b"));
    }
}
