//! What is in force for an app beyond git and the guard, in sentences, for the page and the extension.

use jiff::Timestamp;

use super::deletions::HeldDeletion;
use crate::argocd::Application;
use crate::config::Config;
use crate::cures::overrides;
use crate::cures::pause::Pause;
use crate::cures::unlock::Unlock;
use crate::entry::summary;

#[derive(Debug, serde::Serialize)]
pub(super) struct Notice {
    /// One or two words.
    pub label: &'static str,
    pub text: String,
}

pub(super) fn of(app: &Application, holds: &[HeldDeletion], config: &Config, now: Timestamp) -> Vec<Notice> {
    let mut notices = Vec::new();
    let mut add = |label, text| notices.push(Notice { label, text });
    for held in holds.iter().filter(|held| held.apps().any(|named| named == app.id)) {
        let text = if held.name == app.id {
            format!(
                "{}. That is held until git is corrected, or somebody approves it",
                held.headline()
            )
        } else {
            "The deletion of this app is held until git is corrected, or somebody approves it".into()
        };
        add("Deletion held", text + ": see `driftgate deletions`");
    }
    if let Some(Unlock { by, until, reason, .. }) = Unlock::active(app, now) {
        add(
            "Unlocked",
            format!("Unlocked by {by} until {}: {reason}", summary::time(until)),
        );
    }
    if let Some(pause) = Pause::noted(app) {
        add("Paused", pause.description());
    }
    for it in overrides::restrictions_in_force(app, config, now) {
        add(
            "Image held",
            format!("{}, by {}: {}", it.description(), it.by, it.reason),
        );
    }
    notices
}
