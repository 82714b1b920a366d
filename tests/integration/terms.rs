//! The index by type, tag and reference, where resources are created in crowds and then changed one by one.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::future::join_all;

use crate::harness::*;
use crate::webhooks::number;

fn sorted(mut ids: Vec<String>) -> Vec<String> {
    ids.sort();
    ids
}

#[tokio::test]
async fn filtered_lists_have_each_match_once_and_no_entry_outlives_its_row() {
    let Stage { ucp, database, .. } = &Stage::new().await;
    let groups = [G.to_owned(), format!("{G}-b")];
    ucp.create(&groups[1]).await.ok();
    let mut rng = Rng::with_seed(11);
    let mut stored = BTreeMap::<String, Value>::new();
    for round in 0..8 {
        let mut wishes = BTreeMap::new();
        for _ in 0..90 {
            let id = format!("{}/providers/Acme.Shop/widgets/w{}", groups[rng.usize(..4) / 3], rng.u32(..120));
            let mut tags = json!({"env": rng.choice(["prod", "prod", "test"])});
            if rng.u32(..4) == 0 {
                tags["rare"] = json!("yes");
            }
            wishes.insert(id, (rng.u32(..4) > 0).then_some(tags));
        }
        let write = async |(id, wish): (&String, &Option<Value>)| match wish {
            Some(tags) => ucp.tag(id, tags.clone()).await.ok(),
            None => ucp.delete(id).await.ok(),
        };
        join_all(wishes.iter().map(write)).await;
        for (id, wish) in wishes {
            match wish {
                Some(tags) => stored.insert(id, tags),
                None => stored.remove(&id),
            };
        }

        for (name, value) in [("env", "prod"), ("env", "test"), ("rare", "yes")] {
            let filter = encode(&format!("tagName eq '{name}' and tagValue eq '{value}'"));
            for scope in [P, G] {
                let is_match = |id: &str, tags: &Value| id.starts_with(&format!("{scope}/")) && tags[name] == value;
                let expected: Vec<_> =
                    stored.iter().filter(|(id, tags)| is_match(id, tags)).map(|it| it.0.clone()).collect();
                let top = rng.choice([3, 7, 100]).unwrap();
                let listed = ucp.all(format!("{scope}/resources?$filter={filter}&$top={top}")).await;
                assert_eq!(sorted(texts(&listed, "id")), expected, "{name}={value} in {scope}, round {round}");
            }
        }
    }
    if database.starts_with("sqlite:") {
        assert!(number(database, "SELECT count(*) FROM terms WHERE members > 1").await > 0, "there were no runs");
    }
    join_all(stored.keys().map(async |id| ucp.delete(id).await.ok())).await;
    assert_eq!(number(database, "SELECT count(*) FROM terms").await, 0);
}

#[tokio::test]
async fn each_of_many_users_that_came_together_is_found_until_it_lets_go() {
    let Stage { ucp, .. } = &Stage::new().await;
    let used = widget("used");
    ucp.create(&used).await.ok();
    let users: Vec<_> = (0..80).map(|number| widget(&format!("u{number:02}"))).collect();
    join_all(users.iter().map(async |id| ucp.put(id, json!({"needs": used})).await.ok())).await;
    let (leaving, staying): (Vec<_>, Vec<_>) = users.into_iter().partition(|id| id.ends_with(['0', '3', '4']));
    join_all(leaving.iter().map(async |id| ucp.put(id, json!({})).await.ok())).await;
    let mut link = Some(format!("{P}/references?resourceId={used}&$top=7"));
    let mut used_by = Vec::new();
    while let Some(target) = link {
        let page = ucp.get(target).await.is(200).body;
        used_by.extend(each(&page["usedBy"]).map(|id| id.as_str().unwrap().to_owned()));
        link = page["nextLink"].as_str().map(String::from);
    }
    assert_eq!(sorted(used_by), staying);
}
