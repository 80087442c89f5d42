//! Turns the times when no webhook was answering into gaps: downtime, a replica's death, a hang.
//!
//! 1. Each replica writes a heartbeat to the ledger every few seconds, and a last one when it stops in good order.
//! 2. It then reads the others' heartbeats, and records a gap for each replica that has left one (`liveness`).
//! 3. It also watches its own clock, for a time in which the process did not run.
//!
//! The mistake to avoid is a heartbeat that gets ahead of entries still in the queue: if the replica then died, the gap
//! would begin after the writes that were lost.

mod liveness;

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::sleep;

use self::liveness::{Liveness, Observer};
use crate::cluster::random_id;
use crate::entry::{Action, Entry};
use crate::fields::Digest;
use crate::ledger::{self, Replica, in_time};
use crate::runtime::Context;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
const HANG_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs `serving`, and keeps the ledger told that it does.
pub(super) async fn run_with_heartbeat(context: &Context, serving: impl Future<Output = ()>) {
    let cluster = &context.config.cluster;
    let started = Timestamp::now();
    let name = format!("{started} {}", Digest(random_id()));
    let version = env!("CARGO_PKG_VERSION");
    let start = Entry::own(Action::Start, cluster, started, format!("driftgate {version} started"));
    context.recorder.record([start]).await;
    tokio::select! {
        () = serving => {}
        () = send_heartbeats(context, &name, started) => {}
        () = record_hangs(context) => {}
    }
    let stopped = Timestamp::now();
    context
        .recorder
        .record([Entry::own(Action::Stop, cluster, stopped, "driftgate stopped")])
        .await;
    // With entries still queued this is no orderly stop, and the gap must begin at the last heartbeat.
    if context.recorder.flush(SHUTDOWN_TIMEOUT).await {
        let replica = Replica {
            name,
            seen: stopped,
            stopped: true,
        };
        drop(tokio::time::timeout(SHUTDOWN_TIMEOUT, context.ledger.announce(cluster, &replica)).await);
    }
}

async fn send_heartbeats(context: &Context, name: &str, started: Timestamp) {
    let mut ledger_reachable_since = None;
    let mut announced_settings = None;
    loop {
        let own = Replica {
            name: name.to_owned(),
            seen: Timestamp::now(),
            stopped: false,
        };
        // A later gap begins at this heartbeat, so every entry from before it has to be committed first.
        let is_flushed = context.recorder.flush(HEARTBEAT_INTERVAL).await;
        let observer = Observer {
            started,
            ledger_reachable_since: *ledger_reachable_since.get_or_insert(own.seen),
            is_only_replica: !context.ledger.is_shared(),
        };
        if !is_flushed {
            ledger_reachable_since = None;
        } else if let Err(error) = in_time(check_replicas(context, &own, observer)).await {
            tracing::warn!(%error, "cannot tell the ledger that the webhook is up");
            ledger_reachable_since = None;
        }
        let settings = context.settings_digest();
        if ledger_reachable_since.is_some() && announced_settings != Some(settings) {
            let announced = in_time(context.ledger.announce_settings(&own, settings)).await;
            announced_settings = announced.ok().map(|()| settings);
        }
        sleep(HEARTBEAT_INTERVAL).await;
    }
}

/// Writes this replica's heartbeat, and retires the replicas that have ended.
async fn check_replicas(context: &Context, own: &Replica, observer: Observer) -> ledger::Result<()> {
    let ledger = &context.ledger;
    let cluster = &context.config.cluster;
    ledger.announce(cluster, own).await?;
    let mut others = ledger.replicas(cluster).await?;
    others.retain(|other| other.name != own.name);
    let is_another_running = !observer.is_only_replica && others.iter().any(|other| !other.stopped);
    for other in &others {
        match observer.liveness_of(other, own.seen, is_another_running) {
            Liveness::Alive => {}
            Liveness::HandedOver => ledger.retire(other, None).await?,
            Liveness::LeftGap { until, why } => {
                ledger
                    .retire(other, Some(Entry::gap(cluster, other.seen, until, why)))
                    .await?;
            }
        }
    }
    Ok(())
}

/// Records a gap if the process stood still for longer than the webhook's timeout, after which the API server admits a
/// write unseen.
async fn record_hangs(context: &Context) {
    let mut last = Timestamp::now();
    loop {
        sleep(HANG_CHECK_INTERVAL).await;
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
