//! The binary, run as the image, the Compose file and the chart would run it.
//!
//! A container is a root folder that holds only what the image has, the image's user, and nothing but its environment.
//! Each test has a network of its own, so the fixed ports are free and reach nobody.

use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::*;
use crate::identity::over_tls;
use crate::peers::source;

/// Runs the test again in a new network namespace. Returns whether this is that run.
async fn is_in_own_network(test: &str) -> bool {
    const MARK: &str = "IS_IN_OWN_NETWORK";
    if std::env::var_os(MARK).is_some() {
        run(Command::new("ip").args(["link", "set", "lo", "up"])).await.unwrap();
        return true;
    }
    let mut again = Command::new("unshare");
    again.arg("--net").arg(std::env::current_exe().unwrap()).env(MARK, "1");
    let outcome = run(again.args(["--ignored", "--exact", &format!("deployments::{test}")])).await;
    let output = outcome.unwrap_or_else(|output| panic!("{output}"));
    assert!(output.contains("1 passed"), "{output}");
    false
}

struct Container {
    root: TempDir,
    user: String,
    environment: BTreeMap<String, String>,
    entrypoint: Vec<String>,
    arguments: Vec<String>,
}

impl Container {
    /// As the last stage of the Dockerfile describes it.
    async fn of_image() -> Self {
        let dockerfile = std::fs::read_to_string(source("deploy/Dockerfile")).unwrap();
        let stage = dockerfile.rsplit("\nFROM ").next().unwrap();
        let all = |word: &'static str| stage.lines().filter_map(move |line| line.strip_prefix(word)).map(str::trim);
        let only = |word| all(word).next().unwrap();
        let pairs = all("ENV").flat_map(str::split_whitespace).map(|pair| pair.split_once('=').unwrap());
        let pairs = pairs.chain([("PATH", "/usr/local/bin"), ("HOME", "/home/nonroot")]);
        let container = Self {
            root: tempfile::tempdir().unwrap(),
            user: only("USER").into(),
            environment: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
            entrypoint: serde_json::from_str(only("ENTRYPOINT")).unwrap(),
            arguments: serde_json::from_str(only("CMD")).unwrap(),
        };
        std::fs::set_permissions(&container.root, PermissionsExt::from_mode(0o755)).unwrap();
        let binary = env!("CARGO_BIN_EXE_ucp");
        container.copy(binary, "/usr/local/bin/ucp");
        let libraries = run(Command::new("ldd").arg(binary)).await.unwrap();
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            container.copy(library, library);
        }
        std::fs::write(container.place("/etc/hosts"), "127.0.0.1 localhost postgres\n").unwrap();
        let volume = container.place(only("VOLUME"));
        let owner = stage.split_once("--chown=").unwrap().1.split(':').next().unwrap();
        std::fs::create_dir(&volume).unwrap();
        chown(volume, Some(owner.parse().unwrap()), None).unwrap();
        container
    }

    /// Where a path of the container lies outside. Its folder is made.
    fn place(&self, path: &str) -> PathBuf {
        let place = self.root.path().join(path.trim_start_matches('/'));
        std::fs::create_dir_all(place.parent().unwrap()).unwrap();
        place
    }

    fn copy(&self, from: impl AsRef<Path>, to: &str) {
        std::fs::copy(from, self.place(to)).unwrap();
    }

    fn command(&self, arguments: &[String]) -> Command {
        let mut command = Command::new("env");
        command.arg("-i").args(self.environment.iter().map(|(name, value)| format!("{name}={value}")));
        command.args(["/usr/sbin/chroot", "--userspec", &self.user]).arg(self.root.path());
        command.args(&self.entrypoint).args(arguments);
        command
    }

    async fn start(&self) -> Process {
        let process = Process::start(self.command(&self.arguments));
        process.prints("serving").await;
        process
    }

    async fn exec(&self, words: &str) -> String {
        run(&mut self.command(&Vec::from_iter(words.split(' ').map(String::from)))).await.unwrap()
    }
}

/// A server on the usual port, with the user and the database `ucp`.
fn postgres() -> Postgres {
    let mut postgres = Postgres::start();
    postgres.sql("create user ucp");
    postgres.sql("create database ucp owner ucp");
    postgres.crash();
    postgres.port = 5432;
    postgres.resume();
    postgres
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}")).to_owned()
}

#[tokio::test]
#[ignore = "needs root, unshare and ip"]
async fn the_image_starts_alone_and_as_the_docs_run_it() {
    if !is_in_own_network("the_image_starts_alone_and_as_the_docs_run_it").await {
        return;
    }
    let mut container = Container::of_image().await;
    let alone = container.start().await;
    container.exec("group create kept").await;
    // Another address of the container stands for the network outside.
    let outside = Api::new("http://127.0.0.2:9000");
    outside.get("/healthz").await.is(0);
    drop(alone);

    let docs = std::fs::read_to_string(source("docs/deploying.md")).unwrap();
    let line = docs.split_once("docker run").unwrap().1.split_once("docker exec").unwrap().0;
    for setting in line.split(" -e ").skip(1) {
        let (name, value) = setting.split_whitespace().next().unwrap().split_once('=').unwrap();
        container.environment.insert(name.into(), value.into());
    }
    let _published = container.start().await;
    let variables: Value = serde_json::from_str(&container.exec("env -o json").await).unwrap();
    outside.token(&text(&variables["UCP_TOKEN"])).get(format!("{P}/resourcegroups/kept")).await.is(200);
}

#[tokio::test]
#[ignore = "needs root, unshare, ip and PostgreSQL"]
async fn the_compose_files_replicas_start() {
    if !is_in_own_network("the_compose_files_replicas_start").await {
        return;
    }
    let _postgres = postgres();
    let compose: Value = ucp::files::load(Path::new(&source("deploy/compose.yaml"))).unwrap();
    for (name, status) in [("first", 404), ("second", 200)] {
        let service = &compose["services"][name];
        let mut container = Container::of_image().await;
        for (name, value) in service["environment"].as_object().unwrap() {
            let value = text(value);
            let variable = value.split_once("${").map(|(before, rest)| (before, rest.split_once('}').unwrap().1));
            let filled = variable.map_or(value.clone(), |(before, after)| [before, TOKEN, after].concat());
            container.environment.insert(name.clone(), filled);
        }
        let _replica = container.start().await;
        let ucp = Api::new(&format!("http://127.0.0.2:{}", text(&service["ports"][0]).rsplit(':').next().unwrap()));
        ucp.get(G).await.is(status);
        ucp.create(G).await.is(200);
    }
}

#[tokio::test]
#[ignore = "needs root, unshare, ip, PostgreSQL and helm"]
async fn the_charts_pod_starts_and_serves_each_port() {
    if !is_in_own_network("the_charts_pod_starts_and_serves_each_port").await {
        return;
    }
    let postgres = postgres();
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    certificates(folder.path(), "ca", &["tls"]);
    certificates(folder.path(), "front", &["any-name"]);
    let read = |name| std::fs::read_to_string(file(name)).unwrap();
    let values = json!({
        "database": "postgres://ucp@localhost/ucp?sslmode=verify-full&sslrootcert=/etc/database/ca.crt",
        "adminToken": TOKEN,
        "tlsSecret": "tls",
        "apiService": {"enabled": true, "caBundle": read("ca.crt"), "frontProxyCa": read("front.crt"), "frontProxyNames": []},
        "providerListener": {"enabled": true},
        "extraVolumes": [{"name": "database", "secret": {"secretName": "database-ca"}}],
        "extraVolumeMounts": [{"name": "database", "mountPath": "/etc/database"}],
    });
    std::fs::write(file("values.json"), values.to_string()).unwrap();
    let mut helm = Command::new(tool("conda/bin/helm"));
    let rendered = run(helm.args(["template", "ucp", &source("deploy/helm/ucp"), "-f"]).arg(file("values.json"))).await;
    std::fs::write(file("objects.yaml"), rendered.unwrap()).unwrap();
    let mut objects: Vec<Value> = ucp::files::load_all(&file("objects.yaml")).unwrap();
    let database_ca = std::fs::read_to_string(postgres.folder.path().join("ca.crt")).unwrap();
    for (name, data) in [
        ("tls", json!({"tls.crt": read("tls.crt"), "tls.key": read("tls.key")})),
        ("database-ca", json!({"ca.crt": database_ca})),
    ] {
        objects.push(json!({"kind": "Secret", "metadata": {"name": name}, "stringData": data}));
    }

    let pod = &find(&objects, "Deployment", &json!("ucp"))["spec"]["template"]["spec"];
    let _pod = start_pod(pod, &objects).await;
    let spec = &pod["containers"][0];
    let url = |name: &Value| {
        let port = each(&spec["ports"]).find(|port| port["name"] == *name).unwrap();
        format!("http://127.0.0.1:{}", port["containerPort"])
    };
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"].map(|probe| &spec[probe]["httpGet"]) {
        Api::new(&url(&probe["port"])).anonymous().get(text(&probe["path"])).await.is(200);
    }
    let service = |name: &str| url(&find(&objects, "Service", &json!(name))["spec"]["ports"][0]["targetPort"]);
    over_tls(&service("ucp"), folder.path(), None).create(G).await.is(200);
    let kubernetes = over_tls(&service("ucp"), folder.path(), Some("any-name")).anonymous();
    kubernetes.with("x-remote-user", "jo").get(G).await.is(403).says("k8s:jo");
    over_tls(&service("ucp-providers"), folder.path(), None)
        .anonymous()
        .get(G)
        .await
        .is(403)
        .says("listener:providers");
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &Value) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == *name);
    found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
}

/// Does what a kubelet does.
async fn start_pod(pod: &Value, objects: &[Value]) -> (Process, Container) {
    let secret = |name| &find(objects, "Secret", name)["stringData"];
    let spec = &pod["containers"][0];
    let mut container = Container::of_image().await;
    container.arguments = each(&spec["args"]).map(text).collect();
    for variable in each(&spec["env"]) {
        let reference = &variable["valueFrom"]["secretKeyRef"];
        let value = variable.get("value").unwrap_or_else(|| &secret(&reference["name"])[text(&reference["key"])]);
        container.environment.insert(text(&variable["name"]), text(value));
    }
    for mount in each(&spec["volumeMounts"]) {
        let volume = each(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
        let projected = volume["projected"]["sources"].as_array();
        for source in projected.map_or(std::slice::from_ref(volume), Vec::as_slice) {
            let files = match source.get("secret") {
                Some(named) => secret(named.get("secretName").unwrap_or(&named["name"])),
                None => &find(objects, "ConfigMap", &source["configMap"]["name"])["data"],
            };
            for (name, content) in files.as_object().unwrap() {
                std::fs::write(container.place(&format!("{}/{name}", text(&mount["mountPath"]))), text(content))
                    .unwrap();
            }
        }
    }
    (container.start().await, container)
}
