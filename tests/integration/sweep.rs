//! Finding what changed behind the proxy's back, and an admin's ways out.

use crate::eventually;
use crate::harness::*;

pub async fn sync(ucp: &Api, query: &str) -> Value {
    ucp.outcome(&ucp.post(format!("{SHOP}/sync{query}")).await.is(202)).await
}

#[tokio::test]
async fn a_sweep_adopts_repairs_and_removes() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    for name in ["changed", "gone", "same"] {
        ucp.create(widget(name)).await.ok();
    }
    {
        let mut state = provider.state();
        state.can_list = true;
        state.resources.remove(&widget("gone").to_lowercase());
        state.plant(&widget("changed"), json!({"tags": {"by": "hand"}}));
        (0..20).for_each(|n| drop(state.plant(&widget(&format!("New{n}")), json!({}))));
        state.plant(&widget("stray").replace("g1", "Other"), json!({}));
    }
    let found = sync(ucp, "").await["properties"].take();
    assert_eq!(
        ["adopted", "repaired", "removed", "withoutGroup"].map(|count| found[count].as_u64().unwrap()),
        [20, 1, 1, 1],
        "{found}"
    );
    assert_eq!(ucp.operations().await[0]["lastError"]["code"], "Orphaned");
    assert!(provider.calls("GET", "/same").is_empty());
    assert_eq!(sync(ucp, "?createGroups=true").await["properties"]["adopted"], 1);
    assert_eq!(Mock::listed(&ucp.all(format!("{P}/resources")).await), provider.truth());
    assert_eq!(ucp.get(format!("{P}/providers/Acme.Shop")).await.body["lastSweep"]["status"], "Succeeded");
    assert!(ucp.operations().await.is_empty());
    ucp.get("/metrics").await.says("ucp_drift_repaired_total 23");
}

#[tokio::test]
async fn no_listing_removes_a_row_and_every_listing_ends() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.create(widget("a")).await.ok();
    let listings: [fn(&Seen) -> Act; 6] = [
        |_| reply(200, &[], json!({"value": null})),
        |seen| reply(200, &[], json!({"value": [], "nextLink": format!("{}?{}", seen.path, seen.query)})),
        |seen| reply(200, &[], json!({"value": [], "nextLink": format!("{}?n={}", seen.path, fastrand::u64(..))})),
        |_| {
            reply(
                200,
                &[],
                json!({"value": [{"id": widget("ghost")}, {"id": "/nonsense"}, 7, {"id": format!("{G}/providers/Other.Thing/x/y")}]}),
            )
        },
        |_| reply(200, &[], "<html>"),
        |_| error(500, "Oops"),
    ];
    for listing in listings {
        provider.script(move |_, seen| if seen.is("GET", "/widgets") { listing(seen) } else { Act::Usual });
        assert_eq!(sync(ucp, "").await["status"], "Succeeded");
        assert_eq!(ucp.states().await, "a:Succeeded");
    }
}

#[tokio::test]
async fn a_provider_that_lists_only_groups_is_swept_by_the_clock() {
    let Stage { ucp, provider, .. } = &Stage::with(&["--sweep-interval", "1s"]).await;
    provider.script(|_, seen| if seen.key.contains("resourcegroups") { Act::Usual } else { error(404, "NoSuchRoute") });
    provider.state().can_list = true;
    provider.state().plant(&widget("a"), json!({}));
    ucp.settles("a:Succeeded").await;
}

#[tokio::test]
async fn a_sweep_that_would_remove_much_stops_until_forced() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    for n in 0..11 {
        ucp.create(widget(&n.to_string())).await.ok();
    }
    provider.script(|_, _| error(404, "NotFound"));
    assert_eq!(sync(ucp, "").await["error"]["code"], "TooManyRemovals");
    assert_eq!((ucp.items().await.len(), &ucp.operations().await[0]["kind"]), (11, &json!("Sweep")));
    assert_eq!(sync(ucp, "?force=true").await["properties"]["removed"], 11);
    assert_eq!(ucp.states().await, "");
}

#[tokio::test]
async fn an_admin_sees_what_is_stuck_and_can_refresh_or_forget_it() {
    let stage = Stage::new().await;
    let Stage { ucp, provider, .. } = &stage;
    provider.state().plant(&widget("a"), json!({}));
    assert_eq!(
        stage.cli("resource refresh Acme.Shop/widgets a -g g1").await.unwrap(),
        "g1/Acme.Shop/widgets/a: Succeeded\n"
    );
    for name in ["a/parts/p", "b"] {
        ucp.create(widget(name)).await.ok();
    }
    provider.script(|_, _| error(500, "DiskOnFire"));
    ucp.create(widget("c")).await.is(500);
    assert!(stage.cli(&format!("resource refresh {W}/a")).await.unwrap_err().contains("DiskOnFire"));
    eventually!(stage.cli("operation list").await.unwrap().matches("(DiskOnFire)").count() == 2);
    assert!(stage.cli("provider list").await.unwrap().contains("DiskOnFire"));

    stage.cli(&format!("lock create keep --scope {W}/a/parts/p")).await.unwrap();
    for forget in [format!("resource forget {W}/a --yes"), "resource forget --provider Acme.Shop --yes".into()] {
        assert!(stage.cli(&forget).await.unwrap_err().contains("ScopeLocked"));
    }
    stage.cli(&format!("lock delete keep --scope {W}/a/parts/p")).await.unwrap();
    assert!(stage.cli(&format!("resource forget {W}/a")).await.unwrap_err().contains("--yes"));
    assert_eq!(stage.cli(&format!("resource forget {W}/a --yes")).await.unwrap(), "Forgot 2 rows\n");
    assert_eq!(stage.cli("resource forget --provider Acme.Shop --yes").await.unwrap(), "Forgot 1 row\n");
    assert!(ucp.operations().await.is_empty());
    ucp.delete(SHOP).await.is(200);
}

#[tokio::test]
async fn syncs_end_when_their_provider_goes() {
    for ending in ["deleted", "registered again", "plane deleted"] {
        let Stage { ucp, provider, .. } = &Stage::new().await;
        let gate = provider.hold_first("GET", false);
        let running = ucp.post(format!("{SHOP}/sync")).await.is(202);
        gate.arrival().await;
        let waiting = ucp.post(format!("{SHOP}/sync")).await.is(202);
        ucp.delete(G).await.is(200);
        ucp.delete(if ending == "plane deleted" { P } else { SHOP }).await.is(200);
        if ending == "registered again" {
            ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {}})).await;
            assert_eq!(sync(ucp, "").await["status"], "Succeeded");
        }
        for accepted in [running, waiting] {
            assert_eq!(ucp.outcome(&accepted).await["status"], "Canceled", "{ending}");
        }
    }
}
