//! Which apps have stayed OutOfSync for long enough to be explained. Time is counted in ticks.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::argocd::{AppId, Application, Phase, SyncStatus};

/// Long enough for the comparison that follows a sync, and for a self-heal that works.
const SIGHTINGS_NEEDED: u32 = 5;
/// An app that self-heals in a loop looks Synced or busy now and then, and is still stuck.
const FORGOTTEN_AFTER: u32 = 20;

pub fn is_stuck(app: &Application) -> bool {
    let synced = app.state.as_ref().is_some_and(|state| state.phase == Phase::Succeeded);
    app.sync == SyncStatus::OutOfSync && synced && app.running().is_none() && app.is_reconciled()
}

#[derive(Default)]
struct Sighting {
    /// Of the revisions and the resources that are OutOfSync.
    situation: u64,
    seen: u32,
    missed: u32,
    explained: bool,
}

#[derive(Default)]
pub struct Sightings(BTreeMap<AppId, Sighting>);

fn situation(app: &Application) -> u64 {
    let mut hasher = DefaultHasher::new();
    app.revisions.hash(&mut hasher);
    app.resources
        .out_of_sync()
        .for_each(|listed| listed.key.hash(&mut hasher));
    hasher.finish()
}

impl Sightings {
    /// Takes the apps that are stuck at this tick, and returns those to explain now.
    pub fn step<'a>(&mut self, stuck: &'a [Arc<Application>], most: usize) -> Vec<&'a Application> {
        self.0.retain(|_, sighting| {
            sighting.missed += 1;
            sighting.missed <= FORGOTTEN_AFTER
        });
        let mut due = Vec::new();
        for app in stuck {
            let (sighting, situation) = (self.0.entry(app.id.clone()).or_default(), situation(app));
            if sighting.situation != situation {
                *sighting = Sighting {
                    situation,
                    ..Sighting::default()
                };
            }
            (sighting.seen, sighting.missed) = (sighting.seen.saturating_add(1), 0);
            if sighting.seen >= SIGHTINGS_NEEDED && !sighting.explained && due.len() < most {
                sighting.explained = true;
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
        let mut sightings = Sightings::default();
        let mut is_due = |tick: char| {
            let stuck = Vec::from_iter((tick != '.').then(|| app(&tick.to_string())));
            !sightings.step(&stuck, 1).is_empty()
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
