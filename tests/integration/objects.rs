//! The resources of built-in kinds, whether or not the inventory has their rows.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::future::join_all;

use crate::harness::*;

const APPS: &str = "providers/Acme.Kinds/apps";

async fn stage() -> Stage {
    let stage = Stage::new().await;
    stage.ucp.register("Acme.Kinds", None, json!({"apps": {}, "apps-2": {}})).await;
    stage
}

async fn forget(ucp: &Api, id: &str) {
    ucp.post(format!("{P}/resources/forget?resourceId={id}")).await.is(200);
}

/// The order of lists, in which the subscriptions belong to their plane.
fn key_of(id: &str) -> String {
    format!("{}{id}", if id.starts_with(S) { P } else { "" }).to_lowercase()
}

#[tokio::test]
async fn lists_are_whole_and_in_order_whatever_has_been_forgotten() {
    let Stage { ucp, .. } = &mut stage().await;
    let groups = ["-x", "0", "a"].map(|ending| format!("{G}{ending}"));
    let mut scopes = vec![P, G, S, SG];
    scopes.extend(groups.iter().map(String::as_str));
    for scope in &scopes[2..] {
        ucp.create(scope).await.ok();
    }
    let owners = [widget("w"), format!("{G}/{APPS}/a")];
    let homes: Vec<&str> = scopes.iter().copied().chain(owners.iter().map(String::as_str)).collect();

    let mut rng = Rng::with_seed(7);
    let mut stored = BTreeMap::new();
    for step in 1..=300 {
        let home = rng.choice(&homes).unwrap();
        let id =
            format!("{home}/{APPS}{}/{}", rng.choice(["", "", "-2"]).unwrap(), rng.choice(["a", "a-b", "B"]).unwrap());
        match rng.u32(..10) {
            0 if id != owners[1] => {
                ucp.delete(&id).await.ok();
                stored.remove(&key_of(&id));
            }
            1 | 2 => forget(ucp, &id).await,
            3 => drop(ucp.post(format!("{P}/resources/refresh?resourceId={id}")).await.is(200)),
            _ => {
                let text = "x".repeat(rng.choice([1, 1, 1, 5_000, 20_000, 600_000]).unwrap());
                stored.insert(key_of(&id), ucp.put(&id, json!({"step": step, "text": text})).await.ok().body);
            }
        }
        assert!(
            stored.get(&key_of(&id))
                == Some(ucp.get(&id).await).filter(|it| it.status == 200).map(|it| it.body).as_ref()
        );
        if step % 60 != 0 {
            continue;
        }
        ucp.restart().await;
        for scope in &homes {
            let listed = ucp.all(format!("{scope}/{APPS}?$top={}", rng.choice([1, 2, 5, 100]).unwrap())).await;
            let within = stored.iter().filter(|(key, _)| key.starts_with(&(key_of(scope) + "/")));
            let expected: Vec<_> = within.map(|(_, app)| app).filter(|app| app["type"] == "Acme.Kinds/apps").collect();
            assert_eq!(texts(&listed, "id"), texts(expected.iter().copied(), "id"), "{scope} at step {step}");
            assert!(listed.iter().eq(expected), "{scope} at step {step}");
        }
    }
}

#[tokio::test]
async fn a_write_that_races_the_loss_of_its_row_is_kept() {
    let stage = stage().await;
    let ucp: &Api = &stage.ucp;
    let other = if stage.database.starts_with("postgres") { Some(stage.another_replica().await) } else { None };
    let rival = other.as_ref().map_or(ucp, |other| &other.api);
    let race = async |number: usize| {
        let id = format!("{G}/{APPS}/a{number:02}");
        ucp.put(&id, json!({"round": 0})).await.is(201);
        let (written, ()) = tokio::join!(ucp.put(&id, json!({"round": 1})), forget(rival, &id));
        let written = written.is(200).body;
        assert_eq!(rival.get(&id).await.is(200).body, written);
        if number.is_multiple_of(2) {
            return Some(written);
        }
        tokio::join!(async { ucp.delete(&id).await.is(200) }, forget(rival, &id));
        rival.get(&id).await.is(404);
        None
    };
    let left: Vec<_> = join_all((0..60).map(race)).await.into_iter().flatten().collect();
    assert_eq!(ucp.all(format!("{P}/{APPS}?$top=7")).await, left);
}

#[tokio::test]
async fn a_list_of_stacks_passes_over_those_of_other_teams() {
    let Stage { ucp, .. } = &Stage::new().await;
    let stack =
        |group: &str, name: usize| format!("{P}/resourcegroups/{group}/providers/System.Resources/stacks/s{name}");
    for group in ["a", "b", "c", "d"] {
        ucp.create(format!("{P}/resourcegroups/{group}")).await.ok();
        join_all((0..3).map(async |name| ucp.put(stack(group, name), json!({})).await.ok())).await;
    }
    let reader = ucp.principal("reader", "Reader", &format!("{P}/resourcegroups/c")).await;
    for top in [1, 2, 100] {
        let listed = reader.all(format!("{P}/providers/System.Resources/stacks?$top={top}")).await;
        assert_eq!(texts(&listed, "id"), [0, 1, 2].map(|name| stack("c", name)));
    }
}
