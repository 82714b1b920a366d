//! `ucp provider register --dry-run`.

use serde_json::Value;
use ucp::{RegistrationChange, RegistrationPlan};

use crate::cli::output::{Output, abridged, counted, line};

const MAX_VALUE_SHOWN: usize = 100;
const MAX_MISFITS_SHOWN: usize = 50;

fn shown(value: &Value) -> String {
    abridged(value.to_string(), MAX_VALUE_SHOWN)
}

fn describe(RegistrationChange { subject, field, before, after }: &RegistrationChange) -> String {
    match (before, after) {
        _ if field.is_empty() => format!("+ {subject}: {}", shown(after)),
        (Value::Null, _) => format!("+ {subject}: {field} = {}", shown(after)),
        (_, Value::Null) => format!("- {subject}: {field}, which is {}", shown(before)),
        _ => format!("~ {subject}: {field} from {} to {}", shown(before), shown(after)),
    }
}

fn sentences(plan: &RegistrationPlan) -> Vec<String> {
    let RegistrationPlan { name, changes, misfits, unchecked, unchecked_schemas } = plan;
    let mut lines = vec![format!("Registering {name} would make {} (dry run)", counted(changes.len(), "change"))];
    lines.extend(changes.iter().map(|change| format!("  {}", describe(change))));
    if !misfits.is_empty() {
        lines.push("These would not fit. They stay as they are, but could not be created again:".into());
    }
    for misfit in misfits.iter().take(MAX_MISFITS_SHOWN) {
        lines.push(format!("  {} in {}: {}", misfit.id, misfit.api_version, misfit.error.message));
    }
    if misfits.len() > MAX_MISFITS_SHOWN {
        lines.push(format!("  and {} more; -o json lists them all", misfits.len() - MAX_MISFITS_SHOWN));
    }
    if *unchecked > 0 {
        lines.push(format!("Not checked, since you may not read them or their secrets: {unchecked}."));
    }
    if !unchecked_schemas.is_empty() {
        let schemas = unchecked_schemas.join(", ");
        lines.push(format!("Existing resources were not checked against {schemas}, since their provider holds them."));
    }
    lines
}

pub fn print(output: Output, plan: &RegistrationPlan) -> anyhow::Result<()> {
    output.show(plan, || sentences(plan).iter().try_for_each(line))
}
