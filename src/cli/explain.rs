//! `ucp explain`.

use anyhow::Context as _;
use ucp::Explanation;

use super::arguments::split_optional;
use super::context::Context;
use super::output::{Table, abridged, line};

/// A table's cell shows the start of what explaining that field shows whole.
const CELL_WIDTH: usize = 70;

#[derive(clap::Args)]
pub struct Explain {
    /// Such as Acme.Shop/carts, or Acme.Shop/carts.items.price
    #[arg(value_name = "TYPE[.FIELD]")]
    subject: String,
    /// [default: the type's default version, or its only one]
    #[arg(long, value_name = "VERSION")]
    api_version: Option<String>,
}

impl Explain {
    pub async fn run(self, Context { client, output }: &Context) -> anyhow::Result<()> {
        let (namespace, rest) = self.subject.split_once('/').context("name a type as Namespace/type")?;
        let (type_name, path) = split_optional(rest, '.');
        let provider = client.provider(namespace).await?;
        let id = client.registration(namespace)?.plane().resource(&format!("{namespace}/{type_name}"), "any")?;
        let registered = provider.type_of(&id)?;
        let version = match &self.api_version {
            Some(version) => version,
            None => provider.default_version(&id)?,
        };
        let found = registered.api_versions.iter().find(|(name, _)| name.eq_ignore_ascii_case(version));
        let (version, declared) = found.with_context(|| {
            let known: Vec<_> = registered.api_versions.keys().map(String::as_str).collect();
            format!("there is no API version {version}; registered versions: {}", known.join(", "))
        })?;
        let mut explanation = declared.explain(path.unwrap_or_default())?;
        if explanation.name.is_empty() && explanation.description.is_empty() {
            explanation.description = registered.declared.description.clone().unwrap_or_default().trim().to_owned();
        }
        output.show(&explanation, || {
            line(format_args!("{} ({version}): {}", self.subject, explanation.type_name))?;
            print(&explanation)
        })
    }
}

fn print(Explanation { description, rules, fields, .. }: &Explanation) -> anyhow::Result<()> {
    for rule in rules {
        line(format_args!("  - {rule}"))?;
    }
    if !description.is_empty() {
        line(format_args!("\n{description}"))?;
    }
    if fields.is_empty() {
        return Ok(());
    }
    line("")?;
    let row = |field: &Explanation| {
        [field.name.clone(), field.type_name.clone(), start_of(&field.rules.join("; ")), start_of(&field.description)]
    };
    Table::new(["FIELD", "TYPE", "RULES", "DESCRIPTION"]).print(fields.iter().map(row))
}

fn start_of(text: &str) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    abridged(text, CELL_WIDTH)
}
