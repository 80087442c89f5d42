//! The sidecar and its ledger.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;

use super::finding::Finding;
use super::installation::Installation;
use crate::runtime::lease;

const STALE_SECONDS: i64 = 60;

pub(super) async fn leader(Installation { api, config, .. }: &Installation) -> Result<Vec<Finding>> {
    let name = lease::name(&config.registration.name, "sidecar");
    let path = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases/{name}",
        config.namespace
    );
    let found = api.get_as::<Lease>(&path).await?.unwrap_or_default();
    let renewed = found.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    let is_fresh = renewed.is_some_and(|time| Timestamp::now().duration_since(time.0).as_secs() < STALE_SECONDS);
    Ok(vec![match lease::holder(&found) {
        Some(holder) if is_fresh => Finding::ok(format!("{holder} holds the Lease {name}")),
        _ => Finding::warning(
            format!("nobody holds the Lease {name}, so nothing is settled, refreshed or rescued"),
            "read the sidecar's log",
        ),
    }])
}

pub(super) fn ledger(installation: &Installation) -> Vec<Finding> {
    let status = match &installation.server {
        Ok((_, status)) => status,
        Err(error) => return vec![Finding::warning(format!("not checked: {error:#}"), "")],
    };
    let mut findings = vec![match &status.ledger {
        Err(error) => Finding::warning(
            error,
            "bring the database back, or free its disk; entries queue meanwhile",
        ),
        Ok(ledger) if ledger.lag_seconds >= STALE_SECONDS => Finding::warning(
            format!(
                "the oldest unsettled entry has waited {} s, so cures are late",
                ledger.lag_seconds
            ),
            "read the leading sidecar's log; check the database's disk, and raise settle.rate if writes are many",
        ),
        Ok(ledger) => Finding::ok(format!(
            "{} answers; settling is {} s behind",
            if ledger.is_shared { "PostgreSQL" } else { "SQLite" },
            ledger.lag_seconds
        )),
    }];
    if installation.config.is_spoke() && status.ledger.as_ref().is_ok_and(|ledger| !ledger.is_shared) {
        let message = "this spoke has a ledger of its own, so the hub sends no refresh for it";
        findings.push(Finding::warning(message, "use the hub's PostgreSQL"));
    }
    findings
}
