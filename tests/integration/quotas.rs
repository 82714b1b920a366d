//! Quotas are never passed, and stop nothing but a create.

use futures_util::future::join_all;

use crate::eventually;
use crate::harness::*;

fn quota(scope: &str) -> String {
    format!("{scope}/providers/System.Authorization/quotas/few")
}

async fn used(ucp: &Api, scope: &str) -> Value {
    ucp.get(quota(scope)).await.is(200).body["properties"]["used"].clone()
}

#[tokio::test]
async fn racing_creates_fill_a_quota_exactly_beside_a_bystander() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.register("Acme.Kinds", None, json!({"notes": {}})).await;
    ucp.create(format!("{G}2")).await.ok();
    ucp.create(widget("earlier")).await.ok();
    ucp.put(quota(G), json!({"limit": 6, "resourceTypes": ["ACME.*/widgets", "Acme.Kinds/*"]})).await.is(201);

    let target = |n| if n % 2 == 0 { widget(&format!("w{n}")) } else { format!("{G}/providers/Acme.Kinds/notes/n{n}") };
    let team = join_all((0..40).map(|n| ucp.create(target(n))));
    let bystander = join_all((0..10).map(|n| ucp.create(target(n).replace(G, &format!("{G}2")))));
    let (team, bystander) = tokio::join!(team, bystander);
    assert!(bystander.iter().all(|answer| answer.status == 201));
    let (created, refused): (Vec<_>, Vec<_>) = team.into_iter().partition(|answer| answer.status == 201);
    assert_eq!(created.len(), 5);
    for answer in refused {
        answer.refused(409, "QuotaExceeded").says("quotas/few has a limit of 6, with 6 in use");
    }
    assert_eq!(used(ucp, G).await, 6);
    assert_eq!(ucp.items().await.len(), 6);

    let forwarded = provider.calls("PUT", "").len();
    ucp.create(widget("more?dryRun=true")).await.refused(409, "QuotaExceeded");
    assert_eq!(provider.calls("PUT", "").len(), forwarded);
    ucp.tag(widget("earlier"), json!({"a": "b"})).await.is(200);
    ucp.delete(widget("earlier")).await.is(200);
    assert_eq!(used(ucp, G).await, 5);
    ucp.create(widget("more")).await.is(201);
}

#[tokio::test]
async fn a_create_keeps_its_place_through_a_crash_and_gives_it_up_when_refused() {
    let mut stage = Stage::new().await;
    stage.ucp.put(quota(P), json!({"limit": 1})).await.is(201);
    stage.provider.script(|_, _| error(400, "Refused"));
    stage.ucp.create(widget("refused")).await.is(400);
    stage.provider.behave();
    assert_eq!(used(&stage.ucp, P).await, 0);

    let gate = stage.provider.hold_first("PUT", false);
    let api = stage.ucp.api.clone();
    let crash = async {
        gate.arrival().await;
        stage.ucp.restart().await;
    };
    tokio::join!(api.create(widget("lost")), crash);
    api.create(widget("other")).await.refused(409, "QuotaExceeded");
    gate.release();
    api.create(widget("lost")).await.ok();
    api.settles("lost:Succeeded").await;
    assert_eq!(used(&api, P).await, 1);
}

#[tokio::test]
async fn only_an_owner_changes_a_quota_and_the_sweep_adopts_past_it() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.put(quota(P), json!({"limit": 0})).await.is(201);
    let owner = ucp.principal("owner", "Owner", G).await;
    owner.put(quota(G), json!({"limit": 9})).await.is(201);
    owner.create(widget("a")).await.refused(409, "QuotaExceeded");
    owner.delete(quota(P)).await.is(403);
    ucp.principal("member", "Contributor", G).await.delete(quota(G)).await.is(403);
    for (bad, word) in [
        (json!({"limit": -1}), "limit"),
        (json!({"limit": 1, "resourceTypes": ["widgets"]}), "widgets"),
        (json!({"limit": 1, "resourceTypes": ["System.Resources/resourceGroups"]}), "cannot count"),
        (json!({"limit": 1, "types": []}), "types"),
    ] {
        owner.put(quota(G), bad).await.is(400).says(word);
    }
    let shown = owner.get(quota(G)).await.body;
    owner.call("PUT", quota(G), shown).await.is(200);

    provider.state().can_list = true;
    provider.state().plant(&widget("found"), json!({}));
    ucp.post(format!("{SHOP}/sync")).await.ok();
    eventually!(used(ucp, P).await == 1);
}

#[tokio::test]
async fn a_provider_that_creates_on_patch_passes_no_quota() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.put(quota(G), json!({"limit": 0})).await.is(201);
    provider.script(|state, seen| match seen.method.as_str() {
        "PATCH" => reply(200, &[], state.plant(&seen.path, seen.body.clone())),
        "GET" if seen.key.ends_with("/unreadable") => error(500, "Broken"),
        _ => Act::Usual,
    });
    let patch = |name| ucp.call("PATCH", widget(name), json!({"tags": {"a": "b"}}));
    patch("absent").await.refused(404, "NotFound");
    patch("unreadable").await.refused(503, "QuotaNotEvaluated");
    assert!(provider.calls("PATCH", "").is_empty());
    assert_eq!(used(ucp, G).await, 0);

    provider.state().plant(&widget("unlisted"), json!({}));
    patch("unlisted").await.is(200);
}

#[tokio::test]
async fn a_patch_keeps_its_place_though_a_delete_overtakes_it() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.put(quota(G), json!({"limit": 1})).await.is(201);
    ucp.create(widget("a")).await.is(201);
    for (does_provider_create, status, left) in [(true, 200, 1), (false, 404, 0)] {
        let gate = provider.hold_first("PATCH", false);
        let overtake = async {
            gate.arrival().await;
            ucp.delete(widget("a")).await.is(200);
            ucp.create(widget("b")).await.refused(409, "QuotaExceeded");
            if does_provider_create {
                provider.state().plant(&widget("a"), json!({}));
            }
            gate.release();
        };
        tokio::join!(ucp.call("PATCH", widget("a"), json!({"tags": {}})), overtake).0.is(status);
        assert_eq!(used(ucp, G).await, left);
    }
    ucp.create(widget("b")).await.is(201);
}

#[tokio::test]
async fn a_patch_keeps_the_place_of_a_put_that_overtakes_it() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.put(quota(G), json!({"limit": 1})).await.is(201);
    let reading = provider.hold_first("GET", false);
    let overtake = async {
        reading.arrival().await;
        let patching = provider.hold_first("PATCH", false);
        ucp.create(widget("a")).await.is(201);
        reading.release();
        patching.arrival().await;
        ucp.delete(widget("a")).await.is(200);
        ucp.create(widget("b")).await.refused(409, "QuotaExceeded");
        patching.release();
    };
    tokio::join!(ucp.call("PATCH", widget("a"), json!({"tags": {}})), overtake).0.is(404);
    assert_eq!(used(ucp, G).await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_never_pass_a_quota_together() {
    let postgres = Postgres::start();
    let stage = Stage::on(Some(&postgres.url()), &[], &[]).await;
    let replicas = [&stage.ucp, &stage.another_replica().await, &stage.another_replica().await];
    for round in 1..=15 {
        stage.ucp.put(quota(P), json!({"limit": 4 * round, "resourceTypes": ["Acme.Shop/*"]})).await.ok();
        let answers = join_all((0..18).map(|n| replicas[n % 3].create(widget(&format!("w{round}-{n}"))))).await;
        assert_eq!(answers.iter().filter(|answer| answer.status == 201).count(), 4, "{answers:?}");
        assert_eq!(stage.provider.truth().len(), 4 * round);
        assert_eq!(used(&stage.ucp, P).await, 4 * round);
    }
}
