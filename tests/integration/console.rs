//! The console. `tests/peers/console.mjs` and the files in `tests/peers/console` drive the browser.

use futures_util::future::join_all;

use crate::harness::*;
use crate::stacks::{DATABASE, shop};

#[tokio::test]
async fn its_files_need_no_token_and_forbid_everything_from_elsewhere() {
    let ucp = Stage::new().await;
    let anyone = ucp.ucp.anonymous();
    assert_eq!(anyone.get("/").await.is(302).header("location"), "console/");
    assert!(anyone.get("/console/").await.is(200).header("content-security-policy").starts_with("default-src 'none'"));
    anyone.get("/console/none.js").await.is(404);
}

#[tokio::test]
#[ignore = "needs Chromium, and Node.js with playwright-core"]
async fn an_admin_finds_watches_and_deletes_in_a_real_browser() {
    let stage = shop().await;
    let (ucp, shop) = (&stage.ucp, G.replace("g1", "shop"));
    join_all((0..120).map(|n| ucp.create(widget(&format!("w{n}"))))).await;
    ucp.tag(widget(&encode("<img src=x onerror=alert(1)>")), json!({"note": "<b>bold</b>"})).await.ok();
    ucp.call("PUT", DATABASE, json!({"tags": {"env": "prod"}, "properties": {"engine": "postgres"}})).await.ok();

    ucp.tag(&shop, json!({"team": "payments"})).await.ok();
    for (id, tier) in [
        ("Apps/databases/orders", "data"),
        ("Apps/databases/sessions", "data"),
        ("Apps/sites/checkout", "web"),
        ("Apps/sites/storefront", "web"),
    ] {
        ucp.tag(format!("{shop}/providers/Acme.{id}"), json!({"env": "prod", "tier": tier})).await.ok();
    }
    let slow = |name: &str| format!("{shop}/providers/Acme.Shop/widgets/{name}");
    stage.provider.asynchronous("azure-asyncoperation", "600");
    let failing = ucp.tag(slow("gift-cards"), json!({"env": "test"})).await.ok();
    stage.provider.state().finish("Failed");
    ucp.outcome(&failing).await;
    ucp.tag(slow("recommendations"), json!({"env": "prod"})).await.ok();
    stage.provider.script(|_, seen| if seen.key.contains("/shop/") { error(500, "DiskFull") } else { Act::Usual });
    ucp.create(slow("search")).await.is(500);

    let link = stage.cli("console --no-open").await.unwrap();
    run(stage.command("node").arg(crate::peers::source("tests/peers/console.mjs")).arg(link.trim()))
        .await
        .unwrap_or_else(|printed| panic!("{printed}"));
    ucp.get(G).await.is(404);
}

/// These start their own servers and providers, since they stop and restart them as they go.
async fn in_a_browser(file: &str) {
    let mut node = std::process::Command::new("node");
    node.arg(crate::peers::source(&format!("tests/peers/console/{file}"))).env("UCP_BINARY", env!("CARGO_BIN_EXE_ucp"));
    run(&mut node).await.unwrap_or_else(|printed| panic!("{printed}"));
}

#[tokio::test]
#[ignore = "needs Chromium, and Node.js with playwright-core"]
async fn its_views_stay_true_through_an_incident() {
    in_a_browser("incidents.mjs").await;
}

#[tokio::test]
#[ignore = "needs Chromium, and Node.js with playwright-core"]
async fn its_views_answer_an_admins_questions() {
    in_a_browser("questions.mjs").await;
}

#[tokio::test]
#[ignore = "needs Chromium, openssl, and Node.js with playwright-core and oidc-provider"]
async fn people_sign_in_by_oidc_over_tls_and_behind_a_proxy() {
    in_a_browser("access.mjs").await;
}
