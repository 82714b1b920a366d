//! Writing a batch's changes, in one round trip.

use std::fmt::Write;

use super::changes::Changes;
use super::connection::Connection;
use super::error::Error;
use super::sql::{Dialect, MAX_COLUMNS, Statement, Table, Value, over_jsonb};
use super::statements::{Tables, UnitRows};
use crate::server::model::tracking::Moment;

/// Most often nothing is refused, and the list is then not even parsed.
const REFUSED_IN_LIST: &str =
    "(SELECT count(*) FROM turn, unnest(e::bigint[]) AS listed WHERE refused <> '{}' AND listed = ANY(refused))";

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

/// A view that holds nothing, and runs `body` for each row that is inserted and meets the `condition`.
fn procedure(name: &str, parameters: &[String], condition: &str, body: &str) -> String {
    let blanks = vec!["NULL"; parameters.len()].join(", ");
    let parameters = parameters.join(", ");
    format!(
        "CREATE TEMP VIEW IF NOT EXISTS {name} ({parameters}) AS VALUES ({blanks});
         CREATE TEMP TRIGGER IF NOT EXISTS on_{name} INSTEAD OF INSERT ON {name} WHEN {condition} BEGIN {body} END;"
    )
}

/// SQLite runs several changes as one statement only in triggers. In a transaction of several statements it would
/// copy every page that each touches, to be able to undo that one alone, and the driver would report on each.
pub(super) fn sqlite_procedures() -> String {
    let mut parameters =
        ["events", "time", "skew", "has_records", "version", "earlier_records"].map(String::from).to_vec();
    let mut text = String::new();
    let mut body = String::new();
    for (index, (template, _)) in Tables::default().into_statements(Dialect::Sqlite).into_iter().enumerate() {
        let step = format!("step{index}");
        let template = with_numbers(&template, "NEW.version").replace("{refused in e}", "0");
        let width = if template.contains("{among}") { 1 } else { MAX_COLUMNS };
        let change = over_jsonb(&template, "NEW.given", width) + ";";
        text += &procedure(&step, &["version".into(), "given".into()], "length(NEW.given) > 0", &change);
        let _ = write!(body, "INSERT INTO {step} VALUES (NEW.version, NEW.{step});");
        parameters.push(step);
    }
    body +=
        "UPDATE counters SET number = NEW.version + NEW.events, time = max(time, NEW.time), skew = max(skew, NEW.skew),
                                 records = CASE WHEN NEW.has_records THEN NEW.version ELSE records END;";
    text + &procedure("commits", &parameters, "true", &body)
}

/// Both statements begin with the same four arguments: the events, the time, the skew, and whether records change.
fn for_sqlite(mut statement: Statement, changes: Changes) -> Statement {
    statement.text +=
        "INSERT INTO commits VALUES (?, ?, ?, ?, (SELECT number + 1 FROM counters), (SELECT records FROM counters)";
    for (_, rows) in changes.into_tables().into_statements(Dialect::Sqlite) {
        statement.arguments.push(if rows.table.is_empty() { "".into() } else { rows.table.to_jsonb() });
        statement.text += ", ?";
    }
    statement.text += ") RETURNING version || '\t' || earlier_records || '\t'";
    statement
}

fn for_postgres(mut statement: Statement, changes: Changes, conditions: Table) -> Statement {
    statement.arguments.extend(conditions.into_columns());
    statement.text += "WITH turn AS MATERIALIZED (SELECT * FROM begin_commit($1, $2, $3, $4, $5, $6, $7, $8, $9))";
    let statements =
        changes.into_tables().into_statements(Dialect::Postgres).into_iter().filter(|(_, rows)| !rows.table.is_empty());
    for (index, (template, UnitRows { table, units })) in statements.enumerate() {
        let template = with_numbers(&template, "(SELECT own_version FROM turn)");
        let template = template.replace("{refused in e}", REFUSED_IN_LIST);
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
