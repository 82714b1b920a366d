//! A sweep's second step: asking for each row that no listing confirmed, and removing those that are gone.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};

use super::pass::{CALLS_AT_ONCE, Findings, Pass, fingerprint};
use crate::arm::reply::Sighting;
use crate::arm::{ApiError, ErrorDetail};
use crate::sdk::stateful::{PROTECTED, is_retained_by};
use crate::server::jobs::brake::{brake, disbelief};
use crate::server::model::tracking::Row;
use crate::server::proxy::listing;
use crate::server::store::next_chunk;

const ROWS_AT_ONCE: usize = 256;

/// What the GETs have shown. Rows are kept as fingerprints.
#[derive(Default)]
struct Answers {
    count: usize,
    missing: HashSet<i64>,
    /// Retained rows that are missing, and those above them, whose removal would take them along.
    protected: HashSet<i64>,
}

impl Answers {
    fn is_provider_silent(&self, findings: &Findings) -> bool {
        self.count == 0 && findings.unanswered >= 2 * CALLS_AT_ONCE
    }

    fn note_missing(&mut self, pass: &Pass<'_>, row: &Row) {
        let id = &row.item.id;
        self.missing.insert(fingerprint(id.key()));
        let is_retained = pass.proxy.store.catalog().stateful(id).is_some() && is_retained_by(&row.item.tags);
        if is_retained {
            self.protected.extend(id.lineage().map(fingerprint));
        }
    }
}

/// Returns why the sweep fell short, if it did.
pub async fn check_rows(pass: &Pass<'_>, findings: &mut Findings) -> Result<Option<ErrorDetail>, ApiError> {
    let Some(Answers { mut missing, protected, .. }) = ask_and_repair(pass, findings).await? else {
        return Ok(findings.unreachable.take());
    };
    let namespace = pass.provider.name();
    let mut withheld = None;
    if !pass.options.force {
        if let Err(refusal) = brake(namespace, missing.len(), findings.checked) {
            return Ok(Some(*refusal.detail));
        }
        if !findings.is_present && !protected.is_empty() {
            missing.retain(|row| !protected.contains(row));
            let cause = "answers 404 for stateful resources, and nothing shows that it is there";
            withheld = Some(*disbelief(PROTECTED, namespace, cause).detail);
        }
    }
    remove(pass, missing, findings).await?;

    if let Some(error) = withheld.or(findings.unreachable.take()) {
        return Ok(Some(error));
    }
    if findings.unanswered > 0 {
        let count = findings.unanswered;
        let message = format!("The provider gave no answer on {count} resources; see `ucp operation list`.");
        return Ok(Some(ErrorDetail::new("Unanswered", message)));
    }
    Ok(None)
}

/// Gives up, with nothing, on a provider that answers none of the first calls.
async fn ask_and_repair(pass: &Pass<'_>, findings: &mut Findings) -> Result<Option<Answers>, ApiError> {
    let store = &pass.proxy.store;
    let mut answers = Answers::default();
    let mut items = store.routed_items(pass.provider);
    loop {
        let chunk = next_chunk(&mut items, ROWS_AT_ONCE).await?;
        if chunk.is_empty() {
            return Ok(Some(answers));
        }
        findings.checked += chunk.len();
        let mut ids: Vec<_> = chunk.into_iter().map(|item| item.id).collect();
        ids.retain(|id| !findings.confirmed.contains(&fingerprint(id.key())));
        let rows = store.reader().await?.rows(&ids).await?;

        let probes: Vec<_> = rows.into_values().map(|row| probe(pass, row)).collect();
        let mut probes = stream::iter(probes).buffer_unordered(CALLS_AT_ONCE);
        let mut differing = Vec::new();
        while let Some((row, sighting)) = probes.next().await {
            answers.count += usize::from(sighting.is_ok());
            match sighting {
                Ok(None) => answers.note_missing(pass, &row),
                Ok(Some(resource)) => {
                    findings.is_present = true;
                    if row.lags_behind(&resource) {
                        differing.push(row.item.id);
                    }
                }
                Err(setback) => {
                    findings.unanswered += 1;
                    findings.unreachable = Some(setback.error.brief());
                }
            }
            if answers.is_provider_silent(findings) {
                return Ok(None);
            }
        }
        let requeried = pass.requery(&differing).await?;
        findings.repaired += requeried.existing;
        findings.unanswered += requeried.unanswered;
    }
}

async fn probe(pass: &Pass<'_>, row: Row) -> (Row, Sighting) {
    let sighting = listing::probe(pass.proxy, "sweep", pass.route, &row.item.id, &row.version, pass.origin).await;
    (row, sighting)
}

async fn remove(pass: &Pass<'_>, mut missing: HashSet<i64>, findings: &mut Findings) -> Result<(), ApiError> {
    let mut items = pass.proxy.store.routed_items(pass.provider);
    while !missing.is_empty() {
        let chunk = next_chunk(&mut items, ROWS_AT_ONCE).await?;
        if chunk.is_empty() {
            break;
        }
        let mut ids = Vec::new();
        for item in chunk {
            if missing.remove(&fingerprint(item.id.key())) {
                ids.push(item.id);
            }
        }
        let requeried = pass.requery(&ids).await?;
        findings.removed += requeried.gone;
        findings.unanswered += requeried.unanswered;
    }
    Ok(())
}
