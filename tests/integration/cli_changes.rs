//! The commands that change resources, and the formats of results.

use std::process::Stdio;

use crate::harness::*;

const NOTE: &str = "Acme.Kinds/notes n -g g1";

fn note() -> String {
    format!("{G}/providers/Acme.Kinds/notes/n")
}

/// A stage with one note of a built-in type.
async fn with_note() -> Stage {
    let stage = Stage::new().await;
    let schema = json!({
        "$defs": {"text": {"type": "string"}},
        "properties": {
            "size": {"type": "integer"},
            "engine": {"type": "string", "default": "pg"},
            "version": {"$ref": "#/$defs/text"},
            "hosts": {"type": "array", "items": {"type": "string"}},
            "password": {"type": "string", "writeOnly": true},
        },
    });
    stage.ucp.register("Acme.Kinds", None, json!({"notes": {"schema": schema}})).await;
    stage.cli(&format!("resource create {NOTE} --set size=1 --set password=007 --tag v=1.10")).await.unwrap();
    stage
}

#[tokio::test]
async fn text_in_a_file_keeps_its_spelling() {
    let stage = with_note().await;
    let file = stage.file("n.yaml", "\u{feff}tags: {v: 2.50}\r\nproperties: {size: 0x10, version: 1.10}\r\n");
    stage.cli(&format!("resource create {NOTE} -f {file}")).await.unwrap();
    let Answer { body, .. } = stage.ucp.get(note()).await;
    let properties = &body["properties"];
    assert_eq!(json!([body["tags"]["v"], properties["version"], properties["size"]]), json!(["2.50", "1.10", 16]));
}

#[tokio::test]
async fn create_names_what_it_would_erase_and_refuses_a_stale_file() {
    let stage = with_note().await;
    let refusal = stage.cli(&format!("resource create {NOTE} --tag owner=b")).await.unwrap_err();
    assert!(
        refusal.contains("properties.size") && refusal.contains("tags.v") && !refusal.contains("engine"),
        "{refusal}"
    );
    let file = stage.file("n.yaml", stage.cli(&format!("resource show {NOTE} -o yaml")).await.unwrap());
    stage.cli(&format!("resource create {NOTE} -f {file} --set size=2")).await.unwrap();
    assert!(stage.cli(&format!("resource create {NOTE} -f {file} --yes")).await.unwrap_err().contains("conflict"));
    assert_eq!(stage.ucp.get(note()).await.body["tags"]["v"], "1.10");
    stage.cli(&format!("resource create Acme.Kinds/notes copy -g g1 -f {file}")).await.unwrap();

    let webhook = format!("webhook create h --url {}", stage.provider.url);
    for (first, second, lost) in [
        ("group create g --tag a=1", "group create g --tag b=2", "tags.a"),
        ("role define R --action x --not-action y", "role define R --action x", "notActions"),
        (
            "role define S --action x --not-action y --not-action z",
            "role define S --action x --not-action y",
            "notActions",
        ),
        (
            "policy create p -g g --rule false",
            "policy create p -g g --rule false -t Acme.Shop/widgets",
            "resourceTypes",
        ),
        ("lock create l -g g --level ReadOnly", "lock create l -g g", "ReadOnly"),
        (&format!("{webhook}/one"), &format!("{webhook}/another"), "url"),
    ] {
        stage.cli(first).await.unwrap();
        assert!(stage.cli(second).await.unwrap_err().contains(lost), "{second}");
        stage.cli(&format!("{second} --yes")).await.unwrap();
    }
}

#[tokio::test]
async fn update_changes_only_what_it_names_and_reads_values_by_the_schema() {
    let stage = with_note().await;
    let update = async |flags: &str| stage.cli(&format!("resource update {NOTE} {flags}")).await;
    let secrets = async || stage.ucp.post(note() + "/listSecrets").await.body;
    update("--set version=12 --set hosts[0]=1 --set hosts[1]=b --set properties.hosts[2]=true").await.unwrap();
    update("--remove hosts[0] --remove hosts[1] --remove size").await.unwrap();
    let expected = json!({"version": "12", "hosts": ["true"], "engine": "pg", "provisioningState": "Succeeded"});
    assert_eq!(stage.ucp.get(note()).await.body["properties"], expected);
    assert_eq!(secrets().await, json!({"password": "007"}));
    for (flags, cause) in [
        ("--set size=big", "integer"),
        ("--set hosts[5]=a", "next index"),
        ("--set hosts.0=a", "[0]"),
        ("--remove sise", "sise"),
        ("--set size=2 --if-match old", "conflict"),
    ] {
        assert!(update(flags).await.unwrap_err().contains(cause), "{flags}");
    }
    update("--remove password").await.unwrap();
    assert_eq!(secrets().await, json!({}));
}

#[tokio::test]
async fn tags_that_are_set_at_once_all_stay() {
    let stage = with_note().await;
    let tag = async |number| stage.cli(&format!("resource tag {} t{number}=1", note())).await.unwrap();
    futures_util::future::join_all((0..6).map(tag)).await;
    assert_eq!(stage.ucp.get(note()).await.body["tags"].as_object().unwrap().len(), 7);

    let child = "Acme.Shop/widgets/parts w/p -g g1";
    stage.ucp.create(widget("w")).await.ok();
    stage.cli(&format!("resource create {child} --set size=1 --tag a=1 --tag b=2")).await.unwrap();
    stage.cli(&format!("resource tag {child} c=3 --remove a")).await.unwrap();
    let part = stage.ucp.get(widget("w/parts/p")).await.body;
    assert_eq!((&part["tags"], &part["properties"]["size"]), (&json!({"b": "2", "c": "3"}), &json!(1)));
    assert_eq!(stage.provider.calls("PUT", "parts").len(), 1, "a PUT would erase what the provider does not show");
}

#[tokio::test]
async fn edit_writes_what_was_saved_unless_another_write_came_first() {
    let stage = with_note().await;
    let edit = async |script: &str| {
        let mut command = stage.command(env!("CARGO_BIN_EXE_ucp"));
        command.args(["resource", "edit", &note()]).env("TMPDIR", stage.folder.path());
        run(command.env("VISUAL", format!("sh {}", stage.file("editor", script)))).await
    };
    assert!(edit("true").await.unwrap().contains("Unchanged"));
    edit("sed -i.old 's/size: 1/size: 2/' $1").await.unwrap();
    let racing = format!("{} resource tag {NOTE} a=b; sed -i.old 's/size: 2/size: 3/' $1", env!("CARGO_BIN_EXE_ucp"));
    let refusal = edit(&racing).await.unwrap_err();
    assert!(refusal.contains("conflict") && refusal.contains("is kept in"), "{refusal}");
    assert_eq!(stage.ucp.get(note()).await.body["properties"]["size"], 2);
}

#[tokio::test]
async fn wait_ends_with_the_operation_or_the_timeout() {
    let stage = Stage::new().await;
    stage.provider.asynchronous("azure-asyncoperation", "1");
    stage.cli("resource create Acme.Shop/widgets w -g g1 --set size=1 --no-wait").await.unwrap();
    let wait = async |flags: &str| stage.cli(&format!("resource wait {} {flags}", widget("w"))).await;
    assert!(wait("--timeout 1s").await.unwrap_err().contains("timed out"));
    wait("--for size=1").await.unwrap();
    wait("--for size=1.00 --timeout 1s").await.unwrap();
    stage.provider.state().finish("Failed");
    assert!(wait("--for succeeded").await.unwrap_err().contains("is Failed"));
    stage.cli(&format!("resource wait {} --for deleted", widget("none"))).await.unwrap();
}

#[tokio::test]
async fn a_dry_run_changes_nothing() {
    let stage = with_note().await;
    let manifest =
        |name: &str| json!({"namespace": name, "types": {"notes": {"apiVersions": {VERSION: {"schema": {}}}}}});
    let everything = async || {
        let mut all = vec![stage.ucp.get(note()).await.body.to_string()];
        for list in ["group", "resource", "lock", "role", "token", "webhook"] {
            all.push(stage.cli(&format!("{list} list -o json")).await.unwrap());
        }
        all.push(stage.cli("provider list -o name").await.unwrap());
        all
    };
    let reader = stage.ucp.principal("reader", "Reader", P).await.client();
    let before = everything().await;
    for words in [
        format!("resource create {NOTE}"),
        "resource create Acme.Shop/widgets w -g g1".into(),
        format!("resource update {NOTE} --set size=2"),
        format!("resource tag {NOTE} a=b"),
        format!("resource delete {NOTE}"),
        format!("resource forget {NOTE}"),
        format!("resource refresh {NOTE}"),
        format!("resource invoke {NOTE} listSecrets"),
        "group create g2".into(),
        "lock create l".into(),
        "role assign token:a Reader".into(),
        "token issue a".into(),
        format!("webhook create h --url {}", stage.provider.url),
        format!(
            "provider register --allow-removal notes -f {}",
            stage.file("old.json", manifest("Acme.Kinds").to_string())
        ),
        format!("provider register -f {}", stage.file("new.json", manifest("Acme.New").to_string())),
        "provider sync Acme.Shop".into(),
        "provider delete Acme.Shop".into(),
    ] {
        assert!(stage.cli(&format!("{words} --dry-run")).await.unwrap().contains("(dry run)"), "{words}");
        let mut as_reader = stage.command(env!("CARGO_BIN_EXE_ucp"));
        as_reader.env("UCP_TOKEN", reader.token().unwrap()).args(words.split(' ')).arg("--dry-run");
        assert!(run(&mut as_reader).await.unwrap_err().contains("allows"), "{words}");
    }
    assert_eq!(everything().await, before);
}

#[tokio::test]
async fn results_come_in_every_format_and_lists_include_what_is_inherited() {
    let stage = with_note().await;
    stage.cli("lock create outer --notes =1+1").await.unwrap();
    stage.cli("group create g2").await.unwrap();
    stage.cli("lock create beside -g g2").await.unwrap();
    stage.cli("role assign token:a Reader").await.unwrap();
    assert!(stage.cli("role list -g g1").await.unwrap().contains("token:a"));
    for (words, printed) in [
        ("lock list -g g1 -o csv", "NAME,SCOPE,LEVEL,NOTES\nouter,(plane),CanNotDelete,'=1+1\n".into()),
        (&format!("lock list --scope {} -o name", note()), "outer\n".into()),
        ("resource list -o name", note() + "\n"),
        ("group show g1 -o name", "g1\n".into()),
        ("token list -o yaml", "[]\n".into()),
    ] {
        assert_eq!(stage.cli(words).await.unwrap(), printed, "{words}");
    }
    let listed: Value = serde_saphyr::from_str(&stage.cli("resource list -o yaml").await.unwrap()).unwrap();
    assert_eq!(listed[0]["tags"]["v"], "1.10");
    assert!(stage.cli(&format!("resource show {NOTE} -o csv")).await.unwrap().contains("properties.size"));
}

#[tokio::test]
async fn a_closed_output_fails_all_but_a_list_and_a_providers_failure_is_shown() {
    let stage = Stage::new().await;
    for (words, succeeds) in [("group list", true), ("token issue a", false)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = tokio::process::Command::from(stage.command(env!("CARGO_BIN_EXE_ucp")));
        let status = command.args(words.split(' ')).stdout(writer).stderr(Stdio::null()).status().await.unwrap();
        assert_eq!(status.success(), succeeds, "{words}");
    }
    stage.provider.script(|_, _| reply(500, &[], "the disk is full"));
    let failure = stage.cli("resource show Acme.Shop/widgets w -g g1").await.unwrap_err();
    let correlation = stage.provider.calls("GET", "widgets/w")[0].header("x-ms-correlation-request-id").to_owned();
    assert!(failure.contains("the disk is full") && failure.contains(&format!("ID {correlation}")), "{failure}");
}

#[tokio::test]
async fn yaml_keeps_a_character_that_reorders_text_and_does_not_print_it() {
    let stage = with_note().await;
    let tags = json!({"name": "a\u{202e}b"});
    stage.ucp.tag(note(), tags.clone()).await.ok();
    for (words, path) in [(format!("resource show {NOTE}"), "/tags"), ("resource list".into(), "/0/tags")] {
        let printed = stage.cli(&format!("{words} -o yaml")).await.unwrap();
        assert!(!printed.contains('\u{202e}'));
        assert_eq!(serde_saphyr::from_str::<Value>(&printed).unwrap().pointer(path), Some(&tags), "{printed}");
    }
}

/// A stage with a note and a widget, which both have a secret of their own and one for each user.
async fn with_users() -> (Stage, Value) {
    let stage = Stage::new().await;
    let secret = json!({"type": "string", "writeOnly": true});
    let user = json!({"properties": {"name": {"type": "string"}, "key": secret}});
    let declared = json!({"schema": {"properties": {"key": secret, "users": {"type": "array", "items": user}}}});
    stage.ucp.register("Acme.Kinds", None, json!({"notes": declared})).await;
    stage.ucp.register("Acme.Shop", Some(&stage.provider.url), json!({"widgets": declared})).await;
    let users = json!([{"name": "a", "key": "A"}, {"name": "b", "key": "B"}]);
    for id in [note(), widget("w")] {
        stage.ucp.put(id, json!({"key": "K", "users": users})).await.ok();
    }
    stage.provider.script(|state, seen| match state.resources.get(&seen.key) {
        Some(_) if seen.method == "GET" => {
            reply(200, &[], json!({"id": seen.path, "properties": {"users": [{"name": "a"}, {"name": "b"}]}}))
        }
        _ => Act::Usual,
    });
    (stage, users)
}

#[tokio::test]
async fn no_secret_of_a_built_in_resource_is_erased_unasked() {
    let (stage, users) = with_users().await;
    stage.cli(&format!("resource update {NOTE} --remove key")).await.unwrap();
    for (command, erased) in [
        ("update --remove users[0].key", "users[1].key"),
        ("create --set users[0].name=a", "users[1].name"),
        ("create --set users=[]", "users[0].key"),
    ] {
        let refusal = stage.cli(&format!("resource {command} {NOTE}")).await.unwrap_err();
        assert!(refusal.contains(erased), "{command}: {refusal}");
    }
    stage.cli(&format!("resource create {NOTE} --set users[0].name=a --set users[1].name=b")).await.unwrap();
    assert_eq!(stage.ucp.post(note() + "/listSecrets").await.body, json!({"users": users}));
}

#[tokio::test]
async fn no_secret_at_an_outside_provider_is_erased_unasked() {
    let (stage, users) = with_users().await;
    let id = widget("w");
    stage.cli(&format!("resource tag {id} env=prod")).await.unwrap();
    for (command, erased) in [
        ("update --set users[0].key=new", "users[1].key"),
        ("create --set users[0].name=a --set users[1].name=b", "properties.key"),
    ] {
        let refusal = stage.cli(&format!("resource {command} {id}")).await.unwrap_err();
        assert!(refusal.contains(erased), "{command}: {refusal}");
    }
    let held = stage.provider.state().resources[&id.to_lowercase()].clone();
    assert_eq!((&held["properties"]["users"], &held["tags"]["env"]), (&users, &json!("prod")));

    // A provider that takes a PATCH for a replacement gets the list after all.
    stage.provider.script(|state, seen| match seen.method.as_str() {
        "PATCH" => reply(200, &[], state.plant(&seen.path, seen.body.clone())),
        _ => Act::Usual,
    });
    stage.ucp.put(&id, json!({"users": [{"name": "a"}]})).await.ok();
    stage.cli(&format!("resource tag {id} env=test")).await.unwrap();
    assert_eq!(stage.ucp.get(&id).await.body["properties"]["users"], json!([{"name": "a"}]));
}

#[tokio::test]
async fn a_record_keeps_its_tags_and_a_word_names_only_one_thing() {
    let stage = Stage::new().await;
    let lock = format!("{G}/providers/System.Authorization/locks/l");
    stage.ucp.call("PUT", &lock, json!({"tags": {"a": "1"}, "properties": {"level": "CanNotDelete"}})).await.ok();
    stage.cli("lock create l -g g1 --level ReadOnly").await.unwrap();
    assert_eq!(stage.ucp.get(&lock).await.body["tags"], json!({"a": "1"}));

    stage.cli(&format!("plane create aws/local --url {}", stage.provider.url)).await.unwrap();
    assert_eq!(stage.cli("plane list -o name").await.unwrap(), "aws/local\nlocal\n");
    let refusal = stage.cli(&format!("provider delete Acme.Shop/widgets/apiversions/{VERSION}")).await.unwrap_err();
    assert!(refusal.contains("--api-version"), "{refusal}");
}
