//! The promise, through races, lost replies and crashes.

use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::eventually;
use crate::harness::*;

const AAO: &str = "azure-asyncoperation";

#[tokio::test]
async fn the_list_is_right_as_soon_as_a_write_returns_with_no_extra_call() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    for round in 0..10 {
        ucp.tag(widget("a"), json!({"n": round.to_string()})).await.is(201);
        assert_eq!(Mock::listed(&ucp.items().await), provider.truth());
        ucp.call("PATCH", widget("a"), json!({"tags": {"patched": "yes"}})).await.is(200);
        assert_eq!(ucp.items().await[0]["tags"]["patched"], "yes");
        ucp.delete(widget("a")).await.is(200);
        assert_eq!(ucp.states().await, "");
    }
    assert!(provider.calls("GET", "").is_empty() && ucp.operations().await.is_empty());
}

#[tokio::test]
async fn a_rejected_write_changes_nothing_but_a_404_is_a_hint() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.create(widget("a")).await.ok();
    let before = ucp.items().await;
    provider.script(|_, _| error(409, "Busy"));
    ucp.create(widget("b")).await.refused(409, "Busy");
    ucp.delete(widget("a")).await.refused(409, "Busy");
    assert_eq!(ucp.items().await, before);
    provider.behave();
    provider.state().resources.clear();
    ucp.call("PATCH", widget("a"), json!({})).await.is(404);
    assert_eq!(ucp.states().await, "");
}

#[tokio::test]
async fn an_action_or_an_empty_reply_is_requeried_before_the_client_hears_of_it() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    provider.script(|state, seen| match seen.method.as_str() {
        "GET" => Act::Usual,
        method => {
            state.plant(&widget("a"), json!({"tags": {"by": method}}));
            reply(200, &[], "")
        }
    });
    ucp.create(widget("a")).await.is(200);
    assert_eq!(ucp.items().await[0]["tags"]["by"], "PUT");
    ucp.post(widget("a/listKeys")).await.is(200);
    assert_eq!(ucp.items().await[0]["tags"]["by"], "PUT");
    ucp.post(widget("a/restart")).await.is(200);
    assert_eq!(ucp.items().await[0]["tags"]["by"], "POST");
}

#[tokio::test]
async fn each_async_style_ends_without_the_client() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    for (name, header) in [("a", AAO), ("b", "location"), ("c", ""), ("d", "operation-location")] {
        provider.asynchronous(header, "1");
        ucp.create(widget(name)).await.ok();
    }
    assert_eq!(ucp.states().await, "a:Updating b:Accepted c:Updating d:Updating");
    provider.state().finish("Succeeded");
    ucp.settles("a:Succeeded b:Succeeded c:Succeeded d:Succeeded").await;
    for (name, header, end) in [("a", AAO, "Succeeded"), ("b", "location", "Failed")] {
        provider.asynchronous(header, "1");
        ucp.delete(widget(name)).await.is(202);
        assert!(ucp.states().await.contains(&format!("{name}:Deleting")));
        provider.state().finish(end);
    }
    ucp.settles("b:Failed c:Succeeded d:Succeeded").await;
    let [failure] = &ucp.operations().await[..] else { panic!("one failure is listed") };
    assert_eq!((&failure["status"], &failure["lastError"]["code"]), (&json!("Failed"), &json!("InUse")));
}

#[tokio::test]
async fn only_the_providers_own_404_after_the_end_removes_a_row() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.create(widget("a")).await.ok();
    provider.asynchronous(AAO, "1");
    ucp.delete(widget("a")).await.is(202);
    provider.state().resources.clear();
    ucp.post(format!("{P}/resources/refresh?resourceId={W}/a")).await.is(200);
    assert_eq!(ucp.states().await, "a:Deleting");
    provider.script(|_, seen| if seen.is("GET", "/a") { reply(404, &[], "<html>No route</html>") } else { Act::Usual });
    provider.state().finish("Succeeded");
    eventually!(provider.calls("GET", "/widgets/a").len() > 2);
    assert_eq!(ucp.states().await, "a:Deleting");
    provider.behave();
    ucp.settles("").await;
}

#[tokio::test]
async fn a_client_that_sees_the_end_sees_it_listed() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    for (name, header, listed) in [("a", AAO, "a:Succeeded"), ("b", "location", "a:Succeeded b:Succeeded")] {
        provider.asynchronous(header, "60");
        let accepted = ucp.create(widget(name)).await.ok();
        ucp.get(accepted.header(header)).await.ok();
        provider.state().finish("Succeeded");
        ucp.get(accepted.header(header)).await.ok();
        assert_eq!(ucp.states().await, listed);
    }
}

#[tokio::test]
async fn polls_obey_retry_after() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    provider.asynchronous(AAO, "2");
    ucp.create(widget("a")).await.ok();
    provider.state().finish("Succeeded");
    ucp.settles("a:Succeeded").await;
    let [poll] = &provider.calls("GET", "operationstatuses")[..] else { panic!("one poll is enough") };
    assert!(poll.at - provider.calls("PUT", "")[0].at >= Duration::from_millis(1990));
}

#[tokio::test]
async fn overlapping_writes_end_as_the_provider_ordered_them() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    for (second, applied) in [("PUT", true), ("PUT", false), ("DELETE", true), ("DELETE", false)] {
        let gate = provider.hold_first("PUT", applied);
        let overtake = async {
            gate.arrival().await;
            ucp.call(second, widget("a"), json!({"tags": {"by": "second"}})).await.ok();
            gate.release();
        };
        tokio::join!(ucp.tag(widget("a"), json!({"by": "first"})), overtake).0.ok();
        assert_eq!(Mock::listed(&ucp.items().await), provider.truth(), "{second} {applied}");
    }
}

#[tokio::test]
async fn many_writers_on_one_resource_cost_at_most_one_get_each_and_each_has_its_event() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let writer = async |writer: u32| {
        for round in 0..4 {
            ucp.tag(widget("a"), json!({"by": format!("{writer}.{round}")})).await.ok();
        }
    };
    join_all((0..32).map(writer)).await;
    eventually!(ucp.operations().await.is_empty());
    assert_eq!(Mock::listed(&ucp.items().await), provider.truth());
    assert!(provider.calls("GET", "").len() <= 128);
    assert_eq!(ucp.all(format!("{G}/changes?after=0")).await.len(), 128);
}

#[tokio::test]
async fn lost_and_late_replies_are_repaired() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    provider.script(|state, seen| match (seen.method.as_str(), seen.key.rsplit('/').next().unwrap()) {
        ("PUT", "dropped") => (state.answer(seen), Act::Drop).1,
        ("PUT", "errored") => (state.answer(seen), error(500, "Oops")).1,
        ("PUT", "late") => Act::After(Duration::from_secs(5), Act::Usual.into()),
        ("PUT", _) => Act::Drop,
        _ => Act::Usual,
    });
    for (name, status) in [("dropped", 502), ("errored", 500), ("never", 502), ("late", 504)] {
        ucp.create(widget(name)).await.is(status);
    }
    ucp.settles("dropped:Succeeded errored:Succeeded late:Succeeded").await;
    assert_eq!(provider.calls("PUT", "").len(), 4, "nothing that was sent is sent again");
}

#[tokio::test]
async fn a_hang_up_or_a_crash_loses_nothing() {
    let Stage { ucp, provider, .. } = &mut Stage::new().await;
    let gate = provider.hold_first("PUT", false);
    tokio::select! { _ = ucp.create(widget("a")) => panic!("it is held"), () = gate.arrival() => gate.release() }
    ucp.settles("a:Succeeded").await;
    eventually!(ucp.process.log().contains("widgets/a\" status=201"), "the write is audited all the same");

    provider.asynchronous(AAO, "1");
    ucp.create(widget("b")).await.ok();
    let gate = provider.hold_first("PUT", true);
    tokio::select! { _ = ucp.create(widget("c")) => panic!("it is held"), () = gate.arrival() => {} }
    ucp.restart().await;
    provider.state().finish("Succeeded");
    ucp.settles("a:Succeeded b:Succeeded c:Succeeded").await;
}

#[tokio::test]
async fn sigterm_drains_requests_and_hands_back_leases() {
    let Stage { ucp, provider, .. } = &mut Stage::with(&["--provider-timeout", "10m"]).await;
    provider.asynchronous(AAO, "1");
    ucp.create(widget("a")).await.ok();
    provider.hold_first("GET", false).arrival().await;
    let gate = provider.hold_first("PUT", false);
    let stop = async {
        gate.arrival().await;
        ucp.process.signal(Signal::TERM);
        eventually!(ucp.get("/readyz").await.status != 200);
        gate.release();
    };
    tokio::join!(ucp.create(widget("b")), stop).0.is(201);
    assert!(ucp.process.ends().await.success());
    provider.state().finish("Succeeded");
    ucp.restart().await;
    ucp.settles("a:Succeeded b:Succeeded").await;
}

#[tokio::test]
async fn case_is_ignored_and_kept_and_children_go_with_their_parent() {
    let Stage { ucp, .. } = &Stage::new().await;
    for name in ["ÉTé", "ÉTé/parts/p", "ÉTé-2"] {
        ucp.create(widget(name)).await.is(201);
    }
    let other = format!("{P}/resourceGroups/G1/providers/acme.shop/WIDGETS/été");
    ucp.create(&other).await.is(200);
    assert_eq!(ucp.states().await, "ÉTé:Succeeded ÉTé-2:Succeeded p:Succeeded");
    assert_eq!(ucp.items().await[2]["type"], "Acme.Shop/widgets/parts");
    ucp.delete(other).await.is(200);
    assert_eq!(ucp.states().await, "ÉTé-2:Succeeded");
}

#[tokio::test]
async fn a_dead_provider_gets_a_bounded_number_of_calls_and_delays_no_other() {
    let Stage { ucp, provider, .. } = &Stage::with(&["--provider-timeout", "10m"]).await;
    let dead = Mock::start().await;
    ucp.register("Acme.Dead", Some(&dead.url), json!({"widgets": {}})).await;
    dead.script(
        |_, seen| if seen.method == "PUT" { error(500, "Oops") } else { Act::Held(Gate::default(), Act::Drop.into()) },
    );
    join_all((0..100).map(|n| ucp.create(format!("{G}/providers/Acme.Dead/widgets/w{n}")))).await;
    eventually!(dead.calls("GET", "").len() == 64);
    provider.asynchronous(AAO, "1");
    ucp.create(widget("a")).await.ok();
    provider.state().finish("Succeeded");
    ucp.settles("a:Succeeded").await;
    assert_eq!(dead.calls("GET", "").len(), 64);
}

/// Racing writers and a faulty provider, while replicas are killed.
pub async fn storm(provider: &Mock, replicas: &mut [&mut Replica], seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    provider.script(move |state, seen| {
        let act = match rng.u32(..100) {
            0..3 => error(503, "Unavailable"),
            3..6 => (state.answer(seen), Act::Drop).1,
            6..10 => (state.finish(if rng.bool() { "Succeeded" } else { "Failed" }), Act::Usual).1,
            10..30 => state.start(seen, if rng.bool() { AAO } else { "location" }, "1"),
            30..60 => state.answer(seen),
            _ => Act::Usual,
        };
        Act::After(Duration::from_millis(rng.u64(..15)), act.into())
    });
    let apis: Vec<Api> = replicas.iter().map(|replica| replica.api.clone()).collect();
    let written = || provider.state().log.iter().filter(|seen| seen.method != "GET").count();
    let writer = async |number: u64| {
        let mut rng = fastrand::Rng::with_seed(seed * 100 + number);
        while written() < 600 {
            // The contested names move on, so that no later write covers up an earlier mistake.
            let (api, target) =
                (&apis[rng.usize(..apis.len())], widget(&format!("w{}-{}", written() / 12, rng.u32(..3))));
            let answer = if rng.u32(..10) < 3 {
                api.delete(target).await
            } else {
                api.tag(target, json!({"v": rng.u64(..).to_string()})).await
            };
            if answer.status == 0 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    };
    let killer = async {
        for round in 1..5 {
            eventually!(written() > round * 120);
            replicas[round % apis.len()].restart().await;
        }
    };
    tokio::join!(join_all((0..12).map(writer)), killer);
    provider.script(|state, _| (state.finish("Succeeded"), Act::Usual).1);
    let is_calm =
        async || apis[0].operations().await.iter().all(|op| op["status"] == "Failed" || op["status"] == "Unknown");
    eventually!(is_calm().await && Mock::listed(&apis[0].items().await) == provider.truth());
}

#[tokio::test]
async fn after_a_storm_the_inventory_equals_the_provider() {
    let Stage { ucp, provider, .. } = &mut Stage::new().await;
    storm(provider, &mut [ucp], 1).await;
}

#[tokio::test]
async fn a_client_that_reads_the_end_from_the_resource_finds_it_listed_even_after_a_restart() {
    let Stage { ucp, provider, .. } = &mut Stage::new().await;
    provider.asynchronous("azure-asyncoperation", "600");
    ucp.create(widget("a")).await.is(201);
    ucp.get(widget("a")).await.says("Updating");
    assert_eq!(provider.calls("GET", "").len(), 1, "a read that shows no end costs nothing more");
    provider.state().finish("Succeeded");
    ucp.get(widget("a")).await.says("Succeeded");
    assert_eq!(ucp.states().await, "a:Succeeded");

    ucp.delete(widget("a")).await.is(202);
    ucp.restart().await;
    assert_eq!(ucp.states().await, "a:Deleting");
    provider.state().finish("Succeeded");
    ucp.get(widget("a")).await.is(404);
    assert_eq!(ucp.states().await, "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_read_on_another_replica_lists_the_end_of_a_create_and_of_a_delete() {
    let postgres = Postgres::start();
    let stage = Stage::on(Some(&postgres.url()), &[], &[]).await;
    let other = stage.another_replica().await;
    let states_after_a_read = async || {
        other.get(widget("a")).await;
        other.states().await
    };
    stage.provider.asynchronous("azure-asyncoperation", "600");
    stage.ucp.create(widget("a")).await.is(201);
    stage.provider.state().finish("Succeeded");
    eventually!(states_after_a_read().await == "a:Succeeded");
    stage.ucp.delete(widget("a")).await.is(202);
    stage.provider.state().finish("Succeeded");
    eventually!(states_after_a_read().await.is_empty());
}

#[tokio::test]
async fn a_byte_order_mark_or_a_null_message_loses_nothing_of_a_reply() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.create(widget("a")).await.ok();
    let error = json!({"error": {"code": "Broken", "message": "why", "details": [{"code": "Inner", "message": null}]}});
    provider.script(move |_, _| reply(500, &[], format!("\u{feff}{error}")));
    ucp.post(format!("{P}/resources/refresh?resourceId={W}/a")).await.is(502).says("Broken");
    provider.script(|_, _| reply(200, &[], "\u{feff}{\"value\": [], \"nextLink\": \"http://elsewhere.invalid/next\"}"));
    ucp.get(W).await.says(&ucp.url);
    provider.script(|_, _| reply(404, &[], "\u{feff}{}"));
    ucp.settles("").await;
}

#[tokio::test]
async fn a_404_after_a_refused_or_lost_write_keeps_a_retained_row() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {"stateful": true, "replacedIf": []}})).await;
    ucp.create(widget("db")).await.ok();
    provider.script(|_, seen| if seen.key.ends_with("/lost") { Act::Drop } else { reply(404, &[], "{}") });
    ucp.post(widget("db/restart")).await.is(404);
    ucp.post(widget("db/lost")).await.is(502);
    eventually!(ucp.operations().await[0]["lastError"]["code"] == "UnexplainedAbsence");
    let refresh = format!("{P}/resources/refresh?resourceId={W}/db");
    ucp.post(&refresh).await.refused(409, "StatefulResourceProtected");
    assert_eq!(ucp.states().await, "db:Succeeded");
    assert_eq!(ucp.post(format!("{refresh}&allowRemoval={W}/db")).await.is(200).body["exists"], false);
}
