//! The log of the commands that serve.

mod fields;
mod lines;

use std::io::IsTerminal;

use anyhow::{Context as _, bail, ensure};
use clap::{Args, ValueEnum};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

/// The first words of the targets that lines are written under.
const SOURCES: [&str; 10] =
    ["audit", "ucp", "sqlx", "hyper", "h2", "rustls", "reqwest", "tower", "oci", "opentelemetry"];

#[derive(Args)]
pub struct Log {
    /// How log lines are written
    #[arg(long, env = "UCP_LOG_FORMAT", value_enum, default_value_t, ignore_case = true, help_heading = "Operation")]
    log_format: LogFormat,
    /// A level, with exceptions such as info,ucp=debug; only audit=off stops the audit lines
    #[arg(long, env = "UCP_LOG", default_value = "info", value_parser = levels)]
    #[arg(value_name = "LEVELS", help_heading = "Operation")]
    log: Targets,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum LogFormat {
    #[default]
    Text,
    Json,
}

impl Log {
    pub fn is_text(&self) -> bool {
        matches!(self.log_format, LogFormat::Text)
    }

    pub fn start(self) {
        // The library's own timer writes the same, in three times as long.
        let timer: fn(&mut Writer) -> std::fmt::Result = |line| write!(line, "{:.6}", jiff::Timestamp::now());
        let layer = tracing_subscriber::fmt::layer().with_timer(timer);
        let layer = layer.with_writer(lines::Lines).with_ansi(std::io::stderr().is_terminal());
        let layer = match self.log_format {
            LogFormat::Text => layer.fmt_fields(fields::Fields).boxed(),
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(self.log).with(layer).init();
    }
}

fn level(word: &str) -> anyhow::Result<LevelFilter> {
    // The library reads an empty word as `error`.
    match word.trim().parse() {
        Ok(level) if !word.trim().is_empty() => Ok(level),
        _ => bail!("'{word}' is not a level; use off, error, warn, info, debug or trace"),
    }
}

/// Stricter than the library, which reads any unknown word as the only target to log.
fn levels(text: &str) -> anyhow::Result<Targets> {
    let mut general = None;
    let mut exceptions = Vec::new();
    for directive in text.split(',') {
        let Some((target, word)) = directive.split_once('=') else {
            let level = level(directive)?;
            ensure!(general.is_none(), "'{directive}' is a second general level");
            general = Some(level);
            continue;
        };
        let target = target.trim().to_lowercase();
        let source = target.split([':', '_']).next().unwrap_or_default();
        ensure!(SOURCES.contains(&source), "nothing is logged under '{target}'; use one of {}", SOURCES.join(", "));
        exceptions.push((target, level(word)?));
    }
    let general = general.with_context(|| format!("name a general level too, as in info,{text}"))?;
    Ok(Targets::new()
        .with_default(general)
        .with_target("audit", LevelFilter::INFO)
        // PostgreSQL's notices, such as that a table exists, are of no use to anyone.
        .with_target("sqlx", general.min(LevelFilter::WARN))
        .with_targets(exceptions))
}
