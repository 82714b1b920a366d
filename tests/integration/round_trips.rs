//! Whatever is accepted reads back the same, also after a crash, and whatever is refused is the caller's fault.
//! `UCP_SEED=N` tries other inputs.

use fastrand::Rng;

use crate::harness::*;

const CASES: usize = 120;
const APPS: &str = "/planes/radius/local/resourcegroups/g1/providers/Acme.Kinds/apps";

/// Separators of the store's rows, and what means something to JSON, SQL, `LIKE`, arrays or templates.
const PIECES: &[&str] = &[
    "\t",
    "\n",
    "\r\n",
    "\0",
    "\u{1}",
    "\u{7f}",
    "\u{85}",
    "\u{2028}",
    "\u{feff}",
    "\u{ffff}",
    "\\",
    "\\n",
    "\\u0000",
    "\"",
    "'",
    "😀",
    "𐐀",
    "é",
    "İ",
    "ß",
    "%",
    "_",
    "#",
    "{",
    "}",
    ",",
    " ",
    "$1",
    "{rows}",
    "{version}",
    "null",
    "NULL",
    "-1",
    "a",
    "B",
];
const NAME_PIECES: &[&str] = &["a", "B", "é", "İ", "ß", "𐐀", "_", "-", "(", "{rows}", "{version}", "[", "null"];

fn joined(rng: &mut Rng, pieces: &[&str]) -> String {
    (0..rng.usize(..4)).map(|_| *rng.choice(pieces).unwrap()).collect()
}

fn text(rng: &mut Rng) -> String {
    let text = joined(rng, PIECES);
    if rng.u32(..20) == 0 { text.repeat(rng.usize(..3000)) } else { text }
}

fn name(rng: &mut Rng, case: usize) -> String {
    let pieces = if rng.bool() { PIECES } else { NAME_PIECES };
    format!("n{case}x{}", joined(rng, pieces))
}

fn tags(rng: &mut Rng) -> Value {
    (0..rng.usize(1..4)).map(|index| (format!("{index}{}", text(rng)), text(rng))).collect()
}

fn value(rng: &mut Rng, depth: usize) -> Value {
    let fractions = [0.1, -0.0, 1e21, 5e-324, f64::MAX, rng.f64(), rng.f64() * 1e-200];
    match rng.u32(..if depth == 0 { 4 } else { 7 }) {
        0 => json!(rng.choice([json!(u64::MAX), json!(i64::MIN), json!((1_u64 << 53) + 1), json!(true)])),
        1 => json!(rng.choice(fractions)),
        2 | 3 => json!(text(rng)),
        4 => (0..rng.usize(..4)).map(|_| value(rng, depth - 1)).collect(),
        5 => (0..rng.usize(..4)).map(|_| (text(rng), value(rng, depth - 1))).collect(),
        _ => (0..rng.choice([10, 50, 118, 122, 124, 125, 200]).unwrap()).fold(json!(1), |inner, _| json!([inner])),
    }
}

/// One PUT. Every field of its body must be shown as it was sent.
struct Case {
    collection: String,
    name: String,
    body: Value,
}

impl Case {
    fn new(rng: &mut Rng, number: usize) -> Self {
        let authorization = format!("{P}/providers/System.Authorization");
        let (collection, body) = match number % 6 {
            0 => (format!("{P}/resourcegroups"), json!({"tags": tags(rng)})),
            1 => {
                let properties = json!({"actions": ["*/read"], "description": text(rng)});
                (format!("{authorization}/roleDefinitions"), json!({"properties": properties}))
            }
            2 => {
                let member = json!({"key": text(rng), "id": widget("a"), "apiVersion": VERSION});
                let properties = json!({"source": text(rng), "digest": text(rng), "members": [member]});
                (format!("{G}/providers/System.Resources/stacks"), json!({"properties": properties}))
            }
            3 => (W.to_owned(), json!({"location": format!("l{}", text(rng)), "tags": tags(rng)})),
            _ => (APPS.to_owned(), json!({"tags": tags(rng), "properties": {"a": value(rng, 3), "b": value(rng, 1)}})),
        };
        Self { collection, name: name(rng, number), body }
    }

    fn url(&self) -> String {
        format!("{}/{}", self.collection, encode(&self.name))
    }

    fn is_resource(&self) -> bool {
        self.collection == W || self.collection == APPS
    }

    /// Both sides pass through the same parser, which may round a fraction.
    fn assert_shown_by(&self, shown: &Value) {
        let sent: Value = serde_json::from_str(&self.body.to_string()).unwrap();
        for field in ["tags", "location"] {
            if let Some(expected) = sent.get(field) {
                assert_eq!(&shown[field], expected, "{field} of {}", self.url());
            }
        }
        for (field, expected) in sent["properties"].as_object().into_iter().flatten() {
            assert_eq!(&shown["properties"][field], expected, "{field} of {}", self.url());
        }
    }

    async fn assert_stored(&self, ucp: &Api, inventory: &[Value]) {
        if self.collection != W {
            let shown = ucp.get(self.url()).await.is(200).body;
            assert_eq!(shown["name"], self.name, "{}", self.url());
            self.assert_shown_by(&shown);
        }
        if self.is_resource() {
            let item = inventory.iter().find(|item| item["name"] == self.name);
            let item = item.unwrap_or_else(|| panic!("{} is not listed", self.url()));
            assert_eq!(item["tags"], self.body["tags"], "{}", self.url());
            if let Some(location) = self.body.get("location") {
                assert_eq!(&item["location"], location, "{}", self.url());
            }
        }
    }
}

async fn assert_all_stored(ucp: &Api, accepted: &[Case]) {
    let inventory = ucp.items().await;
    assert_eq!(inventory.len(), accepted.iter().filter(|case| case.is_resource()).count());
    for case in accepted {
        case.assert_stored(ucp, &inventory).await;
    }
}

#[tokio::test]
async fn what_is_accepted_reads_back_and_what_is_refused_gets_a_4xx() {
    let seed = std::env::var("UCP_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    let mut stage = Stage::new().await;
    stage.ucp.register("Acme.Kinds", None, json!({"apps": {}})).await;

    let mut accepted = Vec::new();
    for number in 0..CASES {
        let case = Case::new(&mut rng, number);
        let answer = stage.ucp.call("PUT", case.url(), case.body.clone()).await;
        match answer.status {
            200 | 201 => accepted.push(case),
            400 | 413 => {}
            status => panic!("{status} for {}: {}", case.url(), answer.text),
        }
    }
    let collections: std::collections::HashSet<_> = accepted.iter().map(|case| &case.collection).collect();
    assert_eq!(collections.len(), 5, "only {collections:?} accepted anything");

    assert_all_stored(&stage.ucp, &accepted).await;
    stage.ucp.restart().await;
    assert_all_stored(&stage.ucp, &accepted).await;

    // The writer reads rows in a way of its own.
    for case in &accepted {
        stage.ucp.delete(case.url()).await.ok();
    }
    stage.ucp.settles("").await;
    assert_eq!(stage.ucp.operations().await, Vec::<Value>::new());
}
