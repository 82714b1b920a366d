//! The command line, and starting a server.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::harness::*;
use crate::operators::example;

fn ucp(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ucp"));
    command.args(words.split(' ')).env_remove("UCP_URL").env_remove("UCP_TOKEN").env_remove("XDG_DATA_HOME");
    command
}

#[tokio::test]
async fn the_demo_shows_the_list_settle() {
    let printed = run(&mut ucp("demo")).await.unwrap();
    let states: Vec<_> = printed
        .lines()
        .filter(|line| line.starts_with("demo "))
        .filter_map(|line| line.split_whitespace().nth(3))
        .collect();
    assert_eq!((states.len(), states[3]), (4, "Succeeded"), "{printed}");
}

#[tokio::test]
async fn with_no_settings_the_files_are_private_and_the_cli_finds_the_server() {
    let mut server = Process::start(ucp("serve --listen 127.0.0.1:0"));
    let curl = server.prints("Try: ").await;
    let home = server.home.path().to_owned();
    let data =
        home.join(if cfg!(target_os = "macos") { "Library/Application Support/ucp" } else { ".local/share/ucp" });
    for file in std::fs::read_dir(&data).unwrap().map(Result::unwrap) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
    let token = std::fs::read_to_string(data.join("admin-token")).unwrap();
    assert!(curl.contains("$(cat ") && !server.log().contains(&token));
    assert!(run(ucp("env").env("HOME", &home)).await.unwrap().contains(&token));
    assert_eq!(run(ucp("group create dev").env("HOME", &home)).await.unwrap(), "Created group dev\n");
    assert!(
        run(ucp("serve --listen 127.0.0.1:0").env("HOME", &home)).await.unwrap_err().contains("another ucp is using")
    );

    let stranger = Mock::start().await;
    run(ucp("group list").env("HOME", &home).env("UCP_URL", &stranger.url)).await.unwrap_err();
    assert_eq!(stranger.calls("GET", "")[0].header("authorization"), "");
    server.kill();
    assert!(run(ucp("group list").env("HOME", &home)).await.unwrap_err().contains("ucp serve"));
}

#[tokio::test]
async fn unsafe_settings_and_a_newer_database_are_refused() {
    let mut stage = Stage::on(None, &[], &[]).await;
    stage.ucp.process.kill();
    let mut connection = <sqlx::SqliteConnection as sqlx::Connection>::connect(&stage.database).await.unwrap();
    sqlx::query("INSERT INTO _sqlx_migrations SELECT 99, description, installed_on, 1, checksum, 0 FROM _sqlx_migrations LIMIT 1").execute(&mut connection).await.unwrap();
    for (flags, cause) in [
        (format!("--database {}", stage.database), "newer release"),
        ("--listen 0.0.0.0:0".into(), "--allow-plain-http"),
        ("--listen 0.0.0.0:0 --allow-plain-http --no-auth".into(), "loopback"),
        ("--database postgres://127.0.0.1:1/x".into(), "UCP_ADMIN_TOKEN"),
        ("--database mysql://x".into(), "sqlite:PATH"),
        (format!("--config {}", stage.file("c.yaml", "lisen: 127.0.0.1:0")), "'lisen' is not a setting"),
    ] {
        let refusal = run(ucp(&format!("serve {flags}")).env("HOME", stage.folder.path())).await.unwrap_err();
        assert!(refusal.contains(cause), "{flags}: {refusal}");
    }
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_config_file() {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &config,
        "\u{feff}listen: 127.0.0.1:1\r\nAdminToken: from-file\r\nno_auth: true\r\nlog-format: JSON\r\n",
    )
    .unwrap();
    let stage = Stage::with(&["--config", config.path().to_str().unwrap()]).await;
    stage.ucp.anonymous().get(G).await.is(200);
    let audited: Value = serde_json::from_str(stage.ucp.process.log().lines().last().unwrap()).unwrap();
    assert_eq!(
        (&audited["target"], &audited["principal"], &audited["status"]),
        (&json!("audit"), &json!("admin"), &json!(200))
    );
}

#[tokio::test]
async fn resources_go_through_their_life_as_tables_and_as_json() {
    let stage = Stage::new().await;
    stage.cli("provider delete Acme.Shop").await.unwrap();
    let provider = Process::start(stage.command(example("provider")));
    let address = provider.prints("Serving Acme.Shop at ").await;
    Api::new(&address).get(widget("a")).await.refused(401, "InvalidProviderToken");
    let mut watch = stage.command(env!("CARGO_BIN_EXE_ucp"));
    watch.args(["resource", "list", "--watch", "-l", "env=prod"]);
    let watch = Process::start(watch);
    watch.prints("CHANGE").await;

    let body = stage.file("body.yaml", "tags: {env: prod, note: \"\\e[2Jx\"}\nproperties: {since: 2025-01-01}");
    assert_eq!(
        stage.cli(&format!("resource create Acme.Shop/orders o -g g1 -f {body}")).await.unwrap(),
        "g1/Acme.Shop/orders/o: Succeeded\n"
    );
    stage.cli("resource create Acme.Shop/carts c -g g1 --tag env=test --tag tier=web").await.unwrap();
    let shown: Value =
        serde_json::from_str(&stage.cli("resource show Acme.Shop/orders o -g g1 -o json").await.unwrap()).unwrap();
    assert_eq!(shown["properties"]["since"], "2025-01-01");
    assert!(stage.cli("resource list -g g1").await.unwrap().contains(r"note=\u001b[2Jx"));
    for (flags, names) in [
        ("--all", "c o"),
        ("--type acme.shop/carts", "c"),
        ("--tag tier", "c"),
        ("-l env=prod,tier!=web", "o"),
        ("-l !env", ""),
    ] {
        let listed: Value =
            serde_json::from_str(&stage.cli(&format!("resource list -o json {flags}")).await.unwrap()).unwrap();
        assert_eq!(texts(each(&listed), "name").join(" "), names, "{flags}");
    }
    assert!(stage.cli("resource invoke Acme.Shop/carts c pay -g g1").await.unwrap_err().contains("no action 'pay'"));
    assert!(stage.cli("resource show Acme.Shop/cart c -g g1").await.unwrap_err().contains("carts, orders"));
    assert_eq!(stage.cli("resource delete Acme.Shop/orders o -g g1").await.unwrap(), "Deleted g1/Acme.Shop/orders/o\n");
    assert!(watch.prints("deleted").await.contains("Acme.Shop/orders") && !watch.log().contains("carts"));
    for name in ["carts", "orders"] {
        let findings = stage.cli(&format!("provider check Acme.Shop/{name}")).await.unwrap();
        assert!(findings.lines().skip(1).all(|line| line.starts_with("ok ")), "{findings}");
    }
    assert!(stage.cli("completions bash").await.unwrap().contains("--allow-removal"));
}

#[tokio::test]
async fn check_names_each_rule_that_a_provider_breaks() {
    let stage = Stage::new().await;
    stage.provider.script(|state, seen| match (seen.method.as_str(), state.resources.contains_key(&seen.key)) {
        ("DELETE", false) => error(404, "NotFound"),
        ("GET", true) if seen.path.contains("WIDGETS") => error(404, "NotFound"),
        _ => Act::Usual,
    });
    let printed = stage.cli("provider check Acme.Shop/widgets").await.unwrap_err();
    let broken: Vec<_> = printed.lines().filter(|line| line.starts_with("BROKEN")).collect();
    for rule in ["DELETE of an absent resource is 204", "IDs ignore letter case", "its id, name and type"] {
        assert!(broken.iter().any(|line| line.contains(rule)), "{rule}: {printed}");
    }
    assert!(stage.provider.truth().is_empty() && stage.ucp.all(format!("{P}/resourcegroups")).await.len() == 1);
}

#[test]
fn a_manifest_loads_the_same_however_it_was_saved() {
    let clean = include_str!("../../examples/provider/manifest.yaml");
    for saved in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        clean.replace('"', ""),
        format!("---\n{clean}\n---\n"),
    ] {
        assert_eq!(ucp::Manifest::parse(&saved).unwrap(), ucp::Manifest::parse(clean).unwrap());
    }
    for (wrong, cause) in
        [(clean.replace("stateful", "statefull"), "statefull"), (clean.replace("orders", "carts"), "duplicate")]
    {
        assert!(format!("{:#}", ucp::Manifest::parse(&wrong).unwrap_err()).contains(cause));
    }
}
