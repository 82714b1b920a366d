//! A server, a provider and a client, started in one line.

mod desk;
mod kubernetes;
mod mock;
mod postgres;
mod process;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

pub use desk::{Desk, commands_of};
pub use kubernetes::Kubernetes;
pub use mock::{Act, Gate, Mock, Seen, error, reply};
pub use postgres::Postgres;
pub use process::{Process, certificates, free_port, run, tool};
pub use serde_json::{Value, json};
use tempfile::TempDir;

pub const TOKEN: &str = "admin-token-of-the-tests";
pub const VERSION: &str = "2025-01-01";
pub const P: &str = "/planes/radius/local";
pub const G: &str = "/planes/radius/local/resourcegroups/g1";
pub const W: &str = "/planes/radius/local/resourcegroups/g1/providers/Acme.Shop/widgets";
pub const S: &str = "/subscriptions/pay";
pub const SG: &str = "/subscriptions/pay/resourceGroups/g1";
pub const SHOP: &str = "/planes/radius/local/providers/System.Resources/resourceproviders/Acme.Shop";

/// Waits until the condition holds.
#[macro_export]
macro_rules! eventually {
    ($condition:expr $(, $($context:tt)*)?) => {{
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(40);
        while !$condition {
            assert!(std::time::Instant::now() < deadline, "never held: {} {}", stringify!($condition), String::new() $(+ &format!($($context)*))?);
            tokio::time::sleep(std::time::Duration::from_millis(25)).await;
        }
    }};
}

pub fn widget(name: &str) -> String {
    format!("{W}/{name}")
}

pub fn encode(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

pub fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}")).iter()
}

pub fn texts<'a>(values: impl IntoIterator<Item = &'a Value>, field: &str) -> Vec<String> {
    values.into_iter().map(|value| value[field].as_str().unwrap().to_owned()).collect()
}

/// Status 0 means that no reply came.
#[derive(Debug, Default)]
pub struct Answer {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: Value,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert!((200..300).contains(&self.status), "{} {}", self.status, self.text);
        self
    }

    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Self {
        assert_eq!((self.status, self.body["error"]["code"].as_str()), (status, Some(code)), "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text.contains(words), "'{words}' is not in {}", self.text);
        self
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name} in {self:?}")).to_str().unwrap()
    }
}

/// A plain HTTP client of one server.
#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub http: reqwest::Client,
    headers: http::HeaderMap,
}

impl Api {
    pub fn new(url: &str) -> Self {
        static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| Api::builder().tls_certs_only([]).build().unwrap());
        Self { url: url.into(), http: HTTP.clone(), headers: Default::default() }.token(TOKEN)
    }

    /// Each test has a runtime of its own, so no connection is kept.
    pub fn builder() -> reqwest::ClientBuilder {
        reqwest::Client::builder()
            .no_proxy()
            .pool_max_idle_per_host(0)
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(60))
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.insert(name, value.parse().unwrap());
        api
    }

    pub fn token(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    pub fn anonymous(&self) -> Self {
        Self { headers: Default::default(), ..self.clone() }
    }

    /// Adds the API version, unless the target has one.
    pub fn request(&self, method: &str, target: &str) -> reqwest::RequestBuilder {
        let target = target.strip_prefix(&self.url).unwrap_or(target);
        assert!(target.starts_with('/'), "{target} does not point at {}", self.url);
        let version = if target.contains("api-version") {
            String::new()
        } else {
            format!("{}api-version={VERSION}", if target.contains('?') { '&' } else { '?' })
        };
        self.http
            .request(method.parse().unwrap(), format!("{}{target}{version}", self.url))
            .headers(self.headers.clone())
    }

    pub async fn call(&self, method: &str, target: impl AsRef<str>, body: Value) -> Answer {
        let request = self.request(method, target.as_ref());
        let Ok(response) = if body.is_null() { request } else { request.json(&body) }.send().await else {
            return Answer::default();
        };
        let (status, headers, text) =
            (response.status().as_u16(), response.headers().clone(), response.text().await.unwrap_or_default());
        Answer { status, headers, body: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    pub async fn get(&self, target: impl AsRef<str>) -> Answer {
        self.call("GET", target, Value::Null).await
    }

    pub async fn delete(&self, target: impl AsRef<str>) -> Answer {
        self.call("DELETE", target, Value::Null).await
    }

    pub async fn post(&self, target: impl AsRef<str>) -> Answer {
        self.call("POST", target, Value::Null).await
    }

    pub async fn create(&self, target: impl AsRef<str>) -> Answer {
        self.put(target, json!({})).await
    }

    pub async fn put(&self, target: impl AsRef<str>, properties: Value) -> Answer {
        self.call("PUT", target, json!({"location": "global", "properties": properties})).await
    }

    pub async fn tag(&self, target: impl AsRef<str>, tags: Value) -> Answer {
        self.call("PUT", target, json!({"location": "global", "tags": tags})).await
    }

    pub async fn all(&self, target: impl AsRef<str>) -> Vec<Value> {
        let (mut all, mut link) = (Vec::new(), Some(target.as_ref().to_owned()));
        while let Some(target) = link {
            let page = self.get(target).await.is(200).body;
            all.extend(each(&page["value"]).cloned());
            link = page["nextLink"].as_str().map(String::from);
        }
        all
    }

    pub async fn items(&self) -> Vec<Value> {
        self.all(format!("{G}/resources?$top=1000")).await
    }

    /// The group's inventory, as `name:state` in order.
    pub async fn states(&self) -> String {
        let state = |item: &Value| {
            format!("{}:{}", item["name"].as_str().unwrap(), item["provisioningState"].as_str().unwrap())
        };
        self.items().await.iter().map(state).collect::<Vec<_>>().join(" ")
    }

    pub async fn settles(&self, states: &str) {
        eventually!(self.states().await == states, "{states} != {}", self.states().await);
    }

    pub async fn operations(&self) -> Vec<Value> {
        self.all(format!("{P}/operations")).await
    }

    /// Follows an operation to its last status.
    pub async fn outcome(&self, accepted: &Answer) -> Value {
        let url = accepted.header("azure-asyncoperation");
        eventually!(self.get(url).await.is(200).body["status"] != "InProgress");
        self.get(url).await.body
    }

    pub async fn register(&self, namespace: &str, address: Option<&str>, types: Value) {
        let root = SHOP.replace("Acme.Shop", namespace);
        self.create(&root).await.ok();
        let mut offered = BTreeMap::new();
        for (name, declared) in types.as_object().unwrap() {
            let mut own = declared.clone();
            own.as_object_mut().unwrap().remove("schema");
            self.put(format!("{root}/resourcetypes/{name}"), own).await.ok();
            self.put(
                format!("{root}/resourcetypes/{name}/apiversions/{VERSION}"),
                json!({"schema": declared["schema"]}),
            )
            .await
            .ok();
            offered.insert(name, json!({"apiVersions": {VERSION: {}}}));
        }
        self.put(format!("{root}/locations/global"), json!({"address": address, "resourceTypes": offered})).await.ok();
    }

    /// Issues a token with one role, and returns a client that uses it.
    pub async fn principal(&self, name: &str, role: &str, scope: &str) -> Self {
        let issued = self.post(format!("{P}/providers/System.Authorization/tokens/{name}/issue")).await.is(200);
        let assignment = json!({"principal": format!("token:{name}"), "role": role});
        self.put(format!("{scope}/providers/System.Authorization/roleAssignments/{name}"), assignment).await.ok();
        self.token(issued.body["token"].as_str().unwrap())
    }

    pub fn client(&self) -> ucp::Client {
        ucp::Client::new(&self.url, header_token(&self.headers)).unwrap()
    }
}

fn header_token(headers: &http::HeaderMap) -> Option<&str> {
    headers.get("authorization")?.to_str().ok()?.strip_prefix("Bearer ")
}

/// One `ucp serve` process.
pub struct Replica {
    pub api: Api,
    pub process: Process,
}

impl std::ops::Deref for Replica {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Replica {
    pub async fn start(database: &str, flags: &[&str], environment: &[(&str, &str)]) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_ucp"));
        command.args(["serve", "--listen", &address]).args(flags).env("UCP_DATABASE", database);
        command.envs([("UCP_ADMIN_TOKEN", TOKEN), ("UCP_PROVIDER_TIMEOUT", "3s")]).envs(environment.iter().copied());
        let process = Process::start(command);
        process.listens_on(&address).await;
        Self { api: Api::new(&format!("http://{address}")), process }
    }

    /// SIGKILL, unless it has ended, and a new process on the same port.
    pub async fn restart(&mut self) {
        self.process.restart();
        self.process.listens_on(self.api.url.rsplit('/').next().unwrap()).await;
    }
}

/// A fresh database and server, a provider registered as `Acme.Shop/widgets`, and the group `g1`.
pub struct Stage {
    pub ucp: Replica,
    pub provider: Mock,
    pub database: String,
    pub folder: TempDir,
    _database: Option<postgres::Database>,
}

impl Stage {
    pub async fn new() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(flags: &[&str]) -> Self {
        Self::on(std::env::var("UCP_TEST_POSTGRES").ok().as_deref(), flags, &[]).await
    }

    pub async fn on(postgres: Option<&str>, flags: &[&str], environment: &[(&str, &str)]) -> Self {
        let (folder, provider) = (tempfile::tempdir().unwrap(), Mock::start().await);
        let created = postgres.map(postgres::Database::create);
        let database = created
            .as_ref()
            .map_or(format!("sqlite:{}/ucp.db", folder.path().display()), |created| created.url.clone());
        let ucp = Replica::start(&database, flags, environment).await;
        if !flags.contains(&"--tls-cert") {
            ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {}})).await;
            ucp.create(G).await.is(200);
        }
        Self { ucp, provider, database, folder, _database: created }
    }

    pub async fn another_replica(&self) -> Replica {
        Replica::start(&self.database, &[], &[]).await
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path.to_str().unwrap().into()
    }

    /// A command with this server in its environment.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> std::process::Command {
        let mut command = std::process::Command::new(program);
        command.current_dir(&self.folder).envs([("UCP_URL", self.ucp.url.as_str()), ("UCP_TOKEN", TOKEN)]);
        command
    }

    /// Runs the CLI with words split at spaces. Returns its output, or its errors if it fails.
    pub async fn cli(&self, words: &str) -> Result<String, String> {
        run(self.command(env!("CARGO_BIN_EXE_ucp")).args(words.split(' '))).await
    }
}
