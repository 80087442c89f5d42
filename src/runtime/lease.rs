//! Picks the one replica that acts.
//!
//! A Lease is no fence: two processes can both act for a moment, so a leader's writes must be safe to repeat.
//! Expiry is judged on this process's own clock, by how long the Lease has stood unchanged.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Context;
use crate::cluster::{describe, random_id};
use crate::config::Config;

const LEASE_SECONDS: u8 = 15;
const LEASE_DURATION: Duration = Duration::from_secs(LEASE_SECONDS as u64);
/// A leader that cannot renew stops this long after its last renewal, well before another may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_PERIOD: Duration = Duration::from_secs(4);
pub(crate) const RETRY_PERIOD: Duration = Duration::from_secs(2);

/// Names a place that only one process can be in: a SQLite file, or a pod's port. A process that starts there knows
/// that the Lease's last holder is gone, and need not wait for it to expire.
const SEAT: &str = "driftgate.io/seat";

pub fn name(registration: &str, role: &str) -> String {
    format!("{registration}-{role}")
}

/// Runs `work` while this process leads in `role`, drops it on loss, and starts it afresh on a return.
///
/// This returns at shutdown, and hands the Lease on.
pub async fn while_leading<F: Future<Output = ()>>(context: &Arc<Context>, role: &str, mut work: impl FnMut() -> F) {
    let mut candidate = Candidate::new(context, role);
    let terms = async {
        loop {
            let since = candidate.acquire().await;
            tracing::info!(role, "leading");
            let working = async {
                work().await;
                std::future::pending::<()>().await;
            };
            // After a long pause of the process, the loss must be noticed before any more work is done.
            tokio::select! { biased; () = candidate.hold(since) => {}, () = working => {} }
            tracing::warn!(role, "no longer leading");
        }
    };
    context.shutdown.run_until_cancelled(terms).await;
    if !matches!(timeout(RETRY_PERIOD, candidate.release()).await, Ok(Ok(()))) {
        tracing::info!(role, "could not hand the Lease on; it will expire");
    }
}

fn hostname() -> String {
    std::env::var("HOSTNAME").unwrap_or_else(|_| "driftgate".into())
}

/// A SQLite file has one replica, whichever pod that is. Otherwise, a pod's port has one listener.
fn seat(config: &Config) -> String {
    if config.ledger.url.starts_with("sqlite:") {
        config.ledger.url.clone()
    } else {
        format!("{} {}", hostname(), config.metrics_listen)
    }
}

/// Who this process is, and what it has seen of the Lease.
struct ElectionState {
    identity: String,
    seat: String,
    /// Only a process that has not led yet may take over the Lease of its seat. Otherwise two that wrongly share a seat
    /// would take it from each other for ever.
    has_led: bool,
    /// The Lease's resourceVersion when it was last read.
    seen_version: Option<String>,
    unchanged_since: Instant,
}

impl ElectionState {
    fn new(seat: String) -> Self {
        let identity = format!("{}_{:016x}", hostname(), random_id());
        Self {
            identity,
            seat,
            has_led: false,
            seen_version: None,
            unchanged_since: Instant::now(),
        }
    }

    fn may_take(&mut self, lease: &Lease, now: Instant) -> bool {
        if self.seen_version != lease.metadata.resource_version {
            self.seen_version = lease.resource_version();
            self.unchanged_since = now;
        }
        let is_free_or_ours = holder(lease).is_none_or(|holder| holder == self.identity);
        let is_predecessors = !self.has_led && lease.annotations().get(SEAT) == Some(&self.seat);
        let has_expired = now >= self.unchanged_since + LEASE_DURATION;
        is_free_or_ours || is_predecessors || has_expired
    }
}

struct Candidate {
    leases: Api<Lease>,
    name: String,
    state: ElectionState,
}

impl Candidate {
    fn new(context: &Context, role: &str) -> Self {
        let config = &context.config;
        Self {
            leases: Api::namespaced(context.local.client().clone(), &config.namespace),
            name: name(&config.registration.name, role),
            state: ElectionState::new(seat(config)),
        }
    }

    /// Returns the time from which the term counts.
    async fn acquire(&mut self) -> Instant {
        let mut has_warned = false;
        loop {
            let start = Instant::now();
            match timeout(RENEW_DEADLINE, self.claim()).await {
                Ok(Ok(true)) => return start,
                Ok(Err(error)) if !has_warned => {
                    has_warned = true;
                    tracing::warn!(
                        lease = self.name,
                        error = describe(error),
                        "cannot take part in the election"
                    );
                }
                _ => {}
            }
            sleep(RETRY_PERIOD).await;
        }
    }

    /// Returns when the Lease is lost.
    async fn hold(&mut self, mut renewed: Instant) {
        let mut pause = RENEW_PERIOD;
        loop {
            let deadline = renewed + RENEW_DEADLINE;
            let renewal = async {
                sleep(pause).await;
                (Instant::now(), timeout(RENEW_PERIOD, self.claim()).await)
            };
            match timeout_at(deadline, renewal).await {
                Ok((start, Ok(Ok(true)))) => {
                    renewed = start;
                    pause = RENEW_PERIOD;
                }
                Ok((_, Ok(Ok(false)))) | Err(_) => return,
                Ok(_) => pause = RETRY_PERIOD / 4,
            }
        }
    }

    /// Takes or renews the Lease, unless another process holds it.
    async fn claim(&mut self) -> kube::Result<bool> {
        let stored = self.leases.get_opt(&self.name).await?;
        if stored
            .as_ref()
            .is_some_and(|lease| !self.state.may_take(lease, Instant::now()))
        {
            return Ok(false);
        }
        let mut lease = stored.clone().unwrap_or_default();
        let now = Some(MicroTime(Timestamp::now()));
        lease.metadata.name = Some(self.name.clone());
        lease.annotations_mut().insert(SEAT.into(), self.state.seat.clone());
        let spec = lease.spec.get_or_insert_default();
        let last_holder = spec.holder_identity.replace(self.state.identity.clone());
        if last_holder.as_ref() != Some(&self.state.identity) {
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(LEASE_SECONDS.into());
        let written = match stored {
            Some(_) => self.leases.replace(&self.name, &PostParams::default(), &lease).await,
            None => self.leases.create(&PostParams::default(), &lease).await,
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            Err(error) => Err(error),
            Ok(_) => {
                self.state.has_led = true;
                Ok(true)
            }
        }
    }

    async fn release(&self) -> kube::Result<()> {
        let held = self
            .leases
            .get_opt(&self.name)
            .await?
            .filter(|lease| holder(lease) == Some(&self.state.identity));
        let Some(lease) = held else { return Ok(()) };
        let spec = lease.spec.map(|spec| LeaseSpec {
            holder_identity: None,
            ..spec
        });
        self.leases
            .replace(&self.name, &PostParams::default(), &Lease { spec, ..lease })
            .await
            .map(drop)
    }
}

pub fn holder(lease: &Lease) -> Option<&str> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn held(by: &str, seat: &str, version: &str) -> Lease {
        let metadata = json!({"resourceVersion": version, "annotations": {SEAT: seat}});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"holderIdentity": by}})).unwrap()
    }

    #[test]
    fn anothers_lease_is_free_once_released_or_after_standing_still() {
        let mut state = ElectionState::new("here".into());
        let start = Instant::now();
        assert!(!state.may_take(&held("other", "there", "1"), start));
        assert!(!state.may_take(&held("other", "there", "2"), start + LEASE_DURATION));
        assert!(state.may_take(&held("other", "there", "2"), start + LEASE_DURATION * 2));
        assert!(state.may_take(&held("", "there", "3"), start + LEASE_DURATION * 2));
    }

    #[test]
    fn a_newcomer_takes_its_seats_lease_at_once_but_never_takes_it_back() {
        let mut state = ElectionState::new("here".into());
        let lease = held("predecessor", "here", "1");
        assert!(state.may_take(&lease, Instant::now()));
        state.has_led = true;
        assert!(!state.may_take(&lease, Instant::now()));
    }

    #[test]
    fn a_seat_never_holds_the_databases_password() {
        assert!(!seat(&Config::load(Some("ledger: postgres://a:hunter2@db/x"), []).unwrap()).contains("hunter2"));
    }
}
