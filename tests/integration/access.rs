//! Roles: who may do what, and who sees what.

use crate::eventually;
use crate::feed::read_until;
use crate::harness::*;

const AUTHORIZATION: &str = "/providers/System.Authorization";

/// Compares with a file that is checked in, or rewrites it if `UCP_BLESS` is set.
pub fn matches_file(path: &str, actual: &str) {
    let path = format!("{}/{path}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UCP_BLESS").is_some() {
        std::fs::write(&path, actual).unwrap();
    }
    let expected = std::fs::read_to_string(&path).unwrap();
    let difference = expected.lines().zip(actual.lines()).find(|(expected, actual)| expected != actual);
    assert!(expected == actual, "{path} differs: {difference:?}. Run with UCP_BLESS=1, and review the change.");
}

/// Calls every operation of the OpenAPI document, which is made from the table of routes, as every role.
#[tokio::test]
async fn every_route_answers_every_role_as_reviewed_and_as_documented() {
    let Stage { ucp, .. } = &Stage::new().await;
    let document = ucp.get("/openapi.json").await.is(200).body;
    let mut operations = Vec::new();
    for (template, methods) in document["paths"].as_object().unwrap() {
        operations.extend(
            methods.as_object().unwrap().iter().map(|(method, operation)| (method.to_uppercase(), template, operation)),
        );
    }
    // Deletions come last, innermost first, so that each finds something.
    operations.sort_by_key(|(method, template, _)| {
        (method == "DELETE", method != "PUT", if method == "DELETE" { 999 - template.len() } else { 0 })
    });
    let mut callers = vec![ucp.anonymous()];
    for (name, role, scope) in [
        ("nobody", "Owner", SHOP.replace("Shop", "Other")),
        ("gr", "Reader", G.into()),
        ("gc", "Contributor", G.into()),
        ("go", "Owner", G.into()),
    ] {
        callers.push(ucp.principal(name, role, &scope).await);
    }
    ucp.create(S).await.ok();
    ucp.create(SG).await.ok();
    ucp.create("/subscriptions/other").await.ok();
    for (name, role, scope) in
        [("nobody", "Owner", "/subscriptions/other"), ("gr", "Reader", S), ("gc", "Contributor", S), ("go", "Owner", S)]
    {
        let assignment = json!({"principal": format!("token:{name}"), "role": role});
        ucp.put(format!("{scope}{AUTHORIZATION}/roleAssignments/{name}"), assignment).await.ok();
    }
    for role in ["Reader", "Contributor", "Owner"] {
        callers.push(ucp.principal(role, role, P).await);
    }
    ucp.create(widget("a")).await.ok();

    let mut table = String::from(
        "# Who gets through: anonymous | the owner of another provider and subscription | group and subscription R C O | plane R C O\n",
    );
    for (method, template, operation) in &operations {
        let names = [
            ("plane", "local"),
            ("subscription", "pay"),
            ("group", "g1"),
            ("namespace", "Acme.Shop"),
            ("type", "widgets"),
            ("resource", "a"),
            ("location", "global"),
        ];
        let names = names.into_iter().chain([
            ("version", if template.starts_with("/openapi") { "v2" } else { VERSION }),
            ("action", "listSecrets"),
        ]);
        let target = names
            .fold(template.to_string(), |path, (name, value)| path.replace(&format!("{{{name}}}"), value))
            .replace(['{', '}'], "");
        let names_resource = ["/history", "/resources/state", "/resources/refresh", "/resources/forget"]
            .iter()
            .any(|end| target.ends_with(end));
        let target = if names_resource { format!("{target}?resourceId={W}/a") } else { target };
        let properties = match template.rsplit('/').nth(1).unwrap() {
            "locks" => json!({"level": "CanNotDelete"}),
            "policies" => json!({"rule": "true"}),
            "staples" => json!({"resourceId": crate::planes::BUCKET, "apiVersion": VERSION}),
            "quotas" => json!({"limit": 1000}),
            "roleDefinitions" => json!({"actions": ["x"]}),
            "roleAssignments" => json!({"principal": "token:x", "role": "Reader"}),
            "subscriptions" if template.contains("System.Events") => {
                json!({"url": format!("http://127.0.0.1:{}", free_port()), "secret": crate::webhooks::SECRET})
            }
            "tags" => json!({"tags": {}}),
            _ => json!({}),
        };
        let mut row = String::new();
        for (index, caller) in callers.iter().enumerate() {
            // A stale ETag stops each change just after the check of rights, for all but the last caller.
            let is_kept = index < 7 || (method == "DELETE" && !template.ends_with("{name}"));
            let caller = if is_kept && method != "GET" { &caller.with("if-match", "stale") } else { caller };
            let body = if method == "PUT" && !template.contains("locations") {
                json!({"properties": properties})
            } else {
                json!({})
            };
            let answer = caller.call(method, &target, body).await;
            assert!(answer.status < 500, "{method} {target}: {answer:?}");
            let responses = &operation["responses"];
            let range = if answer.status < 300 { "2XX" } else { "default" };
            let response = responses.get(answer.status.to_string()).unwrap_or(&responses[range]);
            if let Some(schema) =
                response.pointer("/content/application~1json/schema").filter(|_| !answer.text.is_empty())
            {
                let schema = json!({"allOf": [schema], "components": document["components"]});
                assert_eq!(
                    jsonschema::validate(&schema, &answer.body).map_err(|error| error.to_string()),
                    Ok(()),
                    "{method} {target}: {}",
                    answer.text
                );
            }
            row += [
                if [1, 2, 5].contains(&index) { "| " } else { "" },
                if matches!(answer.status, 401 | 403) { ". " } else { "x " },
            ]
            .concat()
            .as_str();
        }
        table += &format!(
            "{row} {method:6} {}\n",
            template
                .replace("/planes/radius/{plane}", "P")
                .replace("P/resourcegroups/{group}", "G")
                .replace("/subscriptions/{subscription}", "S")
        );
    }
    matches_file("tests/integration/access.txt", &table);
}

#[tokio::test]
async fn lists_and_feeds_show_only_what_the_caller_may_read() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.register("Acme.Shop", Some(&provider.url), json!({"widgets": {}, "keys": {}})).await;
    ucp.create(format!("{G}0")).await.ok();
    provider.asynchronous("location", "600");
    for id in [
        widget("a"),
        widget("a/parts/p"),
        widget("a-2"),
        format!("{G}/providers/Acme.Shop/keys/k"),
        format!("{G}0/providers/Acme.Shop/widgets/z"),
    ] {
        ucp.tag(id, json!({"t": "1"})).await.ok();
    }
    ucp.put(
        format!("{P}{AUTHORIZATION}/roleDefinitions/NoKeys"),
        json!({"actions": ["*"], "notActions": ["acme.shop/KEYS/*"]}),
    )
    .await
    .ok();
    for (name, role, scope, visible) in
        [("one", "Reader", G, "a a-2 k p"), ("two", "Reader", &widget("a"), "a p"), ("three", "nokeys", P, "a a-2 p z")]
    {
        let caller = ucp.principal(name, role, scope).await;
        for (route, field) in [
            ("resources?", "id"),
            ("resources?$filter=tagName%20eq%20't'&", "id"),
            ("changes?after=0&", "subject"),
            ("operations?", "resourceId"),
        ] {
            let ids = texts(&caller.all(format!("{P}/{route}$top=1")).await, field);
            let mut names: Vec<_> = ids.iter().map(|id| id.rsplit('/').next().unwrap()).collect();
            names.sort();
            assert_eq!(names.join(" "), visible, "{name} {route}");
        }
    }
    let (one, three) = (ucp.principal("one", "Reader", G).await, ucp.principal("three", "NoKeys", P).await);
    assert_eq!(texts(&one.all(format!("{P}/resourcegroups")).await, "name"), ["g1"]);
    assert_eq!(one.get(format!("{G}0")).await.is(403).text.replace("g10", "g11"), one.get(format!("{G}1")).await.text);
    three
        .put(format!("{G}{AUTHORIZATION}/roleAssignments/me"), json!({"principal": "token:three", "role": "Owner"}))
        .await
        .is(403);
    assert!(!three.delete(format!("{G}?cascade=true")).await.is(403).text.contains("keys/k"));
    assert!(!three.delete(G).await.is(409).text.contains("keys/k"));
    ucp.delete(format!("{P}{AUTHORIZATION}/roleDefinitions/NoKeys")).await.is(409);
}

#[tokio::test]
async fn a_caller_polls_its_own_operations_and_no_others() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let (mine, yours) = (ucp.principal("me", "Contributor", G).await, ucp.principal("you", "Owner", G).await);
    provider.asynchronous("location", "600");
    let url = mine.create(widget("a")).await.is(202).header("location").to_owned();
    mine.get(&url).await.is(202);
    provider.state().finish("Succeeded");
    for _ in 0..2 {
        mine.get(&url).await.is(204);
    }
    for spelling in [url.clone(), format!("{url}&x=1"), url.replace(P, G), url.replace(P, &widget("a"))] {
        assert!(!yours.get(&spelling).await.is(403).text.contains("/widgets/a\""), "{spelling}");
    }
    provider.behave();
    let deletion = mine.delete(format!("{G}?cascade=true")).await.is(202);
    assert_eq!(mine.outcome(&deletion).await["status"], "Succeeded");
    yours.get(deletion.header("location")).await.is(403);
}

#[tokio::test]
async fn a_reused_name_inherits_nothing_and_revocation_ends_streams() {
    let stage = Stage::new().await;
    let ucp = &stage.ucp;
    let (of_group, of_resource) =
        (ucp.principal("g", "Reader", G).await, ucp.principal("r", "Reader", &widget("a")).await);
    ucp.create(widget("a")).await.ok();
    of_resource.get(widget("a")).await.is(200);
    ucp.delete(widget("a")).await.ok();
    of_resource.get(widget("a")).await.is(403);
    ucp.delete(G).await.is(200);
    ucp.create(G).await.ok();
    of_group.get(G).await.is(403);
    assert_eq!(ucp.principal("heir", "Reader", G).await.all(format!("{G}/changes?after=0")).await, Vec::<Value>::new());
    ucp.put(
        format!("{P}{AUTHORIZATION}/roleAssignments/wide"),
        json!({"principal": "token:x", "role": "Reader", "scope": G}),
    )
    .await
    .is(400);

    for revoke in ["token revoke ci", "role remove token:ci Reader -g g1"] {
        let token = ucp.token(stage.cli("token issue ci").await.unwrap().trim());
        token.get(G).await.is(403);
        stage.cli("role assign token:CI reader -g g1").await.unwrap();
        let mut stream =
            token.with("accept", "text/event-stream").request("GET", &format!("{G}/changes")).send().await.unwrap();
        read_until(&mut stream, "heartbeat").await;
        stage.cli(revoke).await.unwrap();
        ucp.create(widget("secret")).await.ok();
        assert_eq!(stream.text().await.unwrap(), "");
    }

    let brief = ucp.token(stage.cli("token issue brief --expires-in 2s").await.unwrap().trim());
    brief.get(G).await.is(403);
    eventually!(brief.get(G).await.status == 401);
    assert!(
        ucp.process.log().lines().any(|line| line.contains("principal=\"token:brief\"") && line.contains("status=403"))
    );
}

#[tokio::test]
async fn a_token_of_one_plane_has_no_rights_in_another_and_a_provider_only_in_its_namespace() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let own = ucp.principal("shop", "Owner", SHOP).await;
    own.register("Acme.Shop", Some(&provider.url), json!({"widgets": {}, "gadgets": {}})).await;
    own.create(SHOP.replace("Shop", "Shop2")).await.is(403);
    own.get(widget("a")).await.is(403);
    ucp.create("/planes/radius/other").await.ok();
    let namesake = ucp.post(format!("/planes/radius/other{AUTHORIZATION}/tokens/shop/issue")).await.is(200);
    ucp.token(namesake.body["token"].as_str().unwrap()).get(SHOP).await.is(403);
}

#[tokio::test]
async fn the_second_listener_has_only_the_roles_granted_to_it() {
    let (door, metrics) = (format!("127.0.0.1:{}", free_port()), format!("127.0.0.1:{}", free_port()));
    let stage = Stage::with(&["--provider-listen", &door, "--metrics-listen", &metrics]).await;
    let (providers, scraper) =
        (Api::new(&format!("http://{door}")).anonymous(), Api::new(&format!("http://{metrics}")));
    providers.get(SHOP).await.is(403);
    stage.cli("role assign listener:providers Reader").await.unwrap();
    providers.get(SHOP).await.is(200);
    providers.create(widget("a")).await.is(403);
    stage.ucp.anonymous().get(SHOP).await.is(401);
    scraper.anonymous().get("/metrics").await.is(200).says("ucp_oldest_operation_age_seconds 0");
    scraper.get(SHOP).await.is(404);
}

#[tokio::test]
async fn a_console_ticket_works_once_and_its_session_ends_with_the_token() {
    let Stage { ucp, .. } = &Stage::new().await;
    let ticket = ucp.principal("ci", "Reader", G).await.post("/sessions/tickets").await.is(200).body;
    ucp.token(ticket["ticket"].as_str().unwrap()).get(G).await.is(401);
    let session = ucp.anonymous().call("POST", "/sessions", ticket.clone()).await.is(200);
    ucp.anonymous().call("POST", "/sessions", ticket).await.is(401);
    let browser = ucp.token(session.body["token"].as_str().unwrap());
    browser.get(G).await.is(200);
    browser.create(G).await.is(403);
    ucp.delete(format!("{P}{AUTHORIZATION}/tokens/ci")).await.is(200);
    browser.get(G).await.is(401);
}

async fn ticket_of(caller: &Api) -> Value {
    caller.post("/sessions/tickets").await.is(200).body
}

async fn session_of(caller: &Api) -> Api {
    let session = caller.anonymous().call("POST", "/sessions", ticket_of(caller).await).await.is(200);
    caller.token(session.body["token"].as_str().unwrap())
}

#[tokio::test]
async fn signing_out_ends_a_session_and_all_that_was_made_from_it() {
    let Stage { ucp, .. } = &Stage::new().await;
    let bystander = session_of(ucp).await;
    let browser = session_of(&bystander).await;
    let child = session_of(&browser).await;
    let grandchild = session_of(&child).await;
    let ticket = ticket_of(&child).await;
    grandchild.create(widget("a")).await.ok();

    browser.delete("/sessions").await.is(204);
    for ended in [&browser, &child, &grandchild] {
        ended.create(widget("b")).await.is(401);
    }
    ucp.anonymous().call("POST", "/sessions", ticket).await.refused(401, "InvalidTicket");
    bystander.create(widget("c")).await.ok();
    ucp.delete("/sessions").await.is(400).says("not a session");

    let mut last = bystander;
    for _ in 1..8 {
        last = session_of(&last).await;
    }
    last.post("/sessions/tickets").await.is(400).says("At most 8");
}

#[tokio::test]
async fn a_reader_of_the_plane_gets_the_result_of_an_action_by_no_spelling() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let reader = ucp.principal("reader", "Reader", P).await;
    ucp.create(widget("a")).await.ok();
    for (number, action) in ["rotate", "keys/rotate"].into_iter().enumerate() {
        let result =
            format!("{P}/providers/Acme.Shop/locations/global/operationResults/{number}?api-version={VERSION}");
        provider.script(move |_, _| reply(202, &[("location", &result), ("retry-after", "600")], ""));
        let url = ucp.post(format!("{}/{action}", widget("a"))).await.is(202).header("location").to_owned();
        for spelling in [format!("{url}&x=1"), url] {
            reader.get(&spelling).await.is(403);
        }
    }
}

#[tokio::test]
async fn a_new_group_does_not_show_the_failed_deletion_of_an_earlier_one() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.create(widget("a")).await.ok();
    provider.script(|state, seen| if seen.is("DELETE", "") { error(409, "Busy") } else { state.answer(seen) });
    let deletion = ucp.delete(format!("{G}?cascade=true")).await.is(202);
    assert_eq!(ucp.outcome(&deletion).await["status"], "Failed");
    provider.behave();
    ucp.delete(widget("a")).await.ok();
    ucp.delete(G).await.ok();
    ucp.create(G).await.ok();
    let heir = ucp.principal("heir", "Reader", G).await;
    assert_eq!(heir.all(format!("{P}/operations")).await, Vec::<Value>::new());
    assert_eq!(texts(&ucp.operations().await, "status"), ["Failed"]);
}
