//! Databases that release 0.1.0 wrote, opened by this one. tests/fixtures/0.1.0/README.md says what they hold.

use jiff::{SignedDuration, Timestamp};
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;

use crate::eventually;
use crate::harness::*;
use crate::webhooks::{number, received};

const FLAGS: &[&str] = &["--history-retention", "36500d", "--sweep-interval", "0s"];
const UNDELIVERED: &str = "created:a created:p created:gone deleted:gone created:t created:slow";
/// How 0.1.0 begins every write on PostgreSQL.
const OLD_LOCK: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT number FROM (SELECT * FROM head FOR UPDATE) AS head";

fn fixture(name: &str) -> Vec<u8> {
    let path = format!("{}/tests/fixtures/0.1.0/{name}.zst", env!("CARGO_MANIFEST_DIR"));
    zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap()
}

async fn execute(database: &str, statements: String) {
    let statements = sqlx::raw_sql(AssertSqlSafe(statements));
    if database.starts_with("sqlite:") {
        statements.execute(&mut SqliteConnection::connect(database).await.unwrap()).await.unwrap();
    } else {
        statements.execute(&mut PgConnection::connect(database).await.unwrap()).await.unwrap();
    }
}

async fn stored_work(database: &str) -> Vec<(String, i64, String)> {
    const QUERY: &str = "SELECT key, due, state FROM work";
    if database.starts_with("sqlite:") {
        sqlx::query_as(QUERY).fetch_all(&mut SqliteConnection::connect(database).await.unwrap()).await.unwrap()
    } else {
        sqlx::query_as(QUERY).fetch_all(&mut PgConnection::connect(database).await.unwrap()).await.unwrap()
    }
}

/// Moves times from around the writing of a fixture to around now, so that it never grows old.
struct Shift {
    written: i64,
    by: i64,
}

impl Shift {
    fn of_millis(&self, number: i64) -> i64 {
        let is_time = (number - self.written).abs() < 7 * 24 * 3_600_000;
        if is_time { number + self.by } else { number }
    }

    /// Works on the text, since the migration relies on the order of fields.
    fn of_json(&self, text: &str) -> String {
        let mut shifted = String::new();
        for piece in text.split_inclusive('"') {
            match piece.trim_end_matches('"').parse::<Timestamp>() {
                Ok(time) => shifted += &format!("{}\"", time + SignedDuration::from_millis(self.by)),
                Err(_) => shifted += &self.of_numbers(piece),
            }
        }
        shifted
    }

    fn of_numbers(&self, text: &str) -> String {
        let mut shifted = text.to_owned();
        for digits in text.split(|letter: char| !letter.is_ascii_digit()).filter(|digits| digits.len() == 13) {
            shifted = shifted.replace(digits, &self.of_millis(digits.parse().unwrap()).to_string());
        }
        shifted
    }
}

/// A database as 0.1.0 left it, what that release answered, and the provider, which is also the webhook's receiver.
struct Old {
    database: String,
    facts: Value,
    provider: Mock,
}

impl Old {
    async fn sqlite(folder: &TempDir) -> Self {
        let path = folder.path().join("ucp.db");
        std::fs::write(&path, fixture("sqlite.db")).unwrap();
        Self::revive(format!("sqlite:{}", path.display()), "sqlite.json").await
    }

    async fn postgres(server: &Postgres) -> Self {
        execute(&server.url(), String::from_utf8(fixture("postgres.sql")).unwrap()).await;
        Self::revive(server.url(), "postgres.json").await
    }

    async fn revive(database: String, facts: &str) -> Self {
        let provider = Mock::start().await;
        provider.script(|_, _| error(503, "NotYet"));
        let text = String::from_utf8(fixture(facts)).unwrap();
        let facts: Value = serde_json::from_str(&text).unwrap();
        let old_url = facts["provider"].as_str().unwrap();
        let written = facts["writtenAt"].as_i64().unwrap();
        let shift = Shift { written, by: Timestamp::now().as_millisecond() - written };
        let mut statements = format!("UPDATE records SET body = replace(body, '{old_url}', '{}');", provider.url);
        for (key, due, state) in stored_work(&database).await {
            let state = shift.of_json(&state).replace(old_url, &provider.url).replace('\'', "''");
            statements +=
                &format!("UPDATE work SET due = {}, state = '{state}' WHERE key = '{key}';", shift.of_millis(due));
        }
        execute(&database, statements).await;
        let facts = serde_json::from_str(&text.replace(old_url, &provider.url)).unwrap();
        Self { database, facts, provider }
    }

    fn fact(&self, name: &str) -> &str {
        self.facts[name].as_str().unwrap()
    }

    async fn start(&self) -> Replica {
        Replica::start(&self.database, FLAGS, &[]).await
    }

    async fn opens_whole(&self) {
        let mut ucp = self.start().await;
        self.has_its_records(&ucp).await;
        self.has_its_inventory(&ucp).await;
        self.keeps_its_guards(&ucp).await;
        self.finishes_its_work(&ucp).await;
        ucp.restart().await;
        self.has_its_records(&ucp).await;
        self.obeys_its_etags(&ucp).await;
        // The last of its thousands of tags lets it go.
        ucp.delete(format!("{G}/providers/Acme.Shop/vaults/tagged")).await.ok();
    }

    async fn has_its_records(&self, ucp: &Api) {
        for (path, old) in self.facts["answers"].as_object().unwrap() {
            let answer = ucp.get(path).await.is(200);
            assert_eq!(answer.header("etag"), old["etag"], "{path}");
            assert_holds(&answer.body, &old["body"], path);
        }
        assert_eq!(texts(&ucp.all(format!("{G}/providers/System.Resources/stacks")).await, "name"), ["s"]);
        let deep = format!("{}/resourcetypes/things/apiversions/{VERSION}", SHOP.replace("Shop", "Deep"));
        ucp.get(deep).await.is(200).says(&format!("{}1", r#"{"a":"#.repeat(125)));
    }

    async fn has_its_inventory(&self, ucp: &Api) {
        let (tagged, others): (Vec<_>, Vec<_>) =
            ucp.items().await.into_iter().partition(|item| item["name"] == "tagged");
        assert_eq!(json!(others), self.facts["items"]);
        assert_eq!(tagged[0]["tags"]["removalPolicy"], "destroy");
        let filter = encode("tagName eq 'env' and tagValue eq 'prod'");
        assert_eq!(texts(&ucp.all(format!("{G}/resources?$filter={filter}")).await, "name"), ["a", "t"]);
        let events = ucp.get(format!("{G}/changes?after={}", self.fact("cursor"))).await.is(200).body;
        assert_eq!(events["value"], self.facts["events"]);
    }

    async fn keeps_its_guards(&self, ucp: &Api) {
        for credential in ["token", "session"] {
            let reader = ucp.token(self.fact(credential));
            reader.get(G).await.is(200);
            reader.create(widget("new")).await.is(403);
        }
        ucp.delete(widget("a")).await.refused(409, "ScopeLocked");
        ucp.delete(format!("{G}/providers/Acme.Shop/vaults/kept")).await.refused(409, "StatefulResourceProtected");
    }

    async fn finishes_its_work(&self, ucp: &Api) {
        assert_eq!(ucp.get(self.fact("cascade")).await.is(200).body["status"], "InProgress");
        self.provider.state().log.clear();
        self.provider.state().plant(&widget("slow"), json!({"location": "global"}));
        self.provider.script(|_, seen| {
            let is_poll = seen.key.contains("/operationstatuses/");
            if is_poll { reply(200, &[], json!({"status": "Succeeded"})) } else { Act::Usual }
        });
        ucp.settles("kept:Succeeded tagged:Succeeded a:Succeeded p:Succeeded slow:Succeeded t:Succeeded").await;
        assert_eq!(ucp.get(self.fact("poll")).await.is(200).body["status"], "Succeeded");
        eventually!(ucp.get(self.fact("cascade")).await.is(200).body["status"] == "Succeeded");
        ucp.get(format!("{P}/resourcegroups/g2")).await.is(404);

        ucp.create(widget("new")).await.is(201);
        let all = format!("{UNDELIVERED} updated:slow created:new");
        eventually!(received(&self.provider) == all, "{}", received(&self.provider));
        let events = ucp.all(format!("{G}/changes?after={}", self.fact("cursor"))).await;
        assert_eq!(crate::feed::summary(&events), all);
    }

    async fn obeys_its_etags(&self, ucp: &Api) {
        let stack = format!("{G}/providers/System.Resources/stacks/s");
        for path in [G, &stack, &format!("{G}/providers/Test.Kinds/things/t")] {
            let holder = ucp.with("if-match", self.facts["answers"][path]["etag"].as_str().unwrap());
            holder.call("PATCH", path, json!({"tags": {"upgraded": "yes"}})).await.is(200);
            holder.call("PATCH", path, json!({"tags": {"upgraded": "twice"}})).await.is(412);
        }
    }

    /// Adds 250 stacks of 4 MB, more than the one string can hold into which 0.1.0 read all records.
    async fn starts_with_large_stacks(&self) {
        let source = "x".repeat(4_000_000);
        let grow = format!(
            "WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < 250)
             INSERT INTO records SELECT key || n, version,
                    replace(replace(body, '/stacks/s\"', '/stacks/s' || n || '\"'), 'shop.yaml', '{source}')
             FROM records, copies WHERE key LIKE '%/stacks/s'"
        );
        execute(&self.database, grow).await;
        let ucp = self.start().await;
        let stack = ucp.get(format!("{G}/providers/System.Resources/stacks/s250")).await.is(200).body;
        assert!(stack["properties"]["source"] == source);
        assert_eq!(number(&self.database, "SELECT count(*) FROM objects WHERE key LIKE '%/stacks/%'").await, 251);
        ucp.create(format!("{P}/resourcegroups/bystander")).await.ok();
    }
}

/// A later release may add fields.
#[track_caller]
fn assert_holds(new: &Value, old: &Value, path: &str) {
    let Some(fields) = old.as_object() else { return assert_eq!(new, old, "{path}") };
    for (name, field) in fields {
        assert_holds(&new[name], field, &format!("{path} {name}"));
    }
}

#[tokio::test]
async fn a_sqlite_file_of_the_first_release_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    Old::sqlite(&folder).await.opens_whole().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_postgres_dump_of_the_first_release_opens_whole() {
    let server = Postgres::start();
    Old::postgres(&server).await.opens_whole().await;
}

#[tokio::test]
#[ignore = "needs 3 GB of disk"]
async fn a_sqlite_file_with_a_gigabyte_of_stacks_starts() {
    let folder = tempfile::tempdir().unwrap();
    Old::sqlite(&folder).await.starts_with_large_stacks().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_postgres_database_with_a_gigabyte_of_stacks_starts() {
    let server = Postgres::start();
    Old::postgres(&server).await.starts_with_large_stacks().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_of_the_first_release_ends_its_write_and_can_begin_no_other() {
    let server = Postgres::start();
    let old = Old::postgres(&server).await;
    let mut replica = PgConnection::connect(&old.database).await.unwrap();
    sqlx::raw_sql(OLD_LOCK).execute(&mut replica).await.unwrap();
    let write_during_migration = async {
        eventually!(number(&old.database, "SELECT count(*) FROM pg_locks WHERE NOT granted").await > 0);
        let write = "UPDATE records SET body = replace(body, 'shop.yaml', 'late.yaml'); UPDATE head SET number = number + 1; COMMIT";
        sqlx::raw_sql(write).execute(&mut replica).await.unwrap();
    };
    let (ucp, ()) = tokio::join!(old.start(), write_during_migration);
    ucp.get(format!("{G}/providers/System.Resources/stacks/s")).await.is(200).says("late.yaml");

    let refused = sqlx::raw_sql(OLD_LOCK).execute(&mut replica).await.unwrap_err();
    assert!(refused.to_string().contains(r#""head" does not exist"#), "{refused}");
    old.has_its_inventory(&ucp).await;
}
