//! Turns the times when no webhook was answering into gaps: downtime, a replica's death, a hang.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::sleep;

use crate::cluster;
use crate::entry::{Action, Entry};
use crate::fields::Digest;
use crate::ledger::{self, Replica, in_time};
use crate::runtime::Context;

const BEAT: Duration = Duration::from_secs(2);
/// A replica that has been silent for this long is dead.
const SILENCE: SignedDuration = SignedDuration::from_secs(10);
const PULSE: Duration = Duration::from_millis(250);
const LAST_WORDS: Duration = Duration::from_secs(5);

/// Runs `serving`, and keeps the ledger told that it does.
pub(super) async fn run_with_heartbeat(context: &Context, serving: impl Future<Output = ()>) {
    let (cluster, started) = (&context.config.cluster, Timestamp::now());
    let name = format!(
        "{started} {}",
        Digest(cluster::random().map(u64::from_le_bytes).unwrap_or_default())
    );
    let version = env!("CARGO_PKG_VERSION");
    context
        .recorder
        .record([Entry::own(
            Action::Start,
            cluster,
            started,
            format!("driftgate {version} started"),
        )])
        .await;
    tokio::select! {
        () = serving => {}
        () = beat(context, &name, started) => {}
        () = notice_hangs(context) => {}
    }
    let stopped = Timestamp::now();
    context
        .recorder
        .record([Entry::own(Action::Stop, cluster, stopped, "driftgate stopped")])
        .await;
    // With entries still queued this is no orderly stop, and the gap must begin at the last beat.
    if context.recorder.flush(LAST_WORDS).await {
        let replica = Replica {
            name,
            seen: stopped,
            stopped: true,
        };
        drop(tokio::time::timeout(LAST_WORDS, context.ledger.announce(cluster, &replica)).await);
    }
}

async fn beat(context: &Context, name: &str, started: Timestamp) {
    let mut in_touch_since = None;
    loop {
        let own = Replica {
            name: name.to_owned(),
            seen: Timestamp::now(),
            stopped: false,
        };
        // A beat vouches for all that came before it, so that has to be committed first.
        let is_flushed = context.recorder.flush(BEAT).await;
        let witness = Witness {
            started,
            in_touch_since: *in_touch_since.get_or_insert(own.seen),
            is_alone: !context.ledger.is_shared(),
        };
        if is_flushed && let Err(error) = in_time(check_replicas(context, &own, witness)).await {
            tracing::warn!(%error, "cannot tell the ledger that the webhook is up");
            in_touch_since = None;
        }
        in_touch_since = in_touch_since.filter(|_| is_flushed);
        sleep(BEAT).await;
    }
}

async fn check_replicas(context: &Context, own: &Replica, witness: Witness) -> ledger::Result<()> {
    let (ledger, cluster) = (&context.ledger, &context.config.cluster);
    ledger.announce(cluster, own).await?;
    let mut others = ledger.replicas(cluster).await?;
    others.retain(|other| other.name != own.name);
    let has_company = !witness.is_alone && others.iter().any(|other| !other.stopped);
    for other in &others {
        match witness.fate_of(other, own.seen, has_company) {
            Fate::Alive => {}
            Fate::Relieved => ledger.retire(other, None).await?,
            Fate::Missed { until, why } => {
                ledger
                    .retire(other, Some(Entry::gap(cluster, other.seen, until, why)))
                    .await?;
            }
        }
    }
    Ok(())
}

/// A running replica, as a judge of the others.
#[derive(Clone, Copy)]
struct Witness {
    started: Timestamp,
    /// While the ledger was out of reach, the others could not beat either.
    in_touch_since: Timestamp,
    /// The ledger has room for only one replica.
    is_alone: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Fate {
    Alive,
    /// It stopped in good order while another was answering.
    Relieved,
    Missed {
        until: Timestamp,
        why: &'static str,
    },
}

impl Witness {
    fn fate_of(self, other: &Replica, now: Timestamp, has_company: bool) -> Fate {
        let is_predecessor = other.seen <= self.started;
        if other.stopped && !is_predecessor {
            Fate::Relieved
        } else if other.stopped && has_company && now.duration_since(self.started) <= SILENCE {
            // A replica that was answering at the time may yet say so.
            Fate::Alive
        } else if other.stopped {
            Fate::Missed {
                until: now,
                why: "driftgate was not running",
            }
        } else if (self.is_alone && is_predecessor) || now.duration_since(other.seen.max(self.in_touch_since)) > SILENCE
        {
            Fate::Missed {
                until: now,
                why: "driftgate, or one of its replicas, ended without shutting down",
            }
        } else {
            Fate::Alive
        }
    }
}

/// The API server admits a write unseen once a call has taken its whole timeout.
async fn notice_hangs(context: &Context) {
    let mut last = Timestamp::now();
    loop {
        sleep(PULSE).await;
        let now = Timestamp::now();
        if now.duration_since(last).unsigned_abs() > context.config.registration.timeout.0 {
            tracing::warn!(since = %last, "the process was not running");
            context
                .recorder
                .record([Entry::gap(&context.config.cluster, last, now, "driftgate was hung")])
                .await;
        }
        last = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn is_missed(witness: Witness, seen: i64, stopped: bool, now: i64) -> bool {
        let other = Replica {
            name: "other".into(),
            seen: at(seen),
            stopped,
        };
        matches!(witness.fate_of(&other, at(now), false), Fate::Missed { .. })
    }

    #[test]
    fn a_rolling_update_is_no_gap_but_a_restart_is() {
        let witness = Witness {
            started: at(100),
            in_touch_since: at(100),
            is_alone: false,
        };
        assert!(!is_missed(witness, 101, true, 102));
        assert!(is_missed(witness, 99, true, 100));
        let stopped = Replica {
            name: "other".into(),
            seen: at(99),
            stopped: true,
        };
        assert_eq!(witness.fate_of(&stopped, at(100), true), Fate::Alive);
        assert_ne!(witness.fate_of(&stopped, at(111), true), Fate::Alive);
    }

    #[test]
    fn silence_counts_only_while_the_ledger_was_in_reach() {
        let witness = Witness {
            started: at(0),
            in_touch_since: at(100),
            is_alone: false,
        };
        assert!(!is_missed(witness, 50, false, 105));
        assert!(is_missed(witness, 50, false, 111));
        assert!(!is_missed(witness, 110, false, 111));
    }

    #[test]
    fn a_sole_replica_knows_at_once_that_its_predecessor_died() {
        assert!(is_missed(
            Witness {
                started: at(100),
                in_touch_since: at(100),
                is_alone: true
            },
            99,
            false,
            100
        ));
    }
}
