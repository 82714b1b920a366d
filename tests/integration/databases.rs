//! Connecting to the database: its URL, its certificate, its hosts and its schema.

use std::process::Command;

use crate::eventually;
use crate::harness::*;

fn serve(database: &str) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ucp"));
    command.args(["serve", "--listen", "127.0.0.1:0"]).envs([("UCP_DATABASE", database), ("UCP_ADMIN_TOKEN", TOKEN)]);
    Process::start(command)
}

/// What a server prints that refuses to start, without waiting.
async fn refusal(database: &str) -> String {
    let mut process = serve(database);
    assert!(!process.ends().await.success());
    assert!(!process.log().contains("waiting"), "{}", process.log());
    process.log()
}

async fn works(database: &str) {
    let ucp = Replica::start(database, &[], &[]).await;
    ucp.create(G).await.ok();
    assert_eq!(ucp.states().await, "");
}

#[tokio::test]
async fn parameters_are_refused_by_name_and_without_their_values() {
    let folder = tempfile::tempdir().unwrap();
    let sqlite = format!("sqlite:{}/ucp.db", folder.path().display());
    let postgres = format!("postgres://u:hunter2@127.0.0.1:{}/ucp", free_port());
    works(&sqlite).await;
    for (base, parameter) in [
        (&postgres, "sslpassword=hunter2"),
        (&postgres, "channel_binding=require"),
        (&postgres, "target_session_attrs=standby"),
        (&postgres, "sslmod=hunter2"),
        (&postgres, "sslmode=hunter2"),
        (&postgres, "sslrootcert=hunter2"),
        (&postgres, "connect_timeout=hunter2"),
        (&postgres, "options=-c%20statement_timeout%3Dhunter2"),
        (&sqlite, "key=hunter2"),
    ] {
        let url = format!("{base}?{parameter}");
        let name = format!("'{}'", parameter.split('=').next().unwrap());
        let copied = run(Command::new(env!("CARGO_BIN_EXE_ucp")).args(["db", "copy", &sqlite, &url])).await;
        for said in [refusal(&url).await, copied.unwrap_err()] {
            assert!(said.contains(&name) && !said.contains("hunter2"), "{said}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_certificate_is_verified_and_parameters_are_honoured() {
    let postgres = Postgres::start();
    let named = |host: &str| format!("postgres://postgres@{host}:{}/postgres?hostaddr=127.0.0.1", postgres.port);
    let root = format!("&sslrootcert={}/ca.crt", postgres.folder.path().display());
    assert!(refusal(&named("ucp.default.svc")).await.contains("sslrootcert"));
    assert!(refusal(&(named("other.test") + &root)).await.contains("certificate"));
    works(&(named("ucp.default.svc") + &root)).await;
    works(&(named("other.test") + "&sslmode=require")).await;

    postgres.sql("CREATE SCHEMA mine");
    let url = postgres.url() + "?application_name=named&options=-c%20search_path%3Dmine&connect_timeout=0";
    let _ucp = Replica::start(&url, &[], &[]).await;
    eventually!(postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'named'") != "0");
    assert_eq!(postgres.sql("SELECT count(*) FROM mine.counters"), "1");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_connection_follows_the_primary() {
    let first = Postgres::start();
    let second = first.standby();
    let url = format!("postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres", second.port, first.port);
    let ucp = Replica::start(&url, &[], &[]).await;
    let lone = Replica::start(&first.url(), &[], &[]).await;
    ucp.register("Acme.Kinds", None, json!({"notes": {}})).await;
    ucp.create(G).await.ok();
    let note = |name: &str| format!("{G}/providers/Acme.Kinds/notes/{name}");
    let replicated = async |from: &Postgres, to: &Postgres| {
        let written = from.sql("SELECT pg_current_wal_lsn()");
        eventually!(to.sql(&format!("SELECT pg_last_wal_replay_lsn() >= '{written}'")) == "t");
    };

    // The old primary comes back as a standby, on the same port.
    replicated(&first, &second).await;
    first.demote();
    second.promote();
    eventually!(ucp.create(note("a")).await.status / 100 == 2);
    assert_eq!(ucp.states().await, "a:Succeeded");
    lone.get(format!("{G}/resources")).await.refused(503, "DatabaseUnavailable");
    serve(&first.url()).prints("in recovery").await;

    // The old primary is only fenced, so its connections live on.
    let third = second.standby();
    let url = format!("postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres", second.port, third.port);
    let (writer, reader) = tokio::join!(Replica::start(&url, &[], &[]), Replica::start(&url, &[], &[]));
    replicated(&second, &third).await;
    second.sql("ALTER SYSTEM SET default_transaction_read_only = on");
    second.sql("SELECT pg_reload_conf()");
    third.promote();
    eventually!(writer.create(note("b")).await.status / 100 == 2);
    assert_eq!(writer.items().await.len(), 2);
    eventually!(reader.items().await.len() == 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn only_what_may_pass_is_waited_for() {
    let postgres = Postgres::start();
    postgres.sql("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0");
    assert!(refusal(&(postgres.url() + "?dbname=latin")).await.contains("LATIN1"));
    assert!(refusal(&(postgres.url() + "?dbname=absent")).await.contains("does not exist"));

    postgres.sql("CREATE ROLE guarded LOGIN PASSWORD 'right'");
    postgres.crash();
    let rules = "host all guarded 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n";
    std::fs::write(postgres.folder.path().join("data/pg_hba.conf"), rules).unwrap();
    let early = serve(&postgres.url());
    early.prints("waiting for the database").await;
    postgres.resume();
    early.prints("serving").await;
    assert!(refusal(&(postgres.url() + "?user=guarded&password=wrong")).await.contains("password"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn pgbouncer_works_in_session_mode() {
    let postgres = Postgres::start();
    let (_pooler, url) = postgres.pooler().await;
    works(&url).await;
    works(&url).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_migrated_database_needs_only_data_rights() {
    let postgres = Postgres::start();
    let limited = postgres.url() + "?user=limited";
    postgres.sql("CREATE ROLE limited LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC");
    assert!(refusal(&limited).await.contains("right to create"));
    works(&postgres.url()).await;
    postgres.sql("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO limited");
    works(&limited).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_dead_rows_of_the_queue_are_reclaimed_without_autovacuum() {
    let postgres = Postgres::start();
    let ucp = Replica::start(&postgres.url(), &[], &[]).await;
    postgres.sql(
        "ALTER TABLE work SET (autovacuum_enabled = false);
         INSERT INTO work SELECT 'ended/' || n, 'ended', 0, '{}', 0 FROM generate_series(1, 5000) AS n;
         DELETE FROM work WHERE lane = 'ended'",
    );
    let queue =
        |column: &str| postgres.sql(&format!("SELECT {column} FROM pg_stat_user_tables WHERE relname = 'work'"));
    eventually!(ucp.create(G).await.status / 100 == 2 && queue("vacuum_count > 0 AND n_dead_tup < 100") == "t");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_migrations_of_another_application_are_left_alone() {
    let postgres = Postgres::start();
    postgres.sql("CREATE TABLE _sqlx_migrations AS SELECT 1::bigint AS version, 'theirs'::bytea AS checksum");
    works(&postgres.url()).await;
    works(&postgres.url()).await;
    assert_eq!(postgres.sql("SELECT count(*) FROM _sqlx_migrations"), "1");
    postgres.sql("INSERT INTO _ucp_migrations VALUES (99, 'ucp', now(), true, '', 0)");
    assert!(refusal(&postgres.url()).await.contains("newer release"));
}

#[tokio::test]
async fn sigterm_ends_the_wait_for_a_database() {
    let mut process = serve(&format!("postgres://postgres@127.0.0.1:{}/postgres", free_port()));
    process.prints("waiting for the database").await;
    process.signal(rustix::process::Signal::TERM);
    assert!(process.ends().await.success());
}
