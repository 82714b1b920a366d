//! Deleting a group with all that it holds.

use crate::eventually;
use crate::harness::*;

async fn cascade(ucp: &Api) -> Answer {
    ucp.delete(format!("{G}?cascade=true")).await.is(202)
}

#[tokio::test]
async fn a_missing_group_is_named_alike_by_its_get_and_by_its_list() {
    let Stage { ucp, .. } = &Stage::new().await;
    let missing = G.replace("g1", "none");
    for target in [missing.clone(), format!("{missing}/resources")] {
        assert_eq!(ucp.get(target).await.is(404).body["error"]["message"], "The resource group 'none' was not found.");
    }
}

#[tokio::test]
async fn children_go_first_and_everything_goes_despite_a_crash() {
    let Stage { ucp, provider, .. } = &mut Stage::new().await;
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {}, "quiet": {"tracked": false}})).await;
    ucp.register("Acme.Dead", Some(&format!("http://127.0.0.1:{}", free_port())), json!({"things": {}})).await;
    for id in [widget("a"), widget("a/parts/p"), widget("b"), format!("{G}/providers/Acme.Shop/quiet/q")] {
        ucp.create(id).await.ok();
    }
    let preview = ucp.delete(format!("{G}?cascade=true&dryRun=true")).await.is(200).body;
    assert_eq!(
        (&preview["count"], &preview["undeclaredTypes"]),
        (&json!(4), &json!(["Acme.Shop/quiet", "Acme.Shop/widgets"]))
    );
    provider.state().can_list = true;
    provider.state().plant(&widget("unknown"), json!({}));
    provider
        .script(|state, seen| if seen.is("DELETE", "/p") { state.start(seen, "location", "1") } else { Act::Usual });

    let accepted = cascade(ucp).await;
    ucp.create(widget("late")).await.refused(409, "ResourceGroupBeingDeleted");
    ucp.settles("a:Succeeded p:Deleting").await;
    ucp.create(widget("a")).await.is(200);
    ucp.create(widget("a/parts/p")).await.refused(409, "ResourceGroupBeingDeleted");
    assert_eq!(cascade(ucp).await.header("location"), accepted.header("location"));
    ucp.restart().await;
    provider.state().finish("Succeeded");
    assert_eq!(ucp.outcome(&accepted).await["status"], "Succeeded");
    assert!(provider.truth().is_empty());
    ucp.get(accepted.header("location")).await.is(204);
    ucp.get(G).await.is(404);
}

#[tokio::test]
async fn a_write_in_flight_or_of_unknown_outcome_is_waited_for() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let gate = Gate::default();
    let held = gate.clone();
    provider.script(move |_, seen| match seen.method.as_str() {
        "PUT" if seen.key.ends_with("/held") => Act::Held(held.clone(), Act::Usual.into()),
        "PUT" => error(500, "Oops"),
        _ => Act::Usual,
    });
    ucp.create(widget("unknown")).await.is(500);
    ucp.delete(G).await.is(409);
    let delete = async {
        gate.arrival().await;
        let accepted = cascade(ucp).await;
        provider.state().plant(&widget("unknown"), json!({}));
        gate.release();
        ucp.outcome(&accepted).await
    };
    assert_eq!(tokio::join!(ucp.create(widget("held")), delete).1["status"], "Succeeded");
    assert!(provider.truth().is_empty());
}

#[tokio::test]
async fn refusals_are_retried_while_there_is_progress() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    for name in ["1", "2", "3", "4", "5", "5/parts/stubborn"] {
        ucp.create(widget(name)).await.ok();
    }
    // Each is needed by the next, and a part goes only with its parent.
    provider.script(|state, seen| {
        let is_last = state.resources.keys().rfind(|key| !key.contains("parts")) == Some(&seen.key);
        if seen.method == "DELETE" && !is_last { error(409, "InUse") } else { Act::Usual }
    });
    assert_eq!(ucp.outcome(&cascade(ucp).await).await["status"], "Succeeded");
}

#[tokio::test]
async fn a_blocked_deletion_names_what_remains_and_frees_the_group() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    for name in ["fails", "goes", "refuses"] {
        ucp.create(widget(name)).await.ok();
    }
    provider.script(|state, seen| match () {
        () if seen.is("DELETE", "/refuses") => error(409, "Needed"),
        () if seen.is("DELETE", "/fails") => (state.start(seen, "azure-asyncoperation", "1"), state.finish("Failed")).0,
        () => Act::Usual,
    });
    let error = ucp.outcome(&cascade(ucp).await).await["error"].take();
    assert_eq!(texts(each(&error["details"]), "code"), ["InUse", "Needed"], "{error}");
    assert_eq!(texts(each(&error["details"]), "target"), [widget("fails"), widget("refuses")]);
    ucp.create(widget("new")).await.is(201);
}

#[tokio::test]
async fn a_deletion_ends_at_its_deadline_or_when_canceled() {
    let stage = Stage::with(&["--group-deletion-timeout", "3s"]).await;
    let Stage { ucp, provider, .. } = &stage;
    ucp.create(widget("a")).await.ok();
    // It claims to have deleted, and has not.
    provider.script(|_, seen| if seen.method == "DELETE" { reply(200, &[], "") } else { Act::Usual });
    let status = ucp.outcome(&cascade(ucp).await).await;
    assert!(status["error"]["message"].as_str().unwrap().contains("deadline"), "{status}");

    let accepted = cascade(ucp).await;
    assert_eq!(ucp.get(G).await.body["properties"]["provisioningState"], "Deleting");
    ucp.post(format!(
        "{P}/operations/{}/cancel",
        ucp.get(accepted.header("azure-asyncoperation")).await.body["name"].as_str().unwrap()
    ))
    .await
    .is(200);
    assert_eq!(ucp.outcome(&accepted).await["status"], "Canceled");
    ucp.create(widget("b")).await.is(201);
    eventually!(ucp.operations().await.iter().all(|operation| operation["status"] == "Failed"));
    assert_eq!(ucp.states().await, "a:Succeeded b:Succeeded");
}

#[tokio::test]
async fn a_state_that_never_ends_does_not_stop_the_deletes() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.create(widget("stuck")).await.ok();
    let mut is_first = true;
    provider.script(move |state, seen| match seen.method.as_str() {
        "DELETE" if std::mem::take(&mut is_first) => (state.start(seen, "", "1"), error(500, "Oops")).1,
        _ => Act::Usual,
    });
    assert_eq!(ucp.outcome(&cascade(ucp).await).await["status"], "Succeeded");
}

async fn preview(ucp: &Api) -> Value {
    ucp.delete(format!("{G}?cascade=true&dryRun=true")).await.is(200).body
}

async fn cascade_within(ucp: &Api, preview: &Value) -> Answer {
    ucp.call("DELETE", format!("{G}?cascade=true"), json!({"digest": preview["digest"]})).await
}

async fn create_many(ucp: &Api, count: usize) {
    for n in 0..count {
        ucp.create(widget(&n.to_string())).await.ok();
    }
}

#[tokio::test]
async fn a_preview_shows_what_providers_have_and_the_records_that_go_too() {
    let stage = Stage::new().await;
    let Stage { ucp, provider, .. } = &stage;
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {"stateful": true, "replacedIf": []}})).await;
    ucp.principal("ann", "Reader", G).await;
    assert!(stage.cli("group delete g1").await.unwrap_err().contains("--yes"));
    ucp.tag(widget("a"), json!({"removalPolicy": "destroy"})).await.ok();
    provider.state().can_list = true;
    provider.state().plant(&widget("db"), json!({}));

    let shown = preview(ucp).await;
    assert_eq!(shown["resources"], json!([widget("db"), widget("a")]));
    assert_eq!(texts(each(&shown["blockers"]), "target"), [widget("db")]);
    assert_eq!(shown["records"], json!([format!("{G}/providers/System.Authorization/roleAssignments/ann")]));
    assert_eq!(ucp.states().await, "a:Succeeded");
    stage.cli("group delete g1 --yes --allow-removal db").await.unwrap();
    assert!(provider.truth().is_empty());
}

#[tokio::test]
async fn any_change_since_the_preview_stops_the_deletion_from_starting() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    provider.state().can_list = true;
    ucp.create(widget("a")).await.ok();
    for change in ["create", "plant", "recreate", "assign"] {
        let shown = preview(ucp).await;
        match change {
            "create" => drop(ucp.create(widget("b")).await.ok()),
            "plant" => drop(provider.state().plant(&widget("c"), json!({}))),
            "recreate" => {
                ucp.delete(widget("b")).await.ok();
                ucp.create(widget("b")).await.ok();
            }
            _ => drop(ucp.principal("ann", "Reader", G).await),
        }
        cascade_within(ucp, &shown).await.refused(409, "PreviewOutdated");
    }
    ucp.call("DELETE", format!("{G}?cascade=true"), json!({"digets": "x"})).await.is(400).says("digets");
    ucp.call("DELETE", G, json!({"digest": "x"})).await.is(400);
    assert_eq!(provider.truth().len(), 3);
}

#[tokio::test]
async fn what_a_write_in_flight_adds_is_not_deleted_unseen() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let gate = provider.hold_first("PUT", false);
    let delete = async {
        gate.arrival().await;
        let accepted = cascade_within(ucp, &preview(ucp).await).await.is(202);
        gate.release();
        ucp.outcome(&accepted).await
    };
    assert_eq!(tokio::join!(ucp.create(widget("late")), delete).1["error"]["code"], "PreviewOutdated");
    assert_eq!(ucp.states().await, "late:Succeeded");
}

#[tokio::test]
async fn what_a_provider_adds_is_not_deleted_unseen_even_after_a_crash() {
    let Stage { ucp, provider, .. } = &mut Stage::new().await;
    provider.state().can_list = true;
    ucp.create(widget("a")).await.ok();
    provider.asynchronous("location", "1");
    let accepted = cascade_within(ucp, &preview(ucp).await).await.is(202);
    ucp.settles("a:Deleting").await;
    provider.state().plant(&widget("late"), json!({}));
    ucp.restart().await;
    provider.state().finish("Succeeded");
    assert_eq!(ucp.outcome(&accepted).await["error"]["code"], "PreviewOutdated");
    assert!(provider.calls("DELETE", "late").is_empty());
}

#[tokio::test]
async fn the_brake_stops_a_cascade_that_meets_too_many_404s() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    create_many(ucp, 12).await;
    provider.script(|_, _| error(404, "NoRoute"));
    assert_eq!(ucp.outcome(&cascade(ucp).await).await["error"]["code"], "TooManyRemovals");
    assert!(provider.calls("DELETE", "").is_empty());

    // The address goes wrong only once the deletion is under way.
    provider.behave();
    for n in 0..12 {
        ucp.create(widget(&format!("{n}/parts/p"))).await.ok();
    }
    let mut is_misrouted = false;
    provider.script(move |_, seen| {
        let act = if is_misrouted { error(404, "NoRoute") } else { Act::Usual };
        is_misrouted |= seen.method == "DELETE";
        act
    });
    assert_eq!(ucp.outcome(&cascade(ucp).await).await["error"]["code"], "TooManyRemovals");
    assert!(ucp.items().await.len() >= 12);

    provider.behave();
    assert_eq!(ucp.outcome(&cascade(ucp).await).await["status"], "Succeeded");
}

#[tokio::test]
async fn a_group_stays_until_its_providers_listing_works_and_an_escaped_id_counts() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.create(widget("a")).await.ok();
    provider.state().plant(&widget("b c"), json!({}));
    let escaped = json!({"id": widget("b%20c")});
    let mut refusals = 2;
    provider.script(move |state, seen| match seen.is("GET", "/widgets") {
        true if refusals > 0 => {
            refusals -= 1;
            error(429, "Busy")
        }
        true => reply(200, &[], json!({"value": Vec::from_iter((!state.resources.is_empty()).then_some(&escaped))})),
        false => Act::Usual,
    });
    assert_eq!(ucp.outcome(&cascade(ucp).await).await["status"], "Succeeded");
    assert!(provider.truth().is_empty());
}
