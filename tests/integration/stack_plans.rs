//! A plan is exactly what an apply does, and a value is used as it was given.

use ucp::stack::{Action, Definition, Deployment, Stack};

use crate::harness::*;

pub const THING: &str = "/planes/radius/local/resourcegroups/g1/providers/Test.Kinds/things/a";
pub const RECORD: &str = "/planes/radius/local/resourcegroups/g1/providers/System.Resources/stacks/s";
pub const KIND: &str = "Test.Kinds/things";
pub const WIDGET: &str = "Acme.Shop/widgets";

/// A stage with the built-in type `Test.Kinds/things`.
pub async fn with_kind(fields: Value) -> Stage {
    let stage = Stage::new().await;
    stage.ucp.register("Test.Kinds", None, json!({"things": {"schema": {"properties": fields}}})).await;
    stage
}

pub fn one(resource_type: &str, properties: Value) -> Value {
    json!({"resources": {"a": {"type": resource_type, "properties": properties}}})
}

/// Runs `ucp stack` on a file with this content. `words` are the command and its flags.
pub async fn stack(stage: &Stage, words: &str, file: impl ToString) -> Result<String, String> {
    stage.file("s.yaml", file.to_string());
    let (command, flags) = words.split_at(words.find(' ').unwrap_or(words.len()));
    let consent = if command == "apply" { " --yes" } else { "" };
    stage.cli(&format!("stack {command} s -g g1 -f s.yaml{consent}{flags}")).await
}

pub async fn properties(stage: &Stage, id: &str) -> Value {
    let mut properties = stage.ucp.get(id).await.is(200).body["properties"].take();
    properties.as_object_mut().unwrap().remove("provisioningState");
    properties
}

pub async fn secrets(stage: &Stage) -> Value {
    stage.ucp.post(format!("{THING}/listSecrets")).await.is(200).body
}

#[track_caller]
pub fn says(text: &str, words: &str) {
    assert!(text.contains(words), "'{words}' is not in {text}");
}

fn random_schema(random: &mut fastrand::Rng, depth: u32) -> Value {
    let mut schema = match random.u8(..if depth < 2 { 8 } else { 4 }) {
        0 => json!({"type": "string"}),
        1 => json!({"type": "integer"}),
        2 => json!({"type": "boolean"}),
        3 => return json!({"type": "string", "writeOnly": true}),
        4 => json!({"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"}),
        5 => return json!({"type": "array", "items": random_object(random, depth + 1)}),
        _ => return random_object(random, depth + 1),
    };
    if random.u8(..3) == 0 {
        schema["default"] = random_value(random, &schema);
    }
    schema
}

fn random_object(random: &mut fastrand::Rng, depth: u32) -> Value {
    let fields: Value = ["p", "q", "r/s"].into_iter().map(|name| (name, random_schema(random, depth))).collect();
    json!({"type": "object", "properties": fields})
}

fn random_value(random: &mut fastrand::Rng, schema: &Value) -> Value {
    match schema["type"].as_str().unwrap() {
        "string" if schema["writeOnly"] == true => json!(format!("secret-{}", random.u8(..2))),
        "string" => json!(["", "x", "1.10"][random.usize(..3)]),
        "integer" => json!(random.u8(..3)),
        "boolean" => json!(random.bool()),
        "array" if schema["items"]["type"] == "string" => {
            let mut items = ["a", "b", "c"];
            random.shuffle(&mut items);
            json!(items[..random.usize(..4)])
        }
        "array" => (0..random.u8(..3)).map(|_| random_value(random, &schema["items"])).collect(),
        _ => {
            let mut value = json!({});
            for (name, inner) in schema["properties"].as_object().unwrap() {
                if random.u8(..3) > 0 {
                    value[name] = random_value(random, inner);
                }
            }
            value
        }
    }
}

/// Makes one random part of `value` anew, or takes it out.
fn edit(random: &mut fastrand::Rng, schema: &Value, value: &mut Value) {
    if let Some(first) = value.get_mut(0).filter(|first| first.is_object() && random.bool()) {
        return edit(random, &schema["items"], first);
    }
    let Some(fields) = value.as_object_mut() else { return *value = random_value(random, schema) };
    let (name, inner) = random.choice(schema["properties"].as_object().unwrap()).unwrap();
    match fields.get_mut(name) {
        Some(present) if random.u8(..3) > 0 => edit(random, inner, present),
        Some(_) => drop(fields.remove(name)),
        None => drop(fields.insert(name.clone(), random_value(random, inner))),
    }
}

/// What a value means: it has its defaults, and its sets are sorted. `is_lean` also drops what a frugal provider does.
fn meaning(schema: &Value, value: &Value, is_lean: bool) -> Value {
    if let Some(items) = value.as_array() {
        let mut items: Vec<_> = items.iter().map(|item| meaning(&schema["items"], item, is_lean)).collect();
        items.sort_by_key(|item| item.as_str().map(String::from));
        return items.into();
    }
    let Some(fields) = schema["properties"].as_object() else { return value.clone() };
    let mut meant = json!({});
    for (name, inner) in fields {
        let Some(given) = value.get(name).or(inner.get("default")) else { continue };
        let given = meaning(inner, given, is_lean);
        let is_omitted = match inner.get("default") {
            Some(default) => given == meaning(inner, default, is_lean),
            None => [json!(""), json!(0), json!(false), json!([]), json!({})].contains(&given),
        };
        if !(is_lean && is_omitted) {
            meant[name] = given;
        }
    }
    meant
}

#[tokio::test]
async fn for_random_schemas_and_edits_an_apply_reaches_the_file_and_a_second_plan_is_empty() {
    let stage = Stage::new().await;
    for seed in 0..8 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let schema = random_object(random, 0);
        let is_lean = seed % 2 == 1;
        let namespace = format!("Test.N{seed}");
        let address = is_lean.then_some(stage.provider.url.as_str());
        stage.ucp.register(&namespace, address, json!({"things": {"schema": schema}})).await;
        let served = schema.clone();
        stage.provider.script(move |state, seen| {
            let mut seen = seen.clone();
            if seen.method == "PUT" {
                seen.body["properties"] = meaning(&served, &seen.body["properties"], true);
            }
            state.answer(&seen)
        });
        let stack = Stack::new(&stage.ucp.client(), "g1", &format!("s{seed}")).unwrap();
        let id = format!("{G}/providers/{namespace}/things/a");
        let mut wanted = random_value(random, &schema);
        for round in 0..6 {
            let before = wanted.clone();
            edit(random, &schema, &mut wanted);
            let context = format!("seed {seed}, round {round}: {before} to {wanted} under {schema}");
            let file = stage.file("s.json", one(&format!("{namespace}/things"), wanted.clone()).to_string());
            let deployment = Deployment::new(Definition::load(file.as_ref()).unwrap(), "s.json");
            let plan = stack.plan(&deployment).await.expect(&context);
            assert!(!json!(plan.steps).to_string().contains("secret-"), "{context}");
            let is_same = meaning(&schema, &before, false) == meaning(&schema, &wanted, false);
            let is_idle = plan.steps[0].action == Action::NoChange;
            assert!(round == 0 || is_lean || is_idle == is_same, "{context}: {:?}", plan.steps);
            plan.apply(&[], |_| ()).await.expect(&context);

            let mut live = properties(&stage, &id).await;
            if !is_lean {
                json_patch::merge(&mut live, &stage.ucp.post(format!("{id}/listSecrets")).await.is(200).body);
            }
            assert_eq!(meaning(&schema, &live, is_lean), meaning(&schema, &wanted, is_lean), "{context}");
            let again = stack.plan(&deployment).await.expect(&context);
            assert!(!again.has_changes(), "{context}: {:?}", again.steps);
        }
    }
}

#[tokio::test]
async fn the_form_of_a_replacing_field_destroys_nothing() {
    let stage = Stage::new().await;
    let fields = json!({"engine": {"default": "pg"}, "zones": {"x-kubernetes-list-type": "set"}, "size": {}});
    let paths = ["properties.engine", "properties.zones"];
    let widgets = json!({"stateful": true, "replacedIf": paths, "schema": {"properties": fields}});
    stage.ucp.register("Acme.Data", Some(&stage.provider.url), json!({"disks": widgets})).await;
    stage.provider.script(|state, seen| {
        let mut seen = seen.clone();
        if seen.method == "PUT" {
            seen.body["properties"]["zones"].as_array_mut().unwrap().sort_by_key(Value::to_string);
        }
        state.answer(&seen)
    });
    let disk = |properties| one("Acme.Data/disks", properties);
    stack(&stage, "apply", disk(json!({"engine": "pg", "zones": ["2", "1"], "size": 1}))).await.unwrap();
    says(&stack(&stage, "apply", disk(json!({"zones": ["2", "1"], "size": 2}))).await.unwrap(), "Plan: 1 update.");
    says(&stack(&stage, "apply", disk(json!({"zones": ["3", "1"]}))).await.unwrap_err(), "--allow-removal a");
}

#[tokio::test]
async fn text_keeps_its_spelling_and_a_value_is_used_or_refused() {
    let stage = with_kind(json!({"version": {"type": "string"}, "ratio": {"type": "number"}})).await;
    let file = "valuesSchema: {properties: {hosts: {default: [a, b]}, limit: {type: [integer, 'null'], default: 9}}}
resources:
  a:
    type: Test.Kinds/things
    tags: {typed: 1.10, given: '${values.filed}'}
    properties:
      {image: 'app:${values.set}-${values.filed}', version: '${values.filed}', ratio: '${values.set}',
       hosts: '${values.hosts}', limit: '${values.limit}'}";
    stage.file("v.yaml", "\u{feff}filed: 1234e56 # é\r\nlimit: null\r\n");
    let flags = "--values v.yaml --set set=0.50 --set hosts[1]=z";
    stack(&stage, &format!("plan {flags} --out plan.json"), file).await.unwrap();
    stage.cli("stack apply s -g g1 --plan plan.json").await.unwrap();
    assert_eq!(
        properties(&stage, THING).await,
        json!({"image": "app:0.50-1234e56", "version": "1234e56", "ratio": 0.5, "hosts": ["a", "z"], "limit": null})
    );
    assert_eq!(stage.ucp.get(THING).await.body["tags"], json!({"typed": "1.10", "given": "1234e56"}));
    says(&stack(&stage, "plan --reuse-values", file).await.unwrap(), "No changes.");
    for (flag, cause) in
        [("hots=1", "neither declares nor uses"), ("hosts[5]=z", "next index"), ("filed=null", "not text")]
    {
        says(&stack(&stage, &format!("plan {flags} --set {flag}"), file).await.unwrap_err(), cause);
    }
}

#[tokio::test]
async fn an_unquoted_value_is_used_as_written_or_refused_by_name() {
    let stage = with_kind(json!({"text": {"type": "string"}, "number": {"type": "number"}})).await;
    let file = |properties: &str| format!("resources: {{a: {{type: {KIND}, properties: {{{properties}}}}}}}");
    for typed in ["1.10", "007", "1e3", "no", "0x1F"] {
        stage.file("v.yaml", format!("v: {typed}"));
        for written in [typed, "'${values.v}'"] {
            stack(&stage, "apply --values v.yaml", file(&format!("text: {written}, number: 0.50"))).await.unwrap();
            assert_eq!(properties(&stage, THING).await, json!({"text": typed, "number": 0.5}));
            match stack(&stage, "plan --values v.yaml", file(&format!("free: [{written}]"))).await {
                Ok(planned) => says(&planned, &format!("properties.free: [\"{typed}\"]")),
                Err(refusal) => says(&refusal, "properties.free.0 "),
            }
        }
    }

    let package = format!("name: p\nversion: 1.0.0\n{}", file("text: 1.10"));
    stage.file("package.yaml", package);
    stage.cli("package build package.yaml").await.unwrap();
    stage.cli("stack apply s -g g1 --yes --source p-1.0.0.tar.zst --no-verify").await.unwrap();
    assert_eq!(properties(&stage, THING).await, json!({"text": "1.10"}));
    says(&stage.cli("stack drift s -g g1").await.unwrap(), "No drift.");

    let with_schema = |v: &str| format!("valuesSchema: {{properties: {{v: {v}}}}}\n{}", file("free: '${values.v}'"));
    says(&stack(&stage, "plan --set v=0.50", with_schema("{type: number}")).await.unwrap(), "free: 0.5\n");
    let texts = with_schema("{items: {type: string}, default: [1.10]}");
    says(&stack(&stage, "plan", texts).await.unwrap(), r#"free: ["1.10"]"#);
    says(&stack(&stage, "plan", with_schema("{default: {x: 1.10}}")).await.unwrap_err(), "v.default.x");
}

#[tokio::test]
async fn a_reference_takes_the_paths_of_set_and_what_would_be_ignored_is_named() {
    let stage = Stage::new().await;
    stage.file("v.yaml", "{hosts: [x, y], labels: {a.b: z}, hots: 1}");
    let plan = async |file: Value| stack(&stage, "plan --values v.yaml", file).await;
    let planned = plan(one(WIDGET, json!({"p": r"${values.hosts[1]}-${values.labels.a\.b}"}))).await.unwrap();
    says(&planned, r#"properties.p: "y-z""#);
    says(&planned, "neither declares nor uses the value hots");
    says(&plan(one(WIDGET, json!({"${values.hots}": 1}))).await.unwrap_err(), "in a field's name");
    let tagged = json!({"resources": {"a": {"type": WIDGET, "tags": {"t": "${values.hosts}"}}}});
    says(&plan(tagged).await.unwrap_err(), "tags.t must be text");
    let spelled = json!({"resources": {"a": {"type": WIDGET, "spellings": {"": "x"}}}});
    says(&plan(spelled).await.unwrap_err(), "spellings");
}

#[tokio::test]
async fn what_the_server_would_refuse_stops_the_apply_before_any_write() {
    let stage = Stage::new().await;
    let widgets = |names: &str, size: u32| {
        let widget = json!({"type": WIDGET, "properties": {"size": size}});
        json!({"resources": names.split(' ').map(|name| (name, widget.clone())).collect::<Value>()})
    };
    stack(&stage, "apply", widgets("a b", 1)).await.unwrap();
    let rules = format!("{G}/providers/System.Authorization");
    let lock = format!("{W}/b/providers/System.Authorization/locks/keep");
    for (id, rule, file, cause) in [
        (lock, json!({"level": "CanNotDelete"}), widgets("a", 2), "locks/keep"),
        (format!("{rules}/quotas/few"), json!({"limit": 3}), widgets("a b c d", 2), "the plan adds 2"),
        (format!("{rules}/policies/no-b"), json!({"rule": "resource.name != 'b'"}), widgets("a b", 2), "policies/no-b"),
    ] {
        stage.ucp.put(&id, rule).await.ok();
        says(&stack(&stage, "apply", file).await.unwrap_err(), cause);
        stage.ucp.delete(&id).await.ok();
    }
    let reader = stage.ucp.principal("reader", "Reader", G).await.client();
    let deployment = Deployment::new(Definition::load(&stage.folder.path().join("s.yaml")).unwrap(), "s.yaml");
    let plan = Stack::new(&reader, "g1", "s").unwrap().plan(&deployment).await.unwrap();
    says(&plan.apply(&[], |_| ()).await.unwrap_err().to_string(), "has no role");
    assert_eq!(stage.provider.calls("PUT", "").len(), 2);
}

#[tokio::test]
async fn a_record_takes_only_members_that_its_writer_could_delete() {
    let stage = Stage::new().await;
    stack(&stage, "apply", one(WIDGET, json!({}))).await.unwrap();
    let contributor = stage.ucp.principal("team", "Contributor", G).await;
    let lock = format!("{G}/providers/System.Authorization/locks/keep");
    for (id, status) in [(widget("db").replace("g1", "g2"), 400), (G.into(), 400), (lock, 403), (widget("b"), 200)] {
        let mut record = properties(&stage, RECORD).await;
        record["members"].as_array_mut().unwrap().push(json!({"key": "x", "id": id, "apiVersion": VERSION}));
        contributor.put(RECORD, record).await.is(status);
    }
}

#[tokio::test]
async fn a_member_changes_its_api_version_only_as_the_plan_says() {
    let stage = Stage::new().await;
    let register = async |default: &str| {
        let widgets =
            json!({"defaultApiVersion": default, "apiVersions": {"v1": {"schema": {}}, "v2": {"schema": {}}}});
        stage.file("m.json", json!({"namespace": "Acme.Shop", "types": {"widgets": widgets}}).to_string());
        stage.cli("provider register -f m.json").await.unwrap();
    };
    let last_query = || stage.provider.calls("PUT", "").pop().unwrap().query;
    register("v1").await;
    stack(&stage, "apply", one(WIDGET, json!({"size": 1}))).await.unwrap();
    register("v2").await;
    let mut file = one(WIDGET, json!({"size": 2}));
    stack(&stage, "apply", &file).await.unwrap();
    assert_eq!(last_query(), "api-version=v1");
    file["resources"]["a"]["apiVersion"] = json!("v2");
    says(&stack(&stage, "apply", &file).await.unwrap(), r#"apiVersion: "v1" -> "v2""#);
    assert_eq!(last_query(), "api-version=v2");
}

#[tokio::test]
async fn a_large_record_is_packed_and_read_again() {
    let stage = Stage::new().await;
    let mut fields: Value = (0..600).map(|number| (format!("{number:0>500}"), 1)).collect();
    stack(&stage, "apply", one(WIDGET, fields.clone())).await.unwrap();
    assert!(stage.ucp.get(RECORD).await.text.len() < 20_000);
    says(&stage.cli("stack drift s -g g1").await.unwrap(), "No drift.");
    fields.as_object_mut().unwrap().remove(&format!("{:0>500}", 7));
    says(&stack(&stage, "plan", one(WIDGET, fields)).await.unwrap(), "07: 1 -> (removed)");
}

#[tokio::test]
async fn a_protected_resource_is_deleted_only_after_what_uses_it() {
    let stage = Stage::new().await;
    stage.ucp.register("Test.Kinds", None, json!({"things": {"protectWhileUsed": true}})).await;
    let mut file = one(KIND, json!({}));
    file["resources"]["user"] = json!({"type": WIDGET, "properties": {"uses": THING}});
    stack(&stage, "apply", &file).await.unwrap();
    file["resources"].as_object_mut().unwrap().remove("a");
    file["resources"]["user"]["tags"] = json!({"still": "using"});
    says(&stack(&stage, "plan", &file).await.unwrap_err(), "ResourceInUse");
    stage.cli("stack destroy s -g g1 --yes").await.unwrap();
    assert_eq!(stage.ucp.states().await, "");
}

#[tokio::test]
async fn a_field_that_would_be_refused_or_ignored_is_named_before_its_neighbours_are_known() {
    let stage = with_kind(json!({})).await;
    let schema = json!({"properties": {"size": {"type": "integer"}, "of": {"type": "string"}}});
    stage.ucp.register("Acme.Shop", Some(&stage.provider.url), json!({"widgets": {"schema": schema}})).await;
    let mut file = one(WIDGET, json!({"size": "big", "of": "${resources.first.properties.host}"}));
    file["resources"]["first"] = json!({"type": WIDGET});
    says(&stack(&stage, "apply", file).await.unwrap_err(), "a: properties.size");
    says(
        &stack(&stage, "apply", one(KIND, json!({"status": {"ready": true}}))).await.unwrap_err(),
        "properties.status",
    );
    assert_eq!(stage.ucp.states().await, "");
}

#[tokio::test]
async fn a_rule_may_read_the_old_secret_and_a_providers_property_is_refused() {
    let stage = Stage::new().await;
    let rules = json!([{"rule": "self.key == oldSelf.key"}]);
    let schema = json!({"properties": {"key": {"writeOnly": true}}, "x-kubernetes-validations": rules});
    stage.ucp.register("Test.Kinds", None, json!({"things": {"schema": schema}})).await;
    for size in [1, 2] {
        stack(&stage, "apply", one(KIND, json!({"size": size, "key": "secret"}))).await.unwrap();
    }
    says(&stack(&stage, "plan", one(KIND, json!({"key": "another"}))).await.unwrap_err(), "oldSelf.key");
    says(&stack(&stage, "plan", one(KIND, json!({"provisioningState": "x"}))).await.unwrap_err(), "for its provider");
}

#[tokio::test]
async fn what_the_stack_wrote_in_another_version_goes_and_what_others_wrote_stays() {
    let stage = with_kind(json!({"size": {}})).await;
    let fields = json!({"size": {}, "own": {}, "others": {}, "key": {"writeOnly": true}});
    crate::kinds::add_version(&stage.ucp, "Test.Kinds", "things", fields).await;
    let file = |version: &str, properties: Value| json!({"resources": {"a": {"type": KIND, "apiVersion": version, "properties": properties}}});
    stack(&stage, "apply", file("v2", json!({"size": 1, "own": 1, "key": "secret"}))).await.unwrap();
    stage.ucp.call("PATCH", format!("{THING}?api-version=v2"), json!({"properties": {"others": 1}})).await.ok();
    stack(&stage, "apply", file(VERSION, json!({"size": 1}))).await.unwrap();
    assert_eq!((properties(&stage, THING).await, secrets(&stage).await), (json!({"size": 1, "others": 1}), json!({})));
    says(&stack(&stage, "plan", file(VERSION, json!({"size": 1}))).await.unwrap(), "No changes");
}
