use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn outcome(rule: &str, value: &Value) -> Result<bool, Failure> {
    let program = Program::compile(rule, &["self"]).unwrap_or_else(|error| panic!("{rule}: {error}"));
    program.holds(&Variables::default().with("self", value))
}

#[test]
fn rules_mean_what_they_mean_in_kubernetes() {
    let value = json!({"name": "web-1", "ports": [80, 443], "tags": {"a": "b"}, "x-y": 1, "namespace": "n"});
    let rules = [
        "self.name.startsWith('web') && size(self.ports) == 2 && 443 in self.ports && 'a' in self.tags",
        "has(self.name) && !has(self.tags.c) && self.tags['a'] == 'b' && (self.absent == 1 || true)",
        "self.ports.all(a, self.ports.exists_one(b, a == b)) && self.tags.all(k, v, k < v)",
        "self.ports.map(p, p + 1).filter(p, p > 81) == [444] && self.ports.map(p, p > 80, -p) == [-443]",
        "self.tags.transformMap(k, v, k + v) == {'a': 'ab'} && self.ports.sortBy(p, -p)[0] == 443",
        "self.?absent.deeper.orValue(3) == 3 && self.tags[?'a'].hasValue() && self.?name.optMap(n, n + '!').hasValue()",
        "self.x__dash__y == 1 && self.__namespace__ == 'n' && self.`x-y` == 1 && self.?x__dash__y.hasValue()",
        r"self.name.matches('^\\w+-\\d$') && !'٣'.matches('\\d') && self.name.matches(self.name)",
        "'a1b22'.find('[0-9]+') == '1' && 'a1b22'.findAll('[0-9]+') == ['1', '22'] && 'aa'.findAll('a', 1) == ['a']",
        "self.ports.isSorted() && self.ports.sum() == 523 && self.ports.min() == 80 && self.ports.indexOf(443) == 1",
        "sets.contains(self.ports, [80]) && math.greatest(1, 2) == 2 && cel.bind(n, self.name, n + n).size() == 10",
        "self.name.split('-').join('.').upperAscii().replace('W', '') == 'EB.1' && '%d'.format([1]) == '1'",
        "quantity('1.5Gi').isGreaterThan(quantity('1500M')) && quantity('500m').add(1) == quantity('15e-1')",
        "!isQuantity('1 Gi') && !isQuantity('Gi') && quantity('2k').asInteger() == 2000",
        "url('https://a@[::1]:443/x y?k=1&k=2').getHostname() == '::1' && !isURL('a/b') && !isURL('http://a:b')",
        "url('/x y?k=1&k=2').getEscapedPath() == '/x%20y' && url('/?k=1&k=2').getQuery() == {'k': ['1', '2']}",
        "cidr('10.0.0.0/8').containsIP('10.1.2.3') && isIP('::1') && ip.isCanonical('::1')",
        "duration('90s') > duration('1m') && type(self.name) == string && self.ports[0] < 80.5",
    ];
    for rule in rules {
        assert_eq!(outcome(rule, &value), Ok(true), "{rule}");
    }
}

#[test]
fn a_schema_gives_values_their_types() {
    let schema = json!({"properties": {
        "ratio": {"type": "number"}, "at": {"format": "date-time"}, "wait": {"format": "duration"}, "gone": {},
    }});
    let value = json!({"ratio": 1, "at": "2020-01-01T00:00:00Z", "wait": "1h", "gone": null});
    let rule = "self.ratio * 0.5 == 0.5 && (self.at + self.wait).getHours() == 1 && !has(self.gone) && !old.hasValue()";
    let variables = Variables::default().with_typed("self", &value, &schema).with_optional("old", None, &schema);
    assert_eq!(Program::compile(rule, &["self", "old"]).unwrap().holds(&variables), Ok(true));
}

#[test]
fn a_rule_that_cannot_work_is_refused_by_name() {
    let cases = [
        ("self.a ==", "line 1".to_owned()),
        ("slef.a", "'slef' is unknown".to_owned()),
        ("[1].all(x, true) && x", "'x' is unknown".to_owned()),
        ("self.beginsWith('a')", "beginsWith()".to_owned()),
        ("format.colour()", "format.colour()".to_owned()),
        ("self.matches('(')", "pattern".to_owned()),
        ("self.matches('(a{1000}){1000}')", "too large".to_owned()),
        (&"1".repeat(MAX_BYTES + 1), MAX_BYTES.to_string()),
    ];
    for (rule, named) in cases {
        let error = Program::compile(rule, &["self"]).unwrap_err();
        assert!(error.contains(&named), "{rule}: {error}");
    }
}

#[test]
fn a_program_knows_what_it_reads() {
    let program = Program::compile("a.x == b && [1].all(c, c > 0)", &["a", "b", "c"]).unwrap();
    assert_eq!(["a", "b", "c"].map(|name| program.reads(name)), [true, true, false]);
    assert!(program.fields_of("a").eq([Some("x")]) && program.fields_of("b").eq([None]));
    assert_eq!(Program::compile("'a' + 'b'", &[]).unwrap().text(&Variables::default()).as_deref(), Ok("ab"));
}

#[test]
fn no_nesting_overflows_the_stack() {
    let shapes =
        [("(", ")"), ("[", "]"), ("-(", ")"), ("", "+self"), ("", ".a"), ("", "[0]"), ("", ".?a"), ("dyn(", ")")];
    let loops = [("[1].map(x,", ")"), ("[1].all(x,", ")"), ("{1:", "}"), ("true?1:", ""), ("!", ""), ("", "||true")];
    for (before, after) in shapes.into_iter().chain(loops) {
        for depth in [10, 30, 60, 1400] {
            let rule = format!("{}self{}", before.repeat(depth), after.repeat(depth));
            match Program::compile(&rule, &["self"]) {
                Ok(program) => {
                    let outcome = program.holds(&Variables::default().with("self", &json!(1)));
                    assert!(depth > 10 || outcome != Err(Failure::TooCostly), "{rule}");
                }
                Err(error) => assert!(depth > 10, "{rule}: {error}"),
            }
        }
    }
    assert_eq!(outcome(&format!("{}0 == 24", "(true ? self[0].size() : 0) + ".repeat(24)), &json!(["a"])), Ok(true));
}

#[test]
fn costly_rules_are_cut_off() {
    let value = json!({"list": vec![1; 20_000], "text": "a".repeat(1 << 20)});
    let doubled = (0..12).fold("self.text".to_owned(), |inner, _| format!("[{inner}].map(x, x + x)[0]"));
    let rules = [
        "self.list.all(a, self.list.all(b, true))",
        "self.list.map(a, self.text + self.text).size() > 0",
        "self.list.all(a, self.?list.hasValue())",
        "self.text.replace('a', self.text) == ''",
        "self.list.map(a, '').join(self.text) == ''",
        "self.list.distinct() == [] || true",
        "self.text.matches('(a|b){1,900}c')",
        "self.text.findAll('a*b|a') == []",
        &format!("{doubled} == ''"),
    ];
    for rule in rules {
        assert_eq!(outcome(rule, &value), Err(Failure::TooCostly), "{rule}");
    }
    assert_eq!(outcome("self.list.map(a, a).filter(a, a < self.list.size()).size() == 20000", &value), Ok(true));
}

#[test]
fn a_failure_quotes_no_value() {
    for rule in ["self.secret + 1 == 2", "int(self.secret) > 0", "isIP(string(ip(self.secret)))", "self.secret"] {
        let failure = outcome(rule, &json!({"secret": "hunter2"})).unwrap_err();
        assert!(!failure.to_string().contains("hunter2"), "{failure}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn rewriting_changes_no_result(rule in expression()) {
        let rule = format!("{rule} == {rule}");
        let value = json!({"a": [1, 2], "b": "text"});
        let mut context = Context::with_env(LIBRARY.clone());
        context.add_variable("self", &value).unwrap();
        let plain = LIBRARY.compile(&rule).unwrap().execute(&context);
        prop_assert_eq!(outcome(&rule, &value).ok(), plain.ok().map(|it| it == cel::Value::Bool(true)));
    }
}

fn expression() -> impl Strategy<Value = String> {
    let leaves = prop::sample::select(vec!["self", "self.a", "self.b", "self.c", "1", "0", "'t'", "true", "[]"]);
    let forms = vec![
        "(A + B)",
        "(A in B)",
        "(A || B)",
        "(A)[B]",
        "(A)[?B]",
        "[A, B]",
        "size(A)",
        "(A).map(x, B)",
        "(A).?a",
        "(A).exists(x, x == B)",
        "(A).indexOf(B)",
        "(A < B)",
    ];
    leaves.prop_map(str::to_owned).prop_recursive(2, 6, 2, move |inner| {
        let parts = (prop::sample::select(forms.clone()), inner.clone(), inner);
        parts.prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b))
    })
}
