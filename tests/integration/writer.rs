//! What the writer does beside and after its commits.

use futures_util::future::join_all;

use crate::eventually;
use crate::harness::*;

#[tokio::test]
async fn a_long_sqlite_log_is_copied_while_writes_go_on_and_nothing_is_lost() {
    let Stage { ucp, folder, .. } = &mut Stage::on(None, &[], &[]).await;
    ucp.register("Acme.Notes", None, json!({"notes": {"schema": {}}})).await;
    let note = |number: usize| format!("{G}/providers/Acme.Notes/notes/n{number}");
    let text = "x".repeat(3 << 20);
    // Past the 125 MB at which the copy begins, and short of the 187 MB at which a commit would make it.
    for number in 0..44 {
        let (large, bystander) = tokio::join!(ucp.put(note(number), json!({"text": text})), ucp.create(widget("w")));
        large.is(201);
        bystander.ok();
    }
    eventually!(folder.path().join("ucp.db").metadata().unwrap().len() > 120 << 20);
    ucp.create(widget("last")).await.ok();
    ucp.restart().await;
    assert_eq!(ucp.items().await.len(), 46);
    for number in [0, 43] {
        assert!(ucp.get(note(number)).await.is(200).body["properties"]["text"] == text);
    }
}

#[tokio::test]
#[ignore = "needs taskset"]
async fn on_one_core_each_audit_line_is_whole_and_written_before_its_reply() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let cores = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim();
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = std::process::Command::new("taskset");
    command.args(["-c", cores.split([',', '-']).next().unwrap(), env!("CARGO_BIN_EXE_ucp")]);
    command.args(["serve", "--listen", &address, "--log-format", "json"]).env("UCP_ADMIN_TOKEN", TOKEN);
    let server = Process::start(command);
    server.prints("serving").await;
    let ucp = Api::new(&format!("http://{address}"));
    let write = async |number: usize| {
        let group = format!("{G}-{number}");
        let caller = if number.is_multiple_of(2) { ucp.clone() } else { ucp.anonymous() };
        caller.create(&group).await;
        assert!(server.log().contains(&format!("\"{group}\"")), "{group} was answered before it was logged");
    };
    join_all((0..64).map(write)).await;
    let lines: Vec<Value> = server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().filter(|line| line["target"] == "audit").count(), 64);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_writer_that_was_alone_notices_another() {
    let postgres = Postgres::start();
    let stage = Stage::on(Some(&postgres.url()), &[], &[("UCP_PROVIDER_TIMEOUT", "60s")]).await;
    let Stage { ucp, provider, .. } = &stage;
    let other = stage.another_replica().await;
    // The second time, its streak begins while the overtaken write is still in flight.
    for (name, writes_before, writes_during) in [("a", 40, 0), ("b", 0, 20)] {
        let bystanders = async |count: usize| {
            for number in 0..count {
                ucp.create(widget(&format!("bystander{number}"))).await.ok();
            }
        };
        // The row and its tag exist already, so that no unique index refuses a stale write.
        ucp.tag(widget(name), json!({"by": "neither"})).await.ok();
        bystanders(writes_before).await;
        let gate = provider.hold_first("PUT", true);
        let overtake = async {
            gate.arrival().await;
            other.tag(widget(name), json!({"by": "second"})).await.ok();
            bystanders(writes_during).await;
            gate.release();
        };
        tokio::join!(ucp.tag(widget(name), json!({"by": "first"})), overtake).0.ok();
        assert_eq!(Mock::listed(&ucp.items().await), provider.truth());
        let history = ucp.all(format!("{P}/history?resourceId={}", widget(name))).await;
        assert!(history.iter().all(|event| event["data"]["tags"]["by"] != "first"), "{history:?}");
    }
}

#[tokio::test]
async fn an_audit_line_quotes_what_the_caller_chose() {
    let Stage { ucp, .. } = &Stage::new().await;
    ucp.with("x-ms-correlation-request-id", r#"a"b\c"#).create(widget("w")).await.ok();
    let log = ucp.process.log();
    let line = log.lines().find(|line| line.contains("widgets/w")).unwrap();
    let fields =
        format!(r#"audit: principal="admin" method="PUT" path="{W}/w" status=201 correlation="a\"b\\c" peer="#);
    assert!(line.contains(&fields), "{line}");

    ucp.delete(widget("w?dryRun=true")).await.ok();
    assert!(ucp.process.log().lines().any(|line| line.contains("DELETE") && line.contains("dry_run=true")));
}
