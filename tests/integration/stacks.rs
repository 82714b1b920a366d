//! Deploying many resources as one.

use crate::eventually;
use crate::harness::*;
use crate::peers::source;

pub const DATABASE: &str = "/planes/radius/local/resourcegroups/g1/providers/Acme.Apps/databases/orders";

/// A stage with the example's types, and its package as `s.yaml`.
pub async fn shop() -> Stage {
    let stage = Stage::new().await;
    stage.cli(&format!("provider register -f {}", source("examples/stack/types.yaml"))).await.unwrap();
    stage.file("s.yaml", std::fs::read(source("examples/stack/package.yaml")).unwrap());
    stage
}

async fn stack(stage: &Stage, words: &str) -> Result<String, String> {
    let (command, rest) = words.split_once(' ').unwrap_or((words, "--plane local"));
    stage.cli(&format!("stack {command} s -g g1 -f s.yaml {rest}")).await
}

async fn events(ucp: &Api) -> String {
    crate::feed::summary(&ucp.all(format!("{G}/changes?after=0")).await)
}

#[tokio::test]
async fn a_plan_shows_each_change_and_a_second_apply_makes_none() {
    let stage = shop().await;
    assert!(stack(&stage, "plan").await.unwrap().contains("properties.database: \"(known after apply)\""));
    assert!(stack(&stage, "apply").await.unwrap_err().contains("--yes"));
    assert!(
        stack(&stage, "apply --yes --component admin")
            .await
            .unwrap()
            .ends_with("connect = postgres://db.internal/orders\n")
    );
    let record = stage.cli("stack show s -g g1 -o json").await.unwrap();
    assert!(stack(&stage, "apply --yes --component admin").await.unwrap().contains("No changes."));
    assert_eq!(
        (events(&stage.ucp).await.as_str(), stage.cli("stack show s -g g1 -o json").await.unwrap()),
        ("created:orders created:shop created:staff", record)
    );

    let planned = stack(&stage, "plan --set size=20").await.unwrap();
    assert!(
        planned.contains("~ update db")
            && planned.contains("properties.size: 10 -> 20")
            && planned.contains("- delete staff"),
        "{planned}"
    );
    stack(&stage, "apply --yes --set size=20").await.unwrap();
    assert!(events(&stage.ucp).await.ends_with("created:staff updated:orders deleted:staff"));

    let text = std::fs::read_to_string(stage.folder.path().join("s.yaml")).unwrap();
    stage.file(
        "s.yaml",
        format!(
            "\u{feff}{}",
            text.replace("size: \"${values.size}\", ", "")
                .replace("    name: shop", "    name: store")
                .replace('\n', "\r\n")
        ),
    );
    let applied = stack(&stage, "apply --yes").await.unwrap();
    assert!(applied.contains("properties.size: 20 -> (removed)") && applied.contains("± replace web"), "{applied}");
    assert_eq!(stage.ucp.states().await, "orders:Succeeded store:Succeeded");
}

#[tokio::test]
async fn nothing_is_written_until_each_stateful_loss_is_named() {
    let stage = shop().await;
    stack(&stage, "apply --yes").await.unwrap();
    let before = events(&stage.ucp).await;
    let refused = stack(&stage, "apply --yes --set engine=mysql --component admin").await.unwrap_err();
    assert!(
        refused.contains("changing properties.engine requires a replacement") && refused.contains("--allow-removal db"),
        "{refused}"
    );
    assert!(stack(&stage, "destroy --yes").await.unwrap_err().contains("--allow-removal db"));
    stage.file("weak.yaml", "resources: {db: {type: Acme.Apps/databases, name: orders, tags: {removalPolicy: destroy}, properties: {engine: postgres}}}");
    assert!(stage.cli("stack apply s -g g1 -f weak.yaml --yes").await.unwrap_err().contains("ends its protection"));
    assert_eq!(events(&stage.ucp).await, before);

    stack(&stage, "apply --yes --set engine=mysql --allow-removal db").await.unwrap();
    stack(&stage, "destroy --yes --retain db").await.unwrap();
    assert_eq!(
        (stage.ucp.states().await.as_str(), stage.cli("stack list -o json").await.unwrap().as_str()),
        ("orders:Succeeded", "[]\n")
    );
    assert!(stack(&stage, "apply --yes").await.unwrap_err().contains("ucp stack import"));
    stack(&stage, "import db").await.unwrap();
    assert!(stage.cli("stack import other -g g1 -f s.yaml").await.unwrap_err().contains("belongs to the stack 's'"));
    stack(&stage, "apply --yes --set engine=mysql").await.unwrap();
    stack(&stage, "destroy --yes --allow-removal db").await.unwrap();
    assert!(events(&stage.ucp).await.ends_with("deleted:shop deleted:orders"));
}

#[tokio::test]
async fn sensitive_values_are_used_but_never_shown_or_recorded() {
    let stage = shop().await;
    let text = std::fs::read_to_string(stage.folder.path().join("s.yaml")).unwrap();
    stage.file(
        "s.yaml",
        text.replace("{database:", "{dsn: 'u:${values.password}@x', database:")
            + "  password: ${values.password}\n  dsn: ${resources.web.properties.dsn}\n",
    );
    let mut printed = String::new();
    for password in ["hunter2-a", "hunter2-b"] {
        stage.file("secret.yaml", format!("password: {password}"));
        printed +=
            &stack(&stage, "plan --sensitive-values secret.yaml --out plan.json --allow-exposure web").await.unwrap();
        assert!(stage.cli("stack apply s -g g1 --plan plan.json").await.unwrap_err().contains(r#"["password"]"#));
        printed +=
            &stage.cli("stack apply s -g g1 --plan plan.json --sensitive-values secret.yaml -o json").await.unwrap();
        assert_eq!(stage.ucp.post(format!("{DATABASE}/listSecrets")).await.body["password"], password);
        assert!(stack(&stage, "plan --sensitive-values secret.yaml").await.unwrap().ends_with("No changes.\n"));
        printed += &std::fs::read_to_string(stage.folder.path().join("plan.json")).unwrap();
    }
    assert!(
        stage
            .cli("stack apply s -g g1 --plan plan.json --sensitive-values secret.yaml")
            .await
            .unwrap_err()
            .contains("plan again")
    );
    stage.file("s.yaml", text);
    printed += &stack(&stage, "plan").await.unwrap();
    stage.file("secret.yaml", "size: hunter2-c");
    printed += &stack(&stage, "plan --sensitive-values secret.yaml").await.unwrap_err();
    printed += &stage.ucp.get(format!("{G}/providers/System.Resources/stacks/s")).await.text;
    assert!(printed.contains("values.size") && !printed.contains("hunter2"), "{printed}");
}

#[tokio::test]
async fn a_mistake_in_the_file_is_found_before_any_write() {
    let stage = Stage::new().await;
    for (resources, cause) in [
        (
            "a: {type: Acme.Shop/widgets, dependsOn: [b]}, b: {type: Acme.Shop/widgets, properties: {x: '${resources.a.id}'}}",
            "cycle: b -> a -> b",
        ),
        ("a: {type: Acme.Shop/widgets, properties: {x: '${resources.b.id}'}}", "no resource 'b'"),
        ("a: {type: Acme.Shop/widgets, properties: {x: '${values.y}'}}", "properties.x: ${values.y}"),
        ("a: {type: Acme.Shop/widgets, properties: {x: '${HOME}'}}", "$${"),
        ("a: {type: Acme.Shop/gadgets}", "Registered types: widgets"),
        ("a: {type: Acme.Shop/widgets, name: b}, B: {type: Acme.Shop/widgets}", "the same resource"),
        ("a: {type: Acme.Shop/widgets, propertys: {}}", "propertys"),
    ] {
        stage.file("s.yaml", format!("resources: {{ok: {{type: Acme.Shop/widgets}}, {resources}}}"));
        let refusal = stack(&stage, "apply --yes").await.unwrap_err();
        assert!(refusal.contains(cause), "{resources}: {refusal}");
    }
    assert!(stage.provider.calls("PUT", "").is_empty());
}

#[tokio::test]
async fn an_apply_that_is_killed_or_times_out_converges_and_two_never_interleave() {
    let mut stage = Stage::with(&["--provider-timeout", "60s"]).await;
    let contributor = stage.ucp.principal("ci", "Contributor", G).await.client();
    stage.file("s.yaml", "resources: {a: {type: Acme.Shop/widgets}, b: {type: Acme.Shop/widgets, dependsOn: [a]}, c: {type: Acme.Shop/widgets, dependsOn: [a]}}");
    let (gate, mut command) = (stage.provider.hold_first("PUT", true), stage.command(env!("CARGO_BIN_EXE_ucp")));
    command.args("stack apply s -g g1 -f s.yaml --yes".split(' ')).env("UCP_TOKEN", contributor.token().unwrap());
    let mut first = Process::start(command);
    gate.arrival().await;
    assert!(stack(&stage, "apply --yes").await.unwrap_err().contains("another apply"));
    first.kill();
    gate.release();
    eventually!(stage.ucp.states().await == "a:Succeeded");

    // It was recorded, but someone else has made it.
    stage.ucp.create(widget("c")).await.ok();
    assert!(stack(&stage, "apply --yes").await.unwrap_err().contains("widgets/c exists"));
    stage.file("s.yaml", "resources: {b: {type: Acme.Shop/widgets}}");
    stage.provider.asynchronous("location", "1");
    assert!(stack(&stage, "apply --yes --create-timeout 300ms").await.unwrap_err().contains("timed out after 300ms"));
    stage.provider.script(|state, _| (state.finish("Succeeded"), Act::Usual).1);
    stage.ucp.restart().await;
    stack(&stage, "apply --yes").await.unwrap();
    stage.ucp.settles("b:Succeeded c:Succeeded").await;
}

#[tokio::test]
async fn a_later_resource_of_a_members_name_is_not_the_stacks() {
    let stage = Stage::new().await;
    stage.file("s.yaml", "resources: {a: {type: Acme.Shop/widgets}}");
    stack(&stage, "apply --yes").await.unwrap();
    stage.cli("resource delete Acme.Shop/widgets a -g g1").await.unwrap();
    stage.cli("stack apply other -g g1 -f s.yaml --yes").await.unwrap();
    assert!(stack(&stage, "plan").await.unwrap_err().contains("is not in this stack"));
    assert!(stack(&stage, "destroy --yes").await.unwrap().contains("detach a"));
    assert_eq!(stage.ucp.states().await, "a:Succeeded");
}

#[tokio::test]
async fn a_new_location_is_written_once() {
    let stage = shop().await;
    for (location, says) in
        [("global", "1 create"), ("west", "location: \"global\" -> \"west\""), ("west", "No changes.")]
    {
        stage.file("s.yaml", format!("resources: {{a: {{type: Acme.Apps/sites, location: {location}}}}}"));
        let applied = stack(&stage, "apply --yes").await.unwrap();
        assert!(applied.contains(says), "{applied}");
    }
}

#[tokio::test]
async fn a_body_that_the_schema_refuses_stops_the_plan() {
    let stage = shop().await;
    stage.file("s.yaml", "resources: {db: {type: Acme.Apps/databases, properties: {engine: postgres, size: big}}}");
    assert!(stack(&stage, "plan").await.unwrap_err().contains("db: properties.size"));
}

#[tokio::test]
async fn a_member_that_has_left_the_file_keeps_its_delete_timeout() {
    let stage = Stage::new().await;
    stage.file("s.yaml", "resources: {a: {type: Acme.Shop/widgets, timeouts: {delete: 200ms}}}");
    stack(&stage, "apply --yes").await.unwrap();
    stage.provider.asynchronous("location", "1");
    assert!(stack(&stage, "destroy --yes").await.unwrap_err().contains("timed out after 200ms"));
}

#[tokio::test]
async fn a_member_that_goes_between_plan_and_apply_is_still_the_stacks() {
    let stage = Stage::new().await;
    stage.file("s.yaml", "resources: {a: {type: Acme.Shop/widgets}}");
    stack(&stage, "apply --yes").await.unwrap();
    stage.provider.asynchronous("location", "1");
    stage.ucp.delete(widget("a")).await.is(202);
    let mut reads = 0;
    stage.provider.script(move |state, seen| {
        reads += usize::from(seen.is("GET", "/widgets/a"));
        // The first read is the plan's.
        if reads == 2 {
            state.finish("Succeeded");
        }
        state.answer(seen)
    });
    stack(&stage, "apply --yes").await.unwrap();
    stack(&stage, "destroy --yes").await.unwrap();
    assert_eq!(stage.ucp.states().await, "");
}
