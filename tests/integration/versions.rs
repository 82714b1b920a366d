//! Deprecating and removing API versions.

use crate::eventually;
use crate::harness::*;

const OLD: &str = "2024-01-01";

async fn register(stage: &Stage, old: Value) -> Result<String, String> {
    let widgets = json!({"defaultApiVersion": OLD, "apiVersions": {OLD: old, VERSION: {"schema": {}}}});
    let manifest = json!({"namespace": "Acme.Shop", "types": {"widgets": widgets}});
    stage.cli(&format!("provider register -f {}", stage.file("shop.json", manifest.to_string()))).await
}

fn in_old(name: &str) -> String {
    format!("{}?api-version={OLD}", widget(name))
}

async fn use_of_old(ucp: &Api) -> Value {
    ucp.all(format!("{SHOP}/usage")).await.remove(0)
}

#[tokio::test]
async fn a_deprecated_version_says_so_and_is_counted() {
    let stage = Stage::new().await;
    let Stage { ucp, .. } = &stage;
    let old = json!({"schema": {}, "deprecated": true, "sunset": "2130-01-31", "deprecationWarning": "Use \"new\"."});
    assert!(register(&stage, old).await.unwrap().contains("2024-01-01 (deprecated)"));
    let tenant = ucp.principal("tenant", "Contributor", G).await;
    let watcher = ucp.principal("watcher", "Reader", SHOP).await;

    for answer in [tenant.create(in_old("a")).await.is(201), ucp.get(in_old("absent")).await.is(404)] {
        assert!(answer.header("deprecation").strip_prefix('@').unwrap().parse::<u64>().unwrap() > 1_700_000_000);
        assert_eq!(answer.header("sunset"), "Tue, 31 Jan 2130 00:00:00 GMT");
        assert!(answer.header("warning").ends_with(r#"from 2130-01-31 on. Use \"new\".""#), "{answer:?}");
    }
    for answer in [tenant.create(widget("bystander")).await.is(201), watcher.get(in_old("a")).await.is(403)] {
        assert!(!answer.headers.contains_key("deprecation"));
    }
    let usage = use_of_old(ucp).await;
    assert_eq!(usage["resources"], 1);
    assert_eq!(usage["requests"]["count"], 2);
    assert!(usage["requests"]["principals"]["token:tenant"].is_string(), "{usage}");
    assert_eq!(use_of_old(&watcher).await["requests"]["principals"], json!({}));
    tenant.get(format!("{SHOP}/usage")).await.is(403);
    tenant.get(format!("{SHOP}/openapi")).await.says(r#""deprecated":true"#);
    let series = format!("ucp_deprecated_requests_total{{type=\"acme.shop/widgets\",version=\"{OLD}\"}} 2\n");
    ucp.get("/metrics").await.says(&series);

    register(&stage, json!({"schema": {"type": "object"}})).await.unwrap();
    assert_eq!(use_of_old(ucp).await, usage);
    register(&stage, json!({"schema": {}, "deprecated": false})).await.unwrap();
    assert!(!ucp.get(in_old("a")).await.is(200).headers.contains_key("deprecation"));
    for (old, cause) in [
        (json!({"schema": {}, "sunset": "2130-01-31"}), "deprecated: true"),
        (json!({"schema": {}, "deprecated": true, "sunset": "soon"}), "not a date"),
        (json!({"schema": {}, "deprecated": true, "deprecationWarning": "a\r\nb: c"}), "one line"),
    ] {
        assert!(register(&stage, old).await.unwrap_err().contains(cause), "{cause}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_requests_of_all_replicas_add_up() {
    let server = Postgres::start();
    let stage = Stage::on(Some(&server.url()), &[], &[]).await;
    register(&stage, json!({"schema": {}, "deprecated": true})).await.unwrap();
    let mut other = stage.another_replica().await;
    for replica in [&stage.ucp, &other, &other] {
        replica.get(in_old("absent")).await.is(404);
    }
    eventually!(use_of_old(&stage.ucp).await["requests"]["count"] == 3);

    other.get(in_old("absent")).await.is(404);
    other.process.signal(rustix::process::Signal::TERM);
    other.process.ends().await;
    assert_eq!(use_of_old(&stage.ucp).await["requests"]["count"], 4);
}

#[tokio::test]
async fn the_cli_deprecates_warns_and_removes() {
    let stage = Stage::new().await;
    let Stage { ucp, .. } = &stage;
    register(&stage, json!({"schema": {"type": "object"}})).await.unwrap();
    ucp.create(in_old("a")).await.ok();
    let deprecate = format!("provider deprecate Acme.Shop/widgets --api-version {OLD}");
    stage.cli(&format!("{deprecate} --sunset 2130-01-31")).await.unwrap();
    stage.cli(&format!("{deprecate} --warning Move.")).await.unwrap();
    let record = ucp.get(format!("{SHOP}/resourcetypes/widgets/apiversions/{OLD}")).await.body;
    assert_eq!(record["properties"]["schema"], json!({"type": "object"}));

    let printed = stage.cli("resource show Acme.Shop/widgets absent -g g1").await.unwrap_err();
    assert_eq!(printed.matches("is deprecated, and may be removed from 2130-01-31 on. Move.").count(), 1, "{printed}");
    let versions = stage.cli("provider versions Acme.Shop/widgets").await.unwrap();
    assert!(versions.contains("2130-01-31") && versions.contains("admin"), "{versions}");
    stage.cli(&format!("{deprecate} --undo")).await.unwrap();
    assert_eq!(use_of_old(ucp).await["requests"], Value::Null);

    let delete = format!("provider delete Acme.Shop/widgets --api-version {OLD}");
    assert!(stage.cli(&delete).await.unwrap_err().contains("--yes"));
    stage.cli(&format!("{delete} --yes")).await.unwrap();
    ucp.get(in_old("a")).await.is(400);
    stage.cli("resource show Acme.Shop/widgets a -g g1").await.unwrap();
    let last = stage.cli(&format!("provider delete Acme.Shop/widgets --api-version {VERSION} --yes")).await;
    assert!(last.unwrap_err().contains("still has resources"));
}

#[tokio::test]
async fn an_exported_crd_keeps_a_deprecation() {
    let stage = Stage::new().await;
    let old = json!({"schema": {}, "deprecated": true, "sunset": "2130-01-31", "deprecationWarning": "Move."});
    register(&stage, old).await.unwrap();
    let crd = stage.file("crd.yaml", stage.cli("provider show Acme.Shop -o crd").await.unwrap());
    stage.cli("provider delete Acme.Shop").await.unwrap();
    stage.cli(&format!("provider register -f {crd}")).await.unwrap();
    let answer = stage.ucp.create(in_old("a")).await.is(201);
    assert_eq!(answer.header("sunset"), "Tue, 31 Jan 2130 00:00:00 GMT");
    assert!(answer.header("warning").contains("Move."));
}
