//! Several replicas on real PostgreSQL, and databases that fail.

use std::sync::Arc;

use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::eventually;
use crate::harness::*;

async fn cluster() -> (Stage, Postgres) {
    let postgres = Postgres::start();
    (Stage::on(Some(&postgres.url()), &[], &[]).await, postgres)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_start_together_over_tls_and_see_each_others_changes() {
    let (postgres, provider) = (Postgres::start(), Mock::start().await);
    let url = format!("{}?sslmode=verify-full&sslrootcert={}/ca.crt", postgres.url(), postgres.folder.path().display());
    let replicas = join_all((0..3).map(|_| Replica::start(&url, &[], &[]))).await;
    let [a, b, c] = &replicas[..] else { unreachable!() };
    a.register("Acme.Shop", Some(&provider.url), json!({"widgets": {}})).await;
    b.create(G).await.ok();
    c.get(widget("a")).await.says("\"NotFound\"").is(404);
    assert_eq!(provider.calls("GET", "").len(), 1, "a miss reads through");
    for _ in 0..10 {
        let lock = format!("{G}/providers/System.Authorization/locks/l");
        a.put(&lock, json!({"level": "ReadOnly"})).await.ok();
        b.create(widget("a")).await.refused(409, "ScopeLocked");
        c.delete(&lock).await.is(200);
        b.create(widget("a")).await.ok();
    }
    provider.asynchronous("location", "600");
    let accepted = a.delete(widget("a")).await.is(202);
    provider.state().finish("Succeeded");
    b.get(accepted.header("location").replace(&a.url, "")).await.is(204);
    assert_eq!(c.states().await, "");
    provider.behave();
    crate::feed::replay_equals_inventory(&[a, b, c]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_are_killed_under_load() {
    let (mut stage, _postgres) = cluster().await;
    let (mut second, mut third) = tokio::join!(stage.another_replica(), stage.another_replica());
    crate::tracking::storm(&stage.provider, &mut [&mut stage.ucp, &mut second, &mut third], 2).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_stalls_past_its_lease_does_no_harm() {
    let (stage, _postgres) = cluster().await;
    let (stalling, provider) = (&stage.ucp, &stage.provider);
    let gate = provider.hold_first("PUT", true);
    let other = stage.another_replica().await;
    let overtake = async {
        gate.arrival().await;
        // It is stopped amid other writes, so it may hold the head lock too.
        let busy = join_all((0..50).map(|n| stalling.create(widget(&format!("w{n}")))));
        let stop = async {
            eventually!(provider.calls("PUT", "").len() > 5);
            stalling.process.signal(Signal::STOP);
            gate.release();
            eventually!(other.states().await.starts_with("a:Succeeded"));
            other.delete(widget("a")).await.is(200);
            eventually!(other.operations().await.iter().all(|operation| operation["status"] == "Unknown"));

            stalling.process.signal(Signal::CONT);
        };
        tokio::join!(busy, stop);
    };
    tokio::join!(stalling.create(widget("a")), overtake);
    eventually!(Mock::listed(&other.items().await) == provider.truth());
    let history = other.all(format!("{P}/history?resourceId={W}/a")).await;
    assert_eq!(crate::feed::summary(&history), "deleted:a created:a");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_create_racing_the_deletion_of_its_group_or_type_leaves_no_orphan() {
    let (stage, _postgres) = cluster().await;
    let Stage { ucp: one, provider, .. } = &stage;
    let other = stage.another_replica().await;
    let cascade = format!("{G}?cascade=true");
    let plain_owners = [G.to_owned(), format!("{SHOP}/resourcetypes/widgets")];
    let restore = async || {
        one.register("Acme.Shop", Some(&provider.url), json!({"widgets": {}})).await;
        one.create(G).await.ok();
    };
    let create_is_refused = async || {
        let answer = one.create(widget("late")).await;
        assert!((400..500).contains(&answer.status), "{answer:?}");
        assert!(provider.calls("PUT", "late").is_empty());
    };

    for owner in &plain_owners {
        // The create comes first, and the deletion is refused.
        let gate = provider.hold_first("PUT", false);
        let delete = async {
            gate.arrival().await;
            other.delete(owner).await.is(409);
            gate.release();
        };
        tokio::join!(one.create(widget("early")), delete).0.is(201);
        one.delete(widget("early")).await.is(200);

        // The deletion comes first.
        other.delete(owner).await.is(200);
        create_is_refused().await;
        restore().await;
    }

    // A cascade takes along the create that came before it, and refuses the one that comes after.
    let gate = provider.hold_first("PUT", false);
    let delete = async {
        gate.arrival().await;
        let deletion = other.delete(&cascade).await.is(202);
        create_is_refused().await;
        gate.release();
        deletion
    };
    let (created, deletion) = tokio::join!(one.create(widget("early")), delete);
    created.is(201);
    assert_eq!(other.outcome(&deletion).await["status"], "Succeeded");
    assert!(provider.truth().is_empty());
    restore().await;

    // Whatever order chance gives, the outcome is one of those.
    let owners = [&plain_owners[..], &[cascade]].concat();
    for (round, owner) in owners.iter().cycle().take(45).enumerate() {
        let create = async |n: usize| {
            tokio::time::sleep(std::time::Duration::from_micros((round * n * 70) as u64)).await;
            one.create(widget(&n.to_string())).await
        };
        let (_, deletion) = tokio::join!(join_all((1..4).map(create)), other.delete(owner));
        let is_gone = deletion.status == 200
            || (deletion.status == 202 && other.outcome(&deletion).await["status"] == "Succeeded");
        assert_eq!(provider.truth().is_empty(), is_gone, "{owner}: {deletion:?}");
        restore().await;
        join_all((1..4).map(|n| one.delete(widget(&n.to_string())))).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn while_the_database_is_away_reads_go_on_and_writes_are_refused() {
    let (stage, postgres) = cluster().await;
    let Stage { ucp, provider, .. } = &stage;
    let gate = provider.hold_first("PUT", true);
    let outage = async {
        gate.arrival().await;
        postgres.crash();
        gate.release();
    };
    tokio::join!(ucp.create(widget("a")), outage).0.is(201);
    assert_eq!(ucp.create(widget("b")).await.refused(503, "DatabaseUnavailable").header("retry-after"), "1");
    ucp.get(widget("a")).await.is(200);
    ucp.get("/readyz").await.is(200);
    assert_eq!(provider.calls("PUT", "").len(), 1);
    postgres.resume();
    ucp.create(widget("c")).await.is(201);
    ucp.settles("a:Succeeded c:Succeeded").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_acknowledgement_is_lost_is_handled() {
    let (postgres, listener) = (Postgres::start(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, port) =
        (format!("postgres://postgres@{}/postgres?sslmode=disable", listener.local_addr().unwrap()), postgres.port);
    // Passes everything on, but hangs up instead of acknowledging the next commit that holds a certain text.
    let doomed = Arc::new(parking_lot::Mutex::new(None::<&str>));
    let marker = doomed.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut from_client, mut to_client) = client.into_split();
            let (mut from_server, mut to_server) = TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split();
            let marker = marker.clone();
            tokio::spawn(async move {
                let mut request = vec![0; 1 << 16];
                let mut reply = vec![0; 1 << 16];
                let mut is_doomed = false;
                loop {
                    tokio::select! {
                        read = from_client.read(&mut request) => {
                            let Ok(length @ 1..) = read else { return };
                            let text = String::from_utf8_lossy(&request[..length]);
                            is_doomed |= marker.lock().take_if(|marker| text.contains(*marker)).is_some();
                            to_server.write_all(&request[..length]).await.unwrap();
                        }
                        read = from_server.read(&mut reply) => {
                            let Ok(length @ 1..) = read else { return };
                            if is_doomed || to_client.write_all(&reply[..length]).await.is_err() {
                                return;
                            }
                        }
                    }
                }
            });
        }
    });
    let (ucp, provider) = (Replica::start(&url, &[], &[]).await, Mock::start().await);
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {}})).await;

    // The caller cannot know whether a record was stored. This one was.
    *doomed.lock() = Some("only-in-the-group");
    ucp.tag(G, json!({"a": "only-in-the-group"})).await.refused(503, "DatabaseUnavailable");
    eventually!(ucp.get(G).await.status == 200);

    // A write whose record may be missing is not forwarded. Only that record holds the name in capitals.
    *doomed.lock() = Some("OPENED");
    ucp.create(widget("OPENED")).await.refused(503, "DatabaseUnavailable");
    assert!(provider.calls("PUT", "").is_empty());

    // What the provider has done is relayed, and listed once.
    *doomed.lock() = Some("only-in-the-row");
    ucp.tag(widget("settled"), json!({"a": "only-in-the-row"})).await.is(201);
    assert_eq!(provider.calls("PUT", "").len(), 1);
    assert_eq!(*doomed.lock(), None);
    ucp.settles("settled:Succeeded").await;
    assert_eq!(ucp.all(format!("{G}/changes?after=0")).await.len(), 1);
    eventually!(ucp.operations().await.iter().all(|operation| operation["status"] == "Unknown"));
    assert_eq!(Mock::listed(&ucp.items().await), provider.truth());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn db_copy_moves_everything_from_sqlite() {
    let (postgres, mut stage) = (Postgres::start(), Stage::on(None, &[], &[]).await);
    let (old, provider) = (&stage.ucp, &stage.provider);
    old.register("Acme.Kinds", None, json!({"notes": {}})).await;
    let note = old
        .put(format!("{G}/providers/Acme.Kinds/notes/n"), json!({"text": "tab\t, line\n, nul\0, é"}))
        .await
        .ok()
        .body;
    join_all((0..150).map(|n| old.tag(widget(&n.to_string()), json!({"n": n.to_string(), "all": "\0"})))).await;
    provider.asynchronous("location", "1");
    old.create(widget("running")).await.ok();
    let reader = old.principal("reader", "Reader", G).await;
    let (items, events, copy) = (
        old.items().await,
        old.all(format!("{G}/changes?after=0")).await,
        format!("db copy {} {}", stage.database, postgres.url()),
    );
    assert!(stage.cli(&copy).await.unwrap_err().contains("another ucp"));
    stage.ucp.process.kill();
    stage.cli(&copy).await.unwrap();
    assert!(stage.cli(&copy).await.unwrap_err().contains("empty database"));

    let (new, mut reader) = (Replica::start(&postgres.url(), &[], &[]).await, reader);
    reader.url.clone_from(&new.url);
    assert_eq!((reader.items().await, reader.all(format!("{G}/changes?after=0")).await), (items, events));
    assert_eq!(new.all(format!("{P}/providers/Acme.Kinds/notes")).await, [note]);
    assert_eq!(new.all(format!("{P}/resources?$filter=tagName%20eq%20'all'")).await.len(), 150);
    stage.provider.state().finish("Succeeded");
    eventually!(new.states().await.contains("running:Succeeded"));
}

#[tokio::test]
#[ignore = "needs root, to mount a small file system"]
async fn a_full_disk_refuses_writes_and_loses_nothing() {
    struct Mount(tempfile::TempDir);
    impl Drop for Mount {
        fn drop(&mut self) {
            let _ = std::process::Command::new("umount").arg("-l").arg(self.0.path()).status();
        }
    }
    let (disk, provider) = (Mount(tempfile::tempdir().unwrap()), Mock::start().await);
    run(std::process::Command::new("mount").args(["-t", "tmpfs", "-o", "size=6m", "tmpfs"]).arg(disk.0.path()))
        .await
        .unwrap();
    std::fs::write(disk.0.path().join("ballast"), vec![1; 4 << 20]).unwrap();
    let ucp = Replica::start(&format!("sqlite:{}/ucp.db", disk.0.path().display()), &[], &[]).await;
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {}})).await;
    ucp.create(G).await.ok();
    let mut names = (0..).map(|n| widget(&n.to_string()));
    eventually!(
        join_all(names.by_ref().take(8).map(|id| ucp.create(id))).await.iter().any(|answer| answer.status == 503)
    );
    ucp.get(widget("0")).await.is(200);
    eventually!({
        ucp.create(names.next().unwrap()).await;
        ucp.get("/metrics").await.text.contains("ucp_database_up 0")
    });
    assert!(ucp.process.log().contains("disk is full"));
    std::fs::remove_file(disk.0.path().join("ballast")).unwrap();
    ucp.create(widget("after")).await.is(201);
    eventually!(Mock::listed(&ucp.items().await) == provider.truth());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_is_cut_off_stops_honouring_tokens() {
    let postgres = Postgres::start();
    let Stage { ucp, .. } = &Stage::on(Some(&postgres.url()), &["--stale-access-timeout", "2s"], &[]).await;
    let reader = ucp.principal("reader", "Reader", G).await;
    ucp.create(widget("a")).await.ok();
    let changes = reader.with("accept", "text/event-stream").request("GET", &format!("{G}/changes"));
    let mut stream = changes.send().await.unwrap();
    postgres.crash();
    eventually!(reader.get(widget("a")).await.status == 503);
    while stream.chunk().await.unwrap().is_some() {}
    ucp.get(widget("a")).await.is(200);
    postgres.resume();
    eventually!(reader.get(widget("a")).await.status == 200);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_has_heard_of_an_operation_settles_it_before_relaying_its_end() {
    let (stage, _postgres) = cluster().await;
    let (other, provider) = (stage.another_replica().await, &stage.provider);
    provider.asynchronous("azure-asyncoperation", "600");
    stage.ucp.create(widget("a")).await.is(201);
    provider.state().finish("Succeeded");
    eventually!(other.get(widget("a")).await.status == 200 && other.states().await == "a:Succeeded");
}
