//! On the hub, how each spoke does. On a spoke, whether it sees the hub and knows its own names.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::finding::Finding;
use super::installation::Installation;
use crate::entry::summary;
use crate::ledger::Spoke;
use crate::text::first_few;

/// A webhook commits a heartbeat every 2 s.
const MAX_SILENCE: SignedDuration = SignedDuration::from_secs(15);
/// After this, a silent spoke is taken to have been removed.
const MAX_MISSED: SignedDuration = SignedDuration::from_hours(30 * 24);
const MAX_NAMED: usize = 10;

pub(super) fn check(installation: &Installation) -> Vec<Finding> {
    let Ok((_, status)) = &installation.server else {
        let waiting = Finding::warning(
            "this spoke does not answer, and it cannot start while it cannot read the hub",
            "look for `cannot watch` in its log, and then check the route to the hub and its token",
        );
        return Vec::from_iter(
            Some(waiting).filter(|_| installation.config.is_spoke() && installation.canary.is_err()),
        );
    };
    let mut findings = of_spokes(&status.spokes, Timestamp::now());
    findings.extend(status.hub_error.iter().map(|error| {
        Finding::warning(
            format!("the hub cannot be read, so new apps, unlocks and their ends go unseen: {error}"),
            "check the route to the hub, and the token in the spoke's kubeconfig",
        )
    }));
    let fix = "if that is this cluster, add it to config.clusterAliases";
    findings.extend(status.alias_gap.iter().map(|gap| Finding::warning(gap, fix)));
    findings
}

fn of_spokes(spokes: &[Spoke], now: Timestamp) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut alive = BTreeMap::<_, Vec<_>>::new();
    for spoke in spokes {
        let version = spoke.version.as_deref().unwrap_or("an earlier release");
        let since = spoke.last_seen.map_or_else(|| "its install".into(), summary::time);
        match spoke.last_seen.map(|seen| now.duration_since(seen)) {
            Some(silence) if silence <= MAX_SILENCE => alive.entry(version).or_default().push(&spoke.cluster),
            Some(silence) if silence > MAX_MISSED => {}
            _ => findings.push(Finding::warning(
                format!(
                    "the spoke {} ({version}) has given no sign of life since {since}",
                    spoke.cluster
                ),
                "run `driftgate doctor` there",
            )),
        }
    }
    let healthy = |(version, names): (&str, Vec<_>)| {
        Finding::ok(format!("alive, with {version}: {}", first_few(names.iter(), MAX_NAMED)))
    };
    findings.extend(alive.into_iter().map(healthy));
    findings
}
