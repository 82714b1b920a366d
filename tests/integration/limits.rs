//! Overload, and clients that are slow.

use futures_util::future::join_all;

use crate::eventually;
use crate::harness::*;
use crate::proxying::raw;

#[tokio::test]
async fn each_cap_sheds_with_retry_after_and_recovers() {
    let big = json!({"big": "x".repeat(700_000)});
    for (flag, code) in [
        ("--max-requests", "ServerBusy"),
        ("--max-provider-calls", "ProviderBusy"),
        ("--max-buffered-mib", "ServerBusy"),
    ] {
        let Stage { ucp, provider, .. } = &Stage::with(&[flag, "1"]).await;
        let gate = provider.hold_first("PUT", false);
        let overload = async {
            gate.arrival().await;
            assert_eq!(ucp.put(widget("shed"), big.clone()).await.refused(503, code).header("retry-after"), "1");
            ucp.get("/readyz").await.is(200);
            provider.script(|state, seen| (state.answer(seen), reply(200, &[], "")).1);
            gate.release();
        };
        tokio::join!(ucp.put(widget("held"), json!({"big": "x".repeat(400_000)})), overload).0.ok();
        provider.behave();
        ucp.create(widget("later")).await.ok();
        assert_eq!(ucp.states().await, "held:Succeeded later:Succeeded", "{flag}");
    }
}

#[tokio::test]
async fn a_rate_limit_is_for_each_principal() {
    let Stage { ucp, .. } = &Stage::with(&["--rate-limit", "10"]).await;
    let greedy = ucp.principal("greedy", "Reader", G).await;
    eventually!(
        join_all((0..20).map(|_| greedy.get(G)))
            .await
            .iter()
            .any(|answer| answer.status == 429 && answer.header("retry-after") == "1")
    );
    ucp.get(G).await.is(200);
}

#[tokio::test]
async fn slow_clients_are_cut_off_but_slow_providers_are_not() {
    let Stage { ucp, provider, .. } = &Stage::with(&["--client-timeout", "500ms", "--provider-timeout", "30s"]).await;
    provider.script(|_, _| Act::After(std::time::Duration::from_secs(3), Act::Usual.into()));
    let no_body = format!(
        "PUT {W}/a?api-version={VERSION} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 9\r\n\r\n{{"
    );
    let (silent, half_a_head, half_a_body, patient) =
        tokio::join!(raw(ucp, ""), raw(ucp, "GET /readyz HTTP/1.1\r\nHo"), raw(ucp, &no_body), ucp.create(widget("b")));
    assert_eq!(
        (silent.as_str(), half_a_head.as_str(), &half_a_body[..12], patient.status),
        ("", "", "HTTP/1.1 408", 201)
    );
}

#[tokio::test]
async fn at_ten_times_its_capacity_it_lists_exactly_what_it_acknowledged() {
    let Stage { ucp, provider, .. } = &Stage::with(&["--max-requests", "30"]).await;
    provider.script(|_, _| Act::After(std::time::Duration::from_millis(300), Act::Usual.into()));
    let answers = join_all((0..300).map(|n| ucp.create(widget(&n.to_string())))).await;
    let count = |status| answers.iter().filter(|answer| answer.status == status).count();
    assert!(count(201) >= 20 && count(503) > 0 && count(201) + count(503) == 300);
    assert_eq!((ucp.items().await.len(), provider.truth().len()), (count(201), count(201)));
}
