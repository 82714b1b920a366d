//! Writing a batch's changes, in one round trip.

use std::fmt::Write;

use super::changes::{Changes, UnitRows};
use super::connection::Connection;
use super::error::Error;
use super::sql::{Dialect, Statement, Table, Value};
use crate::server::model::tracking::Moment;

pub(super) struct Committed {
    pub version: i64,
    /// The last number that it drew.
    pub number: i64,
    /// The version of the last commit before it that changed a record.
    pub earlier_records: i64,
    /// The units of which nothing was written.
    pub refused: Vec<usize>,
}

fn with_numbers(template: &str, version: &str) -> String {
    let mut text = template.to_owned();
    for column in ["a", "c", "e"] {
        let number = format!("CASE WHEN {column} < 0 THEN {{version}} - {column} ELSE {column} END");
        text = text.replace(&format!("{{number {column}}}"), &number);
    }
    text.replace("{version}", version)
}

/// Both statements begin with the same four arguments: the events, the time, the skew, and whether records change.
fn for_sqlite(mut statement: Statement, changes: Changes) -> Statement {
    statement.text += "BEGIN IMMEDIATE;";
    for (template, rows) in changes.into_statements(Dialect::Sqlite) {
        let change = statement.expand(&with_numbers(template, "(SELECT number + 1 FROM counters)"), rows.table);
        let _ = write!(statement.text, "{change};");
    }
    statement.text += "SELECT (number + 1) || '\t' || records || '\t' FROM counters;
        UPDATE counters SET number = number + 1 + $1, time = max(time, $2), skew = max(skew, $3),
                            records = CASE WHEN $4 THEN number + 1 ELSE records END;
        COMMIT";
    statement
}

fn for_postgres(mut statement: Statement, changes: Changes, conditions: Table) -> Statement {
    statement.arguments.extend(conditions.into_columns());
    statement.text += "WITH turn AS MATERIALIZED (SELECT * FROM take_turn($1, $2, $3, $4, $5, $6, $7, $8, $9))";
    for (index, (template, UnitRows { table, units })) in
        changes.into_statements(Dialect::Postgres).into_iter().enumerate()
    {
        let template = with_numbers(template, "(SELECT own_version FROM turn)");
        let change = statement.expand_unless(&template, table, units, "(SELECT refused FROM turn)");
        let _ = write!(statement.text, ", c{index} AS ({change})");
    }
    statement.text +=
        " SELECT own_version || '\t' || earlier_records || '\t' || array_to_string(refused, ' ') FROM turn";
    statement
}

impl Connection {
    pub(super) async fn commit_changes(
        &mut self,
        changes: Changes,
        conditions: Table,
        at: &Moment,
    ) -> Result<Committed, Error> {
        let events = changes.event_count();
        let mut statement = Statement::new(self.dialect());
        statement.arguments.extend([events, at.now, at.skew, changes.has_records().into()].map(Value::Int));
        let statement = match self.dialect() {
            Dialect::Sqlite => for_sqlite(statement, changes),
            Dialect::Postgres => for_postgres(statement, changes, conditions),
        };
        let answer = self.run_once(statement.text, &statement.arguments).await?;
        let mut fields = answer.first()?;
        let version = fields.int()?;
        let earlier_records = fields.int()?;
        let refused =
            fields.text()?.split_whitespace().map(str::parse).collect::<Result<_, _>>().map_err(Error::new)?;
        Ok(Committed { version, number: version + events, earlier_records, refused })
    }
}
