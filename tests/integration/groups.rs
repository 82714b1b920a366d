//! Deleting a group with all that it holds.

use crate::eventually;
use crate::harness::*;

async fn cascade(ucp: &Api) -> Answer {
    ucp.delete(format!("{G}?cascade=true")).await.is(202)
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
