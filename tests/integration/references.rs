//! References are found in what providers show, are listed at once, and order and restrain deletions.

use futures_util::future::join_all;

use crate::harness::*;

const OTHER: &str = "/planes/radius/local/resourcegroups/g2";

fn elsewhere(name: &str) -> String {
    widget(name).replace(G, OTHER)
}

fn target(id: &str) -> String {
    format!("{P}/references?resourceId={}", encode(id))
}

async fn around(ucp: &Api, id: &str) -> Value {
    ucp.get(target(id)).await.is(200).body
}

/// The references of a scope as `user>used`, with a question mark after what is missing.
async fn edges(ucp: &Api, scope: &str) -> Vec<String> {
    let name = |id: &Value| id.as_str().unwrap().rsplit('/').next().unwrap().to_owned();
    let edge = |it: &Value| {
        format!("{}>{}{}", name(&it["user"]), name(&it["used"]), if it["missing"] == true { "?" } else { "" })
    };
    let mut edges: Vec<_> = ucp.all(format!("{scope}/references?$top=2")).await.iter().map(edge).collect();
    edges.sort();
    edges
}

async fn link(ucp: &Api, user: &str, used: &[&str]) {
    ucp.put(widget(user), json!({"to": used.iter().map(|name| widget(name)).collect::<Vec<_>>()})).await.ok();
}

async fn cascade(ucp: &Api) -> Value {
    ucp.outcome(&ucp.delete(format!("{G}?cascade=true")).await.is(202)).await
}

fn deleted(provider: &Mock) -> Vec<String> {
    provider.calls("DELETE", "").iter().map(|seen| seen.key.rsplit('/').next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn references_follow_every_write_and_show_only_what_may_be_read() {
    let Stage { ucp, .. } = &Stage::new().await;
    ucp.create(OTHER).await.ok();
    ucp.create(widget("db")).await.ok();
    let properties = json!({
        "connections": {"data": {"source": widget("db").to_uppercase()}}, "all": [[widget("db"), widget("gone")]],
        "own": widget("site"), "group": G, "list": W, "text": format!("see {}", widget("x")),
    });
    ucp.put(widget("site"), properties).await.ok();
    ucp.put(elsewhere("far"), json!({"db": widget("db")})).await.ok();

    let expected =
        json!({"uses": [widget("db"), widget("gone")], "usedBy": [], "hidden": 0, "missing": [widget("gone")]});
    assert_eq!(around(ucp, &widget("site")).await, expected);
    assert_eq!(around(ucp, &widget("db")).await["usedBy"], json!([widget("site"), elsewhere("far")]));
    assert_eq!(edges(ucp, G).await, ["far>db", "site>db", "site>gone?"]);
    assert_eq!(edges(ucp, P).await, edges(ucp, G).await);
    let first = ucp.get(format!("{}&$top=1", target(&widget("db")))).await.body;
    let second = ucp.get(first["nextLink"].as_str().unwrap()).await.body;
    assert!(first["usedBy"] != second["usedBy"] && second["usedBy"][0].is_string() && second["nextLink"].is_null());

    let reader = ucp.principal("reader", "Reader", G).await;
    assert_eq!(around(&reader, &widget("db")).await, json!({"uses": [], "usedBy": [widget("site")], "hidden": 1}));
    reader.get(target(&elsewhere("far"))).await.is(403);
    assert_eq!(edges(&reader, P).await, ["site>db", "site>gone?"]);
    let member = ucp.principal("member", "Contributor", G).await;
    let preview = format!("{G}?cascade=true&dryRun=true");
    assert_eq!(member.delete(&preview).await.is(200).body["dangling"], json!({"value": [], "hidden": 1}));
    assert_eq!(ucp.delete(&preview).await.body["dangling"]["value"][0]["user"], elsewhere("far"));

    ucp.call("PATCH", widget("site"), json!({"properties": {"all": null}})).await.ok();
    ucp.delete(widget("db")).await.is(200);
    assert_eq!(edges(ucp, P).await, ["far>db?", "site>DB?"]);
    ucp.delete(elsewhere("far")).await.is(200);
    ucp.create(widget("site")).await.ok();
    assert_eq!(around(ucp, &widget("db")).await, json!({"uses": [], "usedBy": [], "hidden": 0}));
}

#[tokio::test]
async fn secrets_are_not_searched_and_the_number_is_limited() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let schema = json!({"type": "object", "properties": {"key": {"type": "string", "writeOnly": true}, "to": {}}});
    ucp.register("Acme.Kinds", None, json!({"notes": {"schema": schema}})).await;
    ucp.register("Acme.Far", Some(&provider.url), json!({"notes": {"schema": schema}})).await;
    for namespace in ["Acme.Kinds", "Acme.Far"] {
        let id = format!("{G}/providers/{namespace}/notes/n");
        ucp.put(&id, json!({"key": widget("secret"), "to": widget("plain")})).await.ok();
        assert_eq!(around(ucp, &id).await["uses"], json!([widget("plain")]));
    }
    let names: Vec<_> = (0..1500).map(|n| format!("w{n}")).collect();
    link(ucp, "many", &names.iter().map(String::as_str).collect::<Vec<_>>()).await;
    let found = around(ucp, &widget("many")).await;
    assert_eq!((each(&found["uses"]).count(), &found["truncated"]), (1000, &json!(true)));
}

#[tokio::test]
async fn after_races_and_a_sweep_they_are_what_the_provider_holds() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let write = |n: usize| async move { link(ucp, &format!("u{}", n % 3), &[&format!("t{n}")]).await };
    join_all((0..45).map(write)).await;
    let held = || {
        let edge = |it: &Value| {
            format!("{}>{}?", it["name"].as_str().unwrap(), &it["properties"]["to"][0].as_str().unwrap()[W.len() + 1..])
        };
        provider.state().resources.values().map(edge).collect::<Vec<_>>()
    };
    assert_eq!(edges(ucp, G).await, held());

    // As with a row of 0.1.0, nothing but its references differs.
    let before = ucp.items().await;
    for can_list in [false, true] {
        provider.state().can_list = can_list;
        let moved = json!([widget(&format!("{can_list}"))]);
        provider.state().resources.get_mut(&widget("u0").to_lowercase()).unwrap()["properties"]["to"] = moved;
        ucp.outcome(&ucp.post(format!("{SHOP}/sync")).await).await;
        assert_eq!(edges(ucp, G).await, held());
    }
    assert_eq!(ucp.items().await, before);
}

#[tokio::test]
async fn a_cascade_deletes_users_first_and_survives_cycles() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {"protectWhileUsed": true}})).await;
    link(ucp, "a", &[]).await;
    link(ucp, "b", &["a", "c"]).await;
    link(ucp, "c", &["b"]).await;
    link(ucp, "d", &["c", "d/parts/p"]).await;
    link(ucp, "d/parts/p", &[]).await;
    link(ucp, "e", &["d"]).await;
    link(ucp, "loose", &[]).await;

    provider.script(|_, seen| if seen.is("DELETE", "/e") { error(409, "No") } else { Act::Usual });
    let failed = cascade(ucp).await;
    assert!(failed["error"].to_string().contains("ResourceInUse"), "{failed}");
    assert!(deleted(provider).iter().all(|name| ["e", "loose"].contains(&name.as_str())));

    provider.behave();
    provider.state().log.clear();
    assert_eq!(cascade(ucp).await["status"], "Succeeded");
    let order = deleted(provider).concat();
    assert!(["epdbca", "epdcba"].contains(&order.as_str()), "{order}");
}

#[tokio::test]
async fn a_protected_resource_stays_while_anything_outside_uses_it() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.register("Acme.Kinds", None, json!({"notes": {"protectWhileUsed": true}})).await;
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {"protectWhileUsed": true}})).await;
    ucp.create(OTHER).await.ok();
    let note = format!("{G}/providers/Acme.Kinds/notes/n");
    for id in [note.clone(), widget("db"), widget("db/parts/p"), widget("bystander")] {
        ucp.put(id, json!({"home": widget("db")})).await.ok();
    }
    ucp.put(elsewhere("far"), json!({"to": [note, widget("db/parts/p"), widget("never")]})).await.ok();
    let member = ucp.principal("member", "Contributor", G).await;

    ucp.delete(&note).await.refused(409, "ResourceInUse").says(&elsewhere("far"));
    ucp.delete(format!("{}?dryRun=true", widget("db"))).await.refused(409, "ResourceInUse");
    assert!(!member.delete(&note).await.refused(409, "ResourceInUse").text.contains("far"));
    ucp.delete(format!("{G}?cascade=true")).await.refused(409, "ResourceInUse");
    assert!(deleted(provider).is_empty());
    ucp.delete(widget("never")).await.is(204);
    ucp.delete(widget("bystander")).await.is(200);

    ucp.put(elsewhere("far"), json!({"to": widget("db/parts/p")})).await.ok();
    ucp.delete(&note).await.is(200);
    ucp.delete(widget("db")).await.refused(409, "ResourceInUse").says("parts/p");
    ucp.delete(elsewhere("far")).await.is(200);
    ucp.delete(widget("db")).await.is(200);
}

#[tokio::test]
async fn the_command_line_draws_them_and_names_what_would_dangle() {
    let stage = Stage::new().await;
    let ucp = &stage.ucp;
    ucp.create(OTHER).await.ok();
    link(ucp, "db", &["site"]).await;
    link(ucp, "site", &["db", "o\"ld"]).await;
    ucp.put(elsewhere("far"), json!({"to": widget("site")})).await.ok();

    let tree = stage.cli("resource graph -g g1").await.unwrap().replace("Acme.Shop/widgets/", "");
    let expected = "g2/far\n└── g1/site\n    ├── g1/db\n    │   └── g1/site (see above)\n    └── g1/o\"ld (missing)";
    assert!(tree.contains(expected), "{tree}");
    let tree = stage.cli(&format!("resource graph {}", widget("db"))).await.unwrap();
    assert!(tree.split("is used by").nth(1).unwrap().contains("far"), "{tree}");
    let dot = stage.cli("resource graph -g g1 -o dot").await.unwrap();
    assert!(dot.contains("n3 -> n2") && dot.contains("o&#34;ld (missing)\"]"), "{dot}");
    assert!(stage.cli("resource graph -o mermaid").await.unwrap().contains("n0 --> n2"));
    stage.cli("resource list -o dot").await.unwrap_err();
    stage.cli(&format!("resource graph {}", widget("typo"))).await.unwrap_err();

    assert!(stage.cli("group delete g1 --dry-run").await.unwrap().contains("far uses g1/"));
    let result = stage.cli(&format!("resource delete {} -o json", widget("site"))).await.unwrap();
    assert!(result.contains(&elsewhere("far")), "{result}");
}

#[tokio::test]
async fn deleting_a_parent_names_the_users_of_its_children() {
    let stage = Stage::new().await;
    let ucp = &stage.ucp;
    ucp.create(OTHER).await.ok();
    for name in ["db", "db/parts/table"] {
        ucp.create(widget(name)).await.ok();
    }
    link(ucp, "db/parts/index", &["db", "db/parts/table"]).await;
    link(ucp, "site", &["db/parts/table"]).await;
    ucp.put(elsewhere("report"), json!({"from": widget("db")})).await.ok();

    let printed = stage.cli("resource delete Acme.Shop/widgets db -g g1 --dry-run -o json").await.unwrap();
    assert!(printed.contains("widgets/site") && printed.contains("widgets/report"), "{printed}");
    assert!(!printed.contains("parts/index"), "{printed}");
    let team = ucp.principal("team", "Contributor", G).await;
    let seen = team.get(target(&widget("db")) + "&dangling=true").await.is(200).body;
    assert_eq!((texts(each(&seen["value"]), "user"), &seen["hidden"]), (vec![widget("site")], &json!(1)));
}

#[tokio::test]
async fn a_child_without_a_row_protects_its_parent_and_orders_a_cascade() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {"protectWhileUsed": true}})).await;
    for name in ["net", "net/subnets/listed"] {
        ucp.create(widget(name)).await.ok();
    }
    link(ucp, "vm", &["net/subnets/inline", "net/subnets/listed"]).await;
    let dangling = ucp.get(target(&widget("net")) + "&dangling=true").await.body;
    let mut used = texts(each(&dangling["value"]), "used");
    used.sort();
    assert_eq!(used, [widget("net/subnets/inline"), widget("net/subnets/listed")]);
    link(ucp, "vm", &["net/subnets/inline"]).await;
    ucp.delete(widget("net/subnets/listed")).await.ok();
    ucp.delete(widget("net")).await.refused(409, "ResourceInUse").says("widgets/vm");
    assert_eq!(cascade(ucp).await["status"], "Succeeded");
    assert_eq!(deleted(provider), ["listed", "vm", "net"]);
}

#[tokio::test]
async fn an_update_that_was_only_accepted_uses_both_the_old_and_the_new() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    link(ucp, "vm", &["old"]).await;
    provider
        .script(|_, seen| if seen.method == "PUT" { reply(202, &[("retry-after", "600")], "") } else { Act::Usual });
    link(ucp, "vm", &["new"]).await;
    assert_eq!(edges(ucp, G).await, ["vm>new?", "vm>old?"]);
}
