//! Operators that run as several processes.

use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::Signal;
use ucp::operator::{self, Action, Controller, Lease};

use crate::eventually;
use crate::harness::*;

async fn hold(ucp: &Api, scope: &str, holder: &str, seconds: u32) -> Answer {
    let target = format!("{scope}/providers/System.Resources/leases/shop/hold");
    ucp.call("POST", target, json!({"holder": holder, "seconds": seconds})).await
}

#[tokio::test]
async fn a_lease_has_one_holder_until_it_is_given_up_or_runs_out() {
    let Stage { ucp, .. } = &mut Stage::new().await;
    let holders = ["a", "b", "c", "d"];
    let answers = futures_util::future::join_all(holders.map(|holder| hold(ucp, G, holder, 600))).await;
    let winners: Vec<_> = holders.iter().zip(answers).filter(|(_, answer)| answer.status == 200).collect();
    let [(winner, _)] = winners[..] else { panic!("{winners:?}") };

    ucp.restart().await;
    hold(ucp, G, winner, 600).await.is(200);
    hold(ucp, G, "other", 0).await.refused(409, "LeaseHeld");
    hold(&ucp.principal("team", "Contributor", G).await, G, winner, 0).await.refused(409, "LeaseHeld");
    hold(&ucp.principal("reader", "Reader", P).await, P, "other", 1).await.is(403);
    hold(ucp, P, "bystander", 600).await.is(200);
    hold(ucp, G, winner, 601).await.is(400);

    hold(ucp, G, winner, 0).await.is(200);
    hold(ucp, G, "brief", 1).await.is(200);
    eventually!(hold(ucp, G, "patient", 600).await.status == 200);
}

#[tokio::test]
async fn one_controller_works_and_another_takes_over() {
    let Stage { ucp, .. } = &Stage::new().await;
    let calls = Arc::new(Mutex::new(Vec::new()));
    let start = |name: &'static str| {
        let client = ucp.client();
        let lease = Lease::new(&client, client.plane(), "shop").unwrap().seconds(20);
        let controller = Controller::<Value>::new(operator::Api::new(&client, "Acme.Shop/widgets", VERSION));
        let calls = calls.clone();
        tokio::spawn(controller.lease(lease).run(move |widget| {
            calls.lock().push(format!("{name} {}", widget.name));
            async { Ok::<_, String>(Action::Done) }
        }))
    };
    ucp.create(widget("a")).await.ok();
    let first = start("first");
    eventually!(calls.lock().len() == 1);
    let _second = start("second");
    ucp.create(widget("b")).await.ok();
    eventually!(calls.lock().len() == 2);
    first.abort();
    eventually!(calls.lock().len() == 4);
    calls.lock()[2..].sort();
    assert_eq!(*calls.lock(), ["first a", "first b", "second a", "second b"]);
}

#[tokio::test]
async fn a_holder_that_cannot_renew_stops_and_later_begins_again() {
    let Stage { ucp, .. } = &Stage::new().await;
    let client = ucp.client();
    let lease = Lease::new(&client, client.plane(), "shop").unwrap().seconds(3);
    let marker = Arc::new(());
    let is_working = || Arc::strong_count(&marker) > 1;
    let work = lease.hold(|| async {
        let _working = marker.clone();
        std::future::pending::<()>().await;
    });
    let outage = async {
        eventually!(is_working());
        ucp.process.signal(Signal::STOP);
        eventually!(!is_working());
        ucp.process.signal(Signal::CONT);
        eventually!(is_working());
    };
    tokio::select! {
        () = work => panic!("the work ended"),
        () = outage => {}
    }
}
