//! Extends the chain of seals: every `ledger.seal`, before retention cuts, and at shutdown.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::clock;
use crate::cluster::seal_key;
use crate::entry::{Action, Entry};
use crate::ledger::{self, NewSeal, in_time};
use crate::metrics::Gauge;
use crate::runtime::Context;
use crate::seal::key::SigningKey;
use crate::seal::{Seal, members};
use crate::text::counted;
use crate::time::{after, between};

const TICK: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// For the person behind Argo CD's UI to be inferred, which cannot be added to a sealed entry.
const MAX_WAIT_FOR_EVENTS: Duration = Duration::from_secs(30);
const MAX_TRIES_TO_FOLD: usize = 8;
const MAX_DROPPED_AT_ONCE: i64 = 1000;

pub struct Sealer {
    context: Arc<Context>,
    /// The cut that retention has asked for. Its lock lets one seal be made at a time.
    cut: Mutex<Timestamp>,
    /// The last seal that this process has made. Whoever changes the database cannot change this.
    last_made: parking_lot::Mutex<Option<Seal>>,
    sealed_at: Gauge,
}

impl Sealer {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            sealed_at: context.metrics.metric(
                "sealed_timestamp_seconds",
                "When every settled entry was last known to be sealed",
            ),
            cut: Mutex::default(),
            last_made: parking_lot::Mutex::default(),
            context,
        }
    }

    pub async fn run(self: Arc<Self>) {
        let mut last = in_time(self.last_time()).await.unwrap_or_else(|_| clock::now());
        loop {
            sleep(TICK).await;
            let interval = self.context.current_config().seal_interval;
            if clock::now().duration_since(last).unsigned_abs() < interval.0 {
                continue;
            }
            let started = clock::now();
            match self.seal_settled().await {
                Ok(()) => last = started,
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "cannot seal the ledger");
                    sleep(PAUSE_AFTER_FAILURE.min(interval.0)).await;
                }
            }
        }
    }

    /// Of the last seal, or else of the oldest entry. So entries from before an upgrade are sealed at once.
    async fn last_time(&self) -> ledger::Result<Timestamp> {
        let ledger = &self.context.ledger;
        let time = match ledger.last_seal().await? {
            Some((.., seal)) => Some(seal.unwrap_or_default().time),
            None if ledger.has_entries_of_earlier_release().await? => Some(Timestamp::default()),
            None => ledger.oldest_time().await?,
        };
        Ok(time.unwrap_or_else(clock::now))
    }

    async fn seal_settled(&self) -> anyhow::Result<()> {
        let ledger = &self.context.ledger;
        let seq = in_time(ledger.last_seq()).await?;
        let deadline = Instant::now() + MAX_WAIT_FOR_EVENTS;
        let last_entry = in_time(ledger.last_entry_seq(seq)).await?;
        while in_time(ledger.feed_position("events")).await? < last_entry && Instant::now() < deadline {
            sleep(TICK / 4).await;
        }
        if let Err(error) = in_time(self.fold_through(last_entry)).await {
            tracing::warn!(%error, "cannot fold entries before they are sealed");
        }
        self.seal_through(seq).await
    }

    /// A sealed entry is never folded, and the loop that folds is a second behind. Open drift has to come first.
    async fn fold_through(&self, seq: i64) -> ledger::Result<()> {
        let Context { ledger, config, .. } = &*self.context;
        let mut position = 0;
        for _ in 0..MAX_TRIES_TO_FOLD {
            position = ledger.fold_after(&config.cluster, position).await?;
            if position >= seq {
                break;
            }
            sleep(TICK / 4).await;
        }
        Ok(())
    }

    /// Signs that the entries from before this time may go, unless a seal says so already.
    pub async fn allow_cut(&self, time: Timestamp) -> anyhow::Result<()> {
        let ledger = &self.context.ledger;
        let last = in_time(ledger.last_seal()).await?.and_then(|(.., seal)| seal);
        if last.is_some_and(|last| last.cut >= time) {
            return Ok(());
        }
        // Somewhat more is allowed, so that not each of retention's rounds needs a seal.
        let ahead = (between(time, clock::now()) / 100).min(self.context.current_config().seal_interval.0);
        *self.cut.lock().await = after(time, ahead);
        self.seal_through(0).await
    }

    /// Seals the settled entries up to this `seq`, if there is anything new to say.
    pub async fn seal_through(&self, seq: i64) -> anyhow::Result<()> {
        let Context {
            ledger, config, local, ..
        } = &*self.context;
        let cut = self.cut.lock().await;
        let key = seal_key::load(local, config).await?;
        in_time(self.check_last_made()).await?;
        let frozen = in_time(ledger.freeze(seq)).await?;
        loop {
            let (number, through, previous) = in_time(ledger.last_seal()).await?.unwrap_or_default();
            // What a seal says that is not as it was signed must not be signed now.
            let previous = previous.filter(Seal::is_intact).unwrap_or(Seal {
                number,
                through,
                ..Seal::default()
            });
            let now = clock::now();
            let new = in_time(ledger.entries_to_seal(previous.through, frozen, &config.cluster, now)).await?;
            let is_last = new.through >= frozen;
            if !is_last || new.has_news || *cut > previous.cut {
                self.add(&key, &previous, &new, (*cut).max(previous.cut), is_last)
                    .await?;
            }
            if is_last {
                if seq > 0 {
                    self.sealed_at.set(now.as_second());
                }
                return Ok(());
            }
        }
    }

    /// Records a gap if the chain has gone back, since what is sealed next may then have been altered.
    async fn check_last_made(&self) -> ledger::Result<()> {
        let Context { ledger, config, .. } = &*self.context;
        let Some(made) = self.last_made.lock().clone() else {
            return Ok(());
        };
        let first_kept = ledger
            .last_seal()
            .await?
            .and_then(|(.., last)| last)
            .map_or(0, |last| last.first);
        if made.number >= first_kept && ledger.seal(made.number).await?.as_ref() != Some(&made) {
            let why = format!(
                "The ledger has lost seal {}, so earlier entries may be missing or altered",
                made.number
            );
            tracing::error!("{why}");
            ledger
                .append([Entry::gap(&config.cluster, made.time, clock::now(), why)])
                .await?;
            self.last_made.lock().take();
        }
        Ok(())
    }

    async fn add(
        &self,
        key: &SigningKey,
        previous: &Seal,
        new: &NewSeal,
        cut: Timestamp,
        has_entry: bool,
    ) -> ledger::Result<()> {
        let Context { ledger, config, .. } = &*self.context;
        let (list, hash) = members::encode(&new.members);
        let newest = new.members.iter().map(|member| member.time).max().unwrap_or_default();
        let seal = Seal {
            number: previous.number + 1,
            time: clock::now(),
            after: previous.through,
            through: new.through,
            entries: new.members.len(),
            found: new.found,
            newest: Timestamp::from_microsecond(newest).unwrap_or(Timestamp::MAX),
            members: hash,
            cut,
            first: in_time(self.first_to_keep(key, previous)).await?,
            previous: previous.head.clone(),
            ..Seal::default()
        };
        let seal = seal.signed(key);
        let found = if seal.found > 0 {
            format!(", {} of them as they were found", seal.found)
        } else {
            String::new()
        };
        let message = format!("Seal {} covers {}{found}", seal.number, counted(seal.entries, "entry"));
        let entry = Entry::own(Action::Other, &config.cluster, seal.time, message);
        in_time(ledger.add_seal(&seal, &list, Some(entry).filter(|_| has_entry))).await?;
        *self.last_made.lock() = Some(seal);
        Ok(())
    }

    /// A seal goes once retention has deleted all its entries.
    async fn first_to_keep(&self, key: &SigningKey, previous: &Seal) -> ledger::Result<i64> {
        let ledger = &self.context.ledger;
        let gone_before = ledger
            .oldest_time()
            .await?
            .map_or(previous.cut, |oldest| oldest.min(previous.cut));
        let start = previous.first.max(1);
        let mut first = start;
        while first < previous.number.min(start + MAX_DROPPED_AT_ONCE) {
            let is_empty = |seal: Seal| {
                seal.number == first && seal.newest < gone_before && seal.key == key.public() && seal.is_intact()
            };
            if !ledger.seal(first).await?.is_some_and(is_empty) {
                break;
            }
            first += 1;
        }
        Ok(first)
    }
}
