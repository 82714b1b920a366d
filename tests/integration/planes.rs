//! Planes that belong to another server.

use crate::eventually;
use crate::feed::read_until;
use crate::harness::*;

pub const AWS: &str = "/planes/aws/aws";
pub const BUCKET: &str = "/planes/aws/aws/accounts/1/regions/west/providers/AWS.S3/Bucket/logs";
pub const FAR: &str = "/planes/radius/far";
pub const FAR_GROUP: &str = "/planes/radius/far/resourcegroups/g";
pub const FAR_WIDGETS: &str = "/planes/radius/far/resourcegroups/g/providers/Acme.Shop/widgets";

/// A second `ucp`, with its own database and provider, to which `front` forwards the plane `far`.
pub async fn far_side(front: &Stage) -> Stage {
    let far = Stage::new().await;
    far.cli("plane create far").await.unwrap();
    let token = far.ucp.post(format!("{FAR}/providers/System.Authorization/tokens/front/issue")).await.is(200);
    far.cli("role assign token:front Owner --plane far").await.unwrap();
    front.file("token", token.body["token"].as_str().unwrap());
    front.cli(&format!("plane create far --url {} --token-file token", far.ucp.url)).await.unwrap();

    let widgets = json!({"apiVersions": {VERSION: {"schema": {}}}, "stateful": false});
    front.file("shop.json", json!({"namespace": "Acme.Shop", "types": {"widgets": widgets}}).to_string());
    front.cli(&format!("provider register -f shop.json --address {} --plane far", far.provider.url)).await.unwrap();
    front.ucp.create(FAR_GROUP).await.is(200);
    far
}

pub async fn cloud(ucp: &Api) -> Mock {
    let cloud = Mock::start().await;
    ucp.put(AWS, json!({"url": cloud.url})).await.is(200);
    cloud
}

#[tokio::test]
async fn a_plane_lives_on_another_ucp_with_long_operations_pages_and_cascades() {
    let front = Stage::new().await;
    let far = far_side(&front).await;
    let team = front.ucp.principal("team", "Contributor", FAR_GROUP).await;
    let rival = front.ucp.principal("rival", "Contributor", &format!("{FAR_GROUP}2")).await;

    far.provider.asynchronous("azure-asyncoperation", "1");
    let accepted = team.create(format!("{FAR_WIDGETS}/a")).await.is(201);
    let poll = accepted.header("azure-asyncoperation");
    assert_eq!(team.get(poll).await.is(200).body["status"], "InProgress");
    rival.get(poll).await.is(403);
    far.provider.state().finish("Succeeded");
    assert_eq!(team.outcome(&accepted).await["status"], "Succeeded");

    far.provider.behave();
    team.create(format!("{FAR_WIDGETS}/b")).await.is(201);
    let listed = team.all(format!("{FAR_GROUP}/resources?$top=1")).await;
    assert_eq!(texts(&listed, "provisioningState"), ["Succeeded", "Succeeded"]);
    assert!(front.ucp.all(format!("{P}/resources")).await.is_empty());

    let preview = team.delete(format!("{FAR_GROUP}?cascade=true&dryRun=true")).await.is(200);
    assert_eq!((&preview.body["count"], far.provider.truth().len()), (&json!(2), 2));
    let deleting = team.delete(format!("{FAR_GROUP}?cascade=true")).await.is(202);
    assert_eq!(team.outcome(&deleting).await["status"], "Succeeded");
    assert!(far.provider.truth().is_empty());
}

#[tokio::test]
async fn the_far_sides_token_lends_no_caller_its_rights() {
    let front = Stage::new().await;
    let _far = far_side(&front).await;
    let owner = front.ucp.principal("team", "Owner", FAR_GROUP).await;
    let contributor = front.ucp.principal("wide", "Contributor", FAR).await;
    let stranger = front.ucp.principal("home", "Owner", P).await;

    stranger.get(FAR_GROUP).await.is(403);
    owner.get(format!("{FAR}/resources")).await.is(403);
    owner.create(format!("{FAR_GROUP}/providers/System.Events/subscriptions/hook")).await.is(403);
    let stack = format!("{FAR_GROUP}/providers/System.Resources/stacks/app");
    contributor.delete(&stack).await.is(403);
    owner.delete(&stack).await.is(204);
    contributor.post(format!("{FAR}/resources/forget?resourceId={FAR_WIDGETS}/a")).await.is(403);
    front.ucp.post(format!("{FAR}/providers/System.Authorization/tokens/x/issue")).await.is(400).says("local");
    assert!(!front.ucp.get(FAR).await.is(200).text.contains("ucp_"));

    let mut feed =
        owner.with("accept", "text/event-stream").request("GET", &format!("{FAR_GROUP}/changes")).send().await.unwrap();
    owner.create(format!("{FAR_WIDGETS}/seen")).await.is(201);
    read_until(&mut feed, "seen").await;
    front.ucp.delete(format!("{P}/providers/System.Authorization/tokens/team")).await.is(200);
    front.ucp.create(format!("{FAR_WIDGETS}/unseen")).await.is(201);
    while let Ok(Some(part)) = feed.chunk().await {
        assert!(!String::from_utf8_lossy(&part).contains("unseen"));
    }
    let roles = front.ucp.all(format!("{FAR}/providers/System.Authorization/roleAssignments")).await;
    assert_eq!(texts(&roles, "name"), ["wide"]);
}

#[tokio::test]
async fn a_cloud_learns_who_calls_and_never_their_token() {
    let stage = Stage::new().await;
    let (ucp, cloud) = (&stage.ucp, cloud(&stage.ucp).await);
    let team = ucp.principal("team", "Contributor", &format!("{AWS}/accounts/1")).await;
    team.create(BUCKET).await.is(201);
    team.create(BUCKET.replace("accounts/1", "accounts/2")).await.is(403);
    let seen = cloud.calls("PUT", "").pop().unwrap();
    assert_eq!((seen.path.as_str(), seen.header("authorization")), (BUCKET, ""));
    assert_eq!(seen.header("x-ms-client-principal-name"), "token:team");

    team.delete(format!("{BUCKET}?dryRun=true")).await.is(200);
    let lock = format!("{BUCKET}/providers/System.Authorization/locks/keep");
    ucp.put(&lock, json!({"level": "CanNotDelete"})).await.is(201);
    team.delete(BUCKET).await.refused(409, "ScopeLocked");
    team.post(BUCKET.replace("logs", ":delete")).await.refused(409, "ScopeLocked");
    assert_eq!(cloud.state().log.len(), 1);

    assert_eq!(texts(&ucp.all("/planes/radius").await, "name"), ["local"]);
    assert!(stage.cli("plane list").await.unwrap().contains(&cloud.url));
    ucp.delete(lock).await.is(200);
    stage.cli("plane delete aws/aws").await.unwrap();
    ucp.get(BUCKET).await.is(404);
}

#[tokio::test]
async fn azure_is_called_without_the_plane_and_its_links_get_it_back() {
    let Stage { ucp, provider: azure, .. } = &Stage::new().await;
    ucp.put("/planes/azure/public", json!({"url": azure.url, "token": "for-azure"})).await.is(200);
    let status = format!("/subscriptions/s/providers/Microsoft.Sql/locations/west/status/1?api-version={VERSION}");
    let url = format!("{}{status}", azure.url);
    azure.script(move |_, seen| match seen.method.as_str() {
        "PUT" => reply(202, &[("azure-asyncoperation", &url)], ""),
        _ => reply(200, &[], json!({"status": "Succeeded", "nextLink": url})),
    });
    let server = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Sql/servers/a";
    let accepted = ucp.create(format!("/planes/azure/public{server}")).await.is(202);
    let outcome = ucp.outcome(&accepted).await;
    assert_eq!(outcome["nextLink"], format!("{}/planes/azure/public{status}", ucp.url));
    let log = azure.state().log.clone();
    assert_eq!((log[0].path.as_str(), log[0].header("authorization")), (server, "Bearer for-azure"));
    assert_eq!(format!("{}?{}", log[1].path, log[1].query), status);

    let lock = "/subscriptions/s/providers/Microsoft.Authorization/locks/theirs";
    ucp.put(format!("/planes/azure/public{lock}"), json!({"level": "ReadOnly"})).await.is(202);
    assert_eq!(azure.calls("PUT", "/locks/")[0].path, lock);
}

#[tokio::test]
async fn other_planes_go_whole_to_one_server() {
    let radius = Mock::start().await;
    let Stage { ucp, .. } = &Stage::with(&["--other-planes", &format!("{}/base", radius.url)]).await;
    let credential = "/planes/azure/public/providers/System.Azure/credentials/default";
    let team = ucp.principal("team", "Contributor", "/planes/azure/public").await;
    team.create(credential).await.is(201);
    team.create(BUCKET).await.is(403);
    ucp.create(AWS).await.is(201);
    ucp.get("/planes/radius/unknown/resourcegroups/g").await.is(404);
    let paths: Vec<_> = radius.state().log.iter().map(|seen| seen.path.clone()).collect();
    assert_eq!(paths, [format!("/base{credential}"), format!("/base{AWS}")]);
}

#[tokio::test]
async fn loops_bad_planes_and_unknown_dry_runs_are_refused() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.put(AWS, json!({"url": ucp.url, "token": TOKEN})).await.is(200);
    ucp.get(BUCKET).await.refused(508, "ForwardingLoop");
    ucp.put(AWS, json!({"url": provider.url})).await.is(400).says("properties.token");
    ucp.put(AWS, json!({"url": ucp.url, "token": ""})).await.is(200);
    ucp.get(BUCKET).await.is(502).says("ucp plane create");
    ucp.create("/planes/gcp/gcp").await.is(400).says("properties.url");
    ucp.put(P, json!({"url": provider.url})).await.is(400).says("local");

    ucp.put(FAR, json!({"url": provider.url})).await.is(200);
    ucp.create(FAR).await.is(400).says("delete the plane first");
    ucp.delete(format!("{FAR_GROUP}?dryRun=true")).await.is(400).says("dry runs");
    assert!(provider.calls("DELETE", "").is_empty());
}

#[tokio::test]
async fn a_silent_plane_delays_no_other() {
    let Stage { ucp, .. } = &Stage::with(&["--provider-timeout", "60s"]).await;
    let cloud = cloud(ucp).await;
    let gate = cloud.hold_first("PUT", false);
    let bystander = async {
        eventually!(cloud.calls("PUT", "").len() == 1);
        ucp.create(widget("a")).await.is(201);
        gate.release();
    };
    tokio::join!(ucp.create(BUCKET), bystander).0.is(201);
}

#[tokio::test]
async fn a_forwarded_stream_ends_with_its_session() {
    let front = Stage::new().await;
    let _far = far_side(&front).await;
    let ticket = front.ucp.post("/sessions/tickets").await.body["ticket"].take();
    let session = front.ucp.anonymous().call("POST", "/sessions", json!({"ticket": ticket})).await;
    let browser = front.ucp.token(session.body["token"].as_str().unwrap());
    let request = browser.with("accept", "text/event-stream").request("GET", &format!("{FAR_GROUP}/changes"));
    let mut feed = request.send().await.unwrap();
    front.ucp.create(format!("{FAR_WIDGETS}/seen")).await.is(201);
    read_until(&mut feed, "seen").await;
    browser.delete("/sessions").await.ok();
    front.ucp.create(format!("{FAR_WIDGETS}/unseen")).await.is(201);
    while let Ok(Some(part)) = feed.chunk().await {
        assert!(!String::from_utf8_lossy(&part).contains("unseen"));
    }
}
