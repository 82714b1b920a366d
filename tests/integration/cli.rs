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
    assert!(stranger.calls("GET", "")[0].header("user-agent").starts_with("ucp/"));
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
        ("--listen 127.0.0.1:0 --oidc-parameters a=b".into(), "needs --oidc-issuer"),
        (format!("--config {}", stage.file("c.yaml", "lisen: 127.0.0.1:0")), "'lisen' is not a setting"),
    ] {
        let refusal = run(ucp(&format!("serve {flags}")).env("HOME", stage.folder.path())).await.unwrap_err();
        assert!(refusal.contains(cause), "{flags}: {refusal}");
    }
}

#[tokio::test]
async fn a_token_that_looks_like_a_number_keeps_its_spelling() {
    let stage = Stage::new().await;
    let address = format!("127.0.0.1:{}", free_port());
    let mut serve = ucp(&format!("serve --listen {address} --config {}", stage.file("c.yaml", "admin-token: 0x1f2e")));
    serve.env("HOME", stage.folder.path());
    let server = Process::start(serve);
    server.prints("serving").await;
    Api::new(&format!("http://{address}")).token("0x1f2e").get(P).await.is(200);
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

/// Runs the CLI with `UCP_GROUP` set. Returns whether it succeeded, and all that it printed.
async fn in_group(stage: &Stage, group: &str, words: &str) -> (bool, String) {
    let mut command = stage.command(env!("CARGO_BIN_EXE_ucp"));
    command.args(words.split(' ')).env("UCP_GROUP", group);
    let output = tokio::process::Command::from(command).output().await.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn every_command_with_a_scope_obeys_the_group_in_the_environment() {
    let stage = Stage::new().await;
    let webhook = format!("webhook create h --url {}/hook", stage.provider.url);
    for (group, words, succeeds, says) in [
        ("g1", "provider check Acme.Shop/widgets", None, "Checking in group g1"),
        ("g1", "role assign token:a Reader", Some(true), "Reader of g1"),
        ("g1", "role assign token:b Reader --whole-plane", Some(true), "Reader of (plane)"),
        ("", "role assign token:c Reader", Some(true), "Reader of (plane)"),
        ("g1", "role assign token:d Reader --provider Acme.Shop", Some(true), "resourceproviders/Acme.Shop"),
        ("g1", &format!("role assign token:e Reader --scope {P}"), Some(true), "Reader of (plane)"),
        ("g1", "role assign token:f Reader -g ", Some(false), "not the name of a group"),
        ("g1", "role remove token:b Reader", Some(false), "has no role"),
        ("g1", "role define R --action x", Some(true), "for g1"),
        ("g1", "lock create l", Some(true), "Locked g1"),
        ("g1", "lock delete l", Some(true), "of g1"),
        ("g1", &webhook, Some(true), "changes of g1"),
        ("g1", "webhook list", Some(true), "Using group g1"),
        ("g1", "stack list", Some(true), "Using group g1"),
        ("none", "stack list -A", Some(true), "No stacks"),
        ("", "stack list", Some(true), "No stacks"),
        ("", "stack show s", Some(false), "-g GROUP"),
        ("", "resource list -o json", Some(true), "["),
        ("g1", "resource list -g ", Some(false), "not the name of a group"),
        ("g1", &format!("resource delete {W}/a -g other"), Some(false), "not in the group"),
        ("g1", "resource forget --provider Acme.Shop -g g1 -y", Some(false), "cannot be used with"),
    ] {
        let (succeeded, printed) = in_group(&stage, group, words).await;
        assert!(succeeds.is_none_or(|succeeds| succeeds == succeeded) && printed.contains(says), "{words}: {printed}");
    }
    let assigned = stage.ucp.all(format!("{G}/providers/System.Authorization/roleAssignments")).await;
    assert_eq!(texts(assigned.iter().map(|held| &held["properties"]), "principal"), ["token:a"]);
}

#[tokio::test]
async fn a_misspelled_log_level_is_refused_and_a_quiet_one_keeps_the_audit() {
    let stage = Stage::with(&["--log", "WARN"]).await;
    stage.ucp.process.prints("resourcegroups/g1").await;
    assert!(!stage.ucp.process.log().contains("serving"));
    let silent = Stage::with(&["--log", "info, audit=off"]).await;
    assert!(!silent.ucp.process.log().contains("resourcegroups/g1"));
    for (levels, cause) in [
        ("inof", "'inof' is not a level"),
        ("info,audit=of", "'of' is not a level"),
        ("info,audit=", "'' is not a level"),
        ("", "'' is not a level"),
        ("audit=off", "general level"),
        ("info,off", "second general level"),
        ("warn,audti=info", "'audti'"),
    ] {
        let config = stage.file("log.yaml", format!("log: '{levels}'"));
        let mut by_variable = ucp("serve");
        by_variable.env("UCP_LOG", levels);
        for mut command in
            [ucp(&format!("serve --log={levels}")), ucp(&format!("serve --config {config}")), by_variable]
        {
            // A server that took the level would stop at this database, and not run for ever.
            let refusal = run(command.env("UCP_DATABASE", "none:").env("HOME", stage.folder.path())).await.unwrap_err();
            assert!(refusal.contains(cause), "{command:?}: {refusal}");
        }
    }
}

#[tokio::test]
async fn the_protocol_for_traces_overrides_the_general_one() {
    let collector = Mock::start().await;
    collector.script(|_, _| reply(200, &[], ""));
    let environment = |general, traces| {
        [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url.as_str()),
            ("OTEL_BSP_SCHEDULE_DELAY", "50"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", general),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", traces),
        ]
    };
    let stage = Stage::on(None, &[], &environment("grpc", "http/protobuf")).await;
    crate::eventually!(!collector.calls("POST", "/v1/traces").is_empty());
    let mut command = ucp("serve --listen 127.0.0.1:0");
    command.env("HOME", stage.folder.path()).envs(environment("http/protobuf", "grpc"));
    assert!(run(&mut command).await.unwrap_err().contains("TRACES_PROTOCOL is 'grpc'"));
}

#[tokio::test]
async fn registering_again_drops_nothing_without_a_word() {
    let stage = Stage::new().await;
    let register = async |declared: Value, flags: &str| {
        let manifest = json!({"namespace": "Acme.Shop", "types": {"widgets": declared}});
        in_group(&stage, "", &format!("provider register -f {}{flags}", stage.file("m.json", manifest.to_string())))
            .await
    };
    let token_sent = async || {
        stage.ucp.get(widget("a")).await.is(404);
        stage.provider.calls("GET", "").pop().unwrap().header("authorization").to_owned()
    };
    let old = json!({"apiVersions": {VERSION: {"schema": {}}}});
    let new = json!({"defaultApiVersion": "v2", "description": "Widgets", "apiVersions": {"v2": {"schema": {}}}});
    assert!(register(new, &format!(" --token-file {}", stage.file("token", "s3cret\n"))).await.0);

    let (_, printed) = register(old.clone(), "").await;
    assert!(printed.contains("Acme.Shop/widgets no longer declares description."), "{printed}");
    assert_eq!(stage.ucp.client().default_version(&widget("a").parse().unwrap()).await.unwrap(), "v2");
    let (_, printed) = register(old.clone(), &format!(" --token-file {}", stage.file("empty", "\n"))).await;
    assert!(printed.contains("is empty"), "{printed}");
    assert_eq!(token_sent().await, "Bearer s3cret");

    let moved = format!(" --no-token --address {}", stage.provider.url.replace("127.0.0.1", "localhost"));
    assert!(register(old, &moved).await.0);
    assert_eq!(token_sent().await, "");
}

#[tokio::test]
async fn a_delete_with_nothing_to_poll_is_waited_for() {
    let stage = Stage::new().await;
    stage.ucp.create(widget("a")).await.ok();
    let mut reads = 0;
    stage.provider.script(move |state, seen| {
        reads += usize::from(seen.is("GET", "/widgets/a"));
        if reads == 4 {
            state.resources.clear();
        }
        if seen.method == "DELETE" { reply(202, &[], "") } else { Act::Usual }
    });
    stage.cli("resource delete Acme.Shop/widgets a -g g1").await.unwrap();
    assert!(stage.provider.truth().is_empty());
}
