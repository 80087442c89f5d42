//! What every handler and loop of a running process shares.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Shared;
use crate::cluster::Api;
use crate::config::{self, Config, FullConfig};
use crate::ledger::{Ledger, Recorder};
use crate::metrics::Metrics;

pub struct Context {
    /// As at the start. For modes, scopes, writers, redaction and retention, ask `current_config`.
    pub config: Arc<Config>,
    pub metrics: Metrics,
    pub ledger: Ledger,
    pub recorder: Recorder,
    /// The cluster whose writes are reviewed.
    pub local: Api,
    /// The cluster that Argo CD runs in. On a spoke it is read-only, and elsewhere it is the local one.
    pub hub: Api,
    pub snapshot: Shared,
    pub shutdown: CancellationToken,
}

impl Context {
    /// The settings in force, with whatever has been reloaded.
    pub(crate) fn current_config(&self) -> Arc<FullConfig> {
        self.snapshot.config()
    }

    /// The same in each process that has made the same of its config file.
    pub(crate) fn settings_digest(&self) -> i64 {
        let snapshot = self.snapshot.read();
        let mut reloaded = self.current_config().flat();
        reloaded.retain(|key, _| config::is_reloaded(key));
        let is_refused = self.snapshot.config_file().refusal.is_some();
        snapshot.digest_key.of((reloaded, is_refused)).0.cast_signed()
    }
}
