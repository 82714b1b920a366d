//! Moving a whole database to another.

use std::time::Duration;

use anyhow::{Context, ensure};

use super::connection::{Connection, Pool};
use super::database;
use super::sql::{Dialect, Statement, Table, Value, gather};
use super::terms::entries_after;

struct Layout {
    name: &'static str,
    /// How many of the first columns make up its primary key.
    key_width: usize,
    /// Those of text are starred.
    columns: &'static [&'static str],
    /// Fewer where a row may have megabytes.
    rows_at_once: usize,
}

const fn table(name: &'static str, key_width: usize, columns: &'static [&'static str], rows_at_once: usize) -> Layout {
    Layout { name, key_width, columns, rows_at_once }
}

const TABLES: &[Layout] = &[
    table("records", 1, &["*key", "version", "*body", "*topic"], 50),
    table("resources", 1, &["number", "*key", "*source", "*item", "version"], 500),
    table("terms", 3, &["term", "grp", "number"], 5000),
    table("events", 1, &["number", "time", "grp", "subject", "born", "*cause", "*item", "who", "what"], 500),
    table("work", 1, &["*key", "*lane", "due", "*state", "version"], 500),
    table("expiring", 1, &["*key", "version", "due", "*state"], 500),
    table("objects", 1, &["*key", "*body", "version"], 50),
    table("bodies", 1, &["number", "*type", "*body", "version"], 50),
    table("gaps", 1, &["high", "low"], 500),
];

/// Begins a transaction that keeps every server from writing. Returns the last number drawn.
async fn lock(connection: &mut Connection) -> anyhow::Result<i64> {
    let text = match connection.dialect() {
        Dialect::Sqlite => "BEGIN IMMEDIATE; SELECT '' || number FROM counters",
        Dialect::Postgres => {
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0; SELECT '' || number FROM counters FOR UPDATE"
        }
    };
    Ok(connection.run(text, &[]).await?.first()?.int()?)
}

/// Copies every table into an unused database, in one transaction. Returns the rows of each.
pub async fn copy(from: &str, to: &str) -> anyhow::Result<Vec<(&'static str, usize)>> {
    if let Some(path) = database::sqlite_path(from) {
        database::refuse_parameters(path)?;
        ensure!(path.exists(), "{} does not exist", path.display());
    }
    let (source, _source_lock) = database::open_within(from, Duration::ZERO).await.context("opening the source")?;
    let (target, _target_lock) = database::open_within(to, Duration::ZERO).await.context("opening the destination")?;
    let mut source = Pool::new(source, 1).acquire().await?;
    let mut target = Pool::new(target, 1).acquire().await?;
    lock(&mut source).await?;
    let is_unused = lock(&mut target).await? == 0;
    ensure!(is_unused, "the destination has been used; copy into an empty database, before any server starts on it");
    target.run_once("DELETE FROM counters", &[]).await?;
    let counters = table("counters", 1, &["number", "records", "horizon", "time", "skew", "starts"], 1);
    copy_table(&mut source, &mut target, &counters).await?;
    let mut counts = Vec::new();
    for layout in TABLES {
        counts.push((layout.name, copy_table(&mut source, &mut target, layout).await?));
    }
    target.run_once("COMMIT", &[]).await?;
    Ok(counts)
}

async fn copy_table(source: &mut Connection, target: &mut Connection, layout: &Layout) -> anyhow::Result<usize> {
    let Layout { name, key_width, columns, rows_at_once } = *layout;
    let names: Vec<&str> = columns.iter().map(|column| column.trim_start_matches('*')).collect();
    let key = names[..key_width].join(", ");
    let previous = (1..=key_width).map(|index| format!("${index}")).collect::<Vec<_>>().join(", ");
    let has_runs = name == "terms";
    let mut last = if has_runs { vec![Value::Int(i64::MIN); key_width] } else { Vec::new() };
    let mut count = 0;
    loop {
        let rest = if has_runs {
            entries_after(source.dialect(), "true")
        } else if last.is_empty() {
            format!("FROM {name} ORDER BY {key}")
        } else {
            format!("FROM {name} WHERE ({key}) > ({previous}) ORDER BY {key}")
        };
        let lines = gather(&names, &format!("{rest} LIMIT {rows_at_once}"));
        let mut table = Table::default();
        for mut fields in source.run_once(format!("SELECT {lines}"), &last).await?.iter() {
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
        let mut statement = Statement::new(target.dialect());
        let insert =
            statement.expand(&format!("INSERT INTO {name} ({}) SELECT * FROM {{rows}}", names.join(", ")), table);
        target.run_once(insert, &statement.arguments).await?;
    }
}
