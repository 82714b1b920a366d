//! Signing in, contexts, and what a caller is told of its rights.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use futures_util::future::join_all;

use crate::eventually;
use crate::harness::*;
use crate::peers::{listening, source};

/// Someone with a home of their own, and no variables.
pub struct Person(tempfile::TempDir);

impl Person {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new("env");
        command.arg("-i").arg(format!("HOME={}", self.0.path().display()));
        let (variables, words) = words.split_once(" ; ").unwrap_or(("LANG=C", words));
        command.args(variables.split(' ')).arg(env!("CARGO_BIN_EXE_ucp")).args(words.split(' '));
        command
    }

    /// Runs the CLI. Variables may come first, as in `A=1 ; whoami`.
    pub async fn cli(&self, words: &str) -> Result<String, String> {
        run(&mut self.command(words)).await
    }

    /// Returns all that `ucp login` printed.
    pub async fn signs_in(&self, flags: &str, name: &str) -> String {
        let mut login = Process::start(self.command(&format!("login {flags}")));
        let link = login.prints("browser:\n").await;
        run(Command::new("node").args([&source("tests/peers/oidc_person.mjs"), link.trim(), name])).await.unwrap();
        login.ends().await;
        login.log()
    }

    fn file(&self, context: &str) -> PathBuf {
        self.0.path().join(format!(".local/share/ucp/contexts/{context}.json"))
    }
}

#[tokio::test]
#[ignore = "needs Node.js with oidc-provider"]
async fn a_person_signs_in_stays_signed_in_and_signs_out() {
    let (issuer, url) = listening("node", "tests/peers/oidc_issuer.mjs", &["8"]).await;
    let by_id_token = ["--oidc-audience", "ucp"];
    let by_access_token =
        ["--oidc-audience", "api", "--oidc-client-id", "ucp", "--oidc-parameters", "resource=urn:api"];
    for flags in [&by_id_token[..], &by_access_token] {
        let stage =
            Stage::with(&[flags, &["--oidc-issuer", &url, "--oidc-scopes", "openid,offline_access,api"]].concat())
                .await;
        stage.cli("role assign oidc-group:dev Reader -g g1").await.unwrap();
        let jo = Person::new();
        let printed = jo.signs_in(&format!("{} --context work", stage.ucp.url), "jo").await;
        assert!(printed.contains("as oidc:jo"), "{printed}");
        assert!(jo.cli("whoami").await.unwrap().contains("Reader"));

        // This issuer ends a sign-in whose refresh token is used twice.
        let refreshes = || issuer.log().matches("refreshed a token").count();
        let before = refreshes();
        let all_work = async || {
            join_all((0..4).map(|_| jo.cli("group list"))).await.into_iter().for_each(|list| drop(list.unwrap()))
        };
        eventually!((all_work().await, refreshes() >= before + 2).1);

        let stolen = std::fs::read(jo.file("work")).unwrap();
        jo.cli("logout").await.unwrap();
        assert!(jo.cli("whoami").await.unwrap_err().contains("signed out"));
        std::fs::write(jo.file("work"), stolen).unwrap();
        eventually!(jo.cli("whoami").await.is_err_and(|error| error.contains("sign-in has ended")));
    }
}

#[tokio::test]
#[ignore = "needs Node.js with oidc-provider"]
async fn a_sign_in_that_is_declined_or_for_another_audience_keeps_nothing() {
    let (_issuer, url) = listening("node", "tests/peers/oidc_issuer.mjs", &[]).await;
    let stage = Stage::with(&["--oidc-issuer", &url, "--oidc-audience", "api", "--oidc-client-id", "ucp"]).await;
    let jo = Person::new();
    let (declined, useless) = tokio::join!(jo.signs_in(&stage.ucp.url, "nobody"), jo.signs_in(&stage.ucp.url, "jo"));
    assert!(declined.contains("access_denied"), "{declined}");
    assert!(useless.contains("no JWT for the audience 'api'"), "{useless}");
    assert_eq!(jo.cli("context list -o json").await.unwrap(), "[]\n");
}

#[tokio::test]
async fn each_credential_is_private_and_goes_only_to_its_own_server() {
    let (one, two) = tokio::join!(Stage::new(), Stage::new());
    let jo = Person::new();
    assert!(jo.cli(&format!("login {}", one.ucp.url)).await.unwrap_err().contains("--token-file"));
    for (stage, name) in [(&one, "one"), (&two, "two")] {
        let token =
            stage.file("token", format!("\u{feff}{}\r\n", stage.cli(&format!("token issue {name}")).await.unwrap()));
        jo.cli(&format!("login {} --context {name} --token-file {token}", stage.ucp.url)).await.unwrap();
    }
    for (words, principal) in [
        ("whoami".into(), "token:two"),
        ("whoami --context one".into(), "token:one"),
        ("UCP_CONTEXT=one ; whoami".into(), "token:one"),
        (format!("UCP_URL={}/ ; whoami", one.ucp.url), "token:one"),
        (format!("UCP_URL={} UCP_TOKEN={TOKEN} ; whoami", two.ucp.url), "admin"),
    ] {
        assert_eq!(jo.cli(&format!("{words} -o name")).await.unwrap().trim(), principal, "{words}");
    }
    let _ = jo.cli(&format!("UCP_URL={} ; whoami", one.provider.url)).await;
    assert!(!format!("{:?}", one.provider.calls("GET", "whoami")[0].headers).contains("authorization"));
    let token = one.file("wrong", "wrong");
    for (words, cause) in [
        ("UCP_TOKEN=x ; whoami".into(), "not sent to the context"),
        (format!("login {} --context one --token-file {token}", two.ucp.url), "is for"),
        (format!("login --context one --token-file {token}"), "did not take the token"),
        ("context use ../one".into(), "cannot name"),
    ] {
        assert!(jo.cli(&words).await.unwrap_err().contains(cause), "{words}");
    }
    jo.cli("context use one").await.unwrap();
    assert!(!jo.cli("context list -o json").await.unwrap().contains("ucp_"));
    assert_eq!(jo.file("one").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    std::fs::set_permissions(jo.file("one"), PermissionsExt::from_mode(0o644)).unwrap();
    assert!(jo.cli("whoami").await.unwrap_err().contains("chmod"));
    jo.cli("context delete one").await.unwrap();
    assert!(jo.cli("whoami").await.unwrap_err().contains("no local server"));
}

#[tokio::test]
async fn can_i_answers_as_the_request_would_be() {
    let stage = Stage::new().await;
    stage.cli("role define Restarter --action */read --action Acme.Shop/*/restart/action").await.unwrap();
    stage.ucp.create(widget("a")).await.ok();
    let lock = format!("{G}/providers/System.Authorization/locks/l");
    for (name, role, scope) in
        [("r", "Reader", P), ("c", "Contributor", G), ("o", "Owner", &widget("b")), ("x", "Restarter", G)]
    {
        let caller = stage.ucp.principal(name, role, scope).await;
        let variables = format!("UCP_URL={} UCP_TOKEN={}", caller.url, caller.client().token().unwrap());
        let held = caller.client().identity().await.unwrap().roles;
        assert_eq!((held.len(), held[0].role.as_str(), held[0].scope.as_str()), (1, role, scope));
        for (question, method, target) in [
            ("read -g g1".into(), "GET", G.into()),
            ("write Acme.Shop/widgets -g g1".into(), "PUT", widget("new")),
            ("delete Acme.Shop/widgets b -g g1".into(), "DELETE", widget("b")),
            (format!("restart {W}/a"), "POST", widget("a/restart")),
            ("System.Authorization/locks/delete -g g1".into(), "DELETE", lock.clone()),
        ] {
            let is_allowed = caller.call(method, target, json!({})).await.status != 403;
            let answer = Person::new().cli(&format!("{variables} ; can-i {question}")).await;
            assert_eq!(answer.is_ok(), is_allowed, "{role} {question}");
            assert!(answer.unwrap_or_else(|printed| printed).starts_with(if is_allowed { "yes" } else { "no" }));
        }
    }
    for action in ["*", "*/read", "Acme.Shop/widgets", "action", ""] {
        stage.ucp.get(format!("/permissions?scope={G}&action={action}")).await.is(400);
    }
}

#[tokio::test]
#[ignore = "needs kube-apiserver, etcd and kubectl"]
async fn a_service_accounts_token_works_though_discovery_needs_a_token() {
    let cluster = Kubernetes::start().await;
    let file = |name: &str| cluster.path().join(name).to_str().unwrap().to_owned();
    let token = async |name: &str, account: &str| {
        std::fs::write(file(name), cluster.kubectl(&format!("create token {account}")).await.unwrap()).unwrap();
    };
    for account in ["ucp", "ci"] {
        cluster.kubectl(&format!("create serviceaccount {account}")).await.unwrap();
    }
    token("own", "ucp").await;
    token("projected", "ci --audience ucp").await;
    let flags = ["--oidc-issuer", &cluster.url, "--oidc-audience", "ucp", "--oidc-ca", &file("ca.crt")];
    let pod = Person::new();
    let whoami = async |stage: &Stage, name: &str| {
        pod.cli(&format!("UCP_URL={} UCP_TOKEN_FILE={} ; whoami", stage.ucp.url, file(name))).await
    };
    assert!(whoami(&Stage::with(&flags).await, "projected").await.unwrap_err().contains("IssuerUnavailable"));

    let stage = Stage::with(&[&flags[..], &["--oidc-token-file", &file("own")]].concat()).await;
    eventually!(
        whoami(&stage, "projected").await.is_ok_and(|who| who.starts_with("oidc:system:serviceaccount:default:ci"))
    );
    assert!(whoami(&stage, "own").await.unwrap_err().contains("Audience"));
}

#[tokio::test]
async fn env_gives_a_contexts_plane_and_replaces_anothers() {
    let stage = Stage::new().await;
    let person = Person::new();
    stage.ucp.create("/planes/radius/other").await.ok();
    let login = format!("login {} --token-file {}", stage.ucp.url, stage.file("token", TOKEN));
    person.cli(&format!("{login} --context a --plane other")).await.unwrap();
    assert!(person.cli("env").await.unwrap().contains("export UCP_PLANE=other"));
    person.cli(&format!("{login} --context b")).await.unwrap();
    let printed = person.cli("UCP_PLANE=other UCP_CA_FILE=old ; env --context b").await.unwrap();
    assert!(printed.contains("export UCP_PLANE=local") && printed.contains("unset UCP_CA_FILE"), "{printed}");
}
