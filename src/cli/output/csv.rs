//! CSV that a spreadsheet opens as text.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::printable;

fn cell(text: &str) -> String {
    // Some spreadsheets split cells at tabs.
    let mut text = printable(text, true).replace('\t', "\\u0009");
    let starts_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if starts_formula {
        text.insert(0, '\'');
    }
    // Some locales split cells at semicolons.
    let needs_quotes = text.contains([',', ';', '"', '\n']);
    if needs_quotes { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

pub fn row(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let cells: Vec<_> = cells.into_iter().map(|text| cell(text.as_ref())).collect();
    cells.join(",") + "\n"
}

/// Any value: a row for each item of a list, and a column for each field, named by its path.
pub fn document(value: &Value) -> String {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let mut rows = Vec::new();
    for item in items {
        let mut cells = BTreeMap::new();
        flatten(item, "", &mut cells);
        rows.push(cells);
    }
    let columns: BTreeSet<_> = rows.iter().flat_map(BTreeMap::keys).collect();
    if columns.is_empty() {
        return String::new();
    }
    let mut text = row(&columns);
    for cells in &rows {
        text += &row(columns.iter().map(|column| cells.get(*column).map_or("", String::as_str)));
    }
    text
}

fn flatten(value: &Value, path: &str, cells: &mut BTreeMap<String, String>) {
    let text = match value {
        Value::Object(fields) => {
            for (name, inner) in fields {
                let name = name.replace('.', r"\.");
                let path = if path.is_empty() { name } else { format!("{path}.{name}") };
                flatten(inner, &path, cells);
            }
            return;
        }
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let column = if path.is_empty() { "value" } else { path };
    cells.insert(column.into(), text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula() {
        assert_eq!(row(["=1", " +1", "\n-1", "@a", "\t=1", "a,\"b"]), "'=1,' +1,\"'\n-1\",'@a,\\u0009=1,\"a,\"\"b\"\n");
        assert_eq!(document(&serde_json::json!([{"=a": {"b": "=1"}}, {"c": [1]}])), "'=a.b,c\n'=1,\n,[1]\n");
    }
}
