//! Turns the times when no webhook was answering into gaps: downtime, a replica's death, a hang.
//!
//! 1. Each replica writes a heartbeat to the ledger every few seconds, and a last one when it stops in good order.
//! 2. It then reads the others' heartbeats, and records a gap for each replica that has left one (`liveness`).
//! 3. While there are writes, it reports more often, since settling waits for every replica's report.
//!
//! The mistake to avoid is a heartbeat that gets ahead of entries still in the queue: if the replica then died, the gap
//! would begin after the writes that were lost.

mod liveness;

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::liveness::{Liveness, Observer};
use super::hangs::Hangs;
use crate::clock;
use crate::cluster::random_id;
use crate::entry::{Action, Entry};
use crate::fields::Digest;
use crate::ledger::{self, Replica, in_time};
use crate::runtime::Context;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
const BEATS_BETWEEN_LOOKS_OF_A_LONE_SPOKE: u32 = 4;
const HANG_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Settling reads an object about 100 ms after a write, and again some 200 ms later.
const REPORT_DELAYS: [Duration; 2] = [Duration::from_millis(130), Duration::from_millis(300)];

/// Runs `serving`, and keeps the ledger told that it does. `others_writes` changes when any replica commits.
pub(super) async fn run_with_heartbeat(
    context: &Context,
    hangs: &Hangs,
    others_writes: watch::Receiver<i64>,
    serving: impl Future<Output = ()>,
) {
    let cluster = &context.config.cluster;
    let started = clock::now();
    let name = format!("{started} {}", Digest(random_id()));
    context.recorder.set_replica(name.clone());
    let version = env!("CARGO_PKG_VERSION");
    let start = Entry::own(Action::Start, cluster, started, format!("driftgate {version} started"));
    context.recorder.record([start]).await;
    // Settling must know of this replica before it admits a write.
    let first = Replica {
        name: name.clone(),
        seen: started,
        stopped: false,
    };
    drop(timeout(HEARTBEAT_INTERVAL, context.ledger.announce(cluster, &first)).await);
    let check_for_hangs = async {
        loop {
            sleep(HANG_CHECK_INTERVAL).await;
            hangs.check(context).await;
        }
    };
    tokio::select! {
        () = serving => {}
        () = send_heartbeats(context, hangs, &name, started) => {}
        () = send_reports(context, hangs, &name, others_writes) => {}
        () = check_for_hangs => {}
    }
    let stopped = clock::now();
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
        drop(timeout(SHUTDOWN_TIMEOUT, context.ledger.announce(cluster, &replica)).await);
    }
}

async fn send_reports(context: &Context, hangs: &Hangs, name: &str, mut others_writes: watch::Receiver<i64>) {
    let mut own_writes = context.recorder.commits();
    loop {
        tokio::select! {
            Ok(()) = own_writes.changed() => {}
            Ok(()) = others_writes.changed(), if context.ledger.is_shared() => {}
            else => std::future::pending().await,
        }
        for delay in REPORT_DELAYS {
            sleep(delay).await;
            hangs.check(context).await;
            // A heartbeat makes up for one that fails.
            drop(in_time(context.ledger.report(name, context.recorder.committed_until())).await);
            if own_writes.has_changed().unwrap_or(false) {
                break;
            }
        }
    }
}

async fn send_heartbeats(context: &Context, hangs: &Hangs, name: &str, started: Timestamp) {
    let mut ledger_reachable_since = None;
    let mut announced_settings = None;
    let mut beats_to_next_look = 0;
    loop {
        hangs.check(context).await;
        let own = Replica {
            name: name.to_owned(),
            seen: clock::now(),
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
        } else if let Err(error) = in_time(check_replicas(context, &own, observer, &mut beats_to_next_look)).await {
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
async fn check_replicas(
    context: &Context,
    own: &Replica,
    observer: Observer,
    beats_to_next_look: &mut u32,
) -> ledger::Result<()> {
    let ledger = &context.ledger;
    let cluster = &context.config.cluster;
    ledger.announce(cluster, own).await?;
    if *beats_to_next_look > 0 {
        *beats_to_next_look -= 1;
        return Ok(());
    }
    let mut others = ledger.replicas(cluster).await?;
    others.retain(|other| other.name != own.name);
    if others.is_empty() && ledger.is_spoke() {
        *beats_to_next_look = BEATS_BETWEEN_LOOKS_OF_A_LONE_SPOKE;
    }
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
