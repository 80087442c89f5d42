//! Which apps have stayed OutOfSync for long enough to be explained. Time is counted in ticks.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::argocd::{AppId, Application, Phase, SyncStatus};
use crate::cures::pause::Pause;

/// Long enough for the comparison that follows a sync, and for a self-heal that works.
const MIN_TICKS_STUCK: u32 = 5;
/// An app that self-heals in a loop looks Synced or busy now and then, and is still stuck.
const MAX_TICKS_MISSED: u32 = 20;

pub fn is_stuck(app: &Application) -> bool {
    let synced = app.state.as_ref().is_some_and(|state| state.phase == Phase::Succeeded);
    app.sync == SyncStatus::OutOfSync
        && synced
        && app.running().is_none()
        && app.is_reconciled()
        && Pause::noted(app).is_none()
}

#[derive(Default)]
struct StuckApp {
    /// Of the revisions and the resources that are OutOfSync.
    fingerprint: u64,
    ticks_stuck: u32,
    /// Since it was last seen stuck.
    ticks_missed: u32,
    explained: bool,
}

#[derive(Default)]
pub struct StuckApps(BTreeMap<AppId, StuckApp>);

fn fingerprint(app: &Application) -> u64 {
    let mut hasher = DefaultHasher::new();
    app.revisions.hash(&mut hasher);
    app.resources
        .out_of_sync()
        .for_each(|listed| listed.key.hash(&mut hasher));
    hasher.finish()
}

impl StuckApps {
    /// Takes the apps that are stuck at this tick, and returns those to explain now.
    pub fn step<'a>(&mut self, stuck: &'a [Arc<Application>], max: usize) -> Vec<&'a Application> {
        self.0.retain(|_, tracked| {
            tracked.ticks_missed += 1;
            tracked.ticks_missed <= MAX_TICKS_MISSED
        });
        let mut due = Vec::new();
        for app in stuck {
            let tracked = self.0.entry(app.id.clone()).or_default();
            let fingerprint = fingerprint(app);
            if tracked.fingerprint != fingerprint {
                *tracked = StuckApp {
                    fingerprint,
                    ..StuckApp::default()
                };
            }
            tracked.ticks_stuck = tracked.ticks_stuck.saturating_add(1);
            tracked.ticks_missed = 0;
            if tracked.ticks_stuck >= MIN_TICKS_STUCK && !tracked.explained && due.len() < max {
                tracked.explained = true;
                due.push(&**app);
            }
        }
        due
    }

    pub fn try_later(&mut self, app: &AppId) {
        self.0.remove(app);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn app(revision: &str) -> Arc<Application> {
        let sync = json!({"status": "OutOfSync", "revision": revision});
        serde_json::from_str(&json!({"metadata": {"name": "shop"}, "status": {"sync": sync}}).to_string()).unwrap()
    }

    /// At which ticks it is explained. Each letter is the revision that it is stuck at, and a dot means that it is not.
    fn explained_at(ticks: &str) -> Vec<usize> {
        let mut stuck_apps = StuckApps::default();
        let mut is_due = |tick: char| {
            let stuck = if tick == '.' {
                Vec::new()
            } else {
                vec![app(&tick.to_string())]
            };
            !stuck_apps.step(&stuck, 1).is_empty()
        };
        ticks
            .chars()
            .enumerate()
            .filter(|(_, tick)| is_due(*tick))
            .map(|(at, _)| at)
            .collect()
    }

    #[test]
    fn an_app_is_explained_once_for_each_revision() {
        assert_eq!(explained_at("aaaaaaaabbbbbb"), [4, 12]);
    }

    #[test]
    fn a_self_heal_loop_counts_and_passing_moments_do_not() {
        assert_eq!(explained_at("a.a.a.a.a.a.a"), [8]);
        assert!(explained_at(&format!("aaa{}aaa", ".".repeat(25))).is_empty());
    }
}
