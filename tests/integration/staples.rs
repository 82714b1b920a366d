//! Resources of forwarded planes, in groups.

use crate::eventually;
use crate::harness::*;
use crate::planes::{AWS, BUCKET, FAR_GROUP, FAR_WIDGETS, cloud, far_side};

fn staple_id(group: &str, name: &str) -> String {
    format!("{group}/providers/System.Resources/staples/{name}")
}

async fn staple(ucp: &Api, group: &str, resource: &str, delete_with_group: bool) -> Answer {
    let properties = json!({"resourceId": resource, "apiVersion": VERSION, "deleteWithGroup": delete_with_group});
    ucp.put(staple_id(group, resource.rsplit('/').next().unwrap()), properties).await
}

#[tokio::test]
async fn a_stapled_resource_is_listed_filtered_and_watched_until_it_is_detached() {
    let stage = Stage::new().await;
    let (ucp, cloud) = (&stage.ucp, cloud(&stage.ucp).await);
    let reader = ucp.principal("reader", "Reader", G).await;
    let cursor = ucp.get(format!("{G}/resources")).await.body["cursor"].take();
    ucp.create(BUCKET).await.is(201);
    stage.cli(&format!("resource staple {BUCKET} -g g1 --api-version {VERSION}")).await.unwrap();
    let items = reader.items().await;
    assert_eq!((texts(&items, "id"), texts(&items, "staple")), (vec![BUCKET.into()], vec![staple_id(G, "logs")]));

    let policy = format!("{G}/providers/System.Authorization/policies/nothing");
    ucp.put(&policy, json!({"rule": "false"})).await.is(201);
    assert!(ucp.all(format!("{policy}/violations")).await.is_empty());
    ucp.tag(BUCKET, json!({"env": "prod"})).await.is(200);
    for filter in ["tagName eq 'env'", "resourceType eq 'AWS.S3/Bucket'"] {
        assert_eq!(texts(&ucp.all(format!("{P}/resources?$filter={}", encode(filter))).await, "id"), [BUCKET]);
    }
    assert!(stage.cli(&format!("resource history {BUCKET}")).await.unwrap().contains("updated"));
    ucp.delete(AWS).await.is(409);

    stage.cli(&format!("resource unstaple {BUCKET}")).await.unwrap();
    assert_eq!((ucp.items().await.len(), cloud.truth().len()), (0, 1));
    let events = reader.all(format!("{G}/changes?after={}", cursor.as_str().unwrap())).await;
    assert_eq!(texts(&events, "type"), ["created", "updated", "deleted"].map(|it| format!("ucp.resource.{it}")));
    assert!(events.iter().all(|event| event["subject"] == BUCKET && event["source"] == G));
}

#[tokio::test]
async fn long_operations_of_another_ucp_are_tracked() {
    let front = Stage::new().await;
    let far = far_side(&front).await;
    let (ucp, widget) = (&front.ucp, format!("{FAR_WIDGETS}/a"));
    front.cli(&format!("resource staple {widget} -g g1 --delete-with-group")).await.unwrap();
    assert_eq!(ucp.states().await, "");

    far.provider.asynchronous("azure-asyncoperation", "1");
    let accepted = ucp.create(&widget).await.is(201);
    assert_eq!(ucp.states().await, "a:Updating");
    far.provider.state().finish("Succeeded");
    ucp.outcome(&accepted).await;
    assert_eq!(ucp.states().await, "a:Succeeded");

    let deleting = ucp.delete(format!("{G}?cascade=true")).await.is(202);
    ucp.settles("a:Deleting").await;
    far.provider.state().finish("Succeeded");
    assert_eq!(ucp.outcome(&deleting).await["status"], "Succeeded");
    assert!(far.provider.truth().is_empty());
}

#[tokio::test]
async fn the_sweep_and_recovery_find_what_the_proxy_did_not_see() {
    let mut stage = Stage::with(&["--sweep-interval", "1s"]).await;
    let cloud = cloud(&stage.ucp).await;
    staple(&stage.ucp, G, BUCKET, false).await.is(201);
    let gate = cloud.hold_first("PUT", true);
    let client = stage.ucp.api.clone();
    let lost = tokio::spawn(async move { client.create(BUCKET).await });
    gate.arrival().await;
    stage.ucp.restart().await;
    assert_eq!(lost.await.unwrap().status, 0);
    stage.ucp.settles("logs:Succeeded").await;

    cloud.state().plant(BUCKET, json!({"tags": {"by": "hand"}}));
    eventually!(Mock::listed(&stage.ucp.items().await) == cloud.truth());
    cloud.state().resources.clear();
    stage.ucp.settles("").await;
}

#[tokio::test]
async fn locks_and_the_preview_cover_staples() {
    let Stage { ucp, .. } = &Stage::new().await;
    let cloud = cloud(ucp).await;
    let (doomed, unseen) = (BUCKET.replace("logs", "cache"), BUCKET.replace("logs", "unseen"));
    for (resource, delete_with_group) in [(BUCKET, false), (&doomed, true)] {
        ucp.create(resource).await.is(201);
        staple(ucp, G, resource, delete_with_group).await.is(201);
    }
    let lock = |scope: &str| format!("{scope}/providers/System.Authorization/locks/keep");
    ucp.put(lock(G), json!({"level": "ReadOnly"})).await.is(201);
    ucp.create(BUCKET).await.refused(409, "ScopeLocked");
    ucp.delete(format!("{AWS}/accounts/1")).await.refused(409, "ScopeLocked");
    ucp.delete(staple_id(G, "logs")).await.refused(409, "ScopeLocked");
    ucp.create(BUCKET.replace("logs", "bystander")).await.is(201);
    ucp.delete(lock(G)).await.is(200);

    for resource in [BUCKET, &doomed] {
        ucp.put(lock(resource), json!({"level": "CanNotDelete"})).await.is(201);
    }
    ucp.delete(format!("{G}?cascade=true")).await.refused(409, "ScopeLocked");
    ucp.delete(lock(&doomed)).await.is(200);

    staple(ucp, G, &unseen, true).await.is(201);
    let preview = ucp.delete(format!("{G}?cascade=true&dryRun=true")).await.is(200).body;
    assert_eq!(preview["resources"], json!([unseen, doomed]));
    assert!(each(&preview["records"]).any(|record| *record == staple_id(G, "logs")));
    cloud.state().plant(&unseen, json!({}));
    let deleting = ucp.delete(format!("{G}?cascade=true")).await.is(202);
    assert_eq!(ucp.outcome(&deleting).await["status"], "Succeeded");
    let left: Vec<_> = cloud.truth().into_keys().collect();
    assert_eq!(left, [BUCKET.replace("logs", "bystander").to_lowercase(), BUCKET.to_lowercase()]);
    assert!(ucp.all(format!("{P}/resources")).await.is_empty());
}

#[tokio::test]
async fn stapling_takes_rights_on_the_resource() {
    let Stage { ucp, .. } = &Stage::new().await;
    cloud(ucp).await;
    let team = ucp.principal("team", "Contributor", G).await;
    staple(&team, G, BUCKET, false).await.is(403);
    let reader = json!({"principal": "token:team", "role": "Reader"});
    ucp.put(format!("{AWS}/providers/System.Authorization/roleAssignments/team"), reader).await.is(201);
    staple(&team, G, BUCKET, true).await.is(403);
    staple(&team, G, BUCKET, false).await.is(201);
    staple(&team, G, &BUCKET.replace("west", "east"), false).await.is(409).says("another resource");
    staple(ucp, G, &widget("a"), false).await.is(400).says("forwarded plane");
}

#[tokio::test]
async fn of_racing_staples_one_wins() {
    let stage = Stage::new().await;
    cloud(&stage.ucp).await;
    let other = if stage.database.starts_with("postgres") { Some(stage.another_replica().await) } else { None };
    let replicas = [&stage.ucp, other.as_ref().unwrap_or(&stage.ucp)];
    let groups: Vec<_> = (0..8).map(|number| format!("{G}{number}")).collect();
    for group in &groups {
        stage.ucp.create(group).await.is(200);
    }
    let attempts = groups.iter().zip(replicas.iter().cycle()).map(|(group, ucp)| staple(ucp, group, BUCKET, false));
    let mut statuses: Vec<_> = futures_util::future::join_all(attempts).await.iter().map(|it| it.status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [201, 409, 409, 409, 409, 409, 409, 409]);
}

#[tokio::test]
async fn a_stapled_resource_is_deleted_after_what_uses_it() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let cloud = cloud(ucp).await;
    ucp.create(BUCKET).await.is(201);
    staple(ucp, G, BUCKET, true).await.is(201);
    ucp.put(widget("app"), json!({"bucket": BUCKET})).await.is(201);
    assert_eq!(
        ucp.get(format!("{P}/references?resourceId={BUCKET}")).await.is(200).body["usedBy"],
        json!([widget("app")])
    );

    provider.script(|_, seen| if seen.method == "DELETE" { error(409, "InUse") } else { Act::Usual });
    let deleting = ucp.delete(format!("{G}?cascade=true")).await.is(202);
    assert_eq!(ucp.outcome(&deleting).await["status"], "Failed");
    assert!(cloud.calls("DELETE", "").is_empty());
}

#[tokio::test]
async fn a_readers_staple_does_not_get_in_the_way_of_the_resources_owners() {
    let Stage { ucp, .. } = &Stage::new().await;
    cloud(ucp).await;
    let team = ucp.principal("team", "Owner", G).await;
    let owner = ucp.principal("owner", "Contributor", AWS).await;
    let reader = json!({"principal": "token:team", "role": "Reader"});
    ucp.put(format!("{AWS}/providers/System.Authorization/roleAssignments/team"), reader).await.is(201);
    let asked = json!({"resourceId": BUCKET, "apiVersion": VERSION, "binds": true});
    assert_eq!(team.put(staple_id(G, "logs"), asked).await.is(201).body["properties"]["binds"], false);
    let lock = format!("{G}/providers/System.Authorization/locks/keep");
    team.put(format!("{G}/providers/System.Authorization/quotas/none"), json!({"limit": 0})).await.is(201);
    team.put(&lock, json!({"level": "CanNotDelete"})).await.is(201);

    owner.create(BUCKET).await.is(201);
    assert_eq!(team.states().await, "logs:Succeeded");
    owner.delete(BUCKET).await.is(200);

    staple(ucp, G, BUCKET, false).await.is(200);
    staple(&team, G, BUCKET, false).await.is(200);
    owner.create(BUCKET).await.refused(409, "QuotaExceeded");
    owner.delete(BUCKET).await.refused(409, "ScopeLocked");
}

#[tokio::test]
async fn a_staple_is_counted_as_it_is_listed_and_hidden_from_other_teams() {
    let Stage { ucp, .. } = &Stage::new().await;
    cloud(ucp).await;
    ucp.create(BUCKET).await.is(201);
    staple(ucp, G, BUCKET, false).await.is(201);
    for query in ["by=type".into(), format!("by=type&$filter={}", encode("name eq 'logs'"))] {
        let counts = ucp.all(format!("{P}/resources/counts?{query}")).await;
        assert_eq!(counts, [json!({"key": "AWS.S3/Bucket", "count": 1})]);
    }

    ucp.create(format!("{G}2")).await.is(200);
    let rival = ucp.principal("rival", "Owner", &format!("{G}2")).await;
    for question in ["references?resourceId", "history?resourceId", "resources/state?resourceId", "activity?id"] {
        assert!(!rival.get(format!("{P}/{question}={BUCKET}")).await.is(400).text.contains("staples"));
    }
}

#[tokio::test]
async fn a_read_only_lock_stops_a_write_that_names_its_resource_in_the_body() {
    let Stage { ucp, .. } = &Stage::new().await;
    cloud(ucp).await;
    staple(ucp, G, BUCKET, false).await.is(201);
    let put = BUCKET.replace("logs", ":put");
    for scope in [BUCKET, G] {
        let lock = format!("{scope}/providers/System.Authorization/locks/keep");
        ucp.put(&lock, json!({"level": "ReadOnly"})).await.is(201);
        ucp.post(&put).await.refused(409, "ScopeLocked");
        ucp.put(&lock, json!({"level": "CanNotDelete"})).await.is(200);
        ucp.post(&put).await.is(200);
    }
}

#[tokio::test]
async fn a_row_goes_when_the_deletion_of_its_far_group_ends_whether_or_not_that_is_polled() {
    let front = Stage::new().await;
    let far = far_side(&front).await;
    let (ucp, widget) = (&front.ucp, format!("{FAR_WIDGETS}/a"));
    staple(ucp, G, &widget, false).await.is(201);
    for is_polled in [true, false] {
        ucp.create(FAR_GROUP).await.ok();
        ucp.create(&widget).await.ok();
        let gate = far.provider.hold_first("DELETE", false);
        let deleting = ucp.delete(format!("{FAR_GROUP}?cascade=true")).await.is(202);
        gate.arrival().await;
        assert_eq!(ucp.states().await, "a:Succeeded");
        gate.release();
        if is_polled {
            assert_eq!(ucp.outcome(&deleting).await["status"], "Succeeded");
            assert_eq!(ucp.states().await, "");
        }
        ucp.settles("").await;
    }
}

#[tokio::test]
async fn a_stapled_child_is_previewed_locked_and_unlisted_with_its_parent() {
    let Stage { ucp, .. } = &Stage::new().await;
    let _cloud = cloud(ucp).await;
    let (child, other) = (format!("{BUCKET}/parts/p"), format!("{P}/resourcegroups/other"));
    ucp.create(&other).await.ok();
    for (group, resource) in [(G, BUCKET), (&other, &child)] {
        ucp.create(resource).await.is(201);
        staple(ucp, group, resource, group == G).await.is(201);
    }
    let lock = format!("{other}/providers/System.Authorization/locks/keep");
    ucp.put(&lock, json!({"level": "CanNotDelete"})).await.is(201);
    let preview = ucp.delete(format!("{G}?cascade=true&dryRun=true")).await.is(200).body;
    assert_eq!(
        (&preview["resources"], &preview["blockers"][0]["code"]),
        (&json!([BUCKET, child]), &json!("ScopeLocked"))
    );
    ucp.delete(&lock).await.ok();
    let deleting = ucp.delete(format!("{G}?cascade=true")).await.is(202);
    assert_eq!(ucp.outcome(&deleting).await["status"], "Succeeded");
    assert!(ucp.all(format!("{P}/resources")).await.is_empty());
}

#[tokio::test]
async fn a_deletion_names_the_staple_whose_resource_could_not_be_read() {
    let Stage { ucp, .. } = &Stage::new().await;
    let cloud = cloud(ucp).await;
    cloud.script(|_, _| error(403, "Expired"));
    staple(ucp, G, BUCKET, true).await.is(201);
    let deleting = ucp.delete(format!("{G}?cascade=true")).await.is(202);
    let cause = ucp.outcome(&deleting).await["error"]["details"][0].take();
    assert_eq!((&cause["code"], &cause["target"]), (&json!("Expired"), &json!(staple_id(G, "logs"))));
}
