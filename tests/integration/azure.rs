//! What Azure's clients need, and those clients themselves.

use futures_util::future::join_all;

use crate::harness::*;
use crate::peers::{listening, source};
use crate::subscriptions::{OTHER, team, widget_in};

const TAGS: &str = "/providers/Microsoft.Resources/tags/default";

async fn trade(ucp: &Api, form: &str) -> (u16, Value) {
    let request = ucp.anonymous().request("POST", "/adfs/oauth2/token").body(form.to_owned());
    let response = request.header("content-type", "application/x-www-form-urlencoded").send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

fn credentials(name: &str, secret: &str) -> String {
    format!("grant_type=client_credentials&client_id={name}&client_secret={secret}")
}

#[tokio::test]
async fn an_access_token_stands_for_its_api_token_and_ends_with_it() {
    let Stage { ucp, .. } = &Stage::new().await;
    let secret = team(ucp, S, "Contributor").await.client().token().unwrap().to_owned();
    let cloud = ucp.anonymous().get("/metadata/endpoints").await.is(200).body;
    let login = cloud["authentication"]["loginEndpoint"].as_str().unwrap();
    let discovery = ucp.anonymous().get(format!("{login}/.well-known/openid-configuration")).await.is(200).body;
    assert_eq!(discovery["token_endpoint"], format!("{}/adfs/oauth2/token", ucp.url));

    let (status, granted) = trade(ucp, &credentials("pay", &secret)).await;
    assert_eq!((status, &granted["expires_in"]), (200, &json!(3600)));
    let access_token = granted["access_token"].as_str().unwrap();
    ucp.token(access_token).get(SG).await.is(200);
    ucp.token(access_token).get(G).await.is(403);

    for form in [credentials("admin", &secret), credentials("pay", "wrong"), credentials("pay", access_token)] {
        let (status, refusal) = trade(ucp, &form).await;
        assert_eq!((status, &refusal["error"]), (401, &json!("invalid_client")));
    }
    assert_eq!(trade(ucp, "grant_type=password").await.1["error"], "unsupported_grant_type");
    ucp.post(format!("{P}/providers/System.Authorization/tokens/pay/issue")).await.is(200);
    ucp.token(access_token).get(SG).await.is(401);
}

#[tokio::test]
async fn the_token_endpoint_slows_one_caller_and_not_the_next() {
    let Stage { ucp, .. } = &Stage::new().await;
    let secret = team(ucp, S, "Contributor").await.client().token().unwrap().to_owned();
    for form in [credentials("pay", "wrong"), credentials("pay", &secret)] {
        crate::eventually!(join_all((0..30).map(|_| trade(ucp, &form))).await.iter().any(|(status, _)| *status == 429));
        assert_eq!(trade(ucp, &credentials("admin", TOKEN)).await.0, 200);
    }
}

#[tokio::test]
async fn changes_of_tags_pass_the_checks_of_a_write_and_lose_nothing_in_a_race() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.register("Acme.Notes", None, json!({"notes": {"schema": {}}})).await;
    let pay = team(ucp, S, "Contributor").await;
    let other = team(ucp, OTHER, "Owner").await;
    let note = format!("{SG}/providers/Acme.Notes/notes/n");
    pay.create(&note).await.ok();
    let change = |operation: &str, tags: Value| json!({"operation": operation, "properties": {"tags": tags}});
    let without_etags = widget_in(S, "plain");
    pay.create(&without_etags).await.ok();
    for scope in [SG, &note, &without_etags] {
        let tags = format!("{scope}{TAGS}");
        let merge =
            async |name: &'static str| pay.call("PATCH", &tags, change("Merge", json!({name: "1"}))).await.is(200);
        join_all(["a", "b", "c", "d"].map(merge)).await;
        pay.call("PATCH", &tags, change("Delete", json!({"A": "1", "b": "2", "c": ""}))).await.is(200);
        assert_eq!(pay.get(scope).await.body["tags"], json!({"b": "1", "d": "1"}));
        pay.call("PATCH", &tags, change("Add", json!({}))).await.is(400).says("operation");
        pay.with("if-match", "stale").delete(&tags).await.is(412);
        other.get(&tags).await.is(403);
        other.delete(&tags).await.is(403);
    }
    pay.call("PUT", format!("{S}{TAGS}"), json!({"properties": {"tags": {"a": "1"}}})).await.is(403);
    pay.get(widget_in(S, "absent") + TAGS).await.is(404);

    let declared =
        json!({"widgets": {"stateful": true, "replacedIf": ["properties.engine", "properties.disks.0.kind"]}});
    ucp.register("Acme.Shop", Some(&provider.url), declared).await;
    pay.put(widget_in(S, "w"), json!({"engine": "pg", "disks": [{"kind": "ssd"}]})).await.ok();
    pay.call("PATCH", widget_in(S, "w") + TAGS, change("Merge", json!({"a": "1"}))).await.is(200);
    assert_eq!(pay.all(format!("{S}/resources?$filter={}", encode("tagName eq 'a'"))).await.len(), 1);

    let lock = ucp.put(format!("{SG}/providers/Microsoft.Authorization/locks/l"), json!({"level": "ReadOnly"})).await;
    assert_eq!(lock.is(201).body["id"], format!("{SG}/providers/Microsoft.Authorization/locks/l"));
    pay.get(format!("{SG}/providers/System.Authorization/locks/l")).await.is(200);
    pay.delete(format!("{note}{TAGS}")).await.refused(409, "ScopeLocked");
}

#[tokio::test]
async fn a_subscription_is_searched_and_probed_as_azure_is() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let pay = team(ucp, S, "Contributor").await;
    let group = format!("{S}/resourceGroups/G2");
    assert_eq!(pay.call("PUT", &group, json!({"location": "west"})).await.is(200).body["location"], "west");
    for id in [widget_in(S, "a"), widget_in(S, "b").replace("g1", "G2")] {
        pay.create(id).await.ok();
    }
    let list = format!("{S}/resources?$expand=createdTime&$filter={}", encode("resourceGroup eq 'g2'"));
    assert_eq!(texts(&pay.all(list).await, "name"), ["b"]);
    pay.get(format!("{S}/resources?$expand=properties")).await.is(400).says("properties");
    for (id, status) in [(group, 204), (format!("{SG}0"), 404), (widget_in(S, "a"), 204), (widget_in(S, "b"), 404)] {
        pay.call("HEAD", id, Value::Null).await.is(status);
    }
    assert!(provider.calls("HEAD", "").is_empty());
    assert_eq!(pay.all(format!("{S}/providers")).await[0]["resourceTypes"][0]["apiVersions"], json!([VERSION]));
    pay.get(format!("{OTHER}/providers")).await.is(403);
}

#[tokio::test]
async fn a_server_keeps_its_own_certificate_and_local_commands_trust_it() {
    let mut desk = Desk::new(&["--tls-self-signed"]).await;
    let script = r#"ucp group list >&2; eval "$(ucp env)"; ucp group list >&2; cat "$NODE_EXTRA_CA_CERTS""#;
    let certificate = desk.shell(script).await;
    desk.server.restart();
    crate::eventually!(desk.server.log().matches("Try: ").count() == 2);
    assert_eq!(desk.shell(script).await, certificate);
    assert!(desk.shell(r#"eval "$(ucp env)"; cat "$REQUESTS_CA_BUNDLE""#).await.starts_with(&certificate));
}

/// Puts `az` on the path. Unless it has a note of its newest version, it asks Microsoft for one.
const WITH_AZ: &str = r#"
    PATH=$UCP_TOOLS/az/bin:$PATH
    mkdir -p .azure
    python -c 'import azure.cli.core as az; print("{\"versions\": {\"core\": {\"local\": \"%s\"}}}" % az.__version__)' > .azure/versionCheck.json
"#;

async fn register_shop(desk: &Desk) -> Process {
    let (provider, address) = listening("python3", "examples/provider.py", &[]).await;
    desk.shell(&format!("ucp provider register -f examples/provider/manifest.yaml --address {address}")).await;
    provider
}

#[tokio::test]
#[ignore = "needs az"]
async fn az_follows_its_page_and_runs_each_kind_of_command() {
    let desk = Desk::new(&["--tls-self-signed"]).await;
    let _provider = register_shop(&desk).await;
    let page = commands_of("docs/azure.md", "# ").concat();
    let printed = desk.shell(&[WITH_AZ, &page, &source("tests/peers/az.sh")].concat()).await;
    assert!(printed.lines().any(|row| row.starts_with("shop ") && row.contains("Acme.Apps/sites")), "{printed}");
}

#[tokio::test]
#[ignore = "needs az"]
async fn az_follows_the_readme() {
    let desk = Desk::new(&["--tls-self-signed"]).await;
    let printed = desk.shell(&[WITH_AZ, &commands_of("README.md", "## With Azure's own tools")[0]].concat()).await;
    assert!(printed.lines().last().unwrap().starts_with("shop "), "{printed}");
}

#[tokio::test]
#[ignore = "needs the Azure SDKs for Python and JavaScript"]
async fn the_azure_sdks_manage_a_subscription() {
    let desk = Desk::new(&["--tls-self-signed"]).await;
    let _provider = register_shop(&desk).await;
    desk.shell("ucp subscription create pay; ucp role assign token:owner Owner --subscription pay").await;
    for (interpreter, language) in [(tool("python/bin/python"), "py"), ("node".into(), "mjs")] {
        let program = source(&format!("tests/peers/azure_subscription.{language}"));
        let script = format!(r#"eval "$(ucp env)"; TOKEN=$(ucp token issue owner) {interpreter} {program}"#);
        assert_eq!(desk.shell(&script).await, "done\n");
    }
}

#[tokio::test]
async fn a_tag_is_deleted_at_a_provider_that_merges_tags_and_answers_with_no_body() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let id = widget_in(S, "w");
    team(ucp, S, "Contributor").await.tag(&id, json!({"a": "1", "b": "2"})).await.ok();
    provider.script(|state, seen| {
        let usual = state.answer(seen);
        if seen.method == "PATCH" { reply(204, &[], "") } else { usual }
    });
    ucp.call("PATCH", format!("{id}{TAGS}"), json!({"operation": "Delete", "properties": {"tags": {"a": ""}}}))
        .await
        .is(200);
    assert_eq!(ucp.get(&id).await.body["tags"], json!({"b": "2"}));
}
