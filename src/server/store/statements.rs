//! The statements of a commit, and the rows that each is given.
//!
//! In them, `{version}` stands for the commit's version, `{number a}` for the event number in a column, and
//! `{refused in e}` for how many of the units that a column lists were refused.

use super::sql::{Dialect, Table, Value};
use super::terms;

/// For a row that stands whichever units fall.
pub(super) const NO_UNIT: usize = usize::MAX;

/// Rows for one statement, each with the unit that it stands or falls with.
#[derive(Default)]
pub(super) struct UnitRows {
    pub table: Table,
    pub units: Vec<i64>,
}

impl UnitRows {
    pub fn push(&mut self, unit: usize, row: impl IntoIterator<Item = Value>) {
        self.table.push(row);
        self.units.push(unit as i64);
    }
}

/// Rows to store. Those known to be new are kept apart, which spares PostgreSQL a search for each.
#[derive(Default)]
pub(super) struct Stored {
    new: UnitRows,
    other: UnitRows,
}

impl Stored {
    pub fn by_novelty(&mut self, is_new: bool) -> &mut UnitRows {
        if is_new { &mut self.new } else { &mut self.other }
    }
}

#[derive(Default)]
pub(super) struct Tables {
    pub records: UnitRows,
    pub rows: Stored,
    pub gone_rows: UnitRows,
    pub runs: UnitRows,
    pub terms: UnitRows,
    pub gone_terms: UnitRows,
    pub counts: UnitRows,
    pub events: UnitRows,
    pub work: Stored,
    pub gone_work: UnitRows,
    pub child_checks: UnitRows,
    pub values: UnitRows,
    pub gone_values: UnitRows,
    pub objects: Stored,
    pub gone_objects: UnitRows,
    pub bodies: Stored,
    pub gone_bodies: UnitRows,
}

impl Tables {
    /// They touch different rows, as PostgreSQL runs them in no order.
    /// `WHERE true` tells SQLite's parser that `ON CONFLICT` is no join.
    pub fn into_statements(self, dialect: Dialect) -> Vec<(String, UnitRows)> {
        let mut statements = Vec::new();
        let mut add = |parts: &[&str], rows| statements.push((parts.join(" "), rows));

        let insert = "INSERT INTO records SELECT a, {version}, b, c FROM {rows}";
        let replace =
            "ON CONFLICT (key) DO UPDATE SET version = excluded.version, body = excluded.body, topic = excluded.topic";
        add(&[insert, "WHERE true", replace], self.records);

        // Before the rows, whose triggers move the bodies that are left.
        let insert = "INSERT INTO bodies SELECT {number a}, b, c, {version} FROM {rows}";
        let replace = "ON CONFLICT (number) DO UPDATE SET body = excluded.body, version = excluded.version";
        add(&[insert], self.bodies.new);
        add(&[insert, "WHERE true", replace], self.bodies.other);
        add(&["DELETE FROM bodies WHERE number {among}"], self.gone_bodies);

        let insert = "INSERT INTO resources SELECT {number a}, b, c, d, {version} FROM {rows}";
        let replace = "ON CONFLICT (key) DO UPDATE
            SET number = excluded.number, source = excluded.source, item = excluded.item, version = excluded.version";
        add(&[insert], self.rows.new);
        add(&[insert, "WHERE true", replace], self.rows.other);
        add(&["DELETE FROM resources WHERE key {among}"], self.gone_rows);

        add(&[terms::INSERT_RUNS], self.runs);
        add(&[&terms::insert(dialect)], self.terms);
        add(&[&terms::delete(dialect)], self.gone_terms);

        let insert = "INSERT INTO counts SELECT a, b, c, sum(d - sign(d) * {refused in e}) FROM {rows}";
        let add_up = "ON CONFLICT (scope, type, state) DO UPDATE SET total = counts.total + excluded.total";
        add(&[insert, "WHERE true GROUP BY a, b, c", add_up], self.counts);

        add(&["INSERT INTO events SELECT {version} - a, b, c, d, {number e}, f, g, h, i FROM {rows}"], self.events);

        let insert = "INSERT INTO work SELECT a, b, c, d, {version} FROM {rows}";
        let replace =
            "ON CONFLICT (key) DO UPDATE SET due = excluded.due, state = excluded.state, version = excluded.version";
        add(&[insert], self.work.new);
        add(&[insert, "WHERE true", replace], self.work.other);
        add(&["DELETE FROM work WHERE key {among}"], self.gone_work);
        // Most resources have no children, and are spared the job.
        let has_children = "WHERE (SELECT 1 FROM resources WHERE key > e || '/' AND key < e || '0' LIMIT 1) = 1
            OR (SELECT 1 FROM work WHERE key > e || '/' AND key < e || '0' LIMIT 1) = 1";
        add(&[insert, has_children, replace], self.child_checks);

        let insert = "INSERT INTO expiring SELECT a, {version}, b, c FROM {rows}";
        let replace =
            "ON CONFLICT (key) DO UPDATE SET version = excluded.version, due = excluded.due, state = excluded.state";
        add(&[insert, "WHERE true", replace], self.values);
        add(&["DELETE FROM expiring WHERE key {among}"], self.gone_values);

        let insert = "INSERT INTO objects SELECT a, b, {version} FROM {rows}";
        let replace = "ON CONFLICT (key) DO UPDATE SET body = excluded.body, version = excluded.version";
        add(&[insert], self.objects.new);
        add(&[insert, "WHERE true", replace], self.objects.other);
        add(&["DELETE FROM objects WHERE key {among}"], self.gone_objects);
        statements
    }
}
