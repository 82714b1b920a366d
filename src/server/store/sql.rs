//! One way to write SQL for both databases, with a constant number of round trips for any number of rows.
//!
//! Rows go in as one [`Table`] per statement and come out as one string, because the driver's cost for
//! each row and parameter is several times the database's. No value that we store holds a raw tab or line
//! break: keys have no control characters, and the rest is numbers and compact JSON.

use std::fmt::Write;
use std::str::Split;

use serde::Deserialize;

use super::Error;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

#[derive(Clone)]
pub enum Value {
    Int(i64),
    Text(String),
    Ints(Vec<i64>),
    Texts(Vec<String>),
}

impl From<i64> for Value {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl From<usize> for Value {
    fn from(value: usize) -> Self {
        Self::Int(value.try_into().unwrap_or(i64::MAX))
    }
}

impl From<&str> for Value {
    fn from(value: &str) -> Self {
        Self::Text(value.to_owned())
    }
}

impl From<String> for Value {
    fn from(value: String) -> Self {
        Self::Text(value)
    }
}

/// Rows to pass to a statement, held by column.
#[derive(Default)]
pub struct Table(Vec<Value>);

impl Table {
    pub fn push(&mut self, row: impl IntoIterator<Item = Value>) {
        for (index, value) in row.into_iter().enumerate() {
            match (self.0.get_mut(index), value) {
                (Some(Value::Ints(column)), Value::Int(value)) => column.push(value),
                (Some(Value::Texts(column)), Value::Text(value)) => column.push(value),
                (_, Value::Int(value)) => self.0.push(Value::Ints(vec![value])),
                (_, Value::Text(value)) => self.0.push(Value::Texts(vec![value])),
                (_, column) => self.0.push(column),
            }
        }
    }

    pub fn of_keys(keys: Vec<String>) -> Self {
        Self(vec![Value::Texts(keys)])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn to_json(&self) -> String {
        let length = |column: &Value| match column {
            Value::Ints(values) => values.len(),
            Value::Texts(values) => values.len(),
            _ => 0,
        };
        #[derive(serde::Serialize)]
        #[serde(untagged)]
        enum Cell<'a> {
            Int(i64),
            Text(&'a str),
        }
        let cells = |row: usize| {
            self.0.iter().filter_map(move |column| match column {
                Value::Ints(values) => values.get(row).copied().map(Cell::Int),
                Value::Texts(values) => values.get(row).map(|text| Cell::Text(text)),
                _ => None,
            })
        };
        let rows = 0..self.0.first().map_or(0, length);
        crate::arm::message::to_json(&rows.map(|row| cells(row).collect()).collect::<Vec<Vec<_>>>())
    }
}

pub struct Statement {
    pub dialect: Dialect,
    pub text: String,
    pub arguments: Vec<Value>,
}

impl Statement {
    /// Binds a table, and returns `template` with `{rows}` standing for it as `r(a, b, c, …)`, and
    /// `{among}` for a test against its only column.
    pub fn expand(&mut self, template: &str, table: Table) -> String {
        let (first, names) = (self.arguments.len() + 1, || ('a'..='z').take(table.0.len()).enumerate());
        let list = |parts: Vec<String>| parts.join(", ");
        let (rows, among) = match self.dialect {
            Dialect::Sqlite => {
                let columns = list(names().map(|(index, name)| format!("value->>{index} AS {name}")).collect());
                self.arguments.push(Value::Text(table.to_json()));
                let rows = format!("(SELECT {columns} FROM jsonb_each(${first})) AS r");
                (rows, format!("IN (SELECT value->>0 FROM jsonb_each(${first}))"))
            }
            Dialect::Postgres => {
                let arrays = list(names().map(|(index, _)| format!("${}", first + index)).collect());
                let rows = format!("unnest({arrays}) AS r({})", list(names().map(|(_, name)| name.into()).collect()));
                self.arguments.extend(table.0);
                (rows, format!("= ANY(${first})"))
            }
        };
        template.replace("{rows}", &rows).replace("{among}", &among)
    }

    /// Several changes as one statement. They must touch different rows, as PostgreSQL runs them in no order.
    pub fn changes(dialect: Dialect, changes: impl IntoIterator<Item = (&'static str, Table)>) -> Self {
        let mut statement = Self { dialect, text: String::new(), arguments: Vec::new() };
        for (index, (template, table)) in changes.into_iter().filter(|(_, table)| !table.is_empty()).enumerate() {
            let change = statement.expand(template, table);
            let _ = match dialect {
                Dialect::Sqlite => write!(statement.text, "{change};"),
                Dialect::Postgres => {
                    write!(statement.text, "{} c{index} AS ({change})", if index == 0 { "WITH" } else { "," })
                }
            };
        }
        statement.text += "SELECT ''";
        statement
    }
}

/// An expression that gathers `columns` of each row of `source` into one string.
pub fn gather(columns: &[&str], source: &str) -> String {
    let line = columns.join(" || '\t' || ");
    format!("coalesce((SELECT string_agg(line, '\n') FROM (SELECT '' || {line} AS line {source}) AS lines), '')")
}

/// The result of a [`gather`].
#[derive(Default)]
pub struct Rows(pub String);

impl Rows {
    pub fn iter(&self) -> impl Iterator<Item = Fields<'_>> {
        self.0.split('\n').filter(|line| !line.is_empty()).map(|line| Fields(line.split('\t')))
    }
}

/// The columns of one row, to be taken in order.
pub struct Fields<'a>(Split<'a, char>);

impl<'a> Fields<'a> {
    pub fn text(&mut self) -> Result<&'a str, Error> {
        self.0.next().ok_or_else(|| Error::new("a stored row lacks a column"))
    }

    pub fn int(&mut self) -> Result<i64, Error> {
        self.text()?.parse().map_err(Error::new)
    }

    pub fn json<T: Deserialize<'a>>(&mut self) -> Result<T, Error> {
        Ok(serde_json::from_str(self.text()?)?)
    }
}
