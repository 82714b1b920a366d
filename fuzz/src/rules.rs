//! No rule in CEL panics or outruns its budget, and no failure quotes a value that the rule only read.

use serde_json::json;

use crate::schema::budget::Budget;
use crate::schema::cel::{Program, Variables};

pub fn check(source: &str) {
    let value =
        json!({"s": "a.b", "n": 1, "f": 1.5, "l": [1, "a", [2]], "m": {"k": "v"}, "z": null, "secret": "Zq7xw9Kd"});
    Budget::FULL.run(|| {
        let Ok(program) = Program::compile(source, &["self"]) else { return };
        let Err(failure) = program.holds(&Variables::default().with("self", &value)) else { return };
        let said = failure.to_string();
        assert!(!said.contains("Zq7xw9Kd") || said.starts_with("no such key") || source.contains("Zq7x"), "{said}");
    });
}
