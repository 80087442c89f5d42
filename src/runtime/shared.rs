//! The snapshot, as the watches write it and everything else reads it.

use std::ops::Deref;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, watch};

use crate::argocd::{AppId, Application, Snapshot};
use crate::config::FullConfig;

pub struct Shared {
    /// A change copies it only while a reader has that version, and the copy shares the Applications.
    snapshot: RwLock<Arc<Snapshot>>,
    /// The snapshot has only the `base` of this.
    config: watch::Sender<Arc<FullConfig>>,
    app_changes: broadcast::Sender<AppId>,
    config_file: RwLock<ConfigFileState>,
}

/// How the config file stands to the settings in force.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ConfigFileState {
    /// Why its present text is not used.
    pub refusal: Option<String>,
    pub is_empty: bool,
    /// The keys that it has changed, and that only a restart takes.
    pub awaiting_restart: Vec<String>,
}

impl Shared {
    pub fn new(snapshot: Snapshot) -> Self {
        Self {
            config: watch::Sender::new(Arc::new(snapshot.config.clone().into())),
            snapshot: RwLock::new(Arc::new(snapshot)),
            app_changes: broadcast::Sender::new(4096),
            config_file: RwLock::default(),
        }
    }

    /// The present version. It holds no lock, so a slow reader delays neither the watches nor other readers.
    pub fn read(&self) -> impl Deref<Target = Snapshot> {
        Arc::clone(&self.snapshot.read())
    }

    /// Like [`Self::read`].
    pub(crate) fn current(&self) -> Arc<Snapshot> {
        self.snapshot.read().clone()
    }

    /// Every Application's id.
    pub(crate) fn app_ids(&self) -> Vec<AppId> {
        self.read().apps.iter().map(|app| app.id.clone()).collect()
    }

    pub fn app(&self, id: &AppId) -> Option<Arc<Application>> {
        self.read().apps.get(id).cloned()
    }

    /// Names each Application that was added, changed or removed. A reader that lags must look at them all.
    pub fn app_changes(&self) -> broadcast::Receiver<AppId> {
        self.app_changes.subscribe()
    }

    pub(super) fn config(&self) -> Arc<FullConfig> {
        self.config.borrow().clone()
    }

    /// Tells of each reload of the settings.
    pub(crate) fn config_changes(&self) -> watch::Receiver<Arc<FullConfig>> {
        self.config.subscribe()
    }

    pub(super) fn set_config(&self, config: Arc<FullConfig>) {
        self.change(|snapshot| snapshot.config = config.base.clone());
        self.config.send_replace(config);
    }

    pub(crate) fn config_file(&self) -> ConfigFileState {
        self.config_file.read().clone()
    }

    pub(super) fn set_config_file(&self, state: ConfigFileState) {
        *self.config_file.write() = state;
    }

    pub(super) fn set_app(&self, id: AppId, app: Option<Application>) {
        self.change(|snapshot| match app {
            Some(app) => snapshot.apps.insert(Arc::new(app)),
            None => snapshot.apps.remove(&id),
        });
        // It fails only when nobody is listening.
        let _ = self.app_changes.send(id);
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Snapshot)) {
        change(Arc::make_mut(&mut self.snapshot.write()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Case;

    #[test]
    fn a_reader_keeps_its_version_and_holds_up_no_change() {
        let shared = Shared::new(Case::new().snapshot());
        let earlier = shared.read();
        shared.set_app(AppId::new("argocd", "shop"), None);
        assert_eq!((earlier.apps.count(), shared.read().apps.count()), (1, 0));
    }
}
