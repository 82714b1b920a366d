//! Fair shares: each abuse has a bystander beside it.

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::eventually;
use crate::harness::*;

async fn send(ucp: &Api, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(ucp.url.trim_start_matches("http://")).await.unwrap();
    let _ = stream.write_all(text.as_bytes()).await;
    stream
}

fn head(caller: &Api, method: &str, target: &str, length: usize) -> String {
    let request = caller.request(method, target).build().unwrap();
    let token = request.headers()["authorization"].to_str().unwrap();
    let line = format!("{method} {target}?api-version={VERSION} HTTP/1.1");
    format!("{line}\r\nHost: x\r\nAuthorization: {token}\r\nContent-Length: {length}\r\n\r\n")
}

async fn status(stream: &mut TcpStream) -> u16 {
    let mut start = [0; 12];
    stream.read_exact(&mut start).await.unwrap();
    std::str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

async fn is_served(bystander: &Api) {
    bystander.create(widget("small")).await.ok();
    bystander.get(widget("small")).await.is(200);
    bystander.get(format!("{G}/resources")).await.is(200);
}

#[tokio::test]
async fn a_crowd_with_no_token_loses_its_oldest_connections() {
    let flags = ["--max-connections", "16", "--max-requests", "8", "--client-timeout", "10m"];
    let Stage { ucp, .. } = &Stage::with(&flags).await;
    let mut crowd = Vec::new();
    for _ in 0..50 {
        crowd.push(send(ucp, "").await);
        crowd.push(send(ucp, "POST /sessions HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n").await);
    }
    is_served(ucp).await;
    eventually!(matches!(crowd[0].try_read(&mut [0]), Ok(0)));
}

#[tokio::test]
async fn idle_connections_of_one_principal_leave_room() {
    let Stage { ucp, .. } = &Stage::with(&["--max-connections", "100"]).await;
    let greedy = ucp.principal("greedy", "Reader", G).await;
    let mut idle = Vec::new();
    let mut served = 0;
    for _ in 0..120 {
        let mut stream = send(ucp, &head(&greedy, "GET", G, 0)).await;
        served += usize::from(status(&mut stream).await == 200);
        idle.push(stream);
    }
    assert_eq!(served, 80);
    assert_eq!(greedy.get(G).await.refused(503, "ServerBusy").says("share of connections").header("retry-after"), "1");
    is_served(ucp).await;
    drop(idle);
    eventually!(greedy.get(G).await.status == 200);
}

#[tokio::test]
async fn watches_on_one_http2_connection_leave_room() {
    let Stage { ucp, .. } = &Stage::with(&["--max-connections", "50", "--max-requests", "5"]).await;
    let mut greedy = ucp.principal("greedy", "Reader", G).await;
    greedy.http = Api::builder().pool_max_idle_per_host(1).http2_prior_knowledge().tls_certs_only([]).build().unwrap();
    let watch = |api: &Api| api.request("GET", &format!("{G}/changes")).header("accept", "text/event-stream").send();
    let mut watches = Vec::new();
    for _ in 0..40 {
        watches.push(watch(&greedy).await.unwrap().error_for_status().unwrap());
    }
    assert!(watch(&greedy).await.unwrap().text().await.unwrap().contains("share of open streams"));
    assert_eq!(watch(ucp).await.unwrap().status(), 200);
    is_served(ucp).await;
}

#[tokio::test]
async fn a_caller_with_no_right_is_refused_before_its_body_arrives() {
    let Stage { ucp, .. } = &Stage::new().await;
    let reader = ucp.principal("reader", "Reader", G).await;
    for (method, target) in [
        ("PUT", widget("a")),
        ("POST", widget("a/listKeys")),
        ("DELETE", G.into()),
        ("PATCH", format!("{G}/providers/System.Resources/stacks/s")),
        ("POST", format!("{P}/providers/System.Authorization/tokens/t/issue")),
        ("POST", format!("{SHOP}/sync")),
    ] {
        let mut stream = send(ucp, &head(&reader, method, &target, 4_000_000)).await;
        assert_eq!(status(&mut stream).await, 403, "{method} {target}");
    }
    is_served(ucp).await;
}

#[tokio::test]
async fn unfinished_bodies_leave_memory_and_places() {
    let Stage { ucp, .. } = &Stage::with(&["--max-buffered-mib", "8", "--max-requests", "100"]).await;
    let greedy = ucp.principal("greedy", "Contributor", G).await;
    let start = head(&greedy, "PUT", &widget("slow"), 4_000_000);
    let large = json!({"big": "x".repeat(100_000)});
    let mut slow = Vec::new();
    eventually!({
        slow.push(send(ucp, &(start.clone() + &" ".repeat(100_000))).await);
        greedy.put(widget("probe"), large.clone()).await.text.contains("share of memory")
    });
    ucp.put(widget("large"), large).await.ok();
    eventually!({
        slow.push(send(ucp, &start).await);
        greedy.get(G).await.text.contains("share of requests")
    });
    is_served(ucp).await;
}

#[tokio::test]
async fn ten_hung_providers_leave_room_even_for_their_own_callers() {
    let Stage { ucp, .. } = &Stage::with(&["--max-requests", "300", "--provider-timeout", "50s"]).await;
    let callers = [ucp.principal("one", "Contributor", G).await, ucp.principal("two", "Contributor", G).await];
    let hung = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", hung.local_addr().unwrap());
    let mut calls = FuturesUnordered::new();
    let mut unanswered = Vec::new();
    for number in 0..10 {
        ucp.register(&format!("Acme.Hung{number}"), Some(&address), json!({"things": {}})).await;
        loop {
            calls.push(callers[number % 2].get(format!("{G}/providers/Acme.Hung{number}/things/a")));
            tokio::select! {
                accepted = hung.accept() => unanswered.push(accepted.unwrap()),
                Some(answer) = calls.next() => {
                    answer.refused(503, "ProviderBusy").says("provider's share");
                    break;
                }
            }
        }
    }
    assert!(unanswered.len() > 150);
    is_served(ucp).await;
    is_served(&callers[0]).await;
}

#[tokio::test]
async fn a_backlog_of_lists_is_served_beside_a_bystander() {
    let Stage { ucp, .. } = &Stage::new().await;
    let greedy = ucp.principal("greedy", "Reader", G).await;
    let lists = join_all((0..100).map(|_| greedy.get(format!("{G}/resources"))));
    let (lists, ()) = tokio::join!(lists, is_served(ucp));
    assert!(lists.iter().all(|answer| answer.status == 200));
}

#[tokio::test]
async fn one_teams_slow_deletions_leave_room_for_a_bystanders() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.create(S).await.ok();
    ucp.create(widget("a")).await.ok();
    let team = ucp.principal("pay", "Contributor", S).await;
    let groups: Vec<_> = (0..140).map(|n| format!("{S}/resourceGroups/g{n}")).collect();
    for group in &groups {
        team.create(group).await.ok();
        team.create(format!("{group}/providers/Acme.Shop/widgets/a")).await.ok();
    }
    provider.script(|state, seen| {
        let is_slow = seen.method == "DELETE" && seen.key.starts_with(S);
        if is_slow { state.start(seen, "Azure-AsyncOperation", "1") } else { state.answer(seen) }
    });
    let mut last = None;
    for group in &groups {
        last = Some(team.delete(group).await.is(202));
    }
    let own = ucp.delete(format!("{G}?cascade=true")).await.is(202);
    assert_eq!(ucp.outcome(&own).await["status"], "Succeeded");

    provider.behave();
    provider.state().finish("Succeeded");
    assert_eq!(ucp.outcome(&last.unwrap()).await["status"], "Succeeded");
}

#[tokio::test]
async fn a_listing_with_no_end_is_read_only_so_far() {
    let Stage { ucp, provider, .. } = &Stage::with(&["--provider-timeout", "60s"]).await;
    ucp.create(widget("a")).await.ok();
    let mut pages = 0;
    provider.script(move |state, seen| {
        if !seen.is("GET", "g1/providers/acme.shop/widgets") {
            return state.answer(seen);
        }
        pages += 1;
        let names = (0..1000).map(|n| format!("{pages}-{n}{}", format!("/parts/{}", "x".repeat(200)).repeat(7)));
        let value: Vec<_> = names.map(|name| json!({"id": widget(&name), "properties": {}})).collect();
        reply(200, &[], json!({"value": value, "nextLink": format!("{W}?api-version={VERSION}&page={pages}")}))
    });
    let preview = ucp.delete(format!("{G}?cascade=true&dryRun=true")).await.is(200).body;
    assert!(preview["count"].as_u64().is_some_and(|count| (10_000..30_000).contains(&count)), "{}", preview["count"]);
}
