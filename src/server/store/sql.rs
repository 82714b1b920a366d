//! One way to write SQL for both databases, with a constant number of round trips for any number of rows.
//!
//! Rows go in as one [`Table`] per statement and come out as one string, because the driver's cost for
//! each row and parameter is several times the database's. No value that we store holds a raw tab or line
//! break: keys have no control characters, and the rest is numbers and compact JSON.

use serde::Deserialize;

use super::error::Error;
use super::jsonb::Jsonb;
use crate::arm::message::to_json;
use crate::arm::text::{Pieces, pieces};

pub const MAX_COLUMNS: usize = 10;
const NAMES: [&str; MAX_COLUMNS] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    /// An expression for the time, by the one clock that all replicas share.
    pub fn clock(self) -> &'static str {
        match self {
            Self::Sqlite => "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
            Self::Postgres => "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
        }
    }

    pub fn greatest(self) -> &'static str {
        if self == Self::Sqlite { "max" } else { "greatest" }
    }

    pub fn least(self) -> &'static str {
        if self == Self::Sqlite { "min" } else { "least" }
    }

    /// The rows of an index on `(column, number)` that have `value` and come before `number`. SQLite would not seek
    /// by the second part of a row value here, and PostgreSQL might take the wrong index for an equality.
    pub fn before(self, column: &str, value: &str, number: &str) -> String {
        match self {
            Self::Sqlite => format!("{column} = {value} AND number < {number}"),
            Self::Postgres => format!("({column}, number) < ({value}, {number}) AND {column} >= {value}"),
        }
    }

    /// The same, for those after it.
    pub fn after(self, column: &str, value: &str, number: &str) -> String {
        match self {
            Self::Sqlite => format!("{column} = {value} AND number > {number}"),
            Self::Postgres => format!("({column}, number) > ({value}, {number}) AND {column} <= {value}"),
        }
    }

    /// A test against the results of a query, which is planned as a look-up of each.
    pub fn among(self, query: &str) -> String {
        if self == Self::Sqlite { format!("IN ({query})") } else { format!("= ANY(ARRAY({query}))") }
    }

    /// A template for the rows of a table that have some keys, which must all differ. For a test against them,
    /// SQLite would first build an index of the keys.
    pub fn with_keys(self, table: &str) -> String {
        match self {
            Self::Sqlite => format!("FROM {{rows}} CROSS JOIN {table} ON key = a"),
            Self::Postgres => format!("FROM {table} WHERE key {{among}}"),
        }
    }
}

#[derive(Clone)]
pub enum Value {
    Int(i64),
    Text(String),
    Ints(Vec<i64>),
    Texts(Vec<String>),
    /// Only for SQLite.
    Jsonb(Vec<u8>),
}

impl Value {
    fn text_bytes(&self) -> usize {
        match self {
            Self::Texts(column) => column.iter().map(String::len).sum(),
            _ => 0,
        }
    }

    fn write_cell(&self, row: usize, jsonb: &mut Jsonb) {
        match self {
            Self::Ints(column) => jsonb.int(column.get(row).copied().unwrap_or_default()),
            Self::Texts(column) => jsonb.text(column.get(row).map_or("", String::as_str)),
            _ => {}
        }
    }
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

    pub fn of_columns(columns: impl IntoIterator<Item = Value>) -> Self {
        Self(columns.into_iter().collect())
    }

    pub fn into_columns(self) -> Vec<Value> {
        self.0
    }

    pub fn of_keys(keys: Vec<String>) -> Self {
        Self(vec![Value::Texts(keys)])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn len(&self) -> usize {
        match self.0.first() {
            Some(Value::Ints(values)) => values.len(),
            Some(Value::Texts(values)) => values.len(),
            _ => 0,
        }
    }

    /// An array of rows, each an array unless it has one cell. SQLite's binary JSON needs no escapes, which would cost
    /// a seventh of a write.
    pub fn to_jsonb(&self) -> Value {
        let mut jsonb = Jsonb::with_room_for(self.len() * self.0.len(), self.0.iter().map(Value::text_bytes).sum());
        jsonb.array(|jsonb| {
            for row in 0..self.len() {
                match &self.0[..] {
                    [only] => only.write_cell(row, jsonb),
                    columns => jsonb.array(|jsonb| columns.iter().for_each(|column| column.write_cell(row, jsonb))),
                }
            }
        });
        Value::Jsonb(jsonb.finish())
    }
}

/// `template` for SQLite, where the expression `jsonb` is a table of one column, or else of two to `width`. The offsets
/// keep the subqueries apart, so that each row is taken out once, and so is a column that is used twice.
pub fn over_jsonb(template: &str, jsonb: &str, width: usize) -> String {
    if width == 1 {
        let rows = format!("(SELECT value AS a FROM jsonb_each({jsonb}) LIMIT -1 OFFSET 0) AS r");
        return fill(Dialect::Sqlite, template, &rows);
    }
    let names = NAMES.iter().take(width).enumerate();
    let columns: Vec<_> = names.map(|(index, name)| format!("cells->>'$[{index}]' AS {name}")).collect();
    let rows = format!("SELECT value AS cells FROM jsonb_each({jsonb}) LIMIT -1 OFFSET 0");
    fill(Dialect::Sqlite, template, &format!("(SELECT {} FROM ({rows}) LIMIT -1 OFFSET 0) AS r", columns.join(", ")))
}

fn fill(dialect: Dialect, template: &str, rows: &str) -> String {
    template.replace("{among}", &dialect.among("SELECT a FROM {rows}")).replace("{rows}", rows)
}

pub struct Statement {
    pub dialect: Dialect,
    pub text: String,
    pub arguments: Vec<Value>,
}

impl Statement {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, text: String::new(), arguments: Vec::new() }
    }

    /// Binds a table, and returns `template` with `{rows}` standing for it as `r(a, b, c, …)`, and
    /// `{among}` for a test against its only column.
    pub fn expand(&mut self, template: &str, table: Table) -> String {
        let names = &NAMES[..table.0.len()];
        let first = self.arguments.len() + 1;
        if self.dialect == Dialect::Postgres {
            let rows = self.unnest(table, names);
            return template.replace("{rows}", &rows).replace("{among}", &format!("= ANY(${first})"));
        }
        self.arguments.push(table.to_jsonb());
        over_jsonb(template, &format!("${first}"), names.len())
    }

    /// The same on PostgreSQL, less the rows whose unit is in the array `refused`.
    pub fn expand_unless(&mut self, template: &str, mut table: Table, units: Vec<i64>, refused: &str) -> String {
        let mut names = NAMES[..table.0.len()].to_vec();
        names.push("unit");
        table.0.push(Value::Ints(units));
        let all = self.unnest(table, &names);
        fill(self.dialect, template, &format!("(SELECT * FROM {all} WHERE unit <> ALL({refused}::bigint[])) AS r"))
    }

    fn unnest(&mut self, table: Table, names: &[&str]) -> String {
        let first = self.arguments.len() + 1;
        self.arguments.extend(table.0);
        let arrays: Vec<_> = (first..=self.arguments.len()).map(|number| format!("${number}")).collect();
        format!("unnest({}) AS r({})", arrays.join(", "), names.join(", "))
    }
}

/// A literal for an array of units.
pub fn unit_list(units: &[usize]) -> String {
    let list = to_json(&units);
    ["{", list.trim_matches(['[', ']']), "}"].concat()
}

/// Reads what was stored. Release 0.1.0 took records that nest a little deeper than the library reads by default.
pub fn read_stored<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Error> {
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.disable_recursion_limit();
    Ok(T::deserialize(&mut reader)?)
}

/// An expression that gathers `columns` of each row of `source` into one string.
pub fn gather(columns: &[&str], source: &str) -> String {
    let line = match columns {
        [only] => format!("'' || {only}"),
        _ => columns.join(" || '\t' || "),
    };
    format!("coalesce((SELECT string_agg(line, '\n') FROM (SELECT {line} AS line {source}) AS lines), '')")
}

/// The result of a [`gather`].
#[derive(Default)]
pub struct Rows(pub String);

impl Rows {
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        pieces(&self.0, b'\n').filter(|line| !line.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = Fields<'_>> {
        self.lines().map(|line| Fields(pieces(line, b'\t')))
    }

    pub fn first(&self) -> Result<Fields<'_>, Error> {
        self.iter().next().ok_or_else(|| Error::new("the database gave no row"))
    }

    /// Takes off a first line that holds one number.
    pub fn take_first_int(&mut self) -> Result<i64, Error> {
        let number = self.first()?.int()?;
        let text = self.0.trim_start_matches('\n');
        let rest = text.find('\n').map_or(0, |end| text.len() - end);
        self.0.drain(..self.0.len() - rest);
        Ok(number)
    }
}

/// The columns of one row, to be taken in order.
pub struct Fields<'a>(Pieces<'a>);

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
