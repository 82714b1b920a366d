//! Teams that share a plane on another `ucp`, which sees one token for them all.

use crate::harness::*;
use crate::planes::{FAR, FAR_GROUP, FAR_WIDGETS, far_side};

const ROLES: &str = "providers/System.Authorization/roleAssignments";

#[tokio::test]
async fn a_team_sees_nothing_of_another_in_references_and_previews() {
    let front = Stage::new().await;
    let _far = far_side(&front).await;
    let ucp = &front.ucp;
    let used = format!("{FAR_WIDGETS}/db");
    let user = format!("{FAR_GROUP}2/providers/Acme.Shop/widgets/private");
    ucp.create(format!("{FAR_GROUP}2")).await.is(200);
    ucp.create(&used).await.is(201);
    ucp.put(&user, json!({"db": used})).await.is(201);
    let team = ucp.principal("team", "Contributor", FAR_GROUP).await;
    let auditor = ucp.principal("auditor", "Reader", FAR).await;

    let references = format!("{FAR_GROUP}/references?resourceId={used}");
    assert_eq!(auditor.get(&references).await.is(200).body["usedBy"], json!([user]));
    for team in [&team, &team.with("x-ucp-ceiling", &format!("Owner={FAR}"))] {
        let found = team.get(&references).await.is(200).body;
        assert_eq!((&found["usedBy"], &found["hidden"]), (&json!([]), &json!(1)));
    }
    let preview = team.delete(format!("{FAR_GROUP}?cascade=true&dryRun=true")).await.is(200);
    assert_eq!((&preview.body["count"], preview.text.contains("private")), (&json!(1), false));
}

#[tokio::test]
async fn a_custom_role_works_in_a_far_plane() {
    let front = Stage::new().await;
    let _far = far_side(&front).await;
    let role = format!("{FAR_GROUP}/providers/System.Authorization/roleDefinitions/widgeteer");
    front.ucp.put(role, json!({"actions": ["Acme.Shop/*"]})).await.is(201);
    let team = front.ucp.principal("team", "widgeteer", FAR_GROUP).await;
    team.create(format!("{FAR_WIDGETS}/a")).await.is(201);
    team.get(format!("{FAR_WIDGETS}/a")).await.is(200);
    team.delete(format!("{FAR_WIDGETS}/a")).await.is(200);
}

#[tokio::test]
async fn a_far_group_inherits_no_roles_and_no_past_from_an_earlier_one() {
    let front = Stage::new().await;
    let _far = far_side(&front).await;
    let ucp = &front.ucp;
    let old = ucp.principal("old", "Contributor", FAR_GROUP).await;
    old.create(format!("{FAR_WIDGETS}/private")).await.is(201);
    old.delete(FAR_GROUP).await.is(409);
    old.create(FAR_GROUP).await.is(200);

    let deleting = old.delete(format!("{FAR_GROUP}?cascade=true")).await.is(202);
    assert_eq!(old.outcome(&deleting).await["status"], "Succeeded");
    let new = ucp.principal("new", "Contributor", FAR_GROUP).await;
    old.create(FAR_GROUP).await.is(403);
    new.create(FAR_GROUP).await.is(200);
    assert_eq!(texts(&ucp.all(format!("{FAR}/{ROLES}")).await, "name"), ["new"]);
    assert_eq!(texts(&new.all(format!("{FAR_GROUP}/activity")).await, "id"), [FAR_GROUP]);
}

#[tokio::test]
async fn a_team_learns_a_far_planes_types_but_not_their_addresses() {
    let front = Stage::new().await;
    let far = far_side(&front).await;
    let team = front.ucp.principal("team", "Contributor", FAR_GROUP).await;
    let stranger = front.ucp.principal("home", "Owner", P).await;
    for summary in [format!("{FAR}/providers"), format!("{FAR}/providers/Acme.Shop")] {
        front.ucp.get(&summary).await.is(200).says(&far.provider.url);
        assert!(!team.get(&summary).await.is(200).says("widgets").text.contains(&far.provider.url));
        stranger.get(&summary).await.is(403);
    }
}

#[tokio::test]
async fn a_roles_exception_and_a_lock_hold_where_only_the_far_side_knows_the_resources() {
    let front = Stage::new().await;
    let far = far_side(&front).await;
    let (ucp, widget) = (&front.ucp, format!("{FAR_WIDGETS}/a"));
    ucp.create(&widget).await.ok();
    let token = ucp.post(format!("{P}/providers/System.Authorization/tokens/team/issue")).await.body["token"].take();
    let team = ucp.token(token.as_str().unwrap());
    let define = async |exception: &str| {
        front.cli(&format!("role define R --action * --not-action {exception} --plane far -g g --yes")).await.unwrap();
    };
    define("Acme.Shop/widgets/delete").await;
    front.cli("role assign token:team R --plane far -g g").await.unwrap();
    team.delete(format!("{FAR_GROUP}?cascade=true")).await.is(403);

    let lock = format!("{widget}/providers/System.Authorization/locks/keep");
    ucp.put(&lock, json!({"level": "CanNotDelete"})).await.ok();
    let provider = format!("{FAR}/providers/System.Resources/resourceproviders/Acme.Shop");
    for target in [format!("{FAR}/resources/forget?resourceId={}", encode(&widget)), format!("{provider}/forget")] {
        ucp.post(target).await.refused(409, "ScopeLocked");
    }
    ucp.delete(&lock).await.ok();

    define("Acme.Shop/widgets/write").await;
    let deleting = team.delete(format!("{FAR_GROUP}?cascade=true")).await.is(202);
    assert_eq!(ucp.outcome(&deleting).await["status"], "Succeeded");
    far.ucp.create(FAR_GROUP).await.ok();
    far.ucp.create(&widget).await.ok();
    team.get(&widget).await.is(403);
}
