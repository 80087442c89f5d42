//! The pods, the sidecar and its ledger.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;

use super::finding::Finding;
use super::installation::Installation;
use super::pods::Obstacle;
use crate::config::FullConfig;
use crate::runtime::lease;
use crate::text::counted;
use crate::web::status::{FullStatus, Keeping};

const MAX_SEAL_DELAY_SECONDS: u64 = 120;
const STALE_SECONDS: i64 = 60;
/// A webhook commits a heartbeat every 2 s.
const MAX_HEARTBEAT_AGE_SECONDS: i64 = 20;

pub(super) fn pods(installation: &Installation) -> Result<Vec<Finding>> {
    let pods = installation.pods.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
    let finding = |Obstacle { message, fix, .. }: &Obstacle| {
        if installation.canary.is_ok() {
            Finding::warning(message, fix)
        } else {
            Finding::fault(message, fix)
        }
    };
    if installation.runs_outside_the_cluster() {
        return Ok(Vec::new());
    }
    if pods.obstacles.is_empty() && pods.ready > 0 {
        return Ok(vec![Finding::ok(format!("{0} of {0} are ready", pods.ready))]);
    }
    Ok(pods.obstacles.iter().map(finding).collect())
}

pub(super) async fn leader(installation: &Installation) -> Result<Vec<Finding>> {
    if installation.cannot_start() {
        return Ok(Vec::new());
    }
    let name = lease::name(&installation.config.registration.name, "sidecar");
    let mut holder = active_holder(installation, &name).await?;
    // In a rollout, the Lease is free from the old pod's end until the new pod's next try.
    if holder.is_none() && installation.has_just_started() {
        tokio::time::sleep(lease::RETRY_PERIOD * 2).await;
        holder = active_holder(installation, &name).await?;
    }
    Ok(vec![match holder {
        Some(holder) => Finding::ok(format!("{holder} holds the Lease {name}")),
        None => Finding::warning(
            format!("nobody holds the Lease {name}, so nothing is settled, refreshed or rescued"),
            "read the sidecar's log",
        ),
    }])
}

/// Who holds the Lease, unless they have stopped renewing it.
async fn active_holder(installation: &Installation, name: &str) -> Result<Option<String>> {
    let Installation { api, config, .. } = installation;
    let path = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases/{name}",
        config.namespace
    );
    let found = api.get_as::<Lease>(&path).await?.unwrap_or_default();
    let renewed = found.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    let is_fresh = renewed.is_some_and(|time| Timestamp::now().duration_since(time.0).as_secs() < STALE_SECONDS);
    Ok(lease::holder(&found).filter(|_| is_fresh).map(str::to_owned))
}

pub(super) fn ledger(installation: &Installation) -> Vec<Finding> {
    let FullStatus {
        status,
        webhooks,
        keeping,
        ..
    } = match &installation.server {
        Ok((_, full)) => full,
        Err(_) if installation.cannot_start() => return Vec::new(),
        Err(error) => return vec![Finding::warning(format!("not checked: {error:#}"), "")],
    };
    let silence = webhooks.heartbeat_age_seconds.unwrap_or_default();
    let mut findings = vec![match &status.ledger {
        Err(error) => Finding::warning(
            error,
            "bring the database back, make it writable, or free its disk; entries queue meanwhile",
        ),
        Ok(_) if silence > MAX_HEARTBEAT_AGE_SECONDS => Finding::warning(
            format!("the sidecar can commit, but no webhook has for {silence} s"),
            "read the webhook's log",
        ),
        Ok(ledger) if ledger.lag_seconds >= STALE_SECONDS => Finding::warning(
            format!(
                "the oldest unsettled entry has waited {} s, so cures are late",
                ledger.lag_seconds
            ),
            "read the leading sidecar's log; check the database's disk, and raise settle.rate if writes are many",
        ),
        Ok(ledger) => Finding::ok(format!(
            "{} answers and commits; settling is {} s behind",
            if ledger.is_shared { "PostgreSQL" } else { "SQLite" },
            ledger.lag_seconds
        )),
    }];
    if installation.config.is_spoke() && status.ledger.as_ref().is_ok_and(|ledger| !ledger.is_shared) {
        let message = "this spoke has a ledger of its own, so the hub sends no refresh for it";
        findings.push(Finding::warning(message, "use the hub's PostgreSQL"));
    }
    if !installation.config.is_spoke() {
        findings.extend(
            keeping
                .iter()
                .flat_map(|keeping| keeping_warnings(keeping, &installation.config)),
        );
    }
    findings
}

fn keeping_warnings(keeping: &Keeping, config: &FullConfig) -> Vec<Finding> {
    const DAY: u64 = 24 * 3600;
    let mut warnings = Vec::new();
    // A first hour says little about the rate, so it is taken for the whole first day.
    let bytes_a_day = keeping.bytes / (keeping.age_seconds.unsigned_abs() / DAY).max(1);
    let days_that_fit = config.ledger.max_size.0 / bytes_a_day.max(1);
    let days_wanted = config.ledger.retention.0.as_secs() / DAY;
    if days_that_fit < days_wanted {
        warnings.push(Finding::warning(
            format!(
                "at this rate, ledger.maxSize keeps about {} of the {days_wanted} in ledger.retention",
                counted(days_that_fit.try_into().unwrap_or(usize::MAX), "day")
            ),
            format!(
                "raise ledger.maxSize to {}Mi, or lower ledger.retention",
                bytes_a_day.saturating_mul(days_wanted).div_ceil(1 << 20)
            ),
        ));
    }
    if keeping.unsealed_seconds.unsigned_abs() > config.seal_interval.0.as_secs() * 2 + MAX_SEAL_DELAY_SECONDS {
        let message = format!("entries from {} s ago are not sealed yet", keeping.unsealed_seconds);
        warnings.push(Finding::warning(message, "read the leading sidecar's log"));
    }
    warnings
}
