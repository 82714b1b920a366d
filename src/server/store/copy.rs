//! Moving a whole database to another.

use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::connection::{Connection, Pool};
use super::database;
use super::sql::{Statement, Table, Value};

/// Each table, the statement that fills it, the width of its primary key, and its columns. Text columns are starred.
const TABLES: [(&str, &str, usize, &[&str]); 7] = [
    ("gaps", "INSERT INTO gaps SELECT * FROM {rows}", 1, &["high", "low"]),
    ("records", "INSERT INTO records SELECT * FROM {rows}", 1, &["*key", "version", "*body"]),
    ("resources", "INSERT INTO resources SELECT * FROM {rows}", 1, &["number", "*key", "*source", "*item"]),
    ("terms", "INSERT INTO terms SELECT * FROM {rows}", 3, &["term", "grp", "number"]),
    (
        "events",
        "INSERT INTO events SELECT * FROM {rows}",
        1,
        &["number", "time", "grp", "subject", "born", "*cause", "*item"],
    ),
    ("work", "INSERT INTO work SELECT * FROM {rows}", 1, &["*key", "*lane", "due", "*state"]),
    ("objects", "INSERT INTO objects SELECT * FROM {rows}", 1, &["*key", "*body"]),
];
const ROWS_AT_ONCE: usize = 500;

/// Copies every table into an unused database, in one transaction. Returns the rows of each.
pub async fn copy(from: &str, to: &str) -> anyhow::Result<Vec<(&'static str, usize)>> {
    if let Some(path) = database::sqlite_path(from) {
        database::refuse_parameters(path)?;
        ensure!(path.exists(), "{} does not exist", path.display());
    }
    let (source, _source_lock) = database::open_within(from, Duration::ZERO).await.context("opening the source")?;
    let (target, _target_lock) = database::open_within(to, Duration::ZERO).await.context("opening the destination")?;
    let (source, target) = (Pool::new(source, 1), Pool::new(target, 1));
    let (mut source, mut target) = (source.acquire().await?, target.acquire().await?);
    let head = source.lock_counters().await?;
    if target.lock_counters().await?.number != 0 {
        bail!("the destination has been used; copy into an empty database, before any server starts on it");
    }
    let mut counts = Vec::new();
    for (name, insert, key_width, columns) in TABLES {
        counts.push((name, copy_table(&mut source, &mut target, name, insert, key_width, columns).await?));
    }
    let mut row = Table::default();
    row.push([head.number, head.records, head.horizon, head.clock.last_commit, head.clock.skew].map(Value::Int));
    let update = ("UPDATE head SET number = a, records = b, horizon = c, time = d, skew = e FROM {rows}", row);
    target.commit(Statement::changes(target.dialect(), [update])).await?;
    Ok(counts)
}

async fn copy_table(
    source: &mut Connection,
    target: &mut Connection,
    name: &str,
    insert: &'static str,
    key_width: usize,
    columns: &[&str],
) -> anyhow::Result<usize> {
    let names: Vec<&str> = columns.iter().map(|column| column.trim_start_matches('*')).collect();
    let key = names[..key_width].join(", ");
    let previous = (1..=key_width).map(|index| format!("${index}")).collect::<Vec<_>>().join(", ");
    let (mut last, mut count) = (Vec::new(), 0);
    loop {
        let condition = if last.is_empty() { "true".into() } else { format!("({key}) > ({previous})") };
        let from = format!("FROM {name} WHERE {condition} ORDER BY {key} LIMIT {ROWS_AT_ONCE}");
        let mut table = Table::default();
        for mut fields in source.select(&names, &from, &last).await?.iter() {
            let read = |column: &&str| {
                if column.starts_with('*') { fields.text().map(Value::from) } else { fields.int().map(Value::Int) }
            };
            let row = columns.iter().map(read).collect::<Result<Vec<_>, _>>()?;
            last = row[..key_width].to_vec();
            table.push(row);
            count += 1;
        }
        if table.is_empty() {
            return Ok(count);
        }
        let statement = Statement::changes(target.dialect(), [(insert, table)]);
        target.run(statement.text, &statement.arguments).await?;
    }
}
