//! Subscriptions: each team has a scope of its own, and sees nothing of another's.

use crate::eventually;
use crate::feed::summary;
use crate::harness::*;
use crate::sweep::sync;
use crate::webhooks::{SECRET, hook, received};

const AUTHORIZATION: &str = "/providers/System.Authorization";
/// Its name begins with the other's, which a careless range of keys would include.
pub const OTHER: &str = "/subscriptions/pay-2";

pub fn widget_in(subscription: &str, name: &str) -> String {
    format!("{subscription}/resourceGroups/g1/providers/Acme.Shop/widgets/{name}")
}

/// Makes a subscription with the group `g1`, and returns a client that has a role on it.
pub async fn team(ucp: &Api, subscription: &str, role: &str) -> Api {
    ucp.create(subscription).await.is(200);
    let member = ucp.principal(subscription.rsplit('/').next().unwrap(), role, subscription).await;
    member.create(format!("{subscription}/resourcegroups/g1")).await.is(200);
    member
}

async fn ids(api: &Api, target: impl AsRef<str>) -> Vec<String> {
    texts(&api.all(target).await, "id")
}

#[tokio::test]
async fn a_team_makes_groups_and_resources_whose_ids_are_azures() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    ucp.create(SG).await.is(404).says("subscription 'pay'");
    ucp.create("/subscriptions/a_b").await.is(400).says("valid name");
    let pay = team(ucp, S, "Contributor").await;
    pay.create("/subscriptions/mine").await.is(403);
    pay.delete(S).await.is(403);
    pay.create(widget("a")).await.is(403);

    let id = widget_in(S, "a");
    pay.create(id.replace("Shop/", "Shop//").replace("resourceGroups", "resourcegroups")).await.is(201);
    assert_eq!(provider.calls("PUT", "")[0].path, id);
    assert!(provider.calls("GET", "/widgets/a").is_empty(), "the reply was enough to settle the row");
    for scope in [P, S, SG] {
        assert_eq!(ids(&pay, format!("{scope}/resources")).await, [id.as_str()]);
    }
    assert_eq!(pay.all(format!("{S}/changes?after=0")).await[0]["source"], SG);
    ucp.get(format!("{P}{id}")).await.is(400).says("Leave the plane out");

    let subscription = pay.get(S).await.is(200).body;
    assert_eq!((&subscription["subscriptionId"], &subscription["state"]), (&json!("pay"), &json!("Enabled")));
    ucp.call("PUT", S, subscription).await.is(200);

    ucp.delete(S).await.refused(409, "Conflict").says(SG);
    pay.delete(format!("{SG}?cascade=false")).await.refused(409, "Conflict");
    assert!(pay.client().delete_record(&SG.parse().unwrap()).await.is_err());
    assert_eq!(pay.outcome(&pay.delete(SG).await.is(202)).await["status"], "Succeeded");
    assert!(provider.state().resources.is_empty());

    let loose = format!("{S}/providers/Acme.Shop/widgets/loose");
    pay.create(&loose).await.is(201);
    ucp.delete(S).await.refused(409, "Conflict").says("loose");
    pay.delete(&loose).await.is(200);
    ucp.delete(S).await.is(200);
}

#[tokio::test]
async fn one_team_sees_nothing_of_another() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let pay = team(ucp, S, "Owner").await;
    let other = team(ucp, OTHER, "Owner").await;
    let receiver = Mock::start().await;
    ucp.put(hook(S, "h"), json!({"url": receiver.url, "secret": SECRET})).await.is(201);
    pay.create(format!("{S}/resourceGroups/g2")).await.ok();
    let own = [widget_in(S, "a"), widget_in(S, "b").replace("g1", "g2"), format!("{S}/providers/Acme.Shop/widgets/c")];
    provider.asynchronous("azure-asyncoperation", "600");
    let theirs = other.tag(widget_in(OTHER, "theirs"), json!({"t": "1"})).await.ok();
    other.put(format!("{OTHER}{AUTHORIZATION}/locks/theirs"), json!({"level": "CanNotDelete"})).await.ok();
    other.create(format!("{OTHER}/resourceGroups/g1/providers/System.Resources/stacks/theirs")).await.ok();
    ucp.tag(widget("theirs"), json!({"t": "1"})).await.ok();
    for id in &own {
        pay.tag(id, json!({"t": "1"})).await.ok();
    }

    let tagged = format!("resources?$top=1&$filter={}", encode("tagName eq 't'"));
    let lists = ["resourcegroups", "resources?$top=1", &tagged, "changes?after=0", "operations"];
    let sorted = format!("resources?$top=1&$orderby={}", encode("changedTime desc"));
    let questions = ["activity?$top=2", "resources/counts?by=group", "references", &sorted];
    let records = ["Authorization/locks", "Authorization/roleAssignments", "Resources/stacks", "Events/subscriptions"];
    for list in lists
        .into_iter()
        .chain(questions)
        .map(String::from)
        .chain(records.map(|of_type| format!("providers/System.{of_type}")))
    {
        for scope in [P, S] {
            let seen = json!(pay.all(format!("{scope}/{list}")).await).to_string();
            assert!(!seen.contains("theirs") && !seen.contains("pay-2"), "{scope}/{list}: {seen}");
        }
        let absent = pay.get(format!("/subscriptions/pay-3/{list}")).await.is(403).text;
        assert_eq!(pay.get(format!("{OTHER}/{list}")).await.text, absent.replace("pay-3", "pay-2"));
    }
    for (api, scope) in [(&pay, P), (&pay, S), (&ucp.api, S)] {
        let mut found = ids(api, format!("{scope}/{tagged}")).await;
        found.sort_by_key(|id| id.chars().last());
        assert_eq!(found, own);
    }
    assert_eq!(ids(ucp, format!("{P}/{tagged}")).await.len(), 5);
    assert_eq!(ucp.all(format!("{S}/operations")).await.len(), 3);
    let counts = async |api: &Api, scope: &str, query: &str| {
        let counts = api.all(format!("{scope}/resources/counts?{query}")).await;
        json!(counts.iter().map(|count| [&count["key"], &count["count"]]).collect::<Vec<_>>())
    };
    assert_eq!(counts(&pay, S, "by=group").await, json!([[null, 1], ["g1", 1], ["g2", 1]]));
    assert_eq!(counts(&pay, P, "by=type").await, json!([["Acme.Shop/widgets", 3]]));
    assert_eq!(counts(&pay, P, "by=tag:t").await, json!([["1", 3]]));
    let by_group = json!([[null, 1], ["g1", 1], ["pay-2/g1", 1], ["pay/g1", 1], ["pay/g2", 1]]);
    assert_eq!(counts(ucp, P, "by=group").await, by_group);
    let changed = ids(&pay, format!("{P}/activity")).await;
    assert!(changed.iter().all(|id| id.starts_with(S)) && own.iter().all(|id| changed.contains(id)), "{changed:?}");
    assert!(pay.all(format!("{P}/activity?principal=token:pay-2")).await.is_empty());
    assert_eq!(ids(&pay, "/subscriptions").await, [S]);
    assert_eq!(ids(ucp, "/subscriptions?$top=1").await, [S, OTHER]);
    assert_eq!(ids(&ucp.principal("narrow", "Reader", SG).await, "/subscriptions").await, [S]);
    pay.get(theirs.header("azure-asyncoperation")).await.is(403);
    pay.get(format!("{P}/history?resourceId={}", widget_in(OTHER, "theirs"))).await.is(403);
    eventually!(received(&receiver) == "created:a created:b created:c", "{}", received(&receiver));
}

#[tokio::test]
async fn the_planes_rules_hold_in_a_subscription_and_a_subscriptions_only_there() {
    let Stage { ucp, .. } = &Stage::new().await;
    let pay = team(ucp, S, "Contributor").await;
    let other = team(ucp, OTHER, "Contributor").await;
    ucp.put(format!("{S}{AUTHORIZATION}/quotas/few"), json!({"limit": 1})).await.ok();
    ucp.put(format!("{P}{AUTHORIZATION}/quotas/all"), json!({"limit": 3})).await.ok();
    pay.create(widget_in(S, "a")).await.is(201);
    pay.create(widget_in(S, "b")).await.refused(409, "QuotaExceeded").says("quotas/few");
    other.create(widget_in(OTHER, "a")).await.is(201);
    other.create(widget_in(OTHER, "b")).await.is(201);
    other.create(widget_in(OTHER, "c")).await.refused(409, "QuotaExceeded").says("quotas/all");
    assert_eq!(pay.get(format!("{S}{AUTHORIZATION}/quotas/few")).await.body["properties"]["used"], 1);

    let policy = format!("{P}{AUTHORIZATION}/policies/not-in-pay");
    ucp.put(&policy, json!({"rule": "!resource.id.startsWith('/subscriptions/pay/')"})).await.ok();
    pay.create("/subscriptions/PAY/resourceGroups/g2").await.ok();
    pay.create(widget_in(S, "c").replace("g1", "g2")).await.refused(403, "RequestDisallowedByPolicy");
    ucp.delete(policy).await.is(200);
    let policy = format!("{S}{AUTHORIZATION}/policies/never");
    ucp.put(&policy, json!({"rule": "false"})).await.ok();
    pay.create(widget_in(S, "a")).await.refused(403, "RequestDisallowedByPolicy");
    other.create(widget_in(OTHER, "a")).await.is(200);
    assert_eq!(ids(&pay, format!("{policy}/violations")).await, [widget_in(S, "a")]);
    other.get(format!("{policy}/violations")).await.is(403);

    ucp.put(format!("{S}{AUTHORIZATION}/locks/keep"), json!({"level": "CanNotDelete"})).await.ok();
    pay.delete(widget_in(S, "a")).await.refused(409, "ScopeLocked");
    pay.delete(SG).await.refused(409, "ScopeLocked");
    other.delete(widget_in(OTHER, "a")).await.is(200);
    ucp.put(format!("{P}{AUTHORIZATION}/locks/freeze"), json!({"level": "ReadOnly"})).await.ok();
    other.create(widget_in(OTHER, "b")).await.refused(409, "ScopeLocked");
    ucp.principal("auditor", "Reader", P).await.get(widget_in(S, "a")).await.is(200);
}

#[tokio::test]
async fn a_new_subscription_inherits_nothing_from_one_of_its_name() {
    let Stage { ucp, .. } = &Stage::new().await;
    let former = team(ucp, S, "Owner").await;
    former.create(widget_in(S, "old")).await.ok();
    let deletion = former.delete(SG).await.is(202);
    former.outcome(&deletion).await;
    former.create(SG).await.ok();
    assert_eq!(summary(&former.all(format!("{S}/changes?after=0")).await), "created:old deleted:old");
    ucp.delete(format!("{SG}?cascade=false")).await.is(200);
    ucp.delete(S).await.is(200);

    ucp.create(S).await.ok();
    former.get(S).await.is(403);
    let heir = ucp.principal("heir", "Owner", S).await;
    assert_eq!(summary(&heir.all(format!("{S}/changes?after=0")).await), "");
    assert_eq!(
        ids(&heir, format!("{S}/activity")).await,
        [format!("{S}{AUTHORIZATION}/roleAssignments/heir"), S.into()]
    );
    heir.get(deletion.header("azure-asyncoperation")).await.is(403);
    assert_eq!(summary(&ucp.all(format!("{S}/changes?after=0")).await), "created:old deleted:old");
}

#[tokio::test]
async fn a_subscription_goes_or_what_is_made_in_it_stays_but_never_both() {
    let Stage { ucp, .. } = &Stage::new().await;
    for round in 0..20 {
        let subscription = format!("{S}{round}");
        let inside = if round % 2 == 0 { "resourceGroups/g" } else { "providers/Acme.Shop/widgets/w" };
        ucp.create(&subscription).await.ok();
        let (deleted, created) =
            tokio::join!(ucp.delete(&subscription), ucp.create(format!("{subscription}/{inside}")));
        assert!(matches!((deleted.status, created.status), (200, 404) | (409, 200 | 201)), "{deleted:?} {created:?}");
    }
}

#[tokio::test]
async fn a_sweep_lists_each_subscription_and_makes_none() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    team(ucp, S, "Contributor").await.create(widget_in(S, "gone")).await.ok();
    {
        let mut state = provider.state();
        state.can_list = true;
        state.resources.clear();
        state.plant(&widget_in(S, "found"), json!({}));
        state.plant(&widget_in(S, "stray").replace("g1", "New"), json!({}));
        state.plant(&widget_in(OTHER, "homeless"), json!({}));
    }
    assert_eq!(sync(ucp, "?createGroups=true").await["status"], "Succeeded");
    assert_eq!(texts(&ucp.all(format!("{P}/resources")).await, "name"), ["found", "stray"]);
    assert_eq!(ids(ucp, format!("{S}/resourcegroups")).await, [SG.to_owned(), SG.replace("g1", "New")]);
}

#[tokio::test]
async fn the_built_in_provider_lists_a_subscriptions_resources_apart_and_with_the_planes() {
    let Stage { ucp, .. } = &Stage::new().await;
    ucp.register("Acme.Notes", None, json!({"notes": {"schema": {}}})).await;
    let pay = team(ucp, S, "Contributor").await;
    team(ucp, OTHER, "Contributor").await;
    let notes = |scope: &str| format!("{scope}/providers/Acme.Notes/notes");
    let own = ["a", "b"].map(|name| format!("{}/{name}", notes(SG)));
    for id in own.iter().chain(&[notes(G) + "/c", notes(&SG.replace(S, OTHER)) + "/d"]) {
        assert_eq!(ucp.create(id).await.is(201).body["id"], *id);
    }
    assert_eq!(ids(&pay, notes(S) + "?$top=1").await, own);
    pay.get(notes(P)).await.is(403);
    assert_eq!(ids(ucp, notes(P) + "?$top=1").await.len(), 4);
}

#[tokio::test]
async fn the_cli_works_in_the_subscription_that_it_is_given_and_in_no_other() {
    let stage = Stage::new().await;
    let cli = async |words: &str| stage.cli(words).await.unwrap();
    cli("subscription create pay --tag cost=1").await;
    assert_eq!(cli("subscription list -o name").await, "pay\n");
    cli("group create g1 --subscription pay").await;
    cli("--subscription pay resource create Acme.Shop/widgets a -g g1").await;
    cli("resource create Acme.Shop/widgets b -g g1").await;
    assert_eq!(cli("resource list --subscription pay -o name").await, widget_in(S, "a") + "\n");
    assert!(cli("resource list").await.contains("pay/g1 "));
    assert_eq!(cli("group list -o name").await, "g1\npay/g1\n");
    assert_eq!(cli("group list --subscription pay -o name").await, "pay/g1\n");

    assert!(cli("role assign token:ci Reader --subscription pay").await.contains("subscription pay"));
    for (words, cause) in [
        ("--subscription pay role assign token:ci Owner -A", "--whole-plane"),
        ("role assign token:ci Owner --whole-subscription", "--subscription"),
        ("group list --subscription pay --plane other", "plane local"),
        ("subscription delete pay --yes", "g1"),
    ] {
        let said = stage.cli(words).await.unwrap_err();
        assert!(said.contains(cause), "{words}: {said}");
    }
    cli("group delete pay/g1 --yes").await;
    cli("subscription delete pay --yes").await;
    assert_eq!(cli("resource list -o name").await, widget("b") + "\n");
}

#[tokio::test]
async fn a_reference_between_teams_shows_neither_to_the_other() {
    let Stage { ucp, provider, .. } = &Stage::new().await;
    let pay = team(ucp, S, "Contributor").await;
    let other = team(ucp, OTHER, "Contributor").await;
    let [database, site, theirs] = [widget_in(S, "db"), widget_in(S, "site"), widget_in(OTHER, "theirs")];
    pay.create(&database).await.ok();
    pay.put(&site, json!({"uses": database.to_uppercase()})).await.ok();
    other.put(&theirs, json!({"uses": [database, widget_in(S, "guess")]})).await.ok();

    let around = |id: &str| format!("{P}/references?resourceId={id}");
    let found = pay.get(around(&database)).await.is(200).body;
    assert_eq!((&found["usedBy"], &found["hidden"]), (&json!([site]), &json!(1)));
    let found = other.get(around(&theirs)).await.is(200);
    assert!(found.body["hidden"] == 2 && !found.text.contains("/pay/"), "{}", found.text);
    let graph = pay.get(format!("{S}/references")).await.is(200).body;
    assert_eq!((texts(each(&graph["value"]), "user"), &graph["hidden"]), (vec![site.clone()], &json!(1)));
    assert!(!pay.delete(format!("{SG}?dryRun=true")).await.is(200).text.contains("theirs"));
    pay.outcome(&pay.delete(SG).await.is(202)).await;
    let deleted: Vec<_> = provider.calls("DELETE", "").into_iter().map(|seen| seen.path).collect();
    assert_eq!(deleted, [site, database]);
}

#[tokio::test]
async fn two_teams_deploy_one_stack_to_groups_of_one_name() {
    let stage = crate::stacks::shop().await;
    let cli = async |member: &Api, subscription: &str, words: &str| {
        let mut command = stage.command(env!("CARGO_BIN_EXE_ucp"));
        command.env("UCP_TOKEN", member.client().token().unwrap()).env("UCP_SUBSCRIPTION", subscription);
        run(command.args(words.split(' '))).await.unwrap()
    };
    let pay = team(&stage.ucp, S, "Contributor").await;
    let other = team(&stage.ucp, OTHER, "Contributor").await;
    cli(&pay, "pay", "stack apply s -g g1 -f s.yaml --yes").await;
    cli(&other, "pay-2", "stack apply s -g g1 -f s.yaml --yes").await;
    assert!(cli(&pay, "pay", "stack apply s -g g1 -f s.yaml --yes").await.contains("No changes."));
    assert!(!cli(&pay, "pay", "stack list -A").await.contains("pay-2"));
    cli(&pay, "pay", "stack destroy s -g g1 --yes --allow-removal db").await;
    assert!(pay.all(format!("{P}/resources")).await.is_empty());
    assert_eq!(texts(&other.all(format!("{P}/resources")).await, "name"), ["orders", "shop"]);
}

#[tokio::test]
async fn a_command_stays_in_the_subscription_that_it_names() {
    let stage = Stage::new().await;
    let pay = team(&stage.ucp, S, "Contributor").await;
    team(&stage.ucp, OTHER, "Contributor").await;
    let id = widget_in(S, "a");
    pay.create(&id).await.is(201);
    for target in [format!("{id} -g g1"), "Acme.Shop/widgets a -g pay/g1".into()] {
        let refusal = stage.cli(&format!("resource delete {target} --subscription pay-2 --yes")).await.unwrap_err();
        assert!(refusal.contains("is not in /subscriptions/pay-2"), "{refusal}");
    }
    stage.cli(&format!("resource show {id} --subscription PAY")).await.unwrap();
}

#[tokio::test]
async fn a_new_group_inherits_no_lease() {
    let Stage { ucp, .. } = &Stage::new().await;
    let pay = team(ucp, S, "Contributor").await;
    let lease = format!("{SG}/providers/System.Resources/leases/l/hold");
    let hold = async |holder: &str| pay.call("POST", &lease, json!({"holder": holder, "seconds": 600})).await;
    hold("old").await.is(200);
    hold("new").await.refused(409, "LeaseHeld");
    pay.delete(format!("{SG}?cascade=false")).await.is(200);
    pay.create(SG).await.is(200);
    hold("new").await.is(200);
}
