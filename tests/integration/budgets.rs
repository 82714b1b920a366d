//! Schemas and bodies that would cost without end, each with a bystander beside it.

use crate::harness::*;

const KINDS: &str = "/planes/radius/local/resourcegroups/g1/providers/Acme.Kinds";

/// Writes `{"it": value}` against a schema, while a bystander writes a resource of another type.
async fn write(definitions: Value, it: Value, value: Value) -> Answer {
    let Stage { ucp, .. } = &Stage::new().await;
    let schema = json!({"$defs": definitions, "properties": {"it": it}});
    ucp.register("Acme.Kinds", None, json!({"costly": {"schema": schema}, "plain": {}})).await;
    let costly = format!("{KINDS}/costly/a");
    let plain = format!("{KINDS}/plain/a");
    let (answer, bystander) = tokio::join!(ucp.put(&costly, json!({"it": value})), ucp.put(&plain, json!({})));
    bystander.is(201);
    ucp.get(&plain).await.is(200);
    answer
}

fn to(name: impl std::fmt::Display) -> Value {
    json!({"$ref": format!("#/$defs/{name}")})
}

/// Definitions `0` to `length`, each made from a reference to the next.
fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let links = (0..length).map(|index| (index.to_string(), link(to(index + 1))));
    links.chain([(length.to_string(), last)]).collect()
}

fn expressions(combinator: &str) -> Value {
    let node = |op| json!({"required": ["op"], "properties": {"args": {"items": to("e")}, "op": {"const": op}}});
    json!({"e": {combinator: [node("and"), node("or"), node("not")], "unevaluatedProperties": false}})
}

fn nested(innermost: &str) -> Value {
    (0..28).fold(json!({"op": innermost}), |inner, _| json!({"op": "not", "args": [inner]}))
}

#[tokio::test]
async fn a_deep_expression_is_judged_either_way() {
    for combinator in ["oneOf", "anyOf"] {
        write(expressions(combinator), to("e"), nested("typo")).await.is(400).says("properties.it: ");
        write(expressions(combinator), to("e"), nested("or")).await.is(201);
    }
}

#[tokio::test]
async fn references_that_double_end() {
    let links: [fn(Value) -> Value; 4] = [
        |next| json!({"allOf": [next, next]}),
        |next| json!({"anyOf": [next, next], "unevaluatedProperties": false}),
        |next| json!({"if": next, "then": next, "else": next}),
        |next| json!({"allOf": [{"not": {"not": next}}, next]}),
    ];
    for link in links {
        write(chain(60, link, json!({"required": ["a"]})), to(0), json!({})).await.is(400);
        write(chain(60, link, json!(false)), to(0), json!(1)).await.is(400);
        write(chain(60, link, json!(true)), to(0), json!({})).await.is(201);
    }
}

#[tokio::test]
async fn references_that_consume_nothing_leave_the_stack_whole() {
    let cycle = json!({"a": {"allOf": [to("b")]}, "b": {"allOf": [to("a")], "type": "string"}});
    write(cycle, to("a"), json!(1)).await.is(400);
    let negated = |next| json!({"not": {"not": next}});
    write(chain(160, negated, json!(false)), to(0), json!(1)).await.is(400);
}

#[tokio::test]
async fn a_long_list_is_checked_and_its_first_error_is_named() {
    let strings = json!({"items": {"type": "string"}});
    write(json!({}), strings, json!(vec![1; 500_000])).await.is(400).says("properties.it.0: ");
    let set = json!({"uniqueItems": true});
    let mut items: Vec<_> = (0..50_000).map(|number| json!({"a": number, "b": number})).collect();
    write(json!({}), set.clone(), json!(items)).await.is(201);
    items.push(json!({"b": 7.0, "a": 7}));
    write(json!({}), set, json!(items)).await.is(400).says("must not repeat");
}

#[tokio::test]
async fn patterns_cost_no_more_than_the_budget() {
    let text = json!("a".repeat(1_000_000) + "!");
    write(json!({}), json!({"pattern": "^(a+)+$"}), text.clone()).await.is(400).says("must match");
    write(json!({}), json!({"pattern": "[ab]*a[ab]{5000}c"}), text).await.is(400).says("too costly");
}

#[tokio::test]
async fn defaults_that_double_are_refused() {
    let link = |next: Value| {
        let field = json!({"allOf": [next], "default": {}});
        json!({"properties": {"a": field, "b": field}})
    };
    write(chain(40, link, json!({})), to(0), json!({})).await.is(400).says("too costly");
}

#[tokio::test]
async fn a_schema_too_costly_to_compile_is_refused() {
    let Stage { ucp, .. } = &Stage::new().await;
    ucp.register("Acme.Kinds", None, json!({"plain": {}})).await;
    let version = format!("{}/resourcetypes/plain/apiversions/{VERSION}", SHOP.replace("Shop", "Kinds"));
    let patterns: Vec<_> = (0..1000).map(|number| json!({"pattern": format!("(.{{100}}){{90}}{number}")})).collect();
    ucp.put(&version, json!({"schema": {"anyOf": patterns}})).await.is(400).says("patterns are too large");
    let schema = json!({"$defs": chain(30_000, |next| next, json!(false)), "$ref": "#/$defs/0"});
    ucp.put(&version, json!({"schema": schema})).await.is(400).says("chains over 500");
    ucp.put(&format!("{KINDS}/plain/a"), json!({})).await.is(201);
}
