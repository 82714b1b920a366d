//! Providers with several addresses.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::eventually;
use crate::harness::*;

/// One more address of a mock, which can be cut off as a killed process is.
struct Instance {
    address: String,
    behind: String,
    running: Option<JoinHandle<()>>,
}

impl Instance {
    fn stopped(provider: &Mock) -> Self {
        let behind = provider.url.trim_start_matches("http://").into();
        Self { address: format!("127.0.0.1:{}", free_port()), behind, running: None }
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    async fn start(&mut self) {
        let listener = TcpListener::bind(&self.address).await.unwrap();
        let behind = self.behind.clone();
        self.running = Some(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut near, _)) = listener.accept().await {
                let mut far = TcpStream::connect(&behind).await.unwrap();
                connections.spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
        }));
    }

    async fn kill(&mut self) {
        let running = self.running.take().unwrap();
        running.abort();
        assert!(running.await.unwrap_err().is_cancelled());
    }

    fn calls(&self, provider: &Mock) -> usize {
        provider.state().log.iter().filter(|seen| seen.header("host") == self.address).count()
    }
}

async fn locate(ucp: &Api, mut properties: Value) -> Answer {
    properties["resourceTypes"] = json!({"widgets": {"apiVersions": {VERSION: {}}}});
    ucp.put(format!("{SHOP}/locations/global"), properties).await
}

async fn start_instances<const N: usize>(Stage { ucp, provider, .. }: &Stage) -> [Instance; N] {
    let mut instances = std::array::from_fn(|_| Instance::stopped(provider));
    for instance in &mut instances {
        instance.start().await;
    }
    locate(ucp, json!({"addresses": instances.each_ref().map(Instance::url).to_vec()})).await.ok();
    instances
}

async fn health(ucp: &Api) -> Value {
    ucp.get(format!("{P}/providers/Acme.Shop")).await.is(200).body["locations"]["global"]["instances"].take()
}

async fn statuses(ucp: &Api) -> String {
    texts(each(&health(ucp).await), "status").join(",")
}

#[tokio::test]
async fn restarting_each_instance_under_load_fails_no_read_and_repeats_no_write() {
    const CLIENTS: usize = 6;
    let stage = Stage::with(&["--provider-timeout", "20s"]).await;
    let Stage { ucp, provider, .. } = &stage;
    let mut instances = start_instances::<3>(&stage).await;
    ucp.create(widget("read")).await.ok();
    let (is_over, writes, lost) = (AtomicBool::new(false), AtomicUsize::new(0), AtomicUsize::new(0));
    let client = async |_| {
        while !is_over.load(SeqCst) {
            ucp.get(widget("read")).await.is(200);
            let answer = ucp.create(widget(&format!("w{}", writes.fetch_add(1, SeqCst)))).await;
            if answer.status != 201 {
                answer.is(502).says("the outcome is unknown");
                lost.fetch_add(1, SeqCst);
            }
        }
    };
    let restarts = async {
        for instance in &mut instances {
            let before = instance.calls(provider);
            eventually!(instance.calls(provider) > before + 10);
            instance.kill().await;
            let before = writes.load(SeqCst);
            eventually!(writes.load(SeqCst) > before + 30 && statuses(ucp).await.contains("Failing"));
            instance.start().await;
            let before = instance.calls(provider);
            eventually!(instance.calls(provider) > before);
        }
        is_over.store(true, SeqCst);
    };
    tokio::join!(join_all((0..CLIENTS).map(client)), restarts);

    assert!(lost.load(SeqCst) <= 2 * CLIENTS * instances.len(), "only those under way at a kill: {lost:?}");
    let puts = provider.calls("PUT", "");
    let distinct: std::collections::HashSet<_> = puts.iter().map(|seen| &seen.key).collect();
    assert_eq!(distinct.len(), puts.len());
    eventually!(Mock::listed(&ucp.items().await) == provider.truth());
}

#[tokio::test]
async fn a_failing_instance_is_set_aside_and_tried_again_with_reads() {
    let stage = Stage::new().await;
    let Stage { ucp, provider, .. } = &stage;
    let [bad, _good] = start_instances(&stage).await;
    ucp.create(widget("a")).await.ok();
    let faults: [fn() -> Act; 3] =
        [|| error(503, "Draining"), || Act::Drop, || Act::Held(Gate::default(), Box::new(Act::Usual))];
    for fault in faults {
        let host = bad.address.clone();
        provider.script(move |_, seen| if seen.header("host") == host { fault() } else { Act::Usual });
        eventually!(ucp.get(widget("a")).await.is(200).status == 200 && statuses(ucp).await == "Failing,Healthy");
        for _ in 0..10 {
            ucp.create(widget("a")).await.ok();
        }
        provider.behave();
        eventually!(ucp.get(widget("a")).await.is(200).status == 200 && statuses(ucp).await == "Healthy,Healthy");
    }
}

#[tokio::test]
async fn a_write_that_was_sent_is_not_repeated_and_a_read_is_at_most_twice() {
    let stage = Stage::new().await;
    let Stage { ucp, provider, .. } = &stage;
    let _instances = start_instances::<5>(&stage).await;
    provider.script(|_, seen| if seen.key.ends_with("/dropped") { Act::Drop } else { error(500, "Broken") });
    ucp.create(widget("dropped")).await.is(502);
    ucp.create(widget("refused")).await.refused(500, "Broken");
    assert_eq!(provider.calls("PUT", "").len(), 2);
    ucp.get(widget("read")).await.refused(500, "Broken");
    assert_eq!(provider.calls("GET", "/read").len(), 3);
}

#[tokio::test]
async fn calls_avoid_the_instance_that_is_busy() {
    let stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let Stage { ucp, provider, .. } = &stage;
    let _instances = start_instances::<2>(&stage).await;
    let gate = provider.hold_first("PUT", false);
    let others = async {
        gate.arrival().await;
        for _ in 0..10 {
            ucp.create(widget("quick")).await.ok();
        }
        gate.release();
    };
    tokio::join!(ucp.create(widget("slow")), others).0.ok();
    let busy = provider.calls("PUT", "/slow").remove(0);
    assert!(provider.calls("PUT", "/quick").iter().all(|seen| seen.header("host") != busy.header("host")));
}

#[tokio::test]
async fn health_is_the_present_one_even_with_no_calls() {
    let stage = Stage::new().await;
    let Stage { ucp, provider, .. } = &stage;
    let mut late = Instance::stopped(provider);
    let manifest =
        format!("namespace: Acme.Shop\nlocation: {{global: ['{}', '{}']}}\ntypes: {{}}", late.url(), provider.url);
    stage.cli(&format!("provider register -f {}", stage.file("shop.yaml", manifest))).await.unwrap();
    let gauge = format!("ucp_provider_address_up{{provider=\"acme.shop\",address=\"{}\"}}", late.url());

    eventually!(statuses(ucp).await == "Failing,Healthy");
    let list = stage.cli("provider list").await.unwrap();
    assert!(list.contains("Failing,Healthy") && list.contains("cannot be reached"), "{list}");
    ucp.get("/metrics").await.says(&format!("{gauge} 0\n"));
    let tenant = ucp.principal("tenant", "Contributor", G).await;
    assert_eq!(statuses(&tenant).await, "Failing,Healthy");
    assert!(!health(&tenant).await.to_string().contains("127.0.0.1"));

    late.start().await;
    eventually!(statuses(ucp).await == "Healthy,Healthy");
    assert!(!stage.cli("provider list").await.unwrap().contains("cannot be reached"));
    ucp.get("/metrics").await.says(&format!("{gauge} 1\n"));
    assert!(provider.state().log.is_empty());

    locate(ucp, json!({"address": provider.url})).await.ok();
    assert!(!ucp.get("/metrics").await.text.contains(&gauge));
}

#[tokio::test]
async fn addresses_are_checked_and_a_token_goes_to_no_new_one() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let (one, other) = (&provider.url, &Mock::start().await.url);
    for (properties, reason) in [
        (json!({"address": one, "addresses": [other]}), "only one of them"),
        (json!({"addresses": []}), "1 to 32"),
        (json!({"addresses": [one, "shop:9100"]}), "addresses[1]"),
        (json!({"addresses": [one, format!("{one}/")]}), "twice"),
        (json!({"addresses": [one, format!("{other}/shop")]}), "the same path"),
    ] {
        locate(ucp, properties).await.is(400).says(reason);
    }
    locate(ucp, json!({"address": one, "token": "secret"})).await.ok();
    locate(ucp, json!({"addresses": [one, other]})).await.is(400).says("properties.token");
    locate(ucp, json!({"addresses": [one, other], "token": "secret"})).await.ok();
    locate(ucp, json!({"addresses": [one]})).await.ok();
    ucp.create(widget("a")).await.ok();
    assert_eq!(provider.calls("PUT", "/a")[0].header("authorization"), "Bearer secret");
}
